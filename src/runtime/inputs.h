/* What the user has bound to a plan's inputs, and whether it fits. */
#ifndef RUNTIME_INPUTS_H
#define RUNTIME_INPUTS_H

#include "runtime/workspace.h"

typedef struct Binding {
    bool bound;
    bool told_of_conversion;
    Tensor tensor;
    DeviceMemory *given; /* of a device tensor; else NULL */
    /* A buffer over host memory that was bound earlier. It is kept in case that memory is bound
     * again. */
    DeviceMemory *borrowed;
    bool in_place;     /* in this run, kernels read `given` or `borrowed` directly */
    Storage snapshot;  /* the data, if the user's would not have lasted */
    Storage converted; /* for a device that the host cannot convert into */
} Binding;

typedef struct Inputs {
    Arena *arena;
    const Plan *plan;
    int count; /* the plan's, which may be freed before these are */
    Binding *bindings;
    Measure *measures;
    Map by_name; /* of the bindings */
} Inputs;

Inputs *inputs_new(Arena *arena, const Plan *plan);
/* Checks all that can be checked of one input alone. With `snapshot`, the data is copied. */
void inputs_bind(Inputs *inputs, Arena *scratch, const Listener *listener, const char *name,
                 const Tensor *tensor, bool snapshot);
/* The same for a tensor in `memory`, which the binding holds. */
void inputs_bind_device(Inputs *inputs, Arena *scratch, const char *name, const Tensor *tensor,
                        DeviceMemory *memory);
void inputs_unbind(Inputs *inputs);
/* Fails unless all that must be bound is. */
const Measure *inputs_measure(Inputs *inputs, Arena *scratch);
/* Before workspace_prepare: tells it which inputs kernels can read where they lie. */
void inputs_place(Inputs *inputs, Device *device, Workspace *workspace);
/* After it: copies the others. */
void inputs_upload(Inputs *inputs, Device *device, Workspace *workspace);

#endif
