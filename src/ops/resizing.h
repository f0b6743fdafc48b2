/* What resizing and grid sampling share. */
#ifndef OPS_RESIZING_H
#define OPS_RESIZING_H

#include "ops/indexing.h"
#include "ops/windows.h"

/* The weight of the element at `offset`, from -1 to 2, for a point `fraction` past element 0. */
Value *cubic_weight(Builder *b, Value *fraction, int offset);
/* Its derivative by the fraction. */
Value *cubic_slope(Builder *b, Value *fraction, int offset);

#endif
