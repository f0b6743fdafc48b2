/* Teams: threads of one group that share a nest of loops and combine their results. */
#include "codegen/gpu/gpu.h"

enum { MOST_READS = 16 };

Size team_member(Team team) {
    return size_mod(size_div(team.thread, size_of(team.stride)), size_of(team.size));
}

Size team_number(Team team) {
    Size stride = size_of(team.stride);
    return size_add(size_mul(size_div(team.thread, size_times(stride, team.size)), stride),
                    size_mod(team.thread, stride));
}

static Ref shuffle_word(Kernel *k, Ref word, int mask) {
    return k_instruction(
        k,
        (pf_instruction){PF_OP_SHUFFLE_XOR, k_dtype(k, word), 1, 0, word, NO_REF, NO_REF, {mask}});
}

static Ref shuffle_scalar(Kernel *k, Ref value, int mask) {
    DType dtype = k_dtype(k, value);
    if (dtype_bytes(dtype) <= 4) {
        Ref word = dtype_bytes(dtype) == 4 ? value : k_cast(k, value, PF_INT32);
        return k_cast(k, shuffle_word(k, word, mask), dtype);
    }
    Ref bits = k_convert(k, PF_OP_BITCAST, value, PF_UINT64);
    Ref shift = k_integer(k, PF_UINT64, 32);
    Ref halves[] = {bits, k_binary(k, PF_OP_SHR, bits, shift)};
    for (int i = 0; i < 2; i++) {
        halves[i] = k_cast(k, shuffle_word(k, k_cast(k, halves[i], PF_UINT32), mask), PF_UINT64);
    }
    bits = k_binary(k, PF_OP_OR, halves[0], k_binary(k, PF_OP_SHL, halves[1], shift));
    return k_convert(k, PF_OP_BITCAST, bits, dtype);
}

static Ref shuffle(Kernel *k, Ref value, int mask) {
    Ref lanes[MAX_LANES];
    for (int i = 0; i < k_lanes(k, value); i++) {
        lanes[i] = shuffle_scalar(k, k_extract(k, value, i, 1), mask);
    }
    return k_pack(k, lanes, k_lanes(k, value));
}

/* How many members can reach each other by shuffles. */
static int members_in_wave(const Codegen *g, Team team) {
    bool shuffles =
        g->device->features & PF_HAS_SHUFFLE && gpu_most_threads(g) >= g->device->wave_size;
    return shuffles ? power_of_two_from(g->device->wave_size / team.stride, team.size) : 1;
}

bool team_needs_barrier(const Codegen *g, Team team) {
    return members_in_wave(g, team) < team.size;
}

/* Each run of `done` members already holds one combined value. Combines `count` such runs through
 * local memory. */
static Ref combine_in_memory(Kernel *k, Team team, int done, int count, Combiner combiner,
                             Ref value) {
    DType dtype = k_dtype(k, value);
    Lanes lanes = k_new_lanes(k, k_lanes(k, value));
    Buffer *shared = k_array(k, PF_SPACE_LOCAL, dtype, (int64_t)k->group_size / done * lanes.count);
    Team run = {team.thread, done, team.stride};
    Size own = size_add(size_times(team_number(run), lanes.count), lane_index(lanes));
    k_if(k, size_eq(team_member(run), size_of(0)));
    emit_store(k, term_load(k->g->terms, shared, own), value, lanes);
    k_end(k);
    k_barrier(k);

    Size first =
        size_times(size_div(team.thread, size_of((int64_t)team.stride * done * count)), count);
    Ref total = emit_accumulator(k, combiner, dtype, lanes.count);
    Size other = size_add(first, k_loop(k, size_of(count), gpu_unroll(k->g)));
    Size slot =
        size_add(size_times(other, team.stride), size_mod(team.thread, size_of(team.stride)));
    emit_accumulate(
        k, combiner, total,
        term_load(k->g->terms, shared, size_add(size_times(slot, lanes.count), lane_index(lanes))),
        lanes);
    k_end(k);
    return k_get(k, total);
}

Ref team_combine(Kernel *k, Team team, Combiner combiner, Ref value) {
    int done = 1;
    for (; done < members_in_wave(k->g, team); done *= 2) {
        value = emit_combine(k, combiner, value, shuffle(k, value, done * team.stride));
    }
    while (done < team.size) {
        int count = power_of_two_from(team.size / done, MOST_READS);
        value = combine_in_memory(k, team, done, count, combiner, value);
        done *= count;
    }
    return value;
}

static Loops outer_loops(const Loops *loops) {
    Loops outer = *loops;
    outer.count -= outer.count > 0;
    return outer;
}

Size vector_count(const Loops *loops, int lanes) {
    Loops outer = outer_loops(loops);
    return loops->count ? size_mul(loops_total(&outer),
                                   size_div(innermost_loop(loops)->limit, size_of(lanes)))
                        : size_of(1);
}

void place_vector(const Loops *loops, Size position, Lanes lanes, Substitution *point) {
    const Symbol *last = innermost_loop(loops);
    if (loops->count > 1) {
        Loops outer = outer_loops(loops);
        Size vectors = size_div(last->limit, size_of(lanes.count));
        loops_unflatten(&outer, size_div(position, vectors), point);
        position = size_mod(position, vectors);
    }
    if (last) {
        substitution_add(point, last,
                         size_add(size_times(position, lanes.count), lane_index(lanes)));
    }
}

void team_spread(Kernel *k, Team team, const Loops *loops, Lanes lanes, Substitution *point) {
    Size count = vector_count(loops, lanes.count);
    Size steps = size_ceil_div(count, size_of(team.size));
    bool is_short = size_is_constant(steps) && steps.constant <= UNROLLED_STEPS;
    Size step = k_loop(k, steps, is_short ? gpu_unroll(k->g) : PF_UNROLL_NEVER);
    Size position = size_add(size_times(step, team.size), team_member(team));
    k_if(k, size_lt(position, count));
    place_vector(loops, position, lanes, point);
}
