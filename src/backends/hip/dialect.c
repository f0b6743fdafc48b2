/* HIP with no header, so that one source serves hiprtc, a bare Clang and NVRTC. */
#include "backends/hip/hip.h"
#include "base/text.h"

#define NVIDIA_PRELUDE                                                                             \
    "#define KERNEL(n) extern \"C\" __global__ __launch_bounds__(n) void\n"                        \
    "#define GROUP_ID blockIdx.x\n"                                                                \
    "#define LOCAL_ID threadIdx.x\n"                                                               \
    "#define MATH(name, type) name\n"                                                              \
    "template <class T, class E> HELPER T load(const E *at) { return *(const T *)at; }\n"          \
    "HELPER void barrier() { __syncthreads(); }\n"                                                 \
    "template <int mask> HELPER i32 shuffle_xor(i32 x) { return __shfl_xor_sync(~0U, x, mask); "   \
    "}\n"                                                                                          \
    "HELPER f32 from_half(u16 h) { f32 x; asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(h)); "   \
    "return x; }\n"                                                                                \
    "HELPER u16 to_half(f32 x) { u16 h; asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(x)); "  \
    "return h; }\n"

#define AMD_MATHS                                                                                  \
    "#define MATH(name, type) __ocml_##name##_##type\n"                                            \
    "#define DECLARE(name, T, ...) extern \"C\" __device__ T __ocml_##name##_##T(__VA_ARGS__);\n"  \
    "#define ONE(name) DECLARE(name, f32, f32) DECLARE(name, f64, f64)\n"                          \
    "#define TWO(name) DECLARE(name, f32, f32, f32) DECLARE(name, f64, f64, f64)\n"                \
    "ONE(fabs) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(sqrt) ONE(exp) ONE(expm1) ONE(log)\n" \
    "ONE(log1p) ONE(log2) ONE(log10) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan)\n"   \
    "ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh) ONE(erf) ONE(erfc) "           \
    "ONE(lgamma)\n"                                                                                \
    "TWO(pow) TWO(atan2) TWO(hypot) TWO(copysign) TWO(nextafter) TWO(fmod)\n"                      \
    "HELPER f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }\n"                  \
    "HELPER f64 fused(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }\n"

/* ds_swizzle takes its pattern as an immediate, but reaches only 32 lanes. LLVM would cut the
 * load of a struct into narrow ones, or leave its copy in scratch memory. */
#define AMD_PRELUDE                                                                                \
    "#pragma clang fp contract(off)\n"                                                             \
    "#define KERNEL(n) extern \"C\" __global__ __attribute__((amdgpu_flat_work_group_size(n, "     \
    "n))) void\n"                                                                                  \
    "#define GROUP_ID __builtin_amdgcn_workgroup_id_x()\n"                                         \
    "#define LOCAL_ID __builtin_amdgcn_workitem_id_x()\n" AMD_MATHS "HELPER void barrier() {\n"    \
    "    __builtin_amdgcn_fence(__ATOMIC_RELEASE, \"workgroup\");\n"                               \
    "    __builtin_amdgcn_s_barrier();\n"                                                          \
    "    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, \"workgroup\");\n"                               \
    "}\n"                                                                                          \
    "template <int mask> HELPER i32 shuffle_xor(i32 x) {\n"                                        \
    "    if constexpr (mask < 32) return __builtin_amdgcn_ds_swizzle(x, mask << 10 | 31);\n"       \
    "    else return __builtin_amdgcn_ds_bpermute(((LOCAL_ID ^ mask) & 63) << 2, x);\n"            \
    "}\n"                                                                                          \
    "HELPER f32 from_half(u16 h) { return bits_as<_Float16>(h); }\n"                               \
    "HELPER u16 to_half(f32 x) { return bits_as<u16>((_Float16)x); }\n"                            \
    "template <class E, int n> using Native = E __attribute__((ext_vector_type(n)));\n"            \
    "template <class E, class A> HELPER auto native(A a) {\n"                                      \
    "    return bits_as<Native<E, sizeof a / sizeof(E)>>(a);\n"                                    \
    "}\n"                                                                                          \
    "template <class T, class E> HELPER T load(const E *at) {\n"                                   \
    "    union { Native<E, sizeof(T) / sizeof(E)> from; T to; } both = "                           \
    "{*(decltype(&both.from))at};\n"                                                               \
    "    return both.to;\n"                                                                        \
    "}\n"

static const char prelude[] =
    "typedef double f64;\n"
    "#if !defined(__global__) && !defined(__CUDACC_RTC__)\n"
    "#define __global__ __attribute__((global))\n"
    "#define __device__ __attribute__((device))\n"
    "#define __shared__ __attribute__((shared))\n"
    "#endif\n"
    "#define HELPER static __device__ inline __attribute__((always_inline))\n"
    "template <class T, class A> HELPER T bits_as(A a) {\n"
    "    union { A from; T to; } both = {a};\n"
    "    return both.to;\n"
    "}\n"
    "#ifdef __CUDACC_RTC__\n" NVIDIA_PRELUDE "#define fused fma\n"
    "#else\n" AMD_PRELUDE "#endif\n";

#define MATRIX(builtin, Element, modifiers)                                                        \
    "$r = bits_as<$T>(__builtin_amdgcn_" builtin "(native<" Element ">($a), native<" Element       \
    ">($b), native<f32>($c)" modifiers "));"

#define SPELLINGS(float16_matrix, bfloat16_matrix)                                                 \
    {                                                                                              \
        {PF_OP_GROUP_ID, 0, 0, "($T)GROUP_ID"}, {PF_OP_LOCAL_ID, 0, 0, "($T)LOCAL_ID"},            \
            {PF_OP_LOAD, 0, 1, "load<$T>($a)"}, {PF_OP_BARRIER, 0, 0, "barrier()"},                \
            {PF_OP_BITCAST, 0, 0, "bits_as<$T>(($A)$a)"},                                          \
            {PF_OP_HALF_TO_FLOAT, 0, 0, "from_half($a)"},                                          \
            {PF_OP_FLOAT_TO_HALF, 0, 0, "to_half($a)"}, {PF_OP_FMA, 0, 0, "fused($a, $b, $c)"},    \
            {PF_OP_SHUFFLE_XOR, 0, 0, "bits_as<$T>(shuffle_xor<$i>(bits_as<i32>($a)))"},           \
            {PF_OP_MATRIX, PF_FLOAT16, 0, float16_matrix},                                         \
            {PF_OP_MATRIX, PF_BFLOAT16, 0, bfloat16_matrix}, {0},                                  \
    }

enum { SPELLING_COUNT = 12, MATRIX_UNITS = PF_MATRIX_WMMA_HALF + 1 };

static const pf_spelling spellings[MATRIX_UNITS][SPELLING_COUNT] = {
    [PF_MATRIX_NONE] = SPELLINGS(NULL, NULL),
    [PF_MATRIX_MFMA] = SPELLINGS(MATRIX("mfma_f32_16x16x16f16", "_Float16", ", 0, 0, 0"),
                                 MATRIX("mfma_f32_16x16x16bf16_1k", "i16", ", 0, 0, 0")),
    [PF_MATRIX_WMMA_FULL] = SPELLINGS(MATRIX("wmma_f32_16x16x16_f16_w32", "_Float16", ""),
                                      MATRIX("wmma_f32_16x16x16_bf16_w32", "i16", "")),
    [PF_MATRIX_WMMA_HALF] = SPELLINGS(MATRIX("wmma_f32_16x16x16_f16_w32_gfx12", "_Float16", ""),
                                      MATRIX("wmma_f32_16x16x16_bf16_w32_gfx12", "i16", "")),
};

#define DIALECT(unit)                                                                              \
    [unit] = {.size = sizeof(pf_dialect),                                                          \
              .prelude = prelude,                                                                  \
              .kernel = "KERNEL($i) $F",                                                           \
              .restrict_qualifier = "__restrict__ ",                                               \
              .local_declarator = "__shared__ ",                                                   \
              .function32 = "MATH($F, f32)",                                                       \
              .function64 = "MATH($F, f64)",                                                       \
              .unroll_fully = "_Pragma(\"unroll\")",                                               \
              .unroll_never = "_Pragma(\"unroll 1\")",                                             \
              .spellings = spellings[unit]}

static const pf_dialect dialects[MATRIX_UNITS] = {DIALECT(PF_MATRIX_NONE), DIALECT(PF_MATRIX_MFMA),
                                                  DIALECT(PF_MATRIX_WMMA_FULL),
                                                  DIALECT(PF_MATRIX_WMMA_HALF)};

const pf_dialect *hip_dialect(const Target *target) {
    return &dialects[target->matrix_unit];
}

const char *hip_probe_source(Arena *arena) {
    return string_printf(arena,
                         "typedef unsigned short u16; typedef int i32; typedef float f32;\n%s"
                         "KERNEL(64) probe(f32 *x) { *x = MATH(exp, f32)(*x); }\n",
                         prelude);
}
