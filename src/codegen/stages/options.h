/* What the caller of code generation may decide. */
#ifndef CODEGEN_STAGES_OPTIONS_H
#define CODEGEN_STAGES_OPTIONS_H

#include "base/arena.h"

typedef enum ScheduleFamily { SCHEDULE_FOR_DEVICE, SCHEDULE_CPU, SCHEDULE_GPU } ScheduleFamily;

/* By step of an earlier plan for the same program and device: how many sizes smaller that launch's
 * tiles are to be, so that they need fewer registers. The steps stay the same. */
typedef struct Shrinkage {
    const int *items;
    int count;
} Shrinkage;

/* A schedule's decisions are overridden by picks: text such as "tile=6x2 parts=4". */
#define LIBRARY_PICK "library=1"

/* Where the pick with this name starts, or NULL. `name` may be a whole pick. */
const char *pick_named(const char *picks, const char *name);

/* A pick that is on offer and not in effect. */
typedef struct Alternative {
    const char *pick;
    int rank; /* among those of its name, by the cost model */
} Alternative;

/* Stages that are scheduled together, with decisions that tuning may change. */
typedef struct Site {
    const char *key;   /* the same wherever, in any program, the same work is done */
    const char *label; /* for people */
    const char *picks;
    int first_stage, stage_count;
    int first_step, end_step;
    VEC(Alternative) alternatives;
    VEC(int) results; /* of a trial: the plan's buffers that hold its answer */
} Site;

typedef VEC(Site) Sites;

typedef struct CodegenOptions {
    ScheduleFamily family;
    bool library_matmul;
    Shrinkage shrinkage;
    /* Gives the picks for a site, or "". Without it there are no sites. */
    const char *(*picks_for)(void *picker, const char *key);
    void *picker;
    Sites *sites; /* unless NULL, becomes those that have alternatives, in the program's arena */
} CodegenOptions;

#endif
