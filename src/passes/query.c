#include "passes/query.h"

/* Weights lie under a view or two. The limit keeps walks up long chains from adding up. */
enum { MAX_VIEWS_OF_INPUT = 16 };

static bool is_zero(const Arg *arg) {
    return arg->kind == ARG_FLOAT ? arg->real == 0
                                  : arg->kind != ARG_VALUE && size_is(arg->size, 0);
}

static bool is_set(const Node *node, const char *name) {
    return has_arg(node, name) && !is_zero(get_arg(node, name));
}

bool node_drops_out(const Node *node) {
    return (is_set(node, "train") && (is_set(node, "p") || is_set(node, "dropout"))) ||
           is_set(node, "dropout_p");
}

bool node_has_effect(const Node *node) {
    if (node->op->flags & MAYBE_VIEW) {
        return node_drops_out(node);
    }
    if (node->op->flags & EFFECT || node_drops_out(node)) {
        return true;
    }
    EACH_SUBGRAPH(arg, node) {
        EACH_NODE(inner, arg->graph) {
            if (node_has_effect(inner)) {
                return true;
            }
        }
    }
    return false;
}

bool node_only_reshapes(const Node *node) {
    switch (node->op->id) {
    case OP_VIEW:
    case OP_UNSAFE_VIEW:
    case OP_VIEW_AS:
    case OP_RESHAPE:
    case OP_RESHAPE_AS:
    case OP_FLATTEN:
    case OP_UNFLATTEN:
    case OP_SQUEEZE:
    case OP_SQUEEZE_ALL:
    case OP_SQUEEZE_DIMS:
    case OP_UNSQUEEZE: return true;
    default: return false;
    }
}

bool only_first_result_is_used(const Node *node) {
    for (int i = 1; i < node->results.count; i++) {
        if (node->results.items[i]->uses) {
            return false;
        }
    }
    return true;
}

bool node_is_unused(const Node *node) {
    return only_first_result_is_used(node) &&
           !(node->results.count && node->results.items[0]->uses);
}

Value *viewed_input(Value *value) {
    for (int i = 0; i < MAX_VIEWS_OF_INPUT && value->node && value->node->op->flags & VIEW; i++) {
        value = get_self(value->node);
    }
    return value->node ? NULL : value;
}

static bool value_as_traced(void *unit, const Symbol *symbol, Size *value) {
    const int64_t unremarkable = 1009 + 6 * (symbol->id % 64);
    const Size in_range = size_min(size_max(size_of(unremarkable), size_of(symbol->range.min)),
                                   size_of(symbol->range.max));
    *value = symbol == unit ? size_of(1) : symbol->has_hint ? size_of(symbol->hint) : in_range;
    return true;
}

Shape shape_as_traced(Shape shape, const Symbol *unit) {
    for (int d = 0; d < shape.rank; d++) {
        shape.dims[d] = size_map(shape.dims[d], value_as_traced, (void *)unit);
    }
    return shape;
}

static bool has_tail_of(const Shape *shape, Size count) {
    for (int d = shape->rank; d >= 0; d--) {
        if (size_same(shape_product(shape, d, shape->rank), count)) {
            return true;
        }
    }
    return false;
}

/* Wherever two dimensions do not follow one another in memory, `to` must have a boundary too. */
bool can_view(const Shape *from, const Shape *strides, const Shape *to) {
    if (size_is(shape_count(from), 0)) {
        return true;
    }
    int inner = -1;
    for (int d = from->rank - 1; d >= 0; d--) {
        if (size_is(from->dims[d], 1)) {
            continue;
        }
        const bool joined =
            inner < 0 || (strides && size_same(strides->dims[d],
                                               size_mul(strides->dims[inner], from->dims[inner])));
        if (!joined && !has_tail_of(to, shape_product(from, inner, from->rank))) {
            return false;
        }
        inner = d;
    }
    return true;
}

bool strides_same(const Shape *shape, const Shape *a, const Shape *b) {
    bool same = a->rank == shape->rank && b->rank == shape->rank;
    for (int d = 0; same && d < shape->rank; d++) {
        same = size_is(shape->dims[d], 1) || size_same(a->dims[d], b->dims[d]);
    }
    return same || size_is(shape_count(shape), 0);
}

Arg *node_args_copy(Arena *arena, const Node *node) {
    return arena_copy(arena, node->args, (size_t)node->arg_count, sizeof(Arg));
}

Arg *copied_arg(Arg *args, const Node *node, const char *name) {
    return &args[get_arg(node, name) - node->args];
}
