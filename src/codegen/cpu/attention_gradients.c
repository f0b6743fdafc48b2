/* Attention's gradients on a CPU, all three in one kernel.
 *
 * A work item holds a block of keys, and takes the queries past it block by block. It computes
 * their scores again, so none is ever stored. Each of the five products runs between private
 * arrays. The queries' gradient adds up in memory; where several items share a head's keys, each
 * has a copy of its own, and the copies are summed afterwards in a fixed order. */
#include "codegen/cpu/cpu.h"

#include <math.h>

enum {
    MOST_WIDTH = 256,
    QUERY_BLOCK = 48, /* a multiple of every tile's rows, so that tiles stay within a block */
    LEAST_KEY_BLOCK = 32,
    MOST_TILE_ROWS = 8,
    MOST_PARTS = 16
};

/* A score this far below its row's logarithm of the total has been hidden by the mask. */
static const double hiding_gap = 1e30;

/* Rows of whole vectors. A tile may read and write up to MOST_TILE_ROWS past the last row. */
typedef struct BlockMatrix {
    Buffer *buffer;
    Size start;
    int64_t columns;
    bool is_transposed;
} BlockMatrix;

/* Consecutive queries or keys. */
typedef struct BlockRange {
    Size first, count;
} BlockRange;

typedef struct CpuGradients {
    Kernel *k;
    const Stage *stage;               /* any of them, for the operands that they share */
    Stage *wanted[OPERAND_VALUE + 1]; /* the stage for each operand's gradient, or NULL */
    Substitution point;               /* the batch */
    DType dtype;
    int lanes, key_block;
    BlockMatrix queries, incoming, keys, values, keys_by_depth, values_by_feature;
    BlockMatrix weights, score_gradients, sums[OPERAND_VALUE + 1];
} CpuGradients;

static bool is_modest(Size width) {
    return size_is_constant(width) && width.constant > 0 && width.constant <= MOST_WIDTH;
}

bool cpu_fuses_attention_gradient(const Stage *stage) {
    const Attention *attention = &stage->attention;
    return is_modest(attention->depth->limit) && is_modest(attention->feature->limit) &&
           !size_is(attention->query->limit, 0) && !size_is(attention->key->limit, 0);
}

static int64_t in_whole_vectors(const CpuGradients *a, const Symbol *axis) {
    return ceil_div(axis->limit.constant, a->lanes) * a->lanes;
}

static const Term *element(const CpuGradients *a, BlockMatrix m, Size row, Size column) {
    const Size major = m.is_transposed ? column : row, minor = m.is_transposed ? row : column;
    return term_load(a->k->g->terms, m.buffer,
                     size_add(size_add(m.start, size_times(major, m.columns)), minor));
}

static BlockMatrix transposed(BlockMatrix m) {
    m.is_transposed = true;
    return m;
}

static void clear(const CpuGradients *a, BlockMatrix m, Size rows) {
    Kernel *k = a->k;
    const Size vector = k_loop(k, size_times(rows, m.columns / a->lanes), PF_UNROLL_NEVER);
    k_store(k, m.buffer, size_add(m.start, size_times(vector, a->lanes)),
            k_splat(k, k_real(k, a->dtype, 0), a->lanes));
    k_end(k);
}

/* It starts as zeroes, since stray bits in its spare room could be subnormals, which are slow. */
static BlockMatrix private_matrix(const CpuGradients *a, int64_t rows, int64_t columns) {
    rows += MOST_TILE_ROWS;
    const BlockMatrix m = {k_array(a->k, PF_SPACE_PRIVATE, a->dtype, rows * columns), size_of(0),
                           columns};
    clear(a, m, size_of(rows));
    return m;
}

static TileShape tile_across(const CpuGradients *a, int64_t columns) {
    TileShape best = {1, 1, a->lanes};
    for (TileShape tile = best; tile.vectors <= MAX_TILE_VECTORS; tile.vectors++) {
        for (tile.rows = 1;
             tile.rows <= MOST_TILE_ROWS && tile.rows <= tile_most_rows(a->k->g, tile.vectors);
             tile.rows++) {
            if (columns / a->lanes % tile.vectors == 0 && QUERY_BLOCK % tile.rows == 0 &&
                tile_cycles(tile) * best.rows * best.vectors <
                    tile_cycles(best) * tile.rows * tile.vectors) {
                best = tile;
            }
        }
    }
    return best;
}

/* Stores or adds to `to` the product of `left`, which is `rows` by `steps`, and `right`. */
static void multiply(const CpuGradients *a, BlockMatrix to, bool adds, BlockMatrix left,
                     BlockMatrix right, Size rows, Size steps) {
    Kernel *k = a->k;
    const int depth = k_depth(k);
    const TileShape shape = tile_across(a, to.columns);
    const int64_t width = (int64_t)shape.vectors * a->lanes;
    const Size panel = size_times(k_loop(k, size_of(to.columns / width), PF_UNROLL_NEVER), width);
    const Size row = size_times(
        k_loop(k, size_ceil_div(rows, size_of(shape.rows)), PF_UNROLL_NEVER), shape.rows);
    Tile tile = tile_begin(k, shape, a->dtype);
    const Size step = k_loop(k, steps, PF_UNROLL_HOT);
    const Term *scalars[MAX_TILE_ROWS];
    for (int r = 0; r < shape.rows; r++) {
        scalars[r] = element(a, left, size_plus(row, r), step);
    }
    const Symbol *column = symbol_below(k->g->sizes, "column", size_of(width));
    tile_step(k, &tile, scalars, element(a, right, step, size_add(panel, size_of_atom(column))),
              column);
    k_end(k);
    for (int r = 0; r < shape.rows; r++) {
        for (int v = 0; v < shape.vectors; v++) {
            const Size address =
                element(a, to, size_plus(row, r), size_plus(panel, (int64_t)v * a->lanes))->size;
            Ref sum = k_get(k, tile.sums[r][v]);
            sum = adds ? k_binary(k, PF_OP_ADD, sum, k_load(k, to.buffer, address, a->lanes)) : sum;
            k_store(k, to.buffer, address, sum);
        }
    }
    k_end_until(k, depth);
}

/* Opens a loop over the range. Returns the point of each position, and in *row its number. */
static Substitution loop_over_range(const CpuGradients *a, const Symbol *axis, BlockRange range,
                                    Size *row) {
    Substitution at = a->point;
    *row = k_loop(a->k, range.count, PF_UNROLL_NEVER);
    substitution_add(&at, axis, k_narrow(a->k, size_add(range.first, *row), axis->limit));
    return at;
}

/* Copies some rows of an operand side by side, widening a half type. */
static void gather(const CpuGradients *a, BlockMatrix to, int position, const Symbol *axis,
                   BlockRange range, const Symbol *along) {
    Size row;
    const Substitution at = loop_over_range(a, axis, range, &row);
    const Stage copy = {.value = a->stage->operands[position],
                        .target = to.buffer,
                        .address = element(a, to, row, size_of_atom(along))->size};
    cpu_store_run(a->k, &copy, &at, NULL, along, size_of(0), along->limit, a->lanes);
    k_end(a->k);
}

static void transpose(const CpuGradients *a, BlockMatrix to, BlockMatrix from) {
    Kernel *k = a->k;
    const int depth = k_depth(k);
    const int64_t extents[] = {to.columns, from.columns};
    const Symbol *offsets[2];
    Size at[2];
    for (int i = 0; i < 2; i++) {
        offsets[i] = symbol_below(k->g->sizes, "offset", size_of(a->lanes));
        const Size square = k_loop(k, size_of(extents[i] / a->lanes), PF_UNROLL_NEVER);
        at[i] = size_add(size_times(square, a->lanes), size_of_atom(offsets[i]));
    }
    cpu_transpose_square(k, element(a, from, at[0], at[1]), element(a, to, at[1], at[0]),
                         offsets[0], offsets[1]);
    k_end_until(k, depth);
}

/* One query and one vector of keys. */
typedef struct ScoreRun {
    Substitution at;
    Size row, column;
    Lanes lanes;
} ScoreRun;

/* Opens two loops. */
static ScoreRun loop_over_scores(const CpuGradients *a, BlockRange queries, BlockRange keys) {
    ScoreRun run = {.lanes = k_new_lanes(a->k, a->lanes)};
    run.at = loop_over_range(a, a->stage->attention.query, queries, &run.row);
    const Size vectors = size_ceil_div(keys.count, size_of(a->lanes));
    run.column = size_add(size_times(k_loop(a->k, vectors, PF_UNROLL_NEVER), a->lanes),
                          lane_index(run.lanes));
    return run;
}

/* The logarithm of the softmax's weight, given the query times the key. */
static const Term *log_weight(const CpuGradients *a, const ScoreRun *run, BlockRange keys,
                              const Term *dot) {
    const Stage *stage = a->stage;
    const Symbol *key = stage->attention.key;
    const Size position = size_add(keys.first, run->column);
    const Term *score = term_with(stage->operands[OPERAND_SCORE], key, position);
    score = term_replace(score, term_result(dot->pool, a->dtype), dot);
    score = term_guard(size_lt(position, key->limit), score, term_like(score, -INFINITY));
    return substitute(term_binary(PF_OP_SUB, score, stage->operands[OPERAND_LOG_TOTAL]), &run->at);
}

/* Opens a level that is skipped if the mask hides all these keys from all these queries. */
static void if_any_is_seen(const CpuGradients *a, BlockRange queries, BlockRange keys) {
    Kernel *k = a->k;
    const Term *score = a->stage->operands[OPERAND_SCORE];
    if (!term_count(score, TERM_LOAD)) {
        k_if(k, size_of(1));
        return;
    }
    const int depth = k_depth(k);
    const Ref greatest = emit_accumulator(k, COMBINE_MAX, a->dtype, a->lanes);
    const ScoreRun run = loop_over_scores(a, queries, keys);
    emit_accumulate(k, COMBINE_MAX, greatest, log_weight(a, &run, keys, term_like(score, 0)),
                    run.lanes);
    k_end_until(k, depth);
    const Ref hidden = k_binary(k, PF_OP_LT, emit_fold_lanes(k, COMBINE_MAX, k_get(k, greatest)),
                                k_real(k, a->dtype, -hiding_gap));
    k_if_true(k, k_unary(k, PF_OP_NOT, hidden));
}

static bool needs_score_gradients(const CpuGradients *a) {
    return a->wanted[OPERAND_QUERY] || a->wanted[OPERAND_KEY];
}

/* Turns the two blocks of dot products into the weights and the scores' gradients. */
static void apply_softmax(const CpuGradients *a, BlockRange queries, BlockRange keys) {
    Kernel *k = a->k;
    const int depth = k_depth(k);
    const ScoreRun run = loop_over_scores(a, queries, keys);
    const Term *place = element(a, a->weights, run.row, run.column);
    const Ref weight = emit_softmax_power(k, emit(k, log_weight(a, &run, keys, place), run.lanes));
    emit_store(k, place, weight, run.lanes);
    if (needs_score_gradients(a)) {
        place = element(a, a->score_gradients, run.row, run.column);
        const Term *centred = term_binary(
            PF_OP_SUB, place, substitute(a->stage->operands[OPERAND_MEAN_GRADIENT], &run.at));
        emit_store(k, place, k_binary(k, PF_OP_MUL, weight, emit(k, centred, run.lanes)),
                   run.lanes);
    }
    k_end_until(k, depth);
}

static void add_block(const CpuGradients *a, BlockRange queries, BlockRange keys) {
    const Attention *attention = &a->stage->attention;
    gather(a, a->queries, OPERAND_QUERY, attention->query, queries, attention->depth);
    gather(a, a->incoming, OPERAND_INCOMING, attention->query, queries, attention->feature);
    multiply(a, a->weights, false, a->queries, a->keys_by_depth, queries.count,
             attention->depth->limit);
    if (needs_score_gradients(a)) {
        multiply(a, a->score_gradients, false, a->incoming, a->values_by_feature, queries.count,
                 attention->feature->limit);
    }
    apply_softmax(a, queries, keys);
    if (a->wanted[OPERAND_VALUE]) {
        multiply(a, a->sums[OPERAND_VALUE], true, transposed(a->weights), a->incoming, keys.count,
                 queries.count);
    }
    if (a->wanted[OPERAND_KEY]) {
        multiply(a, a->sums[OPERAND_KEY], true, transposed(a->score_gradients), a->queries,
                 keys.count, queries.count);
    }
    if (a->wanted[OPERAND_QUERY]) {
        BlockMatrix rows = a->sums[OPERAND_QUERY];
        rows.start = element(a, rows, queries.first, size_of(0))->size;
        multiply(a, rows, true, a->score_gradients, a->keys, queries.count, keys.count);
    }
}

static void store_key_rows(const CpuGradients *a, int position, BlockRange keys) {
    const Stage *stage = a->wanted[position];
    if (!stage) {
        return;
    }
    const Symbol *along = stage->loops.items[stage->loops.count - 1];
    Size row;
    const Substitution at = loop_over_range(a, stage->attention.key, keys, &row);
    cpu_store_run(a->k, stage, &at, element(a, a->sums[position], row, size_of_atom(along)), along,
                  size_of(0), along->limit, a->lanes);
    k_end(a->k);
}

static BlockRange block_from(Size first, int length, Size total) {
    return (BlockRange){first, size_min(size_of(length), size_sub(total, first))};
}

static void take_keys(const CpuGradients *a, BlockRange keys) {
    Kernel *k = a->k;
    const Attention *attention = &a->stage->attention;
    gather(a, a->keys, OPERAND_KEY, attention->key, keys, attention->depth);
    gather(a, a->values, OPERAND_VALUE, attention->key, keys, attention->feature);
    transpose(a, a->keys_by_depth, a->keys);
    transpose(a, a->values_by_feature, a->values);
    clear(a, a->sums[OPERAND_KEY], size_of(a->key_block));
    clear(a, a->sums[OPERAND_VALUE], size_of(a->key_block));

    const int depth = k_depth(k);
    const Size all = attention->query->limit;
    const Size start = attention->causal ? size_min(keys.first, all) : size_of(0);
    const Size block =
        k_loop(k, size_ceil_div(size_sub(all, start), size_of(QUERY_BLOCK)), PF_UNROLL_NEVER);
    const Size first = k_narrow(k, size_add(start, size_times(block, QUERY_BLOCK)), all);
    const BlockRange queries = block_from(first, QUERY_BLOCK, all);
    if_any_is_seen(a, queries, keys);
    add_block(a, queries, keys);
    k_end_until(k, depth);
    store_key_rows(a, OPERAND_KEY, keys);
    store_key_rows(a, OPERAND_VALUE, keys);
}

static void make_matrices(CpuGradients *a) {
    const int64_t depth = in_whole_vectors(a, a->stage->attention.depth);
    const int64_t features = in_whole_vectors(a, a->stage->attention.feature);
    a->queries = private_matrix(a, QUERY_BLOCK, depth);
    a->incoming = private_matrix(a, QUERY_BLOCK, features);
    a->keys = private_matrix(a, a->key_block, depth);
    a->values = private_matrix(a, a->key_block, features);
    a->keys_by_depth = private_matrix(a, depth, a->key_block);
    a->values_by_feature = private_matrix(a, features, a->key_block);
    a->weights = private_matrix(a, QUERY_BLOCK, a->key_block);
    a->score_gradients = private_matrix(a, QUERY_BLOCK, a->key_block);
    a->sums[OPERAND_KEY] = private_matrix(a, a->key_block, depth);
    a->sums[OPERAND_VALUE] = private_matrix(a, a->key_block, features);
}

/* How many items share a head's keys: one, unless the heads cannot keep the cores evenly busy. */
static int64_t choose_parts(const Codegen *g, Size heads, Size key_blocks) {
    const int64_t cores = g->device->compute_units, count = size_guess(heads);
    int64_t parts = 1;
    while (parts < MOST_PARTS && parts < size_guess(key_blocks) && count * parts < 4 * cores &&
           count * parts % cores) {
        parts++;
    }
    return parts;
}

int cpu_schedule_attention_gradients(Codegen *g, int first) {
    Stage *const *stages = &g->stages.items[first];
    const Attention *attention = &stages[0]->attention;
    CpuGradients a = {kernel_new(g, 1, true), stages[0], .dtype = stage_result_dtype(stages[0])};
    int count = 0;
    for (; first + count < g->stages.count && stages[count]->attention.query == attention->query;
         count++) {
        a.wanted[stages[count]->attention.gradient_of] = stages[count];
    }
    Kernel *k = a.k;
    a.lanes = cpu_lanes(g, a.dtype);
    a.key_block =
        a.lanes * MAX_TILE_VECTORS > LEAST_KEY_BLOCK ? a.lanes * MAX_TILE_VECTORS : LEAST_KEY_BLOCK;
    const Size keys = attention->key->limit, blocks = size_ceil_div(keys, size_of(a.key_block));
    Loops items = a.stage->loops, parts = {0};
    items.count -= 2;
    const Size part_count = size_of(choose_parts(g, loops_total(&items), blocks));
    const Size part = loops_add(g, &parts, part_count);
    EACH(loop, parts) {
        loops_push(&items, *loop);
    }

    const int64_t depth = in_whole_vectors(&a, attention->depth);
    const Size rows = size_plus(attention->query->limit, MOST_TILE_ROWS);
    const Size each = size_times(rows, depth);
    const BlockMatrix copies = {
        buffer_new(g, BUFFER_TEMPORARY, a.dtype, size_mul(loops_total(&items), each)),
        size_mul(loops_flatten(&items), each), depth};
    const Term *partial =
        element(&a, copies, size_of_atom(attention->query), size_of_atom(attention->depth));
    loops_unflatten(&items, k_items(k, loops_total(&items), size_guess(size_mul(each, keys))),
                    &a.point);
    make_matrices(&a);
    if (a.wanted[OPERAND_QUERY]) {
        a.sums[OPERAND_QUERY] = copies;
        a.sums[OPERAND_QUERY].start = substitute_size(copies.start, &a.point);
        clear(&a, a.sums[OPERAND_QUERY], rows);
    }
    /* Parts take the blocks in turn, since under a causal mask the earlier ones have more work. */
    const Size block =
        k_loop_between(k, substitute_size(part, &a.point), blocks, part_count, blocks);
    take_keys(&a, block_from(size_times(block, a.key_block), a.key_block, keys));
    kernel_launch(k, "attention_gradients", stages, count);
    if (a.wanted[OPERAND_QUERY]) {
        cpu_add_up_parts(g, a.wanted[OPERAND_QUERY], &parts, partial);
    }
    return count;
}
