#include "ops/windows.h"

#include <string.h>

int spatial_rank(const Node *node) {
    const char *digit = strpbrk(node->op->name, "123");
    ENSURE(digit);
    return *digit - '0';
}

Shape last_dims(const Value *x, int count) {
    check_rank(x, "the input", count, MAX_RANK);
    return shape_of((Ints){x->shape.dims + rank_of(x) - count, count});
}

Shape with_last_dims(const Value *x, int count, Shape dims) {
    return joined_shapes(leading_sizes(x, rank_of(x) - count), dims);
}

static Size window_span(const Windows *w, int i) {
    return size_plus(size_mul(w->dilation.dims[i], size_plus(w->taps.dims[i], -1)), 1);
}

static Size count_windows(const Windows *w, int i, bool ceil_mode) {
    Size stride = w->stride.dims[i];
    Size inner_end = size_add(w->extent.dims[i], w->padding.dims[i]);
    Size room = size_sub(size_add(inner_end, w->padding.dims[i]), window_span(w, i));
    if (!ceil_mode) {
        return size_plus(size_div(room, stride), 1);
    }
    Size last = size_ceil_div(room, stride);
    /* A window may overhang, but not start in the far padding. */
    return size_add(last, size_lt(size_mul(last, stride), inner_end));
}

Windows sliding_windows(Builder *b, const Node *node, Shape extent) {
    int rank = extent.rank;
    Windows w = {.extent = extent,
                 .taps = get_per_dim(node, "kernel_size", rank),
                 .padding = get_per_dim(node, "padding", rank)};
    w.stride = get_ints(node, "stride").count ? get_per_dim(node, "stride", rank) : w.taps;
    w.dilation = has_param(node, "dilation") ? get_per_dim(node, "dilation", rank) : SHAPE(1, 1, 1);
    bool ceil_mode = has_param(node, "ceil_mode") && get_bool(node, "ceil_mode");
    for (int i = 0; i < rank; i++) {
        Size least = size_min(w.taps.dims[i], size_min(w.stride.dims[i], w.dilation.dims[i]));
        require(b, size_lt(size_of(0), least), "kernel size, stride and dilation must be positive");
        require(b, size_le(size_of(0), w.padding.dims[i]), "padding must not be negative");
        shape_push(&w.count, count_windows(&w, i, ceil_mode));
        require(b, size_lt(size_of(0), w.count.dims[i]), "the input is smaller than the kernel");
    }
    return w;
}

Windows adaptive_windows(Builder *b, Shape extent, Shape count) {
    Windows w = {.extent = extent, .count = count, .adaptive = true};
    for (int i = 0; i < extent.rank; i++) {
        require(b, size_lt(size_of(0), extent.dims[i]), "a pooled dimension must not be empty");
        require(b, size_le(size_of(0), count.dims[i]), "the output size must not be negative");
        Size parts = size_max(count.dims[i], size_of(1));
        bool even = size_is(size_mod(extent.dims[i], parts), 0);
        shape_push(&w.taps, size_plus(size_ceil_div(extent.dims[i], parts), !even));
    }
    return w;
}

static bool divides_evenly(const Windows *w, int i) {
    return size_same(size_mul(w->count.dims[i], w->taps.dims[i]), w->extent.dims[i]);
}

/* How far the last window reaches past the tensor's end; negative if it stops short. */
static Size overhang(const Windows *w, int i) {
    Size last = size_mul(size_plus(w->count.dims[i], -1), w->stride.dims[i]);
    return size_sub(size_add(last, window_span(w, i)),
                    size_add(w->padding.dims[i], w->extent.dims[i]));
}

/* Vectors with an entry for each window. */
typedef struct Bounds {
    Value *start, *end;
} Bounds;

static Bounds window_bounds(Builder *b, const Windows *w, int i) {
    Value *window = iota(b, w->count.dims[i]);
    if (!w->adaptive) {
        Value *start = sub(b, mul(b, window, w->stride.dims[i]), w->padding.dims[i]);
        return (Bounds){start, add(b, start, window_span(w, i))};
    }
    Size parts = size_max(w->count.dims[i], size_of(1));
    Value *scaled = mul(b, window, w->extent.dims[i]);
    Size round_up = size_plus(size_add(w->extent.dims[i], parts), -1);
    return (Bounds){floor_divide(b, scaled, parts),
                    floor_divide(b, add(b, scaled, round_up), parts)};
}

static Value *take_adaptive(Builder *b, const Windows *w, int i, Value *x, int dim, Arg filler) {
    Shape split = SHAPE(w->count.dims[i], w->taps.dims[i]);
    if (divides_evenly(w, i)) {
        return move_dim(b, unflatten(b, x, dim, split), dim + 1, -1);
    }
    Bounds bounds = window_bounds(b, w, i);
    Value *at = add(b, unsqueeze(b, bounds.start, 1), iota(b, w->taps.dims[i]));
    Value *inside = lt(b, at, unsqueeze(b, bounds.end, 1));
    at = minimum(b, at, size_plus(w->extent.dims[i], -1));
    x = unflatten(b, CALL(b, OP_INDEX_SELECT, x, dim, flatten(b, at, 0, 1)), dim, split);
    while (rank_of(inside) < rank_of(x) - dim) {
        inside = unsqueeze(b, inside, -1);
    }
    return move_dim(b, where(b, inside, x, filler), dim + 1, -1);
}

/* All dimensions at once, and before any is unfolded: a copy, if one is made, is then smallest. */
static Value *pad_for_sliding(Builder *b, const Windows *w, Value *x, Arg filler) {
    Shape margins = {0};
    bool needed = false;
    for (int i = w->extent.rank - 1; i >= 0; i--) {
        Size after = size_max(overhang(w, i), size_of(0));
        margins = joined_shapes(margins, SHAPE(w->padding.dims[i], after));
        needed |= !size_is(size_add(w->padding.dims[i], after), 0);
    }
    return needed ? CALL(b, OP_CONSTANT_PAD, x, &margins, filler) : x;
}

static Value *take_sliding(Builder *b, const Windows *w, int i, Value *x, int dim) {
    x = CALL(b, OP_UNFOLD, x, dim, window_span(w, i), w->stride.dims[i]);
    if (!size_same(size_at(x, dim), w->count.dims[i])) {
        x = narrow(b, x, dim, size_of(0), w->count.dims[i]);
    }
    if (size_is(w->dilation.dims[i], 1)) {
        return x;
    }
    return CALL(b, OP_SLICE, x, -1, NONE, NONE, w->dilation.dims[i]);
}

Value *take_windows(Builder *b, const Windows *w, Value *x, Arg filler) {
    int first = rank_of(x) - w->extent.rank;
    x = w->adaptive ? x : pad_for_sliding(b, w, x, filler);
    for (int i = 0; i < w->extent.rank; i++) {
        x = w->adaptive ? take_adaptive(b, w, i, x, first + i, filler)
                        : take_sliding(b, w, i, x, first + i);
    }
    return x;
}

/* Uneven windows are gathered, so they are reduced a dimension at a time: the first pass then
 * reads whole rows, and leaves little for the next. */
Value *reduce_windows(Builder *b, const Windows *w, Value *x, OpId reduction, Arg filler) {
    const int rank = w->extent.rank, first = rank_of(x) - rank;
    bool gathered = false;
    for (int i = 0; i < rank; i++) {
        gathered |= w->adaptive && !divides_evenly(w, i);
    }
    if (!gathered) {
        return reduce(b, reduction, take_windows(b, w, x, filler),
                      dim_range(first + rank, first + 2 * rank), false);
    }
    for (int i = 0; i < rank; i++) {
        x = reduce(b, reduction, take_adaptive(b, w, i, x, first + i, filler), DIM(first + rank),
                   false);
    }
    return x;
}

Value *tap_positions(Builder *b, const Windows *w) {
    Size area = shape_count(&w->extent);
    return take_windows(b, w, reshape(b, iota(b, area), w->extent), arg_size(area));
}

/* The windows of dimension i add up as so many layers, in each of which no two taps meet; or 0. */
static int64_t layer_count(const Windows *w, int i) {
    enum { MOST_LAYERS = 8 };
    if (w->adaptive || !size_is_constant(w->taps.dims[i]) || !size_is_constant(w->stride.dims[i]) ||
        !(size_is(w->stride.dims[i], 1) || size_is(w->dilation.dims[i], 1))) {
        return 0;
    }
    const int64_t layers = size_ceil_div(w->taps.dims[i], w->stride.dims[i]).constant;
    return layers <= MOST_LAYERS ? layers : 0;
}

/* `x` has the windows of dimension i at `dim`, and their taps last. */
static Value *add_up_layers(Builder *b, const Windows *w, int i, Value *x, int dim) {
    const Size stride = w->stride.dims[i], step = size_mul(stride, w->dilation.dims[i]);
    const int64_t layers = layer_count(w, i);
    const Size reach = size_add(size_mul(w->count.dims[i], stride), size_times(step, layers - 1));
    const Size spare =
        size_max(size_sub(size_add(w->padding.dims[i], w->extent.dims[i]), reach), size_of(0));
    x = pad_dim(b, x, -1, size_of(0), size_sub(size_times(stride, layers), w->taps.dims[i]), 0);
    Value *sum = NULL;
    for (int64_t layer = 0; layer < layers; layer++) {
        Value *part = move_dim(b, narrow(b, x, -1, size_times(stride, layer), stride), -1, dim + 1);
        part = pad_dim(b, flatten(b, part, dim, dim + 1), dim, size_times(step, layer),
                       size_add(size_times(step, layers - 1 - layer), spare), 0);
        part = narrow(b, part, dim, w->padding.dims[i], w->extent.dims[i]);
        sum = sum ? add(b, sum, part) : add(b, part, 0); /* which makes -0 into 0, as eager does */
    }
    return sum;
}

Value *add_up_windows(Builder *b, const Windows *w, Value *taps) {
    const int rank = w->extent.rank, first = rank_of(taps) - 2 * rank;
    bool has_layers = taps->dtype != PF_BOOL;
    for (int i = 0; i < rank; i++) {
        has_layers &= layer_count(w, i) > 0;
    }
    if (has_layers) {
        for (int i = rank - 1; i >= 0; i--) {
            taps = add_up_layers(b, w, i, taps, first + i);
        }
        return taps;
    }
    Size area = shape_count(&w->extent);
    Value *positions = flatten(b, tap_positions(b, w), 0, -1);
    taps = flatten(b, taps, -2 * w->extent.rank, -1);
    Value *sums = full(b, with_last_dims(taps, 1, SHAPE(size_plus(area, 1))), 0, taps->dtype);
    sums = CALL(b, OP_SCATTER_ADD, sums, -1, expand(b, positions, taps->shape), taps);
    return unflatten(b, narrow(b, sums, -1, size_of(0), area), -1, w->extent);
}

static bool windows_are_whole(const Windows *w, int i, Size margin) {
    if (w->adaptive) {
        return divides_evenly(w, i);
    }
    return size_same(w->padding.dims[i], margin) && size_known_le(overhang(w, i), margin);
}

Arg window_areas(Builder *b, const Windows *w, bool with_padding) {
    Size whole = size_of(1);
    Value *partial = NULL;
    for (int i = 0; i < w->extent.rank; i++) {
        Size margin = with_padding ? w->padding.dims[i] : size_of(0);
        if (windows_are_whole(w, i, margin)) {
            whole = size_mul(whole, w->taps.dims[i]);
            continue;
        }
        Bounds bounds = window_bounds(b, w, i);
        Value *lengths = sub(b, minimum(b, bounds.end, size_add(w->extent.dims[i], margin)),
                             maximum(b, bounds.start, size_times(margin, -1)));
        lengths = along(b, lengths, i, w->extent.rank);
        partial = partial ? mul(b, partial, lengths) : lengths;
    }
    return partial ? arg_value(mul(b, partial, whole)) : arg_size(whole);
}
