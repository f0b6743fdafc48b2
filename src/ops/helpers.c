#include "ops/helpers.h"

void check_rank(const Value *x, const char *what, int least, int most) {
    int rank = rank_of(x);
    if (least == most) {
        CHECK(rank == least, "%s must have %d dimensions, not %d", what, least, rank);
    }
    CHECK(rank >= least, "%s must have at least %d dimensions, not %d", what, least, rank);
    CHECK(rank <= most, "%s must have at most %d dimensions, not %d", what, most, rank);
}

void check_float(const Value *x) {
    CHECK(dtype_is_float(dtype_real(x->dtype)), "expected a floating-point tensor, not %s",
          dtype_name(x->dtype));
}

void check_same_dtype(const Value *x, const Value *y) {
    CHECK(x->dtype == y->dtype, "expected tensors of one dtype, not %s and %s",
          dtype_name(x->dtype), dtype_name(y->dtype));
}

void require_equal(Builder *b, Size x, Size y, const char *what) {
    if (!size_same(x, y)) {
        require(b, size_eq(x, y), "%s must be equal, but are %s and %s", what,
                size_string(b->arena, x), size_string(b->arena, y));
    }
}

void require_shape(Builder *b, const Value *x, const Shape *shape, const char *what) {
    if (shape_same(&x->shape, shape)) {
        return;
    }
    Size equal = size_of(rank_of(x) == shape->rank);
    for (int d = 0; d < rank_of(x) && d < shape->rank; d++) {
        equal = size_and(equal, size_eq(x->shape.dims[d], shape->dims[d]));
    }
    require(b, equal, "%s must have shape %s, not %s", what, shape_string(b->arena, shape),
            shape_string(b->arena, &x->shape));
}

void require_sizes(Builder *b, const Shape *shape) {
    for (int d = 0; d < shape->rank; d++) {
        if (size_range(shape->dims[d]).min < 0) {
            require(b, size_le(size_of(0), shape->dims[d]), "shape %s has a negative size",
                    shape_string(b->arena, shape));
        }
    }
    (void)shape_count(shape); /* fails on overflow */
}

void require_expandable(Builder *b, const Shape *from, const Shape *to) {
    int added = to->rank - from->rank;
    Size fits = size_of(added >= 0);
    for (int d = 0; d < from->rank && added >= 0; d++) {
        if (!size_is(from->dims[d], 1)) {
            fits = size_and(fits, size_eq(from->dims[d], to->dims[added + d]));
        }
    }
    if (!size_is(fits, 1)) {
        require(b, fits, "shape %s does not broadcast to %s", shape_string(b->arena, from),
                shape_string(b->arena, to));
    }
}

int list_length(const Arg *arg) {
    if (arg->kind == ARG_LIST) {
        return arg->list.count;
    }
    CHECK(arg->kind == ARG_NONE || (arg->kind == ARG_INTS && !arg->ints.count),
          "expected a list of tensors");
    return 0;
}

Values get_tensors(Builder *b, const Node *node, const char *name, int least) {
    const Arg *arg = get_arg(node, name);
    int count = list_length(arg);
    CHECK(count >= least, "`%s` needs at least %d tensors, not %d", name, least, count);
    Values tensors = {NEW_ARRAY(b->arena, Value *, count), count, count};
    for (int i = 0; i < count; i++) {
        CHECK(arg_is_tensor(&arg->list.items[i]), "`%s` must hold only tensors", name);
        tensors.items[i] = arg->list.items[i].value;
    }
    return tensors;
}

Shape get_per_dim(const Node *node, const char *name, int count) {
    Shape given = get_shape(node, name);
    CHECK(given.rank == count || given.rank == 1, "`%s` needs 1 or %d entries, not %d", name, count,
          given.rank);
    while (given.rank < count) {
        shape_push(&given, given.dims[0]);
    }
    given.rank = count;
    return given;
}

int64_t constant_of(Size size, const char *what) {
    if (!size_is_constant(size)) {
        fail(PF_UNSUPPORTED, "%s must be fixed when the model is exported", what);
    }
    return size.constant;
}

bool literal_number(const Arg *arg, double *value) {
    Number number;
    if (!arg_as_number(arg, &number) || !size_is_constant(number.size)) {
        return false;
    }
    *value = size_as_float(number_unary(NUMBER_FLOAT, number).size);
    return true;
}

bool is_literal(const Arg *arg, double value) {
    double actual = 0;
    return literal_number(arg, &actual) && actual == value;
}

unsigned get_exact_dim_set(const Node *node, const char *name, int rank) {
    bool empty =
        has_arg(node, name) && get_arg(node, name)->kind == ARG_INTS && !get_ints(node, name).count;
    return empty ? 0 : get_dim_set(node, name, rank);
}

int dim_of(Size entry, int rank) {
    return wrap_dim(constant_of(entry, "a dimension's number"), rank);
}

Size integer_item(Builder *b, Value *x) {
    CHECK(dtype_is_integer(x->dtype), "expected an integer, not %s", dtype_name(x->dtype));
    return CALL(b, OP_ITEM, x)->size;
}

Size size_at(const Value *x, int dim) {
    dim = wrap_dim(dim, rank_of(x));
    return rank_of(x) ? x->shape.dims[dim] : size_of(1);
}

Size count_of(const Value *x) {
    return shape_count(&x->shape);
}

Size size_ne(Size x, Size y) {
    return size_not(size_eq(x, y));
}

Shape shape_of(Ints ints) {
    Shape shape = {0};
    EACH(size, ints) {
        shape_push(&shape, *size);
    }
    return shape;
}

Shape with_size(Shape shape, int dim, Size size) {
    CHECK(shape.rank > 0, "a tensor of rank 0 has no dimension %d", dim);
    shape.dims[wrap_dim(dim, shape.rank)] = size;
    return shape;
}

Shape leading_sizes(const Value *x, int count) {
    CHECK(count >= 0 && count <= rank_of(x), "a tensor of rank %d has too few dimensions",
          rank_of(x));
    return shape_of((Ints){x->shape.dims, count});
}

Shape joined_shapes(Shape first, Shape second) {
    for (int d = 0; d < second.rank; d++) {
        shape_push(&first, second.dims[d]);
    }
    return first;
}

/* Of two sizes that must be equal. */
static Size simpler_size(Size x, Size y) {
    if (size_is_constant(x)) {
        return x;
    }
    return size_is_constant(y) || (size_as_symbol(y) && !size_as_symbol(x)) ? y : x;
}

Shape common_shape(const Shape *x, const Shape *y) {
    Shape shape = x->rank >= y->rank ? *x : *y;
    for (int back = 1; back <= x->rank && back <= y->rank; back++) {
        Size p = x->dims[x->rank - back];
        Size q = y->dims[y->rank - back];
        shape.dims[shape.rank - back] = size_is(p, 1) ? q : size_is(q, 1) ? p : simpler_size(p, q);
    }
    return shape;
}

Shape broadcast_shapes(Builder *b, const Shape *x, const Shape *y) {
    Shape shape = common_shape(x, y);
    require_expandable(b, x, &shape);
    require_expandable(b, y, &shape);
    return shape;
}

unsigned dim_range(int first, int end) {
    return end > first ? DIM(end) - DIM(first) : 0;
}

Shape dims_in(unsigned dims) {
    Shape list = {0};
    for (int d = 0; d < MAX_RANK; d++) {
        if (dims & DIM(d)) {
            shape_push(&list, size_of(d));
        }
    }
    return list;
}

Size count_over(const Value *x, unsigned dims) {
    Size count = size_of(1);
    for (int d = 0; d < rank_of(x); d++) {
        if (dims & DIM(d)) {
            count = size_mul(count, x->shape.dims[d]);
        }
    }
    return count;
}

DType floating_dtype(DType dtype) {
    return dtype_is_float(dtype_real(dtype)) ? dtype : PF_FLOAT32;
}

DType promoted_args(Arg x, Arg y) {
    return result_dtype((const Arg *[]){&x, &y}, 2);
}

Value *cast(Builder *b, Value *x, DType dtype) {
    return x->dtype == dtype ? x : CALL(b, OP_TO_COPY, x, dtype);
}

Value *widen(Builder *b, Value *x) {
    return x ? cast(b, x, dtype_compute(floating_dtype(x->dtype))) : NULL;
}

Value *wide_self(Builder *b, const Node *node) {
    return widen(b, get_self(node));
}

Value *like_self(Builder *b, const Node *node, Value *result) {
    return cast(b, result, floating_dtype(get_self(node)->dtype));
}

Value *build_tensor(Builder *b, Arg x, DType dtype) {
    return arg_is_tensor(&x) ? cast(b, x.value, dtype) : build_full(b, (Shape){0}, x, dtype);
}

Value *build_full(Builder *b, Shape shape, Arg number, DType dtype) {
    return CALL(b, OP_FULL, &shape, number, dtype);
}

Value *iota(Builder *b, Size count) {
    return CALL(b, OP_ARANGE, 0, count, 1);
}

Value *iota_along(Builder *b, Size count, int dim, int rank) {
    return along(b, iota(b, count), dim, rank);
}

/* The overload whose second operand is a number; OP_COUNT if there is none. */
static OpId overload_for_number(OpId op) {
    switch (op) {
    case OP_EQ: return OP_EQ_SCALAR;
    case OP_NE: return OP_NE_SCALAR;
    case OP_LT: return OP_LT_SCALAR;
    case OP_LE: return OP_LE_SCALAR;
    case OP_GT: return OP_GT_SCALAR;
    case OP_GE: return OP_GE_SCALAR;
    case OP_REMAINDER: return OP_REMAINDER_SCALAR;
    case OP_FMOD: return OP_FMOD_SCALAR;
    case OP_POW: return OP_POW_TENSOR_SCALAR;
    case OP_BITWISE_AND: return OP_BITWISE_AND_SCALAR;
    case OP_BITWISE_OR: return OP_BITWISE_OR_SCALAR;
    case OP_BITWISE_XOR: return OP_BITWISE_XOR_SCALAR;
    default: return OP_COUNT;
    }
}

/* Makes a number a tensor that promotes as it did. */
static Arg tensor_operand(Builder *b, Arg operand, DType common) {
    return arg_is_tensor(&operand) ? operand : ARG(build_tensor(b, operand, common));
}

Value *build_binary(Builder *b, OpId op, Arg x, Arg y) {
    if (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_DIV) {
        return CALL(b, op, x, y);
    }
    if (arg_is_tensor(&x) && !arg_is_tensor(&y) && overload_for_number(op) != OP_COUNT) {
        return CALL(b, overload_for_number(op), x, y);
    }
    DType common = promoted(x, y);
    x = tensor_operand(b, x, common);
    y = tensor_operand(b, y, common);
    return CALL(b, op, x, y);
}

Value *build_where(Builder *b, Value *condition, Arg x, Arg y) {
    DType common = promoted(x, y);
    x = tensor_operand(b, x, common);
    y = tensor_operand(b, y, common);
    return CALL(b, OP_WHERE, condition, x, y);
}

Value *invert(Builder *b, Value *condition) {
    return CALL(b, OP_BITWISE_NOT, condition);
}

Value *negate(Builder *b, Value *x) {
    return CALL(b, OP_NEG, x);
}

Value *absolute(Builder *b, Value *x) {
    return CALL(b, OP_ABS, x);
}

Value *square(Builder *b, Value *x) {
    return mul(b, x, x);
}

Value *is_nan(Builder *b, Value *x) {
    return ne(b, x, x);
}

Value *is_infinite(Builder *b, Value *x) {
    return CALL(b, OP_ISINF, x);
}

Value *scaled(Builder *b, Value *x, const Arg *factor) {
    return is_literal(factor, 1) ? x : mul(b, x, factor);
}

Value *copy_of(Builder *b, Value *x) {
    return CALL(b, OP_CLONE, x);
}

Value *reshape(Builder *b, Value *x, Shape shape) {
    return shape_same(&x->shape, &shape) ? x : CALL(b, OP_VIEW, x, &shape);
}

Value *flatten(Builder *b, Value *x, int first, int last) {
    first = wrap_dim(first, rank_of(x));
    last = wrap_dim(last, rank_of(x));
    CHECK(first <= last, "cannot flatten from dimension %d back to %d", first, last);
    if (!rank_of(x)) {
        return reshape(b, x, SHAPE(1));
    }
    Shape shape = with_size(x->shape, first, shape_product(&x->shape, first, last + 1));
    for (int d = first; d < last; d++) {
        shape_remove(&shape, first + 1);
    }
    return reshape(b, x, shape);
}

Value *unflatten(Builder *b, Value *x, int dim, Shape sizes) {
    check_rank(x, "the tensor", 1, MAX_RANK);
    dim = wrap_dim(dim, rank_of(x));
    sizes = resolved_shape(b, &sizes, x->shape.dims[dim]);
    Shape shape = x->shape;
    shape_remove(&shape, dim);
    for (int d = 0; d < sizes.rank; d++) {
        shape_insert(&shape, dim + d, sizes.dims[d]);
    }
    return reshape(b, x, shape);
}

Shape resolved_shape(Builder *b, const Shape *wanted, Size count) {
    Shape shape = *wanted;
    for (int d = 0; d < shape.rank; d++) {
        if (!size_is(shape.dims[d], -1)) {
            continue;
        }
        shape.dims[d] = size_of(1);
        require_sizes(b, &shape);
        Size others = shape_count(&shape);
        CHECK(!size_is(others, 0), "the size -1 is ambiguous beside a size 0");
        shape.dims[d] = size_div(count, others);
    }
    require_sizes(b, &shape);
    if (!size_same(shape_count(&shape), count)) {
        require(b, size_eq(shape_count(&shape), count), "shape %s does not fit %s elements",
                shape_string(b->arena, wanted), size_string(b->arena, count));
    }
    return shape;
}

Value *unsqueeze(Builder *b, Value *x, int dim) {
    Shape shape = x->shape;
    shape_insert(&shape, wrap_dim(dim, shape.rank + 1), size_of(1));
    return reshape(b, x, shape);
}

Value *squeeze(Builder *b, Value *x, int dim) {
    dim = wrap_dim(dim, rank_of(x));
    if (!rank_of(x)) {
        return x;
    }
    Shape shape = x->shape;
    shape_remove(&shape, dim);
    return reshape(b, x, shape);
}

Value *to_rank(Builder *b, Value *x, int rank) {
    Shape shape = x->shape;
    while (shape.rank < rank) {
        shape_insert(&shape, 0, size_of(1));
    }
    return reshape(b, x, shape);
}

Value *along(Builder *b, Value *vector, int dim, int rank) {
    Shape shape = {0};
    while (shape.rank < rank) {
        shape_push(&shape, size_of(1));
    }
    return reshape(b, vector, rank ? with_size(shape, dim, count_of(vector)) : shape);
}

Value *expand(Builder *b, Value *x, Shape shape) {
    return shape_same(&x->shape, &shape) ? x : CALL(b, OP_EXPAND, x, &shape);
}

Value *permute(Builder *b, Value *x, Shape order) {
    Shape identity = dims_in(dim_range(0, rank_of(x)));
    return shape_same(&order, &identity) ? x : CALL(b, OP_PERMUTE, x, &order);
}

Value *transpose(Builder *b, Value *x, int dim0, int dim1) {
    dim0 = wrap_dim(dim0, rank_of(x));
    dim1 = wrap_dim(dim1, rank_of(x));
    Shape order = dims_in(dim_range(0, rank_of(x)));
    order.dims[dim0] = size_of(dim1);
    order.dims[dim1] = size_of(dim0);
    return permute(b, x, order);
}

Value *move_dim(Builder *b, Value *x, int from, int to) {
    from = wrap_dim(from, rank_of(x));
    to = wrap_dim(to, rank_of(x));
    if (from == to) {
        return x;
    }
    Shape order = dims_in(dim_range(0, rank_of(x)) & ~DIM(from));
    shape_insert(&order, to, size_of(from));
    return permute(b, x, order);
}

Value *flip(Builder *b, Value *x, int dim) {
    return CALL(b, OP_FLIP, x, INTS(dim));
}

Value *narrow(Builder *b, Value *x, int dim, Size start, Size length) {
    check_rank(x, "the tensor", 1, MAX_RANK);
    Size size = size_at(x, dim);
    if (size_is(start, 0) && size_same(length, size)) {
        return x;
    }
    Size end = size_add(start, length);
    Size inside =
        size_and(size_le(size_of(0), start), size_and(size_le(start, end), size_le(end, size)));
    if (!size_is(inside, 1)) {
        require(b, inside, "%s elements from position %s do not fit in a dimension of size %s",
                size_string(b->arena, length), size_string(b->arena, start),
                size_string(b->arena, size));
    }
    /* The slice's length is clamped, which hides that it is `length` unless that can be proved. */
    return reshape(b, slice(b, x, dim, start, end), with_size(x->shape, dim, length));
}

Value *cat_all(Builder *b, Value *const *values, int count, int dim) {
    return CALL(b, OP_CAT, tensor_list(b, values, count), dim);
}

Value *stack_all(Builder *b, Value *const *values, int count, int dim) {
    Value **pieces = NEW_ARRAY(b->arena, Value *, count);
    for (int i = 0; i < count; i++) {
        require_shape(b, values[i], &values[0]->shape, "each stacked tensor");
        pieces[i] = unsqueeze(b, values[i], dim);
    }
    return cat_all(b, pieces, count, dim);
}

Value *build_pad(Builder *b, Value *x, int dim, Size before, Size after, Arg number) {
    if (size_is(before, 0) && size_is(after, 0)) {
        return x;
    }
    Size widths[2 * MAX_RANK] = {{0}};
    int count = 2 * (rank_of(x) - wrap_dim(dim, rank_of(x)));
    CHECK(count > 0, "a tensor of rank 0 cannot be padded");
    widths[count - 2] = before;
    widths[count - 1] = after;
    return CALL(b, OP_CONSTANT_PAD, x, ((Ints){widths, count}), number);
}

Value *reduce(Builder *b, OpId op, Value *x, unsigned dims, bool keepdim) {
    dims &= dim_range(0, rank_of(x));
    if (!dims && rank_of(x)) { /* to PyTorch an empty list means all dimensions */
        return reduce(b, op, unsqueeze(b, x, 0), DIM(0), false);
    }
    Shape list = dims_in(dims);
    return CALL(b, op, x, &list, keepdim);
}

Value *reduce_dim(Builder *b, OpId op, Value *x, int dim, bool keepdim) {
    return reduce(b, op, x, DIM(wrap_dim(dim, rank_of(x))), keepdim);
}

Value *reduce_all(Builder *b, OpId op, Value *x) {
    return reduce(b, op, x, dim_range(0, rank_of(x)), false);
}

Value *give_all(Builder *b, const Node *node) {
    EACH(result, node->results) {
        give(b, *result);
    }
    return NULL;
}

Value *give_two(Builder *b, Value *first, Value *second) {
    give(b, first);
    give(b, second);
    return NULL;
}
