/* A plan's kernels as source text in a C-family dialect. */
#ifndef PLAN_SOURCE_H
#define PLAN_SOURCE_H

#include "plan/plan.h"

#include <portfire/backend.h>

/* The text to compile and to key a cache by. Nothing of the archive's is in it. */
const char *print_kernels(Arena *arena, const Plan *plan, const pf_dialect *dialect);
/* The same for a person: a comment above each kernel lists the nodes that it does the work of. */
const char *print_kernels_with_origins(Arena *arena, const Plan *plan, const pf_dialect *dialect);

#endif
