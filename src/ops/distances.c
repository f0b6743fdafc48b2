#include "ops/indexing.h"

static DType common_dtype(const Node *node) {
    return floating_dtype(promoted(node->args[0], node->args[1]));
}

static Value *wide_operand(Builder *b, const Node *node, int position) {
    CHECK(arg_is_tensor(&node->args[position]), "both operands must be tensors");
    return cast(b, node->args[position].value, dtype_compute(common_dtype(node)));
}

static Value *difference(Builder *b, const Node *node) {
    if (!dtype_is_float(promoted(node->args[0], node->args[1]))) { /* integers wrap around */
        return widen(b, sub(b, node->args[0], node->args[1]));
    }
    Value *x = wide_operand(b, node, 0);
    return sub(b, x, wide_operand(b, node, 1));
}

Value *expand_dist(Builder *b, const Node *node) {
    Value *norm = CALL(b, OP_LINALG_VECTOR_NORM, difference(b, node), get_arg(node, "p"));
    return cast(b, norm, common_dtype(node));
}

Value *expand_pairwise_distance(Builder *b, const Node *node) {
    Value *offsets = add(b, difference(b, node), get_arg(node, "eps"));
    Value *norms =
        CALL(b, OP_LINALG_VECTOR_NORM, offsets, get_arg(node, "p"), -1, get_arg(node, "keepdim"));
    return cast(b, norms, common_dtype(node));
}

static Value *normalised(Builder *b, const Node *node, Value *x, Shape shape) {
    x = expand(b, x, shape);
    Value *norms = CALL(b, OP_LINALG_VECTOR_NORM, x, 2, get_arg(node, "dim"), true);
    return divide(b, x, maximum(b, norms, get_arg(node, "eps")));
}

Value *expand_cosine_similarity(Builder *b, const Node *node) {
    Value *x = wide_operand(b, node, 0), *y = wide_operand(b, node, 1);
    Shape shape = broadcast_shapes(b, &x->shape, &y->shape);
    x = normalised(b, node, x, shape);
    Value *products = mul(b, x, normalised(b, node, y, shape));
    int dim = get_dim(node, "dim", shape.rank);
    return cast(b, reduce_dim(b, OP_SUM, products, dim, false), common_dtype(node));
}

static Value *lengths(Builder *b, Value *offsets, double p) {
    CHECK(p >= 0, "p must not be negative");
    if (size_is(size_at(offsets, -1), 0)) {
        return reduce_dim(b, OP_SUM, offsets, -1, false);
    }
    return CALL(b, OP_LINALG_VECTOR_NORM, offsets, p, -1);
}

static void check_point_sets(Builder *b, const Value *x, const Value *y) {
    check_rank(x, "x1", 2, MAX_RANK);
    check_rank(y, "x2", 2, MAX_RANK);
    require_equal(b, size_at(x, -1), size_at(y, -1), "the lengths of the vectors");
}

Value *expand_euclidean_dist(Builder *b, const Node *node) {
    Value *x = wide_operand(b, node, 0), *y = wide_operand(b, node, 1);
    check_point_sets(b, x, y);
    y = transpose(b, y, -1, -2);
    Value *squares =
        add(b, mul(b, matmul(b, x, y), -2), reduce_dim(b, OP_SUM, square(b, x), -1, true));
    squares = add(b, squares, reduce_dim(b, OP_SUM, square(b, y), -2, true));
    return cast(b, CALL(b, OP_SQRT, maximum(b, squares, 0)), common_dtype(node));
}

/* As in PyTorch, larger Euclidean problems trade precision for a matrix product. */
enum { MATMUL_IF_LARGE, MATMUL_ALWAYS, MATMUL_NEVER, MOST_DIRECT_ROWS = 25 };

Value *expand_core_cdist(Builder *b, const Node *node) {
    Value *x = wide_operand(b, node, 0), *y = wide_operand(b, node, 1);
    check_point_sets(b, x, y);
    int64_t mode = has_arg(node, "compute_mode") ? get_int(node, "compute_mode") : MATMUL_IF_LARGE;
    CHECK(mode >= MATMUL_IF_LARGE && mode <= MATMUL_NEVER, "compute_mode must be 0, 1 or 2");
    bool small = size_known_le(size_max(size_at(x, -2), size_at(y, -2)), size_of(MOST_DIRECT_ROWS));
    double p = get_float(node, "p");
    if (p == 2 && (mode == MATMUL_ALWAYS || (mode == MATMUL_IF_LARGE && !small))) {
        return cast(b, CALL(b, OP_EUCLIDEAN_DIST, x, y), common_dtype(node));
    }
    x = unsqueeze(b, x, -2);
    return cast(b, lengths(b, sub(b, x, unsqueeze(b, y, -3)), p), common_dtype(node));
}

Value *expand_cdist(Builder *b, const Node *node) {
    Value *x = wide_operand(b, node, 0), *y = wide_operand(b, node, 1);
    return cast(b, CALL(b, OP_CDIST_FORWARD, x, y, node->args[2], node->args[3]),
                common_dtype(node));
}

Value *expand_core_pdist(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    check_rank(x, "the input", 2, 2);
    Size rows = size_at(x, 0);
    Size pairs = size_div(size_mul(rows, size_plus(rows, -1)), size_of(2));
    /* Row i is paired with each later one. */
    Value *partners = sub(b, size_plus(rows, -1), iota(b, rows));
    Value *first = CALL(b, OP_REPEATED_POSITIONS, partners, pairs);
    Value *ends = select_along(b, CALL(b, OP_CUMSUM, partners, 0), 0, first);
    Value *second = add(b, sub(b, iota(b, pairs), ends), rows);
    Value *from = select_along(b, x, 0, first), *to = select_along(b, x, 0, second);
    return like_self(b, node, lengths(b, sub(b, from, to), get_float(node, "p")));
}

Value *expand_pdist(Builder *b, const Node *node) {
    return CALL(b, OP_PDIST_FORWARD, copy_of(b, get_self(node)), get_arg(node, "p"));
}

/* The derivative of a length by each of its offsets. It is 0 where there is none. */
static Value *slopes_of_length(Builder *b, Value *offsets, Value *length, double p) {
    CHECK(p >= 0, "p must not be negative");
    Value *signs = CALL(b, OP_SIGN, offsets), *magnitudes = absolute(b, offsets);
    if (p == 0 || p == 1) {
        return p == 0 ? full_like(b, offsets, 0) : signs;
    }
    if (isinf(p)) {
        return where(b, eq(b, magnitudes, length), signs, 0);
    }
    Value *slopes = p == 2 ? divide(b, offsets, length)
                           : mul(b, signs, power(b, divide(b, magnitudes, length), p - 1));
    return where(b, eq(b, p < 1 ? offsets : length, 0), 0, slopes);
}

Value *expand_cdist_backward(Builder *b, const Node *node) {
    Value *x = widen(b, get_tensor(node, "x1")), *y = widen(b, get_tensor(node, "x2"));
    Value *distances = get_tensor(node, "cdist");
    check_point_sets(b, x, y);
    require_shape(b, get_self(node), &distances->shape, "the gradient");
    x = unsqueeze(b, x, -2);
    Value *offsets = sub(b, x, unsqueeze(b, y, -3));
    Value *slopes =
        slopes_of_length(b, offsets, unsqueeze(b, widen(b, distances), -1), get_float(node, "p"));
    Value *terms = mul(b, slopes, unsqueeze(b, wide_self(b, node), -1));
    return like_self(b, node, reduce_dim(b, OP_SUM, terms, -2, false));
}

/* From a value for each pair of rows to a symmetric matrix, whose diagonal is 0. */
static Value *square_form(Builder *b, Value *pairs, Size rows) {
    const Shape shape = SHAPE(size_div(size_mul(rows, size_plus(rows, -1)), size_of(2)));
    require_shape(b, pairs, &shape, "the pairs");
    Value *i = iota_along(b, rows, 0, 2), *j = iota(b, rows), *first = minimum(b, i, j);
    Value *earlier =
        floor_divide(b, mul(b, first, sub(b, size_plus(size_times(rows, 2), -1), first)), 2);
    Value *at = where(b, eq(b, i, j), 0, add(b, earlier, absolute(b, sub(b, i, j))));
    return select_along(b, pad_dim(b, pairs, 0, size_of(1), size_of(0), 0), 0, at);
}

Value *expand_pdist_backward(Builder *b, const Node *node) {
    Value *x = get_tensor(node, "self");
    check_rank(x, "the input", 2, 2);
    Value *gradient = square_form(b, get_self(node), size_at(x, 0));
    return CALL(b, OP_CDIST_BACKWARD, gradient, x, x, get_arg(node, "p"),
                square_form(b, get_tensor(node, "pdist"), size_at(x, 0)));
}

static Value *observation_weights(Builder *b, const Node *node, const char *name, const Value *x) {
    Shape shape = SHAPE(size_at(x, 1));
    if (!has_arg(node, name)) {
        return full(b, shape, 1, x->dtype);
    }
    require_shape(b, get_tensor(node, name), &shape, name);
    assert_all(b, ge(b, get_tensor(node, name), 0), "weights must not be negative");
    return cast(b, get_tensor(node, name), x->dtype);
}

Value *expand_cov(Builder *b, const Node *node) {
    check_rank(get_self(node), "the input", 0, 2);
    Value *x = to_rank(b, wide_self(b, node), 2);
    Value *reliability = observation_weights(b, node, "aweights", x);
    Value *weights = mul(b, observation_weights(b, node, "fweights", x), reliability);
    Value *total = reduce_all(b, OP_SUM, weights);
    x = sub(b, x, divide(b, reduce_dim(b, OP_SUM, mul(b, x, weights), 1, true), total));
    Value *bias = as_tensor(b, get_arg(node, "correction"), x->dtype);
    if (has_arg(node, "aweights")) {
        bias = mul(b, bias, divide(b, reduce_all(b, OP_SUM, mul(b, weights, reliability)), total));
    }
    Value *products = matmul(b, x, transpose(b, mul(b, x, weights), 0, 1));
    Value *result = divide(b, products, maximum(b, sub(b, total, bias), 0));
    return like_self(b, node, size_is(size_at(x, 0), 1) ? reshape(b, result, (Shape){0}) : result);
}

Value *expand_corrcoef(Builder *b, const Node *node) {
    Value *c = CALL(b, OP_COV, wide_self(b, node));
    if (rank_of(c) == 0) {
        return like_self(b, node, divide(b, c, c));
    }
    Value *spread = CALL(b, OP_SQRT, CALL(b, OP_DIAGONAL, c));
    c = divide(b, divide(b, c, unsqueeze(b, spread, 1)), spread);
    return like_self(b, node, clamp(b, c, -1, 1));
}
