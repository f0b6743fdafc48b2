/* Scans on a GPU: a group for each row that runs along memory, and else a thread. Long rows that
 * are too few to fill the device are first cut into blocks. */
#include "codegen/gpu/ordered.h"

enum {
    RUN = 4,      /* neighbouring elements of a row that one thread of its group takes */
    CLUSTER = 16, /* threads whose totals are added up one by one */
    LONG_SCAN = 64,
    LEAST_COLUMNS = 16, /* rows side by side that make a whole memory transaction */
    GROUP_BLOCK = 2048,
    THREAD_BLOCK = 64,
    MOST_BLOCKS = 4096, /* so that one group soon scans their totals */
    GROUPS_A_UNIT = 4
};

static void scan_in_threads(Codegen *g, Stage *stage) {
    Kernel *k = one_wave_kernel(g);
    Substitution point = {0};
    loops_unflatten(&stage->loops, k_items(k, loops_total(&stage->loops), 1), &point);
    Ref total = k_variable(k, emit(k, scan_initial(g, stage, &point), SCALAR));
    if (stage->inner.count) {
        substitution_add(&point, stage->inner.items[0],
                         k_loop(k, scan_length(stage, &point), PF_UNROLL_NEVER));
    }
    Ref own = emit(k, substitute(stage->operands[0], &point), SCALAR);
    Ref running = emit_combine(k, stage->combiner, k_get(k, total), own);
    k_set(k, total, running);
    emit_stage_store(k, stage, &point, as_term(k, running, SCALAR), SCALAR);
    kernel_launch(k, "scan", &stage, 1);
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
    Size clusters = size_of(k->group_size / CLUSTER);
    Buffer *by_thread = k_array(k, PF_SPACE_LOCAL, dtype, k->group_size);
    Buffer *by_cluster = k_array(k, PF_SPACE_LOCAL, dtype, clusters.constant);
    Size cluster = size_div(thread, size_of(CLUSTER));
    Size within = size_mod(thread, size_of(CLUSTER));
    store_one(k, by_thread, thread, value);
    k_barrier(k);
    Ref nothing = emit(k, term_identity(k->g->terms, combiner, dtype), SCALAR);
    Ref near = combine_run(k, combiner, nothing, by_thread, size_times(cluster, CLUSTER), within);
    k_if(k, size_eq(within, size_of(CLUSTER - 1)));
    store_one(k, by_cluster, cluster, emit_combine(k, combiner, near, value));
    k_end(k);
    k_barrier(k);
    Ref far = combine_run(k, combiner, k_get(k, carry), by_cluster, size_of(0), cluster);
    k_set(k, carry,
          combine_run(k, combiner, far, by_cluster, cluster, size_sub(clusters, cluster)));
    return emit_combine(k, combiner, far, near);
}

static void scan_in_groups(Codegen *g, Stage *stage) {
    const Symbol *along = stage->inner.items[0];
    const int64_t wanted = size_range(along->limit).max / RUN;
    const int threads = power_of_two_from(
        wanted > g->device->wave_size ? wanted : g->device->wave_size, gpu_most_threads(g));
    Kernel *k = kernel_new(g, threads > CLUSTER ? threads : CLUSTER, false);
    Substitution point = {0};
    loops_unflatten(&stage->loops, k_group_id(k, loops_total(&stage->loops)), &point);
    const Size length = scan_length(stage, &point);
    const Size thread = k_local_id(k);
    const DType dtype = stage_result_dtype(stage);
    Ref carry = k_variable(k, emit(k, scan_initial(g, stage, &point), SCALAR));
    const Size span = size_of((int64_t)RUN * k->group_size);
    const Size round = k_loop(k, size_ceil_div(along->limit, span), PF_UNROLL_NEVER);
    const Size first = size_add(size_mul(round, span), size_times(thread, RUN));
    Buffer *running = k_array(k, PF_SPACE_PRIVATE, dtype, RUN);
    Ref own = emit_accumulator(k, stage->combiner, dtype, 1);
    const int depth = k_depth(k);
    Size step = k_loop(k, size_of(RUN), gpu_unroll(g));
    k_if(k, size_lt(size_add(first, step), length));
    const Term *element =
        term_with(substitute(stage->operands[0], &point), along, size_add(first, step));
    k_set(k, own, emit_combine(k, stage->combiner, k_get(k, own), emit(k, element, SCALAR)));
    store_one(k, running, step, k_get(k, own));
    k_end_until(k, depth);

    Ref before = scan_group(k, thread, stage->combiner, k_get(k, own), carry);
    step = k_loop(k, size_of(RUN), gpu_unroll(g));
    k_if(k, size_lt(size_add(first, step), length));
    substitution_add(&point, along, size_add(first, step));
    emit_stage_store(k, stage, &point,
                     term_combine(stage->combiner, as_term(k, before, SCALAR),
                                  term_load(g->terms, running, step)),
                     SCALAR);
    kernel_launch(k, "scan", &stage, 1);
}

/* A float product must stay in order: otherwise a zero might meet a part that has overflowed, and
 * give NaN. */
static bool may_reorder(const Stage *stage) {
    return stage->inner.count &&
           (stage->combiner != COMBINE_PRODUCT || !dtype_is_float(stage_result_dtype(stage)));
}

static bool rows_lie_side_by_side(const Stage *stage) {
    const Symbol *last = innermost_loop(&stage->loops);
    return last && has_unit_stride(stage->address, last) &&
           size_guess(last->limit) >= LEAST_COLUMNS;
}

static void schedule_whole_rows(Codegen *g, Stage *stage) {
    const bool shared = may_reorder(stage) && gpu_most_threads(g) >= CLUSTER &&
                        size_guess(loops_total(&stage->inner)) >= LONG_SCAN &&
                        (has_unit_stride(stage->address, stage->inner.items[0]) ||
                         !threads_fill_device(g, loops_total(&stage->loops)));
    (shared ? scan_in_groups : scan_in_threads)(g, stage);
}

/* 0 if the rows stay whole. A length that varies may be long: while it is not, the launches that
 * combine the blocks have no groups. */
static int64_t block_length(const Codegen *g, const Stage *stage) {
    const Size rows = loops_total(&stage->loops);
    const Size length = loops_total(&stage->inner);
    const bool in_threads = rows_lie_side_by_side(stage);
    const bool few = in_threads
                         ? !threads_fill_device(g, rows)
                         : size_guess(rows) < GROUPS_A_UNIT * (int64_t)g->device->compute_units;
    int64_t block = in_threads ? THREAD_BLOCK : GROUP_BLOCK;
    while (size_guess(length) / block > MOST_BLOCKS) {
        block *= 2;
    }
    return may_reorder(stage) && few && size_range(length).max > 2 * block ? block : 0;
}

void gpu_schedule_scan(Codegen *g, Stage *stage) {
    const int64_t block = block_length(g, stage);
    const bool in_threads = block && rows_lie_side_by_side(stage);
    if (block) {
        split_scan(g, stage, block, schedule_whole_rows);
    }
    (in_threads ? scan_in_threads : schedule_whole_rows)(g, stage);
}
