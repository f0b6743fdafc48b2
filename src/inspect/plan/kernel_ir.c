/* Kernels as the instructions of portfire/kernel.h, before any dialect spells them. */
#include "inspect/plan/reports.h"
#include "kernel/operations.h"

#include <inttypes.h>

static void print_immediate(Text *text, const pf_instruction *at) {
    if (at->op == PF_OP_CONST && dtype_is_float(at->dtype)) {
        text_printf(text, " %.17g", at->imm.real);
    } else if (op_has(at->op, KOP_ACCESSES)) {
        text_printf(text, " m%" PRId64, at->imm.integer);
    } else if (at->op == PF_OP_CONST || at->op == PF_OP_SCALAR) {
        text_printf(text, " %" PRId64, at->imm.integer);
    } else if (at->imm.integer || at->op == PF_OP_EXTRACT || at->op == PF_OP_PERMUTE) {
        text_printf(text, " #%" PRIx64, (uint64_t)at->imm.integer);
    }
}

static void print_instruction(Text *text, const pf_instruction *at, int position) {
    static const struct {
        int flag;
        const char *name;
    } flags[] = {
        {PF_ALIGNED, "aligned"}, {PF_NO_WRAP, "no_wrap"},       {PF_NEAR, "near"},
        {PF_SOON, "soon"},       {PF_LOCAL_ONLY, "local_only"}, {PF_TRANSPOSED, "transposed"}};
    if (at->dtype) {
        text_printf(text, "v%d: %s", position, dtype_name(at->dtype));
        if (at->lanes > 1) {
            text_printf(text, "x%d", at->lanes);
        }
        text_printf(text, " = ");
    }
    text_printf(text, "%s", kernel_operation(at->op)->name);
    print_immediate(text, at);
    const int32_t operands[] = {at->a, at->b, at->c};
    for (int i = 0; i < kernel_operation(at->op)->operands; i++) {
        text_printf(text, " v%d", operands[i]);
    }
    for (int i = 0; i < COUNT_OF(flags); i++) {
        if (at->flags & flags[i].flag) {
            text_printf(text, " [%s]", flags[i].name);
        }
    }
    text_printf(text, "\n");
}

static void print_kernel(Text *text, const pf_kernel *kernel) {
    static const char *const spaces[] = {
        [PF_SPACE_GLOBAL] = "global", [PF_SPACE_LOCAL] = "local", [PF_SPACE_PRIVATE] = "private"};
    text_printf(text, "kernel %s: groups of %d, %d scalars\n", kernel->name, kernel->group_size,
                kernel->scalar_count);
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        text_printf(text, "  m%d: %s %s", i, spaces[memory->space], dtype_name(memory->dtype));
        if (memory->space != PF_SPACE_GLOBAL) {
            text_printf(text, "[%" PRId64 "]", memory->count);
        }
        text_printf(text, "%s\n", memory->written ? ", written" : "");
    }
    for (int i = 0, depth = 1; i < kernel->instruction_count; i++) {
        const pf_instruction *at = &kernel->instructions[i];
        depth -= op_has(at->op, KOP_CLOSES);
        text_printf(text, "%*s", 2 * depth, "");
        print_instruction(text, at, i);
        depth += op_has(at->op, KOP_OPENS);
    }
}

void report_kernel_ir(Text *text, const Plan *plan) {
    EACH(kernel, plan->kernels) {
        text_printf(text, "%s", kernel == plan->kernels.items ? "" : "\n");
        print_kernel(text, *kernel);
    }
}
