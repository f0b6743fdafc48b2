/* What HIP source starts with. It includes no header, so that hiprtc, a bare Clang and NVRTC can
 * all compile it. The simulator needs each inline assembly statement on one line. */
#include "backends/hip/hip.h"
#include "base/text.h"

static const char common[] =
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
    "}\n";

/* A kernel's own arrays may take only 48 KiB, so they all lie in memory that the launch asks for.
 */
static const char nvidia[] =
    "#define KERNEL(n) extern \"C\" __global__ __launch_bounds__(n) void\n"
    "#define GROUP_ID blockIdx.x\n"
    "#define LOCAL_ID threadIdx.x\n"
    "#define MATH(name, type) name\n"
    "#define fused fma\n"
    "extern __shared__ __attribute__((aligned(128))) char local_memory[];\n"
    "template <class T, class E> HELPER T load(const E *at) { return *(const T *)at; }\n"
    "template <int local_only> HELPER void barrier() { __syncthreads(); }\n"
    "template <int mask> HELPER i32 shuffle_xor(i32 x) { return __shfl_xor_sync(~0U, x, mask); }\n"
    "HELPER f32 from_half(u16 h) {\n"
    "    f32 x;\n"
    "    asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(h));\n"
    "    return x;\n"
    "}\n"
    "HELPER u16 to_half(f32 x) {\n"
    "    u16 h;\n"
    "    asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(x));\n"
    "    return h;\n"
    "}\n"
    "HELPER f32 fast_exp2(f32 x) {\n"
    "    f32 y;\n"
    "    asm(\"ex2.approx.ftz.f32 %0, %1;\" : \"=f\"(y) : \"f\"(x));\n"
    "    return y;\n"
    "}\n"
    "#define greater_number fmaxf\n";

/* Two instructions of 16x8x16 make one product. */
#define MMA(name, type)                                                                            \
    "template <class T, class A> HELPER T " name "(A x, A y, T c) {\n"                             \
    "    const Words a = bits_as<Words>(x), b = bits_as<Words>(y);\n"                              \
    "    _Pragma(\"unroll\") for (int h = 0; h < 2; h++)\n"                                        \
    "        asm volatile(\"mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "          \
    "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};\" : \"+f\"(c.e[4 * h]), "               \
    "\"+f\"(c.e[4 * h + 1]), \"+f\"(c.e[4 * h + 2]), \"+f\"(c.e[4 * h + 3]) : \"r\"(a.e[0]), "     \
    "\"r\"(a.e[1]), \"r\"(a.e[2]), \"r\"(a.e[3]), \"r\"(b.e[2 * h]), \"r\"(b.e[2 * h + 1]));\n"    \
    "    return c;\n"                                                                              \
    "}\n"

#define LDMATRIX(modifier)                                                                         \
    "asm volatile(\"ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];\" "  \
    ": \"=r\"(w.e[0]), \"=r\"(w.e[1]), \"=r\"(w.e[2]), \"=r\"(w.e[3]) : \"r\"(local_address(row))" \
    " : \"memory\");\n"

/* clang-format off */
static const char ampere[] =
    "struct Words { u32 e[4]; };\n"
    MMA("mma_f16", "f16")
    MMA("mma_bf16", "bf16")
    "HELPER i32 byte_dot(i32 a, i32 b, i32 c) {\n"
    "    asm(\"dp4a.u32.s32 %0, %1, %2, %0;\" : \"+r\"(c) : \"r\"(a), \"r\"(b));\n"
    "    return c;\n"
    "}\n"
    "HELPER u32 local_address(const void *at) { return __cvta_generic_to_shared(at); }\n"
    "template <class T, int transposed> HELPER T load_matrices(const u16 *row) {\n"
    "    Words w;\n"
    "    if constexpr (transposed) " LDMATRIX(".trans")
    "    else " LDMATRIX("")
    "    return bits_as<T>(w);\n"
    "}\n"
    "HELPER void copy_async(void *to, const void *from) {\n"
    "    asm volatile(\"cp.async.cg.shared.global [%0], [%1], 16;\" : : \"r\"(local_address(to)), "
    "\"l\"(from) : \"memory\");\n"
    "}\n"
    "template <int pending> HELPER void await_copies() {\n"
    "    asm volatile(\"cp.async.commit_group;\" : : : \"memory\");\n"
    "    asm volatile(\"cp.async.wait_group %0;\" : : \"n\"(pending) : \"memory\");\n"
    "}\n";
/* clang-format on */

static const char amd_maths[] =
    "#define MATH(name, type) __ocml_##name##_##type\n"
    "#define DECLARE(name, T, ...) extern \"C\" __device__ T __ocml_##name##_##T(__VA_ARGS__);\n"
    "#define ONE(name) DECLARE(name, f32, f32) DECLARE(name, f64, f64)\n"
    "#define TWO(name) DECLARE(name, f32, f32, f32) DECLARE(name, f64, f64, f64)\n"
    "ONE(fabs) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(sqrt) ONE(exp) ONE(expm1) ONE(log)\n"
    "ONE(log1p) ONE(log2) ONE(log10) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan)\n"
    "ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh) ONE(erf) ONE(erfc) "
    "ONE(lgamma)\n"
    "TWO(pow) TWO(atan2) TWO(hypot) TWO(copysign) TWO(nextafter) TWO(fmod)\n"
    "HELPER f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }\n"
    "HELPER f64 fused(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }\n"
    "#if __has_builtin(__builtin_amdgcn_exp2f)\n"
    "#define fast_exp2 __builtin_amdgcn_exp2f\n"
    "#else\n"
    "#define fast_exp2 __builtin_exp2f\n"
    "#endif\n"
    "#if __has_builtin(__builtin_amdgcn_sched_barrier)\n"
    "#define schedule_fence() __builtin_amdgcn_sched_barrier(0)\n"
    "#else\n"
    "#define schedule_fence()\n"
    "#endif\n"
    "#define greater_number __builtin_fmaxf\n"
    "HELPER f32 from_half(u16 h) { return bits_as<_Float16>(h); }\n"
    "HELPER u16 to_half(f32 x) { return bits_as<u16>((_Float16)x); }\n";

/* LLVM would cut the load of a struct into narrow ones, or leave its copy in scratch memory. It
 * would also take an array of halves apart, and load some of them twice. */
static const char amd_vectors[] =
    "template <class E, int n> using Native = E __attribute__((ext_vector_type(n)));\n"
    "template <class E, int n> struct Member { typedef E Type[n]; };\n"
    "template <int n> struct Member<u16, n> { typedef Native<u16, n> Type; };\n"
    "template <class E, class A> HELPER auto native(A a) {\n"
    "    return bits_as<Native<E, sizeof a / sizeof(E)>>(a);\n"
    "}\n"
    "template <class T, class E> HELPER T load(const E *at) {\n"
    "    union { Native<E, sizeof(T) / sizeof(E)> from; T to; } both = "
    "{*(decltype(&both.from))at};\n"
    "    return both.to;\n"
    "}\n";

/* An offset of 32 bits from a scalar base takes half the registers and instructions of a pointer.
 */
static const char amd_near[] =
    "struct Near { u32 element; };\n"
    "template <class E> HELPER const E *operator+(const E *start, Near at) {\n"
    "    return (const E *)((const char *)start + at.element * (u32)sizeof(E));\n"
    "}\n";

/* With room for two waves, no value is kept in CDNA's accumulation registers and moved back. */
static void add_amd_kernel(Text *text, const Target *target) {
    const bool has_unified_registers = target->wave_size == 64 && target->simd.registers > 256;
    text_printf(text,
                "#pragma clang fp contract(off)\n"
                "#define KERNEL(n) extern \"C\" __global__ "
                "__attribute__((amdgpu_flat_work_group_size(n, n)%s)) void\n"
                "#define GROUP_ID __builtin_amdgcn_workgroup_id_x()\n"
                "#define LOCAL_ID __builtin_amdgcn_workitem_id_x()\n",
                has_unified_registers ? ", amdgpu_waves_per_eu(2)" : "");
}

/* On RDNA a fence also waits for loads from global memory, which would undo a prefetch. */
static void add_amd_barrier(Text *text, int generation) {
    const char *local = generation == 12
                            ? "s_wait_dscnt 0\\ns_barrier_signal -1\\ns_barrier_wait -1"
                        : generation == 10 || generation == 11 ? "s_waitcnt lgkmcnt(0)\\ns_barrier"
                                                               : NULL;
    text_printf(text, "template <int local_only> HELPER void barrier() {\n");
    if (local) {
        text_printf(text,
                    "    if constexpr (local_only) {\n"
                    "        asm volatile(\"%s\" : : : \"memory\");\n"
                    "        return;\n"
                    "    }\n",
                    local);
    }
    text_printf(text, "    __builtin_amdgcn_fence(__ATOMIC_RELEASE, \"workgroup\");\n"
                      "    __builtin_amdgcn_s_barrier();\n"
                      "    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, \"workgroup\");\n"
                      "}\n");
}

/* ds_swizzle takes its pattern as an immediate, but reaches only 32 lanes. */
static void add_amd_shuffle(Text *text, int generation) {
    text_printf(
        text,
        "template <int mask> HELPER i32 shuffle_xor(i32 x) {\n"
        "%s"
        "    if constexpr (mask < 32) return __builtin_amdgcn_ds_swizzle(x, mask << 10 | 31);\n"
        "    else return __builtin_amdgcn_ds_bpermute(((LOCAL_ID ^ mask) & 63) << 2, x);\n"
        "}\n",
        generation >= 10 ? "    if constexpr (mask == 16) return __builtin_amdgcn_permlanex16("
                           "x, x, 0x76543210, 0xfedcba98, true, false);\n"
                         : "");
}

/* Before RDNA 3 both factors are signed. Flipping the top bits takes 128 from each of a's bytes,
 * which a second product makes up for. Four-bit codes need neither. A template is compiled only
 * where it is used, so targets without the instruction can share the text. */
static void add_amd_byte_dot(Text *text, int generation) {
    text_printf(text, "template <class T> HELPER i32 byte_dot(T a, i32 b, i32 c) {\n%s}\n",
                generation >= 11
                    ? "    return __builtin_amdgcn_sudot4(false, a, true, b, c, false);\n"
                    : "    const T tops = (T)0x80808080;\n"
                      "    if (__builtin_constant_p(a & tops) && !(a & tops))\n"
                      "        return __builtin_amdgcn_sdot4(a, b, c, false);\n"
                      "    const u32 lost = __builtin_amdgcn_sdot4(tops, b, 0, false);\n"
                      "    return __builtin_amdgcn_sdot4(a ^ tops, b, c - lost, false);\n");
}

const char *hip_prelude(Arena *arena, const Target *target) {
    Text text = {.arena = arena};
    text_printf(&text, "%s", common);
    if (target->vendor == VENDOR_NVIDIA) {
        text_printf(&text, "%s%s", nvidia, target_has_mma(target) ? ampere : "");
    } else {
        add_amd_kernel(&text, target);
        text_printf(&text, "%s%s%s", amd_maths, amd_vectors, amd_near);
        add_amd_barrier(&text, target_generation(target->name));
        add_amd_shuffle(&text, target_generation(target->name));
        add_amd_byte_dot(&text, target_generation(target->name));
    }
    return text_string(&text);
}

const char *hip_probe_source(Arena *arena, const Target *target) {
    return string_printf(arena,
                         "typedef unsigned short u16; typedef int i32; typedef unsigned u32; "
                         "typedef float f32;\n%s"
                         "KERNEL(64) probe(f32 *x) { *x = MATH(exp, f32)(*x); }\n",
                         hip_prelude(arena, target));
}
