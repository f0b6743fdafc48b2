#include "backends/rig.h"

#include "base/text.h"

#include <stdlib.h>

int add_memory(Draft *draft, pf_space space, DType dtype, int64_t count, bool written) {
    PUSH(test_arena, draft->memories, (pf_memory){space, dtype, written, count});
    if (space == PF_GLOBAL) {
        PUSH(test_arena, draft->data, arena_alloc(test_arena, count, dtype_bytes(dtype)));
    }
    return draft->memories.count - 1;
}

int emit(Draft *draft, pf_op op, DType dtype, int lanes, int a, int b, int c, int64_t imm) {
    PUSH(test_arena, draft->code, (pf_instruction){op, dtype, lanes, 0, a, b, c, {imm}});
    return draft->code.count - 1;
}

int emit_like(Draft *draft, pf_op op, int a, int b) {
    const pf_instruction like = draft->code.items[a];
    const bool compares = op >= PF_OP_EQ && op <= PF_OP_LE;
    return emit(draft, op, compares ? PF_BOOL : like.dtype, like.lanes, a, b, NONE, 0);
}

int emit_constant(Draft *draft, DType dtype, int lanes, double value) {
    const int position = emit(draft, PF_OP_CONST, dtype, lanes, NONE, NONE, NONE, 0);
    if (dtype_is_float(dtype)) {
        draft->code.items[position].imm.real = value;
    } else {
        draft->code.items[position].imm.integer = (int64_t)value;
    }
    return position;
}

int emit_index(Draft *draft, int value) {
    return emit_constant(draft, PF_INT32, 1, value);
}

int emit_load(Draft *draft, int memory, int index, int lanes) {
    return emit(draft, PF_OP_LOAD, draft->memories.items[memory].dtype, lanes, index, NONE, NONE,
                memory);
}

void emit_store(Draft *draft, int memory, int index, int value) {
    emit(draft, PF_OP_STORE, NO_DTYPE, 0, index, value, NONE, memory);
}

int emit_cast(Draft *draft, int value, DType dtype) {
    return emit(draft, PF_OP_CAST, dtype, draft->code.items[value].lanes, value, NONE, NONE, 0);
}

void emit_end(Draft *draft) {
    emit(draft, PF_OP_END, NO_DTYPE, 0, NONE, NONE, NONE, 0);
}

Plan *draft_plan(const Draft *drafts, int count) {
    Plan *plan = NEW(test_arena, Plan);
    for (const Draft *draft = drafts; draft < drafts + count; draft++) {
        pf_kernel *kernel = NEW(test_arena, pf_kernel);
        *kernel = (pf_kernel){sizeof *kernel,
                              string_printf(test_arena, "k%d", plan->kernels.count),
                              draft->group_size ? draft->group_size : 1,
                              draft->scalars.count,
                              draft->memories.count,
                              draft->code.count,
                              draft->memories.items,
                              draft->code.items};
        PUSH(test_arena, plan->kernels, kernel);
    }
    return plan;
}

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
