/* Counts bank conflicts in local memory and uncoalesced accesses to global memory.
 *
 * The n-th time that each lane of a wave reaches a place in the source makes one access. The groups
 * of lanes that can conflict are those measured in nod-ai/amd-shark-ai's docs/empirical-lds, and
 * for NVIDIA those of the CUDA programming guide. */
#include "simulator.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LANES = 64, WORD = 4, WIDEST = 16, SECTOR = 32, BUCKETS = 8191 };

/* The address of each lane, or 0 if it took no part. */
typedef struct WaveAccess {
    uintptr_t addresses[MOST_LANES];
} WaveAccess;

typedef struct AccessSite {
    long number;
    struct AccessSite *in_bucket;
    int bytes, count, capacity;
    bool writes, is_global;
    int visits[MOST_LANES];
    WaveAccess *accesses;
    struct AccessSite *next; /* of those that the wave has reached since it last stopped */
} AccessSite;

static AccessSite *sites[BUCKETS], *reached;
static struct { long local, conflicts, global, uncoalesced; } totals;

static void *resized(void *memory, size_t bytes) {
    if (!(memory = realloc(memory, bytes))) {
        abort();
    }
    return memory;
}

static AccessSite *find_site(long number) {
    AccessSite **slot = &sites[(unsigned long)number % BUCKETS];
    while (*slot && (*slot)->number != number) {
        slot = &(*slot)->in_bucket;
    }
    if (!*slot) {
        *slot = resized(NULL, sizeof(AccessSite));
        **slot = (AccessSite){number};
    }
    return *slot;
}

void counters_note(unsigned lane, long number, const void *address, int bytes, bool writes) {
    AccessSite *site = find_site(number);
    if (!site->count) {
        site->bytes = bytes;
        site->writes = writes;
        site->is_global = is_device_memory(address, 0);
        site->next = reached;
        reached = site;
    }
    if (site->visits[lane] == site->count) {
        if (site->count == site->capacity) {
            site->capacity = 2 * site->capacity + 1;
            site->accesses = resized(site->accesses, (size_t)site->capacity * sizeof(WaveAccess));
        }
        site->accesses[site->count++] = (WaveAccess){0};
    }
    site->accesses[site->visits[lane]++].addresses[lane] = (uintptr_t)address;
}

static bool target_is(const char *prefix) {
    return strncmp(simulated_target(), prefix, strlen(prefix)) == 0;
}

static int bank_count(bool writes) {
    return target_is("gfx950") && !writes ? 64 : 32;
}

/* Only lanes with the same number are served together. */
static unsigned lane_group(unsigned lane, int bytes, bool writes) {
    static const unsigned narrow[] = {0, 1, 2, 3, 1, 0, 3, 2}, wide[] = {0, 1, 1, 0, 1, 0, 0, 1};
    if (bytes == WIDEST && !writes && !target_is("gfx12") && !target_is("sm_")) {
        return lane / 32 * 4 + (target_is("gfx950") ? wide : narrow)[lane % 32 / 4];
    }
    return lane / (unsigned)(bank_count(writes) * WORD / (bytes > WORD ? bytes : WORD));
}

/* Adds the value unless it is there. Returns whether it did. */
static bool add_distinct(uintptr_t *set, int *count, uintptr_t value) {
    for (int i = 0; i < *count; i++) {
        if (set[i] == value) {
            return false;
        }
    }
    set[(*count)++] = value;
    return true;
}

/* A group takes a cycle for each distinct word in its busiest bank. Gives those beyond the first.
 */
static int extra_cycles(const WaveAccess *access, int bytes, bool writes) {
    enum { MOST_GROUPS = 8, MOST_BANKS = 64 };
    uintptr_t seen[MOST_GROUPS][MOST_LANES];
    int seen_count[MOST_GROUPS] = {0}, words[MOST_GROUPS][MOST_BANKS] = {0};
    int busiest[MOST_GROUPS] = {0}, extra = 0;
    for (unsigned lane = 0; lane < MOST_LANES; lane++) {
        const unsigned group = lane_group(lane, bytes, writes);
        const uintptr_t word = access->addresses[lane] / WORD;
        if (word && add_distinct(seen[group], &seen_count[group], word)) {
            /* Accesses are aligned, so two that meet in any bank meet in their first. */
            const int load = ++words[group][word % (unsigned)bank_count(writes)];
            extra += load > busiest[group] && load > 1;
            busiest[group] = load > busiest[group] ? load : busiest[group];
        }
    }
    return extra;
}

/* Whether it touches more than twice the sectors that its bytes would fill. */
static bool is_uncoalesced(const WaveAccess *access, int bytes) {
    uintptr_t addresses[MOST_LANES], sectors[MOST_LANES];
    int address_count = 0, sector_count = 0;
    for (int lane = 0; lane < MOST_LANES; lane++) {
        if (access->addresses[lane]) {
            add_distinct(addresses, &address_count, access->addresses[lane]);
            add_distinct(sectors, &sector_count, access->addresses[lane] / SECTOR);
        }
    }
    return sector_count > 2 * ((address_count * bytes + SECTOR - 1) / SECTOR);
}

void counters_settle(void) {
    for (; reached; reached = reached->next) {
        AccessSite *site = reached;
        const int pieces = (site->bytes + WIDEST - 1) / WIDEST, bytes = site->bytes / pieces;
        for (const WaveAccess *access = site->accesses; site->count; access++, site->count--) {
            if (site->is_global) {
                totals.global++;
                totals.uncoalesced += is_uncoalesced(access, site->bytes);
            } else {
                totals.local += pieces;
                totals.conflicts += (long)pieces * extra_cycles(access, bytes, site->writes);
            }
        }
        memset(site->visits, 0, sizeof site->visits);
    }
}

void counters_report(const char *kernel) {
    FILE *file = counts_path() ? fopen(counts_path(), "a") : NULL;
    if (file) {
        fprintf(file,
                "{\"kernel\": \"%s\", \"local\": %ld, \"conflicts\": %ld, \"global\": %ld, "
                "\"uncoalesced\": %ld}\n",
                kernel, totals.local, totals.conflicts, totals.global, totals.uncoalesced);
        fclose(file);
    }
    memset(&totals, 0, sizeof totals);
}
