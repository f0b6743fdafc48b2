/* portfire-rtc hiprtc|nvrtc LIBRARY SOURCE OUTPUT [OPTION...]
 * portfire-rtc opencl DEVICE SOURCE OUTPUT OPTIONS
 * portfire-rtc probe FILE FILE LIBRARY...
 *
 * Compiles a file, or tries whether ROCm starts. libportfire runs this program rather than call
 * hiprtc itself, which aborts on some input and whose LLVM clashes with PoCL's; and to give PoCL
 * more than one core. */
#include "backends/rtc/rtc.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

void quit(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    /* The process is about to go, so the compiler need not tidy up. */
    _Exit(EXIT_FAILURE);
}

Function *need_function(void *library, const char *name) {
    union {
        void *address;
        Function *function;
    } found = {dlsym(library, name)};
    if (!found.address) {
        quit("the library lacks %s", name);
    }
    return found.function;
}

void *open_library(const char *name) {
    void *library = dlopen(name, RTLD_NOW);
    if (!library) {
        const char *cause = dlerror();
        const bool is_absent = !strchr(name, '/') && strncmp(cause, name, strlen(name)) == 0;
        quit("%s", is_absent ? "not installed" : cause);
    }
    return library;
}

static char *read_text(const char *path) {
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t room = 0;
    if (!file || getdelim(&text, &room, '\0', file) < 0 || fclose(file) != 0) {
        quit("cannot read %s: %m", path);
    }
    return text;
}

int main(int argc, char **argv) {
    enum { KIND = 1, WHICH, SOURCE, OUTPUT, FIRST_OPTION };
    if (argc < FIRST_OPTION) {
        quit("portfire-rtc is a part of Portfire, and is not meant to be run by hand");
    }
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    if (strcmp(argv[KIND], "probe") == 0) {
        probe_rocm(argv[2], argv[3], argv + 4);
    }
    const char *source = read_text(argv[SOURCE]);
    const Binary binary = strcmp(argv[KIND], "opencl") == 0
                              ? compile_opencl(argv[WHICH], source, argv[FIRST_OPTION])
                              : compile_hip(argv[KIND], argv[WHICH], source, argv + FIRST_OPTION);
    /* Under another name until it is whole: the caller may not learn the exit status. */
    char *partial = NULL;
    FILE *file = asprintf(&partial, "%s.partial", argv[OUTPUT]) < 0 ? NULL : fopen(partial, "w");
    if (!file || fwrite(binary.data, 1, binary.bytes, file) != binary.bytes || fclose(file) != 0 ||
        rename(partial, argv[OUTPUT]) != 0) {
        quit("cannot write %s: %m", argv[OUTPUT]);
    }
    _Exit(EXIT_SUCCESS);
}
