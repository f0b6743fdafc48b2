/* The target "opencl:portable": a GPU with no more than every OpenCL 1.2 GPU has. It makes no
 * binary, so whichever driver meets the program builds its kernels. */
#include "backends/opencl/opencl.h"
#include "base/text.h"

#include <stdlib.h>

static const char name[] = "portable";

const char *opencl_target_name(int32_t index) {
    return index == 0 ? name : NULL;
}

pf_status opencl_open_target(const char *target, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    if (!string_equal(target, name)) {
        return report_failure(report, PF_USAGE,
                              "there is no target '%s'; write opencl:%s, or opencl:N for a device "
                              "that is present",
                              target, name);
    }
    OpenCLDevice *own = calloc(1, sizeof *own);
    if (!own) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    opencl_make_dialect(&own->standard);
    *info = (pf_device_info){.size = info->size,
                             .name = "any OpenCL GPU",
                             .driver = "built where it runs",
                             .target = "portable",
                             .kind = PF_DEVICE_GPU,
                             .features = PF_FLUSHES_FLOAT32 | PF_APPROXIMATES_FLOAT32,
                             .compute_units = 32,
                             .vector_bytes = 16,
                             .wave_size = 32,
                             .max_group_size = 256,
                             .buffer_alignment = 256,
                             .local_memory_bytes = 32 << 10,
                             .max_buffer_bytes = 1 << 30,
                             .dialect = &own->standard.dialect,
                             .source_suffix = "cl"};
    *device = (pf_backend_device *)own;
    return PF_OK;
}
