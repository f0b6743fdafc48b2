/* Steps on sorted tensors, for order statistics and for sets. */
#ifndef OPS_SORTING_H
#define OPS_SORTING_H

#include "ops/indexing.h"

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
