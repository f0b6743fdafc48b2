/* Matrix products, convolutions and attention: all are sums of products over some loops. */
#ifndef CODEGEN_LOWER_CONTRACT_H
#define CODEGEN_LOWER_CONTRACT_H

#include "codegen/lower/lowering.h"
#include "ops/geometry.h"

/* The result has the variables of `view`, and is laid out in the order of `loops`. */
View contracted(Lowering *l, const View *view, const Loops *loops, const Loops *inner,
                const Term *a, const Term *b);
/* A view whose dimensions are these loops, whatever their extents. It has no term yet. */
View view_over(DType dtype, const Loops *loops);

typedef struct Convolving {
    ConvolutionGeometry geometry;
    View input, weight;
    View result; /* with no term yet; its shape takes the place of any output padding */
    /* Whether a transposed convolution may multiply weights that could be infinite with zeroes
     * around its input, as a plain one does. */
    bool may_multiply_padding;
} Convolving;

View convolved(Lowering *l, const Convolving *c);
/* An image's loops, in the order that has its channels innermost. */
Loops channels_last(const View *view);

void lower_convolution(Lowering *l, const Node *node);
void lower_convolution_gradients(Lowering *l, const Node *node);
void lower_attention(Lowering *l, const Node *node);
void lower_attention_gradients(Lowering *l, const Node *node);

#endif
