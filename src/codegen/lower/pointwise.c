/* Pointwise primitives, with the corner cases of eager PyTorch. */
#include "codegen/lower/lowering.h"

static const Term *add(const Term *a, const Term *b) {
    return term_combine(COMBINE_SUM, a, b);
}

static const Term *subtract(const Term *a, const Term *b) {
    return term_binary(PF_OP_SUB, a, b);
}

static const Term *both(const Term *a, const Term *b) {
    return term_binary(PF_OP_AND, a, b);
}

static const Term *compare(pf_op op, const Term *a, double value) {
    return term_binary(op, a, term_like(a, value));
}

/* Whether C's remainder has the wrong sign for Python's. */
static const Term *needs_flooring(const Term *remainder, const Term *divisor) {
    return both(
        compare(PF_OP_NE, remainder, 0),
        term_binary(PF_OP_XOR, compare(PF_OP_LT, remainder, 0), compare(PF_OP_LT, divisor, 0)));
}

typedef struct Quotient {
    const Term *truncated, *remainder;
} Quotient;

/* Hardware traps on a divisor of 0, and on the least integer divided by -1. */
static Quotient divide_integers(Lowering *l, const Term *a, const Term *b) {
    const Term *one = term_like(b, 1);
    const Term *nonzero = compare(PF_OP_NE, b, 0);
    const Term *divisor = term_select(nonzero, b, one);
    const Term *negates =
        dtype_is_signed(b->dtype) ? compare(PF_OP_EQ, b, -1) : term_integer(b->pool, PF_BOOL, 0);
    divisor = term_check(nonzero, add_fault(l, "an integer is divided by zero"),
                         term_select(negates, one, divisor));
    const Term *quotient = term_binary(PF_OP_DIV, a, divisor);
    return (Quotient){term_select(negates, term_unary(PF_OP_NEG, quotient), quotient),
                      term_binary(PF_OP_REM, a, divisor)};
}

static const Term *c_remainder(Lowering *l, const Term *a, const Term *b) {
    return dtype_is_float(a->dtype) ? term_binary(PF_OP_REM, a, b)
                                    : divide_integers(l, a, b).remainder;
}

static const Term *python_remainder(Lowering *l, const Term *a, const Term *b) {
    const Term *remainder = c_remainder(l, a, b);
    return term_select(needs_flooring(remainder, b), add(remainder, b), remainder);
}

/* Python's: floor(a / b) would be wrong where the quotient rounds up to a whole number. */
static const Term *floor_divide_floats(const Term *a, const Term *b) {
    const Term *one = term_like(a, 1);
    const Term *remainder = term_binary(PF_OP_REM, a, b);
    const Term *whole = term_binary(PF_OP_DIV, subtract(a, remainder), b);
    whole = term_select(needs_flooring(remainder, b), subtract(whole, one), whole);
    const Term *below = term_unary(PF_OP_FLOOR, whole);
    const Term *nearest = term_select(
        term_binary(PF_OP_LT, term_like(a, 0.5), subtract(whole, below)), add(below, one), below);
    const Term *plain = term_binary(PF_OP_DIV, a, b);
    const Term *zero = term_binary(PF_OP_COPYSIGN, term_like(a, 0), plain);
    return term_select(compare(PF_OP_EQ, b, 0), plain,
                       term_select(compare(PF_OP_EQ, whole, 0), zero, nearest));
}

static const Term *divide(Lowering *l, const Term *a, const Term *b, DType dtype) {
    const char *mode =
        has_arg(l->node, "rounding_mode") ? get_string(l->node, "rounding_mode") : NULL;
    bool floors = string_equal(mode, "floor");
    if (!dtype_is_float(dtype)) {
        Quotient quotient = divide_integers(l, a, b);
        return floors ? subtract(quotient.truncated,
                                 term_cast(needs_flooring(quotient.remainder, b), dtype))
                      : quotient.truncated;
    }
    const Term *plain = term_binary(PF_OP_DIV, a, b);
    return floors ? floor_divide_floats(a, b)
           : mode ? term_unary(PF_OP_TRUNC, term_cast(plain, dtype))
                  : plain;
}

/* A count outside the width shifts everything out. */
static const Term *shift(pf_op op, const Term *a, const Term *count) {
    int last = 8 * dtype_bytes(a->dtype) - 1;
    const Term *fits =
        both(term_binary(PF_OP_LE, term_like(count, 0), count), compare(PF_OP_LE, count, last));
    const Term *shifted = term_binary(op, a, term_select(fits, count, term_like(count, last)));
    return op == PF_OP_SHR && dtype_is_signed(a->dtype)
               ? shifted
               : term_select(fits, shifted, term_like(a, 0));
}

static const Term *absolute(const Term *a) {
    if (dtype_is_float(a->dtype)) {
        return term_unary(PF_OP_FABS, a);
    }
    return dtype_is_signed(a->dtype)
               ? term_select(compare(PF_OP_LT, a, 0), term_unary(PF_OP_NEG, a), a)
               : a;
}

/* Steps through the half type's own bits. */
static const Term *next_half(const Term *from, const Term *towards, DType dtype) {
    const Term *bits = half_bits(from, dtype);
    const Term *grows =
        term_binary(PF_OP_XOR, term_binary(PF_OP_LT, from, towards), compare(PF_OP_LT, from, 0));
    const Term *one = term_like(bits, 1);
    const Term *stepped =
        half_from_bits(term_select(grows, add(bits, one), subtract(bits, one)), dtype);
    const Term *least = term_binary(PF_OP_COPYSIGN, half_from_bits(one, dtype), towards);
    const Term *moves = term_binary(PF_OP_OR, term_binary(PF_OP_LT, from, towards),
                                    term_binary(PF_OP_LT, towards, from));
    return term_select(moves, term_select(compare(PF_OP_EQ, from, 0), least, stepped),
                       term_select(term_is_nan(from), from, towards));
}

/* The operators that are one instruction. */
static const pf_op instructions[OP_COUNT] = {
    [OP_SQRT] = PF_OP_SQRT,
    [OP_EXP] = PF_OP_EXP,
    [OP_EXPM1] = PF_OP_EXPM1,
    [OP_LOG] = PF_OP_LOG,
    [OP_LOG1P] = PF_OP_LOG1P,
    [OP_LOG2] = PF_OP_LOG2,
    [OP_LOG10] = PF_OP_LOG10,
    [OP_SIN] = PF_OP_SIN,
    [OP_COS] = PF_OP_COS,
    [OP_TAN] = PF_OP_TAN,
    [OP_ASIN] = PF_OP_ASIN,
    [OP_ACOS] = PF_OP_ACOS,
    [OP_ATAN] = PF_OP_ATAN,
    [OP_SINH] = PF_OP_SINH,
    [OP_COSH] = PF_OP_COSH,
    [OP_TANH] = PF_OP_TANH,
    [OP_ASINH] = PF_OP_ASINH,
    [OP_ACOSH] = PF_OP_ACOSH,
    [OP_ATANH] = PF_OP_ATANH,
    [OP_ERF] = PF_OP_ERF,
    [OP_ERFC] = PF_OP_ERFC,
    [OP_LGAMMA] = PF_OP_LGAMMA,
    [OP_NEG] = PF_OP_NEG,
    [OP_FLOOR] = PF_OP_FLOOR,
    [OP_CEIL] = PF_OP_CEIL,
    [OP_TRUNC] = PF_OP_TRUNC,
    [OP_ROUND] = PF_OP_RINT,
    [OP_BITWISE_NOT] = PF_OP_NOT,
    [OP_BITWISE_AND] = PF_OP_AND,
    [OP_BITWISE_OR] = PF_OP_OR,
    [OP_BITWISE_XOR] = PF_OP_XOR,
    [OP_POW] = PF_OP_POW,
    [OP_ATAN2] = PF_OP_ATAN2,
    [OP_HYPOT] = PF_OP_HYPOT,
    [OP_COPYSIGN] = PF_OP_COPYSIGN,
    [OP_EQ] = PF_OP_EQ,
    [OP_NE] = PF_OP_NE,
    [OP_LT] = PF_OP_LT,
    [OP_LE] = PF_OP_LE,
};

static const Term *unary(const Node *node, const Term *a, DType dtype) {
    pf_op op = instructions[node->op->id];
    if (node->op->id == OP_ABS) {
        return absolute(a);
    }
    if (op_has(op, KOP_ROUNDS)) {
        return dtype_is_float(dtype) ? term_unary(op, term_cast(a, dtype)) : a;
    }
    return op ? term_unary(op, a) : NULL;
}

static const Term *binary(Lowering *l, const Term *a, const Term *b, DType dtype,
                          const Shape *index) {
    const Node *node = l->node;
    if (has_param(node, "alpha")) {
        b = term_combine(COMBINE_PRODUCT, b,
                         operand_at(l, get_arg(node, "alpha"), index, b->dtype));
    }
    switch (node->op->id) {
    case OP_ADD: return add(a, b);
    case OP_SUB: return subtract(a, b);
    case OP_MUL: return term_combine(COMBINE_PRODUCT, a, b);
    case OP_DIV:
    case OP_DIV_MODE: return divide(l, a, b, dtype);
    case OP_FMOD: return c_remainder(l, a, b);
    case OP_REMAINDER: return python_remainder(l, a, b);
    case OP_MAXIMUM: return term_combine(COMBINE_MAX, a, b);
    case OP_MINIMUM: return term_combine(COMBINE_MIN, a, b);
    case OP_BITWISE_LEFT_SHIFT: return shift(PF_OP_SHL, a, b);
    case OP_BITWISE_RIGHT_SHIFT: return shift(PF_OP_SHR, a, b);
    case OP_GT: return term_binary(PF_OP_LT, b, a);
    case OP_GE: return term_binary(PF_OP_LE, b, a);
    case OP_NEXTAFTER:
        return dtype_is_half(dtype) ? next_half(a, b, dtype) : term_binary(PF_OP_NEXTAFTER, a, b);
    default:
        return instructions[node->op->id] ? term_binary(instructions[node->op->id], a, b) : NULL;
    }
}

/* Plain arithmetic on a half type may keep float32 precision, for its tensors and numbers alike.
 * Where the last bit can change the answer outright, operands are rounded as they are in eager. */
static const Term *operand(Lowering *l, const Arg *arg, const Shape *index, DType dtype) {
    OpId id = l->node->op->id;
    bool smooth = id == OP_ADD || id == OP_SUB || id == OP_MUL || id == OP_DIV || id == OP_POW;
    if (smooth) {
        bool is_scalar = arg_is_number(arg) || (arg->kind == ARG_VALUE && !arg->value->shape.rank);
        return operand_at(l, arg, index, is_scalar ? dtype_compute(dtype) : dtype);
    }
    return term_cast(operand_at(l, arg, index, dtype), dtype);
}

static const Term *elementwise(Lowering *l, const Node *node, const View *result) {
    const Shape *index = &result->index;
    const Arg *args = node->args;
    if (node->op->id == OP_WHERE) {
        return term_select(operand_at(l, &args[0], index, PF_BOOL),
                           operand_at(l, &args[1], index, result->dtype),
                           operand_at(l, &args[2], index, result->dtype));
    }
    if (node->arg_count == 1) {
        return unary(node, operand_at(l, &args[0], index, result->dtype), result->dtype);
    }
    DType dtype = result->dtype == PF_BOOL ? result_dtype((const Arg *[]){&args[0], &args[1]}, 2)
                                           : result->dtype;
    return binary(l, operand(l, &args[0], index, dtype), operand(l, &args[1], index, dtype), dtype,
                  index);
}

static const Term *arange(Lowering *l, const Node *node, const View *result) {
    const Arg *start = get_arg(node, "start");
    const Arg *step = get_arg(node, "step");
    bool whole = start->kind != ARG_FLOAT && start->kind != ARG_VALUE && step->kind != ARG_FLOAT &&
                 step->kind != ARG_VALUE;
    DType real = l->g->device->features & PF_HAS_FLOAT64 ? PF_FLOAT64 : PF_FLOAT32;
    DType dtype = whole || !dtype_is_float(result->dtype) ? PF_INT64 : real;
    const Term *position = term_cast(term_size(l->g->terms, result->index.dims[0]), dtype);
    const Term *offset =
        term_binary(PF_OP_MUL, position, operand_at(l, step, &result->index, dtype));
    return term_cast(add(offset, operand_at(l, start, &result->index, dtype)), result->dtype);
}

static DType unsigned_like(DType dtype) {
    static const DType by_bytes[] = {
        [1] = PF_UINT8, [2] = PF_UINT16, [4] = PF_UINT32, [8] = PF_UINT64};
    return by_bytes[dtype_bytes(dtype)];
}

static const Term *bits_at(const View *view, const Shape *index) {
    const Term *term = view_at(view, index);
    return dtype_is_narrow(view->dtype) ? half_bits(term, view->dtype)
           : view->dtype == PF_BOOL     ? term_cast(term, PF_UINT8)
                                        : term_bitcast(term, unsigned_like(view->dtype));
}

/* Between dtypes of different sizes, the last dimension is cut up or joined, low bytes first. */
static const Term *reinterpreted(const View *from, const View *result) {
    const int64_t from_bits = 8 * (int64_t)dtype_bytes(from->dtype);
    const int64_t to_bits = 8 * (int64_t)dtype_bytes(result->dtype);
    const DType holder = unsigned_like(result->dtype);
    Shape index = result->index;
    Size *last = &index.dims[index.rank ? index.rank - 1 : 0];
    const Term *bits;
    if (from_bits > to_bits) {
        const Size parts = size_of(from_bits / to_bits);
        const Size shift = size_times(size_mod(*last, parts), to_bits);
        *last = size_div(*last, parts);
        bits = bits_at(from, &index);
        bits = term_binary(PF_OP_SHR, bits, term_cast(term_size(bits->pool, shift), bits->dtype));
        bits = term_cast(bits, holder);
    } else {
        *last = size_times(*last, to_bits / from_bits);
        bits = term_cast(bits_at(from, &index), holder);
        for (int64_t shift = from_bits; shift < to_bits; shift += from_bits) {
            *last = size_plus(*last, 1);
            const Term *part = term_cast(bits_at(from, &index), holder);
            bits = term_binary(PF_OP_OR, bits,
                               term_binary(PF_OP_SHL, part, term_like(part, (double)shift)));
        }
    }
    return dtype_is_narrow(result->dtype) ? half_from_bits(bits, result->dtype)
           : result->dtype == PF_BOOL     ? term_cast(bits, PF_BOOL)
                                          : term_bitcast(bits, result->dtype);
}

bool lower_pointwise(Lowering *l, const Node *node) {
    OpId id = node->op->id;
    if (id != OP_TO_COPY && id != OP_FULL && id != OP_ARANGE && id != OP_VIEW_DTYPE &&
        (id == OP_CLONE || !(node->op->flags & POINTWISE))) {
        return false;
    }
    View result = result_view(l, 0);
    const Term *term = NULL;
    switch (id) {
    case OP_TO_COPY: term = operand_at(l, &node->args[0], &result.index, result.dtype); break;
    case OP_FULL:
        term = operand_at(l, get_arg(node, "fill_value"), &result.index, result.dtype);
        break;
    case OP_ARANGE: term = arange(l, node, &result); break;
    case OP_VIEW_DTYPE: term = reinterpreted(view_of(l, get_self(node)), &result); break;
    default: term = elementwise(l, node, &result);
    }
    if (term) {
        result = computed(l, &result, term);
        set_result(l, 0, &result);
    }
    return term != NULL;
}
