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
    Tensor tensor; /* NO_DTYPE for None, and once it is taken */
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
    Weights *weights;
    Solver *solver;
    Inputs *inputs;
    Workspace *workspace;
    int fault; /* the number of the BUFFER_FAULT buffer; -1 if no kernel can report a fault */
    int64_t read_back;    /* where the device copies a number, perhaps after a failure */
    bool in_flight;       /* a run was submitted, and not yet waited for */
    int64_t failed_waits; /* the device's count when the run was submitted */
    bool settled;         /* its work has ended, and is undone if it failed */
    bool may_undo;        /* it is not settled, and a failure would change state back */
    pf_error *failure;    /* until executable_wait reports it */
    pf_results results_wanted;
    bool has_results;
    Result *results; /* the plan's outputs, then its mutated inputs */
    int64_t launches;
    int steps_passed; /* by the latest run: decides what a failure must undo */
    /* NULL unless it has joined other ranks. Without them, collectives give zeroes, which is enough
     * to time it. */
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
void executable_bind_device(Executable *executable, const char *name, const Tensor *tensor,
                            DeviceMemory *memory);

/* `timeline` may be NULL. After a failure of either, no work is pending. */
void executable_submit(Executable *executable, pf_results results, Timeline *timeline);
/* Also waits for another program's run that may yet undo its writes to shared state. */
void executable_wait(Executable *executable);
/* Both, with results on the host. */
void executable_run(Executable *executable, Timeline *timeline);
/* The memory of `results[index]`, with a hold for the caller. Fails unless it can be handed over.
 */
DeviceMemory *executable_take(Executable *executable, int index);

#endif
