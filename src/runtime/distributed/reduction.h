/* The arithmetic of collectives, on the host. */
#ifndef RUNTIME_DISTRIBUTED_REDUCTION_H
#define RUNTIME_DISTRIBUTED_REDUCTION_H

#include "plan/plan.h"

/* Combines `count` elements of each part, from the first part to the last, so that whoever does it
 * gets the same bits. Half types are combined in float32 and rounded once. Integers wrap around,
 * the sum of bools is their `or`, and the minimum or maximum with a NaN is NaN. */
void reduce_parts(ReduceOp op, DType dtype, const uint8_t *const *parts, int part_count,
                  int64_t count, uint8_t *result);

#endif
