#include "frontend/row_major.h"

#include "ir/args.h"

bool input_is_row_major(const Value *input) {
    if (input->data) {
        return tensor_is_dense(input->data);
    }
    Shape strides = shape_strides(&input->shape);
    return input->layout && shape_same(&input->layout->strides, &strides);
}

typedef struct OperandLayouts {
    const bool *row_major;
    bool all;
} OperandLayouts;

static void check_operand(void *data, Arg *operand) {
    OperandLayouts *operands = data;
    operands->all &= !arg_is_tensor(operand) || operands->row_major[operand->value->id];
}

static bool is_among(const Node *node, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        if (string_starts_with(node->op->name, names[i])) {
            return true;
        }
    }
    return false;
}

static bool is_row_major_clone(const Node *node) {
    return node && node->op->id == OP_CLONE && has_arg(node, "memory_format") &&
           size_is(get_arg(node, "memory_format")->size, FORMAT_CONTIGUOUS);
}

/* Contiguous tensors with dimensions of size 1 may also pass for channels-last, and so may a cat
 * of them, which then is not contiguous. One input that cannot pass settles it. */
static bool may_give_channels_last(const Node *cat) {
    const int rank = cat->results.items[0]->shape.rank;
    if (rank != 4 && rank != 5) {
        return false;
    }
    EACH(item, cat->args[0].list) {
        const Shape *shape = &item->value->shape;
        if (shape->rank == rank && size_known_le(size_of(2), shape->dims[1]) &&
            size_known_le(size_of(2), shape_product(shape, 2, rank))) {
            return false;
        }
    }
    return true;
}

bool results_are_row_major(const Node *node, const bool *row_major) {
    static const char *const always[] = {"aten.mm.",        "aten.bmm.",     "aten.addmm.",
                                         "aten.embedding.", "aten.full.",    "aten.arange.",
                                         "aten._softmax.",  "aten.softmax.", "aten.linear."};
    static const char *const if_operands_are[] = {"aten.view.",       "aten.reshape.",
                                                  "aten.unsqueeze.",  "aten.squeeze.",
                                                  "aten.flatten.",    "aten.clone.",
                                                  "aten._to_copy.",   "aten.cat.",
                                                  "aten.layer_norm.", "aten.native_layer_norm.",
                                                  "aten.sum.",        "aten.mean."};
    if (is_row_major_clone(node) || is_among(node, always, COUNT_OF(always)) ||
        needs_row_major_copy(node, row_major)) {
        return !has_param(node, "storage_offset");
    }
    if (has_arg(node, "memory_format") &&
        !size_is(get_arg(node, "memory_format")->size, FORMAT_PRESERVE)) {
        return false;
    }
    if (node->op->id == OP_CAT && may_give_channels_last(node)) {
        return false;
    }
    OperandLayouts operands = {row_major, true};
    node_each_operand(node, check_operand, &operands);
    return operands.all && ((node->op->flags & POINTWISE) ||
                            is_among(node, if_operands_are, COUNT_OF(if_operands_are)));
}

/* A view that joins no dimensions suits any strides. */
static bool only_splits(const Shape *from, const Shape *to) {
    int next = 0;
    for (int d = 0; d < from->rank; d++) {
        Size product = size_of(1);
        while (!size_same(product, from->dims[d]) && next < to->rank) {
            product = size_mul(product, to->dims[next++]);
        }
        if (!size_same(product, from->dims[d])) {
            return false;
        }
    }
    return true;
}

bool needs_row_major_copy(const Node *node, const bool *row_major) {
    if (!node->graph->program->functional) {
        return false;
    }
    if (has_param(node, "storage_offset")) {
        return !is_row_major_clone(get_self(node)->node);
    }
    bool is_view = node->op->id == OP_VIEW || node->op->id == OP_VIEW_DTYPE ||
                   string_equal(node->op->name, "aten._unsafe_view.default") ||
                   string_equal(node->op->name, "aten.view_as.default");
    return is_view && !row_major[get_self(node)->id] &&
           !only_splits(&get_self(node)->shape, &node->results.items[0]->shape);
}
