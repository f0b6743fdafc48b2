/* Normalisation layers. */
#include "ops/geometry.h"
#include "ops/helpers.h"

#include <float.h>

typedef struct Moments {
    Value *mean, *centred, *variance; /* of the input's rank */
} Moments;

static Moments moments_of(Builder *b, Value *x, unsigned dims) {
    Moments moments = {.mean = reduce(b, OP_MEAN, x, dims, true)};
    moments.centred = sub(b, x, moments.mean);
    moments.variance = reduce(b, OP_MEAN, square(b, moments.centred), dims, true);
    return moments;
}

static Value *inverse_deviation(Builder *b, const Node *node, Value *variance) {
    const char *epsilon = has_param(node, "eps") ? "eps" : "epsilon";
    return CALL(b, OP_RSQRT, add(b, variance, get_arg(node, epsilon)));
}

static Value *affine(Builder *b, Value *x, Value *weight, Value *bias) {
    x = weight ? mul(b, x, weight) : x;
    return bias ? add(b, x, bias) : x;
}

static Value *wide_input(Builder *b, const Node *node) {
    Value *x = get_tensor(node, "input");
    check_float(x);
    return widen(b, x);
}

/* Layer norms */

static unsigned normalized_dims(Builder *b, const Node *node) {
    const Value *x = get_tensor(node, "input");
    Shape normalized = get_shape(node, "normalized_shape");
    int first = rank_of(x) - normalized.rank;
    Shape expected = joined_shapes(leading_sizes(x, first), normalized);
    require_shape(b, x, &expected, "`input`");
    return dim_range(first, rank_of(x));
}

/* NULL if it is not given. */
static Value *per_feature(Builder *b, const Node *node, const char *name) {
    Value *x = get_optional_tensor(node, name);
    Shape shape = get_shape(node, "normalized_shape");
    if (x) {
        require_shape(b, x, &shape, name);
    }
    return widen(b, x);
}

Value *expand_native_layer_norm(Builder *b, const Node *node) {
    Moments moments = moments_of(b, wide_input(b, node), normalized_dims(b, node));
    Value *scale = inverse_deviation(b, node, moments.variance);
    Value *weight = per_feature(b, node, "weight");
    Value *bias = per_feature(b, node, "bias");
    give(b, like_self(b, node, affine(b, mul(b, moments.centred, scale), weight, bias)));
    give(b, like_self(b, node, moments.mean));
    give(b, like_self(b, node, scale));
    return NULL;
}

Value *expand_layer_norm(Builder *b, const Node *node) {
    return build_node(b, &op_table[OP_NATIVE_LAYER_NORM], node->args, 5)->results.items[0];
}

Value *expand_rms_norm(Builder *b, const Node *node) {
    Value *x = wide_input(b, node);
    Arg epsilon = has_arg(node, "eps") ? *get_arg(node, "eps")
                                       : ARG(x->dtype == PF_FLOAT64 ? DBL_EPSILON : FLT_EPSILON);
    Value *mean_square = reduce(b, OP_MEAN, square(b, x), normalized_dims(b, node), true);
    Value *scale = CALL(b, OP_RSQRT, add(b, mean_square, epsilon));
    Value *weight = per_feature(b, node, "weight");
    Value *result = like_self(b, node, affine(b, mul(b, x, scale), weight, NULL));
    return node->op->id == OP_RMS_NORM ? result : give_two(b, result, scale);
}

/* Norms with parameters for each channel */

/* Laid along dimension 1 of a tensor of this rank; NULL if it is not given. */
static Value *per_channel(Builder *b, const Node *node, const char *name, int rank) {
    Value *x = get_optional_tensor(node, name);
    if (!x) {
        return NULL;
    }
    require_equal(b, count_of(x), size_at(get_tensor(node, "input"), 1),
                  "the channels of the input and of a parameter");
    return along(b, widen(b, x), 1, rank);
}

static Value *channel_affine(Builder *b, const Node *node, Value *x) {
    Value *weight = per_channel(b, node, "weight", rank_of(x));
    return like_self(b, node, affine(b, x, weight, per_channel(b, node, "bias", rank_of(x))));
}

/* As (batch, groups, channels of a group, positions). */
static Value *in_groups(Builder *b, const Node *node, Value *x) {
    Size groups = get_size(node, "group");
    require(b, size_lt(size_of(0), groups), "the number of groups must be positive");
    return reshape(b, x,
                   SHAPE(get_size(node, "N"), groups, size_div(get_size(node, "C"), groups),
                         get_size(node, "HxW")));
}

/* The groups' moments come from the channels', so that no loop over the whole input has to split
 * its channels into groups: where they lie innermost, that would leave only short vectors. */
Value *expand_native_group_norm(Builder *b, const Node *node) {
    Value *x = wide_input(b, node);
    Value *groups = in_groups(b, node, x);
    Moments channels = moments_of(b, x, dim_range(2, rank_of(x)));
    Shape grouped = leading_sizes(groups, 3);
    Moments moments = moments_of(b, reshape(b, channels.mean, grouped), DIM(2));
    Value *within = reduce(b, OP_MEAN, reshape(b, channels.variance, grouped), DIM(2), true);
    Value *scale = inverse_deviation(b, node, add(b, within, moments.variance));
    Value *gain = reshape(b, expand(b, scale, grouped), channels.mean->shape);
    gain = affine(b, gain, per_channel(b, node, "weight", rank_of(x)), NULL);
    Value *offset = reshape(b, moments.centred, channels.mean->shape);
    offset = affine(b, offset, gain, per_channel(b, node, "bias", rank_of(x)));
    give(b, like_self(b, node, affine(b, channels.centred, gain, offset)));
    give(b, like_self(b, node, reshape(b, moments.mean, leading_sizes(groups, 2))));
    give(b, like_self(b, node, reshape(b, scale, leading_sizes(groups, 2))));
    return NULL;
}

Value *expand_group_norm(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "`input`", 2, MAX_RANK);
    return CALL(b, OP_NATIVE_GROUP_NORM, x, get_arg(node, "weight"), get_arg(node, "bias"),
                size_at(x, 0), size_at(x, 1), shape_product(&x->shape, 2, rank_of(x)),
                get_arg(node, "num_groups"), get_arg(node, "eps"));
}

/* Batch norms. Those that update their statistics in place give only their results here; the
 * functionalize pass turns them into the forms that also give the new statistics. */

typedef struct BatchNorm {
    Value *output, *mean, *scale; /* the last two are empty unless training */
    Value *running_mean, *running_variance;
} BatchNorm;

static BatchNorm with_running_statistics(Builder *b, const Node *node) {
    Value *x = wide_input(b, node);
    check_rank(x, "`input`", 2, MAX_RANK);
    Value *mean = per_channel(b, node, "running_mean", rank_of(x));
    Value *variance = per_channel(b, node, "running_var", rank_of(x));
    CHECK(mean && variance, "running statistics are needed outside training");
    Value *scale = inverse_deviation(b, node, variance);
    scale = affine(b, scale, per_channel(b, node, "weight", rank_of(x)), NULL);
    Value *bias = per_channel(b, node, "bias", rank_of(x));
    Value *shift = bias ? sub(b, bias, mul(b, mean, scale)) : negate(b, mul(b, mean, scale));
    Value *empty = full(b, SHAPE(0), 0, get_self(node)->dtype);
    return (BatchNorm){like_self(b, node, affine(b, x, scale, shift)), empty, copy_of(b, empty),
                       get_tensor(node, "running_mean"), get_tensor(node, "running_var")};
}

/* Moves a running statistic towards its mean over the batch; NULL if there is none. */
static Value *updated(Builder *b, const Node *node, const char *name, Value *observed) {
    Value *running = get_optional_tensor(node, name);
    if (!running) {
        return NULL;
    }
    observed = reshape(b, reduce_dim(b, OP_MEAN, observed, 0, true), running->shape);
    const char *rate = has_param(node, "momentum") ? "momentum" : "exponential_average_factor";
    Value *step = mul(b, sub(b, observed, running), get_arg(node, rate));
    return cast(b, add(b, running, step), running->dtype);
}

static BatchNorm with_own_statistics(Builder *b, const Node *node, unsigned dims) {
    Value *x = wide_input(b, node);
    check_rank(x, "`input`", 2, MAX_RANK);
    Moments moments = moments_of(b, x, dims);
    Value *scale = inverse_deviation(b, node, moments.variance);
    BatchNorm norm = {.output = channel_affine(b, node, mul(b, moments.centred, scale))};
    norm.mean = like_self(b, node, flatten(b, moments.mean, 0, -1));
    norm.scale = like_self(b, node, flatten(b, scale, 0, -1));
    Size count = count_over(x, dims);
    Value *unbiased = divide(b, mul(b, moments.variance, count), size_plus(count, -1));
    norm.running_mean = updated(b, node, "running_mean", moments.mean);
    norm.running_variance = updated(b, node, "running_var", unbiased);
    return norm;
}

static bool is_training(const Node *node) {
    return has_param(node, "training") && get_bool(node, "training");
}

Value *expand_core_batch_norm(Builder *b, const Node *node) {
    BatchNorm norm = is_training(node) ? with_own_statistics(b, node, ~DIM(1))
                                       : with_running_statistics(b, node);
    give(b, norm.output);
    return give_two(b, norm.mean, norm.scale);
}

static const Node *core_batch_norm(Builder *b, const Node *node, bool training) {
    Value *x = get_self(node);
    const Arg *weight = get_arg(node, "weight");
    const Arg *bias = get_arg(node, "bias");
    const Arg *momentum = get_arg(node, "momentum");
    const Arg *epsilon = get_arg(node, "eps");
    if (training) {
        return BUILD(b, OP_BATCH_NORM_NO_STATS, x, weight, bias, true, momentum, epsilon);
    }
    return BUILD(b, OP_BATCH_NORM_NO_TRAINING, x, weight, bias, get_arg(node, "running_mean"),
                 get_arg(node, "running_var"), momentum, epsilon);
}

Value *expand_batch_norm(Builder *b, const Node *node) {
    if (rank_of(get_self(node)) == 1 && size_is(count_of(get_self(node)), 0)) {
        return copy_of(b, get_self(node)); /* eager asks nothing of an empty input */
    }
    return core_batch_norm(b, node, is_training(node))->results.items[0];
}

Value *expand_native_batch_norm(Builder *b, const Node *node) {
    return give_all(b, core_batch_norm(b, node, is_training(node)));
}

static Value *give_statistics(Builder *b, const Node *node, bool training) {
    BatchNorm norm =
        training ? with_own_statistics(b, node, ~DIM(1)) : with_running_statistics(b, node);
    return give_two(b, norm.running_mean, norm.running_variance);
}

Value *expand_functional_batch_norm(Builder *b, const Node *node) {
    give_all(b, core_batch_norm(b, node, is_training(node)));
    return give_statistics(b, node, is_training(node));
}

/* These have a further result, a scratch area for cuDNN. */
Value *expand_batch_norm_with_reserve(Builder *b, const Node *node) {
    give_all(b, core_batch_norm(b, node, node->op->id != OP_BATCH_NORM_NO_UPDATE));
    give(b, full(b, SHAPE(0), 0, PF_UINT8));
    return node->op->id == OP_BATCH_NORM_WITH_UPDATE_FUNCTIONAL ? give_statistics(b, node, true)
                                                                : NULL;
}

Value *expand_instance_norm(Builder *b, const Node *node) {
    if (get_bool(node, "use_input_stats")) {
        return with_own_statistics(b, node, ~dim_range(0, 2)).output;
    }
    return core_batch_norm(b, node, false)->results.items[0];
}

bool updated_statistics(Builder *b, const Node *node, Value **mean, Value **variance) {
    unsigned dims = ~DIM(1);
    switch (node->op->id) {
    case OP_BATCH_NORM:
    case OP_NATIVE_BATCH_NORM:
    case OP_CUDNN_BATCH_NORM:
    case OP_MIOPEN_BATCH_NORM:
        if (!is_training(node)) {
            return false;
        }
        break;
    case OP_BATCH_NORM_LEGIT: /* its schema says that it writes, even where it does not */
        if (!is_training(node)) {
            *mean = *variance = NULL;
            return true;
        }
        break;
    case OP_BATCH_NORM_WITH_UPDATE: break;
    case OP_INSTANCE_NORM:
        if (!get_bool(node, "use_input_stats")) {
            return false;
        }
        dims = ~dim_range(0, 2);
        break;
    default: return false;
    }
    BatchNorm norm = with_own_statistics(b, node, dims);
    *mean = norm.running_mean;
    *variance = norm.running_variance;
    return true;
}

/* Gradients */

/* Of the input, given that of the normalised values. */
static Value *gradient_through_norm(Builder *b, Value *gradient, Value *normalised, Value *scale,
                                    unsigned dims) {
    Value *mean = reduce(b, OP_MEAN, gradient, dims, true);
    Value *alignment = reduce(b, OP_MEAN, mul(b, gradient, normalised), dims, true);
    return mul(b, sub(b, sub(b, gradient, mean), mul(b, normalised, alignment)), scale);
}

static Value *give_affine_gradients(Builder *b, const Node *node, Value *normalised,
                                    unsigned dims) {
    Value *gradient = wide_self(b, node);
    /* Under autocast, the weights are wider than the input. */
    const Value *weight = get_optional_tensor(node, "weight");
    const DType dtype = (weight ? weight : get_self(node))->dtype;
    give(b, cast(b, reduce(b, OP_SUM, mul(b, gradient, normalised), dims, false), dtype));
    give(b, cast(b, reduce(b, OP_SUM, gradient, dims, false), dtype));
    return NULL;
}

static Value *saved(Builder *b, const Node *node, const char *name, Shape shape) {
    return reshape(b, widen(b, get_tensor(node, name)), shape);
}

Value *expand_layer_norm_backward(Builder *b, const Node *node) {
    Value *x = wide_input(b, node);
    unsigned dims = normalized_dims(b, node);
    Shape shape = x->shape;
    for (int d = 0; d < shape.rank; d++) {
        shape.dims[d] = dims & DIM(d) ? size_of(1) : shape.dims[d];
    }
    Value *scale = saved(b, node, "rstd", shape);
    Value *normalised = mul(b, sub(b, x, saved(b, node, "mean", shape)), scale);
    Value *gradient = affine(b, wide_self(b, node), per_feature(b, node, "weight"), NULL);
    give(b, like_self(b, node, gradient_through_norm(b, gradient, normalised, scale, dims)));
    return give_affine_gradients(b, node, normalised, ~dims);
}

Value *expand_group_norm_backward(Builder *b, const Node *node) {
    Value *x = wide_input(b, node);
    Value *groups = in_groups(b, node, x);
    Shape shape = joined_shapes(leading_sizes(groups, 2), SHAPE(1, 1));
    Value *scale = saved(b, node, "rstd", shape);
    Value *normalised = mul(b, sub(b, groups, saved(b, node, "mean", shape)), scale);
    Value *weight = per_channel(b, node, "weight", rank_of(x));
    Value *gradient = in_groups(b, node, affine(b, wide_self(b, node), weight, NULL));
    gradient = gradient_through_norm(b, gradient, normalised, scale, dim_range(2, 4));
    give(b, like_self(b, node, reshape(b, gradient, x->shape)));
    return give_affine_gradients(b, node, reshape(b, normalised, x->shape), ~DIM(1));
}
