#include "passes/aliasing.h"

static bool is_region(const Node *node) {
    return string_starts_with(node->op->name, "higher_order.wrap_with_");
}

void inline_regions(PassRun *run, Graph *graph) {
    for (Node *node = graph->first; node;) {
        if (!is_region(node)) {
            node = node->next;
            continue;
        }
        const Arg *operands = &node->args[node->arg_count - 1];
        node = node_inline(node, node_next_subgraph(node, NULL)->graph, operands->list.items,
                           operands->list.count);
        count_rewrite(run, "inline-region");
    }
}
