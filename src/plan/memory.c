/* Blocks are placed in one address space, which is cut into slabs at multiples of the limit.
 * Placing them in the order of the run lets each take memory that is still in the caches. Where
 * that wastes space, orders that place the awkward blocks first are tried as well. */
#include "plan/memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    RECENT_CANDIDATES = 8, /* how many freed places are tried before any other */
    SLACK_DIVISOR = 10,    /* a placement within a tenth of the least possible is good enough */
    REPAIR_ROUNDS = 24,    /* how often to retry, placing first the blocks that ended up too high */
    REPAIR_MOST_BLOCKS = 2000,
    AWKWARD_MOST_BLOCKS = 20000,
    MOST_GAPS = 512 /* past this the smallest are never used again, which keeps the time linear */
};

typedef struct Placeable {
    int64_t bytes, address;
    Lifetime life;
    int block;
    int urgency; /* how often it ended up too high */
} Placeable;

typedef struct Gap {
    int64_t start, end;
} Gap;

typedef struct Placer {
    Placeable *items;
    int count;
    int64_t slab_limit, least;
    Placeable **placed; /* by ascending address */
    int placed_count;
    Placeable **ending; /* by the end of their lives; the first `ended` are free again */
    int ended;
    /* What is free at one step, by ascending address. The last has no end. */
    Gap gaps[MOST_GAPS + 1];
    int gap_count;
} Placer;

/* What is used both in a loop and outside it may be carried from one round to the next. */
static void stretch_over_loop(const Plan *plan, Lifetime *lives, Lifetime loop) {
    for (int step = loop.first; step <= loop.last; step++) {
        EACH(buffer, plan->steps.items[step].buffers) {
            Lifetime *life = &lives[*buffer];
            if (life->first < loop.first && life->last < loop.last) {
                life->last = loop.last;
            }
            if (life->last > loop.last && life->first > loop.first) {
                life->first = loop.first;
            }
        }
    }
}

Lifetime *plan_lifetimes(Arena *arena, const Plan *plan) {
    Lifetime *lives = NEW_ARRAY(arena, Lifetime, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        lives[i] = (Lifetime){INT_MAX, -1};
    }
    for (int step = 0; step < plan->steps.count; step++) {
        EACH(buffer, plan->steps.items[step].buffers) {
            if (lives[*buffer].first > step) {
                lives[*buffer].first = step;
            }
            lives[*buffer].last = step;
        }
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        BufferRole role = plan->buffers.items[i].role;
        bool used = lives[i].first <= lives[i].last;
        if (role == BUFFER_FAULT || (role == BUFFER_INPUT && used) ||
            (role == BUFFER_OUTPUT && !used)) {
            lives[i].first = -1; /* live before the first step, even if a loop starts there */
        }
        if (role == BUFFER_FAULT || role == BUFFER_OUTPUT) {
            lives[i].last = plan->steps.count;
        }
    }
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind == STEP_JUMP && step->destination <= i) {
            stretch_over_loop(plan, lives, (Lifetime){step->destination, i});
        }
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        lives[i].first = lives[i].first < 0 ? 0 : lives[i].first;
    }
    return lives;
}

int64_t largest_live_set(Arena *arena, const Block *blocks, int count) {
    int end = 0;
    for (int i = 0; i < count; i++) {
        if (blocks[i].life.last >= end) {
            end = blocks[i].life.last + 1;
        }
    }
    int64_t *change = NEW_ARRAY(arena, int64_t, end + 1);
    for (int i = 0; i < count; i++) {
        change[blocks[i].life.first] += blocks[i].bytes;
        change[blocks[i].life.last + 1] -= blocks[i].bytes;
    }
    int64_t live = 0;
    int64_t largest = 0;
    for (int step = 0; step < end; step++) {
        live += change[step];
        if (live > largest) {
            largest = live;
        }
    }
    return largest;
}

static bool live_together(const Placeable *a, const Placeable *b) {
    return a->life.first <= b->life.last && b->life.first <= a->life.last;
}

/* The first address from `address` on where the item lies within one slab. */
static int64_t within_slab(const Placer *placer, const Placeable *item, int64_t address) {
    int64_t room = placer->slab_limit - address % placer->slab_limit;
    return item->bytes <= room ? address : address + room;
}

/* The lowest address that is free for the item's whole life. */
static int64_t lowest_free(const Placer *placer, const Placeable *item) {
    int64_t address = 0;
    for (int i = 0; i < placer->placed_count; i++) {
        const Placeable *other = placer->placed[i];
        if (other->address >= address + item->bytes) {
            break;
        }
        if (other->address + other->bytes > address && live_together(item, other)) {
            address = within_slab(placer, item, other->address + other->bytes);
        }
    }
    return address;
}

static void put(Placer *placer, Placeable *item, int64_t address) {
    int at = placer->placed_count++;
    for (; at > 0 && placer->placed[at - 1]->address > address; at--) {
        placer->placed[at] = placer->placed[at - 1];
    }
    placer->placed[at] = item;
    item->address = address;
}

/* The first gap that ends at `address` or above. */
static Gap *gap_reaching(Placer *placer, int64_t address) {
    Gap *gap = placer->gaps;
    while (gap->end < address) {
        gap++;
    }
    return gap;
}

static void remove_gap(Placer *placer, Gap *gap) {
    placer->gap_count--;
    memmove(gap, gap + 1, (size_t)(placer->gaps + placer->gap_count - gap) * sizeof *gap);
}

static Gap *smallest_gap(Placer *placer) {
    Gap *smallest = placer->gaps;
    for (Gap *gap = smallest; gap < placer->gaps + placer->gap_count; gap++) {
        smallest = gap->end - gap->start < smallest->end - smallest->start ? gap : smallest;
    }
    return smallest;
}

static void add_gap(Placer *placer, Gap fresh) {
    Gap *gap = gap_reaching(placer, fresh.start);
    if (gap->end == fresh.start) {
        fresh.start = gap->start;
        remove_gap(placer, gap);
    }
    if (gap->start == fresh.end) {
        gap->start = fresh.start;
    } else {
        memmove(gap + 1, gap, (size_t)(placer->gaps + placer->gap_count - gap) * sizeof *gap);
        placer->gap_count++;
        *gap = fresh;
    }
    if (placer->gap_count > MOST_GAPS) {
        remove_gap(placer, smallest_gap(placer));
    }
}

static void fill_gap(Placer *placer, Placeable *item, int64_t address) {
    Gap *gap = gap_reaching(placer, address + item->bytes);
    Gap below = {gap->start, address};
    item->address = address;
    gap->start = address + item->bytes;
    if (gap->start == gap->end) {
        remove_gap(placer, gap);
    }
    if (below.start < below.end) {
        add_gap(placer, below);
    }
}

static int64_t warmest_free(Placer *placer, const Placeable *item) {
    for (int age = 1; age <= RECENT_CANDIDATES && age <= placer->ended; age++) {
        int64_t address = placer->ending[placer->ended - age]->address;
        if (address + item->bytes <= placer->least &&
            within_slab(placer, item, address) == address &&
            gap_reaching(placer, address + item->bytes)->start <= address) {
            return address;
        }
    }
    const Gap *gap = placer->gaps;
    while (within_slab(placer, item, gap->start) + item->bytes > gap->end) {
        gap++;
    }
    return within_slab(placer, item, gap->start);
}

static int descending(int64_t a, int64_t b) {
    return (a < b) - (a > b);
}

static int by_size(const void *left, const void *right) {
    const Placeable *a = left;
    const Placeable *b = right;
    int order = descending(a->urgency, b->urgency);
    order = order ? order : descending(a->bytes, b->bytes);
    order = order ? order : descending(b->life.first, a->life.first);
    return order ? order : descending(b->block, a->block);
}

static int by_start(const void *left, const void *right) {
    int order =
        descending(((const Placeable *)right)->life.first, ((const Placeable *)left)->life.first);
    return order ? order : by_size(left, right);
}

static int by_end(const void *left, const void *right) {
    const Placeable *a = *(Placeable *const *)left;
    const Placeable *b = *(Placeable *const *)right;
    int order = descending(b->life.last, a->life.last);
    return order ? order : by_start(a, b);
}

static void place_in_run_order(Placer *placer) {
    qsort(placer->items, (size_t)placer->count, sizeof(Placeable), by_start);
    for (int i = 0; i < placer->count; i++) {
        placer->ending[i] = &placer->items[i];
    }
    qsort(placer->ending, (size_t)placer->count, sizeof(Placeable *), by_end);
    for (Placeable *item = placer->items; item < placer->items + placer->count; item++) {
        while (placer->ending[placer->ended]->life.last < item->life.first) {
            const Placeable *old = placer->ending[placer->ended++];
            add_gap(placer, (Gap){old->address, old->address + old->bytes});
        }
        fill_gap(placer, item, warmest_free(placer, item));
    }
}

static bool is_tight(const Placer *placer, int64_t bytes) {
    return bytes - placer->least <= placer->least / SLACK_DIVISOR;
}

static void place_awkward_first(Placer *placer) {
    qsort(placer->items, (size_t)placer->count, sizeof(Placeable), by_size);
    placer->placed_count = 0;
    for (Placeable *item = placer->items; item < placer->items + placer->count; item++) {
        put(placer, item, lowest_free(placer, item));
        item->urgency += !is_tight(placer, item->address + item->bytes);
    }
}

static int64_t extent(const Placer *placer) {
    int64_t end = 0;
    for (const Placeable *item = placer->items; item < placer->items + placer->count; item++) {
        if (item->address + item->bytes > end) {
            end = item->address + item->bytes;
        }
    }
    return end;
}

static void keep_placement(const Placer *placer, Block *blocks) {
    for (const Placeable *item = placer->items; item < placer->items + placer->count; item++) {
        blocks[item->block].slab = (int)(item->address / placer->slab_limit);
        blocks[item->block].offset = item->address % placer->slab_limit;
    }
}

static Slabs measure_slabs(Arena *arena, const Block *blocks, int count) {
    Slabs slabs = {0};
    for (const Block *block = blocks; block < blocks + count; block++) {
        while (slabs.count <= block->slab) {
            PUSH(arena, slabs, 0);
        }
        if (slabs.items[block->slab] < block->offset + block->bytes) {
            slabs.items[block->slab] = block->offset + block->bytes;
        }
    }
    return slabs;
}

Slabs place_blocks(Arena *arena, Block *blocks, int count, int64_t slab_limit) {
    if (count == 0) {
        return (Slabs){0};
    }
    Arena *scratch = arena_new(arena);
    Placer placer = {.items = NEW_ARRAY(scratch, Placeable, count),
                     .count = count,
                     .slab_limit = slab_limit,
                     .least = largest_live_set(scratch, blocks, count),
                     .placed = NEW_ARRAY(scratch, Placeable *, count),
                     .ending = NEW_ARRAY(scratch, Placeable *, count),
                     .gaps = {{0, INT64_MAX}},
                     .gap_count = 1};
    for (int i = 0; i < count; i++) {
        placer.items[i] = (Placeable){.bytes = blocks[i].bytes, .life = blocks[i].life, .block = i};
    }

    place_in_run_order(&placer);
    keep_placement(&placer, blocks);
    int64_t best = extent(&placer);
    /* A round takes quadratic time, so a large plan gets only one, and a vast one none. */
    int rounds = count <= REPAIR_MOST_BLOCKS ? REPAIR_ROUNDS : count <= AWKWARD_MOST_BLOCKS;
    for (int round = 0; round < rounds && !is_tight(&placer, best); round++) {
        place_awkward_first(&placer);
        if (extent(&placer) < best) {
            best = extent(&placer);
            keep_placement(&placer, blocks);
        }
    }
    arena_free(scratch);
    return measure_slabs(arena, blocks, count);
}
