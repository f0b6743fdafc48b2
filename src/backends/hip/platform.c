#include "backends/hip/platform.h"

#include "base/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static const char *chosen_root(Vendor vendor) {
    const char *root = secure_getenv(vendor == VENDOR_AMD ? "ROCM_PATH" : "CUDA_PATH");
    return root && *root ? root : NULL;
}

static const char *usual_root(Vendor vendor) {
    return vendor == VENDOR_AMD ? "/opt/rocm" : "/usr/local/cuda";
}

Strings vendor_roots(Arena *arena, Vendor vendor) {
    Strings roots = {0};
    if (chosen_root(vendor)) {
        PUSH(arena, roots, chosen_root(vendor));
    }
    PUSH(arena, roots, usual_root(vendor));
    return roots;
}

static void add_under(Arena *arena, Strings *paths, const char *root, const char *const *names) {
    for (; root && *names; names++) {
        PUSH(arena, *paths, string_printf(arena, "%s/lib/%s", root, *names));
        PUSH(arena, *paths, string_printf(arena, "%s/lib64/%s", root, *names));
    }
}

/* The user's choice, then the dynamic linker's path, then the vendor's usual place. */
static Strings library_paths(Arena *arena, Vendor vendor, const char *const *names) {
    Strings paths = {0};
    add_under(arena, &paths, chosen_root(vendor), names);
    for (const char *const *name = names; *name; name++) {
        PUSH(arena, paths, *name);
    }
    add_under(arena, &paths, usual_root(vendor), names);
    return paths;
}

Strings compiler_libraries(Arena *arena, Vendor vendor) {
    /* Until ROCm 5.3, hiprtc was a part of the runtime. */
    static const char *const names[VENDOR_COUNT][5] = {
        {"libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so.5", "libamdhip64.so.5"},
        {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"}};
    return library_paths(arena, vendor, names[vendor]);
}

static void *open_first(Strings paths, int flags) {
    void *library = NULL;
    for (int i = 0; i < paths.count && !library; i++) {
        library = dlopen(paths.items[i], RTLD_LAZY | RTLD_LOCAL | flags);
    }
    return library;
}

static bool has_nvrtc(Arena *arena) {
    void *library = open_first(compiler_libraries(arena, VENDOR_NVIDIA), 0);
    if (library) {
        (void)dlclose(library);
    }
    return library != NULL;
}

#define FIND(name, slot)                                                                           \
    if (!find_function(library, name, (void *)&platform->slot))                                    \
        missing = name;
#define FIND_SHARED(name, cuda_name, ...)                                                          \
    FIND(platform->vendor == VENDOR_AMD ? "hip" #name : "cu" #cuda_name, name)

/* Returns the name of one that is missing, or NULL. */
static const char *find_functions(void *library, Platform *platform) {
    const char *missing = NULL;
    GRAPH_FUNCTIONS(FIND_SHARED)
    platform->has_graphs = !missing;
    missing = NULL;
    PLATFORM_FUNCTIONS(FIND_SHARED)
    if (platform->vendor == VENDOR_NVIDIA) {
        FIND("cuGetErrorName", cuGetErrorName)
        FIND("cuFuncSetAttribute", FuncSetAttribute)
        FIND("cuCtxGetCurrent", CtxGetCurrent)
        FIND("cuCtxSetCurrent", CtxSetCurrent)
        FIND("cuDevicePrimaryCtxRetain", DevicePrimaryCtxRetain)
        FIND("cuDevicePrimaryCtxRelease_v2", DevicePrimaryCtxRelease)
        return missing;
    }
    FIND("hipGetErrorName", hipGetErrorName)
    FIND("hipGetDevice", GetDevice)
    FIND("hipSetDevice", SetDevice)
    /* Each of the two symbols has its own layout of hipDeviceProp_t. */
    const bool recent = dlsym(library, "hipGetDevicePropertiesR0600") != NULL;
    FIND(recent ? "hipGetDevicePropertiesR0600" : "hipGetDeviceProperties", GetDeviceProperties)
    platform->architecture_offset = recent ? 1160 : 396;
    return missing;
}

void platform_describe_failure(const Platform *platform, const char *function, int code,
                               pf_report *report) {
    const bool amd = platform->vendor == VENDOR_AMD;
    const char *name = NULL;
    if (amd) {
        name = platform->hipGetErrorName(code);
    } else if (platform->cuGetErrorName(code, &name) != 0) {
        name = NULL;
    }
    report_failure(report, PF_SYSTEM, "%s%s failed with %s (%d)%s", amd ? "hip" : "CUDA's ",
                   function, name ? name : "an unknown code", code,
                   code == CODE_OUT_OF_MEMORY
                       ? ": the device's memory is exhausted; use smaller inputs, or stop other "
                         "programs that use it"
                       : "");
}

int newest_code_object(const Platform *platform) {
    const int release = 100 * platform->major + platform->minor;
    return release >= 604 ? GENERIC_CODE_OBJECT : release >= 503 ? 5 : 4;
}

static const char *describe_absence(Arena *arena, const Platform *platform, const char *function,
                                    int code) {
    enum { CODE_INVALID_DEVICE = 101 }; /* from ROCm 5, for no GPU */
    if (code == 0 || code == CODE_NO_DEVICE || code == CODE_INVALID_DEVICE) {
        return platform->vendor == VENDOR_NVIDIA
                   ? "NVIDIA's driver finds no GPU"
                   : "ROCm finds no GPU; if there is one, you need access to /dev/kfd, which the "
                     "groups render and video give";
    }
    pf_report report;
    platform_describe_failure(platform, function, code, &report);
    return string_copy(arena, report.text);
}

static int count_devices(Arena *arena, Platform *platform, const char **absence) {
    int version = 0, count = 0;
    const char *function = "Init";
    int code = platform->Init(0);
    if (code == 0) {
        function = "RuntimeGetVersion";
        code = platform->RuntimeGetVersion(&version);
    }
    if (code == 0) {
        function = "GetDeviceCount";
        code = platform->GetDeviceCount(&count);
    }
    if (code != 0 || count <= 0) {
        *absence = describe_absence(arena, platform, function, code);
        return 0;
    }
    const bool amd = platform->vendor == VENDOR_AMD;
    platform->major = version / (amd ? 10000000 : 1000);
    platform->minor = version / (amd ? 100000 : 10) % 100;
    /* ROCm 5 has the graph functions, but marks them as beta. */
    platform->has_graphs &= !amd || platform->major >= 6;
    return count;
}

int platform_open(Arena *arena, Vendor vendor, Platform *platform, const char **absence) {
    static const char *const names[VENDOR_COUNT][4] = {
        {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}, {"libcuda.so.1"}};
    *platform = (Platform){.vendor = vendor};
    /* Drivers start threads and register exit handlers, so the library is never closed. */
    void *library = open_first(library_paths(arena, vendor, names[vendor]), RTLD_NODELETE);
    const char *missing = library ? find_functions(library, platform) : NULL;
    if (!library && vendor == VENDOR_NVIDIA) {
        return 0; /* few who ask for HIP mean this */
    }
    if (!library) {
        *absence = "ROCm is not installed (libamdhip64.so.5, 6 or 7 does not load); if it is "
                   "elsewhere, set ROCM_PATH";
    } else if (missing) {
        *absence = string_printf(arena, "the driver's library lacks %s; update it", missing);
    } else if (vendor == VENDOR_NVIDIA && !has_nvrtc(arena)) {
        *absence = "NVIDIA's driver is installed, but not NVRTC; if it is elsewhere, set CUDA_PATH";
    } else {
        return count_devices(arena, platform, absence);
    }
    return 0;
}
