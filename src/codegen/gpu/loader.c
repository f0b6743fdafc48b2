#include "codegen/gpu/loader.h"

/* From this tile reduction on, no registers are spent on prefetching. */
enum { NO_FETCHING_AHEAD = 2 };

/* Loads from neighbouring addresses, under one guard if any. */
typedef struct LoadRun {
    const Term *first;
    int count;
    DType half;      /* if it is held as the bits of one */
    Lanes lanes;     /* these three belong to a kernel */
    const Term *raw; /* all its lanes, as they are held */
    Buffer *registers;
} LoadRun;

/* The elements of one vector of an operand, and the loads that they need. */
typedef struct OperandVector {
    const Symbol *number;
    const Term *elements[MOST_CHUNK];
    VEC(LoadRun) runs;
} OperandVector;

struct TileLoader {
    Kernel *k;
    Size thread;
    MatrixOperand source;
    OperandAccess access;
    LocalTile tile;
    OperandVector vector;
    bool fetches_ahead;
};

const Term *raw_bits(Codegen *g, const Term *term, DType half) {
    if (term->kind == TERM_GUARD) {
        return term_guard(term->size, raw_bits(g, term->a, half), raw_bits(g, term->b, half));
    }
    if (term->kind == TERM_CONSTANT) {
        uint16_t bits = 0;
        element_set_real(half, &bits, term->real);
        return term_integer(g->terms, PF_UINT16, bits);
    }
    if (term->kind != TERM_LOAD || term->buffer->packed) {
        return half_bits(term->kind == TERM_ROUND ? term->a : term, half);
    }
    /* The alias has the buffer's id. Giving the buffer its place in the plan first makes the alias
     * use that place, with the buffer's own dtype. */
    buffer_in_plan(g, term->buffer);
    Buffer *alias = arena_copy(g->arena, term->buffer, 1, sizeof *alias);
    alias->plan.dtype = PF_UINT16;
    return term_load(g->terms, alias, term->size);
}

/* The load, with any padding, from a later address. NULL if the term is something else. */
static const Term *moved(const Term *term, Size by) {
    if (term->kind == TERM_LOAD) {
        return term_load(term->pool, term->buffer, size_add(term->size, by));
    }
    const bool pads = term->kind == TERM_GUARD && term->b->kind == TERM_CONSTANT;
    const Term *inner = pads ? moved(term->a, by) : NULL;
    return inner ? term_guard(term->size, inner, term->b) : NULL;
}

static bool has_term(Terms terms, const Term *wanted) {
    EACH(term, terms) {
        if (*term == wanted) {
            return true;
        }
    }
    return false;
}

static OperandVector vector_along(Codegen *g, const Term *term, const Loops *loops, int width) {
    OperandVector vector = {
        symbol_below(g->sizes, "vector", size_div(loops_total(loops), size_of(width)))};
    Terms leaves = {0}, taken = {0};
    for (int i = 0; i < width; i++) {
        Substitution point = {0};
        loops_unflatten(loops, size_plus(size_times(size_of_atom(vector.number), width), i),
                        &point);
        vector.elements[i] = substitute(term, &point);
        const Terms own = unconditional_leaves(g, vector.elements[i]);
        EACH(leaf, own) {
            PUSH(g->arena, leaves, *leaf);
        }
    }
    EACH(leaf, leaves) {
        if (has_term(taken, *leaf)) {
            continue;
        }
        int count = 1;
        while (count < width && has_term(leaves, moved(*leaf, size_of(count)))) {
            count++;
        }
        count = power_of_two_from(count / 2 + 1, width);
        for (int i = 0; i < count; i++) {
            PUSH(g->arena, taken, i ? moved(*leaf, size_of(i)) : *leaf);
        }
        PUSH(g->arena, vector.runs, (LoadRun){*leaf, count});
    }
    return vector;
}

int unsplit_width(Codegen *g, const Term *term, const Loops *loops, int most) {
    /* A full vector of packed codes may need one load more than a single element does. That is
     * still far better than loading each element, so one spare load is allowed. */
    const int leaves = unconditional_leaves(g, term).count;
    const int spare = term_count(term, TERM_OP) && most == MOST_CHUNK;
    int width = most;
    while (width > 1 && !(size_is(size_mod(loops_total(loops), size_of(width)), 0) &&
                          vector_along(g, term, loops, width).runs.count <=
                              (width == most ? leaves + spare : leaves))) {
        width /= 2;
    }
    return width;
}

static bool is_one_run(const OperandVector *vector, int width) {
    bool same = vector->runs.count == 1 && vector->runs.items[0].count == width;
    for (int i = 0; same && i < width; i++) {
        const Term *first = vector->runs.items[0].first;
        same = vector->elements[i] == (i ? moved(first, size_of(i)) : first);
    }
    return same;
}

/* Whether whole, aligned chunks can be copied as they are. */
static bool can_copy(Codegen *g, const MatrixOperand *operand, int axis, const ProductForm *form) {
    const OperandVector vector = vector_along(g, operand->term, &operand->axes[axis], form->chunk);
    const Term *first = vector.elements[0], *load = first->kind == TERM_GUARD ? first->a : first;
    return is_one_run(&vector, form->chunk) && load->kind == TERM_LOAD && !load->buffer->packed &&
           load->buffer->plan.dtype == form->factors &&
           form->chunk * dtype_bytes(form->factors) == CHUNK_BYTES &&
           size_is(size_mod(load->size, size_of(form->chunk)), 0);
}

static bool runs_along(const Term *term, const Loops *loops) {
    const Terms parts = term_parts(term);
    EACH(part, parts) {
        if ((*part)->kind == TERM_LOAD && has_unit_stride((*part)->size, innermost_loop(loops))) {
            return true;
        }
    }
    return false;
}

OperandAccess operand_access(Codegen *g, const MatrixOperand *operand, const ProductForm *form) {
    int widths[2];
    for (int axis = LINES; axis <= STEPS; axis++) {
        widths[axis] = unsplit_width(g, operand->term, &operand->axes[axis], form->chunk);
    }
    const bool along_steps =
        widths[LINES] == widths[STEPS]
            ? widths[STEPS] > 1 || runs_along(operand->term, &operand->axes[STEPS])
            : widths[STEPS] > widths[LINES];
    const int axis = along_steps ? STEPS : LINES;
    /* PF_OP_LOAD_MATRICES transposes at no cost. */
    OperandAccess access = {axis, widths[axis], form->loads_matrices ? axis : STEPS};
    access.is_async = g->device->features & PF_HAS_ASYNC_COPY && access.minor == axis &&
                      access.width == form->chunk && can_copy(g, operand, axis, form);
    return access;
}

void deal_for_access(Tiling *tiling, int side, int steps, OperandAccess *access) {
    const ProductForm *form = &tiling->form;
    if (access->axis != access->minor) {
        /* A transposing thread takes a chunk of steps from each of its lines. The width shrinks
         * until every thread has work, but not below a 32-bit word. */
        const int share = tiling->sides[side] * steps / form->chunk / tiling_threads(tiling);
        const int word = dtype_is_half(form->factors) ? 2 : 1;
        access->width = deal_for_transposing(
            tiling, side, power_of_two_from(share > word ? share : word, access->width));
    } else if (side == COLUMNS && access->minor == STEPS) {
        deal_for_stores(tiling);
    }
}

int add_loading_cost(StepCost *cost, const ProductForm *form, OperandAccess access, int lines,
                     int steps) {
    enum { CYCLES_A_MOVE = 8, CACHE_LINE = 128, ADDRESS_REGISTERS = 2 };
    const int element = dtype_bytes(form->factors);
    const double bytes = (double)lines * steps * element;
    const int moves = (int)ceil_div((int64_t)lines * steps / access.width, cost->threads);
    const bool fills_cache_lines = (access.axis == STEPS ? steps : lines) * element >= CACHE_LINE;
    cost->wave_cycles += CYCLES_A_MOVE * moves;
    cost->local_bytes += bytes;
    cost->global_bytes += fills_cache_lines ? bytes : 1.25 * bytes;
    const int data = access.is_async ? 0 : (int)ceil_div((int64_t)access.width * element, 4);
    return moves * (data + (access.axis == access.minor ? ADDRESS_REGISTERS : 1));
}

/* A thread that transposes reads a chunk of steps, one vector of lines for each. */
static int vectors_a_move(const TileLoader *loader) {
    return loader->access.axis == loader->access.minor ? 1 : loader->tile.chunk;
}

static int move_count(const TileLoader *loader) {
    return loader->tile.sides[LINES] * loader->tile.sides[STEPS] / loader->access.width /
           vectors_a_move(loader);
}

TileLoader *loader_new(Kernel *k, Size thread, const MatrixOperand *source, OperandAccess access,
                       const LocalTile *tile) {
    Codegen *g = k->g;
    const bool gains =
        g->device->kind != PF_DEVICE_CPU && gpu_tile_reduction(g) < NO_FETCHING_AHEAD;
    TileLoader *loader = NEW(k->arena, TileLoader);
    *loader = (TileLoader){k,
                           thread,
                           *source,
                           access,
                           *tile,
                           vector_along(g, source->term, &source->axes[access.axis], access.width),
                           !access.is_async && knob_flag(g, "prefetch", gains)};
    const int64_t vectors = ceil_div(move_count(loader), k->group_size) * vectors_a_move(loader);
    EACH(run, loader->vector.runs) {
        const DType narrowest = narrowest_factors(&run->first, 1);
        run->half = dtype_is_half(narrowest) ? narrowest : NO_DTYPE;
        run->lanes = k_new_lanes(k, run->count);
        run->raw = run->count > 1 ? moved(run->first, lane_index(run->lanes)) : run->first;
        run->raw = run->half ? raw_bits(g, run->raw, run->half) : run->raw;
        if (loader->fetches_ahead) {
            run->registers = k_array(k, PF_SPACE_PRIVATE, run->raw->dtype, vectors * run->count);
        }
    }
    return loader;
}

/* A move: what one thread brings into the tile at a time. */
typedef struct Move {
    Size turn;
    Size line, step;             /* in the local tile */
    Size source[2];              /* by axis, in the operand */
    int line_weights[LANE_BITS]; /* when transposing: where the lanes of a vector go */
} Move;

/* The tile's line order says which of its lines are neighbours in the operand. Returns the source's
 * line, from the tile's first. */
static Size place_transposing(const TileLoader *loader, Size vector, Move *move) {
    int in_tile[SIDE_BITS], in_source[SIDE_BITS], count = 0;
    for (int b = 0; b < SIDE_BITS; b++) {
        const int weight = loader->tile.order.weights[b];
        if (weight < loader->access.width) {
            move->line_weights[bit_number(weight)] = 1 << b;
        } else {
            in_tile[count] = 1 << b;
            in_source[count++] = weight;
        }
    }
    move->line = weigh_bits(vector, in_tile, count);
    return weigh_bits(vector, in_source, count);
}

/* Neighbouring threads take neighbouring vectors. */
static Move loop_over_moves(const TileLoader *loader, Size first_line, Size first_step) {
    Kernel *k = loader->k;
    const OperandAccess access = loader->access;
    const bool unrolls = loader->fetches_ahead || access.is_async;
    const Size count = size_of(move_count(loader));
    Move move = {k_loop(k, size_ceil_div(count, size_of(k->group_size)),
                        unrolls ? gpu_unroll(k->g) : PF_UNROLL_NEVER)};
    Size number = size_add(size_times(move.turn, k->group_size), loader->thread);
    k_if(k, size_lt(number, count));
    number = k_narrow(k, number, count);
    const Size vectors = size_of(loader->tile.sides[access.axis] / access.width);
    const Size vector = size_mod(number, vectors), other = size_div(number, vectors);
    Size line;
    if (access.axis != access.minor) {
        move.step = size_times(other, loader->tile.chunk);
        line = place_transposing(loader, vector, &move);
    } else {
        move.line = access.axis == LINES ? size_times(vector, access.width) : other;
        move.step = access.axis == STEPS ? size_times(vector, access.width) : other;
        line = weigh_bits(move.line, loader->tile.order.weights, SIDE_BITS);
    }
    move.source[LINES] = size_add(first_line, line);
    move.source[STEPS] = size_add(first_step, move.step);
    return move;
}

/* Sets the point of a move's vector, and returns the condition that its step exists. */
static Size place_in_source(const TileLoader *loader, const Move *move, int vector,
                            Substitution *point) {
    const int along = loader->access.axis;
    Size positions[] = {move->source[LINES], size_plus(move->source[STEPS], vector)};
    Size counts[] = {loops_total(&loader->source.axes[LINES]),
                     loops_total(&loader->source.axes[STEPS])};
    positions[along] = size_div(positions[along], size_of(loader->access.width));
    counts[along] = loader->vector.number->limit;
    positions[LINES] = size_min(positions[LINES], size_plus(counts[LINES], -1));
    substitution_add(point, loader->vector.number, positions[along]);
    loops_unflatten(&loader->source.axes[!along], positions[!along], point);
    return size_lt(positions[STEPS], counts[STEPS]);
}

static const Term *fetched(const LoadRun *run, const Substitution *point, Size exists) {
    return term_guard(exists, substitute(run->raw, point), term_like(run->raw, 0));
}

static const Term *held(const TileLoader *loader, const LoadRun *run, const Move *move,
                        int vector) {
    const Size number = size_plus(size_times(move->turn, vectors_a_move(loader)), vector);
    return term_load(loader->k->g->terms, run->registers,
                     size_add(size_times(number, run->count), lane_index(run->lanes)));
}

void loader_fetch(const TileLoader *loader, Size first_line, Size first_step) {
    Kernel *k = loader->k;
    if (!loader->fetches_ahead) {
        return;
    }
    const int depth = k_depth(k);
    const Move move = loop_over_moves(loader, first_line, first_step);
    for (int v = 0; v < vectors_a_move(loader); v++) {
        Substitution point = {0};
        const Size exists = place_in_source(loader, &move, v, &point);
        EACH(run, loader->vector.runs) {
            emit_store(k, held(loader, run, &move, v),
                       emit(k, fetched(run, &point, exists), run->lanes), run->lanes);
        }
    }
    k_end_until(k, depth);
}

static const Term *widened(const LoadRun *run, const Term *raw) {
    return run->half ? half_from_bits(raw, run->half) : raw;
}

/* One of the move's vectors, as the local tile holds it. */
static Ref finished_vector(const TileLoader *loader, const Move *move, int number) {
    Kernel *k = loader->k;
    const int width = loader->access.width;
    const DType half = dtype_is_half(loader->tile.dtype) ? loader->tile.dtype : NO_DTYPE;
    Substitution point = {0};
    const Size exists = place_in_source(loader, move, number, &point);
    OperandVector vector = loader->vector;
    EACH(run, vector.runs) {
        const Term *raw =
            loader->fetches_ahead ? held(loader, run, move, number) : fetched(run, &point, exists);
        const Ref bits = k_splat(k, emit(k, raw, run->lanes), run->count);
        if (is_one_run(&loader->vector, width) && (!half || half == run->half)) {
            return half ? bits : emit(k, widened(run, as_term(k, bits, run->lanes)), run->lanes);
        }
        for (int i = 0; i < run->count; i++) {
            const Term *value = widened(run, as_term(k, k_extract(k, bits, i, 1), SCALAR));
            const Term *load = i ? moved(run->first, size_of(i)) : run->first;
            for (int e = 0; e < width; e++) {
                vector.elements[e] = term_replace(vector.elements[e], load, value);
            }
        }
    }
    Ref lanes[MOST_CHUNK];
    Emission *emission = emission_new(k, SCALAR);
    Ref result = k_variable(
        k, k_splat(k, emit(k, term_integer(k->g->terms, loader->tile.array->plan.dtype, 0), SCALAR),
                   width));
    k_if(k, exists);
    for (int e = 0; e < width; e++) {
        const Term *value = substitute(vector.elements[e], &point);
        value =
            half ? half_bits(value->kind == TERM_ROUND && value->integer == half ? value->a : value,
                             half)
                 : value;
        lanes[e] = emit_term(emission, value);
    }
    k_set(k, result, k_pack(k, lanes, width));
    k_end(k);
    return k_get(k, result);
}

/* Leaves a level open. */
static void copy_vector(const TileLoader *loader, const Move *move, Size address) {
    Kernel *k = loader->k;
    const LoadRun *run = &loader->vector.runs.items[0];
    Substitution point = {0};
    const Size exists = place_in_source(loader, move, 0, &point);
    const Term *term = term_with(substitute(run->raw, &point), run->lanes.symbol, size_of(0));
    const bool pads = term->kind == TERM_GUARD;
    const Term *load = pads ? term->a : term, *zero = term_like(term, 0);
    const Size copies = load->kind != TERM_LOAD ? size_of(0)
                        : pads                  ? size_and(exists, term->size)
                                                : exists;
    if (!size_is(copies, 0)) {
        k_if(k, copies);
        k_copy_async(k, loader->tile.array, address, load->buffer, load->size);
        if (size_is(copies, 1)) {
            return;
        }
        k_else(k);
    }
    const Term *padding = pads ? term->b : load->kind == TERM_LOAD ? zero : term;
    const Ref value = emit(k, term_guard(exists, padding, zero), SCALAR);
    k_store(k, loader->tile.array, address, k_splat(k, value, run->count));
}

static void store_transposed(const TileLoader *loader, const Move *move, Size buffer) {
    Kernel *k = loader->k;
    const LocalTile *tile = &loader->tile;
    LaneOf steps[MOST_CHUNK];
    for (int v = 0; v < tile->chunk; v++) {
        steps[v].vector = finished_vector(loader, move, v);
    }
    for (int i = 0; i < loader->access.width; i++) {
        for (int v = 0; v < tile->chunk; v++) {
            steps[v].lane = i;
        }
        const Size line = size_plus(move->line, weigh_constant(i, move->line_weights));
        k_store(k, tile->array, local_tile_address(k, tile, buffer, line, move->step),
                k_collect(k, steps, tile->chunk));
    }
}

void loader_store(const TileLoader *loader, Size first_line, Size first_step, Size buffer) {
    Kernel *k = loader->k;
    const int depth = k_depth(k);
    const Move move = loop_over_moves(loader, first_line, first_step);
    if (loader->access.axis != loader->access.minor) {
        store_transposed(loader, &move, buffer);
    } else {
        const Size address = local_tile_address(k, &loader->tile, buffer, move.line, move.step);
        if (loader->access.is_async) {
            copy_vector(loader, &move, address);
        } else {
            k_store(k, loader->tile.array, address, finished_vector(loader, &move, 0));
        }
    }
    k_end_until(k, depth);
}
