/* Scans and sorts of long rows, with a group for each row. */
#include "codegen/gpu/gpu.h"

enum {
    RUN = 4,    /* neighbouring elements of a scan that one thread takes */
    BUNCH = 16, /* threads whose totals are added up one by one */
    LONG_SCAN = 64,
    LONG_SORT = 16
};

bool gpu_shares_row(const Codegen *g, const Stage *stage) {
    if (stage->inner.count != 1 || gpu_most_threads(g) < BUNCH) {
        return false;
    }
    const Symbol *along = stage->inner.items[0];
    int64_t length = size_guess(along->limit);
    if (stage->kind == STAGE_SORT) {
        return length >= LONG_SORT;
    }
    /* In another order, a zero might meet a product that has overflowed. */
    bool in_any_order =
        stage->combiner != COMBINE_PRODUCT || !dtype_is_float(stage_result_dtype(stage));
    bool few_rows = size_guess(loops_total(&stage->loops)) <
                    (int64_t)g->device->compute_units * g->device->wave_size;
    return in_any_order && length >= LONG_SCAN &&
           (few_rows || has_unit_stride(stage->address, along));
}

/* A kernel whose groups have about a thread for every `each` elements of a row. */
static Kernel *row_kernel(Codegen *g, const Stage *stage, int each, Substitution *point) {
    int64_t threads = size_range(stage->inner.items[0]->limit).max / each;
    int size = power_of_two_from(threads > g->device->wave_size ? threads : g->device->wave_size,
                                 gpu_most_threads(g));
    Kernel *k = kernel_new(g, size > BUNCH ? size : BUNCH, false);
    loops_unflatten(&stage->loops, k_group_id(k, loops_total(&stage->loops)), point);
    return k;
}

static void store_one(Kernel *k, Buffer *array, Size position, Ref value) {
    emit_store(k, term_load(k->g->terms, array, position), value, SCALAR);
}

/* `start` combined with `count` elements of the array from `first` on. */
static Ref combine_run(Kernel *k, Combiner combiner, Ref start, Buffer *array, Size first,
                       Size count) {
    Ref total = k_variable(k, start);
    Size position = size_add(first, k_loop(k, count, PF_UNROLL_NEVER));
    emit_accumulate(k, combiner, total, term_load(k->g->terms, array, position), SCALAR);
    k_end(k);
    return k_get(k, total);
}

/* The combination of *carry and the earlier threads' values. Adds all of them to the carry. */
static Ref scan_group(Kernel *k, Size thread, Combiner combiner, Ref value, Ref carry) {
    DType dtype = k_dtype(k, value);
    Size bunches = size_of(k->group_size / BUNCH);
    Buffer *by_thread = k_array(k, PF_SPACE_LOCAL, dtype, k->group_size);
    Buffer *by_bunch = k_array(k, PF_SPACE_LOCAL, dtype, bunches.constant);
    Size bunch = size_div(thread, size_of(BUNCH));
    Size within = size_mod(thread, size_of(BUNCH));
    store_one(k, by_thread, thread, value);
    k_barrier(k);
    Ref nothing = emit(k, term_identity(k->g->terms, combiner, dtype), SCALAR);
    Ref near = combine_run(k, combiner, nothing, by_thread, size_times(bunch, BUNCH), within);
    k_if(k, size_eq(within, size_of(BUNCH - 1)));
    store_one(k, by_bunch, bunch, emit_combine(k, combiner, near, value));
    k_end(k);
    k_barrier(k);
    Ref far = combine_run(k, combiner, k_get(k, carry), by_bunch, size_of(0), bunch);
    k_set(k, carry, combine_run(k, combiner, far, by_bunch, bunch, size_sub(bunches, bunch)));
    return emit_combine(k, combiner, far, near);
}

void gpu_schedule_scan(Codegen *g, Stage *stage) {
    const Symbol *along = stage->inner.items[0];
    Substitution point = {0};
    Kernel *k = row_kernel(g, stage, RUN, &point);
    Size thread = k_local_id(k);
    DType dtype = stage_result_dtype(stage);
    Ref carry = emit_accumulator(k, stage->combiner, dtype, 1);
    Size span = size_of((int64_t)RUN * k->group_size);
    Size first =
        size_add(size_mul(k_loop(k, size_ceil_div(along->limit, span), PF_UNROLL_NEVER), span),
                 size_times(thread, RUN));
    Buffer *running = k_array(k, PF_SPACE_PRIVATE, dtype, RUN);
    Ref own = emit_accumulator(k, stage->combiner, dtype, 1);
    int depth = k_depth(k);
    Size step = k_loop(k, size_of(RUN), gpu_unroll(g));
    k_if(k, size_lt(size_add(first, step), along->limit));
    const Term *element =
        term_with(substitute(stage->operands[0], &point), along, size_add(first, step));
    k_set(k, own, emit_combine(k, stage->combiner, k_get(k, own), emit(k, element, SCALAR)));
    store_one(k, running, step, k_get(k, own));
    k_end_until(k, depth);

    Ref before = scan_group(k, thread, stage->combiner, k_get(k, own), carry);
    step = k_loop(k, size_of(RUN), gpu_unroll(g));
    k_if(k, size_lt(size_add(first, step), along->limit));
    substitution_add(&point, along, size_add(first, step));
    emit_stage_store(k, stage, &point,
                     term_combine(stage->combiner, as_term(k, before, SCALAR),
                                  term_load(g->terms, running, step)),
                     SCALAR);
    kernel_launch(k, "scan", &stage, 1);
}

typedef struct Merge {
    Kernel *k;
    const Stage *stage;
    const Term *key; /* of the row */
    Size start;      /* of the row's positions */
} Merge;

static Ref wide_index(Kernel *k, Size size) {
    return k_cast(k, k_index(k, size), PF_INT64);
}

static const Term *key_at(const Merge *m, const Buffer *positions, Size place, Ref *position) {
    const Symbol *along = m->stage->inner.items[0];
    *position = k_load(m->k, positions, size_add(m->start, place), 1);
    const Term *key = term_with(m->key, along, k_name(m->k, *position, along->limit));
    return as_term(m->k, emit(m->k, key, SCALAR), SCALAR);
}

/* Merges each pair of sorted runs of 2 to the `power` positions. An element's new place is its
 * place in its own run, plus the count of those in the other that precede it: found bit by bit. */
static void merge_runs(const Merge *m, const Buffer *from, const Buffer *to, Size power) {
    Kernel *k = m->k;
    Size length = m->stage->inner.items[0]->limit;
    int depth = k_depth(k);
    Size place = k_loop_between(k, k_local_id(k), length, size_of(k->group_size), length);
    Ref position = NO_REF;
    const Term *key = key_at(m, from, place, &position);
    Ref one = k_integer(k, PF_INT64, 1);
    Ref width = k_binary(k, PF_OP_SHL, one, wide_index(k, power));
    Ref here = wide_index(k, place);
    Ref side = k_binary(k, PF_OP_AND, here, width);
    Ref other =
        k_binary(k, PF_OP_AND, k_binary(k, PF_OP_XOR, here, width), k_unary(k, PF_OP_NEG, width));
    Ref count = k_variable(k, k_integer(k, PF_INT64, 0));

    Ref bit = k_binary(k, PF_OP_SHR, width,
                       wide_index(k, k_loop(k, size_plus(power, 1), PF_UNROLL_NEVER)));
    Ref tried = k_binary(k, PF_OP_ADD, k_get(k, count), bit);
    Ref probe = k_binary(k, PF_OP_SUB, k_binary(k, PF_OP_ADD, other, tried), one);
    k_if_true(k, k_binary(k, PF_OP_AND, k_binary(k, PF_OP_LE, tried, width),
                          k_binary(k, PF_OP_LT, probe, wide_index(k, length))));
    Ref unused = NO_REF;
    const Term *rival = key_at(m, from, k_name(k, probe, length), &unused);
    bool descending = m->stage->sort.descending;
    const Term *ties_win = as_term(k, k_binary(k, PF_OP_EQ, side, width), SCALAR);
    const Term *precedes =
        term_select(ties_win, term_unary(PF_OP_NOT, term_sorts_before(key, rival, descending)),
                    term_sorts_before(rival, key, descending));
    k_set(k, count, k_select(k, emit(k, precedes, SCALAR), tried, k_get(k, count)));
    k_end(k);
    k_end(k);

    Ref merged = k_binary(k, PF_OP_ADD, k_binary(k, PF_OP_SUB, here, side), k_get(k, count));
    k_store(k, to, size_add(m->start, k_name(k, merged, length)), position);
    k_end_until(k, depth);
    k_barrier(k);
}

/* A bottom-up merge sort. Each round goes to the spare buffer and back. */
void gpu_schedule_sort(Codegen *g, Stage *stage) {
    const Symbol *along = stage->inner.items[0];
    Substitution point = {0};
    Kernel *k = row_kernel(g, stage, 1, &point);
    Merge m = {k, stage, substitute(stage->operands[0], &point),
               size_replace(substitute_size(stage->address, &point), along, size_of(0))};
    Size place =
        k_loop_between(k, k_local_id(k), along->limit, size_of(k->group_size), along->limit);
    k_store(k, stage->target, size_add(m.start, place), wide_index(k, place));
    k_end(k);
    k_barrier(k);
    Size rounds = size_of(1);
    for (int bits = 2; bits < 40; bits += 2) {
        rounds = size_add(rounds, size_lt(size_of((int64_t)1 << bits), along->limit));
    }
    rounds = size_is_constant(rounds) ? rounds : k_name(k, k_scalar(k, rounds), size_of(32));
    Size power = size_times(k_loop(k, rounds, PF_UNROLL_NEVER), 2);
    merge_runs(&m, stage->target, stage->sort.spare, power);
    merge_runs(&m, stage->sort.spare, stage->target, size_plus(power, 1));
    kernel_launch(k, "sort", &stage, 1);
}
