/* Float32 functions that need float64 on the way, for a CPU. Each has a vector form for ordinary
 * arguments. The library is called only where a lane has another, and only that lane takes its
 * result: so an element never depends on its neighbours. */
#include "codegen/emit/emit.h"

#include <math.h>

static Ref wide(Kernel *k, double value) {
    return k_real(k, PF_FLOAT64, value);
}

static Ref is_below(Kernel *k, Ref x, double bound) {
    return k_binary(k, PF_OP_LT, k_unary(k, PF_OP_FABS, x), k_real(k, k_dtype(k, x), bound));
}

/* The Taylor series with coefficients 1 / n!, for n from `first` to `last` in steps. */
static Ref factorial_series(Kernel *k, Ref x, int first, int last, int step) {
    Ref sum = k_real(k, k_dtype(k, x), 1 / tgamma(last + 1));
    for (int n = last - step; n >= first; n -= step) {
        sum = k_fma(k, sum, x, k_real(k, k_dtype(k, x), 1 / tgamma(n + 1)));
    }
    return sum;
}

/* Adding this leaves the nearest integer in a float64's low bits. */
static const double rounder = 0x1.8p52;

/* x is n quarter turns and a rest. The first part of pi / 2 is short, so its product is exact. */
static Ref trigonometric(Kernel *k, pf_op op, Ref x, Ref *is_ordinary) {
    *is_ordinary = is_below(k, x, 1e6);
    Ref rest = k_cast(k, x, PF_FLOAT64);
    const Ref shifted = k_fma(k, rest, wide(k, M_2_PI), wide(k, rounder));
    const Ref turns = k_binary(k, PF_OP_SUB, shifted, wide(k, rounder));
    rest = k_binary(k, PF_OP_SUB, rest, k_binary(k, PF_OP_MUL, turns, wide(k, 0x1.921fb544p0)));
    rest =
        k_binary(k, PF_OP_SUB, rest, k_binary(k, PF_OP_MUL, turns, wide(k, 0x1.0b4611a626331p-34)));
    const Ref r = k_cast(k, rest, PF_FLOAT32);
    const Ref minus_square = k_unary(k, PF_OP_NEG, k_binary(k, PF_OP_MUL, r, r));
    const Ref sine = k_binary(k, PF_OP_MUL, r, factorial_series(k, minus_square, 1, 9, 2));
    const Ref cosine = factorial_series(k, minus_square, 0, 10, 2);

    Ref quarter = k_cast(k, k_convert(k, PF_OP_BITCAST, shifted, PF_UINT64), PF_UINT32);
    quarter = k_binary(k, PF_OP_ADD, quarter, k_integer(k, PF_UINT32, op == PF_OP_COS));
    const Ref one = k_integer(k, PF_UINT32, 1), two = k_integer(k, PF_UINT32, 2);
    const Ref odd = k_binary(k, PF_OP_EQ, k_binary(k, PF_OP_AND, quarter, one), one);
    const Ref result = k_select(k, odd, cosine, sine);
    if (op == PF_OP_TAN) {
        return k_binary(k, PF_OP_DIV, result,
                        k_select(k, odd, k_unary(k, PF_OP_NEG, sine), cosine));
    }
    return k_select(k, k_binary(k, PF_OP_EQ, k_binary(k, PF_OP_AND, quarter, two), two),
                    k_unary(k, PF_OP_NEG, result), result);
}

/* Of a positive normal float32, which is 2^e m with m near 1: log m = 2 atanh((m - 1) / (m + 1)).
 */
static Ref wide_logarithm(Kernel *k, Ref x) {
    enum { ROOT_OF_HALF_BITS = 0x3f3504f3, LAST_POWER = 15 };
    const Ref bits = k_convert(k, PF_OP_BITCAST, x, PF_UINT32);
    const Ref above = k_binary(k, PF_OP_SUB, bits, k_integer(k, PF_UINT32, ROOT_OF_HALF_BITS));
    const Ref whole = k_binary(k, PF_OP_AND, above, k_integer(k, PF_UINT32, 0xff800000));
    const Ref exponent = k_binary(k, PF_OP_SHR, k_convert(k, PF_OP_BITCAST, whole, PF_INT32),
                                  k_integer(k, PF_INT32, 23));
    const Ref m =
        k_cast(k, k_convert(k, PF_OP_BITCAST, k_binary(k, PF_OP_SUB, bits, whole), PF_FLOAT32),
               PF_FLOAT64);
    const Ref s = k_binary(k, PF_OP_DIV, k_binary(k, PF_OP_SUB, m, wide(k, 1)),
                           k_binary(k, PF_OP_ADD, m, wide(k, 1)));
    const Ref square = k_binary(k, PF_OP_MUL, s, s);
    Ref series = wide(k, 2.0 / LAST_POWER);
    for (int power = LAST_POWER - 2; power > 0; power -= 2) {
        series = k_fma(k, series, square, wide(k, 2.0 / power));
    }
    return k_fma(k, k_cast(k, exponent, PF_FLOAT64), wide(k, M_LN2),
                 k_binary(k, PF_OP_MUL, s, series));
}

/* Its error is far below float32's spacing, so a result that float32 can hold comes out exactly. */
static Ref power(Kernel *k, Ref base, Ref exponent, Ref *is_ordinary) {
    const Ref t = k_binary(k, PF_OP_MUL, k_cast(k, exponent, PF_FLOAT64), wide_logarithm(k, base));
    const Ref is_normal =
        k_binary(k, PF_OP_AND, k_binary(k, PF_OP_LE, k_real(k, PF_FLOAT32, 0x1p-126), base),
                 is_below(k, base, INFINITY));
    *is_ordinary = k_binary(k, PF_OP_AND, is_normal, is_below(k, k_cast(k, t, PF_FLOAT32), 87));
    const Ref shifted = k_fma(k, t, wide(k, M_LOG2E), wide(k, rounder + 1023));
    const Ref n = k_binary(k, PF_OP_SUB, shifted, wide(k, rounder + 1023));
    const Ref scale = k_binary(k, PF_OP_SHL, k_convert(k, PF_OP_BITCAST, shifted, PF_UINT64),
                               k_integer(k, PF_UINT64, 52));
    const Ref near_one = factorial_series(k, k_fma(k, n, wide(k, -M_LN2), t), 0, 9, 1);
    return k_cast(k,
                  k_binary(k, PF_OP_MUL, near_one, k_convert(k, PF_OP_BITCAST, scale, PF_FLOAT64)),
                  PF_FLOAT32);
}

/* With a quotient of few bits, every step is exact. */
static Ref float_remainder(Kernel *k, Ref a, Ref b, Ref *is_ordinary) {
    const Ref dividend = k_cast(k, k_unary(k, PF_OP_FABS, a), PF_FLOAT64);
    const Ref divisor = k_cast(k, k_unary(k, PF_OP_FABS, b), PF_FLOAT64);
    const Ref times = k_unary(k, PF_OP_TRUNC, k_binary(k, PF_OP_DIV, dividend, divisor));
    *is_ordinary = k_binary(k, PF_OP_AND, is_below(k, k_cast(k, times, PF_FLOAT32), 0x1p24),
                            is_below(k, b, INFINITY));
    const Ref rest = k_cast(
        k, k_binary(k, PF_OP_SUB, dividend, k_binary(k, PF_OP_MUL, times, divisor)), PF_FLOAT32);
    const Ref sign = k_binary(k, PF_OP_AND, k_convert(k, PF_OP_BITCAST, a, PF_UINT32),
                              k_integer(k, PF_UINT32, 0x80000000));
    return k_convert(k, PF_OP_BITCAST,
                     k_binary(k, PF_OP_OR, k_convert(k, PF_OP_BITCAST, rest, PF_UINT32), sign),
                     PF_FLOAT32);
}

bool has_wide_form(const Kernel *k, pf_op op, DType dtype) {
    return k->for_cpu && dtype == PF_FLOAT32 && k->g->device->features & PF_HAS_FLOAT64 &&
           (op == PF_OP_SIN || op == PF_OP_COS || op == PF_OP_TAN || op == PF_OP_POW ||
            op == PF_OP_REM);
}

Ref emit_wide_form(Kernel *k, pf_op op, Ref a, Ref b) {
    Ref is_ordinary = NO_REF;
    const Ref quick = op == PF_OP_POW   ? power(k, a, b, &is_ordinary)
                      : op == PF_OP_REM ? float_remainder(k, a, b, &is_ordinary)
                                        : trigonometric(k, op, a, &is_ordinary);
    const Ref result = k_variable(k, quick);
    k_if_true(k, k_unary(k, PF_OP_NOT, emit_all_lanes(k, is_ordinary)));
    const Ref exact = b == NO_REF ? k_unary(k, op, a) : k_binary(k, op, a, b);
    k_set(k, result, k_select(k, is_ordinary, quick, exact));
    k_end(k);
    return k_get(k, result);
}
