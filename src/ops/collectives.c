/* Operators that several ranks take together. */
#include "ops/helpers.h"

#include <inttypes.h>

Value *infer_like_input(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    return typed(b, x->dtype, &x->shape);
}

static int64_t group_size_of(const Node *node) {
    const int64_t members = get_int(node, "group_size");
    CHECK(members >= 1 && members <= INT32_MAX, "a group cannot have %" PRId64 " ranks", members);
    return members;
}

static Value *with_rows(Builder *b, const Value *x, Size rows) {
    const Shape shape = rank_of(x) ? with_size(x->shape, 0, rows) : SHAPE(rows);
    return typed(b, x->dtype, &shape);
}

Value *infer_all_gather(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    return with_rows(b, x, size_times(size_at(x, 0), group_size_of(node)));
}

Value *infer_reduce_scatter(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    const Size members = size_of(group_size_of(node));
    check_rank(x, "the input", 1, MAX_RANK);
    require(b, size_eq(size_mod(size_at(x, 0), members), size_of(0)),
            "dimension 0 must divide evenly among %" PRId64 " ranks", members.constant);
    return with_rows(b, x, size_div(size_at(x, 0), members));
}

static Size total_rows(Builder *b, Ints splits) {
    Size total = size_of(0);
    EACH(rows, splits) {
        require(b, size_le(size_of(0), *rows), "a split size must not be negative");
        total = size_add(total, *rows);
    }
    return total;
}

Value *infer_all_to_all(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    const Ints sent = get_ints(node, "input_split_sizes");
    const Ints received = get_ints(node, "output_split_sizes");
    check_rank(x, "the input", 1, MAX_RANK);
    CHECK(sent.count && sent.count == received.count,
          "there are %d input and %d output split sizes; each rank of the group needs one of both",
          sent.count, received.count);
    require(b, size_eq(total_rows(b, sent), size_at(x, 0)),
            "the input split sizes must add up to dimension 0");
    return with_rows(b, x, total_rows(b, received));
}

static OpId plain_form(OpId op) {
    switch (op) {
    case OP_ALL_REDUCE_EACH: return OP_ALL_REDUCE;
    case OP_ALL_GATHER_EACH:
    case OP_ALL_GATHER_AUTOGRAD: return OP_ALL_GATHER;
    case OP_REDUCE_SCATTER_EACH:
    case OP_REDUCE_SCATTER_AUTOGRAD: return OP_REDUCE_SCATTER;
    case OP_ALL_TO_ALL_AUTOGRAD: return OP_ALL_TO_ALL;
    default: return OP_WAIT;
    }
}

Value *expand_collective(Builder *b, const Node *node) {
    const Op *plain = &op_table[plain_form(node->op->id)];
    if (!(node->op->flags & RETURNS_LIST)) {
        return build_node(b, plain, node->args, node->arg_count)->results.items[0];
    }
    const Values inputs = get_tensors(b, node, has_param(node, "inputs") ? "inputs" : "tensors", 1);
    Arg *args = arena_copy(b->arena, node->args, (size_t)node->arg_count, sizeof(Arg));
    EACH(input, inputs) {
        args[0] = arg_value(*input);
        give(b, build_node(b, plain, args, node->arg_count)->results.items[0]);
    }
    return NULL;
}
