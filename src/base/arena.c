#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
enum { FIRST_BLOCK = 0, LARGEST_BLOCK = 0 }; /* a block each, so that overruns are seen */
#else
enum { FIRST_BLOCK = 4096, LARGEST_BLOCK = 1 << 24 };
#endif
enum { OWN_BLOCK = 1 << 18, HUGE_PAGE = 1 << 21 };

typedef struct Chunk {
    struct Chunk *older;
    alignas(max_align_t) char data[];
} Chunk;

typedef struct Deferred {
    void (*release)(void *resource);
    void *resource;
    struct Deferred *older;
} Deferred;

struct Arena {
    Chunk *blocks;
    char *room;
    size_t room_bytes, block_bytes;
    Deferred *deferred;
    Arena *children, *sibling, **link;
    Arena *payer;                  /* the nearest limited arena, or NULL */
    size_t charged_bytes;          /* to the payer, for this arena alone */
    size_t most_bytes, paid_bytes; /* of a payer */
};

Arena *arena_new(Arena *parent) {
    Arena *arena = calloc(1, sizeof *arena);
    if (!arena) {
        fail_out_of_memory();
    }
    arena->block_bytes = FIRST_BLOCK;
    if (parent) {
        arena->payer = parent->payer;
        arena->sibling = parent->children;
        if (arena->sibling) {
            arena->sibling->link = &arena->sibling;
        }
        arena->link = &parent->children;
        parent->children = arena;
    }
    return arena;
}

Arena *arena_new_limited(Arena *parent, size_t most_bytes) {
    Arena *arena = arena_new(parent);
    arena->payer = arena;
    arena->most_bytes = most_bytes;
    return arena;
}

size_t arena_limit(const Arena *arena) {
    return arena->payer ? arena->payer->most_bytes : SIZE_MAX;
}

static void charge(Arena *arena, size_t bytes) {
    if (arena->payer) {
        arena->payer->paid_bytes += bytes;
        arena->charged_bytes += bytes;
    }
}

static void check_limit(const Arena *arena, size_t bytes) {
    const Arena *payer = arena->payer;
    if (payer && (bytes > payer->most_bytes || payer->paid_bytes > payer->most_bytes - bytes)) {
        fail(PF_UNSUPPORTED,
             "this needs more than the limit of %zu MB of host memory; if you trust the file, "
             "set PORTFIRE_MEMORY_MB higher",
             payer->most_bytes / 1000000);
    }
}

void arena_clear(Arena *arena) {
    for (Arena *child = arena->children, *next = NULL; child; child = next) {
        next = child->sibling;
        arena_free(child);
    }
    for (; arena->deferred; arena->deferred = arena->deferred->older) {
        arena->deferred->release(arena->deferred->resource);
    }
    while (arena->blocks) {
        Chunk *older = arena->blocks->older;
        free(arena->blocks);
        arena->blocks = older;
    }
    if (arena->payer) {
        arena->payer->paid_bytes -= arena->charged_bytes;
    }
    arena->room_bytes = arena->charged_bytes = 0;
    arena->block_bytes = FIRST_BLOCK;
}

void arena_free(Arena *arena) {
    if (!arena) {
        return;
    }
    arena_clear(arena);
    if (arena->link) {
        *arena->link = arena->sibling;
        if (arena->sibling) {
            arena->sibling->link = arena->link;
        }
    }
    free(arena);
}

/* A large graph spends a third of its time on page faults and TLB misses without this advice. */
static void prefer_huge_pages(char *start, size_t bytes) {
    const size_t lead = -(uintptr_t)start % HUGE_PAGE;
    if (bytes >= lead + HUGE_PAGE) {
        (void)madvise(start + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
}

static void *new_memory(size_t bytes, bool zeroed) {
    if (zeroed || bytes < HUGE_PAGE) {
        return zeroed ? calloc(1, bytes) : malloc(bytes);
    }
    void *memory = NULL;
    return posix_memalign(&memory, HUGE_PAGE, bytes) ? NULL : memory;
}

static char *add_block(Arena *arena, size_t bytes, bool zeroed) {
    Chunk *block = new_memory(sizeof(Chunk) + bytes, zeroed);
    if (!block) {
        return NULL;
    }
    prefer_huge_pages((char *)block, sizeof(Chunk) + bytes);
    charge(arena, sizeof(Chunk) + bytes);
    block->older = arena->blocks;
    arena->blocks = block;
    return block->data;
}

static void *try_alloc(Arena *arena, size_t bytes) {
    if (bytes >= arena->block_bytes / 4 || bytes >= OWN_BLOCK) {
        return add_block(arena, bytes, true);
    }
    size_t padded = (bytes / alignof(max_align_t) + (bytes % alignof(max_align_t) || !bytes)) *
                    alignof(max_align_t);
    if (padded > arena->room_bytes) {
        char *room = add_block(arena, arena->block_bytes, false);
        if (!room) {
            return NULL;
        }
        arena->room = room;
        arena->room_bytes = arena->block_bytes;
        if (arena->block_bytes != LARGEST_BLOCK) {
            arena->block_bytes *= 2;
        }
    }
    void *memory = arena->room;
    arena->room += padded;
    arena->room_bytes -= padded;
    return memset(memory, 0, bytes);
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        bytes = SIZE_MAX;
    }
    check_limit(arena, bytes);
    void *memory = bytes > SIZE_MAX / 4 ? NULL : try_alloc(arena, bytes);
    if (!memory) {
        fail_out_of_memory();
    }
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t count, size_t size) {
    void *copy = arena_alloc(arena, count, size);
    return count && size ? memcpy(copy, data, count * size) : copy;
}

void arena_defer(Arena *arena, void (*release)(void *resource), void *resource) {
    Deferred *deferred = try_alloc(arena, sizeof *deferred);
    if (!deferred) {
        release(resource);
        fail_out_of_memory();
    }
    *deferred = (Deferred){release, resource, arena->deferred};
    arena->deferred = deferred;
}

typedef struct Pages {
    void *start;
    size_t bytes;
} Pages;

static void unmap_pages(void *resource) {
    const Pages *pages = resource;
    munmap(pages->start, pages->bytes);
}

void *arena_pages(Arena *arena, size_t bytes) {
    check_limit(arena, bytes);
    Pages *pages = NEW(arena, Pages);
    pages->bytes = bytes ? bytes : 1;
    pages->start =
        mmap(NULL, pages->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages->start == MAP_FAILED) {
        fail_out_of_memory();
    }
    arena_defer(arena, unmap_pages, pages);
    charge(arena, bytes);
    return pages->start;
}

void *vec_grow(Arena *arena, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity) {
        return items;
    }
    if (count > INT_MAX / 2) {
        fail_out_of_memory();
    }
    int wanted = count ? 2 * count : 2;
    void *larger = arena_alloc(arena, (size_t)wanted, size);
    *capacity = wanted;
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}
