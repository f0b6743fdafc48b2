/* Products with a packed weight on a GPU.
 *
 * Many rows of floats go through the tiles of matmul.c, which unpack the weight as they load it.
 * This kernel serves few rows, and quantised inputs. Each thread reads 16 bytes of a panel's line
 * at a time, for four columns. The threads that are left over share the depth, or with many rows
 * take rows of their own. */
#include "codegen/emit/packed_tile.h"
#include "codegen/gpu/gpu.h"

enum { LANES = 4, FEW_ROWS = 4, THREAD_ROWS = 8, SHARED_PIECE = 32 };

/* A group's threads, from the fastest axis to the slowest. */
typedef struct PackedThreads {
    int across, down, deep;
} PackedThreads;

static PackedThreads spread_threads(Codegen *g, const PackedProduct *product, int tile_rows) {
    const int threads = gpu_group_size(g);
    const int64_t columns = product->column->limit.constant;
    const int64_t tiles = ceil_div(size_guess(loops_total(&product->rows)), tile_rows);
    const int64_t panels =
        size_guess(loops_total(&product->batch)) * ceil_div(columns, PACKED_PANEL);
    /* Half a line is still a whole transfer from memory, and keeps twice as many units busy. */
    const int width = tiles > 1 ? 2 * PACKED_PANEL
                      : knob_flag(g, "half_panels", panels < g->device->compute_units)
                          ? PACKED_PANEL / 2
                          : PACKED_PANEL;
    PackedThreads spread = {power_of_two_from(width / LANES, threads)};
    spread.down = power_of_two_from(tiles, threads / spread.across);
    const int others = spread.across * spread.down;
    const int64_t pieces = ceil_div(product->depth->limit.constant, SHARED_PIECE);
    const int64_t in_a_wave = g->device->wave_size / others;
    spread.deep = power_of_two_from(pieces > in_a_wave ? pieces : in_a_wave, threads / others);
    return spread;
}

static int64_t piece_length(int64_t group, int sharers) {
    int64_t length = sharers > 1 && group > SHARED_PIECE ? SHARED_PIECE : group;
    while (group % length) {
        length /= 2;
    }
    return length;
}

static void store_row(const PackedTile *tile, int row, Ref sums) {
    Kernel *k = tile->k;
    const PackedProduct *product = tile->product;
    const int depth = k_depth(k);
    const Size rows = loops_total(&product->rows), position = size_plus(tile->first_row, row);
    k_if(k, size_lt(position, rows));
    Substitution at = tile->point;
    loops_unflatten(&product->rows, k_narrow(k, position, rows), &at);
    const Lanes lanes = k_new_lanes(k, dividing_lanes(&(Loops){1, {product->column}}, LANES));
    for (int first = 0; first < LANES; first += lanes.count) {
        const Size column = size_plus(tile->first_column, first);
        k_if(k, size_lt(column, product->column->limit));
        Substitution point = at;
        substitution_add(&point, product->column, size_add(column, lane_index(lanes)));
        const Ref part = k_extract(k, sums, first, lanes.count);
        emit_stage_store(k, &product->stage, &point, as_term(k, part, lanes), lanes);
        k_end(k);
    }
    k_end_until(k, depth);
}

static void launch_product(Codegen *g, PackedTile *tile, PackedThreads spread, int64_t piece,
                           Stage *stage) {
    const PackedProduct *product = tile->product;
    Kernel *k = tile->k = kernel_new(g, spread.across * spread.down * spread.deep, false);
    const Size thread = k_local_id(k);
    const Team team = {thread, spread.deep, spread.across * spread.down};
    const Size tiles = size_ceil_div(loops_total(&product->rows), size_of(tile->rows));
    const Size vectors = size_ceil_div(product->column->limit, size_of(LANES));
    Loops groups = product->batch;
    const Size strip = loops_add(g, &groups, size_ceil_div(vectors, size_of(spread.across)));
    const Size block = loops_add(g, &groups, size_ceil_div(tiles, size_of(spread.down)));
    loops_unflatten(&groups, k_group_id(k, loops_total(&groups)), &tile->point);
    const Size vector = size_add(size_times(substitute_size(strip, &tile->point), spread.across),
                                 team_member((Team){thread, spread.across, 1}));
    const Size own_tile = size_add(size_times(substitute_size(block, &tile->point), spread.down),
                                   team_member((Team){thread, spread.down, spread.across}));
    tile->lanes = k_new_lanes(k, LANES);
    tile->first_column = size_times(vector, LANES);
    tile->first_row = size_times(own_tile, tile->rows);

    const PackedSums sums = packed_sums_new(tile, product->input->dtype);
    const Size pieces = size_of(product->depth->limit.constant / piece);
    const Size own = k_loop_between(k, team_member(team), pieces, size_of(team.size), pieces);
    packed_tile_add(tile, &sums, size_times(own, piece), piece);
    k_end(k);
    for (int r = 0; r < tile->rows; r++) {
        const Ref total = team_combine(k, team, COMBINE_SUM, k_get(k, sums.items[r][0]));
        k_if(k, size_eq(team_member(team), size_of(0)));
        store_row(tile, r, total);
        k_end(k);
    }
    kernel_launch(k, "packed_matmul", &stage, 1);
}

static bool suits_tiles(Codegen *g, const Stage *stage, const PackedProduct *product) {
    return !product->quantised.codes && size_guess(loops_total(&product->rows)) > FEW_ROWS &&
           gpu_tiles_contraction(g, stage);
}

/* The unpacked weight is cast to the dtype that the program gave it, so that a half type can use
 * the matrix units. */
static void schedule_in_tiles(Codegen *g, const Stage *stage, int side) {
    Stage *unpacking = stage_copy(g, stage);
    const Term *load = stage->operands[side];
    unpacking->operands[side] = term_cast(packed_element(g, load), load->buffer->plan.dtype);
    gpu_schedule_contraction(g, unpacking);
}

bool gpu_schedule_packed(Codegen *g, Stage *stage) {
    PackedProduct product;
    if (!find_packed_product(g, stage, &product)) {
        return false;
    }
    if (suits_tiles(g, stage, &product)) {
        schedule_in_tiles(g, stage, product.side);
        return true;
    }
    const int64_t rows = size_guess(loops_total(&product.rows));
    const int most_rows =
        (product.quantised.codes ? THREAD_ROWS : FEW_ROWS) >> gpu_tile_reduction(g);
    PackedTile tile = {.product = &product, .vectors = 1};
    tile.rows = (int)(rows < most_rows ? rows : most_rows);
    tile.rows = tile.rows > 1 ? tile.rows : 1;
    const PackedThreads spread = spread_threads(g, &product, tile.rows);
    const int64_t piece = piece_length(
        product.quantised.codes ? product.quantised.group : product.weight->group, spread.deep);
    if (product.quantised.codes) {
        Stage *stages[2];
        product.quantised.group = piece;
        tile.words = input_as_words(g, &product, stages);
        gpu_schedule_map(g, stages[0]);
        gpu_schedule_reduction(g, stages[1]);
    }
    launch_product(g, &tile, spread, piece, stage);
    return true;
}
