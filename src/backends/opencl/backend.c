/* Buffers and launches, and the table of entries. A pf_backend_buffer is a cl_mem. */
#include "backends/opencl/chain.h"
#include "backends/opencl/clblast.h"
#include "base/clock.h"

#include <stdlib.h>

typedef struct ClLaunch {
    cl_kernel kernel; /* its own, so that the arguments stay set */
    size_t threads, group_size;
    ChainedLaunch chained;       /* in place of the kernel, if it has a function */
    pf_matmul_arguments product; /* for CLBlast, if there is neither */
    int64_t arguments[];         /* of `chained` */
} ClLaunch;

static OpenCLDevice *own(pf_backend_device *device) {
    return (OpenCLDevice *)device;
}

static pf_status wrap(pf_backend_device *device, void *host, size_t bytes,
                      pf_backend_buffer **buffer, pf_report *report) {
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (host ? CL_MEM_USE_HOST_PTR : 0);
    cl_int code = CL_SUCCESS;
    *buffer = (pf_backend_buffer *)own(device)->cl.CreateBuffer(own(device)->context, flags, bytes,
                                                                host, &code);
    return opencl_status(code, "clCreateBuffer", report);
}

static pf_status allocate(pf_backend_device *device, size_t bytes, pf_backend_buffer **buffer,
                          pf_report *report) {
    return wrap(device, NULL, bytes, buffer, report);
}

/* Other drivers may keep a copy of memory that does not start on a page, which would go stale. */
static pf_status borrow(pf_backend_device *device, void *address, size_t bytes,
                        pf_backend_buffer **buffer, pf_report *report) {
    return own(device)->is_pocl ? wrap(device, address, bytes, buffer, report) : PF_UNSUPPORTED;
}

static pf_status view(pf_backend_device *device, pf_backend_buffer *whole, size_t offset,
                      size_t bytes, pf_backend_buffer **part, pf_report *report) {
    const cl_buffer_region region = {offset, bytes};
    cl_int code = CL_SUCCESS;
    *part = (pf_backend_buffer *)own(device)->cl.CreateSubBuffer(
        (cl_mem)whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
    return opencl_status(code, "clCreateSubBuffer", report);
}

static void release(pf_backend_device *device, pf_backend_buffer *buffer) {
    chain_drain(own(device));
    (void)own(device)->cl.ReleaseMemObject((cl_mem)buffer);
}

static pf_status write_buffer(pf_backend_device *device, pf_backend_buffer *to, size_t offset,
                              const void *from, size_t bytes, pf_report *report) {
    if (!bytes) {
        return PF_OK;
    }
    chain_break(own(device));
    return opencl_status(own(device)->cl.EnqueueWriteBuffer(own(device)->queue, (cl_mem)to,
                                                            CL_FALSE, offset, bytes, from, 0, NULL,
                                                            NULL),
                         "clEnqueueWriteBuffer", report);
}

static pf_status read_buffer(pf_backend_device *device, pf_backend_buffer *from, size_t offset,
                             void *to, size_t bytes, pf_report *report) {
    if (!bytes) {
        return PF_OK;
    }
    chain_break(own(device));
    return opencl_status(own(device)->cl.EnqueueReadBuffer(own(device)->queue, (cl_mem)from,
                                                           CL_FALSE, offset, bytes, to, 0, NULL,
                                                           NULL),
                         "clEnqueueReadBuffer", report);
}

static cl_int set_arguments(const OpenCL *cl, cl_kernel kernel,
                            const pf_launch_arguments *arguments) {
    cl_int code = CL_SUCCESS;
    cl_uint position = 0;
    for (int i = 0; i < arguments->buffer_count && code == CL_SUCCESS; i++) {
        code = cl->SetKernelArg(kernel, position++, sizeof(cl_mem),
                                (const void *)&arguments->buffers[i]);
    }
    for (int i = 0; i < arguments->scalar_count && code == CL_SUCCESS; i++) {
        code = cl->SetKernelArg(kernel, position++, sizeof(cl_long), &arguments->scalars[i]);
    }
    return code;
}

static void unbind(pf_backend_device *device, pf_backend_launch *launch) {
    const ClLaunch *bound = (ClLaunch *)launch;
    chain_drain(own(device));
    if (bound->kernel) {
        (void)own(device)->cl.ReleaseKernel(bound->kernel);
    }
    free(launch);
}

/* PoCL's CPU device works on the very memory that it maps. */
static cl_int find_address(OpenCLDevice *device, cl_mem buffer, int64_t *address) {
    const OpenCL *cl = &device->cl;
    void *host = NULL;
    cl_int code = cl->GetMemObjectInfo(buffer, CL_MEM_HOST_PTR, sizeof host, (void *)&host, NULL);
    if (code == CL_SUCCESS && !host) {
        chain_break(device);
        host = cl->EnqueueMapBuffer(device->queue, buffer, CL_TRUE, CL_MAP_READ, 0, 1, 0, NULL,
                                    NULL, &code);
        code = code ? code : cl->EnqueueUnmapMemObject(device->queue, buffer, host, 0, NULL, NULL);
    }
    *address = (intptr_t)host;
    return code;
}

static pf_status bind_chained(OpenCLDevice *device, const OpenCLModule *module,
                              const pf_launch_arguments *arguments, pf_backend_launch **launch,
                              pf_report *report) {
    const size_t count = (size_t)arguments->buffer_count + (size_t)arguments->scalar_count;
    ClLaunch *bound = calloc(1, sizeof *bound + count * sizeof(int64_t));
    if (!bound) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    bound->chained = (ChainedLaunch){module->entry, module->run_groups, arguments->kernel,
                                     arguments->groups, bound->arguments};
    int64_t *argument = bound->arguments;
    for (int i = 0; i < arguments->buffer_count; i++) {
        const cl_int code = find_address(device, (cl_mem)arguments->buffers[i], argument++);
        if (code != CL_SUCCESS) {
            free(bound);
            return opencl_status(code, "clEnqueueMapBuffer", report);
        }
    }
    for (int i = 0; i < arguments->scalar_count; i++) {
        *argument++ = arguments->scalars[i];
    }
    *launch = (pf_backend_launch *)bound;
    return PF_OK;
}

static pf_status bind(pf_backend_device *device, pf_backend_module *module,
                      const pf_launch_arguments *arguments, pf_backend_launch **launch,
                      pf_report *report) {
    const OpenCL *cl = &own(device)->cl;
    const OpenCLModule *from = (OpenCLModule *)module;
    if (!from->kernel_names[arguments->kernel]) {
        return bind_chained(own(device), from, arguments, launch, report);
    }
    ClLaunch *bound = calloc(1, sizeof *bound);
    if (!bound) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    cl_int code = CL_SUCCESS;
    bound->kernel = cl->CreateKernel(from->program, from->kernel_names[arguments->kernel], &code);
    bound->group_size = (size_t)arguments->group_size;
    bound->threads = (size_t)arguments->groups * bound->group_size;
    pf_status status = opencl_status(code, "clCreateKernel", report);
    if (status == PF_OK) {
        status =
            opencl_status(set_arguments(cl, bound->kernel, arguments), "clSetKernelArg", report);
    }
    if (status == PF_OK) {
        *launch = (pf_backend_launch *)bound;
    } else {
        unbind(device, (pf_backend_launch *)bound);
    }
    return status;
}

static pf_status finish(pf_backend_device *device, pf_report *report) {
    return opencl_status(chain_finish(own(device)), "clFinish", report);
}

static pf_status enqueue(const OpenCL *cl, cl_command_queue queue, const ClLaunch *launch,
                         cl_event *event, pf_report *report) {
    return opencl_status(cl->EnqueueNDRangeKernel(queue, launch->kernel, 1, NULL, &launch->threads,
                                                  &launch->group_size, 0, NULL, event),
                         "clEnqueueNDRangeKernel", report);
}

static pf_status event_seconds(const OpenCL *cl, cl_event event, double *seconds,
                               pf_report *report) {
    cl_ulong start = 0, end = 0;
    cl_int code =
        cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    if (code == CL_SUCCESS) {
        code = cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    }
    *seconds = (double)(end - start) * 1e-9;
    return opencl_status(code, "clGetEventProfilingInfo", report);
}

/* Timing has a queue of its own, since it slows every command of a queue that allows it. */
static pf_status launch_timed(OpenCLDevice *device, const ClLaunch *launch, double *seconds,
                              pf_report *report) {
    const OpenCL *cl = &device->cl;
    cl_int code = CL_SUCCESS;
    if (!device->timed_queue) {
        device->timed_queue =
            cl->CreateCommandQueue(device->context, device->id, CL_QUEUE_PROFILING_ENABLE, &code);
    }
    cl_event event = NULL;
    pf_status status = opencl_status(code, "clCreateCommandQueue", report);
    if (status == PF_OK) {
        status = opencl_status(cl->Finish(device->queue), "clFinish", report);
    }
    if (status == PF_OK) {
        status = enqueue(cl, device->timed_queue, launch, &event, report);
    }
    if (status != PF_OK) {
        return status;
    }
    status = opencl_status(cl->Finish(device->timed_queue), "clFinish", report);
    if (status == PF_OK) {
        status = event_seconds(cl, event, seconds, report);
    }
    (void)cl->ReleaseEvent(event);
    return status;
}

static pf_status bind_matmul(pf_backend_device *device, const pf_matmul_arguments *arguments,
                             pf_backend_launch **launch, pf_report *report) {
    (void)device;
    const pf_status status = clblast_accepts(arguments, report);
    if (status != PF_OK) {
        return status;
    }
    ClLaunch *bound = malloc(sizeof *bound);
    if (!bound) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    *bound = (ClLaunch){.product = *arguments};
    *launch = (pf_backend_launch *)bound;
    return PF_OK;
}

/* By the host's clock, since CLBlast gives an event for only the last of its kernels. */
static pf_status multiply_timed(pf_backend_device *device, const ClLaunch *launch, double *seconds,
                                pf_report *report) {
    pf_status status = finish(device, report);
    const double start = seconds_now();
    if (status == PF_OK) {
        status = clblast_multiply(own(device), &launch->product, report);
    }
    if (status == PF_OK) {
        status = finish(device, report);
    }
    *seconds = seconds_now() - start;
    return status;
}

static pf_status launch_kernel(pf_backend_device *device, pf_backend_launch *launch,
                               double *seconds, pf_report *report) {
    const ClLaunch *bound = (ClLaunch *)launch;
    if (bound->chained.run) {
        return opencl_status(chain_launch(own(device), &bound->chained, seconds),
                             "clEnqueueNDRangeKernel", report);
    }
    chain_break(own(device));
    if (!bound->kernel) {
        return seconds ? multiply_timed(device, bound, seconds, report)
                       : clblast_multiply(own(device), &bound->product, report);
    }
    if (seconds) {
        return launch_timed(own(device), (ClLaunch *)launch, seconds, report);
    }
    return enqueue(&own(device)->cl, own(device)->queue, (ClLaunch *)launch, NULL, report);
}

const pf_backend opencl_backend = {
    .size = sizeof(pf_backend),
    .version = PF_BACKEND_VERSION,
    .name = "opencl",
    .count_devices = opencl_count_devices,
    .open = opencl_open,
    .close = opencl_close,
    .compile = opencl_compile,
    .load = opencl_load,
    .unload = opencl_unload,
    .allocate = allocate,
    .view = view,
    .release = release,
    .write = write_buffer,
    .read = read_buffer,
    .bind = bind,
    .unbind = unbind,
    .launch = launch_kernel,
    .finish = finish,
    .wrap = wrap,
    .target_name = opencl_target_name,
    .open_target = opencl_open_target,
    .open_matmul = clblast_open,
    .bind_matmul = bind_matmul,
    .borrow = borrow,
};
