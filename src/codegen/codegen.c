/* The order of work: lower, fuse, let the family prepare, fuse again, remove copies, schedule. */
#include "codegen/codegen.h"

#include "codegen/emit/builder.h"
#include "codegen/lower/lower.h"
#include "codegen/stages/fuse.h"
#include "codegen/stages/listing.h"
#include "codegen/stages/masks.h"
#include "codegen/stages/quantised.h"
#include "codegen/stages/schedules.h"
#include "codegen/stages/undo.h"
#include "codegen/variants.h"
#include "plan/verify.h"

#include <string.h>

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

/* Returns how many stages it took. */
static int add_custom_launch(Codegen *g, Stage *const *stages) {
    Step step = *stages[0]->start;
    const int count = g->plan->kernels.items[step.kernel]->memory_count;
    for (int i = 0; i < count; i++) {
        const Buffer *buffer =
            stages[i]->target ? stages[i]->target : stages[i]->operands[0]->buffer;
        PUSH(g->plan_arena, step.buffers, buffer_in_plan(g, buffer));
        step.bytes =
            size_add(step.bytes, size_times(buffer->plan.count, dtype_bytes(buffer->plan.dtype)));
    }
    step_add_origins(g, &step, stages[0]);
    PUSH(g->plan_arena, g->plan->steps, step);
    return count;
}

static void schedule_undo(Codegen *g, int position) {
    int first = g->plan->steps.count;
    const int tasks = g->options.tasks ? g->options.tasks->count : 0;
    schedule_variants(g, position);
    if (g->options.tasks) {
        g->options.tasks->count = tasks; /* it is not worth tuning */
    }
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
        } else if (kind == STAGE_CUSTOM) {
            i += add_custom_launch(g, &g->stages.items[i]);
        } else if (kind >= STAGE_START) {
            add_collective_step(g, g->stages.items[i++], labelled_steps);
        } else if (kind >= STAGE_READ_SIZE) {
            add_host_step(g, g->stages.items[i++]);
        } else if (g->stages.items[i]->restores) {
            schedule_undo(g, i++);
        } else {
            for (int taken = schedule_variants(g, i); taken > 0; taken--) {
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

bool uses_cpu_schedules(const pf_device_info *device, ScheduleFamily family) {
    return family == SCHEDULE_FOR_DEVICE ? device->kind == PF_DEVICE_CPU : family != SCHEDULE_GPU;
}

static void fuse(Codegen *g) {
    fuse_attention(g);
    pack_quantised_weights(g, g->schedules == &cpu_schedules);
    fuse_stages(g);
    /* A GPU needs more keys before a summary pays: its launches cost as much as a few hundred
     * keys. */
    summarise_masks(g, (g->schedules == &cpu_schedules ? 4 : 16) * KEY_RUN);
}

static void prepare(Codegen *g) {
    prepare_stages(g);
    fuse_stages(g);
}

static void finish(Codegen *g) {
    remove_copies(g);
    add_undo_stages(g);
    note_buffer_lifetimes(g);
}

const char *const phase_names[PHASE_COUNT] = {[PHASE_LOWER] = "lower",
                                              [PHASE_FUSE] = "fuse",
                                              [PHASE_PREPARE] = "prepare",
                                              [PHASE_FINISH] = "finish"};

/* The stages as they are after the phase `last`. */
static Codegen *make_stages(Program *program, const pf_device_info *device,
                            const CodegenOptions *options, Phase last) {
    static void (*const phases[PHASE_COUNT])(Codegen * g) = {
        [PHASE_FUSE] = fuse, [PHASE_PREPARE] = prepare, [PHASE_FINISH] = finish};
    Arena *arena = arena_new(program->arena);
    Codegen *g = NEW(arena, Codegen);
    *g = (Codegen){.arena = arena,
                   .plan_arena = program->arena,
                   .sizes = program->sizes,
                   .terms = NEW(arena, TermPool),
                   .device = device,
                   .schedules = uses_cpu_schedules(device, options->family) ? &cpu_schedules
                                                                            : &gpu_schedules,
                   .options = *options,
                   .plan = NEW(program->arena, Plan)};
    g->terms->interned.arena = g->terms->lists = arena;
    g->weights.arena = g->packed_weights.arena = g->kernels.arena = g->origins.arena = arena;
    lower_program(g, program);
    for (Phase phase = PHASE_FUSE; phase <= last; phase++) {
        phases[phase](g);
    }
    stages_verify(g);
    return g;
}

void report_stages(Text *text, Program *program, const pf_device_info *device,
                   const CodegenOptions *options, Phase last) {
    Codegen *g = make_stages(program, device, options, last);
    stages_print(text, g);
    arena_free(g->arena);
}

static void verify_plan(void *codegen) {
    const Codegen *g = codegen;
    plan_verify(g->arena, g->plan);
}

static void free_error(void *error) {
    pf_error_free(error);
}

/* A flaw in a plan that was just made is Portfire's fault, and not that of a file. */
static void check_own_plan(Codegen *g) {
    pf_error *error = guard(verify_plan, g);
    if (error && pf_error_status(error) != PF_BAD_INPUT) {
        fail_with(error);
    }
    if (error) {
        arena_defer(g->arena, free_error, error);
        const char *flaw = pf_error_message(error);
        fail(PF_SYSTEM, "internal error: %.*s; please report this", (int)strcspn(flaw, ";"), flaw);
    }
}

Plan *generate_plan(Program *program, const pf_device_info *device, const CodegenOptions *options) {
    Codegen *g = make_stages(program, device, options, PHASE_FINISH);
    if (options->tasks) {
        options->tasks->count = 0;
    }
    schedule_stages(g);
    drop_unlaunched_kernels(g);
    check_own_plan(g);
    Plan *plan = g->plan;
    arena_free(g->arena);
    return plan;
}

static void schedule_trial(Codegen *g, TuningTask *trial) {
    schedule_trial_variant(g, trial);
    const int end = trial->first_stage + trial->stage_count;
    for (int i = trial->first_stage; i < end; i++) {
        const Buffer *target = g->stages.items[i]->target;
        if (target->pinned || target->last_use >= end) {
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
    Codegen *g = make_stages(program, device, options, PHASE_FINISH);
    const int buffers = g->buffers.count;
    EACH(trial, *options->tasks) {
        schedule_trial(g, trial);
    }
    isolate_buffers(g, buffers);
    drop_unlaunched_kernels(g);
    Plan *plan = g->plan;
    arena_free(g->arena);
    return plan;
}
