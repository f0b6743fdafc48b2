#include "runtime/layout.h"

#include "runtime/matmul.h"

typedef struct BoundLaunch {
    pf_backend_launch *handle;
    bool current; /* the handle is bound to the arguments below */
    bool checked; /* and those are right for the layout's sizes */
    int64_t groups;
    int64_t *scalars;
    pf_backend_buffer **buffers;
} BoundLaunch;

/* No work may be pending. */
static void unbind(const BoundLayout *layout, BoundLaunch *launch) {
    const Device *device = layout->context->module->device;
    if (launch->handle) {
        device->backend.unbind(device->handle, launch->handle);
    }
    launch->handle = NULL;
    launch->current = launch->checked = false;
}

/* The same without waiting. */
static void retire(const BoundLayout *layout, BoundLaunch *launch) {
    if (launch->handle) {
        pool_retire(layout->context->pool, launch->handle);
    }
    launch->handle = NULL;
    launch->current = launch->checked = false;
}

static void drop_users(BoundLayout *layout, int buffer,
                       void (*drop)(const BoundLayout *layout, BoundLaunch *launch)) {
    drop(layout, layout->combined);
    EACH(step, layout->context->users[buffer])
        drop(layout, &layout->launches[*step]);
}

static void invalidate(MemoryRef *ref) {
    BoundLayout *layout = ref->owner;
    drop_users(layout, (int)(ref - layout->refs), unbind);
}

static void close_layout(void *resource) {
    BoundLayout *layout = resource;
    const Plan *plan = layout->context->plan;
    unbind(layout, layout->combined);
    for (int step = 0; step < plan->steps.count; step++) {
        unbind(layout, &layout->launches[step]);
    }
    for (int buffer = 0; buffer < plan->buffers.count; buffer++) {
        memory_ref_set(&layout->refs[buffer], NULL);
    }
}

BoundLayout *layout_new(Arena *parent, const LayoutContext *context, const Region *weights) {
    const Plan *plan = context->plan;
    Arena *arena = arena_new(parent);
    BoundLayout *layout = NEW(arena, BoundLayout);
    *layout = (BoundLayout){
        .arena = arena,
        .context = context,
        .regions = arena_copy(arena, weights, (size_t)plan->buffers.count, sizeof *weights),
        .refs = NEW_ARRAY(arena, MemoryRef, plan->buffers.count),
        .launches = NEW_ARRAY(arena, BoundLaunch, plan->steps.count),
        .combined = NEW(arena, BoundLaunch)};
    for (int i = 0; i < plan->buffers.count; i++) {
        layout->refs[i] = (MemoryRef){.invalidate = invalidate, .owner = layout};
    }
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        layout->launches[i].scalars = NEW_ARRAY(arena, int64_t, step->scalars.count);
        layout->launches[i].buffers = NEW_ARRAY(arena, pf_backend_buffer *, step->buffers.count);
    }
    /* Deferred in a child arena, so that the launches are unbound before the regions that `arena`
     * will hold are released. */
    arena_defer(arena_new(arena), close_layout, layout);
    return layout;
}

void layout_resize(BoundLayout *layout) {
    retire(layout, layout->combined);
    for (int step = 0; step < layout->context->plan->steps.count; step++) {
        layout->launches[step].checked = false;
    }
}

void layout_move(BoundLayout *layout, int buffer, DeviceMemory *memory) {
    if (layout->refs[buffer].memory != memory) {
        drop_users(layout, buffer, retire);
        memory_ref_set(&layout->refs[buffer], memory);
    }
}

const Region *layout_region(const BoundLayout *layout, int buffer) {
    const DeviceMemory *memory = layout->refs[buffer].memory;
    return memory ? &memory->region : &layout->regions[buffer];
}

static void update(BoundLaunch *launch, int64_t *argument, int64_t value) {
    launch->current &= *argument == value;
    *argument = value;
}

static void bind(const BoundLayout *layout, BoundLaunch *launch, const Step *step) {
    const LayoutContext *context = layout->context;
    retire(layout, launch);
    for (int i = 0; i < step->buffers.count; i++) {
        launch->buffers[i] = layout_region(layout, step->buffers.items[i])->buffer;
    }
    if (launch->groups > 0 && step->kind == STEP_MATMUL) {
        launch->handle = matmul_bind(context->module->device, launch->buffers, launch->scalars);
    } else if (launch->groups > 0) {
        pf_launch_arguments arguments = {.size = sizeof arguments,
                                         .kernel = step->kernel,
                                         .buffer_count = step->buffers.count,
                                         .scalar_count = step->scalars.count,
                                         .group_size =
                                             context->plan->kernels.items[step->kernel]->group_size,
                                         .groups = launch->groups,
                                         .buffers = launch->buffers,
                                         .scalars = launch->scalars};
        launch->handle = module_bind(context->module, arguments);
    }
    launch->current = true;
}

pf_backend_launch *layout_launch(BoundLayout *layout, int step) {
    const LayoutContext *context = layout->context;
    BoundLaunch *launch = &layout->launches[step];
    if (launch->checked && !context->follows_data[step]) {
        return launch->handle;
    }
    const Step *work = &context->plan->steps.items[step];
    update(launch, &launch->groups, solver_extent(context->solver, work->groups));
    for (int i = 0; launch->groups > 0 && i < work->scalars.count; i++) {
        update(launch, &launch->scalars[i], solver_extent(context->solver, work->scalars.items[i]));
    }
    if (!launch->current) {
        bind(layout, launch, work);
    }
    launch->checked = true;
    return launch->handle;
}

static bool can_be_combined(const BoundLayout *layout, int step) {
    StepKind kind = layout->context->plan->steps.items[step].kind;
    return kind == STEP_CHECK || kind == STEP_UNDO ||
           (kind == STEP_LAUNCH && layout->launches[step].checked);
}

static void combine(BoundLayout *layout) {
    const Plan *plan = layout->context->plan;
    Device *device = layout->context->module->device;
    Arena *scratch = arena_new(layout->arena);
    VEC(pf_backend_launch *) handles = {0};
    for (int step = 0; step < plan->steps.count; step++) {
        if (layout->launches[step].handle && plan->steps.items[step].kind != STEP_UNDO) {
            PUSH(scratch, handles, layout->launches[step].handle);
        }
    }
    layout->combined->current = true;
    layout->combined_count = handles.count;
    pf_backend_launch *combined = NULL;
    device->report.text[0] = '\0';
    pf_status status = handles.count < 2
                           ? PF_UNSUPPORTED
                           : device->backend.combine(device->handle, handles.items, handles.count,
                                                     &combined, &device->report);
    arena_free(scratch);
    if (status != PF_UNSUPPORTED) {
        device_check(device, status);
        layout->combined->handle = combined;
    } else if (device->report.text[0]) {
        device->notice = string_printf(device->arena, "%s: %.*s", device->name,
                                       (int)sizeof device->report.text, device->report.text);
    }
}

pf_backend_launch *layout_combined(BoundLayout *layout, int *launches) {
    if (layout->context->module->device->backend.combine && !layout->combined->current) {
        for (int step = 0; step < layout->context->plan->steps.count; step++) {
            if (!can_be_combined(layout, step)) {
                return NULL;
            }
        }
        combine(layout);
    }
    *launches = layout->combined_count;
    return layout->combined->handle;
}
