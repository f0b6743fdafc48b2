/* Simplifies splitting and joining by four rules, applied until none fires:
 *
 *   a piece that is its whole base    is that base
 *   a piece of a piece                is a piece of the first base
 *   a piece of a cat or stack         is made from the inputs that it covers
 *   neighbouring pieces in a join     are one larger piece, reshaped and permuted as needed
 *
 * New pieces are single slices. At the end, those that came from splits are gathered again. */
#include "ops/helpers.h"
#include "passes/joins.h"
#include "passes/query.h"

static Value *piece_of_piece(Cutter *c, const Piece *inner) {
    const Piece outer = piece_of(c, inner->base);
    if (!outer.value || outer.dim != inner->dim || rank_of(outer.value) != rank_of(outer.base)) {
        return NULL;
    }
    const Piece direct = {is_section(c, outer.value) ? outer.value : inner->value, outer.base,
                          outer.dim, size_add(outer.start, inner->start), inner->length};
    Builder b;
    if (!piece_fits(&direct) || !builder_for_pair(inner->value, &b)) {
        return NULL;
    }
    return build_piece(c, &b, &direct, &inner->value->shape);
}

static bool simplify_piece(Cutter *c, Value *value) {
    const Piece piece = piece_of(c, value);
    if (!piece.value) {
        return false;
    }
    Value *simpler = NULL;
    const char *rule = NULL;
    if (size_same(piece.length, size_at(piece.base, piece.dim))) {
        Builder b = builder_before(value->node);
        simpler = build_reshape(&b, piece.base, &value->shape);
        rule = "whole-piece";
    } else if (piece.base->node && is_join(piece.base->node)) {
        simpler = piece_of_join(c, &piece);
        rule = "piece-of-join";
    } else {
        simpler = piece_of_piece(c, &piece);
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
    const Piece piece = piece_of(c, get_self(node));
    if (!piece.value || !is_section(c, piece.value) || !size_is(piece.length, 1) ||
        piece.value->uses->next_use || rank_of(piece.value) != rank_of(piece.base)) {
        return false;
    }
    Shape squeezed = piece.base->shape;
    shape_remove(&squeezed, piece.dim);
    Builder b;
    if (!shape_same(&squeezed, &result->shape) || !builder_for_pair(result, &b)) {
        return false;
    }
    node_replace_first(node, build_piece(c, &b, &piece, &squeezed));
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
        changed |= (*result)->uses && simplify_piece(c, *result);
    }
    return changed;
}

void simplify_pieces(Cutter *c) {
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
    simplify_pieces(&c);
    gather_sections(&c);
}
