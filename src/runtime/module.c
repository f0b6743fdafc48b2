#include "runtime/module.h"

#include "plan/source.h"
#include "runtime/processor.h"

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
    text_printf(&key, "%s\n%s\n%s\n%s\n%s\n%s\n", PORTFIRE_VERSION, device->backend.name,
                device->info.name, device->info.driver, device->info.target,
                host_instruction_set(arena, &device->info));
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
    EACH(kernel, plan->kernels) {
        if ((*kernel)->source && !dialect) {
            fail(PF_UNSUPPORTED, "%s compiles no source text, so it cannot run custom operators",
                 device->name);
        }
    }
    return (pf_module_source){.size = sizeof(pf_module_source),
                              .text = dialect ? print_kernels(arena, plan, dialect) : NULL,
                              .kernel_count = plan->kernels.count,
                              .kernels = plan->kernels.items};
}

Bytes module_compile(Arena *arena, Device *device, const pf_module_source *source) {
    return parts_compile(arena, device, source, parts_wanted(device, source));
}

static const Part *part_with(const Parts *parts, int kernel) {
    const Part *part = parts->items;
    while (kernel >= part->first + part->count) {
        part++;
    }
    return part;
}

pf_kernel_usage *module_measure(Arena *arena, Device *device, const Plan *plan, Parts parts) {
    if (!device->backend.measure || !parts.count || !parts.items[0].binary.data) {
        return NULL;
    }
    pf_kernel_usage *usages = NEW_ARRAY(arena, pf_kernel_usage, plan->kernels.count);
    for (int i = 0; i < plan->kernels.count; i++) {
        usages[i].size = sizeof usages[i];
        const Bytes own = part_with(&parts, i)->binary;
        pf_status status =
            device->backend.measure(device->handle, own.data, own.size, plan->kernels.items[i],
                                    &usages[i], &device->report);
        if (status == PF_UNSUPPORTED) {
            return NULL;
        }
        device_check(device, status);
    }
    return usages;
}

static void unload(void *resource) {
    Module *module = resource;
    for (int i = 0; module->handles && i < module->parts.count && module->handles[i]; i++) {
        module->device->backend.unload(module->device->handle, module->handles[i]);
    }
    module->handles = NULL;
}

/* All parts or none. */
static pf_status load(Arena *arena, Module *module, const pf_module_source *source, Parts parts) {
    Device *device = module->device;
    Arena *scratch = arena_new(arena);
    module->parts = (Parts){0};
    EACH(part, parts) {
        PUSH(arena, module->parts, (Part){part->first, part->count});
    }
    module->handles = NEW_ARRAY(arena, pf_backend_module *, parts.count);
    pf_status status = parts.count ? PF_OK : PF_BAD_INPUT;
    for (int i = 0; i < parts.count && status == PF_OK; i++) {
        const Part *part = &parts.items[i];
        const pf_module_source own = part_source(scratch, source, part);
        pf_backend_module *handle = NULL;
        status = device->backend.load(device->handle, &own, part->binary.data, part->binary.size,
                                      &handle, &device->report);
        module->handles[i] = status == PF_OK ? handle : NULL;
    }
    if (status != PF_OK) {
        unload(module);
    }
    arena_free(scratch);
    return status;
}

pf_backend_launch *module_bind(const Module *module, pf_launch_arguments arguments) {
    const Part *part = part_with(&module->parts, arguments.kernel);
    arguments.kernel -= part->first;
    pf_backend_launch *launch = NULL;
    DEVICE_CALL(module->device, bind, module->handles[part - module->parts.items], &arguments,
                &launch);
    return launch;
}

Module *module_load(Arena *arena, Device *device, const Plan *plan, Bytes prebuilt,
                    const Cache *cache, const Listener *listener) {
    Module *module = NEW(arena, Module);
    module->device = device;
    if (plan->kernels.count == 0) {
        return module;
    }
    arena_defer(arena, unload, module);

    Arena *scratch = arena_new(arena);
    pf_module_source source = module_source(scratch, device, plan);
    Parts parts = parts_of_binary(scratch, prebuilt, source.kernel_count);
    if (prebuilt.data && load(arena, module, &source, parts) == PF_OK) {
        module->from_cache = true;
        arena_free(scratch);
        return module;
    }
    Bytes key = cache_key(scratch, device, &source);
    Bytes binary = cache_get(scratch, cache, key);
    parts = parts_of_binary(scratch, binary, source.kernel_count);
    module->from_cache = binary.data && load(arena, module, &source, parts) == PF_OK;
    if (!module->from_cache) {
        tell(listener, scratch, PF_MESSAGE_PROGRESS, "compiling %d kernels for %s",
             plan->kernels.count, device->name);
        binary = module_compile(scratch, device, &source);
        parts = parts_of_binary(scratch, binary, source.kernel_count);
        device_check(device, load(arena, module, &source, parts));
        cache_put(scratch, cache, key, binary);
    }
    module->usages = module_measure(arena, device, plan, parts);
    arena_free(scratch);
    return module;
}
