/* Relatives of the gamma function, each accurate enough for float64. */
#include "ir/loop.h"
#include "ops/indexing.h"

#include <float.h>

/* B2, B4, ... */
static const double bernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                   5. / 66, -691. / 2730, 7. / 6};

Value *expand_multigammaln(Builder *b, const Node *node) {
    const Size p = size_of(get_int(node, "p"));
    require(b, size_lt(size_of(0), p), "`p` must be at least 1");
    Value *x = wide_self(b, node), *halves = mul(b, cast(b, iota(b, p), x->dtype), 0.5);
    Value *terms = CALL(b, OP_LGAMMA, sub(b, unsqueeze(b, x, -1), halves));
    const double pairs = (double)p.constant * (double)(p.constant - 1);
    return like_self(b, node,
                     add(b, reduce_dim(b, OP_SUM, terms, -1, false), pairs * log(M_PI) / 4));
}

/* Hurwitz's zeta function for q > 0: the first terms, and Euler and Maclaurin's sum of the rest. */
static Value *positive_zeta(Builder *b, Value *s, Value *q) {
    enum { TERMS = 12 };
    Value *bases = add(b, unsqueeze(b, q, -1), iota(b, size_of(TERMS)));
    Value *first = power(b, bases, unsqueeze(b, negate(b, s), -1));
    Value *far = add(b, q, TERMS), *rest = add(b, divide(b, far, sub(b, s, 1)), 0.5);
    Value *factor = divide(b, mul(b, s, 0.5), far);
    for (int k = 1; k <= COUNT_OF(bernoulli); k++) {
        rest = CALL(b, OP_ADD, rest, factor, bernoulli[k - 1]);
        for (int j = 2 * k - 1; j <= 2 * k; j++) {
            factor = mul(b, factor, divide(b, divide(b, add(b, s, j), far), j + 2));
        }
    }
    Value *scale = power(b, far, negate(b, s));
    rest = where(b, eq(b, scale, 0), 0, mul(b, rest, scale));
    return add(b, reduce_dim(b, OP_SUM, first, -1, false), rest);
}

/* Below 0, the terms up to the first positive one are the difference of two more such sums. */
static Value *zeta(Builder *b, Value *s, Value *q) {
    Value *fraction = sub(b, q, CALL(b, OP_FLOOR, q)), *positive = gt(b, q, 0);
    Value *starts[] = {where(b, positive, q, fraction), sub(b, 1, fraction), sub(b, 1, q)};
    Value *sums = positive_zeta(b, unsqueeze(b, s, -1), stack_all(b, starts, 3, -1));
    Value *sum = pick(b, sums, -1, 0), *passed = pick(b, sums, -1, 1);
    passed = sub(b, passed, pick(b, sums, -1, 2));
    Value *reflected = add(b, sum, mul(b, passed, power(b, -1, s))); /* NaN unless s is whole */
    sum = where(b, positive, sum, where(b, eq(b, fraction, 0), HUGE_VAL, reflected));
    return where(b, eq(b, s, 1), HUGE_VAL, where(b, lt(b, s, 1), NAN, sum));
}

static DType two_operands(Builder *b, const Node *node, Value **x, Value **y) {
    const DType dtype = floating_dtype(promoted(node->args[0], node->args[1]));
    *x = as_tensor(b, node->args[0], dtype_compute(dtype));
    *y = as_tensor(b, node->args[1], dtype_compute(dtype));
    const Shape shape = broadcast_shapes(b, &(*x)->shape, &(*y)->shape);
    *x = expand(b, *x, shape);
    *y = expand(b, *y, shape);
    return dtype;
}

Value *expand_zeta(Builder *b, const Node *node) {
    Value *s, *q;
    const DType dtype = two_operands(b, node, &s, &q);
    return cast(b, zeta(b, s, q), dtype);
}

/* By the reflection that eager uses, which leaves the poles below 0 finite. */
static Value *trigamma(Builder *b, Value *x) {
    Value *reflects = lt(b, x, 0.5), *two = as_tensor(b, 2, x->dtype);
    Value *y = positive_zeta(b, two, where(b, reflects, sub(b, 1, x), x));
    Value *pole = square(b, divide(b, M_PI, CALL(b, OP_SIN, mul(b, x, M_PI))));
    return where(b, reflects, sub(b, pole, y), y);
}

Value *expand_polygamma(Builder *b, const Node *node) {
    const int64_t n = get_int(node, "n");
    CHECK(n >= 0, "`n` must not be negative");
    Value *self = get_tensor(node, "self"), *x = widen(b, self);
    if (n < 2) {
        x = n ? trigamma(b, x) : CALL(b, OP_DIGAMMA, x);
    } else {
        const double s = (double)n + 1;
        x = mul(b, zeta(b, as_tensor(b, s, x->dtype), x), (n % 2 ? 1 : -1) * tgamma(s));
    }
    return cast(b, x, floating_dtype(self->dtype));
}

/* The incomplete gamma functions. Below a + 1, a power series gives the lower one; from there on, a
 * continued fraction gives the upper one, and is summed as the series of its convergents' steps. */

enum { GOES_ON, SUM, TERM, RATIO, GAMMA_STATE, TERMS_IN_A_ROUND = 4 };

typedef struct GammaOperands {
    Value *a, *x, *is_lower;
} GammaOperands;

static void add_terms(Builder *b, Value *step, Value **state, const void *data) {
    const GammaOperands *g = data;
    Value *gap = sub(b, g->x, g->a);
    for (int i = 1; i <= TERMS_IN_A_ROUND; i++) {
        Value *k = cast(b, add(b, mul(b, step, TERMS_IN_A_ROUND), i), g->a->dtype);
        Value *share = mul(b, mul(b, k, sub(b, k, g->a)), state[RATIO]);
        state[RATIO] = divide(b, 1, sub(b, add(b, CALL(b, OP_ADD, gap, k, 2), 1), share));
        Value *factor = mul(b, share, state[RATIO]);
        factor = where(b, g->is_lower, divide(b, g->x, add(b, g->a, k)), factor);
        state[TERM] = mul(b, state[TERM], factor);
        state[SUM] = add(b, state[SUM], state[TERM]);
    }
    Value *negligible = mul(b, state[SUM], (g->a->dtype == PF_FLOAT64 ? DBL_EPSILON : FLT_EPSILON));
    state[GOES_ON] = reduce_all(b, OP_ANY, gt(b, absolute(b, state[TERM]), negligible));
}

/* x^a exp(-x) / gamma(a). For a large `a` the logarithms would cancel, so Stirling's series is
 * taken out of them first. */
static Value *gamma_density(Builder *b, Value *a, Value *x) {
    enum { LARGE = 12 };
    Value *plain = sub(b, mul(b, a, CALL(b, OP_LOG, x)), x);
    plain = sub(b, plain, CALL(b, OP_LGAMMA, a));
    Value *excess = divide(b, sub(b, x, a), a), *series = full_like(b, a, 0);
    for (int k = COUNT_OF(bernoulli); k > 0; k--) {
        series =
            add(b, divide(b, divide(b, series, a), a), bernoulli[k - 1] / (2 * k * (2 * k - 1)));
    }
    Value *large = mul(b, a, sub(b, CALL(b, OP_LOG1P, excess), excess));
    large = CALL(b, OP_ADD, large, CALL(b, OP_LOG, divide(b, a, 2 * M_PI)), 0.5);
    large = sub(b, large, divide(b, series, a));
    return CALL(b, OP_EXP, where(b, gt(b, a, LARGE), large, plain));
}

/* The series would need sqrt(a) terms. Wilson and Hilferty's normal approximation errs by 1 / a. */
static Value *nearly_normal(Builder *b, Value *a, Value *x, bool lower) {
    Value *root = CALL(b, OP_LOG1P, divide(b, sub(b, x, a), a));
    root = CALL(b, OP_EXPM1, divide(b, root, 3));
    Value *variance = divide(b, 1. / 9, a), *z = add(b, root, variance);
    z = mul(b, z, CALL(b, OP_RSQRT, variance));
    return CALL(b, OP_NDTR, lower ? z : negate(b, z));
}

static Value *incomplete_gamma(Builder *b, const Node *node, bool lower) {
    Value *a, *x;
    const DType dtype = two_operands(b, node, &a, &x);
    Value *vast = gt(b, a, a->dtype == PF_FLOAT64 ? 1e9 : 1e4),
          *regular = gt(b, minimum(b, a, x), 0);
    regular = both(b, regular, lt(b, maximum(b, a, x), HUGE_VAL));
    Value *summed = both(b, regular, invert(b, vast));
    GammaOperands g = {where(b, summed, a, 1)};
    g.x = where(b, summed, x, 1);
    g.is_lower = lt(b, g.x, add(b, g.a, 1));
    Value *first = divide(b, 1, where(b, g.is_lower, g.a, add(b, sub(b, g.x, g.a), 1)));
    Value *state[GAMMA_STATE] = {as_tensor(b, 1, PF_BOOL), first, first, first};
    loop_while(b, state, GAMMA_STATE, add_terms, &g);

    Value *share = mul(b, state[SUM], gamma_density(b, g.a, g.x));
    share = where(b, eq(b, g.is_lower, lower), share, sub(b, 1, share));
    share = where(b, vast, nearly_normal(b, a, x, lower), share);
    Value *none = eq(b, x, 0), *all = eq(b, a, 0);
    none = either(b, none, eq(b, a, HUGE_VAL));
    all = both(b, all, gt(b, x, 0));
    all = either(b, all, eq(b, x, HUGE_VAL));
    Value *undefined = either(b, lt(b, CALL(b, OP_FMIN, a, x), 0), eq(b, a, x));
    Value *limit = cast(b, lower ? all : none, a->dtype);
    limit = where(b, both(b, either(b, none, all), invert(b, undefined)), limit, NAN);
    return cast(b, where(b, regular, share, limit), dtype);
}

Value *expand_lower_gamma(Builder *b, const Node *node) {
    return incomplete_gamma(b, node, true);
}

Value *expand_upper_gamma(Builder *b, const Node *node) {
    return incomplete_gamma(b, node, false);
}
