/* Finds the types of a node's results, by running its rule in scratch memory. */
#include "ir/infer.h"

#include "ir/internal.h"
#include "ir/key.h"

/* Large graphs repeat a few kinds of node, so a small memory of types saves most expansions. */
enum { MAX_REMEMBERED = 4096, MAX_REMEMBERED_RESULTS = 16, MAX_KEY_BYTES = 1024 };

static bool can_cast(DType from, DType to) {
    if (dtype_is_complex(from) || dtype_is_complex(to)) {
        return dtype_is_complex(to);
    }
    return !(dtype_is_float(from) && !dtype_is_float(to)) && (to != PF_BOOL || from == PF_BOOL);
}

/* An in-place operator gives back its first argument, which its result must fit. */
static Values in_place_types(Builder *b, const Node *node, Values types) {
    Value *self = get_self(node);
    if (types.count != 1 || types.items[0]->kind != VALUE_TENSOR) {
        fail(PF_BAD_INPUT, "it has no in-place form");
    }
    if (node->op->flags & VIEW) {
        return types;
    }
    const Value *result = types.items[0];
    if ((node->op->id == OP_RESIZE || node->op->id == OP_RESIZE_AS) &&
        !shape_same(&result->shape, &self->shape)) {
        fail(PF_UNSUPPORTED, "resize_ can grow only a new vector or a new empty tensor, and takes "
                             "no memory format; use cat or pad");
    }
    Size fits = size_of(result->shape.rank == self->shape.rank);
    for (int d = 0; d < self->shape.rank && d < result->shape.rank; d++) {
        fits = size_and(fits, size_eq(result->shape.dims[d], self->shape.dims[d]));
    }
    require(b, fits, "a result of shape %s cannot be written to a tensor of shape %s",
            shape_string(b->arena, &result->shape), shape_string(b->arena, &self->shape));
    if (!can_cast(result->dtype, self->dtype)) {
        fail(PF_BAD_INPUT, "a %s result cannot be written to a %s tensor",
             dtype_name(result->dtype), dtype_name(self->dtype));
    }
    types.items[0] = self;
    return types;
}

/* Good until the next key is made. */
static const Text *key_of(const Node *node) {
    const Program *program = node->graph->program;
    Text *key = &program->tables->key;
    const intptr_t head[] = {(intptr_t)node->op, node->in_place, program->functional,
                             node->graph->branch};
    key->length = 0;
    text_append(key, head, sizeof head);
    for (int i = 0; i < node->arg_count; i++) {
        key_add_arg_type(key, &node->args[i]);
    }
    return key;
}

/* Subgraphs change, fresh sizes differ from node to node, and numbers may tell of strides. */
static bool depend_only_on_key(const Node *node, Values types) {
    EACH(type, types) {
        if ((*type)->kind != VALUE_TENSOR) {
            return false;
        }
    }
    return !node->fresh_sizes.count && !node->has_subgraphs;
}

static void remember(const Node *node, Values types) {
    const Program *program = node->graph->program;
    Map *known = &program->tables->known_types;
    if (known->count >= MAX_REMEMBERED || types.count > MAX_REMEMBERED_RESULTS ||
        !depend_only_on_key(node, types)) {
        return;
    }
    const Text *key = key_of(node);
    if (key->length > MAX_KEY_BYTES) {
        return;
    }
    Values *copies = NEW(program->arena, Values);
    EACH(type, types) {
        PUSH(program->arena, *copies, arena_copy(program->arena, *type, 1, sizeof(Value)));
    }
    *map_slot(known, key->data, key->length) = copies;
}

void forget_inferred_types(Program *program) {
    program->tables->known_types = (Map){.arena = program->arena};
}

static void infer_in(Graph *scratch, Node *node, RuleState *outer, TypesFound *found, void *data) {
    Builder b = builder_at_end(scratch, node->meta);
    b.rule = outer;
    OpRule *rule = complex_rule_of(node);
    rule = rule ? rule : node->op->infer ? node->op->infer : node->op->expand;
    Values types = rule_run(b, rule, node);
    if (node->in_place) {
        types = in_place_types(&b, node, types);
    }
    remember(node, types);
    found(node, types, data);
}

void node_infer(Node *node, RuleState *outer, TypesFound *found, void *data) {
    Program *program = node->graph->program;
    const Text *key = key_of(node);
    const Values *known = map_get(&program->tables->known_types, key->data, key->length);
    if (known) {
        found(node, *known, data);
        return;
    }
    if (graph_is_scratch(node->graph)) {
        infer_in(node->graph, node, outer, found, data);
        return;
    }
    /* If the rule fails, the arena is not handed back, and goes with the program's. */
    Arena *arena = program->tables->spare_scratch;
    arena = arena ? arena : arena_new(program->arena);
    program->tables->spare_scratch = NULL;
    Graph scratch = {.program = program,
                     .arena = arena,
                     .branch = node->graph->branch,
                     .names = {.arena = arena}};
    infer_in(&scratch, node, outer, found, data);
    arena_free(program->tables->spare_scratch);
    arena_clear(arena);
    program->tables->spare_scratch = arena;
}
