/* Passes treat tensors as plain values, but PyTorch, which runs what is saved, shares memory
 * between them. This keeps that from showing in the outputs. */
#ifndef PASSES_OUTPUTS_H
#define PASSES_OUTPUTS_H

#include "passes/run.h"

/* For each user output, whether it may share memory with an input of the graph. */
const bool *outputs_that_view_inputs(Arena *arena, const Graph *graph);
/* Copies the outputs that need it. `was_view` is what the above said before the passes ran. */
void separate_outputs(PassRun *run, const bool *was_view);

#endif
