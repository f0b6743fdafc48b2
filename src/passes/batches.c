#include "passes/batches.h"

#include "ir/key.h"
#include "ops/helpers.h"
#include "passes/query.h"
#include "passes/slices.h"

/* A product with a larger weight fills a device alone, and is better left to absorb what follows.
 */
enum { MAX_JOINED_WEIGHT = 3 << 18 };

static Value *argument(const Node *node, int index) {
    return node->args[index].kind == ARG_VALUE ? node->args[index].value : NULL;
}

static bool is_shared(Nodes members, int index) {
    EACH(member, members) {
        if (argument(*member, index) != argument(members.items[0], index)) {
            return false;
        }
    }
    return true;
}

/* The members' arguments at `index`, stacked, with dimensions of size 1 added up to `rank`. */
static Value *stacked(Builder *b, Nodes members, int index, int rank) {
    Value **values = NEW_ARRAY(b->arena, Value *, members.count);
    for (int i = 0; i < members.count; i++) {
        values[i] = argument(members.items[i], index);
    }
    Value *stack = CALL(b, OP_STACK, tensor_list(b, values, members.count), 0);
    Shape shape = stack->shape;
    while (shape.rank < rank) {
        shape_insert(&shape, 1, size_of(1));
    }
    return build_reshape(b, stack, &shape);
}

/* Tensors count by their type, except those of rank 0: stacking would change how they promote. */
static void key_add_node(Text *key, const Node *node) {
    text_append(key, &node->op->id, sizeof(OpId));
    for (int i = 0; i < node->arg_count; i++) {
        const Value *value = argument(node, i);
        if (value && rank_of(value)) {
            key_add_type(key, value);
        } else {
            key_add_arg(key, &node->args[i]);
        }
    }
}

static bool has_room(const Node *node) {
    const int rank = rank_of(node->results.items[0]);
    return rank > 0 && rank < MAX_RANK - 1;
}

/* Pointwise operators */

static bool describe_pointwise(const PassRun *run, const Node *node, Text *key) {
    (void)run;
    if (!(node->op->flags & POINTWISE) || node->results.count != 1 || !has_room(node) ||
        node_has_effect(node)) {
        return false;
    }
    key_add_node(key, node);
    return true;
}

static Value *build_pointwise(Builder *b, Nodes members) {
    const Node *first = members.items[0];
    const Shape *shape = &first->results.items[0]->shape;
    Arg *args = node_args_copy(b->arena, first);
    bool any_stacked = false;
    for (int i = 0; i < first->arg_count; i++) {
        if (!is_shared(members, i)) {
            args[i] = arg_value(stacked(b, members, i, shape->rank + 1));
            any_stacked = true;
        }
    }
    Value *result = build_node(b, first->op, args, first->arg_count)->results.items[0];
    if (any_stacked) {
        return result;
    }
    Shape all = *shape;
    shape_insert(&all, 0, size_of(members.count));
    return expand(b, result, all);
}

/* Layer norms: one without weights, then the members' own scales and shifts. */

enum { NORM_INPUT, NORM_SHAPE, NORM_WEIGHT, NORM_BIAS };

static bool describe_layer_norm(const PassRun *run, const Node *node, Text *key) {
    (void)run;
    if ((node->op->id != OP_LAYER_NORM && node->op->id != OP_NATIVE_LAYER_NORM) ||
        !only_first_result_is_used(node) || !has_room(node)) {
        return false;
    }
    key_add_node(key, node);
    return true;
}

static Value *build_layer_norm(Builder *b, Nodes members) {
    const Node *first = members.items[0];
    const int rank = rank_of(get_self(first)) + 1;
    Arg *args = node_args_copy(b->arena, first);
    args[NORM_INPUT] = arg_value(stacked(b, members, NORM_INPUT, rank));
    if (is_shared(members, NORM_WEIGHT) && is_shared(members, NORM_BIAS)) {
        return build_node(b, first->op, args, first->arg_count)->results.items[0];
    }
    /* In float32, so that a half type is still rounded only once. */
    const DType dtype = get_self(first)->dtype;
    args[NORM_INPUT] = arg_value(widen(b, args[NORM_INPUT].value));
    args[NORM_WEIGHT] = args[NORM_BIAS] = NONE;
    Value *x = build_node(b, first->op, args, first->arg_count)->results.items[0];
    if (argument(first, NORM_WEIGHT)) {
        x = mul(b, x, widen(b, stacked(b, members, NORM_WEIGHT, rank)));
    }
    if (argument(first, NORM_BIAS)) {
        x = add(b, x, widen(b, stacked(b, members, NORM_BIAS, rank)));
    }
    return cast(b, x, dtype);
}

/* Linears */

/* Positions among the node's arguments; -1 for none. */
typedef struct Linear {
    int input, weight, bias;
    int output_dim; /* of the weight */
} Linear;

static bool find_linear(const Node *node, Linear *linear) {
    switch (node->op->id) {
    case OP_LINEAR: *linear = (Linear){0, 1, 2, 0}; return true;
    case OP_MM:
    case OP_MATMUL: *linear = (Linear){0, 1, -1, 1}; return true;
    case OP_ADDMM:
        *linear = (Linear){1, 2, 0, 1};
        return is_literal(get_arg(node, "alpha"), 1) && is_literal(get_arg(node, "beta"), 1);
    default: return false;
    }
}

static Value *bias_of(const Node *node, const Linear *linear) {
    return linear->bias < 0 ? NULL : argument(node, linear->bias);
}

/* Code generation is only helped if the joined weights can be folded. */
static bool is_weight(const PassRun *run, Value *value) {
    const Value *input = value ? viewed_input(value) : NULL;
    return input && (input->data || !run->for_codegen);
}

static bool is_plain_linear(const PassRun *run, const Node *node, Linear *linear) {
    if (!find_linear(node, linear) || !has_room(node) || !argument(node, linear->input)) {
        return false;
    }
    Value *weight = argument(node, linear->weight), *bias = bias_of(node, linear);
    if (!is_weight(run, weight) || rank_of(weight) != 2 || !dtype_is_float(weight->dtype) ||
        !size_known_le(count_of(weight), size_of(MAX_JOINED_WEIGHT))) {
        return false;
    }
    if (!bias) {
        return linear->bias < 0 || node->args[linear->bias].kind == ARG_NONE;
    }
    return is_weight(run, bias) && rank_of(bias) == 1 && bias->dtype == weight->dtype &&
           size_same(size_at(bias, 0), size_at(weight, linear->output_dim));
}

static bool describe_shared_input(const PassRun *run, const Node *node, Text *key) {
    Linear linear;
    if (!is_plain_linear(run, node, &linear)) {
        return false;
    }
    Value *input = argument(node, linear.input);
    text_append(key, &node->op->id, sizeof(OpId));
    text_append(key, &before_reshapes(input)->id, sizeof(int));
    key_add_type(key, input);
    return true;
}

static Value *build_shared_input(Builder *b, Nodes members) {
    const Node *first = members.items[0];
    Linear linear;
    find_linear(first, &linear);
    Value **weights = NEW_ARRAY(b->arena, Value *, members.count);
    Value **biases = NEW_ARRAY(b->arena, Value *, members.count);
    bool any_bias = false;
    for (int i = 0; i < members.count; i++) {
        weights[i] = argument(members.items[i], linear.weight);
        biases[i] = bias_of(members.items[i], &linear);
        any_bias |= biases[i] != NULL;
    }
    Arg *args = node_args_copy(b->arena, first);
    args[linear.weight] = arg_value(cat_all(b, weights, members.count, linear.output_dim));
    for (int i = 0; any_bias && i < members.count; i++) {
        if (!biases[i]) {
            biases[i] =
                full(b, SHAPE(size_at(weights[i], linear.output_dim)), 0, weights[i]->dtype);
        }
    }
    if (any_bias) {
        args[linear.bias] = arg_value(cat_all(b, biases, members.count, 0));
    }
    return build_node(b, first->op, args, first->arg_count)->results.items[0];
}

static bool describe_separate(const PassRun *run, const Node *node, Text *key) {
    Linear linear;
    if (!is_plain_linear(run, node, &linear)) {
        return false;
    }
    key_add_node(key, node);
    return true;
}

static Value *build_separate(Builder *b, Nodes members) {
    const Node *first = members.items[0];
    Linear linear;
    find_linear(first, &linear);
    Value *x = stacked(b, members, linear.input, 0), *bias = bias_of(first, &linear);
    if (is_shared(members, linear.weight) && (!bias || is_shared(members, linear.bias))) {
        Value *weight = argument(first, linear.weight);
        return CALL(b, OP_LINEAR, x, linear.output_dim ? transpose(b, weight, 0, 1) : weight, bias);
    }
    const int last = rank_of(x) - 1;
    const Shape rows = SHAPE(members.count, shape_product(&x->shape, 1, last), size_at(x, last));
    Value *matrices = build_reshape(b, x, &rows), *weights = stacked(b, members, linear.weight, 3);
    weights = linear.output_dim ? weights : transpose(b, weights, 1, 2);
    Value *product =
        bias ? CALL(b, OP_BADDBMM, stacked(b, members, linear.bias, 3), matrices, weights)
             : CALL(b, OP_BMM, matrices, weights);
    const Shape shape = with_size(x->shape, last, size_at(product, 2));
    return build_reshape(b, product, &shape);
}

const BatchKind shared_input_linears = {"shared-input-linear", describe_shared_input,
                                        build_shared_input, false};
const BatchKind separate_linears = {"batch-linear", describe_separate, build_separate, true};
const BatchKind layer_norms = {"batch-layer-norm", describe_layer_norm, build_layer_norm, true};
const BatchKind pointwise_nodes = {"batch-pointwise", describe_pointwise, build_pointwise, true};
