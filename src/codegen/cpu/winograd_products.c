/* The products in Winograd's method: for each position in a patch, a matmul of the block's patches
 * with a panel of transformed weights.
 *
 * Transformed weights are up to four times as large as plain ones. With few patches, reading them
 * takes longer than using them, so the kernel reads plain ones and transforms them itself. */
#include "codegen/cpu/winograd.h"

enum { TAPS = 3 };

/* A little longer than the channels, so that rows do not compete for cache lines. */
static int64_t patch_stride(const Winograd *w) {
    return w->channel->limit.constant + w->tile.lanes;
}

static int64_t position_count(const Winograd *w) {
    return (int64_t)w->filtering->size * w->filtering->size;
}

/* Element `inner` of row `outer`. */
static Size nested(Size outer, int64_t length, Size inner) {
    return size_add(size_times(outer, length), inner);
}

WinogradBlock winograd_block_new(Kernel *k, const Winograd *w) {
    const int64_t rows = position_count(w) * winograd_block_rows(w);
    Buffer *patches = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, rows * patch_stride(w));
    return (WinogradBlock){
        patches, k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, rows * winograd_panel_width(w))};
}

const Term *winograd_patch(Codegen *g, const Winograd *w, const WinogradBlock *block, Size position,
                           Size patch, Size channel) {
    const Size row = nested(position, winograd_block_rows(w), patch);
    return term_load(g->terms, block->patches, nested(row, patch_stride(w), channel));
}

const Term *winograd_product(Codegen *g, const Winograd *w, const WinogradBlock *block,
                             Size position, Size patch, Size column) {
    const Size row = nested(position, winograd_block_rows(w), patch);
    return term_load(g->terms, block->products, nested(row, winograd_panel_width(w), column));
}

Size winograd_plain_address(const Winograd *w, Size panel, Size channel, Size down, Size across) {
    const Size window = nested(panel, w->channel->limit.constant, channel);
    return size_times(nested(nested(window, TAPS, down), TAPS, across), winograd_panel_width(w));
}

typedef struct PatchPlace {
    Size position, patch, channel;
} PatchPlace;

/* One step of the tile whose first patch is at `at`, with row number `row` of the weights. */
static void add_products(Kernel *k, const Winograd *w, const WinogradBlock *block, Tile *tile,
                         PatchPlace at, Buffer *weights, Size row) {
    const Term *scalars[MAX_TILE_ROWS];
    for (int r = 0; r < w->tile.rows; r++) {
        scalars[r] =
            winograd_patch(k->g, w, block, at.position, size_plus(at.patch, r), at.channel);
    }
    const int64_t width = winograd_panel_width(w);
    const Symbol *column = symbol_below(k->g->sizes, "column", size_of(width));
    tile_step(k, tile, scalars,
              term_load(k->g->terms, weights, nested(row, width, size_of_atom(column))), column);
}

static void multiply_transformed(Kernel *k, const Winograd *w, const WinogradBlock *block,
                                 Size panel) {
    const int64_t channels = w->channel->limit.constant, width = winograd_panel_width(w);
    const Size position = k_loop(k, size_of(position_count(w)), PF_UNROLL_NEVER);
    const Size tile_number = k_loop(k, size_of(w->block_tiles), PF_UNROLL_NEVER);
    const Size first = size_times(tile_number, w->tile.rows);
    const Size matrix = nested(panel, position_count(w), position);
    Tile tile = tile_begin(k, w->tile, PF_FLOAT32);
    const Size channel = k_loop(k, size_of(channels), PF_UNROLL_HOT);
    add_products(k, w, block, &tile, (PatchPlace){position, first, channel}, w->weights.transformed,
                 nested(matrix, channels, channel));
    const int64_t share = ceil_div(width, w->block_tiles);
    const Size ahead = size_times(nested(tile_number, channels, channel), share);
    k_prefetch(k, w->weights.transformed, nested(size_plus(matrix, 1), channels * width, ahead),
               share, false);
    k_end(k);
    tile_store(k, &tile, block->products,
               winograd_product(k->g, w, block, position, first, size_of(0))->size);
}

/* A row of the weights' matrix evaluates the taps, as a polynomial, at one point, and scales the
 * result. The last row is for infinity: it takes the last tap, as evaluating them backwards at 0
 * does. */
static double point_of(const Filtering *filtering, int row) {
    return row == filtering->size - 1 ? 0 : filtering->weight[row][1] / filtering->weight[row][0];
}

static double scale_of(const Filtering *filtering, int row) {
    return filtering->weight[row][row == filtering->size - 1 ? TAPS - 1 : 0];
}

/* The same for a row that is known only as the kernel runs. */
static Ref look_up(Kernel *k, const Filtering *filtering, Size row,
                   double (*entry)(const Filtering *, int)) {
    Ref found = k_real(k, PF_FLOAT32, entry(filtering, 0));
    for (int i = 1; i < filtering->size; i++) {
        found = k_select(k, k_condition(k, size_eq(row, size_of(i))),
                         k_real(k, PF_FLOAT32, entry(filtering, i)), found);
    }
    return found;
}

static Ref evaluate(Kernel *k, const Ref taps[TAPS], Ref point) {
    return k_fma(k, k_fma(k, taps[2], point, taps[1]), point, taps[0]);
}

/* Fills `to`, [position in the row][channel][column], with one row of the transformed windows that
 * start at `first`. They are not yet scaled. */
static void transform_windows(Kernel *k, const Winograd *w, Size first, Size row,
                              const Buffer *to) {
    const int n = w->filtering->size, lanes = w->tile.lanes;
    const int64_t width = winograd_panel_width(w);
    const Ref point = look_up(k, w->filtering, row, point_of);
    const Size backwards = size_eq(row, size_of(n - 1));
    const Size channel = k_loop(k, size_of(w->chunk_channels), PF_UNROLL_NEVER);
    const Size column = size_times(k_loop(k, size_of(w->tile.vectors), PF_UNROLL_NEVER), lanes);
    Ref mixed[TAPS];
    for (int across = 0; across < TAPS; across++) {
        Ref taps[TAPS];
        for (int down = 0; down < TAPS; down++) {
            const Size line = size_plus(size_times(backwards, TAPS - 1 - 2 * down), down);
            const Size tap = nested(nested(channel, TAPS, line), TAPS, size_of(across));
            taps[down] =
                k_load(k, w->weights.plain, size_add(first, nested(tap, width, column)), lanes);
        }
        mixed[across] = evaluate(k, taps, point);
    }
    for (int i = 0; i < n; i++) {
        const Ref value =
            i == 0       ? mixed[0]
            : i == n - 1 ? mixed[TAPS - 1]
                         : evaluate(k, mixed, k_real(k, PF_FLOAT32, point_of(w->filtering, i)));
        k_store(k, to, nested(size_plus(channel, i * w->chunk_channels), width, column), value);
    }
    k_end(k);
    k_end(k);
}

static void clear_products(Kernel *k, const WinogradBlock *block, int lanes) {
    const Size vectors = size_div(block->products->plan.count, size_of(lanes));
    k_store(k, block->products, size_times(k_loop(k, vectors, PF_UNROLL_NEVER), lanes),
            k_splat(k, k_real(k, PF_FLOAT32, 0), lanes));
    k_end(k);
}

/* A chunk of the channels at a time, so that its weights stay in the first-level cache. */
static void multiply_plain(Kernel *k, const Winograd *w, const WinogradBlock *block, Size panel) {
    const int n = w->filtering->size, lanes = w->tile.lanes;
    const int64_t length = w->chunk_channels, width = winograd_panel_width(w);
    const Size zero = size_of(0);
    Buffer *weights = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, n * length * width);
    clear_products(k, block, lanes);
    const Size chunks = size_div(w->channel->limit, size_of(length));
    const Size first_channel = size_times(k_loop(k, chunks, PF_UNROLL_NEVER), length);
    const Size windows = winograd_plain_address(w, panel, first_channel, zero, zero);
    const Size row = k_loop(k, size_of(n), PF_UNROLL_NEVER);
    transform_windows(k, w, windows, row, weights);

    const Size across = k_loop(k, size_of(n), PF_UNROLL_NEVER), position = nested(row, n, across);
    const Ref scale = k_binary(k, PF_OP_MUL, look_up(k, w->filtering, row, scale_of),
                               look_up(k, w->filtering, across, scale_of));
    const Size tile_number = k_loop(k, size_of(w->block_tiles), PF_UNROLL_NEVER);
    const Size first = size_times(tile_number, w->tile.rows);
    Tile tile = tile_begin(k, w->tile, PF_FLOAT32);
    const Size step = k_loop(k, size_of(length), PF_UNROLL_HOT);
    add_products(k, w, block, &tile, (PatchPlace){position, first, size_add(first_channel, step)},
                 weights, nested(across, length, step));
    /* Each pass over this chunk fetches its share of the next. */
    const int64_t share = ceil_div(width * TAPS * TAPS, position_count(w) * w->block_tiles);
    const Size done = nested(nested(position, w->block_tiles, tile_number), length, step);
    k_prefetch(k, w->weights.plain,
               nested(done, share, size_plus(windows, length * width * TAPS * TAPS)), share, false);
    k_end(k);
    const Size start = winograd_product(k->g, w, block, position, first, zero)->size;
    for (int i = 0; i < w->tile.rows * w->tile.vectors; i++) {
        const Size place = size_plus(start, (int64_t)i * lanes);
        const Ref sum = k_get(k, tile.sums[i / w->tile.vectors][i % w->tile.vectors]);
        k_store(k, block->products, place,
                k_fma(k, sum, scale, k_load(k, block->products, place, lanes)));
    }
}

void winograd_multiply(Kernel *k, const Winograd *w, const WinogradBlock *block, Size panel) {
    const int depth = k_depth(k);
    (w->transforms_weights ? multiply_plain : multiply_transformed)(k, w, block, panel);
    k_end_until(k, depth);
}
