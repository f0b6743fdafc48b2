/* A compiled program, seen from inside. */
#ifndef API_RUNTIME_PROGRAM_H
#define API_RUNTIME_PROGRAM_H

#include "api/runtime/model.h"
#include "api/runtime/shared_device.h"

struct pf_program {
    DeviceHandle handle;
    Arena *arena;
    Executable *executable;
    VEC(pf_port) ports[PF_STATE + 1];
    pf_tensor *results; /* the executable's, as the caller sees them */
    double compile_seconds;
    Timeline profile;        /* its arena is NULL until pf_profile succeeds */
    const char *state_group; /* may be NULL */
    /* Only in a group. Maps each weight's name to its StateBuffer, or for a constant to this
     * program. */
    Map weights;
};

/* state_group.c */

/* The names of the state of the device's programs in that group, which may be NULL. */
Map group_state_names(Arena *arena, const pf_device *device, const char *group);
/* Before the program's first run: makes it use the state of those programs, and adds it to them. */
void group_join(pf_program *program, pf_device *device, const char *group, const pf_model *model);

#endif
