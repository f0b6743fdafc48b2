#include "base/shape.h"

void shape_insert(Shape *shape, int dim, Size size) {
    if (shape->rank == MAX_RANK) {
        fail(PF_UNSUPPORTED, "a tensor would have more than %d dimensions", MAX_RANK);
    }
    ENSURE(dim >= 0 && dim <= shape->rank);
    for (int d = shape->rank++; d > dim; d--) {
        shape->dims[d] = shape->dims[d - 1];
    }
    shape->dims[dim] = size;
}

void shape_push(Shape *shape, Size size) {
    shape_insert(shape, shape->rank, size);
}

void shape_remove(Shape *shape, int dim) {
    ENSURE(dim >= 0 && dim < shape->rank);
    shape->rank--;
    for (int d = dim; d < shape->rank; d++) {
        shape->dims[d] = shape->dims[d + 1];
    }
}

Shape shape_of_tensor(const Tensor *tensor) {
    Shape shape = {.rank = tensor->rank};
    for (int d = 0; d < shape.rank; d++) {
        shape.dims[d] = size_of(tensor->sizes[d]);
    }
    return shape;
}

Size shape_product(const Shape *shape, int first, int end) {
    Size product = size_of(1);
    for (int d = first; d < end; d++) {
        product = size_mul(product, shape->dims[d]);
    }
    return product;
}

Size shape_count(const Shape *shape) {
    return shape_product(shape, 0, shape->rank);
}

void shape_check_count(const Shape *shape) {
    int64_t count = 1;
    for (int d = 0; d < shape->rank; d++) {
        const Size dim = shape->dims[d];
        if (size_is_constant(dim) && dim.constant &&
            (__builtin_mul_overflow(count, dim.constant, &count) || count > MAX_ELEMENTS ||
             count < 0)) {
            fail(PF_BAD_INPUT, "a tensor's size is negative or beyond the limit of 2^56 elements");
        }
    }
}

Shape shape_strides(const Shape *shape) {
    Shape strides = {.rank = shape->rank};
    for (int d = shape->rank - 1; d >= 0; d--) {
        strides.dims[d] =
            d + 1 < shape->rank ? size_mul(strides.dims[d + 1], shape->dims[d + 1]) : size_of(1);
    }
    return strides;
}

bool shape_same(const Shape *a, const Shape *b) {
    bool same = a->rank == b->rank;
    for (int d = 0; same && d < a->rank; d++) {
        same = size_same(a->dims[d], b->dims[d]);
    }
    return same;
}

bool shape_is_constant(const Shape *shape) {
    bool constant = true;
    for (int d = 0; constant && d < shape->rank; d++) {
        constant = size_is_constant(shape->dims[d]);
    }
    return constant;
}

void shape_print(Text *text, const Shape *shape) {
    text_printf(text, "[");
    for (int d = 0; d < shape->rank; d++) {
        text_printf(text, "%s", d ? ", " : "");
        size_print(text, shape->dims[d]);
    }
    text_printf(text, "]");
}

const char *shape_string(Arena *arena, const Shape *shape) {
    Text text = {.arena = arena};
    shape_print(&text, shape);
    return text_string(&text);
}
