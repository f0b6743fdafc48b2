/* Launches on PoCL's CPU device, chained so that its threads do not sleep between them.
 *
 * There, each command wakes all threads anew, which takes longer than a small kernel, and often
 * leaves two of them on one core. So the first launch enqueues a module's entry kernel with a group
 * for each thread, and those groups go on to run the launches that are submitted after it. They
 * stay for a moment after a finish too, in case another run follows. */
#ifndef BACKENDS_OPENCL_CHAIN_H
#define BACKENDS_OPENCL_CHAIN_H

#include "backends/opencl/opencl.h"

#define ENTRY_KERNEL "portfire_entry"

/* A module's function for groups `first` to below `end` of one of its kernels. The arguments are
 * the buffers' addresses, then the scalars. */
typedef void RunGroups(int64_t kernel, const int64_t *arguments, int64_t first, int64_t end);

typedef struct ChainedLaunch {
    cl_kernel entry;
    RunGroups *run;
    int64_t kernel, groups;
    const int64_t *arguments;
} ChainedLaunch;

/* pocl_entry.c */

/* The source with one entry kernel in place of all those that only call a function. */
const char *source_with_entry(Arena *arena, const pf_module_source *source);
/* Enqueues so many groups of an entry kernel. Each calls host(data, the module's function). */
cl_int enqueue_entry(const OpenCLDevice *device, cl_kernel entry, size_t groups,
                     void (*host)(void *data, RunGroups *run), void *data);
/* The function of an entry kernel's module. It stays loaded as long as the arena lives. */
RunGroups *entry_function(Arena *arena, OpenCLDevice *device, cl_kernel entry);

/* chain.c. A device's `chain` may be NULL; the functions from chain_break on accept that. */

/* Lives as long as the arena, which must not be freed while work is pending. */
struct Chain *chain_new(Arena *arena, int threads);
/* Only after chain_end. Threads beyond the usable cores would spin where others wait to run. */
void chain_limit_threads(struct Chain *chain, int cores);
/* The launch must live until chain_finish. With `seconds`, waits for it and gives its time. */
cl_int chain_launch(OpenCLDevice *device, const ChainedLaunch *launch, double *seconds);
/* To be called before anything else is enqueued, so that later launches come after that. */
void chain_break(OpenCLDevice *device);
/* Waits for all the work so far. */
cl_int chain_finish(OpenCLDevice *device);
/* Also waits until the threads have left the entry kernel. */
cl_int chain_end(OpenCLDevice *device);
/* Chained launches hold no references, so this must come before whatever they use is released. */
void chain_drain(OpenCLDevice *device);

#endif
