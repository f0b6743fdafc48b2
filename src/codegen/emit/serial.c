/* Stages whose inner loops must run in order. Either family can run them a row to a thread. */
#include "codegen/emit/emit.h"
#include "codegen/stages/fuse.h"

static void scan_row(Kernel *k, const Stage *stage, Substitution *point) {
    Ref total = emit_accumulator(k, stage->combiner, stage_result_dtype(stage), 1);
    k_loops(k, &stage->inner, point);
    const Term *before = as_term(k, k_get(k, total), SCALAR);
    Ref after = emit(
        k, term_combine(stage->combiner, before, substitute(stage->operands[0], point)), SCALAR);
    k_set(k, total, after);
    emit_stage_store(k, stage, point, as_term(k, after, SCALAR), SCALAR);
}

static void scatter_row(Kernel *k, const Stage *stage, Substitution *point) {
    k_loops(k, &stage->inner, point);
    Ref address = emit(k, substitute(stage->operands[0], point), SCALAR);
    k_if_true(k, k_binary(k, PF_OP_LE, k_integer(k, PF_INT64, 0), address));
    const Term *place =
        term_load(k->g->terms, stage->target, k_name(k, address, stage->target->plan.count));
    emit_store(
        k, place,
        emit(k, term_combine(stage->combiner, place, substitute(stage->value, point)), SCALAR),
        SCALAR);
}

/* One row of a sort: its keys, and where its positions are kept. */
typedef struct SortRow {
    Kernel *k;
    const Term *key;
    const Symbol *along;
    Size start;
    bool descending;
} SortRow;

static Ref position_at(const SortRow *row, const Buffer *buffer, Ref place) {
    return k_load(row->k, buffer, size_add(row->start, k_name(row->k, place, row->along->limit)),
                  1);
}

static const Term *key_of(const SortRow *row, Ref position) {
    return term_with(row->key, row->along, k_name(row->k, position, row->along->limit));
}

static Ref sorts_before(const SortRow *row, Ref position, Ref other) {
    const Term *key = key_of(row, position);
    return emit(row->k, term_sorts_before(key, key_of(row, other), row->descending), SCALAR);
}

/* Merges each pair of sorted runs of `width` positions. */
static void merge_runs(const SortRow *row, const Buffer *from, const Buffer *to, Size width) {
    Kernel *k = row->k;
    Size length = row->along->limit;
    int depth = k_depth(k);
    Size first = k_loop_between(k, size_of(0), length, size_times(width, 2), length);
    Size end = size_min(size_add(first, size_times(width, 2)), length);
    Ref middle = k_cast(k, k_index(k, size_min(size_add(first, width), length)), PF_INT64);
    Ref last = k_cast(k, k_index(k, size_plus(end, -1)), PF_INT64);
    Ref lefts = k_variable(k, k_cast(k, k_index(k, first), PF_INT64));
    Ref rights = k_variable(k, middle);
    Size out = k_loop_between(k, first, end, size_of(1), length);
    Ref left = k_get(k, lefts);
    Ref right = k_get(k, rights);
    Ref a = position_at(row, from, k_binary(k, PF_OP_MIN, left, last));
    Ref b = position_at(row, from, k_binary(k, PF_OP_MIN, right, last));
    Ref right_wins =
        k_binary(k, PF_OP_AND, k_binary(k, PF_OP_LE, right, last), sorts_before(row, b, a));
    Ref takes_right = k_binary(k, PF_OP_OR, k_binary(k, PF_OP_LE, middle, left), right_wins);
    k_store(k, to, size_add(row->start, out), k_select(k, takes_right, b, a));
    k_set(k, rights, k_binary(k, PF_OP_ADD, right, k_cast(k, takes_right, PF_INT64)));
    k_set(k, lefts,
          k_binary(k, PF_OP_ADD, left, k_cast(k, k_unary(k, PF_OP_NOT, takes_right), PF_INT64)));
    k_end_until(k, depth);
}

/* A bottom-up merge sort. Each round goes to the spare buffer and back. */
static void sort_row(Kernel *k, const Stage *stage, const Substitution *point) {
    const Symbol *along = stage->inner.items[0];
    SortRow row = {k, substitute(stage->operands[0], point), along,
                   size_replace(substitute_size(stage->address, point), along, size_of(0)),
                   stage->sort.descending};
    Size position = k_loop(k, along->limit, PF_UNROLL_NEVER);
    k_store(k, stage->target, size_add(row.start, position),
            k_cast(k, k_index(k, position), PF_INT64));
    k_end(k);
    int rounds = 1;
    while (rounds < 28 && ((int64_t)1 << 2 * rounds) < size_range(along->limit).max) {
        rounds++;
    }
    Ref round =
        k_cast(k, k_index(k, size_times(k_loop(k, size_of(rounds), PF_UNROLL_NEVER), 2)), PF_INT64);
    Size width = k_name(k, k_binary(k, PF_OP_SHL, k_integer(k, PF_INT64, 1), round),
                        size_of((int64_t)1 << 2 * rounds));
    k_if(k, size_lt(width, along->limit));
    merge_runs(&row, stage->target, stage->sort.spare, width);
    merge_runs(&row, stage->sort.spare, stage->target, size_times(width, 2));
}

void schedule_serially(Kernel *k, Stage *stage) {
    Substitution point = {0};
    int64_t cost = 8 * size_guess(loops_total(&stage->inner));
    loops_unflatten(&stage->loops, k_items(k, loops_total(&stage->loops), cost), &point);
    if (stage->kind == STAGE_SCAN) {
        scan_row(k, stage, &point);
    } else if (stage->kind == STAGE_SORT) {
        sort_row(k, stage, &point);
    } else {
        scatter_row(k, stage, &point);
    }
    kernel_launch(k,
                  stage->kind == STAGE_SCAN   ? "scan"
                  : stage->kind == STAGE_SORT ? "sort"
                                              : "scatter",
                  &stage, 1);
}
