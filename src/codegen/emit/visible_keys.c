#include "codegen/emit/visible_keys.h"

/* Opens a loop over the runs that hold `count` items from `first`. Returns its run's start. */
static Size for_each_run(Kernel *k, Size first, Size count, int length) {
    const Size first_run = size_div(first, size_of(length));
    const Size runs =
        size_is(count, 1)
            ? count
            : size_sub(size_ceil_div(size_add(first, count), size_of(length)), first_run);
    return size_times(size_add(first_run, k_loop(k, runs, PF_UNROLL_NEVER)), length);
}

/* Opens loops over the block's queries, where they differ in this term. Returns the term there. */
static const Term *for_each_query(Kernel *k, const QueryBlock *block, const Term *term) {
    const Symbol *query = block->stage->attention.query;
    const Loops heads = loops_used_by(&block->heads, term);
    Substitution point = *block->point;
    k_loops(k, &heads, &point);
    term = substitute(term, &point);
    return term_uses(term, query)
               ? term_with(term, query, for_each_run(k, block->first, block->count, QUERY_RUN))
               : term;
}

static Size extreme_run(Kernel *k, const QueryBlock *block, int operand, Combiner combiner) {
    const Size runs = size_ceil_div(block->stage->attention.key->limit, size_of(KEY_RUN));
    const Ref all = k_cast(k, k_index(k, runs), PF_INT64);
    const Ref extreme = k_variable(k, combiner == COMBINE_MIN ? all : k_integer(k, PF_INT64, 0));
    const int depth = k_depth(k);
    emit_accumulate(k, combiner, extreme, for_each_query(k, block, block->stage->operands[operand]),
                    SCALAR);
    k_end_until(k, depth);
    const Size limit = size_plus(runs, 1);
    return k_name(k, k_cast(k, k_get(k, extreme), k_index_dtype(k, limit)), limit);
}

KeySpan emit_key_span(Kernel *k, const QueryBlock *block) {
    const Attention *attention = &block->stage->attention;
    KeySpan span = {size_of(0), attention->key->limit};
    if (attention->causal) {
        span.end = size_min(span.end, size_add(block->first, block->count));
    }
    if (has_mask_summary(block->stage)) {
        const Size first = extreme_run(k, block, OPERAND_FIRST_RUN, COMBINE_MIN);
        const Size end = extreme_run(k, block, OPERAND_END_RUN, COMBINE_MAX);
        span.end = size_min(span.end, size_times(end, KEY_RUN));
        span.first = size_times(size_min(first, size_div(span.end, size_of(KEY_RUN))), KEY_RUN);
    }
    return span;
}

static Ref emit_keys_seen(Kernel *k, const QueryBlock *block, Size first, Size count) {
    const Stage *stage = block->stage;
    const int depth = k_depth(k);
    const Ref seen = k_variable(k, k_integer(k, PF_BOOL, 0));
    const Size key = for_each_run(k, first, count, KEY_RUN);
    k_if_true(k, k_unary(k, PF_OP_NOT, k_get(k, seen)));
    const Term *term = for_each_query(k, block, stage->operands[OPERAND_SEEN]);
    emit_accumulate(k, COMBINE_MAX, seen, term_with(term, stage->attention.key, key), SCALAR);
    k_end_until(k, depth);
    return k_get(k, seen);
}

void k_if_keys_seen(Kernel *k, const QueryBlock *block, Size first, Size count) {
    if (has_mask_summary(block->stage)) {
        k_if_true(k, emit_keys_seen(k, block, first, count));
    } else {
        k_if(k, size_of(1));
    }
}
