#include "runtime/device.h"

#include "runtime/plugins.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const char device_install_advice[] =
    "Install ROCm or your GPU's OpenCL driver; or, to run on the CPU, PoCL (on Debian and Ubuntu: "
    "sudo apt install pocl-opencl-icd)";

static const char *report_text(pf_report *report) {
    report->text[sizeof report->text - 1] = '\0';
    if (!report->text[0]) {
        *report = (pf_report){"the backend gave no reason"};
    }
    return report->text;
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

/* A plugin's dialect may be older, and so shorter. */
static const pf_dialect *whole_dialect(Arena *arena, const pf_dialect *given) {
    pf_dialect *whole = NEW(arena, pf_dialect);
    return memcpy(whole, given, given->size < sizeof *whole ? given->size : sizeof *whole);
}

/* Checks what the backend's `open` gave. On a failure, frees the device and gives NULL. */
static Device *opened(Device *device, pf_status status, pf_report *report) {
    if (status != PF_OK) {
        (void)report_text(report);
        arena_free(device->arena);
        return NULL;
    }
    arena_defer(device->arena, close_device, device);
    pf_device_info *info = &device->info;
    info->name[sizeof info->name - 1] = '\0';
    info->driver[sizeof info->driver - 1] = '\0';
    info->target[sizeof info->target - 1] = '\0';
    info->location[sizeof info->location - 1] = '\0';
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

Device *device_try_open(Arena *parent, const pf_backend *backend, int index, pf_report *report) {
    Device *device = new_device(parent, backend);
    device->name = string_printf(device->arena, "%s:%d", backend->name, index);
    report->text[0] = '\0';
    return opened(device, backend->open(index, &device->handle, &device->info, report), report);
}

Device *device_try_open_target(Arena *parent, const pf_backend *backend, const char *target,
                               pf_status *status, pf_report *report) {
    Device *device = new_device(parent, backend);
    device->name = string_printf(device->arena, "%s:%s", backend->name, target);
    device->only_compiles = true;
    report->text[0] = '\0';
    *status = backend->open_target(target, &device->handle, &device->info, report);
    return opened(device, *status, report);
}

DeviceCount devices_count(Arena *arena, const pf_backend *backend) {
    pf_report report = {""};
    int32_t count = 0;
    const bool failed = backend->count_devices(&count, &report) != PF_OK;
    const bool has_none = failed || count <= 0;
    return (DeviceCount){has_none ? 0 : count,
                         has_none || report.text[0] ? string_copy(arena, report_text(&report))
                                                    : NULL,
                         failed || (!has_none && report.text[0])};
}

static bool is_integrated(const pf_device_info *info) {
    return info->features & PF_IS_INTEGRATED;
}

bool device_is_stronger(const pf_device_info *one, const pf_device_info *other) {
    if (is_integrated(one) != is_integrated(other)) {
        return is_integrated(other);
    }
    if (one->peak_gflops != other->peak_gflops) {
        return one->peak_gflops > other->peak_gflops;
    }
    return one->compute_units > other->compute_units;
}

typedef struct DeviceSearch {
    Arena *arena;
    int32_t kind;
    Device *best;
    Text absences; /* why each backend or device could not be used */
    Text faults;   /* the same, only for drivers that are installed */
} DeviceSearch;

static DeviceSearch new_search(Arena *arena, pf_device_kind kind) {
    return (DeviceSearch){arena, (int32_t)kind, NULL, {.arena = arena}, {.arena = arena}};
}

static void note_obstacle(DeviceSearch *search, const char *name, const char *reason,
                          bool is_fault) {
    const size_t start = search->absences.length;
    for (const char *line = reason; *line;) {
        const int length = (int)strcspn(line, "\n");
        text_printf(&search->absences, "\n  %s: %.*s", name, length, line);
        line += length + (line[length] == '\n');
    }
    text_printf(&search->faults, "%s", is_fault ? text_string(&search->absences) + start : "");
}

/* Backends' figures of speed cannot be compared, so a later one wins only with a discrete GPU. */
static bool improves_on(const Device *device, const Device *best) {
    if (!best || string_equal(device->backend.name, best->backend.name)) {
        return !best || device_is_stronger(&device->info, &best->info);
    }
    return is_integrated(&best->info) && !is_integrated(&device->info);
}

static void search_backend(DeviceSearch *search, const pf_backend *backend) {
    const DeviceCount found = devices_count(search->arena, backend);
    if (found.remarks) {
        note_obstacle(search, backend->name, found.remarks, found.driver_is_at_fault);
    }
    pf_report report;
    for (int index = 0; index < found.count; index++) {
        Device *device = device_try_open(search->arena, backend, index, &report);
        if (!device) {
            note_obstacle(search, string_printf(search->arena, "%s:%d", backend->name, index),
                          report.text, true);
        } else if (device->info.kind != search->kind || !improves_on(device, search->best)) {
            arena_free(device->arena);
        } else {
            arena_free(search->best ? search->best->arena : NULL);
            search->best = device;
        }
        if (search->best && search->kind != PF_DEVICE_GPU) {
            return;
        }
    }
}

/* The first CPU, or the strongest GPU of the first backend that has a discrete one. */
static void search_backends(DeviceSearch *search, const pf_backend *const *backends) {
    for (; *backends && (!search->best || is_integrated(&search->best->info)); backends++) {
        if (search->kind == PF_DEVICE_GPU || !backend_entries(*backends).has_only_gpus) {
            search_backend(search, *backends);
        }
    }
}

static Device *open_cpu(Arena *arena, const pf_backend *const *backends) {
    DeviceSearch cpus = new_search(arena, PF_DEVICE_CPU);
    search_backends(&cpus, backends);
    if (!cpus.best) {
        fail(PF_SYSTEM, "there is no CPU device to run on. %s.%s", device_install_advice,
             text_string(&cpus.absences));
    }
    return cpus.best;
}

static Device *open_default(Arena *arena, const pf_backend *const *backends,
                            const Listener *listener) {
    DeviceSearch gpus = new_search(arena, PF_DEVICE_GPU), cpus = new_search(arena, PF_DEVICE_CPU);
    search_backends(&gpus, backends);
    if (gpus.best) {
        return gpus.best;
    }
    search_backends(&cpus, backends);
    if (!cpus.best) {
        fail(PF_SYSTEM, "there is no device to run on. %s.%s", device_install_advice,
             text_string(&gpus.absences));
    }
    tell(listener, arena, PF_MESSAGE_NOTICE,
         "found no GPU, so using the CPU (%s, %s); `portfire devices` says why%s", cpus.best->name,
         cpus.best->info.name, text_string(&gpus.faults));
    return cpus.best;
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
    const DeviceCount found = devices_count(arena, backend);
    const int count = found.count;
    if (count == 0) {
        fail(PF_SYSTEM, "there is no %s device: %s", backend->name, found.remarks);
    }
    if (index >= count) {
        fail(PF_SYSTEM, "there is no device %s:%ld; the last is %s:%d, as `portfire devices` shows",
             backend->name, index, backend->name, count - 1);
    }
    Device *device = device_try_open(arena, backend, (int)index, &report);
    if (!device) {
        fail(PF_SYSTEM, "cannot open %s:%ld: %s", backend->name, index, report_text(&report));
    }
    return device;
}

/* A backend's first device; or if that is a GPU, its strongest. */
static Device *open_unnumbered(Arena *arena, const pf_backend *backend) {
    Device *first = open_index(arena, backend, 0);
    if (first->info.kind != PF_DEVICE_GPU || devices_count(arena, backend).count == 1) {
        return first;
    }
    DeviceSearch gpus = new_search(arena, PF_DEVICE_GPU);
    gpus.best = first;
    search_backend(&gpus, backend);
    return gpus.best;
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
    Device *device =
        device_try_open_target(arena, backend, name + strlen(prefix), &status, &report);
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
        return open_cpu(arena, backends);
    }
    for (const pf_backend *const *backend = backends; *backend; backend++) {
        long index = index_in_name(name, *backend);
        if (index >= 0 && !strchr(name, ':')) {
            return open_unnumbered(arena, *backend);
        }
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

void devices_visit(Arena *arena, const pf_backend *backend,
                   void (*visit)(void *data, Device *device), void *data) {
    pf_report report;
    for (int index = 0, count = devices_count(arena, backend).count; index < count; index++) {
        Device *device = device_try_open(arena, backend, index, &report);
        if (device) {
            visit(data, device);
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

typedef struct Peer {
    int index;
    pf_device_info info;
} Peer;

Device *device_in_turn(Arena *arena, Device *first, const char *name, int turn) {
    if (!turn || (name && strchr(name, ':'))) {
        return first;
    }
    const pf_backend backend = first->backend;
    const int32_t kind = first->info.kind;
    const bool integrated = is_integrated(&first->info);
    const long first_index = index_in_name(first->name, &backend);
    arena_free(first->arena);
    pf_report report;
    VEC(Peer) peers = {0}; /* if they are GPUs, the strongest first */
    for (int index = 0, count = devices_count(arena, &backend).count; index < count; index++) {
        Device *device = device_try_open(arena, &backend, index, &report);
        if (device && device->info.kind == kind && is_integrated(&device->info) == integrated) {
            const Peer peer = {index, device->info};
            PUSH(arena, peers, peer);
            for (Peer *at = &peers.items[peers.count - 1];
                 kind == PF_DEVICE_GPU && at > peers.items &&
                 device_is_stronger(&peer.info, &at[-1].info);
                 at--) {
                at[0] = at[-1];
                at[-1] = peer;
            }
        }
        arena_free(device ? device->arena : NULL);
    }
    for (int i = 0; i < peers.count; i++) {
        if (peers.items[i].index == first_index) {
            return open_index(arena, &backend, peers.items[(i + turn) % peers.count].index);
        }
    }
    return open_index(arena, &backend, first_index);
}
