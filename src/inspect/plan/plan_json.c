/* plan.json: one buffer, kernel or step a line. */
#include "inspect/plan/plan_json.h"
#include "inspect/plan/reports.h"
#include "plan/collective.h"

#include <inttypes.h>

/* Every member but the first of its object. */
static void put_string(Text *text, const char *key, const char *value) {
    text_printf(text, ", \"%s\": ", key);
    json_quote(text, value);
}

/* A number, or an expression in Python's syntax. */
static void print_size(Text *text, Size size) {
    if (size_is_constant(size)) {
        text_printf(text, "%" PRId64, size.constant);
    } else {
        json_quote(text, size_string(text->arena, size));
    }
}

static void put_size(Text *text, const char *key, Size size) {
    text_printf(text, ", \"%s\": ", key);
    print_size(text, size);
}

static void put_sizes(Text *text, const char *key, const Size *sizes, int count) {
    text_printf(text, ", \"%s\": [", key);
    for (int i = 0; i < count; i++) {
        text_printf(text, "%s", i ? ", " : "");
        print_size(text, sizes[i]);
    }
    text_printf(text, "]");
}

static void begin_object(Text *text, const char *key, const char *value) {
    text_printf(text, "{\"%s\": ", key);
    json_quote(text, value);
}

static void print_symbol(Text *text, const Emitted *emitted, const Symbol *const *symbol) {
    (void)emitted;
    begin_object(text, "name", (*symbol)->name);
    text_printf(text, ", \"min\": %" PRId64 ", \"max\": %" PRId64 "}", (*symbol)->range.min,
                (*symbol)->range.max);
}

static void print_port(Text *text, const Emitted *emitted, const Port *port) {
    static const char *const kinds[] = {
        [PORT_TENSOR] = "tensor", [PORT_INT] = "int",       [PORT_BOOL] = "bool",
        [PORT_FLOAT] = "float",   [PORT_STRING] = "string", [PORT_NONE] = "none"};
    (void)emitted;
    begin_object(text, "name", port->name);
    put_string(text, "kind", kinds[port->kind]);
    switch (port->kind) {
    case PORT_TENSOR:
        put_string(text, "dtype", dtype_name(port->dtype));
        put_sizes(text, "shape", port->shape.dims, port->shape.rank);
        put_size(text, "buffer", size_of(port->buffer));
        break;
    case PORT_INT:
    case PORT_BOOL: put_size(text, "value", port->size); break;
    case PORT_FLOAT: put_string(text, "value", string_printf(text->arena, "%a", port->real)); break;
    case PORT_STRING: put_string(text, "value", port->string); break;
    case PORT_NONE: break;
    }
    text_printf(text, "}");
}

static void print_buffer(Text *text, const Emitted *emitted, const PlanBuffer *buffer) {
    static const char *const roles[] = {
        [BUFFER_TEMPORARY] = "temporary", [BUFFER_INPUT] = "input", [BUFFER_OUTPUT] = "output",
        [BUFFER_CONSTANT] = "constant",   [BUFFER_STATE] = "state", [BUFFER_FAULT] = "fault"};
    begin_object(text, "role", roles[buffer->role]);
    if (buffer->name) {
        put_string(text, "name", buffer->name);
    }
    put_string(text, "dtype", dtype_name(buffer->dtype));
    put_size(text, "bytes", size_times(buffer->count, dtype_bytes(buffer->dtype)));
    int64_t offset = emitted->weight_offsets[buffer - emitted->plan->buffers.items];
    if (offset >= 0) {
        put_size(text, "offset", size_of(offset));
    }
    text_printf(text, "}");
}

static void print_kernel(Text *text, const Emitted *emitted, const pf_kernel *const *kernel) {
    begin_object(text, "name", (*kernel)->name);
    put_size(text, "group_size", size_of((*kernel)->group_size));
    if (emitted->usages) {
        const pf_kernel_usage *usage = &emitted->usages[kernel - emitted->plan->kernels.items];
        text_printf(text,
                    ", \"vector_registers\": %d, \"scalar_registers\": %d, "
                    "\"spilled_vector_registers\": %d, \"spilled_scalar_registers\": %d, "
                    "\"local_bytes\": %d, \"scratch_bytes\": %d, \"waves\": %d, \"most_waves\": %d",
                    usage->vector_registers, usage->scalar_registers,
                    usage->spilled_vector_registers, usage->spilled_scalar_registers,
                    usage->local_bytes, usage->scratch_bytes, usage->waves, usage->most_waves);
    }
    text_printf(text, "}");
}

static void put_collective(Text *text, const Step *step) {
    const Collective *collective = &step->collective;
    put_string(text, "collective", collective_kind_name(collective->kind));
    put_string(text, "reduction", reduction_name(collective->reduction));
    put_string(text, "group", collective->group);
    put_size(text, "members", size_of(collective->members));
    put_size(text, "root", size_of(collective->root));
    put_sizes(text, "scalars", step->scalars.items, step->scalars.count);
}

static void print_step(Text *text, const Emitted *emitted, const Step *step) {
    static const char *const kinds[] = {[STEP_LAUNCH] = "launch", [STEP_READ_SIZE] = "read_size",
                                        [STEP_CHECK] = "check",   [STEP_SET_SIZE] = "set_size",
                                        [STEP_JUMP] = "jump",     [STEP_START] = "start",
                                        [STEP_WAIT] = "wait",     [STEP_UNDO] = "undo"};
    const Plan *plan = emitted->plan;
    begin_object(text, "kind", kinds[step->kind]);
    if (step->kind == STEP_UNDO) {
        put_size(text, "after", size_of(step->destination));
    }
    if (step->kind == STEP_LAUNCH || step->kind == STEP_UNDO) {
        put_size(text, "kernel", size_of(step->kernel));
        put_size(text, "groups", step->groups);
        put_sizes(text, "scalars", step->scalars.items, step->scalars.count);
    } else if (step->kind == STEP_READ_SIZE) {
        put_string(text, "symbol", step->symbol->name);
    } else if (step->kind == STEP_SET_SIZE) {
        put_string(text, "symbol", step->symbol->name);
        put_size(text, "value", step->value);
    } else if (step->kind == STEP_JUMP) {
        put_size(text, "condition", step->condition);
        put_size(text, "destination", size_of(step->destination));
    } else if (step->kind == STEP_START) {
        put_collective(text, step);
    } else if (step->kind == STEP_WAIT) {
        put_size(text, "start", size_of(step->destination));
    } else {
        put_size(text, "condition", step->condition);
        put_string(text, "message", step->message);
    }
    text_printf(text, ", \"buffers\": [");
    for (int i = 0; i < step->buffers.count; i++) {
        text_printf(text, "%s%d", i ? ", " : "", step->buffers.items[i]);
    }
    text_printf(text, "], \"nodes\": [");
    for (int i = 0; i < step->origins.count; i++) {
        text_printf(text, "%s", i ? ", " : "");
        json_quote(text, plan->origins.items[step->origins.items[i]].name);
    }
    text_printf(text, "]}");
}

static void print_fault(Text *text, const Emitted *emitted, const char *const *message) {
    (void)emitted;
    json_quote(text, *message);
}

#define PUT_LIST(text, emitted, list, print)                                                       \
    do {                                                                                           \
        text_printf(text, ",\n \"" #list "\": [");                                                 \
        for (int i = 0; i < (emitted)->plan->list.count; i++) {                                    \
            text_printf(text, "%s\n  ", i ? "," : "");                                             \
            print(text, emitted, &(emitted)->plan->list.items[i]);                                 \
        }                                                                                          \
        text_printf(text, "]");                                                                    \
    } while (0)

void report_plan_json(Text *text, const Emitted *emitted) {
    const Device *device = emitted->device;
    text_printf(text, "{\"version\": 1");
    put_string(text, "backend", device->backend.name);
    put_string(text, "target", *device->info.target ? device->info.target : device->info.name);
    put_string(text, "source", emitted->source_file);
    put_string(text, "binary", emitted->binary_file);
    put_string(text, "weights", emitted->weights_file);
    PUT_LIST(text, emitted, symbols, print_symbol);
    PUT_LIST(text, emitted, inputs, print_port);
    PUT_LIST(text, emitted, outputs, print_port);
    PUT_LIST(text, emitted, mutated_inputs, print_port);
    PUT_LIST(text, emitted, buffers, print_buffer);
    PUT_LIST(text, emitted, kernels, print_kernel);
    PUT_LIST(text, emitted, steps, print_step);
    PUT_LIST(text, emitted, faults, print_fault);
    text_printf(text, "}\n");
}
