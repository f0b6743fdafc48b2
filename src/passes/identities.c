/* Removes nodes whose result equals their first argument. */
#include "passes/query.h"
#include "passes/run.h"

static bool keeps_order(Ints dims) {
    for (int d = 0; d < dims.count; d++) {
        if (!size_is(dims.items[d], d) && !size_is(dims.items[d], d - dims.count)) {
            return false;
        }
    }
    return true;
}

/* Whether an equal dtype and shape would mean equal elements. */
static bool may_be_identity(const Node *node) {
    switch (node->op->id) {
    case OP_CLONE:
    case OP_TO_COPY:
    case OP_ALIAS:
    case OP_EXPAND:
    case OP_SLICE: return true;
    case OP_PERMUTE: return keeps_order(get_ints(node, "dims"));
    default:
        return node_only_reshapes(node) || (node->op->flags & MAYBE_VIEW && !node_drops_out(node));
    }
}

static bool is_identity(const Node *node) {
    if (!may_be_identity(node) || node->results.count != 1 || !arg_is_tensor(&node->args[0])) {
        return false;
    }
    const Value *self = get_self(node), *result = node->results.items[0];
    return self->dtype == result->dtype && shape_same(&self->shape, &result->shape);
}

void drop_identities(PassRun *run, Graph *graph) {
    EACH_NODE(node, graph) {
        if (is_identity(node)) {
            node_replace_first(node, get_self(node));
            count_rewrite(run, "identity");
        }
    }
}
