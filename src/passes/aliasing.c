#include "passes/aliasing.h"

#include "passes/query.h"

static bool same_as_traced(const Shape *a, const Shape *b) {
    const Shape first = shape_as_traced(*a, NULL), second = shape_as_traced(*b, NULL);
    return shape_same(&first, &second);
}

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
           !same_as_traced(&self->layout->strides, &result->layout->strides);
}

static bool always_copies(const Node *node) {
    const Value *self = get_self(node), *result = node->results.items[0];
    const bool sums =
        node->op->id == OP_SUM_TO_SIZE && !same_as_traced(&self->shape, &result->shape);
    return result->dtype != self->dtype || sums || node_drops_out(node) || converts_format(node) ||
           (has_arg(node, "copy") && get_bool(node, "copy"));
}

static bool strides_force_copy(const Node *node, const Symbol *unit) {
    const Value *self = get_self(node), *result = node->results.items[0];
    if (!self->layout) {
        return false;
    }
    const Shape from = shape_as_traced(self->shape, unit),
                to = shape_as_traced(result->shape, unit);
    const Shape strides = shape_as_traced(self->layout->strides, unit);
    if (same_as_traced(&self->shape, &result->shape)) {
        const Shape wanted =
            result->layout ? shape_as_traced(result->layout->strides, unit) : strides;
        return !strides_same(&from, &strides, &wanted);
    }
    /* ravel is the one reshape whose result is always contiguous. */
    const Shape dense = shape_strides(&from);
    return node->op->id == OP_RAVEL ? !strides_same(&from, &strides, &dense)
                                    : !can_view(&from, &strides, &to);
}

bool node_conjugates_lazily(const Node *node) {
    return node->op->id == OP_CONJ_VIEW && node_takes_complex(node);
}

/* Whether eager marks the tensor as conjugated, or a conjugate's imaginary part as negated. */
static bool has_pending_sign(const Value *x) {
    bool pending = false;
    for (; x->node && (x->node->in_place || x->node->op->flags & (VIEW | MAYBE_VIEW));
         x = get_self(x->node)) {
        const OpId id = x->node->op->id;
        if (id == OP_REAL || id == OP_RESOLVE_CONJ || id == OP_CONJ_PHYSICAL) {
            break;
        }
        pending ^=
            node_takes_complex(x->node) && (id == OP_CONJ || id == OP_CONJ_VIEW || id == OP_MH ||
                                            id == OP_MATRIX_H || id == OP_ADJOINT);
    }
    return pending;
}

/* These operators are views, unless they have a conjugation or negation to carry out. */
static bool applies_sign(const Node *node) {
    switch (node->op->id) {
    case OP_CONJ_PHYSICAL: return node_takes_complex(node);
    case OP_RESOLVE_CONJ: return node_takes_complex(node) && has_pending_sign(get_self(node));
    case OP_RESOLVE_NEG: return !node_takes_complex(node) && has_pending_sign(get_self(node));
    default: return false;
    }
}

static bool is_view(const Node *node) {
    return node->op->flags & VIEW && !applies_sign(node);
}

bool node_writes(const Node *node) {
    return node->in_place && !is_view(node) &&
           (!(node->op->flags & MAYBE_VIEW) || node_drops_out(node));
}

bool node_aliases(Aliasing *aliasing, const Node *node) {
    return node->in_place || is_view(node) ||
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
            *(bool *)side_record(&aliasing.copies, node->id) =
                always_copies(node) || strides_force_copy(node, NULL);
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

/* What happens to one storage later in the graph. Times count back from its end; 0 is never. */
typedef struct Future {
    int next_write, last_read;
} Future;

typedef struct Hindsight {
    Aliasing *aliasing;
    SideTable futures;
    int time;
} Hindsight;

static Future *future_of(Hindsight *h, Value *value) {
    return side_record(&h->futures, storage_root(h->aliasing, value)->id);
}

static void note_read(void *data, Arg *operand) {
    Hindsight *h = data;
    Future *future = future_of(h, operand->value);
    future->last_read = future->last_read ? future->last_read : h->time;
}

static bool sees_write(const Future *reader, const Future *writer) {
    return reader->last_read && reader->last_read < writer->next_write;
}

static bool reads_elements(const Node *node) {
    return node->fresh_sizes.count ||
           (node->results.count && node->results.items[0]->kind < VALUE_INT);
}

/* The check is a node, so that an archive which is written from the graph has it too. */
static bool require_copy(void *data, const Symbol *symbol) {
    Node *node = data;
    Arena *arena = node->graph->arena;
    const Size is_unit = size_eq(size_of_atom(symbol), size_of(1));
    if (!size_is(is_unit, 0) && !strides_force_copy(node, symbol)) {
        Builder b = builder_before(node);
        BUILD(&b, OP_ASSERT_SCALAR, arg_condition(size_not(is_unit)),
              string_printf(arena,
                            "%s copies, but is a view if %s is 1, which changes what a later write "
                            "does; call .clone() on its result",
                            node->op->name, symbol->name));
    }
    return false;
}

void require_steady_aliasing(Aliasing *aliasing, Graph *graph) {
    Hindsight h = {aliasing, SIDE_TABLE(aliasing->roots.arena, Future), 1};
    EACH(output, graph->outputs) {
        if (output->arg->kind == ARG_VALUE) {
            note_read(&h, output->arg);
        }
    }
    for (Node *node = graph->last; node; node = node->previous) {
        h.time++;
        if (node->op->flags & MAYBE_VIEW && !node_aliases(aliasing, node) && !always_copies(node)) {
            Value *self = get_self(node);
            const Future *source = future_of(&h, self),
                         *copy = future_of(&h, node->results.items[0]);
            const bool matters = sees_write(source, copy) || sees_write(copy, source);
            for (int d = 0; matters && d < self->shape.rank; d++) {
                size_any_symbol(self->shape.dims[d], require_copy, node);
            }
        }
        if (reads_elements(node)) {
            node_each_operand(node, note_read, &h);
        }
        if (node->in_place) {
            future_of(&h, get_self(node))->next_write = h.time;
        }
    }
}
