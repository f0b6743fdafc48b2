/* The way from a graph to something that runs, as the options ask. */
#ifndef API_PIPELINE_H
#define API_PIPELINE_H

#include "api/fitting.h"
#include "ir/graph.h"
#include "runtime/executable.h"

/* The passes that leave a program fit to be saved. */
void pipeline_optimize(Program *program, const pf_options *options, Text *statistics);

Device *pipeline_device(Arena *arena, const pf_options *options);
void pipeline_print_devices(Text *text, const pf_options *options);
void pipeline_print_targets(Text *text, const pf_options *options);
/* These three use the program up. The plan lives in its arena, and the executable in the device's.
 */
Plan *pipeline_plan(Program *program, Device *device, const pf_options *options);
/* For what is compiled ahead of time, and so has no library's matmuls. */
void pipeline_fit(Program *program, Device *device, const pf_options *options, PlanCompiler compile,
                  void *data);
Executable *pipeline_compile(Program *program, Device *device, const pf_options *options);

#endif
