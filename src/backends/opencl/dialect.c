/* OpenCL C, as the standard has it and as PoCL compiles it best. */
#include "backends/opencl/opencl.h"

#define DOUBLES                                                                                    \
    "#ifdef cl_khr_fp64\n"                                                                         \
    "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"                                              \
    "typedef double f64;\n"                                                                        \
    "#endif\n"

#define COMMON_FIELDS                                                                              \
    .size = sizeof(pf_dialect),                                                                    \
    .kernel = "__kernel __attribute__((reqd_work_group_size($i, 1, 1))) void $F",                  \
    .global_qualifier = "__global ", .local_qualifier = "__local ",                                \
    .restrict_qualifier = "restrict ", .local_declarator = "__local ", .function32 = "$F",         \
    .function64 = "$F", .unroll_fully = "_Pragma(\"unroll\")",                                     \
    .unroll_never = "_Pragma(\"unroll 1\")"

static const pf_spelling standard_spellings[] = {
    {PF_OP_GROUP_ID, 0, 0, "($T)get_group_id(0)"},
    {PF_OP_LOCAL_ID, 0, 0, "($T)get_local_id(0)"},
    {PF_OP_BARRIER, 0, 0, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"},
    {PF_OP_LOAD, 0, 1, "vload$N(0, $a)"},
    {PF_OP_STORE, 0, 1, "vstore$N($b, 0, $a)"},
    {PF_OP_CAST, 0, 1, "convert_$O($a)"},
    {PF_OP_BITCAST, 0, 0, "as_$O($a)"},
    {PF_OP_HALF_TO_FLOAT, 0, 0, "{ $A bits = $a; $r = vload_half$N(0, (const half *)&bits); }"},
    {PF_OP_FLOAT_TO_HALF, 0, 0, "vstore_half$N_rte($a, 0, (half *)&$r);"},
    {PF_OP_FMA, 0, 0, "fma($a, $b, $c)"},
    {0},
};

const pf_dialect opencl_dialect = {
    COMMON_FIELDS,
    .prelude = DOUBLES "#pragma OPENCL FP_CONTRACT OFF\n",
    .vector_type = "typedef $O $T;",
    .spellings = standard_spellings,
};

static const pf_spelling pocl_spellings[] = {
    {PF_OP_GROUP_ID, 0, 0, "($T)get_group_id(0)"},
    {PF_OP_LOCAL_ID, 0, 0, "($T)get_local_id(0)"},
    {PF_OP_BARRIER, 0, 0, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"},
    {PF_OP_LOAD, 0, 1, "*($Sconst $T_at *)($a)"},
    {PF_OP_STORE, 0, 1, "*($S$T_at *)($a) = $b"},
    {PF_OP_CAST, 0, 1, "__builtin_convertvector($a, $T)"},
    {PF_OP_BITCAST, 0, 0, "__builtin_astype($a, $T)"},
    {PF_OP_HALF_TO_FLOAT, 0, 0, "{ $A bits = $a; $r = vload_half$N(0, (const half *)&bits); }"},
    {PF_OP_FLOAT_TO_HALF, 0, 0, "vstore_half$N_rte($a, 0, (half *)&$r);"},
    {0},
};

/* Clang contracts within an expression only, and the printer puts no product but PF_OP_FMA's into
 * one with a sum. */
const pf_dialect pocl_dialect = {
    COMMON_FIELDS,
    .prelude = DOUBLES "#pragma OPENCL FP_CONTRACT ON\n",
    .vector_type = "typedef $O $T; typedef $T $T_at __attribute__((aligned(sizeof($A))));",
    .spellings = pocl_spellings,
};
