/* The primitives that index by tensors. Code generation trusts what their shape rules accept. */
#include "ops/geometry.h"
#include "ops/helpers.h"

static void check_index_dtype(const Value *index) {
    CHECK(index->dtype == PF_INT64 || index->dtype == PF_INT32,
          "indices must be int64 or int32, not %s", dtype_name(index->dtype));
}

Indexing indexing_of(const Node *node) {
    const Value *x = get_self(node);
    const Arg *indices = get_arg(node, "indices");
    CHECK(list_length(indices) <= rank_of(x), "too many indices for a tensor of rank %d",
          rank_of(x));
    Indexing indexing = {0};
    int runs = 0;
    for (int d = 0; d < rank_of(x); d++) {
        if (d >= list_length(indices) || indices->list.items[d].kind == ARG_NONE) {
            shape_push(&indexing.shape, x->shape.dims[d]);
            continue;
        }
        CHECK(arg_is_tensor(&indices->list.items[d]), "an index must be a tensor or None");
        indexing.indices[d] = indices->list.items[d].value;
        indexing.broadcast = common_shape(&indexing.broadcast, &indexing.indices[d]->shape);
        if (d == 0 || !indexing.indices[d - 1]) {
            indexing.first = runs++ ? 0 : d;
        }
    }
    CHECK(runs > 0, "at least one index must be a tensor");
    for (int d = 0; d < indexing.broadcast.rank; d++) {
        shape_insert(&indexing.shape, indexing.first + d, indexing.broadcast.dims[d]);
    }
    return indexing;
}

static Shape picked_shape(Builder *b, const Node *node) {
    Indexing indexing = indexing_of(node);
    for (int d = 0; d < MAX_RANK; d++) {
        if (indexing.indices[d]) {
            check_index_dtype(indexing.indices[d]);
            require_expandable(b, &indexing.indices[d]->shape, &indexing.broadcast);
        }
    }
    require_sizes(b, &indexing.shape);
    return indexing.shape;
}

Value *infer_index(Builder *b, const Node *node) {
    Shape shape = picked_shape(b, node);
    return typed(b, get_self(node)->dtype, &shape);
}

Value *infer_index_put(Builder *b, const Node *node) {
    const Value *values = get_tensor(node, "values");
    check_same_dtype(get_self(node), values);
    Shape shape = picked_shape(b, node);
    require_expandable(b, &values->shape, &shape);
    return infer_same(b, node);
}

Value *infer_index_select(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    const Value *index = get_tensor(node, "index");
    int dim = get_dim(node, "dim", rank_of(x));
    check_index_dtype(index);
    check_rank(index, "`index`", 0, 1);
    if (!rank_of(x)) {
        require(b, size_eq(count_of(index), size_of(1)), "a tensor of rank 0 takes one index");
        return infer_same(b, node);
    }
    Shape shape = with_size(x->shape, dim, count_of(index));
    require_sizes(b, &shape);
    return typed(b, x->dtype, &shape);
}

/* Requires that `index` lies within `x` in every dimension but `free_dim`. */
static void require_within(Builder *b, const Value *index, const Value *x, int free_dim) {
    if (size_is(count_of(index), 0)) {
        return;
    }
    int rank = rank_of(x) ? rank_of(x) : 1;
    check_index_dtype(index);
    check_rank(index, "`index`", rank > 1 ? rank : 0, rank);
    for (int d = 0; d < rank; d++) {
        if (d != free_dim) {
            require(b, size_le(size_at(index, d), size_at(x, d)),
                    "`index` is larger than the tensor in dimension %d", d);
        }
    }
}

Value *infer_gather(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    const Value *index = get_tensor(node, "index");
    require_within(b, index, x, get_dim(node, "dim", rank_of(x)));
    return typed(b, x->dtype, &index->shape);
}

Value *infer_scatter(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    const Value *index = get_tensor(node, "index");
    const Value *source = get_tensor(node, "src");
    check_same_dtype(x, source);
    require_within(b, index, x, get_dim(node, "dim", rank_of(x)));
    require_within(b, index, source, -1);
    return infer_same(b, node);
}
