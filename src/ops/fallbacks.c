#include "ops/geometry.h"
#include "ops/indexing.h"

#include <string.h>

static bool is_mask(const Arg *index) {
    return arg_is_tensor(index) &&
           (index->value->dtype == PF_BOOL || index->value->dtype == PF_UINT8);
}

static bool has_mask(const Node *node) {
    EACH(index, get_arg(node, "indices")->list) {
        if (is_mask(index)) {
            return true;
        }
    }
    return false;
}

static bool is_sum_or_mean(const char *reduction) {
    return !strcmp(reduction, "sum") || !strcmp(reduction, "mean");
}

static bool reduces_in_one_step(const Node *node) {
    const char *how = get_string(node, "reduce");
    return get_bool(node, "include_self") &&
           (!strcmp(how, "prod") || !strcmp(how, "amax") || !strcmp(how, "amin"));
}

const Op *op_for_arguments(const Node *node) {
    switch (node->op->id) {
    case OP_INDEX:
    case OP_INDEX_BY_MASK: return &op_table[has_mask(node) ? OP_INDEX_BY_MASK : OP_INDEX];
    case OP_INDEX_PUT:
    case OP_INDEX_PUT_BY_MASK:
        return &op_table[has_mask(node) ? OP_INDEX_PUT_BY_MASK : OP_INDEX_PUT];
    case OP_SCATTER_REDUCE:
    case OP_SCATTER_REDUCE_IN_STEPS:
        return &op_table[reduces_in_one_step(node) ? OP_SCATTER_REDUCE
                                                   : OP_SCATTER_REDUCE_IN_STEPS];
    case OP_ATTENTION:
    case OP_ATTENTION_IN_STEPS:
        return &op_table[attention_is_plain(node) ? OP_ATTENTION : OP_ATTENTION_IN_STEPS];
    case OP_FLASH_ATTENTION:
    case OP_FLASH_ATTENTION_IN_STEPS:
        return &op_table[attention_is_plain(node) ? OP_FLASH_ATTENTION
                                                  : OP_FLASH_ATTENTION_IN_STEPS];
    default: return node->op;
    }
}

static void require_mask_fits(Builder *b, const Value *x, int first, const Value *mask) {
    CHECK(first + rank_of(mask) <= rank_of(x), "too many indices for a tensor of rank %d",
          rank_of(x));
    Shape covered = shape_of((Ints){x->shape.dims + first, rank_of(mask)});
    require_shape(b, mask, &covered, "the mask");
}

/* Replaces each mask by the coordinates of its true elements. One of rank 0 adds a dimension. */
static Arg integer_indices(Builder *b, const Node *node, Value **x) {
    Values integers = {0};
    EACH(index, get_arg(node, "indices")->list) {
        if (!is_mask(index)) {
            PUSH(b->arena, integers, arg_is_tensor(index) ? index->value : NULL);
            continue;
        }
        if (rank_of(index->value) == 0) {
            *x = unsqueeze(b, *x, integers.count);
        }
        Value *mask = to_rank(b, index->value, 1);
        require_mask_fits(b, *x, integers.count, mask);
        Value *coordinates = CALL(b, OP_NONZERO, mask);
        for (int i = 0; i < rank_of(mask); i++) {
            PUSH(b->arena, integers, pick(b, coordinates, 1, i));
        }
    }
    return tensor_list(b, integers.items, integers.count);
}

Value *expand_index_by_mask(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Arg indices = integer_indices(b, node, &x);
    return CALL(b, OP_INDEX, x, indices);
}

/* The mask, shaped to broadcast to self, if there is no other index; else NULL. */
static Value *lone_mask(Builder *b, const Node *node) {
    const Arg *indices = get_arg(node, "indices");
    Value *x = get_self(node), *mask = NULL;
    int first = 0;
    for (int i = 0; i < indices->list.count; i++) {
        if (!arg_is_tensor(&indices->list.items[i])) {
            continue;
        }
        if (mask) {
            return NULL;
        }
        mask = indices->list.items[i].value;
        first = i;
    }
    ENSURE(mask);
    require_mask_fits(b, x, first, mask);
    while (first + rank_of(mask) < rank_of(x)) {
        mask = unsqueeze(b, mask, -1);
    }
    return cast(b, mask, PF_BOOL);
}

Value *expand_index_put_by_mask(Builder *b, const Node *node) {
    Value *x = get_self(node), *values = get_tensor(node, "values");
    bool accumulate = get_bool(node, "accumulate");
    /* With one value for all, the number of true elements need not be known. */
    Value *mask = size_is(count_of(values), 1) ? lone_mask(b, node) : NULL;
    if (mask) {
        Value *value = cast(b, reshape(b, values, (Shape){0}), x->dtype);
        return where(b, mask, accumulate ? add(b, x, value) : value, x);
    }
    Arg indices = integer_indices(b, node, &x);
    return reshape(b, CALL(b, OP_INDEX_PUT, x, indices, values, accumulate), get_self(node)->shape);
}

static Arg neutral_element(const char *how, DType dtype) {
    bool real = dtype_is_float(dtype);
    if (!strcmp(how, "amax")) {
        return real ? arg_float(-INFINITY) : arg_int(dtype_least(dtype));
    }
    if (!strcmp(how, "amin")) {
        return real ? arg_float(INFINITY) : arg_int(dtype_greatest(dtype));
    }
    if (!strcmp(how, "prod")) {
        return arg_int(1);
    }
    CHECK(is_sum_or_mean(how), "unknown reduction '%s'", how);
    return arg_int(0);
}

Value *expand_scatter_reduce(Builder *b, const Node *node) {
    Value *x = get_self(node), *index = get_tensor(node, "index"),
          *source = get_tensor(node, "src");
    const Arg *dim = get_arg(node, "dim");
    const char *how = get_string(node, "reduce");
    bool with_self = get_bool(node, "include_self"), averages = !strcmp(how, "mean");
    Arg neutral = neutral_element(how, x->dtype);
    if (!with_self) {
        x = CALL(b, OP_SCATTER_VALUE, x, dim, index, neutral);
    }
    if (!is_sum_or_mean(how)) {
        return CALL(b, OP_SCATTER_REDUCE, x, dim, index, source, how);
    }
    Value *sums = CALL(b, OP_SCATTER_ADD, x, dim, index, source);
    if (!averages) {
        return sums;
    }
    Value *counts = CALL(b, OP_SCATTER_ADD, full(b, x->shape, (int)with_self, PF_INT32), dim, index,
                         full(b, index->shape, 1, PF_INT32));
    counts = maximum(b, counts, 1);
    Value *means = dtype_is_float(x->dtype) ? divide(b, widen(b, sums), counts)
                                            : floor_divide(b, sums, counts);
    return cast(b, means, x->dtype);
}
