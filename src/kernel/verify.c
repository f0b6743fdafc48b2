/* The rules of portfire/kernel.h. */
#include "kernel/verify.h"

#include "base/dtype.h"
#include "base/text.h"
#include "kernel/matrix_forms.h"
#include "kernel/operations.h"

#include <string.h>

enum { MOST_NESTING = 256, MOST_SCALARS = 1 << 16, MOST_ELEMENTS = 1 << 28, MOST_NAME_BYTES = 256 };

typedef struct Checker {
    const pf_kernel *kernel;
    int *openers; /* by instruction: the LOOP, IF or ELSE whose block its value is in, or -1 */
    bool *closed; /* by such an opener */
    int open[MOST_NESTING];
    int depth;
} Checker;

void plan_require(bool condition, const char *flaw) {
    if (!condition) {
        fail(PF_BAD_INPUT, "the plan is not valid: %s; compile the model again", flaw);
    }
}

static bool has_value(int op) {
    return !op_has(op, KOP_STATEMENT);
}

static bool is_value_dtype(int dtype) {
    return dtype >= PF_BOOL && dtype <= PF_UINT64 && !dtype_is_narrow(dtype);
}

static bool is_alike(const pf_instruction *x, const pf_instruction *y) {
    return x->dtype == y->dtype && x->lanes == y->lanes;
}

static bool is_index(const pf_instruction *value) {
    return value->lanes == 1 && dtype_is_integer(value->dtype);
}

static bool access_is_sound(const pf_kernel *kernel, const pf_instruction *access,
                            const pf_instruction *element, const pf_instruction *stored) {
    if (access->imm.integer < 0 || access->imm.integer >= kernel->memory_count ||
        !is_index(element)) {
        return false;
    }
    const pf_memory *memory = &kernel->memories[access->imm.integer];
    if (access->op == PF_OP_STORE || access->op == PF_OP_COPY_ASYNC) {
        return memory->dtype == stored->dtype &&
               (memory->written || memory->space != PF_SPACE_GLOBAL);
    }
    return access->op == PF_OP_PREFETCH || memory->dtype == access->dtype;
}

static bool is_in(const pf_kernel *kernel, const pf_instruction *access, pf_space space) {
    return kernel->memories[access->imm.integer].space == space;
}

static bool matrix_is_sound(const pf_instruction *in, const pf_instruction *a,
                            const pf_instruction *b, const pf_instruction *c) {
    const DType factors = matrix_factor_dtype(in->imm.integer);
    return (factors == PF_FLOAT16 || factors == PF_BFLOAT16 || factors == PF_FLOAT32) &&
           is_alike(a, b) && is_alike(in, c);
}

static bool permutation_is_sound(const pf_instruction *permute, const pf_instruction *a) {
    for (int i = 0; i < permute->lanes; i++) {
        if (((uint64_t)permute->imm.integer >> 4 * i & 15) >= a->lanes) {
            return false;
        }
    }
    return permute->dtype == a->dtype;
}

/* An operand that the operation does not have is given as the instruction itself. */
static bool types_agree(const pf_kernel *kernel, const pf_instruction *in, const pf_instruction *a,
                        const pf_instruction *b, const pf_instruction *c) {
    const int64_t imm = in->imm.integer;
    switch (kernel_operation(in->op)->types) {
    case TYPES_ALIKE: return is_alike(in, a) && is_alike(in, b) && is_alike(in, c);
    case TYPES_FUNCTION: return is_alike(in, a) && is_alike(in, b) && dtype_is_float(in->dtype);
    case TYPES_FLOAT32:
        return is_alike(in, a) && is_alike(in, b) && is_alike(in, c) && in->dtype == PF_FLOAT32;
    case TYPES_INT32:
        return is_alike(in, a) && is_alike(in, b) && is_alike(in, c) && in->dtype == PF_INT32;
    case TYPES_ARGUMENT:
        return in->dtype == PF_INT64 && in->lanes == 1 && imm >= 0 && imm < kernel->scalar_count;
    case TYPES_INDEX: return is_index(in) && is_index(a) && is_index(b) && is_index(c);
    case TYPES_ACCESS: return access_is_sound(kernel, in, a, b);
    case TYPES_VARIABLE: return a->op == PF_OP_VAR && is_alike(a, b);
    case TYPES_CONDITION: return a->dtype == PF_BOOL && a->lanes == 1;
    case TYPES_SPLAT: return a->dtype == in->dtype && a->lanes == 1;
    case TYPES_EXTRACT: return a->dtype == in->dtype && imm >= 0 && imm <= a->lanes - in->lanes;
    case TYPES_CONCAT: return is_alike(a, b) && a->dtype == in->dtype && in->lanes == 2 * a->lanes;
    case TYPES_PERMUTE: return permutation_is_sound(in, a);
    case TYPES_CONVERT: return a->lanes == in->lanes;
    case TYPES_BITCAST:
        return a->lanes == in->lanes && dtype_bytes(a->dtype) == dtype_bytes(in->dtype);
    case TYPES_COMPARE: return in->dtype == PF_BOOL && in->lanes == a->lanes && is_alike(a, b);
    case TYPES_SELECT:
        return a->dtype == PF_BOOL && a->lanes == in->lanes && is_alike(in, b) && is_alike(in, c);
    case TYPES_MATRIX: return matrix_is_sound(in, a, b, c);
    case TYPES_LOAD_MATRICES:
        return access_is_sound(kernel, in, a, b) && is_in(kernel, in, PF_SPACE_LOCAL) &&
               in->dtype == PF_UINT16 && in->lanes == 8;
    case TYPES_COPY:
        return access_is_sound(kernel, in, a, b) && is_in(kernel, in, PF_SPACE_LOCAL) &&
               b->op == PF_OP_LOAD && is_in(kernel, b, PF_SPACE_GLOBAL) &&
               b->lanes * dtype_bytes(b->dtype) == 16;
    case TYPES_HALF_DOT:
        return is_alike(a, b) && a->dtype == PF_UINT16 && a->lanes == 2 && is_alike(in, c) &&
               in->dtype == PF_FLOAT32 && in->lanes == 1;
    }
    return false;
}

static void check_values(const Checker *checker, int position) {
    const pf_instruction *code = checker->kernel->instructions, *in = &code[position];
    const int count = kernel_operation(in->op)->operands, given[] = {in->a, in->b, in->c};
    if (in->dtype > LAST_DTYPE) {
        fail(PF_UNSUPPORTED, "Portfire %s does not know dtype %d; update Portfire",
             PORTFIRE_VERSION, in->dtype);
    }
    const bool lanes_are_sound = in->lanes && in->lanes <= 16 && !(in->lanes & (in->lanes - 1));
    plan_require(has_value(in->op) ? is_value_dtype(in->dtype) && lanes_are_sound
                                   : in->dtype == NO_DTYPE,
                 "an instruction has no valid type");
    const pf_instruction *operands[] = {in, in, in};
    for (int k = 0; k < COUNT_OF(given); k++) {
        plan_require(k < count ? given[k] >= 0 && given[k] < position : given[k] == -1,
                     "an instruction has the wrong number of operands");
        if (k < count) {
            const int opener = checker->openers[given[k]];
            operands[k] = &code[given[k]];
            plan_require(has_value(operands[k]->op) && (opener < 0 || !checker->closed[opener]),
                         "an operand is no value in scope");
        }
    }
    plan_require(types_agree(checker->kernel, in, operands[0], operands[1], operands[2]),
                 "an instruction's operands do not suit it");
}

static void follow_blocks(Checker *checker, int position) {
    const pf_instruction *code = checker->kernel->instructions;
    const int op = code[position].op;
    if (op_has(op, KOP_CLOSES)) {
        plan_require(checker->depth > 0, "a block ends that did not start");
        const int opener = checker->open[--checker->depth];
        plan_require(op == PF_OP_END || code[opener].op == PF_OP_IF, "an ELSE follows no IF");
        checker->closed[opener] = true;
    }
    if (op_has(op, KOP_OPENS)) {
        plan_require(checker->depth < MOST_NESTING, "blocks are nested too deeply");
        checker->open[checker->depth++] = position;
    }
    checker->openers[position] = checker->depth ? checker->open[checker->depth - 1] : -1;
}

static void check_heading(const pf_kernel *kernel) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    const size_t length = strspn(kernel->name, letters);
    plan_require(kernel->name[0] > '9' && !kernel->name[length] && length < MOST_NAME_BYTES,
                 "its name is no identifier");
    plan_require(kernel->group_size >= 1 && kernel->scalar_count <= MOST_SCALARS,
                 "its group or its number of scalars is out of range");
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        plan_require(memory->space <= PF_SPACE_PRIVATE && is_value_dtype(memory->dtype) &&
                         memory->count >= 0 && memory->count <= MOST_ELEMENTS,
                     "a memory has no valid space, dtype or size");
    }
}

void kernel_verify(Arena *scratch, const pf_kernel *kernel) {
    Context context;
    context_enter(&context, "kernel", kernel->name);
    check_heading(kernel);
    Checker checker = {kernel, NEW_ARRAY(scratch, int, kernel->instruction_count),
                       NEW_ARRAY(scratch, bool, kernel->instruction_count)};
    for (int i = 0; i < kernel->instruction_count; i++) {
        check_values(&checker, i);
        follow_blocks(&checker, i);
        plan_require(kernel->instructions[i].op != PF_OP_SOURCE || kernel->source,
                     "its source is missing");
    }
    plan_require(checker.depth == 0, "a block does not end");
    context_leave(&context);
}
