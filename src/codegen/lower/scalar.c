/* Numbers that pass from the device to the host, and assertions. */
#include "codegen/lower/lowering.h"

static bool is_unknown(void *data, const Symbol *symbol) {
    EACH(known, ((const Lowering *)data)->known_sizes) {
        if (*known == symbol) {
            return false;
        }
    }
    return true;
}

static void add_check(Lowering *l, Size condition, const char *message) {
    if (!size_is(condition, 1)) {
        add_stage(l, &(Stage){.kind = STAGE_CHECK, .condition = condition, .message = message});
    }
}

void check_requirements(Lowering *l) {
    for (int i = 0; i < l->program->requirements.count; i++) {
        Requirement requirement = l->program->requirements.items[i];
        bool applies = !requirement.branch || requirement.branch == l->branch;
        if (applies && !l->checked[i] && !size_any_symbol(requirement.condition, is_unknown, l)) {
            l->checked[i] = true;
            add_check(l, requirement.condition, requirement.message);
        }
    }
}

const Term *pinned_element(Lowering *l, DType dtype, const Term *value) {
    Stage *stage = stage_filling(l->g, dtype, &(Loops){0}, value);
    stage->target->pinned = true;
    add_stage(l, stage);
    return stage_load(l->g, stage);
}

void add_to_element(Lowering *l, const Term *element, int64_t amount) {
    const Term *step = term_integer(l->g->terms, element->dtype, amount);
    add_store(l, (Stage){.kind = STAGE_MAP, .value = term_binary(PF_OP_ADD, element, step)},
              element);
}

static const Term *only_element(const View *view) {
    return view_at(view, &(Shape){.rank = view->shape.rank});
}

void learn_size(Lowering *l, const Symbol *symbol, const View *from) {
    const Term *element = pinned_element(l, PF_INT64, term_cast(only_element(from), PF_INT64));
    add_stage(l, &(Stage){.kind = STAGE_READ_SIZE,
                          .symbol = symbol,
                          .operands = {element},
                          .message = node_description(l->g->plan_arena, l->node)});
    PUSH(l->g->arena, l->known_sizes, symbol);
    check_requirements(l);
}

static void lower_item(Lowering *l, const Node *node) {
    const View *self = view_of(l, get_self(node));
    if (node->results.items[0]->kind == VALUE_FLOAT) {
        View view = result_view(l, 0);
        view =
            computed(l, &view, term_cast(term_cast(only_element(self), self->dtype), view.dtype));
        set_result(l, 0, &view);
    } else if (node->fresh_sizes.count) {
        learn_size(l, node->fresh_sizes.items[0], self);
    }
}

static void lower_assertion(Lowering *l, const Node *node) {
    const Arg *self = get_arg(node, "self");
    const char *what =
        string_printf(l->g->arena, "the assertion \"%s\" failed", get_string(node, "assert_msg"));
    if (self->kind == ARG_VALUE) {
        const Term *holds = term_cast(only_element(view_of(l, self->value)), PF_BOOL);
        pinned_element(l, PF_BOOL, term_check(holds, add_fault(l, what), holds));
    } else {
        Size holds = self->kind == ARG_FLOAT ? size_of(self->real != 0)
                                             : size_not(size_eq(self->size, size_of(0)));
        add_check(
            l, holds,
            string_printf(l->g->plan_arena, "%s in %s", what, node_description(l->g->arena, node)));
    }
}

/* Such a node only names an expression that its users hold already. */
static bool computes_only_sizes(const Node *node) {
    bool sizes = !node->fresh_sizes.count && !(node->op->flags & EFFECT) && node->results.count > 0;
    EACH(result, node->results) {
        sizes &= (*result)->kind == VALUE_INT || (*result)->kind == VALUE_BOOL;
    }
    return sizes;
}

bool lower_scalar(Lowering *l, const Node *node) {
    if (node->results.count == 1 && node->results.items[0]->on_host) {
        View view = result_view(l, 0);
        view.term = host_float(l, node->results.items[0], view.dtype);
        set_result(l, 0, &view);
        return true;
    }
    switch (node->op->id) {
    case OP_ITEM: lower_item(l, node); return true;
    case OP_ASSERT_SCALAR:
    case OP_ASSERT_TENSOR: lower_assertion(l, node); return true;
    default: return computes_only_sizes(node);
    }
}
