#include "runtime/distributed/reduction.h"

#include "base/half.h"

#include <string.h>

static HostOperand operand_of(DType dtype) {
    switch (dtype) {
    case PF_BOOL:
    case PF_UINT8: return OPERAND_U8;
    case PF_UINT16: return OPERAND_U16;
    case PF_UINT32: return OPERAND_U32;
    case PF_UINT64: return OPERAND_U64;
    case PF_INT8: return OPERAND_I8;
    case PF_INT16: return OPERAND_I16;
    case PF_INT32: return OPERAND_I32;
    case PF_INT64: return OPERAND_I64;
    case PF_FLOAT16:
    case PF_BFLOAT16:
    case PF_FLOAT32: return OPERAND_F32;
    case PF_FLOAT64: return OPERAND_F64;
    default: fail(PF_UNSUPPORTED, "a collective cannot reduce %s", dtype_name(dtype));
    }
}

static HostCombiner combiner_of(ReduceOp op, DType dtype) {
    static const HostCombiner combiners[REDUCE_OPS] = {
        [REDUCE_SUM] = HOST_SUM, [REDUCE_AVG] = HOST_SUM, [REDUCE_PRODUCT] = HOST_PRODUCT,
        [REDUCE_MIN] = HOST_MIN, [REDUCE_MAX] = HOST_MAX, [REDUCE_BAND] = HOST_AND,
        [REDUCE_BOR] = HOST_OR,  [REDUCE_BXOR] = HOST_XOR};
    return dtype == PF_BOOL && op == REDUCE_SUM ? HOST_OR : combiners[op];
}

HostReduction host_reduction(ReduceOp op, DType dtype, int members) {
    return (HostReduction){dtype, operand_of(dtype), dtype_bytes(dtype_compute(dtype)),
                           combiner_of(op, dtype), op == REDUCE_AVG ? members : 1};
}

/* Halves are converted in blocks, whose constant length lets the compiler use vectors. */
enum { BLOCK = 256 };

typedef struct HalfBlock {
    uint16_t halves[BLOCK];
    float floats[BLOCK];
} HalfBlock;

static size_t block_length(int64_t left) {
    return (size_t)(left < BLOCK ? left : BLOCK);
}

static void widen(DType dtype, float *floats, const uint16_t *halves, int64_t count) {
    HalfBlock block = {0};
    for (int64_t at = 0; at < count; at += BLOCK) {
        memcpy(block.halves, halves + at, block_length(count - at) * sizeof *halves);
        for (int i = 0; dtype == PF_FLOAT16 && i < BLOCK; i++) {
            block.floats[i] = half_to_float(block.halves[i]);
        }
        for (int i = 0; dtype == PF_BFLOAT16 && i < BLOCK; i++) {
            block.floats[i] = bfloat_to_float(block.halves[i]);
        }
        memcpy(floats + at, block.floats, block_length(count - at) * sizeof *floats);
    }
}

static void narrow(DType dtype, uint16_t *halves, const float *floats, int64_t count) {
    HalfBlock block = {0};
    for (int64_t at = 0; at < count; at += BLOCK) {
        memcpy(block.floats, floats + at, block_length(count - at) * sizeof *floats);
        for (int i = 0; dtype == PF_FLOAT16 && i < BLOCK; i++) {
            block.halves[i] = float_to_half(block.floats[i]);
        }
        for (int i = 0; dtype == PF_BFLOAT16 && i < BLOCK; i++) {
            block.halves[i] = float_to_bfloat(block.floats[i]);
        }
        memcpy(halves + at, block.halves, block_length(count - at) * sizeof *halves);
    }
}

void reduction_load(const HostReduction *reduction, void *operands, const void *elements,
                    int64_t count) {
    if (dtype_is_half(reduction->dtype)) {
        widen(reduction->dtype, operands, elements, count);
    } else {
        memcpy(operands, elements, (size_t)(count * reduction->operand_bytes));
    }
}

void reduction_store(const HostReduction *reduction, void *elements, void *operands,
                     int64_t count) {
    const bool divides = reduction->divisor > 1;
    for (int64_t i = 0; divides && reduction->operand == OPERAND_F32 && i < count; i++) {
        ((float *)operands)[i] /= (float)reduction->divisor;
    }
    for (int64_t i = 0; divides && reduction->operand == OPERAND_F64 && i < count; i++) {
        ((double *)operands)[i] /= reduction->divisor;
    }
    if (dtype_is_half(reduction->dtype)) {
        narrow(reduction->dtype, elements, operands, count);
    } else {
        memcpy(elements, operands, (size_t)(count * reduction->operand_bytes));
    }
}
