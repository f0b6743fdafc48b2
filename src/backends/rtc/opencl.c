/* An OpenCL driver. The library compiles by itself if this fails, and reports the cause then. */
#include "backends/rtc/rtc.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LISTED = 32, MOST_TEXT = 256 };

#define CL(name) ((__typeof__(&cl##name))find_function(library, "cl" #name))

static bool is_device(void *library, cl_device_id device, const char *identity) {
    char text[2 * MOST_TEXT] = "";
    return CL(GetDeviceInfo)(device, CL_DEVICE_NAME, MOST_TEXT, text, NULL) == CL_SUCCESS &&
           CL(GetDeviceInfo)(device, CL_DRIVER_VERSION, MOST_TEXT, text + strlen(text), NULL) ==
               CL_SUCCESS &&
           strcmp(text, identity) == 0;
}

static cl_device_id find_device(void *library, const char *identity) {
    cl_platform_id platforms[MOST_LISTED];
    cl_uint platform_count = 0;
    (void)CL(GetPlatformIDs)(MOST_LISTED, platforms, &platform_count);
    for (cl_uint i = 0; i < platform_count && i < MOST_LISTED; i++) {
        cl_device_id devices[MOST_LISTED];
        cl_uint count = 0;
        (void)CL(GetDeviceIDs)(platforms[i], CL_DEVICE_TYPE_CPU, MOST_LISTED, devices, &count);
        for (cl_uint k = 0; k < count && k < MOST_LISTED; k++) {
            if (is_device(library, devices[k], identity)) {
                return devices[k];
            }
        }
    }
    quit("there is no device %s", identity);
}

Binary compile_opencl(const char *identity, const char *source, const char *options) {
    void *library = open_library((char[]){"libOpenCL.so.1"});
    cl_device_id device = find_device(library, identity);
    cl_context context = CL(CreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    cl_program program = CL(CreateProgramWithSource)(context, 1, &source, NULL, NULL);
    size_t bytes = 0;
    void *data = NULL;
    if (CL(BuildProgram)(program, 1, &device, options, NULL, NULL) != CL_SUCCESS ||
        CL(GetProgramInfo)(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL) !=
            CL_SUCCESS ||
        !(data = malloc(bytes)) ||
        CL(GetProgramInfo)(program, CL_PROGRAM_BINARIES, sizeof data, (void *)&data, NULL) !=
            CL_SUCCESS) {
        quit("the build failed");
    }
    return (Binary){data, bytes};
}
