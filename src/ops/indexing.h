/* Steps with tensors of indices that several families share. */
#ifndef OPS_INDEXING_H
#define OPS_INDEXING_H

#include "ops/helpers.h"

void check_index(const Value *index);
/* Stops the run with this message unless every element is true. */
void assert_all(Builder *b, Value *condition, const char *message);
/* An integer that the data gives, for use as a size. */
Size size_from_data(Builder *b, Value *number);

Value *as_vector(Builder *b, Value *x);
/* Puts the dimensions of `index` in place of `dim`. Negative indices are out of range. */
Value *select_along(Builder *b, Value *x, int dim, Value *index);
/* How often each number below `limit` occurs in a vector. */
Value *count_each(Builder *b, Value *numbers, Size limit);

#endif
