/* Repeating, rotating, triangles and diagonals. */
#include "ops/helpers.h"

Value *expand_repeat(Builder *b, const Node *node) {
    Shape times = get_shape(node, "repeats");
    check_rank(get_self(node), "the tensor", 0, times.rank);
    Value *x = to_rank(b, get_self(node), times.rank);
    require_sizes(b, &times);
    for (int d = 0; d < times.rank; d++) {
        if (size_is(times.dims[d], 1)) {
            continue;
        }
        x = unsqueeze(b, x, d);
        x = flatten(b, expand(b, x, with_size(x->shape, d, times.dims[d])), d, d + 1);
    }
    return copy_of(b, x);
}

Value *expand_tile(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Shape times = get_shape(node, "dims");
    while (times.rank < rank_of(x)) {
        shape_insert(&times, 0, size_of(1));
    }
    return CALL(b, OP_REPEAT, x, &times);
}

static Value *roll_dim(Builder *b, Value *x, int dim, Size shift) {
    Size size = size_at(x, dim);
    Size moved = size_mod(shift, size_max(size, size_of(1)));
    if (size_is(moved, 0)) {
        return x;
    }
    Size kept = size_sub(size, moved);
    Value *tail = narrow(b, x, dim, kept, moved);
    return cat(b, dim, tail, narrow(b, x, dim, size_of(0), kept));
}

Value *expand_roll(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Ints shifts = get_ints(node, "shifts");
    Ints dims = get_ints(node, "dims");
    CHECK(shifts.count == (dims.count ? dims.count : 1), "each dimension needs one shift");
    if (!dims.count) {
        x = reshape(b, roll_dim(b, flatten(b, x, 0, -1), 0, shifts.items[0]), x->shape);
    }
    for (int i = 0; i < dims.count; i++) {
        x = roll_dim(b, x, dim_of(dims.items[i], rank_of(x)), shifts.items[i]);
    }
    return copy_of(b, x);
}

Value *expand_fftshift(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Shape dims = has_arg(node, "dim") ? get_shape(node, "dim") : dims_in(dim_range(0, rank_of(x)));
    for (int i = 0; i < dims.rank; i++) {
        int dim = dim_of(dims.dims[i], rank_of(x));
        Size half = size_div(size_at(x, dim), size_of(2));
        x = roll_dim(b, x, dim, size_times(half, node->op->id == OP_FFTSHIFT ? 1 : -1));
    }
    return copy_of(b, x);
}

Value *expand_flip_side(Builder *b, const Node *node) {
    int dim = node->op->id == OP_FLIPLR;
    check_rank(get_self(node), "the tensor", dim + 1, MAX_RANK);
    return flip(b, get_self(node), dim);
}

Value *expand_rot90(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Ints dims = get_ints(node, "dims");
    CHECK(dims.count == 2, "`dims` needs two entries");
    int from = dim_of(dims.items[0], rank_of(x));
    int to = dim_of(dims.items[1], rank_of(x));
    CHECK(from != to, "a rotation needs two different dimensions");
    switch (get_int(node, "k") & 3) {
    case 1: return transpose(b, flip(b, x, to), from, to);
    case 2: return CALL(b, OP_FLIP, x, dims);
    case 3: return transpose(b, flip(b, x, from), from, to);
    default: return copy_of(b, x);
    }
}

/* For each element, the number of the diagonal that it lies on. */
static Value *diagonal_numbers(Builder *b, const Value *x, int row_dim, int column_dim) {
    Value *columns = iota_along(b, size_at(x, column_dim), column_dim, rank_of(x));
    return sub(b, columns, iota_along(b, size_at(x, row_dim), row_dim, rank_of(x)));
}

Value *expand_triangle(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the tensor", 2, MAX_RANK);
    Value *kept = binary(b, node->op->id == OP_TRIL ? OP_LE : OP_GE, diagonal_numbers(b, x, -2, -1),
                         get_arg(node, "diagonal"));
    return where(b, kept, x, as_tensor(b, 0, x->dtype));
}

Value *expand_diagonal_scatter(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *source = cast(b, get_tensor(node, "src"), x->dtype);
    int64_t offset = get_int(node, "offset");
    int dim1 = get_dim(node, "dim1", rank_of(x));
    int dim2 = get_dim(node, "dim2", rank_of(x));
    require_shape(b, source, &CALL(b, OP_DIAGONAL, x, offset, dim1, dim2)->shape, "`src`");
    /* The diagonal starts at 0 in one dimension: lay it along that, and repeat it in the other. */
    int laid = offset >= 0 ? dim1 : dim2;
    int repeated = offset >= 0 ? dim2 : dim1;
    source = pad_dim(b, source, -1, size_of(0), size_sub(size_at(x, laid), size_at(source, -1)), 0);
    source = unsqueeze(b, move_dim(b, source, -1, laid - (repeated < laid)), repeated);
    return where(b, eq(b, diagonal_numbers(b, x, dim1, dim2), offset), source, x);
}

Value *expand_diag_embed(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the tensor", 1, MAX_RANK);
    Size offset = size_of(get_int(node, "offset"));
    int dim1 = get_dim(node, "dim1", rank_of(x) + 1);
    int dim2 = get_dim(node, "dim2", rank_of(x) + 1);
    CHECK(dim1 != dim2, "a diagonal needs two different dimensions");
    Size side = size_add(size_at(x, -1), size_max(offset, size_times(offset, -1)));
    Shape shape = leading_sizes(x, rank_of(x) - 1);
    shape_insert(&shape, dim1 < dim2 ? dim1 : dim2, side);
    shape_insert(&shape, dim1 < dim2 ? dim2 : dim1, side);
    return CALL(b, OP_DIAGONAL_SCATTER, full(b, shape, 0, x->dtype), x, offset, dim1, dim2);
}

Value *expand_diag(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the tensor", 1, 2);
    return CALL(b, rank_of(x) == 1 ? OP_DIAG_EMBED : OP_DIAGONAL_COPY, x,
                get_arg(node, "diagonal"));
}

Value *expand_diagflat(Builder *b, const Node *node) {
    return CALL(b, OP_DIAG_EMBED, flatten(b, get_self(node), 0, -1), get_arg(node, "offset"));
}

Value *expand_fill_diagonal(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the tensor", 2, MAX_RANK);
    Value *rows = iota_along(b, size_at(x, 0), 0, rank_of(x));
    if (get_bool(node, "wrap") && rank_of(x) == 2) {
        rows = modulo(b, rows, size_plus(size_at(x, 1), 1));
    }
    Value *on_diagonal = as_tensor(b, 1, PF_BOOL);
    for (int d = 1; d < rank_of(x); d++) {
        on_diagonal =
            both(b, on_diagonal, eq(b, rows, iota_along(b, size_at(x, d), d, rank_of(x))));
    }
    return CALL(b, OP_MASKED_FILL, x, on_diagonal, get_arg(node, "fill_value"));
}

Value *expand_trace(Builder *b, const Node *node) {
    check_rank(get_self(node), "the tensor", 2, 2);
    return reduce_all(b, OP_SUM, CALL(b, OP_DIAGONAL, get_self(node)));
}

Value *expand_block_diag(Builder *b, const Node *node) {
    Values blocks = get_tensors(b, node, "tensors", 0);
    if (!blocks.count) {
        return full(b, SHAPE(1, 0), 0, PF_FLOAT32);
    }
    Size before = size_of(0);
    Size after = size_of(0);
    EACH(block, blocks) {
        check_rank(*block, "each block", 0, 2);
        after = size_add(after, size_at(*block, -1));
    }
    EACH(block, blocks) {
        Size width = size_at(*block, -1);
        after = size_sub(after, width);
        *block = pad_dim(b, to_rank(b, *block, 2), 1, before, after, 0);
        before = size_add(before, width);
    }
    return cat_all(b, blocks.items, blocks.count, 0);
}

Value *expand_cartesian_prod(Builder *b, const Node *node) {
    Values vectors = get_tensors(b, node, "tensors", 1);
    if (vectors.count == 1) {
        return vectors.items[0];
    }
    Values grids = BUILD(b, OP_MESHGRID, get_arg(node, "tensors"))->results;
    return flatten(b, stack_all(b, grids.items, grids.count, -1), 0, -2);
}

Value *expand_combinations(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int64_t length = get_int(node, "r");
    check_rank(x, "the tensor", 1, 1);
    CHECK(length >= 0, "`r` must not be negative");
    if (length > MAX_RANK) {
        fail(PF_UNSUPPORTED, "combinations of more than %d elements are not supported", MAX_RANK);
    }
    if (!length) {
        return full(b, SHAPE(0), 0, x->dtype);
    }
    bool repeats = get_bool(node, "with_replacement");
    int rank = (int)length;
    Size choices = size_at(x, 0);
    Size count = choices;
    Value *ascending = along(b, full(b, x->shape, 1, PF_BOOL), 0, rank);
    for (int d = 1; d < rank; d++) {
        Value *earlier = iota_along(b, choices, d - 1, rank);
        Value *later = iota_along(b, choices, d, rank);
        ascending = both(b, ascending, binary(b, repeats ? OP_LE : OP_LT, earlier, later));
        count = size_div(size_mul(count, size_plus(choices, repeats ? d : -d)), size_of(d + 1));
    }
    return CALL(b, OP_INDEX, x, LIST(CALL(b, OP_NONZERO_STATIC, ascending, count)));
}
