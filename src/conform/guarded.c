#include "conform/guarded.h"

#include <string.h>

enum { LEAST_GUARD_BYTES = 4096 };

typedef struct HeldLaunch {
    Device *device;
    pf_backend_launch *launch;
} HeldLaunch;

void poison(void *memory, size_t bytes, int number) {
    for (size_t i = 0; i < bytes; i++) {
        ((uint8_t *)memory)[i] = i % 2 ? 0xff : (uint8_t)(0xf0 + number % 15);
    }
}

static void release(void *resource) {
    const GuardedBuffer *self = resource;
    device_drain(self->device);
    if (self->buffer) {
        self->device->backend.release(self->device->handle, self->buffer);
    }
    self->device->backend.release(self->device->handle, self->whole);
}

GuardedBuffer *guarded_new(Arena *arena, Device *device, int number, const void *contents,
                           size_t bytes) {
    const int alignment = device->info.buffer_alignment;
    const size_t margin = (size_t)(alignment > LEAST_GUARD_BYTES ? alignment : LEAST_GUARD_BYTES);
    const size_t total = bytes + 2 * margin;
    GuardedBuffer *self = NEW(arena, GuardedBuffer);
    *self = (GuardedBuffer){.device = device,
                            .bytes = bytes,
                            .guard_bytes = margin,
                            .number = number,
                            .written = arena_alloc(arena, total, 1),
                            .seen = arena_alloc(arena, total, 1)};
    poison(self->written, total, number);
    memcpy(self->written + margin, contents, bytes);
    DEVICE_CALL(device, allocate, total, &self->whole);
    arena_defer(arena, release, self);
    DEVICE_CALL(device, write, self->whole, 0, self->written, total);
    pf_backend_buffer *part = NULL;
    DEVICE_CALL(device, view, self->whole, margin, bytes ? bytes : 1, &part);
    self->buffer = part;
    return self;
}

const void *guarded_read(GuardedBuffer *guarded) {
    const size_t start = guarded->guard_bytes, end = start + guarded->bytes;
    DEVICE_CALL(guarded->device, read, guarded->whole, 0, guarded->seen, end + start);
    device_finish(guarded->device);
    for (size_t i = 0; i < start; i++) {
        const bool after = guarded->seen[end + i] != guarded->written[end + i];
        if (after || guarded->seen[start - 1 - i] != guarded->written[start - 1 - i]) {
            fail(PF_MISMATCH, "guard byte %zu %s buffer %d (%zu bytes) was overwritten", i + 1,
                 after ? "after" : "before", guarded->number, guarded->bytes);
        }
    }
    return guarded->seen + start;
}

static void unbind(void *resource) {
    const HeldLaunch *held = resource;
    device_drain(held->device);
    held->device->backend.unbind(held->device->handle, held->launch);
}

pf_backend_launch *hold_launch(Arena *arena, Device *device, pf_backend_launch *launch) {
    arena_defer(arena, unbind,
                arena_copy(arena, &(HeldLaunch){device, launch}, 1, sizeof(HeldLaunch)));
    return launch;
}

const Module *fresh_module(Arena *arena, Device *device, const Plan *plan) {
    return module_load(arena, device, plan, (Bytes){0}, &(Cache){0}, &(Listener){0});
}
