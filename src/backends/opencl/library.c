/* The ICD loader, opened at run time, and its return codes. */
#include "backends/opencl/opencl.h"

#include <dlfcn.h>

void opencl_open_library(OpenCL *cl) {
    pocl_ensure_cache_folder();
    /* If the process has OpenCL already, as under Oclgrind, that is the one to use. */
    const char *file = dlsym(RTLD_DEFAULT, "clGetPlatformIDs") ? NULL : "libOpenCL.so.1";
    /* Drivers start threads and register exit handlers, so the library is never closed. */
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        fail(PF_SYSTEM,
             "OpenCL is not installed (%s); on Debian or Ubuntu, `apt install pocl-opencl-icd` "
             "gives a CPU device",
             dlerror());
    }
#define X(name)                                                                                    \
    if (!find_function(library, "cl" #name, (void *)&cl->name))                                    \
        fail(PF_SYSTEM, "libOpenCL.so.1 lacks cl" #name "; install an OpenCL 1.2 ICD loader");
    OPENCL_FUNCTIONS(X)
#undef X
    (void)find_function(library, "clGetKernelSubGroupInfo", (void *)&cl->GetKernelSubGroupInfo);
}

#define NAMED(code) [-(code)] = #code
static const char *const code_names[] = {
    NAMED(CL_DEVICE_NOT_FOUND),
    NAMED(CL_DEVICE_NOT_AVAILABLE),
    NAMED(CL_COMPILER_NOT_AVAILABLE),
    NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
    NAMED(CL_OUT_OF_RESOURCES),
    NAMED(CL_OUT_OF_HOST_MEMORY),
    NAMED(CL_PROFILING_INFO_NOT_AVAILABLE),
    NAMED(CL_MEM_COPY_OVERLAP),
    NAMED(CL_IMAGE_FORMAT_MISMATCH),
    NAMED(CL_IMAGE_FORMAT_NOT_SUPPORTED),
    NAMED(CL_BUILD_PROGRAM_FAILURE),
    NAMED(CL_MAP_FAILURE),
    NAMED(CL_MISALIGNED_SUB_BUFFER_OFFSET),
    NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
    NAMED(CL_COMPILE_PROGRAM_FAILURE),
    NAMED(CL_LINKER_NOT_AVAILABLE),
    NAMED(CL_LINK_PROGRAM_FAILURE),
    NAMED(CL_DEVICE_PARTITION_FAILED),
    NAMED(CL_KERNEL_ARG_INFO_NOT_AVAILABLE),
    NAMED(CL_INVALID_VALUE),
    NAMED(CL_INVALID_DEVICE_TYPE),
    NAMED(CL_INVALID_PLATFORM),
    NAMED(CL_INVALID_DEVICE),
    NAMED(CL_INVALID_CONTEXT),
    NAMED(CL_INVALID_QUEUE_PROPERTIES),
    NAMED(CL_INVALID_COMMAND_QUEUE),
    NAMED(CL_INVALID_HOST_PTR),
    NAMED(CL_INVALID_MEM_OBJECT),
    NAMED(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR),
    NAMED(CL_INVALID_IMAGE_SIZE),
    NAMED(CL_INVALID_SAMPLER),
    NAMED(CL_INVALID_BINARY),
    NAMED(CL_INVALID_BUILD_OPTIONS),
    NAMED(CL_INVALID_PROGRAM),
    NAMED(CL_INVALID_PROGRAM_EXECUTABLE),
    NAMED(CL_INVALID_KERNEL_NAME),
    NAMED(CL_INVALID_KERNEL_DEFINITION),
    NAMED(CL_INVALID_KERNEL),
    NAMED(CL_INVALID_ARG_INDEX),
    NAMED(CL_INVALID_ARG_VALUE),
    NAMED(CL_INVALID_ARG_SIZE),
    NAMED(CL_INVALID_KERNEL_ARGS),
    NAMED(CL_INVALID_WORK_DIMENSION),
    NAMED(CL_INVALID_WORK_GROUP_SIZE),
    NAMED(CL_INVALID_WORK_ITEM_SIZE),
    NAMED(CL_INVALID_GLOBAL_OFFSET),
    NAMED(CL_INVALID_EVENT_WAIT_LIST),
    NAMED(CL_INVALID_EVENT),
    NAMED(CL_INVALID_OPERATION),
    NAMED(CL_INVALID_GL_OBJECT),
    NAMED(CL_INVALID_BUFFER_SIZE),
    NAMED(CL_INVALID_MIP_LEVEL),
    NAMED(CL_INVALID_GLOBAL_WORK_SIZE),
    NAMED(CL_INVALID_PROPERTY),
    NAMED(CL_INVALID_IMAGE_DESCRIPTOR),
    NAMED(CL_INVALID_COMPILER_OPTIONS),
    NAMED(CL_INVALID_LINKER_OPTIONS),
    NAMED(CL_INVALID_DEVICE_PARTITION_COUNT),
};

pf_status opencl_status(cl_int code, const char *call, pf_report *report) {
    if (code == CL_SUCCESS) {
        return PF_OK;
    }
    const char *name = code < 0 && code > -COUNT_OF(code_names) ? code_names[-code] : NULL;
    const bool memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                        code == CL_INVALID_BUFFER_SIZE;
    return report_failure(report, PF_SYSTEM, "OpenCL's %s failed with %s (%d)%s", call,
                          name ? name : "a code of the driver's own", code,
                          memory ? ": out of memory; use smaller inputs or another device" : "");
}

void opencl_check(cl_int code, const char *call) {
    pf_report report;
    if (opencl_status(code, call, &report) != PF_OK) {
        fail(PF_SYSTEM, "%s", report.text);
    }
}
