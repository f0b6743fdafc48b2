#include "ops/sorting.h"

/* Numbers each element by the run that it is in, from 0. */
static Value *run_numbers(Builder *b, Value *starts) {
    return sub(b, CALL(b, OP_CUMSUM, starts, 0), 1);
}

static Value *unsort(Builder *b, Value *x, Value *origins) {
    return CALL(b, OP_SCATTER, full_like(b, x, 0), 0, origins, x);
}

/* A key for each row of a matrix, such that the keys sort as the rows do. Each round ranks the
 * entries within their columns and joins neighbouring columns. */
static Value *row_keys(Builder *b, Value *rows) {
    Size count = size_at(rows, 0);
    if (!size_is_constant(size_at(rows, 1))) {
        fail(PF_UNSUPPORTED, "the compared slices vary in size; export with that size fixed");
    }
    CHECK(!size_is(size_at(rows, 1), 0), "the compared slices must not be empty");
    for (int64_t width = size_at(rows, 1).constant; width > 1; width = (width + 1) / 2) {
        Sorted sorted = sort_along(b, rows, 0, false);
        Value *ranks = unsort(b, run_numbers(b, run_starts(b, sorted.values, 0)), sorted.origins);
        ranks = pad_dim(b, ranks, 1, size_of(0), size_of(width % 2), 0);
        ranks = unflatten(b, ranks, 1, SHAPE((width + 1) / 2, 2));
        Value *major = mul(b, pick(b, ranks, 2, 0), count);
        rows = add(b, major, pick(b, ranks, 2, 1));
    }
    return squeeze(b, rows, 1);
}

/* With a dimension, a CPU gives the inverse and the counts even if they were not asked for. */
Value *expand_unique(Builder *b, const Node *node) {
    bool by_slices = has_arg(node, "dim"), sorts = has_param(node, "sorted");
    Value *x = by_slices ? get_self(node) : as_vector(b, get_self(node));
    check_rank(x, "the input", 1, MAX_RANK);
    int dim = by_slices ? get_dim(node, "dim", rank_of(x)) : 0;
    Size count = size_at(x, dim);
    Value *rows = flatten(b, unsqueeze(b, move_dim(b, x, dim, 0), -1), 1, -1), *origins = NULL;
    if (sorts) {
        origins = sort_along(b, row_keys(b, rows), 0, false).origins;
        rows = select_along(b, rows, 0, origins);
    }
    Value *starts = reduce_dim(b, OP_ANY, run_starts(b, rows, 0), 1, false);
    Value *firsts = squeeze(b, CALL(b, OP_NONZERO, starts), 1);
    give(b, select_along(b, x, dim, sorts ? select_along(b, origins, 0, firsts) : firsts));

    Value *inverse = run_numbers(b, starts);
    inverse = sorts ? unsort(b, inverse, origins) : inverse;
    if (by_slices || get_bool(node, "return_inverse")) {
        give(b, by_slices ? inverse : reshape(b, inverse, get_self(node)->shape));
    } else {
        give(b, full(b, SHAPE(0), 0, PF_INT64));
    }
    if (!has_param(node, "return_counts")) {
        return NULL;
    }
    if (!by_slices && !get_bool(node, "return_counts")) {
        return full(b, SHAPE(0), 0, PF_INT64);
    }
    Value *ends = pad_dim(b, firsts, 0, size_of(0), size_of(1), count);
    return sub(b, narrow(b, ends, 0, size_of(1), count_of(firsts)), firsts);
}

/* Up to this many candidates, comparing with each beats sorting them. */
enum { FEW_CANDIDATES = 64 };

static Value *is_among(Builder *b, Value *x, Value *candidates) {
    Size count = count_of(candidates);
    if (size_known_le(count, size_of(FEW_CANDIDATES))) {
        return reduce_dim(b, OP_ANY, eq(b, unsqueeze(b, x, -1), candidates), -1, false);
    }
    Value *sorted = sort_along(b, candidates, 0, false).values;
    Value *keys = dtype_is_float(x->dtype) ? where(b, is_nan(b, sorted), INFINITY, sorted) : sorted;
    Value *places = search_sorted(b, keys, x, false);
    sorted = cat(b, 0, sorted, full(b, SHAPE(1), 0, sorted->dtype));
    Value *found = select_along(b, sorted, 0, places);
    return both(b, lt(b, places, count), eq(b, found, x));
}

Value *expand_isin(Builder *b, const Node *node) {
    DType dtype = promoted(node->args[0], node->args[1]);
    Value *x = as_tensor(b, node->args[0], dtype);
    Value *found = is_among(b, x, as_vector(b, as_tensor(b, node->args[1], dtype)));
    return get_bool(node, "invert") ? invert(b, found) : found;
}

Value *expand_bincount(Builder *b, const Node *node) {
    Value *x = get_self(node), *weights = get_optional_tensor(node, "weights");
    check_rank(x, "the input", 1, 1);
    CHECK(dtype_is_integer(x->dtype), "the input must be of integers");
    x = cast(b, x, PF_INT64);
    Value *needed = pad_dim(b, add(b, x, 1), 0, size_of(0), size_of(1), get_arg(node, "minlength"));
    Size bins = size_from_data(b, reduce_all(b, OP_AMAX, needed));
    if (!weights || size_is(count_of(x), 0)) {
        return count_each(b, x, bins);
    }
    require_shape(b, weights, &x->shape, "the weights");
    weights = cast(b, weights, weights->dtype == PF_FLOAT32 ? PF_FLOAT32 : PF_FLOAT64);
    return CALL(b, OP_SCATTER_ADD, full(b, SHAPE(bins), 0, weights->dtype), 0, x, weights);
}

typedef struct Interval {
    Value *low, *high;
} Interval;

static Interval interval_of(Builder *b, double low, double high, DType dtype) {
    CHECK(isfinite(low) && isfinite(high) && low <= high, "the range must be finite and ascending");
    Value *start = as_tensor(b, low, dtype);
    return (Interval){start, as_tensor(b, high, dtype)};
}

static Interval span_of(Builder *b, Value *x) {
    if (size_is(count_of(x), 0)) {
        return interval_of(b, 0, 1, x->dtype);
    }
    assert_all(b, lt(b, absolute(b, x), INFINITY), "the range of the input is not finite");
    Value *low = reduce_all(b, OP_AMIN, x);
    return (Interval){low, reduce_all(b, OP_AMAX, x)};
}

static Interval opened_if_point(Builder *b, Interval range, double margin) {
    Value *point = eq(b, range.low, range.high);
    Value *low = where(b, point, sub(b, range.low, margin), range.low);
    return (Interval){low, where(b, point, add(b, range.high, margin), range.high)};
}

/* Sums weights by bin. The last bin includes its upper edge; what lies outside is left out. */
static Value *fill_bins(Builder *b, Value *x, Interval range, Value *bin, Size bins,
                        Value *weights) {
    require(b, size_lt(size_of(0), bins), "there must be at least one bin");
    Value *inside = both(b, ge(b, x, range.low), le(b, x, range.high));
    bin = cast(b, where(b, inside, minimum(b, bin, size_plus(bins, -1)), bins), PF_INT64);
    Value *sums = full(b, SHAPE(size_plus(bins, 1)), 0, weights->dtype);
    return narrow(b, CALL(b, OP_SCATTER_ADD, sums, 0, bin, weights), 0, size_of(0), bins);
}

Value *expand_histc(Builder *b, const Node *node) {
    check_float(get_self(node));
    Value *x = widen(b, as_vector(b, get_self(node)));
    double low = get_float(node, "min"), high = get_float(node, "max");
    Size bins = get_size(node, "bins");
    Interval range =
        low == high ? opened_if_point(b, span_of(b, x), 1) : interval_of(b, low, high, x->dtype);
    Value *scaled = mul(b, sub(b, x, range.low), bins);
    Value *bin = divide(b, scaled, sub(b, range.high, range.low));
    Value *counts = fill_bins(b, x, range, bin, bins, full(b, x->shape, 1, PF_INT64));
    return cast(b, counts, get_self(node)->dtype);
}

static Value *even_edges(Builder *b, const Node *node, Value *x) {
    const Arg *given = get_arg(node, "range");
    double low = 0, high = 0;
    CHECK(given->kind == ARG_NONE ||
              (given->list.count == 2 && literal_number(&given->list.items[0], &low) &&
               literal_number(&given->list.items[1], &high)),
          "the range must be two numbers");
    Interval range = given->kind == ARG_NONE ? span_of(b, x) : interval_of(b, low, high, x->dtype);
    range = opened_if_point(b, range, 0.5);
    return CALL(b, OP_LINSPACE_TENSOR_TENSOR, range.low, range.high,
                size_plus(size_of(get_int(node, "bins")), 1), x->dtype);
}

Value *expand_histogram(Builder *b, const Node *node) {
    Value *x = as_vector(b, get_self(node)), *weights = get_optional_tensor(node, "weight");
    check_float(x);
    Value *edges =
        has_param(node, "range") ? even_edges(b, node, x) : copy_of(b, get_tensor(node, "bins"));
    check_rank(edges, "the bins", 1, 1);
    Value *low = pick(b, edges, 0, 0);
    Interval range = {low, pick(b, edges, 0, -1)};
    Value *bin = sub(b, search_sorted(b, edges, x, true), 1);
    weights = weights ? reshape(b, weights, x->shape) : full_like(b, x, 1);
    Value *sums = fill_bins(b, x, range, bin, size_plus(count_of(edges), -1), weights);
    if (get_bool(node, "density")) {
        sums = divide(b, sums, reduce_all(b, OP_SUM, sums));
        sums = divide(b, sums, sub(b, slice(b, edges, 0, 1, NONE), slice(b, edges, 0, 0, -1)));
    }
    return give_two(b, sums, edges);
}
