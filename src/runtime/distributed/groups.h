/* Which ranks a plan's collectives are among. An archive only names its groups. */
#ifndef RUNTIME_DISTRIBUTED_GROUPS_H
#define RUNTIME_DISTRIBUTED_GROUPS_H

#include "plan/plan.h"
#include "runtime/distributed/communicator.h"

typedef struct NamedGroup {
    const char *name;
    Group group;
    const char *listing; /* such as " (ranks 0,2)"; "" if the user did not list them */
} NamedGroup;

typedef struct Groups {
    VEC(NamedGroup) all;
    int *of_step; /* for each STEP_START, a position in `all` */
} Groups;

/* `mapping` is pf_options.groups. Fails unless each group is known, holds this rank, and has the
 * size that the plan says; or if the plan has a collective and `communicator` is NULL. */
Groups groups_find(Arena *arena, const Plan *plan, const Communicator *communicator,
                   const char *mapping);

/* For pf_statistics.ranks. */
int ranks_stated(const Plan *plan);

#endif
