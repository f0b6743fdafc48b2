#include "codegen/stages/stage.h"

Buffer *buffer_new(Codegen *g, BufferRole role, DType dtype, Size count) {
    Buffer *buffer = NEW(g->arena, Buffer);
    *buffer = (Buffer){.plan = {.role = role, .dtype = dtype, .count = count},
                       .pinned = role != BUFFER_TEMPORARY,
                       .id = g->buffers.count,
                       .last_use = -1};
    PUSH(g->arena, g->buffers, buffer);
    PUSH(g->arena, g->plan_positions, -1);
    return buffer;
}

int buffer_in_plan(Codegen *g, const Buffer *buffer) {
    int *position = &g->plan_positions.items[buffer->id];
    if (*position < 0) {
        *position = g->plan->buffers.count;
        PUSH(g->plan_arena, g->plan->buffers, buffer->plan);
    }
    return *position;
}

static bool is_loop_variable(void *data, const Symbol *symbol) {
    (void)data;
    return !size_is(symbol->limit, 0);
}

bool size_varies(Size size) {
    return size_any_symbol(size, is_loop_variable, NULL);
}

bool has_unit_stride(Size address, const Symbol *variable) {
    Size stride;
    return size_stride(address, variable, &stride) && size_is(stride, 1);
}

void loops_push(Loops *loops, const Symbol *variable) {
    if (loops->count == MAX_LOOPS) {
        fail(PF_UNSUPPORTED, "a kernel would have more than %d loops", MAX_LOOPS);
    }
    loops->items[loops->count++] = variable;
}

Size loops_add(Codegen *g, Loops *loops, Size extent) {
    if (size_is(extent, 1)) {
        return size_of(0);
    }
    const Symbol *variable = symbol_below(g->sizes, "i", extent);
    loops_push(loops, variable);
    return size_of_atom(variable);
}

void loops_remove(Loops *loops, int position) {
    loops->count--;
    for (int i = position; i < loops->count; i++) {
        loops->items[i] = loops->items[i + 1];
    }
}

Size loops_total(const Loops *loops) {
    Size total = size_of(1);
    EACH(loop, *loops) {
        total = size_mul(total, (*loop)->limit);
    }
    return total;
}

Size loops_flatten(const Loops *loops) {
    Size position = size_of(0);
    EACH(loop, *loops) {
        position = size_add(size_mul(position, (*loop)->limit), size_of_atom(*loop));
    }
    return position;
}

void loops_unflatten(const Loops *loops, Size position, Substitution *point) {
    for (int i = loops->count - 1; i >= 0; i--) {
        Size extent = loops->items[i]->limit;
        bool divides = i > 0 && !size_is(extent, 0);
        substitution_add(point, loops->items[i], divides ? size_mod(position, extent) : position);
        position = divides ? size_div(position, extent) : position;
    }
}

bool loops_cover(const Loops *loops, Size address, const Buffer *buffer) {
    return size_same(address, loops_flatten(loops)) &&
           size_same(loops_total(loops), buffer->plan.count);
}

Loops loops_used_by(const Loops *loops, const Term *term) {
    Loops used = {0};
    EACH(loop, *loops) {
        if (term_uses(term, *loop)) {
            loops_push(&used, *loop);
        }
    }
    return used;
}

/* The variable's stride, without its sign. It also handles a variable that occurs in just one
 * quotient, as where an image is enlarged. */
static bool step_length(Size address, const Symbol *variable, Size *length) {
    if (size_stride(address, variable, length)) {
        *length = size_range(*length).max < 0 ? size_times(*length, -1) : *length;
        return !size_is(*length, 0);
    }
    int uses = 0;
    EACH(term, *address.sum) {
        if (size_uses(size_of_term(*term), variable)) {
            uses++;
            *length = size_of(term->coefficient);
            if (term->product->count > 1 || term->product->atoms[0]->kind != ATOM_DIV) {
                return false;
            }
        }
    }
    return uses == 1 && length->constant > 0;
}

/* Positive if `a` belongs outside `b`, by the first address that tells; 0 if none does. */
static int outerness(const Symbol *a, const Symbol *b, const Size *addresses, int count) {
    for (int i = 0; i < count; i++) {
        Size x;
        Size y;
        if (step_length(addresses[i], a, &x) && step_length(addresses[i], b, &y)) {
            int order = size_known_le(y, x) - size_known_le(x, y);
            if (order) {
                return order;
            }
        }
    }
    return 0;
}

void loops_sort(Loops *loops, const Size *addresses, int count) {
    for (int i = 1; i < loops->count; i++) {
        const Symbol *moving = loops->items[i];
        int place = i;
        for (int j = i - 1, order = 0; j >= 0 && order >= 0; j--) {
            order = outerness(moving, loops->items[j], addresses, count);
            place = order > 0 ? j : place;
        }
        for (int j = i; j > place; j--) {
            loops->items[j] = loops->items[j - 1];
        }
        loops->items[place] = moving;
    }
}

/* For ordering loops: replaces an index that is looked up along one loop, as in resizing, by that
 * loop's variable. */
static Size with_lookups_as_loops(Size address, const Loops *loops, Terms parts) {
    EACH(part, parts) {
        if ((*part)->kind == TERM_BIND && size_uses(address, (*part)->symbol)) {
            const Loops along = loops_used_by(loops, (*part)->a);
            if (along.count == 1 && !size_uses(address, along.items[0])) {
                address = size_replace(address, (*part)->symbol, size_of_atom(along.items[0]));
            }
        }
    }
    return address;
}

void loops_sort_like(Loops *loops, const Term *term) {
    Size addresses[8];
    int count = 0;
    Terms parts = term_parts(term);
    /* Activations decide first, since a constant can be laid out anew at no cost. */
    for (int constants = 0; constants < 2; constants++) {
        EACH(part, parts) {
            if ((*part)->kind == TERM_LOAD && count < COUNT_OF(addresses) &&
                ((*part)->buffer->plan.role == BUFFER_CONSTANT) == constants) {
                addresses[count++] = with_lookups_as_loops((*part)->size, loops, parts);
            }
        }
    }
    loops_sort(loops, addresses, count);
}

Stage *stage_copy(Codegen *g, const Stage *stage) {
    Stage *copy = arena_copy(g->arena, stage, 1, sizeof *stage);
    copy->origins.capacity = 0; /* so that adding to them copies them */
    return copy;
}

Terms stage_terms(Codegen *g, const Stage *stage) {
    const Term *roots[MAX_OPERANDS + 1] = {[MAX_OPERANDS] = stage->value};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        roots[i] = stage->operands[i];
    }
    return terms_within(g->terms, roots, COUNT_OF(roots));
}

Terms stage_accesses(Codegen *g, const Stage *stage) {
    Terms found = {0};
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD) {
            PUSH(g->arena, found, *term);
        }
    }
    if (stage->target) {
        PUSH(g->arena, found, stage_load(g, stage));
    }
    return found;
}

void stage_substitute(Stage *stage, const Substitution *substitution) {
    for (int i = 0; i < MAX_OPERANDS; i++) {
        stage->operands[i] = substitute(stage->operands[i], substitution);
    }
    stage->value = substitute(stage->value, substitution);
    stage->address = substitute_size(stage->address, substitution);
}

void stage_replace(Stage *stage, const Term *old, const Term *replacement) {
    for (int i = 0; i < MAX_OPERANDS; i++) {
        stage->operands[i] = term_replace(stage->operands[i], old, replacement);
    }
    stage->value = term_replace(stage->value, old, replacement);
}

void stage_add_origins(Codegen *g, Stage *stage, PlacedNodes origins) {
    EACH(origin, origins) {
        PUSH(g->arena, stage->origins, *origin);
    }
}

const Term *attention_share(const Stage *stage, const Term *total) {
    const Term *one = term_like(total, 1);
    const Size has_keys = size_lt(size_of(0), stage->attention.key->limit);
    return term_binary(PF_OP_DIV, one,
                       stage->attention.hidden_rows_are_nan ? term_guard(has_keys, total, one)
                                                            : softmax_divisor(total));
}

const Term *attention_log_total(const Term *top, const Term *total) {
    const Term *zero = term_like(total, 0);
    return term_select(term_binary(PF_OP_EQ, total, zero), zero,
                       term_binary(PF_OP_ADD, top, term_unary(PF_OP_LOG, total)));
}

bool stage_ends_block(const Stage *stage) {
    return stage->kind == STAGE_JUMP || stage->kind == STAGE_LABEL || stage->kind == STAGE_WAIT;
}

DType stage_result_dtype(const Stage *stage) {
    return stage->operands[0]->dtype;
}

Stage *stage_filling(Codegen *g, DType dtype, const Loops *loops, const Term *value) {
    return stage_copy(g,
                      &(Stage){.kind = STAGE_MAP,
                               .loops = *loops,
                               .value = value,
                               .target = buffer_new(g, BUFFER_TEMPORARY, dtype, loops_total(loops)),
                               .address = loops_flatten(loops)});
}

const Term *stage_load(Codegen *g, const Stage *stage) {
    return term_load(g->terms, stage->target, stage->address);
}
