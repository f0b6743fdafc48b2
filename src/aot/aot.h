/* Ahead-of-time compilation: a .pfx file, or a folder that other programs can run. */
#ifndef AOT_AOT_H
#define AOT_AOT_H

#include "ir/graph.h"
#include "runtime/device.h"

typedef VEC(Device *) Devices;

typedef struct AotRequest {
    const Program *program;
    Devices targets;
    const char *path;          /* of the .pfx; may be NULL */
    const char *directory;     /* for the source, binary, weights and plan; may be NULL */
    const pf_tensors *samples; /* to store in the .pfx; may be NULL */
} AotRequest;

void aot_compile(Text *report, const AotRequest *request, const pf_options *options);

#endif
