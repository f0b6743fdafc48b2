/* A map that reads along one loop and writes along another. Square tiles of what it reads pass
 * through local memory, so that both the reads and the writes are coalesced. */
#include "codegen/gpu/gpu.h"

/* The odd pitch puts the elements of a column in different banks. */
enum { SIDE = 32, PITCH = SIDE + 1, LEAST_EXTENT = 12 };

typedef struct Transpose {
    const Symbol *read, *written; /* the loops that run along memory */
    Terms staged;
} Transpose;

/* The loop that a load, perhaps padded, runs along. */
static const Symbol *loop_along(const Term *term, const Loops *loops) {
    while (term->kind == TERM_GUARD) {
        term = term->a;
    }
    EACH(loop, *loops) {
        if (term->kind == TERM_LOAD && has_unit_stride(term->size, *loop) &&
            size_guess((*loop)->limit) >= LEAST_EXTENT) {
            return *loop;
        }
    }
    return NULL;
}

static Transpose plan_transpose(Codegen *g, const Stage *stage) {
    Transpose plan = {.written = innermost_loop(&stage->loops)};
    if (stage->kind != STAGE_MAP || stage->loops.count < 2 ||
        size_guess(plan.written->limit) < LEAST_EXTENT) {
        return plan;
    }
    int64_t room = g->device->local_memory_bytes / 2;
    Terms leaves = unconditional_leaves(g, stage->value);
    EACH(leaf, leaves) {
        const Symbol *along = loop_along(*leaf, &stage->loops);
        int64_t bytes = (int64_t)SIDE * PITCH * dtype_bytes((*leaf)->dtype);
        if (along && along != plan.written && (!plan.read || along == plan.read) &&
            term_uses(*leaf, plan.written) && bytes <= room) {
            plan.read = along;
            room -= bytes;
            PUSH(g->arena, plan.staged, *leaf);
        }
    }
    return plan;
}

bool gpu_transposes(Codegen *g, const Stage *stage) {
    return plan_transpose(g, stage).staged.count > 0;
}

/* Opens levels over the tile that starts at `corner`, with neighbouring threads along `fast`. Gives
 * the element's place in local memory. */
static Size loop_over_tile(Kernel *k, const Transpose *plan, const Size corner[2], int fast,
                           Substitution *point) {
    Size step = k_loop(k, size_of(SIDE * SIDE / k->group_size), gpu_unroll(k->g));
    Size element = size_add(size_times(step, k->group_size), k_local_id(k));
    const Symbol *loops[] = {plan->read, plan->written};
    Size within[2];
    within[fast] = size_mod(element, size_of(SIDE));
    within[!fast] = size_div(element, size_of(SIDE));
    for (int i = 0; i < 2; i++) {
        Size position = size_add(corner[i], within[i]);
        k_if(k, size_lt(position, loops[i]->limit));
        substitution_add(point, loops[i], position);
    }
    return size_add(size_times(within[1], PITCH), within[0]);
}

void gpu_schedule_transpose(Codegen *g, Stage *stage) {
    Transpose plan = plan_transpose(g, stage);
    Kernel *k = kernel_new(g, gpu_group_size(g), false);
    Loops tiles = {0};
    EACH(loop, stage->loops) {
        if (*loop != plan.read && *loop != plan.written) {
            loops_push(&tiles, *loop);
        }
    }
    Size corner[2];
    corner[0] = loops_add(g, &tiles, size_ceil_div(plan.read->limit, size_of(SIDE)));
    corner[1] = loops_add(g, &tiles, size_ceil_div(plan.written->limit, size_of(SIDE)));
    Substitution point = {0};
    loops_unflatten(&tiles, k_group_id(k, loops_total(&tiles)), &point);
    for (int i = 0; i < 2; i++) {
        corner[i] = size_times(substitute_size(corner[i], &point), SIDE);
    }

    int depth = k_depth(k);
    Substitution at = point;
    Size place = loop_over_tile(k, &plan, corner, 0, &at);
    Buffer **arrays = NEW_ARRAY(k->arena, Buffer *, plan.staged.count);
    for (int i = 0; i < plan.staged.count; i++) {
        const Term *leaf = plan.staged.items[i];
        arrays[i] = k_array(k, PF_SPACE_LOCAL, leaf->dtype, (int64_t)SIDE * PITCH);
        emit_store(k, term_load(g->terms, arrays[i], place), emit(k, substitute(leaf, &at), SCALAR),
                   SCALAR);
    }
    k_end_until(k, depth);
    k_barrier(k);

    place = loop_over_tile(k, &plan, corner, 1, &point);
    Stage rest = *stage;
    for (int i = 0; i < plan.staged.count; i++) {
        stage_replace(&rest, plan.staged.items[i], term_load(g->terms, arrays[i], place));
    }
    emit_stage_store(k, &rest, &point, NULL, SCALAR);
    kernel_launch(k, "transpose", &stage, 1);
}
