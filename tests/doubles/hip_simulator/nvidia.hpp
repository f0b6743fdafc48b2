// What NVRTC has built in, and the PTX instructions as the PTX ISA describes them.
#define __shared__
#define __launch_bounds__(threads)
#define blockIdx (Index{machine->group})
#define threadIdx (Index{machine->thread})
#define fmaxf __builtin_fmaxf

struct Index {
    unsigned x;
};

alignas(128) char local_memory[MOST_LOCAL_BYTES];
#define DYNAMIC_LOCAL_MEMORY local_memory

static void __syncthreads() {
    machine->barrier();
}
static int __shfl_xor_sync(unsigned, int bits, int mask) {
    return bits_of_lane(own_lane() ^ mask, bits);
}
static unsigned __cvta_generic_to_shared(const void *address) {
    return (const char *)address - local_memory;
}
static float fma(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}
static double fma(double a, double b, double c) {
    return __builtin_fma(a, b, c);
}

static float from_float16(unsigned short bits) {
    return __builtin_bit_cast(_Float16, bits);
}
static void asm_cvt_f32_f16(float &x, unsigned short bits) {
    x = from_float16(bits);
}
static void asm_cvt_rn_f16_f32(unsigned short &bits, float x) {
    bits = __builtin_bit_cast(unsigned short, (_Float16)x);
}
static void asm_dp4a_u32_s32(int &c, int a, int b) {
    for (int shift = 0; shift < 32; shift += 8) {
        c = (unsigned)c + (a >> shift & 255) * (signed char)(b >> shift);
    }
}
static void asm_ex2_approx_ftz_f32(float &y, float x) {
    y = x < -126 ? 0 : __builtin_exp2f(x);
}

// With g = lane / 4 and t = lane % 4 * 2, each register holds a pair that starts at: for A, [g][t],
// [g+8][t], [g][t+8] and [g+8][t+8]; for B, [t][g] and [t+8][g]. C is [g][t] and [g+8][t], in
// pairs.
template <float widen(unsigned short)>
static __attribute__((noinline)) void mma(float &c0, float &c1, float &c2, float &c3, unsigned a0,
                                          unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                                          unsigned b1) {
    const unsigned registers[] = {a0, a1, a2, a3, b0, b1};
    Offer *own = machine->offer();
    for (int i = 0; i < 12; i++) {
        own->operands[i / 8][i % 8] = widen(registers[i / 2] >> i % 2 * 16);
    }
    const Offer *wave = machine->exchange();
    float *const c[] = {&c0, &c1, &c2, &c3};
    for (int i = 0; i < 4; i++) {
        const int g = own_lane() / 4, column = own_lane() % 4 * 2 + i % 2;
        float sum = *c[i];
        for (int k = 0; k < 16; k++) {
            sum += wave[4 * g + k % 8 / 2].operands[0][k / 8 * 4 + i / 2 * 2 + k % 2] *
                   wave[4 * column + k % 8 / 2].operands[1][k / 8 * 2 + k % 2];
        }
        *c[i] = sum;
    }
}
#define asm_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 mma<from_float16>
#define asm_mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 mma<from_bfloat16>

template <bool transposed>
static __attribute__((noinline)) void ldmatrix(unsigned &r0, unsigned &r1, unsigned &r2,
                                               unsigned &r3, unsigned address) {
    if (address % 16) {
        __builtin_trap();
    }
    machine->offer()->bits = address;
    const Offer *wave = machine->exchange();
    unsigned *const registers[] = {&r0, &r1, &r2, &r3};
    const int g = own_lane() / 4, t = own_lane() % 4 * 2;
    for (int j = 0; j < 4; j++) {
        auto at = [&](int row, int column) -> unsigned {
            return ((unsigned short *)(local_memory + wave[8 * j + row].bits))[column];
        };
        *registers[j] = transposed ? at(t, g) | at(t + 1, g) << 16 : at(g, t) | at(g, t + 1) << 16;
    }
}
#define asm_ldmatrix_sync_aligned_m8n8_x4_shared_b16 ldmatrix<false>
#define asm_ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16 ldmatrix<true>

// A copy spoils its destination at once, and arrives as late as it may.
static struct {
    struct {
        unsigned to, batch;
        const void *from;
    } ring[128];
    unsigned char first, count;
    unsigned batch;
} copies[1024];

static __attribute__((noinline)) void asm_cp_async_cg_shared_global(unsigned to, const void *from) {
    auto &own = copies[machine->thread];
    if (to % 16 || (unsigned long)from % 16 || own.count == 128) {
        __builtin_trap();
    }
    own.ring[(own.first + own.count++) % 128] = {to, own.batch, from};
    __builtin_memset(local_memory + to, 0xff, 16);
}
static void asm_cp_async_commit_group() {
    copies[machine->thread].batch++;
}
static __attribute__((noinline)) void asm_cp_async_wait_group(unsigned pending) {
    auto &own = copies[machine->thread];
    for (; own.count && own.batch - own.ring[own.first % 128].batch > pending; own.count--) {
        const auto &copy = own.ring[own.first++ % 128];
        __builtin_memcpy(local_memory + copy.to, copy.from, 16);
    }
}

#define HOST_1(name)                                                                               \
    static float name(float x) {                                                                   \
        return __builtin_##name##f(x);                                                             \
    }                                                                                              \
    static double name(double x) {                                                                 \
        return __builtin_##name(x);                                                                \
    }
#define HOST_2(name)                                                                               \
    static float name(float x, float y) {                                                          \
        return __builtin_##name##f(x, y);                                                          \
    }                                                                                              \
    static double name(double x, double y) {                                                       \
        return __builtin_##name(x, y);                                                             \
    }
