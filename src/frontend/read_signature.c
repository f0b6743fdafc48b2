/* The program's inputs and outputs. */
#include "frontend/reader.h"

#include "frontend/damage.h"

#include <string.h>

static const char *describe_use(const Scope *scope, const Json *graph, const ValueRecord *record) {
    const char *quoted = record ? string_printf(scope->scratch, "\"%s\"}", record->name) : NULL;
    EACH_JSON(node, record ? json_get(graph, "nodes") : NULL) {
        const Json *inputs = json_get(node, "inputs");
        if (memmem(inputs->text, inputs->length, quoted, strlen(quoted))) {
            return string_printf(scope->scratch, " and is first used by %s",
                                 describe_node(scope->scratch, node));
        }
    }
    return "";
}

static _Noreturn void fail_stray_input(const Scope *scope, const Json *graph, int position) {
    const Json *json = json_at(json_get(graph, "inputs"), position);
    const ValueRecord *record = scope_find(scope, json);
    const char *value = json_source(scope->scratch, json_variant(json));
    if (record) {
        Value type = read_input_type(scope, record, UNKNOWNS_OF_PROGRAM);
        value = string_printf(scope->scratch, "%s, %s%s", record->name, dtype_name(type.dtype),
                              shape_string(scope->scratch, &type.shape));
    }
    fail(PF_BAD_INPUT,
         "input %d of the graph (%.200s) has no place in the signature: it comes from the archive%s"
         "; whatever added it after export must also add it to the signature",
         position, value, describe_use(scope, graph, record));
}

static void attach_data(const Scope *scope, StoredTensor stored, Value *type) {
    Reader *reader = scope->reader;
    Arena *arena = reader->program->arena;
    Shape shape = shape_of_tensor(&stored.tensor);
    if (type->kind != VALUE_TENSOR || stored.tensor.dtype != type->dtype ||
        !shape_same(&shape, &type->shape)) {
        fail_damaged("it is stored as %s%s, but the graph takes %s%s",
                     dtype_name(stored.tensor.dtype), shape_string(scope->scratch, &shape),
                     dtype_name(type->dtype), shape_string(scope->scratch, &type->shape));
    }
    type->data = arena_copy(arena, &stored.tensor, 1, sizeof stored.tensor);
    EagerLayout layout = layout_in_storage(&stored.tensor, stored.storage);
    type->layout = arena_copy(arena, &layout, 1, sizeof layout);
    if (!tensor_count(type->data)) {
        return;
    }
    StoredInput *kept = NEW(arena, StoredInput);
    *kept = (StoredInput){stored.storage, type->dtype};
    *map_slot(&reader->extras->stored, &stored.tensor.data, sizeof stored.tensor.data) = kept;
}

static const struct {
    const char *spec, *target;
    InputKind kind;
} stored_kinds[] = {
    {"parameter", "parameter_name", INPUT_PARAMETER},
    {"buffer", "buffer_name", INPUT_BUFFER},
    {"tensor_constant", "tensor_constant_name", INPUT_CONSTANT},
};

static Input classify(const Scope *scope, const Json *spec) {
    Arena *arena = scope->graph->arena;
    if (json_has_key(spec, "user_input")) {
        return (Input){INPUT_USER};
    }
    if (json_has_key(spec, "constant_input")) {
        return (Input){INPUT_SPECIALISED, json_string(arena, json_get(spec, "name")),
                       .literal = read_argument(scope, json_get(spec, "value"))};
    }
    for (int i = 0; i < COUNT_OF(stored_kinds); i++) {
        if (json_has_key(spec, stored_kinds[i].spec)) {
            return (Input){stored_kinds[i].kind,
                           .target = json_string(arena, json_get(spec, stored_kinds[i].target)),
                           .persistent = stored_kinds[i].kind == INPUT_BUFFER &&
                                         json_bool(json_get(spec, "persistent"))};
        }
    }
    if (json_has_key(spec, "custom_obj")) {
        fail(PF_UNSUPPORTED, "the custom object %s of class %s is not supported; use tensors",
             json_string(arena, json_get(spec, "custom_obj_name")),
             json_string(arena, json_get(json_get(spec, "arg"), "class_fqn")));
    }
    fail(PF_UNSUPPORTED, "an input of the kind `%s` is not supported", json_key(arena, spec));
}

static bool spec_fits(const Scope *scope, const Json *spec, const Input *input, const Json *json) {
    const ValueRecord *record = scope_find(scope, json);
    if (input->kind == INPUT_SPECIALISED) {
        if (record || input->literal.kind == ARG_INTS || input->literal.kind == ARG_LIST ||
            input->literal.kind == ARG_VALUE) {
            return false;
        }
        Arg literal = read_argument(scope, json);
        return arg_same(&literal, &input->literal);
    }
    const Json *arg = json_get(spec, "arg");
    return record && !record->value &&
           record == (input->target ? scope_find_tensor(scope, arg) : scope_find(scope, arg));
}

static void add_input(const Scope *scope, Input input, ValueRecord *record) {
    Reader *reader = scope->reader;
    if (!input.target) {
        PUSH(reader->scratch, reader->user_inputs, scope->graph->inputs.count);
    }
    if (!record) {
        graph_add_input(scope->graph, input, NULL);
        return;
    }
    input.name = string_copy(scope->graph->arena, record->name);
    Context context;
    context_enter(&context, input.target ? "weight" : "input",
                  input.target ? input.target : input.name);
    if (record->kind != VALUE_TENSOR && record->kind != VALUE_INT) {
        fail(PF_UNSUPPORTED, "a float or bool that varies is not supported; pass a tensor");
    }
    Value type = read_input_type(scope, record, UNKNOWNS_OF_PROGRAM);
    if (input.target) {
        const Pickle weight = container_tensor(scope->scratch, reader->container, input.target);
        if (weight.kind == PICKLE_SUBCLASS) {
            record->subclass = arena_copy(reader->scratch, &weight, 1, sizeof weight);
            context_leave(&context);
            return;
        }
        attach_data(scope, *weight.stored, &type);
    }
    context_leave(&context);
    record->value = graph_add_input(scope->graph, input, &type);
    const Json *trainable = json_find(record->type, "requires_grad");
    if (trainable && json_bool(trainable)) {
        map_put_name(&reader->extras->trainable, input.name, (void *)input.name);
    }
    if (!reader->extras->device) {
        reader->extras->device =
            json_source(scope->graph->arena, json_find(record->type, "device"));
    }
}

static void read_nesting(const Scope *scope, const Json *module) {
    Reader *reader = scope->reader;
    ArchiveExtras *extras = reader->extras;
    Arena *arena = reader->program->arena;
    const Json *root = json_get(json_at(json_get(module, "module_call_graph"), 0), "signature");
    const Json *tuples = json_find(module, "treespec_namedtuple_fields");
    int leaves;
    extras->inputs = input_tree_parse(arena, root, tuples, &leaves);
    if (leaves < reader->user_inputs.count) {
        fail_stray_input(scope, json_get(module, "graph"), reader->user_inputs.items[leaves]);
    }
    if (leaves > reader->user_inputs.count) {
        fail_damaged("the caller passes %d inputs, but the graph takes %d", leaves,
                     reader->user_inputs.count);
    }
    extras->facts.input_tree = json_string(arena, json_get(root, "in_spec"));
    extras->facts.output_tree = json_string(arena, json_get(root, "out_spec"));
    extras->facts.argument_names = json_source(arena, json_find(root, "forward_arg_names"));
    extras->facts.named_tuples = json_source(arena, tuples);
}

/* Pairs each of the graph's inputs or outputs with its spec. */
static const Json *next_spec(const Json *specs, const Json *previous) {
    const Json *next = previous ? previous + previous->extent : specs + 1;
    return next < specs + specs->extent ? next : NULL;
}

void read_inputs(Scope *scope, const Json *module) {
    const Json *graph = json_get(module, "graph"), *spec = NULL;
    const Json *specs = json_get(json_get(module, "signature"), "input_specs");
    int position = 0;
    EACH_JSON(json, json_get(graph, "inputs")) {
        spec = next_spec(specs, spec);
        Input input = spec ? classify(scope, json_variant(spec)) : (Input){0};
        if (!spec || !spec_fits(scope, json_variant(spec), &input, json)) {
            fail_stray_input(scope, graph, position);
        }
        position++;
        add_input(scope, input, scope_find(scope, json));
    }
    if (next_spec(specs, spec)) {
        fail_damaged("the signature has more inputs than the graph");
    }
    read_nesting(scope, module);
}

static Value *find_mutated(const Scope *scope, const Json *spec, const Map *by_target) {
    const char *kind = json_key(scope->scratch, spec);
    if (!string_ends_with(kind, "_mutation")) {
        fail(PF_UNSUPPORTED, "an output of the kind `%s` is not supported; export for inference",
             kind);
    }
    const char *key =
        string_printf(scope->scratch, "%.*s_name", (int)(strlen(kind) - strlen("_mutation")), kind);
    const char *name = json_string(scope->scratch, json_get(spec, key));
    const ValueRecord *record = map_get_name(&scope->records, name);
    Value *input = json_has_key(spec, "user_input_mutation") ? (record ? record->value : NULL)
                                                             : map_get_name(by_target, name);
    if (!input || input->node || input->kind != VALUE_TENSOR) {
        fail_damaged("an output mutates %s, which is not an input tensor", name);
    }
    return input;
}

/* The new contents are copied in, which broadcasts and converts them. */
static void add_mutation(const Scope *scope, Value *input, Arg contents) {
    if (!arg_is_tensor(&contents)) {
        fail_damaged("the new contents of %s are not a tensor", input->name);
    }
    Value *value = contents.value;
    Builder b = builder_at_end(scope->graph, value->node ? value->node->meta : NULL);
    if (value->dtype != input->dtype) {
        value = CALL(&b, OP_TO_COPY, value, input->dtype);
    }
    if (!shape_same(&value->shape, &input->shape)) {
        value = CALL(&b, OP_EXPAND, value, &input->shape);
    }
    graph_add_mutation(scope->graph, input, value);
}

void read_outputs(const Scope *scope, const Json *module) {
    Map by_target = {.arena = scope->scratch};
    EACH(input, scope->graph->inputs) {
        if (input->target) {
            map_put_name(&by_target, input->target, input->value);
        }
    }
    const Json *outputs = json_get(json_get(module, "graph"), "outputs"), *spec = NULL;
    const Json *specs = json_get(json_get(module, "signature"), "output_specs");
    if (specs->count != outputs->count) {
        fail_damaged("the graph has %d outputs, and its signature %d", outputs->count,
                     specs->count);
    }
    EACH_JSON(json, outputs) {
        spec = next_spec(specs, spec);
        Arg arg = read_argument(scope, json);
        if (arg.kind == ARG_LIST || arg.kind == ARG_INTS) {
            fail_damaged("an output is a list");
        }
        if (json_has_key(json_variant(spec), "user_output")) {
            graph_add_output(scope->graph, arg);
        } else {
            add_mutation(scope, find_mutated(scope, json_variant(spec), &by_target), arg);
        }
    }
}
