#include "conform/plan_check.h"

#include "conform/guarded.h"
#include "runtime/matmul.h"

#include <string.h>

typedef struct CheckRun {
    PlanCheck *check;
    const char *failure;
    const Module *module; /* NULL if it must have its own */
    int first_kernel;
} CheckRun;

typedef struct Batch {
    CheckRun *items;
    int count;
    Arena *arena; /* for the module */
    Device *device;
} Batch;

void check_take_draft(PlanCheck *check, const Draft *draft) {
    Arena *arena = draft->arena;
    Plan *plan = draft_plan(draft, 1);
    Step step = {.kind = STEP_LAUNCH, .groups = size_of(draft->groups ? draft->groups : 1)};
    for (int i = 0; i < draft->data.count; i++) {
        const pf_memory *memory = &draft->memories.items[i];
        PUSH(arena, plan->buffers,
             (PlanBuffer){.role = memory->written ? BUFFER_OUTPUT : BUFFER_INPUT,
                          .dtype = memory->dtype,
                          .count = size_of(memory->count)});
        PUSH(arena, step.buffers, i);
    }
    EACH(scalar, draft->scalars) {
        PUSH(arena, step.scalars, size_of(*scalar));
    }
    PUSH(arena, plan->steps, step);
    check->plan = plan;
    check->data = draft->data.items;
}

static void prepare(Arena *scratch, void *check) {
    (void)scratch;
    ((PlanCheck *)check)->prepare(check);
}

static bool is_ready(const CheckRun *entry) {
    return !entry->check->lacking && !entry->failure;
}

static void compile_together(Arena *scratch, void *data) {
    const Batch *batch = data;
    Plan all = {0};
    EACH(entry, *batch) {
        const int first = all.kernels.count;
        for (int i = 0; is_ready(entry) && i < entry->check->plan->kernels.count; i++) {
            pf_kernel kernel = *entry->check->plan->kernels.items[i];
            kernel.name = string_printf(scratch, "%s_of_%d", kernel.name, first);
            PUSH(scratch, all.kernels, arena_copy(scratch, &kernel, 1, sizeof kernel));
        }
        entry->first_kernel = first;
    }
    const Module *module = fresh_module(batch->arena, batch->device, &all);
    EACH(entry, *batch) {
        entry->module = module;
    }
}

static pf_backend_launch *bind_step(Arena *arena, const CheckRun *entry, const Step *step,
                                    GuardedBuffer *const *guarded) {
    Device *device = entry->check->suite->device;
    pf_backend_buffer **buffers = NEW_ARRAY(arena, pf_backend_buffer *, step->buffers.count);
    int64_t *scalars = NEW_ARRAY(arena, int64_t, step->scalars.count);
    for (int i = 0; i < step->buffers.count; i++) {
        buffers[i] = guarded[step->buffers.items[i]]->buffer;
    }
    for (int i = 0; i < step->scalars.count; i++) {
        scalars[i] = step->scalars.items[i].constant;
    }
    if (step->kind == STEP_MATMUL) {
        return matmul_bind(device, buffers, scalars);
    }
    const pf_launch_arguments arguments = {
        .size = sizeof arguments,
        .kernel = entry->first_kernel + step->kernel,
        .buffer_count = step->buffers.count,
        .scalar_count = step->scalars.count,
        .group_size = entry->check->plan->kernels.items[step->kernel]->group_size,
        .groups = step->groups.constant,
        .buffers = buffers,
        .scalars = scalars};
    return module_bind(entry->module, arguments);
}

static void read_back(const PlanCheck *check, GuardedBuffer *guarded, int buffer) {
    const BufferRole role = check->plan->buffers.items[buffer].role;
    const void *contents = guarded_read(guarded);
    if ((role == BUFFER_INPUT || role == BUFFER_CONSTANT) &&
        memcmp(contents, check->data[buffer], guarded->bytes) != 0) {
        fail(PF_MISMATCH, "buffer %d, which is only to be read, has changed", buffer);
    }
    memcpy(check->data[buffer], contents, guarded->bytes);
}

static void run(Arena *arena, void *data) {
    CheckRun *entry = data;
    const PlanCheck *check = entry->check;
    const Plan *plan = check->plan;
    Device *device = check->suite->device;
    if (!entry->module) {
        *entry = (CheckRun){entry->check, .module = fresh_module(arena, device, plan)};
    }
    GuardedBuffer **guarded = NEW_ARRAY(arena, GuardedBuffer *, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        guarded[i] = guarded_new(arena, device, i, check->data[i],
                                 (size_t)(buffer->count.constant * dtype_bytes(buffer->dtype)));
    }
    EACH(step, plan->steps) {
        if (step->groups.constant > 0) {
            pf_backend_launch *launch = bind_step(arena, entry, step, guarded);
            DEVICE_CALL(device, launch, hold_launch(arena, device, launch), NULL);
        }
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        read_back(check, guarded[i], i);
    }
    check->verify(check);
}

void run_plan_checks(Suite *suite, PlanCheck *checks, int count) {
    Batch batch = {NEW_ARRAY(suite->arena, CheckRun, count), count, arena_new(suite->arena),
                   suite->device};
    for (int i = 0; i < count; i++) {
        checks[i].suite = suite;
        batch.items[i].check = &checks[i];
        if (!checks[i].lacking) {
            batch.items[i].failure = suite_attempt(suite, prepare, &checks[i]);
        }
    }
    /* If this fails, each check compiles alone, which shows the ones to blame. */
    const char *failure = suite_attempt(suite, compile_together, &batch);
    suite_report(suite, "compile and load as one module", failure);
    EACH(entry, batch) {
        if (entry->check->lacking) {
            suite_skip(suite, entry->check->name, entry->check->lacking);
        } else {
            suite_report(suite, entry->check->name,
                         entry->failure ? entry->failure : suite_attempt(suite, run, entry));
        }
    }
    arena_free(batch.arena);
}
