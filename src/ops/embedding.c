#include "ops/indexing.h"

Value *expand_embedding(Builder *b, const Node *node) {
    Value *weight = get_tensor(node, "weight");
    check_rank(weight, "the weight", 2, 2);
    return select_along(b, weight, 0, get_tensor(node, "indices"));
}

Value *expand_embedding_backward(Builder *b, const Node *node) {
    Value *gradient = get_tensor(node, "grad_output");
    Value *ids = cast(b, as_vector(b, get_tensor(node, "indices")), PF_INT64);
    Size words = get_size(node, "num_weights"), width = size_at(gradient, -1);
    Value *rows = reshape(b, widen(b, gradient), SHAPE(count_of(ids), width));
    if (get_bool(node, "scale_grad_by_freq")) {
        Value *counts = select_along(b, count_each(b, ids, words), 0, ids);
        rows = divide(b, rows, unsqueeze(b, counts, 1));
    }
    rows = where(b, unsqueeze(b, eq(b, ids, get_size(node, "padding_idx")), 1), 0, rows);
    Value *zeroes = full(b, SHAPE(words, width), 0, rows->dtype);
    return cast(b, CALL(b, OP_INDEX_ADD, zeroes, 0, ids, rows), gradient->dtype);
}

Value *expand_embedding_renorm(Builder *b, const Node *node) {
    Value *weight = get_self(node), *ids = as_vector(b, get_tensor(node, "indices"));
    check_rank(weight, "the weight", 2, 2);
    double limit = get_float(node, "max_norm");
    Value *rows = widen(b, CALL(b, OP_INDEX, weight, LIST(ids)));
    Value *norms = CALL(b, OP_LINALG_VECTOR_NORM, rows, get_arg(node, "norm_type"), 1, true);
    Value *scaled = mul(b, rows, divide(b, limit, add(b, norms, 1e-7)));
    rows = cast(b, where(b, gt(b, norms, limit), scaled, rows), weight->dtype);
    return CALL(b, OP_INDEX_PUT, weight, LIST(ids), rows);
}

Value *expand_embedding_bag(Builder *b, const Node *node) {
    Value *weight = get_tensor(node, "weight");
    Size padding = size_of(-1);
    if (has_arg(node, "padding_idx")) {
        padding = get_size(node, "padding_idx");
        if (node->op->id == OP_EMBEDDING_BAG_PADDING_IDX) {
            padding = size_select(size_lt(padding, size_of(0)),
                                  size_add(padding, size_at(weight, 0)), padding);
        }
    }
    const Arg *a = node->args;
    return give_all(b, BUILD(b, OP_CORE_EMBEDDING_BAG, weight, a[1], a[2], a[3], a[4], a[5], a[6],
                             a[7], padding));
}

static bool is_segment_reduction(const char *how) {
    static const char *const names[] = {"sum", "mean", "prod", "max", "min", "amax", "amin"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (string_equal(names[i], how)) {
            return true;
        }
    }
    return false;
}

Value *infer_segment_reduce(Builder *b, const Node *node) {
    const Value *data = get_tensor(node, "data");
    const bool by_offsets = has_arg(node, "offsets");
    check_float(data);
    check_rank(data, "the data", 1, MAX_RANK);
    CHECK(is_segment_reduction(get_string(node, "reduce")), "unknown reduction '%s'",
          get_string(node, "reduce"));
    CHECK(!has_arg(node, "indices") && (by_offsets || has_arg(node, "lengths")),
          "segments must be given by lengths or by offsets");
    const Value *bounds = get_tensor(node, by_offsets ? "offsets" : "lengths");
    check_index(bounds);
    const int axis = get_dim(node, "axis", rank_of(data));
    CHECK(rank_of(bounds) == axis + 1,
          "the axis must be the last dimension of the segments' bounds");
    const Size count = size_plus(size_at(bounds, axis), by_offsets ? -1 : 0);
    require(b, size_le(size_of(0), count), "there must be at least one offset");
    const Shape leading = with_size(leading_sizes(data, axis + 1), axis, size_at(bounds, axis));
    require_shape(b, bounds, &leading, "the segments' bounds");
    const Shape shape = with_size(data->shape, axis, count);
    return typed(b, data->dtype, &shape);
}

typedef enum BagMode { BAG_SUM, BAG_MEAN, BAG_MAX } BagMode;

typedef struct Bags {
    Size count;
    Value *owners; /* each id's bag; `count` for one that lies past the last offset */
    bool even;     /* all hold `length` ids, so reducing them needs no scatter */
    Size length;
    Value *bounds; /* otherwise: where each bag starts, and where the last one ends */
} Bags;

/* PyTorch turns a matrix of ids into a vector, with offsets from arange. */
static bool evenly_spaced(const Value *offsets, Size *step) {
    const Node *source = offsets->node;
    if (!source || source->op->id != OP_ARANGE || !is_literal(get_arg(source, "start"), 0) ||
        get_arg(source, "step")->kind != ARG_INT) {
        return false;
    }
    *step = get_size(source, "step");
    return true;
}

static Bags find_bags(Builder *b, Value *offsets, Size ids, bool has_last_offset) {
    Bags bags = {.count = size_plus(count_of(offsets), has_last_offset ? -1 : 0)};
    require(b, size_le(size_of(0), bags.count), "include_last_offset needs at least one offset");
    bags.even = evenly_spaced(offsets, &bags.length) &&
                size_same(size_mul(bags.count, bags.length), ids) && !size_is(ids, 0);
    if (bags.even) {
        bags.owners = floor_divide(b, iota(b, ids), bags.length);
        return bags;
    }
    Value *starts = cast(b, offsets, PF_INT64);
    assert_all(b, eq(b, slice(b, starts, 0, 0, 1), 0), "the first offset must be 0");
    bags.bounds = has_last_offset ? starts : pad_dim(b, starts, 0, size_of(0), size_of(1), ids);
    Value *begun = CALL(b, OP_CUMSUM, count_each(b, starts, size_plus(ids, 1)), 0);
    bags.owners = maximum(b, sub(b, narrow(b, begun, 0, size_of(0), ids), 1), 0);
    return bags;
}

/* `op` is OP_SUM, or OP_AMAX of floats, or OP_AMIN of integers. An empty bag gives `neutral`. */
static Value *reduce_bags(Builder *b, const Bags *bags, OpId op, Value *rows, Arg neutral) {
    if (bags->even) {
        return reduce_dim(b, op, unflatten(b, rows, 0, SHAPE(bags->count, bags->length)), 1, false);
    }
    if (dtype_is_float(rows->dtype)) {
        return CALL(b, OP_SEGMENT_REDUCE, rows, op == OP_SUM ? "sum" : "max", NONE, NONE,
                    bags->bounds);
    }
    Shape shape = with_size(rows->shape, 0, size_plus(bags->count, 1));
    Value *owners = expand(b, along(b, bags->owners, 0, rank_of(rows)), rows->shape);
    Value *result = full(b, shape, neutral, rows->dtype);
    result = op == OP_SUM ? CALL(b, OP_SCATTER_ADD, result, 0, owners, rows)
                          : CALL(b, OP_SCATTER_REDUCE, result, 0, owners, rows, "amin");
    return narrow(b, result, 0, size_of(0), bags->count);
}

/* The id that gave each maximum; 0 in an empty bag. */
static Value *ids_of_maxima(Builder *b, const Bags *bags, Value *ids, Value *rows, Value *maxima) {
    Size none = count_of(ids), zero = size_of(0), one = size_of(1);
    Value *wanted = select_along(b, pad_dim(b, maxima, 0, zero, one, NAN), 0, bags->owners);
    Value *positions = where(b, eq(b, rows, wanted), iota_along(b, none, 0, 2), none);
    Value *first = reduce_bags(b, bags, OP_AMIN, positions, arg_size(none));
    return select_along(b, pad_dim(b, ids, 0, zero, one, 0), 0, first);
}

/* Eager keeps a bag's first row until it meets a greater one, which a NaN never is. */
static Value *without_later_nans(Builder *b, const Bags *bags, Value *counted, Value *rows) {
    const Size none = count_of(counted);
    Value *positions = iota(b, none);
    Value *firsts =
        reduce_bags(b, bags, OP_AMIN, where(b, counted, positions, none), arg_size(none));
    firsts = select_along(b, pad_dim(b, firsts, 0, size_of(0), size_of(1), none), 0, bags->owners);
    Value *later = unsqueeze(b, ne(b, positions, firsts), 1);
    return where(b, both(b, later, is_nan(b, rows)), -INFINITY, rows);
}

static Value *weighted_rows(Builder *b, const Node *node, Value *ids) {
    Value *weight = get_tensor(node, "weight");
    Value *scales = get_optional_tensor(node, "per_sample_weights");
    check_float(weight);
    Value *rows = widen(b, CALL(b, OP_EMBEDDING, weight, ids));
    if (!scales) {
        return rows;
    }
    CHECK(get_int(node, "mode") == BAG_SUM, "per_sample_weights need the mode 'sum'");
    require_shape(b, scales, &ids->shape, "per_sample_weights");
    return mul(b, rows, unsqueeze(b, widen(b, scales), 1));
}

/* The last three results serve the backward pass, and have the shapes that they have on a CPU. */
Value *expand_core_embedding_bag(Builder *b, const Node *node) {
    Value *ids = get_tensor(node, "indices"), *offsets = get_tensor(node, "offsets");
    check_rank(ids, "the indices", 1, 1);
    check_rank(offsets, "the offsets", 1, 1);
    check_index(offsets);
    int64_t mode = get_int(node, "mode"), padding = get_int(node, "padding_idx");
    CHECK(mode >= BAG_SUM && mode <= BAG_MAX, "the mode must be 0, 1 or 2");
    DType dtype = get_tensor(node, "weight")->dtype, index = promoted(ids, offsets);

    Bags bags = find_bags(b, offsets, count_of(ids), get_bool(node, "include_last_offset"));
    Value *counted = padding < 0 ? full(b, ids->shape, true, PF_BOOL) : ne(b, ids, padding);
    Value *sizes = padding < 0 && !bags.even
                       ? sub(b, slice(b, bags.bounds, 0, 1, NONE), slice(b, bags.bounds, 0, 0, -1))
                       : reduce_bags(b, &bags, OP_SUM, cast(b, counted, PF_INT64), arg_int(0));
    Value *rows = weighted_rows(b, node, ids), *chosen = sizes;
    Arg neutral = arg_float(mode == BAG_MAX ? -INFINITY : 0.0);
    if (padding >= 0) {
        rows = where(b, unsqueeze(b, counted, 1), rows, neutral);
    }
    if (mode == BAG_MAX) {
        rows = without_later_nans(b, &bags, counted, rows);
    }
    Value *result = reduce_bags(b, &bags, mode == BAG_MAX ? OP_AMAX : OP_SUM, rows, neutral);
    if (mode == BAG_MEAN) {
        result = divide(b, result, unsqueeze(b, maximum(b, sizes, 1), 1));
    }
    if (mode == BAG_MAX) {
        chosen = ids_of_maxima(b, &bags, ids, rows, result);
        result = where(b, unsqueeze(b, eq(b, sizes, 0), 1), 0, result);
    }
    bool keeps_owners = mode != BAG_SUM || padding >= 0 || dtype == PF_FLOAT64;
    give(b, cast(b, result, dtype));
    give(b, keeps_owners ? cast(b, bags.owners, index) : full(b, SHAPE(0), 0, index));
    give(b, cast(b, sizes, index));
    give(b, copy_of(b, cast(b, chosen, index)));
    return NULL;
}

/* Gives each id its bag's row, or zeroes if it lies past the last bag. The offsets say which bag
 * that is, since the forward pass may leave `offset2bag` empty. */
static Value *row_for_each_id(Builder *b, const Node *node, Value *rows) {
    Value *ids = get_tensor(node, "indices"), *offsets = get_tensor(node, "offsets");
    check_rank(ids, "the indices", 1, 1);
    check_rank(offsets, "the offsets", 1, 1);
    check_index(offsets);
    const Bags bags = find_bags(b, offsets, count_of(ids), false);
    return select_along(b, pad_dim(b, rows, 0, size_of(0), size_of(1), 0), 0, bags.owners);
}

Value *expand_embedding_bag_backward(Builder *b, const Node *node) {
    /* PyTorch's CPU kernel divides by the wrong ids' frequencies, and its GPU kernel does not. */
    if (get_bool(node, "sparse") || get_bool(node, "scale_grad_by_freq")) {
        fail(PF_UNSUPPORTED,
             "a bag's gradient with `sparse` or `scale_grad_by_freq` is not supported");
    }
    Value *gradient = wide_self(b, node);
    check_rank(gradient, "the gradient", 2, 2);
    const int64_t mode = get_int(node, "mode");
    const Size words = get_size(node, "num_weights");
    if (mode != BAG_SUM) {
        Value *sizes = narrow(b, get_tensor(node, "bag_size"), 0, size_of(0), size_at(gradient, 0));
        sizes = unsqueeze(b, sizes, 1);
        gradient =
            where(b, eq(b, sizes, 0), 0, mode == BAG_MEAN ? divide(b, gradient, sizes) : gradient);
    }
    if (mode == BAG_MAX) {
        Value *chosen = cast(b, get_tensor(node, "maximum_indices"), PF_INT64);
        Value *zeroes = full(b, with_size(gradient->shape, 0, words), 0, gradient->dtype);
        return like_self(b, node, CALL(b, OP_SCATTER_ADD, zeroes, 0, chosen, gradient));
    }
    Value *rows = row_for_each_id(b, node, gradient);
    Value *scales = get_optional_tensor(node, "per_sample_weights");
    rows = scales ? mul(b, rows, unsqueeze(b, widen(b, scales), 1)) : rows;
    return like_self(b, node,
                     CALL(b, OP_EMBEDDING_DENSE_BACKWARD, rows, get_arg(node, "indices"), words,
                          get_arg(node, "padding_idx"), false));
}

Value *expand_bag_scales_backward(Builder *b, const Node *node) {
    CHECK(get_int(node, "mode") == BAG_SUM, "per_sample_weights need the mode 'sum'");
    check_rank(get_self(node), "the gradient", 2, 2);
    Value *ids = get_tensor(node, "indices"), *rows = row_for_each_id(b, node, wide_self(b, node));
    Value *words = widen(b, CALL(b, OP_EMBEDDING, get_arg(node, "weight"), ids));
    Value *dots = reduce_dim(b, OP_SUM, mul(b, rows, words), 1, false);
    return like_self(b, node, where(b, eq(b, ids, get_arg(node, "padding_idx")), 0, dots));
}
