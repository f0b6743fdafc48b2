/* From a graph to a plan for one device. */
#ifndef CODEGEN_CODEGEN_H
#define CODEGEN_CODEGEN_H

#include "codegen/stages/options.h"
#include "ir/graph.h"
#include "plan/plan.h"

#include <portfire/backend.h>

/* The program must be functional, with no composite operator left. The plan lives in the program's
 * arena, and its parts point into the program's weights. */
Plan *generate_plan(Program *program, const pf_device_info *device, const CodegenOptions *options);

/* What happens to the stages before they are scheduled, in order. */
typedef enum Phase { PHASE_LOWER, PHASE_FUSE, PHASE_PREPARE, PHASE_FINISH, PHASE_COUNT } Phase;

extern const char *const phase_names[PHASE_COUNT];

/* Verifies and prints the stages as the phase `last` leaves them. */
void report_stages(Text *text, Program *program, const pf_device_info *device,
                   const CodegenOptions *options, Phase last);

/* A plan with only one trial for each of the options' tasks. The caller gives each task's stages
 * and config, and this fills in the rest. The trials read and write the plan's state buffers, which
 * have no initial contents and whose sizes may vary. */
Plan *generate_trials(Program *program, const pf_device_info *device,
                      const CodegenOptions *options);

bool uses_cpu_schedules(const pf_device_info *device, ScheduleFamily family);

#endif
