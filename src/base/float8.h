/* PyTorch's five 8-bit float formats, and their conversions on the host. */
#ifndef BASE_FLOAT8_H
#define BASE_FLOAT8_H

#include "base/dtype.h"

/* Of a format with a sign bit: all but float8_e8m0fnu, which is only an exponent. The codes here
 * leave the sign out. */
typedef struct Float8Format {
    int mantissa_bits, bias;
    int greatest; /* the greatest finite code */
    int overflow; /* what anything greater rounds to: that code, infinity or NaN */
    int nan;      /* FLOAT8_SIGN where NaN takes the place of negative zero */
} Float8Format;

enum { FLOAT8_SIGN = 0x80 };

Float8Format float8_format(DType dtype);
float float8_to_float(DType dtype, uint8_t bits);
/* To the nearest, ties to even. */
uint8_t float_to_float8(DType dtype, float real);

#endif
