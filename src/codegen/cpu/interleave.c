/* A map whose innermost loop has only a few steps runs its vectors along the loop outside that. It
 * computes a vector for each step, and permutes them into the order in which they are stored. */
#include "codegen/cpu/layouts.h"

#include "codegen/emit/ordered.h"

enum { MOST_PARTS = 4, LEAST_RUN = 32, LEAST_ELEMENTS = 4096, MOST_OPERATIONS = 48, CHUNK = 2048 };

/* Whether short vectors along the loop would serve nearly as well. */
static bool runs_along(const Term *value, const Symbol *loop) {
    const Terms parts = term_parts(value);
    EACH(part, parts) {
        if ((*part)->kind != TERM_LOAD && size_uses((*part)->size, loop)) {
            return false;
        }
    }
    return contiguity(value, loop) > 0;
}

bool cpu_interleaves(const Stage *stage) {
    const Loops *loops = &stage->loops;
    if (stage->kind != STAGE_MAP || loops->count < 2) {
        return false;
    }
    const Symbol *part = loops->items[loops->count - 1], *run = loops->items[loops->count - 2];
    Size stride;
    return size_is_constant(part->limit) && part->limit.constant <= MOST_PARTS &&
           has_unit_stride(stage->address, part) && size_stride(stage->address, run, &stride) &&
           size_same(stride, part->limit) && size_guess(run->limit) >= LEAST_RUN &&
           size_guess(loops_total(loops)) >= LEAST_ELEMENTS &&
           term_count(stage->value, TERM_OP) <= MOST_OPERATIONS && !runs_along(stage->value, part);
}

/* Vector number `number` of those that hold lane 0 of each part, then lane 1 of each, and so on. */
static Ref woven(Kernel *k, const Ref *parts, int count, int number, Lanes lanes) {
    const int first = number * lanes.count;
    uint64_t order = 0;
    for (int i = 0; i < lanes.count; i++) {
        order |= (uint64_t)((first + i) / count) << 4 * i;
    }
    const Ref owner =
        k_index_as(k, size_mod(size_plus(lane_index(lanes), first), size_of(count)), PF_INT32);
    Ref result = NO_REF;
    for (int p = 0; p < count; p++) {
        const Ref spread = k_permute(k, parts[p], order);
        const Ref is_own = k_binary(k, PF_OP_EQ, owner, k_integer(k, PF_INT32, p));
        result = p ? k_select(k, is_own, spread, result) : spread;
    }
    return result;
}

/* `point` has all the variables but the innermost, and `start` is the address of its first lane. */
static void store_parts(Kernel *k, const Stage *stage, const Substitution *point, Size start,
                        Lanes lanes) {
    const Symbol *part = stage->loops.items[stage->loops.count - 1];
    const int count = (int)part->limit.constant;
    const Term *value = substitute(stage->value, point);
    Emission *shared = emission_new(k, lanes);
    Ref parts[MOST_PARTS];
    for (int p = 0; p < count; p++) {
        parts[p] = k_splat(k, emit_term(shared, term_with(value, part, size_of(p))), lanes.count);
    }
    for (int p = 0; p < count; p++) {
        parts[p] = emit_stored_bits(k, parts[p], stage->target->plan.dtype);
    }
    for (int p = 0; p < count; p++) {
        k_store(k, stage->target, size_plus(start, (int64_t)p * lanes.count),
                lanes.symbol ? woven(k, parts, count, p, lanes) : parts[p]);
    }
}

void cpu_schedule_interleave(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    Loops items = stage->loops;
    const Symbol *part = items.items[--items.count], *run = items.items[--items.count];
    const Size chunk = loops_add(g, &items, size_ceil_div(run->limit, size_of(CHUNK)));
    const int64_t cost = size_guess(size_mul(size_min(run->limit, size_of(CHUNK)), part->limit));
    Substitution point = {0};
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &point);
    const Size first = size_times(substitute_size(chunk, &point), CHUNK);
    const Size count = size_min(size_of(CHUNK), size_sub(run->limit, first));
    /* Bytes fill few registers even in the longest vectors, which halve the permuting. */
    const DType dtype = stage->value->dtype;
    const int lanes = dtype_bytes(dtype) == 1 ? MAX_LANES : cpu_lanes(g, dtype);
    for (VectorLoop v = {k, count, lanes}; vector_loop_next(&v);) {
        Substitution at = point;
        substitution_add(&at, run, size_add(first, v.position));
        Size start = size_replace(substitute_size(stage->address, &at), part, size_of(0));
        start = v.lanes.symbol ? size_replace(start, v.lanes.symbol, size_of(0)) : start;
        store_parts(k, stage, &at, start, v.lanes);
    }
    kernel_launch(k, "interleave", &stage, 1);
}
