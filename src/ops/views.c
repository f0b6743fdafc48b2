/* Operators that show the same elements in another arrangement. */
#include "ops/helpers.h"

#include <string.h>

Value *expand_alias(Builder *b, const Node *node) {
    (void)b;
    return get_self(node);
}

/* NAME_copy is NAME, whose arguments are the same, as a new tensor. */
Value *expand_view_copy(Builder *b, const Node *node) {
    const char *name = node->op->name;
    const char *suffix = strstr(name, "_copy");
    const char *view_name =
        string_printf(b->arena, "%.*s%s", (int)(suffix - name), name, suffix + strlen("_copy"));
    const Op *op = program_find_op(b->graph->program, view_name, &(bool){false});
    ENSURE(op);
    const Node *view = build_node(b, op, node->args, node->arg_count);
    EACH(result, view->results) {
        give(b, copy_of(b, *result));
    }
    return NULL;
}

Value *expand_reshape_as(Builder *b, const Node *node) {
    return reshape(b, get_self(node), get_tensor(node, "other")->shape);
}

Value *expand_reshape_alias(Builder *b, const Node *node) {
    return reshape(b, get_self(node), get_shape(node, "size"));
}

Value *expand_flatten(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (!has_param(node, "start_dim")) {
        return flatten(b, x, 0, -1);
    }
    return flatten(b, x, get_dim(node, "start_dim", rank_of(x)),
                   get_dim(node, "end_dim", rank_of(x)));
}

Value *expand_unflatten(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return unflatten(b, x, get_dim(node, "dim", rank_of(x)), get_shape(node, "sizes"));
}

Value *expand_unsqueeze(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return unsqueeze(b, x, get_dim(node, "dim", rank_of(x) + 1));
}

Value *expand_squeeze(Builder *b, const Node *node) {
    Value *x = get_self(node);
    unsigned dims = get_exact_dim_set(node, "dim", rank_of(x));
    Shape shape = {0};
    for (int d = 0; d < rank_of(x); d++) {
        Size size = x->shape.dims[d];
        if (dims & DIM(d) && size_is(size, 1)) {
            continue;
        }
        if (dims & DIM(d)) {
            require(b, size_ne(size, size_of(1)),
                    "a size of 1 in dimension %d would be squeezed, changing the rank", d);
        }
        shape_push(&shape, size);
    }
    return reshape(b, x, shape);
}

Value *at_least_rank(Builder *b, Value *x, int rank) {
    if (rank == 3 && rank_of(x) < 3) {
        return unsqueeze(b, to_rank(b, x, 2), 2);
    }
    return to_rank(b, x, rank);
}

static Value *give_at_least(Builder *b, const Node *node, int rank) {
    if (has_param(node, "self")) {
        return at_least_rank(b, get_self(node), rank);
    }
    Values tensors = get_tensors(b, node, "tensors", 0);
    EACH(x, tensors) {
        give(b, at_least_rank(b, *x, rank));
    }
    return NULL;
}

Value *expand_atleast_1d(Builder *b, const Node *node) {
    return give_at_least(b, node, 1);
}

Value *expand_atleast_2d(Builder *b, const Node *node) {
    return give_at_least(b, node, 2);
}

Value *expand_atleast_3d(Builder *b, const Node *node) {
    return give_at_least(b, node, 3);
}

Value *expand_expand_as(Builder *b, const Node *node) {
    return expand(b, get_self(node), get_tensor(node, "other")->shape);
}

Value *expand_broadcast_tensors(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 0);
    Shape shape = {0};
    EACH(x, tensors) {
        shape = broadcast_shapes(b, &shape, &(*x)->shape);
    }
    EACH(x, tensors) {
        give(b, expand(b, *x, shape));
    }
    return NULL;
}

Value *expand_meshgrid(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 1);
    const char *order = has_param(node, "indexing") ? get_string(node, "indexing") : "ij";
    CHECK(string_equal(order, "ij") || string_equal(order, "xy"),
          "`indexing` must be \"ij\" or \"xy\"");
    bool swaps = string_equal(order, "xy") && tensors.count > 1;
    Shape shape = {0};
    EACH(x, tensors) {
        check_rank(*x, "each tensor", 0, 1);
        shape_push(&shape, count_of(*x));
    }
    for (int i = 0; i < tensors.count; i++) {
        Value *grid = expand(b, along(b, tensors.items[i], i, shape.rank), shape);
        give(b, swaps ? transpose(b, grid, 0, 1) : grid);
    }
    return NULL;
}

Value *expand_transpose(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return transpose(b, x, get_dim(node, "dim0", rank_of(x)), get_dim(node, "dim1", rank_of(x)));
}

Value *expand_t(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the tensor", 0, 2);
    return transpose(b, x, 0, -1);
}

Value *expand_matrix_transpose(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return rank_of(x) ? transpose(b, x, -2, -1) : x;
}

Value *expand_reverse_dims(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Shape order = {0};
    for (int d = rank_of(x) - 1; d >= 0; d--) {
        shape_push(&order, size_of(d));
    }
    return permute(b, x, order);
}

Value *expand_movedim(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int rank = rank_of(x);
    if (get_arg(node, "source")->kind == ARG_INT) {
        return move_dim(b, x, get_dim(node, "source", rank), get_dim(node, "destination", rank));
    }
    Ints from = get_ints(node, "source");
    Ints to = get_ints(node, "destination");
    CHECK(from.count == to.count, "`source` and `destination` must be equally long");
    Shape order = dims_in(dim_range(0, rank) & ~get_exact_dim_set(node, "source", rank));
    get_exact_dim_set(node, "destination", rank);
    for (int d = 0; d < rank; d++) {
        for (int i = 0; i < to.count; i++) {
            if (wrap_dim(to.items[i].constant, rank) == d) {
                shape_insert(&order, d, from.items[i]);
            }
        }
    }
    return permute(b, x, order);
}

/* Counts a negative position from the end. */
static Size from_front(Size position, Size size) {
    return size_select(size_lt(position, size_of(0)), size_add(position, size), position);
}

static Size selected_position(Builder *b, const Node *node, int dim) {
    check_rank(get_self(node), "the tensor", 1, MAX_RANK);
    Size index = get_size(node, "index");
    Size size = size_at(get_self(node), dim);
    Size inside = size_and(size_le(size_times(size, -1), index), size_lt(index, size));
    if (!size_is(inside, 1)) {
        require(b, inside, "index %s is out of range for a dimension of size %s",
                size_string(b->arena, index), size_string(b->arena, size));
    }
    return from_front(index, size);
}

Value *expand_select(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = get_dim(node, "dim", rank_of(x));
    return squeeze(b, narrow(b, x, dim, selected_position(b, node, dim), size_of(1)), dim);
}

Value *expand_narrow(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = get_dim(node, "dim", rank_of(x));
    const Arg *given = get_arg(node, "start");
    Size start = arg_is_tensor(given) ? integer_item(b, given->value) : get_size(node, "start");
    return narrow(b, x, dim, from_front(start, size_at(x, dim)), get_size(node, "length"));
}

Value *expand_select_scatter(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = get_dim(node, "dim", rank_of(x));
    Size position = selected_position(b, node, dim);
    Value *source = cast(b, unsqueeze(b, get_tensor(node, "src"), dim), x->dtype);
    Shape shape = with_size(x->shape, dim, size_of(1));
    require_shape(b, source, &shape, "`src`, with the selected dimension,");
    return CALL(b, OP_SLICE_SCATTER, x, source, dim, position, size_plus(position, 1));
}

Value *expand_as_strided_scatter(Builder *b, const Node *node) {
    Value *x = get_self(node);
    Value *source = get_tensor(node, "src");
    Shape shape = get_shape(node, "size");
    require_shape(b, source, &shape, "`src`");
    Value *positions = CALL(b, OP_AS_STRIDED, iota(b, count_of(x)), &shape, get_arg(node, "stride"),
                            get_arg(node, "storage_offset"));
    Value *flat = flatten(b, x, 0, -1);
    return reshape(b, CALL(b, OP_INDEX_PUT, flat, LIST(positions), cast(b, source, x->dtype)),
                   x->shape);
}
