/* A family of schedules: how stages become kernels on one kind of device. */
#ifndef CODEGEN_STAGES_SCHEDULES_H
#define CODEGEN_STAGES_SCHEDULES_H

#include "codegen/stages/stage.h"

typedef struct Schedules {
    /* Whether to keep this attention as one stage, rather than lower it to its parts. */
    bool (*fuses_attention)(const Codegen *g, const Stage *attention);
    /* Whether a map may be inlined into an operand of a contraction or of attention, which would
     * then be `operand`. */
    bool (*takes_operand)(Codegen *g, const Stage *stage, int position, const Term *operand);
    /* Between two rounds of fusion: may change `stage`, and add others to `before` it. */
    void (*prepare)(Codegen *g, Stage *stage, Stages *before);
    /* Adds the launches for one or more stages from `first` on, and returns how many it took. */
    int (*schedule)(Codegen *g, int first);
    /* Adds the launch for a map that is not among the stages. */
    void (*schedule_map)(Codegen *g, Stage *map);
    /* Whether a contraction may store its results as `fused` does. NULL if it always may. */
    bool (*takes_epilogue)(const Stage *contraction, const Stage *fused);
} Schedules;

extern const Schedules cpu_schedules, gpu_schedules;

#endif
