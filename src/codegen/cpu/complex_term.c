#include "codegen/cpu/complex_term.h"

ComplexTerm z_like(ComplexTerm like, const Term *value) {
    return (ComplexTerm){value, like.im ? term_like(value, 0) : NULL};
}

ComplexTerm z_with(ComplexTerm z, const Symbol *symbol, Size size) {
    return (ComplexTerm){term_with(z.re, symbol, size),
                         z.im ? term_with(z.im, symbol, size) : NULL};
}

ComplexTerm z_select(const Term *condition, ComplexTerm a, ComplexTerm b) {
    return (ComplexTerm){term_select(condition, a.re, b.re),
                         a.im ? term_select(condition, a.im, b.im) : NULL};
}

ComplexTerm z_conjugate(ComplexTerm z) {
    return (ComplexTerm){z.re, z.im ? negated(z.im) : NULL};
}

ComplexTerm z_negated(ComplexTerm z) {
    return (ComplexTerm){negated(z.re), z_conjugate(z).im};
}

ComplexTerm z_times(ComplexTerm a, ComplexTerm b) {
    if (!a.im) {
        return (ComplexTerm){times(a.re, b.re)};
    }
    return (ComplexTerm){term_fma(a.re, b.re, negated(times(a.im, b.im))),
                         term_fma(a.re, b.im, times(a.im, b.re))};
}

ComplexTerm z_fma(ComplexTerm a, ComplexTerm b, ComplexTerm sum) {
    if (!a.im) {
        return (ComplexTerm){term_fma(a.re, b.re, sum.re)};
    }
    return (ComplexTerm){term_fma(negated(a.im), b.im, term_fma(a.re, b.re, sum.re)),
                         term_fma(a.im, b.re, term_fma(a.re, b.im, sum.im))};
}

ComplexTerm z_over_real(ComplexTerm z, const Term *divisor) {
    return (ComplexTerm){over(z.re, divisor), z.im ? over(z.im, divisor) : NULL};
}

/* The divisor is scaled first, so that its square neither overflows nor vanishes. */
ComplexTerm z_over(ComplexTerm z, ComplexTerm divisor) {
    if (!z.im) {
        return z_over_real(z, divisor.re);
    }
    const Term *scale = z_greater_part(divisor);
    const ComplexTerm unit = z_over_real(divisor, scale);
    return z_over_real(z_times(z, z_over_real(z_conjugate(unit), z_squared_length(unit))), scale);
}

static const Term *combined_magnitudes(pf_op op, ComplexTerm z) {
    const Term *re = term_unary(PF_OP_FABS, z.re);
    return z.im ? term_binary(op, re, term_unary(PF_OP_FABS, z.im)) : re;
}

const Term *z_weight(ComplexTerm z) {
    return combined_magnitudes(PF_OP_ADD, z);
}

const Term *z_greater_part(ComplexTerm z) {
    return combined_magnitudes(PF_OP_MAX, z);
}

const Term *z_squared_length(ComplexTerm z) {
    return z.im ? term_fma(z.im, z.im, times(z.re, z.re)) : times(z.re, z.re);
}
