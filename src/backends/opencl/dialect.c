/* Standard OpenCL C 1.2, and the extensions of it that Portfire has a use for. */
#include "backends/opencl/dialect.h"

#include "backends/opencl/opencl.h"

#include <stdio.h>

/* Mesa's lgamma gives minus infinity for minus infinity. */
#define SPELLINGS(from_half, to_half, ...)                                                         \
    {                                                                                              \
        __VA_ARGS__, {PF_OP_LOAD, 0, 1, "vload$N(0, $a)"},                                         \
            {PF_OP_STORE, 0, 1, "vstore$N($b, 0, $a)"}, {PF_OP_CAST, 0, 1, "convert_$O($a)"},      \
            {PF_OP_BITCAST, 0, 0, "as_$O($a)"}, {PF_OP_HALF_TO_FLOAT, 0, 0, from_half},            \
            {PF_OP_FLOAT_TO_HALF, 0, 0, to_half}, {PF_OP_FMA, 0, 0, "FMA($a, $b, $c)"},            \
            {PF_OP_SHUFFLE_XOR, 0, 0, "SHUFFLE_XOR($a, $iu)"},                                     \
            {PF_OP_LGAMMA, 0, 0, "lgamma($a == ($T)(-INFINITY) ? ($T)(INFINITY) : $a)"}, {0},      \
    }

#define HALVES_IN_MEMORY(...)                                                                      \
    SPELLINGS("{ $A bits = $a; $r = vload_half$N(0, (const half *)&bits); }",                      \
              "vstore_half$N_rte($a, 0, (half *)&$r);", __VA_ARGS__)

/* Written with ?: and a constant, these crash the LLVM inside Mesa's llvmpipe. */
#define INT8_MIN_SPELLING                                                                          \
    { PF_OP_MIN, PF_INT8, 0, "min(($T)$a, ($T)$b)" }
#define INT8_MAX_SPELLING                                                                          \
    { PF_OP_MAX, PF_INT8, 0, "max(($T)$a, ($T)$b)" }
#define STANDARD_SPELLINGS OPENCL_GROUP_SPELLINGS, INT8_MIN_SPELLING, INT8_MAX_SPELLING

static const pf_spelling halves_in_memory[] = HALVES_IN_MEMORY(STANDARD_SPELLINGS);
static const pf_spelling for_pocl[] = HALVES_IN_MEMORY(OPENCL_GROUP_SPELLINGS, POCL_LANE_SPELLINGS);
static const pf_spelling native_halves[] =
    SPELLINGS("convert_$O(as_half$N(($A)$a))", "as_$O(convert_half$N_rte($a))", STANDARD_SPELLINGS);

#define FUSED "#pragma OPENCL FP_CONTRACT OFF\n#define FMA fma\n"
/* Without the instruction, fma() is a long routine. The printer puts no other product in one
 * expression with a sum, so nothing else is contracted. */
#define CONTRACTED "#pragma OPENCL FP_CONTRACT ON\n#define FMA(a, b, c) ((a) * (b) + (c))\n"

void opencl_make_dialect(OpenCLDialect *made) {
    const Subgroups subgroups = made->subgroups;
    char shuffle[64] = "", size[64] = "";
    if (subgroups.shuffle) {
        (void)snprintf(shuffle, sizeof shuffle, "#define SHUFFLE_XOR %s\n", subgroups.shuffle);
    }
    if (subgroups.is_required) {
        (void)snprintf(size, sizeof size, ", intel_reqd_sub_group_size(%d)", subgroups.size);
    }
    (void)snprintf(made->prelude, sizeof made->prelude, "%s%s%s%s%s", OPENCL_DOUBLES,
                   made->has_fma ? FUSED : CONTRACTED,
                   made->has_halves ? "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" : "",
                   shuffle, made->replaces_pocl ? POCL_CALL_EACH : "");
    (void)snprintf(made->kernel, sizeof made->kernel,
                   "__kernel __attribute__((reqd_work_group_size($i, 1, 1)%s)) void $F", size);
    made->dialect = (pf_dialect){
        OPENCL_FIELDS,
        .unroll_never = "_Pragma(\"unroll 1\")",
        .prelude = made->prelude,
        .kernel = made->kernel,
        .vector_type = "typedef $O $T;",
        .spellings = made->has_halves ? native_halves : halves_in_memory,
    };
    if (made->replaces_pocl) {
        made->dialect.spellings = for_pocl;
    }
}
