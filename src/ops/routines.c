#include "ops/routines.h"

#include "ops/complex.h"
#include "ops/windows.h"

bool has_routine_for(const Builder *b, const Value *x) {
    const DType real = dtype_real(x->dtype);
    return b->graph->program->has_routines && (real == PF_FLOAT32 || real == PF_FLOAT64) &&
           !size_is(count_of(x), 0);
}

Size padded_for_routine(Size columns) {
    return size_times(size_ceil_div(columns, size_of(ROUTINE_ALIGNMENT)), ROUTINE_ALIGNMENT);
}

static Value *with_parts_as_rows(Builder *b, Value *z) {
    return flatten(b, transpose(b, CALL(b, OP_VIEW_AS_REAL, z), -1, -2), -3, -2);
}

Value *run_routine(Builder *b, RoutineKind kind, Value *x, Value *other, Size rows, Size columns) {
    /* Rows that lie a power of two apart would compete for a few sets of the cache. */
    if (kind < ROUTINE_FFT) {
        const Size collides =
            size_eq(size_mod(columns, size_of(4L * ROUTINE_ALIGNMENT)), size_of(0));
        columns = size_add(columns, size_times(collides, ROUTINE_ALIGNMENT));
    }
    if (!dtype_is_complex(x->dtype)) {
        return CALL(b, OP_ROUTINE, x, other, (int)kind, INTS(rows, columns), (bool)false);
    }
    x = with_parts_as_rows(b, x);
    other = other ? with_parts_as_rows(b, other) : NULL;
    x = CALL(b, OP_ROUTINE, x, other, (int)kind, INTS(size_times(rows, 2), columns), (bool)true);
    x = unflatten(b, x, -2, SHAPE(rows, 2));
    Value *re = pick(b, x, -2, 0);
    return from_parts(b, (ComplexParts){re, pick(b, x, -2, 1)});
}

Value *infer_routine(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    CHECK(b->graph->program->has_routines, "this operator is internal to the compiler");
    const Shape shape = with_last_dims(x, 2, get_per_dim(node, "size", 2));
    return typed(b, x->dtype, &shape);
}
