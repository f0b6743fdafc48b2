/* Resizing and sampling read the same columns of every row, which takes a load for each lane. With
 * the rows transposed to lie side by side, each index loads whole vectors. */
#include "codegen/cpu/layouts.h"

enum { LEAST_GATHERS = 1 << 16, MOST_SOURCES = 4 };

static bool is_gather(const Term *term, const Symbol *column) {
    return term->kind == TERM_BIND && term_uses(term->a, column);
}

static bool gathers_from_rows(const Stage *stage, const Term *gather, const Symbol *row,
                              const Symbol *column) {
    const Term *load = gather->b;
    return load->kind == TERM_LOAD && !load->buffer->packed && load->dtype != PF_BOOL &&
           dtype_bytes(load->dtype) <= 4 && has_unit_stride(load->size, gather->symbol) &&
           !term_uses(gather->a, row) && term_uses(load, row) && !term_uses(load, column) &&
           !loops_used_by(&stage->inner, load).count;
}

/* Whether the gathers are all that varies along both loops. */
static bool runs_across(const Stage *stage, Terms terms, const Symbol *row, const Symbol *column) {
    EACH(part, terms) {
        const Term *term = *part;
        if (term->kind == TERM_GUARD || (term->kind == TERM_BIND && !is_gather(term, column)) ||
            (is_gather(term, column) && !gathers_from_rows(stage, term, row, column)) ||
            (size_uses(term->size, row) && size_uses(term->size, column))) {
            return false;
        }
    }
    return size_range(row->limit).min >= MAX_LANES;
}

/* The loops without these two, and then with `last_but_one` and `row`. */
static Loops turned(Loops loops, const Symbol *row, const Symbol *last_but_one) {
    for (int i = loops.count - 1; i >= 0; i--) {
        if (loops.items[i] == row || loops.items[i] == last_but_one) {
            loops_remove(&loops, i);
        }
    }
    loops_push(&loops, last_but_one);
    loops_push(&loops, row);
    return loops;
}

/* The rows that gathers read, as loads at `element`. */
typedef struct GatheredRows {
    int count;
    const Symbol *elements[MOST_SOURCES];
    const Term *loads[MOST_SOURCES], *turned[MOST_SOURCES];
} GatheredRows;

/* The position of this gather's source, which is added if it is new; -1 if there is no room. */
static int source_of(GatheredRows *sources, const Term *gather) {
    for (int i = 0; i < sources->count; i++) {
        const Symbol *element = sources->elements[i];
        if (size_same(element->limit, gather->symbol->limit) &&
            term_with(gather->b, gather->symbol, size_of_atom(element)) == sources->loads[i]) {
            return i;
        }
    }
    if (sources->count == MOST_SOURCES) {
        return -1;
    }
    sources->elements[sources->count] = gather->symbol;
    sources->loads[sources->count] = gather->b;
    return sources->count++;
}

/* Transposing an element in or out costs about three quarters of gathering one. */
static bool turning_pays(const Stage *stage, Terms terms, GatheredRows *sources) {
    const Symbol *column = stage->loops.items[stage->loops.count - 1];
    const double points = (double)size_guess(loops_total(&stage->loops));
    double gathers = 0, moved = points;
    EACH(term, terms) {
        if (is_gather(*term, column)) {
            const int known = sources->count;
            if (source_of(sources, *term) < 0) {
                return false;
            }
            const Loops rows = loops_used_by(&stage->loops, (*term)->b);
            const Loops taps = loops_used_by(&stage->inner, *term);
            gathers += points * (double)size_guess(loops_total(&taps));
            moved += (sources->count - known) * (double)size_guess(loops_total(&rows)) *
                     (double)size_guess((*term)->symbol->limit);
        }
    }
    return gathers >= LEAST_GATHERS && gathers >= 0.75 * moved;
}

static const Term *add_pinned(Codegen *g, Stage *added, const Stage *stage, Stages *before) {
    const Term *load = stage_load(g, added);
    added->target->pinned = true;
    stage_add_origins(g, added, stage->origins);
    stage_tidy_loops(g, added);
    added->alone = cpu_transposes(g, added);
    PUSH(g->arena, *before, added);
    return load;
}

void cpu_turn_gathers(Codegen *g, Stage *stage, Stages *before) {
    const Loops loops = stage->loops;
    if (stage->kind > STAGE_REDUCE || loops.count < 2 || stage->value->dtype == PF_BOOL ||
        dtype_bytes(stage->value->dtype) > 4) {
        return;
    }
    const Symbol *column = loops.items[loops.count - 1], *row = loops.items[loops.count - 2];
    const Terms terms = stage_terms(g, stage);
    GatheredRows sources = {0};
    if (size_range(column->limit).min < MAX_LANES || !runs_across(stage, terms, row, column) ||
        !turning_pays(stage, terms, &sources)) {
        return;
    }
    for (int i = 0; i < sources.count; i++) {
        const Term *load = sources.loads[i];
        const Loops layout = turned(loops_used_by(&loops, load), row, sources.elements[i]);
        Stage *copy = stage_filling(g, load->buffer->plan.dtype, &layout, load);
        sources.turned[i] = add_pinned(g, copy, stage, before);
    }
    const Loops layout = turned(loops, row, column);
    Stage *work = stage_filling(g, stage->target->plan.dtype, &layout, stage->value);
    work->kind = stage->kind;
    work->inner = stage->inner;
    work->combiner = stage->combiner;
    work->operands[0] = stage->operands[0];
    EACH(term, terms) {
        if (is_gather(*term, column)) {
            const int i = source_of(&sources, *term);
            const Size at = size_of_atom((*term)->symbol);
            stage_replace(work, (*term)->b, term_with(sources.turned[i], sources.elements[i], at));
        }
    }
    stage->value = add_pinned(g, work, stage, before);
    stage->kind = STAGE_MAP;
    stage->inner.count = 0;
    stage->operands[0] = NULL;
    stage->target->pinned = true;
}
