// What AMD's compiler has built in. Only the matrix instructions of the target exist.
#define __shared__ static
#define amdgpu_flat_work_group_size(least, most)
#define amdgpu_waves_per_eu(least)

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
#define asm_s_waitcnt_lgkmcnt_0_s_barrier __builtin_amdgcn_s_barrier
#define asm_s_wait_dscnt_0_s_barrier_signal_1_s_barrier_wait_1 __builtin_amdgcn_s_barrier

static int __builtin_amdgcn_ds_bpermute(int byte_address, int bits) {
    return bits_of_lane(byte_address / 4 % machine->wave_size, bits);
}

// The pattern holds masks for AND, OR and XOR, which act within each 32 lanes.
static int __builtin_amdgcn_ds_swizzle(int bits, int pattern) {
    const int lane = own_lane();
    const int source = (((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31;
    return bits_of_lane((lane & 32) | source, bits);
}

// Each lane has four bits that pick a lane among the other 16.
static int __builtin_amdgcn_permlanex16(int, int bits, unsigned low, unsigned high, bool, bool) {
    const int lane = own_lane();
    return bits_of_lane((~lane & 16) | (lane & 8 ? high : low) >> lane % 8 * 4 & 15, bits);
}

// gfx90a's matrix instructions take a subnormal half for zero.
static float widen(_Float16 x) {
#ifdef TARGET_gfx90a
    return __builtin_fabsf(x) < 0x1p-14F ? 0 : x;
#else
    return x;
#endif
}
static float widen(short bfloat16) {
    return from_bfloat16(bfloat16);
}
static float widen(float x) {
    return x;
}

static float __builtin_amdgcn_fdot2(Lanes<_Float16, 2> a, Lanes<_Float16, 2> b, float c, bool) {
    return c + (float)a[0] * (float)b[0] + (float)a[1] * (float)b[1];
}

static int __builtin_amdgcn_sudot4(bool a_is_signed, int a, bool b_is_signed, int b, int c, bool) {
    unsigned sum = c;
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (a_is_signed ? (signed char)(a >> shift) : a >> shift & 255) *
               (b_is_signed ? (signed char)(b >> shift) : b >> shift & 255);
    }
    return sum;
}
static int __builtin_amdgcn_sdot4(int a, int b, int c, bool clamps) {
    return __builtin_amdgcn_sudot4(true, a, true, b, c, clamps);
}

// A lane holds n consecutive values of k, for row lane % 16 of A and that column of B. With n = 16
// both halves of the wave must hold the same, so each takes A from the other.
template <class Element, int n, int results>
static __attribute__((noinline)) Lanes<float, results>
multiply(Lanes<Element, n> a, Lanes<Element, n> b, Lanes<float, results> c) {
    Offer *own = machine->offer();
    for (int i = 0; i < n; i++) {
        own->operands[0][i] = widen(a[i]);
        own->operands[1][i] = widen(b[i]);
    }
    const Offer *wave = machine->exchange();
    const int column = own_lane() % 16, part = own_lane() / 16;
    constexpr int holders = n == 16 ? 1 : 16 / results;
    for (int i = 0; i < results; i++) {
        const int row = n == 16 ? 2 * i + part : results * part + i;
        float sum = c[i];
        for (int h = 0; h < holders; h++) {
            const float *x = wave[16 * (n == 16 ? !part : h) + row].operands[0];
            const float *y = wave[16 * (n == 16 ? part : h) + column].operands[1];
            for (int k = 0; k < n; k++) {
                sum += x[k] * y[k];
            }
        }
        c[i] = sum;
    }
    return c;
}

#if defined(TARGET_gfx908) || defined(TARGET_gfx90a) || defined(TARGET_gfx942) ||                  \
    defined(TARGET_gfx950)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) multiply<_Float16, 4, 4>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) multiply<float, 1, 4>(a, b, c)
#ifndef TARGET_gfx908
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) multiply<short, 4, 4>(a, b, c)
#endif
#endif
#if defined(TARGET_gfx950)
#define __bf16 short
#define __builtin_amdgcn_mfma_f32_16x16x32_f16(a, b, c, ...) multiply<_Float16, 8, 4>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16(a, b, c, ...) multiply<short, 8, 4>(a, b, c)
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
