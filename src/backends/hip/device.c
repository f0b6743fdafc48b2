/* Opens and describes devices: AMD's first, then NVIDIA's; and targets that are not present. */
#include "backends/hip/hip.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

typedef struct OpeningHip {
    int32_t index;
    const char *target;
    pf_device_info *info;
    HipDevice *device;
    Arena *arena;
} OpeningHip;

/* hipDeviceAttribute_t and CUdevice_attribute */
static const struct {
    int wave_size, compute_units, local_bytes, group_size, integrated, kilohertz;
} attributes[VENDOR_COUNT] = {{87, 63, 74, 56, 16, 5}, {10, 16, 97, 1, 18, 13}};
enum { CUDA_CAPABILITY_MAJOR = 75, CUDA_CAPABILITY_MINOR = 76 };

static void check(Calls *calls) {
    if (calls->status != PF_OK) {
        fail(calls->status, "%s", calls->report->text);
    }
}

static HipDevice *new_device(OpeningHip *opening) {
    opening->arena = arena_new(NULL);
    opening->device = NEW(opening->arena, HipDevice);
    opening->device->arena = opening->arena;
    return opening->device;
}

static void describe_target(const HipDevice *device, pf_device_info *info) {
    const Target *target = &device->target;
    const bool amd = target->vendor == VENDOR_AMD;
    /* Shuffles across a wave of 64 need ds_bpermute, which came with gfx8. */
    const bool shuffles = !amd || target_generation(target->name) >= 8;
    (void)snprintf(info->target, sizeof info->target, "%s", target->name);
    info->kind = PF_DEVICE_GPU;
    info->features = PF_HAS_CONCURRENT_COMPILE | PF_HAS_FLOAT64 | (shuffles ? PF_HAS_SHUFFLE : 0);
    info->compute_units = target->compute_units;
    info->vector_bytes = 16;
    info->wave_size = target->wave_size;
    info->max_group_size = 1024;
    info->buffer_alignment = 256;
    info->local_memory_bytes = (int64_t)target->local_kib * 1024;
    info->cache_domains = target_cache_domains(target);
    info->register_bytes = target_register_bytes(target);
    hip_describe_instructions(device->arena, target, info);
    info->source_suffix = "hip";
    info->binary_suffix = amd ? "co" : "cubin";
}

static int attribute(Calls *calls, int id, int number) {
    int value = 0;
    CALL(calls, DeviceGetAttribute, &value, number, id);
    check(calls);
    return value;
}

static const char *architecture(Calls *calls, int id) {
    enum { PROPERTIES_ROOM = 8192, NAME_ROOM = 256 };
    const HipDevice *device = calls->device;
    if (device->platform.vendor == VENDOR_NVIDIA) {
        return string_printf(device->arena, "sm_%d%d", attribute(calls, id, CUDA_CAPABILITY_MAJOR),
                             attribute(calls, id, CUDA_CAPABILITY_MINOR));
    }
    char *properties = arena_alloc(device->arena, PROPERTIES_ROOM, 1);
    CALL(calls, GetDeviceProperties, properties, device->ordinal);
    char *name = properties + device->platform.architecture_offset;
    name[NAME_ROOM - 1] = '\0';
    return name;
}

/* Older releases of ROCm call a GPU integrated only if its memory is fully coherent. */
static bool is_apu(const char *name) {
    static const char *const apus[] = {"gfx902",  "gfx909",  "gfx90c",  "gfx1013", "gfx1033",
                                       "gfx1035", "gfx1036", "gfx1103", "gfx115"};
    bool found = false;
    for (int i = 0; i < COUNT_OF(apus); i++) {
        found |= string_starts_with(name, apus[i]);
    }
    return found;
}

static void describe_device(Arena *scratch, Calls *calls, int id, pf_device_info *info) {
    HipDevice *device = calls->device;
    const Platform *platform = &device->platform;
    const Vendor vendor = platform->vendor;
    const char *target = architecture(calls, id);
    check(calls);
    if (!target_parse(device->arena, target, &device->target)) {
        fail(PF_SYSTEM, "this release of ROCm does not name the GPU's architecture where Portfire "
                        "expects it; please report this");
    }
    device->target.wave_size = attribute(calls, id, attributes[vendor].wave_size);
    device->target.compute_units = attribute(calls, id, attributes[vendor].compute_units);
    device->target.local_kib = attribute(calls, id, attributes[vendor].local_bytes) / 1024;
    describe_target(device, info);
    info->max_group_size = attribute(calls, id, attributes[vendor].group_size);
    if (attribute(calls, id, attributes[vendor].integrated) || is_apu(device->target.name)) {
        info->features |= PF_IS_INTEGRATED;
    }
    /* What HIP counts as a compute unit has 64 lanes where waves are 64 wide, and else about 128.
     */
    const int64_t lanes = (int64_t)info->compute_units * (info->wave_size == 64 ? 64 : 128);
    info->peak_gflops = 2 * lanes * attribute(calls, id, attributes[vendor].kilohertz) / 1000000;
    size_t bytes = 0;
    CALL(calls, DeviceGetPCIBusId, info->location, sizeof info->location - 1, id);
    CALL(calls, DeviceTotalMem, &bytes, id);
    CALL(calls, DeviceGetName, info->name, sizeof info->name - 1, id);
    check(calls);
    info->memory_bytes = info->max_buffer_bytes = (int64_t)bytes;
    if (string_starts_with(info->name, "Simulated")) {
        info->kind = PF_DEVICE_SIMULATED;
    }
    (void)snprintf(info->driver, sizeof info->driver, "%s %d.%d%s",
                   vendor == VENDOR_AMD ? "HIP" : "CUDA", platform->major, platform->minor,
                   toolchain_identity(scratch, device));
}

typedef struct HipCount {
    int32_t count;
    bool driver_failed;
} HipCount;

static void note_unlisted_targets(Text *notes, const Platform *platform, int count) {
    for (int ordinal = 0; ordinal < count && platform->vendor == VENDOR_AMD; ordinal++) {
        HipDevice device = {.arena = notes->arena, .platform = *platform, .ordinal = ordinal};
        Calls calls = {&device, &(pf_report){""}};
        const char *id = architecture(&calls, ordinal);
        if (calls.status == PF_OK && target_parse(notes->arena, id, &device.target) &&
            !target_named(device.target.name)) {
            text_printf(notes,
                        "hip:%d is a %s, which Portfire does not know: it gets no matrix "
                        "instructions, and needs a ROCm or Clang that knows it\n",
                        ordinal, device.target.name);
        }
    }
}

/* Its failure carries the notes. */
static void count_devices(Arena *scratch, void *data) {
    HipCount *found = data;
    Text notes = {.arena = scratch};
    for (Vendor vendor = 0; vendor < VENDOR_COUNT; vendor++) {
        Platform platform;
        const char *absence = NULL;
        const int count = platform_open(scratch, vendor, &platform, &absence);
        found->count += count;
        note_unlisted_targets(&notes, &platform, count);
        if (absence) {
            text_printf(&notes, "%s\n", absence);
        }
    }
    found->driver_failed = !found->count && notes.length;
    if (!found->count && !notes.length) {
        text_printf(&notes, "ROCm is not installed (no libamdhip64.so loads); if it is elsewhere, "
                            "set ROCM_PATH\n");
    }
    if (notes.length) {
        fail(PF_SYSTEM, "%.*s", (int)notes.length - 1, notes.data);
    }
}

pf_status hip_count_devices(int32_t *count, pf_report *report) {
    HipCount found = {0};
    (void)report_guarded(report, count_devices, &found);
    *count = found.count;
    return found.driver_failed ? PF_SYSTEM : PF_OK;
}

static void find_device(Arena *scratch, HipDevice *device, int index) {
    const char *absence = "`portfire devices` lists those there are";
    device->ordinal = index;
    for (Vendor vendor = 0; vendor < VENDOR_COUNT && index >= 0; vendor++) {
        const int count = platform_open(scratch, vendor, &device->platform, &absence);
        if (device->ordinal < count) {
            return;
        }
        device->ordinal -= count;
    }
    fail(PF_USAGE, "there is no HIP device %d; %s", index, absence);
}

static void open_device(Arena *scratch, void *data) {
    OpeningHip *opening = data;
    HipDevice *device = new_device(opening);
    find_device(scratch, device, opening->index);
    pf_report report;
    Calls calls = {device, &report};
    CALL(&calls, DeviceGet, &device->id, device->ordinal);
    check(&calls);
    describe_device(scratch, &calls, device->id, opening->info);
}

static _Noreturn void fail_unknown_target(Arena *arena, const char *id, const char *reason) {
    Text known = {.arena = arena};
    for (int i = 0; target_at(i); i++) {
        text_printf(&known, "%s, ", target_at(i)->name);
    }
    fail(PF_USAGE,
         "there is no target '%s'; the targets are %sand any other that an installed compiler "
         "knows, with features as in gfx90a:sramecc+:xnack-%s",
         id, text_string(&known), reason);
}

static void build_probe(Arena *scratch, void *data) {
    const OpeningHip *opening = data;
    (void)snprintf(opening->info->driver, sizeof opening->info->driver, "%s",
                   toolchain_compile(scratch, opening->device,
                                     hip_probe_source(scratch, &opening->device->target))
                       .compiler);
}

static void open_target(Arena *scratch, void *data) {
    OpeningHip *opening = data;
    HipDevice *device = new_device(opening);
    if (!target_parse(device->arena, opening->target, &device->target)) {
        fail_unknown_target(scratch, opening->target, "");
    }
    device->platform.vendor = device->target.vendor;
    pf_device_info *info = opening->info;
    describe_target(device, info);
    (void)snprintf(info->target, sizeof info->target, "%s", opening->target);
    (void)snprintf(info->name, sizeof info->name, "%s", opening->target);
    pf_report report;
    const pf_status status = report_guarded(&report, build_probe, opening);
    if (status != PF_OK && !target_named(opening->target)) {
        fail_unknown_target(scratch, opening->target, string_printf(scratch, ": %s", report.text));
    }
    if (status != PF_OK) {
        fail(status, "%s", report.text);
    }
}

static pf_status open_with(void (*body)(Arena *scratch, void *data), OpeningHip opening,
                           pf_backend_device **device, pf_report *report) {
    const pf_status status = report_guarded(report, body, &opening);
    if (status == PF_OK) {
        *device = (pf_backend_device *)opening.device;
    } else if (opening.device) {
        hip_close((pf_backend_device *)opening.device);
    } else {
        arena_free(opening.arena);
    }
    return status;
}

pf_status hip_open(int32_t index, pf_backend_device **device, pf_device_info *info,
                   pf_report *report) {
    return open_with(open_device, (OpeningHip){.index = index, .info = info}, device, report);
}

pf_status hip_open_target(const char *target, pf_backend_device **device, pf_device_info *info,
                          pf_report *report) {
    return open_with(open_target, (OpeningHip){.target = target, .info = info}, device, report);
}

int32_t hip_runs_target(pf_backend_device *device, const char *target) {
    const HipDevice *own = (HipDevice *)device;
    return target_runs(&own->target, target) &&
           (!target_is_generic(target) ||
            newest_code_object(&own->platform) >= GENERIC_CODE_OBJECT);
}

void hip_close(pf_backend_device *device) {
    HipDevice *own = (HipDevice *)device;
    if (own->stream) {
        Calls calls = calls_begin(device, NULL);
        CALL_ANYWAY(&calls, StreamSynchronize, own->stream);
        if (own->end) {
            CALL_ANYWAY(&calls, EventDestroy, own->end);
        }
        if (own->start) {
            CALL_ANYWAY(&calls, EventDestroy, own->start);
        }
        CALL_ANYWAY(&calls, StreamDestroy, own->stream);
        calls_end(&calls);
    }
    if (own->context) {
        (void)own->platform.DevicePrimaryCtxRelease(own->id);
    }
    arena_free(own->arena);
}
