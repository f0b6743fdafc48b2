#include "ops/resizing.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };
enum { MOST_TAPS = 4, NO_COORDINATE = -1 };

typedef struct Sampler {
    int64_t mode, padding;
    bool align_corners;
} Sampler;

/* An element that goes into each sample. A NULL weight is 1. */
typedef struct Tap {
    Value *position, *weight, *inside;
} Tap;

typedef VEC(Tap) Taps;

/* A point in pixels, and its derivative by the grid's coordinate. */
typedef struct GridPoint {
    Value *at, *slope;
} GridPoint;

static GridPoint reflected(Builder *b, const Sampler *sampler, GridPoint point, Size size) {
    double low = sampler->align_corners ? 0 : -0.5;
    Size span = size_max(size_plus(size, sampler->align_corners ? -1 : 0), size_of(1));
    Value *phase = modulo(b, absolute(b, sub(b, point.at, low)), size_times(span, 2));
    if (point.slope) {
        Value *is_mirrored = ne(b, lt(b, point.at, low), ge(b, phase, span));
        point.slope = where(b, is_mirrored, negate(b, point.slope), point.slope);
    }
    point.at = add(b, minimum(b, phase, sub(b, size_times(span, 2), phase)), low);
    return point;
}

static GridPoint brought_inside(Builder *b, const Sampler *sampler, GridPoint point, Size size) {
    if (sampler->padding == PAD_ZEROS) {
        return point;
    }
    if (sampler->padding == PAD_REFLECTION) {
        point = reflected(b, sampler, point, size);
    }
    const Size last = size_plus(size, -1);
    Value *is_positive = gt(b, point.at, 0);
    if (point.slope) {
        point.slope = where(b, both(b, is_positive, lt(b, point.at, last)), point.slope, 0);
    }
    point.at = minimum(b, where(b, is_positive, point.at, 0), last); /* NaN gives 0 */
    return point;
}

static Tap tap_at(Builder *b, Value *point, Size size, Value *weight) {
    Value *inside = both(b, ge(b, point, 0), lt(b, point, size));
    return (Tap){cast(b, where(b, inside, point, 0), PF_INT64), weight, inside};
}

/* For coordinates from -1 to 1 along one dimension. Returns how many taps it wrote. With
 * `differentiates`, their weights are the derivatives by the coordinate. */
static int axis_taps(Builder *b, const Sampler *sampler, Value *coordinate, Size size,
                     bool differentiates, Tap *taps) {
    const Size span = size_plus(size, sampler->align_corners ? -1 : 0);
    GridPoint point = {mul(b, mul(b, add(b, coordinate, 1), 0.5), span)};
    point.at = sampler->align_corners ? point.at : sub(b, point.at, 0.5);
    point.slope = differentiates ? mul(b, as_tensor(b, span, coordinate->dtype), 0.5) : NULL;
    if (sampler->mode != BICUBIC) {
        point = brought_inside(b, sampler, point, size);
    }
    if (sampler->mode == NEAREST) {
        taps[0] = tap_at(b, CALL(b, OP_ROUND, point.at), size, NULL);
        return 1;
    }
    Value *below = CALL(b, OP_FLOOR, point.at), *fraction = sub(b, point.at, below);
    if (sampler->mode == BILINEAR) {
        taps[0] =
            tap_at(b, below, size, point.slope ? negate(b, point.slope) : sub(b, 1, fraction));
        taps[1] = tap_at(b, add(b, below, 1), size, point.slope ? point.slope : fraction);
        return 2;
    }
    for (int i = 0; i < MOST_TAPS; i++) {
        Value *neighbour = brought_inside(b, sampler, (GridPoint){add(b, below, i - 1)}, size).at;
        taps[i] = tap_at(b, neighbour, size,
                         point.slope ? mul(b, cubic_slope(b, fraction, i - 1), point.slope)
                                     : cubic_weight(b, fraction, i - 1));
    }
    return MOST_TAPS;
}

/* Every combination of the taps so far with those of a further dimension. */
static Taps combine_taps(Builder *b, Taps outer, const Tap *inner, int count, Size size) {
    Taps all = {0};
    for (int i = 0; i < count; i++) {
        if (!outer.count) {
            PUSH(b->arena, all, inner[i]);
        }
        EACH(tap, outer) {
            Tap joint = {.position = add(b, mul(b, tap->position, size), inner[i].position)};
            joint.weight = tap->weight ? mul(b, tap->weight, inner[i].weight) : NULL;
            joint.inside = both(b, tap->inside, inner[i].inside);
            PUSH(b->arena, all, joint);
        }
    }
    return all;
}

/* Each has the shape [batch, 1, points]. Unless `by` is NO_COORDINATE, their weights are the
 * derivatives by that coordinate of the grid. */
static Taps grid_taps(Builder *b, const Node *node, int by) {
    Value *x = get_tensor(node, "input"), *grid = get_tensor(node, "grid");
    int rank = spatial_rank(node);
    Sampler sampler = {get_int(node, "interpolation_mode"), get_int(node, "padding_mode"),
                       get_bool(node, "align_corners")};
    CHECK(sampler.mode >= BILINEAR && sampler.mode <= BICUBIC && sampler.padding >= PAD_ZEROS &&
              sampler.padding <= PAD_REFLECTION,
          "unknown interpolation or padding mode");
    check_float(x);
    check_rank(x, "the input", rank + 2, rank + 2);
    check_rank(grid, "the grid", rank + 2, rank + 2);
    require_equal(b, size_at(grid, 0), size_at(x, 0), "the batch sizes of the input and the grid");
    require_equal(b, size_at(grid, -1), size_of(rank), "the grid's last size and the dimensions");

    Value *points = unsqueeze(b, flatten(b, widen(b, grid), 1, rank), 1);
    Taps taps = {0};
    for (int i = rank - 1; i >= 0; i--) {
        Tap further[MOST_TAPS];
        Size size = size_at(x, -1 - i);
        require(b, size_lt(size_of(0), size), "the image must not be empty");
        int count = axis_taps(b, &sampler, pick(b, points, -1, i), size, i == by, further);
        taps = combine_taps(b, taps, further, count, size);
    }
    return taps;
}

/* As [batch, channels, points]. */
static Value *sampled(Builder *b, const Node *node, int by) {
    const Taps taps = grid_taps(b, node, by);
    Value *image = flatten(b, widen(b, get_tensor(node, "input")), 2, -1), *sum = NULL;
    EACH(tap, taps) {
        Shape shape = with_size(image->shape, 2, size_at(tap->position, 2));
        /* It is in range already. The clamp shows that, which saves a check for each channel. */
        Value *position = clamp(b, tap->position, 0, size_plus(size_at(image, 2), -1));
        Value *term = CALL(b, OP_GATHER, image, 2, expand(b, position, shape));
        term = where(b, tap->inside, term, 0);
        term = tap->weight ? mul(b, term, tap->weight) : term;
        sum = sum ? add(b, sum, term) : term;
    }
    return sum;
}

static Shape grid_extent(const Node *node) {
    return shape_of((Ints){get_tensor(node, "grid")->shape.dims + 1, spatial_rank(node)});
}

Value *expand_grid_sampler(Builder *b, const Node *node) {
    Value *samples = sampled(b, node, NO_COORDINATE);
    return like_self(b, node, unflatten(b, samples, 2, grid_extent(node)));
}

Value *expand_grid_sampler_backward(Builder *b, const Node *node) {
    Value *x = get_tensor(node, "input"), *grid = get_tensor(node, "grid"), *coordinates[3];
    const Taps taps = grid_taps(b, node, NO_COORDINATE);
    const Shape shape = joined_shapes(leading_sizes(x, 2), grid_extent(node));
    require_shape(b, get_self(node), &shape, "the gradient");
    Value *gradient = flatten(b, wide_self(b, node), 2, -1);
    Value *sums = flatten(b, full(b, x->shape, 0, gradient->dtype), 2, -1);
    EACH(tap, taps) {
        Value *share =
            where(b, tap->inside, tap->weight ? mul(b, gradient, tap->weight) : gradient, 0);
        sums = CALL(b, OP_SCATTER_ADD, sums, 2, expand(b, tap->position, gradient->shape), share);
    }
    give(b, like_self(b, node, reshape(b, sums, x->shape)));
    if (get_int(node, "interpolation_mode") == NEAREST) {
        return full_like(b, grid, 0);
    }
    const int rank = spatial_rank(node);
    for (int i = 0; i < rank; i++) {
        coordinates[i] = reduce_dim(b, OP_SUM, mul(b, gradient, sampled(b, node, i)), 1, false);
    }
    return cast(b, reshape(b, stack_all(b, coordinates, rank, -1), grid->shape), grid->dtype);
}

Value *expand_choose_grid_sampler(Builder *b, const Node *node) {
    OpId op = rank_of(get_self(node)) == 5 ? OP_GRID_SAMPLER_3D : OP_GRID_SAMPLER_2D;
    return give_all(b, build_node(b, &op_table[op], node->args, node->arg_count));
}

Value *expand_affine_grid(Builder *b, const Node *node) {
    Value *theta = get_self(node);
    Shape size = get_shape(node, "size");
    CHECK(size.rank == 4 || size.rank == 5, "the size must have 4 or 5 entries");
    int rank = size.rank - 2;
    check_float(theta);
    Shape wanted = SHAPE(size.dims[0], rank, rank + 1);
    require_shape(b, theta, &wanted, "theta");
    Value *matrix = widen(b, theta);
    for (int i = 0; i < rank; i++) {
        matrix = unsqueeze(b, matrix, 1);
    }
    Value *grid = pick(b, matrix, -1, rank);
    for (int i = 0; i < rank; i++) {
        Size count = size.dims[2 + i], last = size_plus(count, -1);
        Value *steps = sub(b, mul(b, iota_along(b, count, 1 + i, rank + 2), 2), last);
        Size span = size_max(get_bool(node, "align_corners") ? last : count, size_of(1));
        Value *coordinates = divide(b, cast(b, steps, matrix->dtype), span);
        grid = add(b, grid, mul(b, coordinates, pick(b, matrix, -1, rank - 1 - i)));
    }
    return cast(b, grid, theta->dtype);
}

/* Patches */

/* Reorders the last dimensions, which `order` numbers from 0. */
static Value *permute_last(Builder *b, Value *x, Shape order) {
    int first = rank_of(x) - order.rank;
    Shape all = dims_in(dim_range(0, first));
    for (int i = 0; i < order.rank; i++) {
        shape_push(&all, size_plus(order.dims[i], first));
    }
    return permute(b, x, all);
}

Value *expand_im2col(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the input", 3, 4);
    Windows w = sliding_windows(b, node, last_dims(x, 2));
    Value *patches = permute_last(b, take_windows(b, &w, x, arg_int(0)), SHAPE(2, 3, 0, 1));
    return flatten(b, flatten(b, copy_of(b, patches), -2, -1), -4, -2);
}

Value *expand_col2im(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the input", 2, 3);
    Windows w = sliding_windows(b, node, get_per_dim(node, "output_size", 2));
    Size channels = size_div(size_at(x, -2), shape_count(&w.taps));
    Value *patches = unflatten(b, cast(b, x, dtype_compute(x->dtype)), -2,
                               joined_shapes(SHAPE(channels), w.taps));
    patches = permute_last(b, unflatten(b, patches, -1, w.count), SHAPE(2, 3, 0, 1));
    return cast(b, add_up_windows(b, &w, patches), x->dtype);
}

static Size positive_factor(Builder *b, const Node *node, const char *name) {
    Size factor = get_size(node, name);
    require(b, size_lt(size_of(0), factor), "`%s` must be positive", name);
    check_rank(get_self(node), "the input", 3, MAX_RANK);
    return factor;
}

Value *expand_pixel_shuffle(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Size r = positive_factor(b, node, "upscale_factor");
    x = unflatten(b, x, -3, SHAPE(size_div(size_at(x, -3), size_mul(r, r)), r, r));
    x = copy_of(b, permute_last(b, x, SHAPE(2, 0, 3, 1)));
    return flatten(b, flatten(b, x, -4, -3), -2, -1);
}

Value *expand_pixel_unshuffle(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Size r = positive_factor(b, node, "downscale_factor");
    x = unflatten(b, x, -2, SHAPE(size_div(size_at(x, -2), r), r));
    x = unflatten(b, x, -1, SHAPE(size_div(size_at(x, -1), r), r));
    return flatten(b, copy_of(b, permute_last(b, x, SHAPE(1, 3, 0, 2))), -5, -3);
}

Value *expand_channel_shuffle(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Size groups = positive_factor(b, node, "groups");
    x = unflatten(b, x, 1, SHAPE(groups, size_div(size_at(x, 1), groups)));
    return flatten(b, copy_of(b, transpose(b, x, 1, 2)), 1, 2);
}
