/* Loads a vendor's runtime without letting it end the process.
 *
 * Once it finds a GPU, ROCm loads its compiler. A distribution may have built that on the same
 * shared LLVM as PoCL or Mesa, and then whichever of them loads second aborts. So a child process
 * tries it first. If they do clash, ROCm gets a linker namespace of its own, with its own copy of
 * LLVM. */
#include "backends/hip/libraries.h"
#include "base/text.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t isolation_lock = PTHREAD_MUTEX_INITIALIZER;
static void *isolated_runtime;

static void *load_first(Lmid_t space, Strings paths) {
    void *library = NULL;
    for (int i = 0; i < paths.count && !library; i++) {
        const int flags = RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE;
        /* Sanitizers and profilers know only dlopen. */
        library = space == LM_ID_BASE ? dlopen(paths.items[i], flags)
                                      : dlmopen(space, paths.items[i], flags);
    }
    return library;
}

void *load_beside_runtime(const Platform *platform, Strings paths) {
    Lmid_t space = LM_ID_BASE;
    return dlinfo(platform->library, RTLD_DI_LMID, &space) == 0 ? load_first(space, paths) : NULL;
}

static int find_runtime(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    *(const char **)path = library->dlpi_name;
    return string_starts_with(basename(library->dlpi_name), "libamdhip64.so");
}

/* The host may have loaded one, as PyTorch does. */
static void *loaded_runtime(void) {
    pthread_mutex_lock(&isolation_lock);
    void *library = isolated_runtime;
    pthread_mutex_unlock(&isolation_lock);
    const char *path = NULL;
    if (!library && dl_iterate_phdr(find_runtime, (void *)&path)) {
        library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
    return library;
}

/* The namespace has a C library of its own, which would otherwise hand out the same thread keys as
 * the host's, and keep using an array of variables that the host's may free. */
static void separate_c_library(void *library) {
    enum { KEYS_LEFT_TO_HOST = 24 }; /* of the 32 that need no allocation */
    __typeof__(&pthread_key_create) create_key = NULL;
    int (*set_variable)(const char *name, const char *value, int overwrite) = NULL;
    if (find_function(library, "pthread_key_create", (void *)&create_key) &&
        find_function(library, "setenv", (void *)&set_variable)) {
        for (pthread_key_t key = 0; key + 1 < KEYS_LEFT_TO_HOST && create_key(&key, NULL) == 0;) {
        }
        (void)set_variable("PORTFIRE_HAS_ISOLATED_ROCM", "1", 1);
    }
}

static void *load_in_isolation(Strings paths) {
    pthread_mutex_lock(&isolation_lock);
    void *c_library = isolated_runtime ? NULL : dlmopen(LM_ID_NEWLM, LIBC_SO, RTLD_NOW);
    Lmid_t space = LM_ID_BASE;
    if (c_library && dlinfo(c_library, RTLD_DI_LMID, &space) == 0) {
        separate_c_library(c_library);
        isolated_runtime = load_first(space, paths);
    }
    void *library = isolated_runtime;
    pthread_mutex_unlock(&isolation_lock);
    return library;
}

typedef struct RuntimeProbe {
    Arena *arena;
    Strings paths;
    const char *crash; /* of ROCm by itself */
    bool clashes;
} RuntimeProbe;

/* The child creates a marker file before each step that may crash, since a host may hide its exit
 * status from us. */
static void probe_in_child(void *data) {
    RuntimeProbe *probe = data;
    Arena *arena = probe->arena;
    const char *helper = program_of_ours(arena, "portfire-rtc");
    if (!helper) {
        return;
    }
    const char *folder = temporary_directory(arena);
    const char *starting = string_printf(arena, "%s/starting-rocm", folder);
    const char *adding = string_printf(arena, "%s/adding-opencl", folder);
    Strings words = {0};
    const char *const first[] = {helper, "probe", starting, adding};
    for (int i = 0; i < COUNT_OF(first); i++) {
        PUSH(arena, words, first[i]);
    }
    EACH(path, probe->paths)
        PUSH(arena, words, *path);
    const Outcome outcome = process_run(arena, words, folder);
    probe->crash = access(starting, F_OK) == 0 ? outcome.log : NULL;
    probe->clashes = access(adding, F_OK) == 0;
}

void *load_runtime(Arena *arena, const Platform *platform, const char **crash) {
    const bool amd = platform->vendor == VENDOR_AMD;
    void *library = amd ? loaded_runtime() : NULL;
    if (library) {
        return library;
    }
    RuntimeProbe probe = {arena, vendor_libraries(arena, platform, LIBRARY_RUNTIME)};
    if (amd) {
        pf_error_free(guard(probe_in_child, &probe)); /* with no temporary folder, go on untried */
    }
    *crash = probe.crash;
    if (probe.crash) {
        return NULL;
    }
    return probe.clashes ? load_in_isolation(probe.paths) : load_first(LM_ID_BASE, probe.paths);
}
