/* Starts ROCm and then OpenCL, to see whether one process survives that. */
#include "backends/rtc/rtc.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool holds_file(const char *path, const char *prefix) {
    DIR *folder = opendir(path);
    const struct dirent *entry = folder ? readdir(folder) : NULL;
    while (entry && strncmp(entry->d_name, prefix, strlen(prefix)) != 0) {
        entry = readdir(folder);
    }
    const bool found = entry != NULL;
    if (folder) {
        closedir(folder);
    }
    return found;
}

/* AMD's own builds have LLVM inside their compiler. They are spared the cost of starting twice. */
static bool is_self_contained(void *runtime) {
    Dl_info found;
    if (!dladdr(dlsym(runtime, "hipInit"), &found)) {
        return false;
    }
    char *path = strdup(found.dli_fname);
    const char *folder = dirname(path);
    const bool is = holds_file(folder, "libamd_comgr") && !holds_file(folder, "libLLVM");
    free(path);
    return is;
}

static void start_rocm(char **libraries) {
    void *runtime = NULL;
    for (; *libraries && !runtime; libraries++) {
        runtime = dlopen(*libraries, RTLD_LAZY);
    }
    if (runtime && !is_self_contained(runtime) && dlsym(runtime, "hipInit")) {
        (void)((int (*)(unsigned))need_function(runtime, "hipInit"))(0);
    }
}

static int is_llvm(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    return strstr(library->dlpi_name, "/libLLVM") != NULL;
}

static void start_opencl(void) {
    enum { MOST_PLATFORMS = 32 };
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW);
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0, devices = 0;
    if (library) {
        (void)((__typeof__(&clGetPlatformIDs))need_function(library, "clGetPlatformIDs"))(
            MOST_PLATFORMS, platforms, &count);
    }
    for (cl_uint i = 0; i < count && i < MOST_PLATFORMS; i++) {
        (void)((__typeof__(&clGetDeviceIDs))need_function(library, "clGetDeviceIDs"))(
            platforms[i], CL_DEVICE_TYPE_ALL, 0, NULL, &devices);
    }
}

void probe_rocm(const char *starting_rocm, const char *adding_opencl, char **libraries) {
    close(creat(starting_rocm, 0600));
    start_rocm(libraries);
    if (dl_iterate_phdr(is_llvm, NULL)) {
        (void)rename(starting_rocm, adding_opencl);
        start_opencl();
    }
    unlink(starting_rocm);
    unlink(adding_opencl);
    _Exit(EXIT_SUCCESS);
}
