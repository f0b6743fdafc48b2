#include "ops/indexing.h"

enum { REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM };

static int64_t reduction_of(const Node *node) {
    int64_t reduction = get_int(node, "reduction");
    CHECK(reduction >= REDUCE_NONE && reduction <= REDUCE_SUM, "the reduction must be 0, 1 or 2");
    return reduction;
}

static Value *reduced(Builder *b, const Node *node, Value *losses, DType dtype) {
    if (reduction_of(node) != REDUCE_NONE) {
        losses = reduce_all(b, reduction_of(node) == REDUCE_MEAN ? OP_MEAN : OP_SUM, losses);
    }
    return cast(b, losses, dtype);
}

/* Reduces to the dtype of the first two arguments together. */
static Value *finished(Builder *b, const Node *node, Value *losses) {
    return reduced(b, node, losses, floating_dtype(promoted(node->args[0], node->args[1])));
}

/* Integers stay, and wrap around as they do in eager. */
static Value *wide(Builder *b, const Node *node, const char *name) {
    Value *x = get_tensor(node, name);
    return cast(b, x, dtype_compute(x->dtype));
}

static Value *error_of(Builder *b, const Node *node) {
    Value *x = wide(b, node, "self");
    return sub(b, x, wide(b, node, "target"));
}

static Value *times_weight(Builder *b, const Node *node, Value *losses) {
    return has_arg(node, "weight") ? mul(b, losses, wide(b, node, "weight")) : losses;
}

Value *expand_mse_loss(Builder *b, const Node *node) {
    return finished(b, node, square(b, error_of(b, node)));
}

Value *expand_l1_loss(Builder *b, const Node *node) {
    return reduced(b, node, absolute(b, error_of(b, node)), promoted(node->args[0], node->args[1]));
}

Value *expand_smooth_l1_loss(Builder *b, const Node *node) {
    double beta = get_float(node, "beta");
    CHECK(beta >= 0, "beta must not be negative");
    Value *error = absolute(b, error_of(b, node));
    Value *small = divide(b, square(b, error), 2 * beta), *large = sub(b, error, beta / 2);
    return finished(b, node, where(b, lt(b, error, beta), small, large));
}

Value *expand_huber_loss(Builder *b, const Node *node) {
    double delta = get_float(node, "delta");
    CHECK(delta > 0, "delta must be positive");
    Value *error = absolute(b, error_of(b, node));
    Value *small = mul(b, square(b, error), 0.5), *large = mul(b, sub(b, error, delta / 2), delta);
    return finished(b, node, where(b, lt(b, error, delta), small, large));
}

Value *expand_binary_cross_entropy(Builder *b, const Node *node) {
    Value *x = wide_self(b, node), *target = wide(b, node, "target");
    assert_all(b, both(b, ge(b, minimum(b, x, target), 0), le(b, maximum(b, x, target), 1)),
               "the input and the target must lie between 0 and 1");
    Value *log_yes = maximum(b, CALL(b, OP_LOG, x), -100);
    Value *log_no = maximum(b, CALL(b, OP_LOG1P, negate(b, x)), -100);
    Value *losses = sub(b, mul(b, sub(b, target, 1), log_no), mul(b, target, log_yes));
    return finished(b, node, times_weight(b, node, losses));
}

Value *expand_binary_cross_entropy_with_logits(Builder *b, const Node *node) {
    Value *x = wide_self(b, node), *target = wide(b, node, "target");
    Value *log_yes = CALL(b, OP_LOG_SIGMOID, x);
    if (has_arg(node, "pos_weight")) {
        log_yes =
            mul(b, log_yes, add(b, mul(b, sub(b, wide(b, node, "pos_weight"), 1), target), 1));
    }
    Value *losses = sub(b, mul(b, sub(b, 1, target), x), log_yes);
    return reduced(b, node, times_weight(b, node, losses),
                   floating_dtype(get_tensor(node, "target")->dtype));
}

Value *expand_kl_div(Builder *b, const Node *node) {
    Value *x = wide_self(b, node), *target = wide(b, node, "target");
    if (get_bool(node, "log_target")) {
        return finished(b, node, mul(b, CALL(b, OP_EXP, target), sub(b, target, x)));
    }
    Value *own = where(b, eq(b, target, 0), 0, mul(b, target, CALL(b, OP_LOG, target)));
    return finished(b, node, sub(b, own, mul(b, target, x)));
}

Value *expand_poisson_nll_loss(Builder *b, const Node *node) {
    Value *x = wide(b, node, "input"), *target = wide(b, node, "target");
    bool logarithmic = get_bool(node, "log_input");
    Value *rate = logarithmic ? CALL(b, OP_EXP, x) : x;
    Value *log_rate = logarithmic ? x : CALL(b, OP_LOG, add(b, x, get_arg(node, "eps")));
    Value *losses = sub(b, rate, mul(b, target, log_rate));
    if (get_bool(node, "full")) {
        Value *stirling = sub(b, mul(b, target, CALL(b, OP_LOG, target)), target);
        stirling = add(b, stirling, mul(b, CALL(b, OP_LOG, mul(b, target, 2 * M_PI)), 0.5));
        losses = add(b, losses, where(b, le(b, target, 1), 0, stirling));
    }
    return finished(b, node, losses);
}

Value *expand_soft_margin_loss(Builder *b, const Node *node) {
    Value *x = negate(b, wide_self(b, node));
    Value *losses = CALL(b, OP_LOG1P, CALL(b, OP_EXP, mul(b, x, wide(b, node, "target"))));
    return reduced(b, node, losses, floating_dtype(get_self(node)->dtype));
}

Value *expand_hinge_embedding_loss(Builder *b, const Node *node) {
    Value *x = wide_self(b, node), *target = get_tensor(node, "target");
    Value *apart = where(b, ne(b, target, 1), maximum(b, sub(b, get_arg(node, "margin"), x), 0), 0);
    Value *losses = add(b, apart, where(b, ne(b, target, -1), x, 0));
    return reduced(b, node, losses, floating_dtype(get_self(node)->dtype));
}

static DType dtype_of_three(const Node *node) {
    return floating_dtype(
        result_dtype((const Arg *[]){node->args, node->args + 1, node->args + 2}, 3));
}

Value *expand_margin_ranking_loss(Builder *b, const Node *node) {
    Value *x = wide(b, node, "input2"), *lag = sub(b, x, wide(b, node, "input1"));
    Value *losses = add(b, mul(b, lag, wide(b, node, "target")), get_arg(node, "margin"));
    return reduced(b, node, maximum(b, losses, 0), dtype_of_three(node));
}

Value *expand_cosine_embedding_loss(Builder *b, const Node *node) {
    Value *x = wide(b, node, "input1"), *y = wide(b, node, "input2"),
          *target = get_tensor(node, "target");
    check_rank(target, "the target", 0, 1);
    check_rank(x, "input1", rank_of(target) + 1, rank_of(target) + 1);
    check_rank(y, "input2", rank_of(x), rank_of(x));
    Value *scale = add(b, reduce_dim(b, OP_SUM, square(b, x), -1, false), 1e-12);
    scale = mul(b, scale, add(b, reduce_dim(b, OP_SUM, square(b, y), -1, false), 1e-12));
    Value *cosine =
        divide(b, reduce_dim(b, OP_SUM, mul(b, x, y), -1, false), CALL(b, OP_SQRT, scale));
    Value *apart = maximum(b, sub(b, cosine, get_arg(node, "margin")), 0);
    apart = where(b, eq(b, target, -1), apart, 0);
    return finished(b, node, where(b, eq(b, target, 1), sub(b, 1, cosine), apart));
}

static Value *distance(Builder *b, const Node *node, const char *from, const char *to) {
    Value *x = wide(b, node, from);
    return CALL(b, OP_PAIRWISE_DISTANCE, x, wide(b, node, to), get_arg(node, "p"),
                get_arg(node, "eps"));
}

Value *expand_triplet_margin_loss(Builder *b, const Node *node) {
    Value *far = distance(b, node, "anchor", "negative");
    if (get_bool(node, "swap")) {
        far = minimum(b, far, distance(b, node, "positive", "negative"));
    }
    Value *near = add(b, distance(b, node, "anchor", "positive"), get_arg(node, "margin"));
    return reduced(b, node, maximum(b, sub(b, near, far), 0), dtype_of_three(node));
}

/* Classes lie along dimension 1, or along the only one. */

static int class_dim(const Value *scores) {
    check_float(scores);
    check_rank(scores, "the input", 1, MAX_RANK);
    return rank_of(scores) > 1;
}

static Value *class_weights(Builder *b, const Node *node, const Value *scores) {
    Value *weights = widen(b, get_optional_tensor(node, "weight"));
    Shape shape = SHAPE(size_at(scores, class_dim(scores)));
    if (weights) {
        require_shape(b, weights, &shape, "the weight");
    }
    return weights;
}

/* Sums over the classes, with their weights. */
static Value *sum_classes(Builder *b, const Node *node, Value *scores) {
    Value *weights = class_weights(b, node, scores);
    int dim = class_dim(scores);
    if (weights) {
        scores = mul(b, scores, along(b, weights, dim, rank_of(scores)));
    }
    return reduce_dim(b, OP_SUM, scores, dim, false);
}

/* Each sample's loss and weight; both are 0 for one that is ignored. */
typedef struct Samples {
    Value *losses, *weights, *counted;
} Samples;

static Samples negative_log_likelihoods(Builder *b, const Node *node, Value *scores) {
    int dim = class_dim(scores);
    Value *target = get_tensor(node, "target"), *by_class = class_weights(b, node, scores);
    CHECK(target->dtype == PF_INT64 || target->dtype == PF_UINT8,
          "the target must be int64 or uint8");
    Shape shape = scores->shape;
    shape_remove(&shape, dim);
    target = cast(b, shape.rank ? target : reshape(b, target, shape), PF_INT64);
    require_shape(b, target, &shape, "the target");
    Value *counted = ne(b, target, get_size(node, "ignore_index"));
    target = where(b, counted, target, 0);
    Value *chosen = squeeze(b, CALL(b, OP_GATHER, scores, dim, unsqueeze(b, target, dim)), dim);
    Value *weights = by_class ? where(b, counted, select_along(b, by_class, 0, target), 0)
                              : cast(b, counted, scores->dtype);
    return (Samples){where(b, counted, mul(b, negate(b, chosen), weights), 0), weights, counted};
}

/* The mean is by weight. */
static Value *reduce_samples(Builder *b, const Node *node, Samples samples) {
    Value *result = samples.losses;
    if (reduction_of(node) != REDUCE_NONE) {
        result = reduce_all(b, OP_SUM, result);
    }
    if (reduction_of(node) == REDUCE_MEAN) {
        result = divide(b, result, reduce_all(b, OP_SUM, samples.weights));
    }
    return like_self(b, node, result);
}

Value *expand_nll_loss(Builder *b, const Node *node) {
    return reduce_samples(b, node, negative_log_likelihoods(b, node, wide_self(b, node)));
}

Value *expand_nll_loss_forward(Builder *b, const Node *node) {
    Samples samples = negative_log_likelihoods(b, node, wide_self(b, node));
    give(b, reduce_samples(b, node, samples));
    if (reduction_of(node) == REDUCE_NONE && rank_of(samples.losses) > 0) {
        return as_tensor(b, 0, get_self(node)->dtype);
    }
    return like_self(b, node, reduce_all(b, OP_SUM, samples.weights));
}

Value *expand_cross_entropy(Builder *b, const Node *node) {
    int dim = class_dim(get_self(node));
    Value *scores = CALL(b, OP_LOG_SOFTMAX, wide_self(b, node), dim);
    Value *target = get_tensor(node, "target");
    double smoothing = get_float(node, "label_smoothing");
    CHECK(smoothing <= 1, "label_smoothing must be at most 1");
    Value *share = smoothing > 0
                       ? divide(b, as_tensor(b, smoothing, scores->dtype), size_at(scores, dim))
                       : NULL;
    if (dtype_is_float(target->dtype)) {
        require_shape(b, target, &scores->shape, "a target of probabilities");
        target = widen(b, target);
        target = share ? add(b, mul(b, target, 1 - smoothing), share) : target;
        return finished(b, node, negate(b, sum_classes(b, node, mul(b, scores, target))));
    }
    Samples samples = negative_log_likelihoods(b, node, scores);
    if (share) {
        Value *even = where(b, samples.counted, mul(b, sum_classes(b, node, scores), share), 0);
        samples.losses = sub(b, mul(b, samples.losses, 1 - smoothing), even);
    }
    return reduce_samples(b, node, samples);
}

static Value *as_rows(Builder *b, Value *x) {
    check_rank(x, "the input", 0, 2);
    return to_rank(b, x, 2);
}

Value *expand_multi_margin_loss(Builder *b, const Node *node) {
    Value *x = as_rows(b, wide_self(b, node)), *given = get_tensor(node, "target");
    Value *target = reshape(b, given, SHAPE(size_at(x, 0), 1)),
          *weights = class_weights(b, node, x);
    double p = get_float(node, "p");
    CHECK(p == 1 || p == 2, "p must be 1 or 2");
    Value *terms = add(b, sub(b, get_arg(node, "margin"), CALL(b, OP_GATHER, x, 1, target)), x);
    terms = where(b, both(b, gt(b, terms, 0), ne(b, iota(b, size_at(x, 1)), target)), terms, 0);
    terms = p == 2 ? square(b, terms) : terms;
    terms = weights ? mul(b, terms, select_along(b, weights, 0, target)) : terms;
    Value *losses = reshape(b, reduce_dim(b, OP_MEAN, terms, 1, false), given->shape);
    return reduced(b, node, losses, get_self(node)->dtype);
}

/* A sample's labels are the entries of its target that come before the first negative one. */
Value *expand_multilabel_margin_loss_forward(Builder *b, const Node *node) {
    Value *x = as_rows(b, wide_self(b, node)), *given = get_tensor(node, "target");
    Value *target = reshape(b, given, x->shape);
    Value *listed = eq(b, CALL(b, OP_CUMSUM, lt(b, target, 0), 1), 0);
    target = where(b, listed, target, 0);
    Value *mentions =
        CALL(b, OP_SCATTER_ADD, full_like(b, target, 0), 1, target, cast(b, listed, target->dtype));
    Value *margins = unsqueeze(b, sub(b, 1, CALL(b, OP_GATHER, x, 1, target)), 2);
    Value *terms = add(b, margins, unsqueeze(b, x, 1));
    Value *pairs = both(b, unsqueeze(b, listed, 2), unsqueeze(b, eq(b, mentions, 0), 1));
    terms = where(b, both(b, pairs, gt(b, terms, 0)), terms, 0);
    Value *losses = divide(b, reduce(b, OP_SUM, terms, DIM(1) | DIM(2), false), size_at(x, 1));
    losses = rank_of(get_self(node)) == 2 ? losses : squeeze(b, losses, 0);
    give(b, reduced(b, node, losses, get_self(node)->dtype));
    return like_self(b, node, reshape(b, gt(b, mentions, 0), given->shape));
}

Value *expand_multilabel_margin_loss(Builder *b, const Node *node) {
    return CALL(b, OP_MULTILABEL_MARGIN_LOSS_FORWARD, node->args[0], node->args[1], node->args[2]);
}
