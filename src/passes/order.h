#ifndef PASSES_ORDER_H
#define PASSES_ORDER_H

#include "ir/graph.h"

/* Moves each node that is used before it is defined to just before its first user. */
void restore_order(Arena *scratch, Graph *graph);

#endif
