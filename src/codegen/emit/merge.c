/* The entries of a sort, and merging sorted runs of them. Each thread finds by bisection where its
 * stretch of the result starts in the two runs, so one long row keeps the whole device busy. */
#include "codegen/emit/ordered.h"

static Size row_length(const Stage *sort) {
    return sort->inner.items[0]->limit;
}

DType entry_dtype(const Stage *sort, bool positions_fit_32_bits) {
    return positions_fit_32_bits ? sort->operands[0]->dtype : PF_INT64;
}

Buffer *entries_new(Codegen *g, const Stage *sort, DType dtype) {
    return buffer_new(g, BUFFER_TEMPORARY, dtype,
                      size_times(size_mul(loops_total(&sort->loops), row_length(sort)), 2));
}

Ref entry_new(Kernel *k, const Stage *sort, const Substitution *point, Size position, DType dtype) {
    const Term *key =
        term_with(substitute(sort->operands[0], point), sort->inner.items[0], position);
    Ref parts[2] = {k_cast(k, emit(k, key, SCALAR), dtype)};
    parts[1] = k_index_as(k, position, dtype);
    return k_pack(k, parts, 2);
}

Ref entry_load(Kernel *k, const Buffer *entries, Size place) {
    return k_load(k, entries, size_times(place, 2), 2);
}

void entry_store(Kernel *k, const Buffer *entries, Size place, Ref entry) {
    k_store(k, entries, size_times(place, 2), entry);
}

Ref entry_key(Kernel *k, Ref entry) {
    return k_extract(k, entry, 0, 1);
}

Ref entry_position(Kernel *k, Ref entry) {
    return k_extract(k, entry, 1, 1);
}

void store_ranked(Kernel *k, const Stage *sort, const Substitution *point, Size rank,
                  Ref position) {
    k_if(k, size_same(sort->sort.count, row_length(sort)) ? size_of(1)
                                                          : size_lt(rank, sort->sort.count));
    Size address = size_replace(substitute_size(sort->address, point), sort->inner.items[0], rank);
    k_store(k, sort->target, address, k_cast(k, position, PF_INT64));
    k_end(k);
}

/* Two neighbouring runs of a row: from `left` to `middle`, and from there to `end`. */
typedef struct RunPair {
    Kernel *k;
    const Buffer *entries;
    Size row_start, places; /* the latter is one more than the row's length */
    Size left, middle, end;
} RunPair;

static Ref key_at(const RunPair *pair, Size place) {
    return k_load(pair->k, pair->entries, size_times(size_add(pair->row_start, place), 2), 1);
}

/* The place in the left run that the merge has reached once it has filled the row up to `filled`.
 */
static Size left_place_at(const RunPair *pair, Size filled) {
    Kernel *k = pair->k;
    const DType dtype = k_index_dtype(k, size_times(pair->places, 2));
    const Size without_right = size_sub(filled, size_sub(pair->end, pair->middle));
    Ref lows = k_variable(k, k_index_as(k, size_max(pair->left, without_right), dtype));
    Ref highs = k_variable(k, k_index_as(k, size_min(filled, pair->middle), dtype));
    const int depth = k_depth(k);
    k_loop(k, size_of(most_bits(pair->places)), PF_UNROLL_NEVER);
    Ref low = k_get(k, lows);
    Ref high = k_get(k, highs);
    k_if_true(k, k_binary(k, PF_OP_LT, low, high));
    Ref one = k_integer(k, dtype, 1);
    Ref half = k_binary(k, PF_OP_SHR, k_binary(k, PF_OP_ADD, low, high), one);
    const Size tried = k_name(k, half, pair->places);
    const Size rival = size_sub(size_add(pair->middle, filled), size_plus(tried, 1));
    Ref key = key_at(pair, tried);
    Ref taken = k_binary(k, PF_OP_LE, key, key_at(pair, rival));
    k_set(k, lows, k_select(k, taken, k_binary(k, PF_OP_ADD, half, one), low));
    k_set(k, highs, k_select(k, taken, high, half));
    k_end_until(k, depth);
    return k_get_index(k, lows, pair->places);
}

/* The entry for place `out`. Of equal keys the left one goes first, which keeps the sort stable. */
static Ref take_next(const RunPair *pair, Ref lefts, Size out) {
    Kernel *k = pair->k;
    const Size left = k_get_index(k, lefts, pair->places);
    const Size right = k_narrow(k, size_sub(size_add(pair->middle, out), left), pair->places);
    const Size last = size_plus(pair->end, -1);
    Ref key = key_at(pair, size_min(left, last));
    Ref in_order = k_binary(k, PF_OP_LE, key, key_at(pair, size_min(right, last)));
    Ref left_wins = k_binary(k, PF_OP_OR, in_order, k_condition(k, size_lt(last, right)));
    Ref takes_left = k_binary(k, PF_OP_AND, left_wins, k_condition(k, size_lt(left, pair->middle)));
    const DType dtype = k_dtype(k, lefts);
    Ref here = k_get(k, lefts);
    k_set(k, lefts, k_binary(k, PF_OP_ADD, here, k_cast(k, takes_left, dtype)));
    Ref taken = k_select(k, takes_left, here, k_index_as(k, right, dtype));
    return entry_load(k, pair->entries, size_add(pair->row_start, k_name(k, taken, pair->places)));
}

/* The run's length is an argument, so that one kernel serves every round. */
static void merge_pairs(Codegen *g, const Stage *sort, const SortedRuns *runs, const Buffer *to) {
    Kernel *k = kernel_new(g, runs->group_size, runs->for_cpu);
    const Size length = row_length(sort);
    const Size spans = size_ceil_div(length, size_of(runs->span));
    const Size item =
        k_items(k, size_mul(loops_total(&sort->loops), spans), 8 * (int64_t)runs->span);
    const Size row = size_div(item, spans);
    Substitution point = {0};
    loops_unflatten(&sort->loops, row, &point);
    const Size first = k_narrow(k, size_times(size_mod(item, spans), runs->span), length);
    const Size width = k_name(k, k_scalar(k, runs->length), length);
    const Size both = size_times(width, 2);
    RunPair pair = {k, runs->entries, size_mul(row, length), size_plus(length, 1)};
    pair.left = k_narrow(k, size_sub(first, size_mod(first, both)), length);
    pair.middle = k_narrow(k, size_min(size_add(pair.left, width), length), pair.places);
    pair.end = k_narrow(k, size_min(size_add(pair.left, both), length), pair.places);
    const Size start = left_place_at(&pair, first);
    Ref lefts = k_variable(k, k_index_as(k, start, k_index_dtype(k, pair.places)));
    const Size out = k_loop_between(k, first, size_min(size_plus(first, runs->span), length),
                                    size_of(1), length);
    Ref entry = take_next(&pair, lefts, out);
    k_if_true(k, k_condition(k, size_lt(both, length)));
    entry_store(k, to, size_add(pair.row_start, out), entry);
    k_else(k);
    store_ranked(k, sort, &point, out, entry_position(k, entry));
    launch_part(k, "merge", sort);
}

void merge_runs(Codegen *g, const Stage *sort, SortedRuns runs) {
    Buffer *spare = entries_new(g, sort, runs.entries->plan.dtype);
    for (int round = 0; round < runs.most_merges; round++) {
        const Size needed = size_lt(runs.length, row_length(sort));
        if (size_is(needed, 0)) {
            return;
        }
        const PlanMark start = mark_plan(g);
        merge_pairs(g, sort, &runs, spare);
        run_only_if(g, start, mark_plan(g), needed);
        Buffer *merged = spare;
        spare = runs.entries;
        runs.entries = merged;
        runs.length = size_times(runs.length, 2);
    }
}
