#include "backends/builtin.h"
#include "backends/opencl/opencl.h"
#include "interpreter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

const pf_backend *const builtin_backends[] = {&interpreter_backend, &opencl_backend, NULL};

_Thread_local int64_t interpreter_allowance = INT64_MAX;
bool (*interpreter_saboteur)(void);

/* The source is printed only so that the printer is tried too. */
static const pf_spelling spellings[] = {
    {PF_OP_GROUP_ID, 0, 0, "group"},
    {PF_OP_LOCAL_ID, 0, 0, "thread"},
    {PF_OP_BARRIER, 0, 0, "barrier()"},
    {PF_OP_BITCAST, 0, 0, "as_$T($a)"},
    {PF_OP_HALF_TO_FLOAT, 0, 0, "widen($a)"},
    {PF_OP_FLOAT_TO_HALF, 0, 0, "narrow($a)"},
    {PF_OP_SHUFFLE_XOR, 0, 0, "shuffle($a, $i)"},
    {PF_OP_MATRIX, 0, 0, "matrix($a, $b, $c)"},
    {0},
};
static const pf_dialect dialect = {sizeof dialect, .spellings = spellings};

struct pf_backend_device {
    int32_t index;
};

struct pf_backend_module {
    Arena *arena;
    pf_kernel *kernels;
};

struct pf_backend_launch {
    Arena *arena;
    const pf_kernel *kernel;
    pf_launch_arguments arguments;
};

pf_status interpreter_fail(pf_report *report, const char *cause) {
    (void)snprintf(report->text, sizeof report->text, "%s", cause);
    return PF_SYSTEM;
}

pf_status interpreter_spend(int64_t instructions, pf_report *report) {
    interpreter_allowance -= instructions;
    if (interpreter_allowance >= 0) {
        return PF_OK;
    }
    interpreter_fail(report, "the run takes too long");
    return PF_UNSUPPORTED;
}

static pf_status enter(pf_report *report) {
    return interpreter_saboteur && interpreter_saboteur()
               ? interpreter_fail(report, "the call was made to fail")
               : interpreter_spend(100, report);
}

static pf_status outcome(const void *made, pf_report *report) {
    return made ? PF_OK : interpreter_fail(report, "out of memory");
}

/* Unless the call fails, gives zeroed memory. */
static void *enter_and_allocate(size_t bytes, pf_status *status, pf_report *report) {
    void *memory = (*status = enter(report)) == PF_OK ? calloc(1, bytes) : NULL;
    *status = *status == PF_OK ? outcome(memory, report) : *status;
    return memory;
}

static pf_status count_devices(int32_t *count, pf_report *report) {
    *count = 2;
    return enter(report);
}

static pf_status open_device(int32_t index, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    *info = (pf_device_info){sizeof *info,
                             "interpreter",
                             "tests",
                             .kind = index ? PF_DEVICE_SIMULATED : PF_DEVICE_CPU,
                             .features = PF_HAS_FLOAT64,
                             .compute_units = 2,
                             .vector_bytes = 32,
                             .wave_size = index ? 32 : 1,
                             .max_group_size = 64,
                             .buffer_alignment = 64,
                             .local_memory_bytes = 32 << 10,
                             .memory_bytes = INTERPRETER_MEMORY_BYTES,
                             .max_buffer_bytes = INTERPRETER_MEMORY_BYTES,
                             .dialect = &dialect};
    pf_status status = PF_OK;
    *device = enter_and_allocate(sizeof **device, &status, report);
    return status;
}

static void close_device(pf_backend_device *device) {
    free(device);
}

/* Stands for the binary, so that one made from another source is noticed. */
static uint64_t fingerprint(const pf_module_source *source) {
    return XXH3_64bits(source->text, strlen(source->text));
}

static pf_status compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    (void)device;
    pf_status status = PF_OK;
    *bytes = sizeof(uint64_t);
    if ((*binary = enter_and_allocate(*bytes, &status, report))) {
        *(uint64_t *)*binary = fingerprint(source);
    }
    return status;
}

/* Builds an object in an arena of its own. */
typedef struct Making {
    const void *from;
    Arena *arena;
    void *made;
} Making;

static pf_status make(void (*body)(void *making), Making *making, pf_report *report) {
    const pf_status status = enter(report);
    if (status != PF_OK) {
        return status;
    }
    pf_error *error = guard(body, making);
    if (error) {
        arena_free(making->arena);
        pf_error_free(error);
    }
    return outcome(making->made, report);
}

static void copy_kernels(void *data) {
    Making *making = data;
    const pf_module_source *source = making->from;
    Arena *arena = making->arena = arena_new(NULL);
    pf_kernel *kernels = NEW_ARRAY(arena, pf_kernel, source->kernel_count);
    for (int i = 0; i < source->kernel_count; i++) {
        pf_kernel *copy = &kernels[i];
        *copy = *source->kernels[i];
        copy->name = arena_copy(arena, copy->name, strlen(copy->name) + 1, 1);
        copy->memories =
            arena_copy(arena, copy->memories, (size_t)copy->memory_count, sizeof(pf_memory));
        copy->instructions = arena_copy(arena, copy->instructions, (size_t)copy->instruction_count,
                                        sizeof(pf_instruction));
    }
    making->made =
        arena_copy(arena, &(pf_backend_module){arena, kernels}, 1, sizeof(pf_backend_module));
}

static pf_status load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report) {
    (void)device;
    if (bytes != sizeof(uint64_t) || memcmp(binary, &(uint64_t){fingerprint(source)}, bytes)) {
        return interpreter_fail(report, "the binary is not this source's");
    }
    Making making = {source};
    const pf_status status = make(copy_kernels, &making, report);
    *module = making.made;
    return status;
}

static void unload(pf_backend_device *device, pf_backend_module *module) {
    (void)device;
    arena_free(module->arena);
}

static pf_status allocate(pf_backend_device *device, size_t bytes, pf_backend_buffer **buffer,
                          pf_report *report) {
    (void)device;
    pf_status status = interpreter_spend((int64_t)bytes / 64, report);
    if (status == PF_OK &&
        (*buffer = enter_and_allocate(sizeof **buffer + bytes, &status, report))) {
        **buffer = (pf_backend_buffer){(uint8_t *)(*buffer + 1), bytes};
    }
    return status;
}

static pf_status check_part(const pf_backend_buffer *buffer, size_t offset, size_t bytes,
                            pf_report *report) {
    return offset <= buffer->bytes && bytes <= buffer->bytes - offset
               ? enter(report)
               : interpreter_fail(report, "the host strays outside a buffer");
}

static pf_status view(pf_backend_device *device, pf_backend_buffer *whole, size_t offset,
                      size_t bytes, pf_backend_buffer **part, pf_report *report) {
    (void)device;
    const pf_status status = check_part(whole, offset, bytes, report);
    if (status != PF_OK) {
        return status;
    }
    if ((*part = malloc(sizeof **part))) {
        **part = (pf_backend_buffer){whole->data + offset, bytes};
    }
    return outcome(*part, report);
}

static void release(pf_backend_device *device, pf_backend_buffer *buffer) {
    (void)device;
    free(buffer);
}

static pf_status write_buffer(pf_backend_device *device, pf_backend_buffer *to, size_t offset,
                              const void *from, size_t bytes, pf_report *report) {
    (void)device;
    const pf_status status = check_part(to, offset, bytes, report);
    if (status == PF_OK) {
        memcpy(to->data + offset, from, bytes);
    }
    return status;
}

static pf_status read_buffer(pf_backend_device *device, pf_backend_buffer *from, size_t offset,
                             void *to, size_t bytes, pf_report *report) {
    (void)device;
    const pf_status status = check_part(from, offset, bytes, report);
    if (status == PF_OK) {
        memcpy(to, from->data + offset, bytes);
    }
    return status;
}

static void copy_arguments(void *data) {
    Making *making = data;
    pf_backend_launch launch = *(const pf_backend_launch *)making->from;
    pf_launch_arguments *own = &launch.arguments;
    Arena *arena = launch.arena = making->arena = arena_new(NULL);
    own->buffers = arena_copy(arena, own->buffers, (size_t)own->buffer_count, sizeof(void *));
    own->scalars = arena_copy(arena, own->scalars, (size_t)own->scalar_count, sizeof(int64_t));
    making->made = arena_copy(arena, &launch, 1, sizeof launch);
}

static pf_status bind(pf_backend_device *device, pf_backend_module *module,
                      const pf_launch_arguments *arguments, pf_backend_launch **launch,
                      pf_report *report) {
    (void)device;
    Making making = {&(pf_backend_launch){NULL, &module->kernels[arguments->kernel], *arguments}};
    const pf_status status = make(copy_arguments, &making, report);
    *launch = making.made;
    return status;
}

static void unbind(pf_backend_device *device, pf_backend_launch *launch) {
    (void)device;
    arena_free(launch->arena);
}

static pf_status launch_kernel(pf_backend_device *device, pf_backend_launch *launch,
                               double *seconds, pf_report *report) {
    (void)device;
    if (seconds) {
        *seconds = 1;
    }
    const pf_status status = enter(report);
    return status == PF_OK ? interpret(launch->kernel, &launch->arguments, report) : status;
}

static pf_status finish(pf_backend_device *device, pf_report *report) {
    (void)device;
    return enter(report);
}

const pf_backend interpreter_backend = {
    .size = sizeof(pf_backend),
    .version = PF_BACKEND_VERSION,
    .name = "interpreter",
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    .compile = compile,
    .load = load,
    .unload = unload,
    .allocate = allocate,
    .view = view,
    .release = release,
    .write = write_buffer,
    .read = read_buffer,
    .bind = bind,
    .unbind = unbind,
    .launch = launch_kernel,
    .finish = finish,
};
