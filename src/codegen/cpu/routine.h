/* What the routines share. A core works on one matrix in place, with vectors along its rows. */
#ifndef CODEGEN_CPU_ROUTINE_H
#define CODEGEN_CPU_ROUTINE_H

#include "codegen/cpu/complex_term.h"
#include "codegen/cpu/cpu.h"
#include "codegen/emit/ordered.h"

/* The result of one point of a routine's stage. */
typedef struct WorkMatrix {
    Kernel *k;
    const Stage *stage;
    Substitution point;
    Size rows, columns; /* of operand 0 */
    Size part;          /* which share of the matrix, if the cores share it */
    Lanes lanes;
} WorkMatrix;

/* From `first` to below `end`: rows, columns, or vectors within a row. */
typedef struct Stretch {
    Size first, end;
} Stretch;

/* The operand's element, for the stage's point. */
const Term *operand_element(const Stage *stage, const Substitution *point, int operand, Size row,
                            Size column);

/* Loads of the real part, which also serve as places to store. */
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
/* Combines the lanes of a variable into a scalar. */
const Term *across_lanes(const WorkMatrix *m, Combiner combiner, Ref variable);
/* A place for a scalar. */
const Term *new_cell(const WorkMatrix *m, const Term *initial);
/* A bool: whether a < b. */
const Term *is_less(const WorkMatrix *m, Size a, Size b);
/* Each opens a level. */
Size loop_through(const WorkMatrix *m, Stretch stretch);
void open_if(const WorkMatrix *m, const Term *condition);

/* The same for numbers that are complex if the routine's are. */

ComplexTerm z_operand(const WorkMatrix *m, int operand, Size row, Size column);
ComplexTerm z_element(const WorkMatrix *m, Size row, Size column);
ComplexTerm z_vector(const WorkMatrix *m, Size row, Size vector);
ComplexTerm z_held(const WorkMatrix *m, ComplexTerm z);
void z_assign(const WorkMatrix *m, ComplexTerm place, ComplexTerm value);

/* A vector of sums, in registers. */
typedef struct ComplexSum {
    Ref re, im;
} ComplexSum;

ComplexSum z_sum_new(const WorkMatrix *m, ComplexTerm start);
ComplexTerm z_sum_get(const WorkMatrix *m, ComplexSum sum);
void z_sum_add(const WorkMatrix *m, ComplexSum sum, ComplexTerm a, ComplexTerm b);

static inline const Term *number_for(const WorkMatrix *m, double value) {
    return term_like(m->stage->value, value);
}

/* The root of `square`, with the sign of `like`. */
const Term *signed_root(const Term *square, const Term *like);
/* For float64. A smaller square is as good as 0, and a greater one has full precision. */
const Term *is_significant_square(const Term *square);

/* routine_elimination.c */
enum { SOLVED_VECTORS = 4 };
void emit_cholesky(const WorkMatrix *m);
void emit_lu(const WorkMatrix *m);
void emit_substitution(const WorkMatrix *m, Stretch vectors);
/* routine_reflections.c */
enum { REFLECTED_ROWS = 4 };
void emit_qr(const WorkMatrix *m);
/* For at most REFLECTED_ROWS rows. */
void emit_reflections(const WorkMatrix *m, Stretch rows);
/* routine_tridiagonal.c */
void emit_tridiagonal(const WorkMatrix *m);
/* routine_eigen.c */
Size eigen_strips(const WorkMatrix *m);
void emit_eigen(const WorkMatrix *m);
/* routine_fft.c */
void schedule_fft(Codegen *g, const Stage *stage);

#endif
