#include "passes/aliasing.h"

#include "passes/query.h"

/* Unlike `contiguous`, `to` heeds the strides of dimensions of size 1. It also never takes a
 * tensor with one element per batch entry for channels-last. */
static bool converts_format(const Node *node) {
    if (!has_param(node, "copy") || !has_arg(node, "memory_format")) {
        return false;
    }
    const Value *self = get_self(node), *result = node->results.items[0];
    const Size format = get_arg(node, "memory_format")->size;
    if ((size_is(format, FORMAT_CHANNELS_LAST) || size_is(format, FORMAT_CHANNELS_LAST_3D)) &&
        size_is(shape_product(&self->shape, 1, self->shape.rank), 1)) {
        return true;
    }
    return self->layout && result->layout &&
           !shape_same(&self->layout->strides, &result->layout->strides);
}

static bool eager_copies(const Node *node) {
    const Value *self = get_self(node), *result = node->results.items[0];
    if (result->dtype != self->dtype || node_drops_out(node) || converts_format(node) ||
        (has_arg(node, "copy") && get_bool(node, "copy"))) {
        return true;
    }
    if (!self->layout) {
        return false;
    }
    if (shape_same(&self->shape, &result->shape)) {
        return result->layout &&
               !strides_same(&self->shape, &self->layout->strides, &result->layout->strides);
    }
    /* ravel is the one reshape whose result is always contiguous. */
    const Shape dense = shape_strides(&self->shape);
    return node->op->id == OP_RAVEL
               ? !strides_same(&self->shape, &self->layout->strides, &dense)
               : !can_view(&self->shape, &self->layout->strides, &result->shape);
}

bool node_writes(const Node *node) {
    return node->in_place && !(node->op->flags & VIEW) &&
           (!(node->op->flags & MAYBE_VIEW) || node_drops_out(node));
}

bool node_aliases(Aliasing *aliasing, const Node *node) {
    return node->in_place || node->op->flags & VIEW ||
           (node->op->flags & MAYBE_VIEW && !*(bool *)side_record(&aliasing->copies, node->id));
}

Value *storage_root(Aliasing *aliasing, Value *value) {
    Value *root = *(Value **)side_record(&aliasing->roots, value->id);
    return root ? root : value;
}

Aliasing find_aliasing(Arena *arena, const Graph *graph) {
    Aliasing aliasing = {SIDE_TABLE(arena, Value *), SIDE_TABLE(arena, bool)};
    EACH_NODE(node, graph) {
        if (node->op->flags & MAYBE_VIEW) {
            *(bool *)side_record(&aliasing.copies, node->id) = eager_copies(node);
        }
        if (node_aliases(&aliasing, node)) {
            Value *root = storage_root(&aliasing, get_self(node));
            EACH(result, node->results) {
                *(Value **)side_record(&aliasing.roots, (*result)->id) = root;
            }
        }
    }
    return aliasing;
}
