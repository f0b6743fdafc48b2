#include "runtime/inputs.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* For a smaller input, copying is quicker than binding its launches to a new address. */
enum { LEAST_BORROWED_BYTES = 16 << 10 };

static void unbind(Binding *binding) {
    binding->bound = false;
    memory_release(binding->given);
    binding->given = NULL;
}

void inputs_unbind(Inputs *inputs) {
    for (int i = 0; i < inputs->count; i++) {
        unbind(&inputs->bindings[i]);
    }
}

static void close_inputs(void *resource) {
    Inputs *inputs = resource;
    inputs_unbind(inputs);
    for (int i = 0; i < inputs->count; i++) {
        memory_release(inputs->bindings[i].borrowed);
    }
}

Inputs *inputs_new(Arena *arena, const Plan *plan) {
    Inputs *inputs = NEW(arena, Inputs);
    *inputs =
        (Inputs){arena, plan, plan->inputs.count, NEW_ARRAY(arena, Binding, plan->inputs.count),
                 NEW_ARRAY(arena, Measure, plan->inputs.count)};
    inputs->by_name.arena = arena;
    for (int i = plan->inputs.count - 1; i >= 0; i--) {
        map_put_name(&inputs->by_name, plan->inputs.items[i].name, &inputs->bindings[i]);
    }
    arena_defer(arena, close_inputs, inputs);
    return inputs;
}

static const char *port_type(Arena *arena, const Port *port) {
    static const char *const kinds[] = {[PORT_INT] = "int",
                                        [PORT_BOOL] = "bool",
                                        [PORT_FLOAT] = "float",
                                        [PORT_STRING] = "string",
                                        [PORT_NONE] = "None"};
    if (port->kind != PORT_TENSOR) {
        return kinds[port->kind];
    }
    return string_printf(arena, "%s%s", dtype_name(port->dtype), shape_string(arena, &port->shape));
}

static const char *tensor_type(Arena *arena, const Tensor *tensor) {
    Shape shape = shape_of_tensor(tensor);
    return string_printf(arena, "%s%s", dtype_name(tensor->dtype), shape_string(arena, &shape));
}

static void list_port(Text *text, const Port *port) {
    text_printf(text, "%s'%s' (%s)", text->length ? ", " : "", port->name,
                port_type(text->arena, port));
}

static int find_input(const Inputs *inputs, Arena *scratch, const char *name) {
    const Plan *plan = inputs->plan;
    const Binding *named = map_get_name(&inputs->by_name, name);
    if (named) {
        return (int)(named - inputs->bindings);
    }
    int needed = 0;
    int last_needed = 0;
    for (int i = 0; i < plan->inputs.count; i++) {
        if (port_must_be_bound(&plan->inputs.items[i])) {
            needed++;
            last_needed = i;
        }
    }
    if (!*name && needed == 1) {
        return last_needed;
    }
    Text names = {.arena = scratch};
    EACH(port, plan->inputs)
        list_port(&names, port);
    if (!*name && needed > 1) {
        fail(PF_BAD_INPUT, "an input has no name; say which of %s it is, as in -i NAME=FILE.npy",
             text_string(&names));
    }
    fail(PF_BAD_INPUT, "the model has no input named '%s'; it takes %s", name,
         names.length ? text_string(&names) : "none");
}

/* NumPy's default dtypes are converted to PyTorch's. */
static bool converts(DType from, DType to) {
    return (from == PF_FLOAT64 && to == PF_FLOAT32) || (from == PF_INT32 && to == PF_INT64);
}

static void check_tensor(Arena *scratch, const Port *port, const Tensor *tensor) {
    if (tensor->dtype != port->dtype && !converts(tensor->dtype, port->dtype)) {
        fail(PF_BAD_INPUT,
             "input '%s' is %s, but the model takes %s; convert it with .to(torch.%s)", port->name,
             dtype_name(tensor->dtype), dtype_name(port->dtype), dtype_name(port->dtype));
    }
    if (tensor->rank != port->shape.rank) {
        fail(PF_BAD_INPUT, "input '%s' is %s, but the model takes %s; reshape it to %d dimensions",
             port->name, tensor_type(scratch, tensor), port_type(scratch, port), port->shape.rank);
    }
    for (int dim = 0; dim < tensor->rank; dim++) {
        Size wanted = port->shape.dims[dim];
        if (size_is_constant(wanted) && wanted.constant != tensor->sizes[dim]) {
            fail(PF_BAD_INPUT,
                 "input '%s' is %s, but the model takes %s; give that shape, or export again with "
                 "dimension %d in dynamic_shapes",
                 port->name, tensor_type(scratch, tensor), port_type(scratch, port), dim);
        }
    }
}

static _Noreturn void fail_specialised(const Port *port, const char *given, const char *fixed) {
    fail(PF_BAD_INPUT,
         "input '%s' is %s, but export fixed it to %s; leave it out, or export again with the new "
         "value",
         port->name, given, fixed);
}

static const char *integer_string(Arena *arena, const Port *port, int64_t value) {
    if (port->kind == PORT_BOOL && (value == 0 || value == 1)) {
        return value ? "True" : "False";
    }
    return string_printf(arena, "%" PRId64, value);
}

static void check_integer(Arena *scratch, const Port *port, const Tensor *tensor) {
    int64_t given = element_integer(tensor->dtype, tensor->data);
    if (tensor->dtype == PF_UINT64 && given < 0) {
        fail(PF_BAD_INPUT, "input '%s' is %" PRIu64 ", but an int must fit in int64", port->name,
             (uint64_t)given);
    }
    if (size_is_constant(port->size) && given != port->size.constant) {
        fail_specialised(port, integer_string(scratch, port, given),
                         integer_string(scratch, port, port->size.constant));
    }
}

static void check_real(Arena *scratch, const Port *port, const Tensor *tensor) {
    double given = element_real(tensor->dtype, tensor->data);
    double fixed = port->real;
    if (dtype_is_float(tensor->dtype)) {
        uint64_t rounded = 0;
        element_set_real(tensor->dtype, &rounded, fixed);
        fixed = element_real(tensor->dtype, &rounded);
    }
    if (given != fixed && !(isnan(given) && isnan(fixed))) {
        fail_specialised(port, string_printf(scratch, "%.15g", given),
                         string_printf(scratch, "%.15g", port->real));
    }
}

static void check_string(Arena *scratch, const Port *port, const Tensor *tensor) {
    enum { MOST_SHOWN_BYTES = 200 };
    size_t length = tensor_bytes(tensor);
    const char *given = length ? tensor->data : "";
    if (length != strlen(port->string) || memcmp(given, port->string, length) != 0) {
        int shown = length < MOST_SHOWN_BYTES ? (int)length : MOST_SHOWN_BYTES;
        fail_specialised(port, string_printf(scratch, "'%.*s'", shown, given),
                         string_printf(scratch, "'%s'", port->string));
    }
}

static void check_input(Arena *scratch, const Port *port, const Tensor *tensor) {
    bool number = tensor_count(tensor) == 1;
    bool integer = number && !dtype_is_float(tensor->dtype);
    if (port->kind == PORT_TENSOR) {
        check_tensor(scratch, port, tensor);
    } else if ((port->kind == PORT_INT || port->kind == PORT_BOOL) && integer) {
        check_integer(scratch, port, tensor);
    } else if (port->kind == PORT_FLOAT && number) {
        check_real(scratch, port, tensor);
    } else if (port->kind == PORT_STRING && tensor->dtype == PF_UINT8 && tensor->rank == 1) {
        check_string(scratch, port, tensor);
    } else if (port->kind == PORT_NONE) {
        fail_specialised(port, tensor_type(scratch, tensor), "None");
    } else {
        fail(PF_BAD_INPUT, "input '%s' is %s, but the model takes one %s", port->name,
             tensor_type(scratch, tensor), port_type(scratch, port));
    }
}

void inputs_bind(Inputs *inputs, Arena *scratch, const Listener *listener, const char *name,
                 const Tensor *tensor, bool snapshot) {
    int index = find_input(inputs, scratch, name);
    const Port *port = &inputs->plan->inputs.items[index];
    Binding *binding = &inputs->bindings[index];
    check_input(scratch, port, tensor);
    if (port->kind == PORT_TENSOR && tensor->dtype != port->dtype && !binding->told_of_conversion) {
        tell(listener, scratch, PF_MESSAGE_NOTICE, "converting input '%s' from %s to %s",
             port->name, dtype_name(tensor->dtype), dtype_name(port->dtype));
        binding->told_of_conversion = true;
    }
    unbind(binding);
    binding->tensor = *tensor;
    if (snapshot) {
        binding->tensor.data =
            storage_reserve_host(&binding->snapshot, inputs->arena, tensor_bytes(tensor));
        tensor_copy(&binding->tensor, tensor);
    }
    binding->bound = true;
}

void inputs_bind_device(Inputs *inputs, Arena *scratch, const char *name, const Tensor *tensor,
                        DeviceMemory *memory) {
    const int index = find_input(inputs, scratch, name);
    const Port *port = &inputs->plan->inputs.items[index];
    if (port->kind != PORT_TENSOR || tensor->dtype != port->dtype) {
        fail(PF_BAD_INPUT,
             "input '%s' is %s on the device, but the model takes %s; convert it, or give it from "
             "the host",
             port->name, tensor_type(scratch, tensor), port_type(scratch, port));
    }
    check_tensor(scratch, port, tensor);
    Binding *binding = &inputs->bindings[index];
    unbind(binding);
    binding->tensor = *tensor;
    binding->given = memory_hold(memory);
    binding->bound = true;
}

const Measure *inputs_measure(Inputs *inputs, Arena *scratch) {
    Text missing = {.arena = scratch};
    for (int i = 0; i < inputs->plan->inputs.count; i++) {
        const Port *port = &inputs->plan->inputs.items[i];
        const Tensor *tensor = &inputs->bindings[i].tensor;
        int64_t *dims = inputs->measures[i].dims;
        if (!inputs->bindings[i].bound) {
            if (port_must_be_bound(port)) {
                list_port(&missing, port);
            }
            dims[0] = port->size.constant;
        } else if (port->kind == PORT_TENSOR) {
            memcpy(dims, tensor->sizes, sizeof tensor->sizes);
        } else {
            check_input(scratch, port, tensor);
            if (port->kind == PORT_INT || port->kind == PORT_BOOL) {
                dims[0] = element_integer(tensor->dtype, tensor->data);
            }
        }
    }
    if (missing.length) {
        fail(PF_BAD_INPUT, "the model needs more inputs; give it %s", text_string(&missing));
    }
    return inputs->measures;
}

/* A float64 beyond float32's range has become infinite. */
static void check_converted(const char *name, const Tensor *given, const Tensor *converted) {
    const float *values = converted->data;
    const int64_t count = given->dtype == PF_FLOAT64 ? tensor_count(given) : 0;
    for (int64_t i = 0; i < count; i++) {
        double value = isinf(values[i])
                           ? element_real(PF_FLOAT64, (const char *)given->data + i * sizeof value)
                           : INFINITY;
        if (isfinite(value)) {
            fail(PF_BAD_INPUT,
                 "element %" PRId64 " of input '%s' is %g, which the model's float32 cannot hold; "
                 "rescale the input, or export the model in float64",
                 i, name, value);
        }
    }
}

static void upload(Inputs *inputs, Device *device, Binding *binding, DType dtype,
                   const Region *region) {
    const Tensor *given = &binding->tensor;
    Tensor place = tensor_dense(dtype, given->rank, given->sizes, given->data);
    size_t bytes = tensor_bytes(&place);
    region_check_room(region, bytes);
    if (given->dtype != dtype) {
        place.data = region->host ? region->host
                                  : storage_reserve_host(&binding->converted, inputs->arena, bytes);
        tensor_copy(&place, given);
        check_converted(inputs->plan->inputs.items[binding - inputs->bindings].name, given, &place);
    }
    if (place.data != region->host) {
        region_write(device, region, place.data, bytes);
    }
}

/* NULL if it must be copied. */
static DeviceMemory *borrow(Binding *binding, Device *device, DType dtype) {
    const Tensor *tensor = &binding->tensor;
    const int64_t bytes = (int64_t)tensor_bytes(tensor);
    if (tensor->dtype != dtype || bytes < LEAST_BORROWED_BYTES || !device_shares_memory(device)) {
        return NULL;
    }
    const Region *earlier = binding->borrowed ? &binding->borrowed->region : NULL;
    if (!earlier || earlier->host != tensor->data || earlier->bytes != bytes) {
        memory_release(binding->borrowed);
        binding->borrowed = NULL; /* in case the next line fails */
        binding->borrowed = memory_borrow(device, tensor);
    }
    return binding->borrowed;
}

void inputs_place(Inputs *inputs, Device *device, Workspace *workspace) {
    for (int i = 0; i < inputs->plan->inputs.count; i++) {
        const Port *port = &inputs->plan->inputs.items[i];
        Binding *binding = &inputs->bindings[i];
        if (port->kind == PORT_TENSOR) {
            DeviceMemory *memory =
                binding->given ? binding->given : borrow(binding, device, port->dtype);
            binding->in_place = memory != NULL;
            workspace_use(workspace, port->buffer, memory);
        }
    }
}

void inputs_upload(Inputs *inputs, Device *device, Workspace *workspace) {
    for (int i = 0; i < inputs->plan->inputs.count; i++) {
        const Port *port = &inputs->plan->inputs.items[i];
        if (port->kind != PORT_TENSOR || inputs->bindings[i].in_place) {
            continue;
        }
        const Region *region = workspace_region(workspace, port->buffer);
        if (region->buffer) {
            upload(inputs, device, &inputs->bindings[i], port->dtype, region);
        }
    }
}
