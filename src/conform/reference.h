/* The meaning of the kernel IR's operations, one lane at a time. */
#ifndef CONFORM_REFERENCE_H
#define CONFORM_REFERENCE_H

#include "base/dtype.h"

#include <portfire/kernel.h>

/* An element as it lies in memory. */
typedef struct Lane {
    uint8_t bytes[8];
} Lane;

typedef struct Vector {
    DType dtype;
    int count;
    Lane lanes[16];
} Vector;

/* Lane `l` of a constant, or of an operation on nothing but its operands. */
Lane lane_result(const pf_instruction *instruction, const Vector *a, const Vector *b,
                 const Vector *c, int l);

#endif
