#include "codegen/cpu/routine.h"

const Term *operand_element(const Stage *stage, const Substitution *point, int operand, Size row,
                            Size column) {
    const Symbol *const *loops = &stage->inner.items[operand ? 2 : 0];
    Substitution at = *point;
    substitution_add(&at, loops[0], row);
    substitution_add(&at, loops[1], column);
    return substitute(stage->operands[operand], &at);
}

ComplexTerm z_operand(const WorkMatrix *m, int operand, Size row, Size column) {
    const int parts = m->stage->routine.parts;
    row = size_times(row, parts);
    return (ComplexTerm){
        operand_element(m->stage, &m->point, operand, row, column),
        parts > 1 ? operand_element(m->stage, &m->point, operand, size_plus(row, 1), column)
                  : NULL};
}

ComplexTerm z_element(const WorkMatrix *m, Size row, Size column) {
    const Routine *routine = &m->stage->routine;
    TermPool *terms = m->k->g->terms;
    const Size start = size_add(substitute_size(m->stage->address, &m->point), column);
    const Size address =
        size_add(start, size_mul(size_times(row, routine->parts), routine->columns));
    return (ComplexTerm){
        term_load(terms, m->stage->target, address),
        routine->parts > 1 ? term_load(terms, m->stage->target, size_add(address, routine->columns))
                           : NULL};
}

const Term *element_of(const WorkMatrix *m, Size row, Size column) {
    return z_element(m, row, column).re;
}

Size columns_of(const WorkMatrix *m, Size vector) {
    return size_add(size_times(vector, m->lanes.count), lane_index(m->lanes));
}

const Term *vector_of(const WorkMatrix *m, Size row, Size vector) {
    return element_of(m, row, columns_of(m, vector));
}

ComplexTerm z_vector(const WorkMatrix *m, Size row, Size vector) {
    return z_element(m, row, columns_of(m, vector));
}

Stretch vectors_over(const WorkMatrix *m, Size first, Size end) {
    const Size lanes = size_of(m->lanes.count);
    return (Stretch){size_div(first, lanes), size_ceil_div(end, lanes)};
}

const Term *held(const WorkMatrix *m, const Term *term) {
    return as_term(m->k, emit(m->k, term, m->lanes), m->lanes);
}

void assign(const WorkMatrix *m, const Term *place, const Term *value) {
    const Lanes lanes = m->lanes.symbol && term_uses(place, m->lanes.symbol) ? m->lanes : SCALAR;
    emit_store(m->k, place, emit(m->k, value, lanes), lanes);
}

ComplexTerm z_held(const WorkMatrix *m, ComplexTerm z) {
    const Term *re = held(m, z.re);
    return (ComplexTerm){re, z.im ? held(m, z.im) : NULL};
}

void z_assign(const WorkMatrix *m, ComplexTerm place, ComplexTerm value) {
    if (place.im) {
        value = z_held(m, value); /* either part may read both places */
        assign(m, place.im, value.im);
    }
    assign(m, place.re, value.re);
}

ComplexSum z_sum_new(const WorkMatrix *m, ComplexTerm start) {
    const Ref re = k_variable(m->k, emit(m->k, start.re, m->lanes));
    return (ComplexSum){re, start.im ? k_variable(m->k, emit(m->k, start.im, m->lanes)) : NO_REF};
}

ComplexTerm z_sum_get(const WorkMatrix *m, ComplexSum sum) {
    const Term *re = as_term(m->k, k_get(m->k, sum.re), m->lanes);
    return (ComplexTerm){re,
                         sum.im == NO_REF ? NULL : as_term(m->k, k_get(m->k, sum.im), m->lanes)};
}

void z_sum_add(const WorkMatrix *m, ComplexSum sum, ComplexTerm a, ComplexTerm b) {
    const ComplexTerm total = z_fma(a, b, z_sum_get(m, sum));
    k_set(m->k, sum.re, emit(m->k, total.re, m->lanes));
    if (total.im) {
        k_set(m->k, sum.im, emit(m->k, total.im, m->lanes));
    }
}

const Term *across_lanes(const WorkMatrix *m, Combiner combiner, Ref variable) {
    return as_term(m->k, emit_fold_lanes(m->k, combiner, k_get(m->k, variable)), SCALAR);
}

const Term *new_cell(const WorkMatrix *m, const Term *initial) {
    Buffer *array = k_array(m->k, PF_SPACE_PRIVATE, initial->dtype, 1);
    const Term *cell = term_load(initial->pool, array, size_of(0));
    assign(m, cell, initial);
    return cell;
}

const Term *is_less(const WorkMatrix *m, Size a, Size b) {
    return term_binary(PF_OP_LT, term_size(m->k->g->terms, a), term_size(m->k->g->terms, b));
}

void open_if(const WorkMatrix *m, const Term *condition) {
    k_if_true(m->k, emit(m->k, condition, SCALAR));
}

const Term *signed_root(const Term *square, const Term *like) {
    const Term *root = term_unary(PF_OP_SQRT, square);
    return term_select(term_binary(PF_OP_LT, like, term_like(like, 0)), negated(root), root);
}

const Term *is_significant_square(const Term *square) {
    return term_binary(PF_OP_LT, term_like(square, 1e-280), square);
}

Size padded_columns(const WorkMatrix *m) {
    return size_times(size_ceil_div(m->columns, size_of(ROUTINE_ALIGNMENT)), ROUTINE_ALIGNMENT);
}

Size loop_through(const WorkMatrix *m, Stretch stretch) {
    const Routine *routine = &m->stage->routine;
    return k_loop_between(m->k, stretch.first, stretch.end, size_of(1),
                          size_add(routine->rows, routine->columns));
}

/* With zeroes after the operand's columns. */
static void copy_operand(const WorkMatrix *m, Stretch rows, Stretch vectors) {
    Kernel *k = m->k;
    const Size row = loop_through(m, rows);
    const Size whole = size_min(vectors.end, size_div(m->columns, size_of(m->lanes.count)));
    const Size vector = loop_through(m, (Stretch){vectors.first, whole});
    z_assign(m, z_vector(m, row, vector), z_operand(m, 0, row, columns_of(m, vector)));
    k_end(k);
    if (!size_is(size_mod(m->columns, size_of(m->lanes.count)), 0)) {
        k_if(k, size_lt(whole, vectors.end));
        const ComplexTerm last = z_vector(m, row, whole);
        z_assign(m, last, z_like(last, number_for(m, 0)));
        const Size column =
            loop_through(m, (Stretch){size_times(whole, m->lanes.count), m->columns});
        z_assign(m, z_element(m, row, column), z_operand(m, 0, row, column));
        k_end(k);
        k_end(k);
    }
    k_end(k);
}

/* Opens the kernel's items: each of `parts` shares of each matrix. `side` sets a share's cost. */
static void begin_parts(WorkMatrix *m, Size parts, Size side) {
    Loops items = m->stage->loops;
    const Size part = loops_add(m->k->g, &items, parts);
    const int64_t n = size_guess(size_min(side, size_of(1 << 16)));
    loops_unflatten(&items, k_items(m->k, loops_total(&items), n * (n + MAX_LANES) * MAX_LANES),
                    &m->point);
    m->part = substitute_size(part, &m->point);
}

/* The same for shares of a stretch. Returns the item's own. */
static Stretch begin_sharing(WorkMatrix *m, Stretch whole, int length, Size side) {
    begin_parts(m, size_ceil_div(whole.end, size_of(length)), side);
    const Size first = size_times(m->part, length);
    return (Stretch){first, size_min(size_plus(first, length), whole.end)};
}

static const char *factorise(WorkMatrix *m, void (*emit_factors)(const WorkMatrix *)) {
    begin_parts(m, size_of(1), m->rows);
    copy_operand(m, (Stretch){size_of(0), m->rows}, vectors_over(m, size_of(0), m->columns));
    emit_factors(m);
    return "factorise";
}

/* Returns the kernel's name. Right-hand sides, reflected rows and the eigenvectors' columns are
 * independent, so the cores share them. */
static const char *emit_on_matrices(WorkMatrix *m) {
    Stretch rows = {size_of(0), m->rows}, vectors = vectors_over(m, size_of(0), m->columns);
    switch (m->stage->routine.kind) {
    case ROUTINE_CHOLESKY: return factorise(m, emit_cholesky);
    case ROUTINE_LU: return factorise(m, emit_lu);
    case ROUTINE_QR: return factorise(m, emit_qr);
    case ROUTINE_TRIDIAGONAL: return factorise(m, emit_tridiagonal);
    case ROUTINE_SOLVE:
    case ROUTINE_SOLVE_UNIT:
        vectors = begin_sharing(m, vectors, SOLVED_VECTORS, m->rows);
        copy_operand(m, rows, vectors);
        emit_substitution(m, vectors);
        return "substitute";
    case ROUTINE_Q:
    case ROUTINE_TIMES_Q:
    case ROUTINE_TIMES_TRANSPOSED_Q:
        rows = begin_sharing(m, rows, REFLECTED_ROWS, m->columns);
        copy_operand(m, rows, vectors);
        emit_reflections(m, rows);
        return "reflect";
    default:
        begin_parts(m, eigen_strips(m), m->columns);
        emit_eigen(m);
        return "rotate";
    }
}

static void schedule_on_matrices(Codegen *g, const Stage *stage) {
    WorkMatrix m = {kernel_new(g, 1, true), stage,
                    .rows = size_div(stage->inner.items[0]->limit, size_of(stage->routine.parts)),
                    .columns = stage->inner.items[1]->limit};
    m.lanes = k_new_lanes(m.k, cpu_lanes(g, stage->value->dtype));
    launch_part(m.k, emit_on_matrices(&m), stage);
}

void cpu_schedule_routine(Codegen *g, Stage *stage) {
    (stage->routine.kind >= ROUTINE_FFT ? schedule_fft : schedule_on_matrices)(g, stage);
}
