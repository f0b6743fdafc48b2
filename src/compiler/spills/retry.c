#include "compiler/spills/retry.h"

#include <string.h>

enum { MOST_RETRIES = 3 };

static const pf_kernel *kernel_of_step(const Plan *plan, int position) {
    const Step *step = &plan->steps.items[position];
    return step->kind == STEP_LAUNCH ? plan->kernels.items[step->kernel] : NULL;
}

static bool same_code(const Plan *a, const Plan *b) {
    for (int i = 0; i < a->steps.count; i++) {
        const pf_kernel *x = kernel_of_step(a, i);
        const pf_kernel *y = kernel_of_step(b, i);
        if (x && (x->instruction_count != y->instruction_count ||
                  memcmp((const char *)x->instructions, (const char *)y->instructions,
                         (size_t)x->instruction_count * sizeof(pf_instruction)) != 0)) {
            return false;
        }
    }
    return true;
}

/* Shrinks the tile of each launch that spills, and gives one such kernel's name, or NULL. Spills of
 * scalar registers go to vector registers and are cheap, so they shrink a tile only once. */
static const char *reduce_spilling_tiles(const Plan *plan, const pf_kernel_usage *usages,
                                         int *tile_reductions) {
    const char *name = NULL;
    for (int i = 0; usages && i < plan->steps.count; i++) {
        const pf_kernel *kernel = kernel_of_step(plan, i);
        const pf_kernel_usage *usage = kernel ? &usages[plan->steps.items[i].kernel] : NULL;
        if (usage && (usage->spilled_vector_registers ||
                      (usage->spilled_scalar_registers && !tile_reductions[i]))) {
            tile_reductions[i]++;
            name = kernel->name;
        }
    }
    return name;
}

void compile_without_spills(Program *program, const Device *device, CodegenOptions options,
                            const Listener *listener, PlanCompiler compile, void *data) {
    const Plan *plan = generate_plan(program, &device->info, &options);
    const pf_kernel_usage *usages = compile(data, plan);
    int *tile_reductions = NEW_ARRAY(program->arena, int, plan->steps.count);
    options.tile_reductions = (TileReductions){tile_reductions, plan->steps.count};
    for (int retry = 0; retry < MOST_RETRIES; retry++) {
        const char *spilling = reduce_spilling_tiles(plan, usages, tile_reductions);
        if (!spilling) {
            return;
        }
        const Plan *smaller = generate_plan(program, &device->info, &options);
        if (smaller->steps.count != plan->steps.count) {
            return; /* a size class came or went, so the reductions no longer match the steps */
        }
        if (!same_code(plan, smaller)) {
            tell(listener, program->arena, PF_MESSAGE_NOTICE,
                 "%s spills registers, so trying smaller tiles", spilling);
            plan = smaller;
            usages = compile(data, plan);
        }
    }
}
