/* The bits of float16 and bfloat16, from and to float. Rounding is to the nearest, ties to even.
 * These have no branches, so that loops over them use vectors. */
#ifndef BASE_HALF_H
#define BASE_HALF_H

#include <stdint.h>

typedef union FloatBits {
    float real;
    uint32_t bits;
} FloatBits;

enum { FLOAT_INFINITY = 0x7f800000, FLOAT_MAGNITUDE = 0x7fffffff };

static inline float float_of_bits(uint32_t bits) {
    return (FloatBits){.bits = bits}.real;
}

static inline uint32_t bits_of_float(float real) {
    return (FloatBits){.real = real}.bits;
}

static inline uint32_t choose_bits(int condition, uint32_t then, uint32_t otherwise) {
    return otherwise ^ ((then ^ otherwise) & -(uint32_t)condition);
}

static inline float half_to_float(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const uint32_t normal = ((uint32_t)magnitude << 13) + ((127 - 15) << 23);
    uint32_t bits =
        choose_bits(magnitude < 0x400, bits_of_float((float)magnitude * 0x1p-24F), normal);
    bits |= choose_bits(magnitude >= 0x7c00, FLOAT_INFINITY, 0);
    return float_of_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t float_to_half(float real) {
    const uint32_t magnitude = bits_of_float(real) & FLOAT_MAGNITUDE;
    /* A significand that rounds up carries into the exponent. */
    const uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Floats beside 0.5 lie 2^-24 apart, as subnormal halves do. */
    const uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5F) - bits_of_float(0.5F);
    uint32_t half = choose_bits(magnitude < bits_of_float(0x1p-14F), subnormal, normal);
    half = choose_bits(magnitude >= bits_of_float(65520), 0x7c00, half);
    half = choose_bits(magnitude > FLOAT_INFINITY, 0x7e00, half);
    return (uint16_t)(half | (bits_of_float(real) >> 16 & 0x8000));
}

static inline float bfloat_to_float(uint16_t bfloat) {
    return float_of_bits((uint32_t)bfloat << 16);
}

static inline uint16_t float_to_bfloat(float real) {
    const uint32_t bits = bits_of_float(real);
    return (uint16_t)choose_bits((bits & FLOAT_MAGNITUDE) > FLOAT_INFINITY, 0x7fc0,
                                 (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
