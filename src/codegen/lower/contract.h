/* Matrix products, convolutions and attention: all are sums of products over some loops. */
#ifndef CODEGEN_LOWER_CONTRACT_H
#define CODEGEN_LOWER_CONTRACT_H

#include "codegen/lower/lowering.h"

/* The result has the variables of `view`, and is laid out in the order of `loops`. */
View contracted(Lowering *l, const View *view, const Loops *loops, const Loops *inner,
                const Term *a, const Term *b);
View convolved(Lowering *l, const Node *node);
View attended(Lowering *l, const Node *node);

#endif
