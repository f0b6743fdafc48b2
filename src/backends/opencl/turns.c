/* PoCL makes a binary by walking a folder of its cache, and crashes if a file vanishes meanwhile.
 * That happens when another process builds the same source, as ranks do. So such builds take turns,
 * by locking one byte of a file in that cache; the later one then finds its work done. */
#include "backends/opencl/opencl.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* Closing alone would not do, if the host has forked. */
static void end_turn(void *resource) {
    const int *file = resource;
    if (*file >= 0) {
        (void)fcntl(*file, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
        (void)close(*file);
    }
}

void pocl_take_turn(Arena *arena, const char *source) {
    const char *path = string_printf(arena, "%s/portfire.lock", pocl_cache_folder(arena));
    int *file = arena_copy(arena, &(int){-1}, 1, sizeof(int));
    arena_defer(arena, end_turn, file);
    *file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    struct flock byte = {.l_type = F_WRLCK,
                         .l_start = (off_t)(XXH3_64bits(source, strlen(source)) >> 34),
                         .l_len = 1};
    /* If the file system has no locks, the build runs without one. */
    while (*file >= 0 && fcntl(*file, F_OFD_SETLKW, &byte) != 0 && errno == EINTR) {
    }
}
