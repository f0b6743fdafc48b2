/* Maps and reductions on a CPU whose innermost loop does not suit vectors. */
#ifndef CODEGEN_CPU_LAYOUTS_H
#define CODEGEN_CPU_LAYOUTS_H

#include "codegen/cpu/cpu.h"

/* gather.c. If the stage gathers the same columns from many rows, and that pays, moves its work to
 * stages `before` it that run across the rows. */
void cpu_turn_gathers(Codegen *g, Stage *stage, Stages *before);

/* interleave.c */

/* Whether the stage is a map that weaves a few rows together, such as a picture's channels. */
bool cpu_interleaves(const Stage *stage);
void cpu_schedule_interleave(Codegen *g, Stage *stage);

#endif
