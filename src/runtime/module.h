/* A plan's kernels, compiled and loaded on a device. */
#ifndef RUNTIME_MODULE_H
#define RUNTIME_MODULE_H

#include "plan/plan.h"
#include "runtime/cache.h"
#include "runtime/device.h"

typedef struct Module {
    Device *device;
    pf_backend_module *handle; /* NULL if the plan has no kernels */
    bool from_cache;
} Module;

pf_module_source module_source(Arena *arena, const Device *device, const Plan *plan);
Bytes module_compile(Arena *arena, Device *device, const pf_module_source *source);
/* The module is unloaded with `arena`, after that arena's children are freed. */
Module *module_load(Arena *arena, Device *device, const Plan *plan, const Cache *cache,
                    const Listener *listener);

#endif
