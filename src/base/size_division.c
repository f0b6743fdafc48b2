/* Quotients and remainders, simplified by the ranges of their operands. */
#include "base/size_internal.h"

static int64_t floor_div(int64_t a, int64_t b) {
    if (!b || (a == INT64_MIN && b == -1)) {
        fail(PF_BAD_INPUT, b ? "a size overflows 64 bits" : "a size is divided by zero");
    }
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t floor_mod(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a - (uint64_t)floor_div(a, b) * (uint64_t)b);
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, floor_mod(a, b)) : a;
}

/* The term over a symbolic divisor, or false if that leaves a fraction. */
static bool term_over(SizeTerm term, SizeTerm divisor, Size *quotient) {
    if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient) {
        return false;
    }
    *quotient = size_of_term((SizeTerm){term.coefficient / divisor.coefficient, term.product});
    for (int d = 0; d < divisor.product->count; d++) {
        if (!quotient->sum) {
            return false;
        }
        SizeTerm rest = quotient->sum->items[0];
        int i = 0;
        while (i < rest.product->count && rest.product->atoms[i] != divisor.product->atoms[d]) {
            i++;
        }
        if (i == rest.product->count) {
            return false;
        }
        *quotient = term_without(rest, i);
    }
    return true;
}

/* a == quotient * divisor + rest */
typedef struct Division {
    Size quotient, rest;
} Division;

static Division divide_by_constant(Size a, int64_t divisor) {
    Division parts = {size_of(floor_div(a.constant, divisor)),
                      size_of(floor_mod(a.constant, divisor))};
    for (int t = 0; a.sum && t < a.sum->count; t++) {
        SizeTerm term = a.sum->items[t];
        Size *part = term.coefficient % divisor ? &parts.rest : &parts.quotient;
        term.coefficient /= part == &parts.quotient ? divisor : 1;
        *part = size_add(*part, size_of_term(term));
    }
    return parts;
}

static Division divide_by_polynomial(Size a, Size divisor) {
    SizeTerm leading = divisor.sum->items[divisor.sum->count - 1];
    Division parts = {size_of(0), a};
    for (int round = 0; round < MAX_TERMS && parts.rest.sum; round++) {
        Size step = size_of(0);
        int t = parts.rest.sum->count - 1;
        while (t >= 0 && !term_over(parts.rest.sum->items[t], leading, &step)) {
            t--;
        }
        if (t < 0) {
            break;
        }
        parts.quotient = size_add(parts.quotient, step);
        parts.rest = size_sub(parts.rest, size_mul(step, divisor));
    }
    return parts;
}

/* Takes the evident multiples of a positive divisor out of `a`. Returns whether that is all of
 * them, so that the rest is the remainder. */
static bool divide(Size a, Size divisor, Division *parts) {
    *parts =
        divisor.sum ? divide_by_polynomial(a, divisor) : divide_by_constant(a, divisor.constant);
    Range rest = size_range(parts->rest);
    int64_t shift = divisor.sum             ? -(rest.max < 0)
                    : rest.min == INT64_MIN ? 0
                                            : floor_div(rest.min, divisor.constant);
    Size shifted = size_sub(parts->rest, size_times(divisor, shift));
    /* A divisor is at least 1 wherever the result matters, whatever its range says. */
    if (size_is(parts->rest, shift) && divisor.sum) {
        *parts = (Division){size_plus(parts->quotient, shift), shifted};
        return true;
    }
    if (size_known_le(size_of(0), shifted) && size_known_le(size_plus(shifted, 1), divisor)) {
        *parts = (Division){size_plus(parts->quotient, shift), shifted};
        return true;
    }
    if (divisor.sum && (divisor.constant || divisor.sum->count > 1)) {
        *parts = (Division){size_of(0), a}; /* long division made it no simpler */
    }
    return false;
}

/* Finds a factor of the divisor such that a == factor * quotient + rest, with the rest below it. */
static bool divide_by_factor(Size a, Size divisor, Size *factor, Division *parts) {
    bool single = !divisor.sum || (!divisor.constant && divisor.sum->count == 1);
    int64_t scale = divisor.sum ? divisor.sum->items[0].coefficient : divisor.constant;
    for (int t = 0; single && a.sum && t < a.sum->count; t++) {
        SizeTerm term = a.sum->items[t];
        *factor = size_of(common_divisor(term.coefficient, scale));
        const Product *atoms = divisor.sum ? divisor.sum->items[0].product : NULL;
        for (int d = 0; atoms && d < atoms->count; d++) {
            Size larger = size_mul(*factor, size_of_atom(atoms->atoms[d]));
            Size unused;
            if (atoms->atoms[d]->range.min >= 0 && term_over(term, larger.sum->items[0], &unused)) {
                *factor = larger;
            }
        }
        if (size_range(*factor).min >= 0 && !size_is(*factor, 1) && !size_same(*factor, divisor) &&
            divide(a, *factor, parts)) {
            return true;
        }
    }
    return false;
}

static bool divides(Size divisor, Size a) {
    Division parts;
    return size_range(divisor).min >= 0 && divide(a, divisor, &parts) && size_is(parts.rest, 0);
}

/* The size's first term that is one atom of this kind times a constant. */
static const SizeTerm *lone_atom(Size size, AtomKind kind, int from) {
    for (int t = from; size.sum && t < size.sum->count; t++) {
        const Product *product = size.sum->items[t].product;
        if (product->count == 1 && product->atoms[0]->kind == kind &&
            size_range(product->atoms[0]->b).min >= 0) {
            return &size.sum->items[t];
        }
    }
    return NULL;
}

static Size quotient_atom(Size a, Size divisor) {
    Range x = size_range(a);
    Range y = size_range(divisor);
    int64_t least = y.min > 1 ? y.min : 1;
    int64_t most = y.max > 1 ? y.max : 1;
    Range range = {x.min == INT64_MIN ? x.min : floor_div(x.min, x.min < 0 ? least : most),
                   x.max == INT64_MAX ? x.max : floor_div(x.max, x.max < 0 ? most : least)};
    Size ceiling = size_ceiling(a);
    bool limited = size_has_limited_atom(a) && !size_has_limited_atom(ceiling) &&
                   !size_has_limited_atom(divisor);
    return size_atom(ATOM_DIV, a, divisor, range,
                     limited ? size_plus(size_div(ceiling, divisor), 1) : size_of(0));
}

Size size_div(Size a, Size b) {
    if (!b.sum && (!a.sum || !b.constant)) {
        return size_of(floor_div(a.constant, b.constant));
    }
    Range divisor = size_range(b);
    if (divisor.min < 0) {
        return divisor.max < 0
                   ? size_div(size_times(a, -1), size_times(b, -1))
                   : size_atom(ATOM_DIV, a, b, (Range){INT64_MIN, INT64_MAX}, size_of(0));
    }
    Division whole;
    if (divide(a, b, &whole)) {
        return whole.quotient;
    }
    Size factor;
    Division part;
    if (divide_by_factor(whole.rest, b, &factor, &part)) {
        return size_add(whole.quotient, size_div(part.quotient, size_div(b, factor)));
    }
    const SizeTerm *nested = lone_atom(whole.rest, ATOM_DIV, 0);
    if (nested && nested->coefficient == 1 && whole.rest.sum->count == 1) {
        const Atom *inner = nested->product->atoms[0]; /* (x / c + k) / b == (x + k c) / (b c) */
        Size numerator = size_add(inner->a, size_times(inner->b, whole.rest.constant));
        return size_add(whole.quotient, size_div(numerator, size_mul(inner->b, b)));
    }
    const Atom *remainder = size_as_atom(whole.rest);
    if (remainder && remainder->kind == ATOM_MOD && size_range(remainder->b).min >= 0 &&
        divides(b, remainder->b)) { /* x % (b c) / b == x / b % c */
        return size_add(whole.quotient,
                        size_mod(size_div(remainder->a, b), size_div(remainder->b, b)));
    }
    return size_add(whole.quotient, quotient_atom(whole.rest, b));
}

Size size_ceil_div(Size a, Size b) {
    /* Such a divisor stands for "no limit", and adding it would overflow. */
    if (size_range(b).min > INT64_MAX / 2 && size_range(a).min >= 0) {
        return size_add(size_lt(size_of(0), a), size_lt(b, a));
    }
    return !a.sum && !b.sum ? size_of(floor_div(a.constant, b.constant) +
                                      (floor_mod(a.constant, b.constant) != 0))
                            : size_div(size_plus(size_add(a, b), -1), b);
}

Size size_mod(Size a, Size b) {
    if (!b.sum && (!a.sum || !b.constant)) {
        return size_of(floor_mod(a.constant, b.constant));
    }
    Range divisor = size_range(b);
    if (divisor.min < 0) {
        return size_atom(ATOM_MOD, a, b, (Range){divisor.min, divisor.max < 0 ? 0 : divisor.max},
                         size_of(0));
    }
    Division whole;
    if (divide(a, b, &whole)) {
        return whole.rest;
    }
    Size factor;
    Division part;
    if (divide_by_factor(whole.rest, b, &factor, &part)) {
        return size_add(size_mul(size_mod(part.quotient, size_div(b, factor)), factor), part.rest);
    }
    for (const SizeTerm *nested = lone_atom(whole.rest, ATOM_MOD, 0); nested;
         nested = lone_atom(whole.rest, ATOM_MOD, (int)(nested - whole.rest.sum->items) + 1)) {
        const Atom *inner = nested->product->atoms[0];
        if (divides(b, size_times(inner->b, nested->coefficient))) { /* x % (b c) % b == x % b */
            Size others = size_sub(whole.rest, size_of_term(*nested));
            return size_mod(size_add(others, size_times(inner->a, nested->coefficient)), b);
        }
    }
    int64_t most = divisor.max == INT64_MAX ? divisor.max : (divisor.max > 0 ? divisor.max - 1 : 0);
    bool limited = size_has_limited_atom(whole.rest) && !size_has_limited_atom(b);
    return size_atom(ATOM_MOD, whole.rest, b, (Range){0, most}, limited ? b : size_of(0));
}

int size_division_count(Size size) {
    int count = 0;
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        const Product *product = size.sum->items[t].product;
        for (int i = 0; i < product->count; i++) {
            const Atom *atom = product->atoms[i];
            count += (atom->kind == ATOM_DIV || atom->kind == ATOM_MOD) +
                     size_division_count(atom->a) + size_division_count(atom->b);
        }
    }
    return count;
}

/* Writes factor number `factor` of the term, x % c, as x - x / c * c. */
static Size with_remainder_spelled_out(Size size, SizeTerm term, int factor) {
    const Atom *atom = term.product->atoms[factor];
    Size spelled = size_sub(atom->a, size_mul(size_div(atom->a, atom->b), atom->b));
    return size_add(size_sub(size, size_of_term(term)),
                    size_mul(term_without(term, factor), spelled));
}

/* x / c % d * c + x % c becomes x % (c d), so that a third digit can join in turn. */
static Size with_digits_joined(Size size, SizeTerm low, int factor) {
    const Atom *atom = low.product->atoms[factor];
    Size quotient = size_div(atom->a, atom->b);
    Size unit = term_without(low, factor);
    EACH(high, *size.sum) {
        for (int i = 0; i < high->product->count; i++) {
            const Atom *digit = high->product->atoms[i];
            if (digit->kind == ATOM_MOD && size_range(digit->b).min >= 0 &&
                size_same(term_without(*high, i), size_mul(unit, atom->b)) &&
                size_same(size_of_atom(digit), size_mod(quotient, digit->b))) {
                Size joined = size_mul(unit, size_mod(atom->a, size_mul(atom->b, digit->b)));
                return size_add(size_sub(size_sub(size, size_of_term(low)), size_of_term(*high)),
                                joined);
            }
        }
    }
    return size;
}

Size size_tidy(Size size) {
    int divisions = size_division_count(size);
    for (int t = 0; divisions > 1 && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        for (int i = 0; i < term.product->count; i++) {
            const Atom *atom = term.product->atoms[i];
            if (atom->kind != ATOM_MOD || size_range(atom->b).min < 0) {
                continue;
            }
            Size better = with_remainder_spelled_out(size, term, i);
            if (size_division_count(better) >= divisions) {
                better = with_digits_joined(size, term, i);
            }
            if (size_division_count(better) < divisions) {
                return size_tidy(better);
            }
        }
    }
    return size;
}
