/* Makes a symmetric matrix tridiagonal by Householder reflections.
 *
 * Applying I - tau v v^T from both sides subtracts v u^T + u v^T, where u follows from the matrix
 * times v. One pass over the upper triangle applies a step's reflection and multiplies by the next
 * one's vector. Each row is kept from the vector that holds its diagonal. */
#include "codegen/cpu/routine.h"

/* The spare rows. The first pads the matrix with zeroes, so that rows can go in pairs. */
enum { NORMALS = TRIDIAGONAL_BAND + 2, UPDATES = NORMALS + 2, PAIR = 2 };

/* The rows that hold a step's v and u. Steps take turns with two of each. */
typedef struct Reflection {
    Size normal, update;
} Reflection;

static Reflection reflection_of(const WorkMatrix *m, Size step) {
    const Size row = size_add(m->rows, size_mod(step, size_of(2)));
    return (Reflection){size_plus(row, NORMALS), size_plus(row, UPDATES)};
}

static const Term *dot_product(const WorkMatrix *m, Size first, Size second, Stretch vectors) {
    Kernel *k = m->k;
    const Ref sum = emit_accumulator(k, COMBINE_SUM, m->stage->value->dtype, m->lanes.count);
    const Size vector = loop_through(m, vectors);
    emit_accumulate(k, COMBINE_SUM, sum,
                    times(vector_of(m, first, vector), vector_of(m, second, vector)), m->lanes);
    k_end(k);
    return across_lanes(m, COMBINE_SUM, sum);
}

/* The negated elements of v and u for one row. */
typedef struct RowShares {
    const Term *normal, *update;
} RowShares;

static RowShares shares_of(const WorkMatrix *m, Reflection r, Size row) {
    return (RowShares){held(m, negated(element_of(m, r.normal, row))),
                       held(m, negated(element_of(m, r.update, row)))};
}

/* The rows' new vectors, which are also stored. */
static void reflect_vectors(const WorkMatrix *m, Reflection r, const RowShares *shares, Size first,
                            int count, Size vector, const Term **reflected) {
    const Term *normal = held(m, vector_of(m, r.normal, vector));
    const Term *update = held(m, vector_of(m, r.update, vector));
    for (int i = 0; i < count; i++) {
        const Term *place = vector_of(m, size_plus(first, i), vector);
        reflected[i] =
            held(m, term_fma(shares[i].normal, update, term_fma(shares[i].update, normal, place)));
        assign(m, place, reflected[i]);
    }
}

/* Records the row's part of the band, makes the v that clears the rest, and returns its tau. */
static const Term *make_reflection(const WorkMatrix *m, Size row, Reflection last, Reflection now) {
    const Size next = size_plus(row, 1), band = size_plus(m->rows, TRIDIAGONAL_BAND);
    const Stretch vectors = vectors_over(m, row, m->columns);
    const Term *zero = number_for(m, 0), *reflected = NULL;
    const RowShares shares = shares_of(m, last, row);
    Size vector = loop_through(m, vectors);
    reflect_vectors(m, last, &shares, row, 1, vector, &reflected);
    assign(m, vector_of(m, now.normal, vector),
           term_select(is_less(m, next, columns_of(m, vector)), reflected, zero));
    assign(m, vector_of(m, now.update, vector), zero);
    k_end(m->k);

    const Term *rest = dot_product(m, now.normal, now.normal, vectors), *tau = new_cell(m, zero);
    const Term *lead =
        held(m, term_select(is_less(m, next, m->columns), element_of(m, row, next), zero));
    const Term *coupling = element_of(m, size_plus(band, 1), row);
    assign(m, element_of(m, band, row), element_of(m, row, row));
    assign(m, coupling, lead);
    open_if(m, is_significant_square(rest));
    const Term *image = held(m, negated(signed_root(term_fma(lead, lead, rest), lead)));
    const Term *scale = held(m, over(number_for(m, 1), minus(lead, image)));
    assign(m, coupling, image);
    assign(m, tau, over(minus(image, lead), image));
    const Term *place = vector_of(m, now.normal, loop_through(m, vectors));
    assign(m, place, times(place, scale));
    k_end(m->k);
    assign(m, element_of(m, now.normal, next), number_for(m, 1));
    k_end(m->k);
    return held(m, tau);
}

/* Applies the last reflection to the rows after `step`, and leaves their product with the new v in
 * place of its u. A pair may include the row of `step`, for which v has a 0. */
static void reflect_and_multiply(const WorkMatrix *m, Size step, Reflection last, Reflection now) {
    Kernel *k = m->k;
    const int count = m->lanes.count < PAIR ? 1 : PAIR;
    const Stretch pairs = {size_div(size_plus(step, 1), size_of(count)),
                           size_ceil_div(m->rows, size_of(count))};
    const Size first = size_times(loop_through(m, pairs), count);
    const Stretch vectors = vectors_over(m, first, m->columns);
    RowShares shares[PAIR];
    const Term *own[PAIR], *reflected[PAIR];
    Ref sums[PAIR];
    for (int i = 0; i < count; i++) {
        shares[i] = shares_of(m, last, size_plus(first, i));
        own[i] = held(m, element_of(m, now.normal, size_plus(first, i)));
    }
    reflect_vectors(m, last, shares, first, count, vectors.first, reflected);
    for (int i = 0; i < count; i++) {
        const Term *product = times(reflected[i], vector_of(m, now.normal, vectors.first));
        sums[i] = k_variable(k, emit(k, product, m->lanes));
    }
    const Size vector = loop_through(m, (Stretch){size_plus(vectors.first, 1), vectors.end});
    reflect_vectors(m, last, shares, first, count, vector, reflected);
    const Term *mirrored = vector_of(m, now.update, vector);
    for (int i = 0; i < count; i++) {
        emit_accumulate(k, COMBINE_SUM, sums[i],
                        times(reflected[i], vector_of(m, now.normal, vector)), m->lanes);
        mirrored = term_fma(reflected[i], own[i], mirrored);
    }
    assign(m, vector_of(m, now.update, vector), mirrored);
    k_end(k);
    for (int i = 0; i < count; i++) {
        const Term *place = element_of(m, now.update, size_plus(first, i));
        assign(m, place, plus(place, across_lanes(m, COMBINE_SUM, sums[i])));
    }
    k_end(k);
}

/* From the product p, u = tau (p - tau v^T p v / 2). */
static void make_update(const WorkMatrix *m, Size step, Reflection now, const Term *tau) {
    const Stretch vectors = vectors_over(m, step, m->columns);
    const Term *share = dot_product(m, now.normal, now.update, vectors);
    share = held(m, times(share, times(tau, number_for(m, -0.5))));
    const Size vector = loop_through(m, vectors);
    const Term *place = vector_of(m, now.update, vector);
    const Term *update = times(tau, term_fma(share, vector_of(m, now.normal, vector), place));
    assign(m, place,
           term_select(is_less(m, step, columns_of(m, vector)), update, number_for(m, 0)));
    k_end(m->k);
}

void emit_tridiagonal(const WorkMatrix *m) {
    const Size spare =
        loop_through(m, (Stretch){m->rows, size_plus(m->rows, TRIDIAGONAL_SPARE_ROWS)});
    assign(m, vector_of(m, spare, loop_through(m, vectors_over(m, size_of(0), padded_columns(m)))),
           number_for(m, 0));
    k_end(m->k);
    k_end(m->k);
    const Term *last_tau = new_cell(m, number_for(m, 0));
    const Size step = loop_through(m, (Stretch){size_of(0), m->rows});
    const Reflection last = reflection_of(m, size_plus(step, 1)), now = reflection_of(m, step);
    const Term *tau = make_reflection(m, step, last, now);
    reflect_and_multiply(m, step, last, now);
    make_update(m, step, now, tau);

    /* The row is done with, and takes the reflection that starts in its column. Its padding too
     * must be 0, for a reader with longer vectors. */
    const Size vector = loop_through(m, vectors_over(m, step, padded_columns(m)));
    assign(m, vector_of(m, step, vector), vector_of(m, last.normal, vector));
    k_end(m->k);
    assign(m, element_of(m, step, padded_columns(m)), last_tau);
    assign(m, last_tau, tau);
    k_end(m->k);
}
