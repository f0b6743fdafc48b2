/* Householder reflections, with LAPACK's signs and storage. The matrices are transposed, so that a
 * reflection's vector is a row. A few rows stay in the nearest cache while all the vectors pass. */
#include "codegen/cpu/routine.h"

/* The column that holds each row's factor, tau. */
static Size factor_column(const WorkMatrix *m) {
    return padded_columns(m);
}

static const Term *of_reflection(const WorkMatrix *m, Size step, Size column) {
    return m->stage->routine.kind == ROUTINE_QR
               ? element_of(m, step, column)
               : operand_element(m->stage, &m->point, 1, step, column);
}

/* The first lanes of a reflection's vector: zeroes and a 1 stand for what is stored there. */
static const Term *head_of_reflection(const WorkMatrix *m, Size step, Size columns) {
    const Term *stored = of_reflection(m, step, columns);
    const Term *unit =
        term_select(is_less(m, columns, step), term_like(stored, 0), term_like(stored, 1));
    return held(m, term_select(is_less(m, step, columns), stored, unit));
}

static void reflect_block(const WorkMatrix *m, Size first, int count, Size step) {
    Kernel *k = m->k;
    Stretch tail = vectors_over(m, step, m->columns);
    const Size start = tail.first;
    tail.first = size_plus(start, 1);
    const Term *head = head_of_reflection(m, step, columns_of(m, start));
    Ref sums[REFLECTED_ROWS];
    for (int r = 0; r < count; r++) {
        const Term *product = times(head, vector_of(m, size_plus(first, r), start));
        sums[r] = k_variable(k, emit(k, product, m->lanes));
    }
    Size vector = loop_through(m, tail);
    const Term *normal = held(m, of_reflection(m, step, columns_of(m, vector)));
    for (int r = 0; r < count; r++) {
        emit_accumulate(k, COMBINE_SUM, sums[r],
                        times(normal, vector_of(m, size_plus(first, r), vector)), m->lanes);
    }
    k_end(k);

    const Term *shares[REFLECTED_ROWS], *factor = negated(of_reflection(m, step, factor_column(m)));
    for (int r = 0; r < count; r++) {
        const Ref sum = emit_fold_lanes(k, COMBINE_SUM, k_get(k, sums[r]));
        shares[r] = held(m, times(factor, as_term(k, sum, SCALAR)));
        const Term *place = vector_of(m, size_plus(first, r), start);
        const Term *is_before = is_less(m, columns_of(m, start), step);
        assign(m, place, term_select(is_before, place, term_fma(shares[r], head, place)));
    }
    vector = loop_through(m, tail);
    normal = held(m, of_reflection(m, step, columns_of(m, vector)));
    for (int r = 0; r < count; r++) {
        const Term *place = vector_of(m, size_plus(first, r), vector);
        assign(m, place, term_fma(shares[r], normal, place));
    }
    k_end(k);
}

/* Takes `count` rows through these reflections. */
static void reflect_by_steps(const WorkMatrix *m, Size first, int count, Stretch steps) {
    Size step = k_loop_between(m->k, steps.first, steps.end, size_of(1), m->columns);
    if (m->stage->routine.kind == ROUTINE_TIMES_Q || m->stage->routine.kind == ROUTINE_Q) {
        step = k_narrow(m->k, size_sub(size_add(steps.first, size_plus(steps.end, -1)), step),
                        m->columns);
    }
    reflect_block(m, first, count, step);
    k_end(m->k);
}

static void reflect_rows(const WorkMatrix *m, Stretch rows, Stretch steps) {
    k_if_true(m->k, k_condition(m->k, size_le(size_plus(rows.first, REFLECTED_ROWS), rows.end)));
    reflect_by_steps(m, rows.first, REFLECTED_ROWS, steps);
    k_else(m->k);
    reflect_by_steps(m, loop_through(m, rows), 1, steps);
    k_end(m->k);
    k_end(m->k);
}

void emit_reflections(const WorkMatrix *m, Stretch rows) {
    Size end = m->stage->inner.items[2]->limit;
    if (m->stage->routine.kind == ROUTINE_Q) {
        const Size row = loop_through(m, rows), shared = size_min(rows.first, end);
        reflect_by_steps(m, row, 1, (Stretch){shared, size_min(size_plus(row, 1), end)});
        k_end(m->k);
        end = shared;
    }
    reflect_rows(m, rows, (Stretch){size_of(0), end});
}

/* Combines the row's elements after its diagonal, each over `scale` and to the power of 1 or 2. */
static const Term *over_the_rest(const WorkMatrix *m, Size row, Combiner combiner,
                                 const Term *scale) {
    Kernel *k = m->k;
    const Ref total = k_variable(k, k_splat(k, k_real(k, scale->dtype, 0), m->lanes.count));
    const Size vector = loop_through(m, vectors_over(m, row, m->columns));
    const Term *x = term_unary(PF_OP_FABS, over(vector_of(m, row, vector), scale));
    const Size columns = columns_of(m, vector);
    const Term *counts =
        term_binary(PF_OP_AND, is_less(m, row, columns), is_less(m, columns, m->columns));
    x = term_select(counts, x, term_like(x, 0));
    emit_accumulate(k, combiner, total, combiner == COMBINE_SUM ? times(x, x) : x, m->lanes);
    k_end(k);
    return as_term(k, emit_fold_lanes(k, combiner, k_get(k, total)), SCALAR);
}

/* Scaled throughout, so that no square overflows, and a subnormal remainder, as repeated columns
 * leave, still gives an orthogonal reflection. */
static void make_reflection(const WorkMatrix *m, Size row) {
    const Term *diagonal = element_of(m, row, row), *alpha = held(m, diagonal);
    const Term *zero = term_like(alpha, 0), *factor = element_of(m, row, factor_column(m));
    const Term *greatest = over_the_rest(m, row, COMBINE_MAX, term_like(alpha, 1));
    assign(m, factor, zero);
    open_if(m, term_binary(PF_OP_NE, greatest, zero));
    const Term *scale = held(m, term_binary(PF_OP_MAX, greatest, term_unary(PF_OP_FABS, alpha)));
    const Term *lead = over(alpha, scale), *rest = over_the_rest(m, row, COMBINE_SUM, scale);
    const Term *length = term_unary(PF_OP_SQRT, term_fma(lead, lead, rest));
    const Term *beta = held(m, negated(term_binary(PF_OP_COPYSIGN, length, alpha)));
    const Term *gap = held(m, minus(lead, beta));
    const Size vector = loop_through(m, vectors_over(m, row, m->columns));
    const Term *place = vector_of(m, row, vector);
    assign(
        m, place,
        term_select(is_less(m, row, columns_of(m, vector)), over(over(place, scale), gap), place));
    k_end(m->k);
    assign(m, diagonal, times(beta, scale));
    assign(m, factor, negated(over(gap, beta)));
    k_end(m->k);
}

void emit_qr(const WorkMatrix *m) {
    Kernel *k = m->k;
    const int depth = k_depth(k);
    const Size first = k_loop_between(k, size_of(0), m->rows, size_of(REFLECTED_ROWS), m->rows);
    const Stretch block = {first, size_min(size_plus(first, REFLECTED_ROWS), m->rows)};
    reflect_rows(m, block, (Stretch){size_of(0), size_min(first, m->columns)});
    const Size row = loop_through(m, block);
    reflect_by_steps(m, row, 1, (Stretch){first, size_min(row, m->columns)});
    k_if(k, size_lt(row, m->columns));
    make_reflection(m, row);
    k_end_until(k, depth);
}
