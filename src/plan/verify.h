/* Checking a plan that came from a file. The host can then print and run it without a stray access,
 * but nothing here keeps a kernel inside its buffers, or makes a loop end. */
#ifndef PLAN_VERIFY_H
#define PLAN_VERIFY_H

#include "plan/plan.h"

/* Both fail with PF_BAD_INPUT, or with PF_UNSUPPORTED for an operation that is not known. */
void plan_verify(Arena *arena, const Plan *plan);
void kernel_verify(Arena *scratch, const pf_kernel *kernel);

/* Inside a context that names the part at fault. */
void plan_require(bool condition, const char *flaw);

#endif
