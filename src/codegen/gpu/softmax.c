#include "codegen/gpu/softmax.h"

#include <math.h>

Softmax softmax_begin(Kernel *k, DType dtype, int rows, double scale, int lift) {
    const Ref top = emit_accumulator(k, COMBINE_MAX, dtype, rows);
    return (Softmax){k, top, emit_accumulator(k, COMBINE_SUM, dtype, rows), scale, lift};
}

static bool offers(const Kernel *k, uint32_t feature, Ref value) {
    return k->g->device->features & feature && k_dtype(k, value) == PF_FLOAT32;
}

Ref greater_score(Kernel *k, Ref a, Ref b) {
    return k_binary(k, offers(k, PF_HAS_MAX_NUMBER, a) ? PF_OP_MAX_NUMBER : PF_OP_MAX, a, b);
}

/* The subtraction comes first and by itself: fused with the scale, it would not give exactly 0 for
 * the greatest score, and large scores would overflow. */
static Ref lifted_power(const Softmax *softmax, Ref score, Ref shift, int lift) {
    Kernel *k = softmax->k;
    const DType dtype = k_dtype(k, score);
    Ref gap = k_binary(k, PF_OP_SUB, score, shift);
    if (offers(k, PF_HAS_FAST_EXP2, score)) {
        const Ref factor = k_real(k, dtype, softmax->scale * M_LOG2E);
        return k_unary(k, PF_OP_FAST_EXP2,
                       lift ? k_fma(k, gap, factor, k_real(k, dtype, lift))
                            : k_binary(k, PF_OP_MUL, gap, factor));
    }
    gap = softmax->scale == 1 ? gap : k_binary(k, PF_OP_MUL, gap, k_real(k, dtype, softmax->scale));
    const Ref power = k_unary(k, PF_OP_EXP, gap);
    return lift ? k_binary(k, PF_OP_MUL, power, k_real(k, dtype, ldexp(1, lift))) : power;
}

Ref softmax_power(const Softmax *softmax, Ref score, Ref shift) {
    return lifted_power(softmax, score, shift, softmax->lift);
}

Ref softmax_raise(const Softmax *softmax, Ref greatest, Ref *rescale) {
    Kernel *k = softmax->k;
    const Lanes lanes = k_new_lanes(k, k_lanes(k, softmax->top));
    const Ref old = k_get(k, softmax->top), top = greater_score(k, greatest, old);
    k_set(k, softmax->top, top);
    const Ref shift = emit(k, softmax_shift(as_term(k, top, lanes)), lanes);
    *rescale = lifted_power(softmax, old, shift, 0);
    k_set(k, softmax->total, k_binary(k, PF_OP_MUL, k_get(k, softmax->total), *rescale));
    return shift;
}

Ref softmax_share(Kernel *k, const Stage *stage, Ref total) {
    const Lanes lanes = k_new_lanes(k, k_lanes(k, total));
    return emit(k, attention_share(stage, as_term(k, total, lanes)), lanes);
}
