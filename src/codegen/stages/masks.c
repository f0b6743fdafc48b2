/* Attention's score is taken apart into the product of query and key, and a bias: the mask. Extra
 * reductions find the greatest bias in each run of keys. From that follows which runs each run of
 * queries can see, and the first and last of them. */
#include "codegen/stages/masks.h"

#include <math.h>

/* A key counts as hidden if its bias is this much lower than the greatest bias of its query. Masks
 * made of the least float32 qualify. The least float16, -65504, does not: a large product of query
 * and key could outweigh it, and the key would then matter. */
static const double hiding_gap = 1e30;

typedef struct MaskSummary {
    Loops loops; /* those that the bias depends on; the last runs over the keys */
    const Term *bias;
    double gap; /* hiding_gap, or infinity if only a bias of -inf hides a key */
    const Term *operands[OPERAND_END_RUN + 1 - OPERAND_SEEN];
} MaskSummary;

static bool uses_product(const Term *term) {
    return term_count(term, TERM_RESULT) > 0;
}

typedef struct BiasSearch {
    const Symbol *key;
    bool incomplete; /* a part that was left out depends on the key, so it may add to the bias */
} BiasSearch;

/* Counts a part of the score as a bias of 0. */
static const Term *no_bias(BiasSearch *s, const Term *part) {
    s->incomplete |= term_uses(part, s->key);
    return term_like(part, 0);
}

/* The score without the product of query and key. It sees through sums, selects and scaling by a
 * positive constant. */
static const Term *bias_of(BiasSearch *s, const Term *score) {
    if (!uses_product(score)) {
        return score;
    }
    const Term *a = score->a, *b = score->b;
    switch (score->kind == TERM_OP ? score->op : PF_OP_CONST) {
    case PF_OP_ADD: return term_binary(PF_OP_ADD, bias_of(s, a), bias_of(s, b));
    case PF_OP_SUB:
        return term_binary(PF_OP_SUB, bias_of(s, a), uses_product(b) ? no_bias(s, b) : b);
    case PF_OP_MUL:
    case PF_OP_DIV:
        if (b->kind == TERM_CONSTANT && b->real > 0 && isfinite(b->real)) {
            return term_binary(score->op, bias_of(s, a), b);
        }
        break;
    case PF_OP_SELECT:
        if (!uses_product(a)) {
            return term_select(a, bias_of(s, b), bias_of(s, score->c));
        }
        break;
    default: break;
    }
    return score->kind == TERM_ROUND ? bias_of(s, a) : no_bias(s, score);
}

/* Whether a summary is worth making. The schedules handle a purely causal mask by themselves: its
 * bias loads nothing, and compares just two positions. */
static bool may_hide_keys(const Stage *stage, const Term *bias, int least_keys) {
    const Attention *attention = &stage->attention;
    if (size_range(attention->key->limit).max < least_keys || !term_uses(bias, attention->key) ||
        term_count(bias, TERM_CHECK) || term_count(bias, TERM_BIND)) {
        return false;
    }
    return !attention->causal || term_count(bias, TERM_LOAD) || term_count(bias, TERM_SIZE) > 2;
}

/* Returns a load of the result. */
static const Term *add_reduction(Codegen *g, const Stage *attention, Stages *stages,
                                 const Loops *loops, const Loops *inner, Combiner combiner,
                                 const Term *term) {
    Stage *stage = stage_filling(g, term->dtype, loops, term_result(g->terms, term->dtype));
    stage->kind = STAGE_REDUCE;
    stage->inner = *inner;
    stage->combiner = combiner;
    stage->operands[0] = term;
    stage->target->pinned = true;
    stage_add_origins(g, stage, attention->origins);
    PUSH(g->arena, *stages, stage);
    return stage_load(g, stage);
}

/* The greatest value of a term in each run of `length` values of `variable`. The last of `loops`
 * numbers the runs. Past the variable's end, the term is `nothing`. */
static const Term *reduce_runs(Codegen *g, const Stage *attention, Stages *stages,
                               const Loops *loops, const Symbol *variable, int length,
                               const Term *term, const Term *nothing) {
    Loops within = {0};
    const Size start = size_times(size_of_atom(loops->items[loops->count - 1]), length);
    const Size position = size_add(start, loops_add(g, &within, size_of(length)));
    term = term_guard(size_lt(position, variable->limit), term_with(term, variable, position),
                      nothing);
    return add_reduction(g, attention, stages, loops, &within, COMBINE_MAX, term);
}

static const Symbol *runs_of(Codegen *g, const Symbol *variable, int length) {
    return symbol_below(g->sizes, "run", size_ceil_div(variable->limit, size_of(length)));
}

/* A bool for each query in `rows` and each run of keys: whether any of those keys is visible. */
static const Term *find_seen(Codegen *g, const Stage *attention, Stages *stages,
                             const MaskSummary *summary, const Loops *rows, const Symbol *run) {
    const Term *bias = summary->bias, *never = term_like(bias, -INFINITY);
    Loops loops = *rows;
    loops_push(&loops, run);
    const Term *peak =
        reduce_runs(g, attention, stages, &loops, attention->attention.key, KEY_RUN, bias, never);
    const Term *top =
        add_reduction(g, attention, stages, rows, &(Loops){1, {run}}, COMBINE_MAX, peak);
    const Term *far_below =
        term_binary(PF_OP_LT, peak, term_binary(PF_OP_SUB, top, term_like(top, summary->gap)));
    return term_unary(PF_OP_NOT,
                      term_binary(PF_OP_OR, term_binary(PF_OP_EQ, peak, never), far_below));
}

static void add_summary(Codegen *g, const Stage *attention, Stages *stages, MaskSummary *summary) {
    const Symbol *query = attention->attention.query, *key = attention->attention.key;
    const Symbol *run = runs_of(g, key, KEY_RUN), *query_run = runs_of(g, query, QUERY_RUN);
    Loops rows = summary->loops;
    rows.count--;
    const Term *seen = find_seen(g, attention, stages, summary, &rows, run);
    if (term_uses(seen, query)) {
        Loops loops = rows;
        ENSURE(rows.items[rows.count - 1] == query);
        loops.items[rows.count - 1] = run;
        loops_push(&loops, query_run);
        seen =
            reduce_runs(g, attention, stages, &loops, query, QUERY_RUN, seen, term_like(seen, 0));
        rows.items[rows.count - 1] = query_run;
    }
    const Loops runs = {1, {run}};
    const Term *number = term_size(g->terms, size_of_atom(run));
    const Term *first = term_select(seen, number, term_size(g->terms, run->limit));
    const Term *end = term_select(seen, term_binary(PF_OP_ADD, number, term_like(number, 1)),
                                  term_like(number, 0));
    summary->operands[0] = seen;
    summary->operands[1] = add_reduction(g, attention, stages, &rows, &runs, COMBINE_MIN, first);
    summary->operands[2] = add_reduction(g, attention, stages, &rows, &runs, COMBINE_MAX, end);
    Substitution numbers = {0};
    substitution_add(&numbers, run, size_div(size_of_atom(key), size_of(KEY_RUN)));
    substitution_add(&numbers, query_run, size_div(size_of_atom(query), size_of(QUERY_RUN)));
    for (int i = 0; i < COUNT_OF(summary->operands); i++) {
        summary->operands[i] = substitute(summary->operands[i], &numbers);
    }
}

/* If the two masks are equal up to the names of their loop variables, `wanted` takes the operands
 * of `known`. */
static bool reuse_summary(const MaskSummary *known, MaskSummary *wanted) {
    Substitution renaming = {0};
    bool same = known->loops.count == wanted->loops.count && known->gap == wanted->gap;
    for (int i = 0; same && i < known->loops.count; i++) {
        same = size_same(known->loops.items[i]->limit, wanted->loops.items[i]->limit);
        substitution_add(&renaming, known->loops.items[i], size_of_atom(wanted->loops.items[i]));
    }
    same = same && substitute(known->bias, &renaming) == wanted->bias;
    for (int i = 0; same && i < COUNT_OF(known->operands); i++) {
        wanted->operands[i] = substitute(known->operands[i], &renaming);
    }
    return same;
}

void summarise_masks(Codegen *g, int least_keys) {
    enum { MOST_REMEMBERED = 8 };
    Stages stages = {0};
    VEC(MaskSummary) known = {0};
    EACH(each, g->stages) {
        Stage *stage = *each;
        known.count = stage_ends_block(stage) ? 0 : known.count;
        BiasSearch search = {stage->attention.key};
        const Term *bias = stage->kind == STAGE_ATTENTION
                               ? bias_of(&search, stage->operands[OPERAND_SCORE])
                               : NULL;
        if (bias && may_hide_keys(stage, bias, least_keys)) {
            MaskSummary summary = {loops_used_by(&stage->loops, bias), bias,
                                   search.incomplete ? INFINITY : hiding_gap};
            loops_push(&summary.loops, stage->attention.key);
            int i = known.count > MOST_REMEMBERED ? known.count - MOST_REMEMBERED : 0;
            while (i < known.count && !reuse_summary(&known.items[i], &summary)) {
                i++;
            }
            if (i == known.count) {
                add_summary(g, stage, &stages, &summary);
                PUSH(g->arena, known, summary);
            }
            for (i = OPERAND_SEEN; i <= OPERAND_END_RUN; i++) {
                stage->operands[i] = summary.operands[i - OPERAND_SEEN];
            }
        }
        PUSH(g->arena, stages, stage);
    }
    g->stages = stages;
}
