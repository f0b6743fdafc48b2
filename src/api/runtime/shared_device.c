#include "api/runtime/shared_device.h"

#include "api/runtime/call.h"
#include "api/runtime/model.h"
#include "runtime/distributed/communicator.h"

#include <errno.h>
#include <unistd.h>

typedef struct OpeningDevice {
    const pf_model *model;
    const pf_options *options;
    pf_device **device;
} OpeningDevice;

Device *device_for_options(Arena *arena, const pf_options *options) {
    const Listener listener = listener_of(options);
    Device *device = device_open(arena, backends_of(arena, options), options->device, &listener);
    return device_in_turn(arena, device, options->device, local_rank(options->communicator));
}

static void destroy_mutex(void *mutex) {
    pthread_mutex_destroy(mutex);
}

pf_device *shared_device_open(Arena *arena, const pf_model *model, const pf_options *options) {
    pf_device *shared = NEW(arena, pf_device);
    shared->arena = arena;
    shared->holders = 1;
    shared->process = getpid();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&shared->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    arena_defer(arena, destroy_mutex, &shared->lock);
    shared->device = model && model->kind->choose_device
                         ? model->kind->choose_device(arena, model, options)
                         : device_for_options(arena, options);
    device_check_it_runs(shared->device);
    pool_of(shared->device);
    return shared;
}

static void open_device(Arena *arena, void *data) {
    const OpeningDevice *call = data;
    NEED(call->device);
    const pf_options options = read_options(call->options);
    *call->device = shared_device_open(arena, call->model, &options);
}

pf_error *pf_device_open(const pf_model *model, const pf_options *options, pf_device **device) {
    CLEAR_RESULT(device);
    return api_create(open_device, &(OpeningDevice){model, options, device});
}

const char *pf_device_name(const pf_device *device) {
    return device ? device->device->name : NULL;
}

int32_t pf_device_shares_memory(const pf_device *device) {
    return device && device_shares_memory(device->device);
}

/* A forked child lacks the driver's threads, and would wait for them for ever. */
static bool is_ours(const pf_device *device) {
    return device->process == getpid();
}

void pf_device_free(pf_device *device) {
    if (device && is_ours(device) && --device->holders == 0) {
        arena_free(device->arena);
    }
}

/* First frees the handles that were freed while it was locked. The caller has a hold on the device,
 * so dropping theirs cannot close it. */
static void unlock(pf_device *device) {
    do {
        bool freed_a_program = false;
        for (DeviceHandle *handle = atomic_exchange(&device->freed, NULL), *next = NULL; handle;
             handle = next) {
            next = handle->next_freed;
            freed_a_program |= handle->is_program;
            arena_free(handle->arena);
            device->holders--;
        }
        (freed_a_program ? pool_empty : pool_tidy)(device->device->pool);
        pthread_mutex_unlock(&device->lock);
    } while (device->freed && pthread_mutex_trylock(&device->lock) == 0);
}

void handle_attach(DeviceHandle *handle, pf_device *device, Arena *arena) {
    handle->device = device;
    handle->arena = arena;
    device->holders++;
}

void handle_free(DeviceHandle *handle) {
    pf_device *device = handle->device;
    if (!is_ours(device)) {
        return;
    }
    device->holders++;
    handle->next_freed = device->freed;
    while (!atomic_compare_exchange_weak(&device->freed, &handle->next_freed, handle)) {
    }
    if (pthread_mutex_trylock(&device->lock) == 0) {
        unlock(device);
    }
    pf_device_free(device);
}

static void refuse_reentry(void *data) {
    (void)data;
    fail(PF_USAGE, "a listener cannot use the device of the call that it listens to");
}

static void refuse_forked_child(void *data) {
    (void)data;
    fail(PF_USAGE, "this process was forked after the device was opened, and drivers do not "
                   "survive that; fork first, or call exec");
}

typedef struct LockedCall {
    void (*body)(void *data);
    void (*body_in_arena)(Arena *arena, void *data);
    void *data;
    bool keeps;
} LockedCall;

static pf_error *call_locked(pf_device *device, LockedCall call) {
    if (device && !is_ours(device)) {
        return api_call(refuse_forked_child, NULL);
    }
    if (device && pthread_mutex_lock(&device->lock) == EDEADLK) {
        return api_call(refuse_reentry, NULL);
    }
    pf_error *error =
        call.body
            ? api_call(call.body, call.data)
            : (call.keeps ? api_create : api_call_with_scratch)(call.body_in_arena, call.data);
    if (device) {
        unlock(device);
    }
    return error;
}

pf_error *device_call(pf_device *device, void (*body)(void *data), void *data) {
    return call_locked(device, (LockedCall){.body = body, .data = data});
}

pf_error *device_call_in_arena(pf_device *device, void (*body)(Arena *arena, void *data),
                               void *data, bool keeps) {
    return call_locked(device, (LockedCall){.body_in_arena = body, .data = data, .keeps = keeps});
}
