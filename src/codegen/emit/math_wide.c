/* Functions that use float64 on the way, for a CPU; mostly those of float32. Some have a vector
 * form for ordinary arguments only. They call the library when a lane holds any other, and only
 * that lane takes its result, so an element never depends on its neighbours. */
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

/* x is n quarter turns and a rest. The first parts of pi / 2 are short, so their products are
 * exact. */
static Ref trigonometric(Kernel *k, pf_op op, Ref x, Ref *is_ordinary) {
    static const double parts[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};
    *is_ordinary = is_below(k, x, 1e6);
    Ref rest = k_cast(k, x, PF_FLOAT64);
    const Ref shifted = k_fma(k, rest, wide(k, M_2_PI), wide(k, rounder));
    const Ref turns = k_binary(k, PF_OP_SUB, shifted, wide(k, rounder));
    for (int i = 0; i < COUNT_OF(parts); i++) {
        rest = k_binary(k, PF_OP_SUB, rest, k_binary(k, PF_OP_MUL, turns, wide(k, parts[i])));
    }
    const Ref r = k_cast(k, rest, k_dtype(k, x));
    const int degree = k_dtype(k, x) == PF_FLOAT64 ? 17 : 9;
    const Ref minus_square = k_unary(k, PF_OP_NEG, k_binary(k, PF_OP_MUL, r, r));
    const Ref sine = k_binary(k, PF_OP_MUL, r, factorial_series(k, minus_square, 1, degree, 2));
    const Ref cosine = factorial_series(k, minus_square, 0, degree + 1, 2);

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

static Ref bits_of(Kernel *k, uint64_t bits) {
    return k_integer(k, PF_UINT64, (int64_t)bits);
}

static Ref as_wide(Kernel *k, Ref bits) {
    return k_convert(k, PF_OP_BITCAST, bits, PF_FLOAT64);
}

/* Of a positive finite float64, to a relative error of 2e-14. It is 2^e m with m near 1, and
 * log m = 2 atanh((m - 1) / (m + 1)). */
static Ref wide_logarithm(Kernel *k, Ref x) {
    enum { LAST_POWER = 15 };
    const uint64_t one = 0x3ff0000000000000, root_of_half = 0x3fe6a09e667f3bcd;
    const Ref moved = k_binary(k, PF_OP_ADD, k_convert(k, PF_OP_BITCAST, x, PF_UINT64),
                               bits_of(k, one - root_of_half));
    /* As the low bits of 2^52, since only AVX-512 converts vectors of 64-bit integers. */
    const Ref biased = k_binary(k, PF_OP_OR, k_binary(k, PF_OP_SHR, moved, bits_of(k, 52)),
                                bits_of(k, 0x4330000000000000));
    const Ref exponent = k_binary(k, PF_OP_SUB, as_wide(k, biased), wide(k, 0x1p52 + 1023));
    const Ref fraction = k_binary(k, PF_OP_AND, moved, bits_of(k, 0x000fffffffffffff));
    const Ref m = as_wide(k, k_binary(k, PF_OP_ADD, fraction, bits_of(k, root_of_half)));
    const Ref s = k_binary(k, PF_OP_DIV, k_binary(k, PF_OP_SUB, m, wide(k, 1)),
                           k_binary(k, PF_OP_ADD, m, wide(k, 1)));
    const Ref square = k_binary(k, PF_OP_MUL, s, s);
    Ref series = wide(k, 2.0 / LAST_POWER);
    for (int power = LAST_POWER - 2; power > 0; power -= 2) {
        series = k_fma(k, series, square, wide(k, 2.0 / power));
    }
    return k_fma(k, exponent, wide(k, M_LN2), k_binary(k, PF_OP_MUL, s, series));
}

/* Rounded once, so that the logarithm of a power of its base is exact. */
static Ref logarithm(Kernel *k, pf_op op, Ref x) {
    const bool adds_one = op == PF_OP_LOG1P;
    Ref argument = k_cast(k, x, PF_FLOAT64);
    argument = adds_one ? k_binary(k, PF_OP_ADD, argument, wide(k, 1)) : argument;
    Ref result = wide_logarithm(k, argument);
    if (op == PF_OP_LOG2 || op == PF_OP_LOG10) {
        result = k_binary(k, PF_OP_MUL, result, wide(k, op == PF_OP_LOG2 ? M_LOG2E : M_LOG10E));
    }
    result = k_select(k, is_below(k, x, INFINITY), k_cast(k, result, PF_FLOAT32), x);
    if (adds_one) { /* from here down, even float64 would round the sum */
        result = k_select(k, is_below(k, x, 0x1p-26), x, result);
    }
    const Ref pole = k_real(k, PF_FLOAT32, adds_one ? -1 : 0);
    result = k_select(k, k_binary(k, PF_OP_EQ, x, pole), k_real(k, PF_FLOAT32, -INFINITY), result);
    return k_select(k, k_binary(k, PF_OP_LT, x, pole), k_real(k, PF_FLOAT32, NAN), result);
}

/* exp(t) = 2^n (1 + rest), for a float64 whose 2^n is normal. Returns the rest. */
static Ref wide_exponential(Kernel *k, Ref t, int degree, Ref *power_of_two) {
    const Ref shifted = k_fma(k, t, wide(k, M_LOG2E), wide(k, rounder + 1023));
    const Ref n = k_binary(k, PF_OP_SUB, shifted, wide(k, rounder + 1023));
    *power_of_two = as_wide(
        k, k_binary(k, PF_OP_SHL, k_convert(k, PF_OP_BITCAST, shifted, PF_UINT64), bits_of(k, 52)));
    const Ref r = k_fma(k, n, wide(k, -M_LN2), t);
    return k_binary(k, PF_OP_MUL, r, factorial_series(k, r, 1, degree, 1));
}

/* The clamps let NaN through. */
static Ref exponential_minus_one(Kernel *k, Ref x) {
    const Ref clamped = k_binary(k, PF_OP_MAX, k_real(k, PF_FLOAT32, -30),
                                 k_binary(k, PF_OP_MIN, k_real(k, PF_FLOAT32, 89), x));
    Ref scale = NO_REF;
    const Ref rest = wide_exponential(k, k_cast(k, clamped, PF_FLOAT64), 9, &scale);
    const Ref result = k_fma(k, scale, rest, k_binary(k, PF_OP_SUB, scale, wide(k, 1)));
    return k_select(k, is_below(k, x, 0x1p-26), x, k_cast(k, result, PF_FLOAT32));
}

/* Its error is far below float32's spacing, so a result that float32 can hold comes out exactly. */
static Ref power(Kernel *k, Ref base, Ref exponent, Ref *is_ordinary) {
    const Ref zero = k_real(k, PF_FLOAT32, 0);
    const Ref t = k_binary(k, PF_OP_MUL, k_cast(k, exponent, PF_FLOAT64),
                           wide_logarithm(k, k_cast(k, base, PF_FLOAT64)));
    const Ref is_positive =
        k_binary(k, PF_OP_AND, k_binary(k, PF_OP_LT, zero, base), is_below(k, base, INFINITY));
    /* Common after a ReLU, so it is kept from the library too. */
    const Ref vanishes =
        k_binary(k, PF_OP_AND,
                 k_binary(k, PF_OP_EQ, k_convert(k, PF_OP_BITCAST, base, PF_UINT32),
                          k_integer(k, PF_UINT32, 0)),
                 k_binary(k, PF_OP_LT, zero, exponent));
    *is_ordinary =
        k_binary(k, PF_OP_OR, vanishes,
                 k_binary(k, PF_OP_AND, is_positive, is_below(k, k_cast(k, t, PF_FLOAT32), 87)));
    Ref scale = NO_REF;
    const Ref rest = wide_exponential(k, t, 9, &scale);
    return k_select(k, vanishes, zero, k_cast(k, k_fma(k, scale, rest, scale), PF_FLOAT32));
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

/* erfc of a float64 that is not negative, as exp(-x^2) Q(t) with t = (x - 2.5) / (x + 2.5).
 * `degree` is that of the exponential's series. */
static Ref error_tail(Kernel *k, Ref x, const double *q, int count, int degree) {
    const Ref below = k_binary(k, PF_OP_SUB, x, wide(k, 2.5));
    const Ref t = k_binary(k, PF_OP_DIV, below, k_binary(k, PF_OP_ADD, x, wide(k, 2.5)));
    Ref scale = NO_REF;
    const Ref rest =
        wide_exponential(k, k_unary(k, PF_OP_NEG, k_binary(k, PF_OP_MUL, x, x)), degree, &scale);
    const Ref fit = emit_polynomial(k, t, q, count);
    return k_binary(k, PF_OP_MUL, k_fma(k, scale, rest, scale), fit);
}

/* Of a float64, by Chebyshev fits: x P(x^2) below 1, and from there 1 less the tail. Beyond 6 it
 * rounds to 1. The clamps let NaN through. */
static Ref error_function(Kernel *k, Ref x) {
    static const double p[] = {
        -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
        1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
        -0.0008548325975389692, 0.0052239776071164225,  -0.02686617064323777,
        0.11283791670945006,    -0.37612638903183543,   1.1283791670955126};
    static const double q[] = {
        8.134380709229634e-08,   -1.5625258507743158e-06, -2.2842173094341345e-06,
        7.48480117852628e-06,    1.8609712314617464e-05,  -3.4172229273553035e-05,
        -0.00012887649615317198, 0.00022837955896605415,  0.0008759154019168855,
        -0.002642365927759658,   -0.0039937011641469865,  0.0399225390747838,
        -0.12503305237885554,    0.251713193217456,       -0.3717367339489732,
        0.21080636406114356};
    const Ref size = k_binary(k, PF_OP_MIN, wide(k, 6), k_unary(k, PF_OP_FABS, x));
    const Ref square = k_binary(k, PF_OP_MUL, size, size);
    const Ref near = k_binary(k, PF_OP_MUL, x, emit_polynomial(k, square, p, COUNT_OF(p)));
    const Ref far = k_binary(k, PF_OP_SUB, wide(k, 1), error_tail(k, size, q, COUNT_OF(q), 13));
    const Ref is_negative = k_binary(k, PF_OP_LT, x, wide(k, 0));
    const Ref signed_far = k_select(k, is_negative, k_unary(k, PF_OP_NEG, far), far);
    return k_select(k, is_below(k, x, 1), near, signed_far);
}

/* Of a float32, to a relative error of 1.1e-8. From 10.5 on it rounds to
 * 0. The clamp lets NaN through. */
static Ref complementary_error_function(Kernel *k, Ref x) {
    static const double q[] = {-4.0718448833e-05, -0.000115851573084, 0.000238021247129,
                               0.000873478093932, -0.00264574151572,  -0.00399381550326,
                               0.0399229775914,   -0.125032996398,    0.251713174891,
                               -0.371736736411,   0.210806364168};
    const Ref size =
        k_cast(k, k_binary(k, PF_OP_MIN, k_real(k, PF_FLOAT32, 10.5), k_unary(k, PF_OP_FABS, x)),
               PF_FLOAT64);
    const Ref tail = k_cast(k, error_tail(k, size, q, COUNT_OF(q), 7), PF_FLOAT32);
    return k_select(k, k_binary(k, PF_OP_LT, x, k_real(k, PF_FLOAT32, 0)),
                    k_binary(k, PF_OP_SUB, k_real(k, PF_FLOAT32, 2), tail), tail);
}

static bool is_logarithm(pf_op op) {
    return op == PF_OP_LOG || op == PF_OP_LOG1P || op == PF_OP_LOG2 || op == PF_OP_LOG10;
}

bool has_wide_form(const Kernel *k, pf_op op, DType dtype) {
    if (!k->for_cpu || !(k->g->device->features & PF_HAS_FLOAT64)) {
        return false;
    }
    if (op == PF_OP_SIN || op == PF_OP_COS || op == PF_OP_TAN) {
        return dtype == PF_FLOAT32 || dtype == PF_FLOAT64;
    }
    if (op == PF_OP_ERF) {
        return dtype == PF_FLOAT64;
    }
    return dtype == PF_FLOAT32 && (op == PF_OP_POW || op == PF_OP_REM || op == PF_OP_EXPM1 ||
                                   op == PF_OP_ERFC || is_logarithm(op));
}

Ref emit_wide_form(Kernel *k, pf_op op, Ref a, Ref b) {
    if (is_logarithm(op)) {
        return logarithm(k, op, a);
    }
    if (op == PF_OP_ERF) {
        return error_function(k, a);
    }
    if (op == PF_OP_ERFC) {
        return complementary_error_function(k, a);
    }
    if (op == PF_OP_EXPM1) {
        return exponential_minus_one(k, a);
    }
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
