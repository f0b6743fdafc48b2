/* The rules of `split-cat` that involve a cat or a stack. */
#ifndef PASSES_JOINS_H
#define PASSES_JOINS_H

#include "passes/slices.h"

bool is_join(const Node *node);
/* Drops empty inputs, and takes each run of neighbouring slices from their base at once. */
bool simplify_join(Cutter *c, Node *node);
/* Builds a slice of a join from the join's inputs. NULL if that would not be simpler. */
Value *slice_of_join(Cutter *c, const Slice *slice);

/* A builder whose nodes carry the merged metadata of `value`'s node and its first operand's. False
 * if the latter has already merged so many that going on would take quadratic time and memory. */
bool builder_for_pair(const Value *value, Builder *b);

#endif
