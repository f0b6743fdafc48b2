/* Standard OpenCL C 1.2. */
#include "backends/opencl/dialect.h"

#include "backends/opencl/opencl.h"

static const pf_spelling spellings[] = {
    OPENCL_GROUP_SPELLINGS,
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
    OPENCL_FIELDS,
    .unroll_never = "_Pragma(\"unroll 1\")",
    .prelude = OPENCL_DOUBLES "#pragma OPENCL FP_CONTRACT OFF\n",
    .kernel = "__kernel __attribute__((reqd_work_group_size($i, 1, 1))) void $F",
    .vector_type = "typedef $O $T;",
    .spellings = spellings,
};
