/* Special functions, each accurate enough for float64. */
#include "ops/helpers.h"

Value *expand_sinc(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    Value *angle = mul(b, x, M_PI);
    return like_self(b, node, where(b, eq(b, x, 0), 1, divide(b, CALL(b, OP_SIN, angle), angle)));
}

/* The y at which erf is `level` and erfc is `rest`; only the smaller of the two need be precise. */
static Value *inverse_erf(Builder *b, Value *level, Value *rest) {
    const int newton_steps = level->dtype == PF_FLOAT64 ? 4 : 2;
    const double fit = 0.147; /* of Winitzki's approximation, which gives the first guess */
    Value *in_tail = lt(b, rest, 0.5);
    Value *log_rest = CALL(b, OP_LOG, rest);
    Value *log_product = where(b, in_tail, log_rest, CALL(b, OP_LOG1P, negate(b, level)));
    log_product = add(b, log_product, CALL(b, OP_LOG1P, level));
    Value *middle = add(b, mul(b, log_product, 0.5), 2 / (M_PI * fit));
    Value *excess = absolute(b, divide(b, log_product, fit));
    Value *root = CALL(b, OP_SQRT, add(b, square(b, middle), excess));
    Value *y = CALL(b, OP_SQRT, divide(b, excess, add(b, root, middle)));
    for (int i = 0; i < newton_steps; i++) {
        /* In the tail, the logarithm of erfc is the straighter function. */
        Value *erfc = CALL(b, OP_ERFC, y);
        Value *log_erfc = CALL(b, OP_LOG, erfc);
        Value *error =
            where(b, in_tail, sub(b, log_erfc, log_rest), sub(b, level, CALL(b, OP_ERF, y)));
        Value *flatness = CALL(b, OP_EXP, add(b, square(b, y), where(b, in_tail, log_erfc, 0)));
        Value *step = divide(b, mul(b, error, flatness), M_2_SQRTPI);
        y = where(b, gt(b, erfc, 0), add(b, y, step), y);
    }
    return where(b, eq(b, rest, 0), INFINITY, y);
}

/* The highest power comes first. */
static Value *power_series(Builder *b, Value *x, const double *coefficients, int count) {
    Value *sum = full_like(b, x, coefficients[0]);
    for (int i = 1; i < count; i++) {
        sum = add(b, mul(b, sum, x), coefficients[i]);
    }
    return sum;
}

/* By Giles's method: the result over x is smooth in w = -log(1 - x^2), and in the tails in its
 * root. The coefficients are least-squares fits, within 7e-8, over all that float32 can reach. */
static Value *inverse_erf_in_float32(Builder *b, Value *x) {
    static const double middle[] = {
        -8.94120761e-09, 2.32654309e-08, 4.68264681e-07, -3.46309994e-06, -4.97306179e-06,
        0.00021834591,   -0.00125272524, -0.0041773885,  0.246640278,     1.50140936};
    static const double tail[] = {-0.000199660973, 0.000100773771, 0.00134855956,
                                  -0.00367327463,  0.00573985906,  -0.00762249251,
                                  0.00943881984,   1.0016741,      2.83297692};
    Value *w = negate(b, CALL(b, OP_LOG, mul(b, add(b, negate(b, x), 1), add(b, x, 1))));
    Value *ratio = where(b, lt(b, w, 5), power_series(b, sub(b, w, 2.5), middle, COUNT_OF(middle)),
                         power_series(b, sub(b, CALL(b, OP_SQRT, w), 3), tail, COUNT_OF(tail)));
    return mul(b, where(b, eq(b, w, INFINITY), INFINITY, ratio), x);
}

Value *expand_erfinv(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    if (x->dtype == PF_FLOAT32) {
        return like_self(b, node, inverse_erf_in_float32(b, x));
    }
    Value *level = absolute(b, x);
    Value *y = inverse_erf(b, level, add(b, negate(b, level), 1));
    return like_self(b, node, binary(b, OP_COPYSIGN, y, x));
}

Value *expand_ndtri(Builder *b, const Node *node) {
    Value *twice = mul(b, wide_self(b, node), 2);
    Value *centred = sub(b, twice, 1);
    Value *rest = minimum(b, twice, add(b, negate(b, twice), 2));
    Value *y = mul(b, inverse_erf(b, absolute(b, centred), rest), M_SQRT2);
    return like_self(b, node, binary(b, OP_COPYSIGN, y, centred));
}

/* The share of a standard normal distribution that lies above x. */
static Value *upper_tail(Builder *b, Value *x) {
    return mul(b, CALL(b, OP_ERFC, mul(b, x, M_SQRT1_2)), 0.5);
}

/* As in eager, (1 + erf) / 2, which rounds the far tail to 0. erfc gives erf's last bits there. */
Value *expand_ndtr(Builder *b, const Node *node) {
    Value *erf = sub(b, CALL(b, OP_ERFC, mul(b, wide_self(b, node), -M_SQRT1_2)), 1);
    return like_self(b, node, mul(b, add(b, erf, 1), 0.5));
}

/* For large x, the upper tail is the normal density over x, times this asymptotic series. */
static Value *tail_series(Builder *b, Value *x) {
    enum { TERMS = 12 };
    Value *ratio = CALL(b, OP_RECIPROCAL, square(b, x));
    Value *series = full_like(b, x, 1);
    for (int k = TERMS; k > 0; k--) {
        series = add(b, mul(b, mul(b, series, ratio), 1 - 2 * k), 1);
    }
    return series;
}

Value *expand_erfcx(Builder *b, const Node *node) {
    enum { FAR = 8 };
    Value *x = wide_self(b, node), *near = CALL(b, OP_EXP, square(b, x));
    near = mul(b, near, CALL(b, OP_ERFC, x));
    Value *far = divide(b, mul(b, tail_series(b, mul(b, x, M_SQRT2)), M_2_SQRTPI / 2), x);
    return like_self(b, node, where(b, gt(b, x, FAR), far, near));
}

/* Before the tail underflows, its asymptotic series takes over. */
Value *expand_log_ndtr(Builder *b, const Node *node) {
    enum { FAR = -10 };
    Value *x = wide_self(b, node);
    Value *tail = upper_tail(b, absolute(b, x));
    Value *near = where(b, gt(b, x, 0), CALL(b, OP_LOG1P, negate(b, tail)), CALL(b, OP_LOG, tail));
    Value *far = CALL(b, OP_LOG, divide(b, divide(b, tail_series(b, x), x), -sqrt(2 * M_PI)));
    far = sub(b, far, mul(b, mul(b, x, 0.5), x));
    return like_self(b, node, where(b, lt(b, x, FAR), far, near));
}

/* Stirling's series, after the recurrence has moved x far enough from 0. */
static Value *positive_digamma(Builder *b, Value *x) {
    enum { SHIFT = 10 };
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730};
    Value *far = add(b, x, SHIFT);
    Value *inverse = CALL(b, OP_RECIPROCAL, far);
    Value *ratio = square(b, inverse);
    Value *sum = full_like(b, x, 0);
    for (int k = COUNT_OF(bernoulli); k > 0; k--) {
        sum = mul(b, add(b, sum, bernoulli[k - 1] / (2 * k)), ratio);
    }
    sum = add(b, sum, mul(b, inverse, 0.5));
    for (int k = SHIFT - 1; k >= 0; k--) {
        sum = add(b, sum, CALL(b, OP_RECIPROCAL, k ? add(b, x, k) : x));
    }
    return sub(b, CALL(b, OP_LOG, far), sum);
}

Value *expand_digamma(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    Value *reflects = lt(b, x, 0);
    Value *y = positive_digamma(b, where(b, reflects, add(b, negate(b, x), 1), x));
    Value *fraction = sub(b, x, CALL(b, OP_ROUND, x));
    Value *cotangent = CALL(b, OP_RECIPROCAL, CALL(b, OP_TAN, mul(b, fraction, M_PI)));
    Value *reflected = where(b, eq(b, fraction, 0), NAN, sub(b, y, mul(b, cotangent, M_PI)));
    return like_self(b, node, where(b, reflects, reflected, y));
}

Value *expand_entr(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    Value *entropy = where(b, eq(b, x, 0), 0, negate(b, mul(b, x, CALL(b, OP_LOG, x))));
    return like_self(b, node, where(b, lt(b, x, 0), -INFINITY, entropy));
}

Value *expand_xlogy(Builder *b, const Node *node) {
    const Arg *first = get_arg(node, "self");
    const Arg *second = get_arg(node, "other");
    DType dtype = floating_dtype(promoted(first, second));
    Value *x = widen(b, as_tensor(b, first, dtype));
    Value *y = widen(b, as_tensor(b, second, dtype));
    Value *product = mul(b, x, CALL(b, node->op->id == OP_XLOGY ? OP_LOG : OP_LOG1P, y));
    return cast(b, where(b, both(b, eq(b, x, 0), eq(b, y, y)), 0, product), dtype);
}
