/* Several maps and reductions in one kernel, with a team for each row: softmax, norms and the like.
 * What passes between them stays in registers if each thread reads only what it wrote, and else
 * goes through local memory. */
#include "codegen/gpu/gpu.h"

enum {
    LEAST_ROWS = 2,
    SMALL_WORK = 1 << 16,
    LONG_ROW = 1 << 14,   /* too much for one group while others are idle */
    SHORT_REDUCTION = 32, /* left to a single thread */
    ROW_REGISTERS = 64,
    MOST_LOCAL_BYTES = 32 << 10,
    COMBINING_BYTES = 9 /* of local memory, for each thread and reduction */
};

typedef struct Rows {
    Kernel *k;
    RowGroup group;
    Team team;
    int width;
} Rows;

static bool reduces_whole_row(const Stage *stage) {
    return stage->kind == STAGE_REDUCE && !stage->loops.count;
}

/* The loops that the team's members share out. */
static const Loops *shared_loops(const Stage *stage) {
    return reduces_whole_row(stage) ? &stage->inner : &stage->loops;
}

static bool suits_a_team(Codegen *g, const RowGroup *group, const Stage *stage,
                         const Stage *whole) {
    int64_t inner = size_guess(loops_total(&stage->inner));
    bool fills_device = size_guess(group->row->limit) >= 2 * (int64_t)g->device->compute_units;
    return (reduces_whole_row(stage) || inner <= SHORT_REDUCTION) && !gpu_transposes(g, whole) &&
           (fills_device || size_guess(loops_total(&stage->loops)) * inner <= LONG_ROW);
}

static RowGroup suitable_group(Codegen *g, int first, int64_t small_work) {
    RowGroup group = find_row_group(g, first, LEAST_ROWS, small_work);
    int count = 0;
    while (count < group.stages.count &&
           suits_a_team(g, &group, group.stages.items[count], g->stages.items[first + count])) {
        count++;
    }
    group.stages.count = count > 1 ? count : 0;
    int kept = 0;
    EACH(buffer, group.interior) {
        if ((*buffer)->last_use < first + count) {
            group.interior.items[kept++] = *buffer;
        }
    }
    group.interior.count = kept;
    return group;
}

static Size row_length(const Rows *r, const Buffer *buffer) {
    return size_div(buffer->plan.count, r->group.row->limit);
}

/* Whether each element of the buffer is touched by one and the same thread throughout. */
static bool is_kept_by_threads(const Rows *r, const Buffer *buffer) {
    Size length = row_length(r, buffer);
    Size start = size_mul(size_of_atom(r->group.row), length);
    bool kept = true;
    EACH(stage, r->group.stages) {
        const Loops *loops = shared_loops(*stage);
        Terms touched = stage_accesses(r->k->g, *stage);
        EACH(access, touched) {
            kept &= (*access)->buffer != buffer ||
                    (loops->count == 1 && size_same(loops_total(loops), length) &&
                     size_same(size_sub((*access)->size, start), loops_flatten(loops)));
        }
    }
    return kept;
}

static void move_interior(Rows *r) {
    Kernel *k = r->k;
    Codegen *g = k->g;
    int64_t registers = gpu_tile_reduction(g) ? 0 : ROW_REGISTERS;
    int64_t room = g->device->local_memory_bytes;
    room = room < MOST_LOCAL_BYTES ? room : MOST_LOCAL_BYTES;
    EACH(stage, r->group.stages) {
        room -= reduces_whole_row(*stage) ? COMBINING_BYTES * k->group_size : 0;
    }
    EACH(entry, r->group.interior) {
        Buffer *buffer = *entry;
        DType dtype = buffer->plan.dtype;
        int64_t length = row_length(r, buffer).constant;
        const Symbol *element = symbol_below(g->sizes, "element", size_of(length));
        Size at = size_of_atom(element);
        int64_t span = (int64_t)r->team.size * r->width;
        int64_t steps = ceil_div(length, span);
        int64_t in_group = length * (k->group_size / r->team.size);
        Buffer *array = NULL;
        if (length == 1) { /* every member works it out for itself */
            array = k_array(k, PF_SPACE_PRIVATE, dtype, 1);
        } else if (steps <= UNROLLED_STEPS && steps * r->width <= registers &&
                   is_kept_by_threads(r, buffer)) {
            registers -= steps * r->width;
            array = k_array(k, PF_SPACE_PRIVATE, dtype, steps * r->width);
            at = size_add(size_times(size_div(at, size_of(span)), r->width),
                          size_mod(at, size_of(r->width)));
        } else if (in_group * dtype_bytes(dtype) + 64 <= room) {
            room -= in_group * dtype_bytes(dtype) + 64;
            array = k_array(k, PF_SPACE_LOCAL, dtype, in_group);
            at = size_add(size_times(team_number(r->team), length), at);
        }
        if (array) {
            row_group_move(g, &r->group, buffer, term_load(g->terms, array, at), element);
        }
    }
}

/* Whether `stage` touches what other threads wrote in `writer`. */
static bool depends_on(const Rows *r, const Stage *stage, const Stage *writer) {
    const Buffer *buffer = writer->target;
    Terms touched = stage_accesses(r->k->g, stage);
    EACH(access, touched) {
        if ((*access)->buffer == buffer) {
            return buffer->space == PF_SPACE_LOCAL ||
                   (buffer->space == PF_SPACE_GLOBAL && !is_kept_by_threads(r, buffer));
        }
    }
    return false;
}

static void run_stage(const Rows *r, const Stage *stage, Size row, Size active) {
    Kernel *k = r->k;
    int depth = k_depth(k);
    Substitution point = {1, {r->group.row}, {row}};
    Lanes lanes = SCALAR;
    Ref result = NO_REF;
    if (reduces_whole_row(stage)) {
        result = team_reduce(k, r->team, stage, &point, active,
                             dividing_lanes(&stage->inner, r->width), SCALAR);
    }
    k_if(k, active);
    if (stage->loops.count) {
        lanes = k_new_lanes(k, r->width);
        team_spread(k, r->team, &stage->loops, lanes, &point);
        if (stage->kind == STAGE_REDUCE) {
            result =
                team_reduce(k, (Team){r->team.thread, 1, 1}, stage, &point, size_of(1), 1, lanes);
        }
    } else if (stage->target->space != PF_SPACE_PRIVATE) {
        k_if(k, size_eq(team_member(r->team), size_of(0)));
    }
    emit_stage_store(k, stage, &point, result == NO_REF ? NULL : as_term(k, result, lanes), lanes);
    k_end_until(k, depth);
}

/* One width and one team for all stages, so that each gives a thread the same elements. */
static void choose_team(Rows *r) {
    Codegen *g = r->k->g;
    r->width = gpu_tile_reduction(g) > 1 ? 1 : MAX_LANES;
    Size longest = size_of(1);
    EACH(stage, r->group.stages) {
        const Loops *loops = shared_loops(*stage);
        if (loops->count) {
            int lanes = dividing_lanes(loops, stage_lanes(g, *stage, innermost_loop(loops)));
            r->width = lanes < r->width ? lanes : r->width;
            Size length = loops_total(loops);
            longest = size_guess(length) > size_guess(longest) ? length : longest;
        }
    }
    r->width = knob_number(g, "lanes", r->width, 1, r->width);
    int size = team_size_for(g, size_ceil_div(longest, size_of(r->width)),
                             size_guess(r->group.row->limit));
    r->team = (Team){k_local_id(r->k), size, 1};
}

int gpu_schedule_rows(Codegen *g, int first) {
    /* Prefers a group with many rows. Small stages may also fuse as a single row, but that runs in
     * only one group of threads. */
    Rows r = {.group = suitable_group(g, first, 0)};
    r.group = r.group.stages.count ? r.group : suitable_group(g, first, SMALL_WORK);
    Stage **stages = r.group.stages.items;
    if (!r.group.stages.count) {
        return 0;
    }
    task_open(g, first, r.group.stages.count);
    Kernel *k = r.k = kernel_new(g, gpu_group_size(g), false);
    choose_team(&r);
    move_interior(&r);
    Size rows = r.group.row->limit;
    Size teams = size_of(k->group_size / r.team.size);
    Size position =
        size_add(size_mul(k_group_id(k, size_ceil_div(rows, teams)), teams), team_number(r.team));
    Size row = k_narrow(k, position, rows);
    for (int i = 0, settled = 0; i < r.group.stages.count; i++) {
        for (int earlier = settled; earlier < i && settled < i && r.team.size > 1; earlier++) {
            if (depends_on(&r, stages[i], stages[earlier]) ||
                depends_on(&r, stages[earlier], stages[i])) {
                k_barrier(k);
                settled = i;
            }
        }
        run_stage(&r, stages[i], row, size_lt(position, rows));
    }
    kernel_launch(k, "rows", &g->stages.items[first], r.group.stages.count);
    return r.group.stages.count;
}
