/* The instructions that a target has, and how HIP spells them with the helpers of prelude.c. */
#include "backends/hip/hip.h"
#include "base/text.h"

/* Operations that come together. Both lists end with a row of zeroes, and either may be NULL. */
typedef struct Extension {
    uint32_t features;
    const pf_spelling *spellings;
    const pf_matrix_form *forms;
} Extension;

#define SPELLINGS(...) ((const pf_spelling[]){__VA_ARGS__, {0}})
#define FORMS(...) ((const pf_matrix_form[]){__VA_ARGS__, {0}})

#define MATRIX(builtin, Element, modifiers)                                                        \
    "$r = bits_as<$T>(__builtin_amdgcn_" builtin "(native<" Element ">($a), native<" Element       \
    ">($b), native<f32>($c)" modifiers "));"
#define MFMA(builtin, Element) MATRIX("mfma_f32_" builtin, Element, ", 0, 0, 0")
#define WMMA(builtin, Element) MATRIX("wmma_f32_16x16x16_" builtin, Element, "")

/* clang-format off */
static const Extension basics = {
    PF_HAS_FAST_EXP2 | PF_HAS_MAX_NUMBER,
    SPELLINGS({PF_OP_GROUP_ID, 0, 0, "($T)GROUP_ID"},
              {PF_OP_LOCAL_ID, 0, 0, "($T)LOCAL_ID"},
              {PF_OP_LOAD, 0, 1, "load<$T>($a)"},
              {PF_OP_BARRIER, 0, 0, "barrier<$i>()"},
              {PF_OP_BITCAST, 0, 0, "bits_as<$T>(($A)$a)"},
              {PF_OP_HALF_TO_FLOAT, 0, 0, "from_half($a)"},
              {PF_OP_FLOAT_TO_HALF, 0, 0, "to_half($a)"},
              {PF_OP_FMA, 0, 0, "fused($a, $b, $c)"},
              {PF_OP_FAST_EXP2, 0, 0, "fast_exp2($a)"},
              {PF_OP_MAX_NUMBER, 0, 0, "greater_number($a, $b)"},
              {PF_OP_SHUFFLE_XOR, 0, 0, "bits_as<$T>(shuffle_xor<$i>(bits_as<i32>($a)))"})};

static const Extension amd = {
    PF_HAS_SCHEDULE_FENCE, SPELLINGS({PF_OP_SCHEDULE_FENCE, 0, 0, "schedule_fence()"})};

static const Extension half_dot = {
    PF_HAS_HALF_DOT,
    SPELLINGS({PF_OP_HALF_DOT, 0, 0,
               "__builtin_amdgcn_fdot2(native<_Float16>($a), native<_Float16>($b), $c, false)"})};

static const Extension byte_dot = {PF_HAS_BYTE_DOT,
                                   SPELLINGS({PF_OP_BYTE_DOT, 0, 0, "byte_dot($a, $b, $c)"})};

#define BY_ROWS {1, 0}, {2, 0}, {4, 0}, {8, 0}
#define MFMA_RESULT {{{0, 1}, {0, 2}, {0, 4}, {0, 8}, {4, 0}, {8, 0}}, {{1, 0}, {2, 0}}}
#define MFMA_FLOAT_FACTOR {{BY_ROWS, {0, 1}, {0, 2}}}
#define MFMA_LONG_FACTOR {{BY_ROWS, {0, 8}, {0, 16}}, {{0, 1}, {0, 2}, {0, 4}}}

static const Extension units[] = {
    [PF_MATRIX_MFMA] = {
        0,
        SPELLINGS({PF_OP_MATRIX, PF_FLOAT16, 4, MFMA("16x16x16f16", "_Float16")},
                  {PF_OP_MATRIX, PF_BFLOAT16, 4, MFMA("16x16x16bf16_1k", "i16")},
                  {PF_OP_MATRIX, PF_FLOAT32, 0,
                   "$r = bits_as<$T>(__builtin_amdgcn_mfma_f32_16x16x4f32($a, $b, native<f32>($c), "
                   "0, 0, 0));"}),
        FORMS({PF_FLOAT32, 4, 32, MFMA_FLOAT_FACTOR, MFMA_FLOAT_FACTOR, MFMA_RESULT})},
    [PF_MATRIX_WMMA_FULL] = {
        0,
        SPELLINGS({PF_OP_MATRIX, PF_FLOAT16, 0, WMMA("f16_w32", "_Float16")},
                  {PF_OP_MATRIX, PF_BFLOAT16, 0, WMMA("bf16_w32", "i16")})},
    [PF_MATRIX_WMMA_HALF] = {
        0,
        SPELLINGS({PF_OP_MATRIX, PF_FLOAT16, 0, WMMA("f16_w32_gfx12", "_Float16")},
                  {PF_OP_MATRIX, PF_BFLOAT16, 0, WMMA("bf16_w32_gfx12", "i16")})}};

static const Extension long_mfma = {
    0,
    SPELLINGS({PF_OP_MATRIX, PF_FLOAT16, 8, MFMA("16x16x32_f16", "_Float16")},
              {PF_OP_MATRIX, PF_BFLOAT16, 8, MFMA("16x16x32_bf16", "__bf16")}),
    FORMS({PF_FLOAT16, 32, 16, MFMA_LONG_FACTOR, MFMA_LONG_FACTOR, MFMA_RESULT},
          {PF_BFLOAT16, 32, 16, MFMA_LONG_FACTOR, MFMA_LONG_FACTOR, MFMA_RESULT})};

#define MMA_THREADS {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}
#define MMA_A_OR_C {MMA_THREADS, {{0, 1}, {8, 0}, {0, 8}}}
#define MMA_B {MMA_THREADS, {{0, 1}, {0, 8}, {8, 0}}}

static const Extension mma = {
    PF_HAS_LOAD_MATRICES | PF_HAS_ASYNC_COPY,
    SPELLINGS({PF_OP_MATRIX, PF_FLOAT16, 0, "mma_f16($a, $b, $c)"},
              {PF_OP_MATRIX, PF_BFLOAT16, 0, "mma_bf16($a, $b, $c)"},
              {PF_OP_LOAD_MATRICES, 0, 0, "load_matrices<$T, $i>($a)"},
              {PF_OP_COPY_ASYNC, 0, 0, "copy_async($a, $b)"},
              {PF_OP_AWAIT_COPIES, 0, 0, "await_copies<$i>()"}),
    FORMS({PF_FLOAT16, 16, 16, MMA_A_OR_C, MMA_B, MMA_A_OR_C},
          {PF_BFLOAT16, 16, 16, MMA_A_OR_C, MMA_B, MMA_A_OR_C})};
/* clang-format on */

/* Of the targets without matrix instructions. */
static bool has_half_dot(const char *name) {
    static const char *const prefixes[] = {"gfx906", "gfx1011", "gfx1012", "gfx103", "gfx10-3"};
    for (int i = 0; i < COUNT_OF(prefixes); i++) {
        if (string_starts_with(name, prefixes[i])) {
            return true;
        }
    }
    return false;
}

static bool has_byte_dot(const Target *target) {
    return has_half_dot(target->name) || target->matrix_unit || target_has_mma(target);
}

static pf_dialect *new_dialect(Arena *arena, const Target *target) {
    pf_dialect *dialect = NEW(arena, pf_dialect);
    *dialect = (pf_dialect){.size = sizeof(pf_dialect),
                            .prelude = hip_prelude(arena, target),
                            .kernel = "KERNEL($i) $F",
                            .restrict_qualifier = "__restrict__ ",
                            .local_declarator = "__shared__ ",
                            .function32 = "MATH($F, f32)",
                            .function64 = "MATH($F, f64)",
                            .unroll_fully = "_Pragma(\"unroll\")",
                            .unroll_never = "_Pragma(\"unroll 1\")"};
    if (target->vendor == VENDOR_NVIDIA) {
        dialect->local_array = "$T *const $r = ($T *)(local_memory + $i);";
    } else {
        dialect->vector_member = "Member<$A, $N>::Type e";
        dialect->near_element = "Near{(u32)($a)}";
    }
    return dialect;
}

void hip_describe_instructions(Arena *arena, const Target *target, pf_device_info *info) {
    const Extension *const extensions[] = {&basics,
                                           &units[target->matrix_unit],
                                           has_half_dot(target->name) ? &half_dot : NULL,
                                           has_byte_dot(target) ? &byte_dot : NULL,
                                           string_equal(target->name, "gfx950") ? &long_mfma : NULL,
                                           target->vendor == VENDOR_AMD ? &amd : NULL,
                                           target_has_mma(target) ? &mma : NULL};
    VEC(pf_spelling) spellings = {0};
    VEC(pf_matrix_form) forms = {0};
    for (int i = 0; i < COUNT_OF(extensions); i++) {
        const Extension extension = extensions[i] ? *extensions[i] : (Extension){0};
        info->features |= extension.features;
        for (const pf_spelling *row = extension.spellings; row && row->text; row++) {
            PUSH(arena, spellings, *row);
        }
        for (const pf_matrix_form *row = extension.forms; row && row->dtype; row++) {
            PUSH(arena, forms, *row);
        }
    }
    PUSH(arena, spellings, (pf_spelling){0});
    pf_dialect *dialect = new_dialect(arena, target);
    dialect->spellings = spellings.items;
    info->dialect = dialect;
    info->matrix_unit = target->matrix_unit;
    info->features |= target->has_bfloat16_matrix ? PF_HAS_BFLOAT16_MATRIX : 0;
    info->matrix_forms = forms.items;
    info->matrix_form_count = forms.count;
}
