/* Checking a plan, new or from a file. The host can then print and run it without a stray access,
 * but nothing here keeps a kernel inside its buffers, or makes a loop end. */
#ifndef PLAN_VERIFY_H
#define PLAN_VERIFY_H

#include "kernel/verify.h"
#include "plan/plan.h"

/* Fails with PF_BAD_INPUT, or with PF_UNSUPPORTED for an operation that is not known. */
void plan_verify(Arena *arena, const Plan *plan);

#endif
