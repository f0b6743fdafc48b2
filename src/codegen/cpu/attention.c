/* Attention on a CPU, with an online softmax over blocks of keys.
 *
 * Vectors run across a block of queries throughout. So keys and values are read as scalars, and
 * the softmax needs no sum across lanes. */
#include "codegen/cpu/attention_operands.h"
#include "codegen/emit/visible_keys.h"

#include <math.h>

enum { MAX_DEPTH = 512, KEY_BLOCK = 96 };

typedef struct CpuAttention {
    Kernel *k;
    const Stage *stage;
    Substitution point; /* the batch */
    int vectors, lanes; /* across the block of queries */
    ValuePanels values;
    const Symbol *column;     /* a query's place in the block */
    Size query, scored_query; /* in terms of `column`; the second may lie past the end */
    /* Each has a row of the block's width for each depth, key or feature, or one row only. */
    Buffer *queries, *scores, *outputs, *maxima, *totals, *rescale;
} CpuAttention;

bool cpu_fuses_attention(const Codegen *g, const Stage *stage) {
    const Attention *attention = &stage->attention;
    if (stage->kind == STAGE_ATTENTION_GRADIENT) {
        return cpu_fuses_attention_gradient(stage);
    }
    Size depth = attention->depth->limit;
    Size features = attention->feature->limit;
    return size_is_constant(depth) && size_is_constant(features) && depth.constant > 0 &&
           depth.constant <= MAX_DEPTH && features.constant <= MAX_DEPTH &&
           !size_is(attention->key->limit, 0) &&
           (!size_is_constant(attention->query->limit) || cpu_decodes(g, stage) ||
            2 * attention->query->limit.constant >= cpu_lanes(g, stage_result_dtype(stage)));
}

/* The tile whose number of rows wastes least when it covers `extent` rows. */
static TileShape tile_for(const Codegen *g, int vectors, int lanes, int64_t extent,
                          double *cycles) {
    TileShape best = {1, vectors, lanes};
    *cycles = INFINITY;
    for (TileShape tile = best;
         tile.rows <= tile_most_rows(g, vectors) && tile.rows <= 8 && tile.rows <= extent;
         tile.rows++) {
        double total = tile_cycles(tile) * (double)ceil_div(extent, tile.rows);
        if (total < *cycles) {
            *cycles = total;
            best = tile;
        }
    }
    return best;
}

static int choose_vectors(Codegen *g, const Attention *attention, int lanes) {
    Knob knob = knob_new(g, "vectors");
    for (int vectors = 1; vectors <= MAX_TILE_VECTORS; vectors++) {
        double cycles = 0;
        tile_for(g, vectors, lanes, attention->feature->limit.constant, &cycles);
        cycles *= (double)ceil_div(size_guess(attention->query->limit), (int64_t)vectors * lanes);
        knob_offer(&knob, cycles, (Option){{vectors}});
    }
    Option picked = knob_choose(&knob);
    return picked.n[0] ? picked.n[0] : 1;
}

static const Term *cell(const CpuAttention *a, Buffer *array, Size row, Size column) {
    return term_load(a->k->g->terms, array, size_add(size_mul(row, a->column->limit), column));
}

static void store(const CpuAttention *a, const Term *place, const Term *value, Lanes lanes) {
    emit_store(a->k, place, emit(a->k, value, lanes), lanes);
}

/* Opens a loop over the vectors of a row, and returns the column of each lane. */
static Size loop_over_columns(const CpuAttention *a, Lanes lanes) {
    return size_add(size_times(k_loop(a->k, size_of(a->vectors), PF_UNROLL_NEVER), a->lanes),
                    lane_index(lanes));
}

static void fill(const CpuAttention *a, Buffer *array, double value) {
    Lanes lanes = k_new_lanes(a->k, a->lanes);
    Size first = size_times(
        k_loop(a->k, size_div(array->plan.count, size_of(a->lanes)), PF_UNROLL_NEVER), a->lanes);
    const Term *place = cell(a, array, size_of(0), size_add(first, lane_index(lanes)));
    store(a, place, term_like(place, value), lanes);
    k_end(a->k);
}

static const Term *operand(const CpuAttention *a, int position) {
    return term_with(substitute(a->stage->operands[position], &a->point), a->stage->attention.query,
                     a->query);
}

/* Copies `from`, which is contiguous along `inner`, to `to`, which is contiguous along the block's
 * queries. With `outwards`, the two layouts are exchanged. */
static void transpose_block(const CpuAttention *a, const Term *from, const Term *to,
                            const Symbol *inner, bool outwards) {
    Kernel *k = a->k;
    int depth = k_depth(k);
    Size side = size_of(a->lanes > 1 && inner->limit.constant % a->lanes == 0 ? a->lanes : 1);
    const Symbol *axes[] = {a->column, inner};
    const Symbol *offsets[2];
    Substitution at = {0};
    for (int i = 0; i < 2; i++) {
        offsets[i] = symbol_below(k->g->sizes, "offset", side);
        Size first = size_mul(k_loop(k, size_div(axes[i]->limit, side), PF_UNROLL_NEVER), side);
        substitution_add(&at, axes[i], size_add(first, size_of_atom(offsets[i])));
    }
    cpu_transpose_square(k, substitute(from, &at), substitute(to, &at), offsets[outwards],
                         offsets[!outwards]);
    k_end_until(k, depth);
}

/* Each element of a block of keys or values is read many times over, as a scalar. So narrow floats
 * are widened first, and rows that lie far apart, in the same sets of the cache, are gathered.
 * Returns the term to read them by. */
static const Term *gather_block(const CpuAttention *a, int position, Size first_key, Size keys) {
    Kernel *k = a->k;
    const Attention *attention = &a->stage->attention;
    const Symbol *along = position == OPERAND_KEY ? attention->depth : attention->feature;
    const Term *load = operand(a, position);
    Size stride;
    const bool dense =
        size_stride(load->size, attention->key, &stride) && size_same(stride, along->limit);
    if (a->values.panel || load->kind != TERM_LOAD ||
        !(dtype_is_narrow(load->buffer->plan.dtype) ||
          (has_mask_summary(a->stage) && !dense && has_unit_stride(load->size, along)))) {
        return load;
    }
    const int64_t rows = a->scores->plan.count.constant / a->column->limit.constant;
    const Size row = size_sub(size_of_atom(attention->key), first_key);
    const Stage copy = {.value = load,
                        .target =
                            k_array(k, PF_SPACE_PRIVATE, load->dtype, rows * along->limit.constant),
                        .address = size_add(size_mul(row, along->limit), size_of_atom(along))};
    const Substitution at = {
        1, {attention->key}, {size_add(first_key, k_loop(k, keys, PF_UNROLL_NEVER))}};
    cpu_store_run(k, &copy, &at, NULL, along, size_of(0), along->limit, a->lanes);
    k_end(k);
    return stage_load(k->g, &copy);
}

static void score_block(const CpuAttention *a, TileShape shape, Size first_key, Size keys) {
    const Term *block = gather_block(a, OPERAND_KEY, first_key, keys);
    Kernel *k = a->k;
    const Attention *attention = &a->stage->attention;
    Size row = size_times(k_loop(k, size_ceil_div(keys, size_of(shape.rows)), PF_UNROLL_NEVER),
                          shape.rows);
    Tile tile = tile_begin(k, shape, a->scores->plan.dtype);
    Size d = k_loop(k, attention->depth->limit, PF_UNROLL_HOT);
    const Term *key = term_with(block, attention->depth, d);
    const Term *scalars[MAX_TILE_ROWS];
    const Term *whole = a->stage->operands[OPERAND_KEY];
    bool divides = size_is(size_mod(attention->key->limit, size_of(shape.rows)), 0);
    bool gathered = block->kind == TERM_LOAD && block->buffer->space == PF_SPACE_PRIVATE;
    bool overruns = !divides && !gathered && tile_can_overrun(whole, attention->key);
    if (overruns) {
        tile_allow_overrun(k->g, whole, attention->key, shape.rows);
    }
    for (int r = 0; r < shape.rows; r++) {
        Size position = size_plus(size_add(first_key, row), r);
        Size last = size_plus(gathered ? size_add(first_key, keys) : attention->key->limit, -1);
        scalars[r] =
            term_with(key, attention->key,
                      (divides && !gathered) || overruns ? position : size_min(position, last));
    }
    tile_step(k, &tile, scalars, cell(a, a->queries, d, size_of_atom(a->column)), a->column);
    k_end(k);
    tile_store(k, &tile, a->scores, size_mul(row, a->column->limit));
    k_end(k);
}

static const Term *held(const CpuAttention *a, const Term *term, Lanes lanes) {
    return as_term(a->k, k_splat(a->k, emit(a->k, term, lanes), lanes.count), lanes);
}

/* Replaces the block's scores by exp(score - the greatest score so far). The maximum may ignore a
 * NaN score, since its own exponential makes the row NaN, as it should. */
static void apply_softmax(const CpuAttention *a, Size first_key, Size keys) {
    Kernel *k = a->k;
    Lanes lanes = k_new_lanes(k, a->lanes);
    Size column = loop_over_columns(a, lanes);
    const Term *maximum = cell(a, a->maxima, size_of(0), column);
    const Term *old_top = held(a, maximum, lanes);
    Ref top = k_variable(k, emit(k, old_top, lanes));
    Size row = k_loop(k, keys, PF_UNROLL_NEVER);
    const Term *place = cell(a, a->scores, row, column);
    Substitution at = a->point;
    substitution_add(&at, a->stage->attention.query,
                     size_replace(a->scored_query, a->column, column));
    substitution_add(&at, a->stage->attention.key, size_add(first_key, row));
    const Term *score = substitute(a->stage->operands[OPERAND_SCORE], &at);
    Ref value = emit(k, term_replace(score, term_result(k->g->terms, place->dtype), place), lanes);
    emit_store(k, place, value, lanes);
    k_set(k, top, k_binary(k, PF_OP_MAX, value, k_get(k, top)));
    k_end(k);

    const Term *new_top = as_term(k, k_get(k, top), lanes);
    const Term *shift = held(a, softmax_shift(new_top), lanes);
    Ref sum = emit_accumulator(k, COMBINE_SUM, place->dtype, lanes.count);
    place = cell(a, a->scores, k_loop(k, keys, PF_UNROLL_NEVER), column);
    const Term *power = as_term(
        k, emit_softmax_power(k, emit(k, term_binary(PF_OP_SUB, place, shift), lanes)), lanes);
    store(a, place, power, lanes);
    emit_accumulate(k, COMBINE_SUM, sum, power, lanes);
    k_end(k);

    const Term *rescale =
        held(a, term_unary(PF_OP_EXP, term_binary(PF_OP_SUB, old_top, shift)), lanes);
    const Term *total = cell(a, a->totals, size_of(0), column);
    store(a, total, term_fma(total, rescale, as_term(k, k_get(k, sum), lanes)), lanes);
    store(a, cell(a, a->rescale, size_of(0), column), rescale, lanes);
    store(a, maximum, new_top, lanes);
    k_end(k);
}

static void weigh_values(const CpuAttention *a, TileShape shape, Size first_key, Size keys) {
    Kernel *k = a->k;
    int depth = k_depth(k);
    const Attention *attention = &a->stage->attention;
    const Term *block = gather_block(a, OPERAND_VALUE, first_key, keys);
    Size features = attention->feature->limit;
    Size panel = k_loop(k, size_ceil_div(features, size_of(shape.rows)), PF_UNROLL_NEVER);
    Size own = size_times(panel, shape.rows);
    Size first = a->values.panel ? own
                                 : k_narrow(k, size_min(own, size_plus(features, -shape.rows)),
                                            size_plus(features, 1 - shape.rows));
    Tile tile = tile_begin(k, shape, a->outputs->plan.dtype);
    Size row = k_loop(k, keys, PF_UNROLL_HOT);
    const Term *value = term_with(block, attention->key, size_add(first_key, row));
    const Term *scalars[MAX_TILE_ROWS];
    for (int r = 0; r < shape.rows; r++) {
        scalars[r] = a->values.panel ? term_with(term_with(value, a->values.panel, panel),
                                                 a->values.within, size_of(r))
                                     : term_with(value, attention->feature, size_plus(first, r));
    }
    tile_step(k, &tile, scalars, cell(a, a->scores, row, size_of_atom(a->column)), a->column);
    k_end(k);

    /* The last tile has spare rows: its first if it has moved back, and else its last. */
    const int64_t spare = ceil_div(features.constant, shape.rows) * shape.rows - features.constant;
    for (int done = 0; done < shape.rows; done++) {
        const int r = a->values.panel ? done : shape.rows - 1 - done;
        if (done == shape.rows - spare) {
            k_if(k, size_le(size_plus(own, shape.rows), features));
        }
        for (int v = 0; v < shape.vectors; v++) {
            const Size column = size_plus(lane_index(tile.lanes), (int64_t)v * a->lanes);
            const Term *output = cell(a, a->outputs, size_plus(first, r), column);
            store(a, output,
                  term_fma(output, cell(a, a->rescale, size_of(0), column),
                           as_term(k, k_get(k, tile.sums[r][v]), tile.lanes)),
                  tile.lanes);
        }
    }
    k_end_until(k, depth);
}

static void write_outputs(const CpuAttention *a, Size own, Size first) {
    Kernel *k = a->k;
    const Attention *attention = &a->stage->attention;
    Size feature = size_of_atom(attention->feature);
    Size features = attention->feature->limit;
    Buffer *by_query =
        k_array(k, PF_SPACE_PRIVATE, a->outputs->plan.dtype, a->outputs->plan.count.constant);
    const Term *output = term_load(k->g->terms, by_query,
                                   size_add(size_mul(size_of_atom(a->column), features), feature));
    transpose_block(a, cell(a, a->outputs, feature, size_of_atom(a->column)), output,
                    attention->feature, true);

    Size queries = attention->query->limit;
    Size query =
        k_narrow(k,
                 size_add(own, k_loop(k, size_min(a->column->limit, size_sub(queries, own)),
                                      PF_UNROLL_NEVER)),
                 queries);
    Size column = size_sub(query, first);
    const Term *total = cell(a, a->totals, size_of(0), column);
    const Term *share = held(a, attention_share(a->stage, total), SCALAR);
    Substitution at = a->point;
    substitution_add(&at, attention->query, query);
    cpu_store_run(k, a->stage, &at,
                  term_binary(PF_OP_MUL, term_with(output, a->column, column), share),
                  attention->feature, size_of(0), features, a->lanes);
    if (attention->keeps_log_totals) {
        substitution_add(&at, attention->feature, features);
        emit_stage_store(k, a->stage, &at,
                         attention_log_total(cell(a, a->maxima, size_of(0), column), total),
                         SCALAR);
    }
    k_end(k);
}

static void make_arrays(CpuAttention *a, int64_t key_block) {
    const Attention *attention = &a->stage->attention;
    Buffer **arrays[] = {&a->queries, &a->scores, &a->outputs, &a->maxima, &a->totals, &a->rescale};
    const int64_t rows[] = {
        attention->depth->limit.constant, key_block, attention->feature->limit.constant, 1, 1, 1};
    for (int i = 0; i < COUNT_OF(arrays); i++) {
        *arrays[i] = k_array(a->k, PF_SPACE_PRIVATE, stage_result_dtype(a->stage),
                             rows[i] * a->column->limit.constant);
    }
}

void cpu_schedule_attention(Codegen *g, Stage *stage) {
    stage = stage_copy(g, stage);
    const Attention *attention = &stage->attention;
    CpuAttention a = {.stage = stage, .lanes = cpu_lanes(g, stage_result_dtype(stage))};
    a.vectors = choose_vectors(g, attention, a.lanes);
    Size width = size_of((int64_t)a.vectors * a.lanes);
    a.column = symbol_below(g->sizes, "column", width);
    Size queries = attention->query->limit;
    Size keys = attention->key->limit;
    double cycles = 0;
    TileShape score_tile = tile_for(g, a.vectors, a.lanes, size_guess(keys), &cycles);
    TileShape value_tile =
        tile_for(g, a.vectors, a.lanes, attention->feature->limit.constant, &cycles);
    int most_keys = knob_number(g, "keys", KEY_BLOCK, KEY_BLOCK / 4,
                                size_range(keys).max > KEY_BLOCK ? 4 * KEY_BLOCK : KEY_BLOCK);
    int64_t key_block = (int64_t)(most_keys / score_tile.rows) * score_tile.rows;
    a.values = pack_keys_and_values(g, stage, width.constant, value_tile.rows);
    bool score_overruns = arrange_masks(g, stage, (int)width.constant);
    Kernel *k = a.k = kernel_new(g, 1, true);
    make_arrays(&a, key_block);

    Loops items = stage->loops;
    items.count -= 2;
    Size block = loops_add(g, &items, size_ceil_div(queries, width));
    loops_unflatten(
        &items,
        k_items(k, loops_total(&items), 8 * size_guess(keys) * attention->depth->limit.constant),
        &a.point);
    /* The last block overlaps the one before if it can, and else repeats its last query. */
    Size own = size_mul(substitute_size(block, &a.point), width);
    Size spare = size_sub(queries, width);
    Size first = size_known_le(width, queries)
                     ? k_narrow(k, size_min(own, spare), size_plus(spare, 1))
                     : own;
    a.query = size_min(size_add(first, size_of_atom(a.column)), size_plus(queries, -1));
    a.scored_query = score_overruns ? size_add(first, size_of_atom(a.column)) : a.query;
    transpose_block(&a, operand(&a, OPERAND_QUERY),
                    cell(&a, a.queries, size_of_atom(attention->depth), size_of_atom(a.column)),
                    attention->depth, false);
    fill(&a, a.outputs, 0);
    fill(&a, a.totals, 0);
    fill(&a, a.maxima, -INFINITY);

    const QueryBlock own_queries = {stage, &a.point, first,
                                    size_min(width, size_sub(queries, first))};
    const KeySpan span = emit_key_span(k, &own_queries);
    Size start = size_times(size_div(span.first, size_of(score_tile.rows)), score_tile.rows);
    Size blocks = size_ceil_div(size_sub(span.end, start), size_of(key_block));
    Size first_key = size_add(start, size_times(k_loop(k, blocks, PF_UNROLL_NEVER), key_block));
    Size count = size_min(size_of(key_block), size_sub(span.end, first_key));
    k_if_keys_seen(k, &own_queries, first_key, count);
    score_block(&a, score_tile, first_key, count);
    apply_softmax(&a, first_key, count);
    weigh_values(&a, value_tile, first_key, count);
    k_end(k);
    k_end(k);
    write_outputs(&a, own, first);
    kernel_launch(k, "attention", &stage, 1);
}
