/* Source to code object, and code object to module. */
#include "backends/hip/code_object.h"
#include "backends/hip/hip.h"
#include "base/dtype.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct HipModule {
    void *handle;
    void *image; /* the runtime need not copy it, so it lives as long as the module */
    HipFunction functions[];
} HipModule;

typedef struct ModuleRequest {
    const HipDevice *device;
    const char *text;
    Bytes binary;
    const pf_kernel *kernel;
    pf_kernel_usage *usage;
} ModuleRequest;

static void compile(Arena *scratch, void *data) {
    ModuleRequest *work = data;
    const Bytes binary = toolchain_compile(scratch, work->device, work->text).binary;
    work->binary = (Bytes){binary_copy(binary.data, binary.size), binary.size};
}

pf_status hip_compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                      size_t *bytes, pf_report *report) {
    ModuleRequest work = {(HipDevice *)device, source->text};
    const pf_status status = report_guarded(report, compile, &work);
    *binary = (void *)work.binary.data;
    *bytes = work.binary.size;
    return status;
}

static void measure(Arena *scratch, void *data) {
    (void)scratch;
    const ModuleRequest *work = data;
    if (!is_amd_code_object(work->binary)) {
        fail(PF_UNSUPPORTED, "only AMD's code objects are measured");
    }
    code_object_usage(work->binary, work->kernel->name, work->usage);
    target_occupancy(&work->device->target, work->kernel->group_size, work->usage);
}

pf_status hip_measure(pf_backend_device *device, const void *binary, size_t bytes,
                      const pf_kernel *kernel, pf_kernel_usage *usage, pf_report *report) {
    return report_guarded(
        report, measure,
        &(ModuleRequest){(HipDevice *)device, NULL, {binary, bytes}, kernel, usage});
}

/* The runtime takes no size with an image, and ROCm 5 aborts on one that it cannot use. */
static void check_image(Arena *scratch, void *data) {
    const ModuleRequest *work = data;
    check_elf_is_whole(work->binary);
    if (!is_amd_code_object(work->binary)) {
        return;
    }
    const Target *ours = &work->device->target;
    const Platform *platform = &work->device->platform;
    const char *theirs = code_object_target(scratch, work->binary);
    if (!target_runs(ours, theirs)) {
        fail(PF_BAD_INPUT,
             "the code object is for %s, but the device is a %s%s; compile it with "
             "--target hip:%s",
             theirs, ours->name, ours->features, ours->name);
    }
    if (code_object_version(work->binary) > newest_code_object(platform)) {
        fail(PF_BAD_INPUT, "the code object is of version %d, which is too new for ROCm %d.%d",
             code_object_version(work->binary), platform->major, platform->minor);
    }
}

/* The arrays lie as pf_dialect's local_array says. */
static unsigned local_bytes(const pf_kernel *kernel) {
    enum { ALIGNMENT = 64 };
    int64_t bytes = 0;
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        if (memory->space == PF_SPACE_LOCAL) {
            bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT +
                    memory->count * dtype_bytes(memory->dtype);
        }
    }
    return (unsigned)bytes;
}

static void find_kernel(Calls *calls, void *module, const pf_kernel *kernel, HipFunction *found) {
    enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 }; /* of CUfunction_attribute */
    CALL(calls, ModuleGetFunction, &found->handle, module, kernel->name);
    if (calls->device->platform.vendor == VENDOR_NVIDIA) {
        found->local_bytes = local_bytes(kernel);
        CALL(calls, FuncSetAttribute, found->handle, MAX_DYNAMIC_SHARED_SIZE_BYTES,
             (int)found->local_bytes);
    }
}

pf_status hip_load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                   size_t bytes, pf_backend_module **module, pf_report *report) {
    const pf_status status = report_guarded(
        report, check_image, &(ModuleRequest){(HipDevice *)device, NULL, {binary, bytes}});
    if (status != PF_OK) {
        return status;
    }
    HipModule *own = calloc(1, sizeof *own + (size_t)source->kernel_count * sizeof(HipFunction));
    if (!own || !(own->image = malloc(bytes))) {
        free(own);
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    Calls calls = calls_begin(device, report);
    CALL(&calls, ModuleLoadData, &own->handle, memcpy(own->image, binary, bytes));
    if (calls.status != PF_OK) {
        own->handle = NULL;
    }
    for (int i = 0; i < source->kernel_count; i++) {
        find_kernel(&calls, own->handle, source->kernels[i], &own->functions[i]);
    }
    if (calls_end(&calls) == PF_OK) {
        *module = (pf_backend_module *)own;
    } else {
        hip_unload(device, (pf_backend_module *)own);
    }
    return calls.status;
}

void hip_unload(pf_backend_device *device, pf_backend_module *module) {
    HipModule *own = (HipModule *)module;
    if (own->handle) {
        Calls calls = calls_begin(device, NULL);
        CALL_ANYWAY(&calls, ModuleUnload, own->handle);
        calls_end(&calls);
    }
    free(own->image);
    free(own);
}

HipFunction hip_function(const pf_backend_module *module, int kernel) {
    return ((const HipModule *)module)->functions[kernel];
}
