#include "api/runtime/program.h"

#include "api/runtime/call.h"
#include "api/runtime/model.h"
#include "api/runtime/tensors.h"
#include "runtime/distributed/collectives.h"
#include "runtime/profile.h"

#include <string.h>

typedef struct Compiling {
    const pf_model *model;
    const pf_options *options;
    pf_program **program;
    pf_program *made;
} Compiling;

typedef struct Attaching {
    pf_program *program;
    const char *name;
    const pf_tensor *tensor;
} Attaching;

typedef struct StateReading {
    pf_program *program;
    pf_tensors **state;
} StateReading;

typedef struct Seeding {
    pf_program *program;
    uint64_t seed;
} Seeding;

typedef struct Profiling {
    pf_program *program;
    int runs;
} Profiling;

static pf_port public_port(Arena *arena, const Port *port) {
    static const pf_port kinds[] = {[PORT_INT] = {.kind = PF_KIND_INT, .dtype = PF_INT64},
                                    [PORT_BOOL] = {.kind = PF_KIND_BOOL, .dtype = PF_BOOL},
                                    [PORT_FLOAT] = {.kind = PF_KIND_FLOAT, .dtype = PF_FLOAT64},
                                    [PORT_STRING] = {.kind = PF_KIND_STRING, .dtype = PF_UINT8},
                                    [PORT_NONE] = {.kind = PF_KIND_NONE}};
    pf_port result = kinds[port->kind];
    Shape shape = {0};
    if (port->kind == PORT_TENSOR) {
        result.dtype = port->dtype;
        shape = port->shape;
    } else if (port->kind == PORT_STRING) {
        shape_push(&shape, size_of((int64_t)strlen(port->string)));
    }
    int64_t *sizes = NEW_ARRAY(arena, int64_t, shape.rank);
    for (int dim = 0; dim < shape.rank; dim++) {
        sizes[dim] = size_is_constant(shape.dims[dim]) ? shape.dims[dim].constant : -1;
    }
    return (pf_port){port->name, result.kind, result.dtype, shape.rank, sizes};
}

static void list_ports(pf_program *program) {
    Arena *arena = program->arena;
    const Plan *plan = program->executable->plan;
    EACH(port, plan->inputs)
        PUSH(arena, program->ports[PF_INPUTS], public_port(arena, port));
    EACH(port, plan->outputs)
        PUSH(arena, program->ports[PF_OUTPUTS], public_port(arena, port));
    EACH(port, plan->mutated_inputs)
        PUSH(arena, program->ports[PF_MUTATED_INPUTS], public_port(arena, port));
    EACH(state, program->executable->weights->state)
        if (state->name) {
            PUSH(arena, program->ports[PF_STATE],
                 (pf_port){state->name, PF_KIND_TENSOR, state->initial.dtype, state->initial.rank,
                           state->initial.sizes});
        }
    program->results =
        NEW_ARRAY(arena, pf_tensor, plan->outputs.count + plan->mutated_inputs.count);
}

static void compile_own_part(void *data) {
    const Compiling *call = data;
    NEED(call->model);
    NEED(call->program);
    double start = seconds_now();
    pf_program *program = call->made;
    const pf_options options = read_options(call->options);
    Arena *holder = arena_new(program->arena);
    model_hold(holder, call->model);
    Executable *executable = call->model->kind->compile(program->arena, call->model, &options);
    model_check_unchanged(call->model);
    arena_free(holder);
    program->executable = executable;
    list_ports(program);
    program->compile_seconds = seconds_now() - start;
    if (options.communicator) {
        executable->hooks = &collective_hooks;
        executable->collectives = collectives_new(
            executable->arena, executable->plan, executable->workspace, executable->device,
            executable->solver, options.communicator, options.groups);
    }
}

static void compile(Arena *arena, void *data) {
    Compiling call = *(const Compiling *)data;
    pf_options unchecked; /* the other ranks must hear of a wrong option too */
    read_sized(&unchecked, sizeof unchecked, call.options, "pf_options");
    call.made = NEW(arena, pf_program);
    call.made->arena = arena;
    take_round(unchecked.communicator, "the end of compiling", compile_own_part, &call);
    *call.program = call.made;
}

pf_error *pf_compile(const pf_model *model, const pf_options *options, pf_program **program) {
    CLEAR_RESULT(program);
    return api_create(compile, &(Compiling){model, options, program});
}

void pf_program_free(pf_program *program) {
    if (program) {
        arena_free(program->arena);
    }
}

size_t pf_port_count(const pf_program *program, pf_role role) {
    return program && (unsigned)role <= PF_STATE ? (size_t)program->ports[role].count : 0;
}

const pf_port *pf_port_at(const pf_program *program, pf_role role, size_t index) {
    return index < pf_port_count(program, role) ? &program->ports[role].items[index] : NULL;
}

static void attach(void *data) {
    const Attaching *call = data;
    NEED(call->program);
    NEED(call->name);
    Tensor tensor = tensor_from_public(call->tensor);
    executable_bind(call->program->executable, call->name, &tensor);
}

pf_error *pf_bind(pf_program *program, const char *name, const pf_tensor *tensor) {
    return api_call(attach, &(Attaching){program, name, tensor});
}

static void publish_results(pf_program *program) {
    int count = program->ports[PF_OUTPUTS].count + program->ports[PF_MUTATED_INPUTS].count;
    for (int i = 0; i < count; i++) {
        program->results[i] = tensor_to_public(&program->executable->results[i].tensor);
    }
}

static void run(void *data) {
    pf_program *program = data;
    NEED(program);
    executable_run(program->executable, NULL);
    publish_results(program);
}

pf_error *pf_run(pf_program *program) {
    return api_call(run, program);
}

static const pf_tensor *result_at(const pf_program *program, size_t index) {
    const pf_tensor *result = &program->results[index];
    return program->executable->has_results && result->dtype != NO_DTYPE ? result : NULL;
}

const pf_tensor *pf_output(const pf_program *program, size_t index) {
    return index < pf_port_count(program, PF_OUTPUTS) ? result_at(program, index) : NULL;
}

const pf_tensor *pf_mutated_input(const pf_program *program, size_t index) {
    if (index >= pf_port_count(program, PF_MUTATED_INPUTS)) {
        return NULL;
    }
    return result_at(program, pf_port_count(program, PF_OUTPUTS) + index);
}

static void read_state(Arena *arena, void *data) {
    const StateReading *call = data;
    NEED(call->program);
    NEED(call->state);
    const Weights *weights = call->program->executable->weights;
    pf_tensors *tensors = tensors_new(arena);
    EACH(state, weights->state) {
        if (!state->name) {
            continue;
        }
        Tensor contents = state_read(arena, weights, state);
        tensors_adopt(tensors, state->name, &contents);
    }
    *call->state = tensors;
}

pf_error *pf_state_read(pf_program *program, pf_tensors **state) {
    CLEAR_RESULT(state);
    return api_create(read_state, &(StateReading){program, state});
}

static void reset_state(Arena *scratch, void *data) {
    const pf_program *program = data;
    NEED(program);
    state_reset(scratch, program->executable->weights);
}

pf_error *pf_state_reset(pf_program *program) {
    return api_call_with_scratch(reset_state, program);
}

static void restart_generator(void *data) {
    const Seeding *call = data;
    NEED(call->program);
    state_seed(call->program->executable->weights, call->seed);
}

pf_error *pf_seed(pf_program *program, uint64_t seed) {
    return api_call(restart_generator, &(Seeding){program, seed});
}

void pf_program_statistics(const pf_program *program, pf_statistics *statistics) {
    if (!program || !statistics) {
        return;
    }
    const Executable *executable = program->executable;
    const Traffic traffic =
        executable->collectives ? executable->collectives->traffic : (Traffic){0};
    pf_statistics ours = {.size = statistics->size,
                          .device = executable->device->name,
                          .device_name = executable->device->info.name,
                          .kernels = executable->plan->kernels.count,
                          .launches = executable->launches,
                          .weight_bytes = executable->weights->bytes,
                          .peak_device_bytes = executable->device->peak_bytes,
                          .compile_seconds = program->compile_seconds,
                          .from_cache = executable->module->from_cache,
                          .ranks = ranks_stated(executable->plan),
                          .collectives = traffic.collectives,
                          .sent_bytes = traffic.sent_bytes,
                          .collective_seconds = traffic.seconds};
    memcpy(statistics, &ours, ours.size < sizeof ours ? ours.size : sizeof ours);
}

static void refuse_runs(void *data) {
    fail(PF_USAGE, "a profile needs at least one run, not %d", ((const Profiling *)data)->runs);
}

static void profile(Arena *scratch, void *data) {
    const Profiling *call = data;
    pf_program *program = call->program;
    NEED(program);
    if (call->runs < 1) {
        const Collectives *collectives = program->executable->collectives;
        take_round(collectives ? collectives->communicator : NULL, "", refuse_runs, data);
    }
    Timeline typical = profile_runs(scratch, program->executable, call->runs);
    publish_results(program);
    Timeline kept = {.arena = arena_new(program->arena)};
    EACH(timing, typical.launches)
        PUSH(kept.arena, kept.launches, *timing);
    arena_free(program->profile.arena);
    program->profile = kept;
}

pf_error *pf_profile(pf_program *program, int32_t runs) {
    return api_call_with_scratch(profile, &(Profiling){program, runs});
}
