#include "ops/indexing.h"

void check_index(const Value *index) {
    CHECK(index->dtype == PF_INT64 || index->dtype == PF_INT32,
          "indices must be int64 or int32, not %s", dtype_name(index->dtype));
}

void assert_all(Builder *b, Value *condition, const char *message) {
    BUILD(b, OP_ASSERT_TENSOR, reduce_all(b, OP_ALL, condition), message);
}

Size size_from_data(Builder *b, Value *number) {
    return size_max(integer_item(b, number), size_of(0));
}

Value *as_vector(Builder *b, Value *x) {
    return reshape(b, x, SHAPE(count_of(x)));
}

Value *select_along(Builder *b, Value *x, int dim, Value *index) {
    dim = wrap_dim(dim, rank_of(x));
    Shape shape = x->shape;
    shape_remove(&shape, dim);
    for (int i = 0; i < rank_of(index); i++) {
        shape_insert(&shape, dim + i, index->shape.dims[i]);
    }
    return reshape(b, CALL(b, OP_INDEX_SELECT, x, dim, as_vector(b, index)), shape);
}

Value *count_each(Builder *b, Value *numbers, Size limit) {
    return CALL(b, OP_SCATTER_ADD, full(b, SHAPE(limit), 0, PF_INT64), 0,
                cast(b, numbers, PF_INT64), full(b, numbers->shape, 1, PF_INT64));
}

Value *expand_unsafe_index(Builder *b, const Node *node) {
    return CALL(b, OP_INDEX, node->args[0], node->args[1]);
}

static Arg clamped_indices(Builder *b, const Node *node) {
    Value *x = get_self(node), *clamped[MAX_RANK] = {0};
    const Arg *indices = get_arg(node, "indices");
    CHECK(indices->kind == ARG_LIST && indices->list.count <= rank_of(x), "too many indices");
    for (int i = 0; i < indices->list.count; i++) {
        const Arg *index = &indices->list.items[i];
        if (!arg_is_tensor(index)) {
            continue;
        }
        check_index(index->value);
        Size size = size_at(x, i);
        clamped[i] = clamp(b, index->value, size_times(size, -1), size_plus(size, -1));
    }
    return tensor_list(b, clamped, indices->list.count);
}

Value *expand_unsafe_masked_index(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Arg indices = clamped_indices(b, node);
    Value *filler = as_tensor(b, get_arg(node, "fill"), x->dtype);
    for (int i = 0; i < indices.list.count; i++) {
        if (arg_is_tensor(&indices.list.items[i]) && size_is(size_at(x, i), 0)) {
            x = pad_dim(b, x, i, size_of(0), size_of(1), get_arg(node, "fill"));
        }
    }
    return where(b, get_tensor(node, "mask"), CALL(b, OP_INDEX, x, indices), filler);
}

Value *expand_unsafe_masked_index_put(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (size_is(count_of(x), 0)) {
        return copy_of(b, x);
    }
    Value *values = where(b, get_tensor(node, "mask"), get_tensor(node, "values"), arg_bool(false));
    return CALL(b, OP_INDEX_PUT, x, clamped_indices(b, node), values, true);
}

/* Broadcasts self and the mask together, and flattens both. */
static Shape flatten_with_mask(Builder *b, const Node *node, Value **x, Value **mask) {
    *x = get_self(node);
    *mask = get_tensor(node, "mask");
    CHECK((*mask)->dtype == PF_BOOL, "the mask must be bool, not %s", dtype_name((*mask)->dtype));
    Shape shape = broadcast_shapes(b, &(*x)->shape, &(*mask)->shape);
    *x = as_vector(b, expand(b, *x, shape));
    *mask = as_vector(b, expand(b, *mask, shape));
    return shape;
}

Value *expand_masked_select(Builder *b, const Node *node) {
    Value *x, *mask;
    flatten_with_mask(b, node, &x, &mask);
    return CALL(b, OP_INDEX, x, LIST(mask));
}

Value *expand_masked_scatter(Builder *b, const Node *node) {
    Value *x, *mask, *source = as_vector(b, get_tensor(node, "source"));
    Shape shape = flatten_with_mask(b, node, &x, &mask);
    check_same_dtype(x, source);
    /* The spare element in front is what is read until the first true one. */
    source = pad_dim(b, source, 0, size_of(1), size_of(0), 0);
    Value *taken = select_along(b, source, 0, CALL(b, OP_CUMSUM, mask, 0));
    return reshape(b, where(b, mask, taken, x), shape);
}

Value *expand_masked_scatter_backward(Builder *b, const Node *node) {
    Value *gradient, *mask;
    flatten_with_mask(b, node, &gradient, &mask);
    const Shape shape = get_shape(node, "sizes");
    /* What the mask leaves out goes to a spare element in front. */
    Value *places = where(b, mask, CALL(b, OP_CUMSUM, mask, 0), 0);
    Value *zeroes = full(b, SHAPE(size_plus(shape_count(&shape), 1)), 0, gradient->dtype);
    return reshape(b, slice(b, CALL(b, OP_SCATTER, zeroes, 0, places, gradient), 0, 1, NONE),
                   shape);
}

Value *expand_take(Builder *b, const Node *node) {
    check_index(get_tensor(node, "index"));
    return CALL(b, OP_INDEX, as_vector(b, get_self(node)), LIST(get_tensor(node, "index")));
}

Value *expand_take_along_dim(Builder *b, const Node *node) {
    Value *x = get_self(node), *index = get_tensor(node, "indices");
    check_index(index);
    if (!has_arg(node, "dim")) {
        return select_along(b, as_vector(b, x), 0, as_vector(b, index));
    }
    CHECK(rank_of(x) == rank_of(index), "the input and the indices differ in rank");
    int dim = get_dim(node, "dim", rank_of(x));
    if (rank_of(x) == 0) {
        return CALL(b, OP_GATHER, x, 0, index);
    }
    Size size = size_at(x, dim);
    Shape others = with_size(x->shape, dim, size_of(1));
    Shape shape = broadcast_shapes(b, &others, &index->shape);
    index = where(b, lt(b, index, 0), add(b, index, size), index);
    return CALL(b, OP_GATHER, expand(b, x, with_size(shape, dim, size)), dim,
                expand(b, index, shape));
}

Value *expand_one_hot(Builder *b, const Node *node) {
    Value *x = get_self(node);
    CHECK(x->dtype == PF_INT64, "class numbers must be int64, not %s", dtype_name(x->dtype));
    Size classes = get_size(node, "num_classes");
    if (size_is(classes, -1)) {
        classes = size_from_data(b, add(b, reduce_all(b, OP_AMAX, x), 1));
    }
    /* Looking the class up checks its range. */
    Value *all = iota(b, classes);
    return cast(b, eq(b, unsqueeze(b, select_along(b, all, 0, x), -1), all), PF_INT64);
}

Value *expand_repeated_positions(Builder *b, const Node *node) {
    Value *repeats = get_tensor(node, "repeats");
    check_rank(repeats, "repeats", 1, 1);
    check_index(repeats);
    assert_all(b, ge(b, repeats, 0), "repeats must not be negative");
    Value *sum = reduce_all(b, OP_SUM, repeats);
    bool given = has_arg(node, "output_size");
    Size total = given ? get_size(node, "output_size") : size_from_data(b, sum);
    if (given) {
        assert_all(b, eq(b, sum, total), "output_size must be the sum of the repeats");
    }
    Value *ending = count_each(b, CALL(b, OP_CUMSUM, repeats, 0), size_plus(total, 1));
    Value *ended = CALL(b, OP_CUMSUM, narrow(b, ending, 0, size_of(0), total), 0);
    return cast(b, ended, repeats->dtype);
}

/* Self, flattened unless the node names a dimension. */
static Value *repeated_operand(Builder *b, const Node *node, int *dim) {
    Value *x = get_self(node);
    if (!has_arg(node, "dim") || rank_of(x) == 0) {
        x = as_vector(b, x);
    }
    *dim = has_arg(node, "dim") ? get_dim(node, "dim", rank_of(x)) : 0;
    return x;
}

Value *expand_repeat_interleave(Builder *b, const Node *node) {
    int dim;
    Value *x = repeated_operand(b, node, &dim), *repeats = get_tensor(node, "repeats");
    check_rank(repeats, "repeats", 0, 1);
    repeats = expand(b, repeats, SHAPE(size_at(x, dim)));
    Value *positions = CALL(b, OP_REPEATED_POSITIONS, repeats, get_arg(node, "output_size"));
    return select_along(b, x, dim, positions);
}

Value *expand_repeat_interleave_int(Builder *b, const Node *node) {
    int dim;
    Value *x = repeated_operand(b, node, &dim);
    Size repeats = get_size(node, "repeats");
    require(b, size_le(size_of(0), repeats), "repeats must not be negative");
    if (has_arg(node, "output_size")) {
        require_equal(b, get_size(node, "output_size"), size_mul(size_at(x, dim), repeats),
                      "output_size");
    }
    x = unsqueeze(b, x, dim + 1);
    x = copy_of(b, expand(b, x, with_size(x->shape, dim + 1, repeats)));
    return flatten(b, x, dim, dim + 1);
}
