/* Householder reflections, with LAPACK's signs and storage. The matrices are transposed, so that a
 * reflection's vector is a row. A few rows stay in the nearest cache while all the vectors pass. */
#include "codegen/cpu/routine.h"

/* The column that holds each row's factor, tau. */
static Size factor_column(const WorkMatrix *m) {
    return padded_columns(m);
}

static ComplexTerm of_reflection(const WorkMatrix *m, Size step, Size column) {
    return m->stage->routine.kind == ROUTINE_QR ? z_element(m, step, column)
                                                : z_operand(m, 1, step, column);
}

/* The first lanes of a reflection's vector: zeroes and a 1 stand for what is stored there. */
static ComplexTerm head_of_reflection(const WorkMatrix *m, Size step, Size columns) {
    const ComplexTerm stored = of_reflection(m, step, columns);
    const Term *unit = term_select(is_less(m, columns, step), number_for(m, 0), number_for(m, 1));
    return z_held(m, z_select(is_less(m, step, columns), stored, z_like(stored, unit)));
}

static bool applies_q(const WorkMatrix *m) {
    return m->stage->routine.kind == ROUTINE_TIMES_Q || m->stage->routine.kind == ROUTINE_Q;
}

static void reflect_block(const WorkMatrix *m, Size first, int count, Size step) {
    Stretch tail = vectors_over(m, step, m->columns);
    const Size start = tail.first;
    tail.first = size_plus(start, 1);
    const ComplexTerm head = head_of_reflection(m, step, columns_of(m, start));
    ComplexSum sums[REFLECTED_ROWS];
    for (int r = 0; r < count; r++) {
        sums[r] = z_sum_new(m, z_times(z_conjugate(head), z_vector(m, size_plus(first, r), start)));
    }
    Size vector = loop_through(m, tail);
    ComplexTerm normal = z_held(m, z_conjugate(of_reflection(m, step, columns_of(m, vector))));
    for (int r = 0; r < count; r++) {
        z_sum_add(m, sums[r], normal, z_vector(m, size_plus(first, r), vector));
    }
    k_end(m->k);

    ComplexTerm shares[REFLECTED_ROWS],
        factor = z_negated(of_reflection(m, step, factor_column(m)));
    factor = applies_q(m) ? factor : z_conjugate(factor);
    for (int r = 0; r < count; r++) {
        ComplexTerm sum = {across_lanes(m, COMBINE_SUM, sums[r].re)};
        sum.im = factor.im ? across_lanes(m, COMBINE_SUM, sums[r].im) : NULL;
        shares[r] = z_held(m, z_times(factor, sum));
        const ComplexTerm place = z_vector(m, size_plus(first, r), start);
        const Term *is_before = is_less(m, columns_of(m, start), step);
        z_assign(m, place, z_select(is_before, place, z_fma(shares[r], head, place)));
    }
    vector = loop_through(m, tail);
    normal = z_held(m, of_reflection(m, step, columns_of(m, vector)));
    for (int r = 0; r < count; r++) {
        const ComplexTerm place = z_vector(m, size_plus(first, r), vector);
        z_assign(m, place, z_fma(shares[r], normal, place));
    }
    k_end(m->k);
}

/* Takes `count` rows through these reflections. */
static void reflect_by_steps(const WorkMatrix *m, Size first, int count, Stretch steps) {
    Size step = k_loop_between(m->k, steps.first, steps.end, size_of(1), m->columns);
    if (applies_q(m)) {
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
    Size end = size_div(m->stage->inner.items[2]->limit, size_of(m->stage->routine.parts));
    if (m->stage->routine.kind == ROUTINE_Q) {
        const Size row = loop_through(m, rows), shared = size_min(rows.first, end);
        reflect_by_steps(m, row, 1, (Stretch){shared, size_min(size_plus(row, 1), end)});
        k_end(m->k);
        end = shared;
    }
    reflect_rows(m, rows, (Stretch){size_of(0), end});
}

/* The greatest part, or the sum of squares, of the row after its diagonal and over `scale`. */
static const Term *over_the_rest(const WorkMatrix *m, Size row, Combiner combiner,
                                 const Term *scale) {
    Kernel *k = m->k;
    const Ref total = k_variable(k, k_splat(k, k_real(k, scale->dtype, 0), m->lanes.count));
    const Size vector = loop_through(m, vectors_over(m, row, m->columns));
    const ComplexTerm z = z_over_real(z_vector(m, row, vector), scale);
    const Term *x = combiner == COMBINE_SUM ? z_squared_length(z) : z_greater_part(z);
    const Size columns = columns_of(m, vector);
    const Term *counts =
        term_binary(PF_OP_AND, is_less(m, row, columns), is_less(m, columns, m->columns));
    x = term_select(counts, x, term_like(x, 0));
    emit_accumulate(k, combiner, total, x, m->lanes);
    k_end(k);
    return across_lanes(m, combiner, total);
}

/* Scaled throughout, so that no square overflows, and a subnormal remainder, as repeated columns
 * leave, still gives an orthogonal reflection. */
static void make_reflection(const WorkMatrix *m, Size row) {
    const ComplexTerm diagonal = z_element(m, row, row), alpha = z_held(m, diagonal);
    const ComplexTerm factor = z_element(m, row, factor_column(m));
    const Term *zero = number_for(m, 0);
    const Term *greatest = over_the_rest(m, row, COMBINE_MAX, number_for(m, 1));
    z_assign(m, factor, z_like(factor, zero));
    /* A diagonal that is not real is reflected even if nothing follows it. */
    const Term *to_clear = alpha.im ? z_weight((ComplexTerm){greatest, alpha.im}) : greatest;
    open_if(m, term_binary(PF_OP_NE, to_clear, zero));
    const Term *scale = held(m, term_binary(PF_OP_MAX, greatest, z_greater_part(alpha)));
    const ComplexTerm lead = z_over_real(alpha, scale);
    const Term *rest = over_the_rest(m, row, COMBINE_SUM, scale);
    const Term *length = term_unary(PF_OP_SQRT, plus(z_squared_length(lead), rest));
    const Term *beta = held(m, negated(term_binary(PF_OP_COPYSIGN, length, alpha.re)));
    const ComplexTerm gap = z_held(m, (ComplexTerm){minus(lead.re, beta), lead.im});
    const Size vector = loop_through(m, vectors_over(m, row, m->columns));
    const ComplexTerm place = z_vector(m, row, vector);
    z_assign(m, place,
             z_select(is_less(m, row, columns_of(m, vector)),
                      z_over(z_over_real(place, scale), gap), place));
    k_end(m->k);
    z_assign(m, diagonal, z_like(diagonal, times(beta, scale)));
    z_assign(m, factor, z_negated(z_over_real(gap, beta)));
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
