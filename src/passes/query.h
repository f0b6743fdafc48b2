/* Questions that several passes ask about nodes and values. */
#ifndef PASSES_QUERY_H
#define PASSES_QUERY_H

#include "ir/args.h"

/* Dropout and its kin, when they are switched on. */
bool node_drops_out(const Node *node);
/* It must stay, in its order among others like it: assertions, random numbers. */
bool node_has_effect(const Node *node);
/* Its one result has the elements of its first argument, in the same order. */
bool node_only_reshapes(const Node *node);
bool node_is_unused(const Node *node);
/* All results but the first are unused. */
bool only_first_result_is_used(const Node *node);

/* The graph input that this is, or is a view of; else NULL. */
Value *viewed_input(Value *value);

/* Whether PyTorch can view a tensor of shape `from` as `to`. NULL stands for any strides. */
bool can_view(const Shape *from, const Shape *strides, const Shape *to);
/* Equal in every dimension whose size is not 1. */
bool strides_same(const Shape *shape, const Shape *a, const Shape *b);

/* A copy of the node's arguments, to change and build another node with. */
Arg *node_args_copy(Arena *arena, const Node *node);
/* The entry for a parameter in such a copy. */
Arg *copied_arg(Arg *args, const Node *node, const char *name);

/* The shape with each symbol at the value that export traced with; but `unit`, unless it is NULL,
 * at 1. Recorded strides are compared by value like this, since they may write a size in another
 * form than ours, such as max(1, n // 2). */
Shape shape_as_traced(Shape shape, const Symbol *unit);

#endif
