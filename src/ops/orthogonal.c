/* QR factors by Householder reflections, with LAPACK's signs and storage. A reflection is
 * I - tau v v^H, where v has a 1 on the diagonal and is stored below it. A CPU has routines. */
#include "ops/matrices.h"
#include "ops/routines.h"

static Value *reflected(Builder *b, Value *x, Value *v, Value *tau) {
    Value *projections = reduce_dim(b, OP_SUM, mul(b, conjugate(b, v), x), -2, true);
    return sub(b, x, mul(b, v, mul(b, projections, tau)));
}

static Value *reflection_vector(Builder *b, Value *column, Value *k) {
    Value *rows = row_numbers(b, column), *unit = cast(b, eq(b, rows, k), column->dtype);
    return where(b, gt(b, rows, k), column, unit);
}

/* By parts, since a complex division would square a tiny divisor or take its reciprocal. */
static Value *over_real(Builder *b, Value *x, Value *divisor) {
    if (!dtype_is_complex(x->dtype)) {
        return divide(b, x, divisor);
    }
    Value *parts = divide(b, CALL(b, OP_VIEW_AS_REAL, x), unsqueeze(b, divisor, -1));
    return CALL(b, OP_VIEW_AS_COMPLEX, copy_of(b, parts));
}

/* The column is scaled throughout, so that no square overflows, and a subnormal remainder, as
 * repeated columns leave, still gives an orthogonal reflection. */
static void reflect_column(Builder *b, Value *k, Value **state, const void *data) {
    (void)data;
    Value *x = state[0], *column = columns_at(b, x, k), *alpha = rows_at(b, column, k);
    Value *rows = row_numbers(b, x), *columns = column_numbers(b, x), *below = gt(b, rows, k);
    Value *greatest =
        reduce_dim(b, OP_AMAX_OR_LEAST, where(b, below, absolute(b, column), 0), -2, true);
    Value *is_done = eq(b, greatest, 0);
    is_done = both(b, is_done, CALL(b, OP_ISREAL, alpha));
    Value *scale = where(b, is_done, 1, maximum(b, greatest, absolute(b, alpha)));
    Value *scaled = over_real(b, column, scale), *lead = rows_at(b, scaled, k);
    Value *squares = square(b, absolute(b, scaled));
    squares = where(b, ge(b, rows, k), squares, 0);
    Value *length = CALL(b, OP_SQRT, reduce_dim(b, OP_SUM, squares, -2, true));
    Value *beta = negate(b, CALL(b, OP_COPYSIGN, length, real_part(b, alpha)));
    Value *gap = sub(b, lead, beta), *tau = where(b, is_done, 0, negate(b, divide(b, gap, beta)));
    Value *v = reflection_vector(b, divide(b, scaled, where(b, is_done, 1, gap)), k);

    Value *finished = where(b, is_done, alpha, mul(b, beta, scale));
    finished = where(b, below, v, where(b, eq(b, rows, k), finished, column));
    Value *later = reflected(b, x, v, conjugate(b, tau));
    x = where(b, eq(b, columns, k), finished, x);
    state[0] = where(b, gt(b, columns, k), later, x);
    Value *is_step = eq(b, column_numbers(b, state[1]), k);
    state[1] = where(b, is_step, squeeze(b, tau, -1), state[1]);
}

Value *expand_geqrf(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    const Size steps = size_min(size_at(x, -2), size_at(x, -1));
    if (has_routine_for(b, x)) {
        const Size rows = size_at(x, -2), padded = padded_for_routine(rows);
        x = run_routine(b, ROUTINE_QR, transpose(b, x, -1, -2), NULL, size_at(x, -1),
                        size_plus(padded, ROUTINE_ALIGNMENT));
        x = transpose(b, x, -1, -2);
        Value *taus = squeeze(b, narrow(b, x, -2, padded, size_of(1)), -2);
        return give_two(b, narrow(b, x, -2, size_of(0), rows),
                        narrow(b, taus, -1, size_of(0), steps));
    }
    Value *state[] = {copy_of(b, x), full(b, with_last_dims(x, 2, SHAPE(steps)), 0, x->dtype)};
    loop_times(b, steps, state, 2, reflect_column, NULL);
    return give_two(b, state[0], state[1]);
}

typedef struct Reflections {
    Value *vectors, *taus;
    RoutineKind kind; /* which product is wanted, whether or not a routine makes it */
} Reflections;

static void apply_reflection(Builder *b, Value *step, Value **x, const void *data) {
    const Reflections *q = data;
    const bool adjoint = q->kind == ROUTINE_TIMES_TRANSPOSED_Q;
    Value *k = adjoint ? step : sub(b, size_plus(size_at(q->taus, -1), -1), step);
    Value *tau = unsqueeze(b, columns_at(b, q->taus, k), -1);
    Value *v = reflection_vector(b, columns_at(b, q->vectors, k), k);
    Value *next = reflected(b, *x, v, adjoint ? conjugate(b, tau) : tau);
    *x = q->kind == ROUTINE_Q ? where(b, ge(b, column_numbers(b, next), k), next, *x) : next;
}

static Value *reflect_by_routine(Builder *b, const Reflections *q, Value *x) {
    const Size rows = size_at(x, -2), padded = padded_for_routine(rows);
    Value *vectors = narrow(b, q->vectors, -1, size_of(0), size_at(q->taus, -1));
    vectors = pad_dim(b, transpose(b, vectors, -1, -2), -1, size_of(0), size_sub(padded, rows), 0);
    x = run_routine(b, q->kind, transpose(b, x, -1, -2),
                    cat(b, -1, vectors, unsqueeze(b, q->taus, -1)), size_at(x, -1), padded);
    return transpose(b, narrow(b, x, -1, size_of(0), rows), -1, -2);
}

/* Q x, or Q^H x, for the reflections in the node's first two arguments. */
static Value *times_q(Builder *b, const Node *node, Value *x, RoutineKind kind) {
    CHECK(arg_is_tensor(&node->args[1]), "the reflections' factors must be a tensor");
    const Reflections q = {get_self(node), node->args[1].value, kind};
    check_same_dtype(q.vectors, q.taus);
    check_same_dtype(q.vectors, x);
    const Size count = size_at(q.taus, -1);
    const Shape taus = with_last_dims(q.vectors, 2, SHAPE(count));
    const Shape sides = with_size(q.vectors->shape, -1, size_at(x, -1));
    require_shape(b, q.taus, &taus, "the reflections' factors");
    require_shape(b, x, &sides, "the reflected matrix");
    require(b, size_le(count, size_min(size_at(q.vectors, -2), size_at(q.vectors, -1))),
            "there are more factors than reflections");
    if (has_routine_for(b, x) && has_routine_for(b, q.taus)) {
        return copy_of(b, reflect_by_routine(b, &q, x));
    }
    loop_times(b, count, &x, 1, apply_reflection, &q);
    return copy_of(b, x);
}

Value *expand_householder_product(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    return times_q(b, node, identity_like(b, x, size_at(x, -2), size_at(x, -1)), ROUTINE_Q);
}

Value *expand_ormqr(Builder *b, const Node *node) {
    checked_matrices(get_self(node));
    const bool right = !get_bool(node, "left");
    Value *x = adjoint_if(b, right, checked_matrices(get_tensor(node, "input3")));
    const bool adjoint = get_bool(node, "transpose") != right;
    return adjoint_if(b, right,
                      times_q(b, node, x, adjoint ? ROUTINE_TIMES_TRANSPOSED_Q : ROUTINE_TIMES_Q));
}

Value *expand_qr(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    const char *mode = has_param(node, "mode")  ? get_string(node, "mode")
                       : get_bool(node, "some") ? "reduced"
                                                : "complete";
    const bool complete = string_equal(mode, "complete"), only_r = string_equal(mode, "r");
    CHECK(complete || only_r || string_equal(mode, "reduced"),
          "`mode` must be \"reduced\", \"complete\" or \"r\"");
    const Size rows = size_at(x, -2), columns = size_at(x, -1);
    const Size kept = complete ? rows : size_min(rows, columns);
    const Values qr = BUILD(b, OP_GEQRF, x)->results;
    Value *vectors = pad_dim(b, qr.items[0], -1, size_of(0), size_sub(kept, columns), 0);
    give(b, only_r ? full(b, SHAPE(0), 0, x->dtype)
                   : CALL(b, OP_LINALG_HOUSEHOLDER_PRODUCT, vectors, qr.items[1]));
    return CALL(b, OP_TRIU, leading_block(b, qr.items[0], kept, columns));
}
