/* Operators that a user has registered with a kernel. They are rows outside the table, whose id is
 * OP_CUSTOM, and they last as long as the process. */
#ifndef IR_CUSTOM_H
#define IR_CUSTOM_H

#include "ir/graph.h"

typedef struct CustomOp {
    Op op;
    const Schema *schema;
    const char *kernel;
    int row_dims;
    Arena *arena;
    const struct CustomOp *earlier;
} CustomOp;

/* No rule can tell the results' types, so a node has one more argument than PyTorch's schema, of
 * this name: a list with each result's dtype and then its sizes. */
#define RESULT_TYPES "_result_types"

/* Takes what pf_operator holds, and fails with PF_USAGE if that is malformed. On success, the
 * arena must never be freed. */
void custom_op_register(Arena *arena, const char *schema, const char *kernel, int64_t row_dims);
/* By the archive's name for it, such as "mylib.swish.default"; or NULL. */
const Op *custom_op_find(const char *name);

static inline const CustomOp *custom_op_of(const Op *op) {
    return op->id == OP_CUSTOM ? (const CustomOp *)op : NULL;
}

#endif
