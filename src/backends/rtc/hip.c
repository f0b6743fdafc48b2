/* hiprtc and NVRTC, whose functions differ in name alone. */
#include "backends/rtc/rtc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int Create(void **program, const char *source, const char *name, int header_count,
                   const char *const *headers, const char *const *header_names);
typedef int Compile(void *program, int option_count, char *const *options);
typedef int GetSize(void *program, size_t *bytes);
typedef int Get(void *program, char *data);

typedef struct RtcLibrary {
    const char *prefix;
    void *library, *program;
} RtcLibrary;

static Function *find(const RtcLibrary *compiler, const char *name, const char *suffix) {
    char whole[64];
    snprintf(whole, sizeof whole, "%s%s%s", compiler->prefix, name, suffix);
    return need_function(compiler->library, whole);
}

/* Calls the pair of functions NAMESize and NAME. */
static Binary fetch(const RtcLibrary *compiler, const char *name) {
    char *data = NULL;
    size_t bytes = 0;
    if (((GetSize *)find(compiler, name, "Size"))(compiler->program, &bytes) != 0 ||
        !(data = calloc(bytes + 1, 1)) ||
        (bytes && ((Get *)find(compiler, name, ""))(compiler->program, data) != 0)) {
        quit("%s%s failed", compiler->prefix, name);
    }
    return (Binary){data, bytes};
}

Binary compile_hip(const char *prefix, const char *library, const char *source, char **options) {
    RtcLibrary compiler = {prefix, open_library(library)};
    int code = ((Create *)find(&compiler, "CreateProgram", ""))(&compiler.program, source,
                                                                "kernels.hip", 0, NULL, NULL);
    if (code != 0) {
        quit("%sCreateProgram failed with code %d", prefix, code);
    }
    int count = 0;
    while (options[count]) {
        count++;
    }
    code = ((Compile *)find(&compiler, "CompileProgram", ""))(compiler.program, count, options);
    if (code != 0) {
        quit("%sCompileProgram failed with code %d\n%s", prefix, code,
             (const char *)fetch(&compiler, "GetProgramLog").data);
    }
    return fetch(&compiler, strcmp(prefix, "nvrtc") == 0 ? "GetCUBIN" : "GetCode");
}
