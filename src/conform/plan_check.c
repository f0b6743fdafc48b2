#include "conform/trial.h"

#include "conform/guarded.h"
#include "runtime/matmul.h"

#include <string.h>

typedef struct TrialRun {
    Trial *trial;
    const char *failure;
    const Module *module; /* NULL if it must have its own */
    int first_kernel;
} TrialRun;

typedef struct Batch {
    TrialRun *items;
    int count;
    Arena *arena; /* for the module */
    Device *device;
} Batch;

void trial_take_draft(Trial *trial, const Draft *draft) {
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
    trial->plan = plan;
    trial->data = draft->data.items;
}

static void prepare(Arena *scratch, void *trial) {
    (void)scratch;
    ((Trial *)trial)->prepare(trial);
}

static bool is_ready(const TrialRun *entry) {
    return !entry->trial->lacking && !entry->failure;
}

static void compile_together(Arena *scratch, void *data) {
    const Batch *batch = data;
    Plan all = {0};
    EACH(entry, *batch) {
        const int first = all.kernels.count;
        for (int i = 0; is_ready(entry) && i < entry->trial->plan->kernels.count; i++) {
            pf_kernel kernel = *entry->trial->plan->kernels.items[i];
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

static pf_backend_launch *bind_step(Arena *arena, const TrialRun *entry, const Step *step,
                                    GuardedBuffer *const *guarded) {
    Device *device = entry->trial->suite->device;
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
        .group_size = entry->trial->plan->kernels.items[step->kernel]->group_size,
        .groups = step->groups.constant,
        .buffers = buffers,
        .scalars = scalars};
    return module_bind(entry->module, arguments);
}

static void read_back(const Trial *trial, GuardedBuffer *guarded, int buffer) {
    const BufferRole role = trial->plan->buffers.items[buffer].role;
    const void *contents = guarded_read(guarded);
    if ((role == BUFFER_INPUT || role == BUFFER_CONSTANT) &&
        memcmp(contents, trial->data[buffer], guarded->bytes) != 0) {
        fail(PF_MISMATCH, "buffer %d, which is only to be read, has changed", buffer);
    }
    memcpy(trial->data[buffer], contents, guarded->bytes);
}

static void run(Arena *arena, void *data) {
    TrialRun *entry = data;
    const Trial *trial = entry->trial;
    const Plan *plan = trial->plan;
    Device *device = trial->suite->device;
    if (!entry->module) {
        *entry = (TrialRun){entry->trial, .module = fresh_module(arena, device, plan)};
    }
    GuardedBuffer **guarded = NEW_ARRAY(arena, GuardedBuffer *, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        guarded[i] = guarded_new(arena, device, i, trial->data[i],
                                 (size_t)(buffer->count.constant * dtype_bytes(buffer->dtype)));
    }
    EACH(step, plan->steps) {
        if (step->groups.constant > 0) {
            pf_backend_launch *launch = bind_step(arena, entry, step, guarded);
            DEVICE_CALL(device, launch, hold_launch(arena, device, launch), NULL);
        }
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        read_back(trial, guarded[i], i);
    }
    trial->verify(trial);
}

void run_trials(Suite *suite, Trial *trials, int count) {
    Batch batch = {NEW_ARRAY(suite->arena, TrialRun, count), count, arena_new(suite->arena),
                   suite->device};
    for (int i = 0; i < count; i++) {
        trials[i].suite = suite;
        batch.items[i].trial = &trials[i];
        if (!trials[i].lacking) {
            batch.items[i].failure = suite_attempt(suite, prepare, &trials[i]);
        }
    }
    /* If this fails, each trial compiles alone, which shows the ones to blame. */
    const char *failure = suite_attempt(suite, compile_together, &batch);
    suite_report(suite, "compile and load as one module", failure);
    EACH(entry, batch) {
        if (entry->trial->lacking) {
            suite_skip(suite, entry->trial->name, entry->trial->lacking);
        } else {
            suite_report(suite, entry->trial->name,
                         entry->failure ? entry->failure : suite_attempt(suite, run, entry));
        }
    }
    arena_free(batch.arena);
}
