/* What the dense factorisations share. Matrices are the last two dimensions, and may be complex. */
#ifndef OPS_MATRICES_H
#define OPS_MATRICES_H

#include "ir/loop.h"
#include "ops/complex.h"
#include "ops/indexing.h"
#include "ops/windows.h"

/* These two check their argument, and return it. */
Value *checked_matrices(Value *x);
Value *square_matrices(Builder *b, Value *x);

/* `at` is one position or a vector of them, in a tensor. The rank stays. */
Value *rows_at(Builder *b, Value *x, Value *at);
Value *columns_at(Builder *b, Value *x, Value *at);
/* Each element's row or column, in a form that broadcasts to x. */
Value *row_numbers(Builder *b, const Value *x);
Value *column_numbers(Builder *b, const Value *x);
Value *leading_block(Builder *b, Value *x, Size rows, Size columns);
Value *diagonal_of(Builder *b, Value *x);
Value *adjoint_if(Builder *b, bool condition, Value *x);
/* With the batch dimensions of `like`. */
Value *identity_like(Builder *b, const Value *like, Size rows, Size columns);
/* Gives x the batch dimensions that it and `other` have together. */
Value *with_batch_of(Builder *b, Value *x, const Value *other);

/* L and U in one matrix, for the rows in `order`. `swaps` has the row that each step took. */
typedef struct LuFactors {
    Value *lu, *order, *swaps;
} LuFactors;

LuFactors factorise_lu(Builder *b, Value *x);
/* Reads only the lower triangle. From a step that fails on, the diagonal is not above 0. */
Value *factorise_cholesky(Builder *b, Value *x);
/* Solves for the right-hand sides x, reading only one triangle. */
Value *solve_triangle(Builder *b, Value *triangle, Value *x, bool upper, bool unit_diagonal);

#endif
