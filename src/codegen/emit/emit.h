/* Terms as instructions. */
#ifndef CODEGEN_EMIT_EMIT_H
#define CODEGEN_EMIT_EMIT_H

#include "codegen/emit/builder.h"

/* The term for every lane; a scalar if it is the same in all. Its other variables must have been
 * replaced by the kernel's symbols. */
Ref emit(Kernel *k, const Term *term, Lanes lanes);
/* The same for several terms that share parts, with no store in between. */
typedef struct Emission Emission;
Emission *emission_new(Kernel *k, Lanes lanes);
Ref emit_term(Emission *e, const Term *term);
/* The value as a buffer of this dtype holds it. */
Ref emit_stored_bits(Kernel *k, Ref value, DType dtype);
/* `place` is a load, and `value` has its dtype. */
void emit_store(Kernel *k, const Term *place, Ref value, Lanes lanes);
/* Stores the stage's value at this point, with TERM_RESULT standing for `result` if there is one.
 */
void emit_stage_store(Kernel *k, const Stage *stage, const Substitution *point, const Term *result,
                      Lanes lanes);

const Term *as_term(Kernel *k, Ref value, Lanes lanes);
/* A variable that starts as the combiner's identity, and adding to it. */
Ref emit_accumulator(Kernel *k, Combiner combiner, DType dtype, int lanes);
void emit_accumulate(Kernel *k, Combiner combiner, Ref accumulator, const Term *term, Lanes lanes);
Ref emit_combine(Kernel *k, Combiner combiner, Ref a, Ref b);
/* Combines a vector's lanes into a scalar. */
Ref emit_fold_lanes(Kernel *k, Combiner combiner, Ref vector);

Ref emit_all_lanes(Kernel *k, Ref bools);
/* A function of one operand, by the device's library or by polynomial: see math.c */
Ref emit_function(Kernel *k, pf_op op, Ref x);
/* exp(x) for x <= 0, as one term of a sum that is at least 1: a subnormal may become 0. */
Ref emit_softmax_power(Kernel *k, Ref x);
/* A sigmoid's denominator, in float32 on a CPU. */
Ref emit_one_plus_exp(Kernel *k, Ref x);
/* 2 to the power of a float32, on a CPU. Exact for whole numbers. */
Ref emit_exp2(Kernel *k, Ref x);
/* The highest power comes first. */
Ref emit_polynomial(Kernel *k, Ref x, const double *coefficients, int count);
/* On a CPU: float32 logarithms, expm1, erfc, pow and fmod; float64 erf; and sin, cos and tan of
 * both. `b` may be NO_REF. */
bool has_wide_form(const Kernel *k, pf_op op, DType dtype);
Ref emit_wide_form(Kernel *k, pf_op op, Ref a, Ref b);
Ref emit_integer_power(Kernel *k, Ref base, Ref exponent);

#endif
