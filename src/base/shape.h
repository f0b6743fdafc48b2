/* A short list of sizes, passed by value: a shape, strides, or an operator's int[] argument. */
#ifndef BASE_SHAPE_H
#define BASE_SHAPE_H

#include "base/size.h"
#include "base/tensor.h"

typedef struct Shape {
    int rank;
    Size dims[MAX_RANK];
} Shape;

/* Growing a shape past MAX_RANK fails with PF_UNSUPPORTED. */
void shape_push(Shape *shape, Size size);
void shape_insert(Shape *shape, int dim, Size size);
void shape_remove(Shape *shape, int dim);

Shape shape_of_tensor(const Tensor *tensor);
Size shape_count(const Shape *shape);
/* Fails if the constant sizes, zeroes aside, multiply to more than MAX_ELEMENTS. */
void shape_check_count(const Shape *shape);
/* The product of dims from `first` to before `end`. */
Size shape_product(const Shape *shape, int first, int end);
/* Row-major. */
Shape shape_strides(const Shape *shape);
bool shape_same(const Shape *a, const Shape *b);
bool shape_is_constant(const Shape *shape);

/* Such as "[2, s0]". */
void shape_print(Text *text, const Shape *shape);
const char *shape_string(Arena *arena, const Shape *shape);

#endif
