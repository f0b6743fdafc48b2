/* A plan's kernels, compiled and loaded on a device. */
#ifndef RUNTIME_MODULE_H
#define RUNTIME_MODULE_H

#include "plan/plan.h"
#include "runtime/cache.h"
#include "runtime/parts.h"

typedef struct Module {
    Device *device;
    Parts parts;
    pf_backend_module **handles; /* by part */
    bool from_cache;
    const pf_kernel_usage *usages; /* as from module_measure */
} Module;

pf_module_source module_source(Arena *arena, const Device *device, const Plan *plan);
/* Compiles in as many parts as is worthwhile. For a single part, use parts_compile. */
Bytes module_compile(Arena *arena, Device *device, const pf_module_source *source);
/* What each kernel takes of the device, or NULL if the backend cannot tell. */
pf_kernel_usage *module_measure(Arena *arena, Device *device, const Plan *plan, Parts parts);
/* The module is unloaded with `arena`, after that arena's children are freed. `prebuilt` is a
 * binary to try before the cache, and may have no data. */
Module *module_load(Arena *arena, Device *device, const Plan *plan, Bytes prebuilt,
                    const Cache *cache, const Listener *listener);

/* `arguments.kernel` is a position in the plan. */
pf_backend_launch *module_bind(const Module *module, pf_launch_arguments arguments);

#endif
