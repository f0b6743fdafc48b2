#include "runtime/device.h"

#include "kernel/matrix_forms.h"
#include "runtime/plugins.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char install_advice[] =
    "Install ROCm or your GPU's OpenCL driver; or, to run on the CPU, PoCL (on Debian and Ubuntu: "
    "sudo apt install pocl-opencl-icd)";

static const char *report_text(pf_report *report) {
    report->text[sizeof report->text - 1] = '\0';
    return report->text[0] ? report->text : "the backend gave no reason";
}

void device_check(Device *device, pf_status status) {
    if (status == PF_OK) {
        return;
    }
    pf_report report = device->report;
    device->report.text[0] = '\0';
    bool known = status > PF_MISMATCH && status <= PF_SYSTEM;
    fail(known ? status : PF_SYSTEM, "%s: %s", device->name, report_text(&report));
}

void device_finish(Device *device) {
    const pf_status status = device->backend.finish(device->handle, &device->report);
    device->failed_waits += status != PF_OK;
    device_check(device, status);
}

void device_drain(Device *device) {
    pf_report ignored;
    device->failed_waits += device->backend.finish(device->handle, &ignored) != PF_OK;
}

static void close_device(void *resource) {
    Device *device = resource;
    device->backend.close(device->handle);
}

static Device *new_device(Arena *parent, const pf_backend *backend) {
    Arena *arena = arena_new(parent);
    Device *device = NEW(arena, Device);
    device->arena = arena;
    device->backend = backend_entries(backend);
    device->info.size = sizeof device->info;
    return device;
}

/* A plugin's may be older, and so shorter. */
static const pf_dialect *whole_dialect(Arena *arena, const pf_dialect *given) {
    pf_dialect *whole = NEW(arena, pf_dialect);
    return memcpy(whole, given, given->size < sizeof *whole ? given->size : sizeof *whole);
}

/* Takes the status of opening it, and gives NULL if that is a failure. */
static Device *opened(Device *device, pf_status status, pf_report *report) {
    if (status != PF_OK) {
        arena_free(device->arena);
        return NULL;
    }
    arena_defer(device->arena, close_device, device);
    pf_device_info *info = &device->info;
    info->name[sizeof info->name - 1] = '\0';
    info->driver[sizeof info->driver - 1] = '\0';
    info->target[sizeof info->target - 1] = '\0';
    if (info->compute_units < 1 || info->wave_size < 1 || info->max_group_size < 1 ||
        (info->dialect && !info->dialect->size)) {
        *report = (pf_report){"the backend must set compute_units, wave_size and max_group_size of "
                              "its pf_device_info to at least 1, and the size of its pf_dialect"};
        arena_free(device->arena);
        return NULL;
    }
    info->dialect = info->dialect ? whole_dialect(device->arena, info->dialect) : NULL;
    return device;
}

/* NULL if the device does not open, and then the report says why. */
static Device *try_open(Arena *parent, const pf_backend *backend, int index, pf_report *report) {
    Device *device = new_device(parent, backend);
    device->name = string_printf(device->arena, "%s:%d", backend->name, index);
    report->text[0] = '\0';
    return opened(device, backend->open(index, &device->handle, &device->info, report), report);
}

static Device *try_open_target(Arena *parent, const pf_backend *backend, const char *target,
                               pf_status *status, pf_report *report) {
    Device *device = new_device(parent, backend);
    device->name = string_printf(device->arena, "%s:%s", backend->name, target);
    device->only_compiles = true;
    report->text[0] = '\0';
    *status = backend->open_target(target, &device->handle, &device->info, report);
    return opened(device, *status, report);
}

static int count_devices(const pf_backend *backend, pf_report *report) {
    int32_t count = 0;
    report->text[0] = '\0';
    return backend->count_devices(&count, report) == PF_OK ? count : 0;
}

/* Adds to `absences` what stood in the way. */
static Device *open_first(Arena *arena, const pf_backend *const *backends, pf_device_kind kind,
                          Text *absences) {
    pf_report report;
    for (; *backends; backends++) {
        const char *name = (*backends)->name;
        int count = count_devices(*backends, &report);
        if (count == 0) {
            text_printf(absences, "\n  %s: %s", name, report_text(&report));
        }
        for (int index = 0; index < count; index++) {
            Device *device = try_open(arena, *backends, index, &report);
            if (!device) {
                text_printf(absences, "\n  %s:%d: %s", name, index, report_text(&report));
            } else if (device->info.kind == (int32_t)kind) {
                return device;
            } else {
                arena_free(device->arena);
            }
        }
    }
    return NULL;
}

static Device *open_cpu(Arena *arena, const pf_backend *const *backends, const char *wanted) {
    Text absences = {.arena = arena};
    Device *device = open_first(arena, backends, PF_DEVICE_CPU, &absences);
    if (!device) {
        fail(PF_SYSTEM, "there is no %s to run on. %s.%s", wanted, install_advice,
             text_string(&absences));
    }
    return device;
}

static Device *open_default(Arena *arena, const pf_backend *const *backends,
                            const Listener *listener) {
    Text absences = {.arena = arena};
    Device *device = open_first(arena, backends, PF_DEVICE_GPU, &absences);
    if (device) {
        return device;
    }
    device = open_cpu(arena, backends, "device");
    tell(listener, arena, PF_MESSAGE_NOTICE, "found no GPU, so using the CPU (%s, %s)",
         device->name, device->info.name);
    return device;
}

static _Noreturn void fail_unknown_device(Arena *arena, const pf_backend *const *backends,
                                          const char *name) {
    Text forms = {.arena = arena};
    for (; *backends; backends++) {
        const pf_backend entries = backend_entries(*backends);
        for (int i = 0; entries.target_name && entries.target_name(i); i++) {
            if (string_equal(entries.target_name(i), name)) {
                fail(PF_USAGE, "'%s' lacks its backend; write %s:%s", name, entries.name, name);
            }
        }
        text_printf(&forms, "%s:N, ", (*backends)->name);
    }
    fail(PF_USAGE, "'%s' does not name a device; write %sor cpu, as `portfire devices` lists them",
         name, text_string(&forms));
}

/* The N of "BACKEND:N", or -1 if the name is not of that form. */
static long index_in_name(const char *name, const pf_backend *backend) {
    if (!string_starts_with(name, backend->name)) {
        return -1;
    }
    const char *rest = name + strlen(backend->name);
    if (!*rest) {
        return 0;
    }
    if (rest[0] != ':' || !isdigit((unsigned char)rest[1])) {
        return -1;
    }
    char *end = NULL;
    long index = strtol(rest + 1, &end, 10);
    return *end ? -1 : index;
}

static Device *open_index(Arena *arena, const pf_backend *backend, long index) {
    pf_report report;
    int count = count_devices(backend, &report);
    if (count == 0) {
        fail(PF_SYSTEM, "there is no %s device: %s", backend->name, report_text(&report));
    }
    if (index >= count) {
        fail(PF_SYSTEM, "there is no device %s:%ld; the last is %s:%d, as `portfire devices` shows",
             backend->name, index, backend->name, count - 1);
    }
    Device *device = try_open(arena, backend, (int)index, &report);
    if (!device) {
        fail(PF_SYSTEM, "cannot open %s:%ld: %s", backend->name, index, report_text(&report));
    }
    return device;
}

/* NULL unless the name is of the form "BACKEND:TARGET". */
static Device *open_target(Arena *arena, const pf_backend *backend, const char *name) {
    const char *prefix = string_printf(arena, "%s:", backend->name);
    if (!backend_entries(backend).open_target || !string_starts_with(name, prefix) ||
        !isalpha((unsigned char)name[strlen(prefix)])) {
        return NULL;
    }
    pf_report report;
    pf_status status = PF_OK;
    Device *device = try_open_target(arena, backend, name + strlen(prefix), &status, &report);
    if (!device) {
        fail(status == PF_USAGE ? PF_USAGE : PF_SYSTEM, "%s: %s", backend->name,
             report_text(&report));
    }
    return device;
}

Device *device_open(Arena *arena, const pf_backend *const *backends, const char *name,
                    const Listener *listener) {
    if (!name) {
        return open_default(arena, backends, listener);
    }
    if (string_equal(name, "cpu")) {
        return open_cpu(arena, backends, "CPU device");
    }
    for (const pf_backend *const *backend = backends; *backend; backend++) {
        long index = index_in_name(name, *backend);
        if (index >= 0) {
            return open_index(arena, *backend, index);
        }
        Device *target = open_target(arena, *backend, name);
        if (target) {
            return target;
        }
    }
    fail_unknown_device(arena, backends, name);
}

void devices_visit(Arena *arena, const pf_backend *const *backends,
                   bool (*visit)(void *data, Device *device), void *data) {
    pf_report report;
    for (; *backends; backends++) {
        int count = count_devices(*backends, &report);
        for (int index = 0; index < count; index++) {
            Device *device = try_open(arena, *backends, index, &report);
            if (device && !visit(data, device)) {
                return;
            }
        }
    }
}

void device_check_it_runs(const Device *device) {
    if (device->only_compiles) {
        fail(PF_USAGE,
             "%s is a target to compile for, and cannot run a model; name a device that `portfire "
             "devices` lists",
             device->name);
    }
}

Device *device_in_turn(Arena *arena, Device *first, const char *name, int turn) {
    if (!turn || (name && strchr(name, ':'))) {
        return first;
    }
    const pf_backend backend = first->backend;
    const int32_t kind = first->info.kind;
    arena_free(first->arena);
    pf_report report;
    VEC(int) alike = {0};
    for (int index = 0, count = count_devices(&backend, &report); index < count; index++) {
        Device *device = try_open(arena, &backend, index, &report);
        if (!device) {
            continue;
        }
        if (device->info.kind == kind) {
            if (alike.count == turn) {
                return device;
            }
            PUSH(arena, alike, index);
        }
        arena_free(device->arena);
    }
    return open_index(arena, &backend, alike.count ? alike.items[turn % alike.count] : 0);
}

static void print_device(Text *text, const Device *device) {
    static const char *const kinds[] = {"CPU", "GPU", "simulated"};
    const pf_device_info *info = &device->info;
    bool known = info->kind >= 0 && info->kind < COUNT_OF(kinds);
    text_printf(text, "%-10s %s: %s", device->name, known ? kinds[info->kind] : "other",
                info->name);
    if (info->target[0]) {
        text_printf(text, " (%s)", info->target);
    }
    text_printf(text, "; %d compute units, %.1f GiB", info->compute_units,
                (double)info->memory_bytes / (1 << 30));
    if (info->kind == PF_DEVICE_CPU) {
        text_printf(text, ", %d-bit vectors", 8 * info->vector_bytes);
    } else {
        text_printf(text, ", waves of %d", info->wave_size);
    }
    text_printf(text, "%s; %s\n", has_matrix_instructions(info) ? ", matrix cores" : "",
                info->driver);
}

void devices_print(Text *text, const pf_backend *const *backends) {
    Text absences = {.arena = text->arena};
    pf_report report;
    bool any = false;
    for (; *backends; backends++) {
        const char *name = (*backends)->name;
        int count = count_devices(*backends, &report);
        if (count == 0) {
            text_printf(&absences, "%-10s none: %s\n", name, report_text(&report));
        }
        for (int index = 0; index < count; index++) {
            Device *device = try_open(text->arena, *backends, index, &report);
            if (!device) {
                text_printf(&absences, "%s:%d cannot be used: %s\n", name, index,
                            report_text(&report));
                continue;
            }
            print_device(text, device);
            arena_free(device->arena);
            any = true;
        }
    }
    if (!any) {
        fail(PF_SYSTEM, "there is no device to run on. %s.\n%.*s", install_advice,
             absences.length ? (int)absences.length - 1 : 0, text_string(&absences));
    }
    text_printf(text, "%s", text_string(&absences));
}

static void print_target(Text *text, const Device *device) {
    const pf_device_info *info = &device->info;
    text_printf(text, "%-12s waves of %d, %3d KiB of local memory, %-16s %s\n", device->name,
                info->wave_size, (int)(info->local_memory_bytes / 1024),
                has_matrix_instructions(info) ? "matrix cores;" : "no matrix cores;", info->driver);
}

void targets_print(Text *text, const pf_backend *const *backends) {
    Text missing = {.arena = text->arena};
    const char *first_reason = NULL;
    for (; *backends; backends++) {
        const pf_backend entries = backend_entries(*backends);
        for (int i = 0; entries.open_target && entries.target_name && entries.target_name(i); i++) {
            pf_report report;
            pf_status status = PF_OK;
            Device *device =
                try_open_target(text->arena, *backends, entries.target_name(i), &status, &report);
            if (device) {
                print_target(text, device);
                arena_free(device->arena);
                continue;
            }
            text_printf(&missing, " %s:%s", entries.name, entries.target_name(i));
            first_reason =
                first_reason ? first_reason : string_copy(text->arena, report_text(&report));
        }
    }
    if (first_reason && text->length == 0) {
        fail(PF_SYSTEM, "%s", first_reason);
    }
    if (first_reason) {
        text_printf(text, "No installed compiler builds for%s\n", text_string(&missing));
    }
}
