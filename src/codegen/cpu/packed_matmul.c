/* Products with a packed weight on a CPU.
 *
 * With few rows the weight streams through once, and each word is unpacked straight into the
 * multiply-adds. With many, a block of it is unpacked into the nearest cache, where all the rows
 * share it. Quantised inputs meet the codes themselves, in dot instructions. */
#include "codegen/cpu/cpu.h"
#include "codegen/stages/quantised.h"

enum {
    MOST_STREAMING_ROWS = 4,
    BLOCK_DEPTH = 192,
    BLOCK_TILES = 32,
    PREFETCH_WORDS = 512 /* ahead of the word in use */
};

typedef struct PackedMatmul {
    Kernel *k;
    PackedProduct product;
    DType dtype;
    TileShape tile;
    int64_t width;      /* of a strip: the columns of one tile */
    Substitution point; /* the batch */
    Size strip;
    Size first_tile, tiles; /* of this item's block of rows */
} PackedMatmul;

static Size row_count(const PackedMatmul *m) {
    return loops_total(&m->product.rows);
}

/* Starts a kernel whose items are strips of columns and blocks of at most so many tiles of rows. */
static void begin_items(Codegen *g, PackedMatmul *m, int64_t most_tiles) {
    const PackedProduct *product = &m->product;
    m->k = kernel_new(g, 1, true);
    m->width = (int64_t)m->tile.vectors * m->tile.lanes;
    const Size tiles = size_ceil_div(row_count(m), size_of(m->tile.rows));
    const Size blocks = size_ceil_div(tiles, size_of(most_tiles));
    const Size block_tiles = size_ceil_div(tiles, size_max(blocks, size_of(1)));
    Loops items = product->batch;
    const Size block = loops_add(g, &items, blocks);
    const Size strip =
        loops_add(g, &items, size_ceil_div(product->column->limit, size_of(m->width)));
    const int64_t cost =
        size_guess(block_tiles) * m->tile.rows * m->tile.vectors * product->depth->limit.constant;
    loops_unflatten(&items, k_items(m->k, loops_total(&items), cost), &m->point);
    m->strip = substitute_size(strip, &m->point);
    m->first_tile = size_mul(substitute_size(block, &m->point), block_tiles);
    m->tiles = size_min(block_tiles, size_sub(tiles, m->first_tile));
}

/* Past the last row a tile repeats it. */
static const Term *at_row(const PackedMatmul *m, const Term *term, Size tile, int row, Size depth) {
    Substitution at = m->point;
    const Size position = size_plus(size_times(size_add(m->first_tile, tile), m->tile.rows), row);
    loops_unflatten(&m->product.rows, size_min(position, size_plus(row_count(m), -1)), &at);
    substitution_add(&at, m->product.depth, depth);
    return substitute(term, &at);
}

/* For vector number `vector` of the strip. Past the last panel a strip repeats it. */
static PackedPlace place_of(const PackedMatmul *m, Size vector, Lanes lanes, Size depth) {
    const PackedProduct *product = &m->product;
    const Size column =
        size_add(size_add(size_times(m->strip, m->width), size_times(vector, lanes.count)),
                 lane_index(lanes));
    PackedPlace at = packed_place(product->weight, column, depth);
    const int64_t last = ceil_div(product->column->limit.constant, PACKED_PANEL) - 1;
    at.panel = size_add(size_min(at.panel, size_of(last)),
                        substitute_size(product->first_panel, &m->point));
    return at;
}

/* `sums` holds the tile, row after row from `offset`. */
static void finish_tile(const PackedMatmul *m, Size tile, Buffer *sums, Size offset) {
    Kernel *k = m->k;
    const PackedProduct *product = &m->product;
    const Size first = size_times(size_add(m->first_tile, tile), m->tile.rows);
    const Size row =
        k_loop(k, size_min(size_of(m->tile.rows), size_sub(row_count(m), first)), PF_UNROLL_NEVER);
    Substitution at = m->point;
    loops_unflatten(&product->rows, k_narrow(k, size_add(first, row), row_count(m)), &at);
    const Size start = size_times(m->strip, m->width);
    const Size place = size_add(size_add(offset, size_times(row, m->width)),
                                size_sub(size_of_atom(product->column), start));
    const int64_t columns = product->column->limit.constant;
    const int64_t unit = columns % m->tile.lanes ? 1 : m->tile.lanes;
    const Size units =
        size_min(size_of(m->width / unit),
                 size_sub(size_of(columns / unit), size_times(m->strip, m->width / unit)));
    cpu_store_run(k, &product->stage, &at, term_load(k->g->terms, sums, place), product->column,
                  start, size_times(units, unit), m->tile.lanes);
    k_end(k);
}

static void finish_from_registers(const PackedMatmul *m, Size position, const Tile *tile) {
    Buffer *sums = k_array(m->k, PF_SPACE_PRIVATE, m->dtype, m->tile.rows * m->width);
    tile_store(m->k, tile, sums, size_of(0));
    finish_tile(m, position, sums, size_of(0));
}

static void prefetch_words(const PackedMatmul *m, Size vector, Size depth, int64_t count) {
    const PackedPlace at = place_of(m, size_times(vector, m->tile.lanes), SCALAR, depth);
    const Term *word = packed_word(m->k->g, m->product.weight, &at);
    k_prefetch(m->k, word->buffer, size_plus(word->size, PREFETCH_WORDS), count, true);
}

static Ref table_vector(const PackedMatmul *m, GroupTable table, int vector, Lanes lanes,
                        Size depth, DType dtype) {
    const PackedPlace at = place_of(m, size_of(vector), lanes, depth);
    return emit(m->k, packed_table(m->k->g, m->product.weight, table, &at, dtype), lanes);
}

static void add_product(Kernel *k, Ref sum, Ref a, Ref b) {
    k_set(k, sum, k_fma(k, a, b, k_get(k, sum)));
}

/* One or a few rows */

/* A single row has too few sums to keep the multipliers busy, so it takes turns between several. */
static int chain_count(const PackedMatmul *m) {
    return m->tile.rows == 1 && m->tile.vectors <= 2 ? 2 : 1;
}

static void stream_words(const PackedMatmul *m, Size tile, Size group_start, bool scale_later,
                         Tile *chains) {
    Kernel *k = m->k;
    const PackedWeight *weight = m->product.weight;
    const Lanes lanes = chains->lanes;
    const int per_word = codes_per_word(weight), step = per_word > 4 ? per_word : 4;
    const Size first = size_add(
        group_start, size_times(k_loop(k, size_of(weight->group / step), PF_UNROLL_HOT), step));
    for (int slot = 0; slot < step; slot++) {
        const Size depth = size_plus(first, slot);
        if (slot % per_word == 0) {
            prefetch_words(m, size_of(0), depth, m->width);
        }
        for (int v = 0; v < m->tile.vectors; v++) {
            const PackedPlace at = place_of(m, size_of(v), lanes, depth);
            const Ref vector = emit(
                k, (scale_later ? packed_steps : packed_value)(k->g, weight, &at, m->dtype), lanes);
            for (int r = 0; r < m->tile.rows; r++) {
                add_product(k, chains[slot % chain_count(m)].sums[r][v],
                            emit(k, at_row(m, m->product.input, tile, r, depth), SCALAR), vector);
            }
        }
    }
    k_end(k);
}

static void schedule_streaming(Codegen *g, PackedMatmul *m) {
    const PackedWeight *weight = m->product.weight;
    begin_items(g, m, BLOCK_TILES);
    Kernel *k = m->k;
    const Size tile = k_loop(k, m->tiles, PF_UNROLL_NEVER);
    const Tile total = tile_begin(k, m->tile, m->dtype);
    const Size start = size_times(
        k_loop(k, size_of(weight->order.depth / weight->group), PF_UNROLL_NEVER), weight->group);
    Tile chains[2];
    for (int c = 0; c < chain_count(m); c++) {
        chains[c] = tile_begin(k, m->tile, m->dtype);
    }
    stream_words(m, tile, start, scales_sums(weight), chains);
    const GroupTable scale = scales_sums(weight) ? weight->scale : (GroupTable){.uniform = 1};
    for (int v = 0; v < m->tile.vectors; v++) {
        const Ref factor = table_vector(m, scale, v, total.lanes, start, m->dtype);
        for (int r = 0; r < m->tile.rows; r++) {
            Ref sum = k_get(k, chains[0].sums[r][v]);
            if (chain_count(m) > 1) {
                sum = k_binary(k, PF_OP_ADD, sum, k_get(k, chains[1].sums[r][v]));
            }
            add_product(k, total.sums[r][v], sum, factor);
        }
    }
    k_end(k);
    finish_from_registers(m, tile, &total);
}

/* Many rows */

static void unpack_block(const PackedMatmul *m, Size start, Size length, Buffer *block) {
    Kernel *k = m->k;
    const PackedWeight *weight = m->product.weight;
    const int per_word = codes_per_word(weight);
    const Lanes lanes = k_new_lanes(k, m->tile.lanes);
    const Size word = k_loop(k, size_div(length, size_of(per_word)), PF_UNROLL_NEVER);
    const Size vector = k_loop(k, size_of(m->tile.vectors), PF_UNROLL_NEVER);
    const Size first = size_times(word, per_word);
    prefetch_words(m, vector, size_add(start, first), 1);
    Emission *emission = emission_new(k, lanes);
    Ref values[8];
    for (int slot = 0; slot < per_word; slot++) {
        const PackedPlace at = place_of(m, vector, lanes, size_plus(size_add(start, first), slot));
        values[slot] = emit_term(emission, packed_value(k->g, weight, &at, m->dtype));
    }
    for (int slot = 0; slot < per_word; slot++) {
        const Size line = size_times(size_plus(first, slot), m->width);
        k_store(k, block, size_add(line, size_times(vector, lanes.count)), values[slot]);
    }
    k_end(k);
    k_end(k);
}

static void multiply_block(const PackedMatmul *m, Size position, Size start, Size length,
                           Buffer *block, Tile *tile) {
    enum { UNROLLING = 4 };
    Kernel *k = m->k;
    const Symbol *column = symbol_below(k->g->sizes, "column", size_of(m->width));
    const Size first =
        size_times(k_loop(k, size_div(length, size_of(UNROLLING)), PF_UNROLL_HOT), UNROLLING);
    for (int step = 0; step < UNROLLING; step++) {
        const Size line = size_plus(first, step);
        const Term *scalars[MAX_TILE_ROWS];
        for (int r = 0; r < m->tile.rows; r++) {
            scalars[r] = at_row(m, m->product.input, position, r, size_add(start, line));
        }
        const Size place = size_add(size_times(line, m->width), size_of_atom(column));
        tile_step(k, tile, scalars, term_load(k->g->terms, block, place), column);
    }
    k_end(k);
}

static void schedule_blocked(Codegen *g, PackedMatmul *m) {
    const int64_t depth = m->product.depth->limit.constant;
    const int most = knob_number(g, "depth", BLOCK_DEPTH, BLOCK_DEPTH / 4, 4 * BLOCK_DEPTH);
    const int64_t step = 8 * ceil_div(depth / 8, ceil_div(depth, most));
    const int64_t steps = ceil_div(depth, step);
    const int block_tiles = knob_number(g, "tiles", BLOCK_TILES, BLOCK_TILES / 4, 2 * BLOCK_TILES);
    begin_items(g, m, block_tiles);
    Kernel *k = m->k;
    const int64_t tile_size = m->tile.rows * m->width;
    Buffer *block = k_array(k, PF_SPACE_PRIVATE, m->dtype, step * m->width);
    Buffer *sums = k_array(k, PF_SPACE_PRIVATE, m->dtype, block_tiles * tile_size);
    const Size part = k_loop(k, size_of(steps), PF_UNROLL_NEVER);
    const Size start = size_times(part, step);
    const Size length = size_times(
        size_min(size_of(step / 8), size_sub(size_of(depth / 8), size_times(part, step / 8))), 8);
    unpack_block(m, start, length, block);
    const Size position = k_loop(k, m->tiles, PF_UNROLL_NEVER);
    const Size offset = size_times(position, tile_size);
    Tile tile = tile_begin(k, m->tile, m->dtype);
    multiply_block(m, position, start, length, block, &tile);
    k_if(k, size_lt(size_of(0), part));
    for (int i = 0; i < m->tile.rows * m->tile.vectors; i++) {
        const Ref sum = tile.sums[i / m->tile.vectors][i % m->tile.vectors];
        const Ref earlier =
            k_load(k, sums, size_plus(offset, (int64_t)i * m->tile.lanes), m->tile.lanes);
        k_set(k, sum, k_binary(k, PF_OP_ADD, k_get(k, sum), earlier));
    }
    k_end(k);
    tile_store(k, &tile, sums, offset);
    k_if(k, size_eq(part, size_of(steps - 1)));
    finish_tile(m, position, sums, offset);
}

/* Quantised inputs. Over a group, with a and c as the codes, the sum of (a - a0) (c - c0) is
 * dot(a, c) - c0 sum(a) - a0 sum(c - c0). */

static void add_dot(Kernel *k, Ref sum, Ref codes, Ref input) {
    const int lanes = k_lanes(k, sum);
    input = k_splat(k, input, lanes);
    k_set(k, sum,
          k_instruction(k, (pf_instruction){PF_OP_BYTE_DOT, PF_INT32, lanes, 0, codes, input,
                                            k_get(k, sum)}));
}

/* Returns in `code_sums` the sum of each column's codes, if it is not NULL. */
static void dot_group(const PackedMatmul *m, const InputWords *input, Size tile, Size start,
                      const Tile *dots, const Tile *code_sums) {
    Kernel *k = m->k;
    const PackedWeight *weight = m->product.weight;
    const Size first = size_add(
        start, size_times(k_loop(k, size_of(m->product.quantised.group / 8), PF_UNROLL_HOT), 8));
    for (int half = 0; half < 2; half++) {
        const Size depth = size_plus(first, 4 * (int64_t)half);
        if (!half || weight->bits == 8) {
            prefetch_words(m, size_of(0), depth, m->width);
        }
        Ref codes[MAX_TILE_VECTORS];
        for (int v = 0; v < m->tile.vectors; v++) {
            const PackedPlace at = place_of(m, size_of(v), dots->lanes, depth);
            codes[v] = emit(k, packed_bytes(k->g, weight, &at), dots->lanes);
            if (code_sums) {
                add_dot(k, code_sums->sums[0][v], codes[v], k_integer(k, PF_INT32, 0x01010101));
            }
        }
        for (int r = 0; r < m->tile.rows; r++) {
            const Ref bytes = emit(k, at_row(m, input->word, tile, r, depth), SCALAR);
            for (int v = 0; v < m->tile.vectors; v++) {
                add_dot(k, dots->sums[r][v], codes[v], bytes);
            }
        }
    }
    k_end(k);
}

static void schedule_dots(Codegen *g, PackedMatmul *m, const InputWords *input) {
    const PackedWeight *weight = m->product.weight;
    const int64_t group = m->product.quantised.group;
    begin_items(g, m, BLOCK_TILES);
    Kernel *k = m->k;
    const Size tile = k_loop(k, m->tiles, PF_UNROLL_NEVER);
    const Tile total = tile_begin(k, m->tile, m->dtype);
    const Lanes lanes = total.lanes;
    const Size start =
        size_times(k_loop(k, size_of(weight->order.depth / group), PF_UNROLL_NEVER), group);
    const Tile dots = tile_begin(k, m->tile, PF_INT32);
    const Tile code_sums = tile_begin(k, (TileShape){1, m->tile.vectors, lanes.count}, PF_INT32);
    for (int r = 0; r < m->tile.rows; r++) {
        const Ref sum = emit(k, at_row(m, input->group_sum, tile, r, start), SCALAR);
        for (int v = 0; v < m->tile.vectors; v++) {
            const Ref zero = table_vector(m, weight->zero, v, lanes, start, PF_INT32);
            k_set(k, dots.sums[r][v], k_binary(k, PF_OP_MUL, k_unary(k, PF_OP_NEG, zero), sum));
        }
    }
    dot_group(m, input, tile, start, &dots, input->zero ? &code_sums : NULL);
    for (int v = 0; v < m->tile.vectors; v++) {
        const Ref zero = table_vector(m, weight->zero, v, lanes, start, PF_INT32);
        const Ref negated_steps =
            k_binary(k, PF_OP_SUB, k_binary(k, PF_OP_MUL, zero, k_integer(k, PF_INT32, group)),
                     k_get(k, code_sums.sums[0][v]));
        const Ref scale = table_vector(m, weight->scale, v, lanes, start, m->dtype);
        for (int r = 0; r < m->tile.rows; r++) {
            Ref sum = k_cast(k, k_get(k, dots.sums[r][v]), m->dtype);
            if (input->zero) {
                sum = k_fma(k, emit(k, at_row(m, input->zero, tile, r, start), SCALAR),
                            k_cast(k, negated_steps, m->dtype), sum);
            }
            const Ref own = emit(k, at_row(m, input->scale, tile, r, start), SCALAR);
            add_product(k, total.sums[r][v], sum, k_binary(k, PF_OP_MUL, scale, own));
        }
    }
    k_end(k);
    finish_from_registers(m, tile, &total);
}

static int rows_for(const PackedMatmul *m, int most) {
    const int64_t rows = size_guess(row_count(m));
    return (int)(size_is_constant(row_count(m)) && rows > 0 ? ceil_div(rows, ceil_div(rows, most))
                 : rows < most                              ? (rows > 1 ? rows : 1)
                                                            : most);
}

bool cpu_schedule_packed(Codegen *g, Stage *stage) {
    PackedMatmul m = {0};
    if (!find_packed_product(g, stage, &m.product)) {
        return false;
    }
    m.dtype = stage_result_dtype(stage);
    const int lanes = cpu_lanes(g, m.dtype);
    const QuantisedInput *quantised = &m.product.quantised;
    if (quantised->codes) {
        /* Groups need a second set of sums, and a zero one more row. */
        const int sets = quantised->group < m.product.depth->limit.constant ? 2 : 1;
        m.tile = (TileShape){rows_for(&m, (tile_most_rows(g, 2) - 2) / sets), 2, lanes};
        Stage *stages[2];
        const InputWords input = input_as_words(g, &m.product, stages);
        for (int i = 0; i < COUNT_OF(stages); i++) {
            cpu_schedule_alone(g, stages[i]);
        }
        schedule_dots(g, &m, &input);
    } else if (size_guess(row_count(&m)) <= MOST_STREAMING_ROWS) {
        m.tile = (TileShape){rows_for(&m, tile_most_rows(g, 2) / 2), 2, lanes};
        if (m.tile.rows == 1 && PACKED_PANEL / lanes <= MAX_TILE_VECTORS) {
            m.tile.vectors = PACKED_PANEL / lanes;
        }
        schedule_streaming(g, &m);
    } else {
        const int vectors = g->device->vector_bytes >= 64 ? 4 : 2;
        m.tile = (TileShape){rows_for(&m, tile_most_rows(g, vectors)), vectors, lanes};
        schedule_blocked(g, &m);
    }
    kernel_launch(m.k, "packed_matmul", &stage, 1);
    return true;
}
