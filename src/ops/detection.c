/* torchvision's operators. */
#include "ir/loop.h"
#include "ops/indexing.h"

/* Non-maximum suppression goes through the boxes by falling score, a block at a time. It settles
 * which of a block stay, and then those suppress all later boxes at once. */

enum { BOXES_IN_A_BLOCK = 256 };

typedef struct Suppression {
    Value *boxes; /* [4, n] */
    double threshold;
} Suppression;

static Value *box_areas(Builder *b, Value *boxes) {
    Value *ends = slice(b, boxes, 0, 2, 4), *sides = sub(b, ends, slice(b, boxes, 0, 0, 2));
    Value *width = pick(b, sides, 0, 0);
    return mul(b, width, pick(b, sides, 0, 1));
}

/* [first, second]: whether the two boxes' intersection over union is above the threshold. */
static Value *overlaps(Builder *b, Value *first, Value *second, double threshold) {
    first = unsqueeze(b, first, 2);
    Value *common = NULL;
    for (int axis = 0; axis < 2; axis++) {
        Value *start = pick(b, first, 0, axis), *end = pick(b, first, 0, axis + 2);
        start = maximum(b, start, pick(b, second, 0, axis));
        end = minimum(b, end, pick(b, second, 0, axis + 2));
        Value *side = maximum(b, sub(b, end, start), 0);
        common = common ? mul(b, common, side) : side;
    }
    Value *total = box_areas(b, first);
    total = sub(b, add(b, total, box_areas(b, second)), common);
    return gt(b, divide(b, common, total), threshold);
}

static Value *unsuppressed(Builder *b, Value *candidates, Value *kept, Value *suppresses) {
    Value *hits = both(b, unsqueeze(b, kept, 1), suppresses);
    return both(b, candidates, invert(b, reduce_dim(b, OP_ANY, hits, 0, false)));
}

typedef struct BoxBlock {
    Value *candidates, *suppresses;
} BoxBlock;

/* A box depends only on earlier ones, so each round settles at least one more. */
static void settle(Builder *b, Value *step, Value **state, const void *data) {
    (void)step;
    const BoxBlock *block = data;
    Value *kept = unsuppressed(b, block->candidates, state[1], block->suppresses);
    state[0] = reduce_all(b, OP_ANY, ne(b, kept, state[1]));
    state[1] = kept;
}

static void suppress_by_block(Builder *b, Value *step, Value **kept, const void *data) {
    const Suppression *s = data;
    Value *within = iota(b, size_of(BOXES_IN_A_BLOCK));
    Value *places = add(b, mul(b, step, BOXES_IN_A_BLOCK), within);
    Value *boxes = select_along(b, s->boxes, 1, places);
    BoxBlock block = {select_along(b, *kept, 0, places), lt(b, unsqueeze(b, within, 1), within)};
    block.suppresses = both(b, block.suppresses, overlaps(b, boxes, boxes, s->threshold));
    Value *state[] = {reduce_all(b, OP_ANY, block.candidates), block.candidates};
    loop_while(b, state, 2, settle, &block);
    Value *later = iota(b, size_at(*kept, 0));
    later = lt(b, unsqueeze(b, places, 1), later);
    later = both(b, later, overlaps(b, boxes, s->boxes, s->threshold));
    *kept = unsuppressed(b, *kept, state[1], later);
}

/* Eager compares a float32 ratio with the threshold as a double. */
static double comparable_threshold(double threshold, DType dtype) {
    const float rounded = (float)threshold;
    return dtype == PF_FLOAT64   ? threshold
           : rounded > threshold ? nextafterf(rounded, -INFINITY)
                                 : rounded;
}

Value *expand_nms(Builder *b, const Node *node) {
    Value *boxes = wide_self(b, node), *scores = get_tensor(node, "scores");
    check_rank(scores, "`scores`", 1, 1);
    const Size n = size_at(scores, 0), blocks = size_ceil_div(n, size_of(BOXES_IN_A_BLOCK));
    const Shape shape = SHAPE(n, 4), padded = SHAPE(size_times(blocks, BOXES_IN_A_BLOCK));
    require_shape(b, boxes, &shape, "the boxes");
    Value *order = BUILD(b, OP_SORT, scores, 0, true)->results.items[1];
    boxes = select_along(b, transpose(b, boxes, 0, 1), 1, order);
    Suppression s = {pad_dim(b, boxes, 1, size_of(0), size_sub(padded.dims[0], n), 0),
                     comparable_threshold(get_float(node, "iou_threshold"), boxes->dtype)};
    Value *kept = lt(b, iota(b, padded.dims[0]), n);
    loop_times(b, blocks, &kept, 1, suppress_by_block, &s);
    return CALL(b, OP_INDEX, order, LIST(narrow(b, kept, 0, size_of(0), n)));
}

/* Regions of interest. A tap is one pixel that goes into a bin. */

enum { VERTICAL, HORIZONTAL };

/* Along one axis, each as [regions, bins, taps]. */
typedef struct AxisTaps {
    Value *position, *inside, *weight;
} AxisTaps;

static Value *checked_regions(Builder *b, const Node *node) {
    Value *regions = get_tensor(node, "rois");
    check_rank(get_self(node), "the input", 4, 4);
    check_float(get_self(node));
    check_rank(regions, "`rois`", 2, 2);
    require_equal(b, size_at(regions, 1), size_of(5), "the numbers in a region and 5");
    return widen(b, regions);
}

/* [regions, 1, 1], in pixels of the input. */
static Value *region_edge(Builder *b, const Node *node, Value *regions, int axis, bool is_end) {
    Value *edge = along(b, pick(b, regions, 1, 2 - axis + 2 * is_end), 0, 3);
    return mul(b, edge, get_arg(node, "spatial_scale"));
}

static Size bin_count(const Node *node, int axis) {
    return get_size(node, axis == VERTICAL ? "pooled_height" : "pooled_width");
}

/* The greatest of the counts, and at least 1, as a size. */
static Size most_taps(Builder *b, Value *counts) {
    counts = pad_dim(b, as_vector(b, cast(b, counts, PF_INT64)), 0, size_of(0), size_of(1), 1);
    return size_max(integer_item(b, reduce_all(b, OP_AMAX, counts)), size_of(1));
}

/* As [regions, rows, columns, vertical taps, horizontal taps, 1]. */
static Value *spread(Builder *b, Value *x, int axis) {
    const Size *at = x->shape.dims;
    return reshape(b, x,
                   axis == VERTICAL ? SHAPE(at[0], at[1], 1, at[2], 1, 1)
                                    : SHAPE(at[0], 1, at[1], 1, at[2], 1));
}

static Value *crossed(Builder *b, OpId op, Value *vertical, Value *horizontal) {
    vertical = spread(b, vertical, VERTICAL);
    return CALL(b, op, vertical, spread(b, horizontal, HORIZONTAL));
}

/* The same, with the channels in the last dimension. */
static Value *tapped_pixels(Builder *b, const Node *node, Value *regions, const AxisTaps *taps) {
    Value *picture = along(b, cast(b, pick(b, regions, 1, 0), PF_INT64), 0, 5);
    Value *row = squeeze(b, spread(b, taps[VERTICAL].position, VERTICAL), -1);
    Value *column = squeeze(b, spread(b, taps[HORIZONTAL].position, HORIZONTAL), -1);
    return CALL(b, OP_INDEX, move_dim(b, wide_self(b, node), 1, -1), LIST(picture, row, column));
}

/* Each sample of a bin lies between two pixels. */
static AxisTaps aligned_taps(Builder *b, const Node *node, Value *regions, int axis) {
    const Size size = size_at(get_self(node), 2 + axis), bins = bin_count(node, axis);
    const bool aligned = get_bool(node, "aligned");
    Value *start = sub(b, region_edge(b, node, regions, axis, false), aligned ? 0.5 : 0);
    Value *length =
        sub(b, sub(b, region_edge(b, node, regions, axis, true), aligned ? 0.5 : 0), start);
    Value *bin = divide(b, aligned ? length : maximum(b, length, 1), bins);
    const int64_t ratio = get_int(node, "sampling_ratio");
    Value *samples = ratio > 0 ? full_like(b, bin, ratio) : CALL(b, OP_CEIL, bin);
    Value *tap = iota(b, size_times(ratio > 0 ? size_of(ratio) : most_taps(b, samples), 2));
    Value *sample = cast(b, floor_divide(b, tap, 2), bin->dtype), *is_upper = modulo(b, tap, 2);

    Value *point = add(b, start, mul(b, iota_along(b, bins, 1, 3), bin));
    point = add(b, point, divide(b, mul(b, add(b, sample, 0.5), bin), samples));
    AxisTaps taps = {.inside = lt(b, sample, samples)};
    taps.inside = both(b, taps.inside, ge(b, point, -1));
    taps.inside = both(b, taps.inside, le(b, point, size));
    point = where(b, taps.inside, clamp(b, point, 0, size_plus(size, -1)), 0);
    Value *below = CALL(b, OP_FLOOR, point), *fraction = sub(b, point, below);
    taps.position = minimum(b, add(b, cast(b, below, PF_INT64), is_upper), size_plus(size, -1));
    Value *rest = sub(b, 1, fraction);
    taps.weight = divide(b, where(b, eq(b, is_upper, 1), fraction, rest), samples);
    return taps;
}

Value *expand_roi_align(Builder *b, const Node *node) {
    Value *regions = checked_regions(b, node);
    AxisTaps taps[2];
    for (int axis = 0; axis < 2; axis++) {
        taps[axis] = aligned_taps(b, node, regions, axis);
    }
    Value *terms = tapped_pixels(b, node, regions, taps);
    terms = mul(b, mul(b, terms, spread(b, taps[VERTICAL].weight, VERTICAL)),
                spread(b, taps[HORIZONTAL].weight, HORIZONTAL));
    terms = where(b, crossed(b, OP_BITWISE_AND, taps[0].inside, taps[1].inside), terms, 0);
    return like_self(b, node, move_dim(b, reduce(b, OP_SUM, terms, DIM(3) | DIM(4), false), -1, 1));
}

/* As C's round, where torch.round would take a half to the even number. */
static Value *nearest_whole(Builder *b, Value *x) {
    Value *whole = CALL(b, OP_TRUNC, x);
    return add(b, whole, CALL(b, OP_TRUNC, mul(b, sub(b, x, whole), 2)));
}

static AxisTaps pooled_taps(Builder *b, const Node *node, Value *regions, int axis) {
    const Size size = size_at(get_self(node), 2 + axis), bins = bin_count(node, axis);
    Value *start = nearest_whole(b, region_edge(b, node, regions, axis, false));
    Value *last = nearest_whole(b, region_edge(b, node, regions, axis, true));
    Value *bin = divide(b, maximum(b, add(b, sub(b, last, start), 1), 1), bins);
    Value *numbers = iota_along(b, bins, 1, 3);
    Value *first = add(b, CALL(b, OP_FLOOR, mul(b, numbers, bin)), start);
    Value *end = add(b, CALL(b, OP_CEIL, mul(b, add(b, numbers, 1), bin)), start);
    first = clamp(b, cast(b, first, PF_INT64), 0, size);
    end = clamp(b, cast(b, end, PF_INT64), 0, size);
    Value *position = add(b, first, iota(b, most_taps(b, sub(b, end, first))));
    Value *inside = lt(b, position, end);
    return (AxisTaps){where(b, inside, position, 0), inside};
}

/* Also gives each maximum's position in its plane, or -1 for an empty bin. */
Value *expand_roi_pool(Builder *b, const Node *node) {
    const double lowest = -0x1.fffffep127;
    Value *regions = checked_regions(b, node);
    AxisTaps taps[2];
    for (int axis = 0; axis < 2; axis++) {
        taps[axis] = pooled_taps(b, node, regions, axis);
    }
    Value *pixels = tapped_pixels(b, node, regions, taps);
    Value *inside = crossed(b, OP_BITWISE_AND, taps[0].inside, taps[1].inside);
    pixels = where(b, both(b, inside, gt(b, pixels, lowest)), pixels, lowest);
    Value *greatest = reduce(b, OP_AMAX, pixels, DIM(3) | DIM(4), true);
    Value *pooled = where(b, reduce(b, OP_ANY, inside, DIM(3) | DIM(4), true), greatest, 0);
    give(b, like_self(b, node, move_dim(b, squeeze(b, squeeze(b, pooled, 3), 3), -1, 1)));

    Value *rows = mul(b, taps[VERTICAL].position, size_at(get_self(node), 3));
    Value *places = crossed(b, OP_ADD, rows, taps[HORIZONTAL].position);
    places = where(b, eq(b, pixels, greatest), places, INT32_MAX);
    places = reduce(b, OP_AMIN, places, DIM(3) | DIM(4), true);
    places = cast(b, where(b, gt(b, greatest, lowest), places, -1), PF_INT32);
    return move_dim(b, squeeze(b, squeeze(b, places, 3), 3), -1, 1);
}

/* A deformable convolution samples the input at shifted points, and multiplies those as matrices.
 * Points are [batch, offset groups, 1, kernel rows, kernel columns, rows, columns]. */

static Value *shifted_points(Builder *b, const Node *node, Value *offsets, int axis) {
    static const char *const names[][3] = {{"stride_h", "pad_h", "dilation_h"},
                                           {"stride_w", "pad_w", "dilation_w"}};
    const Size stride = get_size(node, names[axis][0]), pad = get_size(node, names[axis][1]);
    const Size dilation = get_size(node, names[axis][2]);
    Value *shifts = pick(b, offsets, 5, axis);
    const Size taps = size_at(shifts, 3 + axis), count = size_at(shifts, 5 + axis);
    require(b, size_lt(size_of(0), size_min(stride, dilation)),
            "strides and dilations must be positive");
    const Size span = size_plus(size_mul(dilation, size_plus(taps, -1)), 1);
    const Size padded = size_add(size_at(get_self(node), 2 + axis), size_times(pad, 2));
    require_equal(b, count, size_plus(size_div(size_sub(padded, span), stride), 1),
                  "the sizes of the offsets and the result");
    Value *grid = sub(b, mul(b, iota_along(b, count, 5 + axis, 7), stride), pad);
    return add(b, add(b, grid, mul(b, iota_along(b, taps, 3 + axis, 7), dilation)), shifts);
}

/* Of x, which is [batch, offset groups, channels, height, width], and 0 all around. */
static Value *sampled(Builder *b, Value *x, Value *const *points) {
    AxisTaps taps[2][2];
    for (int axis = 0; axis < 2; axis++) {
        Value *below = CALL(b, OP_FLOOR, points[axis]), *fraction = sub(b, points[axis], below);
        for (int upper = 0; upper < 2; upper++) {
            Value *at = add(b, below, upper), *inside = ge(b, at, 0);
            inside = both(b, inside, lt(b, at, size_at(x, 3 + axis)));
            Value *weight = upper ? fraction : sub(b, 1, fraction);
            taps[axis][upper] =
                (AxisTaps){cast(b, where(b, inside, at, 0), PF_INT64), inside, weight};
        }
    }
    const Shape shape = with_size(points[0]->shape, 2, size_at(x, 2));
    Value *planes = flatten(b, x, 3, 4), *sum = NULL;
    for (int corner = 0; corner < 4; corner++) {
        const AxisTaps row = taps[VERTICAL][corner / 2], column = taps[HORIZONTAL][corner % 2];
        Value *places = add(b, mul(b, row.position, size_at(x, 4)), column.position);
        Value *term = CALL(b, OP_GATHER, planes, 3, flatten(b, expand(b, places, shape), 3, -1));
        term = mul(b, reshape(b, term, shape), mul(b, row.weight, column.weight));
        term = where(b, both(b, row.inside, column.inside), term, 0);
        sum = sum ? add(b, sum, term) : term;
    }
    return sum;
}

Value *expand_deform_conv2d(Builder *b, const Node *node) {
    Value *x = get_self(node), *weight = get_tensor(node, "weight");
    Value *offsets = widen(b, get_tensor(node, "offset"));
    check_float(x);
    check_rank(x, "the input", 4, 4);
    check_rank(weight, "the weight", 4, 4);
    check_rank(offsets, "the offsets", 4, 4);
    const Size groups = get_size(node, "groups"), sets = get_size(node, "offset_groups");
    require(b, size_lt(size_of(0), size_min(groups, sets)),
            "the numbers of groups must be positive");
    const Shape taps = SHAPE(sets, 1, size_at(weight, 2), size_at(weight, 3));
    offsets = unflatten(b, offsets, 1, joined_shapes(taps, SHAPE(2)));
    Value *points[2];
    for (int axis = 0; axis < 2; axis++) {
        points[axis] = shifted_points(b, node, offsets, axis);
    }
    Value *patches = sampled(b, unflatten(b, widen(b, x), 1, SHAPE(sets, -1)), points);
    if (get_bool(node, "use_mask")) {
        patches = mul(b, patches, reshape(b, get_tensor(node, "mask"), points[0]->shape));
    }
    const Shape plane = SHAPE(size_at(offsets, -2), size_at(offsets, -1));
    const Size depth = shape_product(&weight->shape, 1, 4);
    patches = reshape(b, cast(b, patches, weight->dtype),
                      SHAPE(size_at(x, 0), groups, depth, shape_count(&plane)));
    Value *y = matmul(b, unflatten(b, flatten(b, weight, 1, 3), 0, SHAPE(groups, -1)), patches);
    y = reshape(b, y, joined_shapes(SHAPE(size_at(x, 0), size_at(weight, 0)), plane));
    return like_self(b, node, add(b, y, along(b, get_tensor(node, "bias"), 1, 4)));
}
