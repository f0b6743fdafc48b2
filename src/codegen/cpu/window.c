/* Depthwise convolution and pooling: vectors across the channels, and several neighbouring results
 * at once, so that the inputs their windows share are loaded once. */
#include "codegen/cpu/cpu.h"

enum { MAX_TAPS = 11, MAX_DILATION = 8, MAX_RESULTS = 14, LEAST_WORK = 1 << 14 };

typedef struct Window {
    const Symbol *place, *channel, *tap;
    int64_t stride, dilation; /* inputs from one place to the next, and from one tap to the next */
    int lanes, results;
} Window;

static bool find_steps(const Term *operand, Window *w) {
    Terms parts = term_parts(operand);
    EACH(part, parts) {
        Size place;
        Size tap;
        if ((*part)->kind == TERM_LOAD && size_stride((*part)->size, w->place, &place) &&
            size_stride((*part)->size, w->tap, &tap) && size_is_constant(place) &&
            size_is_constant(tap) && tap.constant > 0 && place.constant > 0) {
            const int64_t unit = place.constant < tap.constant ? place.constant : tap.constant;
            w->stride = place.constant / unit;
            w->dilation = tap.constant / unit;
            return place.constant % unit == 0 && tap.constant % unit == 0 &&
                   w->dilation <= MAX_DILATION;
        }
    }
    return false;
}

static bool find_window(const Codegen *g, const Stage *stage, Window *w) {
    if (stage->kind != STAGE_REDUCE || stage->loops.count < 2 || reduces_along_memory(stage) ||
        !stage->inner.count || term_count(stage->operands[0], TERM_OP) > 2 ||
        stage_result_dtype(stage) != PF_FLOAT32 ||
        size_guess(size_mul(loops_total(&stage->loops), loops_total(&stage->inner))) < LEAST_WORK) {
        return false;
    }
    *w = (Window){.place = stage->loops.items[stage->loops.count - 2],
                  .channel = stage->loops.items[stage->loops.count - 1],
                  .tap = stage->inner.items[stage->inner.count - 1],
                  .lanes = cpu_lanes(g, PF_FLOAT32)};
    int64_t places = size_range(w->place->limit).min;
    int64_t taps = w->tap->limit.constant;
    if (!size_is_constant(w->tap->limit) || taps > MAX_TAPS || !find_steps(stage->operands[0], w) ||
        w->stride >= taps || places < 2 || size_range(w->channel->limit).min < w->lanes) {
        return false;
    }
    int64_t most = taps > 3 && tile_most_rows(g, 2) >= MAX_RESULTS ? MAX_RESULTS : MAX_RESULTS / 2;
    w->results = (int)ceil_div(places, ceil_div(places, most));
    return true;
}

bool cpu_slides_window(const Codegen *g, const Stage *stage) {
    return find_window(g, stage, &(Window){0});
}

/* One row of all the windows, taking each input in turn so that few are held at once. */
static void accumulate_row(Kernel *k, const Stage *stage, const Window *w, const Term *operand,
                           Size first, const Ref *sums, Lanes lanes) {
    const Term *running[MAX_RESULTS];
    for (int r = 0; r < w->results; r++) {
        running[r] = as_term(k, k_get(k, sums[r]), lanes);
    }
    Emission *shared = emission_new(k, lanes);
    int64_t taps = w->tap->limit.constant;
    for (int64_t input = 0; input <= (w->results - 1) * w->stride + (taps - 1) * w->dilation;
         input++) {
        for (int r = 0; r < w->results; r++) {
            int64_t distance = input - r * w->stride, tap = distance / w->dilation;
            if (distance >= 0 && distance % w->dilation == 0 && tap < taps) {
                const Term *term = substitute(
                    operand,
                    &(Substitution){2, {w->place, w->tap}, {size_plus(first, r), size_of(tap)}});
                running[r] = as_term(
                    k, emit_term(shared, term_accumulate(stage->combiner, running[r], term)),
                    lanes);
            }
        }
    }
    for (int r = 0; r < w->results; r++) {
        k_set(k, sums[r], emit_term(shared, running[r]));
    }
}

/* Moves the parts of a padded load's guard that hold for a whole row of the windows to *of_row. */
static const Term *without_row_test(const Term *guard, const Window *w, Lanes lanes, Size *of_row) {
    const Product *parts = condition_parts(guard->size);
    Size rest = parts ? size_of(1) : guard->size;
    for (int i = 0; parts && i < parts->count; i++) {
        const Size part = size_of_atom(parts->atoms[i]);
        const bool varies =
            size_uses(part, w->place) || size_uses(part, w->tap) || size_uses(part, lanes.symbol);
        Size *condition = varies ? &rest : of_row;
        *condition = size_and(*condition, part);
    }
    return term_guard(rest, guard->a, guard->b);
}

/* Tests once whether the row is padding. Such a row adds the same to every result. */
static void accumulate_padded_row(Kernel *k, const Stage *stage, const Window *w,
                                  const Term *operand, Size first, const Ref *sums, Lanes lanes) {
    const Term *guard = operand->kind == TERM_OP ? operand->a : operand;
    const Term *padding = guard->kind == TERM_GUARD ? term_replace(operand, guard, guard->b) : NULL;
    Size is_inside = size_of(1);
    if (padding && !term_uses(padding, w->place)) {
        operand = term_replace(operand, guard, without_row_test(guard, w, lanes, &is_inside));
    }
    k_if(k, is_inside);
    accumulate_row(k, stage, w, operand, first, sums, lanes);
    if (size_is_constant(is_inside)) {
        return;
    }
    k_else(k);
    const Ref total = emit_accumulator(k, stage->combiner, PF_FLOAT32, lanes.count);
    const Size tap = k_loop(k, w->tap->limit, PF_UNROLL_NEVER);
    emit_accumulate(k, stage->combiner, total, term_with(padding, w->tap, tap), lanes);
    k_end(k);
    for (int r = 0; r < w->results; r++) {
        k_set(k, sums[r], emit_combine(k, stage->combiner, k_get(k, sums[r]), k_get(k, total)));
    }
}

/* All of the extent, unless the items so far are too few to keep the cores evenly busy. */
static int64_t pieces_for_an_item(const Codegen *g, int64_t items, Size extent, int length) {
    const int64_t parts = ceil_div(8 * (int64_t)g->device->compute_units, items > 0 ? items : 1);
    const int64_t pieces = size_guess(extent) / length / parts;
    return pieces > 0 ? pieces : 1;
}

void cpu_schedule_window(Codegen *g, Stage *stage) {
    Window w;
    ENSURE(find_window(g, stage, &w));
    Kernel *k = kernel_new(g, 1, true);
    Loops outer = stage->loops;
    outer.count -= 2;
    const int64_t rows_of_places = size_guess(loops_total(&outer));
    const int64_t places_each = pieces_for_an_item(g, rows_of_places, w.place->limit, w.results);
    const Size place_part =
        loops_add(g, &outer, cpu_part_count(w.place->limit, w.results, places_each));
    const int64_t channels_each =
        pieces_for_an_item(g, size_guess(loops_total(&outer)), w.channel->limit, w.lanes);
    const Size channel_part =
        loops_add(g, &outer, cpu_part_count(w.channel->limit, w.lanes, channels_each));
    Substitution point = {0};
    int64_t cost = size_guess(size_mul(loops_total(&stage->loops), loops_total(&stage->inner))) /
                   size_guess(loops_total(&outer)) / 4;
    loops_unflatten(&outer, k_items(k, loops_total(&outer), cost), &point);
    Size first = cpu_loop_over_part(k, w.place->limit, w.results, places_each,
                                    substitute_size(place_part, &point));
    Lanes lanes = k_new_lanes(k, w.lanes);
    Size channel = cpu_loop_over_part(k, w.channel->limit, w.lanes, channels_each,
                                      substitute_size(channel_part, &point));
    substitution_add(&point, w.channel, size_add(channel, lane_index(lanes)));

    Ref sums[MAX_RESULTS];
    for (int r = 0; r < w.results; r++) {
        sums[r] = emit_accumulator(k, stage->combiner, PF_FLOAT32, w.lanes);
    }
    int depth = k_depth(k);
    Loops rows = stage->inner;
    rows.count--;
    Substitution at = point;
    k_loops(k, &rows, &at);
    accumulate_padded_row(k, stage, &w, substitute(stage->operands[0], &at), first, sums, lanes);
    k_end_until(k, depth);

    Buffer *results = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, (int64_t)w.results * w.lanes);
    for (int r = 0; r < w.results; r++) {
        k_store(k, results, size_of((int64_t)r * w.lanes), k_get(k, sums[r]));
    }
    Size r = k_loop(k, size_of(w.results), PF_UNROLL_NEVER);
    substitution_add(&point, w.place, size_add(first, r));
    emit_stage_store(
        k, stage, &point,
        term_load(g->terms, results, size_add(size_times(r, w.lanes), lane_index(lanes))), lanes);
    kernel_launch(k, "window", &stage, 1);
}
