#include "runtime/storage.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

enum { LEAST_ALIGNMENT = 64, HUGE_PAGE_BYTES = 2 << 20 };

/* Far more than any device has, and small enough that sums of such sizes cannot overflow. */
#define MOST_SLAB_BYTES ((int64_t)1 << 40)

typedef struct Held {
    Device *device;
    pf_backend_buffer *buffer;
    int64_t counted_bytes;
} Held;

static int64_t alignment(const Device *device) {
    int32_t wanted = device->info.buffer_alignment;
    return wanted > LEAST_ALIGNMENT ? wanted : LEAST_ALIGNMENT;
}

int64_t device_slab_limit(const Device *device) {
    int64_t limit = device->info.max_buffer_bytes;
    if (limit < alignment(device) || limit > MOST_SLAB_BYTES) {
        limit = MOST_SLAB_BYTES;
    }
    return limit - limit % alignment(device);
}

int64_t device_room_for(const Device *device, const PlanBuffer *buffer, int64_t count) {
    int64_t limit = device_slab_limit(device);
    if (count > limit / dtype_bytes(buffer->dtype)) {
        const char *what = buffer->name && *buffer->name   ? buffer->name
                           : buffer->role == BUFFER_INPUT  ? "an input"
                           : buffer->role == BUFFER_OUTPUT ? "an output"
                                                           : "a tensor";
        fail(PF_UNSUPPORTED,
             "%s: %s of %" PRId64 " %s elements (%.0f bytes) is larger than the device's largest "
             "buffer (%" PRId64 " bytes); use smaller inputs or another device",
             device->name, what, count, dtype_name(buffer->dtype),
             (double)count * dtype_bytes(buffer->dtype), limit);
    }
    int64_t bytes = count > 0 ? count * dtype_bytes(buffer->dtype) : 1;
    return (bytes + alignment(device) - 1) / alignment(device) * alignment(device);
}

static void release(void *resource) {
    const Held *held = resource;
    if (held->buffer) {
        held->device->backend.release(held->device->handle, held->buffer);
    }
    held->device->allocated_bytes -= held->counted_bytes;
}

/* Registered while still empty, so that no later failure can leak the buffer. */
static Held *hold(Arena *arena, Device *device) {
    Held *held = NEW(arena, Held);
    held->device = device;
    arena_defer(arena, release, held);
    return held;
}

/* Kernels stream through large buffers, and with small pages they would wait on the TLB. */
static uint8_t *host_pages(Arena *arena, size_t bytes) {
    if (bytes < HUGE_PAGE_BYTES) {
        return arena_pages(arena, bytes);
    }
    uint8_t *pages = arena_pages(arena, bytes + HUGE_PAGE_BYTES);
    pages += -(uintptr_t)pages % HUGE_PAGE_BYTES;
    (void)madvise(pages, bytes - bytes % PAGE_BYTES, MADV_HUGEPAGE);
    return pages;
}

bool device_shares_memory(const Device *device) {
    return device->backend.wrap && (device->info.features & PF_HAS_HOST_MEMORY);
}

bool device_can_spare(const Device *device, int64_t bytes) {
    const int64_t memory = device->info.memory_bytes;
    return memory <= 0 || device->allocated_bytes + bytes < memory / 2;
}

static Region counted(Held *held, Region region) {
    Device *device = held->device;
    held->buffer = region.buffer;
    held->counted_bytes = region.bytes;
    device->allocated_bytes += region.bytes;
    if (device->allocated_bytes > device->peak_bytes) {
        device->peak_bytes = device->allocated_bytes;
    }
    return region;
}

Region region_wrap(Arena *arena, Device *device, uint8_t *host, int64_t bytes) {
    Region region = {.host = host, .bytes = bytes};
    Held *held = hold(arena, device);
    DEVICE_CALL(device, wrap, host, (size_t)bytes, &region.buffer);
    return counted(held, region);
}

Region region_borrow(Arena *arena, Device *device, void *address, int64_t bytes) {
    Region region = {.host = device_shares_memory(device) ? address : NULL, .bytes = bytes};
    Held *held = hold(arena, device);
    const pf_status status = device->backend.borrow(device->handle, address, (size_t)bytes,
                                                    &region.buffer, &device->report);
    if (status == PF_UNSUPPORTED) {
        return (Region){0};
    }
    device_check(device, status);
    held->buffer = region.buffer;
    return region;
}

Region region_allocate(Arena *arena, Device *device, int64_t bytes) {
    if (!device_shares_memory(device)) {
        Region region = {.bytes = bytes};
        Held *held = hold(arena, device);
        DEVICE_CALL(device, allocate, (size_t)bytes, &region.buffer);
        return counted(held, region);
    }
    /* Host pages are granted lazily, so without this the system would kill the process instead. */
    int64_t memory = device->info.memory_bytes;
    if (memory > 0 && bytes > memory - device->allocated_bytes) {
        fail(PF_SYSTEM,
             "%s: out of memory: the program needs %.0f MB or more, and the device has %.0f MB",
             device->name, (double)(device->allocated_bytes + bytes) / 1e6, (double)memory / 1e6);
    }
    return region_wrap(arena, device, host_pages(arena, (size_t)bytes), bytes);
}

Region region_part(Arena *arena, Device *device, const Region *whole, int64_t offset,
                   int64_t bytes) {
    Region part = {.host = whole->host ? whole->host + offset : NULL, .bytes = bytes};
    Held *held = hold(arena, device);
    DEVICE_CALL(device, view, whole->buffer, (size_t)offset, (size_t)bytes, &part.buffer);
    held->buffer = part.buffer;
    return part;
}

void region_check_room(const Region *region, size_t bytes) {
    if (bytes > (size_t)region->bytes) {
        fail(PF_BAD_INPUT, "the plan is not valid: a tensor is larger than its buffer");
    }
}

void region_write(Device *device, const Region *to, const void *from, size_t bytes) {
    if (bytes && to->host) {
        memcpy(to->host, from, bytes);
    } else if (bytes) {
        DEVICE_CALL(device, write, to->buffer, 0, from, bytes);
    }
}

void region_read(Device *device, const Region *from, void *to, size_t bytes) {
    if (bytes && from->host) {
        memcpy(to, from->host, bytes);
    } else if (bytes) {
        DEVICE_CALL(device, read, from->buffer, 0, to, bytes);
    }
}

static void start_afresh(Storage *storage, Arena *parent) {
    arena_free(storage->arena);
    *storage = (Storage){0};
    storage->arena = arena_new(parent);
}

void storage_reserve(Storage *storage, Arena *parent, Device *device, int64_t bytes) {
    if (bytes <= storage->region.bytes) {
        return;
    }
    start_afresh(storage, parent);
    storage->region = region_allocate(storage->arena, device, bytes);
}

void *storage_reserve_host(Storage *storage, Arena *parent, size_t bytes) {
    if (storage->region.host && bytes <= (size_t)storage->region.bytes) {
        return storage->region.host;
    }
    start_afresh(storage, parent);
    storage->region.host = arena_alloc(storage->arena, bytes + 1, 1);
    storage->region.bytes = (int64_t)bytes;
    return storage->region.host;
}
