/* The operands of a tile, on their way from global to local memory.
 *
 * A matrix unit reads runs along the depth, so its panels lie line by line. Multiply-adds read runs
 * of lines, so theirs lie step by step. Either has gaps that spread a wave over all the banks. */
#include "codegen/gpu/product.h"

enum {
    GAP = 8,
    STEPS_BETWEEN_GAPS = 4,
    ALIGNMENT = 64,
    NO_FETCHING_AHEAD = 2 /* the shrinkage that gives up those registers */
};

static int64_t panel_count(const Tiling *tiling, int64_t lines, int64_t depth) {
    return lines * depth + GAP * (tiling->half ? lines : depth / STEPS_BETWEEN_GAPS);
}

static DType panel_dtype(const Tiling *tiling) {
    return tiling->half ? PF_UINT16 : tiling->dtype;
}

int64_t panel_bytes(const Tiling *tiling, int lines, int depth) {
    return panel_count(tiling, lines, depth) * dtype_bytes(panel_dtype(tiling)) + ALIGNMENT;
}

Panel panel_new(Kernel *k, const Tiling *tiling, int lines, int depth) {
    return (Panel){
        k_array(k, PF_SPACE_LOCAL, panel_dtype(tiling), panel_count(tiling, lines, depth)), lines,
        depth, tiling->half};
}

const Term *panel_element(Kernel *k, const Panel *panel, Size line, Size step) {
    Size gaps = size_times(size_div(step, size_of(STEPS_BETWEEN_GAPS)), GAP);
    return term_load(k->g->terms, panel->array,
                     panel->half ? size_add(size_times(line, panel->depth + GAP), step)
                                 : size_add(size_add(size_times(step, panel->lines), gaps), line));
}

bool is_exactly(const Term *term, DType half) {
    return term->kind == TERM_GUARD ? is_exactly(term->a, half) && is_exactly(term->b, half)
                                    : term_cast(term, half) == term;
}

/* The bits of a term that is exactly of this half type, with no trip through float32. */
static const Term *raw_bits(Codegen *g, const Term *term, DType half) {
    if (term->kind == TERM_GUARD) {
        return term_guard(term->size, raw_bits(g, term->a, half), raw_bits(g, term->b, half));
    }
    if (term->kind != TERM_LOAD) {
        return half_bits(term, half);
    }
    buffer_in_plan(g, term->buffer); /* which the twin then stands for, by its id */
    Buffer *twin = arena_copy(g->arena, term->buffer, 1, sizeof *twin);
    twin->plan.dtype = PF_UINT16;
    return term_load(g->terms, twin, term->size);
}

static int piece_count(const Feed *feed) {
    return (int)ceil_div(feed->panel.lines * feed->panel.depth / feed->width, feed->k->group_size);
}

Feed feed_new(Kernel *k, Size thread, const Source *source, Panel panel) {
    Feed feed = {k, thread, *source, panel, .half = panel.half};
    const Term *term = source->term;
    Terms parts = term_parts(term);
    int deep = vector_lanes(parts, innermost_loop(&source->depth));
    int wide = vector_lanes(parts, innermost_loop(&source->lines));
    feed.along_depth = !source->packed && (deep > 1 || wide == 1);
    feed.width = source->packed     ? THREAD_LANES
                 : feed.along_depth ? dividing_lanes(&source->depth, deep)
                                    : dividing_lanes(&source->lines, wide);
    if (!feed.half) {
        feed.half = is_exactly(term, PF_FLOAT16)    ? PF_FLOAT16
                    : is_exactly(term, PF_BFLOAT16) ? PF_BFLOAT16
                                                    : NO_DTYPE;
    }
    feed.source.term = feed.half ? raw_bits(k->g, term, feed.half) : term;
    if (pick_flag(k->g, "prefetch", gpu_shrinkage(k->g) < NO_FETCHING_AHEAD)) {
        feed.registers = k_array(k, PF_SPACE_PRIVATE, feed.source.term->dtype,
                                 (int64_t)piece_count(&feed) * feed.width);
    }
    return feed;
}

/* One vector that a thread moves. The axis that it runs along is counted in vectors. */
typedef struct Move {
    Size line, step;
    Lanes line_lanes, step_lanes, lanes;
    const Term *held;
} Move;

static Move loop_over_moves(const Feed *feed) {
    Kernel *k = feed->k;
    const Panel *panel = &feed->panel;
    int vectors = (feed->along_depth ? panel->depth : panel->lines) / feed->width;
    int others = feed->along_depth ? panel->lines : panel->depth;
    /* Where the move transposes, longer runs of threads would meet in the same banks. */
    bool transposes = feed->along_depth != (panel->half != NO_DTYPE);
    Size run = size_of(transposes ? FRAGMENT / feed->width : vectors);

    Size piece =
        k_loop(k, size_of(piece_count(feed)), feed->registers ? gpu_unroll(k->g) : PF_UNROLL_NEVER);
    Size number = size_add(size_times(piece, k->group_size), feed->thread);
    Size count = size_of((int64_t)vectors * others);
    k_if(k, size_lt(number, count));
    number = k_narrow(k, number, count);
    Size other = size_div(number, run);
    Size vector = size_mod(number, run);
    if (run.constant < vectors) {
        vector = size_add(vector, size_mul(size_div(other, size_of(others)), run));
        other = size_mod(other, size_of(others));
    }
    Lanes lanes = k_new_lanes(k, feed->width);
    const Term *held = feed->registers
                           ? term_load(k->g->terms, feed->registers,
                                       size_add(size_times(piece, feed->width), lane_index(lanes)))
                           : NULL;
    return feed->along_depth ? (Move){other, vector, SCALAR, lanes, lanes, held}
                             : (Move){vector, other, lanes, SCALAR, lanes, held};
}

static const Term *fetched(const Feed *feed, const Move *move, Size first_line, Size first_step) {
    const Source *source = &feed->source;
    Size line = size_add(size_div(first_line, size_of(move->line_lanes.count)), move->line);
    Size step = size_add(size_div(first_step, size_of(move->step_lanes.count)), move->step);
    if (!source->packed) {
        Size lines = vector_count(&source->lines, move->line_lanes.count);
        line = size_min(line, size_plus(lines, -1));
    }
    Substitution point = {0};
    place_vector(&source->lines, line, move->line_lanes, &point);
    place_vector(&source->depth, step, move->step_lanes, &point);
    return term_guard(size_lt(step, vector_count(&source->depth, move->step_lanes.count)),
                      substitute(source->term, &point), term_like(source->term, 0));
}

void feed_fetch(const Feed *feed, Size first_line, Size first_step) {
    Kernel *k = feed->k;
    int depth = k_depth(k);
    if (feed->registers) {
        Move move = loop_over_moves(feed);
        emit_store(k, move.held, emit(k, fetched(feed, &move, first_line, first_step), move.lanes),
                   move.lanes);
    }
    k_end_until(k, depth);
}

static Size position_of(Size vector, Lanes lanes) {
    return size_add(size_times(vector, lanes.count), lane_index(lanes));
}

void feed_put(const Feed *feed, Size first_line, Size first_step) {
    Kernel *k = feed->k;
    int depth = k_depth(k);
    Move move = loop_over_moves(feed);
    const Term *value = move.held ? move.held : fetched(feed, &move, first_line, first_step);
    value = feed->half && !feed->panel.half ? half_from_bits(value, feed->half) : value;
    emit_store(k,
               panel_element(k, &feed->panel, position_of(move.line, move.line_lanes),
                             position_of(move.step, move.step_lanes)),
               emit(k, value, move.lanes), move.lanes);
    k_end_until(k, depth);
}
