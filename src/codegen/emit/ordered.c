#include "codegen/emit/ordered.h"

Ref k_index_as(Kernel *k, Size size, DType dtype) {
    return size_is_constant(size) ? k_integer(k, dtype, size.constant)
                                  : k_cast(k, k_index(k, size), dtype);
}

Size k_get_index(Kernel *k, Ref variable, Size limit) {
    return k_name(k, k_get(k, variable), limit);
}

int most_bits(Size size) {
    int bits = 0;
    for (int64_t rest = size_range(size).max; rest > 0; rest /= 2) {
        bits++;
    }
    return bits;
}

void launch_part(Kernel *k, const char *kind, const Stage *stage) {
    kernel_launch(k, kind, &(Stage *){&(Stage){.origins = stage->origins}}, 1);
}

bool vector_loop_next(VectorLoop *v) {
    Kernel *k = v->k;
    if (v->part) {
        k_end_until(k, v->depth);
    }
    const Size width = size_of(v->width);
    const Size steps[] = {size_div(v->count, width), size_mod(v->count, width)};
    while (v->part < 2 && size_is(steps[v->part], 0)) {
        v->part++;
    }
    if (v->part == 2) {
        return false;
    }
    v->depth = k_depth(k);
    v->lanes = k_new_lanes(k, v->part ? 1 : v->width);
    const Size step = k_loop(k, steps[v->part], PF_UNROLL_NEVER);
    v->position = v->part++ ? k_narrow(k, size_add(size_mul(steps[0], width), step), v->count)
                            : size_add(size_mul(step, width), lane_index(v->lanes));
    return true;
}

/* Looks through the terms that lowering wraps around an address to read and check each index. */
static bool moves_evenly(const Term *element, const Symbol *loop, Size *stride) {
    switch (element->kind) {
    case TERM_SIZE: return size_stride(element->size, loop, stride) && !size_varies(*stride);
    case TERM_BIND:
    case TERM_CHECK: return !term_uses(element->a, loop) && moves_evenly(element->b, loop, stride);
    case TERM_GUARD:
        return !size_uses(element->size, loop) && element->b == term_like(element, -1) &&
               moves_evenly(element->a, loop, stride);
    case TERM_OP:
        return element->op == PF_OP_SELECT && !term_uses(element->a, loop) &&
               element->c == term_like(element, -1) && moves_evenly(element->b, loop, stride);
    default: return false;
    }
}

bool scatters_slices(const Stage *scatter, const Symbol *loop, Size *stride) {
    return moves_evenly(scatter->operands[0], loop, stride) && size_range(*stride).min >= 0;
}

void scatter_into(Kernel *k, const Stage *scatter, const Substitution *point, Size element,
                  Lanes lanes) {
    const Term *place = term_load(k->g->terms, scatter->target, element);
    const Term *value = term_combine(scatter->combiner, place, substitute(scatter->value, point));
    emit_store(k, place, emit(k, value, lanes), lanes);
}

void scatter_point(Kernel *k, const Stage *scatter, const Substitution *point) {
    Ref element = emit(k, substitute(scatter->operands[0], point), SCALAR);
    k_if_true(k, k_binary(k, PF_OP_LE, k_integer(k, PF_INT64, 0), element));
    scatter_into(k, scatter, point, k_name(k, element, scatter->target->plan.count), SCALAR);
    k_end(k);
}
