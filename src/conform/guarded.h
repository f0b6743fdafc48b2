/* Device buffers with guard bytes on both sides, and launches on them. All last as long as their
 * arena, and wait for the device before they go. */
#ifndef CONFORM_GUARDED_H
#define CONFORM_GUARDED_H

#include "runtime/module.h"

typedef struct GuardedBuffer {
    Device *device;
    pf_backend_buffer *whole;
    pf_backend_buffer *buffer; /* a view of what lies between the guards */
    size_t bytes, guard_bytes;
    int number;
    uint8_t *written, *seen; /* the whole, as it began and as it was last read */
} GuardedBuffer;

/* Fills memory with what every float dtype reads as NaN. It differs from number to number. */
void poison(void *memory, size_t bytes, int number);

/* `number` names it in messages. */
GuardedBuffer *guarded_new(Arena *arena, Device *device, int number, const void *contents,
                           size_t bytes);
/* Waits for all work, and fails if a guard has changed. The result lasts until the next read. */
const void *guarded_read(GuardedBuffer *guarded);

/* Unbinds the launch with the arena. */
pf_backend_launch *hold_launch(Arena *arena, Device *device, pf_backend_launch *launch);
/* Compiles and loads, with no cache. */
const Module *fresh_module(Arena *arena, Device *device, const Plan *plan);

#endif
