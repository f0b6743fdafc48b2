/* Arithmetic and elementary functions of complex numbers, in terms of their parts. */
#include "ops/complex.h"

static ComplexParts operand_parts(Builder *b, const Node *node, int position) {
    return parts_as(b, &node->args[position],
                    dtype_complex(promoted(node->args[0], node->args[1])));
}

static ComplexParts times(Builder *b, ComplexParts x, ComplexParts y) {
    Value *re = mul(b, x.re, y.re), *im = mul(b, x.re, y.im);
    re = sub(b, re, mul(b, x.im, y.im));
    return (ComplexParts){re, add(b, im, mul(b, x.im, y.re))};
}

/* Smith's method, which scales by the divisor's larger part so that no square can overflow. */
static ComplexParts over(Builder *b, ComplexParts x, ComplexParts y) {
    Value *upright = absolute(b, y.re);
    upright = ge(b, upright, absolute(b, y.im));
    Value *large = where(b, upright, y.re, y.im), *small = where(b, upright, y.im, y.re);
    Value *by_zero = eq(b, large, 0);
    Value *ratio = where(b, by_zero, 0, divide(b, small, large));
    Value *scale = where(b, by_zero, 0, add(b, large, mul(b, small, ratio)));
    Value *re_share = mul(b, x.re, ratio), *im_share = mul(b, x.im, ratio);
    Value *re = add(b, x.re, im_share), *im = sub(b, x.im, re_share);
    re = divide(b, where(b, upright, re, add(b, re_share, x.im)), scale);
    return (ComplexParts){re, divide(b, where(b, upright, im, sub(b, im_share, x.re)), scale)};
}

static Value *modulus(Builder *b, ComplexParts z) {
    return CALL(b, OP_HYPOT, z.re, z.im);
}

static Value *phase(Builder *b, ComplexParts z) {
    return CALL(b, OP_ATAN2, z.im, z.re);
}

static ComplexParts exponential(Builder *b, ComplexParts z) {
    Value *length = CALL(b, OP_EXP, z.re);
    Value *re = mul(b, length, CALL(b, OP_COS, z.im)), *im = mul(b, length, CALL(b, OP_SIN, z.im));
    return (ComplexParts){re, where(b, eq(b, z.im, 0), z.im, im)};
}

static ComplexParts exponential_less_one(Builder *b, ComplexParts z) {
    Value *chord = square(b, CALL(b, OP_SIN, mul(b, z.im, 0.5)));
    Value *re = CALL(b, OP_EXPM1, z.re);
    re = CALL(b, OP_SUB, mul(b, re, CALL(b, OP_COS, z.im)), chord, 2);
    return (ComplexParts){re, exponential(b, z).im};
}

static ComplexParts logarithm(Builder *b, ComplexParts z, double of_base) {
    Value *re = divide(b, CALL(b, OP_LOG, modulus(b, z)), of_base);
    return (ComplexParts){re, divide(b, phase(b, z), of_base)};
}

static ComplexParts logarithm_of_one_more(Builder *b, ComplexParts z) {
    ComplexParts far = logarithm(b, (ComplexParts){add(b, z.re, 1), z.im}, 1);
    Value *excess = mul(b, z.re, add(b, z.re, 2));
    Value *near = mul(b, CALL(b, OP_LOG1P, add(b, excess, square(b, z.im))), 0.5);
    return (ComplexParts){where(b, lt(b, modulus(b, z), 0.5), near, far.re), far.im};
}

/* The larger part comes first, so that nothing cancels. */
static ComplexParts root(Builder *b, ComplexParts z) {
    Value *half = mul(b, modulus(b, z), 0.5);
    Value *large = CALL(b, OP_SQRT, CALL(b, OP_ADD, half, absolute(b, z.re), 0.5));
    Value *small = mul(b, absolute(b, divide(b, z.im, large)), 0.5);
    small = where(b, eq(b, large, 0), 0, small);
    Value *right = ge(b, z.re, 0), *re = where(b, right, large, small);
    return (ComplexParts){re, CALL(b, OP_COPYSIGN, where(b, right, small, large), z.im)};
}

static ComplexParts hyperbolic(Builder *b, ComplexParts z, OpId op) {
    Value *cosine = CALL(b, OP_COS, z.im), *sine = CALL(b, OP_SIN, z.im);
    Value *re = mul(b, CALL(b, op, z.re), cosine);
    return (ComplexParts){re, mul(b, CALL(b, op == OP_SINH ? OP_COSH : OP_SINH, z.re), sine)};
}

static ComplexParts hyperbolic_tangent(Builder *b, ComplexParts z) {
    enum { SATURATED = 20 };
    Value *x = clamp(b, z.re, -SATURATED, SATURATED), *sinh = CALL(b, OP_SINH, x);
    Value *cosine = CALL(b, OP_COS, z.im), *divisor = square(b, sinh);
    divisor = add(b, divisor, square(b, cosine));
    Value *re = divide(b, mul(b, sinh, CALL(b, OP_COSH, x)), divisor);
    return (ComplexParts){re, divide(b, mul(b, CALL(b, OP_SIN, z.im), cosine), divisor)};
}

static ComplexParts times_i(Builder *b, ComplexParts z) {
    return (ComplexParts){negate(b, z.im), z.re};
}

static ComplexParts over_i(Builder *b, ComplexParts z) {
    return (ComplexParts){z.im, negate(b, z.re)};
}

static ComplexParts direction(Builder *b, ComplexParts z) {
    Value *length = modulus(b, z);
    length = where(b, eq(b, length, 0), 1, length);
    Value *re = divide(b, z.re, length);
    return (ComplexParts){re, divide(b, z.im, length)};
}

static ComplexParts function_of(Builder *b, OpId op, ComplexParts z) {
    switch (op) {
    case OP_SIGN: return direction(b, z);
    case OP_SQRT: return root(b, z);
    case OP_EXP: return exponential(b, z);
    case OP_EXPM1: return exponential_less_one(b, z);
    case OP_LOG: return logarithm(b, z, 1);
    case OP_LOG2: return logarithm(b, z, M_LN2);
    case OP_LOG10: return logarithm(b, z, M_LN10);
    case OP_LOG1P: return logarithm_of_one_more(b, z);
    case OP_SINH:
    case OP_COSH: return hyperbolic(b, z, op);
    case OP_TANH: return hyperbolic_tangent(b, z);
    case OP_SIN: return over_i(b, hyperbolic(b, times_i(b, z), OP_SINH));
    case OP_COS: return hyperbolic(b, times_i(b, z), OP_COSH);
    case OP_TAN: return over_i(b, hyperbolic_tangent(b, times_i(b, z)));
    default: return (ComplexParts){z.re, negate(b, z.im)}; /* the conjugate, by any of its names */
    }
}

static Value *of_parts(Builder *b, OpId test, OpId join, ComplexParts z) {
    Value *first = CALL(b, test, z.re);
    return CALL(b, join, first, CALL(b, test, z.im));
}

Value *complex_function(Builder *b, const Node *node) {
    const ComplexParts z = parts_of(b, get_self(node));
    switch (node->op->id) {
    case OP_ABS: return modulus(b, z);
    case OP_ANGLE: return phase(b, z);
    case OP_ISREAL: return eq(b, z.im, 0);
    case OP_ISINF: return of_parts(b, OP_ISINF, OP_BITWISE_OR, z);
    case OP_ISFINITE: return of_parts(b, OP_ISFINITE, OP_BITWISE_AND, z);
    default: return from_parts(b, function_of(b, node->op->id, z));
    }
}

Value *complex_arithmetic(Builder *b, const Node *node) {
    const OpId op = node->op->id;
    CHECK(!has_arg(node, "rounding_mode"), "a complex quotient cannot be rounded");
    ComplexParts x = operand_parts(b, node, 0), y = operand_parts(b, node, 1);
    if (op != OP_ADD && op != OP_SUB) {
        return from_parts(b, (op == OP_MUL ? times : over)(b, x, y));
    }
    if (!is_literal(get_arg(node, "alpha"), 1)) {
        y = times(b, y, parts_as(b, get_arg(node, "alpha"), dtype_complex(y.re->dtype)));
    }
    Value *re = CALL(b, op, x.re, y.re);
    return from_parts(b, (ComplexParts){re, CALL(b, op, x.im, y.im)});
}

Value *complex_power(Builder *b, const Node *node) {
    Value *x = from_parts(b, operand_parts(b, node, 0));
    double exponent = 0;
    if (literal_number(&node->args[1], &exponent) && (fabs(exponent) == 1 || fabs(exponent) == 2)) {
        x = fabs(exponent) == 2 ? square(b, x) : x;
        return exponent < 0 ? divide(b, 1, x) : x;
    }
    const ComplexParts y = operand_parts(b, node, 1);
    Value *result = from_parts(b, exponential(b, times(b, logarithm(b, parts_of(b, x), 1), y)));
    Value *vanishes = eq(b, x, 0);
    result = where(b, both(b, vanishes, gt(b, y.re, 0)), 0, result);
    return where(b, eq(b, from_parts(b, y), 0), 1, result);
}

Value *complex_comparison(Builder *b, const Node *node) {
    const OpId op = node->op->id;
    const ComplexParts x = operand_parts(b, node, 0), y = operand_parts(b, node, 1);
    Value *first = CALL(b, op, x.re, y.re);
    return CALL(b, op == OP_EQ ? OP_BITWISE_AND : OP_BITWISE_OR, first, CALL(b, op, x.im, y.im));
}

static Value *product_of(Builder *b, const Node *node, Value *x, Value *y, Value *bias) {
    Arg *args = arena_copy(b->arena, node->args, (size_t)node->arg_count, sizeof(Arg));
    args[0] = ARG(x);
    args[1] = ARG(y);
    if (has_param(node, "bias")) {
        args[2] = ARG(bias);
    }
    return build_node(b, node->op, args, node->arg_count)->results.items[0];
}

/* Matrix products and convolutions */
Value *complex_bilinear(Builder *b, const Node *node) {
    const ComplexParts x = operand_parts(b, node, 0), y = operand_parts(b, node, 1);
    const ComplexParts bias =
        has_arg(node, "bias") ? parts_of(b, get_tensor(node, "bias")) : (ComplexParts){0};
    Value *re = product_of(b, node, x.re, y.re, bias.re);
    re = sub(b, re, product_of(b, node, x.im, y.im, NULL));
    Value *im = product_of(b, node, x.re, y.im, bias.im);
    return from_parts(b, (ComplexParts){re, add(b, im, product_of(b, node, x.im, y.re, NULL))});
}

/* prod and cumprod: the moduli multiply, and the phases add up. */
Value *complex_product(Builder *b, const Node *node) {
    Value *x = get_self(node);
    x = cast(b, x, get_dtype(node, "dtype", x->dtype));
    const Arg *dim = get_arg(node, "dim");
    const bool running = node->op->id == OP_CUMPROD;
    if (!dtype_is_complex(x->dtype)) {
        return running ? CALL(b, OP_CUMPROD, x, dim) : CALL(b, OP_PROD, x, dim, node->args[2]);
    }
    const ComplexParts z = parts_of(b, x);
    Value *length = modulus(b, z), *angle = phase(b, z);
    length = running ? CALL(b, OP_CUMPROD, length, dim)
                     : CALL(b, OP_PROD, length, dim, get_arg(node, "keepdim"));
    angle = running ? CALL(b, OP_CUMSUM, angle, dim)
                    : CALL(b, OP_SUM, angle, dim, get_arg(node, "keepdim"));
    return CALL(b, OP_POLAR, length, angle);
}
