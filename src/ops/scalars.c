/* Python's numbers. The host computes those that follow from sizes; the others become tensors. */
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

static const NumberOp number_forms[OP_COUNT] = {
    [OP_PY_ADD] = NUMBER_ADD,
    [OP_PY_SUB] = NUMBER_SUBTRACT,
    [OP_PY_MUL] = NUMBER_MULTIPLY,
    [OP_PY_TRUEDIV] = NUMBER_DIVIDE,
    [OP_PY_FLOORDIV] = NUMBER_FLOOR_DIVIDE,
    [OP_PY_MOD] = NUMBER_MODULO,
    [OP_PY_POW] = NUMBER_POWER,
    [OP_PY_LSHIFT] = NUMBER_SHIFT_LEFT,
    [OP_PY_RSHIFT] = NUMBER_SHIFT_RIGHT,
    [OP_PY_MAX] = NUMBER_MAX,
    [OP_PY_MIN] = NUMBER_MIN,
    [OP_PY_EQ] = NUMBER_EQUAL,
    [OP_PY_NE] = NUMBER_UNEQUAL,
    [OP_PY_LT] = NUMBER_LESS,
    [OP_PY_LE] = NUMBER_AT_MOST,
    [OP_PY_GT] = NUMBER_GREATER,
    [OP_PY_GE] = NUMBER_AT_LEAST,
    [OP_PY_AND] = NUMBER_BIT_AND,
    [OP_PY_OR] = NUMBER_BIT_OR,
    [OP_PY_XOR] = NUMBER_BIT_XOR,
    [OP_PY_NEG] = NUMBER_NEGATE,
    [OP_PY_ABS] = NUMBER_ABSOLUTE,
    [OP_PY_POS] = NUMBER_IDENTITY,
    [OP_PY_FLOAT] = NUMBER_FLOAT,
    [OP_PY_SQRT] = NUMBER_FLOAT,
    [OP_PY_LOG2] = NUMBER_FLOAT,
    [OP_PY_TRUNC] = NUMBER_TRUNCATE,
    [OP_PY_INT] = NUMBER_TRUNCATE,
    [OP_PY_FLOOR] = NUMBER_FLOOR,
    [OP_PY_CEIL] = NUMBER_CEIL,
    [OP_PY_ROUND] = NUMBER_ROUND,
};

static const OpId tensor_forms[OP_COUNT] = {
    [OP_PY_ADD] = OP_ADD,
    [OP_PY_SUB] = OP_SUB,
    [OP_PY_MUL] = OP_MUL,
    [OP_PY_TRUEDIV] = OP_DIV,
    [OP_PY_FLOORDIV] = OP_FLOOR_DIVIDE,
    [OP_PY_MOD] = OP_REMAINDER,
    [OP_PY_POW] = OP_POW,
    [OP_PY_MAX] = OP_MAXIMUM,
    [OP_PY_MIN] = OP_MINIMUM,
    [OP_PY_EQ] = OP_EQ,
    [OP_PY_NE] = OP_NE,
    [OP_PY_LT] = OP_LT,
    [OP_PY_LE] = OP_LE,
    [OP_PY_GT] = OP_GT,
    [OP_PY_GE] = OP_GE,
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

/* Whether the last bits of the node's float could decide an int or a bool. */
static bool decides_an_integer(const Node *node, int depth) {
    if (!depth || !node->results.count || node->results.items[0]->kind != VALUE_FLOAT) {
        return true;
    }
    EACH_USE(use, node->results.items[0]) {
        const Node *user = use->user;
        if (user && user->results.count == 1 && user->results.items[0]->kind != VALUE_TENSOR &&
            decides_an_integer(user, depth - 1)) {
            return true;
        }
    }
    return false;
}

static DType python_float_dtype(const Builder *b, const Node *node) {
    enum { DEPTH = 12 };
    bool narrow = b->graph->program->lacks_float64 && !decides_an_integer(node, DEPTH);
    return narrow ? PF_FLOAT32 : PF_FLOAT64;
}

/* For floats that come from the data. */
static Value *by_tensors(Builder *b, const Node *node) {
    CHECK(tensor_forms[node->op->id], "shifts and bitwise operators take no floats");
    Arg operands[2];
    for (int i = 0; i < node->arg_count; i++) {
        operands[i] = ARG(as_tensor(b, node->args[i], python_float_dtype(b, node)));
    }
    const Op *op = &op_table[tensor_forms[node->op->id]];
    Value *result = build_node(b, op, operands, node->arg_count)->results.items[0];
    bool rounds = number_forms[node->op->id] >= NUMBER_TRUNCATE;
    return CALL(b, OP_ITEM, rounds ? cast(b, result, PF_INT64) : result);
}

static Number computed_on_host(Builder *b, OpId id, Number x, Number y) {
    const NumberOp op = number_forms[id];
    if (op >= NUMBER_DIVIDE && op <= NUMBER_MODULO) {
        require(b, number_truth(y), "a size is divided by zero");
    }
    if (id == OP_PY_SQRT || id == OP_PY_LOG2) {
        return number_call(id == OP_PY_SQRT ? ATOM_SQRT : ATOM_LOG2, x, x);
    }
    const Number result = op < NUMBER_IDENTITY ? number_binary(op, x, y) : number_unary(op, x);
    if (!result.is_float &&
        (op == NUMBER_POWER || op == NUMBER_SHIFT_LEFT || op == NUMBER_SHIFT_RIGHT)) {
        require(b, size_le(size_of(0), y.size), "an exponent or a shift is negative");
    }
    return result;
}

Value *expand_python(Builder *b, const Node *node) {
    const Arg *first = &node->args[0];
    const Arg *last = &node->args[node->arg_count - 1];
    Number x;
    Number y;
    if (!arg_as_number(first, &x) || !arg_as_number(last, &y)) {
        return by_tensors(b, node);
    }
    const NumberOp op = number_forms[node->op->id];
    const Number result = computed_on_host(b, node->op->id, x, y);
    if (result.is_float) {
        Value *value = typed_number(b, VALUE_FLOAT, result.size);
        value->on_host = true;
        value->size = result.size;
        return value;
    }
    const bool compares = op >= NUMBER_EQUAL && op <= NUMBER_AT_LEAST;
    const bool joins_bools = op >= NUMBER_BIT_AND && op <= NUMBER_BIT_XOR &&
                             first->kind == ARG_BOOL && last->kind == ARG_BOOL;
    return compares || joins_bools ? boolean(b, result.size) : integer(b, result.size);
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
    Value *first = as_tensor(b, then, python_float_dtype(b, node));
    Value *second = as_tensor(b, otherwise, first->dtype);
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
