/* What the routines share. A core works on one matrix in place, with vectors along its rows. */
#ifndef CODEGEN_CPU_ROUTINE_H
#define CODEGEN_CPU_ROUTINE_H

#include "codegen/cpu/cpu.h"
#include "codegen/emit/ordered.h"

/* The result of one point of a routine's stage. */
typedef struct WorkMatrix {
    Kernel *k;
    const Stage *stage;
    Substitution point;
    Size rows, columns; /* of operand 0 */
    Lanes lanes;
} WorkMatrix;

/* From `first` to below `end`: rows, columns, or vectors within a row. */
typedef struct Stretch {
    Size first, end;
} Stretch;

/* The operand's element, for the stage's point. */
const Term *operand_element(const Stage *stage, const Substitution *point, int operand, Size row,
                            Size column);

/* Loads, which also serve as places to store. */
const Term *element_of(const WorkMatrix *m, Size row, Size column);
const Term *vector_of(const WorkMatrix *m, Size row, Size vector);
/* Each lane's column. */
Size columns_of(const WorkMatrix *m, Size vector);
/* Those of operand 0, rounded up to ROUTINE_ALIGNMENT. */
Size padded_columns(const WorkMatrix *m);
/* The vectors that hold these columns. */
Stretch vectors_over(const WorkMatrix *m, Size first, Size end);

/* The term's present value, which later stores do not change. */
const Term *held(const WorkMatrix *m, const Term *term);
void assign(const WorkMatrix *m, const Term *place, const Term *value);
/* A place for a scalar. */
const Term *new_cell(const WorkMatrix *m, const Term *initial);
/* A bool: whether a < b. */
const Term *is_less(const WorkMatrix *m, Size a, Size b);
/* Each opens a level. */
Size loop_through(const WorkMatrix *m, Stretch stretch);
void open_if(const WorkMatrix *m, const Term *condition);

/* Subtracts from these vectors of a row each of the `others`, times `factor`: a term of `other`. */
void subtract_rows(const WorkMatrix *m, Size row, Stretch vectors, Stretch others,
                   const Symbol *other, const Term *factor);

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

/* routine_elimination.c */
void emit_cholesky(const WorkMatrix *m);
void emit_lu(const WorkMatrix *m);
void emit_substitution(const WorkMatrix *m, Stretch vectors);
/* routine_reflections.c */
enum { REFLECTED_ROWS = 4 };
void emit_qr(const WorkMatrix *m);
/* For at most REFLECTED_ROWS rows. */
void emit_reflections(const WorkMatrix *m, Stretch rows);
/* routine_eigen.c */
void emit_eigen(const WorkMatrix *m);
/* routine_fft.c */
void schedule_fft(Codegen *g, const Stage *stage);

#endif
