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

#define OPENCL_GROUP_SPELLINGS                                                                     \
    {PF_OP_GROUP_ID, 0, 0, "($T)get_group_id(0)"}, {PF_OP_LOCAL_ID, 0, 0, "($T)get_local_id(0)"},  \
    {                                                                                              \
        PF_OP_BARRIER, 0, 0, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"                 \
    }

#endif
