/* All layouts share the slabs. Input sizes that recur get a layout of their own, so that
 * alternating between them binds nothing again. All other sizes share one temporary layout with
 * room to grow, so that they bind only the launches whose arguments change. */
#include "runtime/workspace.h"

#include "plan/memory.h"
#include "runtime/layout.h"

#include <string.h>
#include <xxhash.h>

enum { TEMPORARY_SLOT = 0, SLOTS = 1 + 8, REMEMBERED_KEYS = 16, HEADROOM_DIVISOR = 4 };

/* Where a buffer lies in this run. */
typedef enum Home { HOME_SLAB, HOME_WEIGHT, HOME_CALLER, HOME_RESULT, HOME_DATA_SIZED } Home;

typedef struct LayoutSlot {
    Arena *arena;
    BoundLayout *layout; /* NULL unless it is complete */
    int64_t *key;
    int64_t last_use;
} LayoutSlot;

struct Workspace {
    Arena *arena;
    Arena *memory; /* the slabs; no child of `arena`, since it must outlast the launches */
    Device *device;
    LayoutContext context;
    const Region *weights;
    const Lifetime *lives;
    Home *homes;
    DeviceMemory **held; /* of each buffer that is neither a weight nor in a slab */
    VEC(int) movable;    /* the buffers of tensor ports, unless the data decides their size */
    VEC(Storage) slabs;
    int64_t *key; /* of this run: the symbols' values, then the homes of the movable buffers */
    size_t key_bytes;
    LayoutSlot slots[SLOTS];
    BoundLayout *layout; /* of this run */
    int64_t runs, misses;
    uint64_t missed_keys[REMEMBERED_KEYS]; /* their hashes */
};

static void empty_slot(LayoutSlot *slot) {
    arena_free(slot->arena);
    slot->arena = NULL;
    slot->layout = NULL;
}

static void close_workspace(void *resource) {
    Workspace *workspace = resource;
    device_drain(workspace->device);
    pool_collect(workspace->context.pool);
    for (int i = 0; i < SLOTS; i++) {
        empty_slot(&workspace->slots[i]);
    }
    for (int i = 0; i < workspace->context.plan->buffers.count; i++) {
        memory_release(workspace->held[i]);
    }
    arena_free(workspace->memory);
}

static void find_homes(Workspace *workspace) {
    const Plan *plan = workspace->context.plan;
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        if (buffer_is_weight(buffer)) {
            workspace->homes[i] = HOME_WEIGHT;
        } else if (solver_depends_on_data(workspace->context.solver, buffer->count)) {
            workspace->homes[i] = HOME_DATA_SIZED;
        } else if (buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT) {
            PUSH(workspace->arena, workspace->movable, i);
        }
    }
}

static void record_dependencies(Workspace *workspace, int position) {
    LayoutContext *context = &workspace->context;
    const Step *step = &context->plan->steps.items[position];
    bool follows = solver_depends_on_data(context->solver, step->groups);
    EACH(scalar, step->scalars)
        follows |= solver_depends_on_data(context->solver, *scalar);
    EACH(buffer, step->buffers) {
        follows |= workspace->homes[*buffer] == HOME_DATA_SIZED;
        PUSH(workspace->arena, context->users[*buffer], position);
    }
    context->follows_data[position] = follows;
}

Workspace *workspace_new(Arena *arena, const Plan *plan, const Module *module, const Solver *solver,
                         const Region *weights) {
    const int buffers = plan->buffers.count;
    Workspace *workspace = NEW(arena, Workspace);
    *workspace = (Workspace){.arena = arena,
                             .device = module->device,
                             .context = {plan, module, solver, pool_of(module->device),
                                         NEW_ARRAY(arena, StepList, buffers),
                                         NEW_ARRAY(arena, bool, plan->steps.count)},
                             .weights = weights,
                             .lives = plan_lifetimes(arena, plan),
                             .homes = NEW_ARRAY(arena, Home, buffers),
                             .held = NEW_ARRAY(arena, DeviceMemory *, buffers)};
    find_homes(workspace);
    for (int i = 0; i < plan->steps.count; i++) {
        record_dependencies(workspace, i);
    }
    const int words = plan->symbols.count + workspace->movable.count;
    workspace->key_bytes = (size_t)words * sizeof(int64_t);
    workspace->key = NEW_ARRAY(arena, int64_t, words);
    for (int i = 0; i < SLOTS; i++) {
        workspace->slots[i].key = NEW_ARRAY(arena, int64_t, words);
    }
    arena_defer(arena, close_workspace, workspace);
    workspace->memory = arena_new(NULL);
    return workspace;
}

/* The workspace takes over the caller's hold on `memory`. */
static void replace(Workspace *workspace, int buffer, DeviceMemory *memory) {
    memory_release(workspace->held[buffer]);
    workspace->held[buffer] = memory;
}

void workspace_use(Workspace *workspace, int buffer, DeviceMemory *memory) {
    if (workspace->homes[buffer] == HOME_SLAB || workspace->homes[buffer] == HOME_CALLER) {
        replace(workspace, buffer, memory ? memory_hold(memory) : NULL);
        workspace->homes[buffer] = memory ? HOME_CALLER : HOME_SLAB;
    }
}

void workspace_release_inputs(Workspace *workspace) {
    EACH(buffer, workspace->movable)
        workspace_use(workspace, *buffer, NULL);
}

void workspace_separate_results(Workspace *workspace, bool separate) {
    EACH(buffer, workspace->movable) {
        if (workspace->context.plan->buffers.items[*buffer].role != BUFFER_OUTPUT) {
            continue;
        }
        workspace->homes[*buffer] = separate ? HOME_RESULT : HOME_SLAB;
        if (!separate) {
            replace(workspace, *buffer, NULL);
        }
    }
}

/* Placing */

static int64_t room_for(const Workspace *workspace, int index) {
    const PlanBuffer *buffer = &workspace->context.plan->buffers.items[index];
    return device_room_for(workspace->device, buffer,
                           solver_extent(workspace->context.solver, buffer->count));
}

static bool is_in_slab(const Workspace *workspace, int buffer) {
    const Lifetime life = workspace->lives[buffer];
    return workspace->homes[buffer] == HOME_SLAB && life.first <= life.last;
}

static bool fits(const Workspace *workspace, const BoundLayout *layout) {
    for (int i = 0; i < workspace->context.plan->buffers.count; i++) {
        if (is_in_slab(workspace, i) && room_for(workspace, i) > layout->regions[i].bytes) {
            return false;
        }
    }
    return true;
}

static int64_t with_headroom(const Workspace *workspace, int index, int64_t room) {
    const PlanBuffer *buffer = &workspace->context.plan->buffers.items[index];
    const int64_t more = room + room / HEADROOM_DIVISOR;
    if (size_is_constant(buffer->count) || more > device_slab_limit(workspace->device)) {
        return room;
    }
    return device_room_for(workspace->device, buffer, more / dtype_bytes(buffer->dtype));
}

/* A slab that grows is reallocated, which invalidates every layout. */
static void reserve_slabs(Workspace *workspace, Slabs sizes) {
    while (workspace->slabs.count < sizes.count) {
        PUSH(workspace->arena, workspace->slabs, (Storage){0});
    }
    for (int i = 0; i < sizes.count; i++) {
        Storage *slab = &workspace->slabs.items[i];
        for (int k = 0; k < SLOTS && sizes.items[i] > slab->region.bytes; k++) {
            empty_slot(&workspace->slots[k]);
        }
        storage_reserve(slab, workspace->memory, workspace->device, sizes.items[i]);
    }
}

static void place(Workspace *workspace, Arena *scratch, LayoutSlot *slot, bool may_grow) {
    Device *device = workspace->device;
    VEC(Block) blocks = {0};
    VEC(int) placed = {0};
    for (int i = 0; i < workspace->context.plan->buffers.count; i++) {
        if (is_in_slab(workspace, i)) {
            PUSH(scratch, blocks, (Block){room_for(workspace, i), workspace->lives[i]});
            PUSH(scratch, placed, i);
        }
    }
    if (may_grow &&
        device_can_spare(device, largest_live_set(scratch, blocks.items, blocks.count))) {
        for (int k = 0; k < blocks.count; k++) {
            blocks.items[k].bytes =
                with_headroom(workspace, placed.items[k], blocks.items[k].bytes);
        }
    }
    device_finish(device);
    pool_collect(workspace->context.pool);
    empty_slot(slot);
    reserve_slabs(workspace,
                  place_blocks(scratch, blocks.items, blocks.count, device_slab_limit(device)));
    slot->arena = arena_new(workspace->memory);
    BoundLayout *layout = layout_new(slot->arena, &workspace->context, workspace->weights);
    for (int k = 0; k < blocks.count; k++) {
        const Block *block = &blocks.items[k];
        layout->regions[placed.items[k]] =
            region_part(layout->arena, device, &workspace->slabs.items[block->slab].region,
                        block->offset, block->bytes);
    }
    slot->layout = layout;
}

/* Choosing a layout */

static void make_key(Workspace *workspace) {
    int64_t *word = workspace->key;
    EACH(symbol, workspace->context.plan->symbols)
        *word++ = solver_symbol(workspace->context.solver, *symbol);
    EACH(buffer, workspace->movable)
        *word++ = workspace->homes[*buffer];
}

static LayoutSlot *find_slot(Workspace *workspace) {
    for (LayoutSlot *slot = workspace->slots; slot < workspace->slots + SLOTS; slot++) {
        if (slot->layout && memcmp(slot->key, workspace->key, workspace->key_bytes) == 0) {
            return slot;
        }
    }
    return NULL;
}

/* Notes that the key has no layout, and tells whether that happened recently too. */
static bool misses_again(Workspace *workspace) {
    const uint64_t hash = XXH3_64bits(workspace->key, workspace->key_bytes);
    bool again = false;
    for (int i = 0; i < REMEMBERED_KEYS; i++) {
        again |= workspace->missed_keys[i] == hash;
    }
    workspace->missed_keys[workspace->misses++ % REMEMBERED_KEYS] = hash;
    return again;
}

static LayoutSlot *least_recently_used(Workspace *workspace) {
    LayoutSlot *oldest = &workspace->slots[TEMPORARY_SLOT + 1];
    for (LayoutSlot *slot = oldest; slot < workspace->slots + SLOTS; slot++) {
        oldest = slot->last_use < oldest->last_use ? slot : oldest;
    }
    return oldest;
}

static LayoutSlot *fill_slot(Workspace *workspace, Arena *scratch) {
    const bool is_new = !misses_again(workspace);
    LayoutSlot *slot = is_new ? &workspace->slots[TEMPORARY_SLOT] : least_recently_used(workspace);
    if (is_new && slot->layout && fits(workspace, slot->layout)) {
        layout_resize(slot->layout);
    } else {
        place(workspace, scratch, slot, is_new && slot->layout);
    }
    memcpy(slot->key, workspace->key, workspace->key_bytes);
    return slot;
}

/* In the first pass each result takes back the memory that it had, if that is idle, which saves
 * binding its launches again. The second pass serves the rest. */
static void give_results_memory(Workspace *workspace) {
    for (int pass = 0; pass < 2; pass++) {
        EACH(buffer, workspace->movable) {
            if (workspace->homes[*buffer] != HOME_RESULT) {
                continue;
            }
            const DeviceMemory *held = workspace->held[*buffer];
            const int64_t bytes = room_for(workspace, *buffer);
            if (held && memory_suits(held, bytes)) {
                continue;
            }
            replace(workspace, *buffer, NULL);
            workspace->held[*buffer] =
                pass ? memory_take(workspace->device, bytes)
                     : memory_take_again(workspace->layout->refs[*buffer].memory, bytes);
        }
    }
}

void workspace_prepare(Workspace *workspace, Arena *scratch) {
    make_key(workspace);
    workspace->layout = NULL;
    LayoutSlot *slot = find_slot(workspace);
    if (!slot) {
        Arena *placing = arena_new(scratch);
        slot = fill_slot(workspace, placing);
        arena_free(placing);
    }
    slot->last_use = ++workspace->runs;
    workspace->layout = slot->layout;
    give_results_memory(workspace);
    EACH(buffer, workspace->movable) {
        DeviceMemory *memory = workspace->held[*buffer];
        const PlanBuffer *wanted = &workspace->context.plan->buffers.items[*buffer];
        if (workspace->homes[*buffer] == HOME_CALLER) {
            region_check_room(&memory->region,
                              (size_t)solver_extent(workspace->context.solver, wanted->count) *
                                  (size_t)dtype_bytes(wanted->dtype));
        }
        layout_move(workspace->layout, *buffer, memory);
    }
}

/* During a run */

const Region *workspace_region(Workspace *workspace, int buffer) {
    if (workspace->homes[buffer] == HOME_DATA_SIZED) {
        const int64_t bytes = room_for(workspace, buffer);
        if (!workspace->held[buffer] || workspace->held[buffer]->region.bytes < bytes) {
            replace(workspace, buffer, NULL);
            workspace->held[buffer] = memory_take(workspace->device, bytes);
        }
        layout_move(workspace->layout, buffer, workspace->held[buffer]);
    }
    return layout_region(workspace->layout, buffer);
}

pf_backend_launch *workspace_launch(Workspace *workspace, int step) {
    if (workspace->context.follows_data[step]) {
        EACH(buffer, workspace->context.plan->steps.items[step].buffers)
            workspace_region(workspace, *buffer);
    }
    return layout_launch(workspace->layout, step);
}

pf_backend_launch *workspace_combined(Workspace *workspace, int *launches) {
    return layout_combined(workspace->layout, launches);
}

DeviceMemory *workspace_take(Workspace *workspace, int buffer) {
    DeviceMemory *memory = workspace->held[buffer];
    workspace->held[buffer] = NULL;
    return memory;
}
