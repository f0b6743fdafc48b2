/* Depthwise convolution. A thread makes a strip of neighbouring places for one vector of channels,
 * and loads each input and weight of a window's row once for the whole strip. */
#include "codegen/gpu/gpu.h"
#include "codegen/stages/pack.h"

enum { STRIP = 4, LONGEST_STRIP = 8, MOST_TAPS = 11, MOST_LANES = 4, MOST_WINDOW = 1024 };

bool gpu_slides_window(const Stage *stage) {
    const Symbol *tap = innermost_loop(&stage->inner);
    if (stage->loops.count < 2 || !tap || !size_is_constant(tap->limit) ||
        tap->limit.constant > MOST_TAPS ||
        size_range(loops_total(&stage->inner)).max > MOST_WINDOW) {
        return false;
    }
    const Symbol *channel = stage->loops.items[stage->loops.count - 1];
    const Symbol *place = stage->loops.items[stage->loops.count - 2];
    return term_uses(stage->operands[0], channel) && term_uses(stage->operands[1], channel) &&
           !term_uses(stage->operands[1], place) && size_range(place->limit).min >= STRIP;
}

/* Equal terms are one pointer, so this finds the inputs that windows share. */
static Ref emit_once(Kernel *k, Map *emitted, const Term *term, Lanes lanes) {
    void **slot = map_slot(emitted, &term, sizeof term);
    if (!*slot) {
        Ref value = emit(k, term, lanes);
        *slot = arena_copy(k->arena, &value, 1, sizeof value);
    }
    return *(Ref *)*slot;
}

static void add_window_row(Kernel *k, const Stage *stage, const Substitution *point,
                           const Symbol *place, Size first, int length, const Ref *accumulators,
                           Lanes lanes) {
    const Symbol *tap = innermost_loop(&stage->inner);
    Map emitted = {.arena = k->arena};
    for (int t = 0; t < tap->limit.constant; t++) {
        for (int s = 0; s < length; s++) {
            Substitution at = *point;
            substitution_add(&at, tap, size_of(t));
            substitution_add(&at, place, size_plus(first, s));
            Ref input = emit_once(k, &emitted, substitute(stage->operands[0], &at), lanes);
            Ref weight = emit_once(k, &emitted, substitute(stage->operands[1], &at), lanes);
            k_set(k, accumulators[s], k_fma(k, input, weight, k_get(k, accumulators[s])));
        }
    }
}

void gpu_schedule_depthwise(Codegen *g, Stage *stage) {
    Loops items = stage->loops;
    const Symbol *channel = items.items[--items.count];
    const Symbol *place = items.items[--items.count];
    pack_along(g, stage, channel);
    bool is_long = size_range(place->limit).min >= LONGEST_STRIP;
    int length = knob_number(g, "strip", STRIP, 1, is_long ? LONGEST_STRIP : STRIP);
    Size strip = loops_add(g, &items, size_ceil_div(place->limit, size_of(length)));
    loops_push(&items, channel);
    Kernel *k = kernel_new(g, gpu_group_size(g), false);
    int width =
        power_of_two_from(stage_lanes(g, stage, channel), gpu_tile_reduction(g) ? 1 : MOST_LANES);
    width = dividing_lanes(&items, width);
    Lanes lanes = k_new_lanes(k, knob_number(g, "lanes", width, 1, width));
    Substitution point = {0};
    place_vector(&items, k_items(k, vector_count(&items, lanes.count), 1), lanes, &point);
    /* The last strip overlaps the one before, and stores only the results that the other does
     * not. */
    Size own = size_times(substitute_size(strip, &point), length);
    Size first = size_min(own, size_plus(place->limit, -length));

    Ref accumulators[LONGEST_STRIP];
    for (int s = 0; s < length; s++) {
        accumulators[s] = emit_accumulator(k, COMBINE_SUM, stage_result_dtype(stage), lanes.count);
    }
    int depth = k_depth(k);
    Loops window_rows = stage->inner;
    window_rows.count--;
    Substitution at = point;
    k_loops(k, &window_rows, &at);
    add_window_row(k, stage, &at, place, first, length, accumulators, lanes);
    k_end_until(k, depth);
    for (int s = 0; s < length; s++) {
        at = point;
        substitution_add(&at, place, size_plus(first, s));
        k_if(k, size_le(own, size_plus(first, s)));
        emit_stage_store(k, stage, &at, as_term(k, k_get(k, accumulators[s]), lanes), lanes);
        k_end(k);
    }
    kernel_launch(k, "depthwise", &stage, 1);
}
