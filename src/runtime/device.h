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
    const char *notice;   /* from the backend, until the user has been told */
    pf_report report;
} Device;

/* `backends` is in order of preference and ends with NULL. `name` is "BACKEND:N", "BACKEND",
 * "BACKEND:TARGET", "cpu", or NULL for the best GPU, else the CPU. The device lives in a child of
 * `arena`; whatever is made on it must live in a child of the device's own arena. */
Device *device_open(Arena *arena, const pf_backend *const *backends, const char *name,
                    const Listener *listener);
/* Opens each of the backend's devices that can be opened. Closing them is up to visit(). */
void devices_visit(Arena *arena, const pf_backend *backend,
                   void (*visit)(void *data, Device *device), void *data);
/* For two GPUs of one backend. A discrete one is stronger than any integrated one. */
bool device_is_stronger(const pf_device_info *one, const pf_device_info *other);
/* Fails with PF_USAGE for a target that only compiles. */
void device_check_it_runs(const Device *device);
/* Spreads ranks over devices. Closes `first`, which device_open gave for `name`, and gives the
 * device `turn` places further among its backend's devices of that kind. If `name` has an index,
 * that device stays. */
Device *device_in_turn(Arena *arena, Device *first, const char *name, int turn);

typedef struct DeviceCount {
    int count;
    const char *remarks;     /* why there are none, or what was left out; else NULL */
    bool driver_is_at_fault; /* the remarks are about a driver that is installed */
} DeviceCount;

DeviceCount devices_count(Arena *arena, const pf_backend *backend);
/* Both give NULL if it does not open, and then the report says why. */
Device *device_try_open(Arena *parent, const pf_backend *backend, int index, pf_report *report);
Device *device_try_open_target(Arena *parent, const pf_backend *backend, const char *target,
                               pf_status *status, pf_report *report);
extern const char device_install_advice[];

/* device_list.c */

/* A line for each device, and for each reason that a backend gives for lacking one. Fails if there
 * is none at all. */
void devices_print(Text *text, const pf_backend *const *backends);
/* A line for each target, with its compiler. */
void targets_print(Text *text, const pf_backend *const *backends);

/* Calls an entry that takes the device first and a report last, and fails if it does. */
#define DEVICE_CALL(device, entry, ...)                                                            \
    device_check(device, (device)->backend.entry((device)->handle, __VA_ARGS__, &(device)->report))

void device_check(Device *device, pf_status status);
void device_finish(Device *device);
/* Waits for pending work on the way out of a failure, so it reports none of its own. */
void device_drain(Device *device);

#endif
