/* What is known of each GPU architecture without asking a device. */
#ifndef BACKENDS_HIP_TARGETS_H
#define BACKENDS_HIP_TARGETS_H

#include "backends/hip/platform.h"

/* What limits the waves on one SIMD unit. */
typedef struct Simd {
    int registers, granule; /* vector registers of a lane, and the step they are given out in */
    int most_waves;
} Simd;

typedef struct Target {
    const char *name;
    Vendor vendor;
    int wave_size;
    pf_matrix_unit matrix_unit;
    bool has_bfloat16_matrix;
    int local_kib;
    int compute_units; /* of a typical product, as HIP counts them */
    Simd simd;         /* zeroes if not known */
} Target;

/* NULL past the end, and for an unknown name. */
const Target *target_at(int index);
const Target *target_named(const char *name);
/* Sets the waves and their limit from the rest. */
void target_occupancy(const Target *target, int group_size, pf_kernel_usage *usage);

#endif
