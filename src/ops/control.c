/* Shape rules of the operators that call subgraphs. */
#include "ops/helpers.h"

typedef VEC(Arg) Args;

static Args items_of(Builder *b, const Node *node, const char *name) {
    const Arg *list = get_arg(node, name);
    Args items = {0};
    if (list->kind == ARG_INTS) {
        EACH(size, list->ints) {
            PUSH(b->arena, items, arg_size(*size));
        }
        return items;
    }
    return (Args){list->list.items, list->list.count, list->list.count};
}

static Args joined(Builder *b, Args first, Args second) {
    Args all = {0};
    for (int i = 0; i < first.count + second.count; i++) {
        PUSH(b->arena, all, i < first.count ? first.items[i] : second.items[i - first.count]);
    }
    return all;
}

static void require_type(Builder *b, const Arg *arg, const Value *type, const char *what) {
    if (type->kind == VALUE_INT || type->kind == VALUE_BOOL) {
        CHECK(arg->kind == ARG_INT || arg->kind == ARG_BOOL, "%s must be an int", what);
        require_equal(b, arg->size, type->size, "an int and the subgraph's input for it");
        return;
    }
    CHECK(arg->kind == ARG_VALUE && arg->value->kind == type->kind, "%s must be a %s", what,
          type->kind == VALUE_TENSOR ? "tensor" : "float");
    check_same_dtype(arg->value, type);
    require_shape(b, arg->value, &type->shape, what);
}

/* Checks a call of the subgraph in the argument `name`, and returns its outputs. */
static Args call(Builder *b, const Node *node, const char *name, Args operands) {
    const Graph *graph = get_arg(node, name)->graph;
    CHECK(graph->inputs.count == operands.count, "a subgraph takes %d operands, but is given %d",
          graph->inputs.count, operands.count);
    for (int i = 0; i < operands.count; i++) {
        require_type(b, &operands.items[i], graph->inputs.items[i].value, "a subgraph's operand");
    }
    Args outputs = {0};
    EACH(output, graph->outputs) {
        PUSH(b->arena, outputs, *output->arg);
    }
    return outputs;
}

static const Value *tensor_in(const Arg *arg) {
    if (!arg_is_tensor(arg)) {
        fail(PF_UNSUPPORTED, "branches and loops can only return and carry tensors; wrap numbers "
                             "in torch.tensor()");
    }
    return arg->value;
}

static void check_predicate(Builder *b, const Arg *predicate) {
    if (arg_is_tensor(predicate)) {
        require(b, size_eq(count_of(predicate->value), size_of(1)),
                "a condition must have one element");
    } else {
        CHECK(predicate->kind == ARG_BOOL || predicate->kind == ARG_INT,
              "a condition must be a bool or a tensor");
    }
}

Value *infer_region(Builder *b, const Node *node) {
    Args outputs = call(b, node, "body", items_of(b, node, "operands"));
    EACH(output, outputs) {
        if (output->kind == ARG_INT || output->kind == ARG_BOOL) {
            give(b,
                 typed_number(b, output->kind == ARG_INT ? VALUE_INT : VALUE_BOOL, output->size));
        } else if (output->kind == ARG_VALUE) {
            give(b, output->value);
        } else {
            fail(PF_UNSUPPORTED, "a region can only return tensors and sizes");
        }
    }
    return NULL;
}

Value *infer_cond(Builder *b, const Node *node) {
    check_predicate(b, &node->args[0]);
    Args operands = items_of(b, node, "operands");
    Args then = call(b, node, "then", operands);
    Args otherwise = call(b, node, "otherwise", operands);
    CHECK(then.count == otherwise.count, "the branches return %d and %d values", then.count,
          otherwise.count);
    for (int i = 0; i < then.count; i++) {
        const Value *x = tensor_in(&then.items[i]);
        const Value *y = tensor_in(&otherwise.items[i]);
        check_same_dtype(x, y);
        check_rank(y, "the second branch's result", rank_of(x), rank_of(x));
        Shape shape = x->shape;
        for (int d = 0; d < shape.rank; d++) {
            if (!size_same(shape.dims[d], y->shape.dims[d])) {
                shape.dims[d] = fresh_size(
                    b, (Range){0, size_range(size_max(shape.dims[d], y->shape.dims[d])).max});
            }
        }
        give(b, typed(b, x->dtype, &shape));
    }
    return NULL;
}

/* The first outputs of a loop's body become its next operands, and in the end its results. */
static void give_carried(Builder *b, Args carried, Args outputs) {
    CHECK(outputs.count >= carried.count, "a loop carries %d values, but its body returns %d",
          carried.count, outputs.count);
    for (int i = 0; i < carried.count; i++) {
        const Value *x = tensor_in(&carried.items[i]);
        require_type(b, &outputs.items[i], x, "a carried value");
        give(b, typed(b, x->dtype, &x->shape));
    }
}

Value *infer_while_loop(Builder *b, const Node *node) {
    Args carried = items_of(b, node, "carried");
    EACH(x, carried) {
        tensor_in(x);
    }
    Args operands = joined(b, carried, items_of(b, node, "extra"));
    Args condition = call(b, node, "condition", operands);
    CHECK(condition.count == 1, "a loop's condition must return one value");
    check_predicate(b, &condition.items[0]);
    Args outputs = call(b, node, "body", operands);
    CHECK(outputs.count <= carried.count, "a loop's body returns more values than it carries");
    give_carried(b, carried, outputs);
    return NULL;
}

static bool is_found_in(void *data, const Symbol *symbol) {
    EACH_NODE(node, (const Graph *)data) {
        EACH(found, node->fresh_sizes) {
            if (*found == symbol) {
                return true;
            }
        }
    }
    return false;
}

/* scan, and map, which carries nothing. */
Value *infer_scan(Builder *b, const Node *node) {
    Args carried = has_param(node, "carried") ? items_of(b, node, "carried") : (Args){0};
    Values sequences = get_tensors(b, node, "sequences", 1);
    Size length = size_at(sequences.items[0], 0);
    Args slices = {0};
    EACH(x, sequences) {
        check_rank(*x, "a sequence", 1, MAX_RANK);
        require_equal(b, size_at(*x, 0), length, "the lengths of the sequences");
        Shape shape = (*x)->shape;
        shape_remove(&shape, 0);
        PUSH(b->arena, slices, arg_value(typed(b, (*x)->dtype, &shape)));
    }
    Args operands = joined(b, joined(b, carried, slices), items_of(b, node, "extra"));
    Args outputs = call(b, node, "body", operands);
    give_carried(b, carried, outputs);
    for (int i = carried.count; i < outputs.count; i++) {
        const Value *x = tensor_in(&outputs.items[i]);
        for (int d = 0; d < rank_of(x); d++) {
            if (size_any_symbol(x->shape.dims[d], is_found_in, get_arg(node, "body")->graph)) {
                fail(PF_UNSUPPORTED, "results whose sizes depend on data cannot be stacked");
            }
        }
        Shape shape = joined_shapes(SHAPE(length), x->shape);
        require_sizes(b, &shape);
        give(b, typed(b, x->dtype, &shape));
    }
    return NULL;
}
