/* Gathers the sections of one tensor into one split_with_sizes or unbind, the normal forms. */
#include "ops/helpers.h"
#include "passes/query.h"
#include "passes/slices.h"

#include <stdlib.h>

typedef struct Section {
    Slice slice;
    int64_t start, length; /* to sort by: the values for typical sizes */
    int position;          /* among the members of its family */
    int index;             /* among the results of the new node, or -1 if it is left out */
} Section;

/* The sections of one tensor along one dimension, which either all keep it or all lose it. */
typedef struct Family {
    VEC(Section) sections;
    Node *first;
    bool is_normal; /* all from one node, which is of the normal form */
} Family;

static bool typical_value(void *data, const Symbol *symbol, Size *value) {
    (void)data;
    const int64_t usual = 97 + 14 * (int64_t)symbol->id;
    const int64_t wanted = symbol->range.min > usual ? symbol->range.min : usual;
    *value = size_of(wanted < symbol->range.max ? wanted : symbol->range.max);
    return true;
}

static int64_t typical(Size size) {
    return size_map(size, typical_value, NULL).constant;
}

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int by_place(const void *first, const void *second) {
    const Section *a = first, *b = second;
    return a->start != b->start     ? compare(a->start, b->start)
           : a->length != b->length ? compare(a->length, b->length)
                                    : compare(a->position, b->position);
}

static bool loses_dim(const Slice *slice) {
    return rank_of(slice->value) < rank_of(slice->base);
}

/* Places as many sections as do not overlap, with sections for the gaps. Gives their lengths. */
static Ints lay_out(Arena *arena, Family *family, int *placed) {
    VEC(Size) lengths = {0};
    Size end = size_of(0);
    const Section *last = NULL;
    EACH(section, family->sections) {
        const Slice *slice = &section->slice;
        section->index = -1;
        if (last && size_same(last->slice.start, slice->start) &&
            size_same(last->slice.length, slice->length)) {
            section->index = last->index;
        } else if (size_known_le(end, slice->start)) {
            if (!size_same(end, slice->start)) {
                PUSH(arena, lengths, size_sub(slice->start, end));
            }
            section->index = loses_dim(slice) ? (int)slice->start.constant : lengths.count;
            PUSH(arena, lengths, slice->length);
            end = size_add(slice->start, slice->length);
            last = section;
            ++*placed;
        }
    }
    const Slice *any = &family->sections.items[0].slice;
    if (!size_same(end, size_at(any->base, any->dim))) {
        PUSH(arena, lengths, size_sub(size_at(any->base, any->dim), end));
    }
    return (Ints){lengths.items, lengths.count};
}

static const Meta *meta_of_placed(Cutter *c, const Family *family) {
    VEC(const Meta *) metas = {0};
    EACH(section, family->sections) {
        if (section->index >= 0) {
            PUSH(c->run->arena, metas, section->slice.value->node->meta);
        }
    }
    return meta_merge(c->graph->arena, metas.items, metas.count);
}

/* An unbind has a result for every position, so it must not be mostly unused. */
static bool is_worth_unbinding(const Family *family) {
    const Slice *any = &family->sections.items[0].slice;
    const Size size = size_at(any->base, any->dim);
    EACH(section, family->sections) {
        if (!size_is_constant(section->slice.start)) {
            return false;
        }
    }
    return size_is_constant(size) && size.constant <= 2 * (int64_t)family->sections.count;
}

static bool gather(Cutter *c, Family *family) {
    const Slice any = family->sections.items[0].slice;
    if (family->is_normal || (loses_dim(&any) && !is_worth_unbinding(family))) {
        return false;
    }
    qsort(family->sections.items, (size_t)family->sections.count, sizeof(Section), by_place);
    int placed = 0;
    const Ints lengths = lay_out(c->run->arena, family, &placed);
    if (placed < 2 && is_loose_section(c, any.value)) {
        return false;
    }
    Builder b = builder_before(family->first);
    b.meta = meta_of_placed(c, family);
    Value *base = get_self(family->first); /* `any.base` may have been gathered since */
    const Node *node = loses_dim(&any) ? BUILD(&b, OP_UNBIND, base, any.dim)
                                       : BUILD(&b, OP_SPLIT_WITH_SIZES, base, lengths, any.dim);
    EACH(section, family->sections) {
        Value *value = section->slice.value;
        if (section->index >= 0) {
            value_replace(value, node->results.items[section->index]);
        } else if (!is_loose_section(c, value)) {
            Builder own = builder_before(value->node);
            section->slice.base = base;
            value_replace(value, build_slice(c, &own, &section->slice, &value->shape));
        }
    }
    return true;
}

static bool has_normal_form(const Node *node) {
    const OpId id = node->op->id;
    return (id == OP_SPLIT_WITH_SIZES || id == OP_UNBIND) && get_int(node, "dim") >= 0;
}

typedef VEC(Family *) Families;

static void add_section(Arena *arena, Map *by_base, Families *families, const Slice *slice) {
    const int key[] = {slice->base->id, slice->dim, loses_dim(slice)};
    void **slot = map_slot(by_base, key, sizeof key);
    Node *node = slice->value->node;
    if (!*slot) {
        *slot = arena_copy(arena, &(Family){.first = node, .is_normal = has_normal_form(node)}, 1,
                           sizeof(Family));
        PUSH(arena, *families, *slot);
    }
    Family *family = *slot;
    family->is_normal &= node == family->first;
    PUSH(arena, family->sections,
         (Section){*slice, typical(slice->start), typical(slice->length), family->sections.count});
}

void gather_sections(Cutter *c) {
    if (c->run->for_codegen) { /* it would take them apart again */
        return;
    }
    Map by_base = {.arena = c->run->arena};
    Families families = {0};
    EACH_NODE(node, c->graph) {
        EACH(result, node->results) {
            const Slice slice = slice_of(c, *result);
            if (slice.value && slice.value->uses && is_section(c, slice.value)) {
                add_section(c->run->arena, &by_base, &families, &slice);
            }
        }
    }
    bool changed = false;
    EACH(family, families) {
        if (gather(c, *family)) {
            count_rewrite(c->run, "gather-sections");
            changed = true;
        }
    }
    if (changed) {
        remove_dead_nodes(c->run, c->graph);
    }
}
