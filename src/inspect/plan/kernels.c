/* Which kernel does the work of which nodes. */
#include "base/printable.h"
#include "inspect/plan/reports.h"
#include "plan/collective.h"
#include "plan/source.h"

static void print_origin(Text *text, const Origin *origin) {
    const char *line = string_printf(
        text->arena, "%s = %s%s%s%s%s%s%s", origin->name, origin->op,
        *origin->module ? "  in " : "", origin->module, *origin->source_line ? "  at " : "",
        origin->source_line, origin->custom ? "  tag " : "", origin->custom ? origin->custom : "");
    text_printf(text, "        %s\n", printable(text->arena, line));
}

static const char *step_title(Arena *arena, const Plan *plan, const Step *step) {
    if (step->kind == STEP_LAUNCH) {
        const pf_kernel *kernel = plan->kernels.items[step->kernel];
        return string_printf(arena, "%s, %s groups of %d", kernel->name,
                             size_string(arena, step->groups), kernel->group_size);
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

void report_kernels(Text *text, const Plan *plan) {
    text_printf(text, "%d kernels, in %d steps\n", plan->kernels.count, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        text_printf(text, "%4d  %s\n", i,
                    printable(text->arena, step_title(text->arena, plan, step)));
        EACH(origin, step->origins)
            print_origin(text, &plan->origins.items[*origin]);
    }
}

void report_plan(Text *text, pf_view view, const Plan *plan, const Device *device) {
    if (view == PF_VIEW_KERNELS) {
        report_kernels(text, plan);
        return;
    }
    if (!device->info.dialect) {
        fail(PF_UNSUPPORTED, "%s takes the kernel IR, so there is no source to show", device->name);
    }
    text_printf(text, "%s", print_kernels_with_origins(text->arena, plan, device->info.dialect));
}
