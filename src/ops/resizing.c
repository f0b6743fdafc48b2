#include "ops/resizing.h"

/* One resized dimension. */
typedef struct ResizedAxis {
    int dim;
    Size in, out;
    const Arg *factor; /* as the user gave it, or NULL */
    bool align_corners;
    Size ignores_factor; /* the condition under which eager goes by the two sizes alone */
    Size on_fast_path;   /* whether eager runs its channels-last kernel for nearest neighbours */
} ResizedAxis;

typedef Value *ResizeRule(Builder *b, Value *x, ResizedAxis *axis);

static Number factor_of(const ResizedAxis *axis) {
    Number factor;
    if (!arg_as_number(axis->factor, &factor)) {
        fail(PF_UNSUPPORTED, "a scale factor depends on the data; pass the output size instead");
    }
    return number_unary(NUMBER_FLOAT, factor);
}

static const Arg *scale_factor(const Node *node, int i, int rank) {
    const Arg *factor = &node->args[node->arg_count - 1];
    if (!has_param(node, "scale_factors")) {
        factor = &node->args[node->arg_count - rank + i];
    } else if (factor->kind == ARG_LIST) {
        CHECK(factor->list.count == rank, "there must be %d scale factors", rank);
        factor = &factor->list.items[i];
    }
    double value = 0;
    bool unset = factor->kind == ARG_NONE || (literal_number(factor, &value) && !(value > 0));
    return unset ? NULL : factor;
}

static Size scaled_size(const ResizedAxis *axis) {
    CHECK(axis->factor, "a scale factor must be positive");
    Number product = number_binary(NUMBER_MULTIPLY, number_of_size(axis->in), factor_of(axis));
    return number_unary(NUMBER_TRUNCATE, product).size;
}

static Size is_on_fast_path(const Node *node, const ResizedAxis *axes, int rank) {
    const EagerLayout *layout = node->results.count ? node->results.items[0]->layout : NULL;
    Size channels_last = size_of(rank > 1 && layout && size_is(layout->strides.dims[1], 1));
    Size is_small =
        rank == 2 ? size_le(size_add(axes[0].out, axes[1].out), size_of(128)) : size_of(0);
    return size_or(is_small,
                   size_and(channels_last, size_lt(size_of(3), size_at(get_self(node), 1))));
}

static Value *resize(Builder *b, const Node *node, Value *x, ResizeRule *rule) {
    int rank = spatial_rank(node);
    check_rank(x, "the input", rank + 2, rank + 2);
    CHECK(has_arg(node, "output_size") != has_arg(node, "scale_factors"),
          "exactly one of the output size and the scale factors must be given");
    ResizedAxis axes[3] = {0};
    for (int i = 0; i < rank; i++) {
        ResizedAxis *axis = &axes[i];
        *axis = (ResizedAxis){.dim = 2 + i,
                              .in = size_at(x, 2 + i),
                              .factor = scale_factor(node, i, rank),
                              .align_corners = has_param(node, "align_corners") &&
                                               get_bool(node, "align_corners")};
        axis->out = has_arg(node, "output_size") ? get_per_dim(node, "output_size", rank).dims[i]
                                                 : scaled_size(axis);
        require(b, size_lt(size_of(0), size_min(axis->in, axis->out)),
                "input and output sizes must be positive");
    }
    for (int i = rank - 1; i >= 0; i--) {
        axes[i].on_fast_path = is_on_fast_path(node, axes, rank);
        x = rule(b, x, &axes[i]);
    }
    return x;
}

/* The distance, in the input, between neighbours of the output. */
static Value *source_step(Builder *b, const ResizedAxis *axis, DType dtype) {
    if (axis->align_corners) {
        return divide(
            b,
            as_tensor(b, size_mul(size_plus(axis->in, -1), size_lt(size_of(1), axis->out)), dtype),
            size_max(size_plus(axis->out, -1), size_of(1)));
    }
    Value *by_sizes = divide(b, as_tensor(b, axis->in, dtype), axis->out);
    if (!axis->factor || size_is(axis->ignores_factor, 1)) {
        return by_sizes;
    }
    double factor = 0;
    Value *by_factor = literal_number(axis->factor, &factor)
                           ? as_tensor(b, 1 / factor, dtype)
                           : as_tensor(b, CALL(b, OP_PY_TRUEDIV, 1.0, axis->factor), dtype);
    return size_is(axis->ignores_factor, 0)
               ? by_factor
               : where(b, as_tensor(b, axis->ignores_factor, PF_BOOL), by_sizes, by_factor);
}

static Value *source_positions(Builder *b, const ResizedAxis *axis, DType dtype, double shift) {
    Value *positions = cast(b, iota(b, axis->out), dtype);
    positions = shift == 0 ? positions : add(b, positions, shift);
    return mul(b, positions, source_step(b, axis, dtype));
}

static Value *source_points(Builder *b, const ResizedAxis *axis, DType dtype) {
    if (axis->align_corners) {
        return source_positions(b, axis, dtype, 0);
    }
    return sub(b, source_positions(b, axis, dtype, 0.5), 0.5);
}

static Value *elements_at(Builder *b, Value *x, const ResizedAxis *axis, Value *positions) {
    positions = clamp(b, cast(b, positions, PF_INT64), 0, size_plus(axis->in, -1));
    return select_along(b, x, axis->dim, positions);
}

/* Nearest neighbours */

enum { LARGEST_REPETITION = 64 };

static Value *nearest_by(Builder *b, Value *x, const ResizedAxis *axis, double shift) {
    /* For powers of two the float arithmetic is exact, and amounts to repeating each element. */
    for (int times = 1; times <= LARGEST_REPETITION; times *= 2) {
        if (size_same(size_times(axis->in, times), axis->out) &&
            (!axis->factor || is_literal(axis->factor, times) ||
             size_is(axis->ignores_factor, 1))) {
            return CALL(b, OP_REPEAT_INTERLEAVE_INT, x, times, axis->dim);
        }
    }
    return elements_at(b, x, axis, source_positions(b, axis, PF_FLOAT32, shift));
}

static Value *nearest(Builder *b, Value *x, ResizedAxis *axis) {
    Size kept = size_eq(axis->out, axis->in);
    Size doubled = size_eq(axis->out, size_times(axis->in, 2));
    axis->ignores_factor = size_and(axis->on_fast_path, size_or(kept, doubled));
    return nearest_by(b, x, axis, 0);
}

static Value *nearest_exact(Builder *b, Value *x, ResizedAxis *axis) {
    return nearest_by(b, x, axis, 0.5);
}

Value *expand_resize_nearest(Builder *b, const Node *node) {
    return resize(b, node, get_self(node), nearest);
}

Value *expand_resize_nearest_exact(Builder *b, const Node *node) {
    return resize(b, node, get_self(node), nearest_exact);
}

/* Interpolation */

/* The rule gets floats, or a uint8 picture as it is. */
static Value *interpolate(Builder *b, const Node *node, ResizeRule *rule) {
    Value *x = get_self(node);
    if (x->dtype == PF_UINT8 && spatial_rank(node) == 2) {
        return resize(b, node, x, rule);
    }
    check_float(x);
    return cast(b, resize(b, node, widen(b, x), rule), x->dtype);
}

/* The elements that go into each result, as [results, taps]. */
typedef struct FilterTaps {
    Value *positions, *weights, *inside;
} FilterTaps;

/* Lets it broadcast to the elements at its positions. */
static Value *beside_taps(Builder *b, Value *table, const Value *x, const ResizedAxis *axis) {
    for (int d = axis->dim + 1; d < rank_of(x); d++) {
        table = unsqueeze(b, table, -1);
    }
    return table;
}

/* Eager filters uint8 in fixed point, and rounds after each axis. The weights get as many bits as
 * keep the greatest of them within an int16. */
static Value *filter_pixels(Builder *b, Value *x, const ResizedAxis *axis, FilterTaps taps,
                            Value *greatest) {
    enum { MOST_BITS = 22 };
    Value *scales = binary(b, OP_BITWISE_LEFT_SHIFT, 2, iota(b, size_of(MOST_BITS)));
    Value *fits = lt(b, mul(b, cast(b, scales, greatest->dtype), greatest), INT16_MAX + 0.5);
    Value *bits = cast(b, reduce_all(b, OP_SUM, fits), PF_INT32);
    Value *unit = binary(b, OP_BITWISE_LEFT_SHIFT, as_tensor(b, 1, PF_INT32), bits);
    Value *weights = mul(b, taps.weights, unit);
    weights = cast(b, add(b, weights, binary(b, OP_COPYSIGN, 0.5, weights)), PF_INT32);
    Value *pixels = cast(b, elements_at(b, x, axis, taps.positions), PF_INT32);
    Value *terms = mul(b, pixels, beside_taps(b, weights, x, axis));
    Value *sums = CALL(b, OP_SUM, terms, INTS(axis->dim + 1), false, PF_INT32);
    sums = CALL(b, OP_BITWISE_RIGHT_SHIFT, add(b, sums, floor_divide(b, unit, 2)), bits);
    return cast(b, clamp(b, sums, 0, UINT8_MAX), PF_UINT8);
}

/* Eager works a picture's weights out in doubles. */
static DType weight_dtype(const Builder *b, const Value *x) {
    return x->dtype != PF_UINT8               ? x->dtype
           : b->graph->program->lacks_float64 ? PF_FLOAT32
                                              : PF_FLOAT64;
}

/* Taps beyond an edge add their weights to the edge's, before those are rounded. */
static Value *interpolate_pixels(Builder *b, Value *x, ResizedAxis *axis, int reach) {
    if (size_same(axis->in, axis->out)) {
        return copy_of(b, x);
    }
    axis->ignores_factor = size_eq(axis->in, axis->out);
    const Size last = size_plus(axis->in, -1);
    Value *points = unsqueeze(b, source_points(b, axis, weight_dtype(b, x)), 1), *shares[4];
    points = reach == 1 ? maximum(b, points, 0) : points;
    Value *below = minimum(b, CALL(b, OP_FLOOR, cast(b, points, PF_FLOAT32)), last);
    Value *fraction = clamp(b, sub(b, points, below), 0, 1);
    for (int i = 0; i < 2 * reach; i++) {
        shares[i] = reach == 2 ? cubic_weight(b, fraction, i - 1)
                    : i        ? fraction
                               : sub(b, 1, fraction);
    }
    Value *steps = iota(b, size_of(2L * reach)), *first = add(b, below, 1 - reach);
    Value *sources = unsqueeze(b, clamp(b, add(b, first, steps), 0, last), 1);
    FilterTaps taps = {add(b, maximum(b, first, 0), steps)};
    Value *belongs = eq(b, sources, unsqueeze(b, taps.positions, 2));
    Value *parts = where(b, belongs, unsqueeze(b, cat_all(b, shares, 2 * reach, 1), 1), 0);
    Value *running = CALL(b, OP_CUMSUM, parts, 2);
    taps.weights = pick(b, running, 2, -1);
    return filter_pixels(b, x, axis, taps, reduce_all(b, OP_AMAX, running));
}

static Value *weighted(Builder *b, Value *x, const ResizedAxis *axis, Value *positions,
                       Value *weights) {
    Value *elements = elements_at(b, x, axis, positions);
    return mul(b, elements, along(b, weights, axis->dim, rank_of(x)));
}

static Value *linear(Builder *b, Value *x, ResizedAxis *axis) {
    if (x->dtype == PF_UINT8) {
        return interpolate_pixels(b, x, axis, 1);
    }
    if (size_same(axis->in, axis->out)) {
        return copy_of(b, x);
    }
    axis->ignores_factor = size_eq(axis->in, axis->out);
    Value *points = maximum(b, source_points(b, axis, x->dtype), 0);
    Value *below = CALL(b, OP_FLOOR, points), *fraction = sub(b, points, below);
    Value *sum = weighted(b, x, axis, below, sub(b, 1, fraction));
    Value *above = add(b, below, size_not(axis->ignores_factor));
    return add(b, sum, weighted(b, x, axis, above, fraction));
}

/* The two pieces of Keys's kernel, for distances below 1 and from 1 to 2. */
static Value *cubic_near(Builder *b, Value *t, double a) {
    return add(b, mul(b, mul(b, sub(b, mul(b, t, a + 2), a + 3), t), t), 1);
}

static Value *cubic_far(Builder *b, Value *t, double a) {
    return mul(b, sub(b, mul(b, add(b, mul(b, sub(b, t, 5), t), 8), t), 4), a);
}

static const double sharpness = -0.75;

static Value *distance_to_tap(Builder *b, Value *fraction, int offset) {
    return offset > 0 ? sub(b, offset, fraction) : sub(b, fraction, offset);
}

Value *cubic_weight(Builder *b, Value *fraction, int offset) {
    Value *distance = distance_to_tap(b, fraction, offset);
    return (offset == 0 || offset == 1 ? cubic_near : cubic_far)(b, distance, sharpness);
}

Value *cubic_slope(Builder *b, Value *fraction, int offset) {
    const double a = sharpness;
    Value *t = distance_to_tap(b, fraction, offset);
    Value *slope = offset == 0 || offset == 1
                       ? mul(b, sub(b, mul(b, t, 3 * (a + 2)), 2 * (a + 3)), t)
                       : mul(b, add(b, mul(b, sub(b, mul(b, t, 3), 10), t), 8), a);
    return offset > 0 ? negate(b, slope) : slope;
}

static Value *cubic(Builder *b, Value *x, ResizedAxis *axis) {
    if (x->dtype == PF_UINT8) {
        return interpolate_pixels(b, x, axis, 2);
    }
    Value *points = source_points(b, axis, x->dtype);
    Value *below = CALL(b, OP_FLOOR, points), *fraction = sub(b, points, below), *sum = NULL;
    for (int offset = -1; offset <= 2; offset++) {
        Value *weights = cubic_weight(b, fraction, offset);
        Value *term = weighted(b, x, axis, add(b, below, offset), weights);
        sum = sum ? add(b, sum, term) : term;
    }
    return sum;
}

Value *expand_resize_linear(Builder *b, const Node *node) {
    return interpolate(b, node, linear);
}

Value *expand_resize_cubic(Builder *b, const Node *node) {
    return interpolate(b, node, cubic);
}

/* Antialiased interpolation: when shrinking, the filter is stretched by the same amount. */

static Size filter_taps(const ResizedAxis *axis, int reach) {
    Size steps = axis->align_corners ? size_max(size_plus(axis->out, -1), size_of(1)) : axis->out;
    Size half = size_ceil_div(size_times(axis->in, reach), steps);
    if (axis->factor && !axis->align_corners) {
        Number exact = number_binary(NUMBER_DIVIDE, number_of_float(reach), factor_of(axis));
        half = size_min(number_unary(NUMBER_CEIL, exact).size, axis->in);
    }
    return size_min(size_plus(size_times(size_max(half, size_of(reach)), 2), 1), axis->in);
}

static Value *filter_weights(Builder *b, Value *distance, int reach) {
    if (reach == 1) {
        return sub(b, 1, distance);
    }
    Value *near = cubic_near(b, distance, -0.5);
    return where(b, lt(b, distance, 1), near, cubic_far(b, distance, -0.5));
}

static FilterTaps smooth_taps(Builder *b, const ResizedAxis *axis, int reach, DType dtype) {
    Value *stretch = maximum(b, source_step(b, axis, dtype), 1);
    Value *centres = unsqueeze(b, source_positions(b, axis, dtype, 0.5), 1);
    Value *first = add(b, sub(b, centres, mul(b, stretch, reach)), 0.5);
    first = maximum(b, CALL(b, OP_FLOOR, first), 0);
    Value *positions = add(b, first, iota(b, filter_taps(axis, reach)));
    Value *distance = divide(b, absolute(b, add(b, sub(b, positions, centres), 0.5)), stretch);
    Value *inside =
        both(b, lt(b, distance, size_select(axis->ignores_factor, size_of(1), size_of(reach))),
             lt(b, positions, axis->in));
    Value *weights = where(b, inside, filter_weights(b, distance, reach), 0);
    Value *total = reduce_dim(b, OP_SUM, weights, 1, true);
    return (FilterTaps){positions, divide(b, weights, where(b, eq(b, total, 0), 1, total)), inside};
}

static Value *smooth(Builder *b, Value *x, ResizedAxis *axis, int reach) {
    if (size_same(axis->in, axis->out)) {
        return copy_of(b, x);
    }
    axis->ignores_factor = size_eq(axis->in, axis->out);
    const FilterTaps taps = smooth_taps(b, axis, reach, weight_dtype(b, x));
    if (x->dtype == PF_UINT8) {
        return filter_pixels(b, x, axis, taps, reduce_all(b, OP_AMAX, taps.weights));
    }
    Value *terms = elements_at(b, x, axis, taps.positions);
    terms = mul(b, terms, beside_taps(b, taps.weights, x, axis));
    terms = where(b, beside_taps(b, taps.inside, x, axis), terms, 0);
    return reduce_dim(b, OP_SUM, terms, axis->dim + 1, false);
}

static Value *smooth_linear(Builder *b, Value *x, ResizedAxis *axis) {
    return smooth(b, x, axis, 1);
}

static Value *smooth_cubic(Builder *b, Value *x, ResizedAxis *axis) {
    return smooth(b, x, axis, 2);
}

Value *expand_resize_smooth_linear(Builder *b, const Node *node) {
    return interpolate(b, node, smooth_linear);
}

Value *expand_resize_smooth_cubic(Builder *b, const Node *node) {
    return interpolate(b, node, smooth_cubic);
}

/* The transpose of smooth(): each result's gradient goes back to its taps. */
static Value *spread_over_taps(Builder *b, Value *gradient, ResizedAxis *axis, int reach) {
    axis->ignores_factor = size_eq(axis->in, axis->out);
    const FilterTaps taps = smooth_taps(b, axis, reach, gradient->dtype);
    Value *terms =
        mul(b, unsqueeze(b, gradient, axis->dim + 1), beside_taps(b, taps.weights, gradient, axis));
    terms = where(b, beside_taps(b, taps.inside, gradient, axis), terms, 0);
    Value *at = minimum(b, cast(b, taps.positions, PF_INT64), size_plus(axis->in, -1));
    Value *zeroes = full(b, with_size(gradient->shape, axis->dim, axis->in), 0, gradient->dtype);
    return CALL(b, OP_INDEX_ADD, zeroes, axis->dim, as_vector(b, at),
                flatten(b, terms, axis->dim, axis->dim + 1));
}

Value *expand_resize_smooth_backward(Builder *b, const Node *node) {
    const Shape in = get_per_dim(node, "input_size", 4);
    const Shape out =
        joined_shapes(SHAPE(in.dims[0], in.dims[1]), get_per_dim(node, "output_size", 2));
    const int reach = node->op->id == OP_UPSAMPLE_BICUBIC2D_AA_BACKWARD ? 2 : 1;
    Value *gradient = wide_self(b, node);
    require_shape(b, gradient, &out, "the gradient");
    for (int dim = 2; dim < 4; dim++) {
        ResizedAxis axis = {dim, in.dims[dim], out.dims[dim], scale_factor(node, dim - 2, 2),
                            get_bool(node, "align_corners")};
        require(b, size_lt(size_of(0), size_min(axis.in, axis.out)),
                "input and output sizes must be positive");
        gradient = spread_over_taps(b, gradient, &axis, reach);
    }
    return like_self(b, node, gradient);
}
