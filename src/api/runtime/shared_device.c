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
    pthread_mutex_init(&shared->turn, &attributes);
    pthread_mutexattr_destroy(&attributes);
    arena_defer(arena, destroy_mutex, &shared->turn);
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

/* The caller holds the device, so no tenant's hold is the last. */
static void end_turn(pf_device *device) {
    do {
        bool program_left = false;
        for (Tenant *tenant = atomic_exchange(&device->leaving, NULL), *next = NULL; tenant;
             tenant = next) {
            next = tenant->next_leaving;
            program_left |= tenant->is_program;
            arena_free(tenant->arena);
            device->holders--;
        }
        (program_left ? pool_empty : pool_tidy)(device->device->pool);
        pthread_mutex_unlock(&device->turn);
    } while (device->leaving && pthread_mutex_trylock(&device->turn) == 0);
}

void tenant_enter(Tenant *tenant, pf_device *device, Arena *arena) {
    tenant->device = device;
    tenant->arena = arena;
    device->holders++;
}

void tenant_leave(Tenant *tenant) {
    pf_device *device = tenant->device;
    if (!is_ours(device)) {
        return;
    }
    device->holders++;
    tenant->next_leaving = device->leaving;
    while (!atomic_compare_exchange_weak(&device->leaving, &tenant->next_leaving, tenant)) {
    }
    if (pthread_mutex_trylock(&device->turn) == 0) {
        end_turn(device);
    }
    pf_device_free(device);
}

static void refuse_reentry(void *data) {
    (void)data;
    fail(PF_USAGE, "a listener cannot use the device of the call that it listens to");
}

typedef struct Turn {
    void (*body)(void *data);
    void (*body_in_arena)(Arena *arena, void *data);
    void *data;
    bool keeps;
} Turn;

static pf_error *take_turn(pf_device *device, Turn turn) {
    if (device && pthread_mutex_lock(&device->turn) == EDEADLK) {
        return api_call(refuse_reentry, NULL);
    }
    pf_error *error =
        turn.body
            ? api_call(turn.body, turn.data)
            : (turn.keeps ? api_create : api_call_with_scratch)(turn.body_in_arena, turn.data);
    if (device) {
        end_turn(device);
    }
    return error;
}

pf_error *device_call(pf_device *device, void (*body)(void *data), void *data) {
    return take_turn(device, (Turn){.body = body, .data = data});
}

pf_error *device_call_in_arena(pf_device *device, void (*body)(Arena *arena, void *data),
                               void *data, bool keeps) {
    return take_turn(device, (Turn){.body_in_arena = body, .data = data, .keeps = keeps});
}
