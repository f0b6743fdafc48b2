/* Kernels as source text in a C-family dialect. */
#ifndef KERNEL_PRINT_H
#define KERNEL_PRINT_H

#include "base/arena.h"

#include <portfire/backend.h>

/* `comments` is NULL, or has the whole lines to put above each kernel. */
const char *print_source(Arena *arena, const pf_kernel *const *kernels, int count,
                         const pf_dialect *given, const char *const *comments);

#endif
