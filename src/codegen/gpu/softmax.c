#include "codegen/gpu/softmax.h"

#include <math.h>

Softmax softmax_begin(Kernel *k, DType dtype, int rows) {
    Ref top = emit_accumulator(k, COMBINE_MAX, dtype, rows);
    return (Softmax){k, top, emit_accumulator(k, COMBINE_SUM, dtype, rows)};
}

Ref softmax_raise(const Softmax *softmax, Ref greatest, Ref *rescale) {
    Kernel *k = softmax->k;
    Lanes lanes = k_new_lanes(k, k_lanes(k, softmax->top));
    Ref old = k_get(k, softmax->top);
    /* A NaN score needs no care here, since its own power spoils the row as it should. */
    Ref top = k_binary(k, PF_OP_MAX, greatest, old);
    k_set(k, softmax->top, top);
    Ref shift = emit(k, softmax_shift(as_term(k, top, lanes)), lanes);
    *rescale = k_unary(k, PF_OP_EXP, k_binary(k, PF_OP_SUB, old, shift));
    k_set(k, softmax->total, k_binary(k, PF_OP_MUL, k_get(k, softmax->total), *rescale));
    return shift;
}

Ref softmax_share(const Softmax *softmax, const Stage *stage, Team team) {
    Kernel *k = softmax->k;
    Lanes lanes = k_new_lanes(k, k_lanes(k, softmax->total));
    const Term *total =
        as_term(k, team_combine(k, team, COMBINE_SUM, k_get(k, softmax->total)), lanes);
    return emit(k, attention_share(stage, total), lanes);
}

Ref emit_score(Kernel *k, const Stage *stage, const Substitution *point, Ref dot, Size exists,
               Lanes lanes) {
    DType dtype = k_dtype(k, dot);
    const Term *score = term_replace(substitute(stage->operands[OPERAND_SCORE], point),
                                     term_result(k->g->terms, dtype), as_term(k, dot, lanes));
    const Term *value = as_term(k, k_splat(k, emit(k, score, lanes), lanes.count), lanes);
    return emit(k, term_guard(exists, value, term_like(value, -INFINITY)), lanes);
}
