/* exp, tanh and erf in float32 as straight-line code, which a CPU driver keeps in vector registers
 * where it would call its library. The coefficients are minimax fits of the relative error, which
 * stays below 4e-7. Every clamp is written so that NaN passes through. */
#include "codegen/emit/emit.h"

static Ref number(Kernel *k, double value) {
    return k_real(k, PF_FLOAT32, value);
}

Ref emit_polynomial(Kernel *k, Ref x, const double *coefficients, int count) {
    Ref sum = k_real(k, k_dtype(k, x), coefficients[0]);
    for (int i = 1; i < count; i++) {
        sum = k_fma(k, sum, x, k_real(k, k_dtype(k, x), coefficients[i]));
    }
    return sum;
}

/* The float whose exponent field is the low bits of `biased`. */
static Ref with_exponent(Kernel *k, Ref biased) {
    return k_convert(k, PF_OP_BITCAST, k_binary(k, PF_OP_SHL, biased, k_integer(k, PF_INT32, 23)),
                     PF_FLOAT32);
}

static Ref power_of_two(Kernel *k, Ref exponent) {
    return with_exponent(k, k_binary(k, PF_OP_ADD, exponent, k_integer(k, PF_INT32, 127)));
}

/* exp(x) = 2^n exp(r), with n the integer nearest to x / ln 2. Adding `rounder` leaves n in the low
 * bits, which go to *bits. Returns exp(r). */
static Ref reduced_exponential(Kernel *k, Ref x, double rounder, Ref *bits) {
    static const double near_zero[] = {
        0.00138146011, 0.00836871564, 0.041668389, 0.166665211, 0.49999994, 1, 1};
    Ref shifted = k_fma(k, x, number(k, 1.4426950408889634), number(k, rounder));
    Ref n = k_binary(k, PF_OP_SUB, shifted, number(k, rounder));
    Ref r = k_fma(k, n, number(k, -0x1.62e4p-1), x); /* ln 2 in two parts, the first exact */
    r = k_fma(k, n, number(k, -0x1.7f7d1cp-20), r);
    *bits = k_convert(k, PF_OP_BITCAST, shifted, PF_INT32);
    return emit_polynomial(k, r, near_zero, COUNT_OF(near_zero));
}

/* x 2^n, given the bits of n + 0x1.8p23. In two steps, as 2^n itself may be out of range. */
static Ref scaled(Kernel *k, Ref x, Ref bits) {
    Ref whole = k_binary(k, PF_OP_SUB, bits, k_integer(k, PF_INT32, 0x4b400000));
    Ref half = k_binary(k, PF_OP_SHR, whole, k_integer(k, PF_INT32, 1));
    x = k_binary(k, PF_OP_MUL, x, power_of_two(k, half));
    return k_binary(k, PF_OP_MUL, x, power_of_two(k, k_binary(k, PF_OP_SUB, whole, half)));
}

Ref emit_exp2(Kernel *k, Ref x) {
    static const double near_zero[] = {
        0.000153533605, 0.0013398875, 0.00961843692, 0.0555033237, 0.240226477, 0.693147182, 1};
    x = k_binary(k, PF_OP_MAX, number(k, -160), k_binary(k, PF_OP_MIN, number(k, 130), x));
    Ref shifted = k_binary(k, PF_OP_ADD, x, number(k, 0x1.8p23));
    Ref rest = k_binary(k, PF_OP_SUB, x, k_binary(k, PF_OP_SUB, shifted, number(k, 0x1.8p23)));
    return scaled(k, emit_polynomial(k, rest, near_zero, COUNT_OF(near_zero)),
                  k_convert(k, PF_OP_BITCAST, shifted, PF_INT32));
}

static Ref exponential(Kernel *k, Ref x) {
    /* Underflow is slow on x86, and masked scores would cause it all the time. */
    Ref vanishes = k_binary(k, PF_OP_LT, x, number(k, -103.98));
    x = k_select(k, vanishes, number(k, 0), k_binary(k, PF_OP_MIN, number(k, 89), x));
    Ref bits = NO_REF;
    Ref result = reduced_exponential(k, x, 0x1.8p23, &bits);
    return k_select(k, vanishes, number(k, 0), scaled(k, result, bits));
}

/* Added to 1, a tiny exponential need not underflow, so x is clamped; 2^(n - 1) is then always in
 * range. */
Ref emit_one_plus_exp(Kernel *k, Ref x) {
    x = k_binary(k, PF_OP_MAX, number(k, -30), k_binary(k, PF_OP_MIN, number(k, 89), x));
    Ref bits = NO_REF;
    Ref result = reduced_exponential(k, x, 0x1.8p23 + 126, &bits);
    return k_fma(k, k_binary(k, PF_OP_MUL, result, with_exponent(k, bits)), number(k, 2),
                 number(k, 1));
}

/* As 2^n 2^r. Rounding log2(e) adds a relative error of 1.4e-8 |x|, large only in weights that are
 * tiny. The rounder holds the exponent's bias, so that the least n makes a factor of exactly 0. */
Ref emit_softmax_power(Kernel *k, Ref x) {
    if (!k->for_cpu || k_dtype(k, x) != PF_FLOAT32) {
        return k_unary(k, PF_OP_EXP, x);
    }
    static const double near_zero[] = {0.00132647273, 0.00967151299, 0.0555073358,
                                       0.240222424,   0.693147004,   1};
    const Ref rounder = number(k, 0x1.8p23 + 127), log2_e = number(k, 1.4426950408889634);
    x = k_binary(k, PF_OP_MAX, number(k, -88), x);
    const Ref shifted = k_fma(k, x, log2_e, rounder);
    const Ref rest = k_fma(k, x, log2_e, k_binary(k, PF_OP_SUB, rounder, shifted));
    return k_binary(k, PF_OP_MUL, emit_polynomial(k, rest, near_zero, COUNT_OF(near_zero)),
                    with_exponent(k, k_convert(k, PF_OP_BITCAST, shifted, PF_INT32)));
}

/* x P(x^2) / Q(x^2), and exactly 1 or -1 from `reach` on. */
static Ref sigmoidal(Kernel *k, Ref x, double reach, const double *p, const double *q, int count) {
    Ref square = k_binary(k, PF_OP_MUL, x, x);
    Ref above = k_binary(k, PF_OP_MUL, x, emit_polynomial(k, square, p, count));
    Ref ratio = k_binary(k, PF_OP_DIV, above, emit_polynomial(k, square, q, count));
    Ref unclamped = k_select(k, k_binary(k, PF_OP_LT, square, number(k, reach * reach)), ratio, x);
    return k_binary(k, PF_OP_MAX, number(k, -1), k_binary(k, PF_OP_MIN, number(k, 1), unclamped));
}

Ref emit_function(Kernel *k, pf_op op, Ref x) {
    static const double tanh_p[] = {1.33190525e-08, 2.05834658e-05, 0.00349403359, 0.133797169, 1};
    static const double tanh_q[] = {7.76201091e-07, 0.000328309106, 0.0258710682, 0.467130333, 1};
    static const double erf_p[] = {2.05008337e-06, 0.000284883921, 0.00376565824,
                                   0.0527488515,   0.190407395,    1.12837911};
    static const double erf_q[] = {3.80917372e-05, 0.00116254599, 0.0149692986,
                                   0.114109501,    0.502076924,   1};
    switch (k->for_cpu && k_dtype(k, x) == PF_FLOAT32 ? op : PF_OP_CONST) {
    case PF_OP_EXP: return exponential(k, x);
    case PF_OP_TANH: return sigmoidal(k, x, 9.02, tanh_p, tanh_q, COUNT_OF(tanh_p));
    case PF_OP_ERF: return sigmoidal(k, x, 3.92, erf_p, erf_q, COUNT_OF(erf_p));
    default: return k_unary(k, op, x);
    }
}

/* By squaring. A negative exponent gives 0, except for bases of 1 and -1. */
Ref emit_integer_power(Kernel *k, Ref base, Ref exponent) {
    DType dtype = k_dtype(k, base);
    Ref zero = k_integer(k, dtype, 0);
    Ref one = k_integer(k, dtype, 1);
    const int lanes = k_lanes(k, k_binary(k, PF_OP_ADD, base, exponent));
    Ref result = k_variable(k, k_splat(k, one, lanes));
    Ref square = k_variable(k, k_splat(k, base, lanes));
    const int64_t usual_bits = 4, all_bits = 8 * (int64_t)dtype_bytes(dtype);
    Ref high = k_binary(k, PF_OP_SHR, exponent, k_integer(k, dtype, usual_bits));
    Ref bits = k_select(k, emit_all_lanes(k, k_binary(k, PF_OP_EQ, high, zero)),
                        k_integer(k, PF_INT32, usual_bits), k_integer(k, PF_INT32, all_bits));
    const Size round = k_loop(k, k_name(k, bits, size_of(all_bits + 1)), PF_UNROLL_NEVER);
    Ref bit = k_cast(k, k_index(k, round), dtype);
    Ref set = k_binary(k, PF_OP_NE,
                       k_binary(k, PF_OP_AND, k_binary(k, PF_OP_SHR, exponent, bit), one), zero);
    Ref factor = k_get(k, square);
    k_set(k, result, k_binary(k, PF_OP_MUL, k_get(k, result), k_select(k, set, factor, one)));
    k_set(k, square, k_binary(k, PF_OP_MUL, factor, factor));
    k_end(k);
    if (!dtype_is_signed(dtype)) {
        return k_get(k, result);
    }
    Ref unit = k_binary(k, PF_OP_OR, k_binary(k, PF_OP_EQ, base, one),
                        k_binary(k, PF_OP_EQ, base, k_integer(k, dtype, -1)));
    Ref whole = k_binary(k, PF_OP_OR, unit, k_binary(k, PF_OP_LE, zero, exponent));
    return k_select(k, whole, k_get(k, result), zero);
}
