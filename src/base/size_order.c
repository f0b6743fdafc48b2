/* Ranges, proofs of order, and the operations that compare. */
#include "base/size_internal.h"

enum { PROOF_STEPS = 4 };

static bool is_unbounded(int64_t bound) {
    return bound == INT64_MIN || bound == INT64_MAX;
}

static int64_t saturating_add(int64_t a, int64_t b) {
    int64_t sum = 0;
    return !__builtin_add_overflow(a, b, &sum) ? sum : a < 0 ? INT64_MIN : INT64_MAX;
}

static int64_t bound_mul(int64_t a, int64_t b) {
    int64_t product = 0;
    if (a && b && (is_unbounded(a) || is_unbounded(b) || __builtin_mul_overflow(a, b, &product))) {
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    }
    return product;
}

static int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static Range range_add(Range a, Range b) {
    return (Range){
        a.min == INT64_MIN || b.min == INT64_MIN ? INT64_MIN : saturating_add(a.min, b.min),
        a.max == INT64_MAX || b.max == INT64_MAX ? INT64_MAX : saturating_add(a.max, b.max)};
}

static Range range_mul(Range a, Range b) {
    int64_t corners[] = {bound_mul(a.min, b.min), bound_mul(a.min, b.max), bound_mul(a.max, b.min),
                         bound_mul(a.max, b.max)};
    return (Range){lesser(lesser(corners[0], corners[1]), lesser(corners[2], corners[3])),
                   greater(greater(corners[0], corners[1]), greater(corners[2], corners[3]))};
}

Range size_range(Size size) {
    Range total = {size.constant, size.constant};
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        Range range = {term.coefficient, term.coefficient};
        for (int i = 0; i < term.product->count; i++) {
            range = range_mul(range, term.product->atoms[i]->range);
        }
        total = range_add(total, range);
    }
    return total;
}

bool size_has_limited_atom(Size size) {
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        const Product *product = size.sum->items[t].product;
        for (int i = 0; i < product->count; i++) {
            if (!size_is(product->atoms[i]->limit, 0)) {
                return true;
            }
        }
    }
    return false;
}

static Size term_ceiling(SizeTerm term) {
    Size bound = size_of(term.coefficient);
    for (int i = 0; i < term.product->count; i++) {
        const Atom *atom = term.product->atoms[i];
        if (atom->range.min < 0 && (term.product->count > 1 || term.coefficient < 0)) {
            return size_of_term(term);
        }
        Size factor = size_is(atom->limit, 0) ? size_of_atom(atom)
                      : term.coefficient > 0  ? size_ceiling(size_plus(atom->limit, -1))
                                              : size_of(atom->range.min);
        bound = size_mul(bound, factor);
    }
    return bound;
}

Size size_ceiling(Size size) {
    if (!size_has_limited_atom(size)) {
        return size;
    }
    Size bound = size_of(size.constant);
    EACH(term, *size.sum) {
        bound = size_add(bound, term_ceiling(*term));
    }
    return bound;
}

/* Proofs add and scale their operands, and must not overflow in doing so. */
static bool is_moderate(Size size, int bits) {
    const int64_t most = (int64_t)1 << bits;
    bool moderate = size.constant < most && size.constant > -most;
    for (int t = 0; moderate && size.sum && t < size.sum->count; t++) {
        moderate = size.sum->items[t].coefficient < most && size.sum->items[t].coefficient > -most;
    }
    return moderate;
}

static bool never_positive(Size size, int steps);

/* Takes out a factor of all terms that is never negative. */
static bool never_positive_by_factoring(Size size, int steps) {
    const Product *first = size.sum->items[0].product;
    for (int f = 0; size.constant <= 0 && f < first->count; f++) {
        Size rest = size_of(0);
        int found = 0;
        EACH(term, *size.sum) {
            int i = 0;
            while (i < term->product->count && term->product->atoms[i] != first->atoms[f]) {
                i++;
            }
            if (i < term->product->count) {
                rest = size_add(rest, term_without(*term, i));
                found++;
            }
        }
        if (found == size.sum->count && first->atoms[f]->range.min >= 0) {
            return never_positive(rest, steps);
        }
    }
    return false;
}

/* Bounds the term `scale * atom` by the atom's operands. */
static bool never_positive_by_operands(Size rest, int64_t scale, const Atom *atom, int steps) {
    if (!is_moderate(atom->a, 30) || !is_moderate(atom->b, 30)) {
        return false;
    }
    if (atom->kind == ATOM_DIV && size_is_constant(atom->b) && atom->b.constant > 0) {
        int64_t slack = atom->b.constant - 1;
        Size numerator = size_times(size_plus(atom->a, scale > 0 ? 0 : -slack), scale);
        return never_positive(size_plus(size_add(size_times(rest, slack + 1), numerator), -slack),
                              steps);
    }
    if (atom->kind != ATOM_MIN && atom->kind != ATOM_MAX) {
        return false;
    }
    bool either_will_do = (atom->kind == ATOM_MIN) == (scale > 0);
    bool first = never_positive(size_add(rest, size_times(atom->a, scale)), steps);
    return first == either_will_do
               ? first
               : never_positive(size_add(rest, size_times(atom->b, scale)), steps);
}

static bool never_positive(Size size, int steps) {
    Range range = size_range(size);
    if (range.max <= 0 || range.min > 0 || !steps || !is_moderate(size, 30)) {
        return range.max <= 0;
    }
    Size ceiling = size_ceiling(size);
    if ((!size_same(ceiling, size) && never_positive(ceiling, steps - 1)) ||
        never_positive_by_factoring(size, steps - 1)) {
        return true;
    }
    for (int t = size.sum->count - 1; t >= 0; t--) {
        SizeTerm term = size.sum->items[t];
        const Atom *atom = term.product->atoms[0];
        if (term.product->count == 1 && atom->kind >= ATOM_DIV && atom->kind <= ATOM_MAX &&
            atom->kind != ATOM_MOD) {
            return never_positive_by_operands(size_sub(size, size_of_term(term)), term.coefficient,
                                              atom, steps - 1);
        }
    }
    return false;
}

bool size_known_le(Size a, Size b) {
    if (a.sum == b.sum) {
        return a.constant <= b.constant;
    }
    if (size_range(a).max <= size_range(b).min) {
        return true;
    }
    return is_moderate(a, 61) && is_moderate(b, 61) && never_positive(size_sub(a, b), PROOF_STEPS);
}

static Size extreme(AtomKind kind, Size a, Size b) {
    bool least = kind == ATOM_MIN;
    if (size_known_le(a, b)) {
        return least ? a : b;
    }
    if (size_known_le(b, a)) {
        return least ? b : a;
    }
    Range x = size_range(a);
    Range y = size_range(b);
    Range range = least ? (Range){lesser(x.min, y.min), lesser(x.max, y.max)}
                        : (Range){greater(x.min, y.min), greater(x.max, y.max)};
    bool swap = !a.sum || (b.sum && a.sum->items[0].product->atoms[0]->id >
                                        b.sum->items[0].product->atoms[0]->id);
    return size_atom(kind, swap ? b : a, swap ? a : b, range, size_of(0));
}

Size size_min(Size a, Size b) {
    return extreme(ATOM_MIN, a, b);
}

Size size_max(Size a, Size b) {
    return extreme(ATOM_MAX, a, b);
}

Size size_lt(Size a, Size b) {
    if (size_known_le(b, a)) {
        return size_of(0);
    }
    if (a.sum == b.sum || size_range(a).max < size_range(b).min ||
        size_known_le(size_plus(a, 1), b)) {
        return size_of(1);
    }
    return size_atom(ATOM_NEGATIVE, size_sub(a, b), size_of(0), (Range){0, 1}, size_of(0));
}

Size size_le(Size a, Size b) {
    if (size_known_le(a, b)) {
        return size_of(1);
    }
    return size_is(a, INT64_MIN) ? size_of(1) : size_lt(size_plus(a, -1), b);
}

Size size_eq(Size a, Size b) {
    if (a.sum == b.sum) {
        return size_of(a.constant == b.constant);
    }
    if (size_is(size_lt(a, b), 1) || size_is(size_lt(b, a), 1)) {
        return size_of(0);
    }
    if (size_known_le(a, b) && size_known_le(b, a)) {
        return size_of(1);
    }
    Size difference = size_sub(a, b);
    if (difference.sum->items[0].coefficient < 0) {
        difference = size_times(difference, -1);
    }
    return size_atom(ATOM_ZERO, difference, size_of(0), (Range){0, 1}, size_of(0));
}

Size size_not(Size condition) {
    const Atom *atom = size_as_atom(condition);
    return atom && atom->kind == ATOM_NEGATIVE ? size_le(size_of(0), atom->a)
                                               : size_sub(size_of(1), condition);
}

Size size_and(Size a, Size b) {
    return size_mul(a, b);
}

Size size_or(Size a, Size b) {
    return size_max(a, b);
}

Size size_select(Size condition, Size then, Size otherwise) {
    if (size_is_constant(condition)) {
        return condition.constant ? then : otherwise;
    }
    return size_add(otherwise, size_mul(condition, size_sub(then, otherwise)));
}
