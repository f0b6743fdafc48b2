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
    int compute_units;    /* of a typical product, as HIP counts them */
    Simd simd;            /* zeroes if not known */
    const char *generic;  /* the generic target whose code it also runs, or NULL */
    const char *features; /* such as ":sramecc+:xnack-", or ""; set by target_parse */
} Target;

/* NULL past the end, and for an unknown name. */
const Target *target_at(int index);
const Target *target_named(const char *name);
/* As in pf_device_info.target. */
enum { MOST_TARGET_BYTES = 64 };

/* Reads a target ID such as "gfx90a:xnack-"; false if it is malformed. A name that is not in the
 * table gets no matrix instructions, and it is left to the compiler to know it or not. */
bool target_parse(Arena *arena, const char *id, Target *target);
/* Of AMD's: 9 for gfx90a, 11 for gfx1100 and for gfx11-generic. */
int target_generation(const char *name);
bool target_is_generic(const char *name);
/* NVIDIA's mma.sync of 16x8x16, ldmatrix and cp.async, which came together with sm_80. */
bool target_has_mma(const Target *target);
/* These two are as in pf_device_info. */
int target_cache_domains(const Target *target);
int64_t target_register_bytes(const Target *target);
/* Whether the device runs code that was compiled for that target ID. */
bool target_runs(const Target *device, const char *id);
/* Sets the waves and their limit from the rest. */
void target_occupancy(const Target *target, int group_size, pf_kernel_usage *usage);

#endif
