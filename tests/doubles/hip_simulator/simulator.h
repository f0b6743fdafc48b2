/* What the simulator's files share. It serves one thread, and the environment steers it:
 *   HIP_STAND_IN_TARGET  the GPU: gfx90a by default
 *   HIP_STAND_IN_FAIL    a function that fails; or a number n, and the n-th call from now does
 *   HIP_STAND_IN_MEMORY  the device's bytes */
#ifndef TESTS_DOUBLES_HIP_SIMULATOR_SIMULATOR_H
#define TESTS_DOUBLES_HIP_SIMULATOR_SIMULATOR_H

#include "thread.h"

#include <stdbool.h>
#include <stddef.h>

/* Nothing calls these but through dlsym. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#define EXPORT __attribute__((visibility("default")))

enum {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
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
#define FAIL_IF_ASKED()                                                                            \
    if (must_fail(__func__)) {                                                                     \
        return hipErrorUnknown;                                                                    \
    }

/* runtime.c */
unsigned wave_size(void);
bool is_device_memory(const void *address, size_t bytes);
/* Zeroed, and counted by simulator_live_objects. */
void *new_object(size_t bytes);
int free_object(void *object);

/* waves.c. Returns NULL, or how the threads went astray. */
const char *run_kernel(const Kernel *kernel, unsigned groups, const long *arguments);

#endif
