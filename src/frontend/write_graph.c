#include "frontend/writer.h"

#include "frontend/row_major.h"
#include "frontend/storage.h"

const char *new_name(GraphText *out, const char *stem) {
    const char *name;
    do {
        name = string_printf(out->writer->arena, "%s_x%d", stem, out->names_made++);
    } while (map_get_name(&out->graph->names, name));
    return name;
}

static void write_extents(Writer *writer, Text *text, const char *key, const Shape *shape) {
    text_printf(text, ",\"%s\":[", key);
    for (int d = 0; d < shape->rank; d++) {
        json_separate(text);
        write_extent(writer, text, shape->dims[d]);
    }
    text_printf(text, "]");
}

const StoredInput *find_stored(const Writer *writer, const Tensor *data) {
    const StoredInput *stored = map_get(&writer->extras->stored, &data->data, sizeof data->data);
    for (int d = 0; d < data->rank; d++) {
        if (data->strides[d] < 0 || !data->sizes[d]) {
            return NULL;
        }
    }
    return stored && stored->dtype == data->dtype ? stored : NULL;
}

/* A tensor from the archive keeps its place in its storage; any other is written row-major. */
static EagerLayout choose_layout(const Writer *writer, const Value *value) {
    const StoredInput *stored = value->data ? find_stored(writer, value->data) : NULL;
    if (stored) {
        return layout_in_storage(value->data, stored->storage);
    }
    if (value->layout && !value->data && (!value->node || !writer->program->functional)) {
        return *value->layout;
    }
    return (EagerLayout){shape_strides(&value->shape)};
}

void write_tensor_type(Writer *writer, Text *text, const Value *value) {
    const char *device = writer->extras->device;
    EagerLayout layout = choose_layout(writer, value);
    bool trainable = !value->node && dtype_is_float(dtype_real(value->dtype)) &&
                     map_get_name(&writer->extras->trainable, value->name);
    text_printf(text, "{\"dtype\":%d,\"layout\":%d,\"requires_grad\":%s,\"device\":%s",
                dtype_names[value->dtype].archive, STRIDED_LAYOUT, trainable ? "true" : "false",
                device ? device : "{\"type\":\"cpu\",\"index\":null}");
    write_extents(writer, text, "sizes", &value->shape);
    write_extents(writer, text, "strides", &layout.strides);
    json_print_key(text, "storage_offset");
    write_extent(writer, text, layout.offset);
    text_printf(text, "}");
}

static void declare(GraphText *out, const Value *value, const char *name) {
    Writer *writer = out->writer;
    writer->names[value->id] = name;
    offer_sizes(out, value);
    Text *table = &out->types[value->kind];
    json_print_key(table, name);
    if (value->kind == VALUE_TENSOR) {
        write_tensor_type(writer, table, value);
    } else {
        write_scalar_type(writer, table, value);
    }
}

void write_metadata(Text *text, const MetaField *fields, int count, const char *custom) {
    json_print_key(text, "metadata");
    text_printf(text, "{");
    for (int i = 0; i < count; i++) {
        json_print_key(text, fields[i].key);
        json_print_string(text, fields[i].value);
    }
    if (custom) {
        json_print_key(text, "custom");
        json_print_string(text, custom);
    }
    text_printf(text, "}");
}

void add_node(GraphText *out, const char *target, const char *name, const char *inputs,
              const char *outputs, bool is_tuple_of_one) {
    Text *text = &out->nodes;
    json_separate(text);
    text_printf(text, "{\"target\":\"%s\",\"inputs\":[%s],\"outputs\":[%s]", target, inputs,
                outputs);
    if (is_tuple_of_one) {
        text_printf(text, ",\"is_hop_single_tensor_return\":false");
    }
    json_print_key(text, "name");
    json_print_string(text, name);
    const Meta *meta = out->meta;
    const Meta *origin = !meta->field_count && meta->part_count ? meta->parts[0] : meta;
    write_metadata(text, origin->fields, origin->field_count, meta->custom);
    text_printf(text, "}");
}

static bool is_higher_order(const Node *node) {
    return string_starts_with(node->op->name, "higher_order.");
}

static const char *write_row_major_copy(GraphText *out, const Value *tensor) {
    Writer *writer = out->writer;
    Arena *arena = writer->arena;
    const char *name = new_name(out, "clone");
    json_print_key(&out->types[VALUE_TENSOR], name);
    write_tensor_type(writer, &out->types[VALUE_TENSOR],
                      &(Value){.dtype = tensor->dtype, .shape = tensor->shape, .name = name});
    Arg format = {.kind = ARG_MEMORY_FORMAT, .size = size_of(FORMAT_CONTIGUOUS)};
    Text inputs = {.arena = arena};
    write_input(&inputs, "self", value_argument(writer, tensor), false);
    write_input(&inputs, "memory_format", literal_argument(arena, &format), true);
    const char *copy = name_argument(arena, VALUE_TENSOR, name);
    add_node(out, "torch.ops.aten.clone.default", name, text_string(&inputs), copy, false);
    return copy;
}

static const char *write_subgraph(GraphText *out, const Node *node, int position) {
    const Graph *graph = node->args[position].graph;
    /* It becomes an attribute of the outer module. */
    const char *name = graph->name;
    if (!name || map_get_name(&out->subgraphs, name) || map_get_name(&out->graph->names, name)) {
        name = new_name(out, "subgraph");
    }
    map_put_name(&out->subgraphs, name, (void *)graph);
    Text text = {.arena = out->writer->arena};
    text_printf(&text, "{\"as_graph\":{\"name\":");
    json_print_string(&text, name);
    json_print_key(&text, "graph");
    write_graph(out->writer, &text, graph, !position && node->op->id == OP_WHILE_LOOP);
    text_printf(&text, "}}");
    return text_string(&text);
}

static bool is_default(const Param *param, const Arg *arg) {
    return param->fallback && arg_same(param->fallback, arg);
}

static void write_param(GraphText *out, Text *inputs, const Node *node, int i, const Param *param) {
    const Arg *arg = &node->args[i];
    const char *name = is_higher_order(node) ? "" : node->in_place && !i ? "self" : param->name;
    if (param->rest) {
        EACH(item, arg->list) {
            write_input(inputs, name, write_argument(out, item, param), false);
        }
    } else if (arg->kind == ARG_GRAPH) {
        write_input(inputs, name, write_subgraph(out, node, i), false);
    } else if (!i && node->op->id == OP_CONSTRAIN_RANGE_FOR_SIZE && arg->kind == ARG_INT) {
        /* PyTorch cannot load it with a literal. */
        write_input(inputs, name,
                    name_argument(out->writer->arena, VALUE_INT, name_int(out, arg->size)), false);
    } else if (!i && needs_row_major_copy(node, out->writer->row_major)) {
        write_input(inputs, name, write_row_major_copy(out, arg->value), false);
    } else {
        write_input(inputs, name, write_argument(out, arg, param), param->keyword_only);
    }
}

static const char *write_inputs(GraphText *out, const Node *node) {
    Schema known = *program_schema(node->graph->program, node->op);
    known.count -= node->op->id == OP_CUSTOM; /* PyTorch does not know its RESULT_TYPES */
    const Schema *schema = &known;
    int positional = 0;
    for (int i = 0; i < schema->count; i++) {
        if (!schema->items[i].keyword_only && !is_default(&schema->items[i], &node->args[i])) {
            positional = i + 1;
        }
    }
    Text inputs = {.arena = out->writer->arena};
    for (int i = 0; i < schema->count; i++) {
        if (i < positional || !is_default(&schema->items[i], &node->args[i])) {
            write_param(out, &inputs, node, i, &schema->items[i]);
        }
    }
    return text_string(&inputs);
}

static bool returns_list(const Node *node) {
    return (node->op->flags & RETURNS_LIST) && !is_higher_order(node);
}

static const char *write_results(GraphText *out, const Node *node) {
    Writer *writer = out->writer;
    Text outputs = {.arena = writer->arena};
    bool row_major = results_are_row_major(node, writer->row_major);
    text_printf(&outputs, "%s", returns_list(node) ? "{\"as_tensors\":[" : "");
    EACH(result, node->results) {
        /* Releases before 2.14 give a higher-order node its operator's name. */
        bool may_clash = is_higher_order(node) && !string_starts_with((*result)->name, "getitem");
        declare(out, *result, may_clash ? new_name(out, "getitem") : (*result)->name);
        writer->row_major[(*result)->id] = row_major;
        json_separate(&outputs);
        if (returns_list(node)) {
            write_name(&outputs, "name", writer->names[(*result)->id]);
        } else {
            text_printf(&outputs, "%s", value_argument(writer, *result));
        }
    }
    text_printf(&outputs, "%s", returns_list(node) ? "]}" : "");
    return text_string(&outputs);
}

/* PyTorch's graph has a node for the call and, unless that gives one value, one for each result. */
static const char *call_name(GraphText *out, const Node *node) {
    if (node->results.count == 1 && !returns_list(node) && !is_higher_order(node)) {
        return node->name;
    }
    bool is_original = node->results.count != 1 && string_equal(node->name, node->meta->name);
    return is_original ? node->name : new_name(out, "call");
}

static void write_node(GraphText *out, const Node *node) {
    Arena *arena = out->writer->arena;
    out->meta = node->meta;
    const char *inputs = write_inputs(out, node);
    const char *outputs = write_results(out, node);
    if (returns_list(node) && !node->results.count) {
        return; /* PyTorch cannot load it */
    }
    const char *target = node_target(arena, node);
    if (op_has_schema(node->op) || is_higher_order(node)) {
        target = string_printf(arena, "torch.ops.%s", target);
    }
    add_node(out, target, call_name(out, node), inputs, outputs,
             is_higher_order(node) && node->results.count == 1);
}

static void write_graph_inputs(GraphText *out, Text *text) {
    Writer *writer = out->writer;
    EACH(input, out->graph->inputs) {
        json_separate(text);
        if (!input->value) {
            text_printf(text, "%s", literal_argument(writer->arena, &input->literal));
            continue;
        }
        declare(out, input->value, input->name);
        /* A subgraph's operands may have lost the layout that was recorded. */
        writer->row_major[input->value->id] =
            out->graph == writer->program->graph && input_is_row_major(input->value);
        text_printf(text, "%s", value_argument(writer, input->value));
    }
}

const char **write_graph(Writer *writer, Text *text, const Graph *graph, bool returns_one_tensor) {

    const Text empty = {.arena = writer->arena};
    const Map none = {.arena = writer->arena};
    GraphText out = {writer, graph, empty, {empty, empty, empty, empty}, none, none, none, none};
    text_printf(text, "{\"inputs\":[");
    write_graph_inputs(&out, text);
    EACH_NODE(node, graph) {
        write_node(&out, node);
    }

    out.meta = &no_meta;
    const char **outputs = NEW_ARRAY(writer->arena, const char *, graph->outputs.count);
    text_printf(text, "],\"outputs\":[");
    for (int i = 0; i < graph->outputs.count; i++) {
        outputs[i] = write_argument(&out, graph->outputs.items[i].arg, NULL);
        text_printf(text, "%s%s", i ? "," : "", outputs[i]);
    }
    text_printf(text, "],\"nodes\":[");
    text_append(text, text_string(&out.nodes), out.nodes.length);
    text_printf(text, "],\"is_single_tensor_return\":%s", returns_one_tensor ? "true" : "false");
    for (int kind = 0; kind < COUNT_OF(kind_words); kind++) {
        text_printf(text, ",\"%s_values\":{%s}", kind_words[kind], text_string(&out.types[kind]));
    }
    text_printf(text, ",\"custom_obj_values\":{}}");
    return outputs;
}
