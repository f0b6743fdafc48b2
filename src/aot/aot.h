/* Ahead-of-time compilation: a .pfx file, or a folder that other programs can run. */
#ifndef AOT_AOT_H
#define AOT_AOT_H

#include "ir/graph.h"
#include "runtime/device.h"

typedef VEC(Device *) Devices;

typedef struct AotProgram {
    const char *name;
    const Program *program;
    Names weights;             /* the qualified names of those that it uses */
    const pf_tensors *samples; /* to store in the .pfx; may be NULL */
} AotProgram;

typedef struct AotRequest {
    VEC(AotProgram) programs; /* only the first is tuned, or written to the directory */
    Map written;              /* as for keep_as_state */
    Devices targets;
    const char *path;      /* of the .pfx; may be NULL */
    const char *directory; /* for the source, binary, weights and plan; may be NULL */
} AotRequest;

void aot_compile(Text *report, const AotRequest *request, const pf_options *options);

#endif
