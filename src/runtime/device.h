/* Choosing and opening a device, and calling its backend. */
#ifndef RUNTIME_DEVICE_H
#define RUNTIME_DEVICE_H

#include "runtime/listener.h"

#include <portfire/backend.h>

typedef struct Device {
    Arena *arena;       /* freeing it closes the device */
    pf_backend backend; /* entries that the backend lacks are NULL */
    pf_backend_device *handle;
    pf_device_info info;
    const char *name;   /* such as "opencl:0" */
    bool only_compiles; /* a target such as "hip:gfx942", which need not be present */
    int64_t allocated_bytes, peak_bytes;
    int64_t failed_waits; /* work that was pending at such a wait may not have been done */
    struct Pool *pool;    /* NULL until it is needed */
    pf_report report;
} Device;

/* `backends` is in order of preference and ends with NULL. `name` is "BACKEND:N", "BACKEND",
 * "BACKEND:TARGET", "cpu", or NULL for the first GPU, else the CPU. The device lives in a child of
 * `arena`; whatever is made on it must live in a child of the device's own arena. */
Device *device_open(Arena *arena, const pf_backend *const *backends, const char *name,
                    const Listener *listener);
/* Opens each device that can be, until visit() returns false. Closing them is up to it. */
void devices_visit(Arena *arena, const pf_backend *const *backends,
                   bool (*visit)(void *data, Device *device), void *data);
/* Fails with PF_USAGE for a target that only compiles. */
void device_check_it_runs(const Device *device);
/* For local rank number `turn`: closes `first`, which device_open gave for `name`, and gives the
 * device that is so many further among its backend's of that kind. A name with an index stands. */
Device *device_in_turn(Arena *arena, Device *first, const char *name, int turn);
/* A line for each device, and for each backend without any. Fails if there is none at all. */
void devices_print(Text *text, const pf_backend *const *backends);
/* A line for each target, with its compiler. Fails if none can be built. */
void targets_print(Text *text, const pf_backend *const *backends);

/* Calls an entry that takes the device first and a report last, and fails if it does. */
#define DEVICE_CALL(device, entry, ...)                                                            \
    device_check(device, (device)->backend.entry((device)->handle, __VA_ARGS__, &(device)->report))

void device_check(Device *device, pf_status status);
void device_finish(Device *device);
/* Waits for pending work on the way out of a failure, so it reports none of its own. */
void device_drain(Device *device);

#endif
