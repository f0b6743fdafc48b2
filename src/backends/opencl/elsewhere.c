/* PoCL generates code under one lock, so only another process can compile beside this one. */
#include "backends/common/process.h"
#include "backends/opencl/opencl.h"
#include "base/text.h"

#include <string.h>

typedef struct Errand {
    Arena *arena;
    const OpenCLDevice *device;
    const char *helper, *source;
    Bytes binary;
} Errand;

static void run_helper(void *data) {
    Errand *errand = data;
    Arena *arena = errand->arena;
    const char *folder = temporary_directory(arena);
    const char *source_path = string_printf(arena, "%s/kernels.cl", folder);
    const char *binary_path = string_printf(arena, "%s/kernels.bin", folder);
    NewFile *file = file_create(arena, source_path);
    file_write(file, errand->source, strlen(errand->source));
    file_commit(file);
    const char *words[] = {errand->helper, "opencl",    errand->device->identity,
                           source_path,    binary_path, errand->device->build_options};
    if (process_run(arena, (Strings){words, COUNT_OF(words), COUNT_OF(words)}, folder).status ==
        0) {
        errand->binary = file_read(arena, binary_path);
    }
}

Bytes opencl_compile_elsewhere(Arena *arena, const OpenCLDevice *device, const char *source) {
    Errand errand = {arena, device, program_of_ours(arena, "portfire-rtc"), source};
    if (errand.helper) {
        pf_error_free(guard(run_helper, &errand)); /* the caller needs no folder to compile */
    }
    return errand.binary;
}
