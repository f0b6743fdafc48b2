/* No plugin, but an OpenCL driver that calls itself Rusticl and, like that one until it is enabled,
 * has no device. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <stdio.h>
#include <string.h>

static cl_int get_platform_info(cl_platform_id platform, cl_platform_info what, size_t room,
                                void *value, size_t *bytes) {
    (void)platform;
    const char *text = what == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd" : "rusticl";
    if (value) {
        snprintf(value, room, "%s", text);
    }
    if (bytes) {
        *bytes = strlen(text) + 1;
    }
    return CL_SUCCESS;
}

static cl_int get_devices(cl_platform_id platform, cl_device_type type, cl_uint room,
                          cl_device_id *devices, cl_uint *count) {
    (void)platform, (void)type, (void)room, (void)devices;
    *count = 0;
    return CL_DEVICE_NOT_FOUND;
}

static cl_int get_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    static const cl_icd_dispatch entries = {.clGetPlatformInfo = get_platform_info,
                                            .clGetDeviceIDs = get_devices};
    static const cl_icd_dispatch *platform = &entries;
    if (room) {
        *platforms = (cl_platform_id)&platform;
    }
    if (count) {
        *count = 1;
    }
    return CL_SUCCESS;
}

__attribute__((visibility("default"))) void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? (void *)get_platforms
           : strcmp(name, "clGetPlatformInfo") == 0    ? (void *)get_platform_info
                                                       : NULL;
}
