/* A whole source text: types, prelude, and each kernel with its heading. */
#include "kernel/print.h"

#include "kernel/printer.h"

#include <string.h>

static const char scalar_types[] = "#ifdef __OPENCL_C_VERSION__\n"
                                   "typedef char i8; typedef unsigned char u8;\n"
                                   "#else\n"
                                   "typedef signed char i8; typedef unsigned char u8;\n"
                                   "#endif\n"
                                   "typedef short i16; typedef unsigned short u16;\n"
                                   "typedef int i32; typedef unsigned int u32;\n"
                                   "typedef long i64; typedef unsigned long u64;\n"
                                   "typedef float f32;\n";

static bool is_identifier(const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    return name[0] > '9' && !name[strspn(name, allowed)];
}

/* With their types, or as the arguments of a call. */
static void print_parameters(Printer *p, bool with_types) {
    const pf_kernel *kernel = p->kernel;
    Text *text = &p->source->text;
    const char *separator = with_types ? "\n    " : "";
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        if (memory->space != PF_SPACE_GLOBAL) {
            continue;
        }
        text_printf(text, "%s", separator);
        if (with_types) {
            text_printf(text, "%s%s%s *%s", p->dialect->global_qualifier,
                        memory->written ? "" : "const ", type_name(p, memory->dtype, 1),
                        p->dialect->restrict_qualifier);
        }
        text_printf(text, "m%d", i);
        separator = with_types ? ",\n    " : ", ";
    }
    for (int i = 0; i < kernel->scalar_count; i++) {
        text_printf(text, "%s%sn%d", separator, with_types ? "i64 " : "", i);
        separator = ", ";
    }
}

static bool can_be_function(const pf_kernel *kernel) {
    bool has_parameters = false;
    for (int i = 0; i < kernel->memory_count; i++) {
        if (kernel->memories[i].space == PF_SPACE_LOCAL) {
            return false;
        }
        has_parameters |= kernel->memories[i].space == PF_SPACE_GLOBAL;
    }
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (op_has(kernel->instructions[i].op, KOP_COOPERATES)) {
            return false;
        }
    }
    return has_parameters;
}

static const char *id_text(Printer *p, pf_op op) {
    return fill_holes(p, need_spelling(p, op, PF_INT64, 1),
                      &(Holes){.result = {NULL, PF_INT64, 1}});
}

/* There is no empty line in it, so that a source can be divided between its kernels. */
static void print_kernel(Printer *p) {
    const pf_kernel *kernel = p->kernel;
    Text *text = &p->source->text;
    ENSURE(is_identifier(kernel->name));
    const char *function = string_printf(p->arena, "%s_body", kernel->name);
    p->is_in_function = p->dialect->body_function && can_be_function(kernel);
    if (p->is_in_function) {
        text_printf(text, "%s(",
                    fill_holes(p, p->dialect->body_function, &(Holes){.name = function}));
        print_parameters(p, true);
        text_printf(text, ", i64 group, i64 thread)\n{\n");
        print_body(p);
        text_printf(text, "}\n");
    }
    const Holes holes = {.name = kernel->name, .integer = kernel->group_size};
    text_printf(text, "%s(", fill_holes(p, p->dialect->kernel, &holes));
    print_parameters(p, true);
    text_printf(text, ")\n{\n");
    if (p->dialect->kernel_start) {
        text_printf(text, "    %s\n", fill_holes(p, p->dialect->kernel_start, &holes));
    }
    if (p->is_in_function) {
        text_printf(text, "    %s(", function);
        print_parameters(p, false);
        text_printf(text, ", %s, %s);\n", id_text(p, PF_OP_GROUP_ID), id_text(p, PF_OP_LOCAL_ID));
    } else {
        print_body(p);
    }
    text_printf(text, "}\n");
}

static void print_vector_type(Printer *p, DType dtype, int lanes) {
    const Holes holes = {.result = {NULL, dtype, lanes}, .a = {NULL, dtype, 1}};
    const char *text = p->dialect->vector_type;
    if (!text) {
        /* No GPU moves more than 16 bytes at once. */
        const int bytes = dtype_bytes(dtype) * lanes;
        text = string_printf(p->arena, "typedef struct __attribute__((aligned(%d))) { %s; } $T;",
                             bytes < 16 ? bytes : 16, p->dialect->vector_member);
    }
    text_printf(&p->source->text, "%s\n", fill_holes(p, text, &holes));
}

static void print_start(Printer *p) {
    Text *text = &p->source->text;
    text_printf(text, "%s%s", scalar_types, p->dialect->prelude);
    if (!p->dialect->vector_type) {
        text_printf(text, "#define EACH_LANE(n) %s for (int l = 0; l < n; l++)\n",
                    p->dialect->unroll_fully ? p->dialect->unroll_fully : "");
    }
    for (DType dtype = PF_BOOL; dtype <= LAST_DTYPE; dtype++) {
        for (int lanes = 2; lanes <= MAX_LANES; lanes *= 2) {
            if (p->source->uses_vector[dtype][lanes]) {
                print_vector_type(p, dtype, lanes);
            }
        }
    }
}

static void default_to(const char **field, const char *text) {
    if (!*field) {
        *field = text;
    }
}

/* A plugin's dialect may be older than ours, and may leave out what it has no use for. */
static const pf_dialect *completed(Arena *arena, const pf_dialect *given) {
    pf_dialect *dialect = NEW(arena, pf_dialect);
    memcpy(dialect, given, given->size < sizeof *dialect ? given->size : sizeof *dialect);
    default_to(&dialect->prelude, "");
    default_to(&dialect->kernel, "void $F");
    default_to(&dialect->global_qualifier, "");
    default_to(&dialect->local_qualifier, "");
    default_to(&dialect->restrict_qualifier, "");
    default_to(&dialect->local_declarator, "");
    default_to(&dialect->vector_member, "$A e[$N]");
    default_to(&dialect->function32, "$Ff");
    default_to(&dialect->function64, "$F");
    return dialect;
}

const char *print_source(Arena *arena, const pf_kernel *const *kernels, int count,
                         const pf_dialect *given, const char *const *comments) {
    Arena *scratch = arena_new(arena), *kernel_arena = arena_new(scratch);
    const pf_dialect *dialect = completed(scratch, given);
    SourceText source = {.dialect = dialect, .text = {.arena = scratch}};
    Printer printer = {.arena = kernel_arena, .source = &source, .dialect = dialect};
    for (int i = 0; i < count; i++) {
        printer.kernel = kernels[i];
        text_printf(&source.text, "\n%s", comments ? comments[i] : "");
        print_kernel(&printer);
        arena_clear(kernel_arena);
    }
    /* The start comes last, when it is known which vector types it must declare. */
    const Text bodies = source.text;
    source.text = (Text){.arena = arena};
    print_start(&printer);
    text_append(&source.text, text_string(&bodies), bodies.length);
    arena_free(scratch);
    return text_string(&source.text);
}
