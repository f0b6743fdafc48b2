#ifndef CODEGEN_LOWER_SORT_H
#define CODEGEN_LOWER_SORT_H

#include "codegen/lower/lowering.h"

/* sort, topk, kthvalue and median. Returns false for any other node. */
bool lower_sorting(Lowering *l, const Node *node);

#endif
