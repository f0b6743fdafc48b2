#include "backends/hip/targets.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#define GCN(matrix) VENDOR_AMD, 64, matrix, false, 64
#define CDNA(local_kib) VENDOR_AMD, 64, PF_MATRIX_MFMA, true, local_kib
#define RDNA(matrix) VENDOR_AMD, 32, matrix, matrix != PF_MATRIX_NONE, 64
#define NVIDIA(local_kib) VENDOR_NVIDIA, 32, PF_MATRIX_NONE, false, local_kib

/* The members of each generic target are those of LLVM's AMDGPU guide. */
static const Target targets[] = {
    {"gfx803", GCN(PF_MATRIX_NONE), 36, {256, 4, 10}},
    {"gfx900", GCN(PF_MATRIX_NONE), 64, {256, 4, 10}, "gfx9-generic"},
    {"gfx902", GCN(PF_MATRIX_NONE), 11, {256, 4, 10}, "gfx9-generic"},
    {"gfx904", GCN(PF_MATRIX_NONE), 20, {256, 4, 10}, "gfx9-generic"},
    {"gfx906", GCN(PF_MATRIX_NONE), 60, {256, 4, 10}, "gfx9-generic"},
    {"gfx908", GCN(PF_MATRIX_MFMA), 120, {256, 4, 10}},
    {"gfx909", GCN(PF_MATRIX_NONE), 3, {256, 4, 10}, "gfx9-generic"},
    {"gfx90a", CDNA(64), 104, {512, 8, 8}},
    {"gfx90c", GCN(PF_MATRIX_NONE), 8, {256, 4, 10}, "gfx9-generic"},
    {"gfx942", CDNA(64), 304, {512, 8, 8}, "gfx9-4-generic"},
    {"gfx950", CDNA(160), 256, {512, 8, 8}, "gfx9-4-generic"},
    {"gfx1010", RDNA(PF_MATRIX_NONE), 20, {1024, 8, 20}, "gfx10-1-generic"},
    {"gfx1011", RDNA(PF_MATRIX_NONE), 18, {1024, 8, 20}, "gfx10-1-generic"},
    {"gfx1012", RDNA(PF_MATRIX_NONE), 11, {1024, 8, 20}, "gfx10-1-generic"},
    {"gfx1013", RDNA(PF_MATRIX_NONE), 12, {1024, 8, 20}, "gfx10-1-generic"},
    {"gfx1030", RDNA(PF_MATRIX_NONE), 40, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1031", RDNA(PF_MATRIX_NONE), 20, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1032", RDNA(PF_MATRIX_NONE), 16, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1033", RDNA(PF_MATRIX_NONE), 4, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1034", RDNA(PF_MATRIX_NONE), 8, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1035", RDNA(PF_MATRIX_NONE), 6, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1036", RDNA(PF_MATRIX_NONE), 1, {1024, 16, 16}, "gfx10-3-generic"},
    {"gfx1100", RDNA(PF_MATRIX_WMMA_FULL), 48, {1536, 24, 16}, "gfx11-generic"},
    {"gfx1101", RDNA(PF_MATRIX_WMMA_FULL), 30, {1536, 24, 16}, "gfx11-generic"},
    {"gfx1102", RDNA(PF_MATRIX_WMMA_FULL), 16, {1024, 16, 16}, "gfx11-generic"},
    {"gfx1103", RDNA(PF_MATRIX_WMMA_FULL), 6, {1024, 16, 16}, "gfx11-generic"},
    {"gfx1150", RDNA(PF_MATRIX_WMMA_FULL), 8, {1024, 16, 16}, "gfx11-generic"},
    {"gfx1151", RDNA(PF_MATRIX_WMMA_FULL), 20, {1536, 24, 16}, "gfx11-generic"},
    {"gfx1152", RDNA(PF_MATRIX_WMMA_FULL), 4, {1024, 16, 16}, "gfx11-generic"},
    {"gfx1153", RDNA(PF_MATRIX_WMMA_FULL), 2, {1024, 16, 16}, "gfx11-generic"},
    {"gfx1200", RDNA(PF_MATRIX_WMMA_HALF), 16, {1536, 24, 16}, "gfx12-generic"},
    {"gfx1201", RDNA(PF_MATRIX_WMMA_HALF), 32, {1536, 24, 16}, "gfx12-generic"},
    {"gfx9-generic", GCN(PF_MATRIX_NONE), 60, {256, 4, 10}},
    {"gfx9-4-generic", CDNA(64), 304, {512, 8, 8}},
    {"gfx10-1-generic", RDNA(PF_MATRIX_NONE), 20, {1024, 8, 20}},
    {"gfx10-3-generic", RDNA(PF_MATRIX_NONE), 20, {1024, 16, 16}},
    {"gfx11-generic", RDNA(PF_MATRIX_WMMA_FULL), 30, {1024, 16, 16}},
    {"gfx12-generic", RDNA(PF_MATRIX_WMMA_HALF), 32, {1536, 24, 16}},
    {"sm_80", NVIDIA(163), 108},
    {"sm_90", NVIDIA(227), 132},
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

int target_generation(const char *name) {
    enum { MINOR_AND_STEPPING = 2 };
    const char *number = name + strlen("gfx");
    const int length = (int)strlen(number) - (strchr(number, '-') ? 0 : MINOR_AND_STEPPING);
    int generation = 0;
    for (int i = 0; i < length && i < 3 && number[i] >= '0' && number[i] <= '9'; i++) {
        generation = 10 * generation + number[i] - '0';
    }
    return generation;
}

/* All that a name tells of a GPU that is not in the table. */
static Target unlisted_target(const char *name) {
    enum { TYPICAL_UNITS = 40 };
    if (string_starts_with(name, "sm_")) {
        return (Target){name, NVIDIA(48), TYPICAL_UNITS};
    }
    return target_generation(name) < 10 ? (Target){name, GCN(PF_MATRIX_NONE), TYPICAL_UNITS}
                                        : (Target){name, RDNA(PF_MATRIX_NONE), TYPICAL_UNITS};
}

bool target_parse(Arena *arena, const char *id, Target *target) {
    const size_t length = strspn(id, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    const char *name = string_printf(arena, "%.*s", (int)length, id);
    const char *features = id + length;
    const bool amd = string_starts_with(name, "gfx") && target_generation(name) > 0;
    if ((!amd && !string_starts_with(name, "sm_")) || strlen(id) >= MOST_TARGET_BYTES ||
        (*features && (!amd || *features != ':')) ||
        features[strspn(features, "abcdefghijklmnopqrstuvwxyz:+-")]) {
        return false;
    }
    *target = target_named(name) ? *target_named(name) : unlisted_target(name);
    target->features = string_copy(arena, features);
    return true;
}

bool target_is_generic(const char *name) {
    return strstr(name, "-generic") != NULL;
}

bool target_has_mma(const Target *target) {
    return target->vendor == VENDOR_NVIDIA && strtol(target->name + strlen("sm_"), NULL, 10) >= 80;
}

/* From CDNA 3 on, each die has its own second-level cache. */
int target_cache_domains(const Target *target) {
    const int units_of_a_die = string_equal(target->name, "gfx950") ? 32 : 38;
    const char *family = target->generic ? target->generic : target->name;
    return string_equal(family, "gfx9-4-generic") ? target->compute_units / units_of_a_die : 0;
}

int64_t target_register_bytes(const Target *target) {
    enum { SIMD_UNITS = 4, REGISTER_BYTES = 4, NVIDIA_REGISTERS = 512 };
    const int registers =
        target->vendor == VENDOR_NVIDIA ? NVIDIA_REGISTERS : target->simd.registers;
    return (int64_t)SIMD_UNITS * registers * target->wave_size * REGISTER_BYTES;
}

static bool starts_with_name(const char *id, const char *name) {
    return name && string_starts_with(id, name) && strcspn(id, ":") == strlen(name);
}

bool target_runs(const Target *device, const char *id) {
    if (!starts_with_name(id, device->name) && !starts_with_name(id, device->generic)) {
        return false;
    }
    /* Code that leaves a feature out runs with either setting of it. */
    for (const char *feature = strchr(id, ':'); feature; feature = strchr(feature + 1, ':')) {
        const size_t length = 1 + strcspn(feature + 1, ":");
        if (!memmem(device->features, strlen(device->features), feature, length)) {
            return false;
        }
    }
    return true;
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
