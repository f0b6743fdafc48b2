/* Cholesky and LU factors, and triangular systems, a row at a time. */
#include "codegen/cpu/routine.h"

static void divide_row(const WorkMatrix *m, Size row, Stretch vectors, const Term *divisor) {
    divisor = held(m, divisor);
    const Term *place = vector_of(m, row, loop_through(m, vectors));
    assign(m, place, over(place, divisor));
    k_end(m->k);
}

void emit_substitution(const WorkMatrix *m, Stretch vectors) {
    const Symbol *earlier = symbol_below(m->k->g->sizes, "i", m->rows);
    const Size row = loop_through(m, (Stretch){size_of(0), m->rows});
    const Term *factor = operand_element(m->stage, &m->point, 1, row, size_of_atom(earlier));
    subtract_rows(m, row, vectors, (Stretch){size_of(0), row}, earlier, factor);
    if (m->stage->routine.kind == ROUTINE_SOLVE) {
        divide_row(m, row, vectors, term_with(factor, earlier, row));
    }
    k_end(m->k);
}

/* The lanes before the diagonal are worked on too, but reach no other. */
void emit_cholesky(const WorkMatrix *m) {
    const Symbol *earlier = symbol_below(m->k->g->sizes, "i", m->rows);
    const Size row = loop_through(m, (Stretch){size_of(0), m->rows});
    const Stretch vectors = vectors_over(m, row, m->columns);
    subtract_rows(m, row, vectors, (Stretch){size_of(0), row}, earlier,
                  element_of(m, size_of_atom(earlier), row));
    divide_row(m, row, vectors, term_unary(PF_OP_SQRT, element_of(m, row, row)));
    k_end(m->k);
}

/* LU. The matrix is transposed, so that the search for a pivot runs along memory. */

static const Term *as_element(const WorkMatrix *m, Size position) {
    return term_cast(term_size(m->k->g->terms, position), m->stage->value->dtype);
}

/* The first column from the diagonal on whose element has the greatest magnitude. */
static Size find_pivot(const WorkMatrix *m, Size step) {
    TermPool *terms = m->k->g->terms;
    const Term *greatest = new_cell(m, term_unary(PF_OP_FABS, element_of(m, step, step)));
    const Term *best = new_cell(m, term_size(terms, step));
    const Size column = loop_through(m, (Stretch){size_plus(step, 1), m->columns});
    const Term *weight = term_unary(PF_OP_FABS, element_of(m, step, column));
    assign(m, best,
           term_select(term_binary(PF_OP_LT, greatest, weight), term_size(terms, column), best));
    assign(m, greatest, term_binary(PF_OP_MAX, weight, greatest));
    k_end(m->k);
    return k_name(m->k, emit(m->k, best, SCALAR), m->columns);
}

/* Also in the row that holds the order. */
static void swap_columns(const WorkMatrix *m, Size first, Size second) {
    const Size row = loop_through(m, (Stretch){size_of(0), size_plus(m->rows, 1)});
    const Term *moved = held(m, element_of(m, row, first));
    assign(m, element_of(m, row, first), element_of(m, row, second));
    assign(m, element_of(m, row, second), moved);
    k_end(m->k);
}

/* Only in the columns after the diagonal, which needs no test beyond their first vector. */
static void assign_later(const WorkMatrix *m, Size step, Size row, const Symbol *vector,
                         const Term *value) {
    const Stretch vectors = vectors_over(m, size_plus(step, 1), m->columns);
    const Size second = size_min(size_plus(vectors.first, 1), vectors.end);
    Size at = loop_through(m, (Stretch){vectors.first, second});
    const Term *place = vector_of(m, row, at);
    assign(m, place,
           term_select(is_less(m, step, columns_of(m, at)), term_with(value, vector, at), place));
    k_end(m->k);
    at = loop_through(m, (Stretch){second, vectors.end});
    assign(m, vector_of(m, row, at), term_with(value, vector, at));
    k_end(m->k);
}

static void eliminate(const WorkMatrix *m, Size step) {
    const Term *pivot = element_of(m, step, step);
    const Term *is_singular = term_binary(PF_OP_EQ, pivot, term_like(pivot, 0));
    pivot = held(m, term_select(is_singular, term_like(pivot, 1), pivot));
    const Symbol *vector = symbol_below(m->k->g->sizes, "i", m->columns);
    const Term *shares = vector_of(m, step, size_of_atom(vector));
    assign_later(m, step, step, vector, over(shares, pivot));
    const Size row = loop_through(m, (Stretch){size_plus(step, 1), m->rows});
    const Term *factor = held(m, negated(element_of(m, row, step)));
    assign_later(m, step, row, vector,
                 term_fma(factor, shares, vector_of(m, row, size_of_atom(vector))));
    k_end(m->k);
}

void emit_lu(const WorkMatrix *m) {
    const Size vector = loop_through(m, vectors_over(m, size_of(0), m->columns));
    assign(m, vector_of(m, m->rows, vector), as_element(m, columns_of(m, vector)));
    k_end(m->k);
    const Size step = loop_through(m, (Stretch){size_of(0), size_min(m->rows, m->columns)});
    const Size pivot = find_pivot(m, step);
    assign(m, element_of(m, size_plus(m->rows, 1), step), as_element(m, pivot));
    swap_columns(m, step, pivot);
    eliminate(m, step);
    k_end(m->k);
}
