/* The suite's hand-written kernels. Each function named draft_ takes an empty draft. */
#ifndef CONFORM_KERNELS_H
#define CONFORM_KERNELS_H

#include "conform/plan_check.h"
#include "kernel/matrix_forms.h"

/* operations.c: every operation that the dtype has, over awkward values. */
void draft_operations(Draft *draft, const pf_device_info *device, DType dtype, int lanes);

/* structures.c: each group reverses its threads' numbers through local memory; then, on a device
 * with shuffles, each wave sums them. */
void draft_groups(Draft *draft, const pf_device_info *device, bool with_barrier);
/* The number of results that are wrong. */
int count_group_faults(const Draft *draft, const pf_device_info *device);

/* matrix.c: PF_OP_MATRIX on one wave. */
void draft_matrix(Draft *draft, const pf_device_info *device, const MatrixInstruction *matrix);
/* Each matrix instruction, and each other operation that has a feature bit for fast tiles. */
void check_tile_operations(Suite *suite);

#endif
