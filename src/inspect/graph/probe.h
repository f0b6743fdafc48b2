/* Watching the values inside a model, by making them outputs of a copy. */
#ifndef INSPECT_GRAPH_PROBE_H
#define INSPECT_GRAPH_PROBE_H

#include "ir/graph.h"
#include "runtime/device.h"
#include "runtime/tensors.h"

typedef struct Probe {
    /* "handle/H/K" for result K of the last node whose tag has the numeric_debug_handle H. A node
     * with no handle goes by its result's name, as "value/NAME". */
    const char *key;
    const Node *node;
    int result;
    int position;       /* of the node in its graph */
    int last_use;       /* the position of the last node that reads it; INT_MAX for an output */
    bool ends_sequence; /* several nodes have its handle */
} Probe;

typedef VEC(Probe) Probes;

/* The tensors that the nodes of the main graph make, in order. */
Probes probes_list(Arena *arena, const Program *program);
/* Compiles and runs a copy of the program, and gives the value of each probe under its key. */
pf_tensors *probes_observe(Arena *arena, const Program *program, Probes probes,
                           const pf_tensors *inputs, Device *device, const pf_options *options);

#endif
