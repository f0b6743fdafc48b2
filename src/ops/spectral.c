/* Singular values and symmetric eigenvalues. Both can come from one-sided Jacobi rotations: pairs
 * of vectors are turned until all are orthogonal, and half of all pairs can be turned at once.
 * A CPU has routines for eigenvalues, and gets singular values from those of x^T x. There the
 * rotations only refine float64 results. */
#include "ops/matrices.h"
#include "ops/routines.h"

#include <float.h>

enum { MOST_SWEEPS = 40 };
enum { TURNED, VECTORS, JACOBI_STATE };

static double epsilon_of(const Value *x) {
    return x->dtype == PF_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
}

static Value *row_products(Builder *b, Value *x, Value *y, Size length) {
    return reduce_dim(b, OP_SUM, narrow(b, mul(b, x, y), -1, size_of(0), length), -1, true);
}

/* A round-robin tournament: row 0 stays, and the others move round, so that in one sweep every
 * two rows face each other across the halves, and all end where they began. */
static Value *next_seats(Builder *b, Size half) {
    Value *seats = iota(b, size_times(half, 2)), *earlier = maximum(b, sub(b, seats, 1), 0);
    Value *source = add(b, seats, 1);
    source = where(b, eq(b, source, size_times(half, 2)), size_plus(half, -1), source);
    source = where(b, lt(b, seats, half), earlier, source);
    return where(b, eq(b, seats, 1), half, source);
}

static Value *must_turn(Builder *b, Value *xy, Value *xx, Value *yy, Size length) {
    const double epsilon = epsilon_of(xy);
    Value *bound = mul(b, mul(b, xx, yy), size_plus(length, 4));
    Value *turns = gt(b, absolute(b, xy), mul(b, CALL(b, OP_SQRT, bound), epsilon / 2));
    return both(b, turns, gt(b, minimum(b, xx, yy), 1e-4 * epsilon * epsilon));
}

/* Only the first `length` elements of a row are its vector. The others record the rotations. */
static void turn_pairs(Builder *b, Value *step, Value **state, const void *data) {
    (void)step;
    const Size length = *(const Size *)data,
               half = size_div(size_at(state[VECTORS], -2), size_of(2));
    Value *pairs = unflatten(b, state[VECTORS], -2, SHAPE(2, half));
    Value *x = pick(b, pairs, -3, 0), *y = pick(b, pairs, -3, 1);
    Value *xx = row_products(b, x, x, length), *yy = row_products(b, y, y, length);
    Value *xy = row_products(b, x, y, length);

    Value *turns = must_turn(b, xy, xx, yy, length);
    Value *cotangent = divide(b, sub(b, yy, xx), mul(b, xy, 2));
    Value *longer = binary(b, OP_COPYSIGN, binary(b, OP_HYPOT, cotangent, 1), cotangent);
    Value *tangent = where(b, turns, divide(b, 1, add(b, cotangent, longer)), 0);
    Value *cosine = CALL(b, OP_RSQRT, add(b, square(b, tangent), 1));

    Value *signs = sub(b, mul(b, iota_along(b, size_of(2), 0, 3), 2), 1);
    Value *crossed = mul(b, mul(b, flip(b, pairs, -3), signs), unsqueeze(b, tangent, -3));
    pairs = mul(b, add(b, pairs, crossed), unsqueeze(b, cosine, -3));
    state[VECTORS] = rows_at(b, flatten(b, pairs, -3, -2), next_seats(b, half));
    state[TURNED] = either(b, state[TURNED], reduce_all(b, OP_ANY, turns));
}

static void sweep(Builder *b, Value *step, Value **state, const void *length) {
    state[TURNED] = as_tensor(b, 0, PF_BOOL);
    const Size rounds = size_max(size_plus(size_at(state[VECTORS], -2), -1), size_of(0));
    loop_times(b, rounds, state, JACOBI_STATE, turn_pairs, length);
    state[TURNED] = both(b, state[TURNED], lt(b, step, MOST_SWEEPS));
}

/* x = U diag(values) Vh, in falling order of the values. */
typedef struct RightFactors {
    Value *values, *vh;
} RightFactors;

static void assert_finite(Builder *b, Value *x) {
    assert_all(b, CALL(b, OP_ISFINITE, x), "the matrix has an element that is not finite");
}

/* The greatest magnitude in each matrix, or 1 in place of 0. */
static Value *scale_of(Builder *b, Value *x) {
    Value *scale =
        reduce(b, OP_AMAX_OR_LEAST, absolute(b, x), dim_range(rank_of(x) - 2, rank_of(x)), true);
    return where(b, le(b, scale, 0), 1, scale);
}

/* Sorts by a column of values, and takes the rows of `vectors` along unless that is NULL. */
static RightFactors in_order(Builder *b, Value *values, Value *vectors, bool descending) {
    const Values sorted = BUILD(b, OP_SORT, values, -2, descending)->results;
    if (vectors) {
        vectors = CALL(b, OP_GATHER, vectors, -2, expand(b, sorted.items[1], vectors->shape));
    }
    return (RightFactors){squeeze(b, sorted.items[0], -1), vectors};
}

static bool has_eigen_routine(const Builder *b, const Value *x) {
    return has_routine_for(b, x) && !b->graph->program->lacks_float64;
}

/* The eigenvalues start the first row of `values`. */
static RightFactors vectors_of_band(Builder *b, Value *band) {
    const Size n = size_at(band, -1), strips = size_ceil_div(n, size_of(EIGEN_STRIP));
    const Size above = size_times(strips, 2), height = size_add(above, n);
    Value *x = run_routine(b, ROUTINE_EIGENVECTORS, band, NULL, size_mul(strips, height),
                           size_min(padded_for_routine(n), size_of(EIGEN_STRIP)));
    Value *values = unsqueeze(b, flatten(b, x, -2, -1), -2);
    x = narrow(b, unflatten(b, x, -2, SHAPE(strips, height)), -2, above, n);
    x = flatten(b, transpose(b, slice(b, x, -1, 0, EIGEN_STRIP), -3, -2), -2, -1);
    return (RightFactors){values, narrow(b, x, -1, size_of(0), n)};
}

/* Of a symmetric matrix: the eigenvalues in float64 as a column, in any order. */
static RightFactors eigen_by_routine(Builder *b, Value *x, bool with_vh) {
    const Size n = size_at(x, -1), padded = padded_for_routine(n);
    const DType dtype = x->dtype;
    x = cast(b, x, PF_FLOAT64);
    Value *scale = scale_of(b, x);
    Value *reduced =
        run_routine(b, ROUTINE_TRIDIAGONAL, divide(b, x, scale), NULL,
                    size_plus(n, TRIDIAGONAL_SPARE_ROWS), size_plus(padded, ROUTINE_ALIGNMENT));
    Value *band = narrow(b, reduced, -2, size_plus(n, TRIDIAGONAL_BAND), size_of(2));
    band = narrow(b, band, -1, size_of(0), n);
    RightFactors factors = {NULL};
    if (with_vh) {
        factors = vectors_of_band(b, band);
        x = run_routine(b, ROUTINE_TIMES_Q, cast(b, factors.vh, dtype),
                        cast(b, narrow(b, reduced, -2, size_of(0), n), dtype), n, padded);
        factors.vh = narrow(b, x, -1, size_of(0), n);
    } else {
        factors.values = run_routine(b, ROUTINE_EIGENVALUES, band, NULL, size_of(2), padded);
    }
    factors.values = transpose(b, leading_block(b, factors.values, size_of(1), n), -1, -2);
    return (RightFactors){mul(b, factors.values, scale), factors.vh};
}

/* For a float32 matrix x, V holds the eigenvectors of the Gram matrix x^T x. That squares the
 * condition number, which float64 has the precision for. */
typedef struct GramMatrix {
    Value *transposed, *product;
} GramMatrix;

/* The lengths of x V keep the small values more precisely than the eigenvalues do. */
static RightFactors squares_from_vectors(Builder *b, const GramMatrix *gram) {
    Value *vh = eigen_by_routine(b, gram->product, true).vh;
    Value *images = matmul(b, vh, gram->transposed);
    return (RightFactors){row_products(b, images, images, size_at(images, -1)), vh};
}

static Value *has_tiny_square(Builder *b, Value *squares) {
    Value *greatest = reduce_dim(b, OP_AMAX_OR_LEAST, squares, -2, true);
    return reduce_dim(b, OP_ANY, lt(b, squares, mul(b, greatest, 1e-10)), -2, true);
}

static void mend_tiny_squares(Builder *b, Value *step, Value **state, const void *gram) {
    (void)step;
    Value *precise = squares_from_vectors(b, gram).values;
    state[0] = as_tensor(b, 0, PF_BOOL);
    state[1] = where(b, has_tiny_square(b, state[1]), precise, state[1]);
}

static RightFactors through_gram_matrix(Builder *b, Value *x, bool with_vh) {
    x = cast(b, x, PF_FLOAT64);
    Value *transposed = transpose(b, x, -1, -2);
    const GramMatrix gram = {transposed, matmul(b, transposed, x)};
    RightFactors squares = {NULL};
    if (with_vh) {
        squares = squares_from_vectors(b, &gram);
        squares.vh = cast(b, squares.vh, PF_FLOAT32);
    } else {
        Value *state[] = {NULL, eigen_by_routine(b, gram.product, false).values};
        state[0] = reduce_all(b, OP_ANY, has_tiny_square(b, state[1]));
        loop_while(b, state, COUNT_OF(state), mend_tiny_squares, &gram);
        squares.values = state[1];
    }
    return in_order(b, cast(b, CALL(b, OP_SQRT, squares.values), PF_FLOAT32), squares.vh, true);
}

/* The product of each two rows, and the squared lengths of the first and the second. */
typedef struct RowPairs {
    Value *products, *down, *across;
} RowPairs;

static RowPairs pairs_of(Builder *b, Value *x) {
    Value *products = matmul(b, x, transpose(b, x, -1, -2));
    Value *across = unsqueeze(b, diagonal_of(b, products), -2);
    return (RowPairs){products, transpose(b, across, -1, -2), across};
}

static Value *in_any_pair(Builder *b, Value *holds) {
    Value *is_pair = lt(b, row_numbers(b, holds), column_numbers(b, holds));
    return reduce_all(b, OP_ANY, both(b, is_pair, holds));
}

/* Whether rotations would still change the rows' lengths by more than rounding does. */
static Value *lengths_would_change(Builder *b, RowPairs p) {
    Value *gap = maximum(b, absolute(b, sub(b, p.across, p.down)), absolute(b, p.products));
    Value *bound = mul(b, mul(b, minimum(b, p.across, p.down), gap), epsilon_of(gap) / 4);
    return in_any_pair(b, gt(b, square(b, p.products), bound));
}

/* The angles of the rotations that are so small that they neither lengthen a row nor disturb each
 * other. One product makes them all. */
static Value *tiny_angles(Builder *b, RowPairs p) {
    Value *angles = divide(b, p.products, sub(b, p.down, p.across));
    return where(b, lt(b, absolute(b, angles), 1e-9), angles, 0);
}

/* Of a matrix with no more columns than rows. Vh is left out unless it is wanted. */
static RightFactors orthogonalise(Builder *b, Value *x, bool with_vh) {
    const Size length = size_at(x, -2), n = size_at(x, -1);
    Value *identity = identity_like(b, x, n, n);
    if (size_is(count_of(x), 0)) {
        return (RightFactors){diagonal_of(b, identity), identity};
    }
    assert_finite(b, x);
    if (x->dtype == PF_FLOAT32 && has_eigen_routine(b, x)) {
        return through_gram_matrix(b, x, with_vh);
    }
    Value *scale = scale_of(b, x);
    x = transpose(b, divide(b, x, scale), -1, -2);
    Value *vh = identity, *unfinished = as_tensor(b, 1, PF_BOOL);
    if (has_eigen_routine(b, x)) { /* its vectors leave the rotations little to do */
        vh = eigen_by_routine(b, matmul(b, x, transpose(b, x, -1, -2)), true).vh;
        x = matmul(b, vh, x);
        RowPairs p = pairs_of(b, x);
        if (with_vh) {
            Value *angles = tiny_angles(b, p);
            vh = add(b, vh, matmul(b, angles, vh));
            x = add(b, x, matmul(b, angles, x));
            p = pairs_of(b, x);
            unfinished = in_any_pair(b, must_turn(b, p.products, p.down, p.across, length));
        } else {
            unfinished = lengths_would_change(b, p);
        }
    }
    x = with_vh ? cat(b, -1, x, vh) : x;
    const Size even = size_times(size_ceil_div(n, size_of(2)), 2);
    Value *state[] = {unfinished, pad_dim(b, x, -2, size_of(0), size_sub(even, n), 0)};
    loop_while(b, state, JACOBI_STATE, sweep, &length);

    x = narrow(b, state[VECTORS], -2, size_of(0), n);
    Value *values = mul(b, CALL(b, OP_SQRT, row_products(b, x, x, length)), scale);
    return in_order(b, values, with_vh ? narrow(b, x, -1, length, n) : NULL, true);
}

static bool is_wide(const Value *x) {
    const Size rows = size_at(x, -2), columns = size_at(x, -1);
    if (!size_known_le(rows, columns) && !size_known_le(columns, rows)) {
        fail(PF_UNSUPPORTED, "it must be known at export whether the matrix has more rows or more "
                             "columns; narrow the ranges of its sizes");
    }
    return !size_known_le(columns, rows);
}

Value *expand_svdvals(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    if (dtype_is_complex(x->dtype)) { /* the real matrix of its parts has each value twice */
        const ComplexParts z = parts_of(b, x);
        Value *top = cat(b, -1, z.re, negate(b, z.im));
        x = CALL(b, OP_LINALG_SVDVALS, cat(b, -2, top, cat(b, -1, z.im, z.re)));
        return copy_of(b, CALL(b, OP_SLICE, x, -1, 0, NONE, 2));
    }
    return orthogonalise(b, adjoint_if(b, is_wide(x), x), false).values;
}

Value *expand_svd(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    if (has_param(node, "compute_uv") && !get_bool(node, "compute_uv")) {
        give(b, full(b, SHAPE(0), 0, x->dtype));
        give(b, expand_svdvals(b, node));
        return full(b, SHAPE(0), 0, x->dtype);
    }
    const bool wide = is_wide(x);
    x = adjoint_if(b, wide, x);
    const RightFactors right = orthogonalise(b, x, true);
    /* x V has orthogonal columns. Its Q normalises them, and supplies those that are missing. */
    const Values qr = BUILD(b, OP_LINALG_QR, matmul(b, x, adjoint_if(b, true, right.vh)),
                            get_bool(node, "full_matrices") ? "complete" : "reduced")
                          ->results;
    Value *flips = unsqueeze(b, lt(b, diagonal_of(b, qr.items[1]), 0), -1);
    Value *u = qr.items[0], *vh = where(b, flips, negate(b, right.vh), right.vh);
    give_two(b, wide ? adjoint_if(b, true, vh) : u, right.values);
    return wide ? adjoint_if(b, true, u) : vh;
}

Value *expand_old_svd(Builder *b, const Node *node) {
    const bool computes = get_bool(node, "compute_uv"),
               whole = !computes || !get_bool(node, "some");
    const Values usv = BUILD(b, OP_LINALG_SVD, get_self(node), whole)->results;
    give_two(b, computes ? usv.items[0] : full_like(b, usv.items[0], 0), usv.items[1]);
    return computes ? adjoint_if(b, true, usv.items[2]) : full_like(b, usv.items[2], 0);
}

static Value *symmetric_from(Builder *b, Value *x, bool upper) {
    Value *rows = row_numbers(b, square_matrices(b, x));
    Value *given = binary(b, upper ? OP_LE : OP_GE, rows, column_numbers(b, x));
    return where(b, given, x, transpose(b, x, -1, -2));
}

/* The eigenvalues as a column, in any order. */
static RightFactors eigen_by_rotations(Builder *b, Value *x) {
    const Size n = size_at(x, -1);
    /* With no eigenvalue left below 0, singular vectors are eigenvectors. */
    Value *sums = reduce_dim(b, OP_SUM, absolute(b, x), -1, true);
    Value *shift = reduce_dim(b, OP_AMAX_OR_LEAST, sums, -2, true);
    Value *vh = orthogonalise(b, add(b, x, mul(b, identity_like(b, x, n, n), shift)), true).vh;
    return (RightFactors){row_products(b, matmul(b, vh, x), vh, n), vh};
}

Value *expand_eigh(Builder *b, const Node *node) {
    const char *side = get_string(node, "UPLO");
    const bool upper = string_equal(side, "U") || string_equal(side, "u");
    CHECK(upper || string_equal(side, "L") || string_equal(side, "l"), "`UPLO` must be L or U");
    Value *x = symmetric_from(b, get_self(node), upper);
    const bool only_values = node->op->id == OP_LINALG_EIGVALSH;
    const bool with_vh =
        !only_values && (!has_param(node, "compute_v") || get_bool(node, "compute_v"));
    RightFactors factors;
    if (has_eigen_routine(b, x)) {
        assert_finite(b, x);
        factors = eigen_by_routine(b, x, with_vh);
    } else {
        factors = eigen_by_rotations(b, x);
    }
    factors = in_order(b, cast(b, factors.values, x->dtype), with_vh ? factors.vh : NULL, false);
    give(b, factors.values);
    if (only_values) {
        return NULL;
    }
    return with_vh ? adjoint_if(b, true, factors.vh) : full(b, SHAPE(0), 0, x->dtype);
}

/* Ranks, pseudo-inverses and norms */

static Value *self_as_meant(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    return has_param(node, "hermitian") && get_bool(node, "hermitian") ? symmetric_from(b, x, false)
                                                                       : x;
}

/* The argument of either name, as one number for each matrix; or NULL. */
static Value *tolerance(Builder *b, const Node *node, const char *name, const char *old_name) {
    name = has_param(node, name) ? name : old_name;
    return has_arg(node, name)
               ? unsqueeze(b, as_tensor(b, get_arg(node, name), get_self(node)->dtype), -1)
               : NULL;
}

static Value *is_significant(Builder *b, const Node *node, Value *values) {
    const Value *x = get_self(node);
    Value *least = tolerance(b, node, "atol", "tol"), *share = tolerance(b, node, "rtol", "rcond");
    if (!share) {
        const Size side = size_max(size_at(x, -1), size_at(x, -2));
        share = mul(b, as_tensor(b, side, x->dtype), has_param(node, "tol") ? 0 : epsilon_of(x));
        share = least ? where(b, gt(b, least, 0), 0, share) : share;
    }
    Value *bound = mul(b, slice(b, values, -1, 0, 1), share);
    return gt(b, values, least ? maximum(b, bound, least) : bound);
}

Value *expand_matrix_rank(Builder *b, const Node *node) {
    Value *values = CALL(b, OP_LINALG_SVDVALS, self_as_meant(b, node));
    return reduce_dim(b, OP_SUM, is_significant(b, node, values), -1, false);
}

Value *expand_pinv(Builder *b, const Node *node) {
    const Values usv = BUILD(b, OP_LINALG_SVD, self_as_meant(b, node), false)->results;
    Value *values = usv.items[1], *kept = is_significant(b, node, values);
    Value *u = mul(b, usv.items[0], unsqueeze(b, where(b, kept, divide(b, 1, values), 0), -2));
    return adjoint_if(b, true, matmul(b, u, usv.items[2]));
}

Value *expand_condition_number(Builder *b, const Node *node) {
    Value *x = checked_matrices(get_self(node));
    const Arg order = has_arg(node, "p") ? *get_arg(node, "p") : ARG(2);
    if (size_is(count_of(x), 0)) {
        return full(b, leading_sizes(x, rank_of(x) - 2), 0, x->dtype);
    }
    if (is_literal(&order, 2) || is_literal(&order, -2)) {
        Value *values = CALL(b, OP_LINALG_SVDVALS, x);
        Value *first = pick(b, values, -1, 0), *last = pick(b, values, -1, -1);
        return is_literal(&order, 2) ? divide(b, first, last) : divide(b, last, first);
    }
    if (order.kind == ARG_STRING && string_equal(order.string, "nuc")) {
        Value *values = CALL(b, OP_LINALG_SVDVALS, square_matrices(b, x));
        Value *sum = reduce_dim(b, OP_SUM, values, -1, false);
        return mul(b, sum, reduce_dim(b, OP_SUM, divide(b, 1, values), -1, false));
    }
    const OpId norm =
        order.kind == ARG_STRING ? OP_LINALG_MATRIX_NORM_STR_ORD : OP_LINALG_MATRIX_NORM;
    Value *product = CALL(b, norm, x, order);
    product = mul(b, product, CALL(b, norm, CALL(b, OP_LINALG_INV_EX, x), order));
    return where(b, is_nan(b, product), HUGE_VAL, product);
}

Value *expand_nuclear_norm(Builder *b, const Node *node) {
    const Shape dims = has_param(node, "dim") ? get_shape(node, "dim") : SHAPE(-2, -1);
    return CALL(b, OP_LINALG_MATRIX_NORM_STR_ORD, get_self(node), "nuc", &dims,
                get_arg(node, "keepdim"));
}
