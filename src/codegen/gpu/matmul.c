/* Contractions on a GPU, a tile to a group. A convolution is the same product with several loops
 * to an axis and a guard for its padding, so its input is never unfolded in memory. */
#include "codegen/gpu/product.h"
#include "codegen/stages/pack.h"

#include <math.h>

enum {
    LEAST_SIDE = 4, /* below this, it is a few products of a matrix and a vector */
    MOST_SIDE = 128,
    ACCUMULATOR_REGISTERS = 64,
    CPU_SUM_REGISTERS = 16, /* a CPU's compiler is slow on more */
    LEAST_PART = 256,       /* of the depth, when that is split */
    LONG_SUM = 8192,        /* additions to one float32 before its error starts to show */
    MOST_PARTS = 64,
    LEAST_THREADS = 16,
    MOST_STEPS_AT_ONCE = 4 /* times the least depth of a local_tile */
};

enum { ROWS, COLUMNS };

typedef struct GpuMatmul {
    Loops batch, sides[2];
    int operands[2]; /* by side */
    Tiling tiling;
    int64_t parts;
    int depth; /* of the local_tiles */
} GpuMatmul;

/* The columns are the side that runs along the output. */
static GpuMatmul assign_loops(const Stage *stage) {
    GpuMatmul m = {0};
    Loops own[2] = {0};
    int last = 1;
    EACH(loop, stage->loops) {
        bool second = term_uses(stage->operands[1], *loop);
        bool shared = term_uses(stage->operands[0], *loop) == second;
        loops_push(shared ? &m.batch : &own[second], *loop);
        last = shared ? last : second;
    }
    for (int side = ROWS; side <= COLUMNS; side++) {
        m.operands[side] = side == COLUMNS ? last : !last;
        m.sides[side] = own[m.operands[side]];
    }
    return m;
}

/* Spreads up to that many threads over the tile, as squarely as it goes. */
static void choose_grid(const Codegen *g, Tiling *tiling, int threads) {
    int rows = tiling->rows / (tiling->half ? FRAGMENT : 1);
    int columns = tiling->columns / (tiling->half ? FRAGMENT : THREAD_LANES);
    tiling->down = tiling->across = 1;
    while (2 * tiling_threads(g, tiling) <= threads &&
           (tiling->down < rows || tiling->across < columns)) {
        bool wide = tiling->columns / tiling->across >= tiling->rows / tiling->down;
        *(tiling->across < columns && (wide || tiling->down == rows) ? &tiling->across
                                                                     : &tiling->down) *= 2;
    }
}

static bool fits_device(const Codegen *g, const Tiling *tiling, int depth) {
    return tiling_registers(g, tiling) <= ACCUMULATOR_REGISTERS &&
           local_tile_bytes(tiling, tiling->rows, depth) +
                   local_tile_bytes(tiling, tiling->columns, depth) <=
               g->device->local_memory_bytes;
}

static int64_t tile_count(const GpuMatmul *m, const Tiling *tiling) {
    return size_guess(loops_total(&m->batch)) *
           ceil_div(size_guess(loops_total(&m->sides[ROWS])), tiling->rows) *
           ceil_div(size_guess(loops_total(&m->sides[COLUMNS])), tiling->columns);
}

/* A rough count of cycles, from the published rates of a compute unit: 64 multiply-adds a cycle,
 * or 512 in a matrix unit. A step takes at least one wait for memory, and a split a launch more. */
static double estimate(const Codegen *g, const Tiling *tiling, int64_t tiles, int64_t depth,
                       int64_t parts) {
    const double latency = 500;
    const double launch = 6000;
    double area = (double)tiling->rows * tiling->columns;
    double edge = tiling->rows + tiling->columns;
    double work = tiling->half ? area / 512 + edge / 8 : area / 64 + edge / 2;
    double turns = (double)ceil_div(tiles * parts, g->device->compute_units);
    double steps = (double)ceil_div(ceil_div(depth, parts), tiling_depth(tiling));
    return steps * (turns * work * tiling_depth(tiling) + latency) + turns * area / 4 +
           (parts > 1 ? launch + turns * area / 2 : 0);
}

/* The ways to split the depth, for one tiling. */
static Knob parts_knob(Codegen *g, const GpuMatmul *m, const Stage *stage) {
    int64_t depth = size_guess(loops_total(&stage->inner));
    int fewest =
        m->tiling.dtype == PF_FLOAT32 ? power_of_two_from(depth / LONG_SUM, MOST_PARTS) : 1;
    int64_t tiles = tile_count(m, &m->tiling);
    Knob knob = knob_new(g, "parts");
    for (int parts = fewest; parts <= MOST_PARTS && (parts == 1 || depth / parts >= LEAST_PART);
         parts *= 2) {
        knob_offer(&knob, estimate(g, &m->tiling, tiles, depth, parts), (Option){{parts}});
    }
    return knob;
}

/* The model knows nothing of threads. Tuning may give each more accumulators, and so fewer loads.
 */
static void offer_grids(Knob *knob, GpuMatmul m, const Stage *stage) {
    Codegen *g = knob->g;
    const double toll = 1.15;
    double cycles = parts_knob(g, &m, stage).cheapest.cost;
    choose_grid(g, &m.tiling, gpu_most_threads(g));
    const int most = tiling_threads(g, &m.tiling);
    const int wave = g->device->wave_size;
    for (int threads = most; threads == most || (threads >= LEAST_THREADS && threads >= wave);
         threads /= 2) {
        choose_grid(g, &m.tiling, threads);
        bool usual = threads == most && (g->device->kind != PF_DEVICE_CPU ||
                                         tiling_registers(g, &m.tiling) <= CPU_SUM_REGISTERS);
        if (fits_device(g, &m.tiling, tiling_depth(&m.tiling))) {
            (usual ? knob_offer : knob_offer_to_tuning)(
                knob, cycles, (Option){{m.tiling.rows, m.tiling.columns, threads}});
        }
        cycles *= toll;
    }
}

static int longest_side(const GpuMatmul *m, int side) {
    int length = power_of_two_from(size_range(loops_total(&m->sides[side])).max, MOST_SIDE);
    return length > FRAGMENT ? length : FRAGMENT;
}

static Knob tile_knob(Codegen *g, GpuMatmul m, const Stage *stage) {
    Knob knob = knob_new(g, "tile");
    Tiling *tiling = &m.tiling;
    for (tiling->rows = FRAGMENT; tiling->rows <= longest_side(&m, ROWS); tiling->rows *= 2) {
        for (tiling->columns = FRAGMENT; tiling->columns <= longest_side(&m, COLUMNS);
             tiling->columns *= 2) {
            offer_grids(&knob, m, stage);
        }
    }
    return knob;
}

static GpuMatmul untiled(const Codegen *g, const Stage *stage) {
    GpuMatmul m = assign_loops(stage);
    m.tiling = (Tiling){stage_result_dtype(stage), matrix_dtype(g, stage->operands, 2)};
    return m;
}

bool gpu_tiles_contraction(Codegen *g, const Stage *stage) {
    GpuMatmul m = untiled(g, stage);
    return stage->inner.count && stage_result_dtype(stage) != PF_BOOL &&
           size_guess(loops_total(&m.sides[ROWS])) >= LEAST_SIDE &&
           size_guess(loops_total(&m.sides[COLUMNS])) >= LEAST_SIDE &&
           isfinite(tile_knob(g, m, stage).cheapest.cost);
}

static void shrink(const Codegen *g, Tiling *tiling) {
    for (int i = 0; i < gpu_tile_reduction(g); i++) {
        int *longer = tiling->rows >= tiling->columns ? &tiling->rows : &tiling->columns;
        *longer = *longer > FRAGMENT ? *longer / 2 : *longer;
        choose_grid(g, tiling, gpu_most_threads(g));
    }
}

static int choose_depth(Codegen *g, const Tiling *tiling, const Stage *stage) {
    const int least = tiling_depth(tiling);
    int most = least;
    while (most < MOST_STEPS_AT_ONCE * least && most < size_range(loops_total(&stage->inner)).max &&
           fits_device(g, tiling, 2 * most)) {
        most *= 2;
    }
    return knob_number(g, "depth", least, least, most);
}

static GpuMatmul plan_matmul(Codegen *g, const Stage *stage) {
    GpuMatmul m = untiled(g, stage);
    GpuMatmul plain = m;
    plain.tiling.half = NO_DTYPE;
    if (m.tiling.half && isfinite(tile_knob(g, plain, stage).cheapest.cost) &&
        !knob_flag(g, "matrix", true)) {
        m = plain;
    }
    Knob knob = tile_knob(g, m, stage);
    Option tile = knob_choose(&knob);
    m.tiling.rows = tile.n[0];
    m.tiling.columns = tile.n[1];
    choose_grid(g, &m.tiling, tile.n[2]);
    knob = parts_knob(g, &m, stage);
    m.parts = knob_choose(&knob).n[0];
    shrink(g, &m.tiling);
    m.depth = choose_depth(g, &m.tiling, stage);
    return m;
}

static int side_length(const GpuMatmul *m, int side) {
    return side == ROWS ? m->tiling.rows : m->tiling.columns;
}

/* Weights are laid out anew so that they go to local memory without being transposed. */
static MatrixOperand side_source(Codegen *g, const GpuMatmul *m, const Stage *stage, int side) {
    MatrixOperand source = {stage->operands[m->operands[side]], m->sides[side], stage->inner};
    if (!can_pack(stage, source.term)) {
        return source;
    }
    if (m->tiling.half) {
        Stage alone = {.loops = stage->loops, .inner = stage->inner, .operands = {source.term}};
        pack_along(g, &alone, innermost_loop(&stage->inner));
        source.term = alone.operands[0];
    } else if (source.lines.count == 1) {
        const Symbol *cut = source.lines.items[0];
        Size width = size_of(side_length(m, side));
        source.term = pack_weights(g, source.term,
                                   &(Panels){m->batch, stage->inner, cut, width.constant,
                                             size_div(size_of_atom(cut), width),
                                             size_mod(size_of_atom(cut), width)});
        source.packed = true;
    }
    return source;
}

/* Numbers the groups so that those which run together share the larger operand. */
static void place_group(Kernel *k, const GpuMatmul *m, Loops groups, Size first[2],
                        Substitution *point) {
    Size blocks[2];
    for (int side = ROWS; side <= COLUMNS; side++) {
        blocks[side] = size_ceil_div(loops_total(&m->sides[side]), size_of(side_length(m, side)));
    }
    int slow = size_guess(blocks[COLUMNS]) > size_guess(blocks[ROWS]) ? COLUMNS : ROWS;
    if (!size_is(blocks[ROWS], 1) && !size_is(blocks[COLUMNS], 1)) {
        slow = knob_flag(k->g, "by_columns", slow == COLUMNS) ? COLUMNS : ROWS;
    }
    first[slow] = loops_add(k->g, &groups, blocks[slow]);
    first[!slow] = loops_add(k->g, &groups, blocks[!slow]);
    loops_unflatten(&groups, k_group_id(k, loops_total(&groups)), point);
    for (int side = ROWS; side <= COLUMNS; side++) {
        Size block = k_narrow(k, substitute_size(first[side], point), blocks[side]);
        first[side] = size_times(block, side_length(m, side));
    }
}

/* `part` is among the stage's loops, unless it is 0. */
static void launch_tiles(Codegen *g, const GpuMatmul *m, Stage *stage, const Loops *batch,
                         Size part, Size steps, MatrixOperand sources[2]) {
    Kernel *k = kernel_new(g, tiling_threads(g, &m->tiling), false);
    Size thread = k_local_id(k);
    Substitution point = {0};
    Size first[2];
    place_group(k, m, *batch, first, &point);
    int depth = m->depth;
    Size start = size_times(size_mul(substitute_size(part, &point), steps), depth);
    TileLoader loaders[2];
    for (int side = ROWS; side <= COLUMNS; side++) {
        sources[side].term = substitute(sources[side].term, &point);
        loaders[side] = loader_new(k, thread, &sources[side],
                                   local_tile_new(k, &m->tiling, side_length(m, side), depth));
        loader_fetch(&loaders[side], first[side], start);
    }
    Accumulators accumulators = accumulators_begin(k, &m->tiling, thread);
    Size step = k_loop(k, steps, PF_UNROLL_NEVER);
    Size next = size_plus(step, 1);
    for (int side = ROWS; side <= COLUMNS; side++) {
        loader_store(&loaders[side], first[side], size_add(start, size_times(step, depth)));
    }
    k_barrier(k);
    if (!size_is(steps, 1)) {
        k_if(k, size_lt(next, steps));
        Size ahead = size_add(start, size_times(k_narrow(k, next, steps), depth));
        loader_fetch(&loaders[ROWS], first[ROWS], ahead);
        loader_fetch(&loaders[COLUMNS], first[COLUMNS], ahead);
        k_end(k);
    }
    accumulators_add_product(&accumulators, &loaders[ROWS].local_tile,
                             &loaders[COLUMNS].local_tile);
    k_barrier(k);
    k_end(k);
    accumulators_store(&accumulators, stage, &point, &m->sides[ROWS], first[ROWS],
                       &m->sides[COLUMNS], first[COLUMNS]);
    Stage counted = *stage; /* the parts share the work, rather than repeat it */
    if (!size_is(part, 0)) {
        loops_remove(&counted.loops, 0);
    }
    const char *kind = string_printf(k->arena, "%s%s", size_is(part, 0) ? "" : "split_",
                                     stage->inner.count > 1 ? "convolution" : "matmul");
    kernel_launch(k, kind, &(Stage *){&counted}, 1);
}

void gpu_schedule_contraction(Codegen *g, Stage *stage) {
    GpuMatmul m = plan_matmul(g, stage);
    MatrixOperand sources[] = {side_source(g, &m, stage, ROWS), side_source(g, &m, stage, COLUMNS)};
    Size all_steps = size_ceil_div(loops_total(&stage->inner), size_of(m.depth));
    Size steps = size_ceil_div(all_steps, size_of(m.parts));
    if (m.parts == 1) {
        launch_tiles(g, &m, stage, &m.batch, size_of(0), steps, sources);
        return;
    }
    Stage *total = stage_copy(g, stage);
    total->inner = (Loops){0};
    Size part = loops_add(g, &total->inner, size_of(m.parts));
    Loops loops = total->inner;
    Loops batch = total->inner;
    EACH(loop, stage->loops) {
        loops_push(&loops, *loop);
    }
    EACH(loop, m.batch) {
        loops_push(&batch, *loop);
    }
    Stage *partial =
        stage_filling(g, m.tiling.dtype, &loops, term_result(g->terms, m.tiling.dtype));
    partial->kind = STAGE_CONTRACT;
    partial->inner = stage->inner;
    partial->origins = stage->origins;
    launch_tiles(g, &m, partial, &batch, part, steps, sources);
    total->kind = STAGE_REDUCE;
    total->combiner = COMBINE_SUM;
    total->operands[0] = stage_load(g, partial);
    total->operands[1] = NULL;
    stage_tidy_loops(g, total);
    gpu_schedule_reduction(g, total);
}
