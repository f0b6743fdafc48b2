/* The body of a custom operator's kernel. */
#include "kernel/printer.h"

#include <string.h>

static const char *scalar_operation(Printer *p, pf_op op, DType dtype) {
    const char *type = type_name(p, dtype, 1);
    Holes holes = {.result = {NULL, dtype, 1},
                   .a = {string_printf(p->arena, "((%s)(a))", type), dtype, 1},
                   .b = {string_printf(p->arena, "((%s)(b))", type), dtype, 1}};
    const char *text = operation_text(p, &(pf_instruction){op, dtype, 1}, &holes);
    return fill_holes(p, text, &holes);
}

/* Dialects spell the C library's functions differently, so a kernel calls them as exp_f32. */
static void define_function(Printer *p, pf_op op, DType dtype) {
    const KernelOperation *operation = kernel_operation(op);
    const char *name = string_printf(p->arena, "%s_%s", operation->name, type_name(p, dtype, 1));
    if (strstr(p->kernel->source, name)) {
        text_printf(&p->source->text, "#define %s(%s) (%s)\n", name,
                    operation->operands == 1 ? "a" : "a, b", scalar_operation(p, op, dtype));
    }
}

void print_custom(Printer *p) {
    for (pf_op op = PF_OP_FABS; op <= PF_OP_NEXTAFTER; op++) {
        define_function(p, op, PF_FLOAT32);
        define_function(p, op, PF_FLOAT64);
    }
    const Holes holes = {.a = {scalar_operation(p, PF_OP_GROUP_ID, PF_INT64), PF_INT64, 1},
                         .b = {scalar_operation(p, PF_OP_LOCAL_ID, PF_INT64), PF_INT64, 1},
                         .qualifier = p->dialect->global_qualifier};
    text_printf(&p->source->text, "%s", fill_holes(p, p->kernel->source, &holes));
}
