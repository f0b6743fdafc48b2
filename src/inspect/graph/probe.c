#include "inspect/graph/probe.h"

#include "compiler/pipeline.h"
#include "frontend/json.h"
#include "ir/builder.h"

#include <limits.h>

typedef struct DebugHandle {
    const Node *first, *last;
} DebugHandle;

/* As text, or NULL. */
static const char *handle_of(Arena *arena, const Node *node) {
    if (!node->meta->custom) {
        return NULL;
    }
    const Json *tag = json_parse_string(arena, node->meta->custom);
    return tag->text[0] == '{' ? json_source(arena, json_find(tag, "numeric_debug_handle")) : NULL;
}

static int last_use_of(const Value *value, const int *positions) {
    int last = -1;
    EACH_USE(use, value) {
        int position = use->user ? positions[use->user->id] : INT_MAX;
        last = position > last ? position : last;
    }
    return last;
}

static void note_handle(Map *handles, const char *name, const Node *node) {
    DebugHandle *handle = map_get_name(handles, name);
    if (!handle) {
        handle = NEW(handles->arena, DebugHandle);
        handle->first = node;
        map_put_name(handles, name, handle);
    }
    handle->last = node;
}

Probes probes_list(Arena *arena, const Program *program) {
    int *positions = NEW_ARRAY(arena, int, program->node_count);
    const char **names = NEW_ARRAY(arena, const char *, program->node_count);
    Map handles = {.arena = arena};
    int position = 0;
    EACH_NODE(node, program->graph) {
        positions[node->id] = position++;
        names[node->id] = handle_of(arena, node);
        if (names[node->id]) {
            note_handle(&handles, names[node->id], node);
        }
    }
    Probes probes = {0};
    EACH_NODE(node, program->graph) {
        const DebugHandle *handle =
            names[node->id] ? map_get_name(&handles, names[node->id]) : NULL;
        for (int k = 0; (!handle || handle->last == node) && k < node->results.count; k++) {
            const Value *value = node->results.items[k];
            /* Unused further results are often by-products that PyTorch leaves undefined. */
            if (value->kind != VALUE_TENSOR || (k > 0 && !value->uses)) {
                continue;
            }
            const char *key = handle ? string_printf(arena, "handle/%s/%d", names[node->id], k)
                                     : string_printf(arena, "value/%s", value->name);
            PUSH(arena, probes,
                 (Probe){key, node, k, positions[node->id], last_use_of(value, positions),
                         handle && handle->first != node});
        }
    }
    return probes;
}

static void add_outputs(Program *copy, Probes probes) {
    VEC(Node *) nodes = {0};
    EACH_NODE(node, copy->graph)
        PUSH(copy->arena, nodes, node);
    EACH(probe, probes) {
        ENSURE(probe->position < nodes.count);
        Node *node = nodes.items[probe->position];
        Builder builder = builder_at_end(copy->graph, node->meta);
        builder.before = node->next;
        /* A clone, because a later node may write to the value. */
        Value *snapshot = CALL(&builder, OP_CLONE, node->results.items[probe->result]);
        graph_add_output(copy->graph, arg_value(snapshot));
    }
}

pf_tensors *probes_observe(Arena *arena, const Program *program, Probes probes,
                           const pf_tensors *inputs, Device *device, const pf_options *options) {
    Arena *scratch = arena_new(arena);
    Program *copy = program_copy(scratch, program);
    add_outputs(copy, probes);
    Executable *executable = pipeline_compile(copy, device, options);
    EACH(input, inputs->list)
        executable_bind(executable, (*input)->name, &(*input)->tensor);
    executable_run(executable, NULL);
    pf_tensors *values = tensors_new(arena);
    const Result *result = executable->results + executable->plan->outputs.count - probes.count;
    EACH(probe, probes)
        tensors_add_copy(values, probe->key, &result++->tensor);
    arena_free(executable->arena);
    arena_free(scratch);
    return values;
}
