/* Detaching a plan from the graph that it was generated from. */
#ifndef PLAN_COPY_H
#define PLAN_COPY_H

#include "plan/plan.h"

/* The copy shares nothing with the original, and its buffers have no parts. */
Plan *plan_copy(Arena *arena, const Plan *plan);

#endif
