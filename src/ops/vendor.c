/* Operators that PyTorch picks on a GPU, and that stay in an archive once it is decomposed. Results
 * that serve only their backward pass, such as random seeds and scratch memory, are left out. */
#include "ops/helpers.h"

/* As in PyTorch's CausalVariant. They differ where there are more keys than queries, or fewer. */
typedef enum CausalCorner { NOT_CAUSAL, FROM_FIRST_KEY, FROM_LAST_KEY } CausalCorner;

typedef struct FusedAttention {
    Value *query, *key, *value; /* batch, heads, length, width */
    Value *bias;
    CausalCorner corner;
} FusedAttention;

static FusedAttention operands_of(const Node *node, const char *bias, CausalCorner corner) {
    const FusedAttention a = {get_self(node), get_tensor(node, "key"), get_tensor(node, "value"),
                              bias ? get_optional_tensor(node, bias) : NULL, corner};
    check_rank(a.query, "`query`", 4, 4);
    check_rank(a.key, "`key`", 4, 4);
    check_rank(a.value, "`value`", 4, 4);
    return a;
}

/* Gives the output and the logarithms of the softmax's totals, as the CPU's operator does. */
static Values attend(Builder *b, const Node *node, FusedAttention a) {
    const Size queries = size_at(a.query, 2), keys = size_at(a.key, 2);
    const bool from_first =
        a.corner == FROM_FIRST_KEY || (a.corner == FROM_LAST_KEY && size_same(queries, keys));
    Value *mask = a.bias;
    if (a.corner != NOT_CAUSAL && (mask || !from_first)) {
        Value *last = iota_along(b, queries, 0, 2);
        Value *seen =
            le(b, iota(b, keys), from_first ? last : add(b, last, size_sub(keys, queries)));
        mask = mask ? where(b, seen, mask, -HUGE_VAL) : seen;
    }
    return BUILD(b, OP_FLASH_ATTENTION, a.query, a.key, a.value, get_arg(node, "dropout_p"),
                 from_first && !mask, mask, get_arg(node, "scale"))
        ->results;
}

/* CUDA pads the totals to a multiple of 32, and ROCm does not. */
static Value *totals_if_asked(Builder *b, const Node *node, Value *totals) {
    return get_bool(node, "compute_log_sumexp")
               ? totals
               : full(b, with_size(totals->shape, 2, size_of(0)), 0, totals->dtype);
}

Value *expand_efficient_attention(Builder *b, const Node *node) {
    const CausalCorner corner = get_bool(node, "is_causal") ? FROM_FIRST_KEY : NOT_CAUSAL;
    const Values results = attend(b, node, operands_of(node, "attn_bias", corner));
    return give_two(b, results.items[0], totals_if_asked(b, node, results.items[1]));
}

Value *expand_cudnn_attention(Builder *b, const Node *node) {
    const CausalCorner corner = get_bool(node, "is_causal") ? FROM_FIRST_KEY : NOT_CAUSAL;
    const Values results = attend(b, node, operands_of(node, "attn_bias", corner));
    return give_two(b, results.items[0], unsqueeze(b, results.items[1], 3));
}

Value *expand_gpu_flash_attention(Builder *b, const Node *node) {
    const CausalCorner corner = get_bool(node, "is_causal") ? FROM_LAST_KEY : NOT_CAUSAL;
    const Values results = attend(b, node, operands_of(node, NULL, corner));
    return give_two(b, results.items[0], results.items[1]);
}

/* For tensors that have their length before their heads. */
static Values attend_lengths_first(Builder *b, const Node *node, FusedAttention a) {
    a.query = transpose(b, a.query, 1, 2);
    a.key = transpose(b, a.key, 1, 2);
    a.value = transpose(b, a.value, 1, 2);
    const Values results = attend(b, node, a);
    give(b, transpose(b, results.items[0], 1, 2));
    return results;
}

static void refuse_arguments(const Node *node, const char *const *names) {
    for (; *names; names++) {
        if (has_arg(node, *names)) {
            fail(PF_UNSUPPORTED, "`%s` is not supported", *names);
        }
    }
}

Value *expand_efficient_attention_forward(Builder *b, const Node *node) {
    refuse_arguments(
        node, (const char *[]){"cu_seqlens_q", "cu_seqlens_k", "seqlen_k", "window_size", NULL});
    const int64_t corner = get_int(node, "custom_mask_type");
    CHECK(corner >= NOT_CAUSAL && corner <= FROM_LAST_KEY, "`custom_mask_type` must be 0, 1 or 2");
    const Values results =
        attend_lengths_first(b, node, operands_of(node, "bias", (CausalCorner)corner));
    give(b, totals_if_asked(b, node, results.items[1]));
    return NULL;
}

Value *expand_flash_attention_forward(Builder *b, const Node *node) {
    refuse_arguments(node, (const char *[]){"cum_seq_q", "cum_seq_k", "seqused_k", "alibi_slopes",
                                            "block_table", NULL});
    static const char *const windows[] = {"window_size_left", "window_size_right"};
    for (int i = 0; i < COUNT_OF(windows); i++) {
        /* -1 means no window. */
        if (has_arg(node, windows[i]) && !size_is(get_size(node, windows[i]), -1)) {
            fail(PF_UNSUPPORTED, "`%s` is not supported", windows[i]);
        }
    }
    const CausalCorner corner = get_bool(node, "is_causal") ? FROM_LAST_KEY : NOT_CAUSAL;
    give(b, attend_lengths_first(b, node, operands_of(node, NULL, corner)).items[1]);
    return NULL;
}

/* For its writes to the running statistics, see updated_statistics. */
Value *expand_vendor_batch_norm(Builder *b, const Node *node) {
    const bool training = get_bool(node, "training");
    return CALL(b, OP_BATCH_NORM, get_self(node), get_arg(node, "weight"), get_arg(node, "bias"),
                get_arg(node, "running_mean"), get_arg(node, "running_var"), training,
                get_arg(node, "exponential_average_factor"), get_arg(node, "epsilon"), false);
}

Value *expand_vendor_convolution(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the input", 3, 5);
    const bool transposed = has_param(node, "output_padding");
    const int dims = rank_of(x) - 2;
    const Shape output_padding =
        transposed ? get_per_dim(node, "output_padding", dims) : (Shape){.rank = dims};
    return CALL(b, OP_CONVOLUTION, x, get_arg(node, "weight"),
                has_param(node, "bias") ? get_optional_tensor(node, "bias") : NULL,
                get_arg(node, "stride"), get_arg(node, "padding"), get_arg(node, "dilation"),
                transposed, &output_padding,
                has_param(node, "groups") ? get_size(node, "groups") : size_at(x, 1));
}

Value *expand_vendor_convolution_relu(Builder *b, const Node *node) {
    Value *y = expand_vendor_convolution(b, node);
    if (has_param(node, "z")) {
        Value *z = get_tensor(node, "z");
        y = add(b, y, has_arg(node, "alpha") ? scaled(b, z, get_arg(node, "alpha")) : z);
    }
    return CALL(b, OP_RELU, y);
}

/* Both libraries number the kinds alike, and get the weights as torch.nn holds them. */
Value *expand_vendor_rnn(Builder *b, const Node *node) {
    static const OpId kinds[] = {OP_RNN_RELU, OP_RNN_TANH, OP_LSTM, OP_GRU};
    const int64_t mode = get_int(node, "mode");
    CHECK(mode >= 0 && mode < COUNT_OF(kinds), "`mode` must be from 0 to 3");
    if (rank_of(get_self(node)) == 2) {
        fail(PF_UNSUPPORTED, "packed sequences are not supported; pad them");
    }
    Value *hidden = get_tensor(node, "hx");
    CHECK(has_arg(node, "cx") || kinds[mode] != OP_LSTM, "an LSTM needs `cx`");
    const Arg state =
        kinds[mode] == OP_LSTM ? ARG(LIST(hidden, get_tensor(node, "cx"))) : ARG(hidden);
    const bool has_biases = get_int(node, "weight_stride0") >= 4;
    return give_all(b, BUILD(b, kinds[mode], get_self(node), state, get_arg(node, "weight"),
                             has_biases, get_arg(node, "num_layers"), get_arg(node, "dropout"),
                             get_arg(node, "train"), get_arg(node, "bidirectional"),
                             get_arg(node, "batch_first")));
}

/* cuDNN has one kind: bilinear, with zeroes outside, and aligned corners. */
Value *expand_cudnn_grid_sampler(Builder *b, const Node *node) {
    return CALL(b, OP_GRID_SAMPLER_2D, get_self(node), get_arg(node, "grid"), 0, 0, true);
}

Value *expand_cudnn_affine_grid(Builder *b, const Node *node) {
    return CALL(
        b, OP_AFFINE_GRID_GENERATOR, get_self(node),
        INTS(get_size(node, "N"), get_size(node, "C"), get_size(node, "H"), get_size(node, "W")),
        true);
}
