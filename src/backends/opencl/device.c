/* Finds the devices of all platforms, describes them, and opens them. */
#include "backends/opencl/chain.h"
#include "backends/opencl/clblast.h"
#include "base/setting.h"
#include "base/text.h"

#include <CL/cl_ext.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct DeviceList {
    VEC(cl_device_id) usable;
    Text notes; /* a line for each driver or device that is left out */
} DeviceList;

static const char *device_text(Arena *arena, const OpenCL *cl, cl_device_id id,
                               cl_device_info what) {
    size_t bytes = 0;
    opencl_check(cl->GetDeviceInfo(id, what, 0, NULL, &bytes), "clGetDeviceInfo");
    char *text = NEW_ARRAY(arena, char, bytes + 1);
    opencl_check(cl->GetDeviceInfo(id, what, bytes, text, NULL), "clGetDeviceInfo");
    return text;
}

/* Any integer property: hosts are little-endian, so a narrower one fills the low bytes. */
static uint64_t device_number(const OpenCL *cl, cl_device_id id, cl_device_info what) {
    uint64_t number = 0;
    opencl_check(cl->GetDeviceInfo(id, what, sizeof number, &number, NULL), "clGetDeviceInfo");
    return number;
}

/* An extension's property, or 0: a driver that does not answer is no reason to lose the device. */
static uint64_t optional_number(const OpenCLDevice *device, cl_device_info what) {
    uint64_t number = 0;
    const cl_int code = device->cl.GetDeviceInfo(device->id, what, sizeof number, &number, NULL);
    return code == CL_SUCCESS ? number : 0;
}

bool opencl_has_extension(const char *extensions, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = strstr(extensions, name); at; at = strstr(at + 1, name)) {
        if ((at == extensions || at[-1] == ' ') && (!at[length] || at[length] == ' ')) {
            return true;
        }
    }
    return false;
}

/* What Portfire needs and the device lacks, or NULL. */
static const char *find_lack(Arena *arena, const OpenCL *cl, cl_device_id id) {
    const char *version = device_text(arena, cl, id, CL_DEVICE_VERSION);
    if (string_starts_with(version, "OpenCL 1.0") || string_starts_with(version, "OpenCL 1.1")) {
        return strstr(version, "Mesa") ? "OpenCL 1.2, which Mesa's other driver, Rusticl, has"
                                       : "OpenCL 1.2";
    }
    if (!string_equal(device_text(arena, cl, id, CL_DEVICE_PROFILE), "FULL_PROFILE") &&
        !strstr(device_text(arena, cl, id, CL_DEVICE_EXTENSIONS), "cles_khr_int64")) {
        return "64-bit integers";
    }
    return !device_number(cl, id, CL_DEVICE_AVAILABLE)            ? "availability"
           : !device_number(cl, id, CL_DEVICE_COMPILER_AVAILABLE) ? "a compiler"
           : !device_number(cl, id, CL_DEVICE_ENDIAN_LITTLE)      ? "little-endian memory"
                                                                  : NULL;
}

static void note_empty_platform(Text *notes, const OpenCL *cl, cl_platform_id platform) {
    char name[256] = "";
    (void)cl->GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name - 1, name, NULL);
    const char *enabled = setting("RUSTICL_ENABLE");
    text_printf(notes, "the driver '%s' offers no device", name);
    if (strcasestr(name, "rusticl") && enabled) {
        text_printf(notes,
                    " with RUSTICL_ENABLE=%s; check that you may use /dev/dri/renderD*, "
                    "as the group render may",
                    enabled);
    } else if (strcasestr(name, "rusticl")) {
        text_printf(notes, "; set RUSTICL_ENABLE=radeonsi for an AMD GPU, or iris for Intel's");
    }
    text_printf(notes, "\n");
}

/* A driver starts up in the first call that counts platforms or devices. PoCL 3.1 lets a second
 * thread through meanwhile, to devices that are half made, so these calls take turns. */
static pthread_mutex_t start_up = PTHREAD_MUTEX_INITIALIZER;

/* A driver starts once, so a forked child would wait for ever for the parent's threads. */
static void refuse_forked_child(void) {
    static _Atomic pid_t started_by;
    pid_t first = 0;
    if (!atomic_compare_exchange_strong(&started_by, &first, getpid()) && first != getpid()) {
        fail(PF_SYSTEM, "this process was forked after OpenCL was started, and drivers do not "
                        "survive that; fork first, or call exec");
    }
}

static void add_devices(Arena *arena, const OpenCL *cl, cl_platform_id platform, DeviceList *list) {
    cl_uint count = 0;
    pthread_mutex_lock(&start_up);
    const cl_int code = cl->GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, NULL, &count);
    pthread_mutex_unlock(&start_up);
    /* A driver whose hardware is absent answers with an error; the other platforms still count. */
    if (code != CL_SUCCESS || !count) {
        note_empty_platform(&list->notes, cl, platform);
        return;
    }
    cl_device_id *ids = NEW_ARRAY(arena, cl_device_id, count);
    opencl_check(cl->GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, ids, NULL),
                 "clGetDeviceIDs");
    for (cl_uint i = 0; i < count; i++) {
        const char *lack = find_lack(arena, cl, ids[i]);
        if (lack) {
            text_printf(&list->notes, "'%s' is left out, for lack of %s\n",
                        device_text(arena, cl, ids[i], CL_DEVICE_NAME), lack);
        } else {
            PUSH(arena, list->usable, ids[i]);
        }
    }
}

static DeviceList list_devices(Arena *arena, OpenCL *cl) {
    opencl_open_library(cl);
    refuse_forked_child();
    DeviceList list = {.notes = {.arena = arena}};
    cl_uint count = 0;
    pthread_mutex_lock(&start_up);
    const cl_int code = cl->GetPlatformIDs(0, NULL, &count);
    pthread_mutex_unlock(&start_up);
    if (code != CL_PLATFORM_NOT_FOUND_KHR) {
        opencl_check(code, "clGetPlatformIDs");
    }
    if (code == CL_SUCCESS && count) {
        cl_platform_id *platforms = NEW_ARRAY(arena, cl_platform_id, count);
        opencl_check(cl->GetPlatformIDs(count, platforms, NULL), "clGetPlatformIDs");
        for (cl_uint i = 0; i < count; i++) {
            add_devices(arena, cl, platforms[i], &list);
        }
    }
    if (!list.usable.count) {
        fail(PF_SYSTEM,
             "%sno driver offers an OpenCL 1.2 device; on Debian or Ubuntu, "
             "`apt install pocl-opencl-icd` gives a CPU device",
             text_string(&list.notes));
    }
    return list;
}

/* Its failure carries the notes. */
static void count_devices(Arena *scratch, void *count) {
    OpenCL cl;
    const DeviceList list = list_devices(scratch, &cl);
    *(int32_t *)count = list.usable.count;
    if (list.notes.length) {
        fail(PF_SYSTEM, "%.*s", (int)list.notes.length - 1, list.notes.data);
    }
}

pf_status opencl_count_devices(int32_t *count, pf_report *report) {
    *count = 0;
    (void)report_guarded(report, count_devices, count);
    return PF_OK;
}

static pf_device_kind device_kind(cl_device_type type) {
    /* Only a simulator, such as Oclgrind, claims to be both. */
    if ((type & CL_DEVICE_TYPE_CPU) && (type & CL_DEVICE_TYPE_GPU)) {
        return PF_DEVICE_SIMULATED;
    }
    return type & CL_DEVICE_TYPE_CPU ? PF_DEVICE_CPU : PF_DEVICE_GPU;
}

int32_t opencl_vendor_wave_size(const OpenCLDevice *device, const char *extensions) {
    if (opencl_has_extension(extensions, "cl_nv_device_attribute_query")) {
        return (int32_t)optional_number(device, CL_DEVICE_WARP_SIZE_NV);
    }
    if (opencl_has_extension(extensions, "cl_amd_device_attribute_query")) {
        return (int32_t)optional_number(device, CL_DEVICE_WAVEFRONT_WIDTH_AMD);
    }
    return 0;
}

/* A device may offer the type, yet flush its subnormals, which vload_half never does. */
static bool has_halves(const OpenCLDevice *device, const char *extensions) {
    const uint64_t needed = CL_FP_DENORM | CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST;
    return opencl_has_extension(extensions, "cl_khr_fp16") &&
           (optional_number(device, CL_DEVICE_HALF_FP_CONFIG) & needed) == needed;
}

static int32_t max_group_size(Arena *arena, const OpenCL *cl, cl_device_id id) {
    const size_t dimensions = device_number(cl, id, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS);
    size_t *sizes = NEW_ARRAY(arena, size_t, dimensions);
    opencl_check(cl->GetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, dimensions * sizeof *sizes,
                                   sizes, NULL),
                 "clGetDeviceInfo");
    const size_t total = device_number(cl, id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    return (int32_t)(sizes[0] < total ? sizes[0] : total);
}

/* OpenCL does not tell a compute unit's lanes, so this goes by what each vendor's usually has. */
static int64_t peak_gflops(const OpenCLDevice *device, const pf_device_info *info,
                           int32_t wave_size) {
    enum { INTEL = 0x8086 };
    const int lanes = optional_number(device, CL_DEVICE_VENDOR_ID) == INTEL ? 8
                      : wave_size == 32                                     ? 128
                                                                            : 64;
    const int64_t megahertz = (int64_t)optional_number(device, CL_DEVICE_MAX_CLOCK_FREQUENCY);
    return 2 * megahertz * lanes * info->compute_units / 1000;
}

static void describe(Arena *arena, OpenCLDevice *device, cl_platform_id platform,
                     pf_device_info *info) {
    const OpenCL *cl = &device->cl;
    cl_device_id id = device->id;
    const char *extensions = device_text(arena, cl, id, CL_DEVICE_EXTENSIONS);
    char platform_version[1024] = "";
    opencl_check(cl->GetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof platform_version - 1,
                                     platform_version, NULL),
                 "clGetPlatformInfo");
    (void)snprintf(info->name, sizeof info->name, "%s", device_text(arena, cl, id, CL_DEVICE_NAME));
    (void)snprintf(info->driver, sizeof info->driver, "%.80s, %.170s",
                   device_text(arena, cl, id, CL_DRIVER_VERSION), platform_version);
    info->kind = device_kind(device_number(cl, id, CL_DEVICE_TYPE));
    info->compute_units = (int32_t)device_number(cl, id, CL_DEVICE_MAX_COMPUTE_UNITS);
    const int32_t floats = (int32_t)device_number(cl, id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    info->vector_bytes = floats < 4 ? 16 : 4 * floats;
    const int32_t wave_size = opencl_vendor_wave_size(device, extensions);
    /* Without PF_HAS_SHUFFLE it only guides the choice of sizes. */
    info->wave_size = wave_size ? wave_size : 32;
    info->max_group_size = max_group_size(arena, cl, id);
    info->buffer_alignment = (int32_t)device_number(cl, id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
    info->local_memory_bytes = (int64_t)device_number(cl, id, CL_DEVICE_LOCAL_MEM_SIZE);
    info->memory_bytes = (int64_t)device_number(cl, id, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_buffer_bytes = (int64_t)device_number(cl, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    if (opencl_has_extension(extensions, "cl_khr_fp64")) {
        info->features |= PF_HAS_FLOAT64;
    }

    const uint64_t floats_have = device_number(cl, id, CL_DEVICE_SINGLE_FP_CONFIG);
    const bool rounds = floats_have & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    info->features |= (rounds ? 0 : PF_APPROXIMATES_FLOAT32) |
                      (floats_have & CL_FP_DENORM ? 0 : PF_FLUSHES_FLOAT32);
    if (info->kind == PF_DEVICE_GPU) {
        info->features |=
            optional_number(device, CL_DEVICE_HOST_UNIFIED_MEMORY) ? PF_IS_INTEGRATED : 0;
        info->peak_gflops = peak_gflops(device, info, wave_size);
    }
    const bool is_pocl = info->kind == PF_DEVICE_CPU && strcasestr(platform_version, "pocl");
    device->standard.has_halves = has_halves(device, extensions);
    device->standard.has_fma = floats_have & CL_FP_FMA;
    opencl_make_dialect(&device->standard);
    info->dialect = is_pocl ? &pocl_dialect : &device->standard.dialect;
    info->source_suffix = "cl";
    /* The standard lets threads build side by side, but only PoCL's way of it has been tried. */
    info->features |= is_pocl ? PF_HAS_CONCURRENT_COMPILE : 0;
    info->features |= is_pocl ? pocl_dot_features(info) : 0;
    (void)snprintf(device->identity, sizeof device->identity, "%s%s", info->name,
                   device_text(arena, cl, id, CL_DRIVER_VERSION));
    device->is_pocl = is_pocl;
    device->is_known_pocl = is_pocl && pocl_is_known(platform_version);
    /* Without -w, some drivers count warnings on the host's standard error. */
    (void)snprintf(device->build_options, sizeof device->build_options, "-cl-std=CL1.2 -w %s %s",
                   rounds ? "-cl-fp32-correctly-rounded-divide-sqrt" : "",
                   device->is_known_pocl ? pocl_build_options : "");
}

/* OpenCL lets a driver work on a copy of CL_MEM_USE_HOST_PTR memory, so see what this one does. */
static bool works_in_host_memory(Arena *arena, const OpenCLDevice *device) {
    enum { PAGE = 4096 };
    const OpenCL *cl = &device->cl;
    uint8_t *page = arena_pages(arena, PAGE), written = 1, seen = 0;
    cl_int code = CL_SUCCESS;
    cl_mem memory = cl->CreateBuffer(device->context, CL_MEM_USE_HOST_PTR, PAGE, page, &code);
    if (code != CL_SUCCESS) {
        return false;
    }
    code = cl->EnqueueWriteBuffer(device->queue, memory, CL_TRUE, 0, 1, &written, 0, NULL, NULL);
    if (code == CL_SUCCESS) {
        code = cl->Finish(device->queue);
    }
    page[1] = 2;
    if (code == CL_SUCCESS) {
        code = cl->EnqueueReadBuffer(device->queue, memory, CL_TRUE, 1, 1, &seen, 0, NULL, NULL);
    }
    opencl_check(cl->ReleaseMemObject(memory), "clReleaseMemObject");
    return code == CL_SUCCESS && page[0] == written && seen == page[1];
}

typedef struct OpeningOpencl {
    int32_t index;
    OpenCLDevice *device;
    pf_device_info *info;
} OpeningOpencl;

static void open_device(Arena *scratch, void *data) {
    const OpeningOpencl *opening = data;
    OpenCLDevice *device = opening->device;
    const OpenCL *cl = &device->cl;
    const DeviceList list = list_devices(scratch, &device->cl);
    if (opening->index < 0 || opening->index >= list.usable.count) {
        fail(PF_USAGE, "there is no OpenCL device %d; `portfire devices` lists the %d there are",
             opening->index, list.usable.count);
    }
    device->id = list.usable.items[opening->index];
    cl_platform_id platform = NULL;
    opencl_check(cl->GetDeviceInfo(device->id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id),
                                   (void *)&platform, NULL),
                 "clGetDeviceInfo");
    describe(scratch, device, platform, opening->info);

    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int code = CL_SUCCESS;
    device->context = cl->CreateContext(properties, 1, &device->id, NULL, NULL, &code);
    opencl_check(code, "clCreateContext");
    device->queue = cl->CreateCommandQueue(device->context, device->id, 0, &code);
    opencl_check(code, "clCreateCommandQueue");
    if (opening->info->kind == PF_DEVICE_CPU && works_in_host_memory(scratch, device)) {
        opening->info->features |= PF_HAS_HOST_MEMORY;
    }
#ifdef __x86_64__ /* for the entry kernel's one line of assembly */
    if (device->is_known_pocl) {
        device->arena = arena_new(NULL);
        device->chain = chain_new(device->arena, opening->info->compute_units);
    }
#endif
    /* A loader would pass the call on to an entry that an older driver does not have. */
    if (strcmp(device_text(scratch, cl, device->id, CL_DEVICE_VERSION), "OpenCL 2.1") < 0) {
        device->cl.GetKernelSubGroupInfo = NULL;
    }
    subgroups_enable(scratch, device, device_text(scratch, cl, device->id, CL_DEVICE_EXTENSIONS),
                     opening->info);
}

pf_status opencl_open(int32_t index, pf_backend_device **device, pf_device_info *info,
                      pf_report *report) {
    OpeningOpencl opening = {index, calloc(1, sizeof(OpenCLDevice)), info};
    if (!opening.device) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    const pf_status status = report_guarded(report, open_device, &opening);
    if (status == PF_OK) {
        *device = (pf_backend_device *)opening.device;
    } else {
        opencl_close((pf_backend_device *)opening.device);
    }
    return status;
}

/* Nothing can be done about a release that fails. */
void opencl_close(pf_backend_device *device) {
    OpenCLDevice *own = (OpenCLDevice *)device;
    if (own->timed_queue) {
        (void)own->cl.ReleaseCommandQueue(own->timed_queue);
    }
    if (own->queue) {
        (void)chain_end(own);
        (void)own->cl.ReleaseCommandQueue(own->queue);
    }
    clblast_close(own);
    if (own->context) {
        (void)own->cl.ReleaseContext(own->context);
    }
    arena_free(own->arena);
    free(own);
}
