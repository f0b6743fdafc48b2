/* Reductions over stretches whose bounds are data, such as the bags of an embedding. */
#include "codegen/emit/ordered.h"

enum { MOST_VECTORS = 8 };

/* The loop along which neighbouring results have the same bounds, or NULL. */
static const Symbol *column_loop(const Stage *stage) {
    const Symbol *last = stage->loops.count ? stage->loops.items[stage->loops.count - 1] : NULL;
    return last && !term_uses(stage->operands[OPERAND_START], last) &&
                   !term_uses(stage->operands[OPERAND_END], last)
               ? last
               : NULL;
}

static Size bound_at(Kernel *k, const Stage *stage, int operand, const Substitution *point) {
    Ref bound = emit(k, substitute(stage->operands[operand], point), SCALAR);
    return k_name(k, bound, size_plus(stage->inner.items[0]->limit, 1));
}

/* Reads and checks each index once, so that all the vectors of a step share it. */
static const Term *with_indices_read(Kernel *k, const Term *term, const Symbol *column) {
    while (term->kind == TERM_BIND && !(column && term_uses(term->a, column))) {
        Size index = k_name(k, emit(k, term->a, SCALAR), term->symbol->limit);
        term = term_with(term->b, term->symbol, index);
    }
    return term;
}

/* `vectors` vectors of results, for `count` columns from `first` on. The last vector may overlap
 * the one before. */
static void reduce_segment(Kernel *k, const Stage *stage, const Substitution *point, Size first,
                           int width, int64_t count) {
    const int vectors = (int)ceil_div(count, width);
    Size starts[MOST_VECTORS];
    const Symbol *column = column_loop(stage);
    const Symbol *along = stage->inner.items[0];
    const Lanes lanes = k_new_lanes(k, width);
    first = size_add(first, lane_index(lanes));
    Ref totals[MOST_VECTORS];
    for (int v = 0; v < vectors; v++) {
        starts[v] = size_plus(first, v < vectors - 1 ? (int64_t)v * width : count - width);
        totals[v] = emit_accumulator(k, stage->combiner, stage_result_dtype(stage), width);
    }
    const Size start = bound_at(k, stage, OPERAND_START, point);
    const Size end = bound_at(k, stage, OPERAND_END, point);
    const Size position = k_loop_between(k, start, end, size_of(1), along->limit);
    const Term *operand = with_indices_read(
        k, term_with(substitute(stage->operands[0], point), along, position), column);
    for (int v = 0; v < vectors; v++) {
        emit_accumulate(k, stage->combiner, totals[v],
                        column ? term_with(operand, column, starts[v]) : operand, lanes);
    }
    k_end(k);
    for (int v = 0; v < vectors; v++) {
        Substitution at = *point;
        if (column) {
            substitution_add(&at, column, starts[v]);
        }
        emit_stage_store(k, stage, &at, as_term(k, k_get(k, totals[v]), lanes), lanes);
    }
}

void schedule_segments(Kernel *k, const Stage *stage, int lanes, int vectors) {
    const Symbol *column = column_loop(stage);
    const Size columns = column ? column->limit : size_of(1);
    while (lanes > 1 && lanes > size_guess(columns)) {
        lanes /= 2;
    }
    vectors = vectors < MOST_VECTORS ? vectors : MOST_VECTORS;
    const bool takes_all =
        k->for_cpu && size_is_constant(columns) && columns.constant <= (int64_t)lanes * vectors;
    while (vectors > 1 &&
           !size_is(size_mod(size_div(columns, size_of(lanes)), size_of(vectors)), 0)) {
        vectors--;
    }
    const Size span = takes_all ? columns : size_of((int64_t)lanes * vectors);
    Loops items = stage->loops;
    items.count -= column != NULL;
    Stage counted = *stage; /* the segments share the inner loop between them */
    counted.loops = column ? (Loops){1, {column}} : (Loops){0};
    const int64_t length =
        ceil_div(size_guess(loops_total(&stage->inner)), size_guess(loops_total(&items)));
    const Size piece = loops_add(k->g, &items, size_ceil_div(columns, span));
    Substitution point = {0};
    loops_unflatten(&items, k_items(k, loops_total(&items), length * span.constant), &point);
    const Size first = size_mul(substitute_size(piece, &point), span);
    const bool has_rest = !size_is(size_mod(columns, span), 0);
    if (has_rest) {
        k_if_true(k, k_condition(k, size_le(size_add(first, span), columns)));
    }
    reduce_segment(k, stage, &point, first, lanes, span.constant);
    if (has_rest) {
        k_else(k);
        reduce_segment(k, stage, &point, k_loop_between(k, first, columns, size_of(1), columns), 1,
                       1);
    }
    kernel_launch(k, "segments", &(Stage *){&counted}, 1);
}
