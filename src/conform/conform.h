/* The conformance suite: does a backend do what backend.h and kernel.h say? */
#ifndef CONFORM_CONFORM_H
#define CONFORM_CONFORM_H

#include "ir/graph.h"
#include "plan/plan.h"
#include "runtime/device.h"

/* The device under test, and the way from a graph to a plan for it. */
typedef struct Subject {
    const pf_options *options;
    Device *(*open)(Arena *arena, const pf_options *options);
    Plan *(*plan)(Program *program, Device *device, const pf_options *options);
} Subject;

/* Prints a row for each check, and returns how many failed. */
int conform(Text *table, const Subject *subject);

#endif
