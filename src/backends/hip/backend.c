/* Buffers and launches, and the table of entries. */
#include "backends/hip/hip.h"

#include <stdlib.h>

typedef struct HipBuffer {
    char *address;
    bool is_view;
} HipBuffer;

typedef union Argument {
    void *address;
    int64_t scalar;
} Argument;

/* A kernel with its arguments, or else a graph of launches. */
typedef struct HipLaunch {
    void *replay;
    HipFunction function;
    unsigned groups, group_size;
    void **pointers; /* to each argument, as the launch call takes them */
    Argument arguments[];
} HipLaunch;

static pf_status out_of_memory(pf_report *report) {
    return report_failure(report, PF_SYSTEM, "out of memory");
}

char *hip_address(const pf_backend_buffer *buffer) {
    return ((const HipBuffer *)buffer)->address;
}

static void release(pf_backend_device *device, pf_backend_buffer *buffer) {
    const HipBuffer *own = (HipBuffer *)buffer;
    if (own->address && !own->is_view) {
        Calls calls = calls_begin(device, NULL);
        CALL_ANYWAY(&calls, Free, own->address);
        calls_end(&calls);
    }
    free(buffer);
}

static pf_status allocate(pf_backend_device *device, size_t bytes, pf_backend_buffer **buffer,
                          pf_report *report) {
    HipBuffer *own = calloc(1, sizeof *own);
    if (!own) {
        return out_of_memory(report);
    }
    void *address = NULL;
    Calls calls = calls_begin(device, report);
    CALL(&calls, Malloc, &address, bytes);
    own->address = calls.status == PF_OK ? address : NULL;
    if (calls_end(&calls) == PF_OK) {
        *buffer = (pf_backend_buffer *)own;
    } else {
        release(device, (pf_backend_buffer *)own);
    }
    return calls.status;
}

static pf_status borrow(pf_backend_device *device, void *address, size_t bytes,
                        pf_backend_buffer **buffer, pf_report *report) {
    (void)device, (void)bytes;
    HipBuffer *own = malloc(sizeof *own);
    if (!own) {
        return out_of_memory(report);
    }
    *own = (HipBuffer){address, true};
    *buffer = (pf_backend_buffer *)own;
    return PF_OK;
}

static pf_status view(pf_backend_device *device, pf_backend_buffer *whole, size_t offset,
                      size_t bytes, pf_backend_buffer **part, pf_report *report) {
    return borrow(device, hip_address(whole) + offset, bytes, part, report);
}

static pf_status write_buffer(pf_backend_device *device, pf_backend_buffer *to, size_t offset,
                              const void *from, size_t bytes, pf_report *report) {
    Calls calls = calls_begin(device, report);
    CALL(&calls, MemcpyHtoDAsync, hip_address(to) + offset, from, bytes, calls.device->stream);
    return calls_end(&calls);
}

static pf_status read_buffer(pf_backend_device *device, pf_backend_buffer *from, size_t offset,
                             void *to, size_t bytes, pf_report *report) {
    Calls calls = calls_begin(device, report);
    CALL(&calls, MemcpyDtoHAsync, to, hip_address(from) + offset, bytes, calls.device->stream);
    return calls_end(&calls);
}

static HipLaunch *new_launch(size_t argument_count) {
    HipLaunch *launch =
        calloc(1, sizeof *launch + argument_count * (sizeof(Argument) + sizeof(void *)));
    if (!launch) {
        return NULL;
    }
    launch->pointers = (void **)(launch->arguments + argument_count);
    for (size_t i = 0; i < argument_count; i++) {
        launch->pointers[i] = &launch->arguments[i];
    }
    return launch;
}

static pf_status bind(pf_backend_device *device, pf_backend_module *module,
                      const pf_launch_arguments *arguments, pf_backend_launch **launch,
                      pf_report *report) {
    const bool amd = ((HipDevice *)device)->platform.vendor == VENDOR_AMD;
    const int64_t most_groups = amd ? UINT32_MAX / arguments->group_size : INT32_MAX;
    if (arguments->groups > most_groups) {
        return report_failure(report, PF_UNSUPPORTED,
                              "a kernel needs %lld groups, but the GPU launches at most %lld of "
                              "that size; use smaller inputs",
                              (long long)arguments->groups, (long long)most_groups);
    }
    HipLaunch *own = new_launch((size_t)arguments->buffer_count + (size_t)arguments->scalar_count);
    if (!own) {
        return out_of_memory(report);
    }
    own->function = hip_function(module, arguments->kernel);
    own->groups = (unsigned)arguments->groups;
    own->group_size = (unsigned)arguments->group_size;
    for (int i = 0; i < arguments->buffer_count; i++) {
        own->arguments[i].address = hip_address(arguments->buffers[i]);
    }
    for (int i = 0; i < arguments->scalar_count; i++) {
        own->arguments[arguments->buffer_count + i].scalar = arguments->scalars[i];
    }
    *launch = (pf_backend_launch *)own;
    return PF_OK;
}

static void unbind(pf_backend_device *device, pf_backend_launch *launch) {
    const HipLaunch *own = (HipLaunch *)launch;
    if (own->replay) {
        Calls calls = calls_begin(device, NULL);
        CALL_ANYWAY(&calls, GraphExecDestroy, own->replay);
        calls_end(&calls);
    }
    free(launch);
}

static void submit(Calls *calls, const pf_backend_launch *launch, void *stream) {
    const HipLaunch *own = (const HipLaunch *)launch;
    if (own->replay) {
        CALL(calls, GraphLaunch, own->replay, stream);
    } else {
        CALL(calls, ModuleLaunchKernel, own->function.handle, own->groups, 1, 1, own->group_size, 1,
             1, own->function.local_bytes, stream, own->pointers, NULL);
    }
}

static pf_status launch_work(pf_backend_device *device, pf_backend_launch *launch, double *seconds,
                             pf_report *report) {
    Calls calls = calls_begin(device, report);
    const HipDevice *own = calls.device;
    if (seconds) {
        CALL(&calls, EventRecord, own->start, own->stream);
    }
    submit(&calls, launch, own->stream);
    if (seconds) {
        float milliseconds = 0;
        CALL(&calls, EventRecord, own->end, own->stream);
        CALL(&calls, EventSynchronize, own->end);
        CALL(&calls, EventElapsedTime, &milliseconds, own->start, own->end);
        *seconds = 1e-3 * milliseconds;
    }
    return calls_end(&calls);
}

/* On a stream of its own, since ROCm leaves one unusable after a capture that went wrong. */
static void *capture(Calls *calls, pf_backend_launch *const *launches, int32_t count) {
    void *stream = NULL, *graph = NULL, *replay = NULL;
    CALL(calls, StreamCreateWithFlags, &stream, STREAM_NON_BLOCKING);
    CALL(calls, StreamBeginCapture, stream, CAPTURE_THREAD_LOCAL);
    if (calls->status == PF_OK) {
        for (int i = 0; i < count; i++) {
            submit(calls, launches[i], stream);
        }
        CALL_ANYWAY(calls, StreamEndCapture, stream, &graph);
    }
    CALL(calls, GraphInstantiateWithFlags, &replay, graph, 0);
    replay = calls->status == PF_OK ? replay : NULL;
    if (graph) {
        CALL_ANYWAY(calls, GraphDestroy, graph);
    }
    if (stream) {
        CALL_ANYWAY(calls, StreamDestroy, stream);
    }
    return replay;
}

/* A graph only saves time, so after one failure the device does without them. */
static pf_status combine(pf_backend_device *device, pf_backend_launch *const *launches,
                         int32_t count, pf_backend_launch **combined, pf_report *report) {
    Platform *platform = &((HipDevice *)device)->platform;
    if (!platform->has_graphs) {
        return PF_UNSUPPORTED;
    }
    HipLaunch *own = new_launch(0);
    if (!own) {
        return out_of_memory(report);
    }
    pf_report cause;
    Calls calls = calls_begin(device, &cause);
    own->replay = capture(&calls, launches, count);
    if (calls_end(&calls) == PF_OK) {
        *combined = (pf_backend_launch *)own;
        return PF_OK;
    }
    unbind(device, (pf_backend_launch *)own);
    platform->has_graphs = false;
    return report_failure(report, PF_UNSUPPORTED, "%s, so kernels are launched one by one",
                          cause.text);
}

static pf_status finish(pf_backend_device *device, pf_report *report) {
    Calls calls = calls_begin(device, report);
    /* Even after a failure, the caller must be able to free what pending copies use. */
    CALL_ANYWAY(&calls, StreamSynchronize, calls.device->stream);
    return calls_end(&calls);
}

static void identify(pf_backend_device *device, int32_t *dlpack_type, int32_t *dlpack_id,
                     intptr_t *stream) {
    enum { DLPACK_CUDA = 2, DLPACK_ROCM = 10 };
    const HipDevice *own = (HipDevice *)device;
    Calls calls = calls_begin(device, NULL); /* makes the stream; a failure recurs at its use */
    calls_end(&calls);
    *dlpack_type = own->platform.vendor == VENDOR_AMD ? DLPACK_ROCM : DLPACK_CUDA;
    *dlpack_id = own->ordinal;
    *stream = (intptr_t)own->stream;
}

static void *buffer_address(pf_backend_device *device, pf_backend_buffer *buffer) {
    (void)device;
    return hip_address(buffer);
}

/* DLPack's numbers for the default streams are the platforms' own handles for them. */
static void *stream_handle(intptr_t stream) {
    return (void *)stream; /* NOLINT(performance-no-int-to-ptr) */
}

static pf_status order_streams(pf_backend_device *device, intptr_t first, intptr_t then,
                               pf_report *report) {
    Calls calls = calls_begin(device, report);
    if (first != -1) {
        /* A wait refers to the event as it is now, so one event serves every call. */
        CALL(&calls, EventRecord, calls.device->end, stream_handle(first));
        CALL(&calls, StreamWaitEvent, stream_handle(then), calls.device->end, 0);
    } else if (calls.status == PF_OK) {
        calls_check(&calls, "DeviceSynchronize", calls.device->platform.DeviceSynchronize());
    }
    return calls_end(&calls);
}

static const char *target_name(int32_t index) {
    return target_at(index) ? target_at(index)->name : NULL;
}

const pf_backend hip_backend = {
    .size = sizeof(pf_backend),
    .version = PF_BACKEND_VERSION,
    .name = "hip",
    .count_devices = hip_count_devices,
    .open = hip_open,
    .close = hip_close,
    .compile = hip_compile,
    .load = hip_load,
    .unload = hip_unload,
    .allocate = allocate,
    .view = view,
    .release = release,
    .write = write_buffer,
    .read = read_buffer,
    .bind = bind,
    .unbind = unbind,
    .launch = launch_work,
    .finish = finish,
    .combine = combine,
    .target_name = target_name,
    .open_target = hip_open_target,
    .measure = hip_measure,
    .make_group_key = hip_make_group_key,
    .open_group = hip_open_group,
    .close_group = hip_close_group,
    .collect = hip_collect,
    .collective_library = hip_collective_library,
    .runs_target = hip_runs_target,
    .has_only_gpus = 1,
    .borrow = borrow,
    .identify = identify,
    .address_of = buffer_address,
    .order_streams = order_streams,
};
