#include "base/number.h"

#include <math.h>

static Number integer(int64_t value) {
    return number_of_size(size_of(value));
}

static Size float_bits(Number a) {
    return a.is_float ? a.size : size_apply(ATOM_FLOAT, a.size, size_of(0));
}

Number number_call(AtomKind function, Number a, Number b) {
    const SizeFunction *row = &size_functions[function];
    Size second = row->operands == TAKES_TWO_FLOATS ? float_bits(b) : size_of(0);
    return (Number){row->result == GIVES_FLOAT, size_apply(function, float_bits(a), second)};
}

Size number_truth(Number a) {
    if (a.is_float) {
        return size_not(number_call(ATOM_FEQUAL, a, integer(0)).size);
    }
    Range range = size_range(a.size);
    return range.min >= 0 && range.max <= 1 ? a.size : size_not(size_eq(a.size, size_of(0)));
}

Number number_select(Size condition, Number then, Number otherwise) {
    if (size_is_constant(condition)) {
        return condition.constant ? then : otherwise;
    }
    if (!then.is_float && !otherwise.is_float) {
        return number_of_size(size_select(condition, then.size, otherwise.size));
    }
    Number first = number_call(ATOM_FIF, then, number_of_size(condition));
    return number_call(ATOM_FADD, first,
                       number_call(ATOM_FIF, otherwise, number_of_size(size_not(condition))));
}

/* A float such as 0.5 * n or n / 3, which no rounding can have carried across a whole number.
 * Truncating it in integers keeps int(2.0 * n) the same size as 2 * n. */
typedef struct Ratio {
    Size numerator;
    int64_t denominator;
} Ratio;

enum { RATIO_LIMIT = 1 << 10, RATIO_DEPTH = 3 };

static bool is_exact(Ratio ratio) {
    return !(ratio.denominator & (ratio.denominator - 1));
}

static bool constant_as_ratio(double value, Ratio *ratio) {
    for (int64_t scale = 1; scale <= RATIO_LIMIT && fabs(value) <= RATIO_LIMIT; scale *= 2) {
        double numerator = value * (double)scale;
        if (numerator == trunc(numerator)) {
            *ratio = (Ratio){size_of((int64_t)numerator), scale};
            return true;
        }
    }
    return false;
}

static bool as_ratio(Size real, int depth, Ratio *ratio) {
    const Atom *atom = size_as_atom(real);
    if (!atom) {
        return constant_as_ratio(size_as_float(real), ratio);
    }
    if (atom->kind == ATOM_FLOAT) {
        *ratio = (Ratio){atom->a, 1};
        return true;
    }
    Ratio x;
    Ratio y;
    if (!depth || (atom->kind != ATOM_FMUL && atom->kind != ATOM_FDIV) || atom->b.sum ||
        !as_ratio(atom->a, depth - 1, &x) || !as_ratio(atom->b, 0, &y) || !is_exact(x)) {
        return false;
    }
    if (atom->kind == ATOM_FDIV) {
        y = (Ratio){size_of(y.denominator), y.numerator.constant};
    }
    *ratio = (Ratio){size_mul(x.numerator, y.numerator), x.denominator * y.denominator};
    return ratio->denominator > 0 && ratio->denominator <= RATIO_LIMIT;
}

static Size to_integer(NumberOp op, Number a) {
    Ratio ratio;
    if (a.size.sum && as_ratio(a.size, RATIO_DEPTH, &ratio)) {
        Size up = size_ceil_div(ratio.numerator, size_of(ratio.denominator));
        Size down = size_div(ratio.numerator, size_of(ratio.denominator));
        return op == NUMBER_TRUNCATE ? size_select(size_lt(ratio.numerator, size_of(0)), up, down)
               : op == NUMBER_CEIL   ? up
                                     : down;
    }
    Number whole = number_call(ATOM_TRUNC, a, a);
    if (op == NUMBER_CEIL) {
        return size_add(whole.size, number_call(ATOM_FLESS, whole, a).size);
    }
    if (op == NUMBER_TRUNCATE || size_is(number_call(ATOM_FLESS, a, integer(0)).size, 0)) {
        return whole.size;
    }
    return size_sub(whole.size, number_call(ATOM_FLESS, a, whole).size);
}

/* To the nearest even one, as round() does. */
static Size rounded(Number a) {
    Size below = to_integer(NUMBER_FLOOR, a);
    Number middle = number_call(ATOM_FADD, number_of_size(below), number_of_float(0.5));
    Size odd_tie = size_mul(number_call(ATOM_FEQUAL, middle, a).size, size_mod(below, size_of(2)));
    return size_add(size_add(below, number_call(ATOM_FLESS, middle, a).size), odd_tie);
}

Number number_unary(NumberOp op, Number a) {
    switch (op) {
    case NUMBER_IDENTITY: return a;
    case NUMBER_NEGATE: return number_binary(NUMBER_MULTIPLY, a, integer(-1));
    case NUMBER_ABSOLUTE: return number_binary(NUMBER_MAX, a, number_unary(NUMBER_NEGATE, a));
    case NUMBER_NOT: return number_of_size(size_not(number_truth(a)));
    case NUMBER_FLOAT: return (Number){true, float_bits(a)};
    case NUMBER_ROUND: return a.is_float ? number_of_size(rounded(a)) : a;
    default: return a.is_float ? number_of_size(to_integer(op, a)) : a;
    }
}

static Size whole_power(Size base, Size exponent) {
    enum { MOST_FACTORS = 8 };
    if (!base.sum || exponent.sum || exponent.constant > MOST_FACTORS) {
        return size_apply(ATOM_POWER, base, exponent);
    }
    Size result = size_of(1);
    for (int64_t i = 0; i < exponent.constant; i++) {
        result = size_mul(result, base);
    }
    return result;
}

static Size bitwise(AtomKind kind, Size a, Size b) {
    Range x = size_range(a);
    Range y = size_range(b);
    if (x.min < 0 || y.min < 0 || x.max > 1 || y.max > 1) {
        return size_apply(kind, a, b);
    }
    return kind == ATOM_AND  ? size_and(a, b)
           : kind == ATOM_OR ? size_or(a, b)
                             : size_not(size_eq(a, b));
}

static Size of_integers(NumberOp op, Size a, Size b) {
    switch (op) {
    case NUMBER_ADD: return size_add(a, b);
    case NUMBER_SUBTRACT: return size_sub(a, b);
    case NUMBER_MULTIPLY: return size_mul(a, b);
    case NUMBER_FLOOR_DIVIDE: return size_div(a, b);
    case NUMBER_MODULO: return size_mod(a, b);
    case NUMBER_POWER: return whole_power(a, b);
    case NUMBER_MIN: return size_min(a, b);
    case NUMBER_MAX: return size_max(a, b);
    case NUMBER_SHIFT_LEFT: return size_mul(a, whole_power(size_of(2), b));
    case NUMBER_SHIFT_RIGHT: return size_div(a, whole_power(size_of(2), b));
    case NUMBER_BIT_AND: return bitwise(ATOM_AND, a, b);
    case NUMBER_BIT_OR: return bitwise(ATOM_OR, a, b);
    case NUMBER_BIT_XOR: return bitwise(ATOM_XOR, a, b);
    case NUMBER_EQUAL: return size_eq(a, b);
    case NUMBER_LESS: return size_lt(a, b);
    default: return size_le(a, b);
    }
}

static Number of_floats(NumberOp op, Number a, Number b) {
    static const AtomKind functions[NUMBER_IDENTITY] = {
        [NUMBER_ADD] = ATOM_FADD,     [NUMBER_MULTIPLY] = ATOM_FMUL,
        [NUMBER_DIVIDE] = ATOM_FDIV,  [NUMBER_FLOOR_DIVIDE] = ATOM_FFLOORDIV,
        [NUMBER_MODULO] = ATOM_FMOD,  [NUMBER_POWER] = ATOM_FPOW,
        [NUMBER_MIN] = ATOM_FMIN,     [NUMBER_MAX] = ATOM_FMAX,
        [NUMBER_EQUAL] = ATOM_FEQUAL, [NUMBER_LESS] = ATOM_FLESS};
    if (op == NUMBER_SUBTRACT) {
        return number_call(ATOM_FADD, a, number_call(ATOM_FMUL, b, integer(-1)));
    }
    if (op == NUMBER_AT_MOST) {
        return number_of_size(
            size_or(number_call(ATOM_FLESS, a, b).size, number_call(ATOM_FEQUAL, a, b).size));
    }
    if (!functions[op]) {
        fail(PF_BAD_INPUT, "shifts and bitwise operators take no floats");
    }
    return number_call(functions[op], a, b);
}

Number number_binary(NumberOp op, Number a, Number b) {
    switch (op) {
    case NUMBER_AND: return number_of_size(size_and(number_truth(a), number_truth(b)));
    case NUMBER_OR: return number_of_size(size_or(number_truth(a), number_truth(b)));
    case NUMBER_UNEQUAL: return number_unary(NUMBER_NOT, number_binary(NUMBER_EQUAL, a, b));
    case NUMBER_GREATER: return number_binary(NUMBER_LESS, b, a);
    case NUMBER_AT_LEAST: return number_binary(NUMBER_AT_MOST, b, a);
    default: break;
    }
    Range exponent = size_range(b.size);
    bool inverts = op == NUMBER_POWER && exponent.min < 0 && exponent.max <= 0;
    if (a.is_float || b.is_float || op == NUMBER_DIVIDE || inverts) {
        return of_floats(op, a, b);
    }
    return number_of_size(of_integers(op, a.size, b.size));
}
