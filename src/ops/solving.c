#include "ops/indexing.h"
#include "ops/windows.h"

enum { MOST_ROWS = 64 };

static const char *const singular = "the matrix is singular";

static void check_matrices(const Value *x) {
    check_rank(x, "a matrix", 2, MAX_RANK);
    CHECK(x->dtype == PF_FLOAT32 || x->dtype == PF_FLOAT64, "a matrix must be float32 or float64");
}

static Value *square_matrices(Builder *b, Value *x) {
    check_matrices(x);
    require_equal(b, size_at(x, -1), size_at(x, -2), "the numbers of rows and columns");
    return x;
}

static int step_count(Size size) {
    int64_t count = constant_of(size, "the size of a matrix that is factorised");
    if (count > MOST_ROWS) {
        fail(PF_UNSUPPORTED, "a matrix that is factorised can have at most %d rows", MOST_ROWS);
    }
    return (int)count;
}

static Value *row_at(Builder *b, Value *x, int k) {
    return narrow(b, x, -2, size_of(k), size_of(1));
}

static Value *column_at(Builder *b, Value *x, int k) {
    return narrow(b, x, -1, size_of(k), size_of(1));
}

static Value *row_numbers(Builder *b, const Value *x) {
    return iota_along(b, size_at(x, -2), 0, 2);
}

static Value *mirrored_if(Builder *b, bool condition, Value *x) {
    return condition ? transpose(b, x, -1, -2) : x;
}

static Value *diagonal_of(Builder *b, Value *x) {
    return CALL(b, OP_DIAGONAL, x, 0, -2, -1);
}

/* Gives `info`, or stops the run unless it is 0: the first step that failed, counted from 1. */
static Value *give_outcome(Builder *b, const Node *node, Value *failed, const char *message) {
    bool has_info = has_param(node, "check_errors");
    if (!has_info || get_bool(node, "check_errors")) {
        assert_all(b, invert(b, failed), message);
    }
    if (!has_info) {
        return NULL;
    }
    failed = pad_dim(b, cast(b, failed, PF_INT32), -1, size_of(1), size_of(0), 0);
    return cast(b, CALL(b, OP_ARGMAX, failed, -1), PF_INT32);
}

Value *expand_check_errors(Builder *b, const Node *node) {
    assert_all(b, eq(b, get_self(node), 0), "the matrix is singular, or not positive-definite");
    return NULL;
}

/* LU factors in one matrix, and the row that each step swapped its own with. */
typedef struct Factors {
    Value *lu, *swaps;
} Factors;

/* Eliminates in the first `columns` columns; the others are right-hand sides. */
static Factors factorise(Builder *b, Value *x, Size columns) {
    int steps = step_count(size_min(size_at(x, -2), columns));
    Value *rows = row_numbers(b, x), *places = iota(b, size_at(x, -1));
    Value *swaps[MOST_ROWS + 1] = {full(b, with_last_dims(x, 2, SHAPE(0)), 0, PF_INT64)};
    for (int k = 0; k < steps; k++) {
        Value *candidates = where(b, ge(b, rows, k), absolute(b, column_at(b, x, k)), -1);
        Value *best = CALL(b, OP_ARGMAX, candidates, -2, true);
        Value *top =
            CALL(b, OP_GATHER, x, -2, expand(b, best, with_size(x->shape, -2, size_of(1))));
        x = where(b, eq(b, rows, best), row_at(b, x, k), x);
        Value *pivot = column_at(b, top, k);
        Value *shares = divide(b, column_at(b, x, k), where(b, eq(b, pivot, 0), 1, pivot));
        Value *reduced = where(b, gt(b, places, k), sub(b, x, mul(b, shares, top)), x);
        reduced = where(b, eq(b, places, k), shares, reduced);
        x = where(b, gt(b, rows, k), reduced, where(b, eq(b, rows, k), top, x));
        swaps[k + 1] = squeeze(b, best, -1);
    }
    return (Factors){x, cat_all(b, swaps, steps + 1, -1)};
}

static void give_factors(Builder *b, Factors factors) {
    give_two(b, factors.lu, cast(b, add(b, factors.swaps, 1), PF_INT32));
}

/* Solves for the right-hand sides x, reading only one triangle. */
static Value *substitute(Builder *b, Value *triangle, Value *x, bool upper, bool unit_diagonal) {
    check_matrices(x);
    require_equal(b, size_at(triangle, -1), size_at(x, -2), "the sizes of the two sides");
    int steps = step_count(size_at(triangle, -1));
    Shape batch = with_last_dims(triangle, 2, SHAPE(1, 1));
    x = expand(b, x, broadcast_shapes(b, &batch, &x->shape));
    Value *rows = row_numbers(b, x);
    for (int step = 0; step < steps; step++) {
        int k = upper ? steps - 1 - step : step;
        Value *column = column_at(b, triangle, k), *solved = row_at(b, x, k);
        solved = unit_diagonal ? solved : divide(b, solved, row_at(b, column, k));
        Value *rest = sub(b, x, mul(b, column, solved));
        x = where(b, binary(b, upper ? OP_LT : OP_GT, rows, k), rest, x);
        x = where(b, eq(b, rows, k), solved, x);
    }
    return x;
}

Value *expand_lu_factor(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_matrices(x);
    if (!get_bool(node, "pivot")) {
        fail(PF_UNSUPPORTED, "factorising without pivoting is not implemented");
    }
    Factors factors = factorise(b, x, size_at(x, -1));
    give_factors(b, factors);
    return give_outcome(b, node, eq(b, diagonal_of(b, factors.lu), 0), singular);
}

/* The numbers whose product is the determinant. */
static Value *signed_pivots(Builder *b, const Node *node, Factors *factors) {
    Value *x = square_matrices(b, get_self(node));
    *factors = factorise(b, x, size_at(x, -1));
    Value *pivots = diagonal_of(b, factors->lu);
    Value *swapped = ne(b, factors->swaps, iota(b, size_at(x, -1)));
    return where(b, swapped, negate(b, pivots), pivots);
}

Value *expand_det(Builder *b, const Node *node) {
    Factors factors;
    give(b, CALL(b, OP_PROD, signed_pivots(b, node, &factors), -1));
    if (node->op->id == OP_DET_AND_FACTORS) {
        give_factors(b, factors);
    }
    return NULL;
}

Value *expand_slogdet(Builder *b, const Node *node) {
    Factors factors;
    Value *pivots = signed_pivots(b, node, &factors);
    give(b, CALL(b, OP_PROD, CALL(b, OP_SIGN, pivots), -1));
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

/* The factors have the batch shape of both sides together. */
static Value *solve(Builder *b, Value *matrix, Value *sides, Factors *factors) {
    check_same_dtype(matrix, sides);
    check_matrices(sides);
    Size size = size_at(matrix, -1);
    Shape batch = with_last_dims(matrix, 2, SHAPE(size, 1));
    sides = expand(b, sides, broadcast_shapes(b, &batch, &sides->shape));
    matrix = expand(b, matrix, with_size(sides->shape, -1, size));
    *factors = factorise(b, cat(b, -1, matrix, sides), size);
    sides = narrow(b, factors->lu, -1, size, size_at(sides, -1));
    factors->lu = narrow(b, factors->lu, -1, size_of(0), size);
    return substitute(b, factors->lu, sides, true, false);
}

Value *expand_inverse(Builder *b, const Node *node) {
    Value *x = square_matrices(b, get_self(node));
    Factors factors;
    give(b, solve(b, x, CALL(b, OP_EYE, size_at(x, -1), x->dtype), &factors));
    return give_outcome(b, node, eq(b, diagonal_of(b, factors.lu), 0), singular);
}

Value *expand_solve(Builder *b, const Node *node) {
    Value *matrix = square_matrices(b, get_self(node)), *sides = get_tensor(node, "B");
    Shape vectors = leading_sizes(matrix, rank_of(matrix) - 1);
    bool is_vector = rank_of(sides) == 1 || shape_same(&sides->shape, &vectors);
    bool right = !get_bool(node, "left");
    CHECK(!is_vector || !right, "with left=False, the right-hand side must be a matrix");
    sides = is_vector ? unsqueeze(b, sides, -1) : mirrored_if(b, right, sides);
    matrix = mirrored_if(b, right, matrix);
    Factors factors;
    Value *x = solve(b, matrix, sides, &factors);
    give(b, is_vector ? squeeze(b, x, -1) : mirrored_if(b, right, x));
    if (!shape_same(&factors.lu->shape, &matrix->shape)) {
        factors = factorise(b, matrix, size_at(matrix, -1));
    }
    if (node->op->id == OP_SOLVE_AND_FACTORS) {
        give_factors(b, factors);
    }
    return give_outcome(b, node, eq(b, diagonal_of(b, factors.lu), 0), singular);
}

Value *expand_solve_triangular(Builder *b, const Node *node) {
    bool right = !get_bool(node, "left");
    Value *triangle = mirrored_if(b, right, square_matrices(b, get_self(node)));
    Value *x = substitute(b, triangle, mirrored_if(b, right, get_tensor(node, "B")),
                          get_bool(node, "upper") != right, get_bool(node, "unitriangular"));
    return mirrored_if(b, right, x);
}

Value *expand_cholesky(Builder *b, const Node *node) {
    bool upper = get_bool(node, "upper");
    Value *x = mirrored_if(b, upper, square_matrices(b, get_self(node)));
    int steps = step_count(size_at(x, -1));
    Value *places = iota(b, size_at(x, -1));
    for (int k = 0; k < steps; k++) {
        Value *column = column_at(b, x, k);
        column = divide(b, column, CALL(b, OP_SQRT, row_at(b, column, k)));
        Value *reduced = sub(b, x, mul(b, column, transpose(b, column, -1, -2)));
        x = where(b, gt(b, places, k), reduced, where(b, eq(b, places, k), column, x));
    }
    give(b, mirrored_if(b, upper, CALL(b, OP_TRIL, x)));
    return give_outcome(b, node, invert(b, gt(b, diagonal_of(b, x), 0)),
                        "the matrix is not positive-definite");
}

Value *expand_cholesky_solve(Builder *b, const Node *node) {
    Value *factor = square_matrices(b, get_tensor(node, "input2"));
    Value *lower = mirrored_if(b, get_bool(node, "upper"), factor);
    Value *half = substitute(b, lower, get_self(node), false, false);
    return substitute(b, transpose(b, lower, -1, -2), half, true, false);
}
