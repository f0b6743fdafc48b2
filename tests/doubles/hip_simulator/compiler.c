/* The simulator's hiprtc: makes a shared library for the host of the source. CMakeLists.txt makes
 * it NVRTC too. It runs in portfire-rtc, which ends after one program, so it frees nothing. */
#include "simulator.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HIPRTC_SUCCESS = 0, HIPRTC_ERROR_COMPILATION = 6 };

/* Files in memory, which children inherit. */
typedef struct Program {
    int source, object, code, log;
} Program;

static __attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) {
        abort();
    }
    va_end(arguments);
    return text;
}

static char *path_of(int file) {
    return text_of("/proc/self/fd/%d", file);
}

static void describe_kernels(int file, const char *source) {
    static const char heading[] = "\nKERNEL(";
    for (const char *at = strstr(source, heading); at; at = strstr(at + 1, heading)) {
        char *name = NULL;
        const long group_size = strtol(at + strlen(heading), &name, 10);
        name += strlen(") ");
        name = strndup(name, strcspn(name, "("));
        dprintf(file, "extern \"C\" { Kernel %s_kernel = describe<%s>(%s, \"%s\", %ld); }\n", name,
                name, name, name, group_size);
    }
}

EXPORT int hiprtcCreateProgram(Program **program, const char *source, const char *name,
                               int header_count, const char **headers, const char **header_names) {
    (void)header_count, (void)headers, (void)header_names;
    if (!(*program = malloc(sizeof **program))) {
        abort();
    }
    **program = (Program){memfd_create(name, 0), memfd_create("object", 0), memfd_create("code", 0),
                          memfd_create("log", 0)};
    FILE *text = fdopen((*program)->source, "w");
    if (!text) {
        abort();
    }
    rewrite_source(text, source);
    fflush(text);
    describe_kernels((*program)->source, source);
    return HIPRTC_SUCCESS;
}

static bool run(const Program *program, char *const *words) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, program->log, STDERR_FILENO);
    pid_t child = 0;
    int status = 0;
    return posix_spawn(&child, words[0], &actions, NULL, words, environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

EXPORT int hiprtcCompileProgram(const Program *program, int count, const char **options) {
    if (must_fail(__func__)) {
        abort(); /* as the real one does on a target that it does not know */
    }
    if (count < 1 || strncmp(options[0], TARGET_FLAG, strlen(TARGET_FLAG)) != 0) {
        return HIPRTC_ERROR_COMPILATION;
    }
    char *object = path_of(program->object);
    /* Linking apart leaves the sanitizer's symbols to the host's runtime, whoever made that. */
    char *compile[] = {CLANG,
                       "-x",
                       "c++",
                       "-std=c++17",
                       "-O2",
                       "-march=native",
                       "-w",
                       "-fPIC",
                       "-fno-exceptions",
                       "-fno-math-errno",
                       "-fno-temp-file",
                       "-include",
                       DEVICE_HEADER,
                       text_of("-DTARGET_%s", options[0] + strlen(TARGET_FLAG)),
                       strstr(options[0], "=sm_") ? "-D__CUDACC_RTC__" : "-U__CUDACC_RTC__",
                       "-c",
                       path_of(program->source),
                       "-o",
                       object,
                       under_address_sanitizer() ? "-fsanitize=address,alignment" : NULL,
                       "-fsanitize-trap=alignment",
                       "-fno-sanitize-address-globals-dead-stripping",
                       "-mllvm",
                       "-asan-stack=0",
                       NULL};
    char *link[] = {CLANG,  "-shared", "-nostdlib++", "-Wl,-Bsymbolic",       "-fuse-ld=bfd",
                    object, "-lm",     "-o",          path_of(program->code), NULL};
    return run(program, compile) && run(program, link) ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

static int size_of(int file, size_t *bytes) {
    *bytes = (size_t)lseek(file, 0, SEEK_END);
    return HIPRTC_SUCCESS;
}

static int read_all(int file, char *data) {
    return pread(file, data, (size_t)lseek(file, 0, SEEK_END), 0) < 0;
}

EXPORT int hiprtcGetProgramLogSize(const Program *program, size_t *bytes) {
    return size_of(program->log, bytes);
}

EXPORT int hiprtcGetProgramLog(const Program *program, char *log) {
    return read_all(program->log, log);
}

EXPORT int hiprtcGetCodeSize(const Program *program, size_t *bytes) {
    return size_of(program->code, bytes);
}

EXPORT int hiprtcGetCode(const Program *program, char *code) {
    return read_all(program->code, code);
}
