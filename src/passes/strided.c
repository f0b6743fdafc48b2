/* In PyTorch, as_strided indexes the whole storage that its argument lies in. */
#include "ops/helpers.h"
#include "passes/aliasing.h"
#include "passes/query.h"

static EagerLayout layout_of(const Value *value) {
    return value->layout ? *value->layout : (EagerLayout){shape_strides(&value->shape), size_of(0)};
}

static _Noreturn void fail_storage(const Value *root, const char *why) {
    fail(PF_UNSUPPORTED, "it reads the memory of '%s', which %s; call .clone() on its argument",
         root->name, why);
}

/* The root with its dimensions in the order in which they lie in memory. */
static Value *in_storage_order(Builder *b, Value *root) {
    const Shape shape = shape_as_traced(root->shape, NULL), dense = shape_strides(&shape);
    const Shape strides = shape_as_traced(layout_of(root).strides, NULL);
    if (strides_same(&shape, &strides, &dense)) {
        return root;
    }
    Shape order = {0};
    Size stride = size_of(1);
    for (unsigned taken = 0; order.rank < rank_of(root);) {
        int d = 0;
        while (d < rank_of(root) && (taken & DIM(d) || !(size_is(shape.dims[d], 1) ||
                                                         size_same(strides.dims[d], stride)))) {
            d++;
        }
        if (d == rank_of(root)) {
            fail_storage(root, "has gaps or overlaps");
        }
        taken |= DIM(d);
        shape_insert(&order, 0, size_of(d));
        stride = size_mul(stride, shape.dims[d]);
    }
    return permute(b, root, order);
}

/* The offset within the root, which the elements that are read must not leave. */
static Size offset_within(const Node *node, const Value *root) {
    const Size offset = size_sub(has_arg(node, "storage_offset") ? get_size(node, "storage_offset")
                                                                 : layout_of(get_self(node)).offset,
                                 layout_of(root).offset);
    if (size_range(offset).max < 0) {
        fail_storage(root, "is only a part of its storage");
    }
    return offset;
}

/* A resize_ was read as a view if it keeps within its argument's number of elements. Those of an
 * expanded view may be more than its storage holds, which eager then enlarges. */
static void refuse_growth(const Node *node, const Value *root, Size offset) {
    if (!node->meta->op || !string_starts_with(node->meta->op, "aten.resize_")) {
        return;
    }
    const Size count = shape_count(&node->results.items[0]->shape);
    if (size_range(count).max > 0 &&
        size_known_le(size_plus(count_of(root), 1), size_add(offset, count))) {
        fail_storage(root, "resize_ would have to enlarge");
    }
}

static void rebase(PassRun *run, Node *node, Value *root) {
    const Value *self = get_self(node);
    if (root->dtype != self->dtype) {
        fail_storage(root, "has another dtype");
    }
    /* An archive gives each input's layout, but a stride that varies freely cannot be read. */
    const Program *program = node->graph->program;
    if (program->extras && node->graph == program->graph && !root->node && !root->layout) {
        fail_storage(root, "has strides or an offset that vary");
    }
    const Size offset = offset_within(node, root);
    refuse_growth(node, root, offset);
    Builder b = builder_before(node);
    Arg *args = node_args_copy(run->arena, node);
    *copied_arg(args, node, "storage_offset") = arg_size(offset);
    args[0] = arg_value(in_storage_order(&b, root));
    Value *result = build_node(&b, node->op, args, node->arg_count)->results.items[0];
    if (has_param(node, "src") && args[0].value != self) {
        /* A scatter gives the whole storage, of which self's part is wanted. */
        const EagerLayout layout = layout_of(self);
        result = CALL(&b, OP_AS_STRIDED, result, &self->shape, &layout.strides,
                      size_sub(layout.offset, layout_of(root).offset));
    }
    node_replace_first(node, result);
}

void rebase_strided(PassRun *run, Graph *graph) {
    Aliasing aliasing = {0};
    /* Backwards, so that the analysis still holds of the operands of each node that is met. */
    for (Node *node = graph->last, *previous = NULL; node; node = previous) {
        previous = node->previous;
        if (!has_param(node, "storage_offset")) {
            continue;
        }
        if (!aliasing.roots.arena) {
            aliasing = find_aliasing(run->arena, graph);
        }
        Context context;
        context_enter(&context, "node", node->name);
        rebase(run, node, storage_root(&aliasing, get_self(node)));
        context_leave(&context);
        count_rewrite(run, "rebase-strided");
    }
}
