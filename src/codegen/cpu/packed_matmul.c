/* Products with a packed weight on a CPU.
 *
 * With few rows, or with a quantised input, each word goes straight into the multiply-adds or dot
 * instructions. With many rows of floats, a block of the weight is unpacked into the nearest cache,
 * where all the rows share it. */
#include "codegen/cpu/cpu.h"
#include "codegen/emit/packed_tile.h"

enum { MOST_STREAMING_ROWS = 4, BLOCK_DEPTH = 192, BLOCK_TILES = 32, LINE_WORDS = 16 };

/* A kernel whose items are strips of columns, one tile wide, within blocks of rows. */
typedef struct PackedStrips {
    PackedTile tile;
    DType dtype;
    int64_t width;
    Size strip;
    Size first_tile, tiles; /* of the block */
} PackedStrips;

static Size row_count(const PackedStrips *m) {
    return loops_total(&m->tile.product->rows);
}

static void begin_items(Codegen *g, PackedStrips *m, int64_t most_tiles) {
    PackedTile *tile = &m->tile;
    const PackedProduct *product = tile->product;
    tile->k = kernel_new(g, 1, true);
    tile->lanes = k_new_lanes(tile->k, cpu_lanes(g, m->dtype));
    m->width = (int64_t)tile->vectors * tile->lanes.count;
    const Size tiles = size_ceil_div(row_count(m), size_of(tile->rows));
    const Size blocks = size_ceil_div(tiles, size_of(most_tiles));
    const Size block_tiles = size_ceil_div(tiles, size_max(blocks, size_of(1)));
    Loops items = product->batch;
    const Size block = loops_add(g, &items, blocks);
    const Size strip =
        loops_add(g, &items, size_ceil_div(product->column->limit, size_of(m->width)));
    const int64_t cost =
        size_guess(block_tiles) * tile->rows * m->width * product->depth->limit.constant;
    loops_unflatten(&items, k_items(tile->k, loops_total(&items), cost), &tile->point);
    m->strip = substitute_size(strip, &tile->point);
    m->first_tile = size_mul(substitute_size(block, &tile->point), block_tiles);
    m->tiles = size_min(block_tiles, size_sub(tiles, m->first_tile));
    tile->first_column = size_times(m->strip, m->width);
}

/* Returns the tile's position in the block. */
static Size loop_over_tiles(PackedStrips *m) {
    const Size position = k_loop(m->tile.k, m->tiles, PF_UNROLL_NEVER);
    m->tile.first_row = size_times(size_add(m->first_tile, position), m->tile.rows);
    return position;
}

/* `sums` holds the tile, row after row from `offset`. */
static void finish_tile(const PackedStrips *m, Buffer *sums, Size offset) {
    const PackedTile *tile = &m->tile;
    Kernel *k = tile->k;
    const PackedProduct *product = tile->product;
    const Size rows = size_min(size_of(tile->rows), size_sub(row_count(m), tile->first_row));
    const Size row = k_loop(k, rows, PF_UNROLL_NEVER);
    Substitution at = tile->point;
    loops_unflatten(&product->rows, k_narrow(k, size_add(tile->first_row, row), row_count(m)), &at);
    const Size place = size_add(size_add(offset, size_times(row, m->width)),
                                size_sub(size_of_atom(product->column), tile->first_column));
    const int64_t columns = product->column->limit.constant;
    const int64_t unit = columns % tile->lanes.count ? 1 : tile->lanes.count;
    const Size left = size_sub(size_of(columns / unit), size_times(m->strip, m->width / unit));
    cpu_store_run(k, &product->stage, &at, term_load(k->g->terms, sums, place), product->column,
                  tile->first_column, size_times(size_min(size_of(m->width / unit), left), unit),
                  tile->lanes.count);
    k_end(k);
}

static void schedule_streaming(Codegen *g, PackedStrips *m, int64_t group) {
    const PackedTile *tile = &m->tile;
    begin_items(g, m, BLOCK_TILES);
    Kernel *k = tile->k;
    loop_over_tiles(m);
    const PackedSums sums = packed_sums_new(tile, m->dtype);
    const Size groups = size_of(tile->product->depth->limit.constant / group);
    packed_tile_add(tile, &sums, size_times(k_loop(k, groups, PF_UNROLL_NEVER), group), group);
    k_end(k);
    Buffer *array = k_array(k, PF_SPACE_PRIVATE, m->dtype, tile->rows * m->width);
    for (int i = 0; i < tile->rows * tile->vectors; i++) {
        k_store(k, array, size_of((int64_t)i * tile->lanes.count),
                k_get(k, sums.items[i / tile->vectors][i % tile->vectors]));
    }
    finish_tile(m, array, size_of(0));
}

static void unpack_block(const PackedStrips *m, Size start, Size length, Buffer *block) {
    const PackedTile *tile = &m->tile;
    Kernel *k = tile->k;
    const PackedWeight *weight = tile->product->weight;
    const int per_word = codes_per_word(weight);
    const Size word = k_loop(k, size_div(length, size_of(per_word)), PF_UNROLL_NEVER);
    const Size vector = k_loop(k, size_of(tile->vectors), PF_UNROLL_NEVER);
    const Size first = size_times(word, per_word);
    packed_tile_prefetch(tile, vector, size_add(start, first), 1);
    Ref values[8];
    for (int slot = 0; slot < per_word; slot++) {
        const PackedPlace at =
            packed_tile_place(tile, vector, size_plus(size_add(start, first), slot));
        values[slot] = emit(k, packed_value(k->g, weight, &at, m->dtype), tile->lanes);
    }
    for (int slot = 0; slot < per_word; slot++) {
        const Size line = size_times(size_plus(first, slot), m->width);
        k_store(k, block, size_add(line, size_times(vector, tile->lanes.count)), values[slot]);
    }
    k_end(k);
    k_end(k);
}

/* Each tile fetches its share of the block that is unpacked next: the strip's next part, or the
 * next strip's first. */
static void prefetch_next_block(const PackedStrips *m, Size end, int64_t length, Size position) {
    PackedTile next = m->tile;
    Kernel *k = next.k;
    const PackedWeight *weight = next.product->weight;
    const Size is_last = size_eq(end, next.product->depth->limit);
    const Size share = size_ceil_div(size_of(length / codes_per_word(weight)), m->tiles);
    const Size word = size_add(size_mul(position, share), k_loop(k, share, PF_UNROLL_NEVER));
    next.first_column = size_times(size_add(m->strip, is_last), m->width);
    next.lanes = SCALAR;
    for (int64_t column = 0; column < m->width; column += LINE_WORDS) {
        PackedPlace at =
            packed_tile_place(&next, size_of(column), size_select(is_last, size_of(0), end));
        at.word = size_add(at.word, word);
        k_prefetch(k, weight->words, packed_word(k->g, weight, &at)->size, LINE_WORDS, false);
    }
    k_end(k);
}

static void multiply_block(const PackedStrips *m, Size start, Size length, Buffer *block,
                           Tile *sums) {
    enum { UNROLLING = 4 };
    const PackedTile *tile = &m->tile;
    Kernel *k = tile->k;
    const Symbol *column = symbol_below(k->g->sizes, "column", size_of(m->width));
    const Size first =
        size_times(k_loop(k, size_div(length, size_of(UNROLLING)), PF_UNROLL_HOT), UNROLLING);
    for (int step = 0; step < UNROLLING; step++) {
        const Size line = size_plus(first, step);
        const Term *scalars[MAX_TILE_ROWS];
        for (int r = 0; r < tile->rows; r++) {
            scalars[r] = packed_tile_row(tile, tile->product->input, r, size_add(start, line));
        }
        const Size place = size_add(size_times(line, m->width), size_of_atom(column));
        tile_step(k, sums, scalars, term_load(k->g->terms, block, place), column);
    }
    k_end(k);
}

static void schedule_blocked(Codegen *g, PackedStrips *m) {
    const int64_t depth = m->tile.product->depth->limit.constant;
    const int most = knob_number(g, "depth", BLOCK_DEPTH, BLOCK_DEPTH / 4, 4 * BLOCK_DEPTH);
    const int64_t eights = ceil_div(depth / 8, ceil_div(depth, most)),
                  parts = ceil_div(depth / 8, eights);
    const int block_tiles = knob_number(g, "tiles", BLOCK_TILES, BLOCK_TILES / 4, 2 * BLOCK_TILES);
    begin_items(g, m, block_tiles);
    Kernel *k = m->tile.k;
    const TileShape shape = {m->tile.rows, m->tile.vectors, m->tile.lanes.count};
    Buffer *block = k_array(k, PF_SPACE_PRIVATE, m->dtype, 8 * eights * m->width);
    Buffer *kept = k_array(k, PF_SPACE_PRIVATE, m->dtype, m->width * shape.rows * block_tiles);
    const Size part = k_loop(k, size_of(parts), PF_UNROLL_NEVER);
    const Size start = size_times(part, 8 * eights);
    const Size length = size_times(
        size_min(size_of(eights), size_sub(size_of(depth / 8), size_times(part, eights))), 8);
    unpack_block(m, start, length, block);
    const Size position = loop_over_tiles(m), offset = size_times(position, shape.rows * m->width);
    prefetch_next_block(m, size_add(start, length), 8 * eights, position);
    k_if(k, size_eq(part, size_of(parts - 1)));
    cpu_prefetch_results(k, &m->tile.product->stage,
                         &(TileExtent){m->tile.point, m->tile.product->rows,
                                       m->tile.product->column, m->tile.first_row,
                                       size_of(shape.rows), m->tile.first_column, m->width});
    k_end(k);
    Tile sums = tile_begin(k, shape, m->dtype);
    multiply_block(m, start, length, block, &sums);
    k_if(k, size_lt(size_of(0), part));
    for (int i = 0; i < shape.rows * shape.vectors; i++) {
        const Ref sum = sums.sums[i / shape.vectors][i % shape.vectors];
        const Ref earlier =
            k_load(k, kept, size_plus(offset, (int64_t)i * shape.lanes), shape.lanes);
        k_set(k, sum, k_binary(k, PF_OP_ADD, k_get(k, sum), earlier));
    }
    k_end(k);
    tile_store(k, &sums, kept, offset);
    k_if(k, size_eq(part, size_of(parts - 1)));
    finish_tile(m, kept, offset);
}

/* As many rows as fit, or fewer if that wastes less on the last tile. */
static void shape_tile(PackedStrips *m, int most_rows, int vectors) {
    const int64_t rows = size_guess(row_count(m)) > 1 ? size_guess(row_count(m)) : 1;
    const bool is_exact = size_is_constant(row_count(m)) || rows < most_rows;
    m->tile.rows = (int)(is_exact ? ceil_div(rows, ceil_div(rows, most_rows)) : most_rows);
    m->tile.vectors = vectors;
}

static void shape_blocked_tile(Codegen *g, PackedStrips *m) {
    const int lanes = cpu_lanes(g, m->dtype);
    const int64_t rows = size_guess(row_count(m)),
                  columns = m->tile.product->column->limit.constant;
    Knob knob = knob_new(g, "tile");
    for (int vectors = 2; vectors <= MOST_PACKED_VECTORS; vectors++) {
        /* Each row takes an address register. */
        const int most_rows = tile_most_rows(g, vectors) < 8 ? tile_most_rows(g, vectors) : 8;
        shape_tile(m, most_rows, vectors);
        const int64_t tiles =
            ceil_div(rows, m->tile.rows) * ceil_div(columns, (int64_t)vectors * lanes);
        knob_offer(&knob, tile_cycles((TileShape){m->tile.rows, vectors, lanes}) * (double)tiles,
                   (Option){{m->tile.rows, vectors}});
    }
    const Option picked = knob_choose(&knob);
    m->tile.rows = picked.n[0];
    m->tile.vectors = picked.n[1];
}

bool cpu_schedule_packed(Codegen *g, Stage *stage) {
    PackedProduct product;
    if (!find_packed_product(g, stage, &product)) {
        return false;
    }
    PackedStrips m = {{.product = &product}, stage_result_dtype(stage)};
    const int64_t rows = size_guess(row_count(&m));
    const int panel_vectors = PACKED_PANEL / cpu_lanes(g, m.dtype);
    const int narrow = rows == 1 && panel_vectors <= MOST_PACKED_VECTORS ? panel_vectors : 2;
    if (product.quantised.codes) {
        Stage *stages[2];
        m.tile.words = input_as_words(g, &product, stages);
        for (int i = 0; i < COUNT_OF(stages); i++) {
            cpu_schedule_alone(g, stages[i]);
        }
        /* Several groups need a second set of accumulators, and a zero point needs one more row. */
        const int sets = product.quantised.group < product.depth->limit.constant ? 2 : 1;
        shape_tile(&m, (tile_most_rows(g, 2) - 2) / sets, narrow);
        schedule_streaming(g, &m, product.quantised.group);
    } else if (rows <= MOST_STREAMING_ROWS) {
        shape_tile(&m, tile_most_rows(g, 2) / 2, narrow);
        schedule_streaming(g, &m, product.weight->group);
    } else {
        shape_blocked_tile(g, &m);
        schedule_blocked(g, &m);
    }
    kernel_launch(m.tile.k, "packed_matmul", &stage, 1);
    return true;
}
