/* Scatters on a GPU. With few indices, or rows enough, a thread takes a row's indices in order.
 * Otherwise the indices are sorted, stably, so that those of one element form a run, and a thread
 * combines each run. A run that crosses tiles adds the totals of its tiles, made beforehand. */
#include "codegen/gpu/ordered.h"

enum { FEW_INDICES = 128, TILE = 256 };

static void scatter_in_order(Codegen *g, Stage *stage) {
    Kernel *k = one_wave_kernel(g);
    Substitution point = {0};
    loops_unflatten(&stage->loops, k_items(k, loops_total(&stage->loops), 1), &point);
    k_loops(k, &stage->inner, &point);
    scatter_point(k, stage, &point);
    kernel_launch(k, "scatter", &stage, 1);
}

typedef struct SortedScatter {
    Codegen *g;
    const Stage *stage;
    Loops rows, slice; /* the stage's loops: those with indices of their own, and the others */
    Size offset;       /* of a point of the slice from its first element */
    Size indices;      /* in a row */
    Buffer *elements;  /* by row and index: the slice's first element, or -1 */
    Buffer *order;     /* by row and rank in the sorted row: the index */
    /* By row and rank: where its run ends, if this rank starts a run. The same negated, if it
     * starts a tile inside a run. Otherwise 0. */
    Buffer *ends;
    Buffer *tile_totals; /* by row, tile and slice; NULL if runs must be combined in order */
} SortedScatter;

static Substitution slice_origin(const Loops *slice) {
    Substitution origin = {0};
    EACH(loop, *slice) {
        substitution_add(&origin, *loop, size_of(0));
    }
    return origin;
}

static void sort_indices(SortedScatter *s) {
    Codegen *g = s->g;
    const Symbol *index = symbol_below(g->sizes, "i", s->indices);
    Loops all = s->rows;
    loops_push(&all, index);
    Substitution point = slice_origin(&s->slice);
    loops_unflatten(&s->stage->inner, size_of_atom(index), &point);
    const DType dtype = gpu_index_dtype(g, s->stage->target->plan.count);
    Stage *keys =
        stage_filling(g, dtype, &all, term_cast(substitute(s->stage->operands[0], &point), dtype));
    Stage *sort = stage_filling(g, PF_INT64, &all, NULL);
    sort->kind = STAGE_SORT;
    sort->loops = s->rows;
    sort->inner = (Loops){1, {index}};
    sort->operands[0] = stage_load(g, keys);
    sort->sort.count = s->indices;
    keys->origins = sort->origins = s->stage->origins;
    stage_tidy_loops(g, keys);
    gpu_schedule_map(g, keys);
    gpu_schedule_sort(g, sort);
    s->elements = keys->target;
    s->order = sort->target;
}

/* A thread's place in a sorted row. */
typedef struct RunThread {
    Kernel *k;
    Substitution point;
    Size row_start, number;
} RunThread;

/* A thread for each row, each of `count` numbers, and each point of `inside`. */
static RunThread start_threads(const SortedScatter *s, Size count, const Loops *inside) {
    RunThread t = {kernel_new(s->g, gpu_most_threads(s->g), false)};
    Loops all = s->rows;
    const Size number = loops_add(s->g, &all, count);
    EACH(loop, *inside) {
        loops_push(&all, *loop);
    }
    loops_unflatten(&all, k_items(t.k, loops_total(&all), 1), &t.point);
    t.row_start = size_mul(substitute_size(loops_flatten(&s->rows), &t.point), s->indices);
    t.number = substitute_size(number, &t.point);
    return t;
}

static Size index_at(const SortedScatter *s, const RunThread *t, Size rank) {
    return k_name(t->k, k_load(t->k, s->order, size_add(t->row_start, rank), 1), s->indices);
}

static Ref element_at(const SortedScatter *s, const RunThread *t, Size rank) {
    return k_load(t->k, s->elements, size_add(t->row_start, index_at(s, t, rank)), 1);
}

static const Term *value_at(const SortedScatter *s, const RunThread *t, Size rank) {
    Substitution at = t->point;
    loops_unflatten(&s->stage->inner, index_at(s, t, rank), &at);
    return substitute(s->stage->value, &at);
}

/* The rank after the last one with this element, found bit by bit. */
static Ref end_of_run(const SortedScatter *s, const RunThread *t, Ref element) {
    Kernel *k = t->k;
    const DType dtype = s->ends->plan.dtype;
    const int most = most_bits(s->indices);
    const int bits = most < 8 * dtype_bytes(dtype) - 2 ? most : 8 * dtype_bytes(dtype) - 2;
    Ref lasts = k_variable(k, k_index_as(k, t->number, dtype));
    Ref one = k_integer(k, dtype, 1);
    const int depth = k_depth(k);
    const Size power = size_sub(size_of(bits - 1), k_loop(k, size_of(bits), PF_UNROLL_NEVER));
    Ref last = k_get(k, lasts);
    Ref tried =
        k_binary(k, PF_OP_ADD, last, k_binary(k, PF_OP_SHL, one, k_index_as(k, power, dtype)));
    k_if_true(k, k_binary(k, PF_OP_LT, tried, k_index_as(k, s->indices, dtype)));
    Ref same = k_binary(k, PF_OP_EQ, element_at(s, t, k_name(k, tried, s->indices)), element);
    k_set(k, lasts, k_select(k, same, tried, last));
    k_end_until(k, depth);
    return k_binary(k, PF_OP_ADD, k_get(k, lasts), one);
}

static void find_runs(SortedScatter *s) {
    const RunThread t = start_threads(s, s->indices, &(Loops){0});
    Kernel *k = t.k;
    const DType dtype = k_index_dtype(k, size_times(s->indices, 2));
    s->ends = buffer_new(s->g, BUFFER_TEMPORARY, dtype, s->order->plan.count);
    Ref element = element_at(s, &t, t.number);
    Ref before = element_at(s, &t, size_max(size_plus(t.number, -1), size_of(0)));
    Ref starts = k_binary(k, PF_OP_NE, element, before);
    starts = k_binary(k, PF_OP_OR, starts, k_condition(k, size_eq(t.number, size_of(0))));
    Ref starts_tile = k_condition(k, size_eq(size_mod(t.number, size_of(TILE)), size_of(0)));
    Ref is_valid = k_binary(k, PF_OP_LE, k_integer(k, k_dtype(k, element), 0), element);
    Ref mark = k_variable(k, k_integer(k, dtype, 0));
    k_if_true(k, k_binary(k, PF_OP_AND, is_valid, k_binary(k, PF_OP_OR, starts, starts_tile)));
    Ref end = end_of_run(s, &t, element);
    k_set(k, mark, k_select(k, starts, end, k_unary(k, PF_OP_NEG, end)));
    k_end(k);
    k_store(k, s->ends, size_add(t.row_start, t.number), k_get(k, mark));
    launch_part(k, "runs", s->stage);
}

static Size tile_count(const SortedScatter *s) {
    return size_ceil_div(s->indices, size_of(TILE));
}

static const Term *tile_total(const SortedScatter *s, const RunThread *t, Size tile) {
    const Size row = substitute_size(loops_flatten(&s->rows), &t->point);
    const Size place =
        size_mul(size_add(size_mul(row, tile_count(s)), tile), loops_total(&s->slice));
    return term_load(s->g->terms, s->tile_totals,
                     size_add(place, substitute_size(loops_flatten(&s->slice), &t->point)));
}

/* A half type is rounded after each step, as it is in memory. */
static void combine_ranks(const SortedScatter *s, const RunThread *t, Ref total, Size from,
                          Size to) {
    Kernel *k = t->k;
    const Term *value = value_at(s, t, k_loop_between(k, from, to, size_of(1), s->indices));
    value = term_combine(s->stage->combiner, as_term(k, k_get(k, total), SCALAR), value);
    k_set(k, total, emit(k, term_cast(value, s->stage->target->plan.dtype), SCALAR));
    k_end(k);
}

/* Opens a level for the threads whose mark has this sign, and returns the end of their run. */
static Size if_marked(const SortedScatter *s, const RunThread *t, Size rank, bool negative) {
    Kernel *k = t->k;
    Ref mark = k_load(k, s->ends, size_add(t->row_start, rank), 1);
    mark = negative ? k_unary(k, PF_OP_NEG, mark) : mark;
    k_if_true(k, k_binary(k, PF_OP_LT, k_integer(k, k_dtype(k, mark), 0), mark));
    return k_name(k, mark, size_plus(s->indices, 1));
}

static void total_tiles(SortedScatter *s) {
    Codegen *g = s->g;
    const Stage *stage = s->stage;
    const DType dtype = stage->value->dtype;
    s->tile_totals =
        buffer_new(g, BUFFER_TEMPORARY, dtype, size_mul(loops_total(&stage->loops), tile_count(s)));
    const RunThread t = start_threads(s, tile_count(s), &s->slice);
    const Size first = size_times(t.number, TILE);
    const Size end = if_marked(s, &t, first, true);
    const Term *nothing = stage->combiner == COMBINE_SUM && dtype_is_float(dtype)
                              ? term_real(g->terms, dtype, -0.0) /* it changes no zero's sign */
                              : term_identity(g->terms, stage->combiner, dtype);
    Ref total = k_variable(t.k, emit(t.k, nothing, SCALAR));
    combine_ranks(s, &t, total, first, size_min(end, size_plus(first, TILE)));
    emit_store(t.k, tile_total(s, &t, t.number), k_get(t.k, total), SCALAR);
    launch_part(t.k, "tiles", stage);
}

static void combine_runs(const SortedScatter *s, Stage *stage) {
    const RunThread t = start_threads(s, s->indices, &s->slice);
    Kernel *k = t.k;
    const Size end = if_marked(s, &t, t.number, false);
    const Size element = k_name(k, element_at(s, &t, t.number), stage->target->plan.count);
    const Term *place = term_load(s->g->terms, stage->target,
                                  size_add(element, substitute_size(s->offset, &t.point)));
    /* Only the last value of a run counts, unless an earlier one could report a bad index. */
    const bool replaces =
        stage->combiner == COMBINE_REPLACE && !term_count(stage->value, TERM_CHECK);
    Ref total =
        k_variable(k, emit(k, replaces ? value_at(s, &t, size_plus(end, -1)) : place, SCALAR));
    const Size next_tile = size_plus(size_div(t.number, size_of(TILE)), 1);
    if (s->tile_totals) {
        combine_ranks(s, &t, total, t.number, size_min(end, size_times(next_tile, TILE)));
        const Size tile = k_loop_between(k, next_tile, size_ceil_div(end, size_of(TILE)),
                                         size_of(1), tile_count(s));
        emit_accumulate(k, stage->combiner, total, tile_total(s, &t, tile), SCALAR);
        k_end(k);
    } else if (!replaces) {
        combine_ranks(s, &t, total, t.number, end);
    }
    emit_store(k, place, k_get(k, total), SCALAR);
    kernel_launch(k, "scatter", &stage, 1);
}

/* Whether a run may be combined tile by tile. That would change a half-precision sum, which rounds
 * at each step, and a float product, in which a zero might then meet an overflowed part. */
static bool may_regroup(const Stage *stage) {
    const DType dtype = stage->target->plan.dtype;
    return stage->combiner == COMBINE_SUM       ? !dtype_is_half(dtype)
           : stage->combiner == COMBINE_PRODUCT ? !dtype_is_float(dtype)
                                                : stage->combiner != COMBINE_REPLACE;
}

static void scatter_sorted(Codegen *g, Stage *stage) {
    SortedScatter s = {g, stage, .indices = loops_total(&stage->inner)};
    EACH(loop, stage->loops) {
        Size stride;
        const bool shares_index = scatters_slices(stage, *loop, &stride);
        loops_push(shares_index ? &s.slice : &s.rows, *loop);
        s.offset =
            shares_index ? size_add(s.offset, size_mul(stride, size_of_atom(*loop))) : s.offset;
    }
    sort_indices(&s);
    find_runs(&s);
    if (may_regroup(stage) && size_range(s.indices).max > TILE) {
        total_tiles(&s);
    }
    combine_runs(&s, stage);
}

void gpu_schedule_scatter(Codegen *g, Stage *stage) {
    const Size rows = loops_total(&stage->loops);
    /* With no rows there is no first element to sort by, so nothing is sorted. */
    const Size sorts = threads_fill_device(g, rows) && size_is_constant(rows)
                           ? size_of(0)
                           : size_and(size_lt(size_of(FEW_INDICES), loops_total(&stage->inner)),
                                      size_lt(size_of(0), rows));
    for (int sorted = 0; sorted < 2; sorted++) {
        const Size condition = sorted ? sorts : size_not(sorts);
        if (!size_is(condition, 0)) {
            const PlanMark start = mark_plan(g);
            (sorted ? scatter_sorted : scatter_in_order)(g, stage);
            run_only_if(g, start, mark_plan(g), condition);
        }
    }
}
