/* The order of work: lower, fuse, let the family prepare, fuse again, remove copies, schedule. */
#include "codegen/codegen.h"

#include "codegen/emit/builder.h"
#include "codegen/knobs/knob.h"
#include "codegen/library.h"
#include "codegen/lower/lower.h"
#include "codegen/stages/fuse.h"
#include "codegen/stages/schedules.h"
#include "codegen/stages/undo.h"

static void prepare_stages(Codegen *g) {
    Stages prepared = {0};
    EACH(stage, g->stages) {
        g->schedules->prepare(g, *stage, &prepared);
        PUSH(g->arena, prepared, *stage);
    }
    g->stages = prepared;
}

static void add_host_step(Codegen *g, const Stage *stage) {
    static const StepKind kinds[] = {[STAGE_READ_SIZE] = STEP_READ_SIZE,
                                     [STAGE_CHECK] = STEP_CHECK,
                                     [STAGE_SET_SIZE] = STEP_SET_SIZE,
                                     [STAGE_JUMP] = STEP_JUMP};
    Step step = {.kind = kinds[stage->kind],
                 .symbol = stage->symbol,
                 .condition = stage->condition,
                 .value = stage->size,
                 .destination = stage->label,
                 .message = stage->message};
    if (stage->kind == STAGE_READ_SIZE) {
        PUSH(g->plan_arena, step.buffers, buffer_in_plan(g, stage->operands[0]->buffer));
    }
    PUSH(g->plan_arena, g->plan->steps, step);
}

/* Returns how many stages it took. */
static int schedule_task(Codegen *g, int first) {
    const Stage *stage = g->stages.items[first];
    if (stage->kind == STAGE_CONTRACT || stage->kind == STAGE_ATTENTION) {
        task_open(g, first, 1);
    }
    return schedule_by_library(g, stage) ? 1 : g->schedules->schedule(g, first);
}

static void add_collective_step(Codegen *g, Stage *stage, int *labelled_steps) {
    const bool starts = stage->kind == STAGE_START;
    if (starts) {
        labelled_steps[stage->label] = g->plan->steps.count;
    }
    Step step = starts ? *stage->start
                       : (Step){.kind = STEP_WAIT, .destination = labelled_steps[stage->label]};
    const Buffer *source = stage->operands[0]->buffer;
    const Buffer *result = starts ? stage->target : stage->operands[1]->buffer;
    PUSH(g->plan_arena, step.buffers, buffer_in_plan(g, source));
    PUSH(g->plan_arena, step.buffers, buffer_in_plan(g, result));
    step.bytes =
        size_times((starts ? source : result)->plan.count, dtype_bytes(source->plan.dtype));
    step_add_origins(g, &step, stage);
    PUSH(g->plan_arena, g->plan->steps, step);
}

static void schedule_undo(Codegen *g, int position) {
    int first = g->plan->steps.count;
    g->schedules->schedule(g, position);
    task_close(g, 1);
    for (int i = first; i < g->plan->steps.count; i++) {
        Step *step = &g->plan->steps.items[i];
        ENSURE(step->kind == STEP_LAUNCH);
        step->kind = STEP_UNDO;
        step->destination = g->stages.items[position]->restores->end_step - 1;
    }
}

static void schedule_stages(Codegen *g) {
    int *labelled_steps = NEW_ARRAY(g->arena, int, g->label_count);
    for (int i = 0; i < g->stages.count;) {
        StageKind kind = g->stages.items[i]->kind;
        if (kind == STAGE_LABEL) {
            labelled_steps[g->stages.items[i++]->label] = g->plan->steps.count;
        } else if (kind >= STAGE_START) {
            add_collective_step(g, g->stages.items[i++], labelled_steps);
        } else if (kind >= STAGE_READ_SIZE) {
            add_host_step(g, g->stages.items[i++]);
        } else if (g->stages.items[i]->restores) {
            schedule_undo(g, i++);
        } else {
            int taken = schedule_task(g, i);
            const TuningTask *task = task_close(g, taken);
            if (task && task->alternatives.count) {
                PUSH(g->plan_arena, *g->options.tasks, *task);
            }
            while (taken--) {
                g->stages.items[i++]->end_step = g->plan->steps.count;
            }
        }
    }
    EACH(step, g->plan->steps) {
        if (step->kind == STEP_JUMP) {
            step->destination = labelled_steps[step->destination];
        }
    }
}

static const Schedules *choose_family(const pf_device_info *device, ScheduleFamily family) {
    if (family == SCHEDULE_GPU ||
        (family == SCHEDULE_FOR_DEVICE && device->kind != PF_DEVICE_CPU)) {
        return &gpu_schedules;
    }
    return &cpu_schedules;
}

/* All that comes before scheduling. */
static Codegen *make_stages(Program *program, const pf_device_info *device,
                            const CodegenOptions *options) {
    Arena *arena = arena_new(program->arena);
    Codegen *g = NEW(arena, Codegen);
    *g = (Codegen){.arena = arena,
                   .plan_arena = program->arena,
                   .sizes = program->sizes,
                   .terms = NEW(arena, TermPool),
                   .device = device,
                   .schedules = choose_family(device, options->family),
                   .options = *options,
                   .plan = NEW(program->arena, Plan)};
    g->terms->interned.arena = arena;
    g->weights.arena = g->packed_weights.arena = g->kernels.arena = g->origins.arena = arena;
    lower_program(g, program);
    fuse_attention(g);
    fuse_stages(g);
    prepare_stages(g);
    fuse_stages(g);
    remove_copies(g);
    add_undo_stages(g);
    note_buffer_lifetimes(g);
    return g;
}

Plan *generate_plan(Program *program, const pf_device_info *device, const CodegenOptions *options) {
    Codegen *g = make_stages(program, device, options);
    if (options->tasks) {
        options->tasks->count = 0;
    }
    schedule_stages(g);
    Plan *plan = g->plan;
    arena_free(g->arena);
    return plan;
}

static const char *config_of_trial(void *trial, const char *key) {
    (void)key;
    return ((const TuningTask *)trial)->config;
}

/* On copies of its stages, since schedules change them. */
static void schedule_trial(Codegen *g, TuningTask *trial) {
    const Stages originals = g->stages;
    const int first = trial->first_stage;
    g->stages.items =
        arena_copy(g->arena, originals.items, (size_t)originals.count, sizeof(Stage *));
    for (int i = first; i < first + trial->stage_count; i++) {
        g->stages.items[i] = stage_copy(g, originals.items[i]);
    }
    g->options.config_for = config_of_trial;
    g->options.config_source = trial;
    const int taken = schedule_task(g, first);
    const TuningTask *task = task_close(g, taken);
    ENSURE(task && taken == trial->stage_count);
    *trial = *task;
    g->stages = originals;
    for (int i = first; i < first + taken; i++) {
        const Buffer *target = originals.items[i]->target;
        if (target->pinned || target->last_use >= first + taken) {
            PUSH(g->plan_arena, trial->results, buffer_in_plan(g, target));
        }
    }
}

/* Of the first `count` buffers, those that the trials use become state, and the others vanish. */
static void isolate_buffers(Codegen *g, int count) {
    Plan *plan = g->plan;
    bool *used = NEW_ARRAY(g->arena, bool, plan->buffers.count);
    EACH(step, plan->steps) {
        EACH(buffer, step->buffers) {
            used[*buffer] = true;
        }
    }
    for (int id = 0; id < count; id++) {
        int position = g->plan_positions.items[id];
        PlanBuffer *buffer = position < 0 ? NULL : &plan->buffers.items[position];
        if (buffer && !(used[position] && buffer->role == BUFFER_CONSTANT)) {
            *buffer = (PlanBuffer){used[position] ? BUFFER_STATE : BUFFER_TEMPORARY, "",
                                   buffer->dtype, buffer->count};
        }
    }
}

Plan *generate_trials(Program *program, const pf_device_info *device,
                      const CodegenOptions *options) {
    Codegen *g = make_stages(program, device, options);
    const int buffers = g->buffers.count;
    EACH(trial, *options->tasks) {
        schedule_trial(g, trial);
    }
    isolate_buffers(g, buffers);
    Plan *plan = g->plan;
    arena_free(g->arena);
    return plan;
}
