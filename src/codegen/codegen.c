/* The order of work: lower, fuse, let the family prepare, fuse again, schedule. */
#include "codegen/codegen.h"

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
    Step step = {.kind = stage->kind == STAGE_CHECK ? STEP_CHECK : STEP_READ_SIZE,
                 .symbol = stage->symbol,
                 .condition = stage->condition,
                 .message = stage->message};
    if (stage->kind == STAGE_READ_SIZE) {
        PUSH(g->plan_arena, step.buffers, buffer_in_plan(g, stage->operands[0]->buffer));
    }
    PUSH(g->plan_arena, g->plan->steps, step);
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
    fuse_stages(&g);
    prepare_stages(&g);
    fuse_stages(&g);
    note_buffer_lifetimes(&g);
    for (int i = 0; i < g.stages.count;) {
        if (g.stages.items[i]->kind >= STAGE_READ_SIZE) {
            add_host_step(&g, g.stages.items[i++]);
        } else {
            i += g.schedules->schedule(&g, i);
        }
    }
    arena_free(arena);
    return g.plan;
}
