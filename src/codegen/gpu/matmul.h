/* What is decided about a contraction before its kernel is written. */
#ifndef CODEGEN_GPU_MATMUL_H
#define CODEGEN_GPU_MATMUL_H

#include "codegen/gpu/loader.h"

typedef struct GpuMatmul {
    Loops batch;
    MatrixOperand operands[2]; /* by side */
    OperandAccess accesses[2];
    Tiling tiling;
    int depth, buffers; /* of the local tiles */
    int parts;          /* of the whole depth, each of which has groups of its own */
} GpuMatmul;

/* Also lays the weights out anew, if they do not run along the depth. */
GpuMatmul plan_matmul(Codegen *g, const Stage *stage);

#endif
