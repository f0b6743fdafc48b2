/* Device memory, which on some devices the host can reach directly. */
#ifndef RUNTIME_STORAGE_H
#define RUNTIME_STORAGE_H

#include "plan/plan.h"
#include "runtime/device.h"

/* A backend wraps memory that starts on a page. */
enum { PAGE_BYTES = 4096 };

typedef struct Region {
    pf_backend_buffer *buffer;
    uint8_t *host; /* the same memory, to be touched only while no work is pending; or NULL */
    int64_t bytes;
} Region;

/* Memory that grows when it must and never shrinks. All zeroes is empty. */
typedef struct Storage {
    Arena *arena;
    Region region;
} Storage;

/* The most bytes that one allocation may have. */
int64_t device_slab_limit(const Device *device);
/* The room that `count` elements of a buffer take: aligned, and never 0. Fails if too large. */
int64_t device_room_for(const Device *device, const PlanBuffer *buffer, int64_t count);

bool device_shares_memory(const Device *device);
/* Whether so many more bytes leave the device with memory to spend on speed. */
bool device_can_spare(const Device *device, int64_t bytes);

/* These last as long as the arena, which must be freed while no work is pending. New memory that
 * the host can reach is zero. */
Region region_allocate(Arena *arena, Device *device, int64_t bytes);
/* Over memory that outlasts the arena, on a device that shares it. */
Region region_wrap(Arena *arena, Device *device, uint8_t *host, int64_t bytes);
/* Over another library's memory. It has no buffer if the backend declines. */
Region region_borrow(Arena *arena, Device *device, void *address, int64_t bytes);
Region region_part(Arena *arena, Device *device, const Region *whole, int64_t offset,
                   int64_t bytes);

/* Only a plan from a file that was tampered with can make this fail. */
void region_check_room(const Region *region, size_t bytes);
/* These take effect at once if the host can reach the region, else by device_finish. */
void region_write(Device *device, const Region *to, const void *from, size_t bytes);
void region_read(Device *device, const Region *from, void *to, size_t bytes);

/* Both lose the contents if they have to grow. The second gives memory of the host alone. */
void storage_reserve(Storage *storage, Arena *parent, Device *device, int64_t bytes);
void *storage_reserve_host(Storage *storage, Arena *parent, size_t bytes);

#endif
