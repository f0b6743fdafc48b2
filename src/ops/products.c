/* Matrix products. Each becomes one bmm over views. */
#include "ops/helpers.h"

Value *matmul(Builder *b, Value *x, Value *y) {
    return CALL(b, OP_MATMUL, x, y);
}

Value *expand_mm(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *y = get_tensor(node, "mat2");
    check_rank(x, "the first operand", 2, 2);
    check_rank(y, "the second operand", 2, 2);
    return squeeze(b, CALL(b, OP_BMM, to_rank(b, x, 3), to_rank(b, y, 3)), 0);
}

/* All dimensions but the last become rows. */
static Value *as_rows(Builder *b, Value *x) {
    return rank_of(x) == 1 ? unsqueeze(b, x, 0) : flatten(b, x, 0, -2);
}

static Value *from_rows(Builder *b, Value *rows, const Value *original) {
    return reshape(b, rows, with_size(original->shape, -1, size_at(rows, 1)));
}

static Value *as_batch(Builder *b, Value *x, const Shape *batch) {
    Shape matrix = SHAPE(size_at(x, -2), size_at(x, -1));
    x = expand(b, x, joined_shapes(*batch, matrix));
    return reshape(b, x, joined_shapes(SHAPE(shape_count(batch)), matrix));
}

static Value *batched_product(Builder *b, Value *x, Value *y) {
    Shape x_batch = leading_sizes(x, rank_of(x) - 2);
    Shape y_batch = leading_sizes(y, rank_of(y) - 2);
    Shape batch = broadcast_shapes(b, &x_batch, &y_batch);
    x = as_batch(b, x, &batch);
    Value *product = CALL(b, OP_BMM, x, as_batch(b, y, &batch));
    return reshape(b, product, joined_shapes(batch, SHAPE(size_at(x, -2), size_at(y, -1))));
}

Value *expand_matmul(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *y = get_tensor(node, "other");
    check_rank(x, "the first operand", 1, MAX_RANK);
    check_rank(y, "the second operand", 1, MAX_RANK);
    if (rank_of(y) == 1) {
        return squeeze(b, matmul(b, x, unsqueeze(b, y, 1)), -1);
    }
    if (rank_of(y) == 2) {
        return from_rows(b, CALL(b, OP_MM, as_rows(b, x), y), x);
    }
    if (rank_of(x) == 1) {
        return squeeze(b, batched_product(b, unsqueeze(b, x, 0), y), -2);
    }
    return batched_product(b, x, y);
}

Value *expand_linear(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *weight = get_tensor(node, "weight");
    Value *bias = get_optional_tensor(node, "bias");
    check_rank(x, "`input`", 1, MAX_RANK);
    weight = CALL(b, OP_T, weight);
    if (bias && rank_of(bias) <= 1 && rank_of(weight) == 2) {
        return from_rows(b, CALL(b, OP_ADDMM, bias, as_rows(b, x), weight), x);
    }
    Value *product = matmul(b, x, weight);
    return bias ? add(b, product, expand(b, bias, product->shape)) : product;
}

/* Of the two arguments from `position` on, which must have these ranks. */
static Value *ranked_product(Builder *b, const Node *node, int position, int x_rank, int y_rank) {
    const Arg *x = &node->args[position];
    const Arg *y = x + 1;
    CHECK(arg_is_tensor(x) && arg_is_tensor(y), "both factors must be tensors");
    check_rank(x->value, "the first factor", x_rank, x_rank);
    check_rank(y->value, "the second factor", y_rank, y_rank);
    return CALL(b, x_rank == 3 ? OP_BMM : OP_MATMUL, x, y);
}

Value *expand_mv(Builder *b, const Node *node) {
    return ranked_product(b, node, 0, 2, 1);
}

Value *expand_dot(Builder *b, const Node *node) {
    return ranked_product(b, node, 0, 1, 1);
}

Value *expand_int_mm(Builder *b, const Node *node) {
    Value *x = cast(b, get_self(node), PF_INT32);
    return CALL(b, OP_MM, x, cast(b, get_tensor(node, "mat2"), PF_INT32));
}

Value *expand_int8_weight_mm(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *product = CALL(b, OP_LINEAR, x, cast(b, get_tensor(node, "mat2"), x->dtype));
    return mul(b, product, get_arg(node, "scales"));
}

/* A factor is converted to the tensor's dtype, unless that is a half type. */
static Value *times(Builder *b, Value *x, const Arg *factor) {
    if (dtype_is_float(x->dtype) || is_literal(factor, 1)) {
        return scaled(b, x, factor);
    }
    return mul(b, x, as_tensor(b, factor, x->dtype));
}

/* The term, or 0 where the factor is 0 and `may_skip` holds. */
static Value *unless_skipped(Builder *b, Value *term, const Arg *factor, Size may_skip) {
    Number number;
    Size skips = arg_as_number(factor, &number) ? size_and(may_skip, size_not(number_truth(number)))
                                                : size_of(0);
    return size_is(skips, 0) ? term
           : size_is(skips, 1)
               ? full_like(b, term, 0)
               : where(b, as_tensor(b, skips, PF_BOOL), full_like(b, term, 0), term);
}

/* Where eager calls BLAS, which computes no product if `alpha` is 0. */
static Size goes_to_blas(const Node *node, const Value *product) {
    if (node->op->id == OP_BADDBMM) {
        Size depth = size_at(get_tensor(node, "batch1"), 2);
        return size_le(size_of(400), size_mul(depth, shape_product(&product->shape, 1, 3)));
    }
    return size_of(node->op->id != OP_ADDR && !dtype_is_half(product->dtype));
}

/* A term that eager skips is ignored, NaN and all. */
static Value *add_product(Builder *b, const Node *node, Value *product) {
    Value *x = get_self(node);
    const Arg *alpha = get_arg(node, "alpha");
    const Arg *beta = get_arg(node, "beta");
    check_same_dtype(x, product);
    product = unless_skipped(b, times(b, product, alpha), alpha, goes_to_blas(node, product));
    if (is_literal(beta, 0)) {
        return product;
    }
    require_expandable(b, &x->shape, &product->shape);
    return add(b, product, unless_skipped(b, times(b, x, beta), beta, size_of(1)));
}

Value *expand_addmm(Builder *b, const Node *node) {
    return add_product(b, node, ranked_product(b, node, 1, 2, 2));
}

Value *expand_addmv(Builder *b, const Node *node) {
    return add_product(b, node, ranked_product(b, node, 1, 2, 1));
}

Value *expand_baddbmm(Builder *b, const Node *node) {
    return add_product(b, node, ranked_product(b, node, 1, 3, 3));
}

Value *expand_addbmm(Builder *b, const Node *node) {
    Value *x = get_tensor(node, "batch1");
    Value *y = get_tensor(node, "batch2");
    check_rank(x, "`batch1`", 3, 3);
    check_rank(y, "`batch2`", 3, 3);
    require_equal(b, size_at(x, 0), size_at(y, 0), "the batch sizes");
    x = flatten(b, transpose(b, x, 0, 1), 1, 2);
    return add_product(b, node, matmul(b, x, flatten(b, y, 0, 1)));
}

Value *expand_addmm_activation(Builder *b, const Node *node) {
    return CALL(b, get_bool(node, "use_gelu") ? OP_GELU : OP_RELU, expand_addmm(b, node));
}

static Value *outer_product(Builder *b, Value *x, Value *y) {
    check_rank(x, "the first vector", 1, 1);
    check_rank(y, "the second vector", 1, 1);
    return mul(b, unsqueeze(b, x, 1), y);
}

Value *expand_outer(Builder *b, const Node *node) {
    return outer_product(b, get_self(node), get_tensor(node, "vec2"));
}

Value *expand_addr(Builder *b, const Node *node) {
    Value *product = outer_product(b, get_tensor(node, "vec1"), get_tensor(node, "vec2"));
    return add_product(b, node, product);
}

Value *expand_inner(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *y = get_tensor(node, "other");
    if (!rank_of(x) || !rank_of(y)) {
        return mul(b, x, y);
    }
    Shape shape = joined_shapes(leading_sizes(x, rank_of(x) - 1), leading_sizes(y, rank_of(y) - 1));
    return reshape(b, CALL(b, OP_LINEAR, x, as_rows(b, y)), shape);
}
