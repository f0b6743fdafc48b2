/* Maps and reductions on a CPU, alone or row by row. One loop is run in vectors. What is left of
 * it goes into one more vector that overlaps the last, or where that would be wrong, into scalars.
 */
#include "codegen/cpu/cpu.h"

enum {
    MAX_CHAINS = 4, /* independent accumulators, to hide the latency of adding */
    MAX_ROW_BYTES = 1 << 16,
    CHUNK_ELEMENTS = 8192,
    STREAM_BYTES = 1 << 20, /* more than a second-level cache holds */
    AHEAD_BYTES = 2048
};

static const Symbol *innermost(const Loops *loops) {
    return loops->count ? loops->items[loops->count - 1] : NULL;
}

/* Whether there are too few results side by side for a vector, as in the sum of a list of points.
 */
static bool is_tall(const Stage *stage) {
    enum { MOST_COLUMNS = 4, LEAST_ROWS = 256 };
    return stage->inner.count && size_range(loops_total(&stage->loops)).max <= MOST_COLUMNS &&
           size_guess(innermost(&stage->inner)->limit) >= LEAST_ROWS;
}

static bool folds_lanes(const Stage *stage) {
    return stage->kind == STAGE_REDUCE && (reduces_along_memory(stage) || is_tall(stage));
}

const Symbol *cpu_vector_loop(const Stage *stage) {
    return innermost(folds_lanes(stage) ? &stage->inner : &stage->loops);
}

static int widest_vector(const Codegen *g, Size extent) {
    int width = cpu_lanes(g, PF_FLOAT32);
    while (width > 1 && width > size_range(extent).max) {
        width /= 2;
    }
    return width;
}

/* The widest vector, or half of it where that divides a short extent exactly. */
static int vector_width(const Codegen *g, Size extent) {
    int width = widest_vector(g, extent);
    bool half_fits = size_is_constant(extent) && width >= 8 &&
                     extent.constant % width == width / 2 && extent.constant < 8 * (int64_t)width;
    return half_fits ? width / 2 : width;
}

static bool waits_for_accumulator(const Stage *stage) {
    return stage->kind == STAGE_REDUCE && term_count(stage->operands[0], TERM_OP) <= 12;
}

static int most_chains(const Stage *stage, Size extent) {
    return waits_for_accumulator(stage) && size_is_constant(extent) ? MAX_CHAINS : 1;
}

static int chain_count(const Stage *stage, Size extent, int width) {
    int chains = most_chains(stage, extent);
    while (extent.constant / width % chains) {
        chains--;
    }
    return chains;
}

/* The cheapest number of accumulator chains when the last step overlaps the one before: more chains
 * repeat more work, but fewer stall on the latency of adding. */
static int overlapping_chain_count(const Stage *stage, Size extent, int width) {
    int best = 1;
    int64_t least = INT64_MAX;
    const int most = most_chains(stage, extent);
    for (int chains = 1; chains <= most && (int64_t)chains * width <= extent.constant; chains++) {
        const int64_t cost = ceil_div(extent.constant, (int64_t)chains * width) * (chains + 2);
        best = cost < least ? chains : best;
        least = cost < least ? cost : least;
    }
    return best;
}

static Substitution with_variable(const Substitution *point, const Symbol *variable, Size value) {
    Substitution longer = *point;
    if (variable) {
        substitution_add(&longer, variable, value);
    }
    return longer;
}

void cpu_store_run(Kernel *k, const Stage *stage, const Substitution *point, const Term *result,
                   const Symbol *variable, Size start, Size count, int width) {
    Size steps[] = {size_div(count, size_of(width)), size_mod(count, size_of(width))};
    for (int part = 0; part < 2; part++) {
        if (!size_is(steps[part], 0)) {
            Lanes lanes = k_new_lanes(k, part ? 1 : width);
            Size step = size_times(k_loop(k, steps[part], PF_UNROLL_NEVER), lanes.count);
            Substitution at =
                with_variable(point, variable, size_add(size_add(start, step), lane_index(lanes)));
            emit_stage_store(k, stage, &at, substitute(result, &at), lanes);
            k_end(k);
        }
        start = size_add(start, size_times(steps[0], width));
    }
}

static Size piece_start(Kernel *k, Size extent, int length, Size piece) {
    Size start = size_times(piece, length);
    if (size_is(size_mod(extent, size_of(length)), 0)) {
        return size_times(k_narrow(k, piece, size_div(extent, size_of(length))), length);
    }
    return k_narrow(k, size_min(start, size_plus(extent, -length)), size_plus(extent, 1 - length));
}

Size cpu_loop_over_pieces(Kernel *k, Size extent, int length) {
    return piece_start(k, extent, length,
                       k_loop(k, size_ceil_div(extent, size_of(length)), PF_UNROLL_NEVER));
}

Size cpu_part_count(Size extent, int length, int64_t most) {
    return size_max(size_div(extent, size_of(length * most)), size_of(1));
}

Size cpu_loop_over_part(Kernel *k, Size extent, int length, int64_t most, Size part) {
    Size parts = cpu_part_count(extent, length, most);
    Size left =
        size_sub(size_ceil_div(extent, size_of(length)), size_times(size_plus(parts, -1), most));
    Size count = size_select(size_eq(size_plus(part, 1), parts), left, size_of(most));
    return piece_start(k, extent, length,
                       size_add(size_times(part, most), k_loop(k, count, PF_UNROLL_NEVER)));
}

/* With the new element first, a maximum's test for NaN need not wait for the accumulator. */
static void accumulate(Kernel *k, const Stage *stage, Ref sum, const Term *term, Lanes lanes) {
    if (stage->combiner == COMBINE_MAX || stage->combiner == COMBINE_MIN) {
        const Term *total = as_term(k, k_get(k, sum), lanes);
        k_set(k, sum, emit(k, term_combine(stage->combiner, term, total), lanes));
    } else {
        emit_accumulate(k, stage->combiner, sum, term, lanes);
    }
}

/* The elements after the last whole vector, as one more vector without the lanes that it repeats.
 */
static const Term *last_vector(const Stage *stage, const Term *operand, const Symbol *along,
                               Lanes lanes) {
    TermPool *terms = operand->pool;
    const Size start = size_plus(along->limit, -lanes.count), lane = lane_index(lanes);
    const Size repeated =
        size_sub(size_of(lanes.count), size_mod(along->limit, size_of(lanes.count)));
    const Term *is_new = term_binary(PF_OP_LE, term_cast(term_size(terms, repeated), PF_INT32),
                                     term_cast(term_size(terms, lane), PF_INT32));
    return term_select(is_new, term_with(operand, along, size_add(start, lane)),
                       term_identity(terms, stage->combiner, operand->dtype));
}

/* One result, from vectors along the innermost reduced loop. */
static void reduce_along(Kernel *k, const Stage *stage, const Substitution *point) {
    enum { MANY_VECTORS = 16 };
    Loops outer = stage->inner;
    const Symbol *along = innermost(&outer);
    outer.count -= along != NULL;
    Size extent = along ? along->limit : size_of(1);
    DType dtype = stage_result_dtype(stage);
    Lanes lanes = k_new_lanes(k, vector_width(k->g, extent));
    const bool is_long = size_guess(extent) >= (int64_t)MANY_VECTORS * lanes.count;
    const int chains = is_long && waits_for_accumulator(stage)
                           ? MAX_CHAINS
                           : chain_count(stage, extent, lanes.count);
    Size left_over = size_mod(extent, size_of(lanes.count));
    Ref sums[MAX_CHAINS];
    for (int c = 0; c < chains; c++) {
        sums[c] = emit_accumulator(k, stage->combiner, dtype, lanes.count);
    }
    const bool has_tail = !size_is(left_over, 0) && size_range(extent).min < lanes.count;
    Ref tail = has_tail ? emit_accumulator(k, stage->combiner, dtype, 1) : NO_REF;

    int depth = k_depth(k);
    Substitution at = *point;
    k_loops(k, &outer, &at);
    const Term *operand = substitute(stage->operands[0], &at);
    const Size vectors = size_div(extent, size_of(lanes.count));
    const Size rounds = size_div(vectors, size_of(chains));
    const int64_t span = (int64_t)chains * lanes.count;
    Size first = size_add(size_times(k_loop(k, rounds, PF_UNROLL_NEVER), span), lane_index(lanes));
    for (int c = 0; c < chains; c++) {
        accumulate(k, stage, sums[c],
                   term_with(operand, along, size_plus(first, (int64_t)c * lanes.count)), lanes);
    }
    k_end(k);
    const Size spare = size_mod(vectors, size_of(chains));
    if (!size_is(spare, 0)) {
        const Size vector = size_add(size_times(rounds, chains), k_loop(k, spare, PF_UNROLL_NEVER));
        first = size_add(size_times(vector, lanes.count), lane_index(lanes));
        accumulate(k, stage, sums[0], term_with(operand, along, first), lanes);
        k_end(k);
    }
    if (has_tail) {
        Size position =
            size_add(size_sub(extent, left_over), k_loop(k, left_over, PF_UNROLL_NEVER));
        accumulate(k, stage, tail, term_with(operand, along, position), SCALAR);
    } else if (along && !size_is(left_over, 0)) {
        accumulate(k, stage, sums[chains - 1], last_vector(stage, operand, along, lanes), lanes);
    }
    k_end_until(k, depth);

    Ref total = k_get(k, sums[0]);
    for (int c = 1; c < chains; c++) {
        total = emit_combine(k, stage->combiner, total, k_get(k, sums[c]));
    }
    total = emit_fold_lanes(k, stage->combiner, total);
    total = tail == NO_REF ? total : emit_combine(k, stage->combiner, total, k_get(k, tail));
    emit_stage_store(k, stage, point, as_term(k, total, SCALAR), SCALAR);
}

/* The condition under which the guard holds at all the points of `loops`; 0 if it has no simple
 * one. */
static Size holds_throughout(Size guard, const Loops *loops) {
    const Product *parts = condition_parts(guard);
    Size all = size_of(parts != NULL);
    for (int i = 0; parts && i < parts->count; i++) {
        Size greatest = parts->atoms[i]->a;
        EACH(loop, *loops) {
            Size stride;
            if (parts->atoms[i]->kind != ATOM_NEGATIVE || !size_stride(greatest, *loop, &stride) ||
                !size_is_constant(stride)) {
                return size_of(0);
            }
            const Size end = stride.constant > 0 ? size_plus((*loop)->limit, -1) : size_of(0);
            greatest = size_replace(greatest, *loop, end);
        }
        all = size_and(all, size_lt(greatest, size_of(0)));
    }
    return all;
}

/* Takes out the guards that vary along `run`, such as a window's for its padding. Returns the
 * condition under which that is right for the whole run; 0 if there is no such guard. */
static Size drop_guards(const Stage *stage, const Symbol *run, const Term **operand) {
    Loops box = stage->inner;
    if (box.count == MAX_LOOPS || term_count(*operand, TERM_BIND)) {
        return size_of(0);
    }
    loops_push(&box, run);
    const Terms parts = term_parts(*operand);
    for (int i = parts.count - 1; i >= 0; i--) {
        const Term *part = parts.items[i];
        if (part->kind == TERM_GUARD && size_uses(part->size, run)) {
            *operand = term_replace(*operand, part, part->a);
            return holds_throughout(part->size, &box);
        }
    }
    return size_of(0);
}

/* `operand` is a term of `run`, which goes through the lanes of all the chains. */
static void accumulate_across(Kernel *k, const Stage *stage, const Term *operand, const Symbol *run,
                              const Ref *sums, Lanes lanes) {
    int depth = k_depth(k);
    Substitution at = {0};
    k_loops(k, &stage->inner, &at);
    operand = substitute(operand, &at);
    /* The guard of a padded window is tested once for all the chains. */
    const Term *padding = term_identity(k->g->terms, stage->combiner, operand->dtype);
    if (operand->kind == TERM_GUARD && operand->b == padding && !size_uses(operand->size, run)) {
        k_if(k, operand->size);
        operand = operand->a;
    }
    for (int64_t first = 0; first < run->limit.constant; first += lanes.count) {
        accumulate(k, stage, *sums++, term_with(operand, run, size_plus(lane_index(lanes), first)),
                   lanes);
    }
    k_end_until(k, depth);
}

/* `chains` vectors of results that start at `first` along the innermost loop. */
static void reduce_across(Kernel *k, const Stage *stage, const Substitution *point, Size first,
                          int chains, int width) {
    const Symbol *across = innermost(&stage->loops);
    Lanes lanes = k_new_lanes(k, width);
    Ref sums[MAX_CHAINS];
    for (int c = 0; c < chains; c++) {
        sums[c] = emit_accumulator(k, stage->combiner, stage_result_dtype(stage), width);
    }
    const Symbol *run = symbol_below(k->g->sizes, "i", size_of((int64_t)chains * width));
    Substitution at = with_variable(point, across, size_add(first, size_of_atom(run)));
    const Term *operand = substitute(stage->operands[0], &at), *unguarded = operand;
    const bool has_interior = width > 1 && size_guess(across->limit) >= 3 * run->limit.constant;
    const Size is_inside = has_interior ? drop_guards(stage, run, &unguarded) : size_of(0);
    const int depth = k_depth(k);
    if (!size_is_constant(is_inside)) {
        k_if(k, is_inside);
        accumulate_across(k, stage, unguarded, run, sums, lanes);
        k_else(k);
    }
    accumulate_across(k, stage, operand, run, sums, lanes);
    k_end_until(k, depth);
    first = size_add(first, lane_index(lanes));
    for (int c = 0; c < chains; c++) {
        at = with_variable(point, across, size_plus(first, (int64_t)c * width));
        emit_stage_store(k, stage, &at, as_term(k, k_get(k, sums[c]), lanes), lanes);
    }
}

/* How the innermost loop of results is cut up. */
typedef struct VectorRun {
    const Symbol
        *variable; /* NULL if each result is a reduction of vectors, or there is only one */
    int width, chains;
    Size steps;    /* of chains * width elements */
    bool overlaps; /* the rest is one more step */
} VectorRun;

bool cpu_works_in_place(Codegen *g, const Stage *stage) {
    const Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD && (*term)->buffer == stage->target) {
            return true;
        }
    }
    return false;
}

static VectorRun plan_run(Codegen *g, const Stage *stage) {
    VectorRun run = {folds_lanes(stage) ? NULL : innermost(&stage->loops), 1, 1, size_of(1)};
    if (!run.variable) {
        return run;
    }
    const Size extent = run.variable->limit;
    const int widest = widest_vector(g, extent);
    run.overlaps = size_range(extent).min >= widest &&
                   !size_is(size_mod(extent, size_of(widest)), 0) && !cpu_works_in_place(g, stage);
    run.width = run.overlaps ? widest : vector_width(g, extent);
    run.chains = run.overlaps ? overlapping_chain_count(stage, extent, widest)
                              : chain_count(stage, extent, run.width);
    run.steps = size_div(extent, size_of((int64_t)run.width * run.chains));
    return run;
}

static Loops loops_outside(const Stage *stage, const VectorRun *run) {
    Loops outer = stage->loops;
    outer.count -= run->variable != NULL;
    return outer;
}

Terms cpu_streams(Codegen *g, const Stage *stage, const Symbol *along) {
    Terms streams = {0};
    if (term_count(stage->value, TERM_BIND)) {
        return streams;
    }
    const Stage last = {.value = stage->value, .target = stage->target, .address = stage->address};
    const Terms accesses = stage_accesses(g, &last);
    EACH(access, accesses) {
        const Buffer *buffer = (*access)->buffer;
        if (buffer->space == PF_SPACE_GLOBAL &&
            size_guess(buffer->plan.count) >= STREAM_BYTES / dtype_bytes(buffer->plan.dtype) &&
            has_unit_stride((*access)->size, along)) {
            PUSH(g->arena, streams, *access);
        }
    }
    return streams;
}

/* How far to prefetch: further along the run, or where runs are short, the same place in a later
 * run. */
static Size distance_ahead(const Stage *stage, const Term *stream) {
    const int64_t elements = AHEAD_BYTES / dtype_bytes(stream->buffer->plan.dtype);
    const Loops *loops = &stage->loops;
    const Size run = innermost(loops)->limit;
    Size stride;
    if (loops->count > 1 && size_is_constant(run) && run.constant < elements &&
        size_stride(stream->size, loops->items[loops->count - 2], &stride) &&
        size_is_constant(stride) && stride.constant) {
        return size_times(stride, ceil_div(elements, run.constant));
    }
    return size_of(elements);
}

/* The hardware's prefetcher stops at the end of each page, so without this the arithmetic would
 * stall there. */
static void fetch_streams(Kernel *k, const Stage *stage, const Substitution *point, Size first,
                          int width) {
    const Symbol *along = innermost(&stage->loops);
    const Terms streams = width > 1 ? cpu_streams(k->g, stage, along) : (Terms){0};
    const Substitution at = with_variable(point, along, first);
    EACH(stream, streams) {
        const Buffer *buffer = (*stream)->buffer;
        if (dtype_bytes(buffer->plan.dtype) > 1) { /* bytes would fetch each line four times */
            const Size place = substitute_size((*stream)->size, &at);
            k_prefetch(k, buffer, size_add(place, distance_ahead(stage, *stream)), width, true);
        }
    }
}

static void emit_step(Kernel *k, const Stage *stage, const Substitution *point, Size first,
                      int chains, int width) {
    if (stage->kind == STAGE_MAP) {
        fetch_streams(k, stage, point, first, width);
        cpu_store_run(k, stage, point, NULL, innermost(&stage->loops), first, size_of(width),
                      width);
    } else if (folds_lanes(stage)) {
        reduce_along(k, stage, point);
    } else {
        reduce_across(k, stage, point, first, chains, width);
    }
}

/* `count` steps from `first`, and the elements beyond the last step if `with_rest` holds. */
static void emit_run(Kernel *k, const Stage *stage, const VectorRun *run, const Substitution *point,
                     Size first, Size count, Size with_rest) {
    int depth = k_depth(k);
    int64_t span = (int64_t)run->width * run->chains;
    Size step = k_narrow(k, size_add(first, k_loop(k, count, PF_UNROLL_NEVER)), run->steps);
    emit_step(k, stage, point, size_times(step, span), run->chains, run->width);
    k_end_until(k, depth);
    Size rest = run->variable ? size_mod(run->variable->limit, size_of(span)) : size_of(0);
    if (!size_is(rest, 0)) {
        k_if(k, with_rest);
        Size position = size_add(size_times(run->steps, span), k_loop(k, rest, PF_UNROLL_NEVER));
        emit_step(k, stage, point, position, 1, 1);
        k_end_until(k, depth);
    }
}

static int64_t point_cost(const Stage *stage) {
    const Terms parts = term_parts(stage->value);
    int operations = 0;
    EACH(part, parts) {
        operations += term_is_function(*part) ? 16 : (*part)->kind == TERM_OP;
    }
    return 1 + operations / 4 +
           (stage->kind == STAGE_MAP ? 0 : size_guess(loops_total(&stage->inner)));
}

void cpu_schedule_nest(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    VectorRun run = plan_run(g, stage);
    Loops outer = loops_outside(stage, &run);
    /* A long run is also divided among the cores, since there may be few runs. */
    int64_t step_cost = point_cost(stage) * run.width * run.chains;
    Size chunk = size_of(CHUNK_ELEMENTS / step_cost + 1);
    const int span = run.width * run.chains;
    Size chunks = run.overlaps ? cpu_part_count(run.variable->limit, span, chunk.constant)
                               : size_max(size_ceil_div(run.steps, chunk), size_of(1));
    int64_t cost = step_cost * size_guess(size_min(run.steps, chunk));
    Size item = k_items(k, size_mul(loops_total(&outer), chunks), cost);
    Substitution point = {0};
    loops_unflatten(&outer, size_div(item, chunks), &point);
    Size first = size_mul(size_mod(item, chunks), chunk);
    if (run.overlaps) {
        emit_step(k, stage, &point,
                  cpu_loop_over_part(k, run.variable->limit, span, chunk.constant,
                                     size_mod(item, chunks)),
                  run.chains, run.width);
    } else {
        emit_run(k, stage, &run, &point, first, size_min(chunk, size_sub(run.steps, first)),
                 size_eq(first, size_of(0)));
    }
    kernel_launch(k, stage->kind == STAGE_MAP ? "map" : "reduce", &stage, 1);
}

void cpu_schedule_rows(Codegen *g, RowGroup *group, Stage *const *whole) {
    Kernel *k = kernel_new(g, 1, true);
    int64_t room = MAX_ROW_BYTES;
    EACH(buffer, group->interior) {
        int64_t bytes = size_div((*buffer)->plan.count, group->row->limit).constant *
                        dtype_bytes((*buffer)->plan.dtype);
        if (bytes <= room) {
            room -= bytes;
            row_group_localise(g, group, *buffer, PF_SPACE_PRIVATE);
        }
    }
    int64_t cost = 0;
    EACH(stage, group->stages) {
        cost += point_cost(*stage) * size_guess(loops_total(&(*stage)->loops));
    }
    Size row = k_items(k, group->row->limit, cost);
    EACH(stage, group->stages) {
        int depth = k_depth(k);
        VectorRun run = plan_run(g, *stage);
        Loops outer = loops_outside(*stage, &run);
        Substitution point = {1, {group->row}, {row}};
        k_loops(k, &outer, &point);
        if (run.overlaps) {
            emit_step(k, *stage, &point,
                      cpu_loop_over_pieces(k, run.variable->limit, run.width * run.chains),
                      run.chains, run.width);
        } else {
            emit_run(k, *stage, &run, &point, size_of(0), run.steps, size_of(1));
        }
        k_end_until(k, depth);
    }
    kernel_launch(k, "rows", whole, group->stages.count);
}
