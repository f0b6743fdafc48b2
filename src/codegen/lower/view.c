#include "codegen/lower/view.h"

View view_new(Codegen *g, DType dtype, const Shape *shape) {
    View view = {.dtype = dtype, .shape = *shape, .index = {.rank = shape->rank}};
    Loops loops = {0};
    for (int d = 0; d < shape->rank; d++) {
        view.index.dims[d] = loops_add(g, &loops, shape->dims[d]);
    }
    return view;
}

Size flat_position(const Shape *index, const Shape *shape) {
    Size position = size_of(0);
    for (int d = 0; d < shape->rank; d++) {
        position = size_add(size_mul(position, shape->dims[d]), index->dims[d]);
    }
    return position;
}

View view_of_buffer(Codegen *g, Buffer *buffer, const Shape *shape) {
    View view = view_new(g, buffer->plan.dtype, shape);
    view.term = term_load(g->terms, buffer, flat_position(&view.index, shape));
    return view;
}

/* One buffer for each stretch of host memory, so that tied weights are stored once. */
static Buffer *weight_buffer(Codegen *g, const Tensor *stretch) {
    int64_t key[] = {(int64_t)(intptr_t)stretch->data, stretch->sizes[0], stretch->dtype};
    void **slot = map_slot(&g->weights, key, sizeof key);
    if (!*slot) {
        Buffer *buffer = buffer_new(g, BUFFER_CONSTANT, stretch->dtype, size_of(stretch->sizes[0]));
        PUSH(g->plan_arena, buffer->plan.parts, (WeightPart){.source = *stretch, .strides = {1}});
        buffer->host = &buffer->plan.parts.items[0].source;
        *slot = buffer;
    }
    return *slot;
}

View view_of_weight(Codegen *g, const Tensor *weight) {
    Shape shape = shape_of_tensor(weight);
    View view = view_new(g, weight->dtype, &shape);
    int64_t count = tensor_count(weight);
    if (count <= 1) {
        view.term =
            !count ? term_integer(g->terms, view.dtype, 0)
            : dtype_is_float(view.dtype)
                ? term_real(g->terms, view.dtype, element_real(view.dtype, weight->data))
                : term_integer(g->terms, view.dtype, element_integer(view.dtype, weight->data));
        return view;
    }
    Size address = size_of(0);
    for (int d = 0; d < shape.rank; d++) {
        address = size_add(address, size_times(view.index.dims[d], weight->strides[d]));
    }
    Range reach = size_range(address);
    int64_t length = reach.max - reach.min + 1;
    if (length > 4 * count) { /* mostly gaps */
        Tensor dense = tensor_densify(g->plan_arena, weight);
        return view_of_weight(g, &dense);
    }
    Tensor stretch = tensor_dense(weight->dtype, 1, &length,
                                  (char *)weight->data + reach.min * dtype_bytes(weight->dtype));
    stretch.mapped = weight->mapped;
    view.term = term_load(g->terms, weight_buffer(g, &stretch), size_plus(address, -reach.min));
    return view;
}

const Term *view_broadcast(const View *view, const Shape *index) {
    Substitution point = {0};
    for (int d = 0; d < view->shape.rank; d++) {
        const Symbol *variable = size_as_symbol(view->index.dims[d]);
        if (variable) {
            substitution_add(&point, variable, index->dims[d + index->rank - view->shape.rank]);
        }
    }
    return substitute(view->term, &point);
}

const Term *view_at(const View *view, const Shape *index) {
    ENSURE(index->rank == view->shape.rank);
    return view_broadcast(view, index);
}

Loops view_loops(const View *view, unsigned dims) {
    Loops loops = {0};
    for (int d = 0; d < view->shape.rank; d++) {
        if (dims >> d & 1 && !size_is_constant(view->index.dims[d])) {
            loops_push(&loops, size_as_symbol(view->index.dims[d]));
        }
    }
    return loops;
}

View view_reshape(Codegen *g, const View *view, const Shape *shape) {
    View result = view_new(g, view->dtype, shape);
    /* Dimensions that already run together in memory need no division to tell them apart. */
    Stage joined = {.loops = view_loops(view, ALL_DIMS), .value = view->term};
    join_loops(g, &joined, &joined.loops);
    Substitution point = {0};
    loops_unflatten(&joined.loops, flat_position(&result.index, shape), &point);
    result.term = substitute(joined.value, &point);
    return result;
}
