/* A plan, but for the contents of its weights. plan_verify checks what its parts say of each other.
 */
#include "pfx/serializers.h"

#include <limits.h>
#include <string.h>

static const char *const port_names[] = {
    [PORT_TENSOR] = "tensor", [PORT_INT] = "int",       [PORT_BOOL] = "bool",
    [PORT_FLOAT] = "float",   [PORT_STRING] = "string", [PORT_NONE] = "none"};

static const char *const role_names[] = {
    [BUFFER_TEMPORARY] = "temporary", [BUFFER_INPUT] = "input", [BUFFER_OUTPUT] = "output",
    [BUFFER_CONSTANT] = "constant",   [BUFFER_STATE] = "state", [BUFFER_FAULT] = "fault"};

static const char *const step_names[] = {
    [STEP_LAUNCH] = "launch", [STEP_MATMUL] = "matmul",     [STEP_READ_SIZE] = "read_size",
    [STEP_CHECK] = "check",   [STEP_SET_SIZE] = "set_size", [STEP_JUMP] = "jump",
    [STEP_START] = "start",   [STEP_WAIT] = "wait",         [STEP_UNDO] = "undo"};

static const char *const collective_names[] = {[COLLECTIVE_ALL_REDUCE] = "all_reduce",
                                               [COLLECTIVE_ALL_GATHER] = "all_gather",
                                               [COLLECTIVE_REDUCE_SCATTER] = "reduce_scatter",
                                               [COLLECTIVE_ALL_TO_ALL] = "all_to_all",
                                               [COLLECTIVE_BROADCAST] = "broadcast"};

static const char *const reduction_names[] = {
    [REDUCE_NONE] = "",     [REDUCE_SUM] = "sum", [REDUCE_AVG] = "avg",
    [REDUCE_MIN] = "min",   [REDUCE_MAX] = "max", [REDUCE_PRODUCT] = "product",
    [REDUCE_BAND] = "band", [REDUCE_BOR] = "bor", [REDUCE_BXOR] = "bxor"};

static double code_real(Record *record, int tag, double value) {
    int64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = code_integer(record, tag, bits);
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void code_shape(Record *record, int tag, Shape *shape) {
    VEC(Size) dims = {shape->dims, shape->rank};
    CODE_LIST(record, tag, &size_serializer, dims);
    for (int i = 0; record->reading && i < dims.count; i++) {
        shape_push(shape, dims.items[i]);
    }
}

static int *code_positions(Record *record, int tag, const int *items, int *count) {
    Integers wide = {0};
    for (int i = 0; i < *count; i++) {
        PUSH(record->arena, wide, items[i]);
    }
    wide = code_integers(record, tag, wide);
    if (!record->reading) {
        return (int *)items;
    }
    int *positions = NEW_ARRAY(record->arena, int, wide.count);
    for (int i = 0; i < wide.count; i++) {
        if (wide.items[i] < 0 || wide.items[i] > INT_MAX) {
            fail_malformed(record->what, "has a number out of range");
        }
        positions[i] = (int)wide.items[i];
    }
    *count = wide.count;
    return positions;
}

static void code_port(Record *record, void *item) {
    Port *port = item;
    port->kind = CODE_CHOICE(record, 1, port->kind, port_names);
    port->name = code_string(record, 2, port->name);
    if (port->kind == PORT_TENSOR) {
        port->dtype = code_dtype(record, 3, port->dtype);
        code_shape(record, 4, &port->shape);
        port->buffer = code_count(record, 5, port->buffer);
    } else if (port->kind == PORT_INT || port->kind == PORT_BOOL) {
        code_record(record, 6, &size_serializer, &port->size);
    } else if (port->kind == PORT_FLOAT) {
        port->real = code_real(record, 7, port->real);
    } else if (port->kind == PORT_STRING) {
        port->string = code_string(record, 8, port->string);
    }
}

static void code_buffer(Record *record, void *item) {
    PlanBuffer *buffer = item;
    buffer->role = CODE_CHOICE(record, 1, buffer->role, role_names);
    buffer->name = code_optional_string(record, 2, buffer->name);
    buffer->dtype = code_dtype(record, 3, buffer->dtype);
    code_record(record, 4, &size_serializer, &buffer->count);
}

static void code_collective(Record *record, void *item) {
    Collective *collective = item;
    collective->kind = CODE_CHOICE(record, 1, collective->kind, collective_names);
    collective->reduction = CODE_CHOICE(record, 2, collective->reduction, reduction_names);
    collective->group = code_string(record, 3, collective->group);
    collective->members = code_count(record, 4, collective->members);
    collective->root = code_count(record, 5, collective->root);
}

static void code_step(Record *record, void *item) {
    static const Serializer collective_serializer = {"a collective", code_collective};
    Step *step = item;
    step->kind = CODE_CHOICE(record, 1, step->kind, step_names);
    step->kernel = code_count(record, 2, step->kernel);
    code_record(record, 3, &size_serializer, &step->groups);
    step->buffers.items = code_positions(record, 4, step->buffers.items, &step->buffers.count);
    CODE_LIST(record, 5, &size_serializer, step->scalars);
    step->symbol = code_symbol(record, 6, step->symbol);
    code_record(record, 7, &size_serializer, &step->condition);
    code_record(record, 8, &size_serializer, &step->value);
    step->destination = code_count(record, 9, step->destination);
    step->message = code_optional_string(record, 10, step->message);
    step->origins.items = code_positions(record, 11, step->origins.items, &step->origins.count);
    code_record(record, 12, &size_serializer, &step->flops);
    code_record(record, 13, &size_serializer, &step->bytes);
    if (step->kind == STEP_START) {
        code_record(record, 14, &collective_serializer, &step->collective);
    }
}

static void code_origin(Record *record, void *item) {
    Origin *origin = item;
    origin->name = code_string(record, 1, origin->name);
    origin->op = code_string(record, 2, origin->op);
    origin->module = code_string(record, 3, origin->module);
    origin->source_line = code_string(record, 4, origin->source_line);
    origin->custom = code_optional_string(record, 5, origin->custom);
}

static void code_fault(Record *record, void *item) {
    const char **message = item;
    *message = code_string(record, 1, *message);
}

static void code_lists(Record *record, Plan *plan) {
    static const Serializer port_serializer = {"a port", code_port};
    CODE_LIST(record, 3, &port_serializer, plan->inputs);
    CODE_LIST(record, 4, &port_serializer, plan->outputs);
    CODE_LIST(record, 5, &port_serializer, plan->mutated_inputs);
    CODE_LIST(record, 6, (&(Serializer){"a buffer", code_buffer}), plan->buffers);
    CODE_LIST(record, 7, &kernel_serializer, plan->kernels);
    CODE_LIST(record, 8, (&(Serializer){"a step", code_step}), plan->steps);
    CODE_LIST(record, 9, (&(Serializer){"an origin", code_origin}), plan->origins);
    CODE_LIST(record, 10, (&(Serializer){"a fault", code_fault}), plan->faults);
}

/* A reader needs the table of symbols first, but a writer has all of it only at the end. It starts
 * with the inputs' symbols. */
static void code_plan(Record *record, void *item) {
    Plan *plan = item;
    SymbolTable table = {size_pool_new(record->arena), {.arena = record->arena}};
    record->scope = &table;
    EACH(symbol, plan->symbols)
        symbol_position(&table, *symbol);
    int of_inputs = code_count(record, 2, table.all.count);
    if (record->reading) {
        CODE_LIST(record, 1, &symbol_serializer, table.all);
        if (of_inputs > table.all.count) {
            fail_malformed(record->what, "has too few symbols");
        }
        plan->symbols.items = table.all.items;
        plan->symbols.count = of_inputs;
    }
    code_lists(record, plan);
    if (!record->reading) {
        CODE_LIST(record, 1, &symbol_serializer, table.all);
    }
    record->scope = NULL;
}

const Serializer plan_serializer = {"a plan", code_plan};
