/* Primitives that only move elements. */
#include "codegen/lower/lowering.h"
#include "ops/geometry.h"

static Shape permuted_index(const Node *node, const Shape *index) {
    Shape source = *index;
    Ints dims = get_ints(node, "dims");
    for (int d = 0; d < index->rank; d++) {
        source.dims[wrap_dim(dims.items[d].constant, index->rank)] = index->dims[d];
    }
    return source;
}

static Shape sliced_index(const Node *node, const Shape *index) {
    SliceRange range = slice_range(node);
    Shape source = *index;
    source.dims[range.dim] = size_add(range.start, size_mul(index->dims[range.dim], range.step));
    return source;
}

static Shape flipped_index(const Node *node, const View *result) {
    Shape source = result->index;
    unsigned dims = get_ints(node, "dims").count ? get_dim_set(node, "dims", source.rank) : 0;
    for (int d = 0; d < source.rank; d++) {
        if (dims >> d & 1) {
            source.dims[d] = size_sub(size_plus(result->shape.dims[d], -1), source.dims[d]);
        }
    }
    return source;
}

static Shape unfolded_index(const Node *node, const Shape *index) {
    Shape source = *index;
    Size within = source.dims[--source.rank];
    if (source.rank) {
        Size *window = &source.dims[get_dim(node, "dimension", source.rank)];
        *window = size_add(size_times(*window, get_int(node, "step")), within);
    }
    return source;
}

static Shape diagonal_index(const Node *node, const Shape *index) {
    Shape source = {.rank = index->rank + 1};
    int row = get_dim(node, "dim1", source.rank);
    int column = get_dim(node, "dim2", source.rank);
    int64_t offset = get_int(node, "offset");
    Size along = index->dims[index->rank - 1];
    for (int d = 0, next = 0; d < source.rank; d++) {
        source.dims[d] = d == row      ? size_sub(along, size_of(offset < 0 ? offset : 0))
                         : d == column ? size_plus(along, offset > 0 ? offset : 0)
                                       : index->dims[next++];
    }
    return source;
}

static const Term *strided_element(Lowering *l, const View *self, const Shape *index) {
    Ints strides = get_ints(l->node, "stride");
    Shape position = {
        1, {has_arg(l->node, "storage_offset") ? get_size(l->node, "storage_offset") : size_of(0)}};
    for (int d = 0; d < index->rank; d++) {
        position.dims[0] = size_add(position.dims[0], size_mul(index->dims[d], strides.items[d]));
    }
    View flat = view_reshape(l->g, self, &(Shape){1, {shape_count(&self->shape)}});
    return view_at(&flat, &position);
}

static View rearranged(Lowering *l, const Node *node) {
    const View *self = view_of(l, get_self(node));
    View result = result_view(l, 0);
    Shape source = result.index;
    switch (node->op->id) {
    case OP_VIEW: return view_reshape(l->g, self, &result.shape);
    case OP_AS_STRIDED: result.term = strided_element(l, self, &result.index); return result;
    case OP_PERMUTE: source = permuted_index(node, &result.index); break;
    case OP_SLICE: source = sliced_index(node, &result.index); break;
    case OP_FLIP: source = flipped_index(node, &result); break;
    case OP_UNFOLD: source = unfolded_index(node, &result.index); break;
    case OP_DIAGONAL: source = diagonal_index(node, &result.index); break;
    default: break; /* expand and clone */
    }
    result.term = view_broadcast(self, &source);
    return result;
}

/* Long chains of reshapes, transposes and pads would otherwise build ever deeper index arithmetic.
 */
static View kept_simple(Lowering *l, const View *view) {
    const int most = 16;
    int complexity = 0;
    Terms parts = term_parts(view->term);
    EACH(part, parts) {
        complexity += size_division_count((*part)->size);
        complexity +=
            (*part)->kind == TERM_GUARD ? 2 + (*part)->size.sum->items[0].product->count : 0;
    }
    return complexity > most ? writable_copy(l, view) : *view;
}

static View padded(Lowering *l, const Node *node) {
    const View *self = view_of(l, get_self(node));
    View result = result_view(l, 0);
    Ints pad = get_ints(node, "pad");
    Shape source = result.index;
    Size inside = size_of(!size_is(shape_count(&self->shape), 0));
    for (int i = 0; 2 * i < pad.count; i++) {
        int d = source.rank - 1 - i;
        source.dims[d] = size_sub(source.dims[d], pad.items[2 * (ptrdiff_t)i]);
        inside = size_and(inside, is_within(source.dims[d], self->shape.dims[d]));
    }
    const Term *filler = operand_at(l, get_arg(node, "value"), &result.index, result.dtype);
    result.term = term_guard(inside, view_at(self, &source), filler);
    return result;
}

static void write_part(Lowering *l, const View *whole, const Shape *index, const View *part) {
    add_store(l,
              (Stage){.kind = STAGE_MAP,
                      .loops = view_loops(part, ALL_DIMS),
                      .value = part->dtype == whole->dtype ? part->term
                                                           : term_cast(part->term, whole->dtype)},
              view_at(whole, index));
}

/* The part whose layout the result follows: the first, unless that has none along `dim`, as a
 * padded border has not. */
static const View *layout_model(Lowering *l, const Node *node, const View *first, int dim) {
    EACH(item, get_arg(node, "tensors")->list) {
        const View *part = &l->values[item->value->id]->view;
        const Loops along = view_loops(part, 1U << dim);
        if (!size_is(shape_count(&part->shape), 0) && along.count &&
            term_uses(part->term, along.items[0])) {
            return part;
        }
    }
    return first;
}

/* Each part is written straight to its place, so that what makes it can be fused with that. */
static View concatenated(Lowering *l, const Node *node) {
    View result = result_view(l, 0);
    int dim = get_dim(node, "dim", result.shape.rank);
    Size offset = size_of(0);
    EACH(item, get_arg(node, "tensors")->list) {
        if (size_is(shape_count(&item->value->shape), 0)) {
            continue;
        }
        l->origins.count = 1;
        const View *part = view_of(l, item->value);
        if (!result.term) {
            Loops loops = view_loops(&result, ALL_DIMS);
            loops_sort_like(&loops, view_at(layout_model(l, node, part, dim), &result.index));
            give_storage(l, &result, &loops);
        }
        Shape index = part->index;
        index.dims[dim] = size_add(index.dims[dim], offset);
        write_part(l, &result, &index, part);
        offset = size_add(offset, part->shape.dims[dim]);
    }
    return result.term ? result : computed(l, &result, term_integer(l->g->terms, result.dtype, 0));
}

static View with_slice_replaced(Lowering *l, const Node *node) {
    const View *part = view_of_arg(l, "src");
    const Value *self = get_self(node);
    int dim = slice_range(node).dim;
    if (size_same(part->shape.dims[dim], self->shape.dims[dim]) && part->dtype == self->dtype) {
        return *part;
    }
    View result = writable_copy(l, view_of(l, self));
    Shape index = sliced_index(node, &part->index);
    write_part(l, &result, &index, part);
    return result;
}

static View paired(Lowering *l, const Node *node) {
    View result = result_view(l, 0);
    Shape index = result.index;
    const Size part = index.dims[--index.rank];
    const Term *re = operand_at(l, &node->args[0], &index, result.dtype);
    const Term *im = operand_at(l, &node->args[1], &index, result.dtype);
    const bool lie_together =
        re->kind == TERM_LOAD && im == term_load(re->pool, re->buffer, size_plus(re->size, 1));
    result.term = lie_together ? term_load(re->pool, re->buffer, size_add(re->size, part))
                               : term_guard(size_eq(part, size_of(0)), re, im);
    return result;
}

bool lower_rearranging(Lowering *l, const Node *node) {
    View result;
    switch (node->op->id) {
    case OP_CLONE:
    case OP_VIEW:
    case OP_PERMUTE:
    case OP_EXPAND:
    case OP_SLICE:
    case OP_AS_STRIDED:
    case OP_DIAGONAL:
    case OP_UNFOLD:
    case OP_FLIP:
        result = rearranged(l, node);
        result = kept_simple(l, &result);
        break;
    case OP_CONSTANT_PAD:
        result = padded(l, node);
        result = kept_simple(l, &result);
        break;
    case OP_VIEW_AS_REAL:
    case OP_VIEW_AS_COMPLEX: result = *view_of(l, get_self(node)); break;
    case OP_COMPLEX: result = paired(l, node); break;
    case OP_CAT: result = concatenated(l, node); break;
    case OP_SLICE_SCATTER: result = with_slice_replaced(l, node); break;
    default: return false;
    }
    set_result(l, 0, &result);
    return true;
}
