/* Removes what no output and no effect depends on. */
#include "passes/query.h"
#include "passes/run.h"

/* Arguments hold sizes and not the values that computed them, so these are the "uses" of those. */
static void note_size(Map *needed, Size size) {
    if (!size_is_constant(size)) {
        *map_slot(needed, &size, sizeof size) = needed;
    }
}

static void note_sizes(Map *needed, const Arg *arg) {
    if (arg->kind == ARG_INT || arg->kind == ARG_BOOL) {
        note_size(needed, arg->size);
    } else if (arg->kind == ARG_INTS) {
        EACH(size, arg->ints) {
            note_size(needed, *size);
        }
    } else if (arg->kind == ARG_LIST) {
        EACH(item, arg->list) {
            note_sizes(needed, item);
        }
    }
}

static bool gives_needed_size(const Map *needed, const Node *node) {
    EACH(result, node->results) {
        if ((*result)->kind >= VALUE_INT && map_get(needed, &(*result)->size, sizeof(Size))) {
            return true;
        }
    }
    return false;
}

/* A node that finds a size stays, since shapes and requirements may hold that size. */
static bool is_live(const PassRun *run, const Map *needed, const Node *node) {
    return !node_is_unused(node) || node->fresh_sizes.count || node_has_effect(node) ||
           (!run->for_codegen && gives_needed_size(needed, node));
}

void remove_dead_nodes(PassRun *run, Graph *graph) {
    Map needed = {.arena = run->arena};
    EACH(output, graph->outputs) {
        note_sizes(&needed, output->arg);
    }
    for (Node *node = graph->last; node; node = node->previous) {
        if (!is_live(run, &needed, node)) {
            node_erase(node);
            count_rewrite(run, "dead-node");
            continue;
        }
        for (int i = 0; i < node->arg_count; i++) {
            note_sizes(&needed, &node->args[i]);
        }
    }
}

void remove_dead_code(PassRun *run, Graph *graph) {
    remove_dead_nodes(run, graph);
    if (graph == run->program->graph) {
        graph_drop_unused_weights(graph);
    }
}
