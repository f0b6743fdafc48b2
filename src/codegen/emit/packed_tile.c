#include "codegen/emit/packed_tile.h"

#include "codegen/stages/fuse.h"

enum {
    STEP = 8,             /* depths in one turn of the innermost loop */
    UNROLLED_DEPTHS = 32, /* on a GPU, so that their loads are under way together */
    PREFETCH_WORDS = 512
};

const Term *packed_tile_row(const PackedTile *tile, const Term *term, int row, Size depth) {
    const Loops *rows = &tile->product->rows;
    Substitution at = tile->point;
    loops_unflatten(
        rows, size_min(size_plus(tile->first_row, row), size_plus(loops_total(rows), -1)), &at);
    substitution_add(&at, tile->product->depth, depth);
    return substitute(term, &at);
}

PackedPlace packed_tile_place(const PackedTile *tile, Size vector, Size depth) {
    const PackedProduct *product = tile->product;
    const Size first = size_add(tile->first_column, size_times(vector, tile->lanes.count));
    PackedPlace at = packed_place(product->weight, first, depth);
    const int64_t last = ceil_div(product->column->limit.constant, PACKED_PANEL) - 1;
    at.column = size_add(at.column, lane_index(tile->lanes));
    at.panel = size_add(size_min(at.panel, size_of(last)),
                        substitute_size(product->first_panel, &tile->point));
    return at;
}

void packed_tile_prefetch(const PackedTile *tile, Size vector, Size depth, int vectors) {
    if (!tile->k->for_cpu) {
        return;
    }
    PackedPlace at = packed_tile_place(tile, vector, depth);
    at.column = size_plus(size_sub(at.column, lane_index(tile->lanes)), PREFETCH_WORDS);
    const Term *word = packed_word(tile->k->g, tile->product->weight, &at);
    k_prefetch(tile->k, word->buffer, word->size, (int64_t)vectors * tile->lanes.count, true);
}

PackedSums packed_sums_new(const PackedTile *tile, DType dtype) {
    PackedSums sums;
    for (int r = 0; r < tile->rows; r++) {
        for (int v = 0; v < tile->vectors; v++) {
            sums.items[r][v] = emit_accumulator(tile->k, COMBINE_SUM, dtype, tile->lanes.count);
        }
    }
    return sums;
}

static Ref table_vector(const PackedTile *tile, GroupTable table, int vector, Size depth,
                        DType dtype) {
    const PackedPlace at = packed_tile_place(tile, size_of(vector), depth);
    return emit(tile->k, packed_table(tile->k->g, tile->product->weight, table, &at, dtype),
                tile->lanes);
}

static Ref row_scalar(const PackedTile *tile, const Term *term, int row, Size depth) {
    return emit(tile->k, packed_tile_row(tile, term, row, depth), SCALAR);
}

static void add_product(Kernel *k, Ref sum, Ref a, Ref b) {
    k_set(k, sum, k_fma(k, a, b, k_get(k, sum)));
}

/* Opens a loop over the depths, and returns the first of a turn. */
static Size loop_over_steps(const PackedTile *tile, Size start, int64_t length, int step) {
    Kernel *k = tile->k;
    const bool unrolls = k->g->device->kind != PF_DEVICE_CPU && length <= UNROLLED_DEPTHS;
    const pf_unroll unroll = k->for_cpu ? PF_UNROLL_HOT
                             : unrolls  ? PF_UNROLL_FULLY
                                        : PF_UNROLL_NEVER;
    return size_add(start, size_times(k_loop(k, size_of(length / step), unroll), step));
}

/* Float inputs */

/* A CPU broadcasts an element as it loads it, and a GPU does better to load four at once. */
static Ref input_element(const PackedTile *tile, int row, Size first, int slot) {
    const Lanes lanes = k_new_lanes(tile->k, tile->k->for_cpu ? 1 : 4);
    const Size depth = size_add(size_plus(first, slot - slot % lanes.count), lane_index(lanes));
    const Ref elements =
        emit(tile->k, packed_tile_row(tile, tile->product->input, row, depth), lanes);
    return k_extract(tile->k, elements, slot % lanes.count, 1);
}

static void add_steps(const PackedTile *tile, const PackedSums *chains, int chain_count, Size start,
                      int64_t length) {
    Kernel *k = tile->k;
    const PackedWeight *weight = tile->product->weight;
    const DType dtype = tile->product->input->dtype;
    const int per_word = codes_per_word(weight), step = per_word > 4 ? per_word : 4;
    const Size first = loop_over_steps(tile, start, length, step);
    for (int slot = 0; slot < step; slot++) {
        const Size depth = size_plus(first, slot);
        if (slot % per_word == 0) {
            packed_tile_prefetch(tile, size_of(0), depth, tile->vectors);
        }
        for (int v = 0; v < tile->vectors; v++) {
            const PackedPlace at = packed_tile_place(tile, size_of(v), depth);
            const Term *value =
                (scales_sums(weight) ? packed_steps : packed_value)(k->g, weight, &at, dtype);
            const Ref vector = emit(k, value, tile->lanes);
            for (int r = 0; r < tile->rows; r++) {
                add_product(k, chains[slot % chain_count].items[r][v],
                            input_element(tile, r, first, slot), vector);
            }
        }
    }
    k_end(k);
}

static void add_floats(const PackedTile *tile, const PackedSums *sums, Size start, int64_t length) {
    Kernel *k = tile->k;
    const PackedWeight *weight = tile->product->weight;
    const DType dtype = tile->product->input->dtype;
    /* With only two accumulators, each multiply-add would wait for the one before it. So a CPU
     * alternates between two sets of them. */
    const int chain_count = k->for_cpu && tile->rows * tile->vectors <= 2 ? 2 : 1;
    PackedSums chains[2];
    for (int c = 0; c < chain_count; c++) {
        chains[c] = packed_sums_new(tile, dtype);
    }
    add_steps(tile, chains, chain_count, start, length);
    const GroupTable scale = scales_sums(weight) ? weight->scale : (GroupTable){.uniform = 1};
    for (int v = 0; v < tile->vectors; v++) {
        const Ref factor = table_vector(tile, scale, v, start, dtype);
        for (int r = 0; r < tile->rows; r++) {
            Ref sum = k_get(k, chains[0].items[r][v]);
            sum = chain_count > 1 ? k_binary(k, PF_OP_ADD, sum, k_get(k, chains[1].items[r][v]))
                                  : sum;
            add_product(k, sums->items[r][v], sum, factor);
        }
    }
}

/* Quantised inputs. Over a group, with a and c as the codes and a0 and c0 as their zeroes, the sum
 * of (a - a0) (c - c0) is dot(a, c) - c0 sum(a) - a0 sum(c - c0). */

static void add_dot(Kernel *k, Ref sum, Ref codes, Ref input) {
    const int lanes = k_lanes(k, sum);
    input = k_splat(k, input, lanes);
    k_set(k, sum,
          k_instruction(k, (pf_instruction){PF_OP_BYTE_DOT, PF_INT32, lanes, 0, codes, input,
                                            k_get(k, sum)}));
}

/* Adds each column's codes to `code_sums`, if the input has a zero. */
static void add_dots(const PackedTile *tile, const PackedSums *dots, const Ref *code_sums,
                     Size start, int64_t length) {
    Kernel *k = tile->k;
    const PackedWeight *weight = tile->product->weight;
    const Size first = loop_over_steps(tile, start, length, STEP);
    for (int slot = 0; slot < STEP; slot += 4) {
        const Size depth = size_plus(first, slot);
        if (slot % codes_per_word(weight) == 0) {
            packed_tile_prefetch(tile, size_of(0), depth, tile->vectors);
        }
        Ref codes[MOST_PACKED_VECTORS];
        for (int v = 0; v < tile->vectors; v++) {
            const PackedPlace at = packed_tile_place(tile, size_of(v), depth);
            codes[v] = emit(k, packed_bytes(k->g, weight, &at), tile->lanes);
            if (tile->words.zero) {
                add_dot(k, code_sums[v], codes[v], k_integer(k, PF_INT32, 0x01010101));
            }
        }
        for (int r = 0; r < tile->rows; r++) {
            const Ref bytes = row_scalar(tile, tile->words.word, r, depth);
            for (int v = 0; v < tile->vectors; v++) {
                add_dot(k, dots->items[r][v], codes[v], bytes);
            }
        }
    }
    k_end(k);
}

static void add_integers(const PackedTile *tile, const PackedSums *sums, Size start,
                         int64_t length) {
    Kernel *k = tile->k;
    const PackedWeight *weight = tile->product->weight;
    const DType dtype = tile->product->input->dtype;
    const PackedSums dots = packed_sums_new(tile, PF_INT32);
    Ref code_sums[MOST_PACKED_VECTORS];
    for (int v = 0; v < tile->vectors; v++) {
        const Ref negated =
            k_unary(k, PF_OP_NEG, table_vector(tile, weight->zero, v, start, PF_INT32));
        const Ref all = k_binary(k, PF_OP_MUL, negated, k_integer(k, PF_INT32, length));
        code_sums[v] = k_variable(k, k_splat(k, all, tile->lanes.count));
        for (int r = 0; r < tile->rows; r++) {
            k_set(
                k, dots.items[r][v],
                k_binary(k, PF_OP_MUL, negated, row_scalar(tile, tile->words.group_sum, r, start)));
        }
    }
    add_dots(tile, &dots, code_sums, start, length);
    for (int v = 0; v < tile->vectors; v++) {
        const Ref steps = k_cast(k, k_unary(k, PF_OP_NEG, k_get(k, code_sums[v])), dtype);
        const Ref scale = table_vector(tile, weight->scale, v, start, dtype);
        for (int r = 0; r < tile->rows; r++) {
            Ref sum = k_cast(k, k_get(k, dots.items[r][v]), dtype);
            if (tile->words.zero) {
                sum = k_fma(k, row_scalar(tile, tile->words.zero, r, start), steps, sum);
            }
            const Ref own = row_scalar(tile, tile->words.scale, r, start);
            add_product(k, sums->items[r][v], sum, k_binary(k, PF_OP_MUL, scale, own));
        }
    }
}

void packed_tile_add(const PackedTile *tile, const PackedSums *sums, Size start, int64_t length) {
    (tile->product->quantised.codes ? add_integers : add_floats)(tile, sums, start, length);
}
