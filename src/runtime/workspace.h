/* A plan's working memory, and the launches that are bound to it. */
#ifndef RUNTIME_WORKSPACE_H
#define RUNTIME_WORKSPACE_H

#include "plan/symbols.h"
#include "runtime/module.h"
#include "runtime/pool.h"

typedef struct Workspace Workspace;

/* `weights` has a region for each of the plan's buffers, but only those of weights are read. */
Workspace *workspace_new(Arena *arena, const Plan *plan, const Module *module, const Solver *solver,
                         const Region *weights);

/* These come before a run, while no earlier run of this workspace is pending. */

/* Kernels will read the input in `memory`; with NULL, in the workspace's own. */
void workspace_use(Workspace *workspace, int buffer, DeviceMemory *memory);
/* Whether each result gets memory of its own, which workspace_take can hand over. Off by
 * default. */
void workspace_separate_results(Workspace *workspace, bool separate);
/* For the solver's sizes: gives a region to each used buffer whose size the inputs decide. */
void workspace_prepare(Workspace *workspace, Arena *scratch);

/* Also for a buffer whose size the data decides, once that size is known. */
const Region *workspace_region(Workspace *workspace, int buffer);
/* Of a step that launches; NULL if it has no groups. */
pf_backend_launch *workspace_launch(Workspace *workspace, int step);
/* One launch in place of all the plan's `*launches`, from the second run with these sizes and this
 * memory on. NULL if the backend cannot combine them, or the host must read a size in between. */
pf_backend_launch *workspace_combined(Workspace *workspace, int *launches);

/* After a run: lets go of what workspace_use was given. */
void workspace_release_inputs(Workspace *workspace);
/* After a run with separate results: hands over the hold on one's memory. */
DeviceMemory *workspace_take(Workspace *workspace, int buffer);

#endif
