#include "conform/reference.h"

#include "conform/draft.h"

#include <math.h>
#include <string.h>

static Lane from_integer(DType dtype, uint64_t integer) {
    Lane lane = {0};
    if (dtype == PF_BOOL) {
        integer &= 1;
    }
    memcpy(lane.bytes, &integer, (size_t)dtype_bytes(dtype));
    return lane;
}

static Lane from_real(DType dtype, double real) {
    Lane lane = {0};
    element_set_real(dtype, lane.bytes, real);
    return lane;
}

static bool is_less(DType dtype, const Lane *a, const Lane *b) {
    if (dtype_is_float(dtype)) {
        return element_real(dtype, a) < element_real(dtype, b);
    }
    const int64_t x = element_integer(dtype, a), y = element_integer(dtype, b);
    return dtype == PF_UINT64 ? (uint64_t)x < (uint64_t)y : x < y;
}

static bool is_equal(DType dtype, const Lane *a, const Lane *b) {
    return dtype_is_float(dtype) ? element_real(dtype, a) == element_real(dtype, b)
                                 : element_integer(dtype, a) == element_integer(dtype, b);
}

static uint64_t integer_result(pf_op op, bool is_signed, int64_t a, int64_t b, int64_t c) {
    const uint64_t x = (uint64_t)a, y = (uint64_t)b;
    switch (op) {
    case PF_OP_ADD: return x + y;
    case PF_OP_SUB: return x - y;
    case PF_OP_MUL: return x * y;
    case PF_OP_DIV: return is_signed ? (uint64_t)(a / b) : x / y;
    case PF_OP_REM: return is_signed ? (uint64_t)(a % b) : x % y;
    case PF_OP_NEG: return -x;
    case PF_OP_FMA: return x * y + (uint64_t)c;
    case PF_OP_AND: return x & y;
    case PF_OP_OR: return x | y;
    case PF_OP_XOR: return x ^ y;
    case PF_OP_NOT: return ~x;
    case PF_OP_SHL: return x << y;
    default: return is_signed ? (uint64_t)(a >> y) : x >> y;
    }
}

static double real_result(pf_op op, DType dtype, double a, double b, double c) {
    static double (*const unary[])(double) = {
        fabs, floor, ceil, trunc, rint, sqrt, exp,  expm1, log,   log1p, log2, log10, sin,   cos,
        tan,  asin,  acos, atan,  sinh, cosh, tanh, asinh, acosh, atanh, erf,  erfc,  lgamma};
    switch (op) {
    case PF_OP_ADD: return a + b;
    case PF_OP_SUB: return a - b;
    case PF_OP_MUL: return a * b;
    case PF_OP_DIV: return a / b;
    case PF_OP_REM: return fmod(a, b);
    case PF_OP_NEG: return -a;
    case PF_OP_FMA: return fma(a, b, c);
    case PF_OP_POW: return pow(a, b);
    case PF_OP_ATAN2: return atan2(a, b);
    case PF_OP_HYPOT: return hypot(a, b);
    case PF_OP_COPYSIGN: return copysign(a, b);
    case PF_OP_NEXTAFTER:
        return dtype == PF_FLOAT32 ? nextafterf((float)a, (float)b) : nextafter(a, b);
    default: return unary[op - PF_OP_FABS](a);
    }
}

static Lane cast(DType from, DType to, const Lane *a) {
    if (to == PF_BOOL) {
        return from_integer(to, element_real(from, a) != 0);
    }
    if (dtype_is_float(from)) {
        return from_real(to, element_real(from, a));
    }
    const int64_t integer = element_integer(from, a);
    if (to == PF_FLOAT32) {
        return from_real(to, from == PF_UINT64 ? (float)(uint64_t)integer : (float)integer);
    }
    if (to == PF_FLOAT64) {
        return from_real(to, from == PF_UINT64 ? (double)(uint64_t)integer : (double)integer);
    }
    return from_integer(to, (uint64_t)integer);
}

static Lane arithmetic(pf_op op, DType dtype, const Lane *a, const Lane *b, const Lane *c) {
    if (dtype_is_float(dtype)) {
        return from_real(dtype, real_result(op, dtype, element_real(dtype, a),
                                            element_real(dtype, b), element_real(dtype, c)));
    }
    return from_integer(dtype,
                        integer_result(op, dtype_is_signed(dtype), element_integer(dtype, a),
                                       element_integer(dtype, b), element_integer(dtype, c)));
}

Lane lane_result(const pf_instruction *instruction, const Vector *a, const Vector *b,
                 const Vector *c, int l) {
    const DType dtype = instruction->dtype;
    const uint64_t imm = (uint64_t)instruction->imm.integer;
    const Lane *x = &a->lanes[l], *y = &b->lanes[l];
    switch (instruction->op) {
    case PF_OP_CONST:
        return dtype_is_float(dtype) ? from_real(dtype, instruction->imm.real)
                                     : from_integer(dtype, imm);
    case PF_OP_SPLAT: return a->lanes[0];
    case PF_OP_EXTRACT: return a->lanes[imm + (uint64_t)l];
    case PF_OP_CONCAT: return l < a->count ? *x : b->lanes[l - a->count];
    case PF_OP_PERMUTE: return a->lanes[imm >> 4 * l & 15];
    case PF_OP_CAST: return cast(a->dtype, dtype, x);
    case PF_OP_BITCAST: return *x;
    case PF_OP_HALF_TO_FLOAT: return from_real(dtype, element_real(PF_FLOAT16, x));
    case PF_OP_FLOAT_TO_HALF: return from_real(PF_FLOAT16, element_real(PF_FLOAT32, x));
    case PF_OP_MIN: return is_less(dtype, x, y) ? *x : *y;
    case PF_OP_MAX: return is_less(dtype, y, x) ? *x : *y;
    case PF_OP_EQ: return from_integer(dtype, is_equal(a->dtype, x, y));
    case PF_OP_NE: return from_integer(dtype, !is_equal(a->dtype, x, y));
    case PF_OP_LT: return from_integer(dtype, is_less(a->dtype, x, y));
    case PF_OP_LE: return from_integer(dtype, is_less(a->dtype, x, y) || is_equal(a->dtype, x, y));
    case PF_OP_SELECT: return x->bytes[0] ? *y : c->lanes[l];
    default: return arithmetic(instruction->op, dtype, x, y, &c->lanes[l]);
    }
}

static void move(const Draft *draft, const pf_instruction *access, const Vector *index,
                 Vector *value) {
    const size_t size = (size_t)dtype_bytes(value->dtype);
    uint8_t *at = draft->data.items[access->imm.integer];
    at += (size_t)element_integer(index->dtype, index->lanes) * size;
    for (int l = 0; l < value->count; l++, at += size) {
        if (access->op == PF_OP_LOAD) {
            memcpy(&value->lanes[l], at, size);
        } else {
            memcpy(at, &value->lanes[l], size);
        }
    }
}

void draft_interpret(const Draft *draft, int group) {
    Arena *scratch = arena_new(draft->arena);
    Vector *values = NEW_ARRAY(scratch, Vector, draft->code.count + 1) + 1; /* UNUSED is zeroes */
    for (int i = 0; i < draft->code.count; i++) {
        const pf_instruction *code = &draft->code.items[i];
        values[i] = (Vector){code->dtype, code->lanes};
        if (code->op == PF_OP_LOAD || code->op == PF_OP_STORE) {
            move(draft, code, &values[code->a], &values[code->op == PF_OP_LOAD ? i : code->b]);
            continue;
        }
        for (int l = 0; l < code->lanes; l++) {
            values[i].lanes[l] =
                code->op == PF_OP_GROUP_ID
                    ? from_integer(code->dtype, (uint64_t)group)
                    : lane_result(code, &values[code->a], &values[code->b], &values[code->c], l);
        }
    }
    arena_free(scratch);
}
