#include "exercise.h"

#include "backends/builtin.h"
#include "codegen/codegen.h"
#include "interpreter.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "runtime/executable.h"

#include <math.h>
#include <string.h>

enum { ALLOWANCE = 100000, MAX_INPUT_ELEMENTS = 1 << 14 };

typedef struct Trial {
    Arena *arena;
    const Program *program;
    const char *device;
    Executable *executable;
    bool wild;
} Trial;

static bool pick_size(void *data, const Symbol *symbol, Size *value) {
    const Trial *trial = data;
    const int64_t wanted = trial->wild ? 0 : 4;
    const Range range = symbol->range;
    *value = size_of(wanted < range.min ? range.min : wanted > range.max ? range.max : wanted);
    return true;
}

static void fill(const Tensor *tensor, bool wild) {
    static const int64_t integers[] = {1, -1, 100, INT32_MAX, -100, INT64_MIN, 7, INT64_MAX};
    static const double reals[] = {1, -1, 100, 3e9, -1e30, NAN, INFINITY, -INFINITY};
    for (int64_t i = 0; i < tensor_count(tensor); i++) {
        void *element = (char *)tensor->data + i * dtype_bytes(tensor->dtype);
        if (wild && dtype_is_float(tensor->dtype)) {
            element_set_real(tensor->dtype, element, reals[i % COUNT_OF(reals)]);
        } else {
            element_set_integer(tensor->dtype, element,
                                wild ? integers[i % COUNT_OF(integers)] : i % 2);
        }
    }
}

static bool bind_input(Trial *trial, const Port *port) {
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < port->shape.rank; d++) {
        sizes[d] = size_map(port->shape.dims[d], pick_size, trial).constant;
    }
    Tensor tensor = tensor_dense(port->kind == PORT_INT ? PF_INT64 : port->dtype, port->shape.rank,
                                 sizes, NULL);
    if (tensor_count(&tensor) > MAX_INPUT_ELEMENTS) {
        return false;
    }
    tensor.data = arena_alloc(trial->arena, tensor_bytes(&tensor), 1);
    fill(&tensor, trial->wild);
    if (port->kind == PORT_INT) {
        element_set_integer(PF_INT64, tensor.data, size_map(port->size, pick_size, trial).constant);
    }
    executable_bind(trial->executable, port->name, &tensor);
    return true;
}

static void run(void *data) {
    Trial *trial = data;
    EACH(port, trial->executable->plan->inputs) {
        if ((port->kind == PORT_TENSOR || port->kind == PORT_INT) && !bind_input(trial, port)) {
            return;
        }
    }
    interpreter_allowance = ALLOWANCE;
    executable_run(trial->executable, NULL);
}

static void compile(void *data) {
    Trial *trial = data;
    interpreter_allowance = ALLOWANCE;
    Device *device = device_open(trial->arena, builtin_backends, trial->device, &(Listener){0});
    Program *program = program_copy(arena_new(trial->arena), trial->program);
    const Plan *plan = generate_plan(program, &device->info, &(CodegenOptions){0});
    trial->executable = executable_new(device, plan, &(Cache){0}, &(Listener){0});
}

/* Gives NULL for an error that tells nothing about the program. */
static pf_error *attempt(void (*body)(void *trial), Trial *trial) {
    pf_error *error = guard(body, trial);
    interpreter_allowance = INT64_MAX;
    const char *message = pf_error_message(error);
    if (strstr(message, "takes too long") || strstr(message, "the device's largest buffer") ||
        (trial->wild && pf_error_status(error) == PF_BAD_INPUT)) {
        pf_error_free(error);
        return NULL;
    }
    return error;
}

/* Of two errors, an internal one matters more, and else the first. */
static pf_error *graver(pf_error *first, pf_error *second) {
    const bool keep = first && pf_error_status(second) != PF_SYSTEM;
    pf_error_free(keep ? second : first);
    return keep ? first : second;
}

void exercise(Program *program) {
    static const char *const devices[] = {INTERPRETED_CPU, INTERPRETED_GPU};
    program_verify(program, PF_SYSTEM);
    prepare_for_codegen(program, true, NULL);
    pf_error *error = NULL;
    for (int i = 0; i < COUNT_OF(devices); i++) {
        Trial trial = {arena_new(program->arena), program, devices[i]};
        error = graver(error, attempt(compile, &trial));
        for (int round = 0; trial.executable && round < 2; round++) {
            trial.wild = round;
            error = graver(error, attempt(run, &trial));
        }
        arena_free(trial.arena);
    }
    if (error) {
        fail_with(error);
    }
}
