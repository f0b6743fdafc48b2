#include "codegen/emit/emit.h"

#include <stdlib.h>

#include "codegen/stages/packed_weight.h"

struct Emission {
    Kernel *k;
    Lanes lanes;
    Map done; /* by term, so that shared parts are walked once */
};

const Term *as_term(Kernel *k, Ref value, Lanes lanes) {
    return term_register(k->g->terms, k_dtype(k, value), value,
                         k_lanes(k, value) > 1 ? lane_index(lanes) : size_of(0));
}

static Ref from_storage(Kernel *k, Ref bits, DType dtype) {
    if (!dtype_is_narrow(dtype)) {
        return dtype == PF_BOOL ? k_binary(k, PF_OP_NE, bits, k_integer(k, PF_UINT8, 0)) : bits;
    }
    Lanes lanes = k_new_lanes(k, k_lanes(k, bits));
    return emit(k, half_from_bits(as_term(k, bits, lanes), dtype), lanes);
}

Ref emit_stored_bits(Kernel *k, Ref value, DType dtype) {
    ENSURE(k_dtype(k, value) == dtype_compute(dtype));
    if (!dtype_is_narrow(dtype)) {
        return k_cast(k, value, storage_dtype(dtype));
    }
    Lanes lanes = k_new_lanes(k, k_lanes(k, value));
    return emit(k, half_bits(as_term(k, value, lanes), dtype), lanes);
}

static bool varies(Lanes lanes, Size size) {
    return lanes.symbol && size_uses(size, lanes.symbol);
}

static Size in_lane(Lanes lanes, Size size, int lane) {
    return lanes.symbol ? size_replace(size, lanes.symbol, size_of(lane)) : size;
}

/* The fallback for a term that has no vector form. */
static Ref lane_by_lane(Emission *e, const Term *term) {
    Kernel *k = e->k;
    int count = e->lanes.count;
    if (!k->for_cpu) { /* on a GPU, an array that is indexed at run time cannot stay in registers */
        Ref parts[MAX_LANES];
        for (int i = 0; i < count; i++) {
            parts[i] = emit(k, term_with(term, e->lanes.symbol, size_of(i)), SCALAR);
        }
        return k_pack(k, parts, count);
    }
    Buffer *gathered = k_array(k, PF_SPACE_PRIVATE, term->dtype, count);
    Size lane =
        k_loop(k, size_of(count), term->kind == TERM_LOAD ? PF_UNROLL_FULLY : PF_UNROLL_NEVER);
    k_store(
        k, gathered, lane,
        emit_stored_bits(k, emit(k, term_with(term, e->lanes.symbol, lane), SCALAR), term->dtype));
    k_end(k);
    return from_storage(k, k_load(k, gathered, size_of(0), count), term->dtype);
}

/* Loads elements that are a few apart, or in reverse order, as whole vectors, and permutes
 * those. */
static Ref load_with_short_stride(Emission *e, const Term *term, int stride) {
    Kernel *k = e->k;
    const int count = e->lanes.count, step = abs(stride);
    const Size lowest = in_lane(e->lanes, term->size, stride < 0 ? count - 1 : 0);
    const Ref lane = k_cast(k, k_index(k, lane_index(e->lanes)), PF_INT32);
    Ref result = NO_REF;
    for (int part = 0; part < step; part++) {
        const int start = part < step - 1 ? part * count : (step - 1) * (count - 1);
        uint64_t order = 0;
        for (int i = 0; i < count; i++) {
            const int place = (stride < 0 ? count - 1 - i : i) * step - start;
            order |= (uint64_t)(place & (count - 1)) << 4 * i;
        }
        const Ref whole = k_load(k, term->buffer, size_plus(lowest, start), count);
        const Ref picked = k_permute(k, whole, order);
        const Ref from_earlier =
            k_binary(k, PF_OP_LT, lane, k_integer(k, PF_INT32, (part * count + step - 1) / step));
        result = part ? k_select(k, from_earlier, result, picked) : picked;
    }
    return from_storage(k, result, term->buffer->plan.dtype);
}

static Ref emit_load(Emission *e, const Term *term) {
    if (term->buffer->packed) {
        const Term *element = packed_element(e->k->g, term);
        return varies(e->lanes, term->size) ? lane_by_lane(e, element) : emit_term(e, element);
    }
    bool vector = varies(e->lanes, term->size);
    if (vector && !has_unit_stride(term->size, e->lanes.symbol)) {
        Size stride;
        const bool is_short = e->k->for_cpu && e->lanes.count >= 8 &&
                              size_stride(term->size, e->lanes.symbol, &stride) &&
                              size_is_constant(stride) && stride.constant >= -1 &&
                              stride.constant <= 4;
        return is_short ? load_with_short_stride(e, term, (int)stride.constant)
                        : lane_by_lane(e, term);
    }
    Ref bits =
        k_load(e->k, term->buffer, in_lane(e->lanes, term->size, 0), vector ? e->lanes.count : 1);
    return from_storage(e->k, bits, term->buffer->plan.dtype);
}

static Ref emit_lane(Kernel *k, Ref vector, Size lane) {
    if (size_is_constant(lane)) {
        return k_extract(k, vector, (int)lane.constant, 1);
    }
    DType dtype = k_dtype(k, vector);
    Buffer *spilled = k_array(k, PF_SPACE_PRIVATE, dtype, k_lanes(k, vector));
    k_store(k, spilled, size_of(0), emit_stored_bits(k, vector, dtype));
    return from_storage(k, k_load(k, spilled, lane, 1), dtype);
}

/* Whether the condition holds in every lane if it does in the first and the last. */
static bool is_convex(Lanes lanes, Size condition) {
    const Product *parts = condition_parts(condition);
    for (int i = 0; parts && i < parts->count; i++) {
        Size stride;
        if (!size_stride(parts->atoms[i]->a, lanes.symbol, &stride)) {
            return false;
        }
    }
    return parts != NULL;
}

/* A comparison of whole vectors, such as 16 i + lane < 32, is the same in every lane. */
static Size without_lanes(Lanes lanes, Size condition) {
    const Product *parts = condition_parts(condition);
    Size all = size_of(1);
    for (int i = 0; parts && i < parts->count; i++) {
        const Atom *part = parts->atoms[i];
        Size coarse = size_div(part->a, size_of(lanes.count));
        bool whole =
            part->kind == ATOM_NEGATIVE && varies(lanes, part->a) && !varies(lanes, coarse);
        all = size_and(all, whole ? size_lt(coarse, size_of(0)) : size_of_atom(part));
    }
    return parts ? all : condition;
}

/* For a load whose guard holds in only some lanes. If every lane is inside the buffer, as at the
 * ends of all but an image's first and last rows, one vector is loaded and then masked. */
static void set_partly_guarded(Emission *e, const Term *term, Ref result) {
    Kernel *k = e->k;
    const Term *load = term->a;
    if (!k->for_cpu || load->kind != TERM_LOAD || load->buffer->packed ||
        load->buffer->space != PF_SPACE_GLOBAL || term->b->kind != TERM_CONSTANT ||
        !size_is_constant(load->buffer->plan.count) ||
        !has_unit_stride(load->size, e->lanes.symbol)) {
        k_set(k, result, lane_by_lane(e, term));
        return;
    }
    const Size places = size_plus(load->buffer->plan.count, 1 - e->lanes.count);
    k_if_true(k, k_condition(k, is_within(in_lane(e->lanes, load->size, 0), places)));
    k_set(k, result,
          k_select(k, k_condition(k, term->size), emit_term(e, load), emit_term(e, term->b)));
    k_else(k);
    k_set(k, result, lane_by_lane(e, term));
    k_end(k);
}

static Ref emit_guard(Emission *e, const Term *term) {
    Kernel *k = e->k;
    Size condition = without_lanes(e->lanes, term->size);
    bool mixed = varies(e->lanes, condition);
    if (mixed && !is_convex(e->lanes, condition)) {
        return lane_by_lane(e, term);
    }
    bool vector = e->lanes.symbol && term_uses(term, e->lanes.symbol);
    Ref zero = emit_term(e, term_like(term, 0));
    Ref result = k_variable(k, k_splat(k, zero, vector ? e->lanes.count : 1));
    k_if_true(k, k_condition(k, size_and(in_lane(e->lanes, condition, 0),
                                         in_lane(e->lanes, condition, e->lanes.count - 1))));
    k_set(k, result, emit_term(e, term->a));
    k_else(k);
    if (mixed) {
        set_partly_guarded(e, term, result);
    } else {
        k_set(k, result, emit_term(e, term->b));
    }
    k_end(k);
    return k_get(k, result);
}

/* One scalar load for each lane, at the index that `indices` holds for it. */
static Ref emit_gather(Emission *e, const Term *load, const Symbol *symbol, const Buffer *indices) {
    Kernel *k = e->k;
    const Lanes lanes = e->lanes;
    Buffer *gathered = k_array(k, PF_SPACE_PRIVATE, load->buffer->plan.dtype, lanes.count);
    const Size lane = k_loop(k, size_of(lanes.count), PF_UNROLL_FULLY);
    const Substitution at = {
        2, {symbol, lanes.symbol}, {k_name(k, k_load(k, indices, lane, 1), symbol->limit), lane}};
    k_store(k, gathered, lane, k_load(k, load->buffer, substitute_size(load->size, &at), 1));
    k_end(k);
    return emit_term(e, term_load(k->g->terms, gathered, lane_index(lanes)));
}

/* Whether only the addresses of plain loads depend on the symbol, and all of those are made. */
static bool only_loads_at(Terms parts, const Symbol *symbol) {
    EACH(part, parts) {
        const Term *t = *part;
        if (t->kind == TERM_GUARD || t->kind == TERM_BIND ||
            (size_uses(t->size, symbol) && (t->kind != TERM_LOAD || t->buffer->packed))) {
            return false;
        }
    }
    return true;
}

/* An index that differs from lane to lane. The indices are found and checked as a vector, and as
 * much of the body as possible stays in vectors too. */
static Ref emit_vector_bind(Emission *e, const Term *term) {
    Kernel *k = e->k;
    const Symbol *symbol = term->symbol;
    Buffer *indices = k_array(k, PF_SPACE_PRIVATE, PF_INT64, e->lanes.count);
    k_store(k, indices, size_of(0), k_splat(k, emit_term(e, term->a), e->lanes.count));
    const Term *index = term_load(k->g->terms, indices, lane_index(e->lanes));
    const Term *body = term->b;
    if (body->kind == TERM_GUARD && !size_uses(body->size, symbol) &&
        !varies(e->lanes, body->size) && !term_uses(body->b, symbol)) {
        return emit_term(e, term_guard(body->size, term_bind(symbol, index, body->a), body->b));
    }
    const Terms parts = term_parts(body);
    if (!only_loads_at(parts, symbol)) {
        return lane_by_lane(e, term_bind(symbol, index, body));
    }
    EACH(part, parts) {
        if (size_uses((*part)->size, symbol)) {
            const Ref gathered = emit_gather(e, *part, symbol, indices);
            body = term_replace(body, *part, as_term(k, gathered, e->lanes));
        }
    }
    return emit_term(e, body);
}

static Ref emit_bind(Emission *e, const Term *term) {
    if (e->lanes.symbol && term_uses(term->a, e->lanes.symbol)) {
        return e->k->for_cpu ? emit_vector_bind(e, term) : lane_by_lane(e, term);
    }
    Size value = k_name(e->k, emit_term(e, term->a), term->symbol->limit);
    return emit_term(e, term_with(term->b, term->symbol, value));
}

static Ref emit_check(Emission *e, const Term *term) {
    Kernel *k = e->k;
    Ref holds = emit_all_lanes(k, emit_term(e, term->a));
    if (!k->g->fault) {
        k->g->fault = buffer_new(k->g, BUFFER_FAULT, PF_INT32, size_of(1));
    }
    k_if_true(k, k_unary(k, PF_OP_NOT, holds));
    /* Keeps an earlier fault, since this one may be only its consequence. */
    Ref earlier = k_load(k, k->g->fault, size_of(0), 1);
    k_if_true(k, k_binary(k, PF_OP_EQ, earlier, k_integer(k, PF_INT32, 0)));
    k_store(k, k->g->fault, size_of(0),
            k_cast(k, k_scalar(k, size_of(term->integer + 1)), PF_INT32));
    k_end(k);
    k_end(k);
    return emit_term(e, term->b);
}

/* In 32 bits where those are enough, as for a causal mask. */
static Ref compare_sizes(Kernel *k, pf_op op, Size left, Size right) {
    Ref a = k_index(k, left);
    Ref b = k_index(k, right);
    DType dtype = k_dtype(k, a) == PF_INT32 ? k_dtype(k, b) : PF_INT64;
    a = k_cast(k, a, dtype);
    return k_binary(k, op, a, k_cast(k, b, dtype));
}

static bool is_one_plus_exp(const Term *term) {
    return term->op == PF_OP_ADD && term->dtype == PF_FLOAT32 && term->a->kind == TERM_OP &&
           term->a->op == PF_OP_EXP && term->b == term_like(term, 1);
}

/* x < b ? b : x, as in relu. */
static bool is_lower_bound(const Term *term) {
    return term->op == PF_OP_SELECT && term->dtype == PF_FLOAT32 && term->a->kind == TERM_OP &&
           term->a->op == PF_OP_LT && term->a->a == term->c && term->a->b == term->b;
}

static Ref emit_operation(Emission *e, const Term *term) {
    Kernel *k = e->k;
    bool integer_power = term->op == PF_OP_POW && !dtype_is_float(term->dtype);
    if (!k->for_cpu && term->dtype == PF_BOOL && term->a->kind == TERM_SIZE && term->b &&
        term->b->kind == TERM_SIZE) {
        return compare_sizes(k, term->op, term->a->size, term->b->size);
    }
    if (k->for_cpu && is_one_plus_exp(term)) {
        return emit_one_plus_exp(k, emit_term(e, term->a->a));
    }
    if (k->for_cpu && term->op == PF_OP_POW && term->dtype == PF_FLOAT32 &&
        term->a == term_like(term, 2)) {
        return emit_exp2(k, emit_term(e, term->b));
    }
    if (k->for_cpu && is_lower_bound(term)) {
        return emit_term(e, term_binary(PF_OP_MAX, term->b, term->c));
    }
    Ref a = emit_term(e, term->a);
    Ref b = term->b ? emit_term(e, term->b) : NO_REF;
    Ref c = term->c ? emit_term(e, term->c) : NO_REF;
    if (has_wide_form(k, term->op, term->dtype)) {
        return emit_wide_form(k, term->op, a, b);
    }
    switch (term->op) {
    case PF_OP_CAST:
    case PF_OP_BITCAST:
    case PF_OP_HALF_TO_FLOAT:
    case PF_OP_FLOAT_TO_HALF: return k_convert(k, term->op, a, term->dtype);
    case PF_OP_SELECT: return k_select(k, a, b, c);
    case PF_OP_FMA: return k_fma(k, a, b, c);
    default:
        return integer_power ? emit_integer_power(k, a, b)
               : term->b     ? k_binary(k, term->op, a, b)
                             : emit_function(k, term->op, a);
    }
}

static Ref emit_anew(Emission *e, const Term *term) {
    Kernel *k = e->k;
    switch (term->kind) {
    case TERM_CONSTANT:
        return dtype_is_float(term->dtype) ? k_real(k, term->dtype, term->real)
                                           : k_integer(k, term->dtype, term->integer);
    case TERM_SIZE: return k_cast(k, k_index(k, term->size), PF_INT64);
    case TERM_LOAD: return emit_load(e, term);
    case TERM_OP: return emit_operation(e, term);
    case TERM_ROUND:
        return from_storage(k, emit_stored_bits(k, emit_term(e, term->a), (DType)term->integer),
                            (DType)term->integer);
    case TERM_GUARD: return emit_guard(e, term);
    case TERM_BIND: return emit_bind(e, term);
    case TERM_CHECK: return emit_check(e, term);
    default:
        ENSURE(term->kind == TERM_REGISTER);
        return varies(e->lanes, term->size) ? (Ref)term->integer
                                            : emit_lane(k, (Ref)term->integer, term->size);
    }
}

Ref emit_term(Emission *e, const Term *term) {
    const Ref *known = map_get(&e->done, &term, sizeof term);
    if (known && k_in_scope(e->k, *known)) {
        return *known;
    }
    Ref made = emit_anew(e, term);
    *map_slot(&e->done, &term, sizeof term) = arena_copy(e->k->arena, &made, 1, sizeof made);
    return made;
}

Emission *emission_new(Kernel *k, Lanes lanes) {
    return arena_copy(k->arena, &(Emission){k, lanes, {.arena = k->arena}}, 1, sizeof(Emission));
}

Ref emit(Kernel *k, const Term *term, Lanes lanes) {
    return emit_term(emission_new(k, lanes), term);
}

void emit_store(Kernel *k, const Term *place, Ref value, Lanes lanes) {
    Ref bits = emit_stored_bits(k, value, place->buffer->plan.dtype);
    if (!lanes.symbol || has_unit_stride(place->size, lanes.symbol)) {
        k_store(k, place->buffer, in_lane(lanes, place->size, 0), k_splat(k, bits, lanes.count));
        return;
    }
    for (int i = 0; i < lanes.count; i++) {
        k_store(k, place->buffer, in_lane(lanes, place->size, i), k_extract(k, bits, i, 1));
    }
}

void emit_stage_store(Kernel *k, const Stage *stage, const Substitution *point, const Term *result,
                      Lanes lanes) {
    const Term *value = substitute(stage->value, point);
    if (result) {
        value = term_replace(value, term_result(k->g->terms, result->dtype), result);
    }
    emit_store(k, substitute(stage_load(k->g, stage), point), emit(k, value, lanes), lanes);
}

Ref emit_accumulator(Kernel *k, Combiner combiner, DType dtype, int lanes) {
    return k_variable(
        k, k_splat(k, emit(k, term_identity(k->g->terms, combiner, dtype), SCALAR), lanes));
}

void emit_accumulate(Kernel *k, Combiner combiner, Ref accumulator, const Term *term, Lanes lanes) {
    const Term *old = as_term(k, k_get(k, accumulator), lanes);
    k_set(k, accumulator, emit(k, term_accumulate(combiner, old, term), lanes));
}

Ref emit_combine(Kernel *k, Combiner combiner, Ref a, Ref b) {
    Lanes lanes = k_new_lanes(k, k_lanes(k, a));
    return emit(k, term_combine(combiner, as_term(k, a, lanes), as_term(k, b, lanes)), lanes);
}

Ref emit_fold_lanes(Kernel *k, Combiner combiner, Ref vector) {
    for (int half = k_lanes(k, vector) / 2; half; half /= 2) {
        Ref low = k_extract(k, vector, 0, half);
        vector = emit_combine(k, combiner, low, k_extract(k, vector, half, half));
    }
    return vector;
}

Ref emit_all_lanes(Kernel *k, Ref bools) {
    return emit_fold_lanes(k, COMBINE_MIN, bools);
}
