#include "ops/resizing.h"

/* One resized dimension. */
typedef struct ResizedAxis {
    int dim;
    Size in, out;
    double factor; /* as the user gave it, or 0 */
    bool align_corners;
} ResizedAxis;

typedef Value *ResizeRule(Builder *b, Value *x, const ResizedAxis *axis);

enum { LARGEST_DENOMINATOR = 4096, LARGEST_CHECKED_SIZE = 1 << 20 };
static const double largest_scaled_size = 1e15;

/* floor(size * factor) as doubles give it. For a symbolic size the factor is taken as a fraction,
 * which can only differ where the product is whole: so those sizes are tried. */
static Size scaled_size(Builder *b, Size size, double factor) {
    CHECK(factor > 0 && factor * fmax(1, (double)size_range(size).min) < largest_scaled_size,
          "a scale factor of %g is out of range", factor);
    if (size_is_constant(size)) {
        return size_of((int64_t)((double)size.constant * factor));
    }
    for (int64_t q = 1; q <= LARGEST_DENOMINATOR; q++) {
        int64_t p = llround(factor * (double)q), limit = q;
        if ((double)p / (double)q != factor) {
            continue;
        }
        if (q & (q - 1)) {
            while (limit < LARGEST_CHECKED_SIZE &&
                   (int64_t)((double)limit * factor) == limit / q * p) {
                limit += q;
            }
            require(b, size_lt(size, size_of(limit)),
                    "a varying size that is scaled by %g must stay below %lld; pass the output "
                    "size instead",
                    factor, (long long)limit);
        }
        return size_div(size_times(size, p), size_of(q));
    }
    fail(PF_UNSUPPORTED, "a varying size cannot be scaled by %.17g; pass the output size instead",
         factor);
}

static double scale_factor(const Node *node, int i, int rank) {
    const Arg *factor = &node->args[node->arg_count - 1];
    if (!has_param(node, "scale_factors")) {
        factor = &node->args[node->arg_count - rank + i];
    } else if (factor->kind == ARG_LIST) {
        CHECK(factor->list.count == rank, "there must be %d scale factors", rank);
        factor = &factor->list.items[i];
    }
    double value = 0;
    if (factor->kind != ARG_NONE && !literal_number(factor, &value)) {
        fail(PF_UNSUPPORTED, "a scale factor varies from run to run; pass the output size instead");
    }
    return fmax(value, 0);
}

static Value *resize(Builder *b, const Node *node, Value *x, ResizeRule *rule) {
    int rank = spatial_rank(node);
    check_rank(x, "the input", rank + 2, rank + 2);
    CHECK(has_arg(node, "output_size") != has_arg(node, "scale_factors"),
          "exactly one of the output size and the scale factors must be given");
    for (int i = rank - 1; i >= 0; i--) {
        ResizedAxis axis = {.dim = 2 + i,
                            .in = size_at(x, 2 + i),
                            .factor = scale_factor(node, i, rank),
                            .align_corners = has_param(node, "align_corners") &&
                                             get_bool(node, "align_corners")};
        axis.out = has_arg(node, "output_size") ? get_per_dim(node, "output_size", rank).dims[i]
                                                : scaled_size(b, axis.in, axis.factor);
        require(b, size_lt(size_of(0), size_min(axis.in, axis.out)),
                "input and output sizes must be positive");
        x = rule(b, x, &axis);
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
    if (axis->factor > 0) {
        return as_tensor(b, 1 / axis->factor, dtype);
    }
    return divide(b, as_tensor(b, axis->in, dtype), axis->out);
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
            (axis->factor == 0 || axis->factor == times)) {
            return CALL(b, OP_REPEAT_INTERLEAVE_INT, x, times, axis->dim);
        }
    }
    return elements_at(b, x, axis, source_positions(b, axis, PF_FLOAT32, shift));
}

static Value *nearest(Builder *b, Value *x, const ResizedAxis *axis) {
    return nearest_by(b, x, axis, 0);
}

static Value *nearest_exact(Builder *b, Value *x, const ResizedAxis *axis) {
    return nearest_by(b, x, axis, 0.5);
}

Value *expand_resize_nearest(Builder *b, const Node *node) {
    return resize(b, node, get_self(node), nearest);
}

Value *expand_resize_nearest_exact(Builder *b, const Node *node) {
    return resize(b, node, get_self(node), nearest_exact);
}

/* Interpolation */

static Value *interpolate(Builder *b, const Node *node, ResizeRule *rule) {
    Value *x = get_self(node);
    if (!dtype_is_float(x->dtype)) {
        fail(PF_UNSUPPORTED, "interpolating %s is not implemented; convert to float32 first",
             dtype_name(x->dtype));
    }
    return cast(b, resize(b, node, widen(b, x), rule), x->dtype);
}

static Value *weighted(Builder *b, Value *x, const ResizedAxis *axis, Value *positions,
                       Value *weights) {
    Value *elements = elements_at(b, x, axis, positions);
    return mul(b, elements, along(b, weights, axis->dim, rank_of(x)));
}

static Value *linear(Builder *b, Value *x, const ResizedAxis *axis) {
    if (size_same(axis->in, axis->out)) {
        return copy_of(b, x);
    }
    Value *points = maximum(b, source_points(b, axis, x->dtype), 0);
    Value *below = CALL(b, OP_FLOOR, points), *fraction = sub(b, points, below);
    Value *sum = weighted(b, x, axis, below, sub(b, 1, fraction));
    return add(b, sum, weighted(b, x, axis, add(b, below, 1), fraction));
}

/* The two pieces of Keys's kernel, for distances below 1 and from 1 to 2. */
static Value *cubic_near(Builder *b, Value *t, double a) {
    return add(b, mul(b, mul(b, sub(b, mul(b, t, a + 2), a + 3), t), t), 1);
}

static Value *cubic_far(Builder *b, Value *t, double a) {
    return mul(b, sub(b, mul(b, add(b, mul(b, sub(b, t, 5), t), 8), t), 4), a);
}

Value *cubic_weight(Builder *b, Value *fraction, int offset) {
    Value *distance = offset > 0 ? sub(b, offset, fraction) : sub(b, fraction, offset);
    return (offset == 0 || offset == 1 ? cubic_near : cubic_far)(b, distance, -0.75);
}

static Value *cubic(Builder *b, Value *x, const ResizedAxis *axis) {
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
    if (axis->factor > 0 && !axis->align_corners) {
        half = size_of((int64_t)fmin(ceil(reach / axis->factor), largest_scaled_size));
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

static Value *smooth(Builder *b, Value *x, const ResizedAxis *axis, int reach) {
    if (size_same(axis->in, axis->out)) {
        return copy_of(b, x);
    }
    Value *stretch = maximum(b, source_step(b, axis, x->dtype), 1);
    Value *centres = unsqueeze(b, source_positions(b, axis, x->dtype, 0.5), 1);
    Value *first = add(b, sub(b, centres, mul(b, stretch, reach)), 0.5);
    first = maximum(b, CALL(b, OP_FLOOR, first), 0);
    Value *positions = add(b, first, iota(b, filter_taps(axis, reach)));
    Value *distance = divide(b, absolute(b, add(b, sub(b, positions, centres), 0.5)), stretch);
    Value *inside = both(b, lt(b, distance, reach), lt(b, positions, axis->in));
    Value *weights = where(b, inside, filter_weights(b, distance, reach), 0);
    Value *total = reduce_dim(b, OP_SUM, weights, 1, true);
    weights = divide(b, weights, where(b, eq(b, total, 0), 1, total));
    for (int d = axis->dim + 1; d < rank_of(x); d++) {
        weights = unsqueeze(b, weights, -1);
        inside = unsqueeze(b, inside, -1);
    }
    Value *terms = where(b, inside, mul(b, elements_at(b, x, axis, positions), weights), 0);
    return reduce_dim(b, OP_SUM, terms, axis->dim + 1, false);
}

static Value *smooth_linear(Builder *b, Value *x, const ResizedAxis *axis) {
    return smooth(b, x, axis, 1);
}

static Value *smooth_cubic(Builder *b, Value *x, const ResizedAxis *axis) {
    return smooth(b, x, axis, 2);
}

Value *expand_resize_smooth_linear(Builder *b, const Node *node) {
    return interpolate(b, node, smooth_linear);
}

Value *expand_resize_smooth_cubic(Builder *b, const Node *node) {
    return interpolate(b, node, smooth_cubic);
}
