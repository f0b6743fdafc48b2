/* The OpenCL backend, describing its device as a GPU with small groups and little local memory, on
 * which every kernel spills. So the answers come from the smallest tiles that there are. */
#include "backends/opencl/opencl.h"
#include "base/dtype.h"

#include <stdio.h>

enum { GROUP_SIZE = 64, LOCAL_BYTES = 8 << 10 };

static pf_status open_as_small(int32_t index, pf_backend_device **device, pf_device_info *info,
                               pf_report *report) {
    pf_status status = opencl_backend.open(index, device, info, report);
    info->max_group_size = GROUP_SIZE;
    info->local_memory_bytes = LOCAL_BYTES;
    return status;
}

static pf_status measure(pf_backend_device *device, const void *binary, size_t bytes,
                         const pf_kernel *kernel, pf_kernel_usage *usage, pf_report *report) {
    (void)device, (void)binary, (void)bytes;
    usage->spilled_vector_registers = 1;
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        if (memory->space == PF_SPACE_LOCAL) {
            usage->local_bytes += (int32_t)memory->count * dtype_bytes(memory->dtype);
        }
    }
    (void)snprintf(report->text, sizeof report->text, "%s is beyond the limits", kernel->name);
    return kernel->group_size <= GROUP_SIZE && usage->local_bytes <= LOCAL_BYTES ? PF_OK
                                                                                 : PF_SYSTEM;
}

const pf_backend *pf_backend_entry(uint32_t version) {
    static pf_backend backend;
    backend = opencl_backend;
    backend.name = "small";
    backend.open = open_as_small;
    backend.measure = measure;
    return version >= PF_BACKEND_VERSION ? &backend : NULL;
}
