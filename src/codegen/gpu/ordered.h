/* Scans, sorts and scatters on a GPU. */
#ifndef CODEGEN_GPU_ORDERED_H
#define CODEGEN_GPU_ORDERED_H

#include "codegen/emit/ordered.h"
#include "codegen/gpu/gpu.h"

void gpu_schedule_scan(Codegen *g, Stage *stage);
void gpu_schedule_sort(Codegen *g, Stage *stage);
void gpu_schedule_scatter(Codegen *g, Stage *stage);

/* For threads that each do long, independent work: small groups spread them over more compute
 * units. */
static inline Kernel *one_wave_kernel(Codegen *g) {
    return kernel_new(g, power_of_two_from(g->device->wave_size, gpu_most_threads(g)), false);
}

/* Whether so many threads give each compute unit a wave. */
static inline bool threads_fill_device(const Codegen *g, Size threads) {
    return size_guess(threads) >= (int64_t)g->device->compute_units * g->device->wave_size;
}

#endif
