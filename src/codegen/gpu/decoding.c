/* Attention for a few rows, as in decoding, where a tile would be mostly empty and the time goes
 * into reading keys and values. A group's teams take the keys in turn, each with a softmax of its
 * own, and merge at the end. A team's members share out the depth and the features. */
#include "codegen/gpu/attention.h"

#include <math.h>

enum {
    USUAL_TEAM = 16,
    LEAST_TEAM = 4,
    MOST_KEYS_AT_ONCE = 4,
    VECTORS_IN_FLIGHT = 8, /* for each thread */
    MOST_STEPS = MOST_SIDE / LEAST_TEAM
};

/* How a team covers the depth or the features of one operand. */
typedef struct Coverage {
    const Term *raw; /* the operand, as the bits of `half` if that is set */
    DType half;
    const Symbol *along;
    Lanes lanes;
    int steps; /* vectors of each member */
} Coverage;

typedef struct Decode {
    Kernel *k;
    const AttentionWork *work;
    AttentionGroup group;
    Team team;
    int rows, keys_at_once;
    Coverage operands[OPERAND_SCORE];
    Softmax softmax;
    Ref queries[FEW_ROWS][MOST_STEPS], sums[FEW_ROWS][MOST_STEPS];
} Decode;

static int vector_width(Codegen *g, const Term *term, const Symbol *along) {
    const int most = CHUNK_BYTES / dtype_bytes(narrowest_factors(&term, 1));
    return unsplit_width(g, term, &(Loops){1, {along}}, most);
}

static Coverage cover(const Decode *d, int position, const Symbol *along, int width) {
    const Term *term = d->work->stage->operands[position];
    const DType narrowest = narrowest_factors(&term, 1);
    const DType half = dtype_is_half(narrowest) ? narrowest : NO_DTYPE;
    return (Coverage){half ? raw_bits(d->k->g, term, half) : term, half, along,
                      k_new_lanes(d->k, width),
                      (int)ceil_div(along->limit.constant / width, d->team.size)};
}

/* Adds the position of this member's vector to the point, and returns the condition that the vector
 * exists. */
static Size place_member(const Decode *d, const Coverage *coverage, Size step, Substitution *at) {
    const Loops loops = {1, {coverage->along}};
    const Size vector = size_add(size_times(step, d->team.size), team_member(d->team));
    place_vector(&loops, vector, coverage->lanes, at);
    return size_lt(vector, vector_count(&loops, coverage->lanes.count));
}

/* Loads the operand's raw bits, or zeroes. They are widened only when used, so that nothing waits
 * for the load. */
static Ref fetch(const Decode *d, int position, Substitution at, int step, Size exists) {
    const Coverage *coverage = &d->operands[position];
    exists = size_and(exists, place_member(d, coverage, size_of(step), &at));
    const Term *term =
        term_guard(exists, substitute(coverage->raw, &at), term_like(coverage->raw, 0));
    return k_splat(d->k, emit(d->k, term, coverage->lanes), coverage->lanes.count);
}

static Ref widen(const Decode *d, int position, Ref bits) {
    const Coverage *coverage = &d->operands[position];
    const Term *raw = as_term(d->k, bits, coverage->lanes);
    return coverage->half ? emit(d->k, half_from_bits(raw, coverage->half), coverage->lanes) : bits;
}

/* A key and its value whose loads are in flight. */
typedef struct PendingKey {
    Size number;
    Ref key[MOST_STEPS], value[MOST_STEPS];
} PendingKey;

static PendingKey fetch_key(const Decode *d, Size number) {
    const Symbol *key = d->work->stage->attention.key;
    PendingKey pending = {number};
    Substitution at = d->group.point;
    substitution_add(&at, key, number);
    for (int s = 0; s < d->operands[OPERAND_KEY].steps; s++) {
        pending.key[s] = fetch(d, OPERAND_KEY, at, s, size_lt(number, key->limit));
    }
    for (int s = 0; s < d->operands[OPERAND_VALUE].steps; s++) {
        pending.value[s] = fetch(d, OPERAND_VALUE, at, s, size_lt(number, key->limit));
    }
    return pending;
}

/* This member's share of a row's product with a key. */
static Ref partial_dot(const Decode *d, int row, const PendingKey *pending) {
    Kernel *k = d->k;
    Ref sum = k_real(k, k_dtype(k, d->softmax.top), 0);
    for (int s = 0; s < d->operands[OPERAND_KEY].steps; s++) {
        const Ref key = widen(d, OPERAND_KEY, pending->key[s]);
        for (int i = 0; i < k_lanes(k, key); i++) {
            sum = k_fma(k, k_extract(k, d->queries[row][s], i, 1), k_extract(k, key, i, 1), sum);
        }
    }
    return sum;
}

/* A lane for each row. */
static Ref scores_of(const Decode *d, const PendingKey *pending) {
    Kernel *k = d->k;
    const Symbol *key = d->work->stage->attention.key;
    Ref lanes[FEW_ROWS];
    for (int r = 0; r < d->rows; r++) {
        lanes[r] = partial_dot(d, r, pending);
    }
    const Ref dots = team_combine(k, d->team, COMBINE_SUM, k_pack(k, lanes, d->rows));
    for (int r = 0; r < d->rows; r++) {
        Substitution at = attention_row(d->work, &d->group, size_of(r));
        const Ref in_sight = k_condition(k, size_lt(pending->number, keys_in_sight(d->work, &at)));
        substitution_add(&at, key, size_min(pending->number, size_plus(key->limit, -1)));
        lanes[r] =
            k_select(k, in_sight, emit_score(k, d->work, &at, k_extract(k, dots, r, 1), SCALAR),
                     k_real(k, k_dtype(k, dots), -INFINITY));
    }
    return k_pack(k, lanes, d->rows);
}

/* Each sum becomes its row's lane of `factors` times the vector, plus what it was if `adds`. */
static void update_sums(const Decode *d, Ref factors, const PendingKey *added) {
    Kernel *k = d->k;
    for (int s = 0; s < d->operands[OPERAND_VALUE].steps; s++) {
        const Ref value = added ? widen(d, OPERAND_VALUE, added->value[s]) : NO_REF;
        for (int r = 0; r < d->rows; r++) {
            const Ref factor = k_extract(k, factors, r, 1), old = k_get(k, d->sums[r][s]);
            k_set(k, d->sums[r][s],
                  added ? k_fma(k, factor, value, old) : k_binary(k, PF_OP_MUL, factor, old));
        }
    }
}

static void take_keys(const Decode *d, Size first_key) {
    Kernel *k = d->k;
    const int teams = k->group_size / d->team.size;
    PendingKey pending[MOST_KEYS_AT_ONCE];
    Ref scores[MOST_KEYS_AT_ONCE], greatest = k_get(k, d->softmax.top);
    for (int i = 0; i < d->keys_at_once; i++) {
        pending[i] =
            fetch_key(d, size_plus(size_add(first_key, team_number(d->team)), (int64_t)i * teams));
    }
    for (int i = 0; i < d->keys_at_once; i++) {
        scores[i] = scores_of(d, &pending[i]);
        greatest = greater_score(k, scores[i], greatest);
    }
    Ref rescale = NO_REF;
    const Ref shifts = softmax_raise(&d->softmax, greatest, &rescale);
    update_sums(d, rescale, NULL);
    for (int i = 0; i < d->keys_at_once; i++) {
        const Ref powers = softmax_power(&d->softmax, scores[i], shifts);
        k_set(k, d->softmax.total, k_binary(k, PF_OP_ADD, k_get(k, d->softmax.total), powers));
        update_sums(d, powers, &pending[i]);
    }
}

static void merge_teams(const Decode *d) {
    Kernel *k = d->k;
    const Coverage *values = &d->operands[OPERAND_VALUE];
    const int width = values->lanes.count;
    const Team peers = {d->team.thread, k->group_size / d->team.size, d->team.size};
    Ref rescale = NO_REF;
    softmax_raise(&d->softmax, team_combine(k, peers, COMBINE_MAX, k_get(k, d->softmax.top)),
                  &rescale);
    const Ref totals = team_combine(k, peers, COMBINE_SUM, k_get(k, d->softmax.total));
    const Size rows[FEW_ROWS] = {size_of(0), size_of(1), size_of(2), size_of(3)};
    const Ref shares = finish_rows(d->work, &d->group, &d->softmax, totals, rows,
                                   size_eq(d->team.thread, size_of(0)));
    update_sums(d, k_binary(k, PF_OP_MUL, rescale, shares), NULL);

    /* In a loop, so that the vectors take turns in the same local memory. */
    Buffer *held =
        k_array(k, PF_SPACE_PRIVATE, k_dtype(k, totals), (int64_t)d->rows * values->steps * width);
    for (int i = 0; i < d->rows * values->steps; i++) {
        k_store(k, held, size_of((int64_t)i * width),
                k_get(k, d->sums[i / values->steps][i % values->steps]));
    }
    const Size row = k_loop(k, size_of(d->rows), gpu_unroll(k->g));
    const Size step = k_loop(k, size_of(values->steps), gpu_unroll(k->g));
    const Ref own =
        k_load(k, held, size_times(size_add(size_times(row, values->steps), step), width), width);
    const Ref result = team_combine(k, peers, COMBINE_SUM, own);
    Substitution at = attention_row(d->work, &d->group, row);
    const Size exists =
        size_and(place_member(d, values, step, &at),
                 size_lt(size_add(d->group.first_row, row), loops_total(&d->work->rows)));
    k_if(k, size_and(exists, size_eq(team_member(peers), size_of(0))));
    emit_stage_store(k, attention_output(d->work), &at, as_term(k, result, values->lanes),
                     values->lanes);
    k_end(k);
    k_local_barrier(k);
}

/* Decides how the threads share the work. */
static void arrange(Decode *d) {
    Kernel *k = d->k;
    Codegen *g = k->g;
    const Stage *stage = d->work->stage;
    const Attention *attention = &stage->attention;
    const int deep = vector_width(g, stage->operands[OPERAND_KEY], attention->depth);
    const int wide = vector_width(g, stage->operands[OPERAND_VALUE], attention->feature);
    const int64_t of_keys = attention->depth->limit.constant / deep,
                  of_values = attention->feature->limit.constant / wide;
    const int64_t vectors = of_keys > of_values ? of_keys : of_values;
    const int usual =
        power_of_two_from(vectors > LEAST_TEAM ? vectors : LEAST_TEAM,
                          vectors > 4 * (int64_t)USUAL_TEAM ? 2 * USUAL_TEAM : USUAL_TEAM);
    const int team = knob_number(g, "team", usual, usual > LEAST_TEAM ? usual / 2 : usual,
                                 power_of_two_from(k->group_size, 4 * USUAL_TEAM));
    d->team = (Team){k_local_id(k), team, 1};
    d->operands[OPERAND_QUERY] = cover(d, OPERAND_QUERY, attention->depth, deep);
    d->operands[OPERAND_KEY] = cover(d, OPERAND_KEY, attention->depth, deep);
    d->operands[OPERAND_VALUE] = cover(d, OPERAND_VALUE, attention->feature, wide);
    const int steps = d->operands[OPERAND_KEY].steps + d->operands[OPERAND_VALUE].steps;
    const bool is_tight = team_needs_barrier(g, d->team) || gpu_tile_reduction(g);
    d->keys_at_once =
        is_tight ? 1 : power_of_two_from(VECTORS_IN_FLIGHT / steps, MOST_KEYS_AT_ONCE);
}

void schedule_decoding(AttentionWork *work) {
    Codegen *g = work->g;
    const DType dtype = stage_result_dtype(work->stage);
    const int most_rows = FEW_ROWS * dtype_bytes(PF_FLOAT32) / dtype_bytes(dtype);
    const int rows = power_of_two_from(size_guess(loops_total(&work->rows)), most_rows);
    split_keys_if_idle(work, rows);
    Kernel *k = kernel_new(g, gpu_group_size(g), false);
    Decode d = {k, work, .rows = gpu_tile_reduction(g) > 1 ? 1 : rows};
    arrange(&d);
    const int keys = k->group_size / d.team.size * d.keys_at_once;
    d.group = place_attention_group(k, work, d.rows, keys);
    for (int r = 0; r < d.rows; r++) {
        const Substitution row = attention_row(work, &d.group, size_of(r));
        for (int s = 0; s < d.operands[OPERAND_QUERY].steps; s++) {
            d.queries[r][s] =
                widen(&d, OPERAND_QUERY, fetch(&d, OPERAND_QUERY, row, s, size_of(1)));
        }
        for (int s = 0; s < d.operands[OPERAND_VALUE].steps; s++) {
            d.sums[r][s] =
                emit_accumulator(k, COMBINE_SUM, dtype, d.operands[OPERAND_VALUE].lanes.count);
        }
    }
    d.softmax = softmax_begin(k, dtype, d.rows, work->scale, 0);

    const Size block =
        k_loop_between(k, d.group.first_block, d.group.end_block, size_of(1), d.group.blocks);
    take_keys(&d, size_times(block, keys));
    if (team_needs_barrier(g, d.team)) {
        k_local_barrier(k);
    }
    k_end(k);
    merge_teams(&d);
    launch_attention(k, work, "decoding");
}
