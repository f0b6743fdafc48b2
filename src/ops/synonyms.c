#include "ops/helpers.h"

static const OpId meanings[OP_COUNT] = {
#define SYNONYM(id, name, parameters, flags, meaning) [OP_##id] = OP_##meaning,
#include "ops/synonyms.def"
};

static bool has_number_operand(const Node *node) {
    return node->arg_count == 2 &&
           (!arg_is_tensor(&node->args[0]) || !arg_is_tensor(&node->args[1]));
}

Value *expand_synonym(Builder *b, const Node *node) {
    const Op *meaning = &op_table[meanings[node->op->id]];
    /* Code generation takes numbers for tensors, but PyTorch, which sees what lies outside Core
     * ATen expanded, does not. */
    if (meaning->infer && meaning->flags & POINTWISE && !(node->op->flags & CORE) &&
        has_number_operand(node)) {
        return binary(b, meaning->id, node->args[0], node->args[1]);
    }
    return give_all(b, build_node(b, meaning, node->args, node->arg_count));
}
