/* Other forms of nonzero. */
#include "ops/helpers.h"

Value *expand_nonzero_by_dim(Builder *b, const Node *node) {
    Value *positions = CALL(b, OP_NONZERO, to_rank(b, get_self(node), 1));
    return give_all(b, BUILD(b, OP_UNBIND, positions, 1));
}

/* Each element that is found goes to its place in the list, and all others to a spare place. */
Value *expand_nonzero_static(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Size size = get_size(node, "size");
    const Arg *filler = get_arg(node, "fill_value");
    if (!rank_of(x) || size_is(count_of(x), 0)) {
        return full(b, SHAPE(size, rank_of(x)), filler, PF_INT64);
    }
    Value *found = cast(b, flatten(b, x, 0, -1), PF_BOOL);
    Value *places =
        minimum(b, where(b, found, sub(b, CALL(b, OP_CUMSUM, found, 0), 1), size), size);
    Value *list = full(b, SHAPE(size_plus(size, 1)), -1, PF_INT64);
    list =
        narrow(b, CALL(b, OP_SCATTER, list, 0, places, iota(b, count_of(x))), 0, size_of(0), size);
    Shape strides = shape_strides(&x->shape);
    Value *coordinates[MAX_RANK];
    for (int d = 0; d < rank_of(x); d++) {
        Value *steps = floor_divide(b, list, size_max(strides.dims[d], size_of(1)));
        steps = modulo(b, steps, size_max(size_at(x, d), size_of(1)));
        coordinates[d] = where(b, lt(b, list, 0), filler, steps);
    }
    return stack_all(b, coordinates, rank_of(x), 1);
}
