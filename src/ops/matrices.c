#include "ops/matrices.h"

Value *checked_matrices(Value *x) {
    check_rank(x, "a matrix", 2, MAX_RANK);
    const DType real = dtype_real(x->dtype);
    CHECK(real == PF_FLOAT32 || real == PF_FLOAT64,
          "a matrix must be float32, float64 or complex, not %s", dtype_name(x->dtype));
    return x;
}

Value *square_matrices(Builder *b, Value *x) {
    checked_matrices(x);
    require_equal(b, size_at(x, -1), size_at(x, -2), "the numbers of rows and columns");
    return x;
}

Value *rows_at(Builder *b, Value *x, Value *at) {
    return CALL(b, OP_INDEX_SELECT, x, -2, at);
}

Value *columns_at(Builder *b, Value *x, Value *at) {
    return CALL(b, OP_INDEX_SELECT, x, -1, at);
}

Value *row_numbers(Builder *b, const Value *x) {
    return iota_along(b, size_at(x, -2), 0, 2);
}

Value *column_numbers(Builder *b, const Value *x) {
    return iota(b, size_at(x, -1));
}

Value *leading_block(Builder *b, Value *x, Size rows, Size columns) {
    return narrow(b, narrow(b, x, -2, size_of(0), rows), -1, size_of(0), columns);
}

Value *diagonal_of(Builder *b, Value *x) {
    return CALL(b, OP_DIAGONAL, x, 0, -2, -1);
}

Value *adjoint_if(Builder *b, bool condition, Value *x) {
    return condition ? conjugate(b, transpose(b, x, -1, -2)) : x;
}

Value *identity_like(Builder *b, const Value *like, Size rows, Size columns) {
    Value *ones = eq(b, iota_along(b, rows, 0, 2), iota(b, columns));
    return expand(b, cast(b, ones, like->dtype), with_last_dims(like, 2, SHAPE(rows, columns)));
}

Value *with_batch_of(Builder *b, Value *x, const Value *other) {
    const Shape batch = with_last_dims(other, 2, SHAPE(1, 1));
    return expand(b, x, broadcast_shapes(b, &batch, &x->shape));
}
