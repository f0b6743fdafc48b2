/* Collectives. Each reads a dense copy of its input, and has a dense buffer for its result. */
#include "plan/collective.h"
#include "codegen/lower/lowering.h"

#include <inttypes.h>

static bool find_kind(const Node *node, CollectiveKind *kind) {
    static const OpId ops[COLLECTIVE_KINDS] = {[COLLECTIVE_ALL_REDUCE] = OP_ALL_REDUCE,
                                               [COLLECTIVE_ALL_GATHER] = OP_ALL_GATHER,
                                               [COLLECTIVE_REDUCE_SCATTER] = OP_REDUCE_SCATTER,
                                               [COLLECTIVE_ALL_TO_ALL] = OP_ALL_TO_ALL,
                                               [COLLECTIVE_BROADCAST] = OP_BROADCAST};
    for (*kind = 0; *kind < COLLECTIVE_KINDS; ++*kind) {
        if (node->op->id == ops[*kind]) {
            return true;
        }
    }
    return false;
}

static ReduceOp reduction_of(const Node *node) {
    const char *name = get_string(node, "reduce_op");
    ReduceOp op = REDUCE_SUM;
    while (op < REDUCE_OPS && !string_equal(name, reduction_name(op))) {
        op++;
    }
    if (op == REDUCE_OPS) {
        fail(PF_UNSUPPORTED,
             "'%s' is not among the reductions sum, avg, min, max, product, band, bor and bxor",
             name);
    }
    const DType dtype = get_self(node)->dtype;
    if (!reduction_takes(op, dtype)) {
        fail(PF_BAD_INPUT, "%s is not defined for %s, in PyTorch's gloo either; cast the tensor",
             name, dtype_name(dtype));
    }
    return op;
}

static int root_of(const Node *node) {
    const int64_t root = get_int(node, "src");
    if (root < 0 || root >= INT32_MAX) {
        fail(PF_BAD_INPUT, "no group has a member %" PRId64, root);
    }
    return (int)root;
}

static void add_splits(Lowering *l, Step *step, const char *name) {
    const Shape *shape = &get_self(l->node)->shape;
    const Ints splits = get_ints(l->node, name);
    EACH(rows, splits) {
        PUSH(l->g->plan_arena, step->scalars,
             size_mul(*rows, shape_product(shape, 1, shape->rank)));
    }
    step->collective.members = splits.count;
}

/* All of the step but its buffers and origins. */
static const Step *describe(Lowering *l, const Node *node, CollectiveKind kind) {
    Step *step = NEW(l->g->arena, Step);
    step->kind = STEP_START;
    step->message = node_description(l->g->plan_arena, node);
    step->collective =
        (Collective){kind, has_param(node, "reduce_op") ? reduction_of(node) : REDUCE_NONE,
                     get_string(node, "group_name"),
                     has_param(node, "group_size") ? (int)get_int(node, "group_size") : 0,
                     kind == COLLECTIVE_BROADCAST ? root_of(node) : 0};
    if (kind == COLLECTIVE_ALL_TO_ALL) {
        add_splits(l, step, "input_split_sizes");
        add_splits(l, step, "output_split_sizes");
    }
    return step;
}

static const Term *whole_of(Lowering *l, const View *view) {
    view->term->buffer->pinned = true;
    return term_load(l->g->terms, view->term->buffer, size_of(0));
}

static void start(Lowering *l, const Node *node, CollectiveKind kind) {
    const View source = dense_view(l, BUFFER_TEMPORARY, get_self(node));
    const View result = dense_view(l, BUFFER_TEMPORARY, node->results.items[0]);
    copy_view(l, &source, view_of(l, get_self(node)));
    const Unawaited started = {node->results.items[0], l->g->label_count++, whole_of(l, &source),
                               whole_of(l, &result)};
    start_node(l, node); /* the views that it reads were the work of the copy */
    add_store(l,
              (Stage){.kind = STAGE_START,
                      .operands = {started.source},
                      .label = started.label,
                      .start = describe(l, node, kind)},
              started.result);
    set_result(l, 0, &result);
    PUSH(l->g->arena, l->unawaited, started);
}

static void await(Lowering *l, Unawaited *started) {
    if (started->value) {
        add_stage(l, &(Stage){.kind = STAGE_WAIT,
                              .operands = {started->source, started->result},
                              .label = started->label});
        started->value = NULL;
    }
}

void await_all(Lowering *l) {
    EACH(started, l->unawaited) {
        await(l, started);
    }
    l->unawaited.count = 0;
}

static void await_operand(void *data, Arg *operand) {
    Lowering *l = data;
    EACH(started, l->unawaited) {
        if (started->value == operand->value) {
            await(l, started);
        }
    }
    while (l->unawaited.count && !l->unawaited.items[l->unawaited.count - 1].value) {
        l->unawaited.count--;
    }
}

void await_operands(Lowering *l, const Node *node) {
    if (node->has_subgraphs) {
        await_all(l);
    } else if (l->unawaited.count) {
        node_each_operand(node, await_operand, l);
    }
}

bool lower_collective(Lowering *l, const Node *node) {
    CollectiveKind kind;
    if (node->op->id == OP_WAIT) {
        set_result(l, 0, view_of(l, get_self(node)));
    } else if (find_kind(node, &kind)) {
        start(l, node, kind);
    } else {
        return false;
    }
    return true;
}
