#include "ops/sorting.h"

#include <string.h>

Sorted sort_along(Builder *b, Value *x, int dim, bool descending) {
    Node *sort = BUILD(b, OP_SORT, x, dim, descending);
    return (Sorted){sort->results.items[0], sort->results.items[1]};
}

Value *run_starts(Builder *b, Value *x, int dim) {
    Size count = size_at(x, dim), first = size_min(count, size_of(1));
    Size rest = size_sub(count, first);
    Value *differs = ne(b, narrow(b, x, dim, first, rest), narrow(b, x, dim, size_of(0), rest));
    return pad_dim(b, differs, dim, first, size_of(0), true);
}

Value *expand_sort_stable(Builder *b, const Node *node) {
    return give_all(
        b, BUILD(b, OP_SORT, get_self(node), get_arg(node, "dim"), get_arg(node, "descending")));
}

Value *expand_argsort(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return sort_along(b, x, get_dim(node, "dim", rank_of(x)), get_bool(node, "descending")).origins;
}

Value *expand_msort(Builder *b, const Node *node) {
    return sort_along(b, get_self(node), 0, false).values;
}

static Value *give_typed_pair(Builder *b, const Value *x, const Shape *shape) {
    Value *values = typed(b, x->dtype, shape);
    return give_two(b, values, typed(b, PF_INT64, shape));
}

Value *infer_topk(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    int dim = get_dim(node, "dim", rank_of(x));
    Size k = get_size(node, "k");
    require(b, size_and(size_le(size_of(0), k), size_le(k, size_at(x, dim))), "k is out of range");
    Shape shape = rank_of(x) ? with_size(x->shape, dim, k) : x->shape;
    return give_typed_pair(b, x, &shape);
}

/* Order statistics */

static int statistic_dim(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    int dim = get_dim(node, "dim", rank_of(x));
    require(b, size_lt(size_of(0), size_at(x, dim)), "the reduced dimension must not be empty");
    if (has_param(node, "k")) {
        Size k = get_size(node, "k");
        require(b, size_and(size_lt(size_of(0), k), size_le(k, size_at(x, dim))),
                "k is out of range");
    }
    return dim;
}

Value *infer_statistic(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    int dim = statistic_dim(b, node);
    Shape shape = rank_of(x) ? with_size(x->shape, dim, size_of(1)) : x->shape;
    if (rank_of(x) && !get_bool(node, "keepdim")) {
        shape_remove(&shape, dim);
    }
    return give_typed_pair(b, x, &shape);
}

static Sorted sort_for_statistic(Builder *b, const Node *node, int *dim) {
    *dim = statistic_dim(b, node);
    return sort_along(b, to_rank(b, get_self(node), 1), *dim, false);
}

/* Gives the value and the origin of the elements at `place` in the sorted order. */
static Value *give_statistic(Builder *b, const Node *node, Sorted sorted, int dim, Value *place) {
    place = expand(b, place, with_size(sorted.values->shape, dim, size_of(1)));
    Shape shape = place->shape;
    if (!get_bool(node, "keepdim") || rank_of(get_self(node)) == 0) {
        shape_remove(&shape, dim);
    }
    Value *values = reshape(b, CALL(b, OP_GATHER, sorted.values, dim, place), shape);
    return give_two(b, values, reshape(b, CALL(b, OP_GATHER, sorted.origins, dim, place), shape));
}

Value *expand_kthvalue(Builder *b, const Node *node) {
    int dim;
    Sorted sorted = sort_for_statistic(b, node, &dim);
    Size k = get_size(node, "k");
    return give_statistic(b, node, sorted, dim, as_tensor(b, size_plus(k, -1), PF_INT64));
}

static bool skips_nan(const Node *node) {
    return string_starts_with(node->op->name, "aten.nan");
}

static Value *count_numbers(Builder *b, Value *x, int dim) {
    return reduce_dim(b, OP_SUM, eq(b, x, x), dim, true);
}

/* NaNs sort last, so the first of them lies right after the numbers. */
static Value *median_place(Builder *b, const Node *node, Value *sorted, int dim) {
    Size count = size_at(sorted, dim);
    Value *numbers = count_numbers(b, sorted, dim);
    Value *middle = floor_divide(b, sub(b, where(b, eq(b, numbers, 0), count, numbers), 1), 2);
    return skips_nan(node) ? middle : where(b, lt(b, numbers, count), numbers, middle);
}

Value *expand_median_dim(Builder *b, const Node *node) {
    int dim;
    Sorted sorted = sort_for_statistic(b, node, &dim);
    return give_statistic(b, node, sorted, dim, median_place(b, node, sorted.values, dim));
}

Value *expand_median(Builder *b, const Node *node) {
    Value *x = as_vector(b, get_self(node));
    Size empty = size_eq(count_of(x), size_of(0));
    if (dtype_is_float(x->dtype)) {
        x = pad_dim(b, x, 0, size_of(0), empty, NAN);
    } else {
        require(b, size_not(empty), "no integer is the median of an empty tensor");
    }
    return CALL(b, skips_nan(node) ? OP_NANMEDIAN_DIM : OP_MEDIAN_DIM, x, 0);
}

/* The end of the first among the longest runs. */
Value *expand_mode(Builder *b, const Node *node) {
    int dim;
    Sorted sorted = sort_for_statistic(b, node, &dim);
    Value *x = sorted.values, *places = iota_along(b, size_at(x, dim), dim, rank_of(x));
    Value *starts = CALL(b, OP_CUMMAX, where(b, run_starts(b, x, dim), places, 0), dim);
    Value *place = CALL(b, OP_ARGMAX, sub(b, places, starts), dim, true);
    return give_statistic(b, node, sorted, dim, place);
}

static Value *gather_rounded(Builder *b, Value *sorted, OpId rounding, Value *places) {
    return CALL(b, OP_GATHER, sorted, -1, cast(b, CALL(b, rounding, places), PF_INT64));
}

static Value *between_elements(Builder *b, Value *sorted, Value *places, const char *how) {
    if (!strcmp(how, "higher") || !strcmp(how, "nearest")) {
        return gather_rounded(b, sorted, !strcmp(how, "higher") ? OP_CEIL : OP_ROUND, places);
    }
    Value *below = gather_rounded(b, sorted, OP_FLOOR, places);
    if (!strcmp(how, "lower")) {
        return below;
    }
    bool linear = !strcmp(how, "linear");
    CHECK(linear || !strcmp(how, "midpoint"), "unknown interpolation '%s'", how);
    Value *weight = linear ? sub(b, places, CALL(b, OP_FLOOR, places)) : full_like(b, places, 0.5);
    return CALL(b, OP_LERP, below, gather_rounded(b, sorted, OP_CEIL, places), weight);
}

Value *expand_quantile(Builder *b, const Node *node) {
    Value *x = get_self(node), *q = as_tensor(b, get_arg(node, "q"), x->dtype);
    CHECK(x->dtype == PF_FLOAT32 || x->dtype == PF_FLOAT64, "the input must be float32 or float64");
    check_rank(q, "q", 0, 1);
    require(b, size_lt(size_of(0), count_of(x)), "the input must not be empty");
    assert_all(b, both(b, ge(b, q, 0), le(b, q, 1)), "q must lie between 0 and 1");
    unsigned dims = get_dim_set(node, "dim", rank_of(x));
    Shape shape = q->shape;
    for (int d = 0; d < rank_of(x); d++) {
        if (!(dims & DIM(d)) || get_bool(node, "keepdim")) {
            shape_push(&shape, dims & DIM(d) ? size_of(1) : size_at(x, d));
        }
    }

    bool whole = !has_arg(node, "dim") || rank_of(x) == 0;
    x = whole ? as_vector(b, x) : move_dim(b, x, get_dim(node, "dim", rank_of(x)), -1);
    x = sort_along(b, x, -1, false).values;
    Value *numbers = count_numbers(b, x, -1);
    Value *places = mul(b, as_vector(b, q), maximum(b, sub(b, numbers, 1), 0));
    if (!skips_nan(node)) {
        places = where(b, lt(b, numbers, size_at(x, -1)), size_plus(size_at(x, -1), -1), places);
    }
    Value *result = between_elements(b, x, places, get_string(node, "interpolation"));
    return reshape(b, move_dim(b, result, -1, 0), shape);
}

/* Searching */

/* The bisection is unrolled, so a length with no bound needs one. */
static const int64_t longest_searched = INT32_MAX;

Value *search_sorted(Builder *b, Value *rows, Value *values, bool right) {
    Size length = size_at(rows, -1);
    require(b, size_le(length, size_of(longest_searched)), "the sorted sequence is too long");
    int64_t longest = size_range(size_min(length, size_of(longest_searched))).max;
    if (size_range(length).min < 1) { /* a finished search reads an element too */
        rows = pad_dim(b, rows, -1, size_of(0), size_of(1), 0);
    }
    /* Both bounds are in one number, so that a round has one result and all rounds fuse. */
    const int64_t upper_half = (int64_t)1 << 32;
    Value *bounds = full(b, values->shape, length, PF_INT64);
    for (; longest > 0; longest /= 2) {
        Value *low = CALL(b, OP_RSHIFT_SCALAR, bounds, 32),
              *high = CALL(b, OP_BITWISE_AND_SCALAR, bounds, upper_half - 1);
        Value *middle = CALL(b, OP_RSHIFT_SCALAR, add(b, low, high), 1);
        Value *at = clamp(b, middle, 0, size_plus(size_at(rows, -1), -1));
        Value *found =
            rank_of(rows) == 1 ? select_along(b, rows, 0, at) : CALL(b, OP_GATHER, rows, -1, at);
        Value *beyond = binary(b, right ? OP_GT : OP_GE, found, values);
        low = where(b, beyond, low, minimum(b, add(b, middle, 1), high));
        bounds = add(b, mul(b, low, upper_half), where(b, beyond, middle, high));
    }
    return CALL(b, OP_RSHIFT_SCALAR, bounds, 32);
}

static Value *search(Builder *b, const Node *node, Value *rows, bool right) {
    const Arg *self = get_arg(node, "self");
    DType dtype = promoted(rows, self);
    Value *values = as_tensor(b, self, dtype);
    check_rank(rows, "the sorted sequence", 1, MAX_RANK);
    if (rank_of(rows) > 1) {
        Shape shape = with_size(rows->shape, -1, size_at(values, -1));
        require_shape(b, values, &shape, "the values");
    }
    Value *places = search_sorted(b, cast(b, rows, dtype), values, right);
    return cast(b, places, get_bool(node, "out_int32") ? PF_INT32 : PF_INT64);
}

Value *expand_searchsorted(Builder *b, const Node *node) {
    Value *rows = get_tensor(node, "sorted_sequence");
    bool right = get_bool(node, "right");
    if (has_arg(node, "side")) {
        const char *side = get_string(node, "side");
        CHECK(!strcmp(side, "right") || (!strcmp(side, "left") && !right),
              "side must be 'left' or 'right', and agree with `right`");
        right = !strcmp(side, "right");
    }
    if (has_arg(node, "sorter")) {
        require_shape(b, get_tensor(node, "sorter"), &rows->shape, "the sorter");
        rows = CALL(b, OP_GATHER, rows, -1, get_tensor(node, "sorter"));
    }
    return search(b, node, rows, right);
}

Value *expand_bucketize(Builder *b, const Node *node) {
    check_rank(get_tensor(node, "boundaries"), "the boundaries", 1, 1);
    return search(b, node, get_tensor(node, "boundaries"), get_bool(node, "right"));
}
