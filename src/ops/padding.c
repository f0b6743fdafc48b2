#include "ops/windows.h"

#include <string.h>

/* Pads one dimension, or crops it where a margin is negative. */
typedef Value *PadRule(Builder *b, Value *x, int dim, Size before, Size after);

/* For each element of the padded dimension, its position relative to the first original one. */
static Value *padded_positions(Builder *b, Size size, Size before, Size after) {
    Size padded = size_add(size, size_add(before, after));
    require(b, size_lt(size_of(0), size), "an empty dimension has no elements to pad with");
    require(b, size_le(size_of(0), padded), "negative padding exceeds the size");
    return sub(b, iota(b, padded), before);
}

/* Whether the margins can be slices of the tensor, which need no indices. */
static bool are_plain_margins(Size before, Size after) {
    return size_is_constant(before) && size_is_constant(after) && before.constant >= 0 &&
           after.constant >= 0;
}

static Value *reflect(Builder *b, Value *x, int dim, Size before, Size after) {
    Size last = size_plus(size_at(x, dim), -1);
    require(b, size_le(size_max(before, after), last), "reflected padding must be below the size");
    if (are_plain_margins(before, after)) {
        Value *head = flip(b, narrow(b, x, dim, size_of(1), before), dim);
        return cat(b, dim, head, x, flip(b, narrow(b, x, dim, size_sub(last, after), after), dim));
    }
    Value *at = absolute(b, padded_positions(b, size_at(x, dim), before, after));
    return CALL(b, OP_INDEX_SELECT, x, dim, sub(b, last, absolute(b, sub(b, at, last))));
}

static Value *repeated_edge(Builder *b, Value *x, int dim, Size position, Size count) {
    return expand(b, narrow(b, x, dim, position, size_of(1)), with_size(x->shape, dim, count));
}

static Value *replicate(Builder *b, Value *x, int dim, Size before, Size after) {
    const Size last = size_plus(size_at(x, dim), -1);
    if (are_plain_margins(before, after)) {
        Value *head = repeated_edge(b, x, dim, size_of(0), before);
        return cat(b, dim, head, x, repeated_edge(b, x, dim, last, after));
    }
    Value *at = padded_positions(b, size_at(x, dim), before, after);
    return CALL(b, OP_INDEX_SELECT, x, dim, clamp(b, at, 0, last));
}

static Value *wrap_around(Builder *b, Value *x, int dim, Size before, Size after) {
    Size zero = size_of(0);
    require(b, size_le(size_max(before, after), size_at(x, dim)),
            "circular padding must not wrap around more than once");
    if (are_plain_margins(before, after)) {
        Value *head = narrow(b, x, dim, size_sub(size_at(x, dim), before), before);
        return cat(b, dim, head, x, narrow(b, x, dim, zero, after));
    }
    x = pad_dim(b, x, dim, size_min(before, zero), size_min(after, zero), 0);
    Value *at = padded_positions(b, size_at(x, dim), size_max(before, zero), size_max(after, zero));
    return CALL(b, OP_INDEX_SELECT, x, dim, modulo(b, at, size_at(x, dim)));
}

static Value *pad_last_dims(Builder *b, Value *x, Shape margins, PadRule *rule) {
    int count = margins.rank / 2;
    check_rank(x, "the input", count + 1, count + 2);
    for (int i = 0; i < margins.rank; i += 2) {
        const int dim = -1 - i / 2;
        require(b, size_lt(size_of(0), size_at(x, dim)),
                "an empty dimension has no elements to pad with");
        const bool stays = size_is(margins.dims[i], 0) && size_is(margins.dims[i + 1], 0);
        x = stays ? copy_of(b, x) : rule(b, x, dim, margins.dims[i], margins.dims[i + 1]);
    }
    return x;
}

Value *expand_reflection_pad(Builder *b, const Node *node) {
    Shape margins = get_per_dim(node, "padding", 2 * spatial_rank(node));
    return pad_last_dims(b, get_self(node), margins, reflect);
}

Value *expand_replication_pad(Builder *b, const Node *node) {
    Shape margins = get_per_dim(node, "padding", 2 * spatial_rank(node));
    return pad_last_dims(b, get_self(node), margins, replicate);
}

static Value *add_up_replicas(Builder *b, Value *gradient, int dim, Size before, Size after) {
    const Size size = size_sub(size_at(gradient, dim), size_add(before, after));
    Value *at = clamp(b, padded_positions(b, size, before, after), 0, size_plus(size, -1));
    Value *zeroes = full(b, with_size(gradient->shape, dim, size), 0, gradient->dtype);
    return CALL(b, OP_INDEX_ADD, zeroes, dim, at, gradient);
}

Value *expand_replication_pad_backward(Builder *b, const Node *node) {
    Shape margins = get_per_dim(node, "padding", 2 * spatial_rank(node));
    Value *sums = pad_last_dims(b, wide_self(b, node), margins, add_up_replicas);
    require_shape(b, get_tensor(node, "self"), &sums->shape, "the input");
    return like_self(b, node, sums);
}

Value *expand_pad(Builder *b, const Node *node) {
    static const OpId reflections[] = {OP_REFLECTION_PAD1D, OP_REFLECTION_PAD2D,
                                       OP_REFLECTION_PAD3D};
    static const OpId replications[] = {OP_REPLICATION_PAD1D, OP_REPLICATION_PAD2D,
                                        OP_REPLICATION_PAD3D};
    Value *x = get_self(node);
    Ints margins = get_ints(node, "pad");
    const char *mode = get_string(node, "mode");
    Arg filler = has_arg(node, "value") ? *get_arg(node, "value") : arg_int(0);
    if (!strcmp(mode, "constant")) {
        return CALL(b, OP_CONSTANT_PAD, x, margins, filler);
    }
    CHECK(is_literal(&filler, 0), "padding mode '%s' takes no value", mode);
    CHECK(margins.count == 2 || margins.count == 4 || margins.count == 6,
          "padding mode '%s' takes 2, 4 or 6 margins, not %d", mode, margins.count);
    if (!strcmp(mode, "reflect")) {
        return CALL(b, reflections[margins.count / 2 - 1], x, margins);
    }
    if (!strcmp(mode, "replicate")) {
        return CALL(b, replications[margins.count / 2 - 1], x, margins);
    }
    CHECK(!strcmp(mode, "circular"), "unknown padding mode '%s'", mode);
    return pad_last_dims(b, x, shape_of(margins), wrap_around);
}

Value *expand_pad_sequence(Builder *b, const Node *node) {
    Values rows = get_tensors(b, node, "sequences", 1);
    const char *side = get_string(node, "padding_side");
    const bool left = string_equal(side, "left");
    CHECK(left || string_equal(side, "right"), "`padding_side` must be \"left\" or \"right\"");
    Size longest = size_of(0);
    EACH(row, rows) {
        check_rank(*row, "a sequence", 1, MAX_RANK);
        longest = size_max(longest, size_at(*row, 0));
    }
    const Value *first = rows.items[0];
    EACH(row, rows) {
        const Size spare = size_sub(longest, size_at(*row, 0)), none = size_of(0);
        *row = pad_dim(b, cast(b, *row, first->dtype), 0, left ? spare : none, left ? none : spare,
                       get_arg(node, "padding_value"));
        *row = expand(b, *row, with_size(first->shape, 0, longest));
    }
    return stack_all(b, rows.items, rows.count, !get_bool(node, "batch_first"));
}
