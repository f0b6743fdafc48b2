#include "base/float8.h"

#include "base/half.h"

#include <math.h>

Float8Format float8_format(DType dtype) {
    switch (dtype) {
    case PF_FLOAT8_E4M3FN: return (Float8Format){3, 7, 0x7e, 0x7e, 0x7f};
    case PF_FLOAT8_E5M2: return (Float8Format){2, 15, 0x7b, 0x7c, 0x7f};
    case PF_FLOAT8_E4M3FNUZ: return (Float8Format){3, 8, 0x7f, FLOAT8_SIGN, FLOAT8_SIGN};
    default: return (Float8Format){2, 16, 0x7f, FLOAT8_SIGN, FLOAT8_SIGN};
    }
}

float float8_to_float(DType dtype, uint8_t bits) {
    if (dtype == PF_FLOAT8_E8M0FNU) {
        return bits == 0xff ? NAN : ldexpf(1, bits - 127);
    }
    const Float8Format format = float8_format(dtype);
    const int code = bits & 0x7f, unit = 1 << format.mantissa_bits, exponent = code / unit;
    float magnitude = ldexpf((float)(exponent ? unit + code % unit : code),
                             (exponent ? exponent : 1) - format.bias - format.mantissa_bits);
    if (code > format.greatest || bits == format.nan) {
        magnitude = code == format.overflow ? INFINITY : NAN;
    }
    return bits & FLOAT8_SIGN ? -magnitude : magnitude;
}

uint8_t float_to_float8(DType dtype, float real) {
    const uint32_t magnitude = bits_of_float(real) & FLOAT_MAGNITUDE;
    if (dtype == PF_FLOAT8_E8M0FNU) {
        const uint32_t half_step = magnitude >> 23 ? 0x400000 : 0x200000;
        return magnitude >= FLOAT_INFINITY ? 0xff : (uint8_t)((magnitude + half_step) >> 23);
    }
    const Float8Format format = float8_format(dtype);
    const int dropped = 23 - format.mantissa_bits;
    const uint32_t rebased = magnitude - ((uint32_t)(127 - format.bias) << 23);
    uint32_t code = (rebased + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    if (fabsf(real) < ldexpf(1, 1 - format.bias)) {
        code = (uint32_t)nearbyintf(ldexpf(fabsf(real), format.bias + format.mantissa_bits - 1));
    }
    if (code > (uint32_t)format.greatest) {
        code = (uint32_t)(isnan(real) ? format.nan : format.overflow);
    }
    const bool negative = signbit(real) && (code || format.nan != FLOAT8_SIGN);
    return (uint8_t)(negative ? code | FLOAT8_SIGN : code);
}
