/* What the caller of code generation may decide. */
#ifndef CODEGEN_STAGES_OPTIONS_H
#define CODEGEN_STAGES_OPTIONS_H

#include "base/arena.h"

typedef enum ScheduleFamily { SCHEDULE_FOR_DEVICE, SCHEDULE_CPU, SCHEDULE_GPU } ScheduleFamily;

/* For each step of an earlier plan for the same program and device: by how many sizes to shrink
 * that launch's tiles, so that they need fewer registers. */
typedef struct TileReductions {
    const int *items;
    int count;
} TileReductions;

/* A schedule's decisions are overridden by a config: text such as "tile=6x2 parts=4". */
#define LIBRARY_CONFIG "library=1"

/* Where the entry with this name starts, or NULL. `name` may be a whole entry. */
const char *config_find(const char *config, const char *name);

/* A config entry that a knob offers and that is not in effect. */
typedef struct Alternative {
    const char *entry;
    int rank; /* among those of its name, by the cost model */
} Alternative;

/* Stages that are scheduled together, with decisions that tuning may change. */
typedef struct TuningTask {
    const char *key;   /* the same wherever, in any program, the same work is done */
    const char *label; /* for people */
    const char *config;
    int first_stage, stage_count;
    int size_class; /* its number */
    int first_step, end_step;
    VEC(Alternative) alternatives;
    VEC(int) results; /* of a trial: the plan's buffers that hold its answer */
} TuningTask;

typedef VEC(TuningTask) TuningTasks;

typedef struct CodegenOptions {
    ScheduleFamily family;
    bool library_matmul;
    TileReductions tile_reductions;
    /* Gives the config for a task, or "". Without it there are no tasks. */
    const char *(*config_for)(void *config_source, const char *key);
    void *config_source;
    TuningTasks
        *tasks; /* unless NULL, becomes those that have alternatives, in the program's arena */
} CodegenOptions;

#endif
