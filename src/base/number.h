/* Python's arithmetic on ints and floats that follow from sizes, for guards and for the scalar
 * operators alike. Floats are doubles, and round at each step as Python's do.
 *
 * Where Python raises on floats, the result is NaN or infinite: comparisons with NaN are false, and
 * as an int it is 0. */
#ifndef BASE_NUMBER_H
#define BASE_NUMBER_H

#include "base/size.h"

typedef struct Number {
    bool is_float;
    Size size; /* the int, or the float's bits */
} Number;

typedef enum NumberOp {
    /* of two operands */
    NUMBER_ADD,
    NUMBER_SUBTRACT,
    NUMBER_MULTIPLY,
    NUMBER_DIVIDE,
    NUMBER_FLOOR_DIVIDE,
    NUMBER_MODULO,
    NUMBER_POWER,
    NUMBER_MIN,
    NUMBER_MAX,
    NUMBER_SHIFT_LEFT, /* from here to NUMBER_BIT_XOR, of ints only */
    NUMBER_SHIFT_RIGHT,
    NUMBER_BIT_AND,
    NUMBER_BIT_OR,
    NUMBER_BIT_XOR,
    NUMBER_EQUAL, /* from here to NUMBER_OR, the result is a condition */
    NUMBER_UNEQUAL,
    NUMBER_LESS,
    NUMBER_AT_MOST,
    NUMBER_GREATER,
    NUMBER_AT_LEAST,
    NUMBER_AND,
    NUMBER_OR,
    /* of one */
    NUMBER_IDENTITY,
    NUMBER_NEGATE,
    NUMBER_ABSOLUTE,
    NUMBER_NOT,
    NUMBER_FLOAT,
    NUMBER_TRUNCATE,
    NUMBER_FLOOR,
    NUMBER_CEIL,
    NUMBER_ROUND
} NumberOp;

static inline Number number_of_size(Size size) {
    return (Number){false, size};
}
static inline Number number_of_float(double value) {
    return (Number){true, size_of_float(value)};
}

Number number_binary(NumberOp op, Number a, Number b);
Number number_unary(NumberOp op, Number a);
/* One of size_functions.def that takes floats, to which the operands are converted. */
Number number_call(AtomKind function, Number a, Number b);
/* bool(a), as a condition. */
Size number_truth(Number a);
Number number_select(Size condition, Number then, Number otherwise);

#endif
