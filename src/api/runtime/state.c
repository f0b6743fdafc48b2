/* The buffers of a program that last from run to run. */
#include "api/runtime/call.h"
#include "api/runtime/program.h"
#include "base/shape.h"
#include "runtime/tensors.h"

typedef struct StateCall {
    pf_program *program;
    pf_tensors **read;
    const pf_tensors *written;
    uint64_t seed;
} StateCall;

/* A pending run that fails undoes its writes, so it must end first. */
static const Weights *settled_weights(const StateCall *call) {
    NEED(call->program);
    executable_wait(call->program->executable);
    return call->program->executable->weights;
}

static void read_state(Arena *arena, void *data) {
    const StateCall *call = data;
    need(call->read, "state");
    const Weights *weights = settled_weights(call);
    pf_tensors *tensors = tensors_new(arena);
    EACH(state, weights->state) {
        if (!state->name) {
            continue;
        }
        Tensor contents = state_read(arena, weights, state);
        tensors_adopt(tensors, state->name, &contents);
    }
    *call->read = tensors;
}

pf_error *pf_state_read(pf_program *program, pf_tensors **state) {
    CLEAR_RESULT(state);
    return device_call_in_arena(pf_program_device(program), read_state,
                                &(StateCall){program, .read = state}, true);
}

static void check_fits(Arena *scratch, const StateBuffer *state, const ListedTensor *given) {
    if (!given) {
        fail(PF_BAD_INPUT, "the saved state lacks '%s'; give all that the program's state has",
             state->name);
    }
    const Shape ours = shape_of_tensor(&state->initial), theirs = shape_of_tensor(&given->tensor);
    if (given->tensor.dtype != state->initial.dtype || !shape_same(&ours, &theirs)) {
        fail(PF_BAD_INPUT, "the saved state has '%s' as %s%s, but the program's is %s%s",
             state->name, dtype_name(given->tensor.dtype), shape_string(scratch, &theirs),
             dtype_name(state->initial.dtype), shape_string(scratch, &ours));
    }
}

static void write_state(Arena *scratch, void *data) {
    const StateCall *call = data;
    need(call->written, "state");
    const Weights *weights = settled_weights(call);
    Map own = {.arena = scratch};
    EACH(state, weights->state)
        if (state->name) {
            check_fits(scratch, state, map_get_name(&call->written->by_name, state->name));
            map_put_name(&own, state->name, state);
        }
    EACH(given, call->written->list)
        if (!map_get_name(&own, (*given)->name)) {
            fail(PF_BAD_INPUT, "the saved state has '%s', which is no state of this program",
                 (*given)->name);
        }
    EACH(given, call->written->list)
        state_write(weights, map_get_name(&own, (*given)->name), (*given)->tensor.data);
}

pf_error *pf_state_write(pf_program *program, const pf_tensors *state) {
    return device_call_in_arena(pf_program_device(program), write_state,
                                &(StateCall){program, .written = state}, false);
}

static void reset_state(Arena *scratch, void *data) {
    state_reset(scratch, settled_weights(data));
}

pf_error *pf_state_reset(pf_program *program) {
    return device_call_in_arena(pf_program_device(program), reset_state, &(StateCall){program},
                                false);
}

static void restart_generator(void *data) {
    state_seed(settled_weights(data), ((const StateCall *)data)->seed);
}

pf_error *pf_seed(pf_program *program, uint64_t seed) {
    return device_call(pf_program_device(program), restart_generator,
                       &(StateCall){program, .seed = seed});
}
