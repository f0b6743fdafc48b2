/* LU and Cholesky factors, and triangular systems. On a CPU, a routine takes the matrix, and a
 * large one is first halved, so that the cores share the products between its parts. Otherwise an
 * inner loop takes a narrow panel of columns one at a time, and an outer loop updates the rest with
 * one matrix product for each panel. */
#include "ops/matrices.h"
#include "ops/routines.h"

enum { PANEL_WIDTH = 32, LARGEST_WHOLE_SIDE = 512, LARGEST_HALVED_SIDE = 1 << 15 };

/* Where to cut the matrix, or 0. Each part needs nodes of its own, hence the limit. */
static int64_t halving_point(const Builder *b, const Value *x, const Value *matrix) {
    const Size rows = size_at(matrix, -2), columns = size_at(matrix, -1);
    if (!has_routine_for(b, x) || !size_is_constant(rows) || !size_is_constant(columns)) {
        return 0;
    }
    const int64_t side = size_min(rows, columns).constant;
    return side > LARGEST_WHOLE_SIDE && side <= LARGEST_HALVED_SIDE
               ? padded_for_routine(size_of(side / 2)).constant
               : 0;
}

/* What lies before and after a cut along a dimension. */
typedef struct CutParts {
    Value *first, *second;
} CutParts;

static CutParts cut_at(Builder *b, Value *x, int dim, int64_t cut) {
    return (CutParts){narrow(b, x, dim, size_of(0), size_of(cut)),
                      narrow(b, x, dim, size_of(cut), size_plus(size_at(x, dim), -cut))};
}

static bool fits_one_panel(Size steps) {
    return size_range(steps).max <= PANEL_WIDTH;
}

static Size panel_count(Size steps) {
    return size_ceil_div(steps, size_of(PANEL_WIDTH));
}

static Size whole_panels(Size size) {
    return size_times(panel_count(size), PANEL_WIDTH);
}

static Value *pad_to_panels(Builder *b, Value *x, int dim) {
    const Size size = size_at(x, dim);
    x = pad_dim(b, x, dim, size_of(0), size_sub(whole_panels(size), size), 0);
    return reshape(b, x, with_size(x->shape, dim, whole_panels(size)));
}

static Value *pad_both(Builder *b, Value *x) {
    return pad_to_panels(b, pad_to_panels(b, x, -1), -2);
}

/* Rank-0 and rank-1 tensors of positions. */
typedef struct PanelPlace {
    Value *first, *end, *positions;
} PanelPlace;

static PanelPlace panel_at(Builder *b, Value *step) {
    Value *first = mul(b, step, PANEL_WIDTH), *end = add(b, first, PANEL_WIDTH);
    return (PanelPlace){first, end, add(b, first, iota(b, size_of(PANEL_WIDTH)))};
}

/* Chooses by whether each of `numbers` is below, at or above k. */
static Value *around(Builder *b, Value *numbers, Value *k, Value *below, Value *at, Value *above) {
    Value *up_to = where(b, eq(b, numbers, k), at, below);
    return where(b, gt(b, numbers, k), above, up_to);
}

/* Triangular systems */

typedef struct LowerTriangle {
    Value *matrix;
    bool unit_diagonal;
} LowerTriangle;

static void substitute_row(Builder *b, Value *k, Value **x, const void *data) {
    const LowerTriangle *lower = data;
    Value *column = columns_at(b, lower->matrix, k), *solved = rows_at(b, *x, k);
    solved = lower->unit_diagonal ? solved : divide(b, solved, rows_at(b, column, k));
    Value *rest = sub(b, *x, mul(b, column, solved));
    *x = around(b, row_numbers(b, *x), k, *x, solved, rest);
}

static Value *substitute_rows(Builder *b, LowerTriangle lower, Value *x) {
    if (has_routine_for(b, x)) {
        const Size columns = size_at(x, -1);
        x = run_routine(b, lower.unit_diagonal ? ROUTINE_SOLVE_UNIT : ROUTINE_SOLVE, x,
                        lower.matrix, size_at(x, -2), padded_for_routine(columns));
        return narrow(b, x, -1, size_of(0), columns);
    }
    loop_times(b, size_at(x, -2), &x, 1, substitute_row, &lower);
    return x;
}

static void substitute_panel(Builder *b, Value *step, Value **x, const void *data) {
    const LowerTriangle *lower = data;
    const PanelPlace at = panel_at(b, step);
    Value *panel = columns_at(b, lower->matrix, at.positions);
    const LowerTriangle block = {rows_at(b, panel, at.positions), lower->unit_diagonal};
    Value *solved = substitute_rows(b, block, rows_at(b, *x, at.positions));
    Value *rest = sub(b, *x, matmul(b, panel, solved));
    rest = where(b, ge(b, row_numbers(b, *x), at.end), rest, *x);
    *x = CALL(b, OP_INDEX_COPY, rest, -2, at.positions, solved);
}

static Value *solve_by_halves(Builder *b, LowerTriangle lower, Value *x, int64_t cut) {
    const CutParts columns = cut_at(b, lower.matrix, -1, cut), sides = cut_at(b, x, -2, cut);
    const CutParts left = cut_at(b, columns.first, -2, cut);
    Value *top = solve_triangle(b, left.first, sides.first, false, lower.unit_diagonal);
    Value *rest = sub(b, sides.second, matmul(b, left.second, top));
    Value *corner = cut_at(b, columns.second, -2, cut).second;
    return cat(b, -2, top, solve_triangle(b, corner, rest, false, lower.unit_diagonal));
}

Value *solve_triangle(Builder *b, Value *triangle, Value *x, bool upper, bool unit_diagonal) {
    check_same_dtype(triangle, checked_matrices(x));
    const Size n = size_at(x, -2);
    require_equal(b, size_at(triangle, -1), n, "the sizes of the two sides");
    x = with_batch_of(b, x, triangle);
    if (upper) {
        triangle = CALL(b, OP_FLIP, triangle, INTS(-2, -1));
        return flip(b, solve_triangle(b, triangle, flip(b, x, -2), false, unit_diagonal), -2);
    }
    const int64_t cut = halving_point(b, x, triangle);
    if (cut) {
        return solve_by_halves(b, (LowerTriangle){triangle, unit_diagonal}, x, cut);
    }
    if (fits_one_panel(n) || has_routine_for(b, x)) {
        return substitute_rows(b, (LowerTriangle){triangle, unit_diagonal}, x);
    }
    /* The added rows come last, so what they make of a diagonal of zeroes reaches no other. */
    const LowerTriangle lower = {pad_both(b, triangle), unit_diagonal};
    x = pad_to_panels(b, x, -2);
    loop_times(b, panel_count(n), &x, 1, substitute_panel, &lower);
    return narrow(b, x, -2, size_of(0), n);
}

/* LU */

enum { MATRIX, ORDER, SWAPS, LU_STATE };

typedef struct LuPanel {
    Value *first; /* the row and column at which it starts */
    Size rows;    /* that are not padding */
} LuPanel;

/* What LAPACK picks pivots by. */
static Value *pivot_weight(Builder *b, Value *x) {
    if (!dtype_is_complex(x->dtype)) {
        return absolute(b, x);
    }
    return reduce_dim(b, OP_SUM, absolute(b, CALL(b, OP_VIEW_AS_REAL, x)), -1, false);
}

static Value *rows_in_order(Builder *b, Value *x, Value *order) {
    return CALL(b, OP_GATHER, x, -2, expand(b, order, with_size(order->shape, -1, size_at(x, -1))));
}

static void eliminate_column(Builder *b, Value *step, Value **state, const void *data) {
    const LuPanel *panel = data;
    Value *x = state[MATRIX], *k = add(b, panel->first, step);
    Value *rows = row_numbers(b, x), *columns = column_numbers(b, x);
    Value *open = ge(b, rows, k);
    open = both(b, open, either(b, eq(b, rows, k), lt(b, rows, panel->rows)));
    Value *weights = pivot_weight(b, columns_at(b, x, step));
    /* An empty matrix takes no step, but argmax would refuse it. */
    const Size spare = size_of(size_range(size_at(x, -2)).min == 0);
    weights = pad_dim(b, where(b, open, weights, -1), -2, size_of(0), spare, -1);
    Value *best = CALL(b, OP_ARGMAX, weights, -2, true);
    Value *top = rows_in_order(b, x, best), *moves = eq(b, rows, best);
    x = where(b, moves, rows_at(b, x, k), x);

    Value *pivot = columns_at(b, top, step);
    pivot = where(b, eq(b, pivot, 0), 1, pivot);
    Value *shares = divide(b, columns_at(b, x, step), pivot);
    Value *reduced = around(b, columns, step, x, shares, sub(b, x, mul(b, shares, top)));
    state[MATRIX] = around(b, rows, k, x, top, reduced);

    Value *order = state[ORDER], *swapped = where(b, moves, rows_at(b, order, k), order);
    state[ORDER] = where(b, eq(b, rows, k), rows_in_order(b, order, best), swapped);
    Value *is_step = eq(b, column_numbers(b, state[SWAPS]), k);
    state[SWAPS] = where(b, is_step, squeeze(b, best, -1), state[SWAPS]);
}

static Value *plain_order(Builder *b, Value *x) {
    return expand(b, row_numbers(b, x), with_size(x->shape, -1, size_of(1)));
}

static void eliminate_panel(Builder *b, Value *step, Value **state, const void *rows) {
    const PanelPlace at = panel_at(b, step);
    Value *x = state[MATRIX], *inner[LU_STATE] = {columns_at(b, x, at.positions)};
    inner[ORDER] = plain_order(b, x);
    inner[SWAPS] = state[SWAPS];
    loop_times(b, size_of(PANEL_WIDTH), inner, LU_STATE, eliminate_column,
               &(LuPanel){at.first, *(const Size *)rows});
    state[ORDER] = rows_in_order(b, state[ORDER], inner[ORDER]);
    state[SWAPS] = inner[SWAPS];

    Value *panel = inner[MATRIX], *later = ge(b, column_numbers(b, x), at.end);
    Value *top = rows_in_order(b, x, rows_at(b, inner[ORDER], at.positions));
    Value *solved = substitute_rows(b, (LowerTriangle){rows_at(b, panel, at.positions), true}, top);
    Value *trailing = both(b, later, ge(b, row_numbers(b, x), at.end));
    Value *update = where(b, trailing, matmul(b, panel, solved), 0);
    x = sub(b, rows_in_order(b, x, inner[ORDER]), update);
    x = CALL(b, OP_INDEX_COPY, x, -2, at.positions, where(b, later, solved, top));
    state[MATRIX] = CALL(b, OP_INDEX_COPY, x, -1, at.positions, panel);
}

static Value *stored_positions(Builder *b, Value *x) {
    const DType bits = dtype_real(x->dtype) == PF_FLOAT64 ? PF_INT64 : PF_INT32;
    return cast(b, CALL(b, OP_VIEW_DTYPE, real_part(b, x), bits), PF_INT64);
}

static LuFactors lu_by_routine(Builder *b, Value *x) {
    const Size rows = size_at(x, -2), columns = size_at(x, -1);
    require(b, size_le(rows, size_of(INT32_MAX)), "the matrix has too many rows for int32 pivots");
    x = run_routine(b, ROUTINE_LU, transpose(b, x, -1, -2), NULL, size_plus(columns, 2),
                    padded_for_routine(rows));
    x = transpose(b, narrow(b, x, -1, size_of(0), rows), -1, -2);
    Value *swaps = narrow(b, pick(b, x, -1, -1), -1, size_of(0), size_min(rows, columns));
    Value *order = stored_positions(b, narrow(b, x, -1, columns, size_of(1)));
    return (LuFactors){narrow(b, x, -1, size_of(0), columns), order, stored_positions(b, swaps)};
}

static LuFactors lu_by_halves(Builder *b, Value *x, int64_t cut) {
    const CutParts columns = cut_at(b, x, -1, cut);
    const LuFactors first = factorise_lu(b, columns.first);
    const CutParts left = cut_at(b, first.lu, -2, cut), order = cut_at(b, first.order, -2, cut);
    const CutParts right = cut_at(b, rows_in_order(b, columns.second, first.order), -2, cut);
    Value *upper = solve_triangle(b, left.first, right.first, false, true);
    const LuFactors second = factorise_lu(b, sub(b, right.second, matmul(b, left.second, upper)));
    Value *top = cat(b, -1, left.first, upper);
    Value *bottom = cat(b, -1, rows_in_order(b, left.second, second.order), second.lu);
    Value *later_order = rows_in_order(b, order.second, second.order);
    Value *swaps = cat(b, -1, first.swaps, add(b, second.swaps, size_of(cut)));
    Value *lu = cat(b, -2, top, bottom);
    return (LuFactors){lu, cat(b, -2, order.first, later_order), swaps};
}

LuFactors factorise_lu(Builder *b, Value *x) {
    const int64_t cut = halving_point(b, x, x);
    if (cut) {
        return lu_by_halves(b, x, cut);
    }
    if (has_routine_for(b, x)) {
        return lu_by_routine(b, x);
    }
    const Size rows = size_at(x, -2), columns = size_at(x, -1), steps = size_min(rows, columns);
    const bool small = fits_one_panel(steps);
    Value *state[LU_STATE] = {small ? x : pad_both(b, x)};
    state[ORDER] = plain_order(b, state[MATRIX]);
    state[SWAPS] = full(b, with_last_dims(x, 2, SHAPE(steps)), 0, PF_INT64);
    if (small) {
        loop_times(b, steps, state, LU_STATE, eliminate_column,
                   &(LuPanel){as_tensor(b, 0, PF_INT64), rows});
    } else {
        loop_times(b, panel_count(steps), state, LU_STATE, eliminate_panel, &rows);
    }
    Value *lu = leading_block(b, state[MATRIX], rows, columns);
    return (LuFactors){lu, narrow(b, state[ORDER], -2, size_of(0), rows), state[SWAPS]};
}

/* Cholesky */

/* `first` is the row and column at which the panel starts. */
static void cholesky_column(Builder *b, Value *step, Value **x, const void *first) {
    Value *column = columns_at(b, *x, step), *columns = column_numbers(b, *x);
    Value *pivot = real_part(b, rows_at(b, column, add(b, step, (const Value *)first)));
    column = divide(b, column, CALL(b, OP_SQRT, pivot));
    Value *top = adjoint_if(b, true, rows_at(b, column, add(b, columns, (const Value *)first)));
    *x = around(b, columns, step, *x, column, sub(b, *x, mul(b, column, top)));
}

static void cholesky_panel(Builder *b, Value *step, Value **x, const void *data) {
    (void)data;
    const PanelPlace at = panel_at(b, step);
    Value *panel = columns_at(b, *x, at.positions);
    loop_times(b, size_of(PANEL_WIDTH), &panel, 1, cholesky_column, at.first);
    Value *rest = sub(b, *x, matmul(b, panel, adjoint_if(b, true, panel)));
    rest = where(b, ge(b, column_numbers(b, *x), at.end), rest, *x);
    *x = CALL(b, OP_INDEX_COPY, rest, -1, at.positions, panel);
}

/* What it leaves above the diagonal does not count. */
static Value *cholesky_by_halves(Builder *b, Value *x, int64_t cut) {
    const CutParts columns = cut_at(b, x, -1, cut);
    const CutParts left = cut_at(b, columns.first, -2, cut);
    const CutParts right = cut_at(b, columns.second, -2, cut);
    Value *first = factorise_cholesky(b, left.first);
    Value *beside = solve_triangle(b, first, adjoint_if(b, true, left.second), false, false);
    Value *below = adjoint_if(b, true, beside);
    Value *second = factorise_cholesky(b, sub(b, right.second, matmul(b, below, beside)));
    Value *top = cat(b, -1, first, right.first);
    return cat(b, -2, top, cat(b, -1, below, second));
}

Value *factorise_cholesky(Builder *b, Value *x) {
    const Size n = size_at(x, -1);
    const int64_t cut = halving_point(b, x, x);
    if (cut) {
        x = cholesky_by_halves(b, x, cut);
    } else if (has_routine_for(b, x)) {
        x = run_routine(b, ROUTINE_CHOLESKY, transpose(b, x, -1, -2), NULL, n,
                        padded_for_routine(n));
        x = transpose(b, x, -1, -2);
    } else if (fits_one_panel(n)) {
        loop_times(b, n, &x, 1, cholesky_column, as_tensor(b, 0, PF_INT64));
    } else {
        x = pad_both(b, x);
        loop_times(b, panel_count(n), &x, 1, cholesky_panel, NULL);
    }
    return CALL(b, OP_TRIL, leading_block(b, x, n, n));
}
