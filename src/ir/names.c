/* Names that are unique in their graph. A node and its only result share one. */
#include "ir/internal.h"

#include <stdio.h>
#include <string.h>

enum { MAX_STEM = 96 };

/* The table also holds the last number tried for each stem, under the stem and its terminator. */
static int *last_number(Graph *graph, const char *stem, size_t length) {
    char key[MAX_STEM + 2] = {0};
    memcpy(key, stem, length);
    void **slot = map_slot(&graph->names, key, length + 2);
    if (!*slot) {
        *slot = NEW(graph->arena, int);
    }
    return *slot;
}

static bool claim_if_free(Graph *graph, const char *name, void *owner) {
    void **slot = map_slot(&graph->names, name, strlen(name));
    if (*slot) {
        return false;
    }
    *slot = owner;
    return true;
}

const char *name_claim(Graph *graph, const char *wanted, void *owner) {
    if (claim_if_free(graph, wanted, owner)) {
        return string_copy(graph->arena, wanted);
    }
    const size_t length = strnlen(wanted, MAX_STEM);
    int *number = last_number(graph, wanted, length);
    char name[MAX_STEM + 16];
    do {
        (void)snprintf(name, sizeof name, "%.*s_%d", (int)length, wanted, ++*number);
    } while (!claim_if_free(graph, name, owner));
    return string_copy(graph->arena, name);
}

void name_release(Graph *graph, const char *name, const void *owner) {
    void **slot = map_slot(&graph->names, name, strlen(name));
    if (*slot == owner) {
        *slot = NULL;
    }
}

void node_name_afresh(Node *node, const char *wanted) {
    const char *dot = strchr(node->op->name, '.');
    const char *start = dot ? dot + 1 : node->op->name;
    char stem[MAX_STEM] = {0};
    const size_t length = strcspn(start, ".");
    memcpy(stem, start, length < MAX_STEM ? length : MAX_STEM - 1);
    if (node->results.count == 1) {
        Value *result = node->results.items[0];
        node->name = result->name = name_claim(node->graph, wanted ? wanted : stem, result);
        return;
    }
    node->name = name_claim(node->graph, stem, node);
    for (int i = 0; i < node->results.count; i++) {
        char name[2 * MAX_STEM];
        (void)snprintf(name, sizeof name, "%s_part%d", node->name, i);
        node->results.items[i]->name = name_claim(node->graph, name, node->results.items[i]);
    }
}

void value_rename(Graph *graph, Value *value, const char *name) {
    if (string_equal(value->name, name)) {
        return;
    }
    name_release(graph, value->name, value);
    value->name = name_claim(graph, name, value);
    if (value->node) {
        if (value->node->results.count == 1) {
            value->node->name = value->name;
        }
        return;
    }
    EACH(input, graph->inputs) {
        if (input->value == value) {
            input->name = value->name;
        }
    }
}

void node_rename(Node *node, const char *name) {
    if (node->results.count == 1) {
        value_rename(node->graph, node->results.items[0], name);
    } else if (!string_equal(node->name, name)) {
        name_release(node->graph, node->name, node);
        node->name = name_claim(node->graph, name, node);
    }
}
