/* Reductions, scans and sorting. */
#include "codegen/lower/lowering.h"

static unsigned reduced_dims(const Node *node, int rank) {
    return has_arg(node, "dim") ? get_dim_set(node, "dim", rank) : ALL_DIMS;
}

/* The view with those dimensions cut to size 1, and no term. */
static View collapsed(const View *view, DType dtype, unsigned dims) {
    View result = {dtype, view->shape, view->index, NULL};
    for (int d = 0; d < result.shape.rank; d++) {
        if (dims >> d & 1) {
            result.shape.dims[d] = size_of(1);
            result.index.dims[d] = size_of(0);
        }
    }
    return result;
}

static View reduce_dims(Lowering *l, const View *self, unsigned dims, Combiner combiner,
                        const Term *term, DType dtype) {
    View result = collapsed(self, dtype, dims);
    Loops inner = view_loops(self, dims);
    return reduced(l, &result, combiner, &inner, term);
}

static void set_reduced_result(Lowering *l, const View *kept) {
    View result = view_reshape(l->g, kept, &l->node->results.items[0]->shape);
    set_result(l, 0, &result);
}

static const Term *as_result_dtype(const Node *node, const View *self) {
    DType dtype = node->results.items[0]->dtype;
    return self->dtype == dtype ? self->term : term_cast(self->term, dtype);
}

static void lower_plain(Lowering *l, const Node *node, Combiner combiner) {
    const View *self = view_of(l, get_self(node));
    unsigned dims = reduced_dims(node, self->shape.rank);
    const Term *term = as_result_dtype(node, self);
    if (combiner == COMBINE_SUM && dtype_is_float(term->dtype) && !view_loops(self, dims).count) {
        term = term_binary(PF_OP_ADD, term, term_like(term, 0)); /* no sum is -0 */
    }
    View result = reduce_dims(l, self, dims, combiner, term, node->results.items[0]->dtype);
    set_reduced_result(l, &result);
}

/* NaN is the extreme wherever it occurs. */
static const Term *is_extreme(const View *self, const View *extreme) {
    return term_binary(PF_OP_OR, term_binary(PF_OP_EQ, self->term, extreme->term),
                       term_is_nan(self->term));
}

/* The least position that holds the extreme. Both passes read the same stored values. */
static void lower_extreme_position(Lowering *l, const Node *node, Combiner combiner) {
    View self = in_memory(l, view_of(l, get_self(node)));
    unsigned dims = reduced_dims(node, self.shape.rank);
    View extreme = reduce_dims(l, &self, dims, combiner, self.term, self.dtype);
    Loops inner = view_loops(&self, dims);
    DType dtype = size_range(loops_total(&inner)).max <= INT32_MAX ? PF_INT32 : PF_INT64;
    const Term *position = term_cast(term_size(l->g->terms, loops_flatten(&inner)), dtype);
    const Term *candidate = term_select(is_extreme(&self, &extreme), position,
                                        term_identity(l->g->terms, COMBINE_MIN, dtype));
    View first = reduce_dims(l, &self, dims, COMBINE_MIN, candidate, dtype);
    first.dtype = PF_INT64;
    first = computed(l, &first, term_cast(first.term, PF_INT64));
    set_reduced_result(l, &first);
}

static void lower_running_total(Lowering *l, const Node *node, Combiner combiner) {
    View self = *view_of(l, get_self(node));
    const Term *term = as_result_dtype(node, &self);
    if (term->dtype == PF_FLOAT32 && l->g->device->features & PF_HAS_FLOAT64) {
        term = term_cast(term, PF_FLOAT64); /* as eager does: a long running sum drifts */
    }
    self.dtype = node->results.items[0]->dtype;
    View result = scanned(l, &self, combiner, get_dim(node, "dim", self.shape.rank), term);
    set_result(l, 0, &result);
}

static Size position_along(const View *view, int dim) {
    return view->shape.rank ? view->index.dims[dim] : size_of(0);
}

/* Ties go to the last position. */
static void lower_running_extreme(Lowering *l, const Node *node, Combiner combiner) {
    View self = in_memory(l, view_of(l, get_self(node)));
    int dim = get_dim(node, "dim", self.shape.rank);
    View values = scanned(l, &self, combiner, dim, self.term);
    const Term *position = term_size(l->g->terms, position_along(&self, dim));
    const Term *candidate =
        term_select(is_extreme(&self, &values), position, term_like(position, 0));
    self.dtype = PF_INT64;
    View positions = scanned(l, &self, COMBINE_MAX, dim, candidate);
    set_result(l, 0, &values);
    set_result(l, 1, &positions);
}

static void lower_sort(Lowering *l, const Node *node) {
    View self = in_memory(l, view_of(l, get_self(node)));
    int dim = get_dim(node, "dim", self.shape.rank);
    Stage stage = {.kind = STAGE_SORT,
                   .loops = view_loops(&self, ~(1U << dim)),
                   .inner = view_loops(&self, 1U << dim),
                   .operands = {self.term}};
    View values = self;
    View positions = self;
    positions.dtype = PF_INT64;
    positions.term = term_size(l->g->terms, size_of(0));
    if (stage.inner.count) {
        const Symbol *along = stage.inner.items[0];
        Loops layout = stage.loops;
        loops_push(&layout, along);
        give_storage(l, &positions, &layout);
        stage.sort = (Sort){get_bool(node, "descending"),
                            buffer_new(l->g, BUFFER_TEMPORARY, PF_INT64, loops_total(&layout))};
        add_store(l, stage, positions.term);
        const Symbol *source = symbol_below(l->g->sizes, "at", along->limit);
        values = computed(
            l, &self,
            term_bind(source, positions.term, term_with(self.term, along, size_of_atom(source))));
    }
    set_result(l, 0, &values);
    set_result(l, 1, &positions);
}

bool lower_reduction(Lowering *l, const Node *node) {
    switch (node->op->id) {
    case OP_SUM: lower_plain(l, node, COMBINE_SUM); break;
    case OP_PROD: lower_plain(l, node, COMBINE_PRODUCT); break;
    case OP_AMAX: lower_plain(l, node, COMBINE_MAX); break;
    case OP_AMIN: lower_plain(l, node, COMBINE_MIN); break;
    case OP_ARGMAX: lower_extreme_position(l, node, COMBINE_MAX); break;
    case OP_ARGMIN: lower_extreme_position(l, node, COMBINE_MIN); break;
    case OP_CUMSUM: lower_running_total(l, node, COMBINE_SUM); break;
    case OP_CUMPROD: lower_running_total(l, node, COMBINE_PRODUCT); break;
    case OP_LOGCUMSUMEXP: lower_running_total(l, node, COMBINE_LOG_SUM_EXP); break;
    case OP_CUMMAX: lower_running_extreme(l, node, COMBINE_MAX); break;
    case OP_CUMMIN: lower_running_extreme(l, node, COMBINE_MIN); break;
    case OP_SORT: lower_sort(l, node); break;
    default: return false;
    }
    return true;
}
