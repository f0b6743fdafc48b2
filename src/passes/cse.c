/* Merges nodes that have the same operator and arguments. */
#include "ir/key.h"
#include "passes/query.h"
#include "passes/run.h"

/* The first of some equal nodes. Their metadata is merged once, when all are known. */
typedef struct Original {
    Node *node;
    VEC(const Meta *) metas;
} Original;

static bool can_merge(const Node *node) {
    return node->results.count && !node->fresh_sizes.count && !node_has_effect(node);
}

static void **slot_for(Map *originals, Text *key, const Node *node) {
    key->length = 0;
    text_append(key, (const void *)&node->op, sizeof(const Op *));
    for (int i = 0; i < node->arg_count; i++) {
        key_add_arg(key, &node->args[i]);
    }
    return map_slot(originals, key->data, key->length);
}

void merge_common_nodes(PassRun *run, Graph *graph) {
    Map originals = {.arena = run->arena};
    Text key = {.arena = run->arena};
    VEC(Original *) repeated = {0};
    EACH_NODE(node, graph) {
        if (!can_merge(node)) {
            continue;
        }
        void **slot = slot_for(&originals, &key, node);
        Original *original = *slot;
        if (!original) {
            *slot = arena_copy(run->arena, &(Original){node}, 1, sizeof(Original));
            continue;
        }
        if (!original->metas.count) {
            PUSH(run->arena, repeated, original);
            PUSH(run->arena, original->metas, original->node->meta);
        }
        PUSH(run->arena, original->metas, node->meta);
        node_replace(node, original->node->results.items);
        count_rewrite(run, "common-node");
    }
    EACH(item, repeated) {
        const Original *original = *item;
        node_set_meta(original->node,
                      meta_merge(graph->arena, original->metas.items, original->metas.count));
    }
}
