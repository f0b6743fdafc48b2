/* Programs that share their state. */
#include "api/runtime/program.h"

#include "base/shape.h"

static bool is_member(const pf_program *program, const char *group) {
    return group && string_equal(program->state_group, group);
}

Map group_state_names(Arena *arena, const pf_device *device, const char *group) {
    Map names = {.arena = arena};
    EACH(member, device->grouped) {
        EACH(state, (*member)->executable->weights->state)
            if (state->name && is_member(*member, group)) {
                map_put_name(&names, state->name, state);
            }
    }
    return names;
}

static _Noreturn void fail_constant(const char *name) {
    fail(PF_USAGE,
         "one program of the state group writes to '%s', and another was compiled with it as a "
         "constant; put both in one archive, or compile the writer first and the reader from its "
         "archive",
         name);
}

static void check_alike(Arena *arena, const StateBuffer *ours, const StateBuffer *theirs) {
    const Shape a = shape_of_tensor(&ours->initial), b = shape_of_tensor(&theirs->initial);
    if (ours->initial.dtype != theirs->initial.dtype || !shape_same(&a, &b)) {
        fail(PF_BAD_INPUT,
             "the state '%s' is %s%s here, but %s%s in another program of its group; export both "
             "with the same buffers",
             ours->name, dtype_name(ours->initial.dtype), shape_string(arena, &a),
             dtype_name(theirs->initial.dtype), shape_string(arena, &b));
    }
}

static void share_with(pf_program *program, const pf_program *member) {
    EACH(theirs, member->executable->weights->state)
        if (theirs->name && map_get_name(&program->weights, theirs->name) == program) {
            fail_constant(theirs->name);
        }
    EACH(ours, program->executable->weights->state) {
        const void *theirs = ours->name ? map_get_name(&member->weights, ours->name) : NULL;
        if (theirs == member) {
            fail_constant(ours->name);
        }
        if (theirs) {
            check_alike(program->arena, ours, theirs);
            state_share(ours, theirs);
        }
    }
}

static void leave(void *resource) {
    const pf_program *program = resource;
    pf_device *device = program->handle.device;
    EACH(member, device->grouped)
        if (*member == program) {
            *member = device->grouped.items[--device->grouped.count];
        }
}

void group_join(pf_program *program, pf_device *device, const char *group, const pf_model *model) {
    program->state_group = string_copy(program->arena, group);
    program->weights.arena = program->arena;
    EACH(name, model->weights)
        map_put_name(&program->weights, *name, program);
    EACH(state, program->executable->weights->state)
        if (state->name) {
            map_put_name(&program->weights, state->name, state);
        }
    EACH(member, device->grouped)
        if (is_member(*member, group)) {
            share_with(program, *member);
        }
    program->handle.device = device;
    arena_defer(program->arena, leave, program);
    PUSH(device->arena, device->grouped, program);
}
