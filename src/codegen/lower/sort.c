/* Sorting and selection. Both work on integer keys that have the order of the elements, with ties
 * in the order of their positions, so their results are those of a stable sort. */
#include "codegen/lower/sort.h"

#include "codegen/stages/fuse.h"
#include "codegen/stages/schedules.h"

enum {
    SORTED_ROW = 128,      /* up to this length, selecting is no quicker than sorting on a GPU */
    SORTED_AGAIN = 8192,   /* the same for the rows that a selection itself makes */
    LEAST_GROUP = 4,       /* in top-k */
    LIKELY_LENGTH = 16384, /* of a row that may be long, when its sample is not */
    BISECTED_ROW = 1024,
    COUNTED_BLOCK = 4096
};

/* A wider digit takes more comparisons and fewer launches. */
static int digit_bits(const Lowering *l) {
    return l->g->schedules == &cpu_schedules ? 2 : 4;
}

/* Rows of keys: a term of `loops` and `along`. */
typedef struct Keys {
    Loops loops;
    const Symbol *along;
    const Term *term;
} Keys;

static const Term *integer_like(const Term *like, int64_t value) {
    return term_integer(like->pool, like->dtype, value);
}

/* All NaNs are equal and the greatest, and the two zeroes are equal. */
static const Term *key_of_float(const Term *x) {
    const DType dtype = x->dtype == PF_FLOAT32 ? PF_INT32 : PF_INT64;
    const Term *bits = term_bitcast(x, dtype);
    const Term *magnitude = term_binary(PF_OP_AND, bits, integer_like(bits, dtype_greatest(dtype)));
    const int64_t infinity = dtype == PF_INT32 ? 0x7f800000 : 0x7ff0000000000000;
    const Term *key = term_select(term_binary(PF_OP_LT, bits, integer_like(bits, 0)),
                                  term_unary(PF_OP_NEG, magnitude), magnitude);
    return term_select(term_binary(PF_OP_LT, integer_like(bits, infinity), magnitude),
                       integer_like(bits, infinity | infinity >> 1), key);
}

/* An int32 or int64. */
static const Term *key_of(const Term *x, bool descending) {
    const DType dtype = dtype_bytes(x->dtype) > 4 ? PF_INT64 : PF_INT32;
    const Term *key = dtype_is_float(x->dtype) ? key_of_float(x) : term_cast(x, dtype);
    if (x->dtype == PF_UINT32 || x->dtype == PF_UINT64) {
        key = term_binary(PF_OP_XOR, key, integer_like(key, dtype_least(dtype)));
    }
    return descending ? term_unary(PF_OP_NOT, key) : key;
}

static const Symbol *new_loop(Lowering *l, Size extent) {
    return symbol_below(l->g->sizes, "i", extent);
}

static Loops with_loop(Loops loops, const Symbol *loop) {
    loops_push(&loops, loop);
    return loops;
}

/* The term with `loop` at the position that `position` reads. */
static const Term *at_position(Lowering *l, const Term *term, const Symbol *loop,
                               const Term *position) {
    const Symbol *at = symbol_below(l->g->sizes, "at", loop->limit);
    return term_bind(at, position, term_with(term, loop, size_of_atom(at)));
}

/* Adds the stage with a new buffer, laid out as given, and returns a load from there. */
static const Term *stored_by(Lowering *l, Stage stage, DType dtype, const Loops *layout) {
    View result = {.dtype = dtype};
    give_storage(l, &result, layout);
    add_store(l, stage, result.term);
    return result.term;
}

static const Term *stored_map(Lowering *l, const Loops *loops, const Term *value) {
    return stored_by(l, (Stage){STAGE_MAP, *loops, .value = value}, value->dtype, loops);
}

static const Term *combined(Lowering *l, const Loops *loops, const Symbol *inner, Combiner combiner,
                            const Term *operand) {
    const Stage stage = {STAGE_REDUCE, *loops,    {1, {inner}},
                         combiner,     {operand}, term_result(operand->pool, operand->dtype)};
    return stored_by(l, stage, operand->dtype, loops);
}

static const Term *count_of_true(Lowering *l, const Keys *keys, const Term *holds) {
    return combined(l, &keys->loops, keys->along, COMBINE_SUM, term_cast(holds, PF_INT64));
}

/* The positions of the least keys, in order: a term of `rank`, whose limit is their number. */
static const Term *sorted_positions(Lowering *l, const Keys *keys, const Symbol *rank) {
    if (size_is(keys->along->limit, 1)) {
        return term_size(l->g->terms, size_of(0));
    }
    View result = {.dtype = PF_INT64};
    const Loops layout = with_loop(keys->loops, rank);
    give_storage(l, &result, &layout);
    const Stage stage = {STAGE_SORT,
                         keys->loops,
                         {1, {keys->along}},
                         .operands = {keys->term},
                         .sort = {rank->limit}};
    add_store(l, stage, term_with(result.term, rank, size_of_atom(keys->along)));
    return result.term;
}

static const Term *position_of_least(Lowering *l, const Keys *keys) {
    const Term *least = combined(l, &keys->loops, keys->along, COMBINE_MIN, keys->term);
    const DType dtype = size_range(keys->along->limit).max <= INT32_MAX ? PF_INT32 : PF_INT64;
    const Term *position = term_cast(term_size(l->g->terms, size_of_atom(keys->along)), dtype);
    const Term *candidate = term_select(term_binary(PF_OP_EQ, keys->term, least), position,
                                        integer_like(position, dtype_greatest(dtype)));
    return term_cast(combined(l, &keys->loops, keys->along, COMBINE_MIN, candidate), PF_INT64);
}

/* Past the row's end it is the greatest, and loses every tie by its position. */
static const Term *padded_key(const Keys *keys, Size position) {
    return term_guard(size_lt(position, keys->along->limit),
                      term_with(keys->term, keys->along, position),
                      integer_like(keys->term, dtype_greatest(keys->term->dtype)));
}

static int64_t likely_length(Size length) {
    const int64_t most = size_range(size_min(length, size_of(LIKELY_LENGTH))).max;
    return size_guess(length) > most ? size_guess(length) : most;
}

static const Term *least_positions(Lowering *l, const Keys *keys, const Symbol *rank,
                                   int64_t sorted_length);

/* Rank the groups by their least keys: the k least keys lie in the first k groups. So one pass over
 * the row leaves two short rows to choose from: the groups, and the keys of the chosen groups. */
static const Term *least_by_groups(Lowering *l, const Keys *keys, const Symbol *rank,
                                   int64_t width) {
    Keys groups = {keys->loops, new_loop(l, size_ceil_div(keys->along->limit, size_of(width)))};
    const Symbol *member = new_loop(l, size_of(width));
    const Size position =
        size_add(size_times(size_of_atom(groups.along), width), size_of_atom(member));
    const Loops all_groups = with_loop(keys->loops, groups.along);
    groups.term = combined(l, &all_groups, member, COMBINE_MIN, padded_key(keys, position));

    /* The chosen groups go back into the row's order, on which ties depend. */
    Keys chosen = {keys->loops, new_loop(l, size_min(rank->limit, groups.along->limit))};
    const Term *by_key = least_positions(l, &groups, chosen.along, SORTED_AGAIN);
    chosen.term =
        size_range(groups.along->limit).max <= INT32_MAX ? term_cast(by_key, PF_INT32) : by_key;
    const Symbol *slot = new_loop(l, chosen.along->limit);
    const Term *group = at_position(l, by_key, chosen.along, sorted_positions(l, &chosen, slot));

    const Loops layout = with_loop(with_loop(keys->loops, slot), member);
    const Term *gathered =
        stored_map(l, &layout, at_position(l, padded_key(keys, position), groups.along, group));
    Keys candidates = {keys->loops, new_loop(l, size_times(slot->limit, width))};
    Substitution split = {0};
    loops_unflatten(&(Loops){2, {slot, member}}, size_of_atom(candidates.along), &split);
    candidates.term = term_load(l->g->terms, gathered->buffer,
                                size_tidy(substitute_size(gathered->size, &split)));
    const Term *origin = at_position(l, term_size(l->g->terms, position), groups.along, group);
    const Loops results = with_loop(keys->loops, rank);
    return stored_map(l, &results,
                      at_position(l, substitute(origin, &split), candidates.along,
                                  least_positions(l, &candidates, rank, SORTED_AGAIN)));
}

/* As sorted_positions. Rows of up to `sorted_length` are simply sorted. */
static const Term *least_positions(Lowering *l, const Keys *keys, const Symbol *rank,
                                   int64_t sorted_length) {
    if (size_is(rank->limit, 1)) {
        return position_of_least(l, keys);
    }
    const Size extent = keys->along->limit;
    const int64_t length = sorted_length <= SORTED_ROW ? likely_length(extent) : size_guess(extent);
    const int64_t a_result = length / size_guess(rank->limit);
    int64_t width = 1; /* near the one that makes the two short rows equally long */
    while (2 * width * width <= a_result) {
        width *= 2;
    }
    return length <= sorted_length || width < LEAST_GROUP ? sorted_positions(l, keys, rank)
                                                          : least_by_groups(l, keys, rank, width);
}

/* The greatest of `low` plus a digit at this place that has no more than `rank` keys below it. The
 * place reaches the kernels as an argument, so that all the rounds share them. */
static const Term *with_next_digit(Lowering *l, const Keys *keys, const Term *rank, const Term *low,
                                   int place) {
    Codegen *g = l->g;
    const Symbol *digit = new_loop(l, size_of((1 << digit_bits(l)) - 1));
    const Size shift = size_of_atom(symbol_new(g->sizes, "place", (Range){place, place}));
    const Term *step = term_binary(
        PF_OP_SHL, term_cast(term_size(g->terms, size_plus(size_of_atom(digit), 1)), low->dtype),
        term_cast(term_size(g->terms, shift), low->dtype));
    const Term *bound = term_binary(PF_OP_ADD, low, step);

    const Size length = keys->along->limit;
    const int64_t most =
        size_range(length).max < COUNTED_BLOCK ? size_range(length).max : COUNTED_BLOCK;
    const Symbol *block = new_loop(l, size_ceil_div(length, size_of(most)));
    const Symbol *within = new_loop(l, size_of(most));
    const Term *key =
        padded_key(keys, size_add(size_times(size_of_atom(block), most), size_of_atom(within)));
    const Loops by_block = with_loop(with_loop(keys->loops, block), digit);
    const Term *in_block = combined(l, &by_block, within, COMBINE_SUM,
                                    term_cast(term_binary(PF_OP_LT, key, bound), PF_INT32));
    in_block->buffer->pinned = true;
    const Loops by_digit = with_loop(keys->loops, digit);
    const Term *below = combined(l, &by_digit, block, COMBINE_SUM, term_cast(in_block, PF_INT64));
    return combined(l, &keys->loops, digit, COMBINE_MAX,
                    term_select(term_binary(PF_OP_LE, below, rank), bound, low));
}

/* Finds the key of this rank digit by digit, by counting, and then its position among its equals.
 */
static const Term *position_by_counting(Lowering *l, Keys keys, const Term *rank) {
    const Loops all = with_loop(keys.loops, keys.along);
    const DType dtype = keys.term->dtype;
    keys.term = stored_map(l, &all, keys.term);
    rank = stored_map(l, &keys.loops, rank);
    const Term *key = stored_map(l, &keys.loops, integer_like(keys.term, dtype_least(dtype)));
    key->buffer->pinned = true;
    for (int place = 8 * dtype_bytes(dtype) - digit_bits(l); place >= 0; place -= digit_bits(l)) {
        key = with_next_digit(l, &keys, rank, key, place);
    }
    const Term *below = count_of_true(l, &keys, term_binary(PF_OP_LT, keys.term, key));
    const DType counter = size_range(keys.along->limit).max <= INT32_MAX ? PF_INT32 : PF_INT64;
    const Term *is_equal = term_cast(term_binary(PF_OP_EQ, keys.term, key), counter);
    const Stage scan = {STAGE_SCAN,  keys.loops, {1, {keys.along}},
                        COMBINE_SUM, {is_equal}, term_result(l->g->terms, counter)};
    const Term *equals_so_far = stored_by(l, scan, counter, &all);
    const Term *among_equals = term_cast(term_binary(PF_OP_SUB, rank, below), counter);
    return count_of_true(l, &keys, term_binary(PF_OP_LE, equals_so_far, among_equals));
}

/* `rank` is a term of the rows, and is below their length. */
static const Term *position_of_rank(Lowering *l, const Keys *keys, const Term *rank) {
    if (size_guess(keys->along->limit) > BISECTED_ROW) {
        return position_by_counting(l, *keys, rank);
    }
    const Symbol *place = new_loop(l, keys->along->limit);
    return at_position(l, sorted_positions(l, keys, place), place, rank);
}

/* An operand, as rows along the node's dimension. */
typedef struct SortOperand {
    View self;
    int dim;
    Keys keys;
} SortOperand;

static SortOperand sort_operand(Lowering *l, const Node *node, bool descending) {
    SortOperand x = {in_memory(l, view_of(l, get_self(node)))};
    x.dim = get_dim(node, "dim", x.self.shape.rank);
    const Loops along = view_loops(&x.self, 1U << x.dim);
    x.keys = (Keys){view_loops(&x.self, ~(1U << x.dim)),
                    along.count ? along.items[0] : new_loop(l, size_of(1)),
                    key_of(x.self.term, descending)};
    return x;
}

/* `positions` is a term of `rank`, which takes the place of the operand's dimension. */
static void set_values_and_positions(Lowering *l, const SortOperand *x, const Symbol *rank,
                                     const Term *positions) {
    View result = x->self;
    const bool single = size_is(rank->limit, 1);
    if (result.shape.rank) {
        result.shape.dims[x->dim] = rank->limit;
        result.index.dims[x->dim] = single ? size_of(0) : size_of_atom(rank);
    }
    positions = single ? term_with(positions, rank, size_of(0)) : positions;
    View results[2] = {
        computed(l, &result, at_position(l, x->self.term, x->keys.along, positions))};
    result.dtype = PF_INT64;
    results[1] = computed(l, &result, positions);
    for (int i = 0; i < 2; i++) {
        const Shape *shape = &l->node->results.items[i]->shape;
        if (shape->rank < result.shape.rank) {
            shape_remove(&results[i].shape, x->dim);
            shape_remove(&results[i].index, x->dim);
        }
        set_result(l, i, &results[i]);
    }
}

static void lower_sort(Lowering *l, const Node *node) {
    const SortOperand x = sort_operand(l, node, get_bool(node, "descending"));
    const Symbol *rank = new_loop(l, x.keys.along->limit);
    set_values_and_positions(l, &x, rank, sorted_positions(l, &x.keys, rank));
}

static void lower_top_k(Lowering *l, const Node *node) {
    const SortOperand x = sort_operand(l, node, get_bool(node, "largest"));
    const Shape *shape = &node->results.items[0]->shape;
    const Symbol *rank = new_loop(l, shape->rank ? shape->dims[x.dim] : size_of(1));
    const int64_t sorted_length = l->g->schedules == &cpu_schedules ? SORTED_ROW / 2 : SORTED_ROW;
    set_values_and_positions(l, &x, rank, least_positions(l, &x.keys, rank, sorted_length));
}

/* NaNs sort last. A median is the first of them if there is one, unless it ignores them. */
static const Term *rank_of_median(Lowering *l, const SortOperand *x, bool ignores_nan) {
    const Term *length = term_size(l->g->terms, x->keys.along->limit);
    const Term *one = integer_like(length, 1);
    const Term *numbers = length;
    if (dtype_is_float(x->self.dtype)) {
        numbers = count_of_true(l, &x->keys, term_unary(PF_OP_NOT, term_is_nan(x->self.term)));
    }
    const Term *none = term_binary(PF_OP_LT, numbers, one);
    const Term *middle = term_binary(
        PF_OP_SHR, term_binary(PF_OP_SUB, term_select(none, length, numbers), one), one);
    return ignores_nan ? middle
                       : term_select(term_binary(PF_OP_LT, numbers, length), numbers, middle);
}

static void lower_order_statistic(Lowering *l, const Node *node) {
    const SortOperand x = sort_operand(l, node, false);
    const Term *rank = node->op->id == OP_KTHVALUE
                           ? term_size(l->g->terms, size_plus(get_size(node, "k"), -1))
                           : rank_of_median(l, &x, node->op->id == OP_NANMEDIAN_DIM);
    set_values_and_positions(l, &x, new_loop(l, size_of(1)), position_of_rank(l, &x.keys, rank));
}

bool lower_sorting(Lowering *l, const Node *node) {
    switch (node->op->id) {
    case OP_SORT: lower_sort(l, node); break;
    case OP_TOPK: lower_top_k(l, node); break;
    case OP_KTHVALUE:
    case OP_MEDIAN_DIM:
    case OP_NANMEDIAN_DIM: lower_order_statistic(l, node); break;
    default: return false;
    }
    return true;
}
