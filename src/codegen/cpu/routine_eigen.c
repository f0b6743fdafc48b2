/* Eigenvalues of a symmetric matrix. Householder reflections make it tridiagonal, and implicit QR
 * steps with Wilkinson's shift make that diagonal. For the vectors, an identity matrix to its right
 * goes through the same row operations. */
#include "codegen/cpu/routine.h"

#include <float.h>

enum { MOST_STEPS = 40 /* for one eigenvalue, which usually takes two */ };

/* The spare rows. Element i of COUPLING joins rows i and i + 1. */
enum { DIAGONAL, COUPLING, NORMAL, UPDATE };

/* A square below this is as good as 0, and one above it has full precision. */
static const double negligible_square = 1e-280;

static const Term *spare(const WorkMatrix *m, int row, Size column) {
    return element_of(m, size_plus(m->rows, row), column);
}

static const Term *number(const WorkMatrix *m, double value) {
    return term_like(m->stage->value, value);
}

static const Term *magnitude(const Term *x) {
    return term_unary(PF_OP_FABS, x);
}

/* The root of `square`, with the sign of `like`. */
static const Term *signed_root(const Term *square, const Term *like) {
    const Term *root = term_unary(PF_OP_SQRT, square);
    return term_select(term_binary(PF_OP_LT, like, term_like(like, 0)), negated(root), root);
}

static bool has_vectors(const WorkMatrix *m) {
    return m->stage->routine.kind == ROUTINE_EIGENVECTORS;
}

static Size used_columns(const WorkMatrix *m) {
    return has_vectors(m) ? size_add(padded_columns(m), m->columns) : m->columns;
}

static void append_identity(const WorkMatrix *m) {
    const Size row = loop_through(m, (Stretch){size_of(0), m->rows});
    const Stretch vectors = {vectors_over(m, size_of(0), m->columns).end,
                             vectors_over(m, size_of(0), used_columns(m)).end};
    assign(m, vector_of(m, row, loop_through(m, vectors)), number(m, 0));
    k_end(m->k);
    assign(m, element_of(m, row, size_add(padded_columns(m), row)), number(m, 1));
    k_end(m->k);
}

static const Term *dot_product(const WorkMatrix *m, int first, int second, Stretch vectors) {
    Kernel *k = m->k;
    const Ref sum = emit_accumulator(k, COMBINE_SUM, m->stage->value->dtype, m->lanes.count);
    const Size columns = columns_of(m, loop_through(m, vectors));
    emit_accumulate(k, COMBINE_SUM, sum, times(spare(m, first, columns), spare(m, second, columns)),
                    m->lanes);
    k_end(k);
    return as_term(k, emit_fold_lanes(k, COMBINE_SUM, k_get(k, sum)), SCALAR);
}

/* Applies I - weight v v^T from both sides, where v is the NORMAL row and starts at `first`. That
 * subtracts v u^T + u v^T, for the u that is made in the UPDATE row. */
static void reflect(const WorkMatrix *m, Size first, const Term *weight) {
    const Stretch vectors = vectors_over(m, first, used_columns(m)), rows = {first, m->rows};
    const Symbol *other = symbol_below(m->k->g->sizes, "i", m->rows);
    subtract_rows(m, size_plus(m->rows, UPDATE), vectors, rows, other,
                  times(negated(weight), spare(m, NORMAL, size_of_atom(other))));
    const Term *share = dot_product(m, NORMAL, UPDATE, vectors);
    share = held(m, times(share, times(weight, number(m, -0.5))));
    Size columns = columns_of(m, loop_through(m, vectors));
    assign(m, spare(m, UPDATE, columns),
           term_fma(share, spare(m, NORMAL, columns), spare(m, UPDATE, columns)));
    k_end(m->k);

    const Size row = loop_through(m, rows);
    const Term *normal = held(m, negated(spare(m, NORMAL, row)));
    const Term *update = held(m, negated(spare(m, UPDATE, row)));
    columns = columns_of(m, loop_through(m, vectors));
    const Term *place = element_of(m, row, columns);
    assign(m, place,
           term_fma(normal, spare(m, UPDATE, columns),
                    term_fma(update, spare(m, NORMAL, columns), place)));
    k_end(m->k);
    k_end(m->k);
}

/* Clears the row beyond the element after its diagonal, and records those two. */
static void reduce_row(const WorkMatrix *m, Size row) {
    const Size next = size_plus(row, 1);
    const Stretch vectors = vectors_over(m, next, used_columns(m));
    const Size columns = columns_of(m, loop_through(m, vectors));
    const Term *is_cleared =
        term_binary(PF_OP_AND, is_less(m, next, columns), is_less(m, columns, m->columns));
    assign(m, spare(m, NORMAL, columns),
           term_select(is_cleared, element_of(m, row, columns), number(m, 0)));
    assign(m, spare(m, UPDATE, columns), number(m, 0));
    k_end(m->k);
    const Term *rest = dot_product(m, NORMAL, NORMAL, vectors);
    const Term *lead = held(m, element_of(m, row, next));
    assign(m, spare(m, COUPLING, row), lead);
    open_if(m, term_binary(PF_OP_LT, number(m, negligible_square), rest));
    const Term *image = held(m, negated(signed_root(term_fma(lead, lead, rest), lead)));
    assign(m, spare(m, COUPLING, row), image);
    assign(m, spare(m, NORMAL, next), minus(lead, image));
    reflect(m, next, held(m, over(number(m, 1), times(image, minus(image, lead)))));
    k_end(m->k);
}

static void tridiagonalise(const WorkMatrix *m) {
    Size row = loop_through(m, (Stretch){size_of(0), size_plus(m->rows, -1)});
    reduce_row(m, row);
    k_end(m->k);
    row = loop_through(m, (Stretch){size_of(0), m->rows});
    assign(m, spare(m, DIAGONAL, row), element_of(m, row, row));
    k_end(m->k);
}

static void rotate_vectors(const WorkMatrix *m, Size row, const Term *cosine, const Term *sine) {
    const Size vector = loop_through(m, vectors_over(m, padded_columns(m), used_columns(m)));
    const Term *upper = vector_of(m, row, vector), *lower = vector_of(m, size_plus(row, 1), vector);
    const Term *x = held(m, upper), *y = held(m, lower);
    assign(m, upper, term_fma(cosine, x, times(sine, y)));
    assign(m, lower, term_fma(cosine, y, times(negated(sine), x)));
    k_end(m->k);
}

/* The eigenvalue of the last two rows that is nearer to the last diagonal element. */
static const Term *shift_for(const WorkMatrix *m, Size last) {
    const Size before = size_plus(last, -1);
    const Term *corner = spare(m, DIAGONAL, last), *coupling = spare(m, COUPLING, before);
    const Term *gap = times(minus(spare(m, DIAGONAL, before), corner), number(m, 0.5));
    const Term *square = times(coupling, coupling);
    return minus(corner, over(square, plus(gap, signed_root(term_fma(gap, gap, square), gap))));
}

/* One QR step on the rows from `first` to `last`: each rotation clears the bulge beside the band,
 * and makes one in the next row. */
static void chase_bulge(const WorkMatrix *m, Size first, Size last) {
    const Term *lead = new_cell(m, minus(spare(m, DIAGONAL, first), shift_for(m, last)));
    const Term *bulge = new_cell(m, spare(m, COUPLING, first));
    const Term *coupling = new_cell(m, bulge);
    const Size row = loop_through(m, (Stretch){first, last}), next = size_plus(row, 1);
    const Term *square = term_fma(lead, lead, times(bulge, bulge));
    const Term *turns = term_binary(PF_OP_LT, number(m, negligible_square), square);
    const Term *length = term_unary(PF_OP_SQRT, square);
    const Term *cosine = held(m, term_select(turns, over(lead, length), number(m, 1)));
    const Term *sine = held(m, term_select(turns, over(bulge, length), number(m, 0)));
    open_if(m, is_less(m, first, row));
    assign(m, spare(m, COUPLING, size_plus(row, -1)), length);
    k_end(m->k);

    const Term *upper = spare(m, DIAGONAL, row), *lower = spare(m, DIAGONAL, next);
    const Term *mixed =
        held(m, term_fma(minus(lower, upper), sine, times(plus(cosine, cosine), coupling)));
    assign(m, upper, term_fma(sine, mixed, upper));
    assign(m, lower, term_fma(negated(sine), mixed, lower));
    assign(m, lead, term_fma(cosine, mixed, negated(coupling)));
    assign(m, bulge, times(sine, spare(m, COUPLING, next)));
    assign(m, coupling, times(cosine, spare(m, COUPLING, next)));
    if (has_vectors(m)) {
        rotate_vectors(m, row, cosine, sine);
    }
    k_end(m->k);
    assign(m, spare(m, COUPLING, size_plus(last, -1)), lead);
}

/* Whether the coupling is more than the rounding of its two rows, and of the greatest element. */
static const Term *is_coupled(const WorkMatrix *m, Size row) {
    const Term *scale =
        plus(magnitude(spare(m, DIAGONAL, row)), magnitude(spare(m, DIAGONAL, size_plus(row, 1))));
    const Term *tolerance =
        term_fma(scale, number(m, DBL_EPSILON / 2), number(m, DBL_EPSILON / 16));
    return term_binary(PF_OP_LT, tolerance, magnitude(spare(m, COUPLING, row)));
}

/* The first row of the block that ends at `last`. */
static Size block_start(const WorkMatrix *m, Size last) {
    TermPool *terms = m->k->g->terms;
    const Term *first = new_cell(m, term_size(terms, size_of(0)));
    const Size row = loop_through(m, (Stretch){size_of(0), last});
    assign(m, first, term_select(is_coupled(m, row), first, term_size(terms, size_plus(row, 1))));
    k_end(m->k);
    return k_name(m->k, emit(m->k, first, SCALAR), m->rows);
}

static void diagonalise(const WorkMatrix *m) {
    const int depth = k_depth(m->k);
    const Size done = loop_through(m, (Stretch){size_of(1), m->rows});
    const Size last = k_narrow(m->k, size_sub(m->rows, done), m->rows);
    assign(m, spare(m, COUPLING, last), number(m, 0));
    k_loop(m->k, size_of(MOST_STEPS), PF_UNROLL_NEVER);
    open_if(m, is_coupled(m, size_plus(last, -1)));
    chase_bulge(m, block_start(m, last), last);
    k_end_until(m->k, depth);
}

void emit_eigen(const WorkMatrix *m) {
    ENSURE(m->stage->value->dtype == PF_FLOAT64);
    if (has_vectors(m)) {
        append_identity(m);
    }
    tridiagonalise(m);
    diagonalise(m);
}
