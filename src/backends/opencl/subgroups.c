/* Subgroups as waves. A wave that is thought wider than it is gives wrong sums in silence, so a
 * device must name a size, pass a trial, and confirm the size for each kernel that shuffles. */
#include "backends/opencl/opencl.h"
#include "base/text.h"

#include <CL/cl_ext.h>
#include <stdlib.h>
#include <string.h>

enum {
    NARROWEST = 4,
    WIDEST = 64,
    PREFERRED = 16, /* all of Intel's GPUs have it, and at 32 a thread has half the registers */
    TRIAL_THREADS = 2 * WIDEST,
    NOT_CHOSEN = -1
};

static bool is_wave_size(size_t size) {
    return size >= NARROWEST && size <= WIDEST && (size & (size - 1)) == 0;
}

static int chosen_size(void) {
    const char *text = secure_getenv("PORTFIRE_OPENCL_WAVE");
    if (!text || !*text) {
        return NOT_CHOSEN;
    }
    char *end = NULL;
    const size_t size = strtoul(text, &end, 10);
    if (*end || (size && !is_wave_size(size))) {
        fail(PF_USAGE, "PORTFIRE_OPENCL_WAVE is '%s'; it must be 0, 4, 8, 16, 32 or 64", text);
    }
    return (int)size;
}

Subgroups subgroups_choose(const char *extensions, const size_t *sizes, int count, int wanted) {
    Subgroups choice = {0};
    if (opencl_has_extension(extensions, "cl_intel_subgroups")) {
        choice.shuffle = "intel_sub_group_shuffle_xor";
    } else if (opencl_has_extension(extensions, "cl_khr_subgroup_shuffle")) {
        choice.shuffle = "sub_group_shuffle_xor";
    }
    bool has_wanted = false;
    size_t least = SIZE_MAX;
    for (int i = 0; i < count; i++) {
        has_wanted |= sizes[i] == (size_t)wanted;
        least = sizes[i] < least ? sizes[i] : least;
    }
    choice.is_required =
        has_wanted && opencl_has_extension(extensions, "cl_intel_required_subgroup_size");
    /* Where the compiler picks a size for each kernel, any of them is made of waves of the least.
     */
    const size_t size = choice.is_required ? (size_t)wanted : least;
    choice.size = (int)size;
    return choice.shuffle && is_wave_size(size) ? choice : (Subgroups){0};
}

/* Rusticl answers Intel's question without having its extension. */
static Subgroups find_offer(Arena *arena, const OpenCLDevice *device, const char *extensions,
                            int wanted) {
    const OpenCL *cl = &device->cl;
    size_t bytes = 0;
    if (cl->GetDeviceInfo(device->id, CL_DEVICE_SUB_GROUP_SIZES_INTEL, 0, NULL, &bytes) !=
        CL_SUCCESS) {
        const size_t width = (size_t)opencl_vendor_wave_size(device, extensions);
        return subgroups_choose(extensions, &width, 1, wanted);
    }
    size_t *sizes = arena_alloc(arena, bytes / sizeof *sizes + 1, sizeof *sizes);
    opencl_check(cl->GetDeviceInfo(device->id, CL_DEVICE_SUB_GROUP_SIZES_INTEL, bytes, sizes, NULL),
                 "clGetDeviceInfo");
    return subgroups_choose(extensions, sizes, (int)(bytes / sizeof *sizes), wanted);
}

static void check_kernel(const OpenCLDevice *device, cl_program program, const char *name,
                         size_t group_size) {
    const OpenCL *cl = &device->cl;
    cl_int code = CL_SUCCESS;
    cl_kernel kernel = cl->CreateKernel(program, name, &code);
    opencl_check(code, "clCreateKernel");
    size_t size = 0;
    code =
        cl->GetKernelSubGroupInfo(kernel, device->id, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE_KHR,
                                  sizeof group_size, &group_size, sizeof size, &size, NULL);
    (void)cl->ReleaseKernel(kernel);
    opencl_check(code, "clGetKernelSubGroupInfo");
    if (size < group_size && (!size || size % (size_t)device->standard.subgroups.size)) {
        fail(PF_SYSTEM,
             "the driver built %s for subgroups of %zu, though it promised %d; set "
             "PORTFIRE_OPENCL_WAVE=0 to do without them",
             name, size, device->standard.subgroups.size);
    }
}

static bool shuffles(const pf_kernel *kernel) {
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (kernel->instructions[i].op == PF_OP_SHUFFLE_XOR) {
            return true;
        }
    }
    return false;
}

void subgroups_check(const OpenCLDevice *device, cl_program program,
                     const pf_module_source *source) {
    for (int i = 0; device->standard.subgroups.shuffle && i < source->kernel_count; i++) {
        const pf_kernel *kernel = source->kernels[i];
        if (shuffles(kernel)) {
            check_kernel(device, program, kernel->name, (size_t)kernel->group_size);
        }
    }
}

typedef struct SubgroupProbe {
    const OpenCLDevice *device;
    cl_program program;
    cl_kernel kernel;
    cl_mem memory;
    cl_int reached[TRIAL_THREADS];
} SubgroupProbe;

/* Each thread's number takes one step of every distance, which mirrors the wave. */
static const char *trial_source(Arena *arena, const OpenCLDevice *device) {
    const Subgroups *offer = &device->standard.subgroups;
    return string_printf(
        arena,
        "%s__kernel %s void trial(__global int *reached) {\n"
        "    int number = get_local_id(0);\n"
        "    for (uint mask = 1; mask < %d; mask *= 2) number = SHUFFLE_XOR(number, mask);\n"
        "    reached[get_local_id(0)] = number;\n"
        "}\n",
        device->standard.prelude,
        offer->is_required
            ? string_printf(arena, "__attribute__((intel_reqd_sub_group_size(%d)))", offer->size)
            : "",
        offer->size);
}

/* The standard promises neither shuffles in OpenCL C 1.2, nor neighbours in one subgroup. */
static void run_trial(Arena *scratch, void *data) {
    SubgroupProbe *trial = data;
    const OpenCLDevice *device = trial->device;
    const OpenCL *cl = &device->cl;
    const size_t threads = TRIAL_THREADS;
    const char *text = trial_source(scratch, device);
    cl_int code = CL_SUCCESS;
    trial->program = cl->CreateProgramWithSource(device->context, 1, &text, NULL, &code);
    opencl_check(code, "clCreateProgramWithSource");
    opencl_build_program(scratch, device, trial->program);
    check_kernel(device, trial->program, "trial", threads);
    trial->kernel = cl->CreateKernel(trial->program, "trial", &code);
    opencl_check(code, "clCreateKernel");
    trial->memory = cl->CreateBuffer(device->context, 0, sizeof trial->reached, NULL, &code);
    opencl_check(code, "clCreateBuffer");
    opencl_check(cl->SetKernelArg(trial->kernel, 0, sizeof(cl_mem), (const void *)&trial->memory),
                 "clSetKernelArg");
    opencl_check(cl->EnqueueNDRangeKernel(device->queue, trial->kernel, 1, NULL, &threads, &threads,
                                          0, NULL, NULL),
                 "clEnqueueNDRangeKernel");
    opencl_check(cl->EnqueueReadBuffer(device->queue, trial->memory, CL_TRUE, 0,
                                       sizeof trial->reached, trial->reached, 0, NULL, NULL),
                 "clEnqueueReadBuffer");
    for (int i = 0; i < TRIAL_THREADS; i++) {
        if (trial->reached[i] != (i ^ (device->standard.subgroups.size - 1))) {
            fail(PF_SYSTEM, "a shuffle reached the wrong thread");
        }
    }
}

static bool passes_trial(const OpenCLDevice *device, pf_report *report) {
    SubgroupProbe trial = {device};
    const pf_status status = report_guarded(report, run_trial, &trial);
    if (trial.memory) {
        (void)device->cl.ReleaseMemObject(trial.memory);
    }
    if (trial.kernel) {
        (void)device->cl.ReleaseKernel(trial.kernel);
    }
    if (trial.program) {
        (void)device->cl.ReleaseProgram(trial.program);
    }
    return status == PF_OK;
}

void subgroups_enable(Arena *arena, OpenCLDevice *device, const char *extensions,
                      pf_device_info *info) {
    const int chosen = chosen_size();
    /* A CPU's schedule has no use for them, and PoCL makes each shuffle a whole group's barrier. */
    if (chosen == 0 || (chosen == NOT_CHOSEN && info->kind != PF_DEVICE_GPU)) {
        return;
    }
    pf_report report = {"it does not offer them"};
    const Subgroups offer =
        find_offer(arena, device, extensions, chosen == NOT_CHOSEN ? PREFERRED : chosen);
    if (offer.shuffle && device->cl.GetKernelSubGroupInfo &&
        (chosen == NOT_CHOSEN || chosen == offer.size)) {
        device->standard.subgroups = offer;
        device->standard.replaces_pocl = info->dialect == &pocl_dialect;
        opencl_make_dialect(&device->standard);
        if (passes_trial(device, &report)) {
            info->features |= PF_HAS_SHUFFLE;
            info->wave_size = offer.size;
            info->dialect = &device->standard.dialect;
            return;
        }
    }
    if (chosen != NOT_CHOSEN) {
        fail(PF_SYSTEM, "PORTFIRE_OPENCL_WAVE asks for subgroups of %d, but %s", chosen,
             report.text);
    }
    device->standard.subgroups = (Subgroups){0};
    opencl_make_dialect(&device->standard);
}
