/* Calling the routines of ir/routine.h. */
#ifndef OPS_ROUTINES_H
#define OPS_ROUTINES_H

#include "ir/routine.h"
#include "ops/helpers.h"

/* Whether the program may use routines, and x suits them. */
bool has_routine_for(const Builder *b, const Value *x);
Size padded_for_routine(Size columns);
/* The result has `rows` rows and at least `columns` columns. `other` may be NULL. */
Value *run_routine(Builder *b, RoutineKind kind, Value *x, Value *other, Size rows, Size columns);

#endif
