/* Differences and integrals of sampled functions. */
#include "ops/helpers.h"

#include <string.h>

static Value *neighbours(Builder *b, OpId op, Value *x, int dim) {
    Value *later = slice(b, x, dim, 1, NONE);
    return binary(b, op, later, slice(b, x, dim, 0, -1));
}

Value *expand_diff(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = get_dim(node, "dim", rank_of(x));
    int64_t order = get_int(node, "n");
    check_rank(x, "the tensor", 1, MAX_RANK);
    CHECK(order >= 0, "`n` must not be negative");
    if (order > 1024) {
        fail(PF_UNSUPPORTED, "differences beyond the order 1024 are not supported");
    }
    if (order && has_arg(node, "prepend")) {
        x = cat(b, dim, get_tensor(node, "prepend"), x);
    }
    if (order && has_arg(node, "append")) {
        x = cat(b, dim, x, get_tensor(node, "append"));
    }
    for (int i = 0; i < order; i++) {
        x = neighbours(b, x->dtype == PF_BOOL ? OP_BITWISE_XOR : OP_SUB, x, dim);
    }
    return copy_of(b, x);
}

/* Twice the area of each trapezoid. */
static Value *doubled_areas(Builder *b, const Node *node, int dim) {
    Value *y = get_self(node);
    Value *heights = neighbours(b, OP_ADD, y, dim);
    Value *x = get_optional_tensor(node, "x");
    if (!x) {
        return mul(b, heights, get_arg(node, "dx"));
    }
    x = rank_of(x) == 1 ? along(b, x, dim, rank_of(y)) : to_rank(b, x, rank_of(y));
    return mul(b, heights, neighbours(b, OP_SUB, x, dim));
}

Value *expand_trapezoid(Builder *b, const Node *node) {
    int dim = get_dim(node, "dim", rank_of(get_self(node)));
    return divide(b, reduce_dim(b, OP_SUM, doubled_areas(b, node, dim), dim, false), 2.0);
}

Value *expand_cumulative_trapezoid(Builder *b, const Node *node) {
    int dim = get_dim(node, "dim", rank_of(get_self(node)));
    return divide(b, CALL(b, OP_CUMSUM, doubled_areas(b, node, dim), dim), 2.0);
}

/* The samples along one dimension, and the distance from each to the next. */
typedef struct Curve {
    int dim;
    Value *values;
    Value *widths; /* of rank 0 if they are evenly spaced */
} Curve;

/* Has the same terms as eager's sum, since those decide which outputs an infinity reaches. */
static Value *weighted_neighbours(Builder *b, const Curve *s, Value *const weights[3], Size first,
                                  Size count) {
    Value *sum = NULL;
    for (int i = 0; i < 3; i++) {
        Value *term = mul(b, weights[i], narrow(b, s->values, s->dim, size_plus(first, i), count));
        sum = sum ? add(b, sum, term) : term;
    }
    return sum;
}

static Value *widths_from(Builder *b, const Curve *s, Size first, Size count) {
    return rank_of(s->widths) ? narrow(b, s->widths, s->dim, first, count) : s->widths;
}

typedef enum Neighbour { AT_FIRST, AT_MIDDLE, AT_LAST } Neighbour;

/* The slope of the parabola through each three neighbours from `first` on, at one of them. */
static Value *parabola_slope(Builder *b, const Curve *s, Neighbour at, Size first, Size count) {
    Value *left = widths_from(b, s, first, count);
    Value *right = widths_from(b, s, size_plus(first, 1), count);
    Value *span = add(b, left, right);
    Value *tops[3] = {negate(b, right), sub(b, right, left), left};
    if (at == AT_FIRST) {
        memcpy(tops, (Value *[]){negate(b, add(b, span, left)), span, negate(b, left)},
               sizeof tops);
    } else if (at == AT_LAST) {
        memcpy(tops, (Value *[]){right, negate(b, span), add(b, span, right)}, sizeof tops);
    }
    Value *const weights[] = {divide(b, tops[0], mul(b, left, span)),
                              divide(b, tops[1], mul(b, left, right)),
                              divide(b, tops[2], mul(b, right, span))};
    return weighted_neighbours(b, s, weights, first, count);
}

/* Of the line through samples that lie `apart` places from each other. */
static Value *line_slope(Builder *b, const Curve *s, int apart, Size first, Size count) {
    Value *rise = sub(b, narrow(b, s->values, s->dim, size_plus(first, apart), count),
                      narrow(b, s->values, s->dim, first, count));
    return divide(b, rise, mul(b, widths_from(b, s, first, count), apart));
}

static Value *gradient_along(Builder *b, const Node *node, int dim, Arg spacing) {
    Value *x = get_self(node);
    DType dtype = floating_dtype(promoted(x, spacing));
    int64_t order = get_int(node, "edge_order");
    CHECK(order == 1 || order == 2, "`edge_order` must be 1 or 2");
    const Size length = size_at(x, dim), one = size_of(1), start = size_of(0);
    require(b, size_lt(size_of(order), length), "each dimension must be longer than `edge_order`");
    Curve s = {dim, cast(b, x, dtype_compute(dtype)), as_tensor(b, spacing, dtype_compute(dtype))};
    if (rank_of(s.widths)) {
        require_shape(b, s.widths, &(Shape){1, {length}}, "`spacing`");
        s.widths = along(b, neighbours(b, OP_SUB, s.widths, 0), dim, rank_of(x));
    }
    const Size inner = size_plus(length, -2);
    Value *middle = rank_of(s.widths) ? parabola_slope(b, &s, AT_MIDDLE, start, inner)
                                      : line_slope(b, &s, 2, start, inner);
    Value *first =
        order == 1 ? line_slope(b, &s, 1, start, one) : parabola_slope(b, &s, AT_FIRST, start, one);
    Value *last = order == 1 ? line_slope(b, &s, 1, inner, one)
                             : parabola_slope(b, &s, AT_LAST, size_plus(length, -3), one);
    return cast(b, cat(b, dim, first, middle, last), dtype);
}

static Arg spacing_for(const Node *node, int position, int count) {
    if (!has_arg(node, "spacing")) {
        return ARG(1);
    }
    const Arg *spacing = get_arg(node, "spacing");
    if (spacing->kind != ARG_LIST) {
        return *spacing;
    }
    CHECK(spacing->list.count == count, "`spacing` needs an entry for each dimension");
    return spacing->list.items[position];
}

Value *expand_gradient(Builder *b, const Node *node) {
    int rank = rank_of(get_self(node));
    const Arg *given = get_arg(node, "dim");
    Shape dims =
        given->kind == ARG_INTS ? get_shape(node, "dim") : dims_in(get_dim_set(node, "dim", rank));
    for (int i = 0; i < dims.rank; i++) {
        give(b,
             gradient_along(b, node, dim_of(dims.dims[i], rank), spacing_for(node, i, dims.rank)));
    }
    return NULL;
}
