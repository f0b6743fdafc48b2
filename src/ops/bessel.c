/* Bessel functions. Near 0 and far from it, each is an elementary function times a smooth one. The
 * smooth ones become Chebyshev series, which are fitted here to values in long double. */
#include "ops/helpers.h"

#include <float.h>
#include <string.h>

enum { NODES = 32, I_SERIES_END = 8, K_SERIES_END = 2, WAVE_START = 4 };

/* A function of u from 0 to 1. */
typedef long double SmoothPart(int order, long double u);

static int order_of(const Node *node) {
    return strchr(node->op->name, '1') != NULL;
}

/* By Clenshaw's recurrence, with as many terms as u's dtype can use. */
static Value *chebyshev_series(Builder *b, SmoothPart *function, int order, Value *u) {
    long double coefficients[NODES] = {0}, greatest = 0;
    for (int i = 0; i < NODES; i++) {
        const long double angle = M_PIl * (i + 0.5L) / NODES;
        const long double value = function(order, (1 + cosl(angle)) / 2);
        greatest = fmaxl(greatest, fabsl(value));
        for (int k = 0; k < NODES; k++) {
            coefficients[k] += value * cosl(k * angle) * (k ? 2 : 1) / NODES;
        }
    }
    const long double noise = greatest * (u->dtype == PF_FLOAT64 ? DBL_EPSILON : FLT_EPSILON) / 16;
    int last = NODES - 1;
    while (last > 2 && fabsl(coefficients[last]) < noise) {
        last--;
    }
    Value *twice = sub(b, mul(b, u, 4), 2), *next = as_tensor(b, 0, u->dtype);
    Value *sum = as_tensor(b, (double)coefficients[last], u->dtype);
    for (int k = last - 1; k >= 0; k--) {
        Value *term = mul(b, k ? twice : mul(b, twice, 0.5), sum);
        term = add(b, sub(b, term, next), (double)coefficients[k]);
        next = sum;
        sum = term;
    }
    return sum;
}

/* On the host. The integrands are smooth, even, and periodic or negligible at the end of their
 * range, so the midpoint rule converges exponentially. */

enum { POINTS = 128, DECAY = 26 /* exp(-2 DECAY) is negligible */ };

/* I(x) exp(-x), by Poisson's integral. */
static long double host_scaled_i(int order, long double x) {
    const long double step = 2 * asinl(fminl(sqrtl(DECAY / x), 1)) / POINTS;
    long double sum = 0;
    for (int i = 0; i < POINTS; i++) {
        const long double t = (i + 0.5L) * step, half = sinl(t / 2);
        sum += expl(-2 * x * half * half) * (order ? x * sinl(t) * sinl(t) : 1);
    }
    return sum * step / M_PIl;
}

/* K(x) exp(x) */
static long double host_scaled_k(int order, long double x) {
    const long double step = 2 * asinhl(sqrtl(DECAY / x)) / POINTS;
    long double sum = 0;
    for (int i = 0; i < POINTS; i++) {
        const long double t = (i + 0.5L) * step, half = sinhl(t / 2);
        sum += expl(-2 * x * half * half) * coshl(order * t);
    }
    return sum * step;
}

/* I */

static long double far_i(int order, long double u) {
    return host_scaled_i(order, I_SERIES_END / u) * sqrtl(I_SERIES_END / u);
}

/* Its power series, whose terms are all positive. Enough for x up to `end`. */
static Value *near_i(Builder *b, Value *x, int order, double end) {
    const double noise = (x->dtype == PF_FLOAT64 ? DBL_EPSILON : FLT_EPSILON) / 4;
    int terms = 0;
    double term = 1;
    while (term > noise) {
        terms++;
        term *= end * end / 4 / terms / (terms + order);
    }
    Value *ratio = mul(b, square(b, x), 0.25), *sum = as_tensor(b, 1, x->dtype);
    for (int k = terms; k > 0; k--) {
        sum = add(b, mul(b, mul(b, ratio, 1.0 / k / (k + order)), sum), 1);
    }
    return order ? mul(b, sum, mul(b, x, 0.5)) : sum;
}

static Value *bessel_i(Builder *b, const Node *node, bool is_scaled) {
    const int order = order_of(node);
    Value *x = wide_self(b, node), *size = absolute(b, x);
    Value *near = near_i(b, x, order, I_SERIES_END);
    Value *far = chebyshev_series(b, far_i, order, divide(b, I_SERIES_END, size));
    far = divide(b, far, CALL(b, OP_SQRT, size));
    far = order ? mul(b, far, CALL(b, OP_SIGN, x)) : far;
    if (is_scaled) {
        near = mul(b, near, CALL(b, OP_EXP, negate(b, size)));
    } else {
        far = mul(b, far, CALL(b, OP_EXP, size));
    }
    return like_self(b, node, where(b, le(b, size, I_SERIES_END), near, far));
}

Value *expand_scaled_bessel_i(Builder *b, const Node *node) {
    return bessel_i(b, node, true);
}

Value *expand_bessel_i(Builder *b, const Node *node) {
    return bessel_i(b, node, false);
}

/* K */

/* K(x) without its logarithm, times x for order 1. */
static long double near_k(int order, long double u) {
    const long double x = K_SERIES_END * sqrtl(u), k = host_scaled_k(order, x) * expl(-x);
    const long double logarithmic = logl(x / 2) * host_scaled_i(order, x) * expl(x);
    return order ? x * (k - logarithmic) : k + logarithmic;
}

static long double far_k(int order, long double u) {
    return host_scaled_k(order, K_SERIES_END / u) * sqrtl(K_SERIES_END / u);
}

static Value *bessel_k(Builder *b, const Node *node, bool is_scaled) {
    const int order = order_of(node);
    Value *x = wide_self(b, node), *logarithm = CALL(b, OP_LOG, mul(b, x, 0.5));
    Value *logarithmic = mul(b, logarithm, near_i(b, x, order, K_SERIES_END));
    Value *near = chebyshev_series(b, near_k, order, square(b, divide(b, x, K_SERIES_END)));
    near = order ? add(b, divide(b, near, x), logarithmic) : sub(b, near, logarithmic);
    Value *far = chebyshev_series(b, far_k, order, divide(b, K_SERIES_END, x));
    far = divide(b, far, CALL(b, OP_SQRT, x));
    if (is_scaled) {
        near = mul(b, near, CALL(b, OP_EXP, x));
    } else {
        far = mul(b, far, CALL(b, OP_EXP, negate(b, x)));
    }
    Value *k = where(b, le(b, x, K_SERIES_END), near, far);
    return like_self(b, node, where(b, eq(b, x, 0), INFINITY, k));
}

Value *expand_scaled_bessel_k(Builder *b, const Node *node) {
    return bessel_k(b, node, true);
}

Value *expand_bessel_k(Builder *b, const Node *node) {
    return bessel_k(b, node, false);
}

/* J and Y */

/* J(x), over x for order 1. */
static long double near_j(int order, long double u) {
    const long double x = WAVE_START * sqrtl(u);
    return order ? j1l(x) / x : j0l(x);
}

/* Y(x) without its logarithm, times x for order 1. */
static long double near_y(int order, long double u) {
    const long double x = WAVE_START * sqrtl(u);
    return (ynl(order, x) - M_2_PIl * logl(x) * jnl(order, x)) * (order ? x : 1);
}

/* Far out, sqrt(x) (J + iY) is exp(ix) times a smooth function. These are its two parts. */
static long double far_real(int order, long double u) {
    const long double x = WAVE_START / u;
    return sqrtl(x) * (jnl(order, x) * cosl(x) + ynl(order, x) * sinl(x));
}

static long double far_imaginary(int order, long double u) {
    const long double x = WAVE_START / u;
    return sqrtl(x) * (ynl(order, x) * cosl(x) - jnl(order, x) * sinl(x));
}

static Value *wave(Builder *b, Value *x, int order, bool is_y) {
    Value *u = divide(b, WAVE_START, x), *sine = CALL(b, OP_SIN, x), *cosine = CALL(b, OP_COS, x);
    Value *first = mul(b, chebyshev_series(b, far_real, order, u), is_y ? sine : cosine);
    Value *second = mul(b, chebyshev_series(b, far_imaginary, order, u), is_y ? cosine : sine);
    Value *sum = binary(b, is_y ? OP_ADD : OP_SUB, first, second);
    return divide(b, sum, CALL(b, OP_SQRT, x));
}

static Value *j_near_zero(Builder *b, Value *x, int order) {
    Value *series = chebyshev_series(b, near_j, order, square(b, divide(b, x, WAVE_START)));
    return order ? mul(b, series, x) : series;
}

Value *expand_bessel_j(Builder *b, const Node *node) {
    const int order = order_of(node);
    Value *x = wide_self(b, node), *size = absolute(b, x), *near = j_near_zero(b, x, order);
    Value *far = wave(b, size, order, false);
    far = order ? mul(b, far, CALL(b, OP_SIGN, x)) : far;
    return like_self(b, node, where(b, le(b, size, WAVE_START), near, far));
}

Value *expand_bessel_y(Builder *b, const Node *node) {
    const int order = order_of(node);
    Value *x = wide_self(b, node), *logarithm = mul(b, CALL(b, OP_LOG, x), M_2_PI);
    Value *near = chebyshev_series(b, near_y, order, square(b, divide(b, x, WAVE_START)));
    near = order ? divide(b, near, x) : near;
    near = add(b, near, mul(b, logarithm, j_near_zero(b, x, order)));
    Value *y = where(b, le(b, x, WAVE_START), near, wave(b, x, order, true));
    return like_self(b, node, where(b, eq(b, x, 0), -INFINITY, y));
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
