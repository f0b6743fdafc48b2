/* A reduction as MPI is asked for it. Half types travel as float32, so they are rounded once. */
#ifndef RUNTIME_DISTRIBUTED_REDUCTION_H
#define RUNTIME_DISTRIBUTED_REDUCTION_H

#include "plan/plan.h"
#include "runtime/distributed/transport.h"

typedef struct HostReduction {
    DType dtype;
    HostOperand operand;
    int operand_bytes;
    HostCombiner combiner;
    int divisor; /* 1 unless it is an average */
} HostReduction;

HostReduction host_reduction(ReduceOp op, DType dtype, int members);
void reduction_load(const HostReduction *reduction, void *operands, const void *elements,
                    int64_t count);
/* Also changes the operands, for an average. */
void reduction_store(const HostReduction *reduction, void *elements, void *operands, int64_t count);

#endif
