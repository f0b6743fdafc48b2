/* Contractions on a GPU, a tile to a group. A convolution is the same product with several loops
 * to an axis and a guard for its padding, so its input is never unfolded in memory. */
#include "codegen/gpu/matmul.h"

#include "codegen/gpu/product.h"

enum { USUAL_BAND = 8, MOST_BAND = 32 };

/* One group's tile of the output, and its loop over the depth. */
typedef struct TileWalk {
    Kernel *k;
    const GpuMatmul *m;
    Size first[2];     /* its row and column */
    Size start, steps; /* in local tiles */
    LocalTile tiles[2];
    TileLoader *loaders[2];
    Accumulators accumulators;
} TileWalk;

/* Groups that run together cover a patch of the output, and so share both operands in the cache:
 * they go down a band of a few tiles of the longer side before they move along the other. */
static void place_in_bands(Kernel *k, Size tile, const Size counts[2], Size blocks[2]) {
    Codegen *g = k->g;
    int slow = size_guess(counts[COLUMNS]) > size_guess(counts[ROWS]) ? COLUMNS : ROWS;
    int band = 1;
    if (!size_is(counts[ROWS], 1) && !size_is(counts[COLUMNS], 1)) {
        slow = knob_flag(g, "by_columns", slow == COLUMNS) ? COLUMNS : ROWS;
        band = size_guess(counts[!slow]) > USUAL_BAND
                   ? knob_number(g, "band", USUAL_BAND, 1, MOST_BAND)
                   : 1;
    }
    const Size in_a_band = size_times(counts[!slow], band);
    const Size top = size_times(size_div(tile, in_a_band), band), rest = size_mod(tile, in_a_band);
    const Size height =
        size_is(size_mod(counts[slow], size_of(band)), 0)
            ? size_of(band)
            : size_max(size_of(1), size_min(size_of(band), size_sub(counts[slow], top)));
    blocks[slow] = size_add(top, size_mod(rest, height));
    blocks[!slow] = size_div(rest, height);
}

static void place_group(TileWalk *walk, Loops groups, Substitution *point) {
    Kernel *k = walk->k;
    const Tiling *tiling = &walk->m->tiling;
    Size counts[2], blocks[2];
    for (int side = ROWS; side <= COLUMNS; side++) {
        counts[side] = size_ceil_div(loops_total(&walk->m->operands[side].axes[LINES]),
                                     size_of(tiling->sides[side]));
    }
    const Size tiles = size_mul(counts[ROWS], counts[COLUMNS]);
    if (size_is(tiles, 0)) {
        counts[ROWS] = counts[COLUMNS] = size_of(1);
    }
    const Size tile = loops_add(k->g, &groups, tiles);
    loops_unflatten(&groups, group_by_cache(k, loops_total(&groups)), point);
    place_in_bands(k, substitute_size(tile, point), counts, blocks);
    for (int side = ROWS; side <= COLUMNS; side++) {
        walk->first[side] =
            size_times(k_name(k, k_index(k, blocks[side]), counts[side]), tiling->sides[side]);
    }
}

/* Opens a level in which that step exists, and gives its first position in the depth. False, with
 * nothing opened, if it never does. */
static bool enter_step(const TileWalk *walk, Size step, Size *first) {
    const Size exists = size_lt(step, walk->steps);
    if (size_is(exists, 0)) {
        return false;
    }
    k_if(walk->k, exists);
    *first =
        size_times(size_add(walk->start, k_narrow(walk->k, step, walk->steps)), walk->m->depth);
    return true;
}

static void fetch_operands(const TileWalk *walk, Size step) {
    Size first;
    if (enter_step(walk, step, &first)) {
        loader_fetch(walk->loaders[ROWS], walk->first[ROWS], first);
        loader_fetch(walk->loaders[COLUMNS], walk->first[COLUMNS], first);
        k_end(walk->k);
    }
}

/* Fills that step's buffer. With several buffers, it then starts to fetch the next step's
 * operands. */
static void store_operands(const TileWalk *walk, Size step) {
    const Size buffer = size_mod(step, size_of(walk->m->buffers));
    Size first;
    if (enter_step(walk, step, &first)) {
        loader_store(walk->loaders[ROWS], walk->first[ROWS], first, buffer);
        loader_store(walk->loaders[COLUMNS], walk->first[COLUMNS], first, buffer);
        if (walk->m->buffers > 1) {
            fetch_operands(walk, size_plus(step, 1));
        }
        k_end(walk->k);
    }
}

static void multiply(const TileWalk *walk, Size step) {
    const Size buffer = size_mod(step, size_of(walk->m->buffers));
    accumulators_add_product(&walk->accumulators, (ProductInput){&walk->tiles[ROWS], buffer},
                             (ProductInput){&walk->tiles[COLUMNS], buffer});
}

/* The next step's operands are fetched into registers while this step's are multiplied. */
static void walk_with_one_buffer(const TileWalk *walk) {
    Kernel *k = walk->k;
    fetch_operands(walk, size_of(0));
    const Size step = k_loop(k, walk->steps, PF_UNROLL_NEVER);
    store_operands(walk, step);
    k_local_barrier(k);
    fetch_operands(walk, size_plus(step, 1));
    multiply(walk, step);
    k_local_barrier(k);
    k_end(k);
}

/* Each step refills the buffer that the step before it read, so one barrier is enough. */
static void walk_with_buffers(const TileWalk *walk) {
    Kernel *k = walk->k;
    const int ahead = walk->m->buffers - 1;
    const bool is_async = walk->m->accesses[ROWS].is_async || walk->m->accesses[COLUMNS].is_async;
    fetch_operands(walk, size_of(0));
    for (int i = 0; i < ahead; i++) {
        if (is_async && i > 0) {
            k_await_copies(k, ahead); /* only to end the batch */
        }
        store_operands(walk, size_of(i));
    }
    const Size step = k_loop(k, walk->steps, PF_UNROLL_NEVER);
    if (is_async) {
        k_await_copies(k, ahead - 1);
    }
    k_local_barrier(k);
    store_operands(walk, size_plus(step, ahead));
    multiply(walk, step);
    k_end(k);
}

/* `part` is among the stage's loops, unless it is 0. */
static void launch_tiles(Codegen *g, const GpuMatmul *m, Stage *stage, const Loops *batch,
                         Size part) {
    Kernel *k = kernel_new(g, tiling_threads(&m->tiling), false);
    const Size thread = k_local_id(k);
    const Size all_steps = size_ceil_div(loops_total(&stage->inner), size_of(m->depth));
    TileWalk walk = {k, m, .steps = size_ceil_div(all_steps, size_of(m->parts))};
    Substitution point = {0};
    place_group(&walk, *batch, &point);
    walk.start = size_mul(substitute_size(part, &point), walk.steps);
    for (int side = ROWS; side <= COLUMNS; side++) {
        MatrixOperand source = m->operands[side];
        source.term = substitute(source.term, &point);
        walk.tiles[side] =
            local_tile_new(k, &m->tiling, side, m->depth, m->accesses[side].minor, m->buffers);
        walk.loaders[side] = loader_new(k, thread, &source, m->accesses[side], &walk.tiles[side]);
    }
    walk.accumulators = accumulators_begin(k, &m->tiling, thread);
    (m->buffers > 1 ? walk_with_buffers : walk_with_one_buffer)(&walk);
    accumulators_store(&walk.accumulators, stage, &point, &m->operands[ROWS].axes[LINES],
                       walk.first[ROWS], &m->operands[COLUMNS].axes[LINES], walk.first[COLUMNS]);
    Stage counted = *stage; /* the parts share the work, rather than repeat it */
    if (!size_is(part, 0)) {
        loops_remove(&counted.loops, 0);
    }
    const char *kind = string_printf(k->arena, "%s%s", size_is(part, 0) ? "" : "split_",
                                     stage->inner.count > 1 ? "convolution" : "matmul");
    kernel_launch(k, kind, &(Stage *){&counted}, 1);
}

void gpu_schedule_contraction(Codegen *g, Stage *stage) {
    const GpuMatmul m = plan_matmul(g, stage);
    if (m.parts == 1) {
        launch_tiles(g, &m, stage, &m.batch, size_of(0));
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
    const DType dtype = m.tiling.form.sums;
    Stage *partial = stage_filling(g, dtype, &loops, term_result(g->terms, dtype));
    partial->kind = STAGE_CONTRACT;
    partial->inner = stage->inner;
    partial->origins = stage->origins;
    launch_tiles(g, &m, partial, &batch, part);
    total->kind = STAGE_REDUCE;
    total->combiner = COMBINE_SUM;
    total->operands[0] = stage_load(g, partial);
    total->operands[1] = NULL;
    stage_tidy_loops(g, total);
    gpu_schedule_reduction(g, total);
}
