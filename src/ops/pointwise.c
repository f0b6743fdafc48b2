/* Arithmetic, logic and comparisons, element by element. */
#include "base/float8.h"
#include "ir/loop.h"
#include "ops/helpers.h"

#include <float.h>

static const Arg *first(const Node *node) {
    return &node->args[0];
}

static const Arg *second(const Node *node) {
    return &node->args[1];
}

/* The dtype of a result that is always a float, from two operands. */
static DType float_result(const Node *node) {
    return floating_dtype(promoted(first(node), second(node)));
}

/* Either of the two operands, ready for computing such a result. */
static Value *wide_operand(Builder *b, const Node *node, int position) {
    return as_tensor(b, node->args[position], dtype_compute(float_result(node)));
}

static Value *truth(Builder *b, const Arg *x) {
    return as_tensor(b, x, PF_BOOL);
}

/* Signs and kinds of number */

Value *expand_sign(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (x->dtype == PF_BOOL) {
        return copy_of(b, x);
    }
    return where(b, lt(b, x, 0), dtype_is_signed(x->dtype) ? -1 : 0,
                 cast(b, gt(b, x, 0), x->dtype));
}

Value *expand_signbit(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return lt(b, dtype_is_float(x->dtype) ? binary(b, OP_COPYSIGN, 1, x) : x, 0);
}

Value *expand_copysign(Builder *b, const Node *node) {
    Value *size = absolute(b, wide_operand(b, node, 0));
    Value *sign = wide_operand(b, node, 1);
    Value *negative = either(b, lt(b, sign, 0), lt(b, divide(b, 1, sign), 0));
    return cast(b, where(b, negative, negate(b, size), size), float_result(node));
}

Value *expand_angle(Builder *b, const Node *node) {
    Value *x = wide_self(b, node);
    return like_self(b, node, where(b, lt(b, x, 0), M_PI, where(b, is_nan(b, x), x, 0)));
}

Value *expand_is_nan(Builder *b, const Node *node) {
    return is_nan(b, get_self(node));
}

Value *expand_is_infinite(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (!dtype_is_float(x->dtype)) {
        return full(b, x->shape, 0, PF_BOOL);
    }
    OpId op = node->op->id;
    return eq(b, op == OP_ISINF ? absolute(b, x) : x, op == OP_ISNEGINF ? -HUGE_VAL : HUGE_VAL);
}

Value *expand_is_finite(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return dtype_is_float(x->dtype) ? lt(b, absolute(b, x), HUGE_VAL)
                                    : full(b, x->shape, 1, PF_BOOL);
}

Value *expand_is_real(Builder *b, const Node *node) {
    return full(b, get_self(node)->shape, 1, PF_BOOL);
}

Value *expand_is_close(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *y = get_tensor(node, "other");
    check_same_dtype(x, y);
    Value *close = eq(b, x, y);
    if (get_bool(node, "equal_nan")) {
        close = either(b, close, both(b, is_nan(b, x), is_nan(b, y)));
    }
    Value *error = absolute(b, sub(b, like_self(b, node, x), like_self(b, node, y)));
    Value *allowed = add(b, absolute(b, mul(b, y, get_arg(node, "rtol"))), get_arg(node, "atol"));
    return either(b, close, both(b, lt(b, error, HUGE_VAL), le(b, error, allowed)));
}

static double greatest_finite(DType dtype) {
    switch (dtype) {
    case PF_FLOAT16: return 65504;
    case PF_BFLOAT16: return 0x1.fep127;
    case PF_FLOAT32: return FLT_MAX;
    case PF_FLOAT8_E8M0FNU: return 0x1p127;
    default:
        return dtype_is_float8(dtype)
                   ? float8_to_float(dtype, (uint8_t)float8_format(dtype).greatest)
                   : DBL_MAX;
    }
}

static Value *replace_where(Builder *b, const Node *node, Value *x, Value *found, const char *name,
                            double unless_given) {
    return where(b, found, has_arg(node, name) ? *get_arg(node, name) : ARG(unless_given), x);
}

Value *expand_nan_to_num(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (!dtype_is_float(x->dtype)) {
        return copy_of(b, x);
    }
    double greatest = greatest_finite(x->dtype);
    Value *result = replace_where(b, node, x, is_nan(b, x), "nan", 0);
    result = replace_where(b, node, result, eq(b, x, HUGE_VAL), "posinf", greatest);
    return replace_where(b, node, result, eq(b, x, -HUGE_VAL), "neginf", -greatest);
}

/* Logic and bits */

Value *expand_logical_not(Builder *b, const Node *node) {
    return invert(b, truth(b, first(node)));
}

Value *expand_logical(Builder *b, const Node *node) {
    OpId op = node->op->id == OP_LOGICAL_AND  ? OP_BITWISE_AND
              : node->op->id == OP_LOGICAL_OR ? OP_BITWISE_OR
                                              : OP_BITWISE_XOR;
    Value *x = truth(b, first(node));
    return binary(b, op, x, truth(b, second(node)));
}

static Value *shift_operand(Builder *b, const Node *node, int position) {
    return as_tensor(b, node->args[position], promoted(first(node), second(node)));
}

/* As in eager, a negative count is as good as one beyond the width. */
static Value *shifts_all_out(Builder *b, Value *count) {
    return either(b, lt(b, count, 0), ge(b, count, 8 * dtype_bytes(count->dtype)));
}

Value *expand_left_shift(Builder *b, const Node *node) {
    Value *count = shift_operand(b, node, 1);
    Value *factor = where(b, shifts_all_out(b, count), 0, power(b, 2, count));
    return mul(b, shift_operand(b, node, 0), factor);
}

/* In two steps, so that neither divisor overflows. */
Value *expand_right_shift(Builder *b, const Node *node) {
    Value *count = shift_operand(b, node, 1);
    count = where(b, shifts_all_out(b, count), 8 * dtype_bytes(count->dtype), count);
    Value *half = floor_divide(b, count, 2);
    Value *partly = floor_divide(b, shift_operand(b, node, 0), power(b, 2, half));
    return floor_divide(b, partly, power(b, 2, sub(b, count, half)));
}

/* Choosing */

Value *expand_where(Builder *b, const Node *node) {
    return where(b, get_self(node), node->args[1], node->args[2]);
}

Value *expand_masked_fill(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *value = as_tensor(b, get_arg(node, "value"), x->dtype);
    check_rank(value, "`value`", 0, 0);
    return where(b, get_tensor(node, "mask"), value, x);
}

/* A number beyond the range of an integer dtype bounds nothing; it must not wrap around. */
static Value *clamp_bound(Builder *b, const Arg *bound, DType dtype) {
    if (bound->kind != ARG_INT || !dtype_is_integer(dtype) || dtype_bytes(dtype) == 8) {
        return as_tensor(b, bound, dtype);
    }
    Size least = size_max(bound->size, size_of(dtype_least(dtype)));
    return as_tensor(b, size_min(least, size_of(dtype_greatest(dtype))), dtype);
}

Value *expand_clamp(Builder *b, const Node *node) {
    const Arg *low = has_arg(node, "min") ? get_arg(node, "min") : NULL;
    const Arg *high = has_arg(node, "max") ? get_arg(node, "max") : NULL;
    CHECK(low || high, "at least one of `min` and `max` must be given");
    DType dtype = result_dtype((const Arg *[]){first(node), low, high}, 3);
    Value *x = cast(b, get_self(node), dtype);
    if (low) {
        x = maximum(b, x, clamp_bound(b, low, dtype));
    }
    return high ? minimum(b, x, clamp_bound(b, high, dtype)) : x;
}

/* fmax and fmin prefer a number to NaN. */
Value *expand_extreme_number(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *y = get_tensor(node, "other");
    Value *wins = node->op->id == OP_FMAX ? ge(b, x, y) : le(b, x, y);
    return where(b, either(b, wins, is_nan(b, y)), x, y);
}

Value *expand_heaviside(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *values = get_tensor(node, "values");
    check_same_dtype(x, values);
    return where(b, eq(b, x, 0), values, cast(b, gt(b, x, 0), x->dtype));
}

/* Arithmetic */

Value *expand_rsub(Builder *b, const Node *node) {
    return CALL(b, OP_SUB, second(node), first(node), get_arg(node, "alpha"));
}

Value *expand_floor_divide(Builder *b, const Node *node) {
    return floor_divide(b, first(node), second(node));
}

Value *expand_reciprocal(Builder *b, const Node *node) {
    return divide(b, 1, get_self(node));
}

Value *expand_rsqrt(Builder *b, const Node *node) {
    return like_self(b, node, divide(b, 1, CALL(b, OP_SQRT, wide_self(b, node))));
}

Value *expand_square(Builder *b, const Node *node) {
    return power(b, get_self(node), 2);
}

/* The exponents that eager treats apart; NULL for others. */
static Value *simple_power(Builder *b, Value *x, double exponent) {
    if (exponent == 2 || exponent == 3) {
        return exponent == 2 ? square(b, x) : mul(b, square(b, x), x);
    }
    if (exponent == -1 || exponent == -2) {
        return divide(b, 1, exponent == -1 ? x : square(b, x));
    }
    if (exponent == 0.5 || exponent == -0.5) {
        return CALL(b, exponent > 0 ? OP_SQRT : OP_RSQRT, x);
    }
    return NULL;
}

Value *expand_pow_by_number(Builder *b, const Node *node) {
    DType dtype = promoted(first(node), second(node));
    Value *x = cast(b, get_self(node), dtype);
    double exponent = NAN;
    literal_number(second(node), &exponent);
    CHECK(dtype_is_float(dtype) || !(exponent < 0), "integers cannot be raised to negative powers");
    if (exponent == 0 || exponent == 1) {
        return exponent == 0 ? full_like(b, x, 1) : copy_of(b, x);
    }
    Value *simple = simple_power(b, x, exponent);
    return simple ? simple : CALL(b, OP_POW, x, second(node));
}

Value *expand_float_power(Builder *b, const Node *node) {
    Value *x = as_tensor(b, first(node), PF_FLOAT64);
    return power(b, x, as_tensor(b, second(node), PF_FLOAT64));
}

Value *expand_exp2(Builder *b, const Node *node) {
    return like_self(b, node, power(b, 2.0, wide_self(b, node)));
}

/* In two steps, as the whole factor may overflow where the product does not. */
Value *expand_ldexp(Builder *b, const Node *node) {
    Value *exponent = get_tensor(node, "other");
    if (dtype_is_float(exponent->dtype)) {
        return mul(b, first(node), power(b, 2.0, exponent));
    }
    Value *x = wide_self(b, node);
    Value *half = floor_divide(b, exponent, 2);
    x = mul(b, x, power(b, 2.0, cast(b, half, x->dtype)));
    return like_self(b, node, mul(b, x, power(b, 2.0, cast(b, sub(b, exponent, half), x->dtype))));
}

Value *expand_frexp(Builder *b, const Node *node) {
    check_float(get_self(node));
    Value *x = wide_self(b, node);
    Value *size = absolute(b, x);
    Value *regular = both(b, gt(b, size, 0), lt(b, size, HUGE_VAL));
    Value *guess =
        cast(b, CALL(b, OP_FLOOR, where(b, regular, CALL(b, OP_LOG2, size), 0)), PF_INT32);
    /* The logarithm may round across a power of two, either way. */
    Value *scale = CALL(b, OP_LDEXP, size, negate(b, guess));
    Value *steps = add(b, cast(b, ge(b, scale, 1), PF_INT32), ge(b, scale, 2));
    Value *exponent = where(b, regular, add(b, guess, steps), 0);
    return give_two(b, like_self(b, node, CALL(b, OP_LDEXP, x, negate(b, exponent))), exponent);
}

Value *expand_frac(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_float(x);
    return sub(b, x, CALL(b, OP_TRUNC, x));
}

Value *expand_round_decimals(Builder *b, const Node *node) {
    double decimals = get_float(node, "decimals");
    if (decimals == 0) {
        return CALL(b, OP_ROUND, get_self(node));
    }
    check_float(get_self(node));
    double factor = pow(10, fabs(decimals));
    OpId there = decimals < 0 ? OP_DIV : OP_MUL;
    OpId back = decimals < 0 ? OP_MUL : OP_DIV;
    Value *whole = CALL(b, OP_ROUND, binary(b, there, wide_self(b, node), factor));
    return like_self(b, node, binary(b, back, whole, factor));
}

Value *expand_angle_units(Builder *b, const Node *node) {
    return mul(b, get_self(node), node->op->id == OP_DEG2RAD ? M_PI / 180 : 180 / M_PI);
}

/* The three operands in their common dtype, or float32 for a half type. */
static DType three_operands(Builder *b, const Node *node, Value *operands[3]) {
    DType dtype = result_dtype((const Arg *[]){first(node), second(node), &node->args[2]}, 3);
    for (int i = 0; i < 3; i++) {
        operands[i] = as_tensor(b, node->args[i], dtype_compute(dtype));
    }
    return dtype;
}

Value *expand_add_combined(Builder *b, const Node *node) {
    Value *x[3];
    DType dtype = three_operands(b, node, x);
    OpId op = node->op->id == OP_ADDCMUL ? OP_MUL : OP_DIV;
    CHECK(op == OP_MUL || dtype_is_float(dtype), "addcdiv does not take integers");
    Value *factor = as_tensor(b, get_arg(node, "value"), x[0]->dtype);
    return cast(b, add(b, x[0], binary(b, op, mul(b, factor, x[1]), x[2])), dtype);
}

/* From the nearer end, so that a weight of 1 gives that end exactly. */
Value *expand_lerp(Builder *b, const Node *node) {
    Value *x[3];
    DType dtype = three_operands(b, node, x);
    check_float(x[0]);
    Value *near_start = lt(b, absolute(b, x[2]), 0.5);
    Value *step = mul(b, where(b, near_start, x[2], sub(b, x[2], 1)), sub(b, x[1], x[0]));
    return cast(b, add(b, where(b, near_start, x[0], x[1]), step), dtype);
}

Value *expand_hypot(Builder *b, const Node *node) {
    Value *x = absolute(b, wide_operand(b, node, 0));
    Value *y = absolute(b, wide_operand(b, node, 1));
    Value *large = maximum(b, x, y);
    Value *ratio = where(b, eq(b, large, 0), 0, divide(b, minimum(b, x, y), large));
    Value *length = mul(b, large, CALL(b, OP_SQRT, add(b, square(b, ratio), 1)));
    Value *infinite = either(b, eq(b, x, HUGE_VAL), eq(b, y, HUGE_VAL));
    return cast(b, where(b, infinite, HUGE_VAL, length), float_result(node));
}

Value *expand_logaddexp(Builder *b, const Node *node) {
    Value *x = wide_operand(b, node, 0);
    Value *y = wide_operand(b, node, 1);
    Arg scale = ARG(node->op->id == OP_LOGADDEXP2 ? M_LN2 : 1.0);
    Value *gap = where(b, eq(b, x, y), 0, negate(b, absolute(b, sub(b, x, y))));
    Value *excess = CALL(b, OP_LOG1P, CALL(b, OP_EXP, scaled(b, gap, &scale)));
    Value *sum = CALL(b, OP_ADD, maximum(b, x, y), excess, 1 / scale.real);
    return cast(b, sum, float_result(node));
}

enum { UNFINISHED, DIVIDEND, DIVISOR, EUCLID_STATE };

static void euclid_round(Builder *b, Value *step, Value **state, const void *data) {
    enum { STEPS = 6 };
    (void)step;
    (void)data;
    for (int i = 0; i < STEPS; i++) {
        Value *done = eq(b, state[DIVISOR], 0);
        Value *rest = binary(b, OP_FMOD, state[DIVIDEND], where(b, done, 1, state[DIVISOR]));
        state[DIVIDEND] = where(b, done, state[DIVIDEND], state[DIVISOR]);
        state[DIVISOR] = rest;
    }
    state[UNFINISHED] = reduce_all(b, OP_ANY, ne(b, state[DIVISOR], 0));
}

static Value *common_divisor(Builder *b, const Node *node) {
    DType dtype = promoted(first(node), second(node));
    CHECK(dtype_is_integer(dtype), "this operator takes only integers");
    Value *x = as_tensor(b, first(node), dtype);
    Value *y = as_tensor(b, second(node), dtype);
    const Shape shape = broadcast_shapes(b, &x->shape, &y->shape);
    Value *state[] = {as_tensor(b, 1, PF_BOOL), expand(b, x, shape), expand(b, y, shape)};
    loop_while(b, state, EUCLID_STATE, euclid_round, NULL);
    return absolute(b, state[DIVIDEND]);
}

Value *expand_gcd(Builder *b, const Node *node) {
    return common_divisor(b, node);
}

Value *expand_lcm(Builder *b, const Node *node) {
    Value *divisor = common_divisor(b, node);
    Value *part = floor_divide(b, first(node), where(b, eq(b, divisor, 0), 1, divisor));
    return absolute(b, mul(b, part, second(node)));
}
