#include "toy_backend.h"

#include <check.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BUFFERS = 3, MOST_PENDING = 64, JUNK = 0xa5 };

struct pf_backend_buffer {
    uint8_t *data;
    size_t bytes;
    bool owns_data;
    pf_backend_buffer *whole;
    int users; /* views and launches */
};

struct pf_backend_launch {
    ToyKernel kernel;
    int64_t count;
    pf_backend_buffer *buffers[MOST_BUFFERS];
};

typedef struct Work {
    const pf_backend_launch *launch; /* NULL for a copy */
    void *to;
    const void *from;
    size_t bytes;
} Work;

struct pf_backend_device {
    Work pending[MOST_PENDING];
    int pending_count;
};

Toy toy;

static bool fails_now(pf_report *report) {
    snprintf(report->text, sizeof report->text, "planted failure");
    return ++toy.calls == toy.fail_at;
}

static void *hold(size_t bytes) {
    toy.held++;
    return calloc(1, bytes);
}

static void let_go(void *object) {
    toy.held--;
    free(object);
}

static pf_status count_devices(int32_t *count, pf_report *report) {
    (void)report;
    *count = 3;
    return PF_OK;
}

static pf_status open_device(int32_t index, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    static const int kinds[] = {PF_DEVICE_SIMULATED, PF_DEVICE_CPU, PF_DEVICE_GPU};
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    *device = hold(sizeof **device);
    snprintf(info->driver, sizeof info->driver, "%s", toy.driver ? toy.driver : "");
    info->kind = kinds[index];
    info->features = toy.host_memory ? PF_HAS_HOST_MEMORY : 0;
    info->compute_units = info->wave_size = info->max_group_size = 1;
    info->buffer_alignment = 128;
    info->max_buffer_bytes = toy.max_buffer_bytes;
    return PF_OK;
}

static void close_device(pf_backend_device *device) {
    let_go(device);
}

static pf_status compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    (void)device;
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    toy.compiles++;
    *binary = strdup(source->kernels[0]->name);
    *bytes = strlen(*binary);
    return PF_OK;
}

static pf_status load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report) {
    (void)device;
    ck_assert_mem_eq(binary, source->kernels[0]->name, bytes);
    if (fails_now(report) || toy.rejected_binaries-- > 0) {
        return PF_SYSTEM;
    }
    *module = hold(1);
    return PF_OK;
}

static void unload(pf_backend_device *device, pf_backend_module *module) {
    (void)device;
    let_go(module);
}

static pf_status wrap(pf_backend_device *device, void *host, size_t bytes,
                      pf_backend_buffer **buffer, pf_report *report) {
    (void)device;
    ck_assert(bytes > 0 && (!toy.max_buffer_bytes || (int64_t)bytes <= toy.max_buffer_bytes));
    ck_assert_uint_eq((uintptr_t)host % 4096, 0);
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    toy.allocations++;
    *buffer = hold(sizeof **buffer);
    **buffer = (pf_backend_buffer){host ? host : memset(malloc(bytes), JUNK, bytes), bytes, !host};
    return PF_OK;
}

static pf_status borrow(pf_backend_device *device, void *address, size_t bytes,
                        pf_backend_buffer **buffer, pf_report *report) {
    (void)device;
    if ((uintptr_t)address % 64) {
        return PF_UNSUPPORTED;
    }
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    toy.borrows++;
    *buffer = hold(sizeof **buffer);
    **buffer = (pf_backend_buffer){address, bytes};
    return PF_OK;
}

static pf_status allocate(pf_backend_device *device, size_t bytes, pf_backend_buffer **buffer,
                          pf_report *report) {
    return wrap(device, NULL, bytes, buffer, report);
}

static pf_status view(pf_backend_device *device, pf_backend_buffer *whole, size_t offset,
                      size_t bytes, pf_backend_buffer **part, pf_report *report) {
    (void)device;
    ck_assert(bytes > 0 && offset % 128 == 0 && offset + bytes <= whole->bytes && !whole->whole);
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    toy.allocations++;
    whole->users++;
    *part = hold(sizeof **part);
    **part = (pf_backend_buffer){whole->data + offset, bytes, false, whole};
    return PF_OK;
}

static void release(pf_backend_device *device, pf_backend_buffer *buffer) {
    ck_assert_int_eq(device->pending_count, 0);
    ck_assert_int_eq(buffer->users, 0);
    if (buffer->whole) {
        buffer->whole->users--;
    }
    if (buffer->owns_data) {
        free(buffer->data);
    }
    let_go(buffer);
}

static pf_status submit(pf_backend_device *device, Work work, pf_report *report) {
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    ck_assert_int_lt(device->pending_count, MOST_PENDING);
    device->pending[device->pending_count++] = work;
    return PF_OK;
}

static pf_status write_buffer(pf_backend_device *device, pf_backend_buffer *to, size_t offset,
                              const void *from, size_t bytes, pf_report *report) {
    ck_assert_uint_le(offset + bytes, to->bytes);
    return submit(device, (Work){NULL, to->data + offset, from, bytes}, report);
}

static pf_status read_buffer(pf_backend_device *device, pf_backend_buffer *from, size_t offset,
                             void *to, size_t bytes, pf_report *report) {
    ck_assert_uint_le(offset + bytes, from->bytes);
    return submit(device, (Work){NULL, to, from->data + offset, bytes}, report);
}

static pf_status bind_launch(pf_backend_device *device, pf_backend_module *module,
                             const pf_launch_arguments *arguments, pf_backend_launch **launch,
                             pf_report *report) {
    (void)device;
    ck_assert(module && arguments->groups > 0);
    if (fails_now(report)) {
        return PF_SYSTEM;
    }
    toy.binds++;
    *launch = hold(sizeof **launch);
    **launch = (pf_backend_launch){(ToyKernel)arguments->kernel, arguments->scalars[0]};
    for (int i = 0; i < arguments->buffer_count; i++) {
        (*launch)->buffers[i] = arguments->buffers[i];
        arguments->buffers[i]->users++;
    }
    return PF_OK;
}

static void unbind(pf_backend_device *device, pf_backend_launch *launch) {
    ck_assert_int_eq(device->pending_count, 0);
    for (int i = 0; i < MOST_BUFFERS && launch->buffers[i]; i++) {
        launch->buffers[i]->users--;
    }
    let_go(launch);
}

static pf_status start(pf_backend_device *device, pf_backend_launch *launch, double *seconds,
                       pf_report *report) {
    if (seconds) {
        *seconds = (double)launch->count;
    }
    return submit(device, (Work){.launch = launch}, report);
}

static int64_t *at(const pf_backend_launch *launch, int buffer, int64_t element) {
    /* Not an assertion: Check writes to a file for each one that passes. */
    if (8 * (element + 1) > (int64_t)launch->buffers[buffer]->bytes) {
        ck_abort_msg("a kernel reaches past the end of its buffer %d", buffer);
    }
    return (int64_t *)launch->buffers[buffer]->data + element;
}

static void execute(const pf_backend_launch *launch) {
    int64_t nonzero = 0;
    for (int64_t i = 0; i < launch->count; i++) {
        int64_t value = *at(launch, 0, i);
        if (launch->kernel == TOY_ADD) {
            *at(launch, 2, i) = value + *at(launch, 1, 0);
        } else if (launch->kernel == TOY_INCREMENT) {
            *at(launch, 0, i) = value + 1;
        } else if (launch->kernel == TOY_KEEP_NONZERO && value) {
            *at(launch, 1, nonzero) = value;
        } else if (launch->kernel == TOY_COUNT_NONZERO && value < 0) {
            memcpy(at(launch, 2, 0), &(int32_t){1}, sizeof(int32_t));
        }
        nonzero += value != 0;
    }
    if (launch->kernel == TOY_COUNT_NONZERO) {
        *at(launch, 1, 0) = nonzero;
    }
}

static pf_status finish(pf_backend_device *device, pf_report *report) {
    for (const Work *work = device->pending; work < device->pending + device->pending_count;
         work++) {
        if (work->launch) {
            execute(work->launch);
        } else {
            memcpy(work->to, work->from, work->bytes);
        }
    }
    device->pending_count = 0;
    return fails_now(report) ? PF_SYSTEM : PF_OK;
}

const pf_backend toy_backend = {.size = sizeof(pf_backend),
                                .version = PF_BACKEND_VERSION,
                                .name = "toy",
                                .count_devices = count_devices,
                                .open = open_device,
                                .close = close_device,
                                .compile = compile,
                                .load = load,
                                .unload = unload,
                                .allocate = allocate,
                                .view = view,
                                .release = release,
                                .write = write_buffer,
                                .read = read_buffer,
                                .bind = bind_launch,
                                .unbind = unbind,
                                .launch = start,
                                .finish = finish,
                                .wrap = wrap,
                                .borrow = borrow};
