/* A compiled program, seen from inside. */
#ifndef API_RUNTIME_PROGRAM_H
#define API_RUNTIME_PROGRAM_H

#include "runtime/executable.h"

struct pf_program {
    Arena *arena;
    Executable *executable;
    VEC(pf_port) ports[PF_STATE + 1];
    pf_tensor *results; /* the executable's, as the caller sees them */
    double compile_seconds;
    Timeline profile; /* its arena is NULL until pf_profile succeeds */
};

#endif
