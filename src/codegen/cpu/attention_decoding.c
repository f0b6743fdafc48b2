/* Attention for one query at a time, as when a language model generates a token.
 *
 * Vectors run along the rows of the keys and values, which are read where they lie. The softmax is
 * updated after each run of keys. */
#include "codegen/cpu/cpu.h"
#include "codegen/emit/visible_keys.h"

#include <math.h>

enum { LEAST_LANES = 4, MOST_VECTORS = 32 /* in a row */ };

typedef struct CpuDecoding {
    Kernel *k;
    const Stage *stage;
    Substitution point; /* the batch and the query */
    Lanes lanes;
    Buffer *query, *powers;
    Ref top, total, outputs[MOST_VECTORS];
} CpuDecoding;

/* The most that divide both kinds of row. */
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
           lanes >= LEAST_LANES && attention->depth->limit.constant <= longest &&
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
        const Ref query = k_load(k, d->query, size_of((int64_t)v * d->lanes.count), d->lanes.count);
        const Ref row = row_vector(d, OPERAND_KEY, key, v);
        sum = v ? k_fma(k, query, row, sum) : k_binary(k, PF_OP_MUL, query, row);
    }
    return sum;
}

/* Leaves the run's scores in `powers`, and returns the greatest score so far. */
static Ref score_run(const CpuDecoding *d, Size first) {
    Kernel *k = d->k;
    const Symbol *key = d->stage->attention.key;
    const int lanes = d->lanes.count;
    const Ref top = k_variable(k, k_splat(k, k_get(k, d->top), lanes));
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
    /* A NaN needs no care here, since its own power spoils the row as it should. */
    k_set(k, top, k_binary(k, PF_OP_MAX, scores, k_get(k, top)));
    k_end(k);
    return emit_fold_lanes(k, COMBINE_MAX, k_get(k, top));
}

static void scale_variable(Kernel *k, Ref variable, Ref factor) {
    k_set(k, variable, k_binary(k, PF_OP_MUL, k_get(k, variable), factor));
}

static void attend_to_run(const CpuDecoding *d, Size first, Size count) {
    Kernel *k = d->k;
    const int lanes = d->lanes.count, vectors = vectors_along(d, d->stage->attention.feature);
    const Ref top = score_run(d, first);
    const Ref shift = emit(k, softmax_shift(as_term(k, top, SCALAR)), SCALAR);
    const Ref rescale =
        emit_softmax_power(k, k_splat(k, k_binary(k, PF_OP_SUB, k_get(k, d->top), shift), lanes));
    k_set(k, d->top, top);
    scale_variable(k, d->total, rescale);
    const Size offset = size_times(k_loop(k, size_of(KEY_RUN / lanes), PF_UNROLL_NEVER), lanes);
    const Ref powers =
        emit_softmax_power(k, k_binary(k, PF_OP_SUB, k_load(k, d->powers, offset, lanes), shift));
    k_store(k, d->powers, offset, powers);
    k_set(k, d->total, k_binary(k, PF_OP_ADD, k_get(k, d->total), powers));
    k_end(k);

    /* Sums of their own let the next run start before this one has ended. */
    Ref sums[MOST_VECTORS];
    for (int v = 0; v < vectors; v++) {
        sums[v] = emit_accumulator(k, COMBINE_SUM, k_dtype(k, top), lanes);
    }
    const Size row = k_loop(k, count, PF_UNROLL_HOT);
    const Ref power = k_load(k, d->powers, row, 1);
    for (int v = 0; v < vectors; v++) {
        const Ref value = row_vector(d, OPERAND_VALUE, size_add(first, row), v);
        k_set(k, sums[v], k_fma(k, power, value, k_get(k, sums[v])));
    }
    k_end(k);
    for (int v = 0; v < vectors; v++) {
        k_set(k, d->outputs[v], k_fma(k, k_get(k, d->outputs[v]), rescale, k_get(k, sums[v])));
    }
}

static void write_row(const CpuDecoding *d) {
    Kernel *k = d->k;
    const Symbol *feature = d->stage->attention.feature;
    const Term *total = as_term(k, emit_fold_lanes(k, COMBINE_SUM, k_get(k, d->total)), SCALAR);
    const Ref share = emit(k, attention_share(d->stage, total), SCALAR);
    Buffer *row = k_array(k, PF_SPACE_PRIVATE, total->dtype, feature->limit.constant);
    for (int v = 0; v < vectors_along(d, feature); v++) {
        k_store(k, row, size_of((int64_t)v * d->lanes.count),
                k_binary(k, PF_OP_MUL, k_get(k, d->outputs[v]), share));
    }
    cpu_store_run(k, d->stage, &d->point, term_load(k->g->terms, row, size_of_atom(feature)),
                  feature, size_of(0), feature->limit, d->lanes.count);
}

void cpu_schedule_decoding(Codegen *g, Stage *stage) {
    const Attention *attention = &stage->attention;
    const DType dtype = stage_result_dtype(stage);
    Kernel *k = kernel_new(g, 1, true);
    CpuDecoding d = {k, stage, .lanes = k_new_lanes(k, lane_count(g, stage))};
    d.query = k_array(k, PF_SPACE_PRIVATE, dtype, attention->depth->limit.constant);
    d.powers = k_array(k, PF_SPACE_PRIVATE, dtype, KEY_RUN);
    Loops items = stage->loops;
    items.count--;
    const int64_t cost = size_guess(attention->key->limit) * attention->depth->limit.constant;
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &d.point);
    for (int v = 0; v < vectors_along(&d, attention->depth); v++) {
        k_store(k, d.query, size_of((int64_t)v * d.lanes.count),
                row_vector(&d, OPERAND_QUERY, size_of(0), v));
    }
    d.top = emit_accumulator(k, COMBINE_MAX, dtype, 1);
    d.total = emit_accumulator(k, COMBINE_SUM, dtype, d.lanes.count);
    for (int v = 0; v < vectors_along(&d, attention->feature); v++) {
        d.outputs[v] = emit_accumulator(k, COMBINE_SUM, dtype, d.lanes.count);
    }
    const QueryBlock query = {
        stage, &d.point, substitute_size(size_of_atom(attention->query), &d.point), size_of(1)};
    const KeySpan span = emit_key_span(k, &query);
    const Size runs = size_ceil_div(size_sub(span.end, span.first), size_of(KEY_RUN));
    const Size first = size_add(span.first, size_times(k_loop(k, runs, PF_UNROLL_NEVER), KEY_RUN));
    k_if_keys_seen(k, &query, first, size_of(KEY_RUN));
    attend_to_run(&d, first, size_min(size_of(KEY_RUN), size_sub(attention->key->limit, first)));
    k_end(k);
    k_end(k);
    write_row(&d);
    kernel_launch(k, "decoding", &stage, 1);
}
