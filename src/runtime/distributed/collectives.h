/* The steps of a plan that span ranks. */
#ifndef RUNTIME_DISTRIBUTED_COLLECTIVES_H
#define RUNTIME_DISTRIBUTED_COLLECTIVES_H

#include "runtime/distributed/groups.h"
#include "runtime/executable.h"

typedef struct Traffic {
    int64_t collectives, sent_bytes;
    double seconds; /* waiting for other ranks included, but not for this rank's own kernels */
} Traffic;

typedef struct Collectives {
    Arena *arena;
    Arena *scratch; /* of one run */
    Communicator *communicator;
    Device *device;
    const Plan *plan;
    const Solver *solver;
    Workspace *workspace;
    Groups groups;
    struct Route *routes; /* one for each group */
    /* Those that go through the host and are not yet awaited, oldest first. */
    VEC(struct PendingCollective *) pending;
    VEC(Payload *) uploads; /* results that the device may still be copying */
    Traffic traffic;        /* of the last run */
} Collectives;

/* Every rank calls it, within a round. It holds the communicator for the life of `arena`. */
Collectives *collectives_new(Arena *arena, const Plan *plan, Workspace *workspace, Device *device,
                             const Solver *solver, Communicator *communicator, const char *mapping);

extern const CollectiveHooks collective_hooks;

#endif
