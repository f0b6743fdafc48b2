/* The way from a graph to something that runs, as the options ask. */
#ifndef COMPILER_PIPELINE_H
#define COMPILER_PIPELINE_H

#include "compiler/spills/retry.h"
#include "ir/graph.h"
#include "runtime/executable.h"

/* The passes that leave a program fit to be saved. */
void pipeline_optimize(Program *program, const pf_options *options, Text *statistics);

/* These four consume the program. The plan lives in its arena, and the executable in the
 * device's. */
Plan *pipeline_plan(Program *program, Device *device, const pf_options *options);
void pipeline_report_stages(Text *text, Program *program, Device *device,
                            const pf_options *options);
/* For ahead-of-time compilation, which never uses a library's matmuls. */
void pipeline_compile_aot(Program *program, Device *device, const pf_options *options,
                          PlanCompiler compile, void *data);
Executable *pipeline_compile(Program *program, Device *device, const pf_options *options);

#endif
