/* The memory plan: buffers that are never live at the same time share addresses. */
#ifndef PLAN_MEMORY_H
#define PLAN_MEMORY_H

#include "plan/plan.h"

/* The steps from `first` to `last` inclusive. Empty when first > last. */
typedef struct Lifetime {
    int first, last;
} Lifetime;

/* One for each buffer. Inputs live from before the first step, and outputs past the last. */
Lifetime *plan_lifetimes(Arena *arena, const Plan *plan);

typedef struct Block {
    int64_t bytes; /* positive, at most the slab limit, and a multiple of the alignment wanted */
    Lifetime life; /* not empty */
    int slab;      /* this and the offset are what place_blocks finds */
    int64_t offset;
} Block;

/* The size of each allocation. */
typedef VEC(int64_t) Slabs;

/* `slab_limit` is a multiple of the alignment wanted. */
Slabs place_blocks(Arena *arena, Block *blocks, int count, int64_t slab_limit);
/* The most bytes that are live at one step: no placement needs less. */
int64_t largest_live_set(Arena *arena, const Block *blocks, int count);

#endif
