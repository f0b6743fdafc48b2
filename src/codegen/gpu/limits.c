/* The sizes of groups and vectors that a device and a stage allow. */
#include "codegen/gpu/gpu.h"

enum {
    GROUP_SIZE = 256,
    LEAST_TUNED_SIZE = 32,
    MOST_TUNED_SIZE = 512,
    LOCAL_BYTES_A_THREAD = 128,
    VECTOR_BYTES = 16,
    MOST_LANES = 8
};

static int threads_up_to(const Codegen *g, int size) {
    while (size > 1 && (size > g->device->max_group_size ||
                        size > g->device->local_memory_bytes / LOCAL_BYTES_A_THREAD)) {
        size /= 2;
    }
    return size;
}

int gpu_most_threads(const Codegen *g) {
    return threads_up_to(g, GROUP_SIZE);
}

int gpu_group_size(Codegen *g) {
    int wave = g->device->wave_size;
    return knob_number(g, "threads", gpu_most_threads(g),
                       wave > LEAST_TUNED_SIZE ? wave : LEAST_TUNED_SIZE,
                       threads_up_to(g, MOST_TUNED_SIZE));
}

/* A tuned task is never shrunk: tuning has already checked that its config does not spill. */
int gpu_tile_reduction(const Codegen *g) {
    const TileReductions *tile_reductions = &g->options.tile_reductions;
    int step = g->plan->steps.count;
    return step < tile_reductions->count && !(g->task && *g->task->config)
               ? tile_reductions->items[step]
               : 0;
}

/* A CPU's compiler takes long over unrolled code between barriers, and gains nothing by it. */
pf_unroll gpu_unroll(const Codegen *g) {
    return g->device->kind == PF_DEVICE_CPU ? PF_UNROLL_NEVER : PF_UNROLL_FULLY;
}

int power_of_two_from(int64_t least, int most) {
    int power = 1;
    while (power < least && power < most) {
        power *= 2;
    }
    return power;
}

const Symbol *innermost_loop(const Loops *loops) {
    return loops->count ? loops->items[loops->count - 1] : NULL;
}

Terms unconditional_leaves(Codegen *g, const Term *value) {
    Terms parts = term_parts(value);
    Map reached = {.arena = g->arena};
    *map_slot(&reached, &value, sizeof value) = g;
    Terms leaves = {0};
    for (int i = parts.count - 1; i >= 0; i--) {
        const Term *term = parts.items[i];
        if (!map_get(&reached, &term, sizeof term)) {
            continue;
        }
        const Term *operands[] = {term->a, term->b, term->c};
        for (int o = 0; o < 3 && (term->kind == TERM_OP || term->kind == TERM_ROUND); o++) {
            *map_slot(&reached, &operands[o], sizeof term) = g;
        }
        if (term->kind == TERM_LOAD || term->kind == TERM_GUARD) {
            PUSH(g->arena, leaves, term);
        }
    }
    return leaves;
}

static int vector_lanes(Terms parts, const Symbol *variable) {
    int widest = 0;
    EACH(part, parts) {
        const Term *term = *part;
        if (variable && term->kind == TERM_BIND && term_uses(term->a, variable)) {
            return 1;
        }
        if (variable && term->kind == TERM_LOAD && size_uses(term->size, variable)) {
            if (!has_unit_stride(term->size, variable)) {
                return 1;
            }
            int bytes = dtype_bytes(term->buffer->plan.dtype);
            widest = bytes > widest ? bytes : widest;
        }
    }
    return widest ? power_of_two_from(VECTOR_BYTES / widest, MOST_LANES) : 1;
}

int stage_lanes(Codegen *g, const Stage *stage, const Symbol *variable) {
    Terms parts = stage_terms(g, stage);
    PUSH(g->arena, parts, stage_load(g, stage));
    return vector_lanes(parts, variable);
}

int dividing_lanes(const Loops *loops, int lanes) {
    const Symbol *last = innermost_loop(loops);
    while (lanes > 1 && !(last && size_is(size_mod(last->limit, size_of(lanes)), 0))) {
        lanes /= 2;
    }
    return lanes;
}
