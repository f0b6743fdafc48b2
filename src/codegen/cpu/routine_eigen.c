/* Eigenvalues of a tridiagonal matrix, by implicit QR steps with Wilkinson's shift. For the
 * vectors, an identity matrix goes through the same rotations. Its columns are independent, so each
 * strip of them finds the rotations for itself, on a copy of the band. */
#include "codegen/cpu/routine.h"

#include <float.h>

enum { MOST_STEPS = 40 /* for one eigenvalue, which usually takes two */ };

/* The rows of the band. Element i of COUPLING joins rows i and i + 1. */
enum { DIAGONAL, COUPLING, BAND_ROWS };

static const Term *magnitude(const Term *x) {
    return term_unary(PF_OP_FABS, x);
}

static bool has_vectors(const WorkMatrix *m) {
    return m->stage->routine.kind == ROUTINE_EIGENVECTORS;
}

/* Also how many of the result's rows one row of the band takes. */
Size eigen_strips(const WorkMatrix *m) {
    return has_vectors(m) ? size_ceil_div(m->columns, size_of(EIGEN_STRIP)) : size_of(1);
}

/* Where this strip keeps a row of the vectors. */
static Size vector_row(const WorkMatrix *m, Size row) {
    const Size above = size_times(eigen_strips(m), BAND_ROWS);
    return size_add(size_mul(m->part, size_add(above, m->columns)), size_add(above, row));
}

static const Term *band(const WorkMatrix *m, int row, Size column) {
    return element_of(m, vector_row(m, size_times(eigen_strips(m), row - BAND_ROWS)), column);
}

static Size loop_through_strip(const WorkMatrix *m) {
    const Size left = size_sub(m->columns, size_times(m->part, EIGEN_STRIP));
    return loop_through(m, vectors_over(m, size_of(0), size_min(left, size_of(EIGEN_STRIP))));
}

static void start(const WorkMatrix *m) {
    const int depth = k_depth(m->k);
    const Size row = loop_through(m, (Stretch){size_of(0), m->columns});
    for (int i = 0; i < BAND_ROWS; i++) {
        assign(m, band(m, i, row), operand_element(m->stage, &m->point, 0, size_of(i), row));
    }
    if (has_vectors(m)) {
        const Size vector = loop_through_strip(m);
        const Size columns = size_add(size_times(m->part, EIGEN_STRIP), columns_of(m, vector));
        const Term *is_off =
            term_binary(PF_OP_OR, is_less(m, row, columns), is_less(m, columns, row));
        assign(m, vector_of(m, vector_row(m, row), vector),
               term_select(is_off, number_for(m, 0), number_for(m, 1)));
    }
    k_end_until(m->k, depth);
}

static void rotate_vectors(const WorkMatrix *m, Size row, const Term *cosine, const Term *sine) {
    const Size vector = loop_through_strip(m);
    row = vector_row(m, row);
    const Term *upper = vector_of(m, row, vector), *lower = vector_of(m, size_plus(row, 1), vector);
    const Term *x = held(m, upper), *y = held(m, lower);
    assign(m, upper, term_fma(cosine, x, times(sine, y)));
    assign(m, lower, term_fma(cosine, y, times(negated(sine), x)));
    k_end(m->k);
}

/* The eigenvalue of the last two rows that is nearer to the last diagonal element. */
static const Term *shift_for(const WorkMatrix *m, Size last) {
    const Size before = size_plus(last, -1);
    const Term *corner = band(m, DIAGONAL, last), *coupling = band(m, COUPLING, before);
    const Term *gap = times(minus(band(m, DIAGONAL, before), corner), number_for(m, 0.5));
    const Term *square = times(coupling, coupling);
    return minus(corner, over(square, plus(gap, signed_root(term_fma(gap, gap, square), gap))));
}

/* One QR step on the rows from `first` to `last`: each rotation clears the bulge beside the band,
 * and makes one in the next row. */
static void chase_bulge(const WorkMatrix *m, Size first, Size last) {
    const Term *lead = new_cell(m, minus(band(m, DIAGONAL, first), shift_for(m, last)));
    const Term *bulge = new_cell(m, band(m, COUPLING, first));
    const Term *coupling = new_cell(m, bulge);
    const Size row = loop_through(m, (Stretch){first, last}), next = size_plus(row, 1);
    const Term *square = term_fma(lead, lead, times(bulge, bulge));
    const Term *turns = is_significant_square(square);
    const Term *length = held(m, term_unary(PF_OP_SQRT, square));
    const Term *cosine = held(m, term_select(turns, over(lead, length), number_for(m, 1)));
    const Term *sine = held(m, term_select(turns, over(bulge, length), number_for(m, 0)));

    const Term *upper = band(m, DIAGONAL, row), *lower = band(m, DIAGONAL, next);
    const Term *mixed =
        held(m, term_fma(minus(lower, upper), sine, times(plus(cosine, cosine), coupling)));
    assign(m, upper, term_fma(sine, mixed, upper));
    assign(m, lower, term_fma(negated(sine), mixed, lower));
    assign(m, lead, term_fma(cosine, mixed, negated(coupling)));
    assign(m, bulge, times(sine, band(m, COUPLING, next)));
    assign(m, coupling, times(cosine, band(m, COUPLING, next)));
    open_if(m, is_less(m, first, row));
    assign(m, band(m, COUPLING, size_plus(row, -1)), length);
    k_end(m->k);
    if (has_vectors(m)) {
        rotate_vectors(m, row, cosine, sine);
    }
    k_end(m->k);
    assign(m, band(m, COUPLING, size_plus(last, -1)), lead);
}

/* Whether the coupling is more than the rounding of its two rows, and of the greatest element. */
static const Term *is_coupled(const WorkMatrix *m, Size row) {
    const Term *scale =
        plus(magnitude(band(m, DIAGONAL, row)), magnitude(band(m, DIAGONAL, size_plus(row, 1))));
    const Term *tolerance =
        term_fma(scale, number_for(m, DBL_EPSILON / 2), number_for(m, DBL_EPSILON / 16));
    return term_binary(PF_OP_LT, tolerance, magnitude(band(m, COUPLING, row)));
}

/* The first row of the block that ends at `last`. */
static Size block_start(const WorkMatrix *m, Size last) {
    TermPool *terms = m->k->g->terms;
    const Term *first = new_cell(m, term_size(terms, size_of(0)));
    const Size row = loop_through(m, (Stretch){size_of(0), last});
    assign(m, first, term_select(is_coupled(m, row), first, term_size(terms, size_plus(row, 1))));
    k_end(m->k);
    return k_name(m->k, emit(m->k, first, SCALAR), m->columns);
}

static void diagonalise(const WorkMatrix *m) {
    const int depth = k_depth(m->k);
    const Size done = loop_through(m, (Stretch){size_of(1), m->columns});
    const Size last = k_narrow(m->k, size_sub(m->columns, done), m->columns);
    assign(m, band(m, COUPLING, last), number_for(m, 0));
    k_loop(m->k, size_of(MOST_STEPS), PF_UNROLL_NEVER);
    open_if(m, is_coupled(m, size_plus(last, -1)));
    chase_bulge(m, block_start(m, last), last);
    k_end_until(m->k, depth);
}

void emit_eigen(const WorkMatrix *m) {
    ENSURE(m->stage->value->dtype == PF_FLOAT64);
    start(m);
    diagonalise(m);
}
