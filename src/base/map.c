#include "base/map.h"

#include <string.h>
#include <xxhash.h>

struct MapEntry {
    const void *key; /* NULL in a free entry */
    void *value;
    uint32_t bytes, hash;
};

static uint32_t hash_of(const void *key, size_t bytes) {
    if (bytes > UINT32_MAX) {
        fail_out_of_memory();
    }
    return (uint32_t)XXH3_64bits(key, bytes);
}

static MapEntry *probe(const Map *map, const void *key, size_t bytes, uint32_t hash) {
    for (size_t i = hash;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->bytes == bytes &&
                            (!bytes || !memcmp(entry->key, key, bytes)))) {
            return entry;
        }
    }
}

static void grow(Map *map) {
    Map larger = *map;
    larger.capacity = map->capacity ? 4 * map->capacity : 16;
    larger.entries = NEW_ARRAY(map->arena, MapEntry, larger.capacity);
    /* Fresh pages that are read before they are written fault twice, and never become huge. */
    memset(larger.entries, 0, larger.capacity * sizeof(MapEntry));
    for (size_t i = 0; i < map->capacity; i++) {
        const MapEntry *entry = &map->entries[i];
        if (entry->key) {
            *probe(&larger, entry->key, entry->bytes, entry->hash) = *entry;
        }
    }
    *map = larger;
}

void *map_get(const Map *map, const void *key, size_t bytes) {
    return map->count ? probe(map, key, bytes, hash_of(key, bytes))->value : NULL;
}

void **map_slot(Map *map, const void *key, size_t bytes) {
    if (4 * map->count >= 3 * map->capacity) {
        grow(map);
    }
    uint32_t hash = hash_of(key, bytes);
    MapEntry *entry = probe(map, key, bytes, hash);
    if (!entry->key) {
        *entry = (MapEntry){arena_copy(map->arena, key, bytes, 1), NULL, (uint32_t)bytes, hash};
        map->count++;
    }
    return &entry->value;
}

void *map_get_name(const Map *map, const char *name) {
    return map_get(map, name, strlen(name));
}

void map_put_name(Map *map, const char *name, void *value) {
    *map_slot(map, name, strlen(name)) = value;
}
