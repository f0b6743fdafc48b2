/* Which GPU schedule a stage gets, and what must be done first. */
#include "codegen/gpu/gpu.h"

#include "codegen/gpu/ordered.h"
#include "codegen/stages/pack.h"
#include "codegen/stages/quantised.h"
#include "codegen/stages/schedules.h"

static bool is_padded_load(const Term *term) {
    return term->kind == TERM_LOAD ||
           (term->kind == TERM_GUARD && is_padded_load(term->a) && term->b->kind == TERM_CONSTANT);
}

/* Weights may be converted as they are used, so that int8 and half types stay small in memory. */
static bool takes_operand(Codegen *g, const Stage *stage, int position, const Term *operand) {
    if (stage->kind == STAGE_ATTENTION) {
        return position == OPERAND_SCORE
                   ? term_count(operand, TERM_OP) < 16 && !term_count(operand, TERM_BIND)
                   : operand->kind == TERM_LOAD;
    }
    return (is_padded_load(operand) && !gpu_would_gather(g, stage, position, operand)) ||
           (term_count(operand, TERM_OP) <= 4 && can_pack(stage, operand));
}

static void reduce_unless_tiled(Codegen *g, Stage *stage) {
    if (stage->kind == STAGE_CONTRACT && !gpu_tiles_contraction(g, stage) &&
        !gpu_slides_window(stage)) {
        contraction_as_reduction(stage);
    }
}

static void prepare(Codegen *g, Stage *stage, Stages *before) {
    if (find_packed_product(g, stage, &(PackedProduct){0})) {
        return;
    }
    reduce_unless_tiled(g, stage);
    Stage *copy = gpu_put_channels_last(g, stage);
    if (copy) {
        PUSH(g->arena, *before, copy);
    }
    if (stage->kind > STAGE_REDUCE) {
        return;
    }
    bool along = stage->kind == STAGE_REDUCE && reduces_along_memory(stage);
    const Symbol *run = innermost_loop(along ? &stage->inner : &stage->loops);
    if (run) {
        pack_along(g, stage, run);
    }
    int64_t parts = stage->kind == STAGE_REDUCE ? gpu_reduction_parts(g, stage) : 1;
    if (parts > 1) {
        PUSH(g->arena, *before, split_reduction(g, stage, parts));
    }
}

static void schedule_reduction(Codegen *g, Stage *stage) {
    int parts = gpu_tuned_parts(g, stage);
    if (parts > 1) {
        Stage *partial = split_reduction(g, stage, parts);
        stage_tidy_loops(g, partial);
        stage_tidy_loops(g, stage);
        gpu_schedule_reduction(g, partial);
    }
    gpu_schedule_reduction(g, stage);
}

static void schedule_alone(Codegen *g, Stage *stage) {
    switch (stage->kind) {
    case STAGE_MAP:
        (gpu_transposes(g, stage) ? gpu_schedule_transpose : gpu_schedule_map)(g, stage);
        break;
    case STAGE_REDUCE: schedule_reduction(g, stage); break;
    case STAGE_CONTRACT:
        (gpu_tiles_contraction(g, stage) ? gpu_schedule_contraction
                                         : gpu_schedule_depthwise)(g, stage);
        break;
    case STAGE_ATTENTION:
    case STAGE_ATTENTION_GRADIENT: gpu_schedule_attention(g, stage); break;
    case STAGE_SCAN: gpu_schedule_scan(g, stage); break;
    case STAGE_SORT: gpu_schedule_sort(g, stage); break;
    case STAGE_SCATTER: gpu_schedule_scatter(g, stage); break;
    default: schedule_segments(one_wave_kernel(g), stage, 1, 1);
    }
}

static int schedule(Codegen *g, int first) {
    Stage *stage = g->stages.items[first];
    if (gpu_schedule_packed(g, stage)) {
        return 1;
    }
    reduce_unless_tiled(g, stage); /* fusion may have changed its loops since prepare */
    int taken = gpu_schedule_rows(g, first);
    if (!taken) {
        task_open(g, first, 1);
        schedule_alone(g, stage);
    }
    return taken ? taken : 1;
}

const Schedules gpu_schedules = {gpu_fuses_attention, takes_operand, prepare, schedule,
                                 schedule_alone};
