/* Simplifies splitting and joining by four rules, applied until none fires:
 *
 *   a slice that is its whole base    is that base
 *   a slice of a slice                is a slice of the first base
 *   a slice of a cat or stack         is made from the inputs that it covers
 *   neighbouring slices in a join     are one larger slice, reshaped and permuted as needed
 *
 * New slices are single slices. At the end, those that came from splits are gathered again. */
#include "ops/helpers.h"
#include "passes/joins.h"
#include "passes/query.h"

static Value *slice_of_slice(Cutter *c, const Slice *inner) {
    const Slice outer = slice_of(c, inner->base);
    if (!outer.value || outer.dim != inner->dim || rank_of(outer.value) != rank_of(outer.base)) {
        return NULL;
    }
    const Slice direct = {is_section(c, outer.value) ? outer.value : inner->value, outer.base,
                          outer.dim, size_add(outer.start, inner->start), inner->length};
    Builder b;
    if (!slice_fits(&direct) || !builder_for_pair(inner->value, &b)) {
        return NULL;
    }
    return build_slice(c, &b, &direct, &inner->value->shape);
}

static bool simplify_slice(Cutter *c, Value *value) {
    const Slice slice = slice_of(c, value);
    if (!slice.value) {
        return false;
    }
    Value *simpler = NULL;
    const char *rule = NULL;
    if (size_same(slice.length, size_at(slice.base, slice.dim))) {
        Builder b = builder_before(value->node);
        simpler = build_reshape(&b, slice.base, &value->shape);
        rule = "whole-piece";
    } else if (slice.base->node && is_join(slice.base->node)) {
        simpler = slice_of_join(c, &slice);
        rule = "piece-of-join";
    } else {
        simpler = slice_of_slice(c, &slice);
        rule = "piece-of-piece";
    }
    if (simpler) {
        value_replace(value, simpler);
        count_rewrite(c->run, rule);
    }
    return simpler != NULL;
}

/* A split into single slices, each squeezed, is an unbind. */
static bool simplify_squeeze(Cutter *c, Node *node) {
    const Value *result = node->results.items[0];
    const Slice slice = slice_of(c, get_self(node));
    if (!slice.value || !is_section(c, slice.value) || !size_is(slice.length, 1) ||
        slice.value->uses->next_use || rank_of(slice.value) != rank_of(slice.base)) {
        return false;
    }
    Shape squeezed = slice.base->shape;
    shape_remove(&squeezed, slice.dim);
    Builder b;
    if (!shape_same(&squeezed, &result->shape) || !builder_for_pair(result, &b)) {
        return false;
    }
    node_replace_first(node, build_slice(c, &b, &slice, &squeezed));
    count_rewrite(c->run, "squeezed-section");
    return true;
}

static bool simplify_node(Cutter *c, Node *node) {
    if (is_join(node)) {
        return simplify_join(c, node);
    }
    if (node_only_reshapes(node)) {
        return simplify_squeeze(c, node);
    }
    bool changed = false;
    EACH(result, node->results) {
        changed |= (*result)->uses && simplify_slice(c, *result);
    }
    return changed;
}

void simplify_slices(Cutter *c) {
    for (bool changed = true; changed;) {
        changed = false;
        EACH_NODE(node, c->graph) {
            changed |= simplify_node(c, node);
        }
        if (changed) {
            remove_dead_nodes(c->run, c->graph);
        }
    }
}

void split_cat(PassRun *run, Graph *graph) {
    Cutter c = cutter_new(run, graph);
    simplify_slices(&c);
    gather_sections(&c);
}
