/* Maps and reductions on a GPU. Neighbouring threads touch neighbouring vectors. */
#include "codegen/gpu/gpu.h"

enum {
    LONG_ROW = 64,    /* elements from which vectors are worth a scalar tail */
    LONG_SUM = 256,   /* additions to one accumulator before its error starts to show */
    LEAST_RUN = 16,   /* threads side by side that make a whole memory transaction */
    STEPS_A_PART = 8, /* the least that a thread should do after a split */
    FEW_GROUPS = 8,
    MOST_TUNED_PARTS = 16,
    LONG_GUESS = 1 << 20
};

static int usable_lanes(Codegen *g, const Stage *stage, const Loops *loops, int tile_reductions) {
    int widest = tile_reductions ? 1 : stage_lanes(g, stage, innermost_loop(loops));
    return knob_number(g, "lanes", widest, 1, widest);
}

/* Rows that are no whole number of vectors: the last thread of each does what is left. */
static void map_with_tail(Kernel *k, const Stage *stage, Lanes lanes) {
    Loops items = stage->loops;
    const Symbol *last = items.items[--items.count];
    Size vector = loops_add(k->g, &items, size_ceil_div(last->limit, size_of(lanes.count)));
    Substitution point = {0};
    loops_unflatten(&items, k_items(k, loops_total(&items), 1), &point);
    Size first = size_times(substitute_size(vector, &point), lanes.count);
    Substitution whole = point;
    substitution_add(&whole, last, size_add(first, lane_index(lanes)));
    k_if_true(k, k_condition(k, size_le(size_plus(first, lanes.count), last->limit)));
    emit_stage_store(k, stage, &whole, NULL, lanes);
    k_else(k);
    substitution_add(&point, last, k_loop_between(k, first, last->limit, size_of(1), last->limit));
    emit_stage_store(k, stage, &point, NULL, SCALAR);
}

void gpu_schedule_map(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, gpu_group_size(g), false);
    int widest = usable_lanes(g, stage, &stage->loops, gpu_tile_reduction(g));
    int width = dividing_lanes(&stage->loops, widest);
    if (width == 1 && widest > 1 && size_guess(innermost_loop(&stage->loops)->limit) >= LONG_ROW) {
        map_with_tail(k, stage, k_new_lanes(k, widest));
    } else {
        Lanes lanes = k_new_lanes(k, width);
        Substitution point = {0};
        place_vector(&stage->loops, k_items(k, vector_count(&stage->loops, width), 1), lanes,
                     &point);
        emit_stage_store(k, stage, &point, NULL, lanes);
    }
    kernel_launch(k, "map", &stage, 1);
}

/* Sums each block of steps separately. Otherwise the total would grow so large that the small
 * values added to it would be lost in rounding. */
static void sum_in_blocks(Kernel *k, Team team, const Stage *stage, Substitution *point, Ref total,
                          Lanes along, Lanes lanes) {
    Size count = vector_count(&stage->inner, along.count);
    int64_t span = (int64_t)team.size * LONG_SUM;
    Size first = size_times(k_loop(k, size_ceil_div(count, size_of(span)), PF_UNROLL_NEVER), span);
    Ref block = emit_accumulator(k, COMBINE_SUM, k_dtype(k, total), lanes.count);
    Size position =
        k_loop_between(k, size_add(first, team_member(team)),
                       size_min(size_plus(first, span), count), size_of(team.size), count);
    place_vector(&stage->inner, position, along, point);
    emit_accumulate(k, COMBINE_SUM, block, substitute(stage->operands[0], point), lanes);
    k_end(k);
    emit_accumulate(k, COMBINE_SUM, total, as_term(k, k_get(k, block), lanes), lanes);
}

Ref team_reduce(Kernel *k, Team team, const Stage *stage, const Substitution *point, Size active,
                int width, Lanes lanes) {
    Lanes along = k_new_lanes(k, width);
    Lanes held = width > 1 ? along : lanes;
    DType dtype = stage_result_dtype(stage);
    Ref total = emit_accumulator(k, stage->combiner, dtype, held.count);
    Substitution at = *point;
    int depth = k_depth(k);
    k_if(k, active);
    if (stage->combiner == COMBINE_SUM && dtype == PF_FLOAT32 &&
        size_range(vector_count(&stage->inner, width)).max / team.size > LONG_SUM) {
        sum_in_blocks(k, team, stage, &at, total, along, held);
    } else {
        if (team.size == 1 && width == 1 && stage->inner.count > 1) {
            k_loops(k, &stage->inner, &at);
        } else {
            team_spread(k, team, &stage->inner, along, &at);
        }
        emit_accumulate(k, stage->combiner, total, substitute(stage->operands[0], &at), held);
    }
    k_end_until(k, depth);
    Ref own = k_get(k, total);
    return team_combine(k, team, stage->combiner,
                        width > 1 ? emit_fold_lanes(k, stage->combiner, own) : own);
}

static int64_t busy_threads(const Codegen *g) {
    return 4 * (int64_t)g->device->compute_units * gpu_most_threads(g);
}

/* A length that varies is taken to be long where a small team would leave the device idle. */
static int64_t likely_length(const Codegen *g, Size length, int64_t results) {
    int64_t guess = size_guess(length);
    int64_t most = size_range(length).max;
    return results >= busy_threads(g) / LEAST_RUN ? guess : most / 8 < guess ? most : 8 * guess;
}

int team_size_for(Codegen *g, Size length, int64_t results) {
    int64_t vectors = likely_length(g, length, results);
    int most = power_of_two_from(vectors, gpu_group_size(g));
    int size = most;
    while (size > LEAST_RUN && vectors <= 2 * (int64_t)size &&
           (size > g->device->wave_size || results >= 2 * busy_threads(g) / size)) {
        size /= 2;
    }
    return knob_number(g, "team", size, 1, most);
}

/* Either each team reads along memory for one result, or its members lie a stride apart and each
 * makes a vector of results. */
typedef struct Reduction {
    int width, lanes; /* along the inner loops, and along the results */
    int team, stride;
    Size length, results; /* in vectors */
} Reduction;

static Reduction plan_reduction(Codegen *g, const Stage *stage, int tile_reductions) {
    bool along = reduces_along_memory(stage);
    const Loops *run = along ? &stage->inner : &stage->loops;
    int lanes = dividing_lanes(run, usable_lanes(g, stage, run, tile_reductions));
    Reduction plan = {along ? lanes : 1, along ? 1 : lanes, 1, 1};
    plan.length = vector_count(&stage->inner, plan.width);
    plan.results = vector_count(&stage->loops, plan.lanes);
    int64_t results = size_guess(plan.results);
    if (along) {
        plan.team = team_size_for(g, plan.length, results);
        return plan;
    }
    int most = gpu_group_size(g) / power_of_two_from(results, LEAST_RUN);
    while (plan.team < most && results < busy_threads(g) / plan.team &&
           likely_length(g, plan.length, results) / plan.team >= 2 * (int64_t)STEPS_A_PART) {
        plan.team *= 2;
    }
    plan.team = knob_number(g, "team", plan.team, 1,
                            power_of_two_from(likely_length(g, plan.length, results), most));
    plan.stride = gpu_group_size(g) / plan.team;
    return plan;
}

int64_t gpu_reduction_parts(Codegen *g, const Stage *stage) {
    Reduction plan = plan_reduction(g, stage, 0);
    int64_t groups = ceil_div(size_guess(plan.results), gpu_group_size(g) / plan.team);
    int64_t length = size_guess(plan.length);
    if (groups < FEW_GROUPS && length < LONG_GUESS) {
        length = size_range(size_min(plan.length, size_of(LONG_GUESS))).max;
    }
    int64_t most = length / plan.team / STEPS_A_PART;
    int64_t wanted = 4 * (int64_t)g->device->compute_units / groups;
    return most < 4 || wanted < 4 ? 1 : most < wanted ? most : wanted;
}

int gpu_tuned_parts(Codegen *g, const Stage *stage) {
    int64_t results = size_guess(loops_total(&stage->loops));
    Size length = loops_total(&stage->inner);
    int64_t most = stage->inner.count && results && results < busy_threads(g)
                       ? likely_length(g, length, results) / LONG_SUM
                       : 1;
    return knob_number(g, "parts", 1, 1, power_of_two_from(most, MOST_TUNED_PARTS));
}

void gpu_schedule_reduction(Codegen *g, Stage *stage) {
    Reduction plan = plan_reduction(g, stage, gpu_tile_reduction(g));
    Kernel *k = kernel_new(g, gpu_group_size(g), false);
    Team team = {k_local_id(k), plan.team, plan.stride};
    Size teams = size_of(k->group_size / plan.team);
    Size result = size_add(size_mul(k_group_id(k, size_ceil_div(plan.results, teams)), teams),
                           team_number(team));
    Size active = size_lt(result, plan.results);
    Lanes lanes = k_new_lanes(k, plan.lanes);
    Substitution point = {0};
    place_vector(&stage->loops, k_narrow(k, result, plan.results), lanes, &point);
    Ref total = team_reduce(k, team, stage, &point, active, plan.width, lanes);
    k_if(k, size_and(active, size_eq(team_member(team), size_of(0))));
    emit_stage_store(k, stage, &point, as_term(k, total, lanes), lanes);
    kernel_launch(k, "reduce", &stage, 1);
}
