#include "ir/verify.h"

#include "ir/internal.h"
#include "ir/print.h"
#include "ir/rewrite.h"

#include <string.h>

typedef struct GraphVerifier {
    Program *program;
    pf_status status;
    Arena *scratch;
    const Graph **homes;  /* by value id: the graph that has defined it so far */
    int *use_counts;      /* by value id */
    const Value **values; /* by id; NULL for those no longer in the program */
} GraphVerifier;

/* Where the walk stands. */
typedef struct WalkPosition {
    GraphVerifier *v;
    Graph *graph;
    const Node *node; /* NULL among the outputs */
} WalkPosition;

#define INSIST(v, condition, ...) ((condition) ? (void)0 : fail((v)->status, __VA_ARGS__))

static void verify_graph(GraphVerifier *v, Graph *graph);

static void define(GraphVerifier *v, const Graph *graph, const Value *value, const Node *node) {
    INSIST(v, value->name && map_get_name(&graph->names, value->name) == value,
           "the name '%s' is not that of exactly one value", value->name ? value->name : "");
    INSIST(v, value->id >= 0 && value->id < v->program->value_count && !v->homes[value->id],
           "'%s' is defined twice", value->name);
    INSIST(v, value->node == node, "'%s' does not know what defines it", value->name);
    INSIST(v, value->dtype != NO_DTYPE, "'%s' has no dtype", value->name);
    v->homes[value->id] = graph;
    v->values[value->id] = value;
}

static const char *user_of(const WalkPosition *place) {
    const Node *node = place->node;
    if (!node) {
        return "an output";
    }
    return string_printf(place->v->scratch, "'%s' (%s)", node->name,
                         meta_describe(place->v->scratch, node->meta, node->op->name));
}

static void verify_operand(void *data, Arg *operand) {
    const WalkPosition *place = data;
    GraphVerifier *v = place->v;
    const Value *value = operand->value;
    if (value->id < 0 || value->id >= v->program->value_count ||
        v->homes[value->id] != place->graph) {
        fail(v->status, "%s uses '%s' (%s), which %s", user_of(place), value->name,
             type_string(v->scratch, value),
             value->node ? "no node ahead of it defines" : "has no place in the signature");
    }
    INSIST(v, operand->user == place->node, "a use of '%s' names the wrong user", value->name);
    v->use_counts[value->id]++;
}

static void compare_types(Node *node, Values types, void *data) {
    GraphVerifier *v = data;
    INSIST(v, types.count == node->results.count, "it has %d results, where %d are inferred",
           node->results.count, types.count);
    for (int i = 0; i < types.count; i++) {
        const Value *result = node->results.items[i];
        INSIST(v, types_agree(result, types.items[i]), "'%s' is %s, where %s is inferred",
               result->name, type_string(v->scratch, result),
               type_string(v->scratch, types.items[i]));
    }
}

static void verify_node(GraphVerifier *v, Graph *graph, Node *node) {
    INSIST(v, node->graph == graph && !node->erased && node->meta,
           "'%s' does not belong to its graph", node->name);
    INSIST(v, (node->next ? node->next->previous : graph->last) == node,
           "the order of the nodes is broken after '%s'", node->name);
    INSIST(v, !(node->in_place && v->program->functional),
           "'%s' writes to a tensor in a functional graph", node->name);
    node_each_operand(node, verify_operand, &(WalkPosition){v, graph, node});
    Context context;
    context_enter(&context, "node", node->name);
    EACH_SUBGRAPH(arg, node) {
        verify_graph(v, arg->graph);
    }
    node_infer(node, NULL, compare_types, v);
    context_leave(&context);
    EACH(result, node->results) {
        define(v, graph, *result, node);
    }
}

static void verify_weight(GraphVerifier *v, const Input *input, Map *targets) {
    const Value *value = input->value;
    INSIST(v, input->target && value->data, "the weight '%s' has no name or no data", input->name);
    const Shape stored = shape_of_tensor(value->data);
    INSIST(v, value->data->dtype == value->dtype && shape_same(&stored, &value->shape),
           "'%s' is %s, and its data is %s%s", input->name, type_string(v->scratch, value),
           dtype_name(value->data->dtype), shape_string(v->scratch, &stored));
    INSIST(v, !map_get_name(targets, input->target), "two weights are called '%s'", input->target);
    map_put_name(targets, input->target, (void *)input);
}

static void verify_inputs(GraphVerifier *v, const Graph *graph) {
    Map targets = {.arena = v->scratch};
    EACH(input, graph->inputs) {
        INSIST(v, !input->value == (input->kind == INPUT_SPECIALISED),
               "the input '%s' must have either a value or a constant", input->name);
        if (!input->value) {
            continue;
        }
        define(v, graph, input->value, NULL);
        INSIST(v, string_equal(input->name, input->value->name),
               "the signature calls '%s' by the name '%s'", input->value->name, input->name);
        if (input->kind != INPUT_USER) {
            INSIST(v, graph == v->program->graph, "a subgraph has the weight '%s'", input->name);
            verify_weight(v, input, &targets);
        }
    }
}

static void verify_mutation(GraphVerifier *v, const Graph *graph, const Output *output, Map *seen) {
    const Value *target = output->mutated;
    INSIST(v, target && !target->node && v->homes[target->id] == graph,
           "an output updates something that is no input");
    INSIST(v, output == graph->outputs.items || output[-1].kind == OUTPUT_MUTATION,
           "the update of '%s' comes after a user output", target->name);
    INSIST(v, output->arg->kind == ARG_VALUE && types_agree(target, output->arg->value),
           "the update of '%s' is not of its type, %s", target->name,
           type_string(v->scratch, target));
    INSIST(v, !map_get_name(seen, target->name), "'%s' is updated twice", target->name);
    map_put_name(seen, target->name, (void *)output);
}

static void verify_uses(GraphVerifier *v, const Value *value) {
    int count = 0;
    EACH_USE(use, value) {
        INSIST(v, use->value == value, "'%s' lists a use of another value", value->name);
        count++;
    }
    INSIST(v, count == v->use_counts[value->id], "the list of uses of '%s' is wrong", value->name);
}

static void verify_graph(GraphVerifier *v, Graph *graph) {
    verify_inputs(v, graph);
    EACH_NODE(node, graph) {
        verify_node(v, graph, node);
    }
    Map mutated = {.arena = v->scratch};
    EACH(output, graph->outputs) {
        if (output->arg->kind == ARG_VALUE) {
            verify_operand(&(WalkPosition){v, graph, NULL}, output->arg);
        }
        if (output->kind == OUTPUT_MUTATION) {
            verify_mutation(v, graph, output, &mutated);
        }
    }
}

void program_verify(Program *program, pf_status status) {
    Arena *scratch = arena_new(program->arena);
    GraphVerifier v = {program,
                       status,
                       scratch,
                       NEW_ARRAY(scratch, const Graph *, program->value_count),
                       NEW_ARRAY(scratch, int, program->value_count),
                       NEW_ARRAY(scratch, const Value *, program->value_count)};
    verify_graph(&v, program->graph);
    for (int id = 0; id < program->value_count; id++) {
        if (v.values[id]) {
            verify_uses(&v, v.values[id]);
        }
    }
    arena_free(scratch);
}

const char *user_inputs_string(Arena *arena, const Program *program) {
    Text text = {.arena = arena};
    EACH(input, program->graph->inputs) {
        if (input->kind == INPUT_USER) {
            text_printf(&text, "%s%s: ", text.length ? ", " : "", input->name);
            type_print(&text, input->value);
        } else if (input->kind == INPUT_SPECIALISED) {
            text_printf(&text, "%s%s = ", text.length ? ", " : "", input->name);
            arg_print(&text, &input->literal);
        }
    }
    return text_string(&text);
}
