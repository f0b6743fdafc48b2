#include "passes/outputs.h"

#include "passes/side_table.h"

typedef struct Memory {
    const Value *root; /* the value that it may be a view of; NULL for itself */
    bool updated;      /* of an input: an output replaces its contents */
    bool returned;
} Memory;

static Memory *memory_of(SideTable *table, const Value *value) {
    return side_record(table, value->id);
}

static const Value *root_of(SideTable *table, const Value *value) {
    const Value *root = memory_of(table, value)->root;
    return root ? root : value;
}

static SideTable trace_memory(Arena *arena, const Graph *graph) {
    SideTable table = SIDE_TABLE(arena, Memory);
    EACH_NODE(node, graph) {
        if (!node->in_place && !(node->op->flags & (VIEW | MAYBE_VIEW))) {
            continue;
        }
        EACH(result, node->results) {
            if (node->op->flags & VIEW || (*result)->dtype == get_self(node)->dtype) {
                memory_of(&table, *result)->root = root_of(&table, get_self(node));
            }
        }
    }
    return table;
}

const bool *outputs_that_view_inputs(Arena *arena, const Graph *graph) {
    SideTable table = trace_memory(arena, graph);
    bool *views = NEW_ARRAY(arena, bool, graph->outputs.count);
    int count = 0;
    EACH(output, graph->outputs) {
        if (output->kind == OUTPUT_USER) {
            views[count++] =
                arg_is_tensor(output->arg) && !root_of(&table, output->arg->value)->node;
        }
    }
    return views;
}

static void copy_output(Graph *graph, const Output *output) {
    Builder b = builder_at_end(graph, &no_meta);
    operand_set(output->arg, CALL(&b, OP_CLONE, output->arg->value));
}

/* Control flow wants results that share memory with nothing else. */
static void separate_results(PassRun *run, Graph *graph) {
    if (graph == run->program->graph) {
        return;
    }
    SideTable table = trace_memory(run->arena, graph);
    EACH(output, graph->outputs) {
        if (arg_is_tensor(output->arg)) {
            const Value *root = root_of(&table, output->arg->value);
            if (!root->node || memory_of(&table, root)->returned) {
                copy_output(graph, output);
            }
            memory_of(&table, root)->returned = true;
        }
    }
}

void separate_outputs(PassRun *run, const bool *was_view) {
    Graph *graph = run->program->graph;
    SideTable table = trace_memory(run->arena, graph);
    EACH(output, graph->outputs) {
        if (output->mutated) {
            memory_of(&table, output->mutated)->updated = true;
        }
    }
    EACH(output, graph->outputs) {
        const bool may_view = output->kind == OUTPUT_USER && *was_view++;
        if (!arg_is_tensor(output->arg)) {
            continue;
        }
        /* Mutations are written back at the end, one after another, and are identified by their
         * value's name. */
        const Value *root = root_of(&table, output->arg->value);
        Memory *memory = memory_of(&table, output->arg->value);
        if ((!root->node && (!may_view || memory_of(&table, root)->updated)) ||
            (output->mutated && memory->returned)) {
            copy_output(graph, output);
        }
        memory->returned = true;
    }
    each_graph(run, graph, separate_results);
}
