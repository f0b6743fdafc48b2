/* Bessel functions, from their integrals. Each integrand is smooth, even, and either periodic or
 * negligible at the end of its range, so the midpoint rule converges exponentially. */
#include "ops/helpers.h"

#include <string.h>

/* exp(-2 * decay) is negligible. Below `tiny`, the leading term of a series is exact enough. */
static const double decay = 20, tiny = 1e-6, euler_gamma = 0.57721566490153286;

static int order_of(const Node *node) {
    return strchr(node->op->name, '1') != NULL;
}

/* Points from 0 to `end`, along a new last dimension. */
static Value *midpoints(Builder *b, Value *end) {
    const int count = end->dtype == PF_FLOAT64 ? 64 : 32;
    Value *shares = divide(b, add(b, cast(b, iota(b, size_of(count)), end->dtype), 0.5), count);
    return mul(b, unsqueeze(b, end, -1), shares);
}

static Value *integral(Builder *b, Value *samples, Value *end) {
    return mul(b, reduce_dim(b, OP_MEAN, samples, -1, false), end);
}

/* exp(-2 x u^2) */
static Value *bell(Builder *b, Value *x, Value *u) {
    return CALL(b, OP_EXP, mul(b, mul(b, mul(b, unsqueeze(b, x, -1), u), u), -2));
}

/* Where that has decayed. */
static Value *bell_width(Builder *b, Value *x) {
    return CALL(b, OP_SQRT, divide(b, decay, x));
}

/* Poisson's integral: x^n / pi times that of f(t) sin(t)^2n. */
static Value *poisson_integral(Builder *b, Value *x, int order, Value *f, Value *t, Value *end) {
    if (order) {
        Value *sine = CALL(b, OP_SIN, t);
        f = mul(b, mul(b, mul(b, unsqueeze(b, x, -1), sine), sine), f);
    }
    return divide(b, integral(b, f, end), M_PI);
}

/* I(x) exp(-|x|) */
static Value *scaled_i(Builder *b, Value *x, int order) {
    Value *size = absolute(b, x);
    Value *end = mul(b, CALL(b, OP_ASIN, minimum(b, bell_width(b, size), 1)), 2);
    Value *t = midpoints(b, end), *f = bell(b, size, CALL(b, OP_SIN, mul(b, t, 0.5)));
    return where(b, is_infinite(b, x), 0, poisson_integral(b, x, order, f, t, end));
}

Value *expand_scaled_bessel_i(Builder *b, const Node *node) {
    return like_self(b, node, scaled_i(b, wide_self(b, node), order_of(node)));
}

Value *expand_bessel_i(Builder *b, const Node *node) {
    Value *x = wide_self(b, node), *growth = CALL(b, OP_EXP, absolute(b, x));
    return like_self(b, node, mul(b, scaled_i(b, x, order_of(node)), growth));
}

/* K(x) exp(x) is the integral of exp(-x (cosh t - 1)) cosh(n t). */
static Value *scaled_k(Builder *b, Value *x, int order) {
    Value *end = CALL(b, OP_ASINH, bell_width(b, x)), *t = midpoints(b, end);
    Value *f = bell(b, x, CALL(b, OP_SINH, t));
    f = order ? mul(b, f, CALL(b, OP_COSH, mul(b, t, 2))) : f;
    Value *near = order ? divide(b, 1, x) : sub(b, M_LN2 - euler_gamma, CALL(b, OP_LOG, x));
    near = where(b, lt(b, x, 0), NAN, mul(b, near, add(b, x, 1)));
    Value *far = where(b, is_infinite(b, x), 0, mul(b, integral(b, f, end), 2));
    return where(b, lt(b, x, tiny), near, far);
}

Value *expand_scaled_bessel_k(Builder *b, const Node *node) {
    return like_self(b, node, scaled_k(b, wide_self(b, node), order_of(node)));
}

Value *expand_bessel_k(Builder *b, const Node *node) {
    Value *x = wide_self(b, node), *fall = CALL(b, OP_EXP, negate(b, x));
    return like_self(b, node, mul(b, scaled_k(b, x, order_of(node)), fall));
}

/* The real part of Hankel's integral is J(x), and the imaginary part is Y(x). With u = sinh t, it
 * is exp(i (x - n pi/2 - pi/4)) (4 / pi) (4x)^n * integral of exp(-2 x u^2) u^2n (1 + i u^2)^(n -
 * 1/2) cosh t. */
static Value *hankel(Builder *b, Value *x, int order, bool imaginary) {
    Value *end = CALL(b, OP_ASINH, bell_width(b, x)), *t = midpoints(b, end);
    Value *u = CALL(b, OP_SINH, t), *squares = square(b, u), *wide = unsqueeze(b, x, -1);
    Value *f = power(b, add(b, square(b, squares), 1), (order - 0.5) / 2);
    f = mul(b, f, CALL(b, OP_COSH, t));
    f = mul(b, f, bell(b, x, u));
    f = order ? mul(b, f, mul(b, mul(b, wide, squares), 4)) : f;
    /* x stays apart from the rest of the phase, which adding them would round away. */
    Value *phase = mul(b, CALL(b, OP_ATAN, squares), order - 0.5);
    phase = sub(b, phase, M_PI_4 + M_PI_2 * (order + imaginary));
    Value *wave = CALL(b, OP_COS, phase), *lag = CALL(b, OP_SIN, phase);
    wave = mul(b, wave, CALL(b, OP_COS, wide));
    wave = sub(b, wave, mul(b, lag, CALL(b, OP_SIN, wide)));
    return mul(b, integral(b, mul(b, f, wave), end), 4 / M_PI);
}

Value *expand_bessel_j(Builder *b, const Node *node) {
    const int order = order_of(node);
    Value *x = wide_self(b, node), *size = absolute(b, x), *end = as_tensor(b, M_PI, x->dtype);
    Value *t = midpoints(b, end), *f = CALL(b, OP_COS, t);
    f = CALL(b, OP_COS, mul(b, f, unsqueeze(b, x, -1)));
    Value *near = poisson_integral(b, x, order, f, t, end), *far = hankel(b, size, order, false);
    far = order ? mul(b, far, CALL(b, OP_SIGN, x)) : far;
    return like_self(b, node, where(b, lt(b, size, 2), near, far));
}

Value *expand_bessel_y(Builder *b, const Node *node) {
    const int order = order_of(node);
    Value *x = wide_self(b, node);
    Value *near =
        order ? divide(b, -1, absolute(b, x)) : add(b, CALL(b, OP_LOG, x), euler_gamma - M_LN2);
    near = where(b, lt(b, x, 0), NAN, mul(b, near, M_2_PI));
    return like_self(b, node, where(b, lt(b, x, tiny), near, hankel(b, x, order, true)));
}

Value *expand_kaiser_window(Builder *b, const Node *node) {
    const DType dtype = get_dtype(node, "dtype", PF_FLOAT32);
    const bool periodic = !has_param(node, "periodic") || get_bool(node, "periodic");
    Value *beta = as_tensor(b, has_param(node, "beta") ? *get_arg(node, "beta") : ARG(12.0),
                            dtype_compute(dtype));
    Value *ramp =
        CALL(b, OP_BARTLETT_WINDOW_PERIODIC, get_arg(node, "window_length"), periodic, beta->dtype);
    Value *x = mul(b, beta, CALL(b, OP_SQRT, mul(b, ramp, sub(b, 2, ramp))));
    x = CALL(b, OP_I0, x);
    return cast(b, divide(b, x, CALL(b, OP_I0, beta)), dtype);
}
