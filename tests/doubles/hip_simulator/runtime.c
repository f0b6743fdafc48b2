/* The simulator's device, memory and modules. */
#include "simulator.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Allocation {
    void *address;
    size_t bytes;
    struct Allocation *next;
} Allocation;

typedef struct Module {
    int file; /* kept open, or the next module would get its path and so its code */
    void *library;
} Module;

static Allocation *allocations;
static int live_objects;

EXPORT int simulator_live_objects(void) {
    return live_objects;
}

void *new_object(size_t bytes) {
    void *object = calloc(1, bytes);
    if (!object) {
        abort();
    }
    live_objects++;
    return object;
}

int free_object(void *object) {
    live_objects--;
    free(object);
    return hipSuccess;
}

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static int current_device;

/* NULL past the last. */
static const char *target_of(int device) {
    static char name[64];
    const char *rest = setting("HIP_STAND_IN_TARGET", "gfx90a");
    for (; rest && device > 0; device--) {
        rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL;
    }
    if (!rest || !*rest || device < 0) {
        return NULL;
    }
    snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, ","), rest);
    return name;
}

static unsigned wave_size_of(int device) {
    const char *name = target_of(device);
    return strncmp(name, "gfx9", 4) == 0 || strncmp(name, "gfx8", 4) == 0 ? 64 : 32;
}

unsigned wave_size(void) {
    return wave_size_of(current_device);
}

const char *simulated_target(void) {
    return target_of(current_device);
}

int compute_units(void) {
    return (int)strtol(setting("HIP_STAND_IN_UNITS", "48"), NULL, 10);
}

static size_t memory_bytes(void) {
    return strtoull(setting("HIP_STAND_IN_MEMORY", "8589934592"), NULL, 10);
}

EXPORT const char *hipGetErrorName(int code) {
    switch (code) {
    case hipErrorInvalidValue: return "hipErrorInvalidValue";
    case hipErrorOutOfMemory: return "hipErrorOutOfMemory";
    case hipErrorNoDevice: return "hipErrorNoDevice";
    case hipErrorInvalidDevice: return "hipErrorInvalidDevice";
    case hipErrorInvalidImage: return "hipErrorInvalidImage";
    case hipErrorNotFound: return "hipErrorNotFound";
    case hipErrorLaunchFailure: return "hipErrorLaunchFailure";
    case hipErrorStreamCaptureUnsupported: return "hipErrorStreamCaptureUnsupported";
    default: return "hipErrorUnknown";
    }
}

EXPORT int hipInit(unsigned flags) {
    FAIL_IF_ASKED()
    if (strcmp(setting("HIP_STAND_IN_FAIL", ""), "abort") == 0) {
        abort();
    }
    /* As the real one loads comgr, once it has found a GPU. */
    const char *compiler = getenv("HIP_STAND_IN_LOADS");
    if (compiler && !dlopen(compiler, RTLD_LAZY)) {
        return hipErrorNotFound;
    }
    return flags ? hipErrorInvalidValue : target_of(0) ? hipSuccess : hipErrorNoDevice;
}

EXPORT int hipRuntimeGetVersion(int *version) {
    FAIL_IF_ASKED()
    *version = (int)strtol(setting("HIP_STAND_IN_VERSION", "60300000"), NULL, 10);
    return hipSuccess;
}

EXPORT int hipGetDeviceCount(int *count) {
    FAIL_IF_ASKED()
    for (*count = 0; target_of(*count);) {
        ++*count;
    }
    return hipSuccess;
}

static int check_device(int device) {
    return target_of(device) ? hipSuccess : hipErrorInvalidDevice;
}

EXPORT int hipGetDevice(int *device) {
    FAIL_IF_ASKED()
    *device = current_device;
    return hipSuccess;
}

EXPORT int hipSetDevice(int device) {
    FAIL_IF_ASKED()
    current_device = target_of(device) ? device : current_device;
    return check_device(device);
}

EXPORT int hipDeviceGet(int *device, int ordinal) {
    FAIL_IF_ASKED()
    *device = ordinal;
    return check_device(ordinal);
}

EXPORT int hipDeviceGetName(char *name, int room, int device) {
    FAIL_IF_ASKED()
    snprintf(name, (size_t)room, "Simulated %s%s%s", target_of(device),
             under_address_sanitizer() ? " under AddressSanitizer" : "",
             counts_path() ? " with counters" : "");
    return check_device(device);
}

EXPORT int hipDeviceGetPCIBusId(char *address, int room, int device) {
    FAIL_IF_ASKED()
    snprintf(address, (size_t)room, "0000:%02x:00.0", device);
    return check_device(device);
}

EXPORT int hipDeviceTotalMem(size_t *bytes, int device) {
    FAIL_IF_ASKED()
    *bytes = memory_bytes();
    return check_device(device);
}

EXPORT int hipDeviceGetAttribute(int *value, int attribute, int device) {
    enum { THREADS_PER_BLOCK = 56, COMPUTE_UNITS = 63, SHARED_PER_BLOCK = 74, WARP_SIZE = 87 };
    enum { KILOHERTZ = 5, INTEGRATED = 16 };
    FAIL_IF_ASKED()
    switch (attribute) {
    case KILOHERTZ: *value = 2000000; break;
    case INTEGRATED: *value = strcmp(target_of(device), "gfx801") == 0; break;
    case THREADS_PER_BLOCK: *value = 1024; break;
    case COMPUTE_UNITS: *value = compute_units(); break;
    case SHARED_PER_BLOCK:
        *value = (strcmp(target_of(device), "gfx950") == 0 ? 160 : 64) * 1024;
        break;
    case WARP_SIZE: *value = (int)wave_size_of(device); break;
    default: return hipErrorInvalidValue;
    }
    return check_device(device);
}

EXPORT int hipGetDevicePropertiesR0600(char *properties, int device) {
    enum { BYTES = 1472, ARCHITECTURE_AT = 1160, ARCHITECTURE_ROOM = 256 };
    FAIL_IF_ASKED()
    memset(properties, 0, BYTES);
    snprintf(properties + ARCHITECTURE_AT, ARCHITECTURE_ROOM, "%s%s", target_of(device),
             wave_size_of(device) == 64 ? ":sramecc+:xnack-" : "");
    return check_device(device);
}

bool is_device_memory(const void *address, size_t bytes) {
    for (const Allocation *a = allocations; a; a = a->next) {
        if (bytes <= a->bytes && (uintptr_t)address - (uintptr_t)a->address <= a->bytes - bytes) {
            return true;
        }
    }
    return false;
}

/* New memory is NaNs and -1s, so that a kernel cannot count on zeroes. */
EXPORT int hipMalloc(void **address, size_t bytes) {
    FAIL_IF_ASKED()
    size_t left = memory_bytes();
    for (const Allocation *a = allocations; a; a = a->next) {
        left -= a->bytes;
    }
    if (bytes > left || posix_memalign(address, 256, bytes) != 0) {
        return hipErrorOutOfMemory;
    }
    Allocation *allocation = new_object(sizeof *allocation);
    *allocation = (Allocation){memset(*address, 0xff, bytes), bytes, allocations};
    allocations = allocation;
    return hipSuccess;
}

EXPORT int hipFree(void *address) {
    Allocation **link = &allocations;
    while (*link && (*link)->address != address) {
        link = &(*link)->next;
    }
    Allocation *allocation = *link;
    if (!allocation) {
        return hipErrorInvalidValue;
    }
    *link = allocation->next;
    free(address);
    return free_object(allocation);
}

EXPORT int hipModuleUnload(Module *module) {
    if (module->library) {
        dlclose(module->library);
    }
    close(module->file);
    return free_object(module);
}

EXPORT int hipModuleLoadData(Module **loaded, const void *image) {
    FAIL_IF_ASKED()
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    const size_t bytes = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
    Module *module = new_object(sizeof *module);
    module->file = memfd_create("kernels", MFD_CLOEXEC);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", module->file);
    if (write(module->file, image, bytes) != (ssize_t)bytes ||
        !(module->library = dlopen(path, RTLD_NOW))) {
        hipModuleUnload(module);
        return hipErrorInvalidImage;
    }
    *loaded = module;
    return hipSuccess;
}

EXPORT int hipModuleGetFunction(const Kernel **kernel, const Module *module, const char *name) {
    FAIL_IF_ASKED()
    char symbol[512];
    snprintf(symbol, sizeof symbol, "%s_kernel", name);
    *kernel = dlsym(module->library, symbol);
    return *kernel ? hipSuccess : hipErrorNotFound;
}
