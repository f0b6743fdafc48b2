/* What the simulator's files share. It serves one thread, and the environment steers it:
 *   HIP_STAND_IN_TARGET   the GPUs, separated by commas: one gfx90a by default; or sm_90
 *   HIP_STAND_IN_FAIL     a function that fails; a number n, and the n-th call from now does; or
 *                         "abort", which hipInit then does
 *   HIP_STAND_IN_MEMORY   the device's bytes
 *   HIP_STAND_IN_UNITS    its compute units: with few, small problems get large tiles
 *   HIP_STAND_IN_VERSION  as hipRuntimeGetVersion gives it
 *   HIP_STAND_IN_LOADS    a library that hipInit loads
 *   HIP_STAND_IN_COUNTS   a file that gets a line of JSON for each launch: see counters.c */
#ifndef TESTS_DOUBLES_HIP_SIMULATOR_SIMULATOR_H
#define TESTS_DOUBLES_HIP_SIMULATOR_SIMULATOR_H

#include "thread.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* Nothing calls these but through dlsym. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#define EXPORT __attribute__((visibility("default")))

enum {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorInvalidImage = 200,
    hipErrorNotFound = 500,
    hipErrorLaunchFailure = 719,
    hipErrorStreamCaptureUnsupported = 900,
    hipErrorUnknown = 999
};

/* faults.c */
bool must_fail(const char *function);
bool under_address_sanitizer(void);
const char *counts_path(void); /* or NULL */
#define FAIL_IF_ASKED()                                                                            \
    if (must_fail(__func__)) {                                                                     \
        return hipErrorUnknown;                                                                    \
    }

/* runtime.c */
EXPORT const char *hipGetErrorName(int code);
const char *simulated_target(void);
unsigned wave_size(void);
int compute_units(void);
bool is_device_memory(const void *address, size_t bytes);
/* Zeroed, and counted by simulator_live_objects. */
void *new_object(size_t bytes);
int free_object(void *object);

/* waves.c. Returns NULL, or how the threads went astray. */
const char *run_kernel(const Kernel *kernel, unsigned groups, unsigned local_bytes,
                       const long *arguments);

/* counters.c */
void counters_note(unsigned lane, long number, const void *address, int bytes, bool writes);
/* Adds up what a wave has noted, once all its lanes have stopped. */
void counters_settle(void);
void counters_report(const char *kernel);

/* rewrite.c. Turns inline assembly into calls, and marks the accesses if they are to be counted. */
void rewrite_source(FILE *out, const char *source);

#endif
