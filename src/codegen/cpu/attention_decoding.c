/* Attention for one query at a time, as when a language model generates a token.
 *
 * Vectors run along the rows of the keys and values, which are read where they lie. The heads that
 * share them take turns at each run of keys, so that memory is read once. The keys are split into
 * parts to keep all cores busy, and a second kernel merges the parts' softmaxes. */
#include "codegen/cpu/cpu.h"
#include "codegen/emit/visible_keys.h"

#include <math.h>

enum { LEAST_LANES = 4, MOST_VECTORS = 32 /* in a row */, MOST_PARTS = 16 };

typedef struct CpuDecoding {
    Kernel *k;
    const Stage *stage;
    Loops rows;         /* the batch and the query */
    Substitution point; /* of those */
    Lanes lanes;
    int64_t parts;
    /* For each row and part: the weighted values, then a vector with the sum of the exponentials
     * and one with the greatest score. */
    Buffer *partial;
    Size part;
    Buffer *powers;
} CpuDecoding;

/* The widest vector that divides both the depth and the number of features. */
static int lane_count(const Codegen *g, const Stage *stage) {
    int lanes = cpu_lanes(g, stage_result_dtype(stage));
    while (stage->attention.depth->limit.constant % lanes ||
           stage->attention.feature->limit.constant % lanes) {
        lanes /= 2;
    }
    return lanes;
}

bool cpu_decodes(const Codegen *g, const Stage *stage) {
    const Attention *attention = &stage->attention;
    const Term *key = stage->operands[OPERAND_KEY], *value = stage->operands[OPERAND_VALUE];
    const int64_t lanes = lane_count(g, stage), longest = MOST_VECTORS * lanes;
    return 2 * size_guess(attention->query->limit) < cpu_lanes(g, stage_result_dtype(stage)) &&
           !attention->keeps_log_totals && lanes >= LEAST_LANES &&
           attention->depth->limit.constant <= longest &&
           attention->feature->limit.constant <= longest &&
           has_unit_stride(key->size, attention->depth) &&
           has_unit_stride(value->size, attention->feature);
}

static int vectors_along(const CpuDecoding *d, const Symbol *loop) {
    return (int)loop->limit.constant / d->lanes.count;
}

static Size lanes_of_vector(const CpuDecoding *d, int vector) {
    return size_plus(lane_index(d->lanes), (int64_t)vector * d->lanes.count);
}

static Ref row_vector(const CpuDecoding *d, int operand, Size key, int vector) {
    const Attention *attention = &d->stage->attention;
    Substitution at = d->point;
    substitution_add(&at, attention->key, key);
    substitution_add(&at, operand == OPERAND_VALUE ? attention->feature : attention->depth,
                     lanes_of_vector(d, vector));
    return k_splat(d->k, emit(d->k, substitute(d->stage->operands[operand], &at), d->lanes),
                   d->lanes.count);
}

/* The sums of neighbouring lanes: those of `a`, then those of `b`. */
static Ref add_neighbours(Kernel *k, Ref a, Ref b) {
    const int lanes = k_lanes(k, a), half = lanes / 2;
    uint64_t evens_first = 0;
    for (int i = 0; i < lanes; i++) {
        evens_first |= (uint64_t)(i % half * 2 + i / half) << 4 * i;
    }
    Ref parts[2][2];
    for (int i = 0; i < 2; i++) {
        const Ref sorted = k_instruction(k, (pf_instruction){PF_OP_PERMUTE,
                                                             k_dtype(k, a),
                                                             lanes,
                                                             0,
                                                             i ? b : a,
                                                             NO_REF,
                                                             NO_REF,
                                                             {(int64_t)evens_first}});
        parts[0][i] = k_extract(k, sorted, 0, half);
        parts[1][i] = k_extract(k, sorted, half, half);
    }
    const Ref evens = k_pack(k, parts[0], 2);
    return k_binary(k, PF_OP_ADD, evens, k_pack(k, parts[1], 2));
}

/* The products of the query with `count` keys from `first`, each spread over lanes/count lanes. */
static Ref dot_products(const CpuDecoding *d, Size first, int count) {
    Kernel *k = d->k;
    const Attention *attention = &d->stage->attention;
    if (count > 1) {
        const Ref low = dot_products(d, first, count / 2);
        return add_neighbours(k, low, dot_products(d, size_plus(first, count / 2), count / 2));
    }
    const Size keys = attention->key->limit;
    const Size key =
        size_is(size_mod(keys, size_of(KEY_RUN)), 0) ? first : size_min(first, size_plus(keys, -1));
    Ref sum = NO_REF;
    for (int v = 0; v < vectors_along(d, attention->depth); v++) {
        const Ref query = row_vector(d, OPERAND_QUERY, key, v);
        const Ref row = row_vector(d, OPERAND_KEY, key, v);
        sum = v ? k_fma(k, query, row, sum) : k_binary(k, PF_OP_MUL, query, row);
    }
    return sum;
}

/* Counted in vectors. */
static int total_slot(const CpuDecoding *d) {
    return vectors_along(d, d->stage->attention.feature);
}

static int top_slot(const CpuDecoding *d) {
    return total_slot(d) + 1;
}

static Size partial_address(const CpuDecoding *d, Size slot) {
    const Size row = substitute_size(loops_flatten(&d->rows), &d->point);
    const Size record = size_add(size_times(row, d->parts), d->part);
    return size_times(size_add(size_times(record, top_slot(d) + 1), slot), d->lanes.count);
}

static Ref load_partial(const CpuDecoding *d, int slot) {
    return k_load(d->k, d->partial, partial_address(d, size_of(slot)), d->lanes.count);
}

static void store_partial(const CpuDecoding *d, Size slot, Ref value) {
    k_store(d->k, d->partial, partial_address(d, slot), k_splat(d->k, value, d->lanes.count));
}

static Ref shift_for(const CpuDecoding *d, Ref top) {
    return emit(d->k, softmax_shift(as_term(d->k, top, d->lanes)), d->lanes);
}

static Ref power_of(Kernel *k, Ref score, Ref shift) {
    return emit_softmax_power(k, k_binary(k, PF_OP_SUB, score, shift));
}

/* Leaves the run's scores in `powers`, and returns the greatest score so far. */
static Ref score_run(const CpuDecoding *d, Size first) {
    Kernel *k = d->k;
    const Symbol *key = d->stage->attention.key;
    const int lanes = d->lanes.count;
    const Ref top = k_variable(k, load_partial(d, top_slot(d)));
    const Size offset = size_times(k_loop(k, size_of(KEY_RUN / lanes), PF_UNROLL_NEVER), lanes);
    const Term *dots = as_term(k, dot_products(d, size_add(first, offset), lanes), d->lanes);
    const Size keys = size_add(size_add(first, offset), lane_index(d->lanes));
    const Term *score =
        term_with(substitute(d->stage->operands[OPERAND_SCORE], &d->point), key, keys);
    score = term_replace(score, term_result(k->g->terms, dots->dtype), dots);
    if (!size_is(size_mod(key->limit, size_of(KEY_RUN)), 0)) {
        score = term_guard(size_lt(keys, key->limit), score, term_like(score, -INFINITY));
    }
    const Ref scores = k_splat(k, emit(k, score, d->lanes), lanes);
    k_store(k, d->powers, offset, scores);
    /* The maximum may ignore a NaN, since its own exponential makes the row NaN, as it should. */
    k_set(k, top, k_binary(k, PF_OP_MAX, scores, k_get(k, top)));
    k_end(k);
    return k_splat(k, emit_fold_lanes(k, COMBINE_MAX, k_get(k, top)), lanes);
}

static void prefetch_row(const CpuDecoding *d, int operand, const Symbol *along, Size key) {
    Substitution at = d->point;
    substitution_add(&at, d->stage->attention.key, key);
    substitution_add(&at, along, size_of(0));
    const Term *load = substitute(d->stage->operands[operand], &at);
    k_prefetch(d->k, load->buffer, load->size, along->limit.constant, true);
}

static void attend_to_run(const CpuDecoding *d, Size first, Size count) {
    Kernel *k = d->k;
    const Attention *attention = &d->stage->attention;
    const int lanes = d->lanes.count, vectors = total_slot(d);
    const Ref top = score_run(d, first), shift = shift_for(d, top);
    const Ref rescale = power_of(k, load_partial(d, top_slot(d)), shift);
    store_partial(d, size_of(top_slot(d)), top);
    Ref sums[MOST_VECTORS + 1];
    for (int v = 0; v <= vectors; v++) {
        sums[v] = emit_accumulator(k, COMBINE_SUM, k_dtype(k, top), lanes);
    }
    const Size offset = size_times(k_loop(k, size_of(KEY_RUN / lanes), PF_UNROLL_NEVER), lanes);
    const Ref powers = power_of(k, k_load(k, d->powers, offset, lanes), shift);
    k_store(k, d->powers, offset, powers);
    k_set(k, sums[vectors], k_binary(k, PF_OP_ADD, k_get(k, sums[vectors]), powers));
    k_end(k);

    const Size row = k_loop(k, count, PF_UNROLL_HOT), key = size_add(first, row);
    const Ref power = k_load(k, d->powers, row, 1);
    for (int v = 0; v < vectors; v++) {
        k_set(k, sums[v], k_fma(k, power, row_vector(d, OPERAND_VALUE, key, v), k_get(k, sums[v])));
    }
    prefetch_row(d, OPERAND_KEY, attention->depth, size_plus(key, KEY_RUN));
    prefetch_row(d, OPERAND_VALUE, attention->feature, size_plus(key, KEY_RUN));
    k_end(k);
    for (int v = 0; v <= vectors; v++) {
        store_partial(d, size_of(v), k_fma(k, load_partial(d, v), rescale, k_get(k, sums[v])));
    }
}

static QueryBlock own_query(const CpuDecoding *d) {
    const Size query = substitute_size(size_of_atom(d->stage->attention.query), &d->point);
    return (QueryBlock){d->stage, &d->point, query, size_of(1)};
}

/* Moves out of `items` a loop over heads that share their keys, values and mask summary. */
static Loops take_sharers(const Stage *stage, Loops *items) {
    Loops sharers = {0};
    for (int i = items->count - 1; i >= 0; i--) {
        const Symbol *loop = items->items[i];
        const Term *seen = stage->operands[OPERAND_SEEN];
        if (loop != stage->attention.query && !term_uses(stage->operands[OPERAND_KEY], loop) &&
            !term_uses(stage->operands[OPERAND_VALUE], loop) && !(seen && term_uses(seen, loop)) &&
            !sharers.count && size_range(loop->limit).max <= MOST_PARTS) {
            loops_push(&sharers, loop);
            loops_remove(items, i);
        }
    }
    return sharers;
}

static int64_t part_count(Codegen *g, const Stage *stage, const Loops *items) {
    const int64_t cores = g->device->compute_units, count = size_guess(loops_total(items));
    const int64_t most_keys = size_range(stage->attention.key->limit).max;
    int64_t parts = 1;
    while (parts < MOST_PARTS && parts * 2 * KEY_RUN < most_keys && count * parts < 4 * cores &&
           count * parts % cores) {
        parts++;
    }
    return parts;
}

static void launch_parts(Codegen *g, CpuDecoding d, Loops items, const Loops *sharers) {
    const Attention *attention = &d.stage->attention;
    const DType dtype = stage_result_dtype(d.stage);
    Kernel *k = d.k = kernel_new(g, 1, true);
    d.lanes = k_new_lanes(k, lane_count(g, d.stage));
    d.powers = k_array(k, PF_SPACE_PRIVATE, dtype, KEY_RUN);
    const Size part = loops_add(g, &items, size_of(d.parts));
    const int64_t cost = 8 * size_guess(attention->key->limit) * attention->depth->limit.constant;
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &d.point);
    d.part = substitute_size(part, &d.point);
    const int depth = k_depth(k);
    CpuDecoding head = d;
    k_loops(k, sharers, &head.point);
    store_partial(&head, size_of(top_slot(&d)), k_real(k, dtype, -INFINITY));
    store_partial(&head, k_loop(k, size_of(top_slot(&d)), PF_UNROLL_NEVER), k_real(k, dtype, 0));
    k_end_until(k, depth);

    const QueryBlock query = own_query(&d);
    const KeySpan span = emit_key_span(k, &query);
    const Size runs = size_ceil_div(size_sub(span.end, span.first), size_of(KEY_RUN));
    const Size share = size_ceil_div(runs, size_of(d.parts)), skipped = size_mul(d.part, share);
    const Size run = k_loop(k, size_min(share, size_sub(runs, skipped)), PF_UNROLL_NEVER);
    const Size first = size_add(span.first, size_times(size_add(skipped, run), KEY_RUN));
    k_if_keys_seen(k, &query, first, size_of(KEY_RUN));
    k_loops(k, sharers, &d.point);
    attend_to_run(&d, first, size_min(size_of(KEY_RUN), size_sub(attention->key->limit, first)));
    kernel_launch(k, "decoding", &(Stage *){stage_copy(g, d.stage)}, 1);
}

static void launch_merge(Codegen *g, CpuDecoding d) {
    const Symbol *feature = d.stage->attention.feature;
    const DType dtype = stage_result_dtype(d.stage);
    Kernel *k = d.k = kernel_new(g, 1, true);
    d.lanes = k_new_lanes(k, lane_count(g, d.stage));
    const int lanes = d.lanes.count, vectors = total_slot(&d);
    loops_unflatten(&d.rows, k_items(k, loops_total(&d.rows), d.parts * vectors), &d.point);
    const Ref top = emit_accumulator(k, COMBINE_MAX, dtype, lanes);
    d.part = k_loop(k, size_of(d.parts), PF_UNROLL_NEVER);
    k_set(k, top, k_binary(k, PF_OP_MAX, load_partial(&d, top_slot(&d)), k_get(k, top)));
    k_end(k);
    const Ref shift = shift_for(&d, k_get(k, top));
    Ref sums[MOST_VECTORS + 1];
    for (int v = 0; v <= vectors; v++) {
        sums[v] = emit_accumulator(k, COMBINE_SUM, dtype, lanes);
    }
    d.part = k_loop(k, size_of(d.parts), PF_UNROLL_NEVER);
    const Ref weight = power_of(k, load_partial(&d, top_slot(&d)), shift);
    for (int v = 0; v <= vectors; v++) {
        k_set(k, sums[v], k_fma(k, load_partial(&d, v), weight, k_get(k, sums[v])));
    }
    k_end(k);
    const Term *total =
        as_term(k, emit_fold_lanes(k, COMBINE_SUM, k_get(k, sums[vectors])), SCALAR);
    const Ref share = emit(k, attention_share(d.stage, total), SCALAR);
    Buffer *row = k_array(k, PF_SPACE_PRIVATE, dtype, feature->limit.constant);
    for (int v = 0; v < vectors; v++) {
        k_store(k, row, size_of((int64_t)v * lanes),
                k_binary(k, PF_OP_MUL, k_get(k, sums[v]), share));
    }
    cpu_store_run(k, d.stage, &d.point, term_load(g->terms, row, size_of_atom(feature)), feature,
                  size_of(0), feature->limit, lanes);
    Stage merge = {.loops = d.stage->loops, .value = d.stage->value, .origins = d.stage->origins};
    kernel_launch(k, "merge", &(Stage *){&merge}, 1);
}

void cpu_schedule_decoding(Codegen *g, Stage *stage) {
    stage = stage_copy(g, stage);
    Loops rows = stage->loops;
    rows.count -= 2;
    split_loops(g, stage, &rows);
    loops_push(&rows, stage->attention.query);
    stage->loops = rows;
    loops_push(&stage->loops, stage->attention.feature);
    Loops items = rows;
    const Loops sharers = take_sharers(stage, &items);
    CpuDecoding d = {.stage = stage, .rows = rows, .parts = part_count(g, stage, &items)};
    const int64_t record =
        stage->attention.feature->limit.constant + 2 * (int64_t)lane_count(g, stage);
    d.partial = buffer_new(g, BUFFER_TEMPORARY, stage_result_dtype(stage),
                           size_times(loops_total(&rows), d.parts * record));
    launch_parts(g, d, items, &sharers);
    launch_merge(g, d);
}
