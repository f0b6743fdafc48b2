/* The values and ranges of the atoms in size_functions.def. */
#include "base/size_internal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a float too large for an integer becomes. No tensor can have such a size. */
#define SATURATED ((int64_t)1 << 62)

const SizeFunction size_functions[ATOM_KINDS] = {
#define FUNCTION(id, name, python, sympy, node, operands, result, value)                           \
    [ATOM_##id] = {name, python, sympy, node, TAKES_##operands, GIVES_##result},
#include "base/size_functions.def"
};

Size size_of_float(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return size_of(bits);
}

double size_as_float(Size constant) {
    double value;
    memcpy(&value, &constant.constant, sizeof value);
    return value;
}

static double modulo(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/* floor(a / b) would be wrong where the quotient rounds up to a whole number. */
static double floor_divide(double a, double b) {
    double rest = fmod(a, b);
    return rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

/* Python also goes through the decimal digits. */
static double round_to_digits(double a, double digits) {
    enum { MOST_DIGITS = 330 };
    if (!(digits >= 0)) {
        double unit = pow(10, -digits);
        return rint(a / unit) * unit;
    }
    char text[2 * MOST_DIGITS];
    (void)snprintf(text, sizeof text, "%.*f", (int)fmin(digits, MOST_DIGITS), a);
    return strtod(text, NULL);
}

#define FUNCTION(id, name, python, sympy, node, operands, result, value)                           \
    static double value_of_##id(double a, double b) {                                              \
        (void)a, (void)b;                                                                          \
        return (value);                                                                            \
    }
#include "base/size_functions.def"

static double float_value(AtomKind kind, double a, double b) {
    static double (*const values[ATOM_KINDS])(double, double) = {
#define FUNCTION(id, ...) [ATOM_##id] = value_of_##id,
#include "base/size_functions.def"
    };
    return values[kind](a, b);
}

static int64_t truncated(double value) {
    return isnan(value) ? 0 : (int64_t)fmax(-(double)SATURATED, fmin(value, (double)SATURATED));
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    enum { MOST_STEPS = 64 }; /* beyond which only the exponent's parity counts */
    int64_t steps = exponent > MOST_STEPS ? MOST_STEPS + exponent % 2 : exponent;
    int64_t result = exponent >= 0;
    for (int64_t i = 0; i < steps; i++) {
        if (__builtin_mul_overflow(result, base, &result)) {
            return base < 0 && exponent % 2 ? -SATURATED : SATURATED;
        }
    }
    return result;
}

static Size evaluate(AtomKind kind, Size a, Size b) {
    float narrow;
    int32_t bits;
    switch (kind) {
    case ATOM_FLOAT: return size_of_float((double)a.constant);
    case ATOM_BITS32:
        narrow = (float)size_as_float(a);
        memcpy(&bits, &narrow, sizeof bits);
        return size_of(bits);
    case ATOM_BITS64: return a;
    case ATOM_POWER: return size_of(integer_power(a.constant, b.constant));
    case ATOM_AND: return size_of(a.constant & b.constant);
    case ATOM_OR: return size_of(a.constant | b.constant);
    case ATOM_XOR: return size_of(a.constant ^ b.constant);
    default: break;
    }
    double value = float_value(kind, size_as_float(a), size_as_float(b));
    return size_functions[kind].result == GIVES_FLOAT ? size_of_float(value)
                                                      : size_of(truncated(value));
}

/* Both ends are finite, or it is `anything`, which alone includes NaN. */
typedef struct FloatBounds {
    double least, greatest;
} FloatBounds;

static const FloatBounds anything = {-INFINITY, INFINITY};

/* For a function that is monotonic in each operand, which rounding leaves it. */
static FloatBounds bounds_at_corners(AtomKind kind, FloatBounds a, FloatBounds b) {
    FloatBounds bounds = {INFINITY, -INFINITY};
    for (int corner = 0; corner < 4; corner++) {
        double value =
            float_value(kind, corner & 1 ? a.greatest : a.least, corner & 2 ? b.greatest : b.least);
        if (!isfinite(value)) {
            return anything;
        }
        bounds = (FloatBounds){fmin(bounds.least, value), fmax(bounds.greatest, value)};
    }
    return bounds;
}

static FloatBounds float_bounds(Size real) {
    const Atom *atom = size_as_atom(real);
    if (!atom) {
        double value = size_as_float(real);
        return !real.sum && isfinite(value) ? (FloatBounds){value, value} : anything;
    }
    if (atom->kind == ATOM_FLOAT) {
        Range range = size_range(atom->a);
        return (FloatBounds){(double)range.min, (double)range.max};
    }
    FloatBounds a = float_bounds(atom->a);
    FloatBounds b = float_bounds(atom->b);
    if (isinf(a.least) || isinf(b.least)) {
        return anything;
    }
    switch (atom->kind) {
    case ATOM_FDIV:
        return b.least > 0 || b.greatest < 0 ? bounds_at_corners(atom->kind, a, b) : anything;
    case ATOM_FADD:
    case ATOM_FMUL:
    case ATOM_FMIN:
    case ATOM_FMAX:
    case ATOM_SQRT: return bounds_at_corners(atom->kind, a, b);
    case ATOM_FPOW: /* the C library's is not sure to be monotonic in its last bit */
        b = a.least >= 0 ? bounds_at_corners(atom->kind, a, b) : anything;
        return b.greatest < 0x1p1000 ? (FloatBounds){b.least / 2, b.greatest * 2} : anything;
    default: return anything;
    }
}

static Range truncated_range(Size real) {
    const int64_t vast = (int64_t)1 << 40; /* such a bound only reflects the lack of one */
    FloatBounds bounds = float_bounds(real);
    Range range = {truncated(bounds.least), truncated(bounds.greatest)};
    return (Range){range.min < -vast ? INT64_MIN : range.min,
                   range.max > vast ? INT64_MAX : range.max};
}

static Range comparison_range(AtomKind kind, Size left, Size right) {
    FloatBounds a = float_bounds(left);
    FloatBounds b = float_bounds(right);
    bool below = a.greatest < b.least;
    bool above = a.least > b.greatest;
    return kind == ATOM_FLESS ? (Range){below, !above} : (Range){0, !below && !above};
}

static Range range_of(AtomKind kind, Size a, Size b) {
    const Range all = {INT64_MIN, INT64_MAX};
    Range x = size_range(a);
    Range y = size_range(b);
    switch (kind) {
    case ATOM_TRUNC: return truncated_range(a);
    case ATOM_FLESS:
    case ATOM_FEQUAL: return comparison_range(kind, a, b);
    case ATOM_BITS32: return (Range){INT32_MIN, INT32_MAX};
    case ATOM_POWER: return x.min < 0 ? all : (Range){x.min > 0 && y.min >= 0, INT64_MAX};
    case ATOM_AND: return y.min >= 0 ? (Range){0, y.max} : x.min >= 0 ? (Range){0, x.max} : all;
    case ATOM_OR:
    case ATOM_XOR: return x.min >= 0 && y.min >= 0 ? (Range){0, INT64_MAX} : all;
    default: return all;
    }
}

Size size_apply(AtomKind kind, Size a, Size b) {
    switch (kind) {
    case ATOM_DIV: return size_div(size_tidy(a), b);
    case ATOM_MOD: return size_mod(size_tidy(a), b);
    case ATOM_MIN: return size_min(a, b);
    case ATOM_MAX: return size_max(a, b);
    case ATOM_NEGATIVE: return size_lt(a, b);
    case ATOM_ZERO: return size_eq(a, b);
    default: break;
    }
    ENSURE(kind >= ATOM_FLOAT);
    if (!a.sum && !b.sum) {
        return evaluate(kind, a, b);
    }
    /* One spelling for both orders, as sympy puts constants first. */
    bool commutes = kind == ATOM_FADD || kind == ATOM_FMUL || kind == ATOM_FEQUAL;
    if (commutes && b.sum &&
        (!a.sum || a.sum->items[0].product->atoms[0]->id > b.sum->items[0].product->atoms[0]->id)) {
        return size_apply(kind, b, a);
    }
    return size_atom(kind, a, b, range_of(kind, a, b), size_of(0));
}
