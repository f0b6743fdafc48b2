#include "runtime/workspace.h"

#include "plan/memory.h"
#include "runtime/matmul.h"

typedef struct Launch {
    bool follows_data; /* its arguments can change while the input sizes stay */
    bool current;
    pf_backend_launch *handle;
    int64_t groups;
    int64_t *scalars;
    pf_backend_buffer **buffers;
} Launch;

struct Workspace {
    Arena *arena;
    Arena *memory; /* the slabs; no child of `arena`, since it must outlast the launches */
    Arena *layout; /* the parts of the slabs */
    Device *device;
    const Plan *plan;
    const Module *module;
    const Solver *solver;
    const Lifetime *lives;
    bool prepared;
    Region *regions;
    VEC(Storage) slabs;
    Storage **own_storage; /* of each buffer whose size the data decides; NULL for the others */
    Launch *launches;      /* one for each step */
    Launch combined;       /* all of them as one */
    int combined_count;
};

static void unbind(const Workspace *workspace, Launch *launch) {
    if (launch->handle) {
        workspace->device->backend.unbind(workspace->device->handle, launch->handle);
    }
    launch->handle = NULL;
    launch->current = false;
}

static Launch new_launch(const Workspace *workspace, const Step *step) {
    Launch launch = {.follows_data = solver_depends_on_data(workspace->solver, step->groups),
                     .scalars = NEW_ARRAY(workspace->arena, int64_t, step->scalars.count),
                     .buffers =
                         NEW_ARRAY(workspace->arena, pf_backend_buffer *, step->buffers.count)};
    EACH(scalar, step->scalars)
        launch.follows_data |= solver_depends_on_data(workspace->solver, *scalar);
    EACH(buffer, step->buffers)
        launch.follows_data |= workspace->own_storage[*buffer] != NULL;
    return launch;
}

static void close_workspace(void *resource) {
    Workspace *workspace = resource;
    workspace_invalidate(workspace);
    arena_free(workspace->memory);
}

Workspace *workspace_new(Arena *arena, const Plan *plan, const Module *module, const Solver *solver,
                         Region *regions) {
    Workspace *workspace = NEW(arena, Workspace);
    *workspace = (Workspace){.arena = arena,
                             .device = module->device,
                             .plan = plan,
                             .module = module,
                             .solver = solver,
                             .lives = plan_lifetimes(arena, plan),
                             .regions = regions,
                             .own_storage = NEW_ARRAY(arena, Storage *, plan->buffers.count),
                             .launches = NEW_ARRAY(arena, Launch, plan->steps.count)};
    for (int i = 0; i < plan->buffers.count; i++) {
        if (solver_depends_on_data(solver, plan->buffers.items[i].count)) {
            workspace->own_storage[i] = NEW(arena, Storage);
        }
    }
    for (int i = 0; i < plan->steps.count; i++) {
        workspace->launches[i] = new_launch(workspace, &plan->steps.items[i]);
    }
    arena_defer(arena, close_workspace, workspace);
    workspace->memory = arena_new(NULL);
    return workspace;
}

void workspace_invalidate(Workspace *workspace) {
    workspace->prepared = false;
    unbind(workspace, &workspace->combined);
    for (int step = 0; step < workspace->plan->steps.count; step++) {
        unbind(workspace, &workspace->launches[step]);
    }
    arena_free(workspace->layout);
    workspace->layout = NULL;
}

static int64_t room_for(const Workspace *workspace, int index) {
    const PlanBuffer *buffer = &workspace->plan->buffers.items[index];
    return device_room_for(workspace->device, buffer,
                           solver_extent(workspace->solver, buffer->count));
}

static bool shares_slabs(const Workspace *workspace, int buffer) {
    BufferRole role = workspace->plan->buffers.items[buffer].role;
    Lifetime life = workspace->lives[buffer];
    return role != BUFFER_CONSTANT && role != BUFFER_STATE && life.first <= life.last &&
           !workspace->own_storage[buffer];
}

static void reserve_slabs(Workspace *workspace, Slabs sizes) {
    while (workspace->slabs.count < sizes.count) {
        PUSH(workspace->arena, workspace->slabs, (Storage){0});
    }
    for (int i = 0; i < sizes.count; i++) {
        storage_reserve(&workspace->slabs.items[i], workspace->memory, workspace->device,
                        sizes.items[i]);
    }
}

void workspace_prepare(Workspace *workspace) {
    if (workspace->prepared) {
        return;
    }
    workspace_invalidate(workspace);
    Arena *layout = workspace->layout = arena_new(workspace->memory);
    Arena *scratch = arena_new(layout);
    int buffer_count = workspace->plan->buffers.count;
    VEC(Block) blocks = {0};
    for (int i = 0; i < buffer_count; i++) {
        if (shares_slabs(workspace, i)) {
            PUSH(scratch, blocks, (Block){room_for(workspace, i), workspace->lives[i]});
        }
    }
    reserve_slabs(workspace, place_blocks(scratch, blocks.items, blocks.count,
                                          device_slab_limit(workspace->device)));
    const Block *block = blocks.items;
    for (int i = 0; i < buffer_count; i++) {
        if (!shares_slabs(workspace, i)) {
            continue;
        }
        workspace->regions[i] =
            region_part(layout, workspace->device, &workspace->slabs.items[block->slab].region,
                        block->offset, block->bytes);
        block++;
    }
    arena_free(scratch);
    workspace->prepared = true;
}

static void unbind_users(Workspace *workspace, int buffer) {
    Lifetime life = workspace->lives[buffer];
    for (int step = life.first; step <= life.last && step < workspace->plan->steps.count; step++) {
        EACH(used, workspace->plan->steps.items[step].buffers)
            if (*used == buffer) {
                unbind(workspace, &workspace->launches[step]);
            }
    }
}

const Region *workspace_region(Workspace *workspace, int buffer) {
    Storage *storage = workspace->own_storage[buffer];
    if (!storage) {
        return &workspace->regions[buffer];
    }
    int64_t bytes = room_for(workspace, buffer);
    if (bytes > storage->region.bytes) {
        device_finish(workspace->device);
        unbind_users(workspace, buffer);
        storage_reserve(storage, workspace->memory, workspace->device, bytes);
    }
    return &storage->region;
}

static void update(Launch *launch, int64_t *argument, int64_t value) {
    launch->current &= *argument == value;
    *argument = value;
}

static void bind(Workspace *workspace, Launch *launch, const Step *step) {
    if (launch->handle) {
        device_finish(workspace->device);
    }
    unbind(workspace, launch);
    if (launch->groups > 0 && step->kind == STEP_MATMUL) {
        launch->handle = matmul_bind(workspace->device, launch->buffers, launch->scalars);
    } else if (launch->groups > 0) {
        pf_launch_arguments arguments = {
            .size = sizeof arguments,
            .kernel = step->kernel,
            .buffer_count = step->buffers.count,
            .scalar_count = step->scalars.count,
            .group_size = workspace->plan->kernels.items[step->kernel]->group_size,
            .groups = launch->groups,
            .buffers = launch->buffers,
            .scalars = launch->scalars};
        launch->handle = module_bind(workspace->module, arguments);
    }
    launch->current = true;
}

pf_backend_launch *workspace_launch(Workspace *workspace, int step) {
    Launch *launch = &workspace->launches[step];
    if (launch->current && !launch->follows_data) {
        return launch->handle;
    }
    const Step *work = &workspace->plan->steps.items[step];
    update(launch, &launch->groups, solver_extent(workspace->solver, work->groups));
    for (int i = 0; launch->groups > 0 && i < work->scalars.count; i++) {
        update(launch, &launch->scalars[i],
               solver_extent(workspace->solver, work->scalars.items[i]));
    }
    for (int i = 0; i < work->buffers.count; i++) {
        launch->buffers[i] = workspace_region(workspace, work->buffers.items[i])->buffer;
    }
    if (!launch->current) {
        bind(workspace, launch, work);
    }
    return launch->handle;
}

static bool is_settled(const Workspace *workspace, int step) {
    StepKind kind = workspace->plan->steps.items[step].kind;
    return kind == STEP_CHECK || kind == STEP_UNDO ||
           (kind == STEP_LAUNCH && workspace->launches[step].current);
}

static void combine(Workspace *workspace) {
    Device *device = workspace->device;
    VEC(pf_backend_launch *) handles = {0};
    for (int step = 0; step < workspace->plan->steps.count; step++) {
        if (workspace->launches[step].handle &&
            workspace->plan->steps.items[step].kind != STEP_UNDO) {
            PUSH(workspace->layout, handles, workspace->launches[step].handle);
        }
    }
    workspace->combined.current = true;
    workspace->combined_count = handles.count;
    pf_backend_launch *combined = NULL;
    pf_status status = handles.count < 2
                           ? PF_UNSUPPORTED
                           : device->backend.combine(device->handle, handles.items, handles.count,
                                                     &combined, &device->report);
    if (status != PF_UNSUPPORTED) {
        device_check(device, status);
        workspace->combined.handle = combined;
    }
}

pf_backend_launch *workspace_combined(Workspace *workspace, int *launches) {
    if (workspace->device->backend.combine && !workspace->combined.current) {
        for (int step = 0; step < workspace->plan->steps.count; step++) {
            if (!is_settled(workspace, step)) {
                return NULL;
            }
        }
        combine(workspace);
    }
    *launches = workspace->combined_count;
    return workspace->combined.handle;
}
