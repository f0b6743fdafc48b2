/* Chooses the values that get no variable of their own, so that a kernel reads like ordinary code.
 * A value moves to its only user if nothing that it reads can change on the way. */
#include "kernel/printer.h"

enum { MAX_NESTING = 3 };

static bool is_struct(const Printer *p, const pf_instruction *instruction) {
    return instruction->lanes > 1 && !p->dialect->vector_type;
}

static bool can_move(const Printer *p, const pf_instruction *value) {
    if (value->op == PF_OP_GET) {
        return true;
    }
    if (is_struct(p, value)) {
        return false;
    }
    /* A product keeps its own variable, or the compiler might contract it with a sum into an
     * FMA. */
    if (value->op == PF_OP_MUL && dtype_is_float(value->dtype)) {
        return false;
    }
    return op_has(value->op, KOP_INLINE);
}

/* Not where the text would be repeated, or evaluated behind a branch. */
static bool can_hold(const Printer *p, const pf_instruction *user, int operand) {
    switch (user->op) {
    case PF_OP_LOOP:
    case PF_OP_MIN:
    case PF_OP_MAX: return false;
    case PF_OP_SELECT: return operand == 0 && !is_struct(p, user);
    case PF_OP_LOAD:
    case PF_OP_STORE:
    case PF_OP_SET: return true;
    default: return !is_struct(p, user);
    }
}

bool *find_folded(const Printer *p) {
    const int count = p->kernel->instruction_count;
    const pf_instruction *code = p->kernel->instructions;
    bool *folded = NEW_ARRAY(p->arena, bool, count);
    struct {
        int uses, stretch, nesting;
    } *facts = arena_alloc(p->arena, (size_t)count, sizeof *facts);

    for (int i = 0, stretch = 0; i < count; i++) {
        const int operands[] = {code[i].a, code[i].b, code[i].c};
        for (int k = 0; k < COUNT_OF(operands); k++) {
            ENSURE(operands[k] < i);
            if (operands[k] >= 0) {
                facts[operands[k]].uses++;
            }
        }
        facts[i].stretch = stretch;
        stretch += op_has(code[i].op, KOP_SEQUENCES);
    }
    for (int i = 0; i < count; i++) {
        const int operands[] = {code[i].a, code[i].b, code[i].c};
        for (int k = 0; k < COUNT_OF(operands); k++) {
            const int v = operands[k];
            if (code[i].op == PF_OP_COPY_ASYNC && k == 1) { /* it prints the load's address */
                folded[v] = facts[v].uses == 1;
                continue;
            }
            if (v < 0 || facts[v].uses > 1 || facts[v].stretch != facts[i].stretch ||
                facts[v].nesting >= MAX_NESTING || !can_move(p, &code[v]) ||
                !can_hold(p, &code[i], k)) {
                continue;
            }
            folded[v] = true;
            if (facts[i].nesting <= facts[v].nesting) {
                facts[i].nesting = facts[v].nesting + 1;
            }
        }
    }
    return folded;
}
