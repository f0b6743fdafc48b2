/* Does several like nodes at once, and lets `split-cat` cancel the stacking between batches.
 *
 * A node's level is the greatest number of candidates on any path to it. Candidates of one level
 * cannot depend on each other, so finding batches takes one walk. */
#include "ops/helpers.h"
#include "passes/batches.h"
#include "passes/order.h"
#include "passes/query.h"
#include "passes/slices.h"

#include <stdlib.h>

enum {
    LEAST_TO_STACK = 5,   /* when their operands must be copied together first */
    LEAST_FOR_CODEGEN = 4 /* a few nodes are better left to fuse with their neighbours */
};

typedef struct FusionGroup {
    const BatchKind *kind;
    int level, position;
    Nodes members;
} FusionGroup;

typedef VEC(FusionGroup *) FusionGroups;

typedef struct Levels {
    SideTable of_values;
    int floor, highest, current;
} Levels;

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static void raise_to_operand(void *data, Arg *operand) {
    Levels *levels = data;
    const int level = *(int *)side_record(&levels->of_values, operand->value->id);
    levels->current = level > levels->current ? level : levels->current;
}

/* No batch spans a node that draws random numbers or finds a size, since those must not move. */
static int assign_level(Levels *levels, const Node *node, bool is_candidate) {
    levels->current = levels->floor;
    node_each_operand(node, raise_to_operand, levels);
    const int level = levels->current + is_candidate;
    levels->highest = level > levels->highest ? level : levels->highest;
    EACH(result, node->results) {
        *(int *)side_record(&levels->of_values, (*result)->id) = level;
    }
    if (node->fresh_sizes.count || (node->results.count && node_has_effect(node))) {
        levels->floor = levels->highest;
    }
    return level;
}

static int by_level(const void *first, const void *second) {
    const FusionGroup *a = *(FusionGroup *const *)first, *b = *(FusionGroup *const *)second;
    return a->level != b->level ? compare(a->level, b->level) : compare(a->position, b->position);
}

/* `kinds` ends with NULL. Gives the groups of two or more, lowest level first. */
static FusionGroups find_groups(Cutter *c, const BatchKind *const *kinds) {
    Arena *arena = c->run->arena;
    Levels levels = {SIDE_TABLE(arena, int)};
    Map by_key = {.arena = arena};
    Text key = {.arena = arena};
    FusionGroups groups = {0};
    EACH_NODE(node, c->graph) {
        const BatchKind *const *kind = kinds;
        key.length = 0;
        while (*kind && !(*kind)->describe(c->run, node, &key)) {
            kind++;
        }
        const int level = assign_level(&levels, node, *kind != NULL);
        if (!*kind) {
            continue;
        }
        text_append(&key, &level, sizeof level);
        void **slot = map_slot(&by_key, key.data, key.length);
        if (!*slot) {
            *slot = arena_copy(arena, &(FusionGroup){*kind, level, (int)by_key.count}, 1,
                               sizeof(FusionGroup));
        }
        FusionGroup *group = *slot;
        PUSH(arena, group->members, node);
        if (group->members.count == 2) {
            PUSH(arena, groups, group);
        }
    }
    if (groups.count) {
        qsort((void *)groups.items, (size_t)groups.count, sizeof(FusionGroup *), by_level);
    }
    return groups;
}

static bool is_stored(Value *value) {
    const Value *input = viewed_input(value);
    return input && input->data;
}

static Slice slice_in(Cutter *c, const Arg *arg) {
    return arg_is_tensor(arg) ? slice_of(c, before_reshapes(arg->value)) : (Slice){0};
}

typedef struct Member {
    Node *node;
    int base, position;
    int64_t start;
} Member;

static int by_place(const void *first, const void *second) {
    const Member *a = first, *b = second;
    return a->base != b->base     ? compare(a->base, b->base)
           : a->start != b->start ? compare(a->start, b->start)
                                  : compare(a->position, b->position);
}

/* Brings members that read neighbouring slices of one tensor next to each other. */
static void sort_members(Cutter *c, Nodes members) {
    Member *places = NEW_ARRAY(c->run->arena, Member, members.count);
    for (int i = 0; i < members.count; i++) {
        Node *node = members.items[i];
        places[i] = (Member){node, -1, i};
        for (int k = 0; k < node->arg_count && places[i].base < 0; k++) {
            const Slice slice = slice_in(c, &node->args[k]);
            if (slice.value) {
                places[i].base = slice.base->id;
                places[i].start = size_is_constant(slice.start) ? slice.start.constant : INT64_MAX;
            }
        }
    }
    qsort(places, (size_t)members.count, sizeof(Member), by_place);
    for (int i = 0; i < members.count; i++) {
        members.items[i] = places[i].node;
    }
}

/* Stacking their operands costs nothing when the program runs. */
static bool stack_for_free(Cutter *c, const Node *first, const Node *second) {
    bool any_neighbours = false;
    for (int i = 0; i < first->arg_count; i++) {
        const Arg *a = &first->args[i], *b = &second->args[i];
        const Slice left = slice_in(c, a), right = slice_in(c, b);
        if (slice_follows(&left, &right)) {
            any_neighbours = true;
        } else if (!arg_same(a, b) && !(is_stored(a->value) && is_stored(b->value))) {
            return false;
        }
    }
    return any_neighbours;
}

static void fuse(Cutter *c, const BatchKind *kind, Nodes members) {
    const Meta **metas = NEW_ARRAY(c->run->arena, const Meta *, members.count);
    for (int i = 0; i < members.count; i++) {
        metas[i] = members.items[i]->meta;
    }
    Builder b = builder_before(members.items[0]);
    b.meta = meta_merge(b.arena, metas, members.count);
    Value *batch = kind->build(&b, members);
    Slice slice = {.base = batch, .dim = kind->stacks ? 0 : rank_of(batch) - 1};
    EACH(member, members) {
        const Value *result = (*member)->results.items[0];
        slice.start = size_add(slice.start, slice.length);
        slice.length = kind->stacks ? size_of(1) : size_at(result, slice.dim);
        b = builder_before(*member);
        node_replace_first(*member, build_slice(c, &b, &slice, &result->shape));
    }
    count_rewrite(c->run, kind->name);
}

static bool fuse_group(Cutter *c, const FusionGroup *group) {
    const Nodes members = group->members;
    if (group->kind->stacks) {
        sort_members(c, members);
    }
    if (!group->kind->stacks || (!c->run->for_codegen && members.count >= LEAST_TO_STACK)) {
        fuse(c, group->kind, members);
        return true;
    }
    bool fused = false;
    for (int first = 0, end = 0; first < members.count; first = end) {
        end = first + 1;
        while (end < members.count &&
               stack_for_free(c, members.items[end - 1], members.items[end])) {
            end++;
        }
        if (end - first >= (c->run->for_codegen ? LEAST_FOR_CODEGEN : 2)) {
            fuse(c, group->kind, (Nodes){members.items + first, end - first});
            fused = true;
        }
    }
    return fused;
}

static bool fuse_groups(Cutter *c, const BatchKind *const *kinds) {
    const FusionGroups groups = find_groups(c, kinds);
    bool fused = false;
    EACH(group, groups) {
        fused |= fuse_group(c, *group);
    }
    if (fused) {
        restore_order(c->run->arena, c->graph);
        remove_dead_nodes(c->run, c->graph);
        simplify_slices(c);
    }
    return fused;
}

void batch_fusion(PassRun *run, Graph *graph) {
    static const BatchKind *const widening[] = {&shared_input_linears, NULL};
    static const BatchKind *const stacking[] = {&separate_linears, &layer_norms, &pointwise_nodes,
                                                NULL};
    Cutter c = cutter_new(run, graph);
    simplify_slices(&c);
    for (bool fused = true; fused;) {
        fused = fuse_groups(&c, widening);
        fused |= fuse_groups(&c, stacking);
    }
    gather_sections(&c);
}
