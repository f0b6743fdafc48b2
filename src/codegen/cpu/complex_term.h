/* Arithmetic that serves real and complex matrices alike. Operands are all real or all complex. */
#ifndef CODEGEN_CPU_COMPLEX_TERM_H
#define CODEGEN_CPU_COMPLEX_TERM_H

#include "codegen/stages/term.h"

typedef struct ComplexTerm {
    const Term *re, *im; /* `im` is NULL for a real number */
} ComplexTerm;

static inline const Term *plus(const Term *a, const Term *b) {
    return term_binary(PF_OP_ADD, a, b);
}
static inline const Term *minus(const Term *a, const Term *b) {
    return term_binary(PF_OP_SUB, a, b);
}
static inline const Term *times(const Term *a, const Term *b) {
    return term_binary(PF_OP_MUL, a, b);
}
static inline const Term *over(const Term *a, const Term *b) {
    return term_binary(PF_OP_DIV, a, b);
}
static inline const Term *negated(const Term *a) {
    return term_unary(PF_OP_NEG, a);
}

/* A real value, as the same kind of number as `like`. */
ComplexTerm z_like(ComplexTerm like, const Term *value);
ComplexTerm z_with(ComplexTerm z, const Symbol *symbol, Size size);
ComplexTerm z_select(const Term *condition, ComplexTerm a, ComplexTerm b);
ComplexTerm z_negated(ComplexTerm z);
ComplexTerm z_conjugate(ComplexTerm z);
ComplexTerm z_times(ComplexTerm a, ComplexTerm b);
ComplexTerm z_fma(ComplexTerm a, ComplexTerm b, ComplexTerm sum);
ComplexTerm z_over_real(ComplexTerm z, const Term *divisor);
ComplexTerm z_over(ComplexTerm z, ComplexTerm divisor);
/* The sum of the parts' magnitudes, by which LAPACK picks pivots; and the greater of them. */
const Term *z_weight(ComplexTerm z);
const Term *z_greater_part(ComplexTerm z);
const Term *z_squared_length(ComplexTerm z);

#endif
