/* 8-bit floats as terms, by integer arithmetic. base/float8.c does the same on the host. */
#include "base/float8.h"
#include "base/half.h"
#include "codegen/stages/term_internal.h"

#include <math.h>

/* Decoding marks an e5m2 NaN by the last bit, so that encoding can give its payload back. The bits
 * may be packed integers on their way to a view(dtype). */
enum { KEPT_PAYLOAD = 1, QUIET_NAN = 0x7fc00000 };

static const Term *with(pf_op op, const Term *a, int64_t number) {
    return term_binary(op, a, term_integer(a->pool, a->dtype, number));
}

static const Term *replaced_if(const Term *condition, int64_t number, const Term *otherwise) {
    return term_select(condition, term_integer(otherwise->pool, otherwise->dtype, number),
                       otherwise);
}

static const Term *above(const Term *a, int64_t number) {
    return term_binary(PF_OP_LT, term_integer(a->pool, a->dtype, number), a);
}

static const Term *exponent_bits(const Term *magnitude) {
    const Term *half_step =
        replaced_if(with(PF_OP_LT, magnitude, 1 << 23), 0x200000, term_like(magnitude, 0x400000));
    const Term *code = with(PF_OP_SHR, term_binary(PF_OP_ADD, magnitude, half_step), 23);
    return with(PF_OP_MIN, code, 0xff);
}

const Term *float8_bits(const Term *value, DType dtype) {
    const Term *bits = term_bitcast(value, PF_UINT32);
    const Term *magnitude = with(PF_OP_AND, bits, FLOAT_MAGNITUDE);
    if (dtype == PF_FLOAT8_E8M0FNU) {
        return term_cast(exponent_bits(magnitude), PF_UINT8);
    }
    const Float8Format format = float8_format(dtype);
    const int dropped = 23 - format.mantissa_bits;
    const Term *kept = with(PF_OP_SHR, magnitude, dropped);
    const int64_t rounding = (1 << (dropped - 1)) - 1 - ((int64_t)(127 - format.bias) << 23);
    const Term *normal =
        with(PF_OP_SHR,
             term_binary(PF_OP_ADD, with(PF_OP_ADD, magnitude, rounding), with(PF_OP_AND, kept, 1)),
             dropped);
    /* Near this number, float32's spacing is that of the format's subnormals. So adding it rounds
     * the magnitude, and leaves its code in the low bits. */
    const float anchor = ldexpf(1, 24 - format.bias - format.mantissa_bits);
    const Term *anchored =
        term_binary(PF_OP_ADD, term_bitcast(magnitude, PF_FLOAT32), term_like(value, anchor));
    const Term *subnormal =
        with(PF_OP_SUB, term_bitcast(anchored, PF_UINT32), bits_of_float(anchor));
    const Term *code = term_select(with(PF_OP_LT, magnitude, (int64_t)(128 - format.bias) << 23),
                                   subnormal, with(PF_OP_MIN, normal, format.overflow));
    const Term *nan = term_like(code, format.nan);
    if (dtype == PF_FLOAT8_E5M2) {
        nan = term_select(with(PF_OP_EQ, with(PF_OP_AND, bits, 0xffff), KEPT_PAYLOAD),
                          with(PF_OP_MAX, with(PF_OP_AND, kept, 0x7f), format.overflow + 1), nan);
    }
    code = term_select(above(magnitude, FLOAT_INFINITY), nan, code);
    const Term *sign = with(PF_OP_AND, with(PF_OP_SHR, bits, 24), FLOAT8_SIGN);
    if (format.nan == FLOAT8_SIGN) {
        sign = replaced_if(with(PF_OP_EQ, code, 0), 0, sign);
    }
    return term_cast(term_binary(PF_OP_OR, code, sign), PF_UINT8);
}

const Term *float8_from_bits(const Term *bits, DType dtype) {
    bits = term_cast(bits, PF_UINT32);
    if (dtype == PF_FLOAT8_E8M0FNU) {
        const Term *power = with(PF_OP_MAX, with(PF_OP_SHL, bits, 23), 1 << 22);
        return term_bitcast(replaced_if(with(PF_OP_EQ, bits, 0xff), QUIET_NAN, power), PF_FLOAT32);
    }
    const Float8Format format = float8_format(dtype);
    const Term *code = with(PF_OP_AND, bits, 0x7f);
    const Term *normal = with(PF_OP_ADD, with(PF_OP_SHL, code, 23 - format.mantissa_bits),
                              (int64_t)(127 - format.bias) << 23);
    const Term *count = term_cast(term_bitcast(code, PF_INT32), PF_FLOAT32);
    const Term *subnormal = term_binary(
        PF_OP_MUL, count, term_like(count, ldexp(1, 1 - format.bias - format.mantissa_bits)));
    const Term *wide = term_select(with(PF_OP_LT, code, 1 << format.mantissa_bits),
                                   term_bitcast(subnormal, PF_UINT32), normal);
    if (dtype == PF_FLOAT8_E5M2) {
        wide = replaced_if(with(PF_OP_EQ, code, format.overflow), FLOAT_INFINITY, wide);
        wide = term_select(above(code, format.overflow),
                           with(PF_OP_OR, normal, FLOAT_INFINITY | KEPT_PAYLOAD), wide);
    } else {
        wide = replaced_if(with(PF_OP_EQ, format.nan == FLOAT8_SIGN ? bits : code, format.nan),
                           QUIET_NAN, wide);
    }
    const Term *sign = with(PF_OP_SHL, with(PF_OP_AND, bits, FLOAT8_SIGN), 24);
    return term_bitcast(term_binary(PF_OP_OR, wide, sign), PF_FLOAT32);
}
