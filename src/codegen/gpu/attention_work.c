#include "codegen/gpu/attention.h"

#include "codegen/emit/visible_keys.h"

#include <math.h>

enum {
    LEAST_PART = 256, /* keys */
    MOST_PARTS = 128,
    GROUPS_A_UNIT = 2,
    MERGE_TEAM = 16,
    MERGE_LANES = 4
};

AttentionRoles attention_roles(const Stage *stage) {
    const Attention *a = &stage->attention;
    const Term *const *operands = stage->operands;
    const Term *query = operands[OPERAND_QUERY], *key = operands[OPERAND_KEY];
    const Term *value = operands[OPERAND_VALUE], *incoming = operands[OPERAND_INCOMING];
    if (stage->kind == STAGE_ATTENTION) {
        return (AttentionRoles){a->query, a->key, a->feature, {a->depth}, 1, {query, key, value},
                                a->causal};
    }
    switch (a->gradient_of) {
    case OPERAND_QUERY:
        return (AttentionRoles){a->query, a->key,
                                a->depth, {a->depth, a->feature},
                                2,        {query, key, key, incoming, value},
                                a->causal};
    case OPERAND_KEY:
        return (AttentionRoles){a->key,
                                a->query,
                                a->depth,
                                {a->depth, a->feature},
                                2,
                                {key, query, query, value, incoming},
                                .hides_earlier_keys = a->causal};
    default:
        return (AttentionRoles){a->key,
                                a->query,
                                a->feature,
                                {a->depth},
                                1,
                                {key, query, incoming},
                                .hides_earlier_keys = a->causal};
    }
}

/* Takes out of the score what the kernels do more cheaply by themselves. */
static void simplify_score(AttentionWork *work) {
    const Attention *attention = &work->stage->attention;
    TermPool *pool = work->g->terms;
    const Term *score = work->stage->operands[OPERAND_SCORE];
    const Term *in_sight = term_binary(PF_OP_LE, term_size(pool, size_of_atom(attention->key)),
                                       term_size(pool, size_of_atom(attention->query)));
    if (work->roles.hides_later_keys && score->kind == TERM_OP && score->op == PF_OP_SELECT &&
        score->a == in_sight) {
        score = score->b;
    }
    const bool is_scaled = score->kind == TERM_OP && score->op == PF_OP_MUL &&
                           score->a->kind == TERM_RESULT && score->b->kind == TERM_CONSTANT &&
                           score->b->real > 1e-30 && score->b->real < 1e30;
    work->score = is_scaled ? score->a : score;
    work->scale = is_scaled ? score->b->real : 1;
}

AttentionWork attention_work(Codegen *g, Stage *stage) {
    Loops heads = stage->loops;
    heads.count -= 2;
    split_loops(g, stage, &heads);
    const AttentionRoles roles = attention_roles(stage);
    AttentionWork work = {g, stage, roles, .rows = {1, {roles.query}}, .parts = size_of(1)};
    stage->loops = heads;
    loops_push(&stage->loops, roles.query);
    loops_push(&stage->loops, roles.feature);
    EACH(loop, heads) {
        const bool shares = size_is_constant((*loop)->limit) && (*loop)->limit.constant > 0 &&
                            !term_uses(roles.matrices[OPERAND_KEY], *loop) &&
                            !term_uses(roles.matrices[OPERAND_VALUE], *loop) &&
                            !(roles.pairs > 1 && term_uses(roles.matrices[SECOND_KEY], *loop));
        loops_push(shares ? &work.rows : &work.batch, *loop);
    }
    simplify_score(&work);
    return work;
}

static Size row_blocks(const AttentionWork *work, int rows_a_group) {
    return size_ceil_div(loops_total(&work->rows), size_of(rows_a_group));
}

void split_keys_if_idle(AttentionWork *work, int rows_a_group) {
    Codegen *g = work->g;
    const Stage *stage = work->stage;
    const Size keys = stage->attention.key->limit;
    /* A few queries are a decoder's, whose keys grow and whose batch may shrink. */
    const bool decodes = size_guess(stage->attention.query->limit) <= FEW_ROWS;
    const int64_t length = decodes ? size_range(keys).max : size_guess(keys);
    const Size batches = loops_total(&work->batch);
    const int64_t fewest = (decodes ? size_range(batches).min : size_guess(batches)) *
                           size_guess(row_blocks(work, rows_a_group));
    if (stage->attention.causal || !only_attends(stage) || length < 2 * (int64_t)LEAST_PART ||
        !knob_flag(g, "split", 2 * fewest <= g->device->compute_units)) {
        return;
    }
    const Size groups = size_mul(batches, row_blocks(work, rows_a_group));
    const Size wanted = size_ceil_div(size_of((int64_t)GROUPS_A_UNIT * g->device->compute_units),
                                      size_max(groups, size_of(1)));
    const Size most = size_min(size_div(keys, size_of(LEAST_PART)), size_of(MOST_PARTS));
    work->parts = size_max(size_of(1), size_min(wanted, most));

    const DType dtype = stage_result_dtype(stage);
    Loops loops = {1, {symbol_below(g->sizes, "part", work->parts)}};
    EACH(loop, stage->loops) {
        loops_push(&loops, *loop);
    }
    work->sums = stage_filling(g, dtype, &loops, term_result(g->terms, dtype));
    loops.count--;
    work->tops = stage_filling(g, dtype, &loops, work->sums->value);
    work->totals = stage_filling(g, dtype, &loops, work->sums->value);
}

/* Keys are skipped only before and after the span: asking about each block would stall its loads.
 */
static KeySpan span_of(Kernel *k, const AttentionWork *work, const AttentionGroup *group,
                       int rows) {
    const Size query = size_of_atom(work->roles.query);
    const Substitution top = attention_row(work, group, size_of(0));
    const Substitution bottom = attention_row(work, group, size_of(rows - 1));
    const Size first = substitute_size(query, &top);
    if (work->roles.hides_earlier_keys) {
        return (KeySpan){size_min(first, work->roles.key->limit), work->roles.key->limit};
    }
    if (work->roles.key != work->stage->attention.key) {
        return (KeySpan){size_of(0), work->roles.key->limit};
    }
    QueryBlock block = {work->stage, &group->point, first,
                        size_plus(size_sub(substitute_size(query, &bottom), first), 1), work->rows};
    loops_remove(&block.heads, 0);
    return emit_key_span(k, &block);
}

AttentionGroup place_attention_group(Kernel *k, const AttentionWork *work, int rows, int keys) {
    const Attention *attention = &work->stage->attention;
    const Size count = row_blocks(work, rows);
    Loops groups = work->batch;
    const Symbol *part = work->sums ? work->sums->loops.items[0] : NULL;
    if (part) {
        loops_push(&groups, part);
    }
    Size block = loops_add(k->g, &groups, count);
    /* Under a causal mask later rows have more work, so each cache domain should get whole
     * heads. */
    const int domains = k->g->device->cache_domains;
    const bool is_even =
        !attention->causal || (domains && size_guess(loops_total(&work->batch)) % domains == 0);
    AttentionGroup group = {.blocks = size_ceil_div(work->roles.key->limit, size_of(keys))};
    loops_unflatten(&groups, (is_even ? group_by_cache : k_group_id)(k, loops_total(&groups)),
                    &group.point);
    block = substitute_size(block, &group.point);
    /* The blocks with the most work start first, so that the launch ends with short ones. */
    block = work->roles.hides_later_keys ? size_sub(size_plus(count, -1), block) : block;
    group.first_row = size_times(k_name(k, k_index(k, block), count), rows);

    const KeySpan span = span_of(k, work, &group, rows);
    group.first_block = size_div(span.first, size_of(keys));
    group.end_block = size_ceil_div(span.end, size_of(keys));
    if (part) {
        const Size share = size_ceil_div(size_sub(group.end_block, group.first_block), work->parts);
        const Size number = substitute_size(size_of_atom(part), &group.point);
        group.first_block = size_add(group.first_block, size_mul(number, share));
        group.end_block = size_min(group.end_block, size_add(group.first_block, share));
    }
    return group;
}

Substitution attention_row(const AttentionWork *work, const AttentionGroup *group, Size row) {
    Substitution point = group->point;
    const Size last = size_plus(loops_total(&work->rows), -1);
    loops_unflatten(&work->rows, size_min(size_add(group->first_row, row), last), &point);
    return point;
}

Size keys_in_sight(const AttentionWork *work, const Substitution *row) {
    const AttentionRoles *roles = &work->roles;
    const Size query = substitute_size(size_of_atom(roles->query), row);
    return roles->hides_later_keys ? size_min(roles->key->limit, size_plus(query, 1))
                                   : roles->key->limit;
}

Ref emit_score(Kernel *k, const AttentionWork *work, const Substitution *point, Ref dots,
               Lanes lanes) {
    const Term *score =
        term_replace(substitute(work->score, point), term_result(k->g->terms, k_dtype(k, dots)),
                     as_term(k, dots, lanes));
    return k_splat(k, emit(k, score, lanes), lanes.count);
}

static void store_log_total(const AttentionWork *work, const Softmax *softmax, Substitution row,
                            const Term *top, const Term *total) {
    const Symbol *feature = work->roles.feature;
    substitution_add(&row, feature, feature->limit);
    top = term_binary(PF_OP_MUL, top, term_like(top, softmax->scale));
    total = term_binary(PF_OP_MUL, total, term_like(total, ldexp(1, -softmax->lift)));
    emit_stage_store(softmax->k, work->stage, &row, attention_log_total(top, total), SCALAR);
}

Ref finish_rows(const AttentionWork *work, const AttentionGroup *group, const Softmax *softmax,
                Ref totals, const Size *rows, Size stores) {
    Kernel *k = softmax->k;
    const DType dtype = k_dtype(k, totals);
    if (!work->sums && !work->stage->attention.keeps_log_totals) {
        return softmax_share(k, work->stage, totals);
    }
    const Ref tops = k_get(k, softmax->top);
    for (int r = 0; r < k_lanes(k, totals); r++) {
        const Substitution at = attention_row(work, group, rows[r]);
        k_if(k, size_and(stores,
                         size_lt(size_add(group->first_row, rows[r]), loops_total(&work->rows))));
        const Term *top = as_term(k, k_extract(k, tops, r, 1), SCALAR);
        const Term *total = as_term(k, k_extract(k, totals, r, 1), SCALAR);
        if (work->sums) {
            emit_stage_store(k, work->tops, &at, top, SCALAR);
            emit_stage_store(k, work->totals, &at, total, SCALAR);
        } else {
            store_log_total(work, softmax, at, top, total);
        }
        k_end(k);
    }
    return work->sums ? k_splat(k, k_real(k, dtype, 1), k_lanes(k, totals))
                      : softmax_share(k, work->stage, totals);
}

const Stage *attention_output(const AttentionWork *work) {
    return work->sums ? work->sums : work->stage;
}

/* Merges this team member's share of the parts into its softmax and its sum. */
static void merge_own_parts(const AttentionWork *work, const Softmax *softmax, Ref sum, Team team,
                            Substitution at, Lanes lanes) {
    Kernel *k = softmax->k;
    Codegen *g = k->g;
    const int depth = k_depth(k);
    team_spread(k, team, &(Loops){1, {work->sums->loops.items[0]}}, SCALAR, &at);
    const Ref top = emit(k, substitute(stage_load(g, work->tops), &at), SCALAR);
    Ref rescale = NO_REF;
    const Ref weight = softmax_power(softmax, top, softmax_raise(softmax, top, &rescale));
    const Ref total = emit(k, substitute(stage_load(g, work->totals), &at), SCALAR);
    k_set(k, softmax->total, k_fma(k, weight, total, k_get(k, softmax->total)));
    const Ref part = emit(k, substitute(stage_load(g, work->sums), &at), lanes);
    k_set(k, sum, k_fma(k, weight, part, k_binary(k, PF_OP_MUL, k_get(k, sum), rescale)));
    k_end_until(k, depth);
}

/* A team for each vector of outputs. Its members lie apart, so that neighbours read neighbours. */
static void merge_parts(const AttentionWork *work) {
    Codegen *g = work->g;
    Stage *stage = work->stage;
    const DType dtype = stage_result_dtype(stage);
    Kernel *k = kernel_new(g, gpu_most_threads(g), false);
    const int members = power_of_two_from(size_range(work->parts).max / 2,
                                          power_of_two_from(k->group_size / 8, MERGE_TEAM));
    const Team team = {k_local_id(k), members, k->group_size / members};
    const Lanes lanes = k_new_lanes(k, dividing_lanes(&stage->loops, MERGE_LANES));
    const Size count = vector_count(&stage->loops, lanes.count), teams = size_of(team.stride);
    const Size vector =
        size_add(size_mul(k_group_id(k, size_ceil_div(count, teams)), teams), team_number(team));
    Substitution point = {0};
    place_vector(&stage->loops, k_narrow(k, size_min(vector, size_plus(count, -1)), count), lanes,
                 &point);

    const Softmax softmax = softmax_begin(k, dtype, 1, work->scale, 0);
    const Ref sum = emit_accumulator(k, COMBINE_SUM, dtype, lanes.count);
    merge_own_parts(work, &softmax, sum, team, point, lanes);
    Ref rescale = NO_REF;
    softmax_raise(&softmax, team_combine(k, team, COMBINE_MAX, k_get(k, softmax.top)), &rescale);
    const Ref total = team_combine(k, team, COMBINE_SUM, k_get(k, softmax.total));
    const Ref factor = k_binary(k, PF_OP_MUL, rescale, softmax_share(k, stage, total));
    const Ref result =
        team_combine(k, team, COMBINE_SUM, k_binary(k, PF_OP_MUL, k_get(k, sum), factor));
    k_if(k, size_and(size_lt(vector, count), size_eq(team_member(team), size_of(0))));
    emit_stage_store(k, stage, &point, as_term(k, result, lanes), lanes);
    Stage counted = {
        .kind = STAGE_MAP, .loops = stage->loops, .value = stage->value, .origins = stage->origins};
    kernel_launch(k, "merge_attention", &(Stage *){&counted}, 1);
}

void launch_attention(Kernel *k, const AttentionWork *work, const char *kind) {
    kernel_launch(k, kind, &(Stage *){work->stage}, 1);
    if (work->sums) {
        merge_parts(work);
    }
}
