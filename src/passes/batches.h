/* The kinds of node that `batch-fusion` can do several of at once. */
#ifndef PASSES_BATCHES_H
#define PASSES_BATCHES_H

#include "passes/run.h"

typedef VEC(Node *) Nodes;

typedef struct BatchKind {
    const char *name;
    /* False if the node is not of this kind. Nodes can share a batch if their keys are equal. */
    bool (*describe)(const PassRun *run, const Node *node, Text *key);
    /* Gives the members' first results: stacked, or else side by side in the last dimension. */
    Value *(*build)(Builder *b, Nodes members);
    bool stacks;
} BatchKind;

extern const BatchKind shared_input_linears, separate_linears, layer_norms, pointwise_nodes;

#endif
