/* Primitive operators on host tensors: those that are commonly applied to weights. */
#ifndef PASSES_EVALUATE_H
#define PASSES_EVALUATE_H

#include "ir/graph.h"

/* The data of an operand. Its memory is valid while the evaluation lasts. */
typedef Tensor OperandData(void *data, const Value *operand);

/* Whether the result can be had without computing: as other strides, or one repeated number. */
bool is_free_to_evaluate(const Node *node);
/* For such a node. `self` is NULL if it has no operand. Only some reshapes need to copy. */
Tensor evaluate_free(Arena *arena, const Node *node, const Tensor *self);

bool can_compute(const Node *node);
/* Fills `result`, which is row-major. */
void compute(Arena *scratch, const Node *node, const Tensor *result, OperandData *operand,
             void *data);

#endif
