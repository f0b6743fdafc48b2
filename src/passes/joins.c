#include "passes/joins.h"

#include "ops/helpers.h"
#include "passes/query.h"

enum { MAX_PARTS_TO_EXTEND = 16 };

typedef struct Join {
    Cutter *cutter;
    Node *node;
    const Value *result;
    int dim;
    bool stacks;
    Values inputs;
    Slice *slices; /* what each input is a reshape of */
} Join;

bool is_join(const Node *node) {
    const OpId id = node->op->id;
    /* A cat of flat empty tensors may name any dimension. */
    return (id == OP_CAT || id == OP_STACK || id == OP_CONCAT || id == OP_CONCATENATE) &&
           !(rank_of(node->results.items[0]) == 1 && size_is(count_of(node->results.items[0]), 0));
}

bool builder_for_pair(const Value *value, Builder *b) {
    const Meta *first = get_self(value->node)->node->meta;
    if (first->part_count > MAX_PARTS_TO_EXTEND) {
        return false;
    }
    *b = builder_before(value->node);
    b->meta = meta_merge(b->arena, (const Meta *[]){first, value->node->meta}, 2);
    return true;
}

static Join join_of(Cutter *c, Node *node) {
    const Value *result = node->results.items[0];
    return (Join){c, node, result, get_dim(node, "dim", rank_of(result)), node->op->id == OP_STACK};
}

/* How much of the joined dimension an input takes. cat admits a flat empty one beside any. */
static Size length_in(const Join *join, const Value *input) {
    if (join->stacks) {
        return size_of(1);
    }
    return rank_of(input) == rank_of(join->result) ? size_at(input, join->dim) : size_of(0);
}

static Shape slab(const Join *join, Size length) {
    return with_size(join->result->shape, join->dim, length);
}

static Value *as_slab(const Join *join, Builder *b, Value *input) {
    const Shape shape = slab(join, length_in(join, input));
    return cast(b, join->stacks ? build_reshape(b, input, &shape) : input, join->result->dtype);
}

/* Joins of slices */

/* True if the slices lie in their base as they do in the result, whatever the two shapes. */
static bool lie_alike(const Join *join, const Slice *slice) {
    return size_same(shape_product(&slice->base->shape, 0, slice->dim),
                     shape_product(&join->result->shape, 0, join->dim));
}

static int run_end(const Join *join, int first) {
    int end = first + 1;
    for (; end < join->inputs.count; end++) {
        const Slice *last = &join->slices[end - 1], *next = &join->slices[end];
        if (!slice_follows(last, next) ||
            !(lie_alike(join, next) ||
              (size_same(last->length, next->length) && rank_of(next->base) < MAX_RANK))) {
            break;
        }
    }
    return end;
}

/* `whole` is `count` slices like `slice`. Their index moves to where the join puts it. */
static Value *move_slice_index(const Join *join, Builder *b, Value *whole, const Slice *slice,
                               int count) {
    const Size outer = shape_product(&join->result->shape, 0, join->dim);
    Shape shape = with_size(whole->shape, slice->dim, slice->length);
    if (size_is(slice->length, 1)) {
        shape_remove(&shape, slice->dim);
    }
    const Shape one = shape;
    shape_insert(&shape, slice->dim, size_of(count));
    Value *x = build_reshape(b, whole, &shape);
    for (int d = 0; d <= one.rank; d++) {
        if (size_same(shape_product(&one, 0, d), outer)) {
            return move_dim(b, x, slice->dim, d);
        }
    }
    /* The reshapes of the slices cut across their dimensions. */
    const Size inner =
        size_mul(length_in(join, join->inputs.items[slice - join->slices]),
                 shape_product(&join->result->shape, join->dim + 1, rank_of(join->result)));
    shape = SHAPE(count, outer, inner);
    return move_dim(b, build_reshape(b, move_dim(b, x, slice->dim, 0), &shape), 0, 1);
}

static const Meta *meta_of_run(const Join *join, int first, int end) {
    Arena *arena = join->cutter->run->arena;
    VEC(const Meta *) metas = {0};
    for (int i = first; i < end; i++) {
        PUSH(arena, metas, join->slices[i].value->node->meta);
        for (const Value *value = join->inputs.items[i]; value != join->slices[i].value;
             value = get_self(value->node)) {
            PUSH(arena, metas, value->node->meta);
        }
    }
    if (end - first == join->inputs.count) {
        PUSH(arena, metas, join->node->meta);
    }
    return meta_merge(join->node->graph->arena, metas.items, metas.count);
}

static Value *build_run(const Join *join, int first, int end) {
    Builder b = builder_before(join->node);
    b.meta = meta_of_run(join, first, end);
    const Slice *slice = &join->slices[first];
    Slice all = *slice;
    Size length = length_in(join, join->inputs.items[first]);
    for (int i = first + 1; i < end; i++) {
        all.length = size_add(all.length, join->slices[i].length);
        length = size_add(length, length_in(join, join->inputs.items[i]));
    }
    const Shape cut = with_size(all.base->shape, all.dim, all.length), shape = slab(join, length);
    Value *x = build_slice(join->cutter, &b, &all, &cut);
    if (!lie_alike(join, slice)) {
        x = move_slice_index(join, &b, x, slice, end - first);
    }
    count_rewrite(join->cutter->run, join->stacks ? "stack-of-pieces" : "cat-of-pieces");
    return cast(&b, build_reshape(&b, x, &shape), join->result->dtype);
}

static void collect_inputs(Join *join) {
    Arena *arena = join->cutter->run->arena;
    const Arg *list = &join->node->args[0];
    EACH(item, list->list) {
        if (!size_is(length_in(join, item->value), 0)) {
            PUSH(arena, join->inputs, item->value);
        }
    }
    join->slices = NEW_ARRAY(arena, Slice, join->inputs.count);
    for (int i = 0; i < join->inputs.count; i++) {
        join->slices[i] = slice_of(join->cutter, before_reshapes(join->inputs.items[i]));
    }
}

static bool has_run(const Join *join) {
    for (int i = 0; i + 1 < join->inputs.count; i++) {
        if (run_end(join, i) > i + 1) {
            return true;
        }
    }
    return false;
}

static Value *build_cat(const Join *join) {
    Builder b = builder_before(join->node);
    Values slabs = {0};
    for (int first = 0, end = 0; first < join->inputs.count; first = end) {
        end = run_end(join, first);
        PUSH(join->cutter->run->arena, slabs,
             end > first + 1 ? build_run(join, first, end)
                             : as_slab(join, &b, join->inputs.items[first]));
    }
    return slabs.count == 1 ? slabs.items[0] : cat_all(&b, slabs.items, slabs.count, join->dim);
}

bool simplify_join(Cutter *c, Node *node) {
    Join join = join_of(c, node);
    collect_inputs(&join);
    if (!join.inputs.count) {
        return false;
    }
    const bool shortens = join.inputs.count == 1 || join.inputs.count < node->args[0].list.count;
    if (shortens) {
        count_rewrite(c->run, "drop-join-inputs");
    }
    if (shortens || has_run(&join)) {
        node_replace_first(node, build_cat(&join));
        return true;
    }
    if (get_int(node, "dim") >= 0 && (join.stacks || node->op->id == OP_CAT)) {
        return false;
    }
    Builder b = builder_before(node);
    node_replace_first(node, CALL(&b, join.stacks ? OP_STACK : OP_CAT, &node->args[0], join.dim));
    count_rewrite(c->run, "normalise");
    return true;
}

/* Slices of joins */

/* Where each input starts, and last the total. */
static const Size *offsets_of(const Join *join) {
    Size **offsets = side_record(&join->cutter->offsets, join->node->id);
    const Arg *list = &join->node->args[0];
    if (!*offsets) {
        *offsets = NEW_ARRAY(join->cutter->run->arena, Size, list->list.count + 1);
        for (int i = 0; i < list->list.count; i++) {
            (*offsets)[i + 1] = size_add((*offsets)[i], length_in(join, list->list.items[i].value));
        }
    }
    return *offsets;
}

/* The last input that provably starts at or before `position`. */
static int input_at(const Size *offsets, int count, Size position) {
    int low = 0, high = count - 1;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (size_known_le(offsets[middle], position)) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

static bool is_only_reader(const Slice *slice) {
    if (slice->base->uses->next_use) {
        return false;
    }
    EACH(sibling, slice->value->node->results) {
        if (*sibling != slice->value && (*sibling)->uses) {
            return false;
        }
    }
    return true;
}

/* The part of input `index` that lies from `start` to `end` in the result. */
static Value *part_of_input(const Join *join, Builder *b, int index, Size start, Size end,
                            const Value *section) {
    Value *input = join->node->args[0].list.items[index].value;
    if (join->stacks) {
        return input;
    }
    const Slice part = {(Value *)section, input, join->dim,
                        size_sub(start, offsets_of(join)[index]), size_sub(end, start)};
    const Shape shape = slab(join, part.length);
    return build_slice(join->cutter, b, &part, &shape);
}

Value *slice_of_join(Cutter *c, const Slice *slice) {
    const Join join = join_of(c, slice->base->node);
    if (join.dim != slice->dim || !size_known_le(size_of(1), slice->length)) {
        return NULL;
    }
    const Size *offsets = offsets_of(&join), end = size_add(slice->start, slice->length);
    const int count = join.node->args[0].list.count;
    const int first = input_at(offsets, count, slice->start);
    const int last = input_at(offsets, count, size_plus(end, -1));
    if (last < first || !size_known_le(slice->start, offsets[first + 1]) ||
        !size_known_le(end, offsets[last + 1]) || (last > first && !is_only_reader(slice))) {
        return NULL;
    }
    const Value *input = join.node->args[0].list.items[first].value;
    const bool is_input = first == last && input->dtype == join.result->dtype &&
                          shape_same(&input->shape, &slice->value->shape);
    Builder b = builder_before(slice->value->node);
    if (!is_input && !builder_for_pair(slice->value, &b)) {
        return NULL;
    }
    Values parts = {0};
    for (int i = first; i <= last; i++) {
        const Size from = i == first ? slice->start : offsets[i];
        const Size to = i == last ? end : offsets[i + 1];
        if (!size_same(from, to)) {
            PUSH(c->run->arena, parts,
                 cast(&b, part_of_input(&join, &b, i, from, to, slice->value), join.result->dtype));
        }
    }
    Value *result = parts.count == 1 ? parts.items[0]
                                     : CALL(&b, join.node->op->id,
                                            tensor_list(&b, parts.items, parts.count), join.dim);
    return build_reshape(&b, result, &slice->value->shape);
}
