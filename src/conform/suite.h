/* What the parts of the conformance suite share. A check fails through fail(). */
#ifndef CONFORM_SUITE_H
#define CONFORM_SUITE_H

#include "conform/conform.h"

typedef struct Suite {
    Arena *arena; /* a child of the device's */
    const Subject *subject;
    Device *device;
    Text *table;
    const char *group; /* of the rows that come next */
    int passed, failed, skipped;
    size_t told; /* how much of the table the listener has had */
} Suite;

void suite_start_group(Suite *suite, const char *group);
/* Runs body with an arena of its own. Returns NULL, or why it failed. */
const char *suite_attempt(Suite *suite, void (*body)(Arena *arena, void *data), void *data);
/* Each adds a row. `failure` is NULL for a pass. */
void suite_report(Suite *suite, const char *name, const char *failure);
void suite_skip(Suite *suite, const char *name, const char *lacking);

void check_entries(Suite *suite);
void check_operations(Suite *suite);
void check_structures(Suite *suite);
void check_graphs(Suite *suite);

/* The same numbers on every run: 53 random bits. */
static inline uint64_t next_random(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed ^ *seed >> 29) * 0x9e3779b97f4a7c15U >> 11;
}

#endif
