#include "ops/geometry.h"
#include "ops/helpers.h"

static Value *query_of(const Node *node) {
    return get_tensor(node, "query");
}

bool attention_groups_heads(const Node *node) {
    if (has_param(node, "enable_gqa")) {
        return get_bool(node, "enable_gqa");
    }
    const Value *query = query_of(node), *key = get_tensor(node, "key");
    return rank_of(query) == 4 && rank_of(key) == 4 &&
           !size_same(size_at(query, 1), size_at(key, 1));
}

/* The dimensions before the last two, with grouped heads counted as the query's. */
static Shape batch_shape(Builder *b, const Node *node, const char *name) {
    const Value *x = get_tensor(node, name);
    const Value *query = query_of(node);
    check_rank(x, name, 2, MAX_RANK);
    check_same_dtype(query, x);
    Shape shape = leading_sizes(x, rank_of(x) - 2);
    if (!attention_groups_heads(node)) {
        return shape;
    }
    Size heads = size_at(query, -3);
    require(b, size_eq(size_mod(heads, size_at(x, -3)), size_of(0)),
            "the heads of `%s` must divide those of `query`", name);
    return with_size(shape, -1, heads);
}

static Shape attended_shape(Builder *b, const Node *node) {
    const Value *query = query_of(node);
    const Value *key = get_tensor(node, "key");
    const Value *value = get_tensor(node, "value");
    const Value *mask = get_optional_tensor(node, "attn_mask");
    check_float(query);
    Shape batch = batch_shape(b, node, "query");
    Shape keys = batch_shape(b, node, "key");
    Shape values = batch_shape(b, node, "value");
    require_equal(b, size_at(query, -1), size_at(key, -1), "the widths of `query` and `key`");
    require_equal(b, size_at(key, -2), size_at(value, -2), "the lengths of `key` and `value`");
    batch = broadcast_shapes(b, &batch, &keys);
    if (mask) {
        CHECK(mask->dtype == PF_BOOL || mask->dtype == PF_FLOAT32 || mask->dtype == query->dtype,
              "`attn_mask` must be bool, float32 or of the query's dtype");
        Shape scores = joined_shapes(batch, SHAPE(size_at(query, -2), size_at(key, -2)));
        require_expandable(b, &mask->shape, &scores);
    }
    Shape shape = joined_shapes(broadcast_shapes(b, &batch, &values),
                                SHAPE(size_at(query, -2), size_at(value, -1)));
    require_sizes(b, &shape);
    return shape;
}

Value *infer_attention(Builder *b, const Node *node) {
    const Shape shape = attended_shape(b, node);
    return typed(b, query_of(node)->dtype, &shape);
}

Value *infer_flash_attention(Builder *b, const Node *node) {
    check_rank(query_of(node), "`query`", 4, 4);
    Value *result = infer_attention(b, node);
    const Shape rows = leading_sizes(result, 3);
    return give_two(b, result, typed(b, dtype_compute(result->dtype), &rows));
}

static const char *const differentiated[] = {"query", "key", "value"};

Value *infer_attention_backward(Builder *b, const Node *node) {
    if (!is_literal(get_arg(node, "dropout_p"), 0)) {
        fail(PF_UNSUPPORTED, "the gradient of fused attention with dropout is not supported");
    }
    const Value *query = query_of(node), *totals = get_tensor(node, "logsumexp");
    for (int i = 0; i < COUNT_OF(differentiated); i++) {
        const Value *x = get_tensor(node, differentiated[i]);
        check_rank(x, differentiated[i], 4, 4);
        require_equal(b, size_at(x, 0), size_at(query, 0), "the batches of attention's operands");
        give(b, typed(b, x->dtype, &x->shape));
    }
    require_equal(b, size_at(get_tensor(node, "key"), 1), size_at(get_tensor(node, "value"), 1),
                  "the heads of `key` and `value`");
    Shape shape = attended_shape(b, node);
    require_shape(b, get_self(node), &shape, "`grad_out`");
    require_shape(b, get_tensor(node, "out"), &shape, "`out`");
    check_same_dtype(query, get_self(node));
    check_same_dtype(query, get_tensor(node, "out"));
    shape.rank--;
    require_shape(b, totals, &shape, "`logsumexp`");
    CHECK(totals->dtype == dtype_compute(query->dtype),
          "`logsumexp` must be float32, or float64 if the query is");
    return NULL;
}

/* Whether `x` has a batch entry for each of the query's, or for each group of its heads. */
static bool follows_query(const Node *node, const Value *x) {
    const Value *query = get_self(node);
    if (rank_of(x) != rank_of(query)) {
        return false;
    }
    int end = rank_of(x) - (attention_groups_heads(node) ? 3 : 2);
    for (int d = 0; d < end; d++) {
        if (size_is(x->shape.dims[d], 1) != size_is(query->shape.dims[d], 1)) {
            return false;
        }
    }
    return true;
}

bool attention_is_plain(const Node *node) {
    return rank_of(get_self(node)) >= 3 && is_literal(get_arg(node, "dropout_p"), 0) &&
           get_arg(node, "scale")->kind != ARG_VALUE &&
           follows_query(node, get_tensor(node, "key")) &&
           follows_query(node, get_tensor(node, "value"));
}

static Value *wide_with_all_heads(Builder *b, const Node *node, const char *name) {
    Value *x = widen(b, get_tensor(node, name));
    if (!attention_groups_heads(node)) {
        return x;
    }
    Size group = size_div(size_at(query_of(node), -3), size_at(x, -3));
    return size_is(group, 1) ? x : CALL(b, OP_REPEAT_INTERLEAVE_INT, x, group, -3);
}

static Value *times_scale(Builder *b, const Node *node, Value *x) {
    const Size width = size_at(query_of(node), -1);
    if (has_arg(node, "scale")) {
        return mul(b, x, get_arg(node, "scale"));
    }
    if (size_is_constant(width)) {
        return mul(b, x, width.constant ? 1 / sqrt((double)width.constant) : 1.0);
    }
    return divide(b, x, CALL(b, OP_SQRT, as_tensor(b, width, x->dtype)));
}

/* Scaled and masked, ready for the softmax. */
static Value *attention_scores(Builder *b, const Node *node) {
    Value *query = widen(b, query_of(node));
    Value *key = wide_with_all_heads(b, node, "key");
    Value *scores = times_scale(b, node, matmul(b, query, transpose(b, key, -1, -2)));
    if (get_bool(node, "is_causal")) {
        Value *rows = iota_along(b, size_at(scores, -2), 0, 2);
        scores = where(b, le(b, iota(b, size_at(scores, -1)), rows), scores, -HUGE_VAL);
    }
    Value *mask = get_optional_tensor(node, "attn_mask");
    if (!mask) {
        return scores;
    }
    return mask->dtype == PF_BOOL ? where(b, mask, scores, -HUGE_VAL)
                                  : add(b, scores, cast(b, mask, scores->dtype));
}

static Value *attention_weights(Builder *b, const Node *node) {
    Value *weights = CALL(b, OP_SAFE_SOFTMAX, attention_scores(b, node), -1);
    const Arg *dropout = get_arg(node, "dropout_p");
    return is_literal(dropout, 0) ? weights : CALL(b, OP_DROPOUT, weights, dropout, true);
}

static Value *weighted_values(Builder *b, const Node *node, Value *weights) {
    return like_self(b, node, matmul(b, weights, wide_with_all_heads(b, node, "value")));
}

Value *expand_attention(Builder *b, const Node *node) {
    return weighted_values(b, node, attention_weights(b, node));
}

Value *expand_attention_math(Builder *b, const Node *node) {
    if (has_arg(node, "dropout_mask")) {
        fail(PF_UNSUPPORTED, "`dropout_mask` is not supported");
    }
    Value *weights = attention_weights(b, node);
    Value *result = weighted_values(b, node, weights);
    return give_two(b, result, like_self(b, node, weights));
}

Value *expand_flash_attention(Builder *b, const Node *node) {
    Value *query = get_self(node);
    Value *key = get_tensor(node, "key");
    check_rank(query, "`query`", 4, 4);
    Value *result =
        CALL(b, OP_ATTENTION, query, key, get_arg(node, "value"), get_arg(node, "attn_mask"),
             get_arg(node, "dropout_p"), get_arg(node, "is_causal"), get_arg(node, "scale"),
             attention_groups_heads(node));
    Value *total = CALL(b, OP_LOGSUMEXP, attention_scores(b, node), INTS(-1));
    return give_two(b, result, where(b, eq(b, total, -HUGE_VAL), 0, total));
}

/* A key's or value's gradient, from a factor for each score and rows that go with the queries. */
static Value *sum_over_queries(Builder *b, const Node *node, Value *factors, Value *rows) {
    Value *sums = matmul(b, transpose(b, factors, -1, -2), rows);
    if (attention_groups_heads(node)) {
        const Size heads = size_at(get_tensor(node, "key"), 1);
        sums = unflatten(b, sums, 1, SHAPE(heads, size_div(size_at(sums, 1), heads)));
        sums = reduce_dim(b, OP_SUM, sums, 2, false);
    }
    return like_self(b, node, sums);
}

Value *expand_attention_backward(Builder *b, const Node *node) {
    Value *incoming = wide_self(b, node), *totals = unsqueeze(b, get_tensor(node, "logsumexp"), -1);
    Value *weights = CALL(b, OP_EXP, sub(b, attention_scores(b, node), totals));
    Value *values = transpose(b, wide_with_all_heads(b, node, "value"), -1, -2);
    Value *mean = reduce_dim(b, OP_SUM, mul(b, incoming, get_tensor(node, "out")), -1, true);
    Value *of_scores =
        times_scale(b, node, mul(b, weights, sub(b, matmul(b, incoming, values), mean)));
    give(b, like_self(b, node, matmul(b, of_scores, wide_with_all_heads(b, node, "key"))));
    give(b, sum_over_queries(b, node, of_scores, widen(b, query_of(node))));
    give(b, sum_over_queries(b, node, weights, incoming));
    return NULL;
}

/* A third of the packed projection, as (batch, heads, length, width). */
static Value *project_heads(Builder *b, const Node *node, Value *x, int third) {
    Size width = get_size(node, "embed_dim");
    Size start = size_times(width, third);
    check_rank(x, "a sequence", 3, 3);
    Value *weight = narrow(b, get_tensor(node, "qkv_weight"), 0, start, width);
    Value *bias = narrow(b, get_tensor(node, "qkv_bias"), 0, start, width);
    Size heads = get_size(node, has_param(node, "num_head") ? "num_head" : "num_heads");
    return transpose(b, unflatten(b, CALL(b, OP_LINEAR, x, weight, bias), 2, SHAPE(heads, -1)), 1,
                     2);
}

/* These operators' masks are true where attention is barred; ours are the opposite. */
static Value *allowed_pairs(Builder *b, const Node *node) {
    Value *mask = get_optional_tensor(node, "mask");
    if (!mask) {
        return NULL;
    }
    if (has_arg(node, "mask_type") && get_int(node, "mask_type") == 1 && rank_of(mask) == 2) {
        mask = reshape(b, mask, SHAPE(size_at(mask, 0), 1, 1, size_at(mask, 1)));
    }
    return CALL(b, OP_LOGICAL_NOT, mask);
}

static Value *join_heads(Builder *b, const Node *node, Value *heads) {
    return CALL(b, OP_LINEAR, flatten(b, transpose(b, heads, 1, 2), 2, 3),
                get_arg(node, "proj_weight"), get_arg(node, "proj_bias"));
}

Value *expand_multi_head_attention(Builder *b, const Node *node) {
    Value *query = project_heads(b, node, get_self(node), 0);
    Value *key = project_heads(b, node, get_tensor(node, "key"), 1);
    Value *value = project_heads(b, node, get_tensor(node, "value"), 2);
    Value *mask = allowed_pairs(b, node);
    if (!get_bool(node, "need_weights")) {
        Value *result = join_heads(b, node, CALL(b, OP_ATTENTION, query, key, value, mask));
        return give_two(b, result, full(b, SHAPE(0), 0, result->dtype));
    }
    const Node *attention = BUILD(b, OP_ATTENTION_MATH, query, key, value, mask);
    Value *weights = attention->results.items[1];
    if (get_bool(node, "average_attn_weights")) {
        weights = reduce_dim(b, OP_MEAN, weights, 1, false);
    }
    return give_two(b, join_heads(b, node, attention->results.items[0]), weights);
}

static Value *encoder_attention(Builder *b, const Node *node, Value *x) {
    Value *query = project_heads(b, node, x, 0);
    Value *key = project_heads(b, node, x, 1);
    Value *value = project_heads(b, node, x, 2);
    return join_heads(b, node, CALL(b, OP_ATTENTION, query, key, value, allowed_pairs(b, node)));
}

static Value *encoder_feed_forward(Builder *b, const Node *node, Value *x) {
    x = CALL(b, OP_LINEAR, x, get_arg(node, "ffn_weight_1"), get_arg(node, "ffn_bias_1"));
    x = CALL(b, get_bool(node, "use_gelu") ? OP_GELU : OP_RELU, x);
    return CALL(b, OP_LINEAR, x, get_arg(node, "ffn_weight_2"), get_arg(node, "ffn_bias_2"));
}

static Value *residual_block(Builder *b, const Node *node, Value *x,
                             Value *(*block)(Builder *, const Node *, Value *), const char *weight,
                             const char *bias) {
    bool norm_first = get_bool(node, "norm_first");
    Value *normed = CALL(b, OP_LAYER_NORM, norm_first ? x : add(b, x, block(b, node, x)),
                         INTS(get_size(node, "embed_dim")), get_arg(node, weight),
                         get_arg(node, bias), get_arg(node, "eps"));
    return norm_first ? add(b, x, block(b, node, normed)) : normed;
}

Value *expand_encoder_layer(Builder *b, const Node *node) {
    Value *x = get_self(node);
    x = residual_block(b, node, x, encoder_attention, "norm_weight_1", "norm_bias_1");
    return residual_block(b, node, x, encoder_feed_forward, "norm_weight_2", "norm_bias_2");
}
