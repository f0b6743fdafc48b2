#include "runtime/distributed/reduction.h"

#include "base/half.h"

#include <string.h>

/* Work goes in blocks, whose constant length lets the compiler use vectors. */
enum { BLOCK_BYTES = 1024, BLOCK_FLOATS = BLOCK_BYTES / sizeof(float) };

typedef union ElementBlock {
    uint8_t u8[BLOCK_BYTES];
    uint16_t u16[BLOCK_BYTES / 2];
    uint32_t u32[BLOCK_BYTES / 4];
    uint64_t u64[BLOCK_BYTES / 8];
    int8_t i8[BLOCK_BYTES];
    int16_t i16[BLOCK_BYTES / 2];
    int32_t i32[BLOCK_BYTES / 4];
    int64_t i64[BLOCK_BYTES / 8];
    float f32[BLOCK_BYTES / 4];
    double f64[BLOCK_BYTES / 8];
} ElementBlock;

/* Sets each element `a` of `total` to an expression of it and the element `b` of `part`. */
#define UPDATE(field, expression)                                                                  \
    for (int i = 0; i < COUNT_OF(total->field); i++) {                                             \
        const __typeof__(*total->field) a = total->field[i], b = part->field[i];                   \
        total->field[i] = (__typeof__(*total->field))(expression);                                 \
    }

/* Unsigned integers do the arithmetic of signed ones, and 1U keeps the narrow ones unsigned. */
#define DEFINE_COMBINER(name, ordered, wrapping)                                                   \
    static void name(ReduceOp op, ElementBlock *restrict total,                                    \
                     const ElementBlock *restrict part) {                                          \
        if (op == REDUCE_MIN) {                                                                    \
            UPDATE(ordered, ((b < a) | (b != b)) ? b : a)                                          \
        } else if (op == REDUCE_MAX) {                                                             \
            UPDATE(ordered, ((b > a) | (b != b)) ? b : a)                                          \
        } else if (op == REDUCE_PRODUCT) {                                                         \
            UPDATE(wrapping, 1U * a * b)                                                           \
        } else {                                                                                   \
            UPDATE(wrapping, a + b)                                                                \
        }                                                                                          \
    }

DEFINE_COMBINER(combine_u8, u8, u8)
DEFINE_COMBINER(combine_u16, u16, u16)
DEFINE_COMBINER(combine_u32, u32, u32)
DEFINE_COMBINER(combine_u64, u64, u64)
DEFINE_COMBINER(combine_i8, i8, u8)
DEFINE_COMBINER(combine_i16, i16, u16)
DEFINE_COMBINER(combine_i32, i32, u32)
DEFINE_COMBINER(combine_i64, i64, u64)
DEFINE_COMBINER(combine_f32, f32, f32)
DEFINE_COMBINER(combine_f64, f64, f64)

static void combine_bits(ReduceOp op, ElementBlock *restrict total,
                         const ElementBlock *restrict part) {
    if (op == REDUCE_BXOR) {
        UPDATE(u64, a ^ b)
    } else if (op == REDUCE_BAND || op == REDUCE_MIN || op == REDUCE_PRODUCT) {
        UPDATE(u64, a & b)
    } else {
        UPDATE(u64, a | b)
    }
}

static void combine(ReduceOp op, DType dtype, ElementBlock *total, const ElementBlock *part) {
    static void (*const combiners[])(ReduceOp, ElementBlock *, const ElementBlock *) = {
        [PF_BOOL] = combine_bits,   [PF_UINT8] = combine_u8,   [PF_UINT16] = combine_u16,
        [PF_UINT32] = combine_u32,  [PF_UINT64] = combine_u64, [PF_INT8] = combine_i8,
        [PF_INT16] = combine_i16,   [PF_INT32] = combine_i32,  [PF_INT64] = combine_i64,
        [PF_FLOAT32] = combine_f32, [PF_FLOAT64] = combine_f64};
    (op >= REDUCE_BAND ? combine_bits : combiners[dtype_compute(dtype)])(op, total, part);
}

static void load(ElementBlock *block, DType dtype, const uint8_t *data, size_t bytes) {
    if (!dtype_is_half(dtype)) {
        memcpy(block, data, bytes);
        return;
    }
    uint16_t halves[BLOCK_FLOATS] = {0};
    memcpy(halves, data, bytes);
    for (int i = 0; dtype == PF_FLOAT16 && i < BLOCK_FLOATS; i++) {
        block->f32[i] = half_to_float(halves[i]);
    }
    for (int i = 0; dtype == PF_BFLOAT16 && i < BLOCK_FLOATS; i++) {
        block->f32[i] = bfloat_to_float(halves[i]);
    }
}

static void store(uint8_t *data, DType dtype, const ElementBlock *block, size_t bytes) {
    uint16_t halves[BLOCK_FLOATS];
    for (int i = 0; dtype == PF_FLOAT16 && i < BLOCK_FLOATS; i++) {
        halves[i] = float_to_half(block->f32[i]);
    }
    for (int i = 0; dtype == PF_BFLOAT16 && i < BLOCK_FLOATS; i++) {
        halves[i] = float_to_bfloat(block->f32[i]);
    }
    memcpy(data, dtype_is_half(dtype) ? (const void *)halves : block, bytes);
}

static void divide(ElementBlock *block, DType dtype, int divisor) {
    for (int i = 0; dtype == PF_FLOAT64 && i < COUNT_OF(block->f64); i++) {
        block->f64[i] /= divisor;
    }
    for (int i = 0; dtype != PF_FLOAT64 && i < BLOCK_FLOATS; i++) {
        block->f32[i] /= (float)divisor;
    }
}

void reduce_parts(ReduceOp op, DType dtype, const uint8_t *const *parts, int part_count,
                  int64_t count, uint8_t *result) {
    const size_t all = (size_t)count * (size_t)dtype_bytes(dtype);
    const size_t step = dtype_is_half(dtype) ? BLOCK_BYTES / 2 : BLOCK_BYTES;
    ElementBlock total = {0};
    ElementBlock part = {0};
    for (size_t at = 0; at < all; at += step) {
        const size_t bytes = all - at < step ? all - at : step;
        load(&total, dtype, parts[0] + at, bytes);
        for (int i = 1; i < part_count; i++) {
            load(&part, dtype, parts[i] + at, bytes);
            combine(op, dtype, &total, &part);
        }
        if (op == REDUCE_AVG) {
            divide(&total, dtype, part_count);
        }
        store(result + at, dtype, &total, bytes);
    }
}
