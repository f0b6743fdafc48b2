/* PoCL generates code under one lock, so only another process can compile beside this one. */
#include "backends/opencl/opencl.h"
#include "backends/process.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

Bytes opencl_compile_elsewhere(Arena *arena, const OpenCLDevice *device, const char *source) {
    const char *helper = program_of_ours(arena, "portfire-rtc");
    if (!helper) {
        return (Bytes){0};
    }
    const char *folder = temporary_directory(arena);
    const char *source_path = string_printf(arena, "%s/kernels.cl", folder);
    const char *binary_path = string_printf(arena, "%s/kernels.bin", folder);
    NewFile *file = file_create(arena, source_path);
    file_write(file, source, strlen(source));
    file_commit(file);
    const char *words[] = {helper,      "opencl",    device->identity,
                           source_path, binary_path, device->build_options};
    const Outcome outcome =
        process_run(arena, (Strings){words, COUNT_OF(words), COUNT_OF(words)}, folder);
    return outcome.status == 0 && access(binary_path, R_OK) == 0 ? file_read(arena, binary_path)
                                                                 : (Bytes){0};
}
