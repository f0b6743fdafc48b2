#include "ops/sorting.h"

Value *infer_rand(Builder *b, const Node *node) {
    Shape shape = get_shape(node, "size");
    require_sizes(b, &shape);
    Value *result = typed(b, get_dtype(node, "dtype", PF_FLOAT32), &shape);
    check_float(result);
    return result;
}

static Value *draw(Builder *b, Shape shape, DType dtype) {
    return CALL(b, OP_RAND, &shape, dtype);
}

/* The type of the result: from the node's size, or else from its tensors, broadcast together. */
static Value *type_to_draw(Builder *b, const Node *node, DType unless_given) {
    Shape shape = has_param(node, "size") ? get_shape(node, "size") : (Shape){0};
    for (int i = node->arg_count - 1; i >= 0; i--) {
        if (!arg_is_tensor(&node->args[i])) {
            continue;
        }
        shape = broadcast_shapes(b, &shape, &node->args[i].value->shape);
        unless_given = node->args[i].value->dtype;
    }
    return typed(b, get_dtype(node, "dtype", unless_given), &shape);
}

static Value *draw_wide(Builder *b, const Value *type) {
    return draw(b, type->shape, dtype_compute(floating_dtype(type->dtype)));
}

static Value *float_type(Builder *b, const Node *node) {
    Value *type = type_to_draw(b, node, PF_FLOAT32);
    check_float(type);
    return type;
}

/* Exponential at rate 1. */
static Value *waiting_times(Builder *b, const Value *type) {
    Value *times = negate(b, CALL(b, OP_LOG1P, negate(b, draw_wide(b, type))));
    return maximum(b, times, 1e-20); /* callers divide by it */
}

Value *expand_uniform(Builder *b, const Node *node) {
    Value *type = float_type(b, node);
    if (!has_param(node, "from")) {
        return draw(b, type->shape, type->dtype);
    }
    double from = get_float(node, "from"), to = get_float(node, "to");
    CHECK(from <= to, "`from` must not exceed `to`");
    Value *result = cast(b, add(b, mul(b, draw_wide(b, type), to - from), from), type->dtype);
    return where(b, ge(b, result, as_tensor(b, to, type->dtype)), from,
                 result); /* after rounding */
}

/* Box and Muller's transform. */
Value *expand_randn(Builder *b, const Node *node) {
    Value *type = float_type(b, node);
    Value *radius = CALL(b, OP_SQRT, mul(b, waiting_times(b, type), 2));
    Value *angle = mul(b, draw_wide(b, type), 2 * M_PI);
    return cast(b, mul(b, radius, CALL(b, OP_COS, angle)), type->dtype);
}

static Value *wide_normal(Builder *b, const Node *node, const Value *type) {
    Value *noise = CALL(b, OP_RANDN, &type->shape, dtype_compute(type->dtype));
    if (!has_param(node, "std")) {
        return noise;
    }
    double deviation = 0;
    literal_number(get_arg(node, "std"), &deviation);
    CHECK(deviation >= 0, "the standard deviation must not be negative");
    return add(b, mul(b, noise, get_arg(node, "std")), get_arg(node, "mean"));
}

Value *expand_normal(Builder *b, const Node *node) {
    Value *type = float_type(b, node);
    return cast(b, wide_normal(b, node, type), type->dtype);
}

Value *expand_log_normal(Builder *b, const Node *node) {
    return like_self(b, node, CALL(b, OP_EXP, wide_normal(b, node, float_type(b, node))));
}

Value *expand_exponential(Builder *b, const Node *node) {
    CHECK(get_float(node, "lambd") > 0, "the rate must be positive");
    Value *times = waiting_times(b, float_type(b, node));
    return like_self(b, node, divide(b, times, get_arg(node, "lambd")));
}

Value *expand_cauchy(Builder *b, const Node *node) {
    CHECK(get_float(node, "sigma") > 0, "sigma must be positive");
    Value *angle = mul(b, sub(b, draw_wide(b, float_type(b, node)), 0.5), M_PI);
    Value *offset = mul(b, CALL(b, OP_TAN, angle), get_arg(node, "sigma"));
    return like_self(b, node, add(b, offset, get_arg(node, "median")));
}

Value *expand_geometric(Builder *b, const Node *node) {
    double p = get_float(node, "p");
    CHECK(p > 0 && p < 1, "p must lie strictly between 0 and 1");
    Value *failures = divide(b, waiting_times(b, get_self(node)), -log1p(-p));
    return cast(b, add(b, CALL(b, OP_FLOOR, failures), 1), get_self(node)->dtype);
}

static double get_probability(const Node *node) {
    double p = get_float(node, "p");
    CHECK(p >= 0 && p <= 1, "the probability must lie between 0 and 1, not at %g", p);
    return p;
}

Value *expand_bernoulli(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Arg p = has_param(node, "p") ? *get_arg(node, "p") : arg_value(x);
    if (arg_is_tensor(&p)) {
        assert_all(b, both(b, ge(b, p, 0), le(b, p, 1)), "probabilities must lie between 0 and 1");
    } else {
        p = arg_float(get_probability(node));
    }
    return cast(b, lt(b, draw_wide(b, x), p), x->dtype);
}

/* 63 random bits, from three floats. */
static Value *random_integers(Builder *b, Shape shape) {
    enum { BITS = 21 };
    Value *bits = NULL;
    for (int i = 0; i < 3; i++) {
        Value *part = cast(b, mul(b, draw(b, shape, PF_FLOAT32), 1 << BITS), PF_INT64);
        bits = bits ? add(b, mul(b, bits, 1 << BITS), part) : part;
    }
    return bits;
}

Value *expand_randint(Builder *b, const Node *node) {
    Value *type = type_to_draw(b, node, PF_INT64);
    Size low = has_param(node, "low") ? get_size(node, "low") : size_of(0);
    Size span = size_sub(get_size(node, "high"), low);
    require(b, size_lt(size_of(0), span), "`low` must be below `high`");
    return cast(b, add(b, modulo(b, random_integers(b, type->shape), span), low), type->dtype);
}

Value *expand_randperm(Builder *b, const Node *node) {
    Value *keys = random_integers(b, SHAPE(get_size(node, "n")));
    return cast(b, sort_along(b, keys, 0, false).origins, get_dtype(node, "dtype", PF_INT64));
}

Value *expand_multinomial(Builder *b, const Node *node) {
    check_float(get_self(node));
    Value *weights = wide_self(b, node);
    check_rank(weights, "the probabilities", 1, 2);
    Size samples = get_size(node, "num_samples");
    require(b, size_lt(size_of(0), samples), "at least one sample must be drawn");
    Value *valid = both(b, ge(b, weights, 0), lt(b, weights, INFINITY));
    assert_all(b, both(b, valid, gt(b, reduce_dim(b, OP_AMAX, weights, -1, true), 0)),
               "probabilities must be finite, not negative, and not all zero");
    if (!get_bool(node, "replacement") || size_is(samples, 1)) {
        /* The categories with the shortest exponential waiting times are drawn. */
        Value *speeds = divide(b, weights, waiting_times(b, weights));
        return BUILD(b, OP_TOPK, speeds, samples)->results.items[1];
    }
    Value *sums = CALL(b, OP_CUMSUM, weights, -1);
    Value *points = sub(b, 1, draw(b, with_size(sums->shape, -1, samples), sums->dtype));
    return search_sorted(b, sums, mul(b, points, slice(b, sums, -1, -1, NONE)), false);
}

/* Dropout */

static bool drops_nothing(const Node *node) {
    return get_probability(node) == 0 || !get_bool(node, "train");
}

static Value *survivors(Builder *b, const Node *node, Shape shape) {
    check_float(get_self(node));
    return ge(b, draw(b, shape, PF_FLOAT32), get_probability(node));
}

static Value *scale_survivors(Builder *b, const Node *node, Value *kept) {
    double p = get_probability(node);
    return like_self(b, node, mul(b, mul(b, wide_self(b, node), kept), p == 1 ? 0 : 1 / (1 - p)));
}

Value *expand_native_dropout(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (has_arg(node, "train") && !get_bool(node, "train")) {
        give(b, copy_of(b, x));
        return full(b, x->shape, true, PF_BOOL);
    }
    Value *kept = survivors(b, node, x->shape);
    return give_two(b, scale_survivors(b, node, kept), kept);
}

Value *expand_dropout(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return drops_nothing(node) ? copy_of(b, x)
                               : CALL(b, OP_NATIVE_DROPOUT, x, get_arg(node, "p"), true);
}

/* One draw for each channel of each sample. */
static Shape feature_shape(const Value *x) {
    Shape shape = leading_sizes(x, 2);
    while (shape.rank < rank_of(x)) {
        shape_push(&shape, size_of(1));
    }
    return shape;
}

Value *expand_feature_dropout(Builder *b, const Node *node) {
    if (drops_nothing(node)) {
        return copy_of(b, get_self(node));
    }
    return scale_survivors(b, node, survivors(b, node, feature_shape(get_self(node))));
}

/* Dropped elements take SELU's least value; then the mean and the variance are restored. */
static Value *saturate_others(Builder *b, const Node *node, Value *kept) {
    const double least = -1.7580993408473766;
    double p = get_probability(node);
    double scale = p == 1 ? 0 : 1 / sqrt((least * least * p + 1) * (1 - p));
    Value *x = where(b, kept, wide_self(b, node), least);
    return like_self(b, node, mul(b, sub(b, x, least * p), scale));
}

Value *expand_alpha_dropout(Builder *b, const Node *node) {
    if (drops_nothing(node)) {
        return copy_of(b, get_self(node));
    }
    return saturate_others(b, node, survivors(b, node, get_self(node)->shape));
}

Value *expand_feature_alpha_dropout(Builder *b, const Node *node) {
    if (drops_nothing(node)) {
        return copy_of(b, get_self(node));
    }
    return saturate_others(b, node, survivors(b, node, feature_shape(get_self(node))));
}

Value *expand_rrelu(Builder *b, const Node *node) {
    double lower = get_float(node, "lower"), upper = get_float(node, "upper");
    CHECK(lower <= upper, "the lower bound must not exceed the upper one");
    const bool gives_slopes = has_param(node, "noise");
    if (!get_bool(node, "training")) {
        give(b, CALL(b, OP_LEAKY_RELU, get_self(node), (lower + upper) / 2));
        return gives_slopes ? copy_of(b, get_tensor(node, "noise")) : NULL;
    }
    Value *x = wide_self(b, node), *slopes = add(b, mul(b, draw_wide(b, x), upper - lower), lower);
    slopes = like_self(b, node, where(b, le(b, x, 0), slopes, 1));
    give(b, mul(b, get_self(node), slopes));
    return gives_slopes ? slopes : NULL;
}
