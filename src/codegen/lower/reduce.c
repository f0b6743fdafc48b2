/* Reductions and scans. */
#include "codegen/lower/sort.h"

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

/* The integer at this position of the last dimension, for the result's leading indices. */
static const Term *bound_at(const View *bounds, const View *result, Size position) {
    Shape index = result->index;
    index.rank = bounds->shape.rank;
    index.dims[index.rank - 1] = position;
    return term_cast(view_at(bounds, &index), PF_INT64);
}

/* Gives a segment's start and end. One that does not lie in the data is a fault, and is empty. */
static void find_segment(Lowering *l, const Node *node, const View *result, const Term *bounds[2]) {
    const bool by_offsets = has_arg(node, "offsets");
    View given = *view_of_arg(l, by_offsets ? "offsets" : "lengths");
    const int axis = given.shape.rank - 1;
    const Size number = result->index.dims[axis];
    const Term *length = term_size(l->g->terms, get_tensor(node, "data")->shape.dims[axis]);
    const Term *zero = term_like(length, 0);
    const Term *start = bound_at(&given, result, number);
    const Term *end = NULL;
    if (by_offsets) {
        end = bound_at(&given, result, size_plus(number, 1));
    } else {
        given.dtype = PF_INT64;
        const View ends = scanned(l, &given, COMBINE_SUM, axis, term_cast(given.term, PF_INT64));
        end = bound_at(&ends, result, number);
        start = term_binary(PF_OP_SUB, end, start);
    }
    const Term *least_end = start;
    if (!by_offsets && !get_bool(node, "unsafe")) {
        least_end = term_guard(size_eq(size_plus(number, 1), result->shape.dims[axis]),
                               term_binary(PF_OP_MAX, start, length), start);
    }
    const Term *valid = term_binary(PF_OP_AND, term_binary(PF_OP_LE, zero, start),
                                    term_binary(PF_OP_LE, least_end, end));
    valid = term_binary(PF_OP_AND, valid, term_binary(PF_OP_LE, end, length));
    const int fault = add_fault(
        l, by_offsets ? "an offset is less than the one before it, or out of range,"
                      : "a length is negative, or the lengths do not add up to the size,");
    bounds[0] = term_select(valid, start, zero);
    bounds[1] = term_check(valid, fault, term_select(valid, end, zero));
}

static void lower_segments(Lowering *l, const Node *node) {
    const char *how = get_string(node, "reduce");
    const Combiner combiner = string_ends_with(how, "max")   ? COMBINE_MAX
                              : string_ends_with(how, "min") ? COMBINE_MIN
                              : string_equal(how, "prod")    ? COMBINE_PRODUCT
                                                             : COMBINE_SUM;
    const View *data = view_of_arg(l, "data");
    View result = result_view(l, 0);
    const int axis = get_dim(node, "axis", data->shape.rank);
    const Symbol *along = symbol_below(l->g->sizes, "i", data->shape.dims[axis]);
    Shape index = result.index;
    index.dims[axis] = size_of_atom(along);
    Stage stage = {
        STAGE_SEGMENTS, view_loops(&result, ALL_DIMS), {1, {along}},
        combiner,       {view_at(data, &index)},       term_result(l->g->terms, data->term->dtype)};
    find_segment(l, node, &result, &stage.operands[OPERAND_START]);
    const bool has_initial = has_arg(node, "initial");
    if (has_initial) {
        const Term *initial = operand_at(l, get_arg(node, "initial"), &index, result.dtype);
        stage.value = term_combine(combiner, initial, stage.value);
    }
    if (string_equal(how, "mean")) {
        const Term *count =
            term_binary(PF_OP_SUB, stage.operands[OPERAND_END], stage.operands[OPERAND_START]);
        count = has_initial ? term_binary(PF_OP_MAX, count, term_like(count, 1)) : count;
        stage.value = term_binary(PF_OP_DIV, stage.value, term_cast(count, stage.value->dtype));
    }
    give_storage(l, &result, &stage.loops);
    add_store(l, stage, result.term);
    set_result(l, 0, &result);
}

bool lower_reduction(Lowering *l, const Node *node) {
    switch (node->op->id) {
    case OP_SUM: lower_plain(l, node, COMBINE_SUM); break;
    case OP_PROD: lower_plain(l, node, COMBINE_PRODUCT); break;
    case OP_AMAX_OR_LEAST:
    case OP_AMAX: lower_plain(l, node, COMBINE_MAX); break;
    case OP_AMIN: lower_plain(l, node, COMBINE_MIN); break;
    case OP_ARGMAX: lower_extreme_position(l, node, COMBINE_MAX); break;
    case OP_ARGMIN: lower_extreme_position(l, node, COMBINE_MIN); break;
    case OP_CUMSUM: lower_running_total(l, node, COMBINE_SUM); break;
    case OP_CUMPROD: lower_running_total(l, node, COMBINE_PRODUCT); break;
    case OP_LOGCUMSUMEXP: lower_running_total(l, node, COMBINE_LOG_SUM_EXP); break;
    case OP_CUMMAX: lower_running_extreme(l, node, COMBINE_MAX); break;
    case OP_CUMMIN: lower_running_extreme(l, node, COMBINE_MIN); break;
    case OP_SEGMENT_REDUCE: lower_segments(l, node); break;
    default: return lower_sorting(l, node);
    }
    return true;
}
