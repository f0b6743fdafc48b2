/* What makes PoCL on a CPU give good code, and give it sooner. Its library functions stay calls
 * and take vectors through memory, so the dialect uses operators and Clang's builtins instead. */
#include "backends/opencl/dialect.h"
#include "backends/opencl/opencl.h"

#include <ctype.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* Clang contracts within an expression only, and the printer puts no product but PF_OP_FMA's in
 * one with a sum. */
#define CONTRACTION "#pragma OPENCL FP_CONTRACT ON\n"

/* With pocl_build_options there is no header of builtins: these are the ones that kernels call. */
#define DECLARATIONS                                                                               \
    "#ifdef DECLARE_BUILTINS\n"                                                                    \
    "#define PURE __attribute__((overloadable, const))\n"                                          \
    "#define DECLARE_MATH(T) PURE T fabs(T), floor(T), ceil(T), trunc(T), rint(T), exp(T), \\\n"   \
    "    expm1(T), log(T), log1p(T), log2(T), log10(T), sin(T), cos(T), tan(T), asin(T), \\\n"     \
    "    acos(T), atan(T), sinh(T), cosh(T), tanh(T), asinh(T), acosh(T), atanh(T), erf(T), \\\n"  \
    "    erfc(T), lgamma(T), pow(T, T), atan2(T, T), hypot(T, T), copysign(T, T), \\\n"            \
    "    nextafter(T, T), fmod(T, T);\n"                                                           \
    "#define DECLARE_HALF(n) \\\n"                                                                 \
    "    __attribute__((overloadable)) float##n vload_half##n(size_t, const half *); \\\n"         \
    "    __attribute__((overloadable)) void vstore_half##n##_rte(float##n, size_t, half *);\n"     \
    "PURE size_t get_group_id(uint), get_local_id(uint), get_local_size(uint);\n"                  \
    "__attribute__((overloadable, convergent)) void barrier(cl_mem_fence_flags);\n"                \
    "DECLARE_MATH(f32) DECLARE_MATH(f64)\n"                                                        \
    "DECLARE_HALF() DECLARE_HALF(2) DECLARE_HALF(4) DECLARE_HALF(8) DECLARE_HALF(16)\n"            \
    "#else\n"                                                                                      \
    "#define DECLARE_MATH(T)\n"                                                                    \
    "#endif\n"

#define INSTRUCTIONS                                                                               \
    "#if __has_builtin(__builtin_elementwise_floor) && (__SSE4_1__ || __aarch64__)\n"              \
    "#define INLINE(function, builtin, x) __builtin_elementwise_##builtin(x)\n"                    \
    "#else\n"                                                                                      \
    "#define INLINE(function, builtin, x) function(x)\n"                                           \
    "#endif\n"                                                                                     \
    "#define EACH_LANE(r, x, n, f) \\\n"                                                           \
    "    r = x; _Pragma(\"unroll\") for (int l = 0; l < n; l++) r[l] = f(r[l])\n" POCL_CALL_EACH   \
    "#if __clang_major__ >= 15 && (__F16C__ || __aarch64__)\n"                                     \
    "#define HALVES(n) typedef _Float16 f16x##n __attribute__((ext_vector_type(n)));\n"            \
    "HALVES(2) HALVES(4) HALVES(8) HALVES(16)\n"                                                   \
    "#define FROM_HALF(r, x, n) r = __builtin_convertvector(__builtin_astype(x, f16x##n), "        \
    "float##n)\n"                                                                                  \
    "#define TO_HALF(r, x, n) r = __builtin_astype(__builtin_convertvector(x, f16x##n), "          \
    "ushort##n)\n"                                                                                 \
    "#define FROM_ONE_HALF(r, x) r = __builtin_astype((u16)(x), _Float16)\n"                       \
    "#define TO_ONE_HALF(r, x) r = __builtin_astype((_Float16)(x), u16)\n"                         \
    "#else\n"                                                                                      \
    "#define FROM_HALF(r, x, n) { ushort##n h = x; r = vload_half##n(0, (const half *)&h); }\n"    \
    "#define TO_HALF(r, x, n) vstore_half##n##_rte(x, 0, (half *)&r)\n"                            \
    "#define FROM_ONE_HALF(r, x) FROM_HALF(r, x, )\n"                                              \
    "#define TO_ONE_HALF(r, x) TO_HALF(r, x, )\n"                                                  \
    "#endif\n"

/* The code in a program binary loops over a group whose size it learns at run time, in spite of
 * reqd_work_group_size. These facts remove the loops. */
#define GROUP_SIZE                                                                                 \
    "#define GROUP_SIZE(n) __builtin_assume(get_local_size(0) == (n)); \\\n"                       \
    "    __builtin_assume(get_local_size(1) == 1); __builtin_assume(get_local_size(2) == 1)\n"

/* LLVM takes every loop to be equally long. So it would give the registers to the constants of a
 * more deeply nested epilogue, and spill the accumulators of the loop that does the work. */
#define LIKELY "#define LIKELY(x) __builtin_expect(x, 1)\n"

/* Kernels bring their own vectors. And LLVM 15's vectoriser does a division that is under a
 * condition for the first lane only, then loads through its result for the others. */
#define PLAIN_LOOP                                                                                 \
    "#define PLAIN_LOOP _Pragma(\"clang loop unroll(disable) vectorize(disable) "                  \
    "interleave(disable)\")\n"

/* Debian's PoCL compiles for older processors than have VNNI, which rules out Clang's builtin. */
#define BYTE_DOT                                                                                   \
    "#ifdef __AVX512F__\n"                                                                         \
    "#define BYTE_DOT(r, a, b) __asm__(\"vpdpbusd %2, %1, %0\" : \"+v\"(r) : \"v\"(a), "           \
    "\"v\"(b))\n"                                                                                  \
    "#else\n"                                                                                      \
    "#define BYTE_DOT(r, a, b) __asm__(\"%{vex%} vpdpbusd %2, %1, %0\" : \"+x\"(r) : \"x\"(a), "   \
    "\"x\"(b))\n"                                                                                  \
    "#endif\n"

#define BFLOAT16_DOT                                                                               \
    "#define BFLOAT16_DOT(r, a, b) __asm__(\"vdpbf16ps %2, %1, %0\" : \"+v\"(r) : \"v\"(a), "      \
    "\"v\"(b))\n"

/* x86's minimum and maximum treat NaN and zeroes as ours do, but where an operand is constant LLVM
 * makes a comparison and a blend. */
#define EXTREMES                                                                                   \
    "#define EXTREME_2(name, sign, a, b) ((a) sign (b) ? (a) : (b))\n"                             \
    "#define EXTREME_4 EXTREME_2\n"                                                                \
    "#define X86(f, n, a, b, ...) ({ typedef float V __attribute__((vector_size(4 * n))); \\\n"    \
    "    __builtin_astype(f(__builtin_astype(a, V), __builtin_astype(b, V) __VA_ARGS__), "         \
    "float##n); })\n"                                                                              \
    "#ifdef __AVX__\n"                                                                             \
    "#define EXTREME_8(name, sign, a, b) X86(__builtin_ia32_##name##ps256, 8, a, b, )\n"           \
    "#else\n"                                                                                      \
    "#define EXTREME_8 EXTREME_2\n"                                                                \
    "#endif\n"                                                                                     \
    "#ifdef __AVX512F__\n"                                                                         \
    "#define EXTREME_16(name, sign, a, b) X86(__builtin_ia32_##name##ps512, 16, a, b, , 4)\n"      \
    "#else\n"                                                                                      \
    "#define EXTREME_16 EXTREME_2\n"                                                               \
    "#endif\n"

/* To call a function of PoCL's library costs 0.4 s of reading it. Clang's builtins go to the C
 * library instead. They take no vectors, so they serve only where PoCL's go lane by lane too, or
 * where kernels seldom get to them. */
#define FROM_C_LIBRARY(op, name, second, of_lane, of_scalar)                                       \
    {op, PF_FLOAT32, 1, "CALL_EACH($r, $a, " second ", $N, __builtin_" name "f(" of_lane "))"},    \
        {op, PF_FLOAT64, 1, "CALL_EACH($r, $a, " second ", $N, __builtin_" name "(" of_lane "))"}, \
        {op, PF_FLOAT32, 0, "__builtin_" name "f(" of_scalar ")"}, {                               \
        op, PF_FLOAT64, 0, "__builtin_" name "(" of_scalar ")"                                     \
    }
#define WITHOUT_LIBRARY                                                                            \
    "#define TANGENT(x) (float)(__builtin_sin(x) / __builtin_cos(x))\n"                            \
    "#define WITH_SIGN(x, y, U) \\\n"                                                              \
    "    (__builtin_astype(x, U) & 0x7fffffffu | __builtin_astype(y, U) & 0x80000000u)\n"

static const pf_spelling spellings[] = {
    OPENCL_GROUP_SPELLINGS,
    {PF_OP_LOAD, 0, 1, "*($Sconst $T_unaligned *)($a)"},
    {PF_OP_STORE, 0, 1, "*($S$T_unaligned *)($a) = $b"},
    {PF_OP_PREFETCH, 0, 0, "__builtin_prefetch((const void *)(size_t)($a), 0, 2 + $i)"},
    {PF_OP_CAST, 0, 1, "__builtin_convertvector($a, $T)"},
    {PF_OP_BITCAST, 0, 0, "__builtin_astype($a, $T)"},
    {PF_OP_HALF_TO_FLOAT, 0, 1, "FROM_HALF($r, $a, $N);"},
    {PF_OP_HALF_TO_FLOAT, 0, 0, "FROM_ONE_HALF($r, $a);"},
    {PF_OP_FLOAT_TO_HALF, 0, 1, "TO_HALF($r, $a, $N);"},
    {PF_OP_FLOAT_TO_HALF, 0, 0, "TO_ONE_HALF($r, $a);"},
    {PF_OP_MIN, PF_FLOAT32, 1, "$r = EXTREME_$N(min, <, $a, $b);"},
    {PF_OP_MAX, PF_FLOAT32, 1, "$r = EXTREME_$N(max, >, $a, $b);"},
    {PF_OP_FABS, 0, 0, "INLINE(fabs, abs, $a)"},
    {PF_OP_FLOOR, 0, 0, "INLINE(floor, floor, $a)"},
    {PF_OP_CEIL, 0, 0, "INLINE(ceil, ceil, $a)"},
    {PF_OP_TRUNC, 0, 0, "INLINE(trunc, trunc, $a)"},
    {PF_OP_RINT, 0, 0, "INLINE(rint, roundeven, $a)"},
    {PF_OP_SQRT, PF_FLOAT32, 1, "EACH_LANE($r, $a, $N, __builtin_sqrtf);"},
    {PF_OP_SQRT, PF_FLOAT64, 1, "EACH_LANE($r, $a, $N, __builtin_sqrt);"},
    {PF_OP_SQRT, PF_FLOAT32, 0, "__builtin_sqrtf($a)"},
    {PF_OP_SQRT, PF_FLOAT64, 0, "__builtin_sqrt($a)"},
    {PF_OP_BYTE_DOT, 0, 1, "$r = $c; BYTE_DOT($r, $a, $b);"},
    {PF_OP_BYTE_DOT, 0, 0, "{ int4 r = $c, a = $a, b = $b; BYTE_DOT(r, a, b); $r = r.x; }"},
    {PF_OP_BFLOAT16_DOT, 0, 1, "$r = $c; BFLOAT16_DOT($r, $a, $b);"},
    {PF_OP_BFLOAT16_DOT, 0, 0,
     "{ float4 r = $c, a = $a, b = $b; BFLOAT16_DOT(r, a, b); $r = r.x; }"},
    FROM_C_LIBRARY(PF_OP_SIN, "sin", "0", "a[l]", "$a"),
    FROM_C_LIBRARY(PF_OP_COS, "cos", "0", "a[l]", "$a"),
    FROM_C_LIBRARY(PF_OP_POW, "pow", "$b", "a[l], b[l]", "$a, $b"),
    FROM_C_LIBRARY(PF_OP_REM, "fmod", "$b", "a[l], b[l]", "$a, $b"),
    {PF_OP_COPYSIGN, PF_FLOAT32, 1, "$r = __builtin_astype(WITH_SIGN($a, $b, uint$N), $T);"},
    {PF_OP_COPYSIGN, PF_FLOAT32, 0, "__builtin_copysignf($a, $b)"},
    {PF_OP_TAN, PF_FLOAT32, 1, "CALL_EACH($r, $a, 0, $N, TANGENT(a[l]))"},
    {PF_OP_TAN, PF_FLOAT32, 0, "TANGENT($a)"},
    POCL_LANE_SPELLINGS,
    {0},
};

const pf_dialect pocl_dialect = {
    OPENCL_FIELDS,
    .prelude = OPENCL_DOUBLES CONTRACTION DECLARATIONS INSTRUCTIONS GROUP_SIZE LIKELY PLAIN_LOOP
        BYTE_DOT BFLOAT16_DOT EXTREMES WITHOUT_LIBRARY,
    .likely = "LIKELY",
    .unroll_never = "PLAIN_LOOP",
    /* Without min_vector_width, LLVM may split each AVX-512 vector in two. */
    .kernel = "__kernel __attribute__((reqd_work_group_size($i, 1, 1), min_vector_width(512)))\n"
              "void $F",
    .kernel_start = "GROUP_SIZE($i);",
    .vector_type = "typedef $O $T, $T_unaligned __attribute__((aligned(sizeof($A))));"
                   " DECLARE_MATH($T)",
    .spellings = spellings,
    /* PoCL optimises three copies of a kernel, and of all that is inlined into it. */
    .body_function = "__attribute__((noinline, min_vector_width(512)))\nstatic void $F",
};

uint32_t pocl_dot_features(const pf_device_info *info) {
    const bool wide = info->vector_bytes == 64;
    /* PoCL gives the processor's width even when it compiles for a narrower one, which it names. */
    if (info->vector_bytes < 32 || (wide && !strstr(info->name, "avx512"))) {
        return 0;
    }
    uint32_t features = 0;
#ifdef __x86_64__
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (__get_cpuid_count(7, !wide, &a, &b, &c, &d) &&
        (wide ? c & bit_AVX512VNNI : a & bit_AVXVNNI)) {
        features |= PF_HAS_BYTE_DOT;
    }
    /* On Intel's processors the bfloat16 instruction is slower than two multiply-adds. */
    if (wide && __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx &&
        __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVX512BF16) {
        features |= PF_HAS_BFLOAT16_DOT;
    }
#endif
    return features;
}

bool pocl_is_known(const char *platform_version) {
    static const char known[] = "PoCL 3.1";
    const char *at = strstr(platform_version, known);
    return at && !isdigit((unsigned char)at[strlen(known)]);
}

/* Defining its include guard skips opencl-c.h, a third of a small program's build. */
const char pocl_build_options[] = "-D_OPENCL_H_ -DDECLARE_BUILTINS";
