/* The HIP backend, and what its files share. */
#ifndef BACKENDS_HIP_HIP_H
#define BACKENDS_HIP_HIP_H

#include "backends/hip/platform.h"
#include "backends/hip/targets.h"
#include "base/file.h"

extern const pf_backend hip_backend;

typedef struct HipDevice {
    Arena *arena;
    Target target;
    Platform platform; /* only its vendor is set on a device that only compiles */
    int ordinal, id;   /* its position, and the platform's handle for it */
    /* These are created on first use, since a device is often opened only to be described. */
    void *context;              /* NVIDIA's */
    void *stream, *start, *end; /* the last two are events */
    const struct Rccl *rccl;    /* NULL until it is asked for, or if it is absent */
} HipDevice;

/* Calls to the platform for one entry. After the first failure the rest are skipped. */
typedef struct Calls {
    HipDevice *device;
    pf_report *report; /* may be NULL */
    pf_status status;
    int previous_ordinal;
    void *previous_context;
} Calls;

/* calls.c. Between these two the device is the thread's current one. */
Calls calls_begin(pf_backend_device *device, pf_report *report);
pf_status calls_end(Calls *calls);
void calls_check(Calls *calls, const char *name, int code);

#define CALL(calls, function, ...)                                                                 \
    ((calls)->status == PF_OK ? CALL_ANYWAY(calls, function, __VA_ARGS__) : (void)0)
/* For cleaning up. */
#define CALL_ANYWAY(calls, function, ...)                                                          \
    calls_check(calls, #function, (calls)->device->platform.function(__VA_ARGS__))

/* device.c */
pf_status hip_count_devices(int32_t *count, pf_report *report);
pf_status hip_open(int32_t index, pf_backend_device **device, pf_device_info *info,
                   pf_report *report);
pf_status hip_open_target(const char *target, pf_backend_device **device, pf_device_info *info,
                          pf_report *report);
int32_t hip_runs_target(pf_backend_device *device, const char *target);
void hip_close(pf_backend_device *device);

/* backend.c */
char *hip_address(const pf_backend_buffer *buffer);

/* collectives.c */
const char *hip_collective_library(pf_backend_device *device);
pf_status hip_make_group_key(pf_backend_device *device, pf_group_key *key, pf_report *report);
pf_status hip_open_group(pf_backend_device *device, const pf_group_key *key, int32_t member,
                         int32_t members, pf_backend_group **group, pf_report *report);
void hip_close_group(pf_backend_device *device, pf_backend_group *group);
pf_status hip_collect(pf_backend_device *device, pf_backend_group *group,
                      const pf_collective_arguments *arguments, pf_report *report);

/* module.c */
pf_status hip_compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                      size_t *bytes, pf_report *report);
pf_status hip_measure(pf_backend_device *device, const void *binary, size_t bytes,
                      const pf_kernel *kernel, pf_kernel_usage *usage, pf_report *report);
pf_status hip_load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                   size_t bytes, pf_backend_module **module, pf_report *report);
void hip_unload(pf_backend_device *device, pf_backend_module *module);
typedef struct HipFunction {
    void *handle;
    unsigned local_bytes; /* that its launch must ask for */
} HipFunction;

HipFunction hip_function(const pf_backend_module *module, int kernel);

/* toolchain.c */
typedef struct Compiled {
    Bytes binary;
    const char *compiler;
} Compiled;

/* Tries each compiler that is installed, in a child process, until one succeeds. */
Compiled toolchain_compile(Arena *arena, const HipDevice *device, const char *source);
/* Changes when the compilers do, and is found without running them. */
const char *toolchain_identity(Arena *arena, const HipDevice *device);

/* dialect.c */
/* Sets the dialect, the matrix forms and the features of optional operations. */
void hip_describe_instructions(Arena *arena, const Target *target, pf_device_info *info);

/* prelude.c */
const char *hip_prelude(Arena *arena, const Target *target);
/* A source that needs all that real ones need: the target, and its maths library. */
const char *hip_probe_source(Arena *arena, const Target *target);

#endif
