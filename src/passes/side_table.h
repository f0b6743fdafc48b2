/* A record for each value or node, by id. It takes ids made later too, and records never move. */
#ifndef PASSES_SIDE_TABLE_H
#define PASSES_SIDE_TABLE_H

#include "base/arena.h"

typedef struct SideTable {
    Arena *arena;
    size_t record_bytes;
    VEC(char *) pages;
} SideTable;

#define SIDE_TABLE(arena, Type) ((SideTable){arena, sizeof(Type)})

/* All zeroes at first. */
void *side_record(SideTable *table, int id);

#endif
