/* Sorts on a CPU. Short rows are ranked by comparing vectors of keys with each key. Longer ones get
 * a radix sort, and where rows are few, each core sorts a run and the runs are merged. */
#include "codegen/cpu/ordered.h"

enum {
    SHORT_ROW = 192,
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
    PRIVATE_BYTES = 32 << 10, /* for each of a row's two arrays of entries */
    LEAST_RUN = 1 << 14,
    MERGED_SPAN = 1 << 12
};

/* Adds to each lane's rank the keys from `start` to `end` that precede its own. An equal key does
 * if it lies before `ties_end`. */
static void count_preceding(Kernel *k, const Buffer *keys, Ref own, Ref ranks, Size start, Size end,
                            Size ties_end) {
    const Size other = k_loop_between(k, start, end, size_of(1), end);
    Ref key = k_load(k, keys, other, 1);
    const Size ties_precede = size_same(ties_end, end) ? size_of(1) : size_lt(other, ties_end);
    Ref precedes = k_binary(k, size_is(ties_precede, 1) ? PF_OP_LE : PF_OP_LT, key, own);
    if (!size_is_constant(ties_precede)) {
        Ref tied = k_binary(k, PF_OP_EQ, key, own);
        precedes = k_binary(k, PF_OP_OR, precedes,
                            k_binary(k, PF_OP_AND, tied, k_condition(k, ties_precede)));
    }
    Ref rank = k_get(k, ranks);
    Ref more = k_binary(k, PF_OP_ADD, rank, k_integer(k, k_dtype(k, rank), 1));
    k_set(k, ranks, k_select(k, precedes, more, rank));
    k_end(k);
}

static void rank_short_rows(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    const Symbol *along = stage->inner.items[0];
    const Size length = along->limit;
    const DType dtype = stage->operands[0]->dtype;
    const int width = cpu_lanes(g, dtype);
    const int64_t guess = size_guess(size_min(length, size_of(SHORT_ROW)));
    Substitution point = {0};
    loops_unflatten(&stage->loops, k_items(k, loops_total(&stage->loops), guess * (guess / 8 + 4)),
                    &point);
    Buffer *keys = k_array(k, PF_SPACE_PRIVATE, dtype, SHORT_ROW + width);
    Buffer *ranks = k_array(k, PF_SPACE_PRIVATE, dtype, SHORT_ROW + width);
    Buffer *order = k_array(k, PF_SPACE_PRIVATE, PF_INT32, SHORT_ROW);
    Ref zeroes = k_splat(k, k_integer(k, dtype, 0), width);
    k_store(k, keys, length, zeroes);
    for (VectorLoop v = {k, length, width}; vector_loop_next(&v);) {
        const Term *key = term_with(substitute(stage->operands[0], &point), along, v.position);
        emit_store(k, term_load(g->terms, keys, v.position), emit(k, key, v.lanes), v.lanes);
    }

    const Size first =
        size_times(k_loop(k, size_ceil_div(length, size_of(width)), PF_UNROLL_NEVER), width);
    const Size after = size_min(size_plus(first, width), length);
    Ref own = k_load(k, keys, first, width);
    Ref rank = k_variable(k, zeroes);
    if (!size_is(first, 0)) {
        count_preceding(k, keys, own, rank, size_of(0), first, first);
        count_preceding(k, keys, own, rank, after, length, size_of(0));
    }
    count_preceding(k, keys, own, rank, first, after,
                    size_add(first, lane_index(k_new_lanes(k, width))));
    k_store(k, ranks, first, k_get(k, rank));
    k_end(k);

    const Size position = k_loop(k, length, PF_UNROLL_NEVER);
    k_store(k, order, k_name(k, k_load(k, ranks, position, 1), length),
            k_index_as(k, position, PF_INT32));
    k_end(k);
    const Size place = k_loop(k, stage->sort.count, PF_UNROLL_NEVER);
    store_ranked(k, stage, &point, place, k_load(k, order, place, 1));
    kernel_launch(k, "rank", &stage, 1);
}

/* One run of a row, on its way through a radix sort. */
typedef struct RadixRun {
    Kernel *k;
    DType key_dtype;
    Buffer *entries[2];
    Buffer *counts; /* of each value of each digit; then where the next such entry goes */
    Size start, length;
} RadixRun;

/* Where the count for this key's digit is kept. With its sign flipped, a key sorts as unsigned. */
static Size counter_of(const RadixRun *run, Ref entry, Size digit) {
    Kernel *k = run->k;
    const DType dtype = k_dtype(k, entry);
    Ref key = k_binary(k, PF_OP_XOR, entry_key(k, entry),
                       k_integer(k, dtype, dtype_least(run->key_dtype)));
    Ref shifted = k_binary(k, PF_OP_SHR, key, k_index_as(k, size_times(digit, DIGIT_BITS), dtype));
    Ref value = k_binary(k, PF_OP_AND, shifted, k_integer(k, dtype, DIGITS - 1));
    return size_add(size_times(digit, DIGITS), k_name(k, value, size_of(DIGITS)));
}

/* Returns what it was before. */
static Ref increment(const RadixRun *run, Size counter) {
    Kernel *k = run->k;
    Ref count = k_load(k, run->counts, counter, 1);
    k_store(k, run->counts, counter,
            k_binary(k, PF_OP_ADD, count, k_integer(k, k_dtype(k, count), 1)));
    return count;
}

static void move_by_digit(const RadixRun *run, Size digit, int from) {
    Kernel *k = run->k;
    Ref total = k_variable(k, k_integer(k, run->counts->plan.dtype, 0));
    const Size counter =
        size_add(size_times(digit, DIGITS), k_loop(k, size_of(DIGITS), PF_UNROLL_NEVER));
    Ref count = k_load(k, run->counts, counter, 1);
    k_store(k, run->counts, counter, k_get(k, total));
    k_set(k, total, k_binary(k, PF_OP_ADD, k_get(k, total), count));
    k_end(k);
    const Size place = size_add(run->start, k_loop(k, run->length, PF_UNROLL_NEVER));
    Ref entry = entry_load(k, run->entries[from], place);
    const Size next = k_name(k, increment(run, counter_of(run, entry, digit)), run->length);
    entry_store(k, run->entries[!from], size_add(run->start, next), entry);
    k_end(k);
}

/* Sorts by two digits at a time, into the other array and back. A pair that is the same in all keys
 * is skipped, as the high ones of small integers are. */
static void sort_counted(const RadixRun *run) {
    Kernel *k = run->k;
    const int depth = k_depth(k);
    const Size low =
        size_times(k_loop(k, size_of(dtype_bytes(run->key_dtype) / 2), PF_UNROLL_NEVER), 2);
    const Size high = size_plus(low, 1);
    Ref any = entry_load(k, run->entries[0], run->start);
    Ref alike = k_load(k, run->counts, counter_of(run, any, low), 1);
    alike = k_binary(k, PF_OP_MIN, alike, k_load(k, run->counts, counter_of(run, any, high), 1));
    k_if_true(k, k_binary(k, PF_OP_LT, alike, k_index_as(k, run->length, k_dtype(k, alike))));
    move_by_digit(run, low, 0);
    move_by_digit(run, high, 1);
    k_end_until(k, depth);
}

static void fill_and_count(const RadixRun *run, const Stage *stage, const Substitution *point,
                           Size first) {
    Kernel *k = run->k;
    const DType dtype = run->counts->plan.dtype;
    const int width = cpu_lanes(k->g, dtype);
    const Size vector =
        k_loop(k, size_div(run->counts->plan.count, size_of(width)), PF_UNROLL_NEVER);
    k_store(k, run->counts, size_times(vector, width), k_splat(k, k_integer(k, dtype, 0), width));
    k_end(k);
    const Size offset = k_loop(k, run->length, PF_UNROLL_NEVER);
    Ref entry = entry_new(k, stage, point, size_add(first, offset), dtype);
    entry_store(k, run->entries[0], size_add(run->start, offset), entry);
    for (int digit = 0; digit < dtype_bytes(run->key_dtype); digit++) {
        increment(run, counter_of(run, entry, size_of(digit)));
    }
    k_end(k);
}

static SortedRuns plan_runs(const Codegen *g, const Stage *stage) {
    const Size length = stage->inner.items[0]->limit;
    const int64_t rows = size_guess(loops_total(&stage->loops));
    SortedRuns runs = {.length = length, .span = MERGED_SPAN, .group_size = 1, .for_cpu = true};
    while (rows << runs.most_merges < g->device->compute_units &&
           size_range(length).max >> runs.most_merges >= 2 * (int64_t)LEAST_RUN) {
        runs.most_merges++;
    }
    if (runs.most_merges) {
        const Size spans = size_ceil_div(length, size_of((int64_t)MERGED_SPAN << runs.most_merges));
        runs.length = size_max(size_times(spans, MERGED_SPAN), size_of(LEAST_RUN));
    }
    return runs;
}

static void sort_by_radix(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    const Size length = stage->inner.items[0]->limit;
    const int64_t longest = size_range(length).max;
    const DType dtype = entry_dtype(stage, longest <= INT32_MAX);
    SortedRuns runs = plan_runs(g, stage);
    const Size pieces = runs.most_merges ? size_ceil_div(length, runs.length) : size_of(1);
    const Size item =
        k_items(k, size_mul(loops_total(&stage->loops), pieces), 16 * size_guess(runs.length));
    const Size row = size_div(item, pieces);
    const Size first = size_mul(size_mod(item, pieces), runs.length);
    Substitution point = {0};
    loops_unflatten(&stage->loops, row, &point);
    const bool stays_private = longest <= PRIVATE_BYTES / (2 * dtype_bytes(dtype));
    RadixRun run = {k, stage->operands[0]->dtype};
    for (int i = 0; i < 2; i++) {
        run.entries[i] = stays_private ? k_array(k, PF_SPACE_PRIVATE, dtype, 2 * longest)
                                       : entries_new(g, stage, dtype);
    }
    run.counts = k_array(k, PF_SPACE_PRIVATE, dtype, (int64_t)DIGITS * dtype_bytes(run.key_dtype));
    run.start = stays_private ? size_of(0) : size_add(size_mul(row, length), first);
    run.length = size_min(runs.length, size_sub(length, first));
    fill_and_count(&run, stage, &point, first);
    sort_counted(&run);
    const Size finishes = size_le(length, runs.length);
    if (!size_is(finishes, 0)) {
        k_if(k, finishes);
        const Size rank = k_loop(k, stage->sort.count, PF_UNROLL_NEVER);
        Ref entry = entry_load(k, run.entries[0], size_add(run.start, rank));
        store_ranked(k, stage, &point, rank, entry_position(k, entry));
    }
    kernel_launch(k, "sort", &stage, 1);
    runs.entries = run.entries[0];
    merge_runs(g, stage, runs);
}

void cpu_schedule_sort(Codegen *g, Stage *stage) {
    const Size length = stage->inner.items[0]->limit;
    const Size conditions[] = {size_le(length, size_of(SHORT_ROW)),
                               size_lt(size_of(SHORT_ROW), length)};
    for (int is_long = 0; is_long < 2; is_long++) {
        if (!size_is(conditions[is_long], 0)) {
            const PlanMark start = mark_plan(g);
            (is_long ? sort_by_radix : rank_short_rows)(g, stage);
            run_only_if(g, start, mark_plan(g), conditions[is_long]);
        }
    }
}
