/* Skips the rows of products that a slice would throw away, as when a classifier keeps one token.
 *
 * A walk backwards finds the part of each value that its users need. A walk forwards then builds
 * the products again for those parts, and with them the nodes on the way to the slice. */
#include "ops/helpers.h"
#include "passes/query.h"
#include "passes/slices.h"

/* Dimension `dim` is read as outer x extent x inner, and `length` of the middle one are kept. */
typedef struct KeptRows {
    int dim;
    Size outer, extent, inner;
    Size start, length;
} KeptRows;

enum { ALL = -1 };

static const KeptRows everything = {.dim = ALL};

typedef struct Demand {
    const KeptRows *window; /* NULL for all of it */
    Value *narrowed;
} Demand;

static Demand *demand_on(SideTable *demands, const Value *value) {
    return side_record(demands, value->id);
}

static bool windows_same(const KeptRows *a, const KeptRows *b) {
    return a->dim == b->dim && size_same(a->outer, b->outer) && size_same(a->extent, b->extent) &&
           size_same(a->start, b->start) && size_same(a->length, b->length);
}

static Shape narrowed_shape(const Value *value, const KeptRows *w) {
    return with_size(value->shape, w->dim, size_mul(size_mul(w->outer, w->length), w->inner));
}

/* Each of the next four gives the operand's window for the result's, or false if there is none. */

static bool through_broadcast(const Value *result, const Value *operand, KeptRows *w) {
    const int dim = w->dim - rank_of(result) + rank_of(operand);
    if (dim < 0 || size_is(size_at(operand, dim), 1)) {
        *w = everything;
        return true;
    }
    const bool agrees = size_same(size_at(operand, dim), size_at(result, w->dim));
    w->dim = dim;
    return agrees;
}

static bool through_view(const Value *result, const Value *operand, KeptRows *w) {
    if (size_is(count_of(result), 0)) {
        return false;
    }
    const Size before = size_mul(shape_product(&result->shape, 0, w->dim), w->outer);
    const Size after =
        size_mul(shape_product(&result->shape, w->dim + 1, rank_of(result)), w->inner);
    for (w->dim = 0; w->dim < rank_of(operand); w->dim++) {
        const Size leading = shape_product(&operand->shape, 0, w->dim);
        const Size trailing = shape_product(&operand->shape, w->dim + 1, rank_of(operand));
        w->outer = size_div(before, leading);
        w->inner = size_div(after, trailing);
        if (size_same(size_mul(w->outer, leading), before) &&
            size_same(size_mul(w->inner, trailing), after) &&
            size_same(size_mul(size_mul(w->outer, w->extent), w->inner),
                      size_at(operand, w->dim))) {
            return true;
        }
    }
    return false;
}

static bool through_reduction(const Node *node, KeptRows *w) {
    const unsigned reduced = get_dim_set(node, "dim", rank_of(get_self(node)));
    if (!get_bool(node, "keepdim")) {
        for (int d = 0; d <= w->dim; d++) {
            w->dim += (reduced & DIM(d)) != 0;
        }
    }
    return !(reduced & DIM(w->dim));
}

static bool through_attention(const Node *node, const Arg *operand, KeptRows *w) {
    const Value *result = node->results.items[0];
    if (w->dim != rank_of(result) - 2 || get_bool(node, "is_causal")) {
        return false;
    }
    if (operand == get_arg(node, "key") || operand == get_arg(node, "value")) {
        *w = everything;
        return true;
    }
    return through_broadcast(result, operand->value, w);
}

static bool through_node(const Node *node, const Arg *operand, KeptRows *w) {
    const Value *result = node->results.items[0];
    switch (node->op->id) {
    case OP_VIEW: return through_view(result, operand->value, w);
    case OP_PERMUTE:
        w->dim = dim_of(get_ints(node, "dims").items[w->dim], rank_of(result));
        return true;
    case OP_SUM:
    case OP_AMAX:
    case OP_AMIN: return through_reduction(node, w);
    case OP_BMM:
        if (w->dim == 1 && operand == get_arg(node, "mat2")) {
            *w = everything;
        }
        return w->dim < 2;
    case OP_ATTENTION: return through_attention(node, operand, w);
    case OP_EXPAND:
    case OP_CLONE:
    case OP_TO_COPY: return through_broadcast(result, operand->value, w);
    default: return node->op->flags & POINTWISE && through_broadcast(result, operand->value, w);
    }
}

/* The window of the node's result that it can compute alone, or NULL. */
static const KeptRows *own_window(SideTable *demands, const Node *node) {
    const KeptRows *window =
        node->results.count == 1 ? demand_on(demands, node->results.items[0])->window : NULL;
    if (!window || node_has_effect(node)) {
        return NULL;
    }
    for (const Arg *arg = node->args; arg < node->args + node->arg_count; arg++) {
        KeptRows passed = *window;
        if (arg->kind == ARG_LIST || (arg_is_tensor(arg) && !through_node(node, arg, &passed))) {
            return NULL;
        }
    }
    return window;
}

/* What a slice takes, if that is half or less: dropping a few rows would only spoil round sizes. */
static KeptRows taken_by_slice(Cutter *c, const Node *node) {
    const Slice cut = node->op->id == OP_SLICE ? slice_of(c, node->results.items[0]) : (Slice){0};
    if (!cut.value) {
        return everything;
    }
    const Size extent = size_at(cut.base, cut.dim);
    const Range length = size_range(cut.length);
    return length.min > 0 && length.max <= size_range(extent).max / 2
               ? (KeptRows){cut.dim, size_of(1), extent, size_of(1), cut.start, cut.length}
               : everything;
}

static KeptRows needed_by(Cutter *c, SideTable *demands, const Arg *use) {
    if (!use->user) {
        return everything;
    }
    const KeptRows *own = own_window(demands, use->user);
    if (!own) {
        return taken_by_slice(c, use->user);
    }
    KeptRows window = *own;
    through_node(use->user, use, &window);
    return window;
}

static void find_demand(Cutter *c, SideTable *demands, const Value *value) {
    const KeptRows window = needed_by(c, demands, value->uses);
    for (const Arg *use = value->uses->next_use; use && window.dim != ALL; use = use->next_use) {
        const KeptRows other = needed_by(c, demands, use);
        if (!windows_same(&window, &other)) {
            return;
        }
    }
    if (window.dim != ALL) {
        demand_on(demands, value)->window = arena_copy(c->run->arena, &window, 1, sizeof window);
    }
}

static Value *build_window(Builder *b, Value *x, const KeptRows *w) {
    const Size end = size_add(w->start, w->length);
    if (size_is(w->outer, 1)) {
        return slice(b, x, w->dim, size_mul(w->start, w->inner), size_mul(end, w->inner));
    }
    const Shape parts = SHAPE(size_mul(shape_product(&x->shape, 0, w->dim), w->outer), w->extent,
                              size_mul(w->inner, shape_product(&x->shape, w->dim + 1, rank_of(x))));
    return reshape(b, slice(b, reshape(b, x, parts), 1, w->start, end), narrowed_shape(x, w));
}

/* Other nodes are fused into what reads them, and so are computed only there in any case. */
static bool gains(SideTable *demands, const Node *node) {
    bool follows_product = false;
    for (const Arg *arg = node->args; arg < node->args + node->arg_count; arg++) {
        follows_product |= arg_is_tensor(arg) && demand_on(demands, arg->value)->narrowed;
    }
    return follows_product || node->op->id == OP_BMM || node->op->id == OP_ATTENTION;
}

static Value *build_narrowed(PassRun *run, SideTable *demands, Node *node, const KeptRows *own) {
    Builder b = builder_before(node);
    const Shape shape = narrowed_shape(node->results.items[0], own);
    Arg *args = node_args_copy(run->arena, node);
    for (int i = 0; i < node->arg_count; i++) {
        KeptRows window = *own;
        if (arg_is_tensor(&args[i]) && through_node(node, &node->args[i], &window) &&
            window.dim != ALL) {
            Value *narrowed = demand_on(demands, args[i].value)->narrowed;
            args[i] = arg_value(narrowed ? narrowed : build_window(&b, args[i].value, &window));
        }
    }
    if (node->op->id == OP_VIEW || node->op->id == OP_EXPAND) {
        *copied_arg(args, node, "size") = arg_shape(&shape);
    }
    return build_node(&b, node->op, args, node->arg_count)->results.items[0];
}

void skip_unused_rows(PassRun *run, Graph *graph) {
    Cutter c = cutter_new(run, graph);
    SideTable demands = SIDE_TABLE(run->arena, Demand);
    for (const Node *node = graph->last; node; node = node->previous) {
        if (node->results.count == 1 && node->results.items[0]->uses) {
            find_demand(&c, &demands, node->results.items[0]);
        }
    }
    EACH_NODE(node, graph) {
        const KeptRows *own = own_window(&demands, node);
        if (own && gains(&demands, node)) {
            demand_on(&demands, node->results.items[0])->narrowed =
                build_narrowed(run, &demands, node, own);
        } else if (node->op->id == OP_SLICE && demand_on(&demands, get_self(node))->narrowed) {
            node_replace_first(node, demand_on(&demands, get_self(node))->narrowed);
            count_rewrite(run, "hoisted-slice");
        }
    }
}
