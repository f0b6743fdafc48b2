/* Linear systems, determinants and the matrix exponential, over the factors of elimination.c. */
#include "ops/matrices.h"

/* Gives `info`, or stops the run unless it is 0: the first step that failed, counted from 1. */
static Value *give_outcome(Builder *b, const Node *node, Value *failed, const char *message) {
    bool has_info = has_param(node, "check_errors");
    /* The old _lu_with_info ignores its `check_errors`. */
    if (!has_info || (get_bool(node, "check_errors") && node->op->id != OP_LU_WITH_INFO)) {
        assert_all(b, invert(b, failed), message);
    }
    if (!has_info) {
        return NULL;
    }
    failed = pad_dim(b, cast(b, failed, PF_INT32), -1, size_of(1), size_of(0), 0);
    return cast(b, CALL(b, OP_ARGMAX, failed, -1), PF_INT32);
}

static Value *give_singularity(Builder *b, const Node *node, LuFactors factors) {
    return give_outcome(b, node, eq(b, diagonal_of(b, factors.lu), 0), "the matrix is singular");
}

Value *expand_check_errors(Builder *b, const Node *node) {
    assert_all(b, eq(b, get_self(node), 0), "the matrix is singular, or not positive-definite");
    return NULL;
}

/* LU factors */

static void give_factors(Builder *b, LuFactors factors) {
    give_two(b, factors.lu, cast(b, add(b, factors.swaps, 1), PF_INT32));
}

Value *expand_lu_factor(Builder *b, const Node *node) {
    if (!get_bool(node, "pivot")) {
        fail(PF_UNSUPPORTED, "factorising without pivoting is not implemented");
    }
    LuFactors factors = factorise_lu(b, checked_matrices(get_self(node)));
    give_factors(b, factors);
    return give_singularity(b, node, factors);
}

Value *expand_lu(Builder *b, const Node *node) {
    Values lu = BUILD(b, OP_LINALG_LU_FACTOR_EX, get_self(node), get_arg(node, "pivot"))->results;
    return give_all(b, BUILD(b, OP_LU_UNPACK, lu.items[0], lu.items[1]));
}

static void swap_rows(Builder *b, Value *k, Value **order, const void *swaps) {
    Value *other = unsqueeze(b, columns_at(b, (Value *)swaps, k), -1);
    Value *rows = row_numbers(b, *order), *taken = CALL(b, OP_GATHER, *order, -2, other);
    *order = where(b, eq(b, rows, other), rows_at(b, *order, k), *order);
    *order = where(b, eq(b, rows, k), taken, *order);
}

/* From LAPACK's form, whose pivots count from 1. */
static LuFactors given_factors(Builder *b, Value *lu, Value *pivots) {
    checked_matrices(lu);
    check_index(pivots);
    const Shape shape = with_last_dims(lu, 2, SHAPE(size_min(size_at(lu, -2), size_at(lu, -1))));
    require_expandable(b, &pivots->shape, &shape);
    LuFactors factors = {lu, .swaps = sub(b, cast(b, expand(b, pivots, shape), PF_INT64), 1)};
    factors.order = expand(b, row_numbers(b, lu), with_size(lu->shape, -1, size_of(1)));
    loop_times(b, size_at(factors.swaps, -1), &factors.order, 1, swap_rows, factors.swaps);
    return factors;
}

Value *expand_lu_unpack(Builder *b, const Node *node) {
    Value *lu = checked_matrices(get_self(node)), *nothing = full(b, SHAPE(0), 0, lu->dtype);
    const Size rows = size_at(lu, -2), columns = size_at(lu, -1), steps = size_min(rows, columns);
    if (get_bool(node, "unpack_pivots")) {
        Value *order = given_factors(b, lu, get_tensor(node, "LU_pivots")).order;
        give(b, cast(b, eq(b, transpose(b, order, -1, -2), row_numbers(b, lu)), lu->dtype));
    } else {
        give(b, nothing);
    }
    if (!get_bool(node, "unpack_data")) {
        return give_two(b, nothing, nothing);
    }
    Value *lower = CALL(b, OP_TRIL, leading_block(b, lu, rows, steps), -1);
    lower = add(b, lower, identity_like(b, lu, rows, steps));
    return give_two(b, lower, CALL(b, OP_TRIU, leading_block(b, lu, steps, columns)));
}

/* The numbers whose product is the determinant. */
static Value *signed_pivots(Builder *b, const Node *node, LuFactors *factors) {
    Value *x = square_matrices(b, get_self(node));
    *factors = factorise_lu(b, x);
    Value *pivots = diagonal_of(b, factors->lu);
    Value *swapped = ne(b, factors->swaps, column_numbers(b, x));
    return where(b, swapped, negate(b, pivots), pivots);
}

Value *expand_det(Builder *b, const Node *node) {
    LuFactors factors;
    give(b, CALL(b, OP_PROD, signed_pivots(b, node, &factors), -1));
    if (node->op->id == OP_DET_AND_FACTORS) {
        give_factors(b, factors);
    }
    return NULL;
}

Value *expand_slogdet(Builder *b, const Node *node) {
    LuFactors factors;
    Value *pivots = signed_pivots(b, node, &factors);
    give(b, CALL(b, OP_PROD, CALL(b, OP_SGN, pivots), -1));
    give(b, reduce_dim(b, OP_SUM, CALL(b, OP_LOG, absolute(b, pivots)), -1, false));
    if (node->op->id == OP_SLOGDET_AND_FACTORS) {
        give_factors(b, factors);
    }
    return NULL;
}

Value *expand_logdet(Builder *b, const Node *node) {
    Values parts = BUILD(b, OP_SLOGDET, get_self(node))->results;
    return where(b, lt(b, parts.items[0], 0), NAN, parts.items[1]);
}

/* General systems */

/* With the factorised matrix, or its adjoint. */
static Value *solve(Builder *b, LuFactors factors, Value *x, bool adjoint) {
    require_equal(b, size_at(factors.lu, -1), size_at(checked_matrices(x), -2),
                  "the sizes of the two sides");
    x = with_batch_of(b, x, factors.lu);
    Value *order = expand(b, factors.order, x->shape), *lu = adjoint_if(b, adjoint, factors.lu);
    x = adjoint ? x : CALL(b, OP_GATHER, x, -2, order);
    x = solve_triangle(b, lu, solve_triangle(b, lu, x, false, !adjoint), true, adjoint);
    return adjoint ? CALL(b, OP_SCATTER, x, -2, order, x) : x;
}

Value *expand_inverse(Builder *b, const Node *node) {
    Value *x = square_matrices(b, get_self(node));
    LuFactors factors = factorise_lu(b, x);
    give(b, solve(b, factors, identity_like(b, x, size_at(x, -1), size_at(x, -1)), false));
    return give_singularity(b, node, factors);
}

Value *expand_solve(Builder *b, const Node *node) {
    Value *matrix = square_matrices(b, get_self(node)), *x = get_tensor(node, "B");
    Shape vectors = leading_sizes(matrix, rank_of(matrix) - 1);
    bool is_vector = rank_of(x) == 1 || shape_same(&x->shape, &vectors);
    bool right = !get_bool(node, "left");
    CHECK(!is_vector || !right, "with left=False, the right-hand side must be a matrix");
    LuFactors factors = factorise_lu(b, matrix);
    x = is_vector ? unsqueeze(b, x, -1) : adjoint_if(b, right, checked_matrices(x));
    x = solve(b, factors, x, right);
    give(b, is_vector ? squeeze(b, x, -1) : adjoint_if(b, right, x));
    if (node->op->id == OP_SOLVE_AND_FACTORS) {
        give_factors(b, factors);
    }
    return give_singularity(b, node, factors);
}

Value *expand_lu_solve(Builder *b, const Node *node) {
    if (node->op->id == OP_LU_SOLVE) {
        return CALL(b, OP_LINALG_LU_SOLVE, node->args[1], node->args[2], node->args[0]);
    }
    const bool right = !get_bool(node, "left");
    LuFactors factors =
        given_factors(b, square_matrices(b, get_self(node)), get_tensor(node, "pivots"));
    Value *x = adjoint_if(b, right, checked_matrices(get_tensor(node, "B")));
    return adjoint_if(b, right, solve(b, factors, x, get_bool(node, "adjoint") != right));
}

Value *expand_tensorinv(Builder *b, const Node *node) {
    Value *x = get_self(node);
    const int64_t split = get_int(node, "ind");
    CHECK(split > 0 && split <= rank_of(x), "`ind` must be from 1 to the tensor's rank");
    const Shape first = leading_sizes(x, (int)split), last = last_dims(x, rank_of(x) - (int)split);
    x = reshape(b, x, SHAPE(shape_count(&first), shape_count(&last)));
    return reshape(b, CALL(b, OP_LINALG_INV, x), joined_shapes(last, first));
}

Value *expand_tensorsolve(Builder *b, const Node *node) {
    Value *x = get_self(node), *sides = get_tensor(node, "other");
    check_rank(sides, "the right-hand side", 0, rank_of(x));
    if (has_arg(node, "dims")) {
        const unsigned kept =
            dim_range(0, rank_of(x)) & ~get_exact_dim_set(node, "dims", rank_of(x));
        x = permute(b, x, joined_shapes(dims_in(kept), get_shape(node, "dims")));
    }
    const Shape shape = last_dims(x, rank_of(x) - rank_of(sides));
    x = reshape(b, x, SHAPE(count_of(sides), shape_count(&shape)));
    return reshape(b, CALL(b, OP_LINALG_SOLVE, x, as_vector(b, sides)), shape);
}

/* Triangular and positive-definite systems */

Value *expand_solve_triangular(Builder *b, const Node *node) {
    bool right = !get_bool(node, "left");
    Value *triangle = adjoint_if(b, right, square_matrices(b, get_self(node)));
    Value *x = adjoint_if(b, right, checked_matrices(get_tensor(node, "B")));
    x = solve_triangle(b, triangle, x, get_bool(node, "upper") != right,
                       get_bool(node, "unitriangular"));
    return adjoint_if(b, right, x);
}

Value *expand_triangular_solve(Builder *b, const Node *node) {
    const bool transposed = get_bool(node, "transpose");
    Value *triangle = square_matrices(b, get_tensor(node, "A"));
    Value *x =
        solve_triangle(b, transposed ? transpose(b, triangle, -1, -2) : triangle, get_self(node),
                       get_bool(node, "upper") != transposed, get_bool(node, "unitriangular"));
    return give_two(b, x, copy_of(b, with_batch_of(b, triangle, x)));
}

Value *expand_cholesky(Builder *b, const Node *node) {
    bool upper = get_bool(node, "upper");
    Value *x = factorise_cholesky(b, adjoint_if(b, upper, square_matrices(b, get_self(node))));
    give(b, adjoint_if(b, upper, x));
    return give_outcome(b, node, invert(b, gt(b, real_part(b, diagonal_of(b, x)), 0)),
                        "the matrix is not positive-definite");
}

Value *expand_cholesky_solve(Builder *b, const Node *node) {
    Value *factor = square_matrices(b, get_tensor(node, "input2"));
    Value *lower = adjoint_if(b, get_bool(node, "upper"), factor);
    Value *half = solve_triangle(b, lower, get_self(node), false, false);
    return solve_triangle(b, adjoint_if(b, true, lower), half, true, false);
}

Value *expand_cholesky_inverse(Builder *b, const Node *node) {
    Value *x = square_matrices(b, get_self(node));
    assert_all(b, ne(b, diagonal_of(b, x), 0), "the matrix is singular");
    Value *identity = identity_like(b, x, size_at(x, -1), size_at(x, -1));
    return CALL(b, OP_CHOLESKY_SOLVE, identity, x, get_arg(node, "upper"));
}

/* The exponential: Taylor's series of the matrix halved often enough, squared as often. */

typedef struct TaylorSeries {
    Value *matrix, *identity;
    int terms;
} TaylorSeries;

static void add_term(Builder *b, Value *step, Value **sum, const void *data) {
    const TaylorSeries *series = data;
    Value *product = matmul(b, series->matrix, *sum);
    *sum = add(b, series->identity, divide(b, product, sub(b, series->terms, step)));
}

static void square_again(Builder *b, Value *step, Value **state, const void *halvings) {
    Value *left = sub(b, (const Value *)halvings, step), *squared = matmul(b, state[1], state[1]);
    state[1] = where(b, gt(b, left, 0), squared, state[1]);
    state[0] = reduce_all(b, OP_ANY, gt(b, left, 1));
}

Value *expand_matrix_exp(Builder *b, const Node *node) {
    Value *x = square_matrices(b, wide_self(b, node));
    if (size_is(count_of(x), 0)) {
        return copy_of(b, get_self(node));
    }
    Value *norm =
        reduce_dim(b, OP_AMAX_OR_LEAST, reduce_dim(b, OP_SUM, absolute(b, x), -2, true), -1, true);
    Value *halvings = maximum(b, CALL(b, OP_FLOOR, CALL(b, OP_LOG2, norm)), 0);
    halvings = where(b, lt(b, norm, HUGE_VAL), halvings, 0);
    TaylorSeries series = {mul(b, x, CALL(b, OP_EXP2, negate(b, halvings))),
                           .terms = norm->dtype == PF_FLOAT64 ? 24 : 16};
    series.identity = identity_like(b, x, size_at(x, -1), size_at(x, -1));
    Value *state[] = {reduce_all(b, OP_ANY, gt(b, halvings, 0)), series.identity};
    loop_times(b, size_of(series.terms), &state[1], 1, add_term, &series);
    loop_while(b, state, 2, square_again, halvings);
    return like_self(b, node, state[1]);
}
