/* Attention as one stage, or as its parts where the family has no schedule for it. */
#include "codegen/lower/contract.h"
#include "codegen/stages/schedules.h"
#include "ops/geometry.h"

#include <math.h>

/* Rows `row` and `column` of a query, key or value, for the batch that `index` starts with. */
static const Term *attention_element(Lowering *l, const char *name, const View *result, Size row,
                                     Size column) {
    View view = in_memory(l, view_of_arg(l, name));
    Shape index = result->index;
    index.dims[index.rank - 2] = row;
    index.dims[index.rank - 1] = column;
    if (get_bool(l->node, "enable_gqa") && view.shape.rank >= 3) {
        Size sharing =
            size_div(result->shape.dims[index.rank - 3], view.shape.dims[view.shape.rank - 3]);
        index.dims[index.rank - 3] = size_div(index.dims[index.rank - 3], sharing);
    }
    return view_broadcast(&view, &index);
}

static const Term *attention_score(Lowering *l, const Stage *stage, const View *result) {
    const Node *node = l->node;
    const Term *score = term_result(l->g->terms, stage_result_dtype(stage));
    Size depth = stage->attention.depth->limit;
    const Term *scale =
        has_arg(node, "scale") ? operand_at(l, get_arg(node, "scale"), &result->index, score->dtype)
        : size_is_constant(depth)
            ? term_like(score, 1 / sqrt(depth.constant ? (double)depth.constant : 1))
            : term_binary(
                  PF_OP_DIV, term_like(score, 1),
                  term_unary(PF_OP_SQRT, term_cast(term_size(score->pool, depth), score->dtype)));
    score = term_binary(PF_OP_MUL, score, scale);
    const Term *never = term_like(score, -INFINITY);
    Size query = size_of_atom(stage->attention.query);
    Size key = size_of_atom(stage->attention.key);
    if (has_arg(node, "attn_mask")) {
        Shape index = result->index;
        index.dims[index.rank - 2] = query;
        index.dims[index.rank - 1] = key;
        const Term *mask = view_broadcast(view_of_arg(l, "attn_mask"), &index);
        mask = mask->dtype == PF_BOOL ? term_select(mask, term_like(score, 0), never)
                                      : term_cast(mask, score->dtype);
        score = term_binary(PF_OP_ADD, score, mask);
    }
    if (stage->attention.causal) {
        score = term_select(
            term_binary(PF_OP_LE, term_size(score->pool, key), term_size(score->pool, query)),
            score, never);
    }
    return score;
}

/* A view whose dimensions are these loops, whatever their extents. */
static View view_over(DType dtype, const Loops *loops) {
    View view = {.dtype = dtype};
    EACH(loop, *loops) {
        shape_push(&view.shape, (*loop)->limit);
        shape_push(&view.index, size_of_atom(*loop));
    }
    return view;
}

/* The same stage as products, reductions and maps, which any family can schedule. */
static void add_attention_in_parts(Lowering *l, const Stage *stage) {
    const Term *const *operands = stage->operands;
    const Term *dot = term_result(l->g->terms, stage_result_dtype(stage));
    Loops rows = stage->loops;
    rows.count--;
    Loops pairs = rows;
    loops_push(&pairs, stage->attention.key);
    Loops keys = {1, {stage->attention.key}};
    View each_row = view_over(dot->dtype, &rows);
    View each_pair = view_over(dot->dtype, &pairs);
    View dots = contracted(l, &each_pair, &pairs, &(Loops){1, {stage->attention.depth}},
                           operands[OPERAND_QUERY], operands[OPERAND_KEY]);
    View scores = computed(l, &each_pair, term_replace(operands[OPERAND_SCORE], dot, dots.term));
    const Term *top = reduced(l, &each_row, COMBINE_MAX, &keys, scores.term).term;
    View powers =
        computed(l, &each_pair,
                 term_unary(PF_OP_EXP, term_binary(PF_OP_SUB, scores.term, softmax_shift(top))));
    powers = in_memory(l, &powers);
    const Term *total = reduced(l, &each_row, COMBINE_SUM, &keys, powers.term).term;
    View each_output = view_over(dot->dtype, &stage->loops);
    View sums =
        contracted(l, &each_output, &stage->loops, &keys, powers.term, operands[OPERAND_VALUE]);
    add_store(l,
              (Stage){.kind = STAGE_MAP,
                      .loops = stage->loops,
                      .value = term_binary(PF_OP_DIV, sums.term, softmax_divisor(total))},
              stage_load(l->g, stage));
}

View attended(Lowering *l, const Node *node) {
    Codegen *g = l->g;
    ENSURE(attention_is_plain(node));
    View result = result_view(l, 0);
    int rank = result.shape.rank;
    const Shape *keys = &get_tensor(node, "key")->shape;
    Attention attention = {.query = symbol_below(g->sizes, "query", result.shape.dims[rank - 2]),
                           .feature =
                               symbol_below(g->sizes, "feature", result.shape.dims[rank - 1]),
                           .key = symbol_below(g->sizes, "key", keys->dims[keys->rank - 2]),
                           .depth = symbol_below(g->sizes, "depth", keys->dims[keys->rank - 1]),
                           .causal = get_bool(node, "is_causal")};
    Size query = size_of_atom(attention.query);
    Size feature = size_of_atom(attention.feature);
    Size key = size_of_atom(attention.key);
    Size depth = size_of_atom(attention.depth);
    Stage stage = {.kind = STAGE_ATTENTION,
                   .loops = view_loops(&result, (1U << (rank - 2)) - 1),
                   .inner = {2, {attention.key, attention.depth}},
                   .attention = attention,
                   .operands = {attention_element(l, "query", &result, query, depth),
                                attention_element(l, "key", &result, key, depth),
                                attention_element(l, "value", &result, key, feature)},
                   .value = term_result(g->terms, dtype_compute(result.dtype))};
    stage.operands[OPERAND_SCORE] = attention_score(l, &stage, &result);
    loops_push(&stage.loops, attention.query);

    /* Laid out as the query is, so that putting the heads side by side again moves nothing. */
    Loops layout = stage.loops;
    loops_sort_like(&layout, stage.operands[OPERAND_QUERY]);
    loops_push(&layout, attention.feature);
    loops_push(&stage.loops, attention.feature);
    give_storage(l, &result, &layout);
    stage.target = result.term->buffer;
    stage.address = result.term->size;
    if (g->schedules->fuses_attention(g, &stage)) {
        add_stage(l, &stage);
    } else {
        add_attention_in_parts(l, &stage);
    }
    Substitution outside = {0};
    substitution_add(&outside, attention.query, result.index.dims[rank - 2]);
    substitution_add(&outside, attention.feature, result.index.dims[rank - 1]);
    result.term = substitute(result.term, &outside);
    return result;
}
