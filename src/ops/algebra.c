#include "ops/indexing.h"

#include <string.h>

/* Labels 0 to 51 are the letters. The rest are what an ellipsis covers, counted from its end. */
enum { ALPHABET = 26, LETTERS = 2 * ALPHABET, LABEL_COUNT = 64 };

typedef uint64_t LabelSet;

#define LABEL(label) ((LabelSet)1 << (label))

/* A tensor with a label for each dimension. */
typedef struct Labelled {
    Value *value;
    Shape labels;
} Labelled;

static int label_at(const Shape *labels, int dim) {
    return (int)labels->dims[dim].constant;
}

static LabelSet set_of(const Shape *labels) {
    LabelSet set = 0;
    for (int d = 0; d < labels->rank; d++) {
        set |= LABEL(label_at(labels, d));
    }
    return set;
}

/* -1 if it is not there. */
static int find_label(const Shape *labels, int label) {
    for (int d = 0; d < labels->rank; d++) {
        if (label_at(labels, d) == label) {
            return d;
        }
    }
    return -1;
}

static Shape labels_in(const Shape *labels, LabelSet set) {
    Shape chosen = {0};
    for (int d = 0; d < labels->rank; d++) {
        if (set & LABEL(label_at(labels, d))) {
            shape_push(&chosen, labels->dims[d]);
        }
    }
    return chosen;
}

/* 1 for a label that x lacks. */
static Shape sizes_of(const Labelled *x, const Shape *labels) {
    Shape sizes = {0};
    for (int i = 0; i < labels->rank; i++) {
        int dim = find_label(&x->labels, label_at(labels, i));
        shape_push(&sizes, dim < 0 ? size_of(1) : size_at(x->value, dim));
    }
    return sizes;
}

/* Orders the dimensions as `labels` does, which has all of x's and may have more. */
static Value *arranged(Builder *b, const Labelled *x, Shape labels) {
    Shape order = labels_in(&labels, set_of(&x->labels));
    for (int i = 0; i < order.rank; i++) {
        order.dims[i] = size_of(find_label(&x->labels, label_at(&order, i)));
    }
    return reshape(b, permute(b, x->value, order), sizes_of(x, &labels));
}

static Labelled sum_all_but(Builder *b, Labelled x, LabelSet kept) {
    unsigned dims = 0;
    for (int d = 0; d < x.labels.rank; d++) {
        dims |= kept & LABEL(label_at(&x.labels, d)) ? 0 : DIM(d);
    }
    if (!dims) {
        return x;
    }
    return (Labelled){reduce(b, OP_SUM, x.value, dims, false), labels_in(&x.labels, kept)};
}

static Value *as_matrices(Builder *b, const Labelled *x, Shape batch, Shape rows, Shape columns) {
    Value *ordered = arranged(b, x, joined_shapes(joined_shapes(batch, rows), columns));
    int end = batch.rank + rows.rank;
    const Shape *sizes = &ordered->shape;
    return reshape(b, ordered,
                   SHAPE(shape_product(sizes, 0, batch.rank), shape_product(sizes, batch.rank, end),
                         shape_product(sizes, end, sizes->rank)));
}

/* Multiplies, and sums over the labels that are not `kept`. */
static Labelled contract(Builder *b, Labelled x, Labelled y, LabelSet kept) {
    LabelSet shared = set_of(&x.labels) & set_of(&y.labels);
    x = sum_all_but(b, x, kept | shared);
    y = sum_all_but(b, y, kept | shared);
    Shape batch = labels_in(&x.labels, shared & kept), inner = labels_in(&x.labels, shared & ~kept);
    Shape rows = labels_in(&x.labels, ~shared), columns = labels_in(&y.labels, ~shared);
    Shape common = joined_shapes(batch, inner), left = joined_shapes(batch, rows);
    Shape of_x = sizes_of(&x, &common), of_y = sizes_of(&y, &common);
    for (int i = 0; i < common.rank; i++) {
        require_equal(b, of_x.dims[i], of_y.dims[i], "the sizes of matching dimensions");
    }
    Shape labels = joined_shapes(left, columns);
    if (!inner.rank) {
        Value *first = arranged(b, &x, labels);
        return (Labelled){mul(b, first, arranged(b, &y, labels)), labels};
    }
    Value *first = as_matrices(b, &x, batch, rows, inner);
    Value *product = CALL(b, OP_BMM, first, as_matrices(b, &y, batch, inner, columns));
    return (Labelled){
        reshape(b, product, joined_shapes(sizes_of(&x, &left), sizes_of(&y, &columns))), labels};
}

/* Einsum */

static int letter_label(char letter) {
    if (letter >= 'A' && letter <= 'Z') {
        return letter - 'A';
    }
    CHECK(letter >= 'a' && letter <= 'z', "the equation's subscripts must be letters");
    return letter - 'a' + ALPHABET;
}

/* Reads one operand's subscripts. `*ellipsis` is where in them it has one, or -1. */
static Shape read_subscripts(const char **text, int *ellipsis) {
    Shape labels = {0};
    *ellipsis = -1;
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        if (string_starts_with(*text, "...") && *ellipsis < 0) {
            *ellipsis = labels.rank;
            *text += 2;
        } else if (**text != ' ') {
            shape_push(&labels, size_of(letter_label(**text)));
        }
    }
    return labels;
}

static void insert_ellipsis(Shape *labels, int position, int count) {
    if (count > LABEL_COUNT - LETTERS) {
        fail(PF_UNSUPPORTED, "an ellipsis can cover at most %d dimensions", LABEL_COUNT - LETTERS);
    }
    for (int i = 0; i < count; i++) {
        shape_insert(labels, position, size_of(LETTERS + i));
    }
}

typedef struct Equation {
    VEC(Labelled) operands;
    Shape result;
} Equation;

static Shape result_labels(const char *text, LabelSet used, LabelSet repeated) {
    int ellipsis = 0, covered = 0;
    Shape labels = {0};
    if (*text) {
        CHECK(string_starts_with(text, "->"), "the equation does not fit the operands");
        text += 2;
        labels = read_subscripts(&text, &ellipsis);
        CHECK(!*text, "the equation has more than one result");
    } else {
        for (int label = 0; label < LETTERS; label++) {
            if (used & ~repeated & LABEL(label)) {
                shape_push(&labels, size_of(label));
            }
        }
    }
    for (int d = 0; d < labels.rank; d++) {
        CHECK(used & LABEL(label_at(&labels, d)) && find_label(&labels, label_at(&labels, d)) == d,
              "each subscript of the result must occur once, and in an operand too");
    }
    for (LabelSet rest = used >> LETTERS; rest && ellipsis >= 0; rest >>= 1) {
        covered++;
    }
    insert_ellipsis(&labels, ellipsis, covered);
    return labels;
}

static Equation read_equation(Builder *b, const char *text, Values tensors) {
    Equation equation = {0};
    LabelSet used = 0, repeated = 0;
    for (int i = 0; i < tensors.count; i++) {
        CHECK(i == 0 || *text++ == ',', "the equation has fewer operands than were given");
        int ellipsis;
        Shape labels = read_subscripts(&text, &ellipsis);
        if (ellipsis >= 0) {
            insert_ellipsis(&labels, ellipsis, rank_of(tensors.items[i]) - labels.rank);
        }
        CHECK(labels.rank == rank_of(tensors.items[i]),
              "operand %d does not have a subscript for each dimension", i);
        for (int d = 0; d < labels.rank; d++) {
            repeated |= used & LABEL(label_at(&labels, d));
            used |= LABEL(label_at(&labels, d));
        }
        PUSH(b->arena, equation.operands, (Labelled){tensors.items[i], labels});
    }
    equation.result = result_labels(text, used, repeated);
    return equation;
}

/* Takes the diagonal for a repeated label. */
static Labelled without_repeats(Builder *b, Labelled x) {
    for (int d = 0; d < x.labels.rank; d++) {
        int first = find_label(&x.labels, label_at(&x.labels, d));
        if (first == d) {
            continue;
        }
        require_equal(b, size_at(x.value, first), size_at(x.value, d),
                      "the sizes under a repeated subscript");
        x.value = move_dim(b, CALL(b, OP_DIAGONAL, x.value, 0, first, d), -1, first);
        shape_remove(&x.labels, d--);
    }
    return x;
}

/* Also drops dimensions of size 1, which broadcast. */
static Labelled simplified(Builder *b, Labelled x) {
    x = without_repeats(b, x);
    LabelSet units = 0;
    for (int d = 0; d < x.labels.rank; d++) {
        units |= size_is(size_at(x.value, d), 1) ? LABEL(label_at(&x.labels, d)) : 0;
    }
    Shape labels = labels_in(&x.labels, ~units);
    return (Labelled){reshape(b, x.value, sizes_of(&x, &labels)), labels};
}

static Labelled take_operand(Equation *equation, Size position) {
    int count = --equation->operands.count;
    int64_t i = constant_of(position, "the path");
    CHECK(i >= 0 && i <= count, "the path names an operand that does not exist");
    Labelled *items = equation->operands.items, taken = items[i];
    memmove(items + i, items + i + 1, (size_t)(count - i) * sizeof taken);
    return taken;
}

/* A path lists pairs of operands, whose product then goes last. */
static void contract_next_pair(Builder *b, Equation *equation, Ints path, int step) {
    Size first = size_of(step ? equation->operands.count - 1 : 0), second = size_of(step ? 0 : 1);
    if (path.count) {
        first = path.items[(size_t)step * 2];
        second = path.items[(size_t)step * 2 + 1];
    }
    Labelled x = take_operand(equation, first);
    Labelled y = take_operand(equation, size_sub(second, size_lt(first, second)));
    LabelSet kept = set_of(&equation->result);
    EACH(other, equation->operands) {
        kept |= set_of(&other->labels);
    }
    PUSH(b->arena, equation->operands, contract(b, x, y, kept));
}

Value *expand_einsum(Builder *b, const Node *node) {
    Values tensors = get_tensors(b, node, "tensors", 1);
    Equation equation = read_equation(b, get_string(node, "equation"), tensors);
    Ints path = tensors.count > 1 ? get_ints(node, "path") : (Ints){0};
    CHECK(!path.count || path.count == 2 * (tensors.count - 1),
          "the path does not fit the operands");
    EACH(operand, equation.operands) {
        /* A lone operand's sum over a dimension of size 1 still copies and promotes. */
        *operand = tensors.count > 1 ? simplified(b, *operand) : without_repeats(b, *operand);
    }
    for (int step = 0; step < tensors.count - 1; step++) {
        contract_next_pair(b, &equation, path, step);
    }
    Labelled result = sum_all_but(b, equation.operands.items[0], set_of(&equation.result));
    return arranged(b, &result, equation.result);
}

Value *expand_tensordot(Builder *b, const Node *node) {
    Value *x = get_self(node), *y = get_tensor(node, "other");
    check_same_dtype(x, y);
    Shape of_x = get_shape(node, "dims_self"), of_y = get_shape(node, "dims_other");
    CHECK(of_x.rank == of_y.rank, "both lists of dimensions must be equally long");
    Labelled left = {x, dims_in(dim_range(0, rank_of(x)))}, right = {y, {0}};
    for (int d = 0; d < rank_of(y); d++) {
        shape_push(&right.labels, size_of(MAX_RANK + d));
    }
    LabelSet summed = 0;
    for (int i = 0; i < of_x.rank; i++) {
        int label = dim_of(of_x.dims[i], rank_of(x));
        right.labels = with_size(right.labels, dim_of(of_y.dims[i], rank_of(y)), size_of(label));
        summed |= LABEL(label);
    }
    Shape labels =
        joined_shapes(labels_in(&left.labels, ~summed), labels_in(&right.labels, ~summed));
    CHECK(labels.rank == rank_of(x) + rank_of(y) - 2 * of_x.rank, "a dimension is listed twice");
    left = simplified(b, left);
    Labelled product = contract(b, left, simplified(b, right), ~summed);
    return cast(b, arranged(b, &product, labels), x->dtype);
}

Value *expand_bilinear(Builder *b, const Node *node) {
    Value *x = get_self(node), *y = get_tensor(node, "input2");
    Value *result =
        CALL(b, OP_EINSUM, "...i,oij,...j->...o", LIST(x, get_tensor(node, "weight"), y));
    return has_arg(node, "bias") ? add(b, result, get_tensor(node, "bias")) : result;
}

/* Products of other kinds */

Value *expand_kron(Builder *b, const Node *node) {
    Value *x = get_self(node), *y = get_tensor(node, "other");
    DType dtype = promoted(x, y);
    x = to_rank(b, cast(b, x, dtype), rank_of(y));
    y = to_rank(b, cast(b, y, dtype), rank_of(x));
    Shape blocks = {0}, within = {0}, shape = {0};
    for (int d = 0; d < rank_of(x); d++) {
        blocks = joined_shapes(blocks, SHAPE(size_at(x, d), 1));
        within = joined_shapes(within, SHAPE(1, size_at(y, d)));
        shape_push(&shape, size_mul(size_at(x, d), size_at(y, d)));
    }
    x = reshape(b, x, blocks);
    return reshape(b, mul(b, x, reshape(b, y, within)), shape);
}

static Value *cross_term(Builder *b, Value *x, Value *y, int dim, int i, int j) {
    Value *component = narrow(b, x, dim, size_of(i % 3), size_of(1));
    return mul(b, component, narrow(b, y, dim, size_of(j % 3), size_of(1)));
}

Value *expand_linalg_cross(Builder *b, const Node *node) {
    Value *x = get_self(node), *y = get_tensor(node, "other"), *components[3];
    check_same_dtype(x, y);
    check_rank(y, "`other`", rank_of(x), rank_of(x));
    int dim = get_dim(node, "dim", rank_of(x));
    require(b, size_and(size_eq(size_at(x, dim), size_of(3)), size_eq(size_at(y, dim), size_of(3))),
            "dimension %d must have size 3", dim);
    x = cast(b, x, dtype_compute(x->dtype));
    for (int i = 0; i < 3; i++) {
        Value *forward = cross_term(b, x, y, dim, i + 1, i + 2);
        components[i] = sub(b, forward, cross_term(b, x, y, dim, i + 2, i + 1));
    }
    return cast(b, cat_all(b, components, 3, dim), y->dtype);
}

Value *expand_cross(Builder *b, const Node *node) {
    Value *x = get_self(node);
    int dim = 0;
    while (dim < rank_of(x) - 1 && !size_is(size_at(x, dim), 3)) {
        dim++;
    }
    dim = has_arg(node, "dim") ? get_dim(node, "dim", rank_of(x)) : dim;
    return CALL(b, OP_LINALG_CROSS, x, get_tensor(node, "other"), dim);
}

Value *expand_vecdot(Builder *b, const Node *node) {
    Value *y = get_tensor(node, "y");
    check_float(y);
    Value *products = mul(b, wide_self(b, node), y);
    int dim = get_dim(node, "dim", rank_of(products));
    return like_self(b, node, reduce_dim(b, OP_SUM, products, dim, false));
}

/* Always removes the largest inner size next, which is cheap to find and close to the best order.
 */
Value *expand_multi_dot(Builder *b, const Node *node) {
    Values chain = get_tensors(b, node, has_param(node, "tensors") ? "tensors" : "matrices", 1);
    for (int i = 0; i < chain.count; i++) {
        check_rank(chain.items[i], "a factor", i == 0 || i == chain.count - 1 ? 1 : 2, 2);
    }
    for (Value **items = chain.items; chain.count > 1; chain.count--) {
        int best = 1;
        for (int i = 2; i < chain.count; i++) {
            best = size_known_le(size_at(items[i], 0), size_at(items[best], 0)) ? best : i;
        }
        if (rank_of(items[0]) == 1 || rank_of(items[chain.count - 1]) == 1) {
            best = rank_of(items[0]) == 1 ? 1 : chain.count - 1;
        }
        items[best - 1] = matmul(b, items[best - 1], items[best]);
        memmove(items + best, items + best + 1, (size_t)(chain.count - best - 1) * sizeof(Value *));
    }
    return chain.items[0];
}

Value *expand_matrix_power(Builder *b, const Node *node) {
    Value *x = get_self(node), *result = NULL;
    int64_t n = get_int(node, "n");
    check_rank(x, "the input", 2, MAX_RANK);
    require_equal(b, size_at(x, -1), size_at(x, -2), "the numbers of rows and columns");
    x = n < 0 ? CALL(b, OP_LINALG_INV, x) : x;
    for (; n != 0; n /= 2) {
        if (n % 2) {
            result = result ? matmul(b, result, x) : x;
        }
        x = n / 2 ? matmul(b, x, x) : x;
    }
    if (!result) {
        result = expand(b, CALL(b, OP_EYE, size_at(x, -1), x->dtype), x->shape);
    }
    return copy_of(b, result);
}

Value *expand_linalg_vander(Builder *b, const Node *node) {
    Value *x = to_rank(b, get_self(node), 1);
    Size columns = has_arg(node, "N") ? get_size(node, "N") : size_at(x, -1);
    Value *later = gt(b, iota(b, columns), 0);
    return CALL(b, OP_CUMPROD, where(b, later, unsqueeze(b, x, -1), 1), -1);
}

Value *expand_vander(Builder *b, const Node *node) {
    check_rank(get_self(node), "the input", 1, 1);
    Value *powers = expand_linalg_vander(b, node);
    return get_bool(node, "increasing") ? powers : flip(b, powers, -1);
}
