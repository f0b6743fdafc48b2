/* Binding a program's inputs, running it, and getting its results. */
#include "api/runtime/call.h"
#include "api/runtime/device_tensor.h"
#include "api/runtime/program.h"
#include "api/runtime/tensors.h"

typedef struct Attaching {
    pf_program *program;
    const char *name;
    const pf_tensor *tensor;
    const pf_device_tensor *on_device;
} Attaching;

typedef struct Submitting {
    pf_program *program;
    pf_results results;
} Submitting;

typedef struct Taking {
    pf_program *program;
    pf_role role;
    size_t index;
    pf_device_tensor **tensor;
} Taking;

static void attach(void *data) {
    const Attaching *call = data;
    NEED(call->program);
    NEED(call->name);
    Tensor tensor = tensor_from_public(call->tensor);
    executable_bind(call->program->executable, call->name, &tensor);
}

pf_error *pf_bind(pf_program *program, const char *name, const pf_tensor *tensor) {
    return device_call(pf_program_device(program), attach, &(Attaching){program, name, tensor});
}

static void attach_on_device(void *data) {
    const Attaching *call = data;
    NEED(call->program);
    NEED(call->name);
    const pf_device_tensor *tensor = call->on_device;
    NEED(tensor);
    if (device_of_tensor(tensor) != pf_program_device(call->program)) {
        fail(PF_USAGE,
             "input '%s' belongs to another pf_device than the program; compile with "
             "pf_options.on_device, or pass the tensor on through DLPack",
             call->name);
    }
    executable_bind_device(call->program->executable, call->name, &tensor->tensor, tensor->memory);
}

pf_error *pf_bind_device(pf_program *program, const char *name, const pf_device_tensor *tensor) {
    return device_call(pf_program_device(program), attach_on_device,
                       &(Attaching){program, name, .on_device = tensor});
}

static void detach_all(void *program) {
    inputs_unbind(((pf_program *)program)->executable->inputs);
}

void pf_unbind(pf_program *program) {
    if (program) {
        pf_error_free(device_call(pf_program_device(program), detach_all, program));
    }
}

static void submit(void *data) {
    const Submitting *call = data;
    NEED(call->program);
    if ((unsigned)call->results > PF_RESULTS_ON_DEVICE) {
        fail(PF_USAGE, "the results are to be %d, which is no pf_results", (int)call->results);
    }
    executable_submit(call->program->executable, call->results, NULL);
}

pf_error *pf_submit(pf_program *program, pf_results results) {
    return device_call(pf_program_device(program), submit, &(Submitting){program, results});
}

static void wait_for_run(void *data) {
    const pf_program *program = data;
    NEED(program);
    executable_wait(program->executable);
}

pf_error *pf_wait(pf_program *program) {
    return device_call(pf_program_device(program), wait_for_run, program);
}

pf_error *pf_run(pf_program *program) {
    pf_error *error = pf_submit(program, PF_RESULTS_ON_HOST);
    return error ? error : pf_wait(program);
}

/* Among the executable's results; -1 if there is none such. */
static int result_position(const pf_program *program, pf_role role, size_t index) {
    if ((role != PF_OUTPUTS && role != PF_MUTATED_INPUTS) ||
        index >= pf_port_count(program, role)) {
        return -1;
    }
    return (int)index + (role == PF_OUTPUTS ? 0 : program->ports[PF_OUTPUTS].count);
}

static const pf_tensor *result_at(const pf_program *program, pf_role role, size_t index) {
    const int position = result_position(program, role, index);
    if (position < 0 || !program->executable->has_results) {
        return NULL;
    }
    const Tensor *result = &program->executable->results[position].tensor;
    program->results[position] = tensor_to_public(result);
    return result->dtype == NO_DTYPE ? NULL : &program->results[position];
}

const pf_tensor *pf_output(const pf_program *program, size_t index) {
    return result_at(program, PF_OUTPUTS, index);
}

const pf_tensor *pf_mutated_input(const pf_program *program, size_t index) {
    return result_at(program, PF_MUTATED_INPUTS, index);
}

static void take(Arena *arena, void *data) {
    const Taking *call = data;
    NEED(call->program);
    NEED(call->tensor);
    const int position = result_position(call->program, call->role, call->index);
    if (position < 0) {
        fail(PF_USAGE, "the program has no result %zu in role %d", call->index, (int)call->role);
    }
    Executable *executable = call->program->executable;
    const Tensor like = executable->results[position].tensor;
    pf_device_tensor *made =
        device_tensor_over(arena, executable_take(executable, position), &like);
    handle_attach(&made->handle, pf_program_device(call->program), arena);
    *call->tensor = made;
}

pf_error *pf_take_result(pf_program *program, pf_role role, size_t index,
                         pf_device_tensor **tensor) {
    CLEAR_RESULT(tensor);
    return device_call_in_arena(pf_program_device(program), take,
                                &(Taking){program, role, index, tensor}, true);
}
