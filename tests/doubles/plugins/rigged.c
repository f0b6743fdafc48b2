/* Another backend with made-up timings and planted faults, so that a test decides what tuning
 * finds. A timed launch does no work. These variables set it up:
 *
 *   RIGGED_BACKEND  hip, opencl, or by default the interpreter, with the limits of an AMD GPU
 *   RIGGED_CHANCE   a kernel's time is a hash of its code; otherwise it grows with its group size
 *   RIGGED_LIBRARY  there is a matmul library, and it is faster than any kernel
 *   RIGGED_DRIVER   is added to the driver's name
 *
 * and these name the group size of the kernels that have a fault:
 *
 *   RIGGED_WRONG    leave out their last group
 *   RIGGED_SPILL    spill registers
 *   RIGGED_BROKEN   do not compile
 *   RIGGED_FICKLE   are slow unless compiled with others, as they are in a trial */
#include "backends/hip/hip.h"
#include "backends/opencl/opencl.h"
#include "interpreter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct RiggedModule {
    pf_backend_module *inner;
    double seconds[];
} RiggedModule;

typedef struct RiggedLaunch {
    pf_backend_launch *inner; /* NULL for a product */
    double seconds;
    pf_matmul_arguments product;
} RiggedLaunch;

static const pf_backend *inner_backend(void) {
    const char *name = getenv("RIGGED_BACKEND");
    return !name ? &interpreter_backend : strcmp(name, "hip") == 0 ? &hip_backend : &opencl_backend;
}

static void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) {
        abort();
    }
    return memory;
}

static bool has_fault(const char *fault, int32_t group_size) {
    const char *text = getenv(fault);
    return text && strtol(text, NULL, 10) == group_size;
}

static pf_status open_rigged(int32_t index, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    const pf_status status = inner_backend()->open(index, device, info, report);
    if (inner_backend() == &interpreter_backend) {
        info->max_group_size = 1024;
        info->local_memory_bytes = 64 << 10;
        info->memory_bytes = 1 << 30;
    }
    const char *suffix = getenv("RIGGED_DRIVER");
    const size_t length = strlen(info->driver);
    (void)snprintf(info->driver + length, sizeof info->driver - length, "%s", suffix ? suffix : "");
    return status;
}

static pf_status compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    for (int i = 0; i < source->kernel_count; i++) {
        if (has_fault("RIGGED_BROKEN", source->kernels[i]->group_size)) {
            (void)snprintf(report->text, sizeof report->text, "the compiler gave up\nat length");
            return PF_SYSTEM;
        }
    }
    return inner_backend()->compile(device, source, binary, bytes, report);
}

static pf_status measure(pf_backend_device *device, const void *binary, size_t bytes,
                         const pf_kernel *kernel, pf_kernel_usage *usage, pf_report *report) {
    (void)device, (void)binary, (void)bytes, (void)report;
    usage->spilled_vector_registers = has_fault("RIGGED_SPILL", kernel->group_size);
    return PF_OK;
}

static double made_up_seconds(const pf_kernel *kernel, bool alone) {
    if (!getenv("RIGGED_CHANCE")) {
        return alone && has_fault("RIGGED_FICKLE", kernel->group_size) ? 1
                                                                       : 1e-5 * kernel->group_size;
    }
    uint64_t hash = 0;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const pf_instruction *at = &kernel->instructions[i];
        hash = (hash + at->op + (uint64_t)at->imm.integer) * 6364136223846793005U;
    }
    /* Winograd's method wins, so that its blocks are searched whatever the default is. */
    return (strstr(kernel->name, "winograd") ? 1e-3 : 1e-2) * (1 + (double)(hash >> 56) / 256);
}

static pf_status load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report) {
    pf_backend_module *inner = NULL;
    const pf_status status = inner_backend()->load(device, source, binary, bytes, &inner, report);
    if (status != PF_OK) {
        return status;
    }
    RiggedModule *own = zeroed(sizeof *own + (size_t)source->kernel_count * sizeof(double));
    own->inner = inner;
    for (int i = 0; i < source->kernel_count; i++) {
        own->seconds[i] = made_up_seconds(source->kernels[i], source->kernel_count == 1);
    }
    *module = (pf_backend_module *)own;
    return PF_OK;
}

static void unload(pf_backend_device *device, pf_backend_module *module) {
    inner_backend()->unload(device, ((RiggedModule *)module)->inner);
    free(module);
}

static pf_backend_launch *launch_new(RiggedLaunch launch) {
    return memcpy(zeroed(sizeof launch), &launch, sizeof launch);
}

static pf_status bind(pf_backend_device *device, pf_backend_module *module,
                      const pf_launch_arguments *arguments, pf_backend_launch **launch,
                      pf_report *report) {
    const RiggedModule *own = (RiggedModule *)module;
    pf_launch_arguments passed = *arguments;
    passed.groups -= has_fault("RIGGED_WRONG", passed.group_size);
    pf_backend_launch *inner = NULL;
    const pf_status status = inner_backend()->bind(device, own->inner, &passed, &inner, report);
    if (status == PF_OK) {
        *launch = launch_new((RiggedLaunch){inner, own->seconds[passed.kernel]});
    }
    return status;
}

static void unbind(pf_backend_device *device, pf_backend_launch *launch) {
    const RiggedLaunch *own = (RiggedLaunch *)launch;
    if (own->inner) {
        inner_backend()->unbind(device, own->inner);
    }
    free(launch);
}

static pf_status open_matmul(pf_backend_device *device, pf_report *report) {
    (void)device;
    (void)snprintf(report->text, sizeof report->text, "there is no library");
    return getenv("RIGGED_LIBRARY") ? PF_OK : PF_SYSTEM;
}

static pf_status bind_matmul(pf_backend_device *device, const pf_matmul_arguments *arguments,
                             pf_backend_launch **launch, pf_report *report) {
    (void)device, (void)report;
    *launch = launch_new((RiggedLaunch){.seconds = 1e-6, .product = *arguments});
    return PF_OK;
}

static size_t place(const pf_matrices *m, int64_t batch, int64_t row, int64_t column) {
    return (size_t)(m->offset + batch * m->batch_stride +
                    (m->transposed ? column * m->leading + row : row * m->leading + column));
}

static void multiply(const pf_matmul_arguments *p, const float *a, const float *b, float *c) {
    for (int64_t i = 0; i < p->batches * p->m * p->n; i++) {
        const int64_t batch = i / p->n / p->m;
        const int64_t row = i / p->n % p->m;
        float sum = 0;
        for (int64_t k = 0; k < p->k; k++) {
            sum += a[place(&p->a, batch, row, k)] * b[place(&p->b, batch, k, i % p->n)];
        }
        c[place(&p->c, batch, row, i % p->n)] = sum;
    }
}

static pf_status multiply_on_host(pf_backend_device *device, const pf_matmul_arguments *p,
                                  pf_report *report) {
    const pf_backend *inner = inner_backend();
    const pf_matrices *matrices[] = {&p->a, &p->b, &p->c};
    const int64_t rows[] = {p->m, p->k, p->m};
    const int64_t columns[] = {p->k, p->n, p->n};
    float *data[3];
    size_t bytes = 0;
    bool failed = false;
    for (int i = 0; i < 3; i++) {
        bytes =
            sizeof(float) * (1 + place(matrices[i], p->batches - 1, rows[i] - 1, columns[i] - 1));
        data[i] = zeroed(bytes);
        failed |= inner->read(device, matrices[i]->buffer, 0, data[i], bytes, report) != PF_OK;
    }
    failed |= inner->finish(device, report) != PF_OK;
    multiply(p, data[0], data[1], data[2]);
    failed |= inner->write(device, p->c.buffer, 0, data[2], bytes, report) != PF_OK;
    failed |= inner->finish(device, report) != PF_OK;
    for (int i = 0; i < 3; i++) {
        free(data[i]);
    }
    return failed ? PF_SYSTEM : PF_OK;
}

static pf_status launch(pf_backend_device *device, pf_backend_launch *bound, double *seconds,
                        pf_report *report) {
    const RiggedLaunch *own = (RiggedLaunch *)bound;
    if (seconds) {
        *seconds = own->seconds;
        return PF_OK;
    }
    return own->inner ? inner_backend()->launch(device, own->inner, NULL, report)
                      : multiply_on_host(device, &own->product, report);
}

const pf_backend *pf_backend_entry(uint32_t version) {
    static pf_backend backend;
    backend = *inner_backend();
    backend.name = "rigged";
    backend.open = open_rigged;
    backend.compile = compile;
    backend.measure = measure;
    backend.load = load;
    backend.unload = unload;
    backend.bind = bind;
    backend.unbind = unbind;
    backend.launch = launch;
    backend.combine = NULL;
    backend.open_matmul = open_matmul;
    backend.bind_matmul = bind_matmul;
    return version >= PF_BACKEND_VERSION ? &backend : NULL;
}
