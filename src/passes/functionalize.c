/* Turns writes into new values.
 *
 * A write to a view gives new contents to each tensor on the way up to the root of its storage,
 * and makes all other views of that root stale. A stale view is made again when it is next read.
 * Views that a write is yet to pass through are first expanded to primitive ones, so that only
 * those need an inverse. */
#include "ops/helpers.h"
#include "passes/aliasing.h"
#include "passes/query.h"

typedef struct AliasState {
    Value *parent, *root; /* NULL unless it is a view of something yet to be written */
    Value *contents;      /* NULL while they are the value itself */
    int version;          /* how many writes to the root `contents` has seen */
    int writes_left;      /* of a root */
} AliasState;

typedef struct Walk {
    PassRun *run;
    Builder b;
    Aliasing aliasing;
    SideTable states;
    int first_new_node;
    Values path; /* scratch: a view, its parent, and so on */
} Walk;

static AliasState *state_of(Walk *w, const Value *value) {
    return side_record(&w->states, value->id);
}

static AliasState *root_state(Walk *w, const Value *value) {
    AliasState *state = state_of(w, value);
    return state->root ? state_of(w, state->root) : state;
}

static Value *last_contents(Walk *w, Value *value) {
    Value *contents = state_of(w, value)->contents;
    return contents ? contents : value;
}

static void set_contents(Walk *w, Value *value, Value *contents) {
    state_of(w, value)->contents = contents;
    state_of(w, value)->version = root_state(w, value)->version;
}

static Value *same_view_of(Walk *w, Builder *b, const Value *view, Value *base) {
    const Node *node = view->node;
    Arg *args = node_args_copy(w->run->arena, node);
    args[0] = arg_value(base);
    return build_node(b, node->op, args, node->arg_count)->results.items[0];
}

static Value *read_value(Walk *w, Value *value) {
    const int version = root_state(w, value)->version;
    w->path.count = 0;
    for (; state_of(w, value)->version != version; value = state_of(w, value)->parent) {
        PUSH(w->run->arena, w->path, value);
    }
    Value *contents = last_contents(w, value);
    for (int i = w->path.count - 1; i >= 0; i--) {
        Builder b = w->b;
        b.meta = w->path.items[i]->node->meta;
        contents = same_view_of(w, &b, w->path.items[i], contents);
        set_contents(w, w->path.items[i], contents);
        count_rewrite(w->run, "view-again");
    }
    return contents;
}

static void read_operand(void *walk, Arg *operand) {
    operand_set(operand, read_value(walk, operand->value));
}

static bool has_inverse(Walk *w, const Value *view) {
    switch (view->node->op->id) {
    case OP_VIEW:
    case OP_VIEW_DTYPE:
    case OP_VIEW_AS_REAL:
    case OP_VIEW_AS_COMPLEX:
    case OP_CONJ_VIEW:
    case OP_PERMUTE:
    case OP_SLICE: return true;
    case OP_EXPAND: return size_same(count_of(view), count_of(state_of(w, view)->parent));
    default: return false;
    }
}

/* What `base` becomes when `view`, which has an inverse, is given these contents. */
static Value *write_back(Builder *b, const Value *view, Value *base, Value *contents) {
    const Node *node = view->node;
    if (node->op->id == OP_VIEW_DTYPE) {
        return CALL(b, OP_VIEW_DTYPE, contents, base->dtype);
    }
    if (node->op->id == OP_VIEW_AS_REAL) {
        return CALL(b, OP_COMPLEX, pick(b, contents, -1, 0), pick(b, contents, -1, 1));
    }
    if (node->op->id == OP_VIEW_AS_COMPLEX) {
        return CALL(b, OP_VIEW_AS_REAL, CALL(b, OP_RESOLVE_CONJ, contents));
    }
    if (node->op->id == OP_CONJ_VIEW) {
        return CALL(b, OP_CONJ_PHYSICAL, contents);
    }
    if (node->op->id == OP_PERMUTE) {
        const Shape order = get_shape(node, "dims");
        Shape inverse = order;
        for (int d = 0; d < order.rank; d++) {
            inverse.dims[wrap_dim(order.dims[d].constant, order.rank)] = size_of(d);
        }
        return permute(b, contents, inverse);
    }
    if (node->op->id == OP_SLICE && !shape_same(&view->shape, &base->shape)) {
        return CALL(b, OP_SLICE_SCATTER, base, contents, get_arg(node, "dim"),
                    get_arg(node, "start"), get_arg(node, "end"), get_arg(node, "step"));
    }
    return reshape(b, contents, base->shape);
}

/* For any views: taking them of the base's positions tells where each element goes. */
static Value *write_by_position(Walk *w, int view_count, Value *base, Value *contents) {
    Builder *b = &w->b;
    Value *positions = reshape(b, iota(b, count_of(base)), base->shape);
    for (int i = view_count - 1; i >= 0; i--) {
        const Value *view = w->path.items[i];
        if (dtype_bytes(view->dtype) != dtype_bytes(base->dtype)) {
            fail(PF_UNSUPPORTED, "it writes through a strided view that changes the element size");
        }
        if (view->node->op->id == OP_CONJ_VIEW) {
            contents = CALL(b, OP_CONJ_PHYSICAL, contents);
        } else if (view->node->op->id != OP_VIEW_DTYPE) {
            positions = same_view_of(w, b, view, positions);
        }
    }
    if (contents->dtype != base->dtype) {
        contents = CALL(b, OP_VIEW_DTYPE, contents, base->dtype);
    }
    const Shape row = SHAPE(count_of(contents));
    Value *flat = CALL(b, OP_INDEX_PUT, reshape(b, base, SHAPE(count_of(base))),
                       LIST(reshape(b, positions, row)), reshape(b, contents, row));
    return reshape(b, flat, base->shape);
}

static void write_value(Walk *w, Value *target, Value *contents) {
    AliasState *root = root_state(w, target);
    ENSURE(root->writes_left > 0);
    /* Reading the target has brought all of this path up to date, as far as it was stale. */
    int irregular = 0;
    w->path.count = 0;
    for (Value *value = target; value; value = state_of(w, value)->parent) {
        PUSH(w->run->arena, w->path, value);
        if (state_of(w, value)->parent && !has_inverse(w, value)) {
            irregular = w->path.count;
        }
    }
    if (irregular) {
        contents =
            write_by_position(w, irregular, last_contents(w, w->path.items[irregular]), contents);
    }
    root->version++;
    root->writes_left--;
    for (int i = irregular; i < w->path.count; i++) {
        Value *value = w->path.items[i];
        set_contents(w, value, contents);
        if (i + 1 < w->path.count) {
            contents = write_back(&w->b, value, last_contents(w, w->path.items[i + 1]), contents);
        }
    }
}

static void rewrite_write(Walk *w, Node *node) {
    Value *target = get_self(node);
    Context context;
    context_enter(&context, "node", node->name);
    node_each_operand(node, read_operand, w);
    Node *pure = build_node(&w->b, node->op, node->args, node->arg_count);
    Builder b = w->b;
    Value *contents = cast(&b, pure->results.items[0], target->dtype);
    /* The result is parked in a use, so that it stays tracked while an operator that has only an
     * in-place form is expanded. */
    operand_set(&node->args[0], contents);
    if (op_is_only_in_place(node->op)) {
        node_expand(pure);
    }
    write_value(w, target, get_self(node));
    value_replace(node->results.items[0], target);
    node_erase(node);
    if (!pure->erased) {
        value_rename(node->graph, contents, node->name);
    }
    context_leave(&context);
    count_rewrite(w->run, "write");
}

/* Whether a later write reaches the memory that this node views. A copy that is part of a view's
 * expansion stands for that view. */
static bool is_written_view(Walk *w, const Node *node) {
    const bool copies = node->op->id == OP_CLONE && node->id >= w->first_new_node;
    return (copies || node_aliases(&w->aliasing, node)) &&
           root_state(w, get_self(node))->writes_left > 0;
}

static bool is_primitive_view(const Node *node) {
    return (node->op->flags & VIEW && node->op->infer) || node_conjugates_lazily(node);
}

/* Returns the node to go on from. */
static Node *simplify_view(Walk *w, Node *node) {
    if (node->op->flags & VIEW) {
        return node_expand(node);
    }
    const Node *previous = node->previous;
    node_replace_first(node, reshape(&w->b, get_self(node), node->results.items[0]->shape));
    return previous ? previous->next : node->graph->first;
}

/* The view is only as fresh as its parent, until something reads it. */
static void track_view(Walk *w, Node *node) {
    Value *parent = get_self(node), *view = node->results.items[0];
    AliasState *state = state_of(w, view);
    state->parent = parent;
    state->root = state_of(w, parent)->root ? state_of(w, parent)->root : parent;
    state->version = state_of(w, parent)->version;
    operand_set(&node->args[0], last_contents(w, parent));
}

static Node *rewrite_node(Walk *w, Node *node) {
    w->b = builder_before(node);
    if (node->in_place) {
        rewrite_write(w, node);
        return node->next;
    }
    if (!is_written_view(w, node)) {
        node_each_operand(node, read_operand, w);
    } else if (is_primitive_view(node)) {
        track_view(w, node);
    } else {
        return simplify_view(w, node);
    }
    return node->next;
}

static void finish(Walk *w, Graph *graph) {
    w->b = builder_at_end(graph, &no_meta);
    EACH(output, graph->outputs) {
        if (output->arg->kind == ARG_VALUE) {
            read_operand(w, output->arg);
        }
    }
    EACH(input, graph->inputs) {
        if (input->value && last_contents(w, input->value) != input->value) {
            if (graph != graph->program->graph) {
                fail(PF_UNSUPPORTED,
                     "a branch or loop body writes to its input '%s'; clone it first", input->name);
            }
            if (input->kind == INPUT_CONSTANT) {
                graph_make_buffer(graph, input);
            }
            graph_add_mutation(graph, input->value, last_contents(w, input->value));
        }
    }
    remove_dead_nodes(w->run, graph);
}

/* Export names the result of squeeze_ wherever the changed tensor is meant, so it is a view. */
static void drop_harmless_in_place(PassRun *run, Graph *graph) {
    EACH_NODE(node, graph) {
        if (node->in_place && !node_writes(node)) {
            Builder b = builder_before(node);
            const Node *view = build_node(&b, node->op, node->args, node->arg_count);
            node_replace(node, view->results.items);
            count_rewrite(run, "in-place-view");
        }
    }
}

static void remove_writes(PassRun *run, Graph *graph) {
    Walk w = {run, .states = SIDE_TABLE(run->arena, AliasState),
              .aliasing = find_aliasing(run->arena, graph),
              .first_new_node = run->program->node_count};
    require_steady_aliasing(&w.aliasing, graph);
    EACH_NODE(node, graph) {
        if (node->in_place) {
            state_of(&w, storage_root(&w.aliasing, get_self(node)))->writes_left++;
        }
    }
    for (Node *node = graph->first; node;) {
        node = rewrite_node(&w, node);
    }
    finish(&w, graph);
}

static bool has_in_place_node(const Graph *graph) {
    EACH_NODE(node, graph) {
        if (node->in_place) {
            return true;
        }
    }
    return false;
}

/* The results of these may be views of the tensors in their list, as their expansions show. */
static bool may_view_list(const Node *node) {
    if (node->op->id == OP_EINSUM || node->op->id == OP_CARTESIAN_PROD) {
        return get_arg(node, "tensors")->list.count == 1;
    }
    return node->op->flags & RETURNS_LIST && has_param(node, "tensors");
}

static void expose_list_views(Graph *graph) {
    for (Node *node = graph->first; node;) {
        node = may_view_list(node) ? node_expand(node) : node->next;
    }
}

static bool awaits_collective(const Node *wait) {
    const Node *maker = get_self(wait)->node;
    return maker && has_param(maker, "group_name");
}

/* wait_tensor returns its operand. Treating it as a write to the operand makes both names see later
 * writes. A wait that awaits no collective, such as a second one, may be of an input, so its
 * readers take the operand instead. */
static void wait_in_place(Graph *graph) {
    EACH_NODE(node, graph) {
        if (node->op->id != OP_WAIT || node->in_place) {
            continue;
        }
        if (awaits_collective(node)) {
            Builder b = builder_before(node);
            node_replace(node, build_in_place(&b, node->op, node->args, 1)->results.items);
        } else {
            value_replace(node->results.items[0], get_self(node));
        }
    }
}

void functionalize(PassRun *run, Graph *graph) {
    if (run->program->functional) {
        return;
    }
    inline_regions(run, graph);
    drop_harmless_in_place(run, graph);
    expose_statistics_updates(run, graph);
    expose_shared_storage(run, graph);
    const bool writes = has_in_place_node(graph);
    if (writes) {
        expose_list_views(graph);
        wait_in_place(graph);
    }
    rebase_strided(run, graph);
    if (writes) {
        remove_writes(run, graph);
    }
}
