#include "ir/loop.h"

#include "ir/internal.h"
#include "ir/rewrite.h"

#include <string.h>

/* A subgraph that is being built. */
typedef struct LoopGraph {
    Builder b;
    Values captured; /* of the outer graph; they stand for the last inputs */
    Map inputs;      /* the input for each value that the subgraph can see */
} LoopGraph;

static LoopGraph open_graph(const Builder *outer, const char *name) {
    LoopGraph inner = {*outer, .inputs = {.arena = outer->arena}};
    inner.b.graph = graph_new(outer->graph->program, name);
    inner.b.graph->branch = outer->graph->branch;
    inner.b.before = NULL;
    return inner;
}

static Value **input_slot(LoopGraph *inner, const Value *value) {
    return (Value **)map_slot(&inner->inputs, &value->id, sizeof value->id);
}

static Value *add_input_like(LoopGraph *inner, const Value *like) {
    Graph *graph = inner->b.graph;
    const char *name = string_printf(inner->b.arena, "operand%d", graph->inputs.count);
    const Value type = {.kind = like->kind, .dtype = like->dtype, .shape = like->shape};
    Value *input = graph_add_input(graph, (Input){INPUT_USER, name}, &type);
    *input_slot(inner, input) = input;
    return input;
}

static void capture(void *data, Arg *operand) {
    LoopGraph *inner = data;
    Value *value = operand->value;
    if (value->node && value->node->graph == inner->b.graph) {
        return;
    }
    if (!*input_slot(inner, value)) {
        Value *input = add_input_like(inner, value);
        *input_slot(inner, value) = input;
        PUSH(inner->b.arena, inner->captured, value);
    }
    operand_set(operand, *input_slot(inner, value));
}

/* A subgraph uses no value of an outer graph, so those that the body read become its inputs. */
static void close_graph(LoopGraph *inner, Value *const *results, int count) {
    Graph *graph = inner->b.graph;
    for (int i = 0; i < count; i++) {
        graph_add_output(graph, arg_value(results[i]));
    }
    EACH_NODE(node, graph) {
        node_each_operand(node, capture, inner);
    }
    EACH(output, graph->outputs) {
        capture(inner, output->arg);
    }
}

static Value **inputs_like(LoopGraph *inner, Value *const *values, int count) {
    Value **inputs = NEW_ARRAY(inner->b.arena, Value *, count);
    for (int i = 0; i < count; i++) {
        inputs[i] = add_input_like(inner, values[i]);
    }
    return inputs;
}

static Value *first_step(Builder *b) {
    return CALL(b, OP_FULL, ((Ints){0}), 0, PF_INT64);
}

/* Where an expansion is only tried out, one iteration checks the body, and the types stay the same.
 */
static void try_iteration(Builder *b, Value *const *carried, int count, LoopBody *body,
                          const void *data) {
    body(b, first_step(b), arena_copy(b->arena, carried, (size_t)count, sizeof(Value *)), data);
}

/* With `stacks`, the scan has one more result: carried[0] after each iteration. */
static const Node *build_scan(Builder *b, Value *sequence, bool stacks, Value **carried, int count,
                              LoopBody *body, const void *data) {
    LoopGraph inner = open_graph(b, "round");
    Value **values = NEW_ARRAY(b->arena, Value *, count + 1);
    memcpy(values, inputs_like(&inner, carried, count), (size_t)count * sizeof(Value *));
    Value slice = {.dtype = sequence->dtype, .shape = sequence->shape};
    shape_remove(&slice.shape, 0);
    body(&inner.b, add_input_like(&inner, &slice), values, data);
    values[count] = values[0];
    close_graph(&inner, values, count + stacks);
    const Node *loop =
        BUILD(b, OP_SCAN, arg_graph(inner.b.graph), tensor_list(b, carried, count), LIST(sequence),
              tensor_list(b, inner.captured.items, inner.captured.count));
    memcpy(carried, loop->results.items, (size_t)count * sizeof(Value *));
    return loop;
}

void loop_times(Builder *b, Size iterations, Value **carried, int count, LoopBody *body,
                const void *data) {
    if (size_is(iterations, 0)) {
        return;
    }
    if (size_is(iterations, 1)) {
        body(b, first_step(b), carried, data);
        return;
    }
    if (graph_is_scratch(b->graph)) {
        try_iteration(b, carried, count, body, data);
        return;
    }
    build_scan(b, CALL(b, OP_ARANGE, 0, iterations, 1), false, carried, count, body, data);
}

Value *loop_over(Builder *b, Value *sequence, Value **carried, int count, LoopBody *body,
                 const void *data) {
    if (!graph_is_scratch(b->graph) && !size_is(sequence->shape.dims[0], 1)) {
        return build_scan(b, sequence, true, carried, count, body, data)->results.items[count];
    }
    body(b, CALL(b, OP_SELECT, sequence, 0, 0), carried, data);
    Shape stacked = {1, {sequence->shape.dims[0]}};
    for (int d = 0; d < carried[0]->shape.rank; d++) {
        shape_push(&stacked, carried[0]->shape.dims[d]);
    }
    return CALL(b, OP_EXPAND, carried[0], &stacked);
}

void loop_while(Builder *b, Value **carried, int count, LoopBody *body, const void *data) {
    if (graph_is_scratch(b->graph)) {
        try_iteration(b, carried, count, body, data);
        return;
    }
    Value **first = NEW_ARRAY(b->arena, Value *, count + 1);
    memcpy(first, carried, (size_t)count * sizeof(Value *));
    first[count] = first_step(b);

    LoopGraph inner = open_graph(b, "round");
    Value **values = inputs_like(&inner, first, count + 1);
    body(&inner.b, values[count], values, data);
    values[count] = CALL(&inner.b, OP_ADD, values[count], 1);
    close_graph(&inner, values, count + 1);

    LoopGraph condition = open_graph(b, "goes_on");
    values = inputs_like(&condition, first, count + 1);
    inputs_like(&condition, inner.captured.items, inner.captured.count);
    close_graph(&condition, values, 1);

    const Node *loop = BUILD(b, OP_WHILE_LOOP, arg_graph(condition.b.graph),
                             arg_graph(inner.b.graph), tensor_list(b, first, count + 1),
                             tensor_list(b, inner.captured.items, inner.captured.count));
    memcpy(carried, loop->results.items, (size_t)count * sizeof(Value *));
}
