/* Shape rules of the primitives that compute. Code generation trusts what these accept. */
#include "ops/helpers.h"

/* The broadcast shape of the first `count` arguments. */
static Shape operand_shape(Builder *b, const Node *node, int count) {
    Shape shape = {0};
    for (int i = 0; i < count; i++) {
        if (arg_is_tensor(&node->args[i])) {
            shape = broadcast_shapes(b, &shape, &node->args[i].value->shape);
        }
    }
    return shape;
}

static DType operand_dtype(const Node *node) {
    return promoted(node->args[0], node->args[node->arg_count > 1]);
}

static Value *pointwise_result(Builder *b, const Node *node, DType dtype) {
    Shape shape = operand_shape(b, node, node->arg_count > 1 ? 2 : 1);
    require_sizes(b, &shape);
    return typed(b, dtype, &shape);
}

Value *infer_floating(Builder *b, const Node *node) {
    return pointwise_result(b, node, floating_dtype(operand_dtype(node)));
}

Value *infer_promoted(Builder *b, const Node *node) {
    DType dtype = operand_dtype(node);
    if (has_param(node, "alpha") && !dtype_is_float(dtype)) {
        const Arg *alpha = get_arg(node, "alpha");
        CHECK(alpha->kind == ARG_INT || alpha->kind == ARG_BOOL,
              "`alpha` must be an integer for %s tensors", dtype_name(dtype));
    }
    return pointwise_result(b, node, dtype);
}

static void refuse_bools(const Node *node) {
    CHECK(operand_dtype(node) != PF_BOOL, "this operator does not take bool tensors");
}

Value *infer_arithmetic(Builder *b, const Node *node) {
    refuse_bools(node);
    return infer_promoted(b, node);
}

Value *infer_bitwise(Builder *b, const Node *node) {
    CHECK(!dtype_is_float(operand_dtype(node)), "this operator does not take floats");
    return infer_promoted(b, node);
}

Value *infer_shift(Builder *b, const Node *node) {
    refuse_bools(node);
    return infer_bitwise(b, node);
}

Value *infer_div_mode(Builder *b, const Node *node) {
    if (!has_arg(node, "rounding_mode")) {
        return infer_floating(b, node);
    }
    const char *mode = get_string(node, "rounding_mode");
    CHECK(string_equal(mode, "floor") || string_equal(mode, "trunc"),
          "`rounding_mode` must be \"floor\" or \"trunc\", not \"%s\"", mode);
    return infer_arithmetic(b, node);
}

Value *infer_comparison(Builder *b, const Node *node) {
    return pointwise_result(b, node, PF_BOOL);
}

Value *infer_where(Builder *b, const Node *node) {
    DType condition = promoted(node->args[0], node->args[0]);
    CHECK(condition == PF_BOOL, "the condition must be bool, not %s", dtype_name(condition));
    Shape shape = operand_shape(b, node, 3);
    require_sizes(b, &shape);
    return typed(b, promoted(node->args[1], node->args[2]), &shape);
}

/* A traced vmap also converts plain numbers with it. */
Value *infer_to_copy(Builder *b, const Node *node) {
    const Shape shape = operand_shape(b, node, 1);
    return typed(b, get_dtype(node, "dtype", promoted(node->args[0], node->args[0])), &shape);
}

Value *infer_same(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    return typed(b, x->dtype, &x->shape);
}

Value *infer_full(Builder *b, const Node *node) {
    const Arg *number = get_arg(node, "fill_value");
    Shape shape = get_shape(node, "size");
    require_sizes(b, &shape);
    return typed(b, get_dtype(node, "dtype", promoted(number, number)), &shape);
}

/* True for an int, or a float that is whole. */
static bool whole_number(const Arg *arg, Size *size) {
    if (arg->kind == ARG_INT || arg->kind == ARG_BOOL) {
        *size = arg->size;
        return true;
    }
    if (arg->kind != ARG_FLOAT || arg->real != trunc(arg->real) || fabs(arg->real) > 0x1p53) {
        return false;
    }
    *size = size_of((int64_t)arg->real);
    return true;
}

static Size whole_range_length(Builder *b, Size start, Size end, Size step) {
    Size span = size_sub(end, start);
    if (size_range(step).max < 0) {
        span = size_times(span, -1);
        step = size_times(step, -1);
    }
    require(b, size_lt(size_of(0), step), "the step of a range must not be 0");
    require(b, size_le(size_of(0), span), "the ends of a range must agree with its step's sign");
    return size_ceil_div(span, step);
}

static Size real_range_length(Builder *b, const Node *node) {
    Number start;
    Number end;
    Number step;
    if (!arg_as_number(&node->args[0], &start) || !arg_as_number(&node->args[1], &end) ||
        !arg_as_number(&node->args[2], &step)) {
        fail(PF_UNSUPPORTED, "a range with fractions cannot depend on the data");
    }
    Number steps = number_binary(NUMBER_DIVIDE, number_binary(NUMBER_SUBTRACT, end, start), step);
    Size length = number_unary(NUMBER_CEIL, steps).size;
    require(b, number_binary(NUMBER_AT_LEAST, steps, number_of_float(0)).size,
            "the step of a range must not be 0, and its ends must agree with the step's sign");
    return size_max(length, size_of(0));
}

Value *infer_arange(Builder *b, const Node *node) {
    const Arg *args = node->args;
    bool real = dtype_is_float(result_dtype((const Arg *[]){&args[0], &args[1], &args[2]}, 3));
    DType dtype = get_dtype(node, "dtype", real ? PF_FLOAT32 : PF_INT64);
    CHECK(dtype != PF_BOOL, "a range cannot be bool");
    Size start;
    Size end;
    Size step;
    bool whole = whole_number(&args[0], &start) && whole_number(&args[1], &end) &&
                 whole_number(&args[2], &step);
    Shape shape =
        SHAPE(whole ? whole_range_length(b, start, end, step) : real_range_length(b, node));
    return typed(b, dtype, &shape);
}

static Value *reduced(Builder *b, const Node *node, DType dtype) {
    const Value *x = get_self(node);
    unsigned dims = get_dim_set(node, "dim", rank_of(x));
    bool keepdim = get_bool(node, "keepdim");
    Shape shape = {0};
    for (int d = 0; d < rank_of(x); d++) {
        if (keepdim || !(dims & DIM(d))) {
            shape_push(&shape, dims & DIM(d) ? size_of(1) : x->shape.dims[d]);
        }
    }
    return typed(b, dtype, &shape);
}

static DType total_dtype(const Node *node) {
    DType dtype = get_self(node)->dtype;
    return get_dtype(node, "dtype", dtype_is_float(dtype) ? dtype : PF_INT64);
}

Value *infer_total(Builder *b, const Node *node) {
    return reduced(b, node, total_dtype(node));
}

static Value *reduced_from_some(Builder *b, const Node *node, DType dtype) {
    const Value *x = get_self(node);
    require(b, size_lt(size_of(0), count_over(x, get_dim_set(node, "dim", rank_of(x)))),
            "an empty dimension has no greatest or least element");
    return reduced(b, node, dtype);
}

Value *infer_extreme(Builder *b, const Node *node) {
    return (node->op->id == OP_AMAX_OR_LEAST ? reduced : reduced_from_some)(b, node,
                                                                            get_self(node)->dtype);
}

Value *infer_extreme_position(Builder *b, const Node *node) {
    return reduced_from_some(b, node, PF_INT64);
}

Value *infer_running_total(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    get_dim(node, "dim", rank_of(x));
    return typed(b, total_dtype(node), &x->shape);
}

Value *infer_logcumsumexp(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    check_float(x);
    get_dim(node, "dim", rank_of(x));
    return infer_same(b, node);
}

Value *infer_values_and_positions(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    get_dim(node, "dim", rank_of(x));
    Value *values = infer_same(b, node);
    return give_two(b, values, typed(b, PF_INT64, &x->shape));
}

Value *infer_bmm(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    const Value *y = get_tensor(node, "mat2");
    check_rank(x, "the first operand", 3, 3);
    check_rank(y, "the second operand", 3, 3);
    check_same_dtype(x, y);
    CHECK(x->dtype != PF_BOOL, "bool matrices cannot be multiplied");
    require_equal(b, size_at(x, 0), size_at(y, 0), "the batch sizes of a matrix product");
    require_equal(b, size_at(x, 2), size_at(y, 1), "the inner sizes of a matrix product");
    Shape shape = with_size(x->shape, 2, size_at(y, 2));
    require_sizes(b, &shape);
    return typed(b, x->dtype, &shape);
}

Value *infer_nonzero(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    Shape shape = SHAPE(fresh_size(b, (Range){0, size_range(count_of(x)).max}), rank_of(x));
    return typed(b, PF_INT64, &shape);
}

static void require_one_element(Builder *b, const Value *x) {
    require(b, size_eq(count_of(x), size_of(1)), "expected a tensor of one element");
}

Value *infer_item(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    require_one_element(b, x);
    if (dtype_is_float(x->dtype)) {
        return typed_number(b, VALUE_FLOAT, size_of(0));
    }
    Range range = {INT64_MIN, INT64_MAX};
    if (x->dtype != PF_UINT64) {
        range = (Range){dtype_least(x->dtype), dtype_greatest(x->dtype)};
    }
    return typed_number(b, x->dtype == PF_BOOL ? VALUE_BOOL : VALUE_INT, fresh_size(b, range));
}

Value *infer_nothing(Builder *b, const Node *node) {
    (void)b;
    (void)node;
    return NULL;
}

Value *infer_assert_tensor(Builder *b, const Node *node) {
    require_one_element(b, get_self(node));
    return NULL;
}
