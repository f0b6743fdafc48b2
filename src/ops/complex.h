/* Operators on complex tensors expand to operators on their real and imaginary parts. The tables in
 * complex_rules.c say by which rule, and an operator that is in neither of them is refused. */
#ifndef OPS_COMPLEX_H
#define OPS_COMPLEX_H

#include "ops/helpers.h"

typedef struct ComplexParts {
    Value *re, *im;
} ComplexParts;

/* Of a tensor or number, real or complex, once it is converted to the complex `dtype`. */
ComplexParts parts_as(Builder *b, const Arg *x, DType dtype);
ComplexParts parts_of(Builder *b, Value *x);
Value *from_parts(Builder *b, ComplexParts z);

/* These return a real tensor as it is. */
Value *conjugate(Builder *b, Value *x);
Value *real_part(Builder *b, Value *x);

/* Rules for complex operands */
OpRule complex_partwise, complex_convert, complex_reinterpret, complex_function, complex_arithmetic,
    complex_power, complex_comparison, complex_bilinear, complex_product;

#endif
