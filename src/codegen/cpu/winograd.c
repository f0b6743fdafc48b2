/* 3x3 convolutions of stride 1 by Winograd's minimal filtering, in one kernel.
 *
 * A patch of n x n inputs gives (n - 2) x (n - 2) outputs for n x n products, in place of nine for
 * each output. A work item transforms a block of patches, multiplies them with weights that were
 * transformed beforehand, and transforms the products back, all within the second-level cache. */
#include "codegen/cpu/winograd.h"

typedef struct Convolve {
    Kernel *k;
    const Stage *stage;
    const Winograd *w;
    Size first_patch, patch_count; /* of this item */
    Buffer *patches;               /* [position][patch][channel] */
    Buffer *products;              /* [position][patch][column] */
    Buffer *halfway;               /* one patch, transformed one way only */
    Buffer *weights;               /* [panel][position][channel][column] */
} Convolve;

static int64_t block_rows(const Winograd *w) {
    return w->block_tiles * w->tile.rows;
}

static int64_t panel_width(const Winograd *w) {
    return (int64_t)w->tile.vectors * w->tile.lanes;
}

/* A little longer than the channels, so that rows do not compete for cache lines. */
static int64_t patch_stride(const Winograd *w) {
    return w->channel->limit.constant + w->tile.lanes;
}

static Size cell(Size position, int64_t rows, Size row, int64_t stride, Size column) {
    return size_add(size_times(size_add(size_times(position, rows), row), stride), column);
}

static Ref weighted_sum(Kernel *k, const double *weights, const Ref *values, int count) {
    Ref sum = NO_REF;
    for (int i = 0; i < count; i++) {
        Ref weight = k_real(k, PF_FLOAT32, weights[i]);
        if (weights[i] != 0) {
            sum = sum == NO_REF ? k_binary(k, PF_OP_MUL, values[i], weight)
                                : k_fma(k, values[i], weight, sum);
        }
    }
    return sum;
}

/* Multiplies `count` rows of the matrix with the patch-size values of `from`, and stores each
 * result to `to`. Both are terms of `index`. */
static void transform(const Convolve *c, const double matrix[][MAX_PATCH], int count,
                      const Term *from, const Term *to, const Symbol *index, Lanes lanes) {
    Ref values[MAX_PATCH];
    for (int i = 0; i < c->w->filtering->size; i++) {
        values[i] = emit(c->k, term_with(from, index, size_of(i)), lanes);
    }
    for (int i = 0; i < count; i++) {
        emit_store(c->k, term_with(to, index, size_of(i)),
                   weighted_sum(c->k, matrix[i], values, c->w->filtering->size), lanes);
    }
}

static const Term *halfway_at(const Convolve *c, Size row, Size column, Lanes lanes) {
    return term_load(c->k->g->terms, c->halfway,
                     cell(row, MAX_PATCH, column, lanes.count, lane_index(lanes)));
}

/* Opens a loop over the item's patches. `point` gets the image, and `corner` the first output. */
static Size loop_over_patches(const Convolve *c, Substitution *point, Size corner[2]) {
    const Winograd *w = c->w;
    Size patch = k_loop(c->k, c->patch_count, PF_UNROLL_NEVER);
    loops_unflatten(&w->patches,
                    k_narrow(c->k, size_add(c->first_patch, patch), loops_total(&w->patches)),
                    point);
    for (int d = 0; d < 2; d++) {
        corner[d] = size_times(substitute_size(w->patch[d], point), w->filtering->size - 2);
    }
    return patch;
}

static void transform_inputs(const Convolve *c) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    int n = w->filtering->size;
    Substitution point = {0};
    Size corner[2];
    Size patch = loop_over_patches(c, &point, corner);
    Lanes lanes = k_new_lanes(k, w->tile.lanes);
    Size vector = k_loop(k, size_div(w->channel->limit, size_of(lanes.count)), PF_UNROLL_NEVER);
    Size channel = size_add(size_times(vector, lanes.count), lane_index(lanes));
    const Symbol *index = symbol_below(k->g->sizes, "index", size_of(n));
    Size along = size_of_atom(index);

    Size column = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    Size at[] = {size_add(corner[0], along), size_add(corner[1], column)};
    Size inside = size_of(1);
    substitution_add(&point, w->channel, channel);
    for (int d = 0; d < 2; d++) {
        substitution_add(&point, w->place[d], at[d]);
        substitution_add(&point, w->tap[d], size_of(0));
        inside = size_and(inside, size_lt(at[d], size_plus(w->place[d]->limit, 2)));
    }
    const Term *input = substitute(c->stage->operands[0], &point);
    transform(c, w->filtering->input, n, term_guard(inside, input, term_like(input, 0)),
              halfway_at(c, along, column, lanes), index, lanes);
    k_end(k);
    Size row = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    Size address =
        cell(size_add(size_times(row, n), along), block_rows(w), patch, patch_stride(w), channel);
    transform(c, w->filtering->input, n, halfway_at(c, row, along, lanes),
              term_load(k->g->terms, c->patches, address), index, lanes);
    k_end_until(k, depth);
}

/* Rows beyond the item's patches are multiplied too, and stray bits there could be slow numbers. */
static void clear_spare_rows(const Convolve *c) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    int n = w->filtering->size;
    Size row = size_add(c->patch_count, k_loop(k, size_sub(size_of(block_rows(w)), c->patch_count),
                                               PF_UNROLL_NEVER));
    Size position = k_loop(k, size_of((int64_t)n * n), PF_UNROLL_NEVER);
    Size channel =
        size_times(k_loop(k, size_div(w->channel->limit, size_of(w->tile.lanes)), PF_UNROLL_NEVER),
                   w->tile.lanes);
    k_store(k, c->patches, cell(position, block_rows(w), row, patch_stride(w), channel),
            k_splat(k, k_real(k, PF_FLOAT32, 0), w->tile.lanes));
    k_end_until(k, depth);
}

static void multiply(const Convolve *c, Size panel) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    int64_t positions = (int64_t)w->filtering->size * w->filtering->size;
    int64_t channels = w->channel->limit.constant;
    int64_t width = panel_width(w);
    Size position = k_loop(k, size_of(positions), PF_UNROLL_NEVER);
    Size tile_number = k_loop(k, size_of(w->block_tiles), PF_UNROLL_NEVER);
    Size first = size_times(tile_number, w->tile.rows);
    Size matrix = size_add(size_times(panel, positions), position);
    Tile tile = tile_begin(k, w->tile, PF_FLOAT32);
    Size channel = k_loop(k, size_of(channels), PF_UNROLL_HOT);
    const Term *scalars[MAX_TILE_ROWS];
    for (int r = 0; r < w->tile.rows; r++) {
        scalars[r] =
            term_load(k->g->terms, c->patches,
                      cell(position, block_rows(w), size_plus(first, r), patch_stride(w), channel));
    }
    const Symbol *column = symbol_below(k->g->sizes, "column", size_of(width));
    tile_step(k, &tile, scalars,
              term_load(k->g->terms, c->weights,
                        cell(matrix, channels, channel, width, size_of_atom(column))),
              column);
    int64_t share = ceil_div(width, w->block_tiles);
    Size ahead = size_add(size_times(size_plus(matrix, 1), channels * width),
                          cell(tile_number, channels, channel, share, size_of(0)));
    k_prefetch(k, c->weights, ahead, share, false);
    k_end(k);
    tile_store(k, &tile, c->products, cell(position, block_rows(w), first, width, size_of(0)));
    k_end_until(k, depth);
}

static void transform_outputs(const Convolve *c, Size panel) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    int n = w->filtering->size;
    Substitution point = {0};
    Size corner[2];
    Size patch = loop_over_patches(c, &point, corner);
    Lanes lanes = k_new_lanes(k, w->tile.lanes);
    Size within =
        size_add(size_times(k_loop(k, size_of(w->tile.vectors), PF_UNROLL_NEVER), lanes.count),
                 lane_index(lanes));
    const Symbol *index = symbol_below(k->g->sizes, "index", size_of(n));
    Size along = size_of_atom(index);

    Size column = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    Size address =
        cell(size_add(size_times(along, n), column), block_rows(w), patch, panel_width(w), within);
    transform(c, w->filtering->output, n - 2, term_load(k->g->terms, c->products, address),
              halfway_at(c, along, column, lanes), index, lanes);
    k_end(k);
    Size offsets[2];
    for (int d = 0; d < 2; d++) {
        offsets[d] = k_loop(k, size_min(size_of(n - 2), size_sub(w->place[d]->limit, corner[d])),
                            PF_UNROLL_NEVER);
        substitution_add(&point, w->place[d], size_add(corner[d], offsets[d]));
        if (d == 0) {
            const Term *row = halfway_at(c, offsets[0], along, lanes);
            transform(c, w->filtering->output, n - 2, row, row, index, lanes);
        }
    }
    substitution_add(&point, w->column, size_add(size_times(panel, panel_width(w)), within));
    emit_stage_store(k, c->stage, &point, halfway_at(c, offsets[0], offsets[1], lanes), lanes);
    k_end_until(k, depth);
}

void cpu_schedule_winograd(Codegen *g, Stage *stage, const Winograd *w) {
    Kernel *k = kernel_new(g, 1, true);
    int64_t cells = block_rows(w) * w->filtering->size * w->filtering->size;
    Convolve c = {.k = k,
                  .stage = stage,
                  .w = w,
                  .patches = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, cells * patch_stride(w)),
                  .products = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, cells * panel_width(w)),
                  .halfway = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32,
                                     (int64_t)MAX_PATCH * MAX_PATCH * w->tile.lanes),
                  .weights = winograd_weights(g, stage->operands[1], w)};
    Size patches = loops_total(&w->patches);
    Size panels = size_div(w->column->limit, size_of(panel_width(w)));
    Loops items = {0};
    Size panel_block = loops_add(g, &items, size_ceil_div(panels, size_of(w->block_panels)));
    Size patch_block = loops_add(g, &items, size_ceil_div(patches, size_of(block_rows(w))));
    Substitution item = {0};
    loops_unflatten(
        &items, k_items(k, loops_total(&items), cells * patch_stride(w) * w->block_panels), &item);
    c.first_patch = size_times(substitute_size(patch_block, &item), block_rows(w));
    c.patch_count = size_min(size_of(block_rows(w)), size_sub(patches, c.first_patch));
    transform_inputs(&c);
    if (!size_is(c.patch_count, block_rows(w))) {
        clear_spare_rows(&c);
    }
    Size first_panel = size_times(substitute_size(panel_block, &item), w->block_panels);
    Size panel = size_add(
        first_panel, k_loop(k, size_min(size_of(w->block_panels), size_sub(panels, first_panel)),
                            PF_UNROLL_NEVER));
    multiply(&c, panel);
    transform_outputs(&c, panel);
    kernel_launch(k, "winograd", &stage, 1);
}
