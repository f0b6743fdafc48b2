/* The OpenCL backend as one that has no dialect, and makes its own source from the kernel IR. */
#include "backends/opencl/opencl.h"
#include "plan/source.h"

typedef struct Printing {
    pf_backend_device *device;
    pf_module_source source;
    void **binary;
    size_t *bytes;
    pf_report *report;
    pf_status status;
} Printing;

static const pf_dialect *dialect;

static pf_status open_without_dialect(int32_t index, pf_backend_device **device,
                                      pf_device_info *info, pf_report *report) {
    pf_status status = opencl_backend.open(index, device, info, report);
    dialect = info->dialect;
    info->dialect = NULL;
    return status;
}

static void print_and_compile(Arena *scratch, void *data) {
    Printing *p = data;
    ENSURE(!p->source.text);
    const Plan plan = {.kernels = {(const pf_kernel **)p->source.kernels, p->source.kernel_count}};
    p->source.text = print_kernels(scratch, &plan, dialect);
    p->status = opencl_backend.compile(p->device, &p->source, p->binary, p->bytes, p->report);
}

static pf_status compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    Printing printing = {device, *source, binary, bytes, report};
    pf_status status = report_guarded(report, print_and_compile, &printing);
    return status == PF_OK ? printing.status : status;
}

const pf_backend *pf_backend_entry(uint32_t version) {
    static pf_backend backend;
    backend = opencl_backend;
    backend.name = "ir";
    backend.open = open_without_dialect;
    backend.compile = compile;
    return version >= PF_BACKEND_VERSION ? &backend : NULL;
}
