/* HIP's runtime and the CUDA driver, opened at run time, behind one table of entry points. No
 * vendor's header is needed: handles and device addresses are pointer-sized, and codes are ints. */
#ifndef BACKENDS_HIP_PLATFORM_H
#define BACKENDS_HIP_PLATFORM_H

#include "backends/common/entry.h"
#include "backends/common/process.h"

typedef enum Vendor { VENDOR_AMD, VENDOR_NVIDIA, VENDOR_COUNT } Vendor;

/* X(HIP's name, CUDA's name, parameters...) */
#define PLATFORM_FUNCTIONS(X)                                                                      \
    X(Init, Init, unsigned flags)                                                                  \
    X(RuntimeGetVersion, DriverGetVersion, int *version)                                           \
    X(GetDeviceCount, DeviceGetCount, int *count)                                                  \
    X(DeviceGet, DeviceGet, int *device, int ordinal)                                              \
    X(DeviceGetName, DeviceGetName, char *name, int room, int device)                              \
    X(DeviceGetPCIBusId, DeviceGetPCIBusId, char *address, int room, int device)                   \
    X(DeviceTotalMem, DeviceTotalMem_v2, size_t *bytes, int device)                                \
    X(DeviceGetAttribute, DeviceGetAttribute, int *value, int attribute, int device)               \
    X(Malloc, MemAlloc_v2, void **address, size_t bytes)                                           \
    X(Free, MemFree_v2, void *address)                                                             \
    X(MemcpyHtoDAsync, MemcpyHtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream) \
    X(MemcpyDtoHAsync, MemcpyDtoHAsync_v2, void *to, void *from, size_t bytes, void *stream)       \
    X(StreamCreateWithFlags, StreamCreate, void **stream, unsigned flags)                          \
    X(StreamSynchronize, StreamSynchronize, void *stream)                                          \
    X(StreamWaitEvent, StreamWaitEvent, void *stream, void *event, unsigned flags)                 \
    X(DeviceSynchronize, CtxSynchronize, void)                                                     \
    X(StreamDestroy, StreamDestroy_v2, void *stream)                                               \
    X(EventCreateWithFlags, EventCreate, void **event, unsigned flags)                             \
    X(EventRecord, EventRecord, void *event, void *stream)                                         \
    X(EventSynchronize, EventSynchronize, void *event)                                             \
    X(EventElapsedTime, EventElapsedTime, float *milliseconds, void *start, void *end)             \
    X(EventDestroy, EventDestroy_v2, void *event)                                                  \
    X(ModuleLoadData, ModuleLoadData, void **module, const void *image)                            \
    X(ModuleGetFunction, ModuleGetFunction, void **function, void *module, const char *name)       \
    X(ModuleUnload, ModuleUnload, void *module)                                                    \
    X(ModuleLaunchKernel, LaunchKernel, void *function, unsigned groups_x, unsigned groups_y,      \
      unsigned groups_z, unsigned size_x, unsigned size_y, unsigned size_z, unsigned shared_bytes, \
      void *stream, void **arguments, void **extra)

#define GRAPH_FUNCTIONS(X)                                                                         \
    X(StreamBeginCapture, StreamBeginCapture_v2, void *stream, int mode)                           \
    X(StreamEndCapture, StreamEndCapture, void *stream, void **graph)                              \
    X(GraphInstantiateWithFlags, GraphInstantiateWithFlags, void **replay, void *graph,            \
      unsigned long long flags)                                                                    \
    X(GraphDestroy, GraphDestroy, void *graph)                                                     \
    X(GraphLaunch, GraphLaunch, void *replay, void *stream)                                        \
    X(GraphExecDestroy, GraphExecDestroy, void *replay)

/* These numbers are the same on both platforms. */
enum {
    STREAM_NON_BLOCKING = 1,
    CAPTURE_THREAD_LOCAL = 1,
    CODE_OUT_OF_MEMORY = 2,
    CODE_NO_DEVICE = 100
};

typedef struct Platform {
    Vendor vendor;
    void *library;
    int major, minor; /* its version */
    bool has_graphs;
#define X(name, cuda_name, ...) int (*name)(__VA_ARGS__);
    PLATFORM_FUNCTIONS(X)
    GRAPH_FUNCTIONS(X)
#undef X

    /* AMD's alone */
    const char *(*hipGetErrorName)(int code);
    int (*GetDevice)(int *ordinal);
    int (*SetDevice)(int ordinal);
    int (*GetDeviceProperties)(void *properties, int ordinal);
    size_t architecture_offset; /* of gcnArchName in those properties */

    /* NVIDIA's alone */
    int (*cuGetErrorName)(int code, const char **name);
    int (*FuncSetAttribute)(void *function, int attribute, int value);
    int (*CtxGetCurrent)(void **context);
    int (*CtxSetCurrent)(void *context);
    int (*DevicePrimaryCtxRetain)(void **context, int device);
    int (*DevicePrimaryCtxRelease)(int device);
} Platform;

/* Fills in the platform, and counts its devices. If its runtime is installed and gives none, sets
 * `*absence` to why. */
int platform_open(Arena *arena, Vendor vendor, Platform *platform, const char **absence);
/* With the remedy. `device_file` is the kernel driver's. */
const char *why_rocm_has_no_gpu(Arena *arena, const char *device_file);
/* Such as "hipMalloc failed with hipErrorOutOfMemory (2)", with a remedy where there is one. */
void platform_describe_failure(const Platform *platform, const char *function, int code,
                               pf_report *report);

/* Generic targets came with this version of AMD's code objects. */
enum { GENERIC_CODE_OBJECT = 6 };
/* The last version of them that AMD's runtime loads. */
int newest_code_object(const Platform *platform);

#endif
