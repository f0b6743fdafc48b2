/* Attention for a few queries, as in decoding, where a tile would be mostly empty. A group has one
 * query. Its teams take the keys in turn, each with a softmax of its own, and merge at the end. */
#include "codegen/gpu/softmax.h"

enum { TEAM_SIZE = 16, MOST_LANES = 4 };

typedef struct Decode {
    Kernel *k;
    const Stage *stage;
    Team team;
    Substitution point; /* the batch and the query */
    Softmax softmax;
    Loops features;
    Lanes lanes;     /* along the features */
    Buffer *outputs; /* this thread's share of its team's accumulators */
} Decode;

static Lanes operand_lanes(const Decode *d, int position, const Loops *loops) {
    int lanes = vector_lanes(term_parts(d->stage->operands[position]), loops->items[0]);
    return k_new_lanes(d->k, dividing_lanes(loops, power_of_two_from(lanes, MOST_LANES)));
}

/* Opens a loop over the thread's vectors of features, of which the last may not exist. */
static const Term *loop_over_outputs(const Decode *d, Substitution *point, Size *exists) {
    int width = d->lanes.count;
    Size step = k_loop(d->k, size_of(d->outputs->plan.count.constant / width), gpu_unroll(d->k->g));
    Size position = size_add(size_times(step, d->team.size), team_member(d->team));
    place_vector(&d->features, position, d->lanes, point);
    *exists = size_lt(position, vector_count(&d->features, width));
    return term_load(d->k->g->terms, d->outputs,
                     size_add(size_times(step, width), lane_index(d->lanes)));
}

static void take_key(const Decode *d, Size key) {
    Kernel *k = d->k;
    const Stage *stage = d->stage;
    Size keys = stage->attention.key->limit;
    Substitution at = d->point;
    substitution_add(&at, stage->attention.key, size_min(key, size_plus(keys, -1)));
    Stage dot = {.combiner = COMBINE_SUM,
                 .inner = {1, {stage->attention.depth}},
                 .operands = {term_binary(PF_OP_MUL, stage->operands[OPERAND_QUERY],
                                          stage->operands[OPERAND_KEY])}};
    Ref product = team_reduce(k, d->team, &dot, &at, size_of(1),
                              operand_lanes(d, OPERAND_KEY, &dot.inner).count, SCALAR);
    Ref score = emit_score(k, stage, &at, product, size_lt(key, keys), SCALAR);
    Ref rescale = NO_REF;
    Ref shift = softmax_raise(&d->softmax, score, &rescale);
    Ref power = k_unary(k, PF_OP_EXP, k_binary(k, PF_OP_SUB, score, shift));
    k_set(k, d->softmax.total, k_binary(k, PF_OP_ADD, k_get(k, d->softmax.total), power));

    int depth = k_depth(k);
    Size exists;
    const Term *sum = loop_over_outputs(d, &at, &exists);
    k_if(k, size_and(exists, size_lt(key, keys)));
    const Term *earlier = term_binary(PF_OP_MUL, sum, as_term(k, rescale, SCALAR));
    const Term *value = substitute(stage->operands[OPERAND_VALUE], &at);
    emit_store(k, sum, emit(k, term_fma(as_term(k, power, SCALAR), value, earlier), d->lanes),
               d->lanes);
    k_end_until(k, depth);
}

static void merge_teams(const Decode *d) {
    Kernel *k = d->k;
    Team peers = {d->team.thread, k->group_size / d->team.size, d->team.size};
    Ref rescale = NO_REF;
    softmax_raise(&d->softmax, team_combine(k, peers, COMBINE_MAX, k_get(k, d->softmax.top)),
                  &rescale);
    Ref factor = k_binary(k, PF_OP_MUL, rescale, softmax_share(&d->softmax, d->stage, peers));
    Substitution at = d->point;
    Size exists;
    Ref own = emit(k, loop_over_outputs(d, &at, &exists), d->lanes);
    Ref result = team_combine(k, peers, COMBINE_SUM, k_binary(k, PF_OP_MUL, own, factor));
    k_if(k, size_and(exists, size_eq(team_member(peers), size_of(0))));
    emit_stage_store(k, d->stage, &at, as_term(k, result, d->lanes), d->lanes);
    k_end(k);
    k_barrier(k);
}

void gpu_schedule_decoding(Codegen *g, Stage *stage) {
    const Attention *attention = &stage->attention;
    DType dtype = stage_result_dtype(stage);
    Kernel *k = kernel_new(g, gpu_group_size(g), false);
    int team = knob_number(g, "team", TEAM_SIZE, TEAM_SIZE / 2,
                           power_of_two_from(k->group_size, 4 * TEAM_SIZE));
    Decode d = {k, stage, {k_local_id(k), team, 1}, .features = {1, {attention->feature}}};
    Loops groups = stage->loops;
    groups.count--;
    loops_unflatten(&groups, k_group_id(k, loops_total(&groups)), &d.point);
    d.lanes = operand_lanes(&d, OPERAND_VALUE, &d.features);
    int width = d.lanes.count;
    int64_t steps = ceil_div(attention->feature->limit.constant / width, team);
    d.outputs = k_array(k, PF_SPACE_PRIVATE, dtype, steps * width);
    k_store(k, d.outputs, size_times(k_loop(k, size_of(steps), gpu_unroll(g)), width),
            k_splat(k, k_real(k, dtype, 0), width));
    k_end(k);
    d.softmax = softmax_begin(k, dtype, 1);

    Size teams = size_of(k->group_size / team);
    Size turn = k_loop(k, size_ceil_div(attention->key->limit, teams), PF_UNROLL_NEVER);
    take_key(&d, size_add(size_mul(turn, teams), team_number(d.team)));
    if (team_needs_barrier(g, d.team)) {
        k_barrier(k);
    }
    k_end(k);
    merge_teams(&d);
    kernel_launch(k, "decoding", &stage, 1);
}
