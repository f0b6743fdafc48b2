/* Checking that a kernel is well formed and well typed, so that it can be printed. */
#ifndef KERNEL_VERIFY_H
#define KERNEL_VERIFY_H

#include "base/arena.h"

#include <portfire/kernel.h>

/* Fails with PF_BAD_INPUT, or with PF_UNSUPPORTED for an operation that is not known. */
void kernel_verify(Arena *scratch, const pf_kernel *kernel);

/* Fails unless the condition holds. Call it inside a context that names the part at fault. */
void plan_require(bool condition, const char *flaw);

#endif
