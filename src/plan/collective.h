/* The names of collectives, which are PyTorch's. */
#ifndef PLAN_COLLECTIVE_H
#define PLAN_COLLECTIVE_H

#include "plan/plan.h"

const char *collective_kind_name(CollectiveKind kind);
const char *reduction_name(ReduceOp reduction);
/* As in gloo, only floats have an average, and they have no bitwise reductions. */
bool reduction_takes(ReduceOp reduction, DType dtype);
/* Such as "all_reduce (sum) in group '0'". */
const char *collective_title(Arena *arena, const Collective *collective);

#endif
