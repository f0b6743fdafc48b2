#include "ir/internal.h"

#include <string.h>

/* Far more than any operator needs: reaching it means that expansions form a cycle. */
enum { MAX_EXPANSION_DEPTH = 64 };

Builder builder_at_end(Graph *graph, const Meta *meta) {
    return (Builder){.graph = graph, .arena = graph->arena, .meta = meta ? meta : &no_meta};
}

Builder builder_before(Node *node) {
    Builder b = builder_at_end(node->graph, node->meta);
    b.before = node;
    return b;
}

Values rule_run(Builder b, OpRule *rule, Node *node) {
    RuleState state = {.outer = b.rule, .node = node, .depth = b.rule ? b.rule->depth + 1 : 0};
    ENSURE(state.depth < MAX_EXPANSION_DEPTH);
    b.rule = &state;
    b.name = NULL;
    Value *result = rule(&b, node);
    if (result) {
        give(&b, result);
    }
    return state.results;
}

static void make_results(Node *node, Values types, void *data) {
    (void)data;
    Value **results = NEW_ARRAY(node->graph->arena, Value *, types.count);
    for (int i = 0; i < types.count; i++) {
        results[i] = value_new(node->graph, types.items[i]);
        results[i]->node = node;
    }
    node->results = (Values){results, types.count, types.count};
}

static Node *build(Builder *b, const Op *op, bool in_place, const Arg *args, int count) {
    Graph *graph = b->graph;
    Node *node = NEW(graph->arena, Node);
    *node = (Node){.op = op, .in_place = in_place, .id = -1, .meta = b->meta, .graph = graph};
    Context context;
    context_enter(&context, b->rule ? "its step" : NULL, b->rule ? op->name : NULL);
    node_bind(node, args, count);
    node->op = op_for_arguments(node);
    node_infer(node, b->rule, make_results, NULL);
    context_leave(&context);
    if (graph_is_scratch(graph)) {
        node->name = op->name;
        EACH(result, node->results) {
            (*result)->name = op->name;
        }
    } else {
        node->id = graph->program->node_count++;
        node_name_afresh(node, b->name);
        node_link(node, b->before);
    }
    return node;
}

Node *build_node(Builder *b, const Op *op, const Arg *args, int count) {
    return build(b, op, false, args, count);
}

Node *build_in_place(Builder *b, const Op *op, const Arg *args, int count) {
    return build(b, op, true, args, count);
}

Ints ints_of_args(Size *storage, const Arg *args, int count) {
    for (int i = 0; i < count; i++) {
        ENSURE(args[i].kind == ARG_INT || args[i].kind == ARG_BOOL);
        storage[i] = args[i].size;
    }
    return (Ints){storage, count};
}

Arg tensor_list(Builder *b, Value *const *values, int count) {
    Arg *items = NEW_ARRAY(b->arena, Arg, count);
    for (int i = 0; i < count; i++) {
        items[i] = arg_value(values[i]);
    }
    return arg_list(items, count);
}

void give(Builder *b, Value *result) {
    ENSURE(b->rule && result);
    PUSH(b->arena, b->rule->results, result);
}

Value *typed(Builder *b, DType dtype, const Shape *shape) {
    ENSURE(dtype != NO_DTYPE);
    Value *value = NEW(b->arena, Value);
    value->dtype = dtype;
    value->id = -1;
    value->shape.rank = shape->rank;
    for (int d = 0; d < shape->rank; d++) {
        if (size_range(shape->dims[d]).max < 0) {
            fail(PF_BAD_INPUT, "its result would have the shape %s", shape_string(b->arena, shape));
        }
        value->shape.dims[d] = shape->dims[d];
    }
    shape_check_count(shape);
    return value;
}

Value *typed_number(Builder *b, ValueKind kind, Size size) {
    static const DType dtypes[] = {
        [VALUE_FLOAT] = PF_FLOAT64, [VALUE_INT] = PF_INT64, [VALUE_BOOL] = PF_BOOL};
    Value *value = typed(b, dtypes[kind], &(Shape){0});
    value->kind = kind;
    value->size = kind == VALUE_FLOAT ? size_of(0) : size;
    return value;
}

static Symbol *next_fresh_size(Program *program, RuleState *state, Range range) {
    if (!state) {
        const int number = program->tables->fresh_size_count++;
        return symbol_new(program->sizes, string_printf(program->arena, "u%d", number), range);
    }
    Node *node = state->node;
    if (state->fresh_sizes_used == node->fresh_sizes.count) {
        PUSH(node->graph->arena, node->fresh_sizes, next_fresh_size(program, state->outer, range));
    }
    return node->fresh_sizes.items[state->fresh_sizes_used++];
}

Size fresh_size(Builder *b, Range range) {
    return size_of_atom(next_fresh_size(b->graph->program, b->rule, range));
}

void require_with_message(Builder *b, Size condition, const char *format, ...) {
    Text message = {.arena = b->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&message, format, arguments);
    va_end(arguments);
    graph_require(b->graph, condition, text_string(&message));
}
