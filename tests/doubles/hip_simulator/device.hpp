// Precedes HIP source on the host, and supplies what AMD's compiler has built in. Only the matrix
// instructions of the target, which TARGET_gfxNNN names, exist.
#include "thread.h"

#define __global__
#define __device__
#define __shared__ static
#define amdgpu_flat_work_group_size(least, most)

static const Machine *machine;

static unsigned __builtin_amdgcn_workgroup_id_x() {
    return machine->group;
}
static unsigned __builtin_amdgcn_workitem_id_x() {
    return machine->thread;
}
static void __builtin_amdgcn_fence(int, const char *) {}
static void __builtin_amdgcn_s_barrier() {
    machine->barrier();
}

static unsigned own_lane() {
    return machine->thread % machine->wave_size;
}

static int __builtin_amdgcn_ds_bpermute(int byte_address, int bits) {
    machine->offer()->bits = bits;
    return machine->exchange()[byte_address / 4 % machine->wave_size].bits;
}

// The pattern holds masks for AND, OR and XOR, which act within each 32 lanes.
static int __builtin_amdgcn_ds_swizzle(int bits, int pattern) {
    const int lane = own_lane();
    const int source = (((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31;
    return __builtin_amdgcn_ds_bpermute(4 * ((lane & 32) | source), bits);
}

template <class Element, int n> using Lanes = Element __attribute__((ext_vector_type(n)));

static float widen(_Float16 x) {
    return x;
}
static float widen(short bfloat16) {
    return __builtin_bit_cast(float, (unsigned)bfloat16 << 16);
}

// A lane holds n consecutive values of k, for row lane % 16 of A and that column of B. With n = 16
// the wave holds both matrices twice, and each half uses its own copy.
template <class Element, int n, int results>
static Lanes<float, results> multiply(Lanes<Element, n> a, Lanes<Element, n> b,
                                      Lanes<float, results> c) {
    Offer *own = machine->offer();
    for (int i = 0; i < n; i++) {
        own->operands[0][i] = widen(a[i]);
        own->operands[1][i] = widen(b[i]);
    }
    const Offer *wave = machine->exchange();
    const int column = own_lane() % 16, part = own_lane() / 16;
    for (int i = 0; i < results; i++) {
        const int row = n == 16 ? 2 * i + part : results * part + i;
        float sum = c[i];
        for (int k = 0; k < 16; k++) {
            const Offer *holders = wave + 16 * (n == 16 ? part : k / n);
            sum += holders[row].operands[0][k % n] * holders[column].operands[1][k % n];
        }
        c[i] = sum;
    }
    return c;
}

#if defined(TARGET_gfx908) || defined(TARGET_gfx90a) || defined(TARGET_gfx942)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) multiply<_Float16, 4, 4>(a, b, c)
#endif
#if defined(TARGET_gfx90a) || defined(TARGET_gfx942)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) multiply<short, 4, 4>(a, b, c)
#endif
#if defined(TARGET_gfx1100) || defined(TARGET_gfx1151)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 multiply<_Float16, 16, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 multiply<short, 16, 8>
#endif
#if defined(TARGET_gfx1201)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 multiply<_Float16, 8, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 multiply<short, 8, 8>
#endif

#define HOST_1(name)                                                                               \
    extern "C" inline float __ocml_##name##_f32(float x) {                                         \
        return __builtin_##name##f(x);                                                             \
    }                                                                                              \
    extern "C" inline double __ocml_##name##_f64(double x) {                                       \
        return __builtin_##name(x);                                                                \
    }
#define HOST_2(name)                                                                               \
    extern "C" inline float __ocml_##name##_f32(float x, float y) {                                \
        return __builtin_##name##f(x, y);                                                          \
    }                                                                                              \
    extern "C" inline double __ocml_##name##_f64(double x, double y) {                             \
        return __builtin_##name(x, y);                                                             \
    }

// clang-format off
HOST_1(fabs) HOST_1(floor) HOST_1(ceil) HOST_1(trunc) HOST_1(rint) HOST_1(sqrt) HOST_1(exp)
HOST_1(expm1) HOST_1(log) HOST_1(log1p) HOST_1(log2) HOST_1(log10) HOST_1(sin) HOST_1(cos)
HOST_1(tan) HOST_1(asin) HOST_1(acos) HOST_1(atan) HOST_1(sinh) HOST_1(cosh) HOST_1(tanh)
HOST_1(asinh) HOST_1(acosh) HOST_1(atanh) HOST_1(erf) HOST_1(erfc) HOST_1(lgamma)
HOST_2(pow) HOST_2(atan2) HOST_2(hypot) HOST_2(copysign) HOST_2(nextafter) HOST_2(fmod)
    // clang-format on

    template <class T, T... positions>
    struct Positions {};

template <class... Parameters, int... positions>
static void unpack(void (*kernel)(Parameters...), const long *arguments,
                   Positions<int, positions...>) {
    kernel(__builtin_bit_cast(Parameters, arguments[positions])...);
}

template <auto kernel, class... Parameters>
static constexpr Kernel describe(void (*)(Parameters...), unsigned group_size) {
    constexpr int count = sizeof...(Parameters);
    auto run = [](const Machine *given, const long *arguments) {
        machine = given;
        unpack(kernel, arguments, __make_integer_seq<Positions, int, count>());
    };
    return {run, count, group_size};
}
