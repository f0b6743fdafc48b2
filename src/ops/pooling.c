#include "ops/windows.h"

static Shape pooled_extent(const Node *node) {
    Value *x = get_tensor(node, "self");
    int rank = spatial_rank(node);
    check_rank(x, "the input", rank + 1, rank + 2);
    CHECK(x->dtype != PF_BOOL, "a bool tensor cannot be pooled");
    return last_dims(x, rank);
}

static Windows pooling_windows(Builder *b, const Node *node) {
    Shape extent = pooled_extent(node);
    if (has_param(node, "output_size")) {
        return adaptive_windows(b, extent, get_per_dim(node, "output_size", extent.rank));
    }
    if (!has_param(node, "kernel_size")) {
        return adaptive_windows(b, extent, last_dims(get_tensor(node, "grad_output"), extent.rank));
    }
    Windows w = sliding_windows(b, node, extent);
    for (int i = 0; i < extent.rank; i++) {
        require(b, size_le(size_times(w.padding.dims[i], 2), w.taps.dims[i]),
                "padding must be at most half the kernel size");
    }
    return w;
}

static Value *reduce_last(Builder *b, OpId op, Value *x, int count, bool keepdim) {
    return reduce(b, op, x, dim_range(rank_of(x) - count, rank_of(x)), keepdim);
}

/* Maxima */

Value *expand_max_pool_with_indices(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Windows w = pooling_windows(b, node);
    int rank = w.extent.rank;
    Arg least = dtype_is_float(x->dtype) ? arg_float(-INFINITY) : arg_int(dtype_least(x->dtype));
    Value *taps = take_windows(b, &w, x, least);
    Value *pooled = reduce_windows(b, &w, x, OP_AMAX, least), *greatest = pooled;
    for (int i = 0; i < rank; i++) {
        greatest = unsqueeze(b, greatest, -1);
    }

    /* The last NaN wins, else the first maximum: a NaN's key is negative, and falls as it goes. */
    Value *positions = tap_positions(b, &w);
    Value *keys = where(b, eq(b, taps, greatest), positions, shape_count(&w.extent));
    keys = where(b, is_nan(b, taps), sub(b, -1, positions), keys);
    Value *key = reduce_last(b, OP_AMIN, keys, rank, false);
    return give_two(b, pooled, maximum(b, key, sub(b, -1, key)));
}

/* A 1-D argument for the 2-D operator, over a height of 1. */
static Arg with_unit_height(Builder *b, const Node *node, const char *name, int entry) {
    if (!get_ints(node, name).count) {
        return *get_arg(node, name);
    }
    Shape *both_dims = NEW(b->arena, Shape);
    *both_dims = SHAPE(entry, get_per_dim(node, name, 1).dims[0]);
    return arg_shape(both_dims);
}

Value *expand_max_pool1d_with_indices(Builder *b, const Node *node) {
    check_rank(get_self(node), "the input", 2, 3);
    Node *pool =
        BUILD(b, OP_MAX_POOL2D_WITH_INDICES, unsqueeze(b, get_self(node), -2),
              with_unit_height(b, node, "kernel_size", 1), with_unit_height(b, node, "stride", 1),
              with_unit_height(b, node, "padding", 0), with_unit_height(b, node, "dilation", 1),
              get_arg(node, "ceil_mode"));
    Value *values = squeeze(b, pool->results.items[0], -2);
    return give_two(b, values, squeeze(b, pool->results.items[1], -2));
}

Value *expand_max_pool(Builder *b, const Node *node) {
    static const OpId with_indices[] = {OP_MAX_POOL1D_WITH_INDICES, OP_MAX_POOL2D_WITH_INDICES,
                                        OP_MAX_POOL3D_WITH_INDICES};
    const Op *op = &op_table[with_indices[spatial_rank(node) - 1]];
    return build_node(b, op, node->args, node->arg_count)->results.items[0];
}

/* Sends each value to its position among zeroes, whose last dimensions are `extent`. */
static Value *spread(Builder *b, OpId scatter, Value *values, Value *positions, Shape extent) {
    check_rank(values, "the input", extent.rank + 1, extent.rank + 2);
    require_shape(b, positions, &values->shape, "the indices");
    Shape flat = with_last_dims(values, extent.rank, SHAPE(shape_count(&extent)));
    Value *result =
        CALL(b, scatter, full(b, flat, 0, values->dtype), -1,
             flatten(b, positions, -extent.rank, -1), flatten(b, values, -extent.rank, -1));
    return unflatten(b, result, -1, extent);
}

Value *expand_max_pool_backward(Builder *b, const Node *node) {
    Value *gradient = get_tensor(node, "grad_output");
    Value *sums = spread(b, OP_SCATTER_ADD, widen(b, gradient), get_tensor(node, "indices"),
                         pooled_extent(node));
    return cast(b, sums, gradient->dtype);
}

Value *expand_max_unpool(Builder *b, const Node *node) {
    return spread(b, OP_SCATTER, get_self(node), get_tensor(node, "indices"),
                  get_per_dim(node, "output_size", spatial_rank(node)));
}

/* Averages */

static Arg average_divisor(Builder *b, const Node *node, const Windows *w) {
    if (!has_arg(node, "divisor_override")) {
        return window_areas(b, w, !w->adaptive && get_bool(node, "count_include_pad"));
    }
    CHECK(get_int(node, "divisor_override") != 0, "the divisor must not be zero");
    return *get_arg(node, "divisor_override");
}

Value *expand_avg_pool(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Windows w = pooling_windows(b, node);
    Value *sums = reduce_windows(b, &w, cast(b, x, dtype_compute(x->dtype)), OP_SUM, arg_int(0));
    Arg divisor = average_divisor(b, node, &w);
    if (!dtype_is_float(x->dtype)) {
        return cast(b, CALL(b, OP_DIV_MODE, sums, divisor, "trunc"), x->dtype);
    }
    return cast(b, divide(b, sums, divisor), x->dtype);
}

Value *expand_adaptive_avg_pool(Builder *b, const Node *node) {
    int rank = pooled_extent(node).rank;
    Shape size = get_per_dim(node, "output_size", rank);
    if (size_is(shape_count(&size), 1)) {
        return reduce_last(b, OP_MEAN, get_self(node), rank, true);
    }
    OpId op = rank == 2 ? OP_CORE_ADAPTIVE_AVG_POOL2D : OP_CORE_ADAPTIVE_AVG_POOL3D;
    return CALL(b, op, get_self(node), &size);
}

Value *expand_avg_pool_backward(Builder *b, const Node *node) {
    Value *gradient = get_tensor(node, "grad_output");
    Windows w = pooling_windows(b, node);
    Shape shape = with_last_dims(get_tensor(node, "self"), w.extent.rank, w.count);
    require_shape(b, gradient, &shape, "the gradient");
    Value *shares = divide(b, widen(b, gradient), average_divisor(b, node, &w));
    for (int i = 0; i < w.taps.rank; i++) {
        shares = unsqueeze(b, shares, -1);
        shape_push(&shape, w.taps.dims[i]);
    }
    return cast(b, add_up_windows(b, &w, expand(b, shares, shape)), gradient->dtype);
}
