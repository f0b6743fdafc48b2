/* The memory and bound launches that runs with one set of input sizes share. */
#ifndef RUNTIME_WORKSPACE_H
#define RUNTIME_WORKSPACE_H

#include "plan/symbols.h"
#include "runtime/module.h"
#include "runtime/storage.h"

typedef struct Workspace Workspace;

/* `regions` has one for each of the plan's buffers; those of weights are set already. */
Workspace *workspace_new(Arena *arena, const Plan *plan, const Module *module, const Solver *solver,
                         Region *regions);
/* Call it when the solver has new sizes. No work may be pending. */
void workspace_invalidate(Workspace *workspace);
/* Gives a region to each buffer that is used and whose size the inputs decide. */
void workspace_prepare(Workspace *workspace);

/* Also for a buffer whose size the data decides, once that size is known. */
const Region *workspace_region(Workspace *workspace, int buffer);
/* Of a STEP_LAUNCH or STEP_MATMUL; NULL if it has no groups. */
pf_backend_launch *workspace_launch(Workspace *workspace, int step);
/* One launch in place of all the plan's `*launches`, from the second run with these sizes on. NULL
 * if the backend cannot combine them, or the host must read a size in between. */
pf_backend_launch *workspace_combined(Workspace *workspace, int *launches);

#endif
