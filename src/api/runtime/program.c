#include "api/runtime/program.h"

#include "api/runtime/call.h"
#include "runtime/distributed/collectives.h"
#include "runtime/profile.h"

#include <string.h>

typedef struct Compiling {
    const pf_model *model;
    const pf_options *options;
    pf_program **program;
    pf_device *device;
    Arena *opening; /* of a device that is the program's own */
    Arena *root;    /* the device's arena */
    Arena *arena;   /* the program's */
    pf_program *made;
} Compiling;

typedef struct Counting {
    const pf_program *program;
    pf_statistics *statistics;
} Counting;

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
    Compiling *call = data;
    model_check_selected(call->model);
    NEED(call->program);
    double start = seconds_now();
    const pf_options options = read_options(call->options);
    if (!call->device) {
        call->opening = arena_new(NULL);
        call->device = shared_device_open(call->opening, call->model, &options);
    }
    Device *device = call->device->device;
    device->pool->shares_weights = options.on_device != NULL;
    /* Whatever is made on a device goes in the device's arena, so the program's arena takes that
     * role while it compiles. */
    call->root = device->arena;
    device->arena = call->arena = arena_new(call->root);
    pf_program *program = call->made = NEW(call->arena, pf_program);
    program->arena = call->arena;

    Arena *scratch = arena_new(program->arena);
    model_hold(scratch, call->model);
    Map written = group_state_names(scratch, call->device, options.state_group);
    Executable *executable = call->model->kind->compile(device, call->model, &options, &written);
    model_check_unchanged(call->model);
    arena_free(scratch);
    program->executable = executable;
    if (options.state_group) {
        group_join(program, call->device, options.state_group, call->model);
    }
    list_ports(program);
    program->compile_seconds = seconds_now() - start;
    if (options.communicator) {
        executable->hooks = &collective_hooks;
        executable->collectives = collectives_new(
            executable->arena, executable->plan, executable->workspace, executable->device,
            executable->solver, options.communicator, options.groups);
    }
}

static void compile_on_all_ranks(void *data) {
    pf_options unchecked; /* the other ranks must hear of a wrong option too */
    read_sized(&unchecked, sizeof unchecked, ((const Compiling *)data)->options, "pf_options");
    take_round(unchecked.communicator, "the end of compiling", compile_own_part, data);
}

static void compile(void *data) {
    Compiling *call = data;
    pf_error *error = guard(compile_on_all_ranks, call);
    if (call->root) {
        call->device->device->arena = call->root;
    }
    if (error) {
        if (call->root) {
            device_drain(call->device->device);
        }
        arena_free(call->arena);
        arena_free(call->opening);
        fail_with(error);
    }
    call->made->handle.is_program = true;
    handle_attach(&call->made->handle, call->device, call->arena);
    *call->program = call->made;
    if (call->opening) {
        pf_device_free(call->device);
    }
}

static pf_device *device_given(const pf_options *options) {
    const size_t end = offsetof(pf_options, on_device) + sizeof(pf_device *);
    return options && options->size >= end && options->size <= MOST_SIZED_BYTES ? options->on_device
                                                                                : NULL;
}

pf_error *pf_compile(const pf_model *model, const pf_options *options, pf_program **program) {
    CLEAR_RESULT(program);
    pf_device *device = device_given(options);
    return device_call(device, compile, &(Compiling){model, options, program, device});
}

void pf_program_free(pf_program *program) {
    if (program) {
        handle_free(&program->handle);
    }
}

pf_device *pf_program_device(const pf_program *program) {
    return program ? program->handle.device : NULL;
}

size_t pf_port_count(const pf_program *program, pf_role role) {
    return program && (unsigned)role <= PF_STATE ? (size_t)program->ports[role].count : 0;
}

const pf_port *pf_port_at(const pf_program *program, pf_role role, size_t index) {
    return index < pf_port_count(program, role) ? &program->ports[role].items[index] : NULL;
}

static void count(void *data) {
    const pf_program *program = ((const Counting *)data)->program;
    pf_statistics *statistics = ((const Counting *)data)->statistics;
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
                          .collective_seconds = traffic.seconds,
                          .device_bytes = executable->device->allocated_bytes};
    memcpy(statistics, &ours, ours.size < sizeof ours ? ours.size : sizeof ours);
}

void pf_program_statistics(const pf_program *program, pf_statistics *statistics) {
    if (program && statistics) {
        pf_error_free(
            device_call(pf_program_device(program), count, &(Counting){program, statistics}));
    }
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
    Timeline kept = {.arena = arena_new(program->arena)};
    EACH(timing, typical.launches)
        PUSH(kept.arena, kept.launches, *timing);
    arena_free(program->profile.arena);
    program->profile = kept;
}

pf_error *pf_profile(pf_program *program, int32_t runs) {
    return device_call_in_arena(pf_program_device(program), profile, &(Profiling){program, runs},
                                false);
}
