/* An entry is a file named after the hash of its key, holding a checksum and then the contents. */
#include "runtime/cache.h"

#include "base/setting.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

enum { DEFAULT_BYTES = 1024 * 1000000, HASH_DIGITS = 32, DRAFT_SECONDS = 3600 };

static const char suffix[] = ".kernels";

typedef struct Access {
    Arena *arena;
    const Cache *cache;
    Bytes key, contents;
} Access;

typedef struct CacheEntry {
    const char *name;
    int64_t bytes;
    double last_used;
} CacheEntry;

typedef VEC(CacheEntry) CacheEntries;

static const char *default_directory(Arena *arena) {
    const char *chosen = secure_getenv("PORTFIRE_CACHE_DIR");
    if (chosen) {
        return string_copy(arena, chosen);
    }
    if (setting("XDG_CACHE_HOME")) {
        return string_printf(arena, "%s/portfire", setting("XDG_CACHE_HOME"));
    }
    return setting("HOME") ? string_printf(arena, "%s/.cache/portfire", setting("HOME")) : "";
}

Cache cache_locate(Arena *arena, const char *directory) {
    if (!directory) {
        directory = default_directory(arena);
    }
    return (Cache){*directory ? directory : NULL,
                   setting_bytes("PORTFIRE_CACHE_MB", DEFAULT_BYTES)};
}

static const char *entry_path(const Access *access) {
    XXH128_hash_t hash = XXH3_128bits(access->key.data, access->key.size);
    return string_printf(access->arena, "%s/%016" PRIx64 "%016" PRIx64 "%s",
                         access->cache->directory, (uint64_t)hash.high64, (uint64_t)hash.low64,
                         suffix);
}

/* Seeded by the key, so that an entry stored under another key's name fails the check. */
static uint64_t checksum(Bytes key, Bytes contents) {
    return XXH3_64bits_withSeed(contents.data, contents.size, XXH3_64bits(key.data, key.size));
}

static void read_entry(void *data) {
    Access *access = data;
    const char *path = entry_path(access);
    struct stat status;
    uint64_t recorded = 0;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) {
        return;
    }
    Bytes file = file_read(access->arena, path);
    if (file.size <= sizeof recorded) {
        return;
    }
    memcpy(&recorded, file.data, sizeof recorded);
    /* A copy, since loaders expect the alignment of malloc. */
    Bytes contents = {.size = file.size - sizeof recorded};
    contents.data = arena_copy(access->arena, file.data + sizeof recorded, contents.size, 1);
    if (recorded != checksum(access->key, contents)) {
        return;
    }
    (void)utimensat(AT_FDCWD, path, NULL, 0);
    access->contents = contents;
}

Bytes cache_get(Arena *arena, const Cache *cache, Bytes key) {
    Access access = {arena, cache, key, {0}};
    if (cache->directory) {
        pf_error_free(guard(read_entry, &access));
    }
    return access.contents;
}

static bool is_entry_name(const char *name) {
    return strspn(name, "0123456789abcdef") == HASH_DIGITS &&
           string_equal(name + HASH_DIGITS, suffix);
}

/* What file_create may leave when its process is killed. */
static bool is_abandoned_draft(const char *name, const struct stat *status) {
    return string_starts_with(name, ".portfire-") && string_ends_with(name, ".part") &&
           time(NULL) - status->st_mtime > DRAFT_SECONDS;
}

static void close_directory(void *directory) {
    closedir(directory);
}

/* Sweeps away abandoned drafts as it goes. */
static CacheEntries list_entries(Arena *arena, DIR *directory) {
    CacheEntries entries = {0};
    for (const struct dirent *found = readdir(directory); found; found = readdir(directory)) {
        struct stat status;
        if (fstatat(dirfd(directory), found->d_name, &status, 0) != 0) {
            continue;
        }
        if (is_abandoned_draft(found->d_name, &status)) {
            (void)unlinkat(dirfd(directory), found->d_name, 0);
        }
        if (!is_entry_name(found->d_name)) {
            continue;
        }
        double last_used = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
        PUSH(arena, entries,
             (CacheEntry){string_copy(arena, found->d_name), status.st_size, last_used});
    }
    return entries;
}

static int newest_first(const void *left, const void *right) {
    double a = ((const CacheEntry *)left)->last_used;
    double b = ((const CacheEntry *)right)->last_used;
    return (a < b) - (a > b);
}

static void shrink_to(Arena *arena, const char *path, int64_t room) {
    DIR *directory = opendir(path);
    if (!directory) {
        return;
    }
    arena_defer(arena, close_directory, directory);
    CacheEntries entries = list_entries(arena, directory);
    if (entries.count) {
        qsort(entries.items, (size_t)entries.count, sizeof(CacheEntry), newest_first);
    }
    EACH(entry, entries) {
        room -= entry->bytes;
        if (room < 0) {
            (void)unlinkat(dirfd(directory), entry->name, 0);
        }
    }
}

static void write_entry(void *data) {
    const Access *access = data;
    const Cache *cache = access->cache;
    uint64_t sum = checksum(access->key, access->contents);
    int64_t bytes = (int64_t)(sizeof sum + access->contents.size);
    if (bytes > cache->most_bytes) {
        return;
    }
    directory_create(access->arena, cache->directory);
    shrink_to(access->arena, cache->directory, cache->most_bytes - bytes);
    const char *path = entry_path(access);
    struct stat status;
    if (!lstat(path, &status) && !S_ISREG(status.st_mode) && remove(path)) {
        return; /* file_create would follow a link, and wait on a pipe */
    }
    NewFile *file = file_create(access->arena, path);
    file_write(file, &sum, sizeof sum);
    file_write(file, access->contents.data, access->contents.size);
    file_commit(file);
}

void cache_put(Arena *arena, const Cache *cache, Bytes key, Bytes contents) {
    if (!cache->directory) {
        return;
    }
    Access access = {arena_new(arena), cache, key, contents};
    pf_error_free(guard(write_entry, &access));
    arena_free(access.arena);
}
