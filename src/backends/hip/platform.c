#include "backends/hip/platform.h"

#include "backends/hip/libraries.h"
#include "base/setting.h"
#include "base/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static bool has_nvrtc(Arena *arena, const Platform *platform) {
    const Strings paths = vendor_libraries(arena, platform, LIBRARY_COMPILER);
    EACH(path, paths) {
        void *library = dlopen(*path, RTLD_LAZY | RTLD_LOCAL);
        if (library) {
            (void)dlclose(library);
            return true;
        }
    }
    return false;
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

const char *why_rocm_has_no_gpu(Arena *arena, const char *device_file) {
    static const char *const filters[] = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                          "CUDA_VISIBLE_DEVICES"};
    if (faccessat(AT_FDCWD, device_file, R_OK | W_OK, AT_EACCESS) != 0) {
        return string_printf(arena,
                             errno == ENOENT
                                 ? "there is no %s; load the amdgpu driver, or give a container "
                                   "--device /dev/kfd --device /dev/dri"
                                 : "you have no permission to use %s; run `sudo usermod -aG "
                                   "render,video $USER` and log in again",
                             device_file);
    }
    for (int i = 0; i < COUNT_OF(filters); i++) {
        if (setting(filters[i])) {
            return string_printf(arena, "%s is set to '%s', which may hide it", filters[i],
                                 setting(filters[i]));
        }
    }
    return "it may not support this one; for a card that ROCm has dropped, install Mesa's OpenCL "
           "driver and set RUSTICL_ENABLE=radeonsi";
}

static const char *describe_absence(Arena *arena, const Platform *platform, const char *function,
                                    int code) {
    enum { CODE_INVALID_DEVICE = 101 }; /* from ROCm 5, for no GPU */
    if (code == 0 || code == CODE_NO_DEVICE || code == CODE_INVALID_DEVICE) {
        return platform->vendor == VENDOR_NVIDIA
                   ? "NVIDIA's driver finds no GPU"
                   : string_printf(arena, "ROCm finds no GPU: %s",
                                   why_rocm_has_no_gpu(arena, "/dev/kfd"));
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
    *platform = (Platform){.vendor = vendor};
    const char *crash = NULL;
    platform->library = load_runtime(arena, platform, &crash);
    if (crash) {
        *absence =
            string_printf(arena, "ROCm did not survive its start in a child process: %s", crash);
    }
    if (!platform->library) {
        return 0;
    }
    const char *missing = find_functions(platform->library, platform);
    if (missing) {
        *absence = string_printf(arena, "the driver's library lacks %s; update it", missing);
    } else if (vendor == VENDOR_NVIDIA && !has_nvrtc(arena, platform)) {
        *absence = "NVIDIA's driver is installed, but not NVRTC; if it is elsewhere, set CUDA_PATH";
    } else {
        return count_devices(arena, platform, absence);
    }
    return 0;
}
