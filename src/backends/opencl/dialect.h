/* What every dialect of OpenCL C has. */
#ifndef BACKENDS_OPENCL_DIALECT_H
#define BACKENDS_OPENCL_DIALECT_H

#define OPENCL_DOUBLES                                                                             \
    "#ifdef cl_khr_fp64\n"                                                                         \
    "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"                                              \
    "typedef double f64;\n"                                                                        \
    "#endif\n"

#define OPENCL_FIELDS                                                                              \
    .size = sizeof(pf_dialect), .global_qualifier = "__global ", .local_qualifier = "__local ",    \
    .restrict_qualifier = "restrict ", .local_declarator = "__local ", .function32 = "$F",         \
    .function64 = "$F", .unroll_fully = "_Pragma(\"unroll\")"

/* PoCL's vector forms of these go wrong in one lane when another holds a large value. */
#define POCL_LANE_SPELLINGS                                                                        \
    {PF_OP_SIN, 0, 1, "CALL_EACH($r, $a, 0, $N, sin(a[l]))"},                                      \
        {PF_OP_COS, 0, 1, "CALL_EACH($r, $a, 0, $N, cos(a[l]))"},                                  \
        {PF_OP_TAN, 0, 1, "CALL_EACH($r, $a, 0, $N, tan(a[l]))"},                                  \
        {PF_OP_POW, PF_FLOAT64, 1, "CALL_EACH($r, $a, $b, $N, pow(a[l], b[l]))"}, {                \
        PF_OP_REM, PF_FLOAT64, 1, "CALL_EACH($r, $a, $b, $N, fmod(a[l], b[l]))"                    \
    }
#define POCL_CALL_EACH                                                                             \
    "#define CALL_EACH(r, x, y, n, call) { __typeof__(r) a = x, b = y; \\\n"                       \
    "    _Pragma(\"unroll 1\") for (int l = 0; l < n; l++) r[l] = call; }\n"

#define OPENCL_GROUP_SPELLINGS                                                                     \
    {PF_OP_GROUP_ID, 0, 0, "($T)get_group_id(0)"}, {PF_OP_LOCAL_ID, 0, 0, "($T)get_local_id(0)"},  \
    {                                                                                              \
        PF_OP_BARRIER, 0, 0, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"                 \
    }

#endif
