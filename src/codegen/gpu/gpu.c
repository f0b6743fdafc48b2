/* Schedules for GPUs: a thread for each result. */
#include "codegen/kernel/emit.h"
#include "codegen/schedules.h"
#include "codegen/stages/fuse.h"

static bool fuses_attention(const Codegen *g, const Stage *attention) {
    (void)g;
    (void)attention;
    return false;
}

static bool takes_operand(Codegen *g, const Stage *stage, int position, const Term *operand) {
    (void)g;
    (void)stage;
    (void)position;
    return term_count(operand, TERM_OP) <= 4;
}

static void prepare(Codegen *g, Stage *stage, Stages *before) {
    if (stage->kind == STAGE_CONTRACT) {
        contraction_as_reduction(stage);
    }
    if (stage->kind == STAGE_REDUCE && size_guess(loops_total(&stage->inner)) > 16384) {
        PUSH(g->arena, *before, split_reduction(g, stage, 4096));
    }
}

static int schedule(Codegen *g, int first) {
    Stage *stage = g->stages.items[first];
    Kernel *k =
        kernel_new(g, g->device->max_group_size < 64 ? g->device->max_group_size : 64, false);
    if (stage->kind > STAGE_REDUCE) {
        schedule_serially(k, stage);
        return 1;
    }
    Substitution point = {0};
    loops_unflatten(&stage->loops, k_items(k, loops_total(&stage->loops), 1), &point);
    const Term *result = NULL;
    if (stage->kind == STAGE_REDUCE) {
        Ref total = emit_accumulator(k, stage->combiner, stage_result_dtype(stage), 1);
        int depth = k_depth(k);
        k_loops(k, &stage->inner, &point);
        emit_accumulate(k, stage->combiner, total, substitute(stage->operands[0], &point), SCALAR);
        k_end_until(k, depth);
        result = as_term(k, k_get(k, total), SCALAR);
    }
    emit_stage_store(k, stage, &point, result, SCALAR);
    kernel_launch(k, result ? "reduce" : "map", &stage, 1);
    return 1;
}

const Schedules gpu_schedules = {fuses_attention, takes_operand, prepare, schedule};
