/* Attention on a GPU. A group takes a block of queries through the keys, block by block, with an
 * online softmax between two tiled products. The scores never leave the group. */
#include "codegen/gpu/product.h"
#include "codegen/gpu/softmax.h"

enum {
    MOST_FEATURES = 256,
    FEW_QUERIES = 4, /* up to here, each gets a group to itself */
    ACCUMULATOR_REGISTERS = 64
};

/* The two products have the same rows in the same threads. */
typedef struct Blocks {
    Tiling scores, outputs;
    int depth;
} Blocks;

static int round_up(int64_t value, int unit) {
    return (int)ceil_div(value, unit) * unit;
}

static Blocks blocks_of(const Stage *stage, DType half, int queries, int keys) {
    Tiling scores = {
        stage_result_dtype(stage),     half, queries, keys, half ? queries / FRAGMENT : FRAGMENT,
        half ? 1 : keys / THREAD_LANES};
    Blocks blocks = {scores, scores,
                     round_up(stage->attention.depth->limit.constant, tiling_depth(&scores))};
    blocks.outputs.columns =
        round_up(stage->attention.feature->limit.constant, half ? FRAGMENT : keys);
    return blocks;
}

static bool fits_device(const Codegen *g, const Blocks *b) {
    const Tiling *scores = &b->scores;
    int threads = tiling_threads(g, scores);
    int64_t bytes = local_tile_bytes(scores, scores->rows, b->depth) +
                    local_tile_bytes(scores, scores->columns, b->depth) +
                    local_tile_bytes(scores, scores->rows, scores->columns) +
                    local_tile_bytes(scores, b->outputs.columns, scores->columns);
    if (!(g->device->features & PF_HAS_SHUFFLE)) { /* for the maxima, and for the totals */
        bytes += 2 * (int64_t)threads * (scores->rows / FRAGMENT) * dtype_bytes(scores->dtype);
    }
    return threads <= gpu_most_threads(g) && bytes <= g->device->local_memory_bytes &&
           tiling_registers(g, &b->outputs) <= ACCUMULATOR_REGISTERS;
}

/* The largest of the usual blocks that fit, less the tile_reductions as far as there are others. */
static Blocks choose_blocks(Codegen *g, const Stage *stage) {
    static const struct {
        int queries, keys;
        bool by_matrix_unit, usual;
    } sizes[] = {{64, 64, true, true},   {64, 32, true, true},   {32, 64, true, false},
                 {32, 32, true, false},  {128, 32, true, false}, {128, 64, true, false},
                 {64, 32, false, true},  {32, 32, false, true},  {16, 32, false, true},
                 {16, 16, false, true},  {64, 64, false, false}, {32, 64, false, false},
                 {64, 16, false, false}, {32, 16, false, false}};
    /* A matrix unit rounds the weights to the half type, which only such a result can hide. */
    DType half = matrix_dtype(g, stage->operands, OPERAND_SCORE);
    half = half == stage->target->plan.dtype ? half : NO_DTYPE;
    int64_t queries = size_range(stage->attention.query->limit).max;
    Knob knob = knob_new(g, "blocks");
    int found = 0;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        bool by_unit = sizes[i].by_matrix_unit;
        bool wanted = by_unit ? half != NO_DTYPE
                              : sizes[i].queries == FRAGMENT || sizes[i].queries / 2 < queries;
        Blocks blocks =
            blocks_of(stage, by_unit ? half : NO_DTYPE, sizes[i].queries, sizes[i].keys);
        Option option = {{sizes[i].queries, sizes[i].keys, by_unit}};
        if (!wanted || !fits_device(g, &blocks)) {
            continue;
        }
        if (sizes[i].usual && found++ <= gpu_tile_reduction(g)) {
            knob_offer(&knob, -i, option);
        } else {
            knob_offer_to_tuning(&knob, i, option);
        }
    }
    ENSURE(found);
    Option picked = knob_choose(&knob);
    return blocks_of(stage, picked.n[2] ? half : NO_DTYPE, picked.n[0], picked.n[1]);
}

static bool has_few_queries(const Stage *stage) {
    return size_range(stage->attention.query->limit).max <= FEW_QUERIES;
}

static bool is_modest(Size size) {
    return size_is_constant(size) && size.constant > 0 && size.constant <= MOST_FEATURES;
}

bool gpu_fuses_attention(const Codegen *g, const Stage *stage) {
    const Attention *attention = &stage->attention;
    if (!is_modest(attention->depth->limit) || !is_modest(attention->feature->limit) ||
        size_is(attention->key->limit, 0)) {
        return false;
    }
    Blocks smallest = blocks_of(stage, NO_DTYPE, FRAGMENT, FRAGMENT);
    return fits_device(g, &smallest);
}

typedef struct GpuAttention {
    Kernel *k;
    const Stage *stage;
    Blocks blocks;
    Substitution point; /* the batch */
    Size thread, first_query;
    Softmax softmax;
    Accumulators outputs;
    LocalTile weights;
} GpuAttention;

static TileLoader operand_loader(const GpuAttention *a, int position, const Symbol *line, int lines,
                                 const Symbol *step, int depth) {
    MatrixOperand source = {
        substitute(a->stage->operands[position], &a->point), {1, {line}}, {1, {step}}};
    return loader_new(a->k, a->thread, &source,
                      local_tile_new(a->k, &a->blocks.scores, lines, depth));
}

/* Queries and keys beyond the last read the last one's mask. */
static Ref score_run(const GpuAttention *a, const Accumulators *dots, int row, int run,
                     Size first_key) {
    Kernel *k = a->k;
    const Attention *attention = &a->stage->attention;
    Lanes lanes = k_new_lanes(k, dots->lanes);
    Size keys = attention->key->limit;
    Size first = size_add(first_key, accumulators_column(dots, size_of(run)));
    Size key = size_add(first, lane_index(lanes));
    bool whole = size_is(size_mod(keys, size_of(lanes.count)), 0);
    Size unit = size_of(whole ? lanes.count : 1);
    Size start = whole ? size_div(first, unit) : key;
    Size within = size_mul(size_min(start, size_plus(size_div(keys, unit), -1)), unit);
    Substitution at = a->point;
    substitution_add(&at, attention->key, whole ? size_add(within, lane_index(lanes)) : within);
    substitution_add(&at, attention->query,
                     size_min(size_add(a->first_query, accumulators_row(dots, size_of(row))),
                              size_plus(attention->query->limit, -1)));
    return emit_score(k, a->stage, &at, k_get(k, dots->variables[row * dots->runs + run]),
                      size_lt(start, size_div(keys, unit)), lanes);
}

static void scale_outputs(const GpuAttention *a, Ref factors) {
    Kernel *k = a->k;
    for (int i = 0; i < a->outputs.rows * a->outputs.runs; i++) {
        Ref sum = a->outputs.variables[i];
        k_set(k, sum,
              k_binary(k, PF_OP_MUL, k_get(k, sum), k_extract(k, factors, i / a->outputs.runs, 1)));
    }
}

static void put_weights(const GpuAttention *a, const Accumulators *dots, int row, int run,
                        Ref powers) {
    Kernel *k = a->k;
    Lanes lanes = k_new_lanes(k, dots->lanes);
    const Term *value = as_term(k, powers, lanes);
    value = a->weights.half ? half_bits(value, a->weights.half) : value;
    emit_store(
        k,
        local_tile_element(k, &a->weights, accumulators_row(dots, size_of(row)),
                           size_add(accumulators_column(dots, size_of(run)), lane_index(lanes))),
        emit(k, value, lanes), lanes);
}

/* Turns a block's dot products into weights, against the greatest score so far. */
static void soften_block(const GpuAttention *a, const Accumulators *dots, Size first_key) {
    Kernel *k = a->k;
    Ref scores[MAX_ACCUMULATORS];
    Ref by_row[MAX_LANES];
    for (int r = 0; r < dots->rows; r++) {
        Ref top = NO_REF;
        for (int c = 0; c < dots->runs; c++) {
            Ref score = scores[r * dots->runs + c] = score_run(a, dots, r, c, first_key);
            top = c ? k_binary(k, PF_OP_MAX, score, top) : score;
        }
        by_row[r] = emit_fold_lanes(k, COMBINE_MAX, top);
    }
    Ref greatest =
        team_combine(k, accumulators_row_team(dots), COMBINE_MAX, k_pack(k, by_row, dots->rows));
    Ref rescale = NO_REF;
    Ref shifts = softmax_raise(&a->softmax, greatest, &rescale);
    scale_outputs(a, rescale);
    for (int r = 0; r < dots->rows; r++) {
        Ref sum = NO_REF;
        for (int c = 0; c < dots->runs; c++) {
            Ref powers = k_unary(
                k, PF_OP_EXP,
                k_binary(k, PF_OP_SUB, scores[r * dots->runs + c], k_extract(k, shifts, r, 1)));
            put_weights(a, dots, r, c, powers);
            sum = c ? k_binary(k, PF_OP_ADD, sum, powers) : powers;
        }
        by_row[r] = emit_fold_lanes(k, COMBINE_SUM, sum);
    }
    k_set(k, a->softmax.total,
          k_binary(k, PF_OP_ADD, k_get(k, a->softmax.total), k_pack(k, by_row, dots->rows)));
}

/* Values are on their way while the scores are made, and the next keys while those are used. */
static void attend_to_keys(const GpuAttention *a, const LocalTile *queries) {
    Kernel *k = a->k;
    const Attention *attention = &a->stage->attention;
    const Blocks *b = &a->blocks;
    int block = b->scores.columns;
    TileLoader keys =
        operand_loader(a, OPERAND_KEY, attention->key, block, attention->depth, b->depth);
    TileLoader values = operand_loader(a, OPERAND_VALUE, attention->feature, b->outputs.columns,
                                       attention->key, block);
    Size reach = attention->key->limit;
    reach = attention->causal ? size_min(reach, size_plus(a->first_query, b->scores.rows)) : reach;
    k_if(k, size_lt(size_of(0), reach));
    loader_fetch(&keys, size_of(0), size_of(0));
    k_end(k);

    Size first_key =
        size_times(k_loop(k, size_ceil_div(reach, size_of(block)), PF_UNROLL_NEVER), block);
    loader_store(&keys, first_key, size_of(0));
    k_barrier(k);
    loader_fetch(&values, size_of(0), first_key);
    Accumulators dots = accumulators_begin(k, &b->scores, a->thread);
    accumulators_add_product(&dots, queries, &keys.local_tile);
    soften_block(a, &dots, first_key);
    loader_store(&values, size_of(0), first_key);
    k_barrier(k);
    loader_fetch(&keys, size_plus(first_key, block), size_of(0));
    accumulators_add_product(&a->outputs, &a->weights, &values.local_tile);
    k_end(k);
}

void gpu_schedule_attention(Codegen *g, Stage *stage) {
    if (has_few_queries(stage)) {
        gpu_schedule_decoding(g, stage);
        return;
    }
    const Attention *attention = &stage->attention;
    GpuAttention a = {.stage = stage, .blocks = choose_blocks(g, stage)};
    const Tiling *scores = &a.blocks.scores;
    Kernel *k = a.k = kernel_new(g, tiling_threads(g, scores), false);
    a.thread = k_local_id(k);
    Loops groups = stage->loops;
    groups.count -= 2;
    Size blocks = size_ceil_div(attention->query->limit, size_of(scores->rows));
    Size block = loops_add(g, &groups, blocks);
    loops_unflatten(&groups, k_group_id(k, loops_total(&groups)), &a.point);
    a.first_query = size_times(k_narrow(k, substitute_size(block, &a.point), blocks), scores->rows);

    TileLoader queries = operand_loader(&a, OPERAND_QUERY, attention->query, scores->rows,
                                        attention->depth, a.blocks.depth);
    loader_fetch(&queries, a.first_query, size_of(0));
    loader_store(&queries, a.first_query, size_of(0));
    a.weights = local_tile_new(k, scores, scores->rows, scores->columns);
    a.outputs = accumulators_begin(k, &a.blocks.outputs, a.thread);
    a.softmax = softmax_begin(k, scores->dtype, a.outputs.rows);
    attend_to_keys(&a, &queries.local_tile);
    scale_outputs(&a, softmax_share(&a.softmax, stage, accumulators_row_team(&a.outputs)));
    accumulators_store(&a.outputs, stage, &a.point, &(Loops){1, {attention->query}}, a.first_query,
                       &(Loops){1, {attention->feature}}, size_of(0));
    kernel_launch(k, "attention", &stage, 1);
}
