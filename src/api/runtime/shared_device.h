/* A device with several handles on it, which any thread may use. Their calls take turns. */
#ifndef API_RUNTIME_SHARED_DEVICE_H
#define API_RUNTIME_SHARED_DEVICE_H

#include "runtime/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

/* The first member of a handle that lives on a device, and keeps it open. */
typedef struct DeviceHandle {
    pf_device *device;
    Arena *arena; /* the handle's */
    bool is_program;
    struct DeviceHandle *next_freed;
} DeviceHandle;

struct pf_device {
    Arena *arena;
    Device *device;
    pthread_mutex_t lock;
    atomic_int holders;
    _Atomic(DeviceHandle *) freed; /* freed by the user while another call held the lock */
    pid_t process;
    VEC(pf_program *) grouped; /* its programs that have a state group */
};

/* The device that the options name, or this rank's share of those that they allow. */
Device *device_for_options(Arena *arena, const pf_options *options);
/* Opens it in `arena`, which it then owns. `model` may be NULL. */
pf_device *shared_device_open(Arena *arena, const pf_model *model, const pf_options *options);

/* Like api_call, while holding the device's lock. If `device` is NULL, `body` must report that. */
pf_error *device_call(pf_device *device, void (*body)(void *data), void *data);
/* The same, with an arena that is freed afterwards; with `keeps`, only after a failure. */
pf_error *device_call_in_arena(pf_device *device, void (*body)(Arena *arena, void *data),
                               void *data, bool keeps);

/* The last step of making a handle: it cannot fail. */
void handle_attach(DeviceHandle *handle, pf_device *device, Arena *arena);
/* Frees the handle's arena, now or when the call in progress ends. It never waits for the device's
 * lock: DLPack's deleters run under locks, such as Python's, that the call in progress may need. */
void handle_free(DeviceHandle *handle);

#endif
