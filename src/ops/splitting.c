/* Cutting a tensor into pieces, and putting pieces together. */
#include "ops/helpers.h"

/* Keeps a damaged archive from asking for more results than memory holds. */
enum { MAX_PIECES = 1 << 20 };

static int checked_pieces(int64_t count) {
    if (count > MAX_PIECES) {
        fail(PF_UNSUPPORTED, "a tensor cannot be cut into more than %d pieces", MAX_PIECES);
    }
    return (int)count;
}

/* For when the arguments do not tell how many pieces there are. */
static int exported_result_count(const Node *node) {
    int count = node->results.count ? node->results.count : node->meta->result_count;
    if (!count) {
        fail(PF_UNSUPPORTED, "the number of pieces must be fixed when the model is exported");
    }
    return count;
}

static int split_dim(const Node *node) {
    check_rank(get_self(node), "the tensor", 1, MAX_RANK);
    return get_dim(node, "dim", rank_of(get_self(node)));
}

Value *expand_split_with_sizes(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = split_dim(node);
    Ints sizes = get_ints(node, "split_sizes");
    Size start = size_of(0);
    EACH(size, sizes) {
        give(b, narrow(b, x, dim, start, *size));
        start = size_add(start, *size);
    }
    require_equal(b, start, size_at(x, dim), "the pieces' total size and the dimension's");
    return NULL;
}

/* `count` pieces of `length`, of which the last may be shorter. */
static Value *split_evenly(Builder *b, Value *x, int dim, Size length, int64_t count) {
    CHECK(count > 0, "there must be at least one piece");
    Size *sizes = NEW_ARRAY(b->arena, Size, checked_pieces(count));
    for (int64_t i = 0; i < count; i++) {
        sizes[i] = length;
    }
    Size last = sizes[count - 1] = size_sub(size_at(x, dim), size_times(length, count - 1));
    require(b, size_and(size_le(last, length), size_le(size_min(length, size_of(count > 1)), last)),
            "at this size there would not be %lld pieces, as when exported", (long long)count);
    return give_all(b, BUILD(b, OP_SPLIT_WITH_SIZES, x, ((Ints){sizes, (int)count}), dim));
}

Value *expand_split(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = split_dim(node);
    Size length = get_size(node, "split_size");
    if (size_is(size_at(x, dim), 0)) {
        return x;
    }
    require(b, size_lt(size_of(0), length), "`split_size` must be positive");
    Size count = size_ceil_div(size_at(x, dim), length);
    int64_t pieces = size_is_constant(count) ? count.constant : exported_result_count(node);
    return split_evenly(b, x, dim, length, pieces);
}

Value *expand_chunk(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = split_dim(node);
    int64_t chunks = get_int(node, "chunks");
    CHECK(chunks > 0, "`chunks` must be positive");
    Size size = size_at(x, dim);
    Size length = size_ceil_div(size, size_of(chunks));
    if (size_is_constant(size) && size.constant) {
        chunks = size_ceil_div(size, length).constant;
    }
    return split_evenly(b, x, dim, length, chunks);
}

Value *expand_unbind(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = split_dim(node);
    int count = checked_pieces(constant_of(size_at(x, dim), "the size of an unbound dimension"));
    for (int i = 0; i < count; i++) {
        give(b, pick(b, x, dim, i));
    }
    return NULL;
}

/* The first pieces are longer by one. */
static Value *split_in_sections(Builder *b, Value *x, int dim, int64_t sections) {
    CHECK(sections > 0, "the number of sections must be positive");
    Size shortest = size_div(size_at(x, dim), size_of(sections));
    Size longer = size_mod(size_at(x, dim), size_of(sections));
    Size start = size_of(0);
    for (int i = 0; i < checked_pieces(sections); i++) {
        Size length = size_add(shortest, size_lt(size_of(i), longer));
        give(b, narrow(b, x, dim, start, length));
        start = size_add(start, length);
    }
    return NULL;
}

static Value *split_at(Builder *b, Value *x, int dim, Ints cuts) {
    Size start = size_of(0);
    EACH(cut, cuts) {
        give(b, slice(b, x, dim, start, *cut));
        start = *cut;
    }
    give(b, slice(b, x, dim, start, NONE));
    return NULL;
}

static Value *split_by(Builder *b, const Node *node, int dim) {
    Value *x = get_self(node);
    const Arg *how = &node->args[1];
    if (how->kind == ARG_INTS) {
        return split_at(b, x, dim, how->ints);
    }
    if (has_param(node, "sections")) {
        return split_in_sections(b, x, dim, get_int(node, "sections"));
    }
    CHECK(arg_is_tensor(how), "the indices or sections must be a tensor");
    check_rank(how->value, "the tensor of indices", 0, 1);
    if (!rank_of(how->value)) {
        int sections = exported_result_count(node);
        require_equal(b, integer_item(b, how->value), size_of(sections),
                      "the number of sections and the number when exported");
        return split_in_sections(b, x, dim, sections);
    }
    int count = checked_pieces(constant_of(count_of(how->value), "the number of indices"));
    Size *cuts = NEW_ARRAY(b->arena, Size, count);
    for (int i = 0; i < count; i++) {
        cuts[i] = integer_item(b, pick(b, how->value, 0, i));
    }
    return split_at(b, x, dim, (Ints){cuts, count});
}

Value *expand_tensor_split(Builder *b, const Node *node) {
    return split_by(b, node, split_dim(node));
}

static Value *split_equally_by(Builder *b, const Node *node, int least_rank, int dim) {
    check_rank(get_self(node), "the tensor", least_rank, MAX_RANK);
    split_by(b, node, dim);
    if (has_param(node, "sections")) {
        require(
            b,
            size_eq(size_mod(size_at(get_self(node), dim), get_size(node, "sections")), size_of(0)),
            "the number of sections must divide the dimension's size");
    }
    return NULL;
}

Value *expand_hsplit(Builder *b, const Node *node) {
    return split_equally_by(b, node, 1, rank_of(get_self(node)) > 1);
}

Value *expand_vsplit(Builder *b, const Node *node) {
    return split_equally_by(b, node, 2, 0);
}

Value *expand_dsplit(Builder *b, const Node *node) {
    return split_equally_by(b, node, 3, 2);
}

Value *expand_stack(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 1);
    return stack_all(b, tensors.items, tensors.count,
                     get_dim(node, "dim", rank_of(tensors.items[0]) + 1));
}

/* hstack, vstack, dstack and column_stack */
Value *expand_stack_along(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 1);
    OpId op = node->op->id;
    int rank = op == OP_HSTACK ? 1 : op == OP_DSTACK ? 3 : 2;
    EACH(x, tensors) {
        *x = op == OP_COLUMN_STACK && rank_of(*x) < 2 ? along(b, *x, 0, 2)
                                                      : at_least_rank(b, *x, rank);
    }
    int dim = op == OP_VSTACK ? 0 : op == OP_DSTACK ? 2 : rank_of(tensors.items[0]) > 1;
    return cat_all(b, tensors.items, tensors.count, dim);
}

Value *expand_chunk_cat(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 1);
    int dim = get_dim(node, "dim", rank_of(tensors.items[0]));
    Size chunks = get_size(node, "num_chunks");
    require(b, size_lt(size_of(0), chunks), "`num_chunks` must be positive");
    EACH(x, tensors) {
        Size missing = size_mod(size_times(size_at(*x, dim), -1), chunks);
        Value *padded = pad_dim(b, *x, dim, size_of(0), missing, 0);
        *x = unflatten(b, flatten(b, padded, dim, -1), dim, SHAPE(chunks, -1));
    }
    return cat_all(b, tensors.items, tensors.count, dim + 1);
}
