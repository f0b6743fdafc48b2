/* Attention and its gradients as single stages, or in parts where the family has no schedule for
 * them. */
#include "codegen/lower/contract.h"
#include "codegen/stages/schedules.h"
#include "ops/geometry.h"

#include <math.h>

/* `batch` is a view of the output, or of another tensor with the same leading dimensions. */
static Shape index_in(const View *batch, const Symbol *row, const Symbol *column) {
    Shape index = batch->index;
    index.dims[index.rank - 2] = size_of_atom(row);
    index.dims[index.rank - 1] = size_of_atom(column);
    return index;
}

static const Term *attention_element(Lowering *l, const char *name, const View *batch,
                                     const Symbol *row, const Symbol *column) {
    View view = in_memory(l, view_of_arg(l, name));
    Shape index = index_in(batch, row, column);
    if (attention_groups_heads(l->node) && view.shape.rank >= 3) {
        Size sharing =
            size_div(batch->shape.dims[index.rank - 3], view.shape.dims[view.shape.rank - 3]);
        index.dims[index.rank - 3] = size_div(index.dims[index.rank - 3], sharing);
    }
    return view_broadcast(&view, &index);
}

static const Term *attention_scale(Lowering *l, const Stage *stage) {
    const Term *dot = term_result(l->g->terms, stage_result_dtype(stage));
    const Size depth = stage->attention.depth->limit;
    if (has_arg(l->node, "scale")) {
        return operand_at(l, get_arg(l->node, "scale"), &(Shape){0}, dot->dtype);
    }
    if (size_is_constant(depth)) {
        return term_like(dot, 1 / sqrt(depth.constant ? (double)depth.constant : 1));
    }
    return term_binary(PF_OP_DIV, term_like(dot, 1),
                       term_unary(PF_OP_SQRT, term_cast(term_size(dot->pool, depth), dot->dtype)));
}

static const Term *attention_score(Lowering *l, const Stage *stage, const View *batch) {
    const Attention *attention = &stage->attention;
    const Term *score = term_binary(PF_OP_MUL, term_result(l->g->terms, stage_result_dtype(stage)),
                                    attention_scale(l, stage));
    const Term *never = term_like(score, -INFINITY);
    if (has_arg(l->node, "attn_mask")) {
        const Shape index = index_in(batch, attention->query, attention->key);
        const Term *mask = view_broadcast(view_of_arg(l, "attn_mask"), &index);
        mask = mask->dtype == PF_BOOL ? term_select(mask, term_like(score, 0), never)
                                      : term_cast(mask, score->dtype);
        score = term_binary(PF_OP_ADD, score, mask);
    }
    if (attention->causal) {
        const Term *key = term_size(score->pool, size_of_atom(attention->key));
        const Term *query = term_size(score->pool, size_of_atom(attention->query));
        score = term_select(term_binary(PF_OP_LE, key, query), score, never);
    }
    return score;
}

/* What attention and its gradients have in common. Its loops are the batch's alone, so far. */
static Stage scoring_stage(Lowering *l, StageKind kind, const View *output) {
    Codegen *g = l->g;
    const int rank = output->shape.rank;
    const Shape *keys = &get_tensor(l->node, "key")->shape;
    const Attention a = {.query = symbol_below(g->sizes, "query", output->shape.dims[rank - 2]),
                         .feature = symbol_below(g->sizes, "feature", output->shape.dims[rank - 1]),
                         .key = symbol_below(g->sizes, "key", keys->dims[keys->rank - 2]),
                         .depth = symbol_below(g->sizes, "depth", keys->dims[keys->rank - 1]),
                         .causal = get_bool(l->node, "is_causal")};
    Stage stage = {.kind = kind,
                   .loops = view_loops(output, (1U << (rank - 2)) - 1),
                   .attention = a,
                   .value = term_result(g->terms, dtype_compute(output->dtype))};
    stage.operands[OPERAND_QUERY] = attention_element(l, "query", output, a.query, a.depth);
    stage.operands[OPERAND_KEY] = attention_element(l, "key", output, a.key, a.depth);
    stage.operands[OPERAND_VALUE] = attention_element(l, "value", output, a.key, a.feature);
    stage.operands[OPERAND_SCORE] = attention_score(l, &stage, output);
    return stage;
}

static Loops loops_and(Loops loops, const Symbol *last) {
    loops_push(&loops, last);
    return loops;
}

/* The sum of a times b over `step`, for each point of `loops`. */
static View dot_products(Lowering *l, const Loops *loops, const Symbol *step, const Term *a,
                         const Term *b) {
    const View each = view_over(a->dtype, loops);
    return contracted(l, &each, loops, &(Loops){1, {step}}, a, b);
}

/* Stores the scores. `pairs` are the loops over the batch, the queries and the keys. */
static View stored_scores(Lowering *l, const Stage *stage, const Loops *pairs) {
    const Term *const *operands = stage->operands;
    const View dots = dot_products(l, pairs, stage->attention.depth, operands[OPERAND_QUERY],
                                   operands[OPERAND_KEY]);
    return computed(
        l, &dots,
        term_replace(operands[OPERAND_SCORE], term_result(l->g->terms, dots.dtype), dots.term));
}

static View stored_like(Lowering *l, const View *like, const Term *term) {
    const View view = computed(l, like, term);
    return in_memory(l, &view);
}

/* The same stage as products, reductions and maps, which any family can schedule. */
static void add_attention_in_parts(Lowering *l, const Stage *stage) {
    const Attention *attention = &stage->attention;
    Loops rows = stage->loops;
    rows.count--;
    const Loops pairs = loops_and(rows, attention->key), keys = {1, {attention->key}};
    const View scores = stored_scores(l, stage, &pairs);
    const View each_row = view_over(scores.dtype, &rows);
    const Term *top = reduced(l, &each_row, COMBINE_MAX, &keys, scores.term).term;
    const View powers = stored_like(
        l, &scores, term_unary(PF_OP_EXP, term_binary(PF_OP_SUB, scores.term, softmax_shift(top))));
    const Term *total = reduced(l, &each_row, COMBINE_SUM, &keys, powers.term).term;
    const View sums =
        dot_products(l, &stage->loops, attention->key, powers.term, stage->operands[OPERAND_VALUE]);
    const Term *place = stage_load(l->g, stage);
    add_store(l,
              (Stage){.kind = STAGE_MAP,
                      .loops = stage->loops,
                      .value = term_binary(PF_OP_DIV, sums.term, softmax_divisor(total))},
              place);
    if (attention->keeps_log_totals) {
        add_store(
            l, (Stage){.kind = STAGE_MAP, .loops = rows, .value = attention_log_total(top, total)},
            term_with(place, attention->feature, attention->feature->limit));
    }
}

/* Ends the stage's loops with these two, and gives it a target with room for `spare` more columns.
 * That is laid out as `like` is, so that putting the heads side by side again moves nothing. */
static void give_rows(Lowering *l, Stage *stage, const Symbol *row, const Symbol *column, int spare,
                      DType dtype, const Term *like) {
    loops_push(&stage->loops, row);
    Loops layout = stage->loops;
    loops_sort_like(&layout, like);
    loops_push(&stage->loops, column);
    const Size length = size_plus(column->limit, spare);
    stage->target =
        buffer_new(l->g, BUFFER_TEMPORARY, dtype, size_mul(loops_total(&layout), length));
    stage->address = size_add(size_mul(loops_flatten(&layout), length), size_of_atom(column));
}

/* What the stage stored for this row and column, and the same batch. */
static const Term *stored_at(Lowering *l, const Stage *stage, Size row, Size column) {
    const Symbol *const *last = &stage->loops.items[stage->loops.count - 2];
    return substitute(stage_load(l->g, stage),
                      &(Substitution){2, {last[0], last[1]}, {row, column}});
}

void lower_attention(Lowering *l, const Node *node) {
    enum { SPARE_COLUMNS = 8 }; /* one would do, but rows should start where a vector does */
    ENSURE(attention_is_plain(node));
    View result = result_view(l, 0);
    const int rank = result.shape.rank;
    Stage stage = scoring_stage(l, STAGE_ATTENTION, &result);
    Attention *attention = &stage.attention;
    const bool keeps = node->results.count > 1 && node->results.items[1]->uses;
    const DType wide = stage.value->dtype;
    attention->keeps_log_totals = keeps;
    attention->narrow = keeps ? result.dtype : NO_DTYPE;
    stage.inner = (Loops){2, {attention->key, attention->depth}};
    give_rows(l, &stage, attention->query, attention->feature, keeps ? SPARE_COLUMNS : 0,
              keeps ? wide : result.dtype, stage.operands[OPERAND_QUERY]);
    if (!size_is(attention->feature->limit, 0) && l->g->schedules->fuses_attention(l->g, &stage)) {
        add_stage(l, &stage);
    } else {
        add_attention_in_parts(l, &stage);
    }
    const Size query = result.index.dims[rank - 2];
    result.term = stored_at(l, &stage, query, result.index.dims[rank - 1]);
    if (keeps) {
        View totals = {wide, result.shape, result.index,
                       stored_at(l, &stage, query, attention->feature->limit)};
        totals.shape.rank = totals.index.rank = rank - 1;
        set_result(l, 1, &totals);
        result = writable_copy(l, &result); /* without the gaps, and in its own dtype */
    }
    set_result(l, 0, &result);
}

/* What the gradients are products of, where they are not single stages. */
typedef struct StoredSoftmax {
    const Term *weights, *score_gradients;
} StoredSoftmax;

static StoredSoftmax stored_softmax(Lowering *l, const Stage *scoring) {
    const Attention *attention = &scoring->attention;
    const Term *const *operands = scoring->operands;
    const Loops pairs = loops_and(loops_and(scoring->loops, attention->query), attention->key);
    const View scores = stored_scores(l, scoring, &pairs);
    const Term *exponent = term_binary(PF_OP_SUB, scores.term, operands[OPERAND_LOG_TOTAL]);
    const Term *weights = stored_like(l, &scores, term_unary(PF_OP_EXP, exponent)).term;
    const View dots = dot_products(l, &pairs, attention->feature, operands[OPERAND_INCOMING],
                                   operands[OPERAND_VALUE]);
    const Term *centred = term_binary(PF_OP_SUB, dots.term, operands[OPERAND_MEAN_GRADIENT]);
    return (StoredSoftmax){weights,
                           stored_like(l, &scores, term_binary(PF_OP_MUL, weights, centred)).term};
}

static void add_gradient_in_parts(Lowering *l, const Stage *stage, StoredSoftmax softmax) {
    static const int partners[] = {[OPERAND_QUERY] = OPERAND_KEY,
                                   [OPERAND_KEY] = OPERAND_QUERY,
                                   [OPERAND_VALUE] = OPERAND_INCOMING};
    const int of = stage->attention.gradient_of;
    const View sums = dot_products(l, &stage->loops, stage->inner.items[0],
                                   of == OPERAND_VALUE ? softmax.weights : softmax.score_gradients,
                                   stage->operands[partners[of]]);
    const Term *value = term_replace(stage->value, term_result(l->g->terms, sums.dtype), sums.term);
    add_store(l, (Stage){.kind = STAGE_MAP, .loops = stage->loops, .value = value},
              stage_load(l->g, stage));
}

static bool shares_heads(const Lowering *l, int position) {
    return position != OPERAND_QUERY && attention_groups_heads(l->node);
}

/* A key or value that heads share gets a gradient from each of them, in full precision. */
static Stage gradient_stage(Lowering *l, Stage stage, int of, DType dtype) {
    const Attention a = stage.attention;
    const Term *sum = stage.value;
    stage.attention.gradient_of = of;
    stage.attention.narrow = dtype;
    stage.inner = (Loops){
        2, {of == OPERAND_QUERY ? a.key : a.query, of == OPERAND_VALUE ? a.depth : a.feature}};
    stage.value =
        of == OPERAND_VALUE ? sum : term_binary(PF_OP_MUL, sum, attention_scale(l, &stage));
    give_rows(l, &stage, of == OPERAND_QUERY ? a.query : a.key,
              of == OPERAND_VALUE ? a.feature : a.depth, 0,
              shares_heads(l, of) ? sum->dtype : dtype, stage.operands[of]);
    return stage;
}

static void set_gradient(Lowering *l, const Stage *stage, const View *batch) {
    const int of = stage->attention.gradient_of;
    View result = result_view(l, of);
    View stored = *batch;
    stored.term = stored_at(l, stage, result.index.dims[2], result.index.dims[3]);
    Shape index = result.index;
    Loops sharers = {0};
    if (shares_heads(l, of)) {
        const Size sharing = size_div(batch->shape.dims[1], result.shape.dims[1]);
        index.dims[1] =
            size_add(size_mul(index.dims[1], sharing), loops_add(l->g, &sharers, sharing));
    }
    result = reduced(l, &result, COMBINE_SUM, &sharers, view_at(&stored, &index));
    set_result(l, of, &result);
}

void lower_attention_gradients(Lowering *l, const Node *node) {
    const Value *incoming = get_self(node);
    const View batch = view_new(l->g, incoming->dtype, &incoming->shape);
    Stage scoring = scoring_stage(l, STAGE_ATTENTION_GRADIENT, &batch);
    const Attention *attention = &scoring.attention;
    const Term **operands = scoring.operands;
    Shape index = index_in(&batch, attention->query, attention->feature);
    const View gradient = in_memory(l, view_of(l, incoming));
    operands[OPERAND_INCOMING] = view_at(&gradient, &index);
    const Loops rows = loops_and(scoring.loops, attention->query);
    const View each_row = view_over(scoring.value->dtype, &rows);
    const Term *product =
        term_binary(PF_OP_MUL, operands[OPERAND_INCOMING], view_at(view_of_arg(l, "out"), &index));
    operands[OPERAND_MEAN_GRADIENT] =
        reduced(l, &each_row, COMBINE_SUM, &(Loops){1, {attention->feature}}, product).term;
    index.rank--;
    operands[OPERAND_LOG_TOTAL] = view_at(view_of_arg(l, "logsumexp"), &index);

    Stage stages[OPERAND_VALUE + 1];
    bool fuses = true;
    for (int of = OPERAND_QUERY; of <= OPERAND_VALUE; of++) {
        stages[of] = gradient_stage(l, scoring, of, batch.dtype);
        fuses &= l->g->schedules->fuses_attention(l->g, &stages[of]);
    }
    const StoredSoftmax softmax = fuses ? (StoredSoftmax){0} : stored_softmax(l, &scoring);
    /* The three stay neighbours, so that a schedule can give them one kernel. */
    for (int of = OPERAND_QUERY; of <= OPERAND_VALUE; of++) {
        if (fuses) {
            add_stage(l, &stages[of]);
        } else {
            add_gradient_in_parts(l, &stages[of], softmax);
        }
    }
    for (int of = OPERAND_QUERY; of <= OPERAND_VALUE; of++) {
        set_gradient(l, &stages[of], &batch);
    }
}
