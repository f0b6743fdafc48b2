/* Whether index arithmetic may be done in 32 bits. Where the sizes' ranges do not prove that, it is
 * assumed, and the assumption is noted for variants.c to make it a condition of the launch. */
#include "codegen/emit/builder.h"
#include "codegen/stages/fuse.h"

#include <math.h>

/* By the ranges alone: no partial sum or product of the size is larger. */
static double greatest_magnitude(Size size) {
    double reach = fabs((double)size.constant);
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        double product = fabs((double)term.coefficient);
        for (int i = 0; i < term.product->count; i++) {
            Range range = term.product->atoms[i]->range;
            product *= fmax(1, fmax(-(double)range.min, (double)range.max));
        }
        reach += product;
    }
    return reach;
}

static Size absolute(Size size) {
    return size_range(size).min >= 0 ? size : size_max(size, size_times(size, -1));
}

/* Whether it is one of the kernel's loop variables. Those have a limit, unlike the plan's symbols.
 * An empty loop's limit is 0, which also means none, so its variable is told by its range. */
static bool is_kernels_own(void *data, const Symbol *symbol) {
    (void)data;
    return !size_is(symbol->limit, 0) || symbol->range.min == symbol->range.max;
}

static Size magnitude(Size size);

static Size atom_magnitude(const Atom *atom) {
    const Range range = atom->range;
    if (range.min == range.max || atom->kind == ATOM_NEGATIVE || atom->kind == ATOM_ZERO) {
        return absolute(size_of(range.max));
    }
    if (!size_any_symbol(size_of_atom(atom), is_kernels_own, NULL)) {
        return absolute(size_of_atom(atom));
    }
    if (!size_is(atom->limit, 0) && range.min >= 0) {
        return magnitude(atom->limit);
    }
    switch (atom->kind) {
    case ATOM_DIV:
        return size_is_constant(atom->b) ? size_ceil_div(magnitude(atom->a), absolute(atom->b))
                                         : magnitude(atom->a);
    case ATOM_MOD: return magnitude(atom->b);
    case ATOM_MIN:
        return range.min >= 0 ? magnitude(atom->b)
                              : size_add(magnitude(atom->a), magnitude(atom->b));
    default: return size_add(magnitude(atom->a), magnitude(atom->b));
    }
}

/* The same bound as an expression of the plan's symbols, with no negative term. */
static Size magnitude(Size size) {
    Size sum = absolute(size_of(size.constant));
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        Size product = absolute(size_of(term.coefficient));
        for (int i = 0; i < term.product->count; i++) {
            product = size_mul(product, atom_magnitude(term.product->atoms[i]));
        }
        sum = size_add(sum, product);
    }
    return sum;
}

/* At least as large as both: each term gets the greater of its two coefficients. */
static Size covering(Size a, Size b) {
    Size excess = size_sub(b, a);
    a = size_plus(a, excess.constant > 0 ? excess.constant : 0);
    for (int t = 0; excess.sum && t < excess.sum->count; t++) {
        if (excess.sum->items[t].coefficient > 0) {
            a = size_add(a, size_of_term(excess.sum->items[t]));
        }
    }
    return a;
}

typedef struct Assumption {
    Codegen *g;
    Size size;
    bool made;
} Assumption;

static void assume_if_likely(void *data) {
    Assumption *assumption = data;
    Size bound = covering(assumption->g->index_bound, magnitude(assumption->size));
    if (size_range(bound).min < INT32_MAX && size_guess(bound) < INT32_MAX) {
        assumption->g->index_bound = bound;
        assumption->made = true;
    }
}

static bool is_any_integer(void *data, const Symbol *symbol) {
    (void)data;
    return symbol->range.min == INT64_MIN;
}

DType gpu_index_dtype(Codegen *g, Size size) {
    const Atom *atom = size_as_atom(size);
    if (atom && (atom->kind == ATOM_BITS32 || atom->kind == ATOM_BITS64)) {
        return PF_INT64; /* a float's bits, which say nothing of the indices */
    }
    Assumption assumption = {g, size, greatest_magnitude(size) < INT32_MAX};
    /* Nothing is assumed of an unbounded integer from item(): it may be a hash or a sentinel rather
     * than a size, and computing the bound would then overflow. */
    if (!assumption.made && !g->wide_indices && !size_any_symbol(size, is_any_integer, NULL)) {
        pf_error_free(guard(assume_if_likely, &assumption)); /* the bound itself may overflow */
    }
    return assumption.made ? PF_INT32 : PF_INT64;
}

DType k_index_dtype(const Kernel *k, Size size) {
    return k->for_cpu ? PF_INT64 : gpu_index_dtype(k->g, size);
}
