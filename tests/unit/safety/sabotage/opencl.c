/* Stands between the OpenCL backend and the driver. */
#include "backends/opencl/opencl.h"
#include "sabotage.h"

static OpenCL real;

/* clang-format off */
#define QUERY cl_uint what, size_t room, void *value, size_t *bytes
#define WAITING cl_uint count, const cl_event *before, cl_event *event
#define CALLS(X)                                                                                   \
    X(GetPlatformIDs, (cl_uint room, cl_platform_id *ids, cl_uint *count), room, ids, count)       \
    X(GetPlatformInfo, (cl_platform_id id, QUERY), id, what, room, value, bytes)                   \
    X(GetDeviceIDs, (cl_platform_id id, cl_device_type type, cl_uint room, cl_device_id *ids,      \
                     cl_uint *count), id, type, room, ids, count)                                  \
    X(GetDeviceInfo, (cl_device_id id, QUERY), id, what, room, value, bytes)                       \
    X(BuildProgram, (cl_program id, cl_uint count, const cl_device_id *ids, const char *options,   \
                     void (*notify)(cl_program, void *), void *data),                              \
      id, count, ids, options, notify, data)                                                       \
    X(GetProgramInfo, (cl_program id, QUERY), id, what, room, value, bytes)                        \
    X(GetEventProfilingInfo, (cl_event id, QUERY), id, what, room, value, bytes)                   \
    X(SetKernelArg, (cl_kernel id, cl_uint at, size_t bytes, const void *value),                   \
      id, at, bytes, value)                                                                        \
    X(EnqueueWriteBuffer, (cl_command_queue id, cl_mem to, cl_bool waits, size_t at, size_t bytes, \
                           const void *from, WAITING),                                             \
      id, to, waits, at, bytes, from, count, before, event)                                        \
    X(EnqueueReadBuffer, (cl_command_queue id, cl_mem from, cl_bool waits, size_t at,              \
                          size_t bytes, void *to, WAITING),                                        \
      id, from, waits, at, bytes, to, count, before, event)                                        \
    X(EnqueueNDRangeKernel, (cl_command_queue id, cl_kernel kernel, cl_uint rank,                  \
                             const size_t *at, const size_t *all, const size_t *group, WAITING),   \
      id, kernel, rank, at, all, group, count, before, event)

#define MAKERS(X)                                                                                  \
    X(cl_context, CreateContext, (const cl_context_properties *properties, cl_uint count,          \
      const cl_device_id *ids, void (*notify)(const char *, const void *, size_t, void *),         \
      void *data, cl_int *code), properties, count, ids, notify, data, code)                       \
    X(cl_command_queue, CreateCommandQueue, (cl_context in, cl_device_id id,                       \
      cl_command_queue_properties properties, cl_int *code), in, id, properties, code)             \
    X(cl_program, CreateProgramWithSource, (cl_context in, cl_uint count, const char **texts,      \
      const size_t *lengths, cl_int *code), in, count, texts, lengths, code)                       \
    X(cl_program, CreateProgramWithBinary, (cl_context in, cl_uint count, const cl_device_id *ids, \
      const size_t *lengths, const unsigned char **binaries, cl_int *each, cl_int *code),          \
      in, count, ids, lengths, binaries, each, code)                                               \
    X(cl_program, LinkProgram, (cl_context in, cl_uint count, const cl_device_id *ids,             \
      const char *options, cl_uint parts, const cl_program *objects,                               \
      void (*notify)(cl_program, void *), void *data, cl_int *code),                               \
      in, count, ids, options, parts, objects, notify, data, code)                                 \
    X(cl_kernel, CreateKernel, (cl_program in, const char *name, cl_int *code), in, name, code)    \
    X(cl_mem, CreateBuffer, (cl_context in, cl_mem_flags flags, size_t bytes, void *host,          \
      cl_int *code), in, flags, bytes, host, code)                                                 \
    X(cl_mem, CreateSubBuffer, (cl_mem in, cl_mem_flags flags, cl_buffer_create_type type,         \
      const void *region, cl_int *code), in, flags, type, region, code)

#define RELEASERS(X)                                                                               \
    X(cl_context, ReleaseContext) X(cl_command_queue, ReleaseCommandQueue)                         \
    X(cl_program, ReleaseProgram) X(cl_kernel, ReleaseKernel) X(cl_mem, ReleaseMemObject)
/* clang-format on */

#define DEFINE_CALL(name, parameters, ...)                                                         \
    static cl_int name parameters {                                                                \
        return sabotage_strikes(DEVICE) ? CL_OUT_OF_RESOURCES : real.name(__VA_ARGS__);            \
    }
#define DEFINE_MAKER(Type, name, parameters, ...)                                                  \
    static Type name parameters {                                                                  \
        *code = CL_OUT_OF_RESOURCES;                                                               \
        Type made = sabotage_strikes(DEVICE) ? NULL : real.name(__VA_ARGS__);                      \
        sabotage.held += made != NULL;                                                             \
        return made;                                                                               \
    }
#define DEFINE_RELEASER(Type, name)                                                                \
    static cl_int name(Type object) {                                                              \
        sabotage.held--;                                                                           \
        return real.name(object);                                                                  \
    }

CALLS(DEFINE_CALL)
MAKERS(DEFINE_MAKER)
RELEASERS(DEFINE_RELEASER)

/* A driver that reports a failure here has given up the work, which PoCL cannot be told to do. */
static cl_int Finish(cl_command_queue queue) {
    const cl_int code = real.Finish(queue);
    return sabotage_strikes(DEVICE) ? CL_OUT_OF_RESOURCES : code;
}

void __real_opencl_open_library(OpenCL *cl);
void __wrap_opencl_open_library(OpenCL *cl);
void __wrap_opencl_open_library(OpenCL *cl) {
    __real_opencl_open_library(cl);
    real = *cl;
#define REPLACE(name, ...) cl->name = name;
#define REPLACE_TYPED(Type, ...) REPLACE(__VA_ARGS__, )
    CALLS(REPLACE)
    MAKERS(REPLACE_TYPED)
    RELEASERS(REPLACE_TYPED)
    cl->Finish = Finish;
}
