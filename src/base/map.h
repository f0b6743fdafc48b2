/* A hash map from byte strings to pointers. It copies its keys, and has no order. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include "base/arena.h"

typedef struct MapEntry MapEntry;

/* Start one as {.arena = arena}. */
typedef struct Map {
    Arena *arena;
    MapEntry *entries;
    size_t count, capacity;
} Map;

typedef VEC(const char *) Names;

/* NULL when the key is absent. */
void *map_get(const Map *map, const void *key, size_t bytes);
/* The key's value, made NULL if new. The pointer is good until the next key is added. */
void **map_slot(Map *map, const void *key, size_t bytes);

void *map_get_name(const Map *map, const char *name);
void map_put_name(Map *map, const char *name, void *value);

#endif
