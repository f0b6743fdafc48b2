/* The OpenCL backend, describing its device as another CPU: one with VECTOR_BYTES to a register and
 * CORES cores, which lacks float64 if NO_FLOAT64 is set, and allocates at most BUFFER_BYTES. So one
 * machine runs the schedules that others would get. */
#include "backends/opencl/opencl.h"

#include <stdlib.h>

static int32_t setting(const char *name, int32_t unless_set) {
    const char *text = getenv(name);
    return text ? (int32_t)strtol(text, NULL, 10) : unless_set;
}

static pf_status open_as_other(int32_t index, pf_backend_device **device, pf_device_info *info,
                               pf_report *report) {
    pf_status status = opencl_backend.open(index, device, info, report);
    info->vector_bytes = setting("VECTOR_BYTES", info->vector_bytes);
    info->compute_units = setting("CORES", info->compute_units);
    if (getenv("BUFFER_BYTES")) {
        info->max_buffer_bytes = setting("BUFFER_BYTES", 0);
    }
    if (getenv("NO_FLOAT64")) {
        info->features &= ~(uint32_t)PF_HAS_FLOAT64;
    }
    return status;
}

const pf_backend *pf_backend_entry(uint32_t version) {
    static pf_backend backend;
    backend = opencl_backend;
    backend.name = "other";
    backend.open = open_as_other;
    return version >= PF_BACKEND_VERSION ? &backend : NULL;
}
