/* Brings a stage's loops into the form in which its addresses are simplest. */
#include "codegen/stages/stage.h"

typedef VEC(Size) Sizes;

static Sizes stage_sizes(Codegen *g, const Stage *stage) {
    Sizes sizes = {0};
    PUSH(g->terms->lists, sizes, stage->address);
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if (!size_is_constant((*term)->size)) {
            PUSH(g->terms->lists, sizes, (*term)->size);
        }
    }
    return sizes;
}

/* Divisions of input sizes alone cost nothing: the host does them. */
static int varying_divisions(Size size) {
    int count = 0;
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        const Product *product = size.sum->items[t].product;
        for (int i = 0; i < product->count; i++) {
            const Atom *atom = product->atoms[i];
            count += varying_divisions(atom->a) + varying_divisions(atom->b) +
                     ((atom->kind == ATOM_DIV || atom->kind == ATOM_MOD) && size_varies(atom->a));
        }
    }
    return count;
}

int stage_division_count(Codegen *g, const Stage *stage) {
    int count = 0;
    Sizes sizes = stage_sizes(g, stage);
    EACH(size, sizes) {
        count += varying_divisions(*size);
    }
    return count;
}

static bool is_multiple(Size size, Size of) {
    return size_range(of).min >= 0 && !size_is(of, 0) && size_is(size_mod(size, of), 0);
}

/* Finds a division in `size` that comes round evenly, every *period steps of the variable. */
static bool find_period(Size size, const Symbol *variable, Size *period) {
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        const Product *product = size.sum->items[t].product;
        for (int i = 0; i < product->count; i++) {
            const Atom *atom = product->atoms[i];
            Size stride;
            if (find_period(atom->a, variable, period)) {
                return true;
            }
            if ((atom->kind == ATOM_DIV || atom->kind == ATOM_MOD) &&
                size_stride(atom->a, variable, &stride) && is_multiple(atom->b, stride)) {
                *period = size_div(atom->b, stride);
                if (!size_is(*period, 1) && !size_same(*period, variable->limit) &&
                    is_multiple(variable->limit, *period)) {
                    return true;
                }
            }
        }
    }
    return false;
}

static void split_loop(Codegen *g, Stage *stage, Loops *loops, int position, Size period) {
    const Symbol *variable = loops->items[position];
    Loops split = {0};
    Substitution halves = {0};
    EACH(loop, *loops) {
        if (*loop == variable) {
            Size high = loops_add(g, &split, size_div(variable->limit, period));
            Size low = loops_add(g, &split, period);
            substitution_add(&halves, variable, size_add(size_mul(high, period), low));
        } else {
            loops_push(&split, *loop);
        }
    }
    *loops = split;
    stage_substitute(stage, &halves);
}

static bool split_one_loop(Codegen *g, Stage *stage, Loops *loops) {
    Sizes sizes = stage_sizes(g, stage);
    for (int i = 0; i < loops->count && loops->count < MAX_RANK; i++) {
        EACH(size, sizes) {
            Size period;
            if (find_period(*size, loops->items[i], &period)) {
                split_loop(g, stage, loops, i, period);
                return true;
            }
        }
    }
    return false;
}

void split_loops(Codegen *g, Stage *stage, Loops *loops) {
    while (split_one_loop(g, stage, loops)) {
    }
}

static bool run_together(Sizes sizes, const Symbol *outer, const Symbol *inner) {
    EACH(size, sizes) {
        Size high;
        Size low;
        if (!size_stride(*size, outer, &high) || !size_stride(*size, inner, &low) ||
            size_uses(low, outer) || !size_same(high, size_mul(low, inner->limit))) {
            return false;
        }
    }
    return true;
}

void join_loops(Codegen *g, Stage *stage, Loops *loops) {
    for (int i = loops->count - 1; i > 0; i--) {
        const Symbol *outer = loops->items[i - 1];
        const Symbol *inner = loops->items[i];
        if (run_together(stage_sizes(g, stage), outer, inner)) {
            loops->items[i - 1] = symbol_below(g->sizes, "i", size_mul(outer->limit, inner->limit));
            loops_remove(loops, i);
            Substitution joined = {0};
            substitution_add(&joined, outer, size_of(0));
            substitution_add(&joined, inner, size_of_atom(loops->items[i - 1]));
            stage_substitute(stage, &joined);
        }
    }
}

static void drop_single_steps(Stage *stage, Loops *loops) {
    for (int i = loops->count - 1; i >= 0; i--) {
        if (size_is(loops->items[i]->limit, 1)) {
            stage_substitute(stage, &(Substitution){1, {loops->items[i]}});
            loops_remove(loops, i);
        }
    }
}

void stage_tidy_loops(Codegen *g, Stage *stage) {
    if (stage->kind > STAGE_CONTRACT) {
        /* Each loop of such a stage has a fixed role, so none may be split, moved or joined. */
        return;
    }
    drop_single_steps(stage, &stage->loops);
    drop_single_steps(stage, &stage->inner);
    while (split_one_loop(g, stage, &stage->loops) || split_one_loop(g, stage, &stage->inner)) {
    }
    loops_sort(&stage->loops, &stage->address, 1);
    join_loops(g, stage, &stage->loops);
    if (stage->kind != STAGE_MAP) {
        loops_sort_like(&stage->inner, stage->operands[0]);
        join_loops(g, stage, &stage->inner);
    }
}
