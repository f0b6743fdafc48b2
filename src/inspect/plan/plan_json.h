/* A model that was compiled to be looked at, or run by another program. */
#ifndef INSPECT_PLAN_PLAN_JSON_H
#define INSPECT_PLAN_PLAN_JSON_H

#include "runtime/module.h"

typedef struct Emitted {
    const Plan *plan;
    Device *device;
    pf_kernel_usage *usages; /* of each kernel; NULL if the backend cannot tell */
    int64_t *weight_offsets; /* of each buffer in the file of weights; -1 if it is no weight */
    const char *source_file, *binary_file, *weights_file; /* the first two may be NULL */
} Emitted;

/* The contents of plan.json, which docs/reference/compiled-formats.md describes. */
void report_plan_json(Text *text, const Emitted *emitted);

#endif
