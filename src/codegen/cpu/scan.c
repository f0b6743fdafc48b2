/* Scans on a CPU: vectors across the rows where those lie side by side, and else along each. */
#include "codegen/cpu/ordered.h"

enum { LEAST_COLUMNS = 4, MOST_COLUMNS = 1024, BLOCK = 1 << 14 };

/* Floats may be added in another order than eager's only in float64, which has precision to
 * spare. */
static bool may_reorder(const Stage *stage) {
    const Term *operand = stage->operands[0];
    if (operand->dtype == PF_BOOL) {
        return false;
    }
    const bool widened = operand->kind == TERM_OP && operand->op == PF_OP_CAST &&
                         operand->dtype == PF_FLOAT64 && operand->a->dtype == PF_FLOAT32;
    return !dtype_is_float(operand->dtype) || stage->combiner == COMBINE_MAX ||
           stage->combiner == COMBINE_MIN || (stage->combiner != COMBINE_PRODUCT && widened);
}

static bool is_costly(const Stage *stage) {
    return stage->combiner == COMBINE_LOG_SUM_EXP;
}

/* Lane i gets lane i - distance, and the first lanes stay. */
static Ref shifted_up(Kernel *k, Ref vector, int distance) {
    uint64_t order = 0;
    for (int i = 0; i < k_lanes(k, vector); i++) {
        order |= (uint64_t)(i < distance ? i : i - distance) << 4 * i;
    }
    return k_permute(k, vector, order);
}

static Ref scan_lanes(Kernel *k, Combiner combiner, Ref vector, Lanes lanes) {
    for (int distance = 1; distance < lanes.count; distance *= 2) {
        Ref longer = emit_combine(k, combiner, shifted_up(k, vector, distance), vector);
        Ref has_more = k_condition(k, size_le(size_of(distance), lane_index(lanes)));
        vector = k_select(k, has_more, longer, vector);
    }
    return vector;
}

static void scan_along(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    const Symbol *along = stage->inner.count ? stage->inner.items[0] : NULL;
    const int64_t length = size_guess(loops_total(&stage->inner));
    const int lanes = cpu_lanes(g, stage_result_dtype(stage));
    const bool in_vectors = length >= 2 * (int64_t)lanes && may_reorder(stage) &&
                            has_unit_stride(stage->address, along);
    Substitution point = {0};
    loops_unflatten(&stage->loops, k_items(k, loops_total(&stage->loops), 2 * length), &point);
    Ref total = k_variable(k, emit(k, scan_initial(g, stage, &point), SCALAR));
    for (VectorLoop v = {k, scan_length(stage, &point), in_vectors ? lanes : 1};
         vector_loop_next(&v);) {
        Substitution at = point;
        if (along) {
            substitution_add(&at, along, v.position);
        }
        Ref own = k_splat(k, emit(k, substitute(stage->operands[0], &at), v.lanes), v.lanes.count);
        own = scan_lanes(k, stage->combiner, own, v.lanes);
        Ref before = k_get(k, total);
        Ref running = emit_combine(k, stage->combiner, k_splat(k, before, v.lanes.count), own);
        const int last = v.lanes.count - 1;
        k_set(k, total, /* combining again shortens the chain from one vector to the next */
              is_costly(stage)
                  ? k_extract(k, running, last, 1)
                  : emit_combine(k, stage->combiner, before, k_extract(k, own, last, 1)));
        emit_stage_store(k, stage, &at, as_term(k, running, v.lanes), v.lanes);
    }
    kernel_launch(k, "scan", &stage, 1);
}

/* Each core keeps the totals of some neighbouring rows, and walks down all of them at once. */
static void scan_across(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    const DType dtype = stage_result_dtype(stage);
    Loops items = stage->loops;
    const Symbol *column = items.items[--items.count];
    int lanes = cpu_lanes(g, dtype);
    while (lanes > size_guess(column->limit)) {
        lanes /= 2;
    }
    int64_t span = has_unit_stride(stage->address, column) ? MOST_COLUMNS : 2 * MAX_LANES;
    while (span > 2 * (int64_t)MAX_LANES &&
           size_guess(loops_total(&stage->loops)) < span * g->device->compute_units) {
        span /= 2;
    }
    const Size piece = loops_add(g, &items, size_ceil_div(column->limit, size_of(span)));
    Substitution point = {0};
    const int64_t cost = span * size_guess(loops_total(&stage->inner));
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &point);
    const Size first = size_times(substitute_size(piece, &point), span);
    const Size count = size_min(size_of(span), size_sub(column->limit, first));
    Buffer *totals = k_array(k, PF_SPACE_PRIVATE, dtype, span);
    for (VectorLoop v = {k, count, lanes}; vector_loop_next(&v);) {
        const Term *initial =
            term_with(scan_initial(g, stage, &point), column, size_add(first, v.position));
        emit_store(k, term_load(g->terms, totals, v.position), emit(k, initial, v.lanes), v.lanes);
    }
    substitution_add(&point, stage->inner.items[0],
                     k_loop(k, scan_length(stage, &point), PF_UNROLL_NEVER));
    for (VectorLoop v = {k, count, lanes}; vector_loop_next(&v);) {
        Substitution at = point;
        substitution_add(&at, column, size_add(first, v.position));
        const Term *total = term_load(g->terms, totals, v.position);
        Ref running = emit(
            k, term_combine(stage->combiner, total, substitute(stage->operands[0], &at)), v.lanes);
        emit_store(k, total, running, v.lanes);
        emit_stage_store(k, stage, &at, as_term(k, running, v.lanes), v.lanes);
    }
    kernel_launch(k, "scan", &stage, 1);
}

/* The loop across the rows, if it runs along memory, or if strides cost less than the combiner.
 * The rows must be equally long, which the blocks of a split scan need not be. */
static const Symbol *column_loop(const Stage *stage) {
    const Symbol *last = stage->loops.count ? stage->loops.items[stage->loops.count - 1] : NULL;
    return last && stage->inner.count && !size_uses(stage->size, last) &&
                   (has_unit_stride(stage->address, last) || is_costly(stage)) &&
                   size_guess(last->limit) >= LEAST_COLUMNS
               ? last
               : NULL;
}

static void schedule_whole_rows(Codegen *g, Stage *stage) {
    (column_loop(stage) ? scan_across : scan_along)(g, stage);
}

void cpu_schedule_scan(Codegen *g, Stage *stage) {
    const Size length = loops_total(&stage->inner);
    const int64_t a_core = column_loop(stage) ? 2 * MAX_LANES : 1;
    if (size_guess(loops_total(&stage->loops)) < a_core * g->device->compute_units &&
        g->device->compute_units > 1 && size_guess(length) >= 4 * (int64_t)BLOCK &&
        may_reorder(stage)) {
        split_scan(g, stage, BLOCK, schedule_whole_rows);
    }
    schedule_whole_rows(g, stage);
}
