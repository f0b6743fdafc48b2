#include "ir/internal.h"

#include <ctype.h>
#include <string.h>

Program *program_new(Arena *arena) {
    Program *program = NEW(arena, Program);
    program->arena = arena;
    program->sizes = size_pool_new(arena);
    program->tables = NEW(arena, ProgramTables);
    program->tables->ops.arena = arena;
    program->tables->requirements.arena = arena;
    program->tables->known_types.arena = arena;
    program->tables->key.arena = arena;
    program->graph = graph_new(program, NULL);
    return program;
}

void requirement_add(Program *program, Requirement requirement) {
    Size condition = requirement.condition;
    if (size_is(condition, 0)) {
        fail(PF_BAD_INPUT, "%s", requirement.message);
    }
    if (size_is_constant(condition)) {
        return;
    }
    const int64_t key[] = {condition.constant, (intptr_t)condition.sum, requirement.branch};
    void **recorded = map_slot(&program->tables->requirements, key, sizeof key);
    if (!*recorded) {
        *recorded = program;
        requirement.message = string_copy(program->arena, requirement.message);
        PUSH(program->arena, program->requirements, requirement);
    }
}

void program_require(Program *program, Size condition, const char *message) {
    requirement_add(program, (Requirement){condition, message, 0});
}

void graph_require(const Graph *graph, Size condition, const char *message) {
    requirement_add(graph->program, (Requirement){condition, message, graph->branch});
}

Graph *graph_new(Program *program, const char *name) {
    Graph *graph = NEW(program->arena, Graph);
    graph->program = program;
    graph->arena = graph->names.arena = program->arena;
    graph->name = string_copy(program->arena, name);
    return graph;
}

Value *value_new(Graph *graph, const Value *type) {
    Value *value = NEW(graph->arena, Value);
    value->kind = type->kind;
    value->dtype = type->dtype;
    value->shape.rank = type->shape.rank;
    memcpy(value->shape.dims, type->shape.dims, (size_t)type->shape.rank * sizeof(Size));
    value->size = type->size;
    value->on_host = type->on_host;
    value->id = graph_is_scratch(graph) ? -1 : graph->program->value_count++;
    return value;
}

/* Adds `input` at `position`, under its name or one like it. */
static Input *insert_input(Graph *graph, int position, Input input, const Value *type) {
    Arena *arena = graph->arena;
    input.value = type ? value_new(graph, type) : NULL;
    input.name = name_claim(graph, input.name, type ? (void *)input.value : (void *)graph);
    input.target = string_copy(arena, input.target);
    input.literal = arg_copy(arena, &input.literal);
    if (type) {
        input.value->name = input.name;
        input.value->data = type->data ? arena_copy(arena, type->data, 1, sizeof(Tensor)) : NULL;
        input.value->layout =
            type->layout ? arena_copy(arena, type->layout, 1, sizeof(EagerLayout)) : NULL;
    }
    PUSH(arena, graph->inputs, input);
    Input *place = &graph->inputs.items[position];
    memmove(place + 1, place, (size_t)(graph->inputs.count - 1 - position) * sizeof input);
    *place = input;
    return place;
}

Value *graph_add_input(Graph *graph, Input input, const Value *type) {
    if (map_get(&graph->names, input.name, strlen(input.name))) {
        fail(PF_BAD_INPUT, "the name '%s' is given to two values", input.name);
    }
    if (type) {
        shape_check_count(&type->shape);
    }
    return insert_input(graph, graph->inputs.count, input, type)->value;
}

Value *graph_add_constant(Graph *graph, const char *hint, const Tensor *data) {
    ENSURE(graph == graph->program->graph || graph_is_scratch(graph));
    char *name = (char *)string_printf(graph->arena, "c_%s", hint);
    for (char *at = name; *at; at++) {
        *at = isalnum((unsigned char)*at) ? *at : '_';
    }
    /* PyTorch calls a graph with its weights first and the user's inputs last. */
    int position = graph->inputs.count;
    while (position && graph->inputs.items[position - 1].kind <= INPUT_SPECIALISED) {
        position--;
    }
    const Value type = {.dtype = data->dtype, .shape = shape_of_tensor(data), .data = data};
    Input *input =
        insert_input(graph, position, (Input){.kind = INPUT_CONSTANT, .name = name}, &type);
    input->target = input->name;
    return input->value;
}

/* If the model reaches a buffer other than through its attribute, export records a constant with
 * the same data, and leaves the buffer unused. The two then swap names, so that the state has the
 * name that the user knows. */
void graph_make_buffer(Graph *graph, Input *constant) {
    constant->kind = INPUT_BUFFER;
    EACH(other, graph->inputs) {
        if (other != constant && other->kind == INPUT_BUFFER && !other->value->uses &&
            other->value->data->data == constant->value->data->data &&
            shape_same(&other->value->shape, &constant->value->shape)) {
            const Input buffer = *other;
            other->target = constant->target;
            other->persistent = false;
            constant->target = buffer.target;
            constant->persistent = buffer.persistent;
            return;
        }
    }
}

static Arg *output_arg(Graph *graph, Arg arg) {
    Arg *copy = NEW(graph->arena, Arg);
    *copy = arg_copy(graph->arena, &arg);
    if (copy->kind == ARG_LIST || copy->kind == ARG_GRAPH) {
        fail(PF_UNSUPPORTED, "an output of the graph is neither a tensor nor a plain value");
    }
    if (copy->kind == ARG_VALUE) {
        use_link(copy, NULL);
    }
    return copy;
}

void graph_add_output(Graph *graph, Arg arg) {
    PUSH(graph->arena, graph->outputs, (Output){OUTPUT_USER, output_arg(graph, arg), NULL});
}

void graph_remove_output(Graph *graph, int position) {
    Output *output = &graph->outputs.items[position];
    if (output->arg->kind == ARG_VALUE) {
        use_unlink(output->arg);
    }
    memmove(output, output + 1, (size_t)(--graph->outputs.count - position) * sizeof *output);
}

void graph_add_mutation(Graph *graph, Value *input, Value *contents) {
    const Output mutation = {OUTPUT_MUTATION, output_arg(graph, arg_value(contents)), input};
    PUSH(graph->arena, graph->outputs, mutation);
    Output *place = &graph->outputs.items[graph->outputs.count - 1];
    for (; place > graph->outputs.items && place[-1].kind == OUTPUT_USER; place--) {
        *place = place[-1];
    }
    *place = mutation;
}

int value_use_count(const Value *value) {
    int count = 0;
    EACH_USE(use, value) {
        count++;
    }
    return count;
}

const Arg *node_next_subgraph(const Node *node, const Arg *after) {
    const int first = after ? (int)(after - node->args) + 1 : 0;
    for (int i = first; node->has_subgraphs && i < node->arg_count; i++) {
        if (node->args[i].kind == ARG_GRAPH) {
            return &node->args[i];
        }
    }
    return NULL;
}

static void visit_operands(Arg *args, int count, void (*visit)(void *, Arg *), void *data) {
    for (int i = 0; i < count; i++) {
        if (args[i].kind == ARG_VALUE) {
            visit(data, &args[i]);
        } else if (args[i].kind == ARG_LIST) {
            visit_operands(args[i].list.items, args[i].list.count, visit, data);
        }
    }
}

void node_each_operand(const Node *node, void (*visit)(void *data, Arg *operand), void *data) {
    visit_operands(node->args, node->arg_count, visit, data);
}

void use_link(Arg *use, Node *user) {
    use->user = user;
    use->previous_use = NULL;
    use->next_use = use->value->uses;
    if (use->next_use) {
        use->next_use->previous_use = use;
    }
    use->value->uses = use;
}

void use_unlink(Arg *use) {
    *(use->previous_use ? &use->previous_use->next_use : &use->value->uses) = use->next_use;
    if (use->next_use) {
        use->next_use->previous_use = use->previous_use;
    }
    use->previous_use = use->next_use = NULL;
}

static void link_operand(void *node, Arg *operand) {
    use_link(operand, node);
}

static void unlink_operand(void *node, Arg *operand) {
    (void)node;
    use_unlink(operand);
}

void node_link(Node *node, Node *before) {
    Graph *graph = node->graph;
    graph->had_subgraphs |= node->has_subgraphs;
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
    node_each_operand(node, link_operand, node);
}

/* The node keeps its `next`, so that a walk may go on from it. */
void node_unlink(Node *node) {
    Graph *graph = node->graph;
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
    node_each_operand(node, unlink_operand, node);
}

static void add_nodes(Arena *arena, NodeList *nodes, const Graph *graph) {
    EACH_NODE(node, graph) {
        PUSH(arena, *nodes, node);
        for (int i = 0; i < node->arg_count; i++) {
            if (node->args[i].kind == ARG_GRAPH) {
                add_nodes(arena, nodes, node->args[i].graph);
            }
        }
    }
}

NodeList list_nodes(Arena *arena, const Program *program) {
    NodeList nodes = {0};
    add_nodes(arena, &nodes, program->graph);
    return nodes;
}
