/* Attention on a GPU. A group takes a block of queries through the keys, block by block, with an
 * online softmax between two tiled products. With a matrix unit, the queries and the scores stay
 * in registers. Each gradient of attention is the same kernel with other weights: see
 * AttentionRoles. */
#include "codegen/gpu/attention.h"

#include "codegen/gpu/product.h"

#include <math.h>

enum { FLOAT16_LIFT = 15 };

typedef struct GpuAttention {
    Kernel *k;
    const AttentionWork *work;
    AttentionBlocks blocks;
    AttentionGroup group;
    Size thread;
    Softmax softmax;
    Accumulators outputs;
    LocalTile tiles[MOST_MATRICES], weights;
    TileLoader *loaders[MOST_MATRICES];
    ProductInput queries[2]; /* of each pair */
} GpuAttention;

/* One block's scores, and then its weights: a vector for each run of each of the thread's rows. */
typedef struct ScoreBlock {
    const GpuAttention *a;
    Accumulators dots;
    Size first_key;
    Ref *runs;
    Ref *upper_runs; /* after an exchange, those of the thread with the higher number */
} ScoreBlock;

static void add_loader(GpuAttention *a, int position, const Tiling *tiling, int side, int steps) {
    MatrixOperand source = attention_operand(a->work, position);
    const OperandAccess access = a->blocks.accesses[position];
    source.term = substitute(source.term, &a->group.point);
    a->tiles[position] = local_tile_new(a->k, tiling, side, steps, access.minor, 1);
    a->loaders[position] = loader_new(a->k, a->thread, &source, access, &a->tiles[position]);
}

/* An asynchronous copy starts where a fetch would, so the tile must be free by then. */
static void begin_load(const GpuAttention *a, int position, Size line, Size step) {
    if (a->blocks.accesses[position].is_async) {
        loader_store(a->loaders[position], line, step, size_of(0));
    } else {
        loader_fetch(a->loaders[position], line, step);
    }
}

static void finish_load(const GpuAttention *a, int position, Size line, Size step) {
    if (a->blocks.accesses[position].is_async) {
        k_await_copies(a->k, 0);
    } else {
        loader_store(a->loaders[position], line, step, size_of(0));
    }
}

typedef struct QueryReader {
    const GpuAttention *a;
    const Term *query; /* as the matrix unit takes it */
    const Symbol *depth;
    Size line, step; /* the thread's first */
    Lanes lanes;
    Emission *emission;
} QueryReader;

static LaneOf read_query(void *data, int line, int step) {
    const QueryReader *reader = data;
    const GpuAttention *a = reader->a;
    const Symbol *depth = reader->depth;
    const Size width = size_of(reader->lanes.count);
    const Size vector = size_div(size_plus(reader->step, step - step % width.constant), width);
    Substitution at = attention_row(a->work, &a->group, size_plus(reader->line, line));
    place_vector(&(Loops){1, {depth}}, vector, reader->lanes, &at);
    const Term *term = term_guard(size_lt(vector, size_div(depth->limit, width)),
                                  substitute(reader->query, &at), term_like(reader->query, 0));
    return (LaneOf){emit_term(reader->emission, term), step % reader->lanes.count};
}

static ProductInput load_queries(GpuAttention *a, int pair) {
    Kernel *k = a->k;
    const Tiling *scores = &a->blocks.scores;
    const int position = queries_of_pair(pair), steps = a->blocks.depths[pair];
    if (!a->blocks.holds_queries) {
        add_loader(a, position, scores, ROWS, steps);
        begin_load(a, position, a->group.first_row, size_of(0));
        finish_load(a, position, a->group.first_row, size_of(0));
        return (ProductInput){&a->tiles[position]};
    }
    const ProductForm *form = &scores->form;
    const Spread *operand = &form->operands[ROWS];
    const Symbol *depth = a->work->roles.depths[pair];
    const Term *query = a->work->roles.matrices[position];
    const Lanes lanes = k_new_lanes(
        k, dividing_lanes(&(Loops){1, {depth}}, form->loads_matrices ? 2 : form->chunk));
    QueryReader reader = {
        a,
        dtype_is_half(form->factors) ? raw_bits(k->g, query, form->factors) : query,
        depth,
        thread_start(scores, ROWS, operand->thread[LINES], NULL, a->thread),
        weigh_bits(size_mod(a->thread, size_of(form->threads)), operand->thread[STEPS], WAVE_BITS),
        lanes,
        emission_new(k, lanes)};
    return (ProductInput){.fragments = hold_row_fragments(k, scores, steps, read_query, &reader)};
}

static Substitution row_point(const ScoreBlock *block, int row) {
    return attention_row(block->a->work, &block->a->group,
                         accumulators_row(&block->dots, size_of(row)));
}

static Size first_key_of(const ScoreBlock *block, int run) {
    return size_add(block->first_key, accumulators_column(&block->dots, size_of(run)));
}

/* A key beyond the last reads the last key's mask, so that the load stays in bounds. */
static Substitution run_point(const ScoreBlock *block, int row, int run, Lanes lanes) {
    const Symbol *key = block->a->work->roles.key;
    const Size first = first_key_of(block, run), width = size_of(lanes.count);
    const Size last_vector = size_plus(size_div(key->limit, width), -1);
    Substitution at = row_point(block, row);
    substitution_add(&at, key,
                     size_is(size_mod(key->limit, width), 0)
                         ? size_add(size_mul(size_min(size_div(first, width), last_vector), width),
                                    lane_index(lanes))
                         : size_min(size_add(first, lane_index(lanes)), size_plus(key->limit, -1)));
    return at;
}

static Ref score_run(const ScoreBlock *block, int row, int run) {
    const GpuAttention *a = block->a;
    const Lanes lanes = k_new_lanes(a->k, block->dots.lanes);
    const Substitution at = run_point(block, row, run, lanes);
    return emit_score(a->k, a->work, &at, accumulators_run(&block->dots, row, run), lanes);
}

/* Only a block that the diagonal or the last key runs through needs this. */
static void hide_keys_out_of_sight(const ScoreBlock *block, double filler) {
    const GpuAttention *a = block->a;
    Kernel *k = a->k;
    const Accumulators *dots = &block->dots;
    const Substitution first_row = attention_row(a->work, &a->group, size_of(0));
    const Size on_edge = size_lt(keys_in_sight(a->work, &first_row),
                                 size_plus(block->first_key, dots->tiling.sides[COLUMNS]));
    const int count = dots->rows * dots->runs;
    if (size_is(on_edge, 0)) {
        return;
    }
    for (int i = 0; i < count; i++) {
        block->runs[i] = k_variable(k, block->runs[i]);
    }
    k_if(k, on_edge);
    const Lanes lanes = k_new_lanes(k, dots->lanes);
    const Ref hidden = k_real(k, dots->tiling.form.sums, filler);
    for (int i = 0; i < count; i++) {
        const Substitution row = row_point(block, i / dots->runs);
        const Ref left = k_index(k, size_sub(keys_in_sight(a->work, &row), first_key_of(block, 0)));
        const int offset = dots->offsets[COLUMNS][(ptrdiff_t)(i % dots->runs) * dots->lanes];
        const Ref keys =
            k_cast(k, k_index(k, size_plus(lane_index(lanes), offset)), k_dtype(k, left));
        k_set(k, block->runs[i],
              k_select(k, k_binary(k, PF_OP_LT, keys, left), k_get(k, block->runs[i]), hidden));
    }
    k_end(k);
    for (int i = 0; i < count; i++) {
        block->runs[i] = k_get(k, block->runs[i]);
    }
}

static Ref greatest_of_rows(const ScoreBlock *block) {
    Kernel *k = block->a->k;
    const Accumulators *dots = &block->dots;
    const Ref tops = k_get(k, block->a->softmax.top);
    Ref by_row[MAX_LANES];
    for (int r = 0; r < dots->rows; r++) {
        by_row[r] = k_extract(k, tops, r, 1);
        for (int i = 0; i < dots->runs * dots->lanes; i++) {
            const Ref run = block->runs[r * dots->runs + i / dots->lanes];
            by_row[r] = greater_score(k, k_extract(k, run, i % dots->lanes, 1), by_row[r]);
        }
    }
    return team_combine(k, form_row_team(&dots->tiling.form, dots->thread), COMBINE_MAX,
                        k_pack(k, by_row, dots->rows));
}

/* Converts the weights to the dtype of the product's factors. Rounding to bfloat16 can be a plain
 * add and shift: a weight is never negative, and if it is NaN then so is its row's total. */
static Ref as_factors(Kernel *k, Ref weights, DType factors) {
    if (factors != PF_BFLOAT16) {
        return factors == PF_FLOAT16 ? k_convert(k, PF_OP_FLOAT_TO_HALF, weights, PF_UINT16)
                                     : weights;
    }
    const Ref bits = k_binary(k, PF_OP_ADD, k_convert(k, PF_OP_BITCAST, weights, PF_UINT32),
                              k_integer(k, PF_UINT32, 0x8000));
    return k_cast(k, k_binary(k, PF_OP_SHR, bits, k_integer(k, PF_UINT32, 16)), PF_UINT16);
}

/* Turns a block's dot products into softmax weights, relative to the greatest score so far. */
static void apply_softmax(const ScoreBlock *block) {
    const GpuAttention *a = block->a;
    Kernel *k = a->k;
    const Accumulators *dots = &block->dots;
    for (int i = 0; i < dots->rows * dots->runs; i++) {
        block->runs[i] = score_run(block, i / dots->runs, i % dots->runs);
    }
    hide_keys_out_of_sight(block, -INFINITY);
    Ref rescale = NO_REF;
    const Ref shifts = softmax_raise(&a->softmax, greatest_of_rows(block), &rescale);
    accumulators_scale(&a->outputs, rescale);
    Ref totals[MAX_LANES];
    for (int r = 0; r < dots->rows; r++) {
        Ref sum = NO_REF;
        for (int i = r * dots->runs; i < (r + 1) * dots->runs; i++) {
            const Ref powers =
                softmax_power(&a->softmax, block->runs[i], k_extract(k, shifts, r, 1));
            sum = sum == NO_REF ? powers : k_binary(k, PF_OP_ADD, sum, powers);
            block->runs[i] = as_factors(k, powers, dots->tiling.form.factors);
        }
        totals[r] = emit_fold_lanes(k, COMBINE_SUM, sum);
    }
    k_set(k, a->softmax.total,
          k_binary(k, PF_OP_ADD, k_get(k, a->softmax.total), k_pack(k, totals, dots->rows)));
}

/* For a gradient: the softmax's weight, by the saved total. Given the second pair's dot products,
 * which are the weights' gradients, it is the score's gradient instead. */
static Ref gradient_run(const ScoreBlock *block, const Accumulators *second, int row, int run) {
    const GpuAttention *a = block->a;
    Kernel *k = a->k;
    const Term *const *operands = a->work->stage->operands;
    const Lanes lanes = k_new_lanes(k, block->dots.lanes);
    const Substitution at = run_point(block, row, run, lanes);
    Ref score = score_run(block, row, run);
    if (a->work->scale != 1) {
        score = k_binary(k, PF_OP_MUL, score, k_real(k, k_dtype(k, score), a->work->scale));
    }
    const Ref weight = softmax_power(&(Softmax){k, .scale = 1}, score,
                                     emit(k, substitute(operands[OPERAND_LOG_TOTAL], &at), lanes));
    if (!second) {
        return weight;
    }
    const Ref mean = emit(k, substitute(operands[OPERAND_MEAN_GRADIENT], &at), lanes);
    return k_binary(k, PF_OP_MUL, weight,
                    k_binary(k, PF_OP_SUB, accumulators_run(second, row, run), mean));
}

static void weigh_for_gradient(const ScoreBlock *block) {
    const GpuAttention *a = block->a;
    Kernel *k = a->k;
    const Accumulators *dots = &block->dots;
    Accumulators second = {0};
    if (a->blocks.pairs > 1) {
        second = accumulators_begin(k, &a->blocks.scores, a->thread);
        accumulators_add_product(&second, a->queries[1], (ProductInput){&a->tiles[SECOND_KEY]});
    }
    for (int i = 0; i < dots->rows * dots->runs; i++) {
        block->runs[i] =
            gradient_run(block, second.k ? &second : NULL, i / dots->runs, i % dots->runs);
    }
    hide_keys_out_of_sight(block, 0);
    const DType factors = dots->tiling.form.factors;
    const Lanes lanes = k_new_lanes(k, dots->lanes);
    for (int i = 0; dtype_is_half(factors) && i < dots->rows * dots->runs; i++) {
        block->runs[i] = emit(k, half_bits(as_term(k, block->runs[i], lanes), factors), lanes);
    }
}

/* Gives both threads of a pair the halves of both, two to a shuffle. */
static void exchange_run(const GpuAttention *a, Ref *lower, Ref *upper) {
    Kernel *k = a->k;
    const int mask = a->blocks.exchange, lanes = k_lanes(k, *lower);
    const Ref is_upper = k_condition(k, size_mod(size_div(a->thread, size_of(mask)), size_of(2)));
    const Ref sixteen = k_integer(k, PF_UINT32, 16);
    Ref halves[2][MAX_LANES];
    for (int i = 0; i < lanes; i += 2) {
        const Ref low = k_cast(k, k_extract(k, *lower, i, 1), PF_UINT32);
        const Ref high = k_cast(k, k_extract(k, *lower, i + 1, 1), PF_UINT32);
        const Ref own = k_binary(k, PF_OP_OR, low, k_binary(k, PF_OP_SHL, high, sixteen));
        const Ref other = k_instruction(
            k, (pf_instruction){PF_OP_SHUFFLE_XOR, PF_UINT32, 1, 0, own, NO_REF, NO_REF, {mask}});
        for (int side = 0; side < 2; side++) {
            const Ref word = k_select(k, is_upper, side ? own : other, side ? other : own);
            halves[side][i] = k_cast(k, word, PF_UINT16);
            halves[side][i + 1] = k_cast(k, k_binary(k, PF_OP_SHR, word, sixteen), PF_UINT16);
        }
    }
    *lower = k_pack(k, halves[0], lanes);
    *upper = k_pack(k, halves[1], lanes);
}

static int rank_of(const int *offsets, int count, int offset) {
    int rank = 0;
    while (rank < count && offsets[rank] != offset) {
        rank++;
    }
    ENSURE(rank < count);
    return rank;
}

static LaneOf read_weight(void *data, int line, int step) {
    const ScoreBlock *block = data;
    const Accumulators *dots = &block->dots;
    const Tiling *tiling = &dots->tiling;
    const int upper = weigh_constant(
        weigh_constant(block->a->blocks.exchange, tiling->form.result.thread[COLUMNS]),
        tiling->orders[COLUMNS].weights);
    const int row = rank_of(dots->offsets[ROWS], dots->rows, line);
    const int column = rank_of(dots->offsets[COLUMNS], dots->runs * dots->lanes, step & ~upper);
    const Ref *runs = step & upper ? block->upper_runs : block->runs;
    return (LaneOf){runs[row * dots->runs + column / dots->lanes], column % dots->lanes};
}

/* The weights as the rows of the second product. If they are in memory, a barrier must follow. */
static ProductInput pass_weights(ScoreBlock *block) {
    const GpuAttention *a = block->a;
    Kernel *k = a->k;
    const Accumulators *dots = &block->dots;
    const int count = dots->rows * dots->runs;
    if (a->blocks.holds_weights) {
        block->upper_runs = NEW_ARRAY(k->arena, Ref, count);
        for (int i = 0; a->blocks.exchange && i < count; i++) {
            exchange_run(a, &block->runs[i], &block->upper_runs[i]);
        }
        return (ProductInput){.fragments = hold_row_fragments(k, &a->blocks.outputs,
                                                              dots->tiling.sides[COLUMNS],
                                                              read_weight, block)};
    }
    const int width = dots->lanes < a->weights.chunk ? dots->lanes : a->weights.chunk;
    for (int i = 0; i < count; i++) {
        const Size row = accumulators_row(dots, size_of(i / dots->runs));
        const Size key = accumulators_column(dots, size_of(i % dots->runs));
        for (int lane = 0; lane < dots->lanes; lane += width) {
            k_store(k, a->weights.array,
                    local_tile_address(k, &a->weights, size_of(0), row, size_plus(key, lane)),
                    k_extract(k, block->runs[i], lane, width));
        }
    }
    return (ProductInput){&a->weights};
}

static bool values_are_copied(const GpuAttention *a) {
    return a->blocks.accesses[OPERAND_VALUE].is_async;
}

/* Starts to load that block, if there is one. Values that are copied asynchronously start later,
 * once their tile is free. */
static void begin_block(const GpuAttention *a, Size block) {
    Kernel *k = a->k;
    const Size exists = size_lt(block, a->group.end_block);
    if (size_is(exists, 0)) {
        return;
    }
    k_if(k, exists);
    const Size first_key =
        size_times(k_narrow(k, block, a->group.blocks), a->blocks.scores.sides[COLUMNS]);
    for (int pair = 0; pair < a->blocks.pairs; pair++) {
        begin_load(a, queries_of_pair(pair) + 1, first_key, size_of(0));
    }
    if (!values_are_copied(a)) {
        begin_load(a, OPERAND_VALUE, size_of(0), first_key);
    }
    k_end(k);
}

/* The next block is on its way during the second product. A fetch within the same turn of the loop
 * would not be: LLVM moves it down to its use. */
static void attend_to_keys(const GpuAttention *a) {
    Kernel *k = a->k;
    const AttentionGroup *group = &a->group;
    begin_block(a, group->first_block);
    const Size number =
        k_loop_between(k, group->first_block, group->end_block, size_of(1), group->blocks);
    const Size first_key = size_times(number, a->blocks.scores.sides[COLUMNS]);
    for (int pair = 0; pair < a->blocks.pairs; pair++) {
        finish_load(a, queries_of_pair(pair) + 1, first_key, size_of(0));
    }
    k_local_barrier(k);
    if (values_are_copied(a)) {
        begin_load(a, OPERAND_VALUE, size_of(0), first_key);
    }
    ScoreBlock block = {a, accumulators_begin(k, &a->blocks.scores, a->thread), first_key};
    block.runs = NEW_ARRAY(k->arena, Ref, block.dots.rows * block.dots.runs);
    accumulators_add_product(&block.dots, a->queries[0], (ProductInput){&a->tiles[OPERAND_KEY]});
    (a->work->stage->kind == STAGE_ATTENTION ? apply_softmax : weigh_for_gradient)(&block);
    const ProductInput weights = pass_weights(&block);
    finish_load(a, OPERAND_VALUE, size_of(0), first_key);
    k_local_barrier(k);
    begin_block(a, size_plus(number, 1));
    accumulators_add_product(&a->outputs, weights, (ProductInput){&a->tiles[OPERAND_VALUE]});
    k_end(k);
}

static void normalise_outputs(const GpuAttention *a) {
    Kernel *k = a->k;
    const Team team = form_row_team(&a->blocks.outputs.form, a->thread);
    const Ref totals = team_combine(k, team, COMBINE_SUM, k_get(k, a->softmax.total));
    Size rows[MAX_LANES];
    for (int r = 0; r < a->outputs.rows; r++) {
        rows[r] = accumulators_row(&a->outputs, size_of(r));
    }
    accumulators_scale(&a->outputs, finish_rows(a->work, &a->group, &a->softmax, totals, rows,
                                                size_eq(team_member(team), size_of(0))));
}

void gpu_schedule_attention(Codegen *g, Stage *stage) {
    AttentionWork work = attention_work(g, stage);
    if (only_attends(stage) && size_guess(loops_total(&work.rows)) <= FEW_ROWS) {
        schedule_decoding(&work);
        return;
    }
    GpuAttention a = {.work = &work, .blocks = plan_attention(&work)};
    const Tiling *scores = &a.blocks.scores, *outputs = &a.blocks.outputs;
    const int keys = scores->sides[COLUMNS];
    Kernel *k = a.k = kernel_new(g, tiling_threads(scores), false);
    a.thread = k_local_id(k);
    a.group = place_attention_group(k, &work, scores->sides[ROWS], keys);
    for (int pair = 0; pair < a.blocks.pairs; pair++) {
        a.queries[pair] = load_queries(&a, pair);
        add_loader(&a, queries_of_pair(pair) + 1, scores, COLUMNS, a.blocks.depths[pair]);
    }
    add_loader(&a, OPERAND_VALUE, outputs, COLUMNS, keys);
    a.weights = local_tile_new(k, outputs, ROWS, keys, STEPS, 1);
    a.outputs = accumulators_begin(k, outputs, a.thread);
    a.softmax = softmax_begin(k, scores->form.sums, a.outputs.rows, work.scale,
                              scores->form.factors == PF_FLOAT16 ? FLOAT16_LIFT : 0);
    attend_to_keys(&a);
    if (stage->kind == STAGE_ATTENTION) {
        normalise_outputs(&a);
    }
    accumulators_store(&a.outputs, attention_output(&work), &a.group.point, &work.rows,
                       a.group.first_row, &(Loops){1, {work.roles.feature}}, size_of(0));
    launch_attention(k, &work, stage->kind == STAGE_ATTENTION ? "attention" : "attention_gradient");
}
