/* The matrix instructions of a device: those in its table, and those that matrix_unit stands for.
 */
#ifndef KERNEL_MATRIX_FORMS_H
#define KERNEL_MATRIX_FORMS_H

#include "base/dtype.h"

#include <portfire/backend.h>

enum { MATRIX_SIDE = 16 };

typedef struct MatrixInstruction {
    pf_matrix_form form;
    int64_t immediate; /* of PF_OP_MATRIX */
} MatrixInstruction;

/* Number `index` of them, or false past the last. */
bool matrix_instruction_at(const pf_device_info *device, int index, MatrixInstruction *found);
bool has_matrix_instructions(const pf_device_info *device);

/* The dtype of the factors, from the immediate of a PF_OP_MATRIX. */
static inline DType matrix_factor_dtype(int64_t immediate) {
    return (DType)(immediate & UINT8_MAX);
}

int matrix_layout_lanes(const pf_matrix_layout *layout);
/* Which element this lane of this thread holds. */
pf_matrix_offset matrix_layout_at(const pf_matrix_layout *layout, int thread, int lane);

#endif
