/* Nodes and their subgraphs. */
#include "frontend/reader.h"
#include "ir/custom.h"
#include "ir/rewrite.h"

#include "frontend/autocast.h"
#include "frontend/damage.h"

#include <string.h>

typedef VEC(Arg) ReadArgs;

/* The same size has many spellings, so where the operand's is known to fit, that one is used. */
static Value type_from_operand(const Scope *scope, const ValueRecord *record, const Arg *operand) {
    const Value *outer = operand && arg_is_tensor(operand) ? operand->value : NULL;
    const Json *sizes = json_find(record->type, "sizes");
    int dropped = outer && sizes ? outer->shape.rank - sizes->count : -1;
    if (record->kind != VALUE_TENSOR || dropped < 0 || dropped > 1) {
        return read_input_type(scope, record, UNKNOWNS_OF_SUBGRAPH);
    }
    Value type = {.dtype = recorded_dtype(record), .shape = outer->shape};
    if (dropped) { /* scan and map see one slice at a time */
        shape_remove(&type.shape, 0);
    }
    const Size *dim = type.shape.dims;
    EACH_JSON(extent, sizes) {
        Size recorded;
        if (!read_size(scope->reader, extent, UNKNOWNS_FAIL, &recorded)) {
            adopt_symbol(scope->reader, extent, *dim);
        }
        dim++;
    }
    type.layout = read_layout(scope->reader, record->type, type.shape.rank);
    return type;
}

static void read_subgraph_input(Scope *scope, const Op *op, const Json *json, const Arg *operand) {
    ValueRecord *record = scope_find(scope, json);
    Size known;
    /* A while loop may carry its ints, so they need not stay what they start as. */
    if (record && record->kind == VALUE_INT && operand && operand->kind == ARG_INT &&
        op->id != OP_WHILE_LOOP && !read_size(scope->reader, record->type, UNKNOWNS_FAIL, &known)) {
        adopt_symbol(scope->reader, record->type, operand->size);
    }
    if (record) {
        Value type = type_from_operand(scope, record, operand);
        const char *name = string_copy(scope->graph->arena, record->name);
        record->value = graph_add_input(scope->graph, (Input){INPUT_USER, name}, &type);
        return;
    }
    Arg literal = read_argument(scope, json);
    if (literal.kind != ARG_INT) {
        fail(PF_UNSUPPORTED, "a subgraph takes the constant %.100s; pass a tensor instead",
             json_source(scope->scratch, json));
    }
    graph_add_input(scope->graph, (Input){INPUT_USER, "constant"},
                    &(Value){.kind = VALUE_INT, .dtype = PF_INT64, .size = literal.size});
}

static Graph *read_subgraph(const Scope *outer, const Op *op, const Json *argument,
                            ReadArgs operands, bool autocast) {
    Program *program = outer->reader->program;
    const Json *json = json_get(argument, "graph"), *inputs = json_get(json, "inputs");
    Graph *graph = graph_new(program, json_string(program->arena, json_get(argument, "name")));
    bool always_runs = op->id == OP_GRAD_REGION || op->id == OP_AUTOCAST_REGION;
    graph->branch = always_runs ? outer->graph->branch : ++outer->reader->branch_count;
    Scope scope = scope_open(outer->reader, graph, json);
    scope.autocast = autocast;
    const Reader outside = *outer->reader;
    if (!always_runs) {
        enter_branch(outer->reader);
    }
    int position = 0;
    EACH_JSON(input, inputs) {
        read_subgraph_input(&scope, op, input,
                            operands.count == inputs->count ? &operands.items[position++] : NULL);
    }
    read_nodes(&scope, json);
    EACH_JSON(output, json_get(json, "outputs")) {
        graph_add_output(graph, read_argument(&scope, output));
    }
    if (!always_runs) {
        leave_branch(outer->reader, &outside);
    }
    arena_free(scope.scratch);
    return graph;
}

static void flatten(Arena *arena, ReadArgs *flat, const Arg *arg) {
    if (arg->kind == ARG_LIST) {
        EACH(item, arg->list) {
            PUSH(arena, *flat, *item);
        }
    } else if (arg->kind == ARG_INTS) {
        EACH(size, arg->ints) {
            PUSH(arena, *flat, arg_size(*size));
        }
    } else {
        PUSH(arena, *flat, *arg);
    }
}

/* Release 2.6 has `dim` and `reverse` before scan's last argument. */
static void drop_scan_options(ReadArgs *args) {
    enum { DIM = 3, REVERSE, EXTRA };
    if (args->count <= EXTRA) {
        return;
    }
    const Arg first = arg_int(0), forwards = arg_bool(false);
    if (!arg_same(&args->items[DIM], &first) || !arg_same(&args->items[REVERSE], &forwards)) {
        fail(PF_UNSUPPORTED, "a scan that is reversed or not along dimension 0 must be exported "
                             "with PyTorch 2.7 or later");
    }
    args->items[DIM] = args->items[EXTRA];
    args->count = DIM + 1;
}

/* Higher-order and scalar operators have no schema in PyTorch. Subgraphs take what follows them. */
static ReadArgs read_by_position(const Scope *scope, const Op *op, const Json *inputs) {
    ReadArgs args = {0}, operands = {0};
    EACH_JSON(input, inputs) {
        const Json *json = json_get(input, "arg");
        if (json_find(json, "as_graph")) {
            PUSH(scope->scratch, args, {.kind = ARG_GRAPH});
            operands.count = 0;
        } else {
            PUSH(scope->scratch, args, read_argument(scope, json));
            flatten(scope->scratch, &operands, &args.items[args.count - 1]);
        }
    }
    bool autocast = autocast_inside(op, args.items, args.count, scope->autocast);
    Arg *arg = args.items;
    EACH_JSON(input, inputs) {
        const Json *subgraph = json_find(json_get(input, "arg"), "as_graph");
        if (subgraph) {
            arg->graph = read_subgraph(scope, op, subgraph, operands, autocast);
        }
        arg++;
    }
    if (op->id == OP_SCAN) {
        drop_scan_options(&args);
    }
    return args;
}

static int find_param(const Schema *schema, bool in_place, const char *name, bool is_first) {
    for (int i = 0; i < schema->count; i++) {
        /* An in-place form calls its first parameter `self`, even where dropout says `input`. */
        if (string_equal(schema->items[i].name, name) || (in_place && string_equal(name, "self"))) {
            return i;
        }
    }
    /* PyTorch keeps the order of parameters, but has renamed some first ones, such as `grad`. */
    if (is_first && schema->count && !schema->items[0].fallback) {
        return 0;
    }
    fail(PF_UNSUPPORTED, "its argument `%s` is unknown; export with an earlier PyTorch", name);
}

static bool is_parameter(const Schema *schema, const char *name) {
    EACH(param, *schema) {
        if (string_equal(param->name, name)) {
            return true;
        }
    }
    return false;
}

static ReadArgs read_by_name(const Scope *scope, const Op *op, bool in_place, const Json *inputs,
                             Arg *out) {
    const Schema *schema = program_schema(scope->reader->program, op);
    ReadArgs args = {NEW_ARRAY(scope->scratch, Arg, schema->count), schema->count, schema->count};
    bool *given = NEW_ARRAY(scope->scratch, bool, schema->count);
    bool is_first = true;
    EACH_JSON(input, inputs) {
        const char *name = json_string(scope->scratch, json_get(input, "name"));
        Arg arg = read_argument(scope, json_get(input, "arg"));
        if (string_equal(name, "out") && op->id != OP_CUSTOM && !is_parameter(schema, name)) {
            *out = arg;
            continue;
        }
        int i = find_param(schema, in_place, name, is_first);
        is_first = false;
        args.items[i] = arg;
        given[i] = true;
    }
    for (int i = 0; i < schema->count; i++) {
        const Param *param = &schema->items[i];
        if (!given[i] && !param->fallback) {
            fail_damaged("its argument `%s` is missing", param->name);
        }
        if (!given[i]) {
            args.items[i] = *param->fallback;
        }
    }
    return args;
}

typedef VEC(ValueRecord *) ValueRecords;

/* Flattened; NULL for a result that is None. */
static ValueRecords find_results(const Scope *scope, const Json *node) {
    ValueRecords records = {0};
    EACH_JSON(output, json_get(node, "outputs")) {
        const Json *list = json_find(output, "as_tensors");
        if (!list) {
            PUSH(scope->scratch, records, scope_find(scope, output));
        }
        EACH_JSON(tensor, list) {
            PUSH(scope->scratch, records, scope_find_tensor(scope, tensor));
        }
    }
    return records;
}

/* Export gives an LSTM's final state a dimension too many, and gets the dtypes of the others and
 * the sizes of unique_consecutive wrong. */
static bool is_recorded_wrongly(const Op *op) {
    return string_starts_with(op->name, "aten.lstm.") || strstr(op->name, "unique") ||
           op->id == OP_BINCOUNT;
}

/* The value of a custom operator's RESULT_TYPES. */
static Arg recorded_types(const Scope *scope, ValueRecords records) {
    ReadArgs types = {0};
    EACH(record, records) {
        if (!*record || (*record)->kind != VALUE_TENSOR) {
            fail(PF_UNSUPPORTED, "a custom operator can only return tensors");
        }
        const Value type = read_input_type(scope, *record, UNKNOWNS_FAIL);
        PUSH(scope->scratch, types, arg_dtype(type.dtype));
        PUSH(scope->scratch, types,
             arg_shape(arena_copy(scope->scratch, &type.shape, 1, sizeof(Shape))));
    }
    return arg_list(types.items, types.count);
}

/* Where a record is known to be unreliable, the inferred type stands, as eager's does. That goes
 * for later results too: those that only training needs have no fixed type. */
static void define_results(const Scope *scope, const Node *node, ValueRecords records) {
    for (int i = 0; i < records.count; i++) {
        ValueRecord *record = records.items[i];
        if (!record) {
            continue;
        }
        if (i < node->results.count) {
            define_result(scope, record, node->results.items[i]);
        } else {
            record->objection = string_printf(scope->reader->scratch,
                                              "%s is result %d of an operator that gives %d",
                                              record->name, i + 1, node->results.count);
        }
        const bool is_extra = i && !(node->op->flags & RETURNS_LIST) && !node->has_subgraphs;
        if (record->value && record->objection &&
            (is_extra || scope->reader->misled || is_recorded_wrongly(node->op))) {
            record->objection = NULL;
            record->misleads =
                recorded_dtype(record) != record->value->dtype ? ABOUT_DTYPES : ABOUT_SHAPES;
        } else if (!i) {
            check_usable(record);
        }
    }
}

/* Eager would resize `out`, and outside pointwise operators would compute in its dtype. */
static Node *write_to_out(Builder *b, const Node *node, const Arg *out) {
    Value *result = node->results.count == 1 && arg_is_tensor(out) ? node->results.items[0] : NULL;
    if (!result || !shape_same(&result->shape, &out->value->shape) ||
        (result->dtype != out->value->dtype && !(node->op->flags & POINTWISE))) {
        fail(PF_UNSUPPORTED, "`out` differs from the result in shape or dtype; drop that argument");
    }
    return build_in_place(b, &op_table[OP_COPY], (const Arg[]){*out, arg_value(result)}, 2);
}

/* Within its elements, resize_ is a view of the storage. Growing moves the storage for every alias,
 * so it is taken only for a tensor that can have none. */
static Node *resize_in_place(Builder *b, const Op *op, const ReadArgs *args) {
    Node *copy = build_node(b, op, args->items, args->count);
    Value *self = get_self(copy);
    const Shape shape = copy->results.items[0]->shape, strides = shape_strides(&shape);
    const bool is_plain = !has_arg(copy, "memory_format") && !shape_same(&shape, &self->shape);
    const bool is_fresh = self->node && !self->node->in_place && !self->node->has_subgraphs &&
                          !(self->node->op->flags & (VIEW | MAYBE_VIEW)) &&
                          value_use_count(self) == 1;
    const bool fits = size_known_le(shape_count(&shape), shape_count(&self->shape));
    if (is_plain && !fits && is_fresh &&
        (self->shape.rank < 2 || size_is(shape_count(&self->shape), 0))) {
        return copy;
    }
    node_erase(copy);
    if (is_plain && fits) {
        return BUILD(b, OP_AS_STRIDED, self, &shape, &strides);
    }
    return build_in_place(b, op, args->items, args->count);
}

/* Export assumes that x[:1] and x[-1:] have one element, and lets that broadcast or be squeezed.
 * If x may be empty, we would infer a size of 0 or 1, which does neither; and the addresses would
 * be slow, for x[-1] too. So x must not be empty. In the main graph, that raises its size's minimum
 * to 1. In a subgraph, which may not run, the slice becomes a select, which checks its index. */
static Node *require_single_element(const Scope *scope, Builder *b, Node *node,
                                    const ReadArgs *args) {
    Reader *reader = scope->reader;
    Value *self = get_self(node);
    const int dim = get_dim(node, "dim", self->shape.rank);
    const bool is_slice = node->op->id == OP_SLICE;
    if (is_slice && !(size_is(get_size(node, "step"), 1) &&
                      is_one_unless_empty(reader, node->results.items[0]->shape.dims[dim]))) {
        return node;
    }
    const bool exists =
        scope->graph == reader->program->graph && assume_nonempty(reader, self->shape.dims[dim]);
    if (!is_slice) {
        return node;
    }
    Size index = has_arg(node, "start") ? get_size(node, "start") : size_of(0);
    node_erase(node);
    if (exists) {
        return build_node(b, &op_table[OP_SLICE], args->items, args->count);
    }
    if (size_known_le(size_add(index, self->shape.dims[dim]), size_of(0))) {
        index = size_of(0); /* a slice's start is clamped */
    }
    b->name = NULL;
    return BUILD(b, OP_UNSQUEEZE, BUILD(b, OP_SELECT, self, dim, index)->results.items[0], dim);
}

static void read_node(const Scope *scope, const Json *json) {
    Program *program = scope->reader->program;
    Meta *meta = read_meta(program->arena, json);
    Context context;
    context_enter(&context, NULL, meta_describe(scope->scratch, meta, NULL));
    bool in_place;
    const Op *op = find_op(scope->reader, meta->op, &in_place);
    ValueRecords records = find_results(scope, json);
    meta->result_count = records.count;
    const ValueRecord *first = records.count ? records.items[0] : NULL;
    DType dtype = first ? recorded_dtype(first) : NO_DTYPE;
    const Json *name = json_find(json, "name"), *inputs = json_get(json, "inputs");
    if (name || first) {
        meta->name =
            name ? json_string(program->arena, name) : string_copy(program->arena, first->name);
    }

    Arg out = arg_none();
    const int carried_before = scope->reader->carried_count;
    ReadArgs args = op_has_schema(op) ? read_by_name(scope, op, in_place, inputs, &out)
                                      : read_by_position(scope, op, inputs);
    if (op->id == OP_CUSTOM) {
        args.items[args.count - 1] = recorded_types(scope, records);
    }
    Builder b = builder_at_end(scope->graph, meta);
    /* Operators from outside ATen see their operands as they are. */
    const bool may_cast = !in_place && string_starts_with(op->name, "aten.") &&
                          !(scope->reader->misled & ABOUT_DTYPES);
    if (op->id == OP_ASSERT_METADATA && scope->reader->misled) {
        context_leave(&context);
        return;
    }
    if (scope->autocast && may_cast) {
        autocast_operands(&b, op, args.items, args.count, dtype);
    }
    b.name = first && out.kind == ARG_NONE ? first->name : NULL;
    Node *node = in_place && (op->id == OP_RESIZE || op->id == OP_RESIZE_AS)
                     ? resize_in_place(&b, op, &args)
                 : may_cast && out.kind == ARG_NONE
                     ? build_for_dtype(&b, op, args.items, args.count, dtype)
                     : (in_place ? build_in_place : build_node)(&b, op, args.items, args.count);
    if (scope->reader->carried_count > carried_before) { /* no check on it could ever be made */
        fail(PF_UNSUPPORTED, "a subgraph has a size that its operands do not tell; make it static");
    }
    if (node->op->id == OP_SLICE || node->op->id == OP_SELECT) {
        node = require_single_element(scope, &b, node, &args);
    }
    if (out.kind != ARG_NONE) {
        node = write_to_out(&b, node, &out);
    }
    if (name && node->results.count != 1) {
        node_rename(node, meta->name);
    }
    define_results(scope, node, records);
    meta->name = meta->name ? meta->name : node->name;
    context_leave(&context);
}

void read_nodes(Scope *scope, const Json *graph) {
    EACH_JSON(node, json_get(graph, "nodes")) {
        if (is_inner_tensor_access(read_target(scope->scratch, node))) {
            read_inner_tensor(scope, node);
        } else {
            read_node(scope, node);
        }
        arena_clear(scope->scratch);
    }
}
