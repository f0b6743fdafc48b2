#include "ops/routines.h"

#include "ops/windows.h"

bool has_routine_for(const Builder *b, const Value *x) {
    return b->graph->program->has_routines && (x->dtype == PF_FLOAT32 || x->dtype == PF_FLOAT64) &&
           !size_is(count_of(x), 0);
}

Size padded_for_routine(Size columns) {
    return size_times(size_ceil_div(columns, size_of(ROUTINE_ALIGNMENT)), ROUTINE_ALIGNMENT);
}

Value *run_routine(Builder *b, RoutineKind kind, Value *x, Value *other, Size rows, Size columns) {
    /* Rows that lie a power of two apart would compete for a few sets of the cache. */
    if (kind < ROUTINE_FFT) {
        const Size collides =
            size_eq(size_mod(columns, size_of(4L * ROUTINE_ALIGNMENT)), size_of(0));
        columns = size_add(columns, size_times(collides, ROUTINE_ALIGNMENT));
    }
    return CALL(b, OP_ROUTINE, x, other ? arg_value(other) : NONE, (int)kind, INTS(rows, columns));
}

Value *infer_routine(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    CHECK(b->graph->program->has_routines, "this operator is internal to the compiler");
    const Shape shape = with_last_dims(x, 2, get_per_dim(node, "size", 2));
    return typed(b, x->dtype, &shape);
}
