/* The steps of a plan: what each launch takes of the device, and which nodes it works for. */
#include "base/printable.h"
#include "inspect/plan/reports.h"
#include "plan/collective.h"
#include "plan/source.h"

#include <inttypes.h>

static void print_origin(Text *text, const Origin *origin) {
    const char *line = string_printf(
        text->arena, "%s = %s%s%s%s%s%s%s", origin->name, origin->op,
        *origin->module ? "  in " : "", origin->module, *origin->source_line ? "  at " : "",
        origin->source_line, origin->custom ? "  tag " : "", origin->custom ? origin->custom : "");
    text_printf(text, "        %s\n", printable(text->arena, line));
}

/* Without the condition, which is shown apart. */
static Size own_groups(const Step *step) {
    return size_is_constant(step->condition) ? step->groups
                                             : size_div(step->groups, step->condition);
}

static const char *step_title(Arena *arena, const Plan *plan, const Step *step) {
    if (step->kind == STEP_LAUNCH) {
        const pf_kernel *kernel = plan->kernels.items[step->kernel];
        return string_printf(arena, "%s, %s groups of %d", kernel->name,
                             size_string(arena, own_groups(step)), kernel->group_size);
    }
    if (step->kind == STEP_MATMUL) {
        const Size *sizes = step->scalars.items;
        return string_printf(arena, "%s, batches = %s, m = %s, n = %s, k = %s",
                             launch_name(plan, step), size_string(arena, sizes[0]),
                             size_string(arena, sizes[1]), size_string(arena, sizes[2]),
                             size_string(arena, sizes[3]));
    }
    if (step->kind == STEP_READ_SIZE) {
        return string_printf(arena, "read the size %s", step->symbol->name);
    }
    if (step->kind == STEP_SET_SIZE) {
        return string_printf(arena, "%s = %s", step->symbol->name, size_string(arena, step->value));
    }
    if (step->kind == STEP_JUMP) {
        bool always = size_is(step->condition, 1);
        return string_printf(arena, "go to step %d%s%s", step->destination, always ? "" : " if ",
                             always ? "" : size_string(arena, step->condition));
    }
    if (step->kind == STEP_START) {
        return string_printf(arena, "start %s", collective_title(arena, &step->collective));
    }
    if (step->kind == STEP_UNDO) {
        return string_printf(arena, "%s restores state, if the run fails after step %d",
                             plan->kernels.items[step->kernel]->name, step->destination);
    }
    if (step->kind == STEP_WAIT) {
        return string_printf(arena, "wait for step %d", step->destination);
    }
    return string_printf(arena, "check: %s", step->message);
}

static const char *size_text(Arena *arena, Size size) {
    return printable(arena, size_string(arena, size));
}

/* A size class or a limit is a product of comparisons. What is left over is a test for zero. */
static void print_condition(Text *text, Size condition) {
    const Product *parts =
        condition.sum->count == 1 && !condition.constant ? condition.sum->items[0].product : NULL;
    text_printf(text, "        only if %s", parts ? "" : size_text(text->arena, condition));
    for (int i = 0; parts && i < parts->count; i++) {
        const Atom *part = parts->atoms[i];
        text_printf(text, "%s", i ? " and " : "");
        if (part->kind == ATOM_NEGATIVE) {
            const bool exceeds = part->a.sum->items[0].coefficient < 0;
            const Size sides = size_times(part->a, exceeds ? -1 : 1);
            text_printf(text, "%s %s %" PRId64, size_text(text->arena, (Size){0, sides.sum}),
                        exceeds ? ">" : "<", -sides.constant);
        } else {
            text_printf(text, "%s",
                        part->kind == ATOM_ZERO ? "the sizes need 64-bit indices"
                                                : size_text(text->arena, size_of_atom(part)));
        }
    }
    text_printf(text, "\n");
}

/* Such as "34.4 G", or the expression if it varies. */
static const char *amount(Arena *arena, Size size) {
    if (!size_is_constant(size)) {
        return string_printf(arena, "%s ", size_text(arena, size));
    }
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    double value = (double)size.constant;
    int power = 0;
    while (value >= 999.5) {
        value /= 1000;
        power++;
    }
    return string_printf(arena, "%.3g %s", value, prefixes[power]);
}

static int64_t local_bytes(const pf_kernel *kernel) {
    int64_t bytes = 0;
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        bytes += memory->space == PF_SPACE_LOCAL ? memory->count * dtype_bytes(memory->dtype) : 0;
    }
    return bytes;
}

static void print_needs(Text *text, const pf_kernel *kernel, const pf_kernel_usage *usage) {
    if (usage) {
        text_printf(
            text, "        %d vector and %d scalar registers, %d spilled; %d B of local memory",
            usage->vector_registers, usage->scalar_registers,
            usage->spilled_vector_registers + usage->spilled_scalar_registers, usage->local_bytes);
        if (usage->most_waves) {
            text_printf(text, "; occupancy %d of %d waves", usage->waves, usage->most_waves);
        }
        text_printf(text, "\n");
    } else if (local_bytes(kernel)) {
        text_printf(text, "        %" PRId64 " B of local memory\n", local_bytes(kernel));
    }
}

static void print_launch(Text *text, const Plan *plan, const Step *step, const Device *device,
                         const pf_kernel_usage *usages) {
    Arena *arena = text->arena;
    if (!size_is_constant(step->condition)) {
        print_condition(text, step->condition);
    }
    if (step->message) {
        text_printf(text, "        %s\n", printable(arena, step->message));
    }
    text_printf(text, "        %sflop, %sB", amount(arena, step->flops),
                amount(arena, step->bytes));
    if (step->kind == STEP_LAUNCH && device && size_is_constant(step->groups)) {
        text_printf(text, "; %.2f groups for each of %d compute units",
                    (double)step->groups.constant / device->info.compute_units,
                    device->info.compute_units);
    }
    text_printf(text, "\n");
    if (step->kind == STEP_LAUNCH) {
        print_needs(text, plan->kernels.items[step->kernel], usages ? &usages[step->kernel] : NULL);
    }
}

void report_kernels(Text *text, const Plan *plan, const Device *device,
                    const pf_kernel_usage *usages) {
    text_printf(text, "%d kernels, in %d steps\n", plan->kernels.count, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        text_printf(text, "%4d  %s\n", i,
                    printable(text->arena, step_title(text->arena, plan, step)));
        if (launch_name(plan, step)) {
            print_launch(text, plan, step, device, usages);
        }
        EACH(origin, step->origins)
            print_origin(text, &plan->origins.items[*origin]);
    }
}

void report_plan(Text *text, pf_view view, const Plan *plan, const Device *device,
                 const pf_kernel_usage *usages) {
    if (view == PF_VIEW_KERNELS) {
        report_kernels(text, plan, device, usages);
        return;
    }
    if (view == PF_VIEW_KERNEL_IR) {
        report_kernel_ir(text, plan);
        return;
    }
    if (!device->info.dialect) {
        fail(PF_UNSUPPORTED, "%s takes the kernel IR, so there is no source to show", device->name);
    }
    text_printf(text, "%s", print_kernels_with_origins(text->arena, plan, device->info.dialect));
}
