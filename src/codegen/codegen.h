/* From a graph to a plan for one device. */
#ifndef CODEGEN_CODEGEN_H
#define CODEGEN_CODEGEN_H

#include "ir/graph.h"
#include "plan/plan.h"

#include <portfire/backend.h>

typedef enum ScheduleFamily { SCHEDULE_FOR_DEVICE, SCHEDULE_CPU, SCHEDULE_GPU } ScheduleFamily;

/* By step of an earlier plan for the same program and device: how many sizes smaller that launch's
 * tiles are to be, so that they need fewer registers. The steps stay the same. */
typedef struct Shrinkage {
    const int *items;
    int count;
} Shrinkage;

typedef struct CodegenOptions {
    ScheduleFamily family;
    bool library_matmul;
    Shrinkage shrinkage;
} CodegenOptions;

/* The program must be functional, with no composite operator left. The plan lives in the program's
 * arena, and its pieces point into the program's weights. */
Plan *generate_plan(Program *program, const pf_device_info *device, const CodegenOptions *options);

#endif
