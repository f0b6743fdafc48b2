/* Cuts up weights that are larger than the device's largest buffer. Each becomes a cat of its
 * parts, and the cat then sinks past one reader after another, until what it joins is small. */
#include "ops/helpers.h"
#include "passes/query.h"
#include "passes/run.h"
#include "passes/side_table.h"

#include <inttypes.h>

typedef struct WeightSplitter {
    PassRun *run;
    int64_t limit;
    SideTable weight_behind; /* of each cat that is too large: a Value * */
} WeightSplitter;

/* The operands of a cat. */
typedef struct WeightParts {
    const Value *weight;
    int dim, count;
    Value **items;
    int64_t *starts; /* one more than the items */
} WeightParts;

static int64_t bytes_of(const Value *x) {
    return shape_is_constant(&x->shape) ? count_of(x).constant * dtype_bytes(x->dtype) : 0;
}

static const Value **weight_behind(WeightSplitter *s, const Value *x) {
    return side_record(&s->weight_behind, x->id);
}

/* A count of 0 unless it is a cat that is too large. */
static WeightParts parts_of(WeightSplitter *s, Builder *b, const Value *x) {
    if (!*weight_behind(s, x)) {
        return (WeightParts){0};
    }
    const Values items = get_tensors(b, x->node, "tensors", 1);
    WeightParts parts = {*weight_behind(s, x), (int)get_int(x->node, "dim"), items.count,
                         NEW_ARRAY(s->run->arena, Value *, items.count),
                         NEW_ARRAY(s->run->arena, int64_t, items.count + 1)};
    for (int i = 0; i < items.count; i++) {
        parts.items[i] = items.items[i];
        parts.starts[i + 1] = parts.starts[i] + size_at(items.items[i], parts.dim).constant;
    }
    return parts;
}

static Value *join(WeightSplitter *s, Builder *b, const WeightParts *parts, int dim) {
    Value *whole = CALL(b, OP_CAT, tensor_list(b, parts->items, parts->count), dim);
    *weight_behind(s, whole) = bytes_of(whole) > s->limit ? parts->weight : NULL;
    return whole;
}

/* What goes with part number `i` of another operand. */
static Value *matching(Builder *b, Value *x, int dim, const WeightParts *parts, int i) {
    return slice(b, x, dim, parts->starts[i], parts->starts[i + 1]);
}

/* Along the dimension that is outermost in memory, so that no part is copied. */
static void cut_weight(WeightSplitter *s, Graph *graph, Value *weight) {
    enum { ROUND_ROWS = 64 };
    const Tensor *data = weight->data;
    int dim = -1;
    for (int d = 0; d < data->rank; d++) {
        dim = data->sizes[d] > 1 && (dim < 0 || data->strides[d] > data->strides[dim]) ? d : dim;
    }
    const int64_t row_bytes = dim < 0 ? 0 : data->strides[dim] * dtype_bytes(data->dtype);
    if (bytes_of(weight) <= s->limit || row_bytes <= 0 ||
        data->sizes[dim] <= s->limit / row_bytes) {
        return;
    }
    /* Half the limit, since packing may pad a part. */
    int64_t rows = s->limit / 2 / row_bytes;
    rows = rows > ROUND_ROWS ? rows - rows % ROUND_ROWS : rows + !rows;
    WeightParts parts = {weight, dim, (int)((data->sizes[dim] + rows - 1) / rows)};
    parts.items = NEW_ARRAY(s->run->arena, Value *, parts.count);
    for (int i = 0; i < parts.count; i++) {
        Tensor part = *data;
        part.data = (char *)data->data + i * rows * row_bytes;
        part.sizes[dim] = i + 1 < parts.count ? rows : data->sizes[dim] - i * rows;
        parts.items[i] = graph_add_constant(graph, weight->name, &part);
    }
    Builder b = builder_before(graph->first);
    value_replace(weight, join(s, &b, &parts, dim));
    count_rewrite(s->run, "split");
}

/* Each rule below gives the node's result from the parts, or NULL if it cannot. */

static Value *permute_parts(WeightSplitter *s, Builder *b, const Node *node, WeightParts parts) {
    const Arg *order = get_arg(node, "dims");
    int dim = 0;
    while (dim_of(order->ints.items[dim], order->ints.count) != parts.dim) {
        dim++;
    }
    for (int i = 0; i < parts.count; i++) {
        parts.items[i] = CALL(b, OP_PERMUTE, parts.items[i], order);
    }
    return join(s, b, &parts, dim);
}

/* The cut must fall between whole rows of one of the new dimensions. */
static Value *reshape_parts(WeightSplitter *s, Builder *b, const Node *node, WeightParts parts) {
    const Value *result = node->results.items[0];
    const Size outer = count_over(get_self(node), dim_range(0, parts.dim));
    int dim = 0;
    while (dim < rank_of(result) && (size_is(size_at(result, dim), 1) ||
                                     !size_same(count_over(result, dim_range(0, dim)), outer))) {
        dim++;
    }
    if (dim == rank_of(result) || !bytes_of(result)) {
        return NULL;
    }
    const int64_t step = count_of(result).constant / size_at(result, dim).constant;
    for (int i = 0; i < parts.count; i++) {
        const int64_t count = count_of(parts.items[i]).constant;
        if (count % step) {
            return NULL;
        }
        parts.items[i] =
            reshape(b, parts.items[i], with_size(result->shape, dim, size_of(count / step)));
    }
    return join(s, b, &parts, dim);
}

static Value *expand_parts(WeightSplitter *s, Builder *b, const Node *node, WeightParts parts) {
    const Value *result = node->results.items[0];
    const int dim = parts.dim + rank_of(result) - rank_of(get_self(node));
    for (int i = 0; i < parts.count; i++) {
        parts.items[i] = expand(b, parts.items[i],
                                with_size(result->shape, dim, size_at(parts.items[i], parts.dim)));
    }
    Value *whole = join(s, b, &parts, dim);
    *weight_behind(s, whole) = parts.weight; /* even if its new sizes vary */
    return whole;
}

static Value *slice_parts(WeightSplitter *s, Builder *b, const Node *node, WeightParts parts) {
    const Size length = size_at(node->results.items[0], parts.dim);
    const Size start = has_arg(node, "start") ? get_size(node, "start") : size_of(0);
    if (!size_is_constant(start) || !size_is_constant(length) ||
        !size_is(get_size(node, "step"), 1)) {
        return NULL;
    }
    const int64_t rows = parts.starts[parts.count];
    const int64_t first = start.constant >= 0      ? start.constant
                          : start.constant < -rows ? 0
                                                   : start.constant + rows;
    const int count = parts.count;
    parts.count = 0;
    for (int i = 0; i < count && length.constant; i++) {
        const int64_t from = first - parts.starts[i], to = from + length.constant;
        if (to > 0 && first < parts.starts[i + 1]) {
            parts.items[parts.count++] =
                slice(b, parts.items[i], parts.dim, from < 0 ? 0 : from, to);
        }
    }
    return parts.count > 1 ? join(s, b, &parts, parts.dim) : parts.count ? parts.items[0] : NULL;
}

/* The node once for each part, with the other tensors cut alike unless they are broadcast. */
static Value *map_parts(WeightSplitter *s, Builder *b, const Node *node, const Value *whole,
                        WeightParts parts, bool cuts_others) {
    const int from_end = parts.dim - rank_of(whole);
    for (int i = 0; i < parts.count; i++) {
        Arg *args = node_args_copy(s->run->arena, node);
        for (Arg *arg = args; arg < args + node->arg_count; arg++) {
            Value *x = arg_is_tensor(arg) ? arg->value : NULL;
            if (x == whole) {
                *arg = arg_value(parts.items[i]);
            } else if (x && cuts_others && rank_of(x) >= -from_end &&
                       !size_is(size_at(x, from_end), 1)) {
                *arg = arg_value(matching(b, x, from_end, &parts, i));
            }
        }
        parts.items[i] = build_node(b, node->op, args, node->arg_count)->results.items[0];
    }
    return join(s, b, &parts, rank_of(parts.items[0]) + from_end);
}

static Value *multiply_parts(WeightSplitter *s, Builder *b, const Node *node, const Value *whole,
                             WeightParts parts) {
    const bool is_left = get_self(node) == whole;
    Value *other = is_left ? get_tensor(node, "mat2") : get_self(node);
    if (parts.dim == 0 || parts.dim == (is_left ? 1 : 2)) {
        return map_parts(s, b, node, whole, parts, parts.dim == 0);
    }
    /* The sum is cut. Its parts stay wide, so that the result is still rounded once. */
    const DType wide = dtype_compute(whole->dtype);
    Value *total = NULL;
    for (int i = 0; i < parts.count; i++) {
        Value *part = cast(b, parts.items[i], wide);
        Value *factor = cast(b, matching(b, other, is_left ? 1 : 2, &parts, i), wide);
        Value *product = is_left ? CALL(b, OP_BMM, part, factor) : CALL(b, OP_BMM, factor, part);
        total = total ? add(b, total, product) : product;
    }
    return cast(b, total, whole->dtype);
}

/* An index that is out of range goes to the first or the last part, which reports it. */
static Value *select_from_parts(Builder *b, WeightParts parts, Value *index) {
    Value *result = NULL;
    index = cast(b, index, PF_INT64);
    for (int i = 0; i < parts.count; i++) {
        Value *reached = ge(b, index, parts.starts[i]), *within = lt(b, index, parts.starts[i + 1]);
        Value *own = i == 0 ? within : i + 1 < parts.count ? both(b, reached, within) : reached;
        Value *rows = CALL(b, OP_INDEX_SELECT, parts.items[i], parts.dim,
                           where(b, own, sub(b, index, parts.starts[i]), 0));
        Value *mask = along(b, reshape(b, own, SHAPE(count_of(own))), parts.dim, rank_of(rows));
        result = result ? where(b, mask, rows, result) : rows;
    }
    return result;
}

/* As in table[ids]. */
static Value *index_parts(Builder *b, const Node *node, WeightParts parts) {
    const Arg *indices = get_arg(node, "indices");
    Value *index = parts.dim == 0 && list_length(indices) == 1
                       ? get_tensors(b, node, "indices", 1).items[0]
                       : NULL;
    if (!index || (index->dtype != PF_INT64 && index->dtype != PF_INT32)) {
        return NULL;
    }
    index = cast(b, reshape(b, index, SHAPE(count_of(index))), PF_INT64);
    index = where(b, lt(b, index, 0), add(b, index, parts.starts[parts.count]), index);
    return reshape(b, select_from_parts(b, parts, index), node->results.items[0]->shape);
}

static Value *sink(WeightSplitter *s, Builder *b, const Node *node, const Value *whole) {
    const WeightParts parts = parts_of(s, b, whole);
    const OpId op = node->op->id;
    if (op == OP_BMM) {
        return get_self(node) == get_tensor(node, "mat2")
                   ? NULL
                   : multiply_parts(s, b, node, whole, parts);
    }
    if ((node->op->flags & POINTWISE) || op == OP_TO_COPY || op == OP_CLONE) {
        return map_parts(s, b, node, whole, parts, true);
    }
    if (!arg_is_tensor(&node->args[0]) || get_self(node) != whole) {
        return NULL;
    }
    if ((op == OP_SLICE || op == OP_INDEX_SELECT) &&
        dim_of(get_size(node, "dim"), rank_of(whole)) != parts.dim) {
        return map_parts(s, b, node, whole, parts, false);
    }
    switch (op) {
    case OP_PERMUTE: return permute_parts(s, b, node, parts);
    case OP_VIEW: return reshape_parts(s, b, node, parts);
    case OP_EXPAND: return expand_parts(s, b, node, parts);
    case OP_SLICE: return slice_parts(s, b, node, parts);
    case OP_INDEX_SELECT: return select_from_parts(b, parts, get_tensor(node, "index"));
    case OP_INDEX: return index_parts(b, node, parts);
    default: return NULL;
    }
}

typedef struct LargeOperand {
    WeightSplitter *splitter;
    const Value *found;
} LargeOperand;

static void find_large(void *data, Arg *operand) {
    LargeOperand *search = data;
    if (*weight_behind(search->splitter, operand->value)) {
        search->found = operand->value;
    }
}

static void visit(WeightSplitter *s, Node *node) {
    LargeOperand search = {s};
    node_each_operand(node, find_large, &search);
    if (!search.found || (node_is_unused(node) && !node_has_effect(node))) {
        return;
    }
    Builder b = builder_before(node);
    Node *const earlier = node->previous;
    Value *result = node->results.count == 1 ? sink(s, &b, node, search.found) : NULL;
    if (!result) {
        const Value *weight = *weight_behind(s, search.found);
        fail(PF_UNSUPPORTED,
             "the weight %s has %" PRId64 " bytes, the device's largest buffer has %" PRId64
             ", and %s (node %s) cannot take it in parts; divide the weight in the model",
             weight->name, bytes_of(weight), s->limit, node->op->name, node->name);
    }
    Node *const next = node->next;
    node_replace_first(node, result);
    /* Another large operand has been sliced to match, and those slices must sink too. */
    for (Node *made = earlier->next; made != next;) {
        Node *following = made->next;
        visit(s, made);
        made = following;
    }
}

static bool is_mutated(const Graph *graph, const Value *input) {
    EACH(output, graph->outputs) {
        if (output->mutated == input) {
            return true;
        }
    }
    return false;
}

void split_large_weights(PassRun *run, Graph *graph) {
    if (graph != run->program->graph || !graph->first) {
        return;
    }
    WeightSplitter s = {run, run->options.largest_buffer_bytes, SIDE_TABLE(run->arena, Value *)};
    for (int i = 0, count = graph->inputs.count; i < count; i++) {
        Value *input = graph->inputs.items[i].value;
        if (input && input->data && input->uses && bytes_of(input) > s.limit &&
            !is_mutated(graph, input)) {
            cut_weight(&s, graph, input);
        }
    }
    for (Node *node = graph->first; node && run->rewrites.count;) {
        Node *next = node->next;
        visit(&s, node);
        node = next;
    }
}
