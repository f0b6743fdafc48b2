#include "ops/helpers.h"

static unsigned reduced_dims(const Node *node) {
    return get_dim_set(node, "dim", rank_of(get_self(node)));
}

static bool keeps_dims(const Node *node) {
    return has_param(node, "keepdim") && get_bool(node, "keepdim");
}

/* Over the dimensions that the node names. */
static Value *reduce_as(Builder *b, const Node *node, OpId op, Value *x) {
    return reduce(b, op, x, reduced_dims(node), keeps_dims(node));
}

static Value *self_in_dtype(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return cast(b, x, get_dtype(node, "dtype", x->dtype));
}

Value *expand_sum(Builder *b, const Node *node) {
    return CALL(b, OP_SUM, get_self(node), ((Ints){0}), false, get_arg(node, "dtype"));
}

Value *expand_prod(Builder *b, const Node *node) {
    return CALL(b, OP_PROD, flatten(b, get_self(node), 0, -1), 0, false, get_arg(node, "dtype"));
}

Value *expand_sum_to_size(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Shape shape = get_shape(node, "size");
    require_expandable(b, &shape, &x->shape);
    int dropped = rank_of(x) - shape.rank;
    unsigned dims = dim_range(0, dropped);
    for (int d = dropped; d < rank_of(x); d++) {
        if (size_is(shape.dims[d - dropped], 1) && !size_is(x->shape.dims[d], 1)) {
            dims |= DIM(d);
        }
    }
    return dims ? reshape(b, reduce(b, OP_SUM, x, dims, true), shape) : x;
}

Value *expand_mean(Builder *b, const Node *node) {
    Value *x = get_self(node);
    DType dtype = get_dtype(node, "dtype", x->dtype);
    CHECK(dtype_is_float(dtype_real(dtype)), "a mean cannot be %s", dtype_name(dtype));
    Value *sum = reduce_as(b, node, OP_SUM, cast(b, x, dtype_compute(dtype)));
    return cast(b, divide(b, sum, count_over(x, reduced_dims(node))), dtype);
}

static Value *nan_as_zero(Builder *b, Value *x) {
    return dtype_is_float(x->dtype) ? where(b, is_nan(b, x), 0, x) : x;
}

Value *expand_nansum(Builder *b, const Node *node) {
    return CALL(b, OP_SUM, nan_as_zero(b, get_self(node)), get_arg(node, "dim"), keeps_dims(node),
                get_arg(node, "dtype"));
}

Value *expand_nanmean(Builder *b, const Node *node) {
    Value *x = self_in_dtype(b, node);
    check_float(x);
    Value *sum = reduce_as(b, node, OP_SUM, widen(b, nan_as_zero(b, x)));
    return cast(b, divide(b, sum, reduce_as(b, node, OP_SUM, eq(b, x, x))), x->dtype);
}

Value *expand_count_nonzero(Builder *b, const Node *node) {
    return reduce_as(b, node, OP_SUM, cast(b, get_self(node), PF_BOOL));
}

/* These keep uint8, and take an empty list to mean no dimensions. */
static Value *any_of(Builder *b, const Node *node, Value *truths) {
    unsigned dims = get_exact_dim_set(node, "dim", rank_of(truths));
    if (node->op->id == OP_ALL || node->op->id == OP_ALL_DIM || node->op->id == OP_ALL_WHOLE) {
        return reduce(b, OP_ANY, truths, dims, keeps_dims(node));
    }
    if (size_range(count_over(truths, dims)).min > 0) {
        return reduce(b, OP_AMAX, truths, dims, keeps_dims(node));
    }
    return gt(b, reduce(b, OP_SUM, truths, dims, keeps_dims(node)), 0);
}

static Value *as_truth_result(Builder *b, const Node *node, Value *truth) {
    return cast(b, truth, get_self(node)->dtype == PF_UINT8 ? PF_UINT8 : PF_BOOL);
}

Value *expand_any(Builder *b, const Node *node) {
    return as_truth_result(b, node, any_of(b, node, cast(b, get_self(node), PF_BOOL)));
}

Value *expand_all(Builder *b, const Node *node) {
    Value *any_false = any_of(b, node, CALL(b, OP_LOGICAL_NOT, get_self(node)));
    return as_truth_result(b, node, invert(b, any_false));
}

static Value *extreme(Builder *b, const Node *node, OpId of_values, OpId of_positions) {
    Value *x = get_self(node);
    Value *values = reduce_as(b, node, of_values, x);
    if (!has_param(node, "dim")) {
        return values;
    }
    return give_two(b, values, CALL(b, of_positions, x, get_arg(node, "dim"), keeps_dims(node)));
}

Value *expand_max(Builder *b, const Node *node) {
    return extreme(b, node, OP_AMAX, OP_ARGMAX);
}

Value *expand_min(Builder *b, const Node *node) {
    return extreme(b, node, OP_AMIN, OP_ARGMIN);
}

Value *expand_aminmax(Builder *b, const Node *node) {
    Value *least = reduce_as(b, node, OP_AMIN, get_self(node));
    return give_two(b, least, reduce_as(b, node, OP_AMAX, get_self(node)));
}

/* The number of elements less the correction, and at least 0. */
static Arg degrees_of_freedom(Builder *b, const Node *node, DType dtype) {
    Size count = count_over(get_self(node), reduced_dims(node));
    double correction = 1;
    if (has_param(node, "unbiased")) {
        correction = get_bool(node, "unbiased");
    } else if (has_arg(node, "correction")) {
        correction = get_float(node, "correction");
    }
    if (size_is_constant(count)) {
        return ARG(fmax((double)count.constant - correction, 0));
    }
    return ARG(maximum(b, sub(b, as_tensor(b, count, dtype), correction), 0));
}

static Value *wide_variance(Builder *b, const Node *node) {
    check_float(get_self(node));
    Value *x = wide_self(b, node);
    Value *centred = sub(b, x, reduce(b, OP_MEAN, x, reduced_dims(node), true));
    Value *sum = reduce_as(b, node, OP_SUM, square(b, centred));
    return divide(b, sum, degrees_of_freedom(b, node, x->dtype));
}

Value *expand_var(Builder *b, const Node *node) {
    return like_self(b, node, wide_variance(b, node));
}

/* By var, which Core ATen has. */
static Value *core_variance(Builder *b, const Node *node) {
    Arg correction = has_param(node, "unbiased") ? ARG((int)get_bool(node, "unbiased"))
                                                 : *get_arg(node, "correction");
    Arg dims = has_param(node, "dim") ? *get_arg(node, "dim") : NONE;
    check_float(get_self(node));
    return CALL(b, OP_VAR, wide_self(b, node), dims, correction, keeps_dims(node));
}

Value *expand_var_of_all(Builder *b, const Node *node) {
    return cast(b, core_variance(b, node), dtype_real(get_self(node)->dtype));
}

Value *expand_std(Builder *b, const Node *node) {
    return cast(b, CALL(b, OP_SQRT, core_variance(b, node)), dtype_real(get_self(node)->dtype));
}

Value *expand_var_mean(Builder *b, const Node *node) {
    Value *variance = expand_var_of_all(b, node);
    return give_two(b, variance, reduce_as(b, node, OP_MEAN, get_self(node)));
}

Value *expand_std_mean(Builder *b, const Node *node) {
    Value *deviation = expand_std(b, node);
    return give_two(b, deviation, reduce_as(b, node, OP_MEAN, get_self(node)));
}

/* amax with the dimensions kept, for operators that also take an empty tensor. */
static Value *greatest_or(Builder *b, Value *x, unsigned dims, double if_empty) {
    for (int d = 0; d < rank_of(x); d++) {
        if (dims & DIM(d) && size_range(x->shape.dims[d]).min <= 0) {
            x = pad_dim(b, x, d, size_of(0), size_of(1), if_empty);
        }
    }
    return reduce(b, OP_AMAX, x, dims, true);
}

Value *expand_logsumexp(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    Value *shift = greatest_or(b, x, reduced_dims(node), -HUGE_VAL);
    shift = where(b, is_infinite(b, shift), 0, shift);
    Value *sum = reduce_as(b, node, OP_SUM, CALL(b, OP_EXP, sub(b, x, shift)));
    return like_self(b, node, add(b, CALL(b, OP_LOG, sum), reshape(b, shift, sum->shape)));
}

static Value *shifted_to_zero(Builder *b, const Node *node) {
    check_float(get_self(node));
    Value *x = wide_self(b, node);
    return sub(b, x, reduce(b, OP_AMAX_OR_LEAST, x, reduced_dims(node), true));
}

static Value *as_softmax_result(Builder *b, const Node *node, Value *result) {
    return get_bool(node, "half_to_float") ? result : like_self(b, node, result);
}

Value *expand_core_softmax(Builder *b, const Node *node) {
    Value *weights = CALL(b, OP_EXP, shifted_to_zero(b, node));
    Value *sum = reduce(b, OP_SUM, weights, reduced_dims(node), true);
    return as_softmax_result(b, node, divide(b, weights, sum));
}

Value *expand_core_log_softmax(Builder *b, const Node *node) {
    Value *x = shifted_to_zero(b, node);
    Value *sum = reduce(b, OP_SUM, CALL(b, OP_EXP, x), reduced_dims(node), true);
    return as_softmax_result(b, node, sub(b, x, CALL(b, OP_LOG, sum)));
}

Value *expand_softmax(Builder *b, const Node *node) {
    return CALL(b, OP_CORE_SOFTMAX, self_in_dtype(b, node), get_arg(node, "dim"), false);
}

Value *expand_log_softmax(Builder *b, const Node *node) {
    return CALL(b, OP_CORE_LOG_SOFTMAX, self_in_dtype(b, node), get_arg(node, "dim"), false);
}

/* Zeroes for a row that is all minus infinity. */
Value *expand_safe_softmax(Builder *b, const Node *node) {
    Value *some = reduce(b, OP_ANY, ne(b, get_self(node), -HUGE_VAL), reduced_dims(node), true);
    return where(b, some, expand_softmax(b, node), 0);
}

Value *expand_softmax_backward(Builder *b, const Node *node) {
    Value *gradient = wide_self(b, node);
    Value *output = widen(b, get_tensor(node, "output"));
    if (node->op->id == OP_SOFTMAX_BACKWARD) {
        gradient = mul(b, gradient, output);
    } else {
        output = CALL(b, OP_EXP, output);
    }
    Value *share = mul(b, output, reduce(b, OP_SUM, gradient, reduced_dims(node), true));
    return cast(b, sub(b, gradient, share), get_dtype(node, "input_dtype", NO_DTYPE));
}

static Value *wide_norm(Builder *b, Value *x, double order, unsigned dims, bool keepdim) {
    x = dtype_is_complex(x->dtype) ? absolute(b, x) : widen(b, x);
    if (order == 0) {
        return reduce(b, OP_SUM, cast(b, ne(b, x, 0), x->dtype), dims, keepdim);
    }
    if (order != 2) {
        x = absolute(b, x);
    }
    if (isinf(order)) {
        return reduce(b, order > 0 ? OP_AMAX : OP_AMIN, x, dims, keepdim);
    }
    if (order == 1) {
        return reduce(b, OP_SUM, x, dims, keepdim);
    }
    return power(b, reduce(b, OP_SUM, power(b, x, order), dims, keepdim), 1 / order);
}

Value *expand_vector_norm(Builder *b, const Node *node) {
    const char *name = has_param(node, "ord") ? "ord" : "p";
    double order = has_arg(node, name) ? get_float(node, name) : 2;
    Value *x = self_in_dtype(b, node);
    check_float(x);
    return cast(b, wide_norm(b, x, order, reduced_dims(node), keeps_dims(node)),
                dtype_real(x->dtype));
}

Value *expand_renorm(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    const Arg *limit = get_arg(node, "maxnorm");
    check_rank(x, "the tensor", 2, MAX_RANK);
    Value *norm = wide_norm(b, x, get_float(node, "p"), ~reduced_dims(node), true);
    Value *factor = where(b, gt(b, norm, limit), divide(b, limit, add(b, norm, 1e-7)), 1);
    return like_self(b, node, mul(b, x, factor));
}

static Value *norm_except(Builder *b, const Node *node, double order) {
    Value *x = get_self(node);
    bool whole = get_int(node, "dim") == -1;
    return wide_norm(b, x, order, whole ? ~0U : ~reduced_dims(node), !whole);
}

Value *expand_norm_except_dim(Builder *b, const Node *node) {
    return like_self(b, node, norm_except(b, node, get_float(node, "pow")));
}

Value *expand_weight_norm(Builder *b, const Node *node) {
    Value *norm = norm_except(b, node, 2);
    Value *gain = widen(b, get_tensor(node, "g"));
    Value *result = like_self(b, node, mul(b, wide_self(b, node), divide(b, gain, norm)));
    return node->op->id == OP_WEIGHT_NORM ? result
                                          : give_two(b, result, reshape(b, norm, gain->shape));
}

Value *expand_weight_norm_backward(Builder *b, const Node *node) {
    Value *gradient = wide_self(b, node), *gain = get_tensor(node, "saved_g");
    Value *weight = widen(b, get_tensor(node, "saved_v"));
    require_shape(b, gradient, &weight->shape, "the gradient");
    Value *dots = reduce(b, OP_SUM, mul(b, gradient, weight), ~reduced_dims(node), true);
    Value *norms = reshape(b, widen(b, get_tensor(node, "saved_norms")), dots->shape);
    Value *of_gain = divide(b, dots, norms);
    Value *across = sub(b, gradient, mul(b, weight, divide(b, of_gain, norms)));
    Value *scale = divide(b, reshape(b, widen(b, gain), dots->shape), norms);
    give(b, like_self(b, node, mul(b, across, scale)));
    return cast(b, reshape(b, of_gain, gain->shape), gain->dtype);
}

/* Along the first of the two dimensions; the second is left with size 1. */
static Value *singular_values(Builder *b, Value *x, const Shape *dims, unsigned set) {
    Shape order = joined_shapes(dims_in(dim_range(0, rank_of(x)) & ~set), *dims), back = order;
    for (int d = 0; d < order.rank; d++) {
        back.dims[dim_of(order.dims[d], order.rank)] = size_of(d);
    }
    return permute(b, unsqueeze(b, CALL(b, OP_LINALG_SVDVALS, permute(b, x, order)), -1), back);
}

Value *expand_matrix_norm(Builder *b, const Node *node) {
    Value *x = self_in_dtype(b, node);
    check_float(x);
    const DType dtype = dtype_real(x->dtype);
    Shape dims = has_arg(node, "dim") ? get_shape(node, "dim") : dims_in(reduced_dims(node));
    CHECK(dims.rank == 2 && rank_of(x) >= 2, "a matrix norm needs two dimensions");
    const Arg *order = get_arg(node, "ord");
    if (order->kind == ARG_STRING && string_equal(order->string, "fro")) {
        return cast(b, wide_norm(b, x, 2, reduced_dims(node), keeps_dims(node)), dtype);
    }
    if (order->kind == ARG_STRING) {
        CHECK(string_equal(order->string, "nuc"), "unknown matrix norm '%s'", order->string);
        return reduce_as(b, node, OP_SUM, singular_values(b, x, &dims, reduced_dims(node)));
    }
    double number = get_float(node, "ord");
    CHECK(fabs(number) == 1 || fabs(number) == 2 || isinf(number), "unknown matrix norm %g",
          number);
    int summed = dim_of(dims.dims[isinf(number) ? 1 : 0], rank_of(x));
    x = fabs(number) == 2 ? singular_values(b, x, &dims, reduced_dims(node))
                          : wide_norm(b, x, 1, DIM(summed), true);
    x = number > 0 ? greatest_or(b, x, reduced_dims(node), 0) : x;
    return cast(b, reduce_as(b, node, number > 0 ? OP_AMAX : OP_AMIN, x), dtype);
}

Value *expand_linalg_norm(Builder *b, const Node *node) {
    int dims = has_arg(node, "dim") ? get_ints(node, "dim").count : rank_of(get_self(node));
    bool of_matrix =
        has_arg(node, "ord") && (dims != 1 || get_arg(node, "ord")->kind == ARG_STRING);
    return of_matrix ? expand_matrix_norm(b, node) : expand_vector_norm(b, node);
}
