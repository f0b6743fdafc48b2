/* Which CPU schedule a stage gets, and what must be done first. */
#include "codegen/cpu/cpu.h"

#include "codegen/cpu/layouts.h"
#include "codegen/cpu/ordered.h"
#include "codegen/cpu/winograd.h"
#include "codegen/stages/pack.h"
#include "codegen/stages/quantised.h"
#include "codegen/stages/schedules.h"

enum {
    SMALL_WORK = 1 << 15, /* work of fewer elements is not worth a second core */
    LONG_SUM = 1 << 10,   /* additions to one float32 before its error starts to show */
    LONG_REDUCTION = 1 << 18
};

int cpu_lanes(const Codegen *g, DType dtype) {
    int bytes = dtype_bytes(dtype) > 4 ? 8 : 4;
    int lanes = 1;
    while (lanes < MAX_LANES && 2 * lanes * bytes <= g->device->vector_bytes) {
        lanes *= 2;
    }
    return lanes;
}

/* Whether the operand would be read across memory, a cache line for each step of the sum, and so
 * often that a copy in the other order pays. */
static bool reads_across_memory(const Stage *stage, int position, const Term *operand) {
    enum { LEAST_DEPTH = 16, LEAST_STRIDE = 64, LEAST_ELEMENTS = 1 << 14, LEAST_REUSE = 64 };
    if (operand->kind != TERM_LOAD || operand->buffer->plan.role == BUFFER_CONSTANT ||
        !stage->inner.count || position != cpu_scalar_operand(stage)) {
        return false;
    }
    const Symbol *depth = stage->inner.items[stage->inner.count - 1];
    const int64_t elements = size_guess(operand->buffer->plan.count);
    const double products = (double)size_guess(loops_total(&stage->loops)) *
                            (double)size_guess(loops_total(&stage->inner));
    Size stride;
    return size_stride(operand->size, depth, &stride) && size_guess(stride) >= LEAST_STRIDE &&
           size_guess(depth->limit) >= LEAST_DEPTH && elements >= LEAST_ELEMENTS &&
           products >= (double)elements * LEAST_REUSE;
}

/* Weights may be converted as they are used, so that int8 and half types stay small in memory. */
static bool takes_operand(Codegen *g, const Stage *stage, int position, const Term *operand) {
    if (stage->kind == STAGE_ATTENTION) {
        return position == OPERAND_SCORE
                   ? term_count(operand, TERM_OP) < 16 && !term_count(operand, TERM_BIND)
                   : operand->kind == TERM_LOAD;
    }
    if (stage->in_pairs) {
        return false;
    }
    if (position == 0 && operand->kind == TERM_GUARD) { /* Winograd's method pads as it reads */
        Stage padding = *stage;
        padding.operands[0] = operand;
        return plan_winograd(g, &padding, &(Winograd){0});
    }
    if (reads_across_memory(stage, position, operand) &&
        !reads_across_memory(stage, position, stage->operands[position])) {
        return false;
    }
    return operand->kind == TERM_LOAD ||
           (position == 1 && term_count(operand, TERM_OP) <= 4 && can_pack(stage, operand));
}

/* A result that goes across memory is stored an element at a time. Unless the sums are long, it is
 * quicker to store them in order and transpose them afterwards. */
static bool takes_epilogue(const Stage *contraction, const Stage *fused) {
    enum { LEAST_RESULTS = 1 << 16, LONG_ENOUGH = 1024, LEAST_SIDE = 16 };
    const Loops *loops = &contraction->loops;
    const Term *weight = contraction->operands[1];
    if (loops->count < 2 || !fused->loops.count || !can_pack(contraction, weight)) {
        return true;
    }
    const Symbol *before = loops->items[loops->count - 1];
    const Symbol *after = fused->loops.items[fused->loops.count - 1];
    return !term_uses(weight, before) || term_uses(fused->operands[1], after) ||
           size_range(before->limit).min < LEAST_SIDE ||
           size_range(after->limit).min < LEAST_SIDE ||
           size_guess(loops_total(loops)) < LEAST_RESULTS ||
           size_guess(loops_total(&contraction->inner)) >= LONG_ENOUGH;
}

/* An operand that is read one scalar at a time, over and over, is converted once beforehand. */
static void widen_operand(Codegen *g, Stage *stage, int position, Stages *before) {
    const Term *load = stage->operands[position];
    if (load->kind != TERM_LOAD || load->buffer->packed ||
        !dtype_is_narrow(load->buffer->plan.dtype)) {
        return;
    }
    Loops all = {0};
    Size element = loops_add(g, &all, load->buffer->plan.count);
    Stage *wide = stage_filling(g, load->dtype, &all, term_load(g->terms, load->buffer, element));
    wide->target->pinned = true;
    stage_add_origins(g, wide, stage->origins);
    PUSH(g->arena, *before, wide);
    stage->operands[position] = term_load(g->terms, wide->target, load->size);
}

static void transpose_operand(Codegen *g, Stage *stage, int position, Stages *before) {
    const Term *load = stage->operands[position];
    if (stage->inner.count != 1 || load->kind != TERM_LOAD || load->buffer->packed ||
        !reads_across_memory(stage, position, load)) {
        return;
    }
    Loops loops = loops_used_by(&stage->loops, load);
    loops_push(&loops, stage->inner.items[0]);
    Stage *copy = stage_filling(g, load->dtype, &loops, load);
    stage_add_origins(g, copy, stage->origins);
    stage->operands[position] = stage_load(g, copy);
    stage_tidy_loops(g, copy);
    copy->alone = true;
    PUSH(g->arena, *before, copy);
}

static void accumulate_in_float64(Codegen *g, Stage *stage) {
    int64_t accumulators = reduces_along_memory(stage) ? cpu_lanes(g, PF_FLOAT32) : 1;
    if (stage->combiner == COMBINE_SUM && stage_result_dtype(stage) == PF_FLOAT32 &&
        g->device->features & PF_HAS_FLOAT64 &&
        size_range(loops_total(&stage->inner)).max / accumulators > LONG_SUM) {
        stage->operands[0] = term_cast(stage->operands[0], PF_FLOAT64);
        stage->value = term_replace(stage->value, term_result(g->terms, PF_FLOAT32),
                                    term_cast(term_result(g->terms, PF_FLOAT64), PF_FLOAT32));
    }
}

static void prepare_reduction(Codegen *g, Stage *stage, Stages *before) {
    accumulate_in_float64(g, stage);

    int64_t cores = g->device->compute_units;
    if (cores > 1 && size_guess(loops_total(&stage->inner)) >= LONG_REDUCTION &&
        size_guess(loops_total(&stage->loops)) < cores &&
        size_guess(stage->inner.items[0]->limit) >= cores) {
        PUSH(g->arena, *before, split_reduction(g, stage, 4 * cores));
    }
}

static void prepare(Codegen *g, Stage *stage, Stages *before) {
    if (cpu_sums_over_images(stage)) {
        return;
    }
    PackedProduct packed;
    if (find_packed_product(g, stage, &packed)) {
        widen_operand(g, stage, !packed.side, before);
        return;
    }
    if (cpu_is_thin_product(stage)) {
        return;
    }
    if (stage->kind == STAGE_CONTRACT && !cpu_tiles_contraction(stage)) {
        contraction_as_reduction(stage);
    }
    if (stage->kind == STAGE_CONTRACT && cpu_pair_up(g, stage)) {
        return;
    }
    if (stage->kind == STAGE_CONTRACT) {
        transpose_operand(g, stage, cpu_scalar_operand(stage), before);
        widen_operand(g, stage, cpu_scalar_operand(stage), before);
    } else if (stage->kind <= STAGE_REDUCE && cpu_vector_loop(stage)) {
        pack_along(g, stage, cpu_vector_loop(stage));
    }
    if (stage->kind == STAGE_REDUCE) {
        prepare_reduction(g, stage, before);
    }
    cpu_turn_gathers(g, stage, before);
    stage->alone = cpu_slides_window(g, stage) || cpu_transposes(g, stage) ||
                   cpu_interleaves(stage) || cpu_deinterleaves(g, stage);
}

void cpu_schedule_alone(Codegen *g, Stage *stage) {
    if (cpu_slides_window(g, stage)) {
        cpu_schedule_window(g, stage);
    } else if (cpu_transposes(g, stage)) {
        cpu_schedule_transpose(g, stage);
    } else if (cpu_deinterleaves(g, stage)) {
        cpu_schedule_deinterleaving(g, stage);
    } else if (cpu_interleaves(stage)) {
        cpu_schedule_interleave(g, stage);
    } else {
        cpu_schedule_nest(g, stage);
    }
}

void cpu_add_up_parts(Codegen *g, const Stage *stage, const Loops *parts, const Term *partial) {
    Stage *total = stage_copy(g, &(Stage){.kind = STAGE_REDUCE,
                                          .loops = stage->loops,
                                          .inner = *parts,
                                          .combiner = COMBINE_SUM,
                                          .operands = {partial},
                                          .value = stage->value,
                                          .target = stage->target,
                                          .address = stage->address,
                                          .origins = stage->origins});
    stage_tidy_loops(g, total);
    cpu_schedule_alone(g, total);
}

static void schedule_contraction(Codegen *g, Stage *stage) {
    Winograd winograd;
    if (plan_winograd(g, stage, &winograd) &&
        pack_winograd_weights(g, stage->operands[1], &winograd)) {
        cpu_schedule_winograd(g, stage, &winograd);
    } else {
        pad_beforehand(g, stage);
        cpu_schedule_contraction(g, stage);
    }
}

static int schedule(Codegen *g, int first) {
    Stage *stage = g->stages.items[first];
    if (stage->kind == STAGE_ATTENTION_GRADIENT) {
        return cpu_schedule_attention_gradients(g, first);
    }
    if (cpu_sums_over_images(stage)) {
        cpu_schedule_weight_gradient(g, stage);
        return 1;
    }
    if (cpu_schedule_packed(g, stage)) {
        return 1;
    }
    if (cpu_is_thin_product(stage)) {
        cpu_schedule_thin_product(g, stage);
        return 1;
    }
    if (stage->kind == STAGE_CONTRACT && !cpu_tiles_contraction(stage)) {
        contraction_as_reduction(stage); /* fusion has changed its loops since prepare */
    }
    RowGroup group = find_row_group(g, first, g->device->compute_units, SMALL_WORK);
    if (group.stages.count) {
        cpu_schedule_rows(g, &group, &g->stages.items[first]);
        return group.stages.count;
    }
    switch (stage->kind) {
    case STAGE_MAP:
    case STAGE_REDUCE: cpu_schedule_alone(g, stage); break;
    case STAGE_CONTRACT: schedule_contraction(g, stage); break;
    case STAGE_ATTENTION:
        (cpu_decodes(g, stage) ? cpu_schedule_decoding : cpu_schedule_attention)(g, stage);
        break;
    case STAGE_SCAN: cpu_schedule_scan(g, stage); break;
    case STAGE_SORT: cpu_schedule_sort(g, stage); break;
    case STAGE_ROUTINE: cpu_schedule_routine(g, stage); break;
    case STAGE_SCATTER: cpu_schedule_scatter(g, stage); break;
    default: cpu_schedule_segments(g, stage);
    }
    return 1;
}

const Schedules cpu_schedules = {cpu_fuses_attention,
                                 takes_operand,
                                 prepare,
                                 schedule,
                                 cpu_schedule_alone,
                                 .takes_epilogue = takes_epilogue};
