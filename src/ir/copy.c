/* A deep copy of a program. Values and nodes keep their ids and names. */
#include "ir/internal.h"

typedef struct GraphCopier {
    Arena *arena;
    Program *program; /* the copy */
    Value **values;   /* by id */
    Map copies;       /* of symbols and metadata, by the original's address */
} GraphCopier;

static Graph *copy_graph(GraphCopier *c, const Graph *from);

static void **copy_slot(GraphCopier *c, const void *original) {
    return map_slot(&c->copies, (const void *)&original, sizeof original);
}

static Symbol *copy_symbol(GraphCopier *c, const Symbol *symbol) {
    void **copy = copy_slot(c, symbol);
    if (!*copy) {
        Symbol *made = *copy =
            symbol_new(c->program->sizes, string_copy(c->arena, symbol->name), symbol->range);
        made->has_hint = symbol->has_hint;
        made->hint = symbol->hint;
    }
    return *copy;
}

static bool look_up_symbol(void *copier, const Symbol *symbol, Size *value) {
    *value = size_of_atom(copy_symbol(copier, symbol));
    return true;
}

static Size copy_size(GraphCopier *c, Size size) {
    return size_map(size, look_up_symbol, c);
}

static void move_shape(GraphCopier *c, Shape *shape) {
    for (int d = 0; d < shape->rank; d++) {
        shape->dims[d] = copy_size(c, shape->dims[d]);
    }
}

static const Meta *copy_meta(GraphCopier *c, const Meta *from) {
    const Meta *known = from == &no_meta ? from : *copy_slot(c, from);
    if (known) {
        return known;
    }
    Arena *arena = c->arena;
    MetaField *fields = NEW_ARRAY(arena, MetaField, from->field_count);
    for (int i = 0; i < from->field_count; i++) {
        fields[i] = (MetaField){string_copy(arena, from->fields[i].key),
                                string_copy(arena, from->fields[i].value)};
    }
    const Meta **parts = NEW_ARRAY(arena, const Meta *, from->part_count);
    for (int i = 0; i < from->part_count; i++) {
        parts[i] = copy_meta(c, from->parts[i]);
    }
    Meta *meta = NEW(arena, Meta);
    *meta = *from;
    meta->custom = string_copy(arena, from->custom);
    meta->name = string_copy(arena, from->name);
    meta->op = string_copy(arena, from->op);
    meta->fields = fields;
    meta->parts = parts;
    *copy_slot(c, from) = meta;
    return meta;
}

static Value *copy_value(GraphCopier *c, Graph *graph, const Value *from, Node *node) {
    Value *value = arena_copy(c->arena, from, 1, sizeof *from);
    move_shape(c, &value->shape);
    value->size = copy_size(c, from->size);
    value->name = name_claim(graph, from->name, value);
    value->node = node;
    value->uses = NULL;
    if (from->layout) {
        EagerLayout *layout = arena_copy(c->arena, from->layout, 1, sizeof *layout);
        move_shape(c, &layout->strides);
        layout->offset = copy_size(c, layout->offset);
        value->layout = layout;
    }
    c->values[from->id] = value;
    return value;
}

/* Makes an argument fresh from arg_copy() refer to the new program. */
static void move_arg(GraphCopier *c, Arg *arg) {
    switch (arg->kind) {
    case ARG_VALUE: arg->value = c->values[arg->value->id]; break;
    case ARG_INT:
    case ARG_BOOL: arg->size = copy_size(c, arg->size); break;
    case ARG_GRAPH: arg->graph = copy_graph(c, arg->graph); break;
    case ARG_INTS: EACH(size, arg->ints) { *(Size *)size = copy_size(c, *size);
        }
        break;
    case ARG_LIST: EACH(item, arg->list) { move_arg(c, item);
        }
        break;
    default: break;
    }
}

static Arg copy_arg(GraphCopier *c, const Arg *from) {
    Arg arg = arg_copy(c->arena, from);
    move_arg(c, &arg);
    return arg;
}

static void copy_node(GraphCopier *c, Graph *graph, const Node *from) {
    Node *node = NEW(c->arena, Node);
    *node = (Node){.op = from->op,
                   .in_place = from->in_place,
                   .has_subgraphs = from->has_subgraphs,
                   .id = from->id,
                   .args = NEW_ARRAY(c->arena, Arg, from->arg_count),
                   .arg_count = from->arg_count,
                   .meta = copy_meta(c, from->meta),
                   .graph = graph};
    for (int i = 0; i < from->arg_count; i++) {
        node->args[i] = copy_arg(c, &from->args[i]);
    }
    EACH(result, from->results) {
        PUSH(c->arena, node->results, copy_value(c, graph, *result, node));
    }
    EACH(symbol, from->fresh_sizes) {
        PUSH(c->arena, node->fresh_sizes, copy_symbol(c, *symbol));
    }
    node->name = node->results.count == 1 ? node->results.items[0]->name
                                          : name_claim(graph, from->name, node);
    node_link(node, NULL);
}

static Graph *copy_graph(GraphCopier *c, const Graph *from) {
    Graph *graph = graph_new(c->program, from->name);
    graph->branch = from->branch;
    EACH(original, from->inputs) {
        Input input = *original;
        input.value = original->value ? copy_value(c, graph, original->value, NULL) : NULL;
        input.name = input.value ? input.value->name : name_claim(graph, original->name, graph);
        input.target = string_copy(c->arena, original->target);
        input.literal = copy_arg(c, &original->literal);
        PUSH(c->arena, graph->inputs, input);
    }
    EACH_NODE(node, from) {
        copy_node(c, graph, node);
    }
    EACH(output, from->outputs) {
        const Arg arg = copy_arg(c, output->arg);
        if (output->kind == OUTPUT_MUTATION) {
            graph_add_mutation(graph, c->values[output->mutated->id], arg.value);
        } else {
            graph_add_output(graph, arg);
        }
    }
    return graph;
}

Program *program_copy(Arena *parent, const Program *program) {
    Arena *arena = arena_new_limited(parent, arena_limit(program->arena));
    Arena *scratch = arena_new(arena);
    Program *copy = program_new(arena);
    GraphCopier c = {arena, copy, NEW_ARRAY(scratch, Value *, program->value_count), {scratch}};
    copy->functional = program->functional;
    copy->custom = string_copy(arena, program->custom);
    copy->extras = program->extras;
    copy->value_count = program->value_count;
    copy->node_count = program->node_count;
    copy->tables->fresh_size_count = program->tables->fresh_size_count;
    EACH(symbol, program->symbols) {
        PUSH(arena, copy->symbols, copy_symbol(&c, *symbol));
    }
    copy->graph = copy_graph(&c, program->graph);
    EACH(requirement, program->requirements) {
        requirement_add(copy, (Requirement){copy_size(&c, requirement->condition),
                                            requirement->message, requirement->branch});
    }
    arena_free(scratch);
    return copy;
}
