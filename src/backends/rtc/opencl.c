/* An OpenCL driver. The library compiles by itself if this fails, and reports the cause then. */
#include "backends/opencl/opencl.h"
#include "backends/rtc/rtc.h"

#include <stdio.h>
#include <string.h>

typedef struct OpenCLJob {
    const OpenCLDevice *device;
    const char *source;
    Bytes binary;
} OpenCLJob;

static OpenCLDevice *find_device(const char *identity) {
    pf_report report = {""};
    for (int32_t index = 0;; index++) {
        pf_backend_device *device = NULL;
        pf_device_info info = {sizeof info};
        if (opencl_open(index, &device, &info, &report) == PF_USAGE || index == INT8_MAX) {
            quit("there is no device %s", identity);
        }
        if (device && strcmp(((OpenCLDevice *)device)->identity, identity) == 0) {
            return (OpenCLDevice *)device;
        }
    }
}

static void run_job(void *data) {
    OpenCLJob *job = data;
    job->binary = opencl_compile_here(arena_new(NULL), job->device, job->source);
}

Binary compile_opencl(const char *identity, const char *source, const char *options) {
    OpenCLDevice *device = find_device(identity);
    (void)snprintf(device->build_options, sizeof device->build_options, "%s", options);
    OpenCLJob job = {device, source};
    if (guard(run_job, &job)) {
        quit("the build failed");
    }
    return (Binary){job.binary.data, job.binary.size};
}
