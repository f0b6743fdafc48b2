/* Steps on sorted tensors, for order statistics and for sets. */
#ifndef IR_OPS_SORTING_H
#define IR_OPS_SORTING_H

#include "ir/ops/indexing.h"

typedef struct Sorted {
    Value *values, *origins;
} Sorted;

/* Stable, with NaN as the greatest. */
Sorted sort_along(Builder *b, Value *x, int dim, bool descending);
/* True for the first element along `dim`, and for each that differs from the one before. */
Value *run_starts(Builder *b, Value *x, int dim);
/* Where values belong in rows that are sorted along their last dimension: before their equals,
 * or after them if `right`. One vector serves values of any shape. */
Value *search_sorted(Builder *b, Value *rows, Value *values, bool right);

#endif
