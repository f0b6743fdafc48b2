/* The values of a plan's symbols in one run: solved from the inputs' sizes, or read from data. */
#ifndef PLAN_SYMBOLS_H
#define PLAN_SYMBOLS_H

#include "plan/plan.h"

typedef struct Solver Solver;

/* What one input measures: a tensor's sizes, or an int's or bool's value as dims[0]. */
typedef struct Measure {
    int64_t dims[MAX_RANK];
} Measure;

Solver *solver_new(Arena *arena, const Plan *plan);
/* Takes a measure for each of the plan's inputs. Fails with PF_BAD_INPUT, naming the input and
 * the dimension, unless they fit the signature. `scratch` is used only for messages. */
void solver_solve(Solver *solver, Arena *scratch, const Measure *measures);
/* For a symbol that a step reads from data. */
void solver_set(Solver *solver, const Symbol *symbol, int64_t value);

/* 0 for a symbol whose value nothing determines. */
int64_t solver_symbol(const Solver *solver, const Symbol *symbol);
int64_t solver_value(const Solver *solver, Size size);
/* For buffers and launches: a division by 0 gives 0. Such a size may be computed in advance for a
 * loop that has no steps, or for a branch that is not taken. */
int64_t solver_extent(const Solver *solver, Size size);
/* Whether the size can differ between runs whose inputs have equal sizes. */
bool solver_depends_on_data(const Solver *solver, Size size);
/* Such as "s0 is 5, from dimension 1 of input 'x'", for each symbol in the size. */
const char *solver_explain(const Solver *solver, Arena *arena, Size size);

#endif
