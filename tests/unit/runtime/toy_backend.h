/* A backend that watches how the runtime uses it. Its kernels are C functions on int64 buffers.
 * Work waits in a queue until `finish`, so that a result read too early is a wrong one. */
#ifndef TESTS_UNIT_RUNTIME_TOY_BACKEND_H
#define TESTS_UNIT_RUNTIME_TOY_BACKEND_H

#include <portfire/backend.h>
#include <stdbool.h>

/* The kernels go by their position in a module. */
typedef enum ToyKernel {
    TOY_ADD,           /* (a, b, sum; count): a[i] + b[0] */
    TOY_COUNT_NONZERO, /* (a, count, fault; count): sets the fault if an element is negative */
    TOY_KEEP_NONZERO,  /* (a, kept; count) */
    TOY_INCREMENT,     /* (a; count) */
    TOY_KERNEL_COUNT
} ToyKernel;

typedef struct Toy {
    bool host_memory;
    int64_t max_buffer_bytes;
    const char *driver;
    int rejected_binaries; /* how many loads are still to be refused */
    int fail_at;           /* the fallible call, counted from 1, that is to fail */
    int calls, compiles, allocations, borrows, binds;
    int held; /* devices, modules, buffers and launches */
} Toy;

extern Toy toy;
/* Has a simulated device, a CPU and a GPU, in that order. */
extern const pf_backend toy_backend;

#endif
