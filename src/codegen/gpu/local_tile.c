/* The operands of a tile, on their way from global to local memory.
 *
 * A matrix unit reads runs along the depth, so its local_tiles lie line by line. Multiply-adds read
 * runs of lines, so theirs lie step by step. Either has gaps that spread a wave over all the banks.
 */
#include "codegen/gpu/product.h"

enum {
    GAP = 8,
    STEPS_BETWEEN_GAPS = 4,
    ALIGNMENT = 64,
    NO_FETCHING_AHEAD = 2 /* the tile_reductions that gives up those registers */
};

static int64_t local_tile_count(const Tiling *tiling, int64_t lines, int64_t depth) {
    return lines * depth + GAP * (tiling->half ? lines : depth / STEPS_BETWEEN_GAPS);
}

static DType local_tile_dtype(const Tiling *tiling) {
    return tiling->half ? PF_UINT16 : tiling->dtype;
}

int64_t local_tile_bytes(const Tiling *tiling, int lines, int depth) {
    return local_tile_count(tiling, lines, depth) * dtype_bytes(local_tile_dtype(tiling)) +
           ALIGNMENT;
}

LocalTile local_tile_new(Kernel *k, const Tiling *tiling, int lines, int depth) {
    return (LocalTile){k_array(k, PF_SPACE_LOCAL, local_tile_dtype(tiling),
                               local_tile_count(tiling, lines, depth)),
                       lines, depth, tiling->half};
}

const Term *local_tile_element(Kernel *k, const LocalTile *local_tile, Size line, Size step) {
    Size gaps = size_times(size_div(step, size_of(STEPS_BETWEEN_GAPS)), GAP);
    return term_load(k->g->terms, local_tile->array,
                     local_tile->half
                         ? size_add(size_times(line, local_tile->depth + GAP), step)
                         : size_add(size_add(size_times(step, local_tile->lines), gaps), line));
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

static int piece_count(const TileLoader *loader) {
    return (int)ceil_div(loader->local_tile.lines * loader->local_tile.depth / loader->width,
                         loader->k->group_size);
}

TileLoader loader_new(Kernel *k, Size thread, const MatrixOperand *source, LocalTile local_tile) {
    TileLoader loader = {k, thread, *source, local_tile, .half = local_tile.half};
    const Term *term = source->term;
    Terms parts = term_parts(term);
    int deep = vector_lanes(parts, innermost_loop(&source->depth));
    int wide = vector_lanes(parts, innermost_loop(&source->lines));
    loader.along_depth = !source->packed && (deep > 1 || wide == 1);
    loader.width = source->packed       ? THREAD_LANES
                   : loader.along_depth ? dividing_lanes(&source->depth, deep)
                                        : dividing_lanes(&source->lines, wide);
    if (!loader.half) {
        loader.half = is_exactly(term, PF_FLOAT16)    ? PF_FLOAT16
                      : is_exactly(term, PF_BFLOAT16) ? PF_BFLOAT16
                                                      : NO_DTYPE;
    }
    loader.source.term = loader.half ? raw_bits(k->g, term, loader.half) : term;
    if (knob_flag(k->g, "prefetch", gpu_tile_reduction(k->g) < NO_FETCHING_AHEAD)) {
        loader.registers = k_array(k, PF_SPACE_PRIVATE, loader.source.term->dtype,
                                   (int64_t)piece_count(&loader) * loader.width);
    }
    return loader;
}

/* One vector that a thread moves. The axis that it runs along is counted in vectors. */
typedef struct Move {
    Size line, step;
    Lanes line_lanes, step_lanes, lanes;
    const Term *held;
} Move;

static Move loop_over_moves(const TileLoader *loader) {
    Kernel *k = loader->k;
    const LocalTile *local_tile = &loader->local_tile;
    int vectors = (loader->along_depth ? local_tile->depth : local_tile->lines) / loader->width;
    int others = loader->along_depth ? local_tile->lines : local_tile->depth;
    /* Where the move transposes, longer runs of threads would meet in the same banks. */
    bool transposes = loader->along_depth != (local_tile->half != NO_DTYPE);
    Size run = size_of(transposes ? FRAGMENT / loader->width : vectors);

    Size piece = k_loop(k, size_of(piece_count(loader)),
                        loader->registers ? gpu_unroll(k->g) : PF_UNROLL_NEVER);
    Size number = size_add(size_times(piece, k->group_size), loader->thread);
    Size count = size_of((int64_t)vectors * others);
    k_if(k, size_lt(number, count));
    number = k_narrow(k, number, count);
    Size other = size_div(number, run);
    Size vector = size_mod(number, run);
    if (run.constant < vectors) {
        vector = size_add(vector, size_mul(size_div(other, size_of(others)), run));
        other = size_mod(other, size_of(others));
    }
    Lanes lanes = k_new_lanes(k, loader->width);
    const Term *held =
        loader->registers ? term_load(k->g->terms, loader->registers,
                                      size_add(size_times(piece, loader->width), lane_index(lanes)))
                          : NULL;
    return loader->along_depth ? (Move){other, vector, SCALAR, lanes, lanes, held}
                               : (Move){vector, other, lanes, SCALAR, lanes, held};
}

static const Term *fetched(const TileLoader *loader, const Move *move, Size first_line,
                           Size first_step) {
    const MatrixOperand *source = &loader->source;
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

void loader_fetch(const TileLoader *loader, Size first_line, Size first_step) {
    Kernel *k = loader->k;
    int depth = k_depth(k);
    if (loader->registers) {
        Move move = loop_over_moves(loader);
        emit_store(k, move.held,
                   emit(k, fetched(loader, &move, first_line, first_step), move.lanes), move.lanes);
    }
    k_end_until(k, depth);
}

static Size position_of(Size vector, Lanes lanes) {
    return size_add(size_times(vector, lanes.count), lane_index(lanes));
}

void loader_store(const TileLoader *loader, Size first_line, Size first_step) {
    Kernel *k = loader->k;
    int depth = k_depth(k);
    Move move = loop_over_moves(loader);
    const Term *value = move.held ? move.held : fetched(loader, &move, first_line, first_step);
    value = loader->half && !loader->local_tile.half ? half_from_bits(value, loader->half) : value;
    emit_store(k,
               local_tile_element(k, &loader->local_tile, position_of(move.line, move.line_lanes),
                                  position_of(move.step, move.step_lanes)),
               emit(k, value, move.lanes), move.lanes);
    k_end_until(k, depth);
}
