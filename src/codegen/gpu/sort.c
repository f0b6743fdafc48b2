/* Sorts on a GPU. Each group sorts a block of a row in local memory with a bitonic network, and the
 * blocks are then merged. In short rows a thread simply counts the keys that precede its own. */
#include "codegen/gpu/ordered.h"

enum {
    SHORT_ROW = 32,
    ENTRIES_A_THREAD = 8, /* the most that local memory has room for; also what a thread merges */
    LEAST_VARYING_BLOCK = 512,
    LONGEST_ROW_BITS = 40 /* its entries would take terabytes */
};

static void rank_short_rows(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, gpu_most_threads(g), false);
    const Symbol *along = stage->inner.items[0];
    Loops all = stage->loops;
    const Size own = loops_add(g, &all, along->limit);
    Substitution point = {0};
    loops_unflatten(&all, k_items(k, loops_total(&all), 1), &point);
    const Size position = substitute_size(own, &point);
    const Term *keys = substitute(stage->operands[0], &point);
    Ref key = emit(k, term_with(keys, along, position), SCALAR);
    Ref rank = k_variable(k, k_integer(k, PF_INT32, 0));
    const Size other = k_loop(k, along->limit, PF_UNROLL_NEVER);
    Ref rival = emit(k, term_with(keys, along, other), SCALAR);
    Ref wins_tie = k_condition(k, size_lt(other, position));
    wins_tie = k_binary(k, PF_OP_AND, wins_tie, k_binary(k, PF_OP_EQ, rival, key));
    Ref precedes = k_binary(k, PF_OP_OR, wins_tie, k_binary(k, PF_OP_LT, rival, key));
    k_set(k, rank, k_binary(k, PF_OP_ADD, k_get(k, rank), k_cast(k, precedes, PF_INT32)));
    k_end(k);
    const Size place = k_get_index(k, rank, along->limit);
    store_ranked(k, stage, &point, place, k_index(k, position));
    kernel_launch(k, "rank", &stage, 1);
}

/* Opens a loop in which the threads share out `count` places, a multiple of their number. */
static Size spread(Kernel *k, Size thread, int64_t count) {
    const Size step = k_loop(k, size_of(count / k->group_size), gpu_unroll(k->g));
    return size_add(size_times(step, k->group_size), thread);
}

/* Positions break ties, so no two entries are equal and the network's result is the stable one. */
static Ref entry_precedes(Kernel *k, Ref a, Ref b) {
    Ref keys[2] = {entry_key(k, a)};
    keys[1] = entry_key(k, b);
    Ref position = entry_position(k, a);
    Ref earlier = k_binary(k, PF_OP_LT, position, entry_position(k, b));
    Ref wins_tie = k_binary(k, PF_OP_AND, earlier, k_binary(k, PF_OP_EQ, keys[0], keys[1]));
    return k_binary(k, PF_OP_OR, wins_tie, k_binary(k, PF_OP_LT, keys[0], keys[1]));
}

/* Orders the entries `stride` apart: upwards in every other stretch of `stretch`, else downwards.
 */
static void exchange_pairs(Kernel *k, const Buffer *block, Size thread, Ref stretch, Ref stride) {
    const Size count = size_div(block->plan.count, size_of(2));
    Ref pair = k_index_as(k, spread(k, thread, count.constant / 2), PF_INT32);
    Ref low =
        k_binary(k, PF_OP_ADD, pair, k_binary(k, PF_OP_AND, pair, k_unary(k, PF_OP_NEG, stride)));
    const Size first = k_name(k, low, count);
    const Size second = k_name(k, k_binary(k, PF_OP_ADD, low, stride), count);
    Ref a = entry_load(k, block, first);
    Ref b = entry_load(k, block, second);
    Ref falls = k_binary(k, PF_OP_EQ, k_binary(k, PF_OP_AND, low, stretch), stretch);
    Ref swaps = k_binary(k, PF_OP_XOR, falls, entry_precedes(k, b, a));
    entry_store(k, block, first, k_select(k, swaps, b, a));
    entry_store(k, block, second, k_select(k, swaps, a, b));
    k_end(k);
}

/* One loop for all the steps, since some compilers are slow on barriers in nested loops. */
static void sort_block(Kernel *k, const Buffer *block, Size thread, int length) {
    const int64_t levels = most_bits(size_of(length - 1));
    Ref one = k_integer(k, PF_INT32, 1);
    Ref stretches = k_variable(k, k_integer(k, PF_INT32, 2));
    Ref strides = k_variable(k, one);
    k_loop(k, size_of(levels * (levels + 1) / 2), PF_UNROLL_NEVER);
    Ref stretch = k_get(k, stretches);
    Ref stride = k_get(k, strides);
    exchange_pairs(k, block, thread, stretch, stride);
    Ref ends_level = k_binary(k, PF_OP_EQ, stride, one);
    k_set(k, strides, k_select(k, ends_level, stretch, k_binary(k, PF_OP_SHR, stride, one)));
    k_set(k, stretches, k_select(k, ends_level, k_binary(k, PF_OP_SHL, stretch, one), stretch));
    k_barrier(k);
    k_end(k);
}

static int block_length(const Codegen *g, Size length) {
    int64_t likely = size_guess(length);
    if (likely < LEAST_VARYING_BLOCK) {
        likely = size_range(size_min(length, size_of(LEAST_VARYING_BLOCK))).max;
    }
    return power_of_two_from(likely, ENTRIES_A_THREAD * gpu_most_threads(g));
}

/* Returns the entries, which are sorted block by block. A row of one block goes to the target. */
static Buffer *sort_blocks(Codegen *g, Stage *stage, int length) {
    Kernel *k = kernel_new(g, power_of_two_from(length / 2, gpu_most_threads(g)), false);
    const Size row_length = stage->inner.items[0]->limit;
    const DType dtype = entry_dtype(stage, k_index_dtype(k, row_length) == PF_INT32);
    const Size blocks = size_ceil_div(row_length, size_of(length));
    const Size group = k_group_id(k, size_mul(loops_total(&stage->loops), blocks));
    const Size row = size_div(group, blocks);
    const Size first = size_times(size_mod(group, blocks), length);
    const Size thread = k_local_id(k);
    Substitution point = {0};
    loops_unflatten(&stage->loops, row, &point);
    Buffer *block = k_array(k, PF_SPACE_LOCAL, dtype, 2 * (int64_t)length);
    const int depth = k_depth(k);
    Size place = spread(k, thread, length);
    Ref entry = k_variable(k, k_splat(k, k_integer(k, dtype, dtype_greatest(dtype)), 2));
    k_if(k, size_lt(size_add(first, place), row_length));
    k_set(k, entry, entry_new(k, stage, &point, size_add(first, place), dtype));
    k_end(k);
    entry_store(k, block, place, k_get(k, entry));
    k_end_until(k, depth);
    k_barrier(k);
    sort_block(k, block, thread, length);

    Buffer *entries = entries_new(g, stage, dtype);
    place = spread(k, thread, length);
    const Size rank = size_add(first, place);
    k_if(k, size_lt(rank, row_length));
    Ref sorted = entry_load(k, block, place);
    const Size finishes = size_le(row_length, size_of(length));
    if (!size_is(finishes, 0)) {
        k_if(k, finishes);
        store_ranked(k, stage, &point, rank, entry_position(k, sorted));
        k_end(k);
    }
    if (!size_is(finishes, 1)) {
        k_if(k, size_not(finishes));
        entry_store(k, entries, size_add(size_mul(row, row_length), rank), sorted);
    }
    kernel_launch(k, "sort", &stage, 1);
    return entries;
}

void gpu_schedule_sort(Codegen *g, Stage *stage) {
    const Size length = stage->inner.items[0]->limit;
    if (size_range(length).max <= SHORT_ROW) {
        rank_short_rows(g, stage);
        return;
    }
    const int block = block_length(g, length);
    merge_runs(g, stage,
               (SortedRuns){.entries = sort_blocks(g, stage, block),
                            .length = size_of(block),
                            .most_merges = LONGEST_ROW_BITS - most_bits(size_of(block - 1)),
                            .span = ENTRIES_A_THREAD,
                            .group_size = gpu_most_threads(g)});
}
