/* Where a plan's buffers lie for one set of input sizes, and the launches that are bound there. */
#ifndef RUNTIME_LAYOUT_H
#define RUNTIME_LAYOUT_H

#include "plan/symbols.h"
#include "runtime/module.h"
#include "runtime/pool.h"

typedef VEC(int) StepList;

/* What all the layouts of one plan have in common. */
typedef struct LayoutContext {
    const Plan *plan;
    const Module *module;
    const Solver *solver;
    Pool *pool;
    StepList *users;    /* by buffer */
    bool *follows_data; /* by step: its arguments can change while the input sizes stay */
} LayoutContext;

typedef struct BoundLayout {
    Arena *arena;
    const LayoutContext *context;
    Region *regions; /* by buffer: weights, and parts of the workspace's slabs */
    MemoryRef *refs; /* by buffer: memory that is used in place of its region */
    struct BoundLaunch *launches, *combined;
    int combined_count;
} BoundLayout;

/* Its regions start as a copy of `weights`. Free its arena only while no work is pending, and after
 * pool_collect. */
BoundLayout *layout_new(Arena *parent, const LayoutContext *context, const Region *weights);
/* For other sizes that fit its regions. Only launches whose arguments change are bound again. */
void layout_resize(BoundLayout *layout);
/* With NULL, the buffer is in its region. */
void layout_move(BoundLayout *layout, int buffer, DeviceMemory *memory);
const Region *layout_region(const BoundLayout *layout, int buffer);
/* As workspace_launch and workspace_combined. */
pf_backend_launch *layout_launch(BoundLayout *layout, int step);
pf_backend_launch *layout_combined(BoundLayout *layout, int *launches);

#endif
