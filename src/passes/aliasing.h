/* Which tensors share memory in eager PyTorch, and the steps that come before `functionalize`. */
#ifndef PASSES_ALIASING_H
#define PASSES_ALIASING_H

#include "passes/run.h"
#include "passes/side_table.h"

typedef struct Aliasing {
    SideTable roots;  /* by value */
    SideTable copies; /* by node: a MAYBE_VIEW that copies */
} Aliasing;

Aliasing find_aliasing(Arena *arena, const Graph *graph);
/* The input or result that brought the value's memory into being. */
Value *storage_root(Aliasing *aliasing, Value *value);
/* Strides that force a copy may allow a view when a size is 1. Where a later write would show the
 * difference, this makes the program require that the size is not 1. */
void require_steady_aliasing(Aliasing *aliasing, Graph *graph);
/* Whether the node's results share its first argument's memory. */
bool node_aliases(Aliasing *aliasing, const Node *node);
/* A view that shows the conjugates of complex elements. */
bool node_conjugates_lazily(const Node *node);
/* An in-place node that changes elements, unlike squeeze_ or dropout_ in evaluation. */
bool node_writes(const Node *node);

/* Replaces no_grad and autocast regions by their nodes. */
void inline_regions(PassRun *run, Graph *graph);
/* Makes as_strided and its kin index the row-major elements of their argument. */
void rebase_strided(PassRun *run, Graph *graph);
/* Where a weight that is written overlaps others, makes them all views of one. */
void expose_shared_storage(PassRun *run, Graph *graph);
/* Spells out the writes to running statistics that norms make in training. */
void expose_statistics_updates(PassRun *run, Graph *graph);

#endif
