/* The OpenCL backend, and what its files share. */
#ifndef BACKENDS_OPENCL_OPENCL_H
#define BACKENDS_OPENCL_OPENCL_H

#include "backends/common/entry.h"
#include "base/file.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdatomic.h>

extern const pf_backend opencl_backend;

/* clang-format off */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(GetPlatformIDs)                                                                              \
    X(GetPlatformInfo)                                                                             \
    X(GetDeviceIDs)                                                                                \
    X(GetDeviceInfo)                                                                               \
    X(CreateContext)                                                                               \
    X(ReleaseContext)                                                                              \
    X(CreateCommandQueue)                                                                          \
    X(ReleaseCommandQueue)                                                                         \
    X(CreateProgramWithSource)                                                                     \
    X(CreateProgramWithBinary)                                                                     \
    X(CompileProgram)                                                                              \
    X(LinkProgram)                                                                                 \
    X(BuildProgram)                                                                                \
    X(GetProgramBuildInfo)                                                                         \
    X(GetProgramInfo)                                                                              \
    X(ReleaseProgram)                                                                              \
    X(CreateKernel)                                                                                \
    X(SetKernelArg)                                                                                \
    X(ReleaseKernel)                                                                               \
    X(CreateBuffer)                                                                                \
    X(CreateSubBuffer)                                                                             \
    X(GetMemObjectInfo)                                                                            \
    X(EnqueueMapBuffer)                                                                            \
    X(EnqueueUnmapMemObject)                                                                       \
    X(ReleaseMemObject)                                                                            \
    X(EnqueueWriteBuffer)                                                                          \
    X(EnqueueReadBuffer)                                                                           \
    X(EnqueueNDRangeKernel)                                                                        \
    X(Finish)                                                                                      \
    X(GetEventProfilingInfo)                                                                       \
    X(ReleaseEvent)
/* clang-format on */

/* The ICD loader's functions. */
typedef struct OpenCL {
#define X(name) __typeof__(&cl##name) name;
    OPENCL_FUNCTIONS(X)
#undef X
    /* From OpenCL 2.1 on; NULL if the loader or the device is older. */
    cl_int (*GetKernelSubGroupInfo)(cl_kernel kernel, cl_device_id device, cl_uint what,
                                    size_t input_bytes, const void *input, size_t room, void *value,
                                    size_t *bytes);
} OpenCL;

/* All zeroes where they are not used. */
typedef struct Subgroups {
    const char *shuffle; /* the function's name */
    int size;            /* divides that of every kernel's subgroups */
    bool is_required;    /* kernels ask for the size */
} Subgroups;

typedef struct OpenCLDialect {
    bool has_halves; /* as a type, which converts as IEEE 754 says */
    bool has_fma;
    bool replaces_pocl; /* used in place of pocl_dialect, so it must avoid the same PoCL bugs */
    Subgroups subgroups;
    /* Made from those */
    pf_dialect dialect;
    char prelude[1024], kernel[192];
} OpenCLDialect;

typedef struct OpenCLDevice {
    OpenCL cl;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue, timed_queue;
    bool is_pocl, is_known_pocl;
    atomic_int compiling; /* how many compile calls are in progress */
    char identity[512];   /* its name and its driver's version */
    OpenCLDialect standard;
    char build_options[128];
    struct CLBlast *clblast; /* NULL until it is asked for */
    Arena *arena;
    struct Chain *chain; /* see chain.h */
} OpenCLDevice;

typedef struct OpenCLModule {
    cl_program program;
    Arena *arena;
    const char **kernel_names; /* NULL for those that run_groups has */
    cl_kernel entry;
    void (*run_groups)(int64_t kernel, const int64_t *arguments, int64_t first, int64_t end);
} OpenCLModule;

/* library.c */
void opencl_open_library(OpenCL *cl);
/* PF_OK for CL_SUCCESS; otherwise reports the call and the code's name. */
pf_status opencl_status(cl_int code, const char *call, pf_report *report);
/* The same through fail(). */
void opencl_check(cl_int code, const char *call);

/* device.c */
pf_status opencl_count_devices(int32_t *count, pf_report *report);
pf_status opencl_open(int32_t index, pf_backend_device **device, pf_device_info *info,
                      pf_report *report);
void opencl_close(pf_backend_device *device);
bool opencl_has_extension(const char *extensions, const char *name);
/* What AMD's or NVIDIA's extension says; 0 with neither. */
int32_t opencl_vendor_wave_size(const OpenCLDevice *device, const char *extensions);

/* portable.c. Its device has no context. */
const char *opencl_target_name(int32_t index);
pf_status opencl_open_target(const char *target, pf_backend_device **device, pf_device_info *info,
                             pf_report *report);

/* subgroups.c */
/* From the sizes that the device supports; `wanted` if kernels can ask for that one. */
Subgroups subgroups_choose(const char *extensions, const size_t *sizes, int count, int wanted);
/* Gives an open device PF_HAS_SHUFFLE, if it is shown to work. */
void subgroups_enable(Arena *arena, OpenCLDevice *device, const char *extensions,
                      pf_device_info *info);
/* Fails if a kernel that shuffles was built for subgroups that are too narrow. */
void subgroups_check(const OpenCLDevice *device, cl_program program,
                     const pf_module_source *source);

/* program.c */
void opencl_build_program(Arena *arena, const OpenCLDevice *device, cl_program program);
Bytes opencl_compile_here(Arena *arena, const OpenCLDevice *device, const char *text);
pf_status opencl_compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report);
pf_status opencl_load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report);
void opencl_unload(pf_backend_device *device, pf_backend_module *module);

/* elsewhere.c: compiles in portfire-rtc. Gives no bytes if that fails or is not installed. */
Bytes opencl_compile_elsewhere(Arena *arena, const OpenCLDevice *device, const char *source);

/* pocl_cache.c */
const char *pocl_cache_folder(Arena *arena);
/* Before any driver starts: points PoCL at a temporary folder if it cannot use that one. */
void pocl_ensure_cache_folder(void);

/* turns.c */
/* Waits until nobody else builds this source on PoCL. The turn ends with the arena. */
void pocl_take_turn(Arena *arena, const char *source);

/* dialect.c */
void opencl_make_dialect(OpenCLDialect *made);

/* pocl.c: for PoCL's CPU devices */
extern const pf_dialect pocl_dialect;
/* Whether this is a release whose insides the options, binaries and chains were
 * checked against. */
bool pocl_is_known(const char *platform_version);
/* PF_HAS_BYTE_DOT and PF_HAS_BFLOAT16_DOT, where PoCL can compile them and they are worth using. */
uint32_t pocl_dot_features(const pf_device_info *info);
extern const char pocl_build_options[];

/* pocl_binary.c */
/* Changes a program binary so that PoCL runs its machine code instead of compiling once more.
 * Gives its new size, which is no larger. */
size_t pocl_seal_binary(uint8_t *binary, size_t bytes);
bool pocl_is_sealed(Bytes binary);
/* An object is the binary of a program that is compiled and not linked. */
bool pocl_calls_library(Bytes object);
/* The program whose only kernel is the object's entry. Without its `code`, PoCL can make that. */
Bytes pocl_add_entry(Arena *arena, Bytes object, Bytes code);
/* Where PoCL then leaves it. */
const char *pocl_entry_code_path(Arena *arena, Bytes object);

#endif
