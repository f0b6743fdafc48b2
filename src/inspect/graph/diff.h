/* Comparing two executions of a graph, node by node. */
#ifndef INSPECT_GRAPH_DIFF_H
#define INSPECT_GRAPH_DIFF_H

#include "ir/graph.h"
#include "runtime/device.h"

typedef struct DiffRequest {
    const Program *program;
    const pf_tensors *inputs;
    const pf_tensors *recorded; /* if NULL, the reference is a run with the options `reference` */
    pf_options subject, reference;
    double tolerance;
    Device *(*open_device)(Arena *arena, const pf_options *options);
} DiffRequest;

/* Fails with PF_MISMATCH, naming the first node that diverges. */
void diff_executions(Text *report, const DiffRequest *request);

#endif
