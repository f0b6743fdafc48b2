/* Small graphs that between them reach each schedule, with their meaning in plain C. */
#ifndef CONFORM_EXAMPLES_H
#define CONFORM_EXAMPLES_H

#include "ir/builder.h"

enum { EXAMPLE_RANK = 4, EXAMPLE_OPERANDS = 3 };

typedef enum OperandKind {
    OPERAND_INPUT,  /* random numbers from -1 to 1 */
    OPERAND_WEIGHT, /* likewise, but known while compiling */
    OPERAND_INDEX   /* random int64 positions along the first dimension of the first operand */
} OperandKind;

typedef struct Operand {
    int64_t sizes[EXAMPLE_RANK]; /* ended by 0 */
    OperandKind kind;
    const double *values; /* filled in for `expect` */
} Operand;

typedef struct Example {
    const char *name;
    DType dtype;
    Value *(*build)(Builder *b, Value *const *in);
    /* The element of the result at an index. */
    double (*expect)(const Operand *in, const int64_t *at);
    Operand operands[EXAMPLE_OPERANDS];
} Example;

extern const Example examples[];
extern const int example_count;

#endif
