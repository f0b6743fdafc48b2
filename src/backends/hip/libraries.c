#include "backends/hip/libraries.h"

#include "base/setting.h"
#include "base/text.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *stem;
    const char *versions[5]; /* to ask the dynamic linker for */
} names[VENDOR_COUNT][LIBRARY_KINDS] = {{{"libamdhip64.so", {".7", ".6", ".5", ""}},
                                         {"libhiprtc.so", {".7", ".6", ".5", ""}},
                                         {"libamdhip64.so.5", {""}},
                                         {"librccl.so", {".1"}}},
                                        {{"libcuda.so.1", {""}},
                                         {"libnvrtc.so", {".13", ".12", ".11.2"}},
                                         {NULL},
                                         {"libnccl.so", {".2"}}}};

static void release_glob(void *found) {
    globfree(found);
}

/* Adds the matches of `pattern` in a folder, whose own name is no pattern; the last name first. */
static void add_matches(Arena *arena, Strings *paths, const char *folder, const char *pattern) {
    Text whole = {.arena = arena};
    for (const char *at = folder; *at; at++) {
        text_printf(&whole, "%s%c", strchr("\\*?[", *at) ? "\\" : "", *at);
    }
    text_printf(&whole, "/%s", pattern);
    glob_t *found = NEW(arena, glob_t);
    if (glob(text_string(&whole), 0, NULL, found) != 0) {
        return;
    }
    arena_defer(arena, release_glob, found);
    for (size_t i = found->gl_pathc; i > 0; i--) {
        PUSH(arena, *paths, found->gl_pathv[i - 1]);
    }
}

/* The Python packages that carry a vendor's libraries, in the folder that the variable names. */
static void add_wheels(Arena *arena, Strings *roots, Vendor vendor, const char *variable,
                       const char *site_packages) {
    static const char *const packages[VENDOR_COUNT][4] = {
        {"_rocm_sdk_core", "_rocm_sdk_libraries*", "torch"}, {"nvidia/*"}};
    const char *folder = setting(variable);
    for (const char *const *package = packages[vendor]; folder && *package; package++) {
        add_matches(arena, roots, folder, string_printf(arena, "%s%s", site_packages, *package));
    }
}

/* These come before the dynamic linker's path. A wheel's ROCm is among them when Python calls us,
 * since PyTorch may load that one later, and two runtimes cannot share a process. */
static Strings chosen_roots(Arena *arena, Vendor vendor) {
    Strings roots = {0};
    const char *root = setting(vendor == VENDOR_AMD ? "ROCM_PATH" : "CUDA_PATH");
    if (root) {
        PUSH(arena, roots, root);
    }
    add_wheels(arena, &roots, vendor, "PORTFIRE_SITE_PACKAGES", "");
    return roots;
}

static void add_usual_roots(Arena *arena, Strings *roots, Vendor vendor) {
    PUSH(arena, *roots, vendor == VENDOR_AMD ? "/opt/rocm" : "/usr/local/cuda");
    add_wheels(arena, roots, vendor, "VIRTUAL_ENV", "lib/python3*/site-packages/");
    add_wheels(arena, roots, vendor, "CONDA_PREFIX", "lib/python3*/site-packages/");
    if (setting("CONDA_PREFIX")) {
        PUSH(arena, *roots, setting("CONDA_PREFIX"));
    }
    add_wheels(arena, roots, vendor, "HOME", ".local/lib/python3*/site-packages/");
}

Strings vendor_roots(Arena *arena, Vendor vendor) {
    Strings roots = chosen_roots(arena, vendor);
    add_usual_roots(arena, &roots, vendor);
    return roots;
}

static void add_under(Arena *arena, Strings *paths, Strings roots, const char *stem) {
    EACH(root, roots) {
        add_matches(arena, paths, *root, string_printf(arena, "lib/%s*", stem));
        add_matches(arena, paths, *root, string_printf(arena, "lib64/%s*", stem));
    }
}

/* `room` has PATH_MAX bytes. */
static const char *without_links(const char *path, char *room) {
    return strchr(path, '/') && realpath(path, room) ? room : path;
}

bool library_has_version(const char *path, int major) {
    char room[PATH_MAX];
    const char *version = strstr(basename(without_links(path, room)), ".so.");
    return version && strtol(version + strlen(".so."), NULL, 10) == major;
}

static void add_unless_known(Arena *arena, Strings *paths, const char *path) {
    char room[PATH_MAX], other_room[PATH_MAX];
    const char *file = without_links(path, room);
    EACH(known, *paths) {
        if (string_equal(without_links(*known, other_room), file)) {
            return;
        }
    }
    PUSH(arena, *paths, path);
}

static const char *folder_of_runtime(Arena *arena, const Platform *platform) {
    Dl_info runtime;
    const char *slash = platform->library && dladdr(dlsym(platform->library, "hipInit"), &runtime)
                            ? strrchr(runtime.dli_fname, '/')
                            : NULL;
    return slash ? string_printf(arena, "%.*s", (int)(slash - runtime.dli_fname), runtime.dli_fname)
                 : NULL;
}

Strings vendor_libraries(Arena *arena, const Platform *platform, LibraryKind kind) {
    const Vendor vendor = platform->vendor;
    const char *stem = names[vendor][kind].stem;
    Strings beside = {0}, found = {0}, usual = {0}, paths = {0};
    if (!stem) {
        return paths;
    }
    const char *folder = folder_of_runtime(arena, platform);
    if (folder) {
        add_matches(arena, &beside, folder, string_printf(arena, "%s*", stem));
    }
    add_under(arena, &found, chosen_roots(arena, vendor), stem);
    for (const char *const *version = names[vendor][kind].versions; *version; version++) {
        PUSH(arena, found, string_printf(arena, "%s%s", stem, *version));
    }
    add_usual_roots(arena, &usual, vendor);
    add_under(arena, &found, usual, stem);

    EACH(path, beside)
        add_unless_known(arena, &paths, *path);
    /* A later compiler may have dropped the GPU, or make code that the driver cannot load. */
    EACH(path, found) {
        if (kind == LIBRARY_COMPILER && library_has_version(*path, platform->major)) {
            add_unless_known(arena, &paths, *path);
        }
    }
    EACH(path, found)
        add_unless_known(arena, &paths, *path);
    return paths;
}
