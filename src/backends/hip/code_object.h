/* Reading the metadata of AMD's code objects. All of these fail with PF_BAD_INPUT on damage. */
#ifndef BACKENDS_HIP_CODE_OBJECT_H
#define BACKENDS_HIP_CODE_OBJECT_H

#include "base/file.h"

#include <portfire/backend.h>

/* For any machine: its tables and segments must lie within the bytes. */
void check_elf_is_whole(Bytes image);
bool is_amd_code_object(Bytes image);
/* Such as "gfx90a" or "gfx90a:xnack-". */
const char *code_object_target(Arena *arena, Bytes image);
int code_object_version(Bytes image);
/* Sets all but the waves. */
void code_object_usage(Bytes image, const char *kernel, pf_kernel_usage *usage);

#endif
