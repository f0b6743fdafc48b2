#include "codegen/stages/packed_weight.h"

#include "base/half.h"
#include "codegen/stages/fuse.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

Size matrix_column(MatrixOrder order, Size address) {
    return order.depth_major ? size_mod(address, size_of(order.columns))
                             : size_div(address, size_of(order.depth));
}

Size matrix_depth(MatrixOrder order, Size address) {
    return order.depth_major ? size_div(address, size_of(order.columns))
                             : size_mod(address, size_of(order.depth));
}

Size code_shift(const PackedWeight *weight, Size slot) {
    if (weight->bits != 4) {
        return size_times(slot, weight->bits);
    }
    return size_add(size_times(size_mod(slot, size_of(4)), 8),
                    size_times(size_div(slot, size_of(4)), 4));
}

/* Reading */

PackedPlace packed_place(const PackedWeight *weight, Size column, Size depth) {
    const Size width = size_of(PACKED_PANEL), per_word = size_of(codes_per_word(weight));
    return (PackedPlace){size_div(column, width), size_mod(column, width),
                         size_div(depth, size_of(weight->group)), size_div(depth, per_word),
                         size_mod(depth, per_word)};
}

static const Term *line_load(Codegen *g, Buffer *buffer, const PackedPlace *at, int64_t lines,
                             Size line) {
    const Size row = size_add(size_times(at->panel, lines), line);
    return term_load(g->terms, buffer, size_add(size_times(row, PACKED_PANEL), at->column));
}

const Term *packed_word(Codegen *g, const PackedWeight *weight, const PackedPlace *at) {
    return line_load(g, weight->words, at, weight->order.depth / codes_per_word(weight), at->word);
}

const Term *packed_table(Codegen *g, const PackedWeight *weight, GroupTable table,
                         const PackedPlace *at, DType dtype) {
    const int64_t groups = weight->order.depth / weight->group;
    return table.values ? term_cast(line_load(g, table.values, at, groups, at->group), dtype)
                        : term_real(g->terms, dtype, table.uniform);
}

static const Term *shifted_down(const Term *word, Size shift) {
    return size_is(shift, 0)
               ? word
               : term_binary(PF_OP_SHR, word, term_cast(term_size(word->pool, shift), PF_UINT32));
}

static const Term *with_bits(pf_op op, const Term *word, int64_t bits) {
    return term_binary(op, word, term_integer(word->pool, PF_UINT32, bits));
}

static const Term *float_code(const PackedWeight *weight, const Term *word, Size shift) {
    if (weight->float_codes == PF_FLOAT32) {
        return term_bitcast(word, PF_FLOAT32);
    }
    const DType bits = weight->bits == 8 ? PF_UINT8 : PF_UINT16;
    return half_from_bits(term_cast(shifted_down(word, shift), bits), weight->float_codes);
}

const Term *packed_steps(Codegen *g, const PackedWeight *weight, const PackedPlace *at,
                         DType dtype) {
    const Term *word = packed_word(g, weight, at);
    const Size shift = code_shift(weight, at->slot);
    if (weight->float_codes) {
        return float_code(weight, word, shift);
    }
    const Term *zero = packed_table(g, weight, weight->zero, at, dtype);
    const int64_t mask = (1 << weight->bits) - 1;
    if (dtype != PF_FLOAT32 || !size_is_constant(shift)) {
        const Term *code = with_bits(PF_OP_AND, shifted_down(word, shift), mask);
        return term_binary(PF_OP_SUB, term_cast(term_bitcast(code, PF_INT32), dtype), zero);
    }
    /* Masks the code in place into the mantissa of a float whose exponent makes the code's lowest
     * bit worth 1. That needs no conversion, and only one shift for the upper half of the word. */
    const int position = (int)shift.constant % 16;
    const float anchor = ldexpf(1, 23 - position);
    const Term *code =
        with_bits(PF_OP_AND, shifted_down(word, size_plus(shift, -position)), mask << position);
    return term_binary(PF_OP_SUB,
                       term_bitcast(with_bits(PF_OP_OR, code, bits_of_float(anchor)), PF_FLOAT32),
                       term_binary(PF_OP_ADD, zero, term_like(zero, anchor)));
}

const Term *packed_value(Codegen *g, const PackedWeight *weight, const PackedPlace *at,
                         DType dtype) {
    const Term *value = term_binary(PF_OP_MUL, packed_steps(g, weight, at, dtype),
                                    packed_table(g, weight, weight->scale, at, dtype));
    if (!table_is(weight->offset, 0)) {
        value = term_binary(PF_OP_ADD, value, packed_table(g, weight, weight->offset, at, dtype));
    }
    return weight->rounding ? term_cast(value, weight->rounding) : value;
}

const Term *packed_bytes(Codegen *g, const PackedWeight *weight, const PackedPlace *at) {
    const Term *word = packed_word(g, weight, at);
    if (weight->bits == 4) {
        word = with_bits(PF_OP_AND, shifted_down(word, code_shift(weight, at->slot)), 0x0f0f0f0f);
    }
    return term_bitcast(word, PF_INT32);
}

const Term *packed_element(Codegen *g, const Term *load) {
    const PackedWeight *weight = load->buffer->packed;
    const PackedPlace at = packed_place(weight, matrix_column(weight->order, load->size),
                                        matrix_depth(weight->order, load->size));
    const DType dtype = dtype_is_float(load->dtype) ? PF_FLOAT32 : PF_INT32;
    return term_cast(packed_value(g, weight, &at, dtype), load->dtype);
}

/* Packing */

static int64_t packed_position(int64_t column, int64_t line, int64_t lines) {
    return (column / PACKED_PANEL * lines + line) * PACKED_PANEL + column % PACKED_PANEL;
}

/* In an arena of its own, which constant_holding frees if the contents are known. */
static Tensor new_lines(Codegen *g, const PackedWeight *weight, DType dtype, int64_t lines,
                        Arena **arena) {
    const int64_t count = ceil_div(weight->order.columns, PACKED_PANEL) * PACKED_PANEL * lines;
    *arena = arena_new(g->plan_arena);
    return tensor_new(*arena, dtype, 1, &count);
}

/* Equal contents are stored once, which serves tied weights that export has stored twice. */
static Buffer *constant_holding(Codegen *g, const Tensor *contents, Arena *arena) {
    const size_t bytes = tensor_bytes(contents);
    const uint64_t key[] = {XXH3_64bits(contents->data, bytes), bytes, contents->dtype};
    void **slot = map_slot(&g->packed_weights, key, sizeof key);
    Buffer *known = *slot;
    if (known && memcmp(known->plan.parts.items[0].source.data, contents->data, bytes) == 0) {
        arena_free(arena);
        return known;
    }
    Buffer *buffer = buffer_new(g, BUFFER_CONSTANT, contents->dtype, size_of(contents->sizes[0]));
    PUSH(g->plan_arena, buffer->plan.parts, (WeightPart){.source = *contents, .strides = {1}});
    return *slot = buffer;
}

static bool holds_exactly(DType dtype, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t element = 0;
        element_set_real(dtype, &element, values[i]);
        if (element_real(dtype, &element) != values[i]) {
            return false;
        }
    }
    return true;
}

GroupTable pack_table(Codegen *g, const PackedWeight *weight, const float *values) {
    const int64_t groups = weight->order.depth / weight->group;
    const int64_t count = weight->order.columns * groups;
    int64_t equal = 0;
    while (equal < count && values[equal] == values[0]) {
        equal++;
    }
    if (equal == count) {
        return (GroupTable){.uniform = values[0]};
    }
    const DType *dtype = (const DType[]){PF_INT8, PF_UINT8, PF_BFLOAT16, PF_FLOAT16, PF_FLOAT32};
    while (*dtype != PF_FLOAT32 && !holds_exactly(*dtype, values, count)) {
        dtype++;
    }
    Arena *arena;
    const Tensor table = new_lines(g, weight, *dtype, groups, &arena);
    for (int64_t i = 0; i < count; i++) {
        const int64_t position = packed_position(i / groups, i % groups, groups);
        element_set_real(*dtype, (char *)table.data + position * dtype_bytes(*dtype), values[i]);
    }
    return (GroupTable){constant_holding(g, &table, arena)};
}

/* Gives each group the zero that makes its least code 0, and all groups the same one where the
 * codes then still fit. Returns the bits that the codes need. */
static int choose_zeroes(const PackedWeight *weight, const int16_t *values, float *zeroes) {
    const int64_t count = weight->order.columns * weight->order.depth / weight->group;
    int least = INT16_MAX, greatest = INT16_MIN, widest = 0;
    for (int64_t i = 0; i < count; i++) {
        int low = INT16_MAX, high = INT16_MIN;
        for (const int16_t *end = values + weight->group; values < end; values++) {
            low = *values < low ? *values : low;
            high = *values > high ? *values : high;
        }
        zeroes[i] = (float)-low;
        least = low < least ? low : least;
        greatest = high > greatest ? high : greatest;
        widest = high - low > widest ? high - low : widest;
    }
    const int bits = widest < 16 ? 4 : widest < 256 ? 8 : 16;
    /* If the codes fit, the zero is the usual 8 or 128, so that layers get equal kernels. */
    const int half = 1 << (bits - 1), shared = least >= -half && greatest < half ? half : -least;
    for (int64_t i = 0; greatest - least < 2 * half && i < count; i++) {
        zeroes[i] = (float)shared;
    }
    return bits;
}

bool pack_integers(Codegen *g, PackedWeight *weight, const int16_t *values, int most_bits) {
    const MatrixOrder order = weight->order;
    Arena *scratch = arena_new(g->arena), *arena;
    float *zeroes = NEW_ARRAY(scratch, float, order.columns *order.depth / weight->group);
    weight->bits = choose_zeroes(weight, values, zeroes);
    if (weight->bits > most_bits) {
        arena_free(scratch);
        return false;
    }
    const int per_word = codes_per_word(weight);
    const int64_t lines = order.depth / per_word, group_words = weight->group / per_word;
    int shifts[8];
    for (int slot = 0; slot < per_word; slot++) {
        shifts[slot] = (int)code_shift(weight, size_of(slot)).constant;
    }
    const Tensor words = new_lines(g, weight, PF_UINT32, lines, &arena);
    const float *zero = zeroes;
    for (int64_t column = 0; column < order.columns; column++) {
        for (int64_t line = 0; line < lines; zero++) {
            for (const int64_t end = line + group_words; line < end; line++) {
                uint32_t word = 0;
                for (int slot = 0; slot < per_word; slot++) {
                    word |= (uint32_t)(*values++ + (int)*zero) << shifts[slot];
                }
                ((uint32_t *)words.data)[packed_position(column, line, lines)] = word;
            }
        }
    }
    weight->words = constant_holding(g, &words, arena);
    weight->zero = pack_table(g, weight, zeroes);
    arena_free(scratch);
    return true;
}

/* This is a strided copy, so it waits until the weights are loaded. */
void pack_floats(Codegen *g, PackedWeight *weight, const Tensor *codes) {
    const MatrixOrder order = weight->order;
    weight->bits = 8 * dtype_bytes(codes->dtype);
    const int64_t lines = order.depth / codes_per_word(weight);
    Tensor matrix = *codes;
    if (codes->strides[1] != 1 || codes->strides[0] != order.depth) {
        matrix = tensor_densify(g->plan_arena, codes);
    }
    const int64_t panels = ceil_div(order.columns, PACKED_PANEL);
    weight->words =
        buffer_new(g, BUFFER_CONSTANT, PF_UINT32, size_of(panels * PACKED_PANEL * lines));
    const int64_t whole = order.columns / PACKED_PANEL, panel_words = PACKED_PANEL * lines;
    for (int rest = 0; rest < 2; rest++) {
        const int64_t offset = rest * whole * panel_words;
        const int64_t sizes[] = {rest ? 1 : whole,
                                 rest ? order.columns % PACKED_PANEL : PACKED_PANEL, lines};
        WeightPart part = {tensor_dense(PF_UINT32, 3, sizes, (uint32_t *)matrix.data + offset),
                           offset,
                           {panel_words, 1, PACKED_PANEL}};
        part.source.mapped = matrix.mapped;
        if (tensor_count(&part.source)) {
            PUSH(g->plan_arena, weight->words->plan.parts, part);
        }
    }
}
