/* The order of work: lower, fuse, let the family prepare, fuse again, remove copies, schedule. */
#include "codegen/codegen.h"

#include "codegen/library.h"
#include "codegen/lower/lower.h"
#include "codegen/schedules.h"
#include "codegen/stages/fuse.h"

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

static void schedule_stages(Codegen *g) {
    int *labelled_steps = NEW_ARRAY(g->arena, int, g->label_count);
    for (int i = 0; i < g->stages.count;) {
        StageKind kind = g->stages.items[i]->kind;
        if (kind == STAGE_LABEL) {
            labelled_steps[g->stages.items[i++]->label] = g->plan->steps.count;
        } else if (kind == STAGE_LIBRARY) {
            add_library_step(g, g->stages.items[i++]);
        } else if (kind >= STAGE_READ_SIZE) {
            add_host_step(g, g->stages.items[i++]);
        } else {
            i += g->schedules->schedule(g, i);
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

Plan *generate_plan(Program *program, const pf_device_info *device, const CodegenOptions *options) {
    Arena *arena = arena_new(program->arena);
    TermPool terms = {.interned = {.arena = arena}};
    Codegen g = {.arena = arena,
                 .plan_arena = program->arena,
                 .sizes = program->sizes,
                 .terms = &terms,
                 .device = device,
                 .schedules = choose_family(device, options->family),
                 .shrinkage = options->shrinkage,
                 .plan = NEW(program->arena, Plan)};
    g.weights.arena = g.packed_weights.arena = g.kernels.arena = g.origins.arena = arena;
    lower_program(&g, program);
    if (options->library_matmul) {
        give_products_to_library(&g);
    }
    fuse_stages(&g);
    prepare_stages(&g);
    fuse_stages(&g);
    remove_copies(&g);
    note_buffer_lifetimes(&g);
    schedule_stages(&g);
    arena_free(arena);
    return g.plan;
}
