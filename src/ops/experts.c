/* _grouped_mm: consecutive rows share an expert's matrix, and `offs` says where each group ends.
 * The matrices of experts that have no rows are never read. */
#include "ir/loop.h"
#include "ops/indexing.h"

/* Up to this many rows for each expert, it is cheaper to read a matrix once for each of its rows
 * than to stop and tell the host where every group lies. */
enum { FEW_ROWS = 2 };

typedef struct ExpertGroups {
    Value *x, *matrices;
    Value *bounds; /* 0, then the end of each group */
    Value *used;   /* the groups that are not empty */
} ExpertGroups;

static void multiply_row_by_row(Builder *b, Value *step, Value **result, const void *data) {
    (void)step;
    const ExpertGroups *g = data;
    const Size experts = size_at(g->matrices, 0);
    Value *rows = iota_along(b, size_at(g->x, 0), 0, 2);
    Value *passed = le(b, slice(b, g->bounds, 0, 1, NONE), rows);
    Value *expert = reduce_dim(b, OP_SUM, passed, 1, false);
    Value *matrices = select_along(b, g->matrices, 0, minimum(b, expert, size_plus(experts, -1)));
    Value *x = unsqueeze(b, widen(b, g->x), 2);
    Value *sums = reduce_dim(b, OP_SUM, mul(b, widen(b, matrices), x), 1, false);
    *result = cast(b, where(b, unsqueeze(b, lt(b, expert, experts), 1), sums, 0), g->x->dtype);
}

static void multiply_group(Builder *b, Value *step, Value **result, const void *data) {
    const ExpertGroups *g = data;
    Value *group = select_along(b, g->used, 0, step);
    const Size expert = size_from_data(b, group);
    Value *first = select_along(b, g->bounds, 0, group);
    const Size start = size_from_data(b, first);
    /* A size of its own, which the schedules take a typical value for. */
    const Size count =
        size_from_data(b, sub(b, select_along(b, g->bounds, 0, add(b, group, 1)), first));
    if (rank_of(g->matrices) == 3) {
        /* A copy, so that converting the operand does not go through all the other rows. */
        Value *rows = select_along(b, g->x, 0, add(b, iota(b, count), first));
        Value *product = matmul(b, rows, pick(b, g->matrices, 0, expert));
        *result = CALL(b, OP_SLICE_SCATTER, *result, product, 0, start, size_add(start, count));
    } else { /* the groups divide the dimension that is summed over, as for a weight's gradient */
        Value *columns = narrow(b, g->x, 1, start, count);
        Value *product = matmul(b, columns, narrow(b, g->matrices, 0, start, count));
        *result = CALL(b, OP_SELECT_SCATTER, *result, product, 0, expert);
    }
}

/* Rows past the last group give zeroes; eager leaves them unset. */
static Value *grouped_product(Builder *b, Value *x, Value *matrices, Value *ends) {
    const Size experts = size_at(ends, 0), rows = size_at(x, 0);
    Shape shape = SHAPE(rows, size_at(matrices, -1));
    Size few = size_of(0);
    if (rank_of(matrices) == 3) {
        require_equal(b, size_at(matrices, 0), experts, "the numbers of matrices and offsets");
        few = size_le(rows, size_times(experts, FEW_ROWS));
    } else {
        shape_insert(&shape, 0, experts);
    }
    Value *result = full(b, shape, 0, x->dtype);
    if (size_is(count_of(result), 0) || size_is(experts, 0)) {
        return result;
    }
    ExpertGroups g = {x, matrices, pad_dim(b, ends, 0, size_of(1), size_of(0), 0)};
    loop_times(b, few, &result, 1, multiply_row_by_row, &g); /* once or not at all */
    if (!size_is(few, 1)) {
        Value *has_rows = gt(b, ends, slice(b, g.bounds, 0, 0, -1));
        g.used = squeeze(b, CALL(b, OP_NONZERO, has_rows), 1);
        loop_times(b, size_mul(size_at(g.used, 0), size_not(few)), &result, 1, multiply_group, &g);
    }
    return result;
}

Value *expand_grouped_mm(Builder *b, const Node *node) {
    Value *x = get_self(node), *y = get_tensor(node, "mat2");
    check_rank(x, "the first operand", 2, 3);
    check_rank(y, "the second operand", 2, 3);
    check_float(x);
    check_same_dtype(x, y);
    require_equal(b, size_at(x, -1), size_at(y, -2), "the inner sizes of a matrix product");
    CHECK(!has_arg(node, "bias"), "PyTorch's _grouped_mm takes no bias");
    CHECK(get_dtype(node, "out_dtype", x->dtype) == x->dtype, "`out_dtype` must be the operands'");
    if (rank_of(x) == 3 && rank_of(y) == 3) {
        return CALL(b, OP_BMM, x, y);
    }
    Value *ends = get_tensor(node, "offs");
    check_index(ends);
    check_rank(ends, "`offs`", 1, 1);
    if (rank_of(x) == 2) {
        return grouped_product(b, x, y, ends);
    }
    y = transpose(b, y, 0, 1);
    return transpose(b, grouped_product(b, y, transpose(b, x, 1, 2), ends), 0, 1);
}
