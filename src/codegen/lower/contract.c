/* Matrix products, convolutions and attention: all are sums of products over some loops. */
#include "codegen/lower/lowering.h"
#include "codegen/schedules.h"
#include "ir/ops/geometry.h"

#include <math.h>

/* The result has the variables of `view`, and is laid out in the order of `loops`. */
static View contracted(Lowering *l, const View *view, const Loops *loops, const Loops *inner,
                       const Term *a, const Term *b) {
    if (!inner->count || size_is(loops_total(inner), 0)) {
        return reduced(l, view, COMBINE_SUM, inner, term_combine(COMBINE_PRODUCT, a, b));
    }
    View result = *view;
    give_storage(l, &result, loops);
    add_store(l,
              (Stage){.kind = STAGE_CONTRACT,
                      .loops = *loops,
                      .inner = *inner,
                      .operands = {a, b},
                      .value = term_result(a->pool, a->dtype)},
              result.term);
    return result;
}

static View batched_product(Lowering *l) {
    View a = in_memory(l, view_of_arg(l, "self"));
    View b = in_memory(l, view_of_arg(l, "mat2"));
    View result = result_view(l, 0);
    const Size *at = result.index.dims;
    Loops inner = {0};
    Size k = loops_add(l->g, &inner, a.shape.dims[2]);
    Loops loops = view_loops(&result, ALL_DIMS);
    return contracted(l, &result, &loops, &inner, view_at(&a, &(Shape){3, {at[0], at[1], k}}),
                      view_at(&b, &(Shape){3, {at[0], k, at[2]}}));
}

static Loops channels_last(const View *view) {
    Loops loops = view_loops(view, ~2U);
    Loops channel = view_loops(view, 2U);
    EACH(loop, channel) {
        loops_push(&loops, *loop);
    }
    return loops;
}

/* The input as a plain convolution slides over it: padded, and if transposed, spread out. */
static View framed_input(Lowering *l, const ConvolutionGeometry *geometry, const Shape *kernel,
                         const Shape *output) {
    const View *input = view_of_arg(l, "input");
    Shape shape = input->shape;
    for (int i = 0; i < geometry->spatial_rank; i++) {
        Size reach = size_times(size_plus(kernel->dims[2 + i], -1), geometry->dilation[i]);
        shape.dims[2 + i] = geometry->transposed
                                ? size_add(output->dims[2 + i], reach)
                                : size_plus(shape.dims[2 + i], 2 * geometry->padding[i]);
    }
    View frame = view_new(l->g, input->dtype, &shape);
    Shape source = frame.index;
    Size inside = size_of(1);
    for (int i = 0; i < geometry->spatial_rank; i++) {
        Size *at = &source.dims[2 + i];
        *at = size_plus(*at, -geometry->padding[i]);
        if (geometry->transposed) {
            Size reach = size_times(size_plus(kernel->dims[2 + i], -1), geometry->dilation[i]);
            Size stride = size_of(geometry->stride[i]);
            Size spread = size_sub(size_plus(*at, 2 * geometry->padding[i]), reach);
            inside = size_and(inside, size_eq(size_mod(spread, stride), size_of(0)));
            *at = size_div(spread, stride);
        }
        inside = size_and(inside, is_within(*at, input->shape.dims[2 + i]));
    }
    const Term *element = term_guard(inside, view_at(input, &source), term_like(input->term, 0));
    if (element->kind == TERM_LOAD) {
        frame.term = element;
        return frame;
    }
    Loops loops = channels_last(&frame);
    give_storage(l, &frame, &loops);
    add_store(l, (Stage){.kind = STAGE_MAP, .loops = loops, .value = element}, frame.term);
    return frame;
}

static View convolved(Lowering *l, const Node *node) {
    Codegen *g = l->g;
    ConvolutionGeometry geometry = convolution_geometry(node);
    View weight = in_memory(l, view_of_arg(l, "weight"));
    Shape output = node->results.items[0]->shape;
    View frame = framed_input(l, &geometry, &weight.shape, &output);
    Size groups = size_of(geometry.groups);
    Size inputs = size_div(frame.shape.dims[1], groups);
    Size outputs = size_div(output.dims[1], groups);

    Shape grouped = output; /* batch, place..., group, channel: channels last */
    shape_remove(&grouped, 1);
    shape_push(&grouped, groups);
    shape_push(&grouped, outputs);
    View sums = view_new(g, frame.dtype, &grouped);
    Size group = sums.index.dims[grouped.rank - 2];
    Size out = sums.index.dims[grouped.rank - 1];

    Loops inner = {0};
    Shape in_frame = {output.rank, {sums.index.dims[0]}};
    Shape in_weight = {.rank = output.rank};
    for (int i = 0; i < geometry.spatial_rank; i++) {
        Size extent = weight.shape.dims[2 + i];
        Size tap = loops_add(g, &inner, extent);
        Size start =
            size_times(sums.index.dims[1 + i], geometry.transposed ? 1 : geometry.stride[i]);
        in_frame.dims[2 + i] = size_add(start, size_times(tap, geometry.dilation[i]));
        in_weight.dims[2 + i] = geometry.transposed ? size_sub(size_plus(extent, -1), tap) : tap;
    }
    Size in = loops_add(g, &inner, inputs);
    in_frame.dims[1] = size_add(size_mul(group, inputs), in);
    in_weight.dims[0] =
        geometry.transposed ? in_frame.dims[1] : size_add(size_mul(group, outputs), out);
    in_weight.dims[1] = geometry.transposed ? out : in;
    Loops loops = view_loops(&sums, ALL_DIMS);
    sums = contracted(l, &sums, &loops, &inner, view_at(&frame, &in_frame),
                      view_at(&weight, &in_weight));

    grouped.rank--;
    grouped.dims[grouped.rank - 1] = output.dims[1];
    sums = view_reshape(g, &sums, &grouped);
    View result = result_view(l, 0);
    Shape index = result.index;
    shape_remove(&index, 1);
    shape_push(&index, result.index.dims[1]);
    result.term = view_at(&sums, &index);
    if (!has_arg(node, "bias")) {
        return result;
    }
    const Term *bias =
        operand_at(l, get_arg(node, "bias"), &(Shape){1, {result.index.dims[1]}}, result.dtype);
    return computed(l, &result, term_binary(PF_OP_ADD, result.term, bias));
}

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

static View attended(Lowering *l, const Node *node) {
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

bool lower_contraction(Lowering *l, const Node *node) {
    View result;
    switch (node->op->id) {
    case OP_BMM: result = batched_product(l); break;
    case OP_CONVOLUTION: result = convolved(l, node); break;
    case OP_ATTENTION: result = attended(l, node); break;
    default: return false;
    }
    set_result(l, 0, &result);
    return true;
}
