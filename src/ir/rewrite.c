#include "ir/rewrite.h"

#include "ir/internal.h"
#include "ir/print.h"

int64_t program_revision(const Program *program) {
    return program->tables->edits + program->node_count + program->value_count;
}

static bool sizes_agree(Size a, Size b) {
    return size_same(a, b) || !size_is(size_eq(a, b), 0);
}

bool types_agree(const Value *a, const Value *b) {
    bool agree = a->kind == b->kind && a->dtype == b->dtype && a->shape.rank == b->shape.rank &&
                 (a->kind == VALUE_FLOAT || sizes_agree(a->size, b->size));
    for (int d = 0; agree && d < a->shape.rank; d++) {
        agree = sizes_agree(a->shape.dims[d], b->shape.dims[d]);
    }
    return agree;
}

static void check_replacement(const Value *old, const Value *replacement) {
    if (!types_agree(old, replacement)) {
        const Node *maker = old->node ? old->node : replacement->node;
        Arena *arena = maker ? maker->graph->arena : NULL;
        fail(PF_SYSTEM, "internal error: '%s' (%s) cannot stand for '%s' (%s); please report this",
             replacement->name, arena ? type_string(arena, replacement) : "an input", old->name,
             arena ? type_string(arena, old) : "an input of another type");
    }
}

static void redirect(Arg *use, Value *value) {
    use_unlink(use);
    use->value = value;
    use_link(use, use->user);
}

static void count_edit(const Node *node) {
    if (node) {
        node->graph->program->tables->edits++;
    }
}

void operand_set(Arg *use, Value *value) {
    if (use->value != value) {
        check_replacement(use->value, value);
        count_edit(use->user);
        redirect(use, value);
    }
}

void value_replace(Value *old, Value *replacement) {
    if (old == replacement || !old->uses) {
        return;
    }
    check_replacement(old, replacement);
    count_edit(old->node);
    while (old->uses) {
        redirect(old->uses, replacement);
    }
}

void node_erase(Node *node) {
    ENSURE(!node->erased);
    EACH(result, node->results) {
        ENSURE(!(*result)->uses);
        name_release(node->graph, (*result)->name, *result);
    }
    node_unlink(node);
    name_release(node->graph, node->name, node);
    node->erased = true;
    count_edit(node);
}

static void replace_result(const Node *node, int index, Value *replacement) {
    Value *old = node->results.items[index];
    const Node *maker = replacement->node;
    const bool inherits = maker && maker->id > node->id && !replacement->uses;
    value_replace(old, replacement);
    if (inherits) {
        name_release(node->graph, old->name, old);
        value_rename(node->graph, replacement, old->name);
        replacement->layout = old->layout;
    }
}

void node_replace(Node *node, Value *const *results) {
    for (int i = 0; i < node->results.count; i++) {
        replace_result(node, i, results[i]);
    }
    node_erase(node);
}

void node_replace_first(Node *node, Value *result) {
    replace_result(node, 0, result);
    node_erase(node);
}

void node_move(Node *node, Node *before) {
    ENSURE(!before || (before->graph == node->graph && !before->erased));
    if (node != before && node->next != before) {
        node_unlink(node);
        node_link(node, before);
        count_edit(node);
    }
}

void node_set_meta(Node *node, const Meta *meta) {
    node->meta = meta;
}

/* A stack or a split that stands for a thousand nodes expands to a thousand views. If each had all
 * the tags, printing or writing the graph would take quadratic space. */
static void untag_excess_views(Node *first, const Node *expanded) {
    enum { FEW = 16 };
    if (expanded->meta->part_count <= FEW || !expanded->meta->custom) {
        return;
    }
    const Meta *untagged = meta_with_custom(expanded->graph->arena, expanded->meta, NULL);
    int views = 0;
    for (Node *node = first; node != expanded; node = node->next) {
        if (node->op->flags & VIEW && ++views > FEW) {
            node->meta = untagged;
        }
    }
}

Node *node_expand(Node *node) {
    OpRule *rule = complex_rule_of(node);
    rule = rule ? rule : node->op->expand;
    ENSURE(rule && !node->in_place);
    const Node *previous = node->previous;
    Context context;
    context_enter(&context, "node", node->name);
    const Values results = rule_run(builder_before(node), rule, node);
    ENSURE(results.count == node->results.count);
    untag_excess_views(previous ? previous->next : node->graph->first, node);
    node_replace(node, results.items);
    context_leave(&context);
    return previous ? previous->next : node->graph->first;
}

static const Meta *with_tag_of(Arena *arena, const Meta *meta, const Meta *region) {
    if (!region->custom) {
        return meta;
    }
    const Meta *both = meta_merge(arena, (const Meta *[]){meta, region}, 2);
    return meta_with_custom(arena, meta, both->custom);
}

static void adopt(Node *node, Node *before) {
    Graph *graph = before->graph;
    node_unlink(node);
    node->graph = graph;
    node->meta = with_tag_of(graph->arena, node->meta, before->meta);
    EACH(result, node->results) {
        (*result)->name = name_claim(graph, (*result)->name, *result);
    }
    node->name = node->results.count == 1 ? node->results.items[0]->name
                                          : name_claim(graph, node->name, node);
    node_link(node, before);
}

Node *node_inline(Node *node, Graph *body, const Arg *operands, int count) {
    ENSURE(count == body->inputs.count && node->results.count == body->outputs.count);
    const Node *previous = node->previous;
    for (int i = 0; i < count; i++) {
        Value *input = body->inputs.items[i].value;
        if (input && input->uses) {
            if (operands[i].kind != ARG_VALUE) {
                fail(PF_UNSUPPORTED, "a region takes the plain number '%s'", input->name);
            }
            value_replace(input, operands[i].value);
        }
    }
    while (body->first) {
        adopt(body->first, node);
    }
    for (int i = 0; i < body->outputs.count; i++) {
        Arg *output = body->outputs.items[i].arg;
        if (output->kind == ARG_VALUE) {
            use_unlink(output);
            value_replace(node->results.items[i], output->value);
        }
    }
    node_erase(node);
    return previous ? previous->next : node->graph->first;
}

void graph_drop_unused_weights(Graph *graph) {
    Arena *scratch = arena_new(graph->arena);
    bool *mutated = NEW_ARRAY(scratch, bool, graph->program->value_count);
    EACH(output, graph->outputs) {
        if (output->mutated) {
            mutated[output->mutated->id] = true;
        }
    }
    int kept = 0;
    EACH(input, graph->inputs) {
        if (input->kind == INPUT_USER || input->kind == INPUT_SPECIALISED || input->value->uses ||
            mutated[input->value->id]) {
            graph->inputs.items[kept++] = *input;
        } else {
            graph->program->tables->edits++;
        }
    }
    graph->inputs.count = kept;
    arena_free(scratch);
}
