/* Differences and integrals of sampled functions. */
#include "ops/helpers.h"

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

/* Between neighbouring samples: the slopes, and the widths that they are taken over. */
typedef struct Slopes {
    int dim;
    Value *slopes, *widths;
} Slopes;

/* At the inner samples, each slope weighs as much as the other's interval is wide. */
static Value *inner_gradient(Builder *b, Slopes s) {
    Value *left = mul(b, slice(b, s.slopes, s.dim, 0, -1), slice(b, s.widths, s.dim, 1, NONE));
    Value *right = mul(b, slice(b, s.slopes, s.dim, 1, NONE), slice(b, s.widths, s.dim, 0, -1));
    return divide(b, add(b, left, right), neighbours(b, OP_ADD, s.widths, s.dim));
}

/* At the end beside interval `outer`, of the line or parabola through the nearest samples. */
static Value *edge_gradient(Builder *b, Slopes s, int outer, int inner, int64_t order) {
    Value *slope = pick(b, s.slopes, s.dim, outer);
    if (order == 2) {
        Value *width = pick(b, s.widths, s.dim, outer);
        Value *share = divide(b, width, add(b, width, pick(b, s.widths, s.dim, inner)));
        slope = add(b, slope, mul(b, share, sub(b, slope, pick(b, s.slopes, s.dim, inner))));
    }
    return unsqueeze(b, slope, s.dim);
}

static Value *gradient_along(Builder *b, const Node *node, int dim, Arg spacing) {
    Value *x = get_self(node);
    DType dtype = floating_dtype(promoted(x, spacing));
    int64_t order = get_int(node, "edge_order");
    CHECK(order == 1 || order == 2, "`edge_order` must be 1 or 2");
    x = cast(b, x, dtype_compute(dtype));
    Value *widths = as_tensor(b, spacing, x->dtype);
    widths = rank_of(widths) ? neighbours(b, OP_SUB, widths, 0)
                             : expand(b, widths, SHAPE(size_plus(size_at(x, dim), -1)));
    Slopes s = {dim, .widths = along(b, widths, dim, rank_of(x))};
    s.slopes = divide(b, neighbours(b, OP_SUB, x, dim), s.widths);
    Value *first = edge_gradient(b, s, 0, 1, order);
    Value *inner = inner_gradient(b, s);
    return cast(b, cat(b, dim, first, inner, edge_gradient(b, s, -1, -2, order)), dtype);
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
