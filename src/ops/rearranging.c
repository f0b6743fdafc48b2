/* Shape rules of the primitives that rearrange. Code generation trusts what these accept. */
#include "ops/geometry.h"
#include "ops/helpers.h"

static Value *reshaped_self(Builder *b, const Node *node, const Shape *shape) {
    require_sizes(b, shape);
    return typed(b, get_self(node)->dtype, shape);
}

Value *infer_view(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    Shape wanted = get_shape(node, "size");
    Shape shape = resolved_shape(b, &wanted, count_of(x));
    return typed(b, x->dtype, &shape);
}

Value *infer_view_dtype(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    DType dtype = get_dtype(node, "dtype", x->dtype);
    if (dtype_bytes(dtype) == dtype_bytes(x->dtype)) {
        return typed(b, dtype, &x->shape);
    }
    check_rank(x, "a tensor viewed as a dtype of another size", 1, MAX_RANK);
    Size bytes = size_times(size_at(x, -1), dtype_bytes(x->dtype));
    Size each = size_of(dtype_bytes(dtype));
    require(b, size_eq(size_mod(bytes, each), size_of(0)),
            "the last dimension must hold a whole number of %s elements", dtype_name(dtype));
    Shape shape = with_size(x->shape, -1, size_div(bytes, each));
    return typed(b, dtype, &shape);
}

Value *infer_permute(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    Ints dims = get_ints(node, "dims");
    CHECK(dims.count == rank_of(x), "`dims` needs %d entries, not %d", rank_of(x), dims.count);
    Shape shape = {0};
    unsigned seen = 0;
    EACH(entry, dims) {
        int dim = dim_of(*entry, rank_of(x));
        CHECK(!(seen & DIM(dim)), "dimension %d appears twice", dim);
        seen |= DIM(dim);
        shape_push(&shape, x->shape.dims[dim]);
    }
    return typed(b, x->dtype, &shape);
}

Value *infer_expand(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    Shape shape = get_shape(node, "size");
    for (int back = 1; back <= shape.rank && back <= rank_of(x); back++) {
        if (size_is(shape.dims[shape.rank - back], -1)) {
            shape.dims[shape.rank - back] = size_at(x, -back);
        }
    }
    require_expandable(b, &x->shape, &shape);
    return reshaped_self(b, node, &shape);
}

/* One end of a slice, between 0 and `size`. */
static Size slice_end(const Node *node, const char *name, Size size, Size unless_given) {
    if (!has_arg(node, name)) {
        return unless_given;
    }
    const int64_t beyond_any_size = INT64_MAX / 2;
    Size end = get_size(node, name);
    Range range = size_range(end);
    if (range.min >= beyond_any_size) {
        return size;
    }
    if (range.max <= -beyond_any_size) {
        return size_of(0);
    }
    if (range.min >= 0) {
        return size_min(end, size);
    }
    Size from_back = size_max(size_add(end, size), size_of(0));
    return range.max < 0 ? from_back
                         : size_select(size_lt(end, size_of(0)), from_back, size_min(end, size));
}

SliceRange slice_range(const Node *node) {
    const Value *x = get_self(node);
    SliceRange range = {.dim = get_dim(node, "dim", rank_of(x)), .step = get_size(node, "step")};
    Size size = size_at(x, range.dim);
    range.start = slice_end(node, "start", size, size_of(0));
    Size span = size_sub(slice_end(node, "end", size, size), range.start);
    range.length = size_ceil_div(size_max(span, size_of(0)), range.step);
    return range;
}

static Shape sliced_shape(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    check_rank(x, "a sliced tensor", 1, MAX_RANK);
    require(b, size_lt(size_of(0), get_size(node, "step")), "a slice's step must be positive");
    SliceRange range = slice_range(node);
    return with_size(x->shape, range.dim, range.length);
}

Value *infer_slice(Builder *b, const Node *node) {
    Shape shape = sliced_shape(b, node);
    return typed(b, get_self(node)->dtype, &shape);
}

Value *infer_slice_scatter(Builder *b, const Node *node) {
    Shape shape = sliced_shape(b, node);
    require_shape(b, get_tensor(node, "src"), &shape, "`src`");
    return infer_same(b, node);
}

Value *infer_as_strided(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    Shape shape = get_shape(node, "size");
    Shape strides = get_shape(node, "stride");
    CHECK(shape.rank == strides.rank, "there are %d sizes but %d strides", shape.rank,
          strides.rank);
    Size last = has_arg(node, "storage_offset") ? get_size(node, "storage_offset") : size_of(0);
    require(b, size_le(size_of(0), last), "the storage offset must not be negative");
    for (int d = 0; d < shape.rank; d++) {
        require(b, size_le(size_of(0), strides.dims[d]), "a stride must not be negative");
        last = size_add(last, size_mul(size_plus(shape.dims[d], -1), strides.dims[d]));
    }
    /* Until then it addresses the storage behind its argument, which may be larger. */
    if (b->graph->program->functional) {
        require(b, size_or(size_eq(shape_count(&shape), size_of(0)), size_lt(last, count_of(x))),
                "the strided view reaches beyond its tensor");
    }
    return reshaped_self(b, node, &shape);
}

Value *infer_diagonal(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    int dim1 = get_dim(node, "dim1", rank_of(x));
    int dim2 = get_dim(node, "dim2", rank_of(x));
    CHECK(dim1 != dim2, "a diagonal needs two different dimensions");
    Size offset = size_of(get_int(node, "offset"));
    Size rows = size_add(size_at(x, dim1), size_min(offset, size_of(0)));
    Size columns = size_sub(size_at(x, dim2), size_max(offset, size_of(0)));
    Shape shape = x->shape;
    shape_remove(&shape, dim1 > dim2 ? dim1 : dim2);
    shape_remove(&shape, dim1 > dim2 ? dim2 : dim1);
    shape_push(&shape, size_max(size_min(rows, columns), size_of(0)));
    return typed(b, x->dtype, &shape);
}

static Size window_count(Builder *b, const Node *node, int dim) {
    Size whole = size_at(get_self(node), dim);
    Size size = get_size(node, "size");
    Size step = size_of(get_int(node, "step"));
    require(b, size_lt(size_of(0), step), "the step must be positive");
    require(b, size_le(size, whole), "a window must not be longer than its dimension");
    return size_plus(size_div(size_sub(whole, size), step), 1);
}

Value *infer_unfold(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    int dim = get_dim(node, "dimension", rank_of(x));
    Size windows = window_count(b, node, dim);
    Shape shape = rank_of(x) ? with_size(x->shape, dim, windows) : x->shape;
    shape_push(&shape, get_size(node, "size"));
    return reshaped_self(b, node, &shape);
}

Value *expand_unfold(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = get_dim(node, "dimension", rank_of(x));
    Size size = get_size(node, "size");
    if (!rank_of(x)) {
        return expand(b, x, SHAPE(size));
    }
    Value *starts = mul(b, iota_along(b, window_count(b, node, dim), 0, 2), get_arg(node, "step"));
    Value *positions = add(b, starts, iota(b, size));
    Value *picked = CALL(b, OP_INDEX_SELECT, x, dim, flatten(b, positions, 0, 1));
    return move_dim(b, unflatten(b, picked, dim, positions->shape), dim + 1, -1);
}

Value *infer_flip(Builder *b, const Node *node) {
    get_dim_set(node, "dims", rank_of(get_self(node)));
    return infer_same(b, node);
}

/* cat ignores these, whatever the others' rank. */
static bool is_flat_and_empty(const Value *x) {
    return rank_of(x) == 1 && size_is(x->shape.dims[0], 0);
}

Value *infer_cat(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 1);
    const Value *first = tensors.items[0];
    DType dtype = first->dtype;
    EACH(x, tensors) {
        check_rank(*x, "a concatenated tensor", 1, MAX_RANK);
        dtype = dtype_promote(dtype, (*x)->dtype);
        if (is_flat_and_empty(first)) {
            first = *x;
        }
    }
    if (is_flat_and_empty(first)) {
        return typed(b, dtype, &first->shape);
    }
    int dim = get_dim(node, "dim", rank_of(first));
    Shape shape = with_size(first->shape, dim, size_of(0));
    EACH(x, tensors) {
        if (is_flat_and_empty(*x)) {
            continue;
        }
        check_rank(*x, "a concatenated tensor", shape.rank, shape.rank);
        Shape expected = with_size(first->shape, dim, size_at(*x, dim));
        require_shape(b, *x, &expected, "a concatenated tensor");
        shape.dims[dim] = size_add(shape.dims[dim], size_at(*x, dim));
    }
    require_sizes(b, &shape);
    return typed(b, dtype, &shape);
}

Value *infer_constant_pad(Builder *b, const Node *node) {
    Shape shape = get_self(node)->shape;
    Ints pad = get_ints(node, "pad");
    CHECK(pad.count % 2 == 0 && pad.count / 2 <= shape.rank,
          "`pad` needs two entries for each of at most %d dimensions, not %d", shape.rank,
          pad.count);
    for (int i = 0; i < pad.count; i += 2) {
        Size *size = &shape.dims[shape.rank - 1 - i / 2];
        *size = size_add(*size, size_add(pad.items[i], pad.items[i + 1]));
    }
    return reshaped_self(b, node, &shape);
}
