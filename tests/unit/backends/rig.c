#include "backends/rig.h"

#include "base/text.h"

#include <stdlib.h>

static void close_rig(void *data) {
    const Rig *rig = data;
    rig->backend->close(rig->device);
}

Rig *rig_open(const pf_backend *backend) {
    return rig_open_target(backend, NULL);
}

Rig *rig_open_target(const pf_backend *backend, const char *target) {
    Rig *rig = NEW(test_arena, Rig);
    rig->backend = backend;
    rig->info.size = sizeof rig->info;
    if (target) {
        RIG_CALL(rig, open_target, target, &rig->device, &rig->info);
    } else {
        RIG_CALL(rig, open, 0, &rig->device, &rig->info);
    }
    arena_defer(test_arena, close_rig, rig);
    return rig;
}

pf_module_source rig_source(const Rig *rig, const Draft *drafts, int count) {
    const Plan *plan = draft_plan(drafts, count);
    return (pf_module_source){sizeof(pf_module_source),
                              print_kernels(test_arena, plan, rig->info.dialect), count,
                              plan->kernels.items};
}

static size_t memory_bytes(const Draft *draft, int memory) {
    const pf_memory *item = &draft->memories.items[memory];
    return (size_t)item->count * (size_t)dtype_bytes(item->dtype);
}

static void launch_draft(Rig *rig, pf_backend_module *module, const Draft *draft, int kernel) {
    const int count = draft->data.count;
    pf_backend_buffer **buffers = NEW_ARRAY(test_arena, pf_backend_buffer *, count);
    for (int i = 0; i < count; i++) {
        RIG_CALL(rig, allocate, rig->device, memory_bytes(draft, i), &buffers[i]);
        RIG_CALL(rig, write, rig->device, buffers[i], 0, draft->data.items[i],
                 memory_bytes(draft, i));
    }
    const pf_launch_arguments arguments = {sizeof arguments,
                                           kernel,
                                           count,
                                           draft->scalars.count,
                                           draft->group_size ? draft->group_size : 1,
                                           draft->groups ? draft->groups : 1,
                                           buffers,
                                           draft->scalars.items};
    pf_backend_launch *launch = NULL;
    RIG_CALL(rig, bind, rig->device, module, &arguments, &launch);
    RIG_CALL(rig, launch, rig->device, launch, NULL);
    for (int i = 0; i < count; i++) {
        RIG_CALL(rig, read, rig->device, buffers[i], 0, draft->data.items[i],
                 memory_bytes(draft, i));
    }
    RIG_CALL(rig, finish, rig->device);
    rig->backend->unbind(rig->device, launch);
    for (int i = 0; i < count; i++) {
        rig->backend->release(rig->device, buffers[i]);
    }
}

Bytes rig_compile(Rig *rig, const Draft *drafts, int count) {
    const pf_module_source source = rig_source(rig, drafts, count);
    void *binary = NULL;
    size_t bytes = 0;
    RIG_CALL(rig, compile, rig->device, &source, &binary, &bytes);
    arena_defer(test_arena, free, binary);
    return (Bytes){binary, bytes};
}

void rig_run(Rig *rig, Draft *drafts, int count) {
    const Bytes binary = rig_compile(rig, drafts, count);
    const pf_module_source source = rig_source(rig, drafts, count);
    pf_backend_module *module = NULL;
    RIG_CALL(rig, load, rig->device, &source, binary.data, binary.size, &module);
    for (int i = 0; i < count; i++) {
        launch_draft(rig, module, &drafts[i], i);
    }
    rig->backend->unload(rig->device, module);
}

void rig_check(Rig *rig, void (*part)(Suite *suite)) {
    Device device = {test_arena, *rig->backend, rig->device, rig->info, rig->backend->name};
    Text table = {.arena = test_arena};
    Suite suite = {arena_new(test_arena), &(Subject){&(pf_options){0}}, &device, &table, ""};
    part(&suite);
    ck_assert_msg(suite.passed > 1 && suite.failed == 0, "%.3000s", text_string(&table));
    arena_free(suite.arena);
}

void check_groups(Rig *rig) {
    Draft draft = {test_arena};
    draft_groups(&draft, &rig->info, true);
    rig_run(rig, &draft, 1);
    ck_assert_int_eq(count_group_faults(&draft, &rig->info), 0);
}
