/* PoCL compiles and loads kernels through a cache folder, by default under the home folder. Where
 * it cannot write there, as in many containers, it offers no device or fails halfway through a
 * build. */
#include "backends/opencl/opencl.h"
#include "base/text.h"

#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static const char homeless_folder[] = "/tmp/pocl/kcache";

const char *pocl_cache_folder(Arena *arena) {
    const char *chosen = secure_getenv("POCL_CACHE_DIR");
    const char *base = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    return chosen          ? chosen
           : base && *base ? string_printf(arena, "%s/pocl/kcache", base)
           : home          ? string_printf(arena, "%s/.cache/pocl/kcache", home)
                           : homeless_folder;
}

/* A folder that is yet to be made is judged by the nearest one above it. */
static bool can_hold_kernels(Arena *arena, const char *folder) {
    enum { LEAST_FREE_BYTES = 16 << 20 };
    char *path = (char *)string_copy(arena, folder);
    struct stat status;
    while (stat(path, &status) && !string_equal(path, ".") && !string_equal(path, "/")) {
        path = dirname(path);
    }
    struct statvfs system;
    return !access(path, W_OK | X_OK) && S_ISDIR(status.st_mode) && !statvfs(path, &system) &&
           !(system.f_flag & ST_NOEXEC) && system.f_bavail * system.f_frsize >= LEAST_FREE_BYTES;
}

/* It will hold code, so one that another user could have filled will not do. */
static bool make_private_folder(const char *path) {
    struct stat status;
    (void)mkdir(path, S_IRWXU);
    return !lstat(path, &status) && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IRWXG | S_IRWXO));
}

static void choose_folder(void *arena) {
    if (string_equal(pocl_cache_folder(arena), "")) { /* PoCL would abort */
        (void)unsetenv("POCL_CACHE_DIR");
    }
    const char *usual = pocl_cache_folder(arena);
    const bool is_private = !string_equal(usual, homeless_folder);
    if (secure_getenv("POCL_CACHE_DIR") || (is_private && can_hold_kernels(arena, usual))) {
        return;
    }
    const char *const parents[] = {secure_getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    for (int i = 0; i < COUNT_OF(parents); i++) {
        if (!parents[i] || !*parents[i]) {
            continue;
        }
        const char *path =
            string_printf(arena, "%s/portfire-pocl-%ld", parents[i], (long)geteuid());
        if (can_hold_kernels(arena, path) && make_private_folder(path)) {
            (void)setenv("POCL_CACHE_DIR", path, 0); /* PoCL can be told in no other way */
            return;
        }
    }
}

static void choose_in_own_arena(void *data) {
    Arena **arena = data;
    *arena = arena_new(NULL);
    choose_folder(*arena);
}

static void choose_once(void) {
    Arena *arena = NULL;
    pf_error_free(guard(choose_in_own_arena, (void *)&arena));
    arena_free(arena);
}

void pocl_ensure_cache_folder(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_once);
}
