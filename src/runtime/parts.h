/* A long source is compiled in parts, each on a core of its own, and each becomes a module.
 *
 * The binary of a single part is the backend's own. That of several is "PFPARTS1", their number,
 * and for each its number of kernels, its size in bytes and those bytes; numbers are uint64. */
#ifndef RUNTIME_PARTS_H
#define RUNTIME_PARTS_H

#include "base/file.h"
#include "runtime/device.h"

/* Consecutive kernels. */
typedef struct Part {
    int first, count;
    Bytes binary;
} Part;

typedef VEC(Part) Parts;

/* How many parts are worth their fixed cost for this source, on this device and host. */
int parts_wanted(const Device *device, const pf_module_source *source);
/* Compiles in at most `most` parts. */
Bytes parts_compile(Arena *arena, Device *device, const pf_module_source *source, int most);
/* None if the binary is damaged, or is for another number of kernels. */
Parts parts_of_binary(Arena *arena, Bytes binary, int kernel_count);
pf_module_source part_source(Arena *arena, const pf_module_source *whole, const Part *part);

#endif
