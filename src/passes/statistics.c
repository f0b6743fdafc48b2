/* Batch and instance norms in training write to their running statistics without saying so. */
#include "ops/geometry.h"
#include "passes/aliasing.h"
#include "passes/query.h"

static void write_statistic(Builder *b, const Node *node, const char *name, Value *contents) {
    if (contents) {
        build_in_place(b, &op_table[OP_COPY], (Arg[]){ARG(get_arg(node, name)), ARG(contents)}, 2);
    }
}

/* A node with the same first results that writes nothing. */
static const Node *build_pure_norm(Builder *b, const Node *node) {
    if (node->op->id == OP_BATCH_NORM_WITH_UPDATE) {
        return build_node(b, &op_table[OP_BATCH_NORM_WITH_UPDATE_FUNCTIONAL], node->args,
                          node->arg_count);
    }
    if (node->op->id == OP_BATCH_NORM_LEGIT) {
        return build_node(b, &op_table[OP_BATCH_NORM_FUNCTIONAL], node->args, node->arg_count);
    }
    Arg *args = node_args_copy(b->arena, node);
    *copied_arg(args, node, "running_mean") = *copied_arg(args, node, "running_var") = NONE;
    return build_node(b, node->op, args, node->arg_count);
}

void expose_statistics_updates(PassRun *run, Graph *graph) {
    EACH_NODE(node, graph) {
        Builder b = builder_before(node);
        Value *mean = NULL, *variance = NULL;
        if (!updated_statistics(&b, node, &mean, &variance)) {
            continue;
        }
        write_statistic(&b, node, "running_mean", mean);
        write_statistic(&b, node, "running_var", variance);
        node_replace(node, build_pure_norm(&b, node)->results.items);
        count_rewrite(run, "update-statistics");
    }
}
