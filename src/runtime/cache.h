/* Compiled binaries on disk. The cache only saves time, so any fault in it counts as a miss. */
#ifndef RUNTIME_CACHE_H
#define RUNTIME_CACHE_H

#include "base/file.h"

typedef struct Cache {
    const char *directory; /* NULL for no cache */
    int64_t most_bytes;
} Cache;

/* `directory` is as in pf_options; the environment supplies the rest. */
Cache cache_locate(Arena *arena, const char *directory);

/* `key` is everything that the contents depend on. Gives no data if there is no valid entry. */
Bytes cache_get(Arena *arena, const Cache *cache, Bytes key);
/* Makes room by removing the entries that have gone unused the longest. */
void cache_put(Arena *arena, const Cache *cache, Bytes key, Bytes contents);

#endif
