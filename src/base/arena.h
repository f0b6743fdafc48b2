/* Memory and resources that are released together. Allocation fails through fail(). */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/error.h"

typedef struct Arena Arena;

/* A child is freed with its parent, unless it is freed first. `parent` may be NULL. */
Arena *arena_new(Arena *parent);
/* A child that, with its own children, may hold at most so many bytes, which count against no other
 * limit. Past that, allocation fails with PF_UNSUPPORTED. */
Arena *arena_new_limited(Arena *parent, size_t most_bytes);
/* That of the nearest limited arena that it is in; SIZE_MAX if there is none. */
size_t arena_limit(const Arena *arena);
/* Frees the children, then runs what was deferred, newest first. Takes NULL. */
void arena_free(Arena *arena);
/* Frees all that the arena holds and keeps it usable. */
void arena_clear(Arena *arena);

/* Zeroed, and aligned for any type. */
void *arena_alloc(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *data, size_t count, size_t size);
/* Zeroed pages that cost nothing until they are touched, and go back to the system when freed. */
void *arena_pages(Arena *arena, size_t bytes);
/* Calls release(resource) when the arena is freed, or at once if this call fails. */
void arena_defer(Arena *arena, void (*release)(void *resource), void *resource);

#define NEW(arena, Type) ((Type *)arena_alloc(arena, 1, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_alloc(arena, (size_t)(count), sizeof(Type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* A growing array; all zeroes is empty. PUSH moves the items, and evaluates `vec` repeatedly. */
#define VEC(Type)                                                                                  \
    struct {                                                                                       \
        Type *items;                                                                               \
        int count, capacity;                                                                       \
    }
#define PUSH(arena, vec, ...)                                                                      \
    do {                                                                                           \
        const __typeof__(*(vec).items) pushed_ = __VA_ARGS__;                                      \
        (vec).items = vec_grow(arena, (vec).items, (vec).count, &(vec).capacity, sizeof pushed_);  \
        (vec).items[(vec).count++] = pushed_;                                                      \
    } while (0)
/* Runs `item` over pointers to the elements of anything with `items` and `count`. */
#define EACH(item, vec)                                                                            \
    for (__typeof__(&*(vec).items) item = (vec).items;                                             \
         (item) && (item) < (vec).items + (vec).count; (item)++)

void *vec_grow(Arena *arena, void *items, int count, int *capacity, size_t size);

#endif
