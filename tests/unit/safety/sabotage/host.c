#include "sabotage.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

Sabotage sabotage;

bool sabotage_strikes(Victim victim) {
    if (victim != sabotage.victim ||
        (--sabotage.countdown && !(sabotage.struck && sabotage.lasting))) {
        return false;
    }
    if (sabotage.kills) {
        raise(SIGKILL);
    }
    sabotage.struck = true;
    errno = victim == FILES ? ENOSPC : ENOMEM;
    return true;
}

/* `holds` is 1 if success gives the caller something to free() or munmap(). */
#define WRAP(Type, name, parameters, arguments, victim, failure, holds)                            \
    Type __real_##name parameters;                                                                 \
    Type __wrap_##name parameters;                                                                 \
    Type __wrap_##name parameters {                                                                \
        if (sabotage_strikes(victim)) {                                                            \
            return failure;                                                                        \
        }                                                                                          \
        Type result = __real_##name arguments;                                                     \
        sabotage.held += holds && result != failure;                                               \
        return result;                                                                             \
    }

WRAP(void *, malloc, (size_t bytes), (bytes), HOST_MEMORY, NULL, 1)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), HOST_MEMORY, NULL, 1)
WRAP(int, posix_memalign, (void **memory, size_t alignment, size_t bytes),
     (memory, alignment, bytes), HOST_MEMORY, ENOMEM, 1)
WRAP(char *, strdup, (const char *string), (string), HOST_MEMORY, NULL, 1)
WRAP(FILE *, open_memstream, (char **text, size_t *length), (text, length), HOST_MEMORY, NULL, 1)
WRAP(locale_t, newlocale, (int mask, const char *name, locale_t base), (mask, name, base),
     HOST_MEMORY, NULL, 0)
WRAP(void *, libdeflate_alloc_decompressor, (void), (), HOST_MEMORY, NULL, 0)
WRAP(void *, mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset), HOST_MEMORY, MAP_FAILED, 1)
WRAP(int, fdatasync, (int file), (file), FILES, -1, 0)
WRAP(int, linkat, (int in, const char *from, int into, const char *to, int flags),
     (in, from, into, to, flags), FILES, -1, 0)
WRAP(int, rename, (const char *from, const char *to), (from, to), FILES, -1, 0)

void __real_free(void *memory);
void __wrap_free(void *memory);
void __wrap_free(void *memory) {
    sabotage.held -= memory != NULL;
    __real_free(memory);
}

int __real_munmap(void *at, size_t bytes);
int __wrap_munmap(void *at, size_t bytes);
int __wrap_munmap(void *at, size_t bytes) {
    sabotage.held--;
    return __real_munmap(at, bytes);
}

int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...) {
    if (!(flags & O_CREAT) && (flags & O_TMPFILE) != O_TMPFILE) {
        return __real_open(path, flags);
    }
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    return sabotage_strikes(FILES) ? -1 : __real_open(path, flags, mode);
}

/* Writes half at a time, so that a failure can come in the middle of anything. */
ssize_t __real_write(int file, const void *data, size_t bytes);
ssize_t __wrap_write(int file, const void *data, size_t bytes);
ssize_t __wrap_write(int file, const void *data, size_t bytes) {
    return sabotage_strikes(FILES) ? -1 : __real_write(file, data, bytes > 256 ? bytes / 2 : bytes);
}
