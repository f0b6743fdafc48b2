/* 3x3 convolutions of stride 1 by Winograd's minimal filtering, in one kernel.
 *
 * A patch of n x n inputs gives (n - 2) x (n - 2) outputs for n x n products, in place of nine for
 * each output. A work item transforms a block of patches, multiplies them with transformed weights,
 * and transforms the products back, all within the second-level cache.
 *
 * The transforms mix a patch's inputs, so each output gets the rounding errors of inputs outside
 * its own window. That is harmless only while all windows hold values of a like size. A patch where
 * they do not, as at the edge of a "no data" region, is left as it is and convolved directly. */
#include "codegen/cpu/winograd.h"

typedef struct Convolve {
    Kernel *k;
    const Stage *stage;
    const Winograd *w;
    Size first_patch, patch_count; /* of this item */
    WinogradBlock block;
    Buffer *halfway;   /* one patch, transformed one way only */
    Buffer *peaks;     /* [row][column]: the greatest magnitude in 3x1 inputs, as bits */
    Buffer *is_direct; /* [patch] */
} Convolve;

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

typedef struct Line {
    Ref values[MAX_PATCH];
} Line;

/* A row or column of a patch, from a term of `index`. */
static Line load_line(const Convolve *c, const Term *from, const Symbol *index, Lanes lanes) {
    Line line = {0};
    for (int i = 0; i < c->w->filtering->size; i++) {
        line.values[i] = emit(c->k, term_with(from, index, size_of(i)), lanes);
    }
    return line;
}

/* Multiplies `count` rows of the matrix with the line, and stores to `to`, a term of `index`. */
static void transform(const Convolve *c, const double matrix[][MAX_PATCH], int count, Line line,
                      const Term *to, const Symbol *index, Lanes lanes) {
    for (int i = 0; i < count; i++) {
        emit_store(c->k, term_with(to, index, size_of(i)),
                   weighted_sum(c->k, matrix[i], line.values, c->w->filtering->size), lanes);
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

/* The input at this row, column and channel of the patch; 0 where no output sees it. */
static const Term *input_at(const Convolve *c, Substitution point, const Size corner[2], Size row,
                            Size column, Size channel) {
    const Winograd *w = c->w;
    Size at[] = {size_add(corner[0], row), size_add(corner[1], column)};
    Size inside = size_of(1);
    substitution_add(&point, w->channel, channel);
    for (int d = 0; d < 2; d++) {
        substitution_add(&point, w->place[d], at[d]);
        substitution_add(&point, w->tap[d], size_of(0));
        inside = size_and(inside, size_lt(at[d], size_plus(w->place[d]->limit, 2)));
    }
    const Term *input = substitute(c->stage->operands[0], &point);
    return term_guard(inside, input, term_like(input, 0));
}

static const Term *patch_at(const Convolve *c, Size patch, Size row, Size column, Size channel) {
    Size position = size_add(size_times(row, c->w->filtering->size), column);
    return winograd_patch(c->k->g, c->w, &c->block, position, patch, channel);
}

static const Term *product_at(const Convolve *c, Size patch, Size row, Size column, Size within) {
    Size position = size_add(size_times(row, c->w->filtering->size), column);
    return winograd_product(c->k->g, c->w, &c->block, position, patch, within);
}

/* Opens a loop over vectors of channels, and returns the channel of each lane. */
static Size loop_over_channels(const Convolve *c, Lanes lanes) {
    Size vectors = size_div(c->w->channel->limit, size_of(lanes.count));
    return size_add(size_times(k_loop(c->k, vectors, PF_UNROLL_NEVER), lanes.count),
                    lane_index(lanes));
}

static Size peak_address(const Convolve *c, Size row, Size column) {
    return cell(row, MAX_PATCH, column, c->w->tile.lanes, size_of(0));
}

static void clear_peaks(const Convolve *c) {
    Kernel *k = c->k;
    int lanes = c->w->tile.lanes;
    Size cell =
        k_loop(k, size_of((int64_t)(c->w->filtering->size - 2) * MAX_PATCH), PF_UNROLL_FULLY);
    k_store(k, c->peaks, size_times(cell, lanes), k_splat(k, k_integer(k, PF_UINT32, 0), lanes));
    k_end(k);
}

/* Magnitudes are compared as bits, which puts infinity and NaN above all others. */
static void note_peaks(const Convolve *c, Line line, Size column, Ref channel_scale) {
    Kernel *k = c->k;
    int n = c->w->filtering->size;
    Ref bits[MAX_PATCH] = {0};
    for (int i = 0; i < n; i++) {
        bits[i] = k_binary(k, PF_OP_AND, k_convert(k, PF_OP_BITCAST, line.values[i], PF_UINT32),
                           k_integer(k, PF_UINT32, INT32_MAX));
    }
    for (int row = 0; row < n - 2; row++) {
        int pair = row | 1; /* two neighbouring windows share this pair of inputs */
        Ref peak = k_binary(k, PF_OP_MAX, k_binary(k, PF_OP_MAX, bits[pair], bits[pair + 1]),
                            bits[row & 1 ? row + 2 : row]);
        peak = k_binary(k, PF_OP_MUL, k_convert(k, PF_OP_BITCAST, peak, PF_FLOAT32), channel_scale);
        Size address = peak_address(c, size_of(row), column);
        k_store(k, c->peaks, address,
                k_binary(k, PF_OP_MAX, k_convert(k, PF_OP_BITCAST, peak, PF_UINT32),
                         k_load(k, c->peaks, address, c->w->tile.lanes)));
    }
}

/* Opens a loop over the patch's rows or columns of outputs, less those beyond the image. */
static Size loop_over_outputs(const Convolve *c, const Size corner[2], int d) {
    const Winograd *w = c->w;
    return k_loop(
        c->k, size_min(size_of(w->filtering->size - 2), size_sub(w->place[d]->limit, corner[d])),
        PF_UNROLL_NEVER);
}

/* Whether one output's window holds far larger values than another's, or any could overflow. */
static Ref is_uneven(const Convolve *c, const Size corner[2]) {
    Kernel *k = c->k;
    int depth = k_depth(k);
    int lanes = c->w->tile.lanes;
    Ref least = k_variable(k, k_integer(k, PF_UINT32, UINT32_MAX));
    Ref greatest = k_variable(k, k_integer(k, PF_UINT32, 0));
    Size row = loop_over_outputs(c, corner, 0);
    Size column = loop_over_outputs(c, corner, 1);
    Ref peak = k_load(k, c->peaks, peak_address(c, row, column), lanes);
    for (int i = 1; i < 3; i++) {
        peak = k_binary(k, PF_OP_MAX, peak,
                        k_load(k, c->peaks, peak_address(c, row, size_plus(column, i)), lanes));
    }
    peak = emit_fold_lanes(k, COMBINE_MAX, peak);
    k_set(k, least, k_binary(k, PF_OP_MIN, k_get(k, least), peak));
    k_set(k, greatest, k_binary(k, PF_OP_MAX, k_get(k, greatest), peak));
    k_end_until(k, depth);
    Ref limit = k_binary(k, PF_OP_MUL, k_convert(k, PF_OP_BITCAST, k_get(k, least), PF_FLOAT32),
                         k_real(k, PF_FLOAT32, WINOGRAD_MOST_SPREAD));
    limit = k_binary(k, PF_OP_MIN, limit, k_real(k, PF_FLOAT32, WINOGRAD_MOST_INPUT));
    return k_binary(k, PF_OP_LT, k_convert(k, PF_OP_BITCAST, limit, PF_UINT32), k_get(k, greatest));
}

static void transform_inputs(const Convolve *c) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    int n = w->filtering->size;
    Substitution point = {0};
    Size corner[2];
    Size patch = loop_over_patches(c, &point, corner);
    int in_patch = k_depth(k);
    clear_peaks(c);
    Lanes lanes = k_new_lanes(k, w->tile.lanes);
    Size channel = loop_over_channels(c, lanes);
    Ref scale = emit(k, term_load(k->g->terms, w->weights.channel_scales, channel), lanes);
    const Symbol *index = symbol_below(k->g->sizes, "index", size_of(n));
    Size along = size_of_atom(index);

    Size column = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    Line line = load_line(c, input_at(c, point, corner, along, column, channel), index, lanes);
    note_peaks(c, line, column, scale);
    transform(c, w->filtering->input, n, line, halfway_at(c, along, column, lanes), index, lanes);
    k_end(k);
    Size row = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    transform(c, w->filtering->input, n,
              load_line(c, halfway_at(c, row, along, lanes), index, lanes),
              patch_at(c, patch, row, along, channel), index, lanes);
    k_end_until(k, in_patch);

    Ref direct = is_uneven(c, corner);
    emit_store(k, term_load(k->g->terms, c->is_direct, patch), direct, SCALAR);
    k_if_true(k, direct);
    row = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    column = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    channel = loop_over_channels(c, lanes);
    emit_store(k, patch_at(c, patch, row, column, channel),
               emit(k, input_at(c, point, corner, row, column, channel), lanes), lanes);
    k_end_until(k, depth);
}

/* Rows beyond the item's patches are multiplied too, and stray bits there could be subnormals,
 * which are slow. */
static void clear_spare_rows(const Convolve *c) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    int n = w->filtering->size;
    Size row = size_add(
        c->patch_count,
        k_loop(k, size_sub(size_of(winograd_block_rows(w)), c->patch_count), PF_UNROLL_NEVER));
    Size position = k_loop(k, size_of((int64_t)n * n), PF_UNROLL_NEVER);
    Size channel =
        size_times(k_loop(k, size_div(w->channel->limit, size_of(w->tile.lanes)), PF_UNROLL_NEVER),
                   w->tile.lanes);
    k_store(k, c->block.patches, winograd_patch(k->g, w, &c->block, position, row, channel)->size,
            k_splat(k, k_real(k, PF_FLOAT32, 0), w->tile.lanes));
    k_end_until(k, depth);
}

static void if_direct(const Convolve *c, Size patch) {
    k_if_true(c->k, emit(c->k, term_load(c->k->g->terms, c->is_direct, patch), SCALAR));
}

/* Replaces the products of each direct patch with its outputs. */
static void convolve_directly(const Convolve *c, Size panel) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    TileShape shape = {w->filtering->size - 2, w->tile.vectors, w->tile.lanes};
    Size patch = k_loop(k, c->patch_count, PF_UNROLL_NEVER);
    if_direct(c, patch);
    Size row = k_loop(k, size_of(shape.rows), PF_UNROLL_NEVER);
    int in_row = k_depth(k);
    Tile tile = tile_begin(k, shape, PF_FLOAT32);
    Size down = k_loop(k, size_of(3), PF_UNROLL_NEVER);
    Size across = k_loop(k, size_of(3), PF_UNROLL_NEVER);
    Size channel = k_loop(k, w->channel->limit, PF_UNROLL_NEVER);
    const Term *scalars[MAX_PATCH];
    for (int i = 0; i < shape.rows; i++) {
        scalars[i] = patch_at(c, patch, size_add(row, down), size_plus(across, i), channel);
    }
    const Symbol *column = symbol_below(k->g->sizes, "column", size_of(winograd_panel_width(w)));
    Size address =
        size_add(winograd_plain_address(w, panel, channel, down, across), size_of_atom(column));
    tile_step(k, &tile, scalars, term_load(k->g->terms, w->weights.plain, address), column);
    k_end_until(k, in_row);
    for (int i = 0; i < shape.rows; i++) {
        for (int v = 0; v < shape.vectors; v++) {
            Size within = size_of((int64_t)v * shape.lanes);
            k_store(k, c->block.products, product_at(c, patch, row, size_of(i), within)->size,
                    k_get(k, tile.sums[i][v]));
        }
    }
    k_end_until(k, depth);
}

/* Leaves one vector of columns of the patch's outputs in `halfway`. */
static void gather_outputs(const Convolve *c, Size patch, Size within, Lanes lanes) {
    Kernel *k = c->k;
    const Filtering *filtering = c->w->filtering;
    int n = filtering->size;
    if_direct(c, patch);
    Size row = k_loop(k, size_of(n - 2), PF_UNROLL_NEVER);
    Size column = k_loop(k, size_of(n - 2), PF_UNROLL_NEVER);
    emit_store(k, halfway_at(c, row, column, lanes),
               emit(k, product_at(c, patch, row, column, within), lanes), lanes);
    k_end(k);
    k_end(k);
    k_else(k);
    const Symbol *index = symbol_below(k->g->sizes, "index", size_of(n));
    Size along = size_of_atom(index);
    column = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    transform(c, filtering->output, n - 2,
              load_line(c, product_at(c, patch, along, column, within), index, lanes),
              halfway_at(c, along, column, lanes), index, lanes);
    k_end(k);
    const Term *line = halfway_at(c, k_loop(k, size_of(n - 2), PF_UNROLL_NEVER), along, lanes);
    transform(c, filtering->output, n - 2, load_line(c, line, index, lanes), line, index, lanes);
    k_end(k);
    k_end(k);
}

static void store_outputs(const Convolve *c, Size panel) {
    Kernel *k = c->k;
    const Winograd *w = c->w;
    int depth = k_depth(k);
    Substitution point = {0};
    Size corner[2];
    Size patch = loop_over_patches(c, &point, corner);
    Lanes lanes = k_new_lanes(k, w->tile.lanes);
    Size within =
        size_add(size_times(k_loop(k, size_of(w->tile.vectors), PF_UNROLL_NEVER), lanes.count),
                 lane_index(lanes));
    gather_outputs(c, patch, within, lanes);
    Size offsets[2];
    for (int d = 0; d < 2; d++) {
        offsets[d] = loop_over_outputs(c, corner, d);
        substitution_add(&point, w->place[d], size_add(corner[d], offsets[d]));
    }
    substitution_add(&point, w->column,
                     size_add(size_times(panel, winograd_panel_width(w)), within));
    emit_stage_store(k, c->stage, &point, halfway_at(c, offsets[0], offsets[1], lanes), lanes);
    k_end_until(k, depth);
}

void cpu_schedule_winograd(Codegen *g, Stage *stage, const Winograd *w) {
    Kernel *k = kernel_new(g, 1, true);
    int64_t cells = winograd_block_rows(w) * w->filtering->size * w->filtering->size;
    Convolve c = {.k = k,
                  .stage = stage,
                  .w = w,
                  .block = winograd_block_new(k, w),
                  .halfway = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32,
                                     (int64_t)MAX_PATCH * MAX_PATCH * w->tile.lanes),
                  .peaks = k_array(k, PF_SPACE_PRIVATE, PF_UINT32,
                                   (int64_t)MAX_PATCH * MAX_PATCH * w->tile.lanes),
                  .is_direct = k_array(k, PF_SPACE_PRIVATE, PF_BOOL, winograd_block_rows(w))};
    Size patches = loops_total(&w->patches);
    Size panels = size_div(w->column->limit, size_of(winograd_panel_width(w)));
    Loops items = {0};
    Size panel_block = loops_add(g, &items, size_ceil_div(panels, size_of(w->block_panels)));
    Size patch_block =
        loops_add(g, &items, size_ceil_div(patches, size_of(winograd_block_rows(w))));
    Substitution item = {0};
    loops_unflatten(
        &items,
        k_items(k, loops_total(&items), cells * w->channel->limit.constant * w->block_panels),
        &item);
    c.first_patch = size_times(substitute_size(patch_block, &item), winograd_block_rows(w));
    c.patch_count = size_min(size_of(winograd_block_rows(w)), size_sub(patches, c.first_patch));
    transform_inputs(&c);
    if (!size_is(c.patch_count, winograd_block_rows(w))) {
        clear_spare_rows(&c);
    }
    Size first_panel = size_times(substitute_size(panel_block, &item), w->block_panels);
    Size panel = size_add(
        first_panel, k_loop(k, size_min(size_of(w->block_panels), size_sub(panels, first_panel)),
                            PF_UNROLL_NEVER));
    winograd_multiply(k, w, &c.block, panel);
    convolve_directly(&c, panel);
    store_outputs(&c, panel);
    kernel_launch(k, "winograd", &stage, 1);
}
