/* What the user has bound to a plan's inputs, and whether it fits. */
#ifndef RUNTIME_INPUTS_H
#define RUNTIME_INPUTS_H

#include "plan/symbols.h"
#include "runtime/storage.h"

typedef struct Binding {
    bool bound;
    bool told_of_conversion;
    Tensor tensor;
    Storage snapshot;  /* the data, if the user's would not have lasted */
    Storage converted; /* for a device that the host cannot convert into */
} Binding;

typedef struct Inputs {
    Arena *arena;
    const Plan *plan;
    Binding *bindings;
    Measure *measures;
} Inputs;

Inputs *inputs_new(Arena *arena, const Plan *plan);
/* Checks all that can be checked of one input alone. With `snapshot`, the data is copied. */
void inputs_bind(Inputs *inputs, Arena *scratch, const Listener *listener, const char *name,
                 const Tensor *tensor, bool snapshot);
/* Fails unless all that must be bound is. */
const Measure *inputs_measure(Inputs *inputs, Arena *scratch);
/* Copies the tensors into those of the plan's buffers that have a region. */
void inputs_upload(Inputs *inputs, Device *device, const Region *regions);

#endif
