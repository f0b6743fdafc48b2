#include "runtime/module.h"

#include "plan/print.h"

#include <stdlib.h>

static void append_kernel(Text *key, const pf_kernel *kernel) {
    text_printf(key, "%s %d %d %d %d\n", kernel->name, kernel->group_size, kernel->scalar_count,
                kernel->memory_count, kernel->instruction_count);
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        text_printf(key, "%d %d %d %lld\n", memory->space, memory->dtype, memory->written,
                    (long long)memory->count);
    }
    text_append(key, kernel->instructions,
                (size_t)kernel->instruction_count * sizeof(pf_instruction));
}

/* A backend's compiler options follow from its driver string and Portfire's version. */
static Bytes cache_key(Arena *arena, const Device *device, const pf_module_source *source) {
    Text key = {.arena = arena};
    text_printf(&key, "%s\n%s\n%s\n%s\n%s\n", PORTFIRE_VERSION, device->backend.name,
                device->info.name, device->info.driver, device->info.target);
    if (source->text) {
        text_printf(&key, "%s", source->text);
    }
    for (int i = 0; !source->text && i < source->kernel_count; i++) {
        append_kernel(&key, source->kernels[i]);
    }
    return (Bytes){(const uint8_t *)key.data, key.length};
}

pf_module_source module_source(Arena *arena, const Device *device, const Plan *plan) {
    const pf_dialect *dialect = device->info.dialect;
    return (pf_module_source){.size = sizeof(pf_module_source),
                              .text = dialect ? print_kernels(arena, plan, dialect) : NULL,
                              .kernel_count = plan->kernels.count,
                              .kernels = plan->kernels.items};
}

Bytes module_compile(Arena *arena, Device *device, const pf_module_source *source) {
    void *binary = NULL;
    size_t bytes = 0;
    DEVICE_CALL(device, compile, source, &binary, &bytes);
    arena_defer(arena, free, binary);
    return (Bytes){binary, bytes};
}

pf_kernel_usage *module_measure(Arena *arena, Device *device, const Plan *plan, Bytes binary) {
    if (!device->backend.measure || !binary.data) {
        return NULL;
    }
    pf_kernel_usage *usages = NEW_ARRAY(arena, pf_kernel_usage, plan->kernels.count);
    for (int i = 0; i < plan->kernels.count; i++) {
        usages[i].size = sizeof usages[i];
        pf_status status =
            device->backend.measure(device->handle, binary.data, binary.size,
                                    plan->kernels.items[i], &usages[i], &device->report);
        if (status == PF_UNSUPPORTED) {
            return NULL;
        }
        device_check(device, status);
    }
    return usages;
}

static pf_status load(Module *module, const pf_module_source *source, Bytes binary) {
    Device *device = module->device;
    pf_backend_module *handle = NULL;
    pf_status status = device->backend.load(device->handle, source, binary.data, binary.size,
                                            &handle, &device->report);
    if (status == PF_OK) {
        module->handle = handle;
    }
    return status;
}

static void unload(void *resource) {
    const Module *module = resource;
    if (module->handle) {
        module->device->backend.unload(module->device->handle, module->handle);
    }
}

Module *module_load(Arena *arena, Device *device, const Plan *plan, const Cache *cache,
                    const Listener *listener) {
    Module *module = NEW(arena, Module);
    module->device = device;
    if (plan->kernels.count == 0) {
        return module;
    }
    arena_defer(arena, unload, module);

    Arena *scratch = arena_new(arena);
    pf_module_source source = module_source(scratch, device, plan);
    Bytes key = cache_key(scratch, device, &source);
    Bytes binary = cache_get(scratch, cache, key);
    module->from_cache = binary.data && load(module, &source, binary) == PF_OK;
    if (!module->from_cache) {
        tell(listener, scratch, PF_MESSAGE_PROGRESS, "compiling %d kernels for %s",
             plan->kernels.count, device->name);
        binary = module_compile(scratch, device, &source);
        device_check(device, load(module, &source, binary));
        cache_put(scratch, cache, key, binary);
    }
    module->usages = module_measure(arena, device, plan, binary);
    arena_free(scratch);
    return module;
}
