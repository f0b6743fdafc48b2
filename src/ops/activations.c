#include "ops/helpers.h"

/* Unlike maximum, this keeps the sign of a zero. */
Value *expand_relu(Builder *b, const Node *node) {
    Value *x = get_self(node);
    CHECK(x->dtype != PF_BOOL, "relu does not take bool tensors");
    return where(b, lt(b, x, 0), 0, x);
}

Value *expand_relu6(Builder *b, const Node *node) {
    return CALL(b, OP_HARDTANH, get_self(node), 0, 6);
}

Value *expand_hardtanh(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return cast(b, CALL(b, OP_CLAMP, x, get_arg(node, "min_val"), get_arg(node, "max_val")),
                x->dtype);
}

Value *expand_threshold(Builder *b, const Node *node) {
    Value *x = get_self(node);
    DType dtype = dtype_compute(x->dtype);
    Value *below = le(b, cast(b, x, dtype), as_tensor(b, get_arg(node, "threshold"), dtype));
    return where(b, below, as_tensor(b, get_arg(node, "value"), x->dtype), x);
}

Value *expand_leaky_relu(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_float(x);
    return where(b, gt(b, x, 0), x, mul(b, x, get_arg(node, "negative_slope")));
}

Value *expand_prelu(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *slope = get_tensor(node, "weight");
    check_same_dtype(x, slope);
    if (node->op->id == OP_PRELU) {
        slope = rank_of(x) > 1 ? along(b, slope, 1, rank_of(x)) : reshape(b, slope, (Shape){0});
    }
    require_expandable(b, &slope->shape, &x->shape);
    return where(b, gt(b, x, 0), x, mul(b, slope, x));
}

Value *expand_elu(Builder *b, const Node *node) {
    const Arg *scale = get_arg(node, "scale");
    Value *x = wide_self(b, node);
    Value *tail = CALL(b, OP_EXPM1, scaled(b, x, get_arg(node, "input_scale")));
    Value *result = where(b, gt(b, x, 0), x, scaled(b, tail, get_arg(node, "alpha")));
    return like_self(b, node, scaled(b, result, scale));
}

Value *expand_selu(Builder *b, const Node *node) {
    return CALL(b, OP_ELU, get_self(node), 1.6732632423543772, 1.0507009873554805);
}

Value *expand_celu(Builder *b, const Node *node) {
    double alpha = get_float(node, "alpha");
    CHECK(alpha != 0, "`alpha` must not be 0");
    return CALL(b, OP_ELU, get_self(node), alpha, 1.0, 1 / alpha);
}

static Value *sigmoid_denominator(Builder *b, Value *x) {
    return add(b, CALL(b, OP_EXP, negate(b, x)), 1);
}

Value *expand_sigmoid(Builder *b, const Node *node) {
    return like_self(b, node, divide(b, 1, sigmoid_denominator(b, wide_self(b, node))));
}

Value *expand_silu(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    return like_self(b, node, divide(b, x, sigmoid_denominator(b, x)));
}

Value *expand_log_sigmoid(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    Value *decay = CALL(b, OP_EXP, negate(b, absolute(b, x)));
    Value *result = like_self(b, node, sub(b, minimum(b, x, 0), CALL(b, OP_LOG1P, decay)));
    return node->op->id == OP_LOG_SIGMOID ? result : give_two(b, result, like_self(b, node, decay));
}

static Value *hard_gate(Builder *b, Value *x) {
    return CALL(b, OP_CLAMP, add(b, x, 3), 0, 6);
}

Value *expand_hardsigmoid(Builder *b, const Node *node) {
    return like_self(b, node, divide(b, hard_gate(b, wide_self(b, node)), 6));
}

Value *expand_hardswish(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    return like_self(b, node, divide(b, mul(b, x, hard_gate(b, x)), 6));
}

Value *expand_gelu(Builder *b, const Node *node) {
    const char *form = get_string(node, "approximate");
    Value *x = wide_self(b, node);
    Value *gate;
    if (string_equal(form, "tanh")) {
        Value *cubic = add(b, x, mul(b, mul(b, square(b, x), x), 0.044715));
        gate = CALL(b, OP_TANH, mul(b, cubic, M_SQRT2 * M_2_SQRTPI / 2));
    } else {
        CHECK(string_equal(form, "none"), "`approximate` must be \"none\" or \"tanh\"");
        gate = CALL(b, OP_ERF, mul(b, x, M_SQRT1_2));
    }
    return like_self(b, node, mul(b, mul(b, x, 0.5), add(b, gate, 1)));
}

Value *expand_softplus(Builder *b, const Node *node) {
    const Arg *beta = get_arg(node, "beta");
    Value *x = wide_self(b, node);
    Value *steep = scaled(b, x, beta);
    Value *soft = CALL(b, OP_LOG1P, CALL(b, OP_EXP, steep));
    soft = is_literal(beta, 1) ? soft : divide(b, soft, beta);
    return like_self(b, node, where(b, gt(b, steep, get_arg(node, "threshold")), x, soft));
}

Value *expand_mish(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    Value *soft = CALL(b, OP_LOG1P, CALL(b, OP_EXP, x));
    return like_self(b, node, mul(b, x, CALL(b, OP_TANH, soft)));
}

Value *expand_shrink(Builder *b, const Node *node) {
    const Arg *lambda = get_arg(node, "lambd");
    Value *x = get_self(node);
    check_float(x);
    Value *kept = x;
    if (node->op->id == OP_SOFTSHRINK) {
        kept = where(b, gt(b, x, 0), sub(b, x, lambda), add(b, x, lambda));
    }
    return where(b, le(b, absolute(b, x), lambda), 0, kept);
}

Value *expand_shrink_backward(Builder *b, const Node *node) {
    Value *magnitude = absolute(b, get_tensor(node, "self"));
    return where(b, le(b, magnitude, get_arg(node, "lambd")), 0, get_self(node));
}

Value *expand_glu(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    int dim = get_dim(node, "dim", rank_of(x));
    Value *halves = unflatten(b, x, dim, SHAPE(2, size_div(size_at(x, dim), size_of(2))));
    Value *gate = CALL(b, OP_SIGMOID, pick(b, halves, dim, 1));
    return like_self(b, node, mul(b, pick(b, halves, dim, 0), gate));
}

Value *expand_logit(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    if (has_arg(node, "eps") && get_float(node, "eps") >= 0) {
        Value *low = as_tensor(b, get_arg(node, "eps"), x->dtype);
        x = where(b, lt(b, x, low), low, minimum(b, x, sub(b, 1, low)));
    }
    return like_self(b, node, CALL(b, OP_LOG, divide(b, x, sub(b, 1, x))));
}
