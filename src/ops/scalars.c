/* Python's numbers. Ints and bools are sizes, so they need no nodes; floats become tensors. */
#include "ops/helpers.h"

static Value *integer(Builder *b, Size size) {
    return typed_number(b, VALUE_INT, size);
}

static Value *boolean(Builder *b, Size condition) {
    return typed_number(b, VALUE_BOOL, condition);
}

static Shape eager_strides(const Value *x) {
    return x->layout ? x->layout->strides : shape_strides(&x->shape);
}

Value *expand_sym_size(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    check_rank(x, "the tensor", 1, MAX_RANK);
    Shape sizes = node->op->id == OP_SYM_STRIDE ? eager_strides(x) : x->shape;
    return integer(b, sizes.dims[get_dim(node, "dim", rank_of(x))]);
}

Value *expand_sym_numel(Builder *b, const Node *node) {
    return integer(b, count_of(get_self(node)));
}

Value *expand_sym_storage_offset(Builder *b, const Node *node) {
    const EagerLayout *layout = get_self(node)->layout;
    return integer(b, layout ? layout->offset : size_of(0));
}

Value *expand_sym_is_contiguous(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    if (get_arg(node, "memory_format")->size.constant != FORMAT_CONTIGUOUS) {
        fail(PF_UNSUPPORTED, "only the contiguous memory format can be tested for");
    }
    Shape actual = eager_strides(x);
    Shape dense = shape_strides(&x->shape);
    Size same = size_of(1);
    for (int d = 0; d < rank_of(x); d++) {
        same = size_and(same, size_or(size_eq(x->shape.dims[d], size_of(1)),
                                      size_eq(actual.dims[d], dense.dims[d])));
    }
    return boolean(b, size_or(same, size_eq(count_of(x), size_of(0))));
}

Value *expand_is_nonzero(Builder *b, const Node *node) {
    return CALL(b, OP_ITEM, cast(b, get_self(node), PF_BOOL));
}

Value *expand_equal(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *y = get_tensor(node, "other");
    require_shape(b, y, &x->shape, "`other`");
    return CALL(b, OP_ITEM, reduce_all(b, OP_ALL, eq(b, x, y)));
}

/* Assertions */

static void assert_size(Builder *b, Size condition, const char *message) {
    if (!size_is(condition, 1)) {
        BUILD(b, OP_ASSERT_SCALAR, arg_condition(condition), message);
    }
}

Value *expand_constrain_range(Builder *b, const Node *node) {
    Size size = get_size(node, "size");
    if (has_arg(node, "min") || node->op->id == OP_CONSTRAIN_RANGE_FOR_SIZE) {
        Size least = has_arg(node, "min") ? get_size(node, "min") : size_of(0);
        assert_size(b, size_le(least, size), "a size is below its declared range");
    }
    if (has_arg(node, "max")) {
        assert_size(b, size_le(size, get_size(node, "max")), "a size is above its declared range");
    }
    return NULL;
}

/* Strides, device and layout mean nothing here. */
Value *expand_assert_metadata(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    DType dtype = get_dtype(node, "dtype", x->dtype);
    CHECK(dtype == x->dtype, "expected a %s tensor, not %s", dtype_name(dtype),
          dtype_name(x->dtype));
    if (has_arg(node, "size")) {
        Shape shape = get_shape(node, "size");
        require_shape(b, x, &shape, "the tensor");
    }
    return NULL;
}

Value *expand_assert_async(Builder *b, const Node *node) {
    return give_all(b, BUILD(b, OP_ASSERT_TENSOR, get_self(node), "an assertion failed"));
}

/* Arithmetic */

static bool is_whole(const Arg *arg) {
    return arg->kind == ARG_INT || arg->kind == ARG_BOOL;
}

static Value *real_tensor(Builder *b, const Arg *number) {
    return as_tensor(b, number, PF_FLOAT64);
}

static Size whole_power(Size base, Size exponent) {
    int64_t count = constant_of(exponent, "the exponent of a size");
    if (count < 0 || count > 63) {
        fail(PF_UNSUPPORTED, "a size cannot be raised to the power %lld", (long long)count);
    }
    Size result = size_of(1);
    while (count--) {
        result = size_mul(result, base);
    }
    return result;
}

static Size divisor(Builder *b, Size size) {
    require(b, size_ne(size, size_of(0)), "a size is divided by zero");
    return size;
}

static Value *whole_result(Builder *b, OpId op, Size x, Size y) {
    switch (op) {
    case OP_PY_ADD: return integer(b, size_add(x, y));
    case OP_PY_SUB: return integer(b, size_sub(x, y));
    case OP_PY_MUL: return integer(b, size_mul(x, y));
    case OP_PY_FLOORDIV: return integer(b, size_div(x, divisor(b, y)));
    case OP_PY_MOD: return integer(b, size_mod(x, divisor(b, y)));
    case OP_PY_POW: return integer(b, whole_power(x, y));
    case OP_PY_LSHIFT: return integer(b, size_mul(x, whole_power(size_of(2), y)));
    case OP_PY_RSHIFT: return integer(b, size_div(x, whole_power(size_of(2), y)));
    case OP_PY_MAX: return integer(b, size_max(x, y));
    case OP_PY_MIN: return integer(b, size_min(x, y));
    case OP_PY_EQ: return boolean(b, size_eq(x, y));
    case OP_PY_NE: return boolean(b, size_ne(x, y));
    case OP_PY_LT: return boolean(b, size_lt(x, y));
    case OP_PY_LE: return boolean(b, size_le(x, y));
    case OP_PY_GT: return boolean(b, size_lt(y, x));
    case OP_PY_GE: return boolean(b, size_le(y, x));
    default: return NULL;
    }
}

static const OpId tensor_forms[OP_COUNT] = {
    [OP_PY_ADD] = OP_ADD,
    [OP_PY_SUB] = OP_SUB,
    [OP_PY_MUL] = OP_MUL,
    [OP_PY_TRUEDIV] = OP_DIV,
    [OP_PY_FLOORDIV] = OP_FLOOR_DIVIDE,
    [OP_PY_MOD] = OP_REMAINDER,
    [OP_PY_POW] = OP_POW,
    [OP_PY_LSHIFT] = OP_BITWISE_LEFT_SHIFT,
    [OP_PY_RSHIFT] = OP_BITWISE_RIGHT_SHIFT,
    [OP_PY_MAX] = OP_MAXIMUM,
    [OP_PY_MIN] = OP_MINIMUM,
    [OP_PY_EQ] = OP_EQ,
    [OP_PY_NE] = OP_NE,
    [OP_PY_LT] = OP_LT,
    [OP_PY_LE] = OP_LE,
    [OP_PY_GT] = OP_GT,
    [OP_PY_GE] = OP_GE,
    [OP_PY_AND] = OP_BITWISE_AND,
    [OP_PY_OR] = OP_BITWISE_OR,
    [OP_PY_XOR] = OP_BITWISE_XOR,
    [OP_PY_NEG] = OP_NEG,
    [OP_PY_ABS] = OP_ABS,
    [OP_PY_POS] = OP_ALIAS,
    [OP_PY_FLOAT] = OP_ALIAS,
    [OP_PY_SQRT] = OP_SQRT,
    [OP_PY_LOG2] = OP_LOG2,
    [OP_PY_TRUNC] = OP_TRUNC,
    [OP_PY_INT] = OP_TRUNC,
    [OP_PY_FLOOR] = OP_FLOOR,
    [OP_PY_CEIL] = OP_CEIL,
    [OP_PY_ROUND] = OP_ROUND,
};

static Value *by_tensors(Builder *b, const Node *node, DType dtype) {
    Arg operands[2];
    for (int i = 0; i < node->arg_count; i++) {
        operands[i] = ARG(as_tensor(b, node->args[i], dtype));
    }
    const Op *op = &op_table[tensor_forms[node->op->id]];
    return build_node(b, op, operands, node->arg_count)->results.items[0];
}

Value *expand_python_real(Builder *b, const Node *node) {
    return CALL(b, OP_ITEM, by_tensors(b, node, PF_FLOAT64));
}

Value *expand_python_binary(Builder *b, const Node *node) {
    const Arg *x = &node->args[0];
    const Arg *y = &node->args[1];
    if (!is_whole(x) || !is_whole(y) ||
        (node->op->id == OP_PY_POW && size_range(y->size).max < 0)) {
        return expand_python_real(b, node);
    }
    return whole_result(b, node->op->id, x->size, y->size);
}

Value *expand_python_bitwise(Builder *b, const Node *node) {
    if (node->args[0].kind != ARG_BOOL || node->args[1].kind != ARG_BOOL) {
        return CALL(b, OP_ITEM, by_tensors(b, node, PF_INT64));
    }
    Size x = node->args[0].size;
    Size y = node->args[1].size;
    OpId op = node->op->id;
    return boolean(b, op == OP_PY_AND  ? size_and(x, y)
                      : op == OP_PY_OR ? size_or(x, y)
                                       : size_ne(x, y));
}

Value *expand_python_sign(Builder *b, const Node *node) {
    if (!is_whole(&node->args[0])) {
        return expand_python_real(b, node);
    }
    Size x = node->args[0].size;
    Size negated = size_times(x, -1);
    OpId op = node->op->id;
    return integer(b, op == OP_PY_NEG ? negated : op == OP_PY_ABS ? size_max(x, negated) : x);
}

Value *expand_python_not(Builder *b, const Node *node) {
    return boolean(b, size_eq(get_size(node, "a"), size_of(0)));
}

Value *expand_python_choice(Builder *b, const Node *node) {
    Size condition = size_ne(get_size(node, "b"), size_of(0));
    const Arg *then = get_arg(node, "t");
    const Arg *otherwise = get_arg(node, "f");
    if (is_whole(then) && is_whole(otherwise)) {
        return typed_number(b, then->kind == ARG_BOOL ? VALUE_BOOL : VALUE_INT,
                            size_select(condition, then->size, otherwise->size));
    }
    Value *first = real_tensor(b, then);
    Value *second = real_tensor(b, otherwise);
    return CALL(b, OP_ITEM, where(b, as_tensor(b, condition, PF_BOOL), first, second));
}

Value *expand_python_sum(Builder *b, const Node *node) {
    Ints terms = get_ints(node, "terms");
    Size sum = size_of(0);
    EACH(term, terms) {
        sum = size_add(sum, *term);
    }
    return integer(b, sum);
}

/* A float that was made from sizes, as in int(0.5 * size), where no rounding can have changed
 * which whole numbers it lies between. */
typedef struct SizeRatio {
    Size numerator;
    int64_t denominator;
} SizeRatio;

enum { FRACTION_LIMIT = 1 << 16, FRACTION_DEPTH = 4 };

static bool is_exact(SizeRatio fraction) {
    return !(fraction.denominator & (fraction.denominator - 1));
}

static bool literal_fraction(double value, SizeRatio *out) {
    for (int64_t scale = 1; scale <= FRACTION_LIMIT && fabs(value) <= FRACTION_LIMIT; scale *= 2) {
        double numerator = value * (double)scale;
        if (numerator == trunc(numerator)) {
            *out = (SizeRatio){size_of((int64_t)numerator), scale};
            return true;
        }
    }
    return false;
}

static bool as_fraction(const Arg *arg, int depth, SizeRatio *out) {
    if (is_whole(arg)) {
        *out = (SizeRatio){arg->size, 1};
        return true;
    }
    if (arg->kind == ARG_FLOAT) {
        return literal_fraction(arg->real, out);
    }
    const Node *node = arg->value->node;
    OpId op = node && depth ? node->op->id : OP_COUNT;
    if (op == OP_PY_FLOAT) {
        return as_fraction(&node->args[0], depth - 1, out);
    }
    SizeRatio x;
    SizeRatio y;
    if ((op != OP_PY_MUL && op != OP_PY_TRUEDIV) || !as_fraction(&node->args[0], depth - 1, &x) ||
        !as_fraction(&node->args[1], depth - 1, &y) || !is_exact(x) || !is_exact(y)) {
        return false;
    }
    if (op == OP_PY_TRUEDIV) {
        int64_t by = y.numerator.constant;
        if (!size_is_constant(y.numerator) || by <= 0 || by > FRACTION_LIMIT) {
            return false;
        }
        y = (SizeRatio){size_of(y.denominator), by};
    }
    *out = (SizeRatio){size_mul(x.numerator, y.numerator), x.denominator * y.denominator};
    return out->denominator <= FRACTION_LIMIT;
}

Value *expand_python_rounding(Builder *b, const Node *node) {
    OpId rounding = tensor_forms[node->op->id];
    SizeRatio x;
    if (!as_fraction(&node->args[0], FRACTION_DEPTH, &x) ||
        (rounding == OP_ROUND && x.denominator > 1)) {
        return CALL(b, OP_ITEM, cast(b, by_tensors(b, node, PF_FLOAT64), PF_INT64));
    }
    Size up = size_ceil_div(x.numerator, size_of(x.denominator));
    Size down = size_div(x.numerator, size_of(x.denominator));
    if (rounding == OP_TRUNC) {
        return integer(b, size_select(size_lt(x.numerator, size_of(0)), up, down));
    }
    return integer(b, rounding == OP_CEIL ? up : down);
}
