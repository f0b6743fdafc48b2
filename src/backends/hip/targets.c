#include "backends/hip/targets.h"

#include "base/text.h"

#define GCN(matrix) VENDOR_AMD, 64, matrix, false, 64
#define CDNA(local_kib) VENDOR_AMD, 64, PF_MATRIX_MFMA, true, local_kib
#define RDNA(matrix) VENDOR_AMD, 32, matrix, matrix != PF_MATRIX_NONE, 64
#define NVIDIA VENDOR_NVIDIA, 32, PF_MATRIX_NONE, false, 48

static const Target targets[] = {
    {"gfx900", GCN(PF_MATRIX_NONE), 64, {256, 4, 10}},
    {"gfx906", GCN(PF_MATRIX_NONE), 60, {256, 4, 10}},
    {"gfx908", GCN(PF_MATRIX_MFMA), 120, {256, 4, 10}},
    {"gfx90a", CDNA(64), 104, {512, 8, 8}},
    {"gfx942", CDNA(64), 304, {512, 8, 8}},
    {"gfx950", CDNA(160), 256, {512, 8, 8}},
    {"gfx1030", RDNA(PF_MATRIX_NONE), 40, {1024, 16, 16}},
    {"gfx1031", RDNA(PF_MATRIX_NONE), 20, {1024, 16, 16}},
    {"gfx1032", RDNA(PF_MATRIX_NONE), 16, {1024, 16, 16}},
    {"gfx1100", RDNA(PF_MATRIX_WMMA_FULL), 48, {1536, 24, 16}},
    {"gfx1101", RDNA(PF_MATRIX_WMMA_FULL), 30, {1536, 24, 16}},
    {"gfx1102", RDNA(PF_MATRIX_WMMA_FULL), 16, {1024, 16, 16}},
    {"gfx1103", RDNA(PF_MATRIX_WMMA_FULL), 6, {1024, 16, 16}},
    {"gfx1150", RDNA(PF_MATRIX_WMMA_FULL), 8, {1024, 16, 16}},
    {"gfx1151", RDNA(PF_MATRIX_WMMA_FULL), 20, {1536, 24, 16}},
    {"gfx1200", RDNA(PF_MATRIX_WMMA_HALF), 16, {1536, 24, 16}},
    {"gfx1201", RDNA(PF_MATRIX_WMMA_HALF), 32, {1536, 24, 16}},
    {"sm_80", NVIDIA, 108},
    {"sm_90", NVIDIA, 132},
};

const Target *target_at(int index) {
    return index >= 0 && index < COUNT_OF(targets) ? &targets[index] : NULL;
}

const Target *target_named(const char *name) {
    for (int i = 0; i < COUNT_OF(targets); i++) {
        if (string_equal(targets[i].name, name)) {
            return &targets[i];
        }
    }
    return NULL;
}

static int least(int a, int b) {
    return a < b ? a : b;
}

static int divide_up(int a, int b) {
    return (a + b - 1) / b;
}

/* Four SIMD units share one local memory, which on RDNA is twice what a group may have. */
static int waves_by_local_memory(const Target *target, int group_size, int local_bytes) {
    enum { SIMD_UNITS = 4 };
    const int shared_bytes = target->local_kib * 1024 * (target->wave_size == 32 ? 2 : 1);
    const int groups = shared_bytes / local_bytes;
    return divide_up(groups * divide_up(group_size, target->wave_size), SIMD_UNITS);
}

void target_occupancy(const Target *target, int group_size, pf_kernel_usage *usage) {
    enum { GFX9_SCALAR_REGISTERS = 800 };
    const Simd simd = target->simd;
    int waves = usage->most_waves = simd.most_waves;
    if (waves && usage->vector_registers > 0) {
        waves = least(waves, simd.registers / simd.granule /
                                 divide_up(usage->vector_registers, simd.granule));
    }
    if (target->wave_size == 64 && usage->scalar_registers > 0) {
        waves = least(waves, GFX9_SCALAR_REGISTERS / usage->scalar_registers);
    }
    if (usage->local_bytes > 0) {
        waves = least(waves, waves_by_local_memory(target, group_size, usage->local_bytes));
    }
    usage->waves = waves;
}
