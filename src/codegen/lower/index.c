/* Gathers and scatters. An index out of range reports a fault; a gather then reads element 0
 * instead, and a scatter writes nothing. */
#include "codegen/lower/lowering.h"
#include "ops/geometry.h"

/* An element of `self` whose index is read from other tensors along some dimensions. */
typedef struct Lookup {
    Shape index;
    int count;
    const Symbol *symbols[MAX_RANK];
    const Term *values[MAX_RANK];
    const Term *valid;
} Lookup;

/* Whether the int64 is sure to be at most `bound`, or if not `upper` at least that. */
static bool is_bounded(const Term *term, Size bound, bool upper, int depth) {
    enum { MOST_DEPTH = 8 };
    if (term->kind == TERM_CONSTANT || term->kind == TERM_SIZE) {
        const Size value = term->kind == TERM_SIZE ? term->size : size_of(term->integer);
        const bool is_modest = value.constant > INT32_MIN && value.constant < INT32_MAX;
        return is_modest && (upper ? size_known_le(value, bound) : size_known_le(bound, value));
    }
    if (depth++ == MOST_DEPTH) {
        return false;
    }
    if (term->kind == TERM_LOAD) {
        return term->buffer->definition &&
               is_bounded(term->buffer->definition, bound, upper, depth);
    }
    if (term->kind != TERM_OP || (term->op != PF_OP_MIN && term->op != PF_OP_MAX)) {
        return false;
    }
    const bool first = is_bounded(term->a, bound, upper, depth);
    const bool one_is_enough = (term->op == PF_OP_MIN) == upper;
    return first == one_is_enough ? first : is_bounded(term->b, bound, upper, depth);
}

static void look_up(Lowering *l, Lookup *lookup, const View *self, int dim, const Term *value,
                    bool wraps) {
    Size extent = self->shape.rank ? self->shape.dims[dim] : size_of(1);
    const Term *bound = term_size(l->g->terms, extent);
    const Term *zero = term_like(bound, 0);
    value = term_cast(value, PF_INT64);
    const Symbol *symbol = symbol_below(l->g->sizes, "at", extent);
    lookup->index.dims[dim] = size_of_atom(symbol);
    lookup->symbols[lookup->count] = symbol;
    lookup->valid = lookup->count ? lookup->valid : term_integer(l->g->terms, PF_BOOL, 1);
    if (is_bounded(value, size_of(0), false, 0) &&
        is_bounded(value, size_plus(extent, -1), true, 0)) { /* as the indices of resizing are */
        lookup->values[lookup->count++] = value;
        return;
    }
    if (wraps) {
        value = term_select(term_binary(PF_OP_LT, value, zero),
                            term_binary(PF_OP_ADD, value, bound), value);
    }
    const Term *valid = term_binary(PF_OP_AND, term_binary(PF_OP_LE, zero, value),
                                    term_binary(PF_OP_LT, value, bound));
    int fault = add_fault(l, string_printf(l->g->arena,
                                           "an index is out of range for dimension %d, of size %s,",
                                           dim, size_string(l->g->arena, extent)));
    lookup->valid = term_binary(PF_OP_AND, lookup->valid, valid);
    lookup->values[lookup->count++] = term_check(valid, fault, term_select(valid, value, zero));
}

/* Where `self` is empty there is not even an element 0, and the term is `otherwise`. */
static const Term *looked_up(const Lookup *lookup, const View *self, const Term *term,
                             const Term *otherwise) {
    term = term_guard(size_lt(size_of(0), shape_count(&self->shape)), term, otherwise);
    for (int i = lookup->count - 1; i >= 0; i--) {
        term = term_bind(lookup->symbols[i], lookup->values[i], term);
    }
    return term;
}

/* For index and index_put; `picked` has the shape of the elements that the indices pick. */
static Lookup advanced_lookup(Lowering *l, const View *self, const Indexing *indexing,
                              const View *picked) {
    Lookup lookup = {.index = {.rank = self->shape.rank}};
    Shape within = indexing->broadcast;
    for (int d = 0; d < within.rank; d++) {
        within.dims[d] = picked->index.dims[indexing->first + d];
    }
    for (int d = 0, next = 0; d < self->shape.rank; d++) {
        if (indexing->indices[d]) {
            look_up(l, &lookup, self, d, view_broadcast(view_of(l, indexing->indices[d]), &within),
                    true);
        } else {
            next += next == indexing->first ? within.rank : 0;
            lookup.index.dims[d] = picked->index.dims[next++];
        }
    }
    return lookup;
}

/* The leading dimensions of an index; ranks 0 and 1 stand in for each other. */
static Shape at_rank(const Shape *index, int rank) {
    Shape result = {.rank = rank};
    for (int d = 0; d < rank && d < index->rank; d++) {
        result.dims[d] = index->dims[d];
    }
    return result;
}

static Lookup lookup_along_dim(Lowering *l, const View *self, const View *picked) {
    Lookup lookup = {.index = at_rank(&picked->index, self->shape.rank)};
    int dim = get_dim(l->node, "dim", self->shape.rank);
    const View *index = view_of_arg(l, "index");
    Shape along = {1, {picked->shape.rank ? picked->index.dims[dim] : size_of(0)}};
    Shape place =
        at_rank(l->node->op->id == OP_INDEX_SELECT ? &along : &picked->index, index->shape.rank);
    look_up(l, &lookup, self, dim, view_at(index, &place), false);
    return lookup;
}

static View gathered(Lowering *l, const Node *node) {
    const View *self = view_of(l, get_self(node));
    View result = result_view(l, 0);
    Lookup lookup;
    if (node->op->id == OP_INDEX) {
        Indexing indexing = indexing_of(node);
        lookup = advanced_lookup(l, self, &indexing, &result);
    } else {
        lookup = lookup_along_dim(l, self, &result);
    }
    return computed(
        l, &result,
        looked_up(&lookup, self, view_at(self, &lookup.index), term_like(self->term, 0)));
}

/* Along `serial` dimensions two elements may go to one place; they go in order. */
static void scatter(Lowering *l, const View *into, const Lookup *lookup, const View *source,
                    unsigned serial, Combiner combiner) {
    const Term *place = view_at(into, &lookup->index);
    const Term *address = term_size(l->g->terms, place->size);
    const Term *nowhere = term_like(address, -1);
    address = lookup->count ? term_select(lookup->valid, address, nowhere) : address;
    if (!size_is(shape_count(&source->shape), 0)) {
        add_stage(l, &(Stage){.kind = STAGE_SCATTER,
                              .loops = view_loops(source, ~serial),
                              .inner = view_loops(source, serial),
                              .combiner = combiner,
                              .operands = {looked_up(lookup, into, address, nowhere)},
                              .value = source->term,
                              .target = place->buffer});
    }
}

static View index_put(Lowering *l, const Node *node) {
    View result = writable_copy(l, view_of(l, get_self(node)));
    Indexing indexing = indexing_of(node);
    View source = view_new(l->g, result.dtype, &indexing.shape);
    View values = *view_of_arg(l, "values");
    while (values.shape.rank > source.shape.rank) { /* leading dimensions of size 1 */
        shape_remove(&values.shape, 0);
        shape_remove(&values.index, 0);
    }
    source.term = term_cast(view_broadcast(&values, &source.index), result.dtype);
    Lookup lookup = advanced_lookup(l, &result, &indexing, &source);
    scatter(l, &result, &lookup, &source, ((1U << indexing.broadcast.rank) - 1) << indexing.first,
            get_bool(node, "accumulate") ? COMBINE_SUM : COMBINE_REPLACE);
    return result;
}

static Combiner scatter_combiner(const Node *node) {
    if (!has_param(node, "reduce")) {
        return node->op->id == OP_SCATTER_ADD ? COMBINE_SUM : COMBINE_REPLACE;
    }
    static const char *const names[] = {[COMBINE_SUM] = "sum",
                                        [COMBINE_PRODUCT] = "prod",
                                        [COMBINE_MAX] = "amax",
                                        [COMBINE_MIN] = "amin"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (string_equal(names[i], get_string(node, "reduce"))) {
            return (Combiner)i;
        }
    }
    fail(PF_UNSUPPORTED, "Portfire cannot compile this form of %s", node->op->name);
}

static View scatter_along_dim(Lowering *l, const Node *node) {
    View result = writable_copy(l, view_of(l, get_self(node)));
    View source = view_new(l->g, result.dtype, &get_tensor(node, "index")->shape);
    if (size_is(shape_count(&source.shape), 0)) {
        return result;
    }
    const View *values = view_of_arg(l, "src");
    Shape place = at_rank(&source.index, values->shape.rank);
    source.term = view_at(values, &place);
    Lookup lookup = lookup_along_dim(l, &result, &source);
    scatter(l, &result, &lookup, &source, 1U << get_dim(node, "dim", result.shape.rank),
            scatter_combiner(node));
    return result;
}

/* Counts the hits, has each one write its position to its rank among them, and reads the
 * coordinates off those positions. */
static View nonzero(Lowering *l, const Node *node) {
    Codegen *g = l->g;
    View self = in_memory(l, view_of(l, get_self(node)));
    Size total = shape_count(&self.shape);
    View flat = size_is(total, 0) ? view_new(g, PF_BOOL, &(Shape){1, {total}})
                                  : view_reshape(g, &self, &(Shape){1, {total}});
    const Term *hit =
        flat.term ? term_cast(flat.term, PF_BOOL) : term_integer(g->terms, PF_BOOL, 0);
    Loops along = view_loops(&flat, ALL_DIMS);
    flat.dtype = PF_INT64;
    View count =
        reduced(l, &(View){.dtype = PF_INT64}, COMBINE_SUM, &along, term_cast(hit, PF_INT64));
    EACH(symbol, node->fresh_sizes) {
        learn_size(l, *symbol, &count);
    }
    View result = result_view(l, 0);
    const Term *coordinate = term_size(g->terms, size_of(0));
    if (size_is(total, 0) || size_is(shape_count(&result.shape), 0)) {
        return computed(l, &result, coordinate);
    }
    View ranks = scanned(l, &flat, COMBINE_SUM, 0, term_cast(hit, PF_INT64));
    const Term *slot =
        term_binary(PF_OP_SUB, term_select(hit, ranks.term, coordinate), term_like(coordinate, 1));
    Buffer *positions = buffer_new(g, BUFFER_TEMPORARY, PF_INT64, result.shape.dims[0]);
    add_stage(l, &(Stage){.kind = STAGE_SCATTER,
                          .loops = along,
                          .combiner = COMBINE_REPLACE,
                          .operands = {slot},
                          .value = term_size(g->terms, flat.index.dims[0]),
                          .target = positions});
    const Symbol *position = symbol_below(g->sizes, "at", total);
    Shape strides = shape_strides(&self.shape);
    for (int d = 0; d < strides.rank; d++) {
        Size digit =
            size_mod(size_div(size_of_atom(position), strides.dims[d]), self.shape.dims[d]);
        coordinate = term_guard(size_eq(result.index.dims[1], size_of(d)),
                                term_size(g->terms, digit), coordinate);
    }
    return computed(
        l, &result,
        term_bind(position, term_load(g->terms, positions, result.index.dims[0]), coordinate));
}

bool lower_indexing(Lowering *l, const Node *node) {
    View result;
    switch (node->op->id) {
    case OP_INDEX:
    case OP_INDEX_SELECT:
    case OP_GATHER: result = gathered(l, node); break;
    case OP_INDEX_PUT: result = index_put(l, node); break;
    case OP_SCATTER:
    case OP_SCATTER_ADD:
    case OP_SCATTER_REDUCE: result = scatter_along_dim(l, node); break;
    case OP_NONZERO: result = nonzero(l, node); break;
    default: return false;
    }
    set_result(l, 0, &result);
    return true;
}
