/* In a functional graph `view` and `as_strided` work on any tensor's row-major elements. PyTorch's
 * work on memory, so an archive must first copy a tensor that PyTorch might lay out otherwise. */
#ifndef FRONTEND_ROW_MAJOR_H
#define FRONTEND_ROW_MAJOR_H

#include "ir/graph.h"

/* `row_major` says by value id which tensors are sure to be so. */
bool input_is_row_major(const Value *input);
bool results_are_row_major(const Node *node, const bool *row_major);
bool needs_row_major_copy(const Node *node, const bool *row_major);

#endif
