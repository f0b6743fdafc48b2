#include "ops/indexing.h"

#include <string.h>

Value *expand_unsafe_index_put(Builder *b, const Node *node) {
    return build_node(b, &op_table[OP_INDEX_PUT], node->args, 4)->results.items[0];
}

Value *expand_put(Builder *b, const Node *node) {
    Value *x = get_self(node), *index = as_vector(b, get_tensor(node, "index"));
    Value *source = as_vector(b, get_tensor(node, "source"));
    check_index(index);
    require_shape(b, source, &index->shape, "the flattened source");
    Value *flat = as_vector(b, x);
    flat = CALL(b, OP_INDEX_PUT, flat, LIST(index), source, get_arg(node, "accumulate"));
    return reshape(b, flat, x->shape);
}

/* The index vector of index_add and its kin, as scatter takes it. */
static Value *index_for_scatter(Builder *b, const Node *node) {
    Value *x = get_self(node), *index = get_tensor(node, "index");
    Value *source = to_rank(b, get_tensor(node, "source"), 1);
    check_index(index);
    check_rank(index, "the index", 0, 1);
    int dim = get_dim(node, "dim", rank_of(x));
    Shape shape = with_size(rank_of(x) ? x->shape : SHAPE(1), dim, count_of(index));
    require_shape(b, source, &shape, "the source");
    return expand(b, along(b, as_vector(b, cast(b, index, PF_INT64)), dim, shape.rank), shape);
}

Value *expand_index_add(Builder *b, const Node *node) {
    Value *x = get_self(node), *source = get_tensor(node, "source");
    const Arg *alpha = get_arg(node, "alpha");
    if (!is_literal(alpha, 1)) {
        source = mul(b, source, as_tensor(b, alpha, source->dtype));
    }
    return CALL(b, OP_SCATTER_ADD, x, get_arg(node, "dim"), index_for_scatter(b, node), source);
}

Value *expand_index_copy(Builder *b, const Node *node) {
    return CALL(b, OP_SCATTER, get_self(node), get_arg(node, "dim"), index_for_scatter(b, node),
                get_tensor(node, "source"));
}

Value *expand_index_reduce(Builder *b, const Node *node) {
    return CALL(b, OP_SCATTER_REDUCE, get_self(node), get_arg(node, "dim"),
                index_for_scatter(b, node), get_tensor(node, "source"), get_arg(node, "reduce"),
                get_arg(node, "include_self"));
}

Value *expand_index_fill(Builder *b, const Node *node) {
    Value *x = get_self(node), *indices[MAX_RANK] = {0}, *index = get_tensor(node, "index");
    check_index(index);
    check_rank(index, "the index", 0, 1);
    int dim = get_dim(node, "dim", rank_of(x));
    indices[dim] = as_vector(b, index);
    Value *value = as_tensor(b, get_arg(node, "value"), x->dtype);
    check_rank(value, "the value", 0, 0);
    Value *filled =
        CALL(b, OP_INDEX_PUT, to_rank(b, x, 1), tensor_list(b, indices, dim + 1), value);
    return reshape(b, filled, x->shape);
}

static Value *scatter_source(Builder *b, const Node *node) {
    if (has_param(node, "src")) {
        return get_tensor(node, "src");
    }
    return full(b, get_tensor(node, "index")->shape, get_arg(node, "value"), get_self(node)->dtype);
}

Value *expand_scatter_value(Builder *b, const Node *node) {
    return CALL(b, OP_SCATTER, node->args[0], node->args[1], node->args[2],
                scatter_source(b, node));
}

Value *expand_scatter_with_reduce(Builder *b, const Node *node) {
    const char *how = get_string(node, "reduce");
    bool adds = !strcmp(how, "add");
    CHECK(adds || !strcmp(how, "multiply"), "reduce must be 'add' or 'multiply', not '%s'", how);
    const char *reduction = adds ? "sum" : "prod";
    return CALL(b, OP_SCATTER_REDUCE, node->args[0], node->args[1], node->args[2],
                scatter_source(b, node), reduction);
}
