/* Scans, sorts, scatters and segments on a CPU. */
#ifndef CODEGEN_CPU_ORDERED_H
#define CODEGEN_CPU_ORDERED_H

#include "codegen/cpu/cpu.h"
#include "codegen/emit/ordered.h"

void cpu_schedule_scan(Codegen *g, Stage *stage);
void cpu_schedule_sort(Codegen *g, Stage *stage);
void cpu_schedule_scatter(Codegen *g, Stage *stage);

static inline void cpu_schedule_segments(Codegen *g, const Stage *stage) {
    enum { ACCUMULATORS = 8 };
    schedule_segments(kernel_new(g, 1, true), stage, cpu_lanes(g, stage_result_dtype(stage)),
                      ACCUMULATORS);
}

#endif
