/* Kernels are kept as IR, so a plan runs on any device that has what they use. Among such pairs of
 * a plan and a device, the best is the one that the plan was scheduled and compiled for. */
#include "pfx/choose.h"

#include "kernel/matrix_forms.h"
#include "kernel/operations.h"
#include "runtime/plugins.h"
#include "runtime/processor.h"

#include <inttypes.h>

/* What favours a pair of a target and a device. Each outweighs all those before it. */
enum {
    RUNS = 1,
    SAME_BACKEND = 2,
    SAME_SHAPE = 4,
    SAME_ARCHITECTURE = 8,
    OWN_BINARY = 16,
    DISCRETE = 32,
    ON_GPU = 64,
    SAME_KIND = 128
};

typedef struct TargetSearch {
    Arena *arena;
    const Pfx *pfx;
    Choice best;
    int merit;
    Text obstacles;
} TargetSearch;

static bool has_matrix_form(const PfxTarget *target, int64_t immediate,
                            const pf_device_info *info) {
    const bool names_its_layouts = immediate != matrix_factor_dtype(immediate);
    MatrixInstruction offered;
    for (int i = 0; matrix_instruction_at(info, i, &offered); i++) {
        if (offered.immediate == immediate) {
            return names_its_layouts || info->matrix_unit == target->matrix_unit;
        }
    }
    return false;
}

static const char *instruction_obstacle(Arena *arena, const PfxTarget *target,
                                        const pf_instruction *instruction,
                                        const pf_device_info *info) {
    bool multiplies = instruction->op == PF_OP_MATRIX;
    const KernelOperation *operation = kernel_operation(instruction->op);
    if (instruction->dtype == PF_FLOAT64 && !(info->features & PF_HAS_FLOAT64)) {
        return "float64";
    }
    if ((operation->traits & KOP_IN_WAVE) && info->wave_size != target->wave_size) {
        return string_printf(arena, "waves of %d threads", target->wave_size);
    }
    if (operation->feature & ~info->features) {
        return string_printf(arena, "the kernel operation %s", operation->name);
    }
    if (multiplies && !has_matrix_form(target, instruction->imm.integer, info)) {
        return string_printf(arena, "its kind of matrix cores for %s",
                             dtype_name(matrix_factor_dtype(instruction->imm.integer)));
    }
    return NULL;
}

static const char *kernel_obstacle(Arena *arena, const PfxTarget *target, const pf_kernel *kernel,
                                   const pf_device_info *info) {
    if (kernel->group_size > info->max_group_size) {
        return string_printf(arena, "groups of %d threads", kernel->group_size);
    }
    int64_t local_bytes = 0;
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        local_bytes +=
            memory->space == PF_SPACE_LOCAL ? memory->count * dtype_bytes(memory->dtype) : 0;
        if (memory->dtype == PF_FLOAT64 && !(info->features & PF_HAS_FLOAT64)) {
            return "float64";
        }
    }
    if (local_bytes > info->local_memory_bytes) {
        return string_printf(arena, "%" PRId64 " bytes of local memory", local_bytes);
    }
    const char *obstacle = NULL;
    for (int i = 0; !obstacle && i < kernel->instruction_count; i++) {
        obstacle = instruction_obstacle(arena, target, &kernel->instructions[i], info);
    }
    return obstacle;
}

/* What the target needs and the device lacks, or NULL. */
static const char *find_obstacle(Arena *arena, const PfxTarget *target, const Device *device) {
    if (plan_has_step(&target->plan, STEP_MATMUL) && !device->backend.bind_matmul) {
        return "a matmul library";
    }
    const char *obstacle = NULL;
    for (int i = 0; !obstacle && i < target->plan.kernels.count; i++) {
        obstacle = kernel_obstacle(arena, target, target->plan.kernels.items[i], &device->info);
    }
    return obstacle;
}

bool device_has_portable_binaries(const Device *device) {
    return device->backend.open_target && *device->info.target;
}

/* A driver for a CPU may accept machine code that the processor cannot run, so it is not asked. */
static bool binary_fits(Arena *arena, const PfxTarget *target, const Device *device) {
    const pf_device_info *info = &device->info;
    const pf_backend *backend = &device->backend;
    return string_equal(target->backend, backend->name) &&
           (backend->runs_target ? backend->runs_target(device->handle, target->architecture)
                                 : string_equal(target->architecture, info->target)) &&
           string_equal(target->instruction_set, host_instruction_set(arena, info)) &&
           (device_has_portable_binaries(device) || (string_equal(target->device, info->name) &&
                                                     string_equal(target->driver, info->driver)));
}

static int merit_of(const Choice *pair) {
    const PfxTarget *target = pair->target;
    const pf_device_info *info = &pair->device->info;
    bool on_cpu = info->kind == PF_DEVICE_CPU;
    bool same_shape =
        on_cpu ? target->vector_bytes == info->vector_bytes
               : target->wave_size == info->wave_size && target->matrix_unit == info->matrix_unit;
    bool same_architecture =
        pair->binary_fits && string_starts_with(target->architecture, info->target);
    bool discrete = !on_cpu && !(info->features & PF_IS_INTEGRATED);
    return RUNS + SAME_ARCHITECTURE * same_architecture + DISCRETE * discrete +
           SAME_BACKEND * string_equal(target->backend, pair->device->backend.name) +
           SAME_SHAPE * same_shape + OWN_BINARY * pair->binary_fits + ON_GPU * !on_cpu +
           SAME_KIND * (on_cpu == (target->kind == PF_DEVICE_CPU));
}

static bool improves_on(const Choice *pair, const TargetSearch *search) {
    if (merit_of(pair) != search->merit) {
        return merit_of(pair) > search->merit;
    }
    const Device *device = pair->device, *best = search->best.device;
    return device->info.kind == PF_DEVICE_GPU &&
           string_equal(device->backend.name, best->backend.name) &&
           device_is_stronger(&device->info, &best->info);
}

static void try_targets(TargetSearch *search, Device *device) {
    Arena *arena = search->arena;
    EACH(target, search->pfx->targets) {
        const char *obstacle = find_obstacle(arena, target, device);
        Choice pair = {device, target, binary_fits(arena, target, device)};
        if (obstacle) {
            text_printf(&search->obstacles, "\n  %s needs %s, which %s (%s) lacks", target->name,
                        obstacle, device->name, device->info.name);
        } else if (improves_on(&pair, search)) {
            search->best = pair;
            search->merit = merit_of(&pair);
        }
    }
}

/* Closes whichever device is not the best so far. */
static void consider(TargetSearch *search, Device *device) {
    Device *earlier = search->best.device;
    try_targets(search, device);
    Device *loser = search->best.device == device ? earlier : device;
    arena_free(loser ? loser->arena : NULL);
}

bool pfx_has_gpu_target(const Pfx *pfx) {
    EACH(target, pfx->targets)
        if (target->kind != PF_DEVICE_CPU) {
            return true;
        }
    return false;
}

static bool cannot_be_bettered(const TargetSearch *search) {
    return search->merit >=
           SAME_KIND + (ON_GPU + DISCRETE) * pfx_has_gpu_target(search->pfx) + OWN_BINARY;
}

static void visit(void *data, Device *device) {
    if (device->info.kind == PF_DEVICE_SIMULATED) {
        arena_free(device->arena);
    } else {
        consider(data, device);
    }
}

static Choice best_choice(TargetSearch *search, const char *where) {
    if (!search->best.device) {
        EACH(skipped, search->pfx->skipped)
            text_printf(&search->obstacles, "\n  %s cannot be read: %s", skipped->name,
                        skipped->reason);
        fail(PF_UNSUPPORTED,
             "none of the file's targets can run %s; compile the model for this device too, with "
             "another --target:%s",
             where, text_string(&search->obstacles));
    }
    return search->best;
}

Choice pfx_choose_target(Arena *arena, const Pfx *pfx, Device *device) {
    TargetSearch search = {arena, pfx, .obstacles = {.arena = arena}};
    try_targets(&search, device);
    return best_choice(&search, "on that device");
}

Choice pfx_choose(Arena *arena, const Pfx *pfx, const pf_backend *const *backends,
                  const char *name) {
    TargetSearch search = {arena, pfx, .obstacles = {.arena = arena}};
    for (const pf_backend *const *next = backends; !name && *next && !cannot_be_bettered(&search);
         next++) {
        if (pfx_has_gpu_target(pfx) || !backend_entries(*next).has_only_gpus) {
            devices_visit(arena, *next, visit, &search);
        }
    }
    if (!search.best.device && !search.obstacles.length) {
        Device *device = device_open(arena, backends, name, &(Listener){0});
        device_check_it_runs(device);
        consider(&search, device);
    }
    return best_choice(&search, name ? "on that device" : "here");
}
