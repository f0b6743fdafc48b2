/* A plan that is ready to run on a device. */
#ifndef RUNTIME_EXECUTABLE_H
#define RUNTIME_EXECUTABLE_H

#include "runtime/inputs.h"
#include "runtime/weights.h"
#include "runtime/workspace.h"

struct Collectives;

/* How a run reaches other ranks; runtime/distributed supplies these. */
typedef struct CollectiveHooks {
    /* Calls body(data), and fails on every rank if that fails on any. */
    void (*run)(struct Collectives *self, void (*body)(void *data), void *data);
    /* For a STEP_START, with no work pending. Returns the seconds that count as traffic. */
    double (*start)(struct Collectives *self, int position);
    /* The same for a STEP_WAIT. */
    double (*wait)(struct Collectives *self, int position);
} CollectiveHooks;

typedef struct Result {
    Tensor tensor; /* NO_DTYPE for None */
    Storage copy;  /* the data, unless the host reads it where the device left it */
} Result;

typedef struct Timing {
    int step;
    double seconds;
    int64_t flops, bytes;
    double fastest_seconds; /* only in a profile: its time in the fastest run */
} Timing;

/* The launches of one run, in order. Start one as {.arena = arena}. */
typedef struct Timeline {
    Arena *arena;
    VEC(Timing) launches;
} Timeline;

typedef struct Executable {
    Arena *arena;
    Arena *scratch;     /* for the messages of one call */
    Arena *file_holder; /* during a run: keeps the weights' file from being overwritten */
    Device *device;
    Listener listener;
    const Plan *plan;
    const Module *module;
    const Weights *weights;
    Solver *solver;
    Inputs *inputs;
    Workspace *workspace;
    Region *regions;
    const Region *fault; /* NULL if no kernel can report one */
    int64_t read_back;   /* where the device copies a number, perhaps after a failure */
    bool has_results;
    Result *results; /* the plan's outputs, then its mutated inputs */
    int64_t launches;
    int steps_passed; /* by the latest run: decides what a failure must undo */
    /* NULL unless it has joined other ranks. Then collectives give zeroes, which serves to time it.
     */
    struct Collectives *collectives;
    const CollectiveHooks *hooks; /* set together with `collectives` */
} Executable;

/* It lives in a child of the device's arena, and keeps no pointer into `plan` or its weights. */
Executable *executable_new(Device *device, const Plan *plan, const Cache *cache,
                           const Listener *listener);
/* The same for a plan from a .pfx, whose file must outlast it. `binary` is as for module_load. */
Executable *executable_load(Device *device, const Plan *plan, Bytes binary, const Cache *cache,
                            const Listener *listener);

/* `tensor` is dense. Its data is read by each run, unless it is a result, which is copied now. */
void executable_bind(Executable *executable, const char *name, const Tensor *tensor);
/* `timeline` may be NULL. No work is pending afterwards, even after a failure. */
void executable_run(Executable *executable, Timeline *timeline);

#endif
