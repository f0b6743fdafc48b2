/* What the CUDA driver has that HIP lacks or numbers differently. CMakeLists.txt gives the rest of
 * the simulator's functions their CUDA names. */
#include "simulator.h"

#include <stdlib.h>
#include <string.h>

static void *current_context;

EXPORT int cuDriverGetVersion(int *version) {
    *version = 13000;
    return hipSuccess;
}

EXPORT int cuGetErrorName(int code, const char **name) {
    *name = hipGetErrorName(code);
    return hipSuccess;
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { THREADS = 1, WARP_SIZE = 10, UNITS = 16, MAJOR = 75, MINOR = 76, SHARED_OPT_IN = 97 };
    const int capability = (int)strtol(simulated_target() + strlen("sm_"), NULL, 10);
    switch (attribute) {
    case THREADS: *value = 1024; break;
    case WARP_SIZE: *value = 32; break;
    case UNITS: *value = compute_units(); break;
    case MAJOR: *value = capability / 10; break;
    case MINOR: *value = capability % 10; break;
    case SHARED_OPT_IN: *value = MOST_LOCAL_BYTES; break;
    default: *value = 0;
    }
    return device ? hipErrorInvalidDevice : hipSuccess;
}

EXPORT int cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
    enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 || value > MOST_LOCAL_BYTES) {
        return hipErrorInvalidValue;
    }
    kernel->most_local_bytes = (unsigned)value;
    return hipSuccess;
}

EXPORT int cuCtxGetCurrent(void **context) {
    *context = current_context;
    return hipSuccess;
}

EXPORT int cuCtxSetCurrent(void *context) {
    current_context = context;
    return hipSuccess;
}

EXPORT int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = (void *)&current_context;
    return device ? hipErrorInvalidDevice : hipSuccess;
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
    return device ? hipErrorInvalidDevice : hipSuccess;
}
