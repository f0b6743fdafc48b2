/* A tensor as the term for one of its elements. */
#ifndef CODEGEN_LOWER_VIEW_H
#define CODEGEN_LOWER_VIEW_H

#include "codegen/stages/stage.h"

typedef struct View {
    DType dtype;
    Shape shape;
    Shape index;      /* the variable for each dimension, or 0 where its size is 1 */
    const Term *term; /* cheap enough to evaluate wherever it is needed */
} View;

/* Fresh variables, and no term yet. */
View view_new(Codegen *g, DType dtype, const Shape *shape);
/* Row-major. */
View view_of_buffer(Codegen *g, Buffer *buffer, const Shape *shape);
View view_of_weight(Codegen *g, const Tensor *weight);

const Term *view_at(const View *view, const Shape *index);
/* The element that broadcasting puts at this index of a tensor of the same or a higher rank. */
const Term *view_broadcast(const View *view, const Shape *index);
View view_reshape(Codegen *g, const View *view, const Shape *shape);

/* The variables of the dimensions whose bits are set. */
Loops view_loops(const View *view, unsigned dims);
#define ALL_DIMS (~0U)

/* The position of an index among the row-major elements of a shape. */
Size flat_position(const Shape *index, const Shape *shape);

#endif
