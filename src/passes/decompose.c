/* Expands operators by their rules in the table, until only wanted ones are left. */
#include "passes/run.h"

#include <string.h>

/* "aten.linear" stands for every overload. */
static bool is_called(const Op *op, const char *name, size_t length) {
    return !strncmp(op->name, name, length) && (!op->name[length] || op->name[length] == '.');
}

static bool is_listed(const Op *op, const char *names) {
    size_t length = 0;
    for (const char *name = NULL; names && (name = next_list_item(&names, &length));) {
        if (is_called(op, name, length)) {
            return true;
        }
    }
    return false;
}

void check_kept_operators(const char *names) {
    size_t length = 0;
    for (const char *name = NULL; names && (name = next_list_item(&names, &length));) {
        int id = 0;
        while (id < OP_COUNT && !is_called(&op_table[id], name, length)) {
            id++;
        }
        if (id == OP_COUNT) {
            fail(PF_USAGE,
                 "there is no operator '%.*s' to keep; names look like aten.linear or "
                 "aten.add.Tensor",
                 (int)length, name);
        }
    }
}

static bool stays_whole(const PassRun *run, const Node *node) {
    const Op *op = node->op;
    if (complex_rule_of(node)) {
        return !run->for_codegen;
    }
    if (run->for_codegen) {
        return op->infer || (node->results.count == 1 && node->results.items[0]->on_host);
    }
    return !op->expand || op->flags & (CORE | OPAQUE) || is_listed(op, run->options.keep);
}

void decompose(PassRun *run, Graph *graph) {
    bool changed = false;
    for (Node *node = graph->first; node;) {
        if (stays_whole(run, node)) {
            node = node->next;
        } else {
            count_rewrite(run, "expand");
            node = node_expand(node);
            changed = true;
        }
    }
    if (changed) { /* such as the steps towards results that nobody uses */
        remove_dead_nodes(run, graph);
    }
}
