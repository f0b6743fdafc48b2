#include "passes/slices.h"

#include "ops/geometry.h"
#include "ops/helpers.h"
#include "passes/query.h"

enum { MAX_RESHAPES = 8 };

typedef struct Cut {
    bool examined, found, loose;
    int dim;
    Size start, length;
} Cut;

Cutter cutter_new(PassRun *run, Graph *graph) {
    return (Cutter){run, graph, SIDE_TABLE(run->arena, Cut), SIDE_TABLE(run->arena, Size *)};
}

static Cut *cut_of(Cutter *c, const Value *value) {
    return side_record(&c->cuts, value->id);
}

static bool is_input_symbol(const Program *program, const Symbol *symbol) {
    EACH(known, program->symbols) {
        if (*known == symbol) {
            return true;
        }
    }
    return false;
}

static bool is_found_from_data(void *program, const Symbol *symbol) {
    return !is_input_symbol(program, symbol);
}

/* Slices whose bounds depend on data are not recorded: rules move slices up the graph, where such a
 * size may not be known yet. */
static void record(Cutter *c, const Value *value, int dim, Size start, Size length) {
    Cut *cut = cut_of(c, value);
    const Slice slice = {NULL, get_self(value->node), dim, start, length};
    cut->found = slice_fits(&slice) &&
                 !size_any_symbol(start, is_found_from_data, c->run->program) &&
                 !size_any_symbol(length, is_found_from_data, c->run->program);
    cut->dim = dim;
    cut->start = start;
    cut->length = length;
}

static bool makes_sections(const Node *node) {
    return node->op->flags & VIEW && node->op->flags & RETURNS_LIST && has_param(node, "dim");
}

static void examine_sections(Cutter *c, const Node *node) {
    const Value *self = get_self(node);
    const int dim = get_dim(node, "dim", rank_of(self));
    Size start = size_of(0);
    EACH(result, node->results) {
        const Size length = node->op->id == OP_UNBIND ? size_of(1) : size_at(*result, dim);
        record(c, *result, dim, start, length);
        start = size_add(start, length);
    }
    /* The indices of tensor_split may go back, and its sections then overlap. */
    if (node->op->id != OP_SPLIT_WITH_SIZES && !size_same(start, size_at(self, dim))) {
        EACH(result, node->results) {
            cut_of(c, *result)->found = false;
        }
    }
}

static void examine_position(Cutter *c, const Node *node, const char *name) {
    const Value *self = get_self(node), *result = node->results.items[0];
    const int dim = get_dim(node, "dim", rank_of(self));
    const Size given = get_size(node, name);
    record(c, result, dim, size_range(given).max < 0 ? size_add(given, size_at(self, dim)) : given,
           node->op->id == OP_SELECT ? size_of(1) : size_at(result, dim));
}

static void examine(Cutter *c, const Node *node) {
    if (node->op->id == OP_SLICE) {
        const SliceRange range = slice_range(node);
        if (size_is(range.step, 1)) {
            record(c, node->results.items[0], range.dim, range.start, range.length);
        }
    } else if (node->op->id == OP_SELECT || node->op->id == OP_NARROW) {
        examine_position(c, node, node->op->id == OP_SELECT ? "index" : "start");
    } else if (makes_sections(node)) {
        examine_sections(c, node);
    }
    EACH(result, node->results) {
        cut_of(c, *result)->examined = true;
    }
}

Slice slice_of(Cutter *c, Value *value) {
    if (!value->node || !(value->node->op->flags & VIEW) || !rank_of(get_self(value->node))) {
        return (Slice){0};
    }
    const Cut *cut = cut_of(c, value);
    if (!cut->examined) {
        examine(c, value->node);
    }
    return cut->found ? (Slice){value, get_self(value->node), cut->dim, cut->start, cut->length}
                      : (Slice){0};
}

Value *before_reshapes(Value *value) {
    for (int i = 0; i < MAX_RESHAPES && value->node && node_only_reshapes(value->node); i++) {
        value = get_self(value->node);
    }
    return value;
}

bool slice_follows(const Slice *first, const Slice *second) {
    return first->value && second->value && first->base == second->base &&
           first->dim == second->dim &&
           size_same(size_add(first->start, first->length), second->start);
}

bool slice_fits(const Slice *slice) {
    return size_known_le(size_of(0), slice->start) && size_known_le(size_of(0), slice->length) &&
           size_known_le(size_add(slice->start, slice->length), size_at(slice->base, slice->dim));
}

bool is_loose_section(Cutter *c, const Value *value) {
    return cut_of(c, value)->loose;
}

bool is_section(Cutter *c, const Value *value) {
    return is_loose_section(c, value) || (value->node && makes_sections(value->node));
}

Value *build_reshape(Builder *b, Value *x, const Shape *shape) {
    if (shape_same(&x->shape, shape)) {
        return x;
    }
    return CALL(b, can_view(&x->shape, NULL, shape) ? OP_VIEW : OP_RESHAPE, x, shape);
}

Value *build_slice(Cutter *c, Builder *b, const Slice *slice, const Shape *shape) {
    if (size_same(slice->length, size_at(slice->base, slice->dim))) {
        return build_reshape(b, slice->base, shape);
    }
    Value *cut = size_is(slice->length, 1) && shape->rank < rank_of(slice->base)
                     ? pick(b, slice->base, slice->dim, slice->start)
                     : slice(b, slice->base, slice->dim, slice->start,
                             size_add(slice->start, slice->length));
    cut_of(c, cut)->loose = slice->value && is_section(c, slice->value);
    return build_reshape(b, cut, shape);
}
