/* The operator table, made from the rows of the .def files. */
#include "ir/op.h"

#include <stddef.h>

#define PRIMITIVE(id, name, parameters, flags, infer) OpRule infer;
#define COMPOSITE(id, name, parameters, flags, expand) OpRule expand;
#define WHOLE(id, name, parameters, flags, infer, expand) OpRule infer, expand;
#include "ops/all.def"

const Op op_table[OP_COUNT] = {
#define PRIMITIVE(id, name, parameters, flags, infer)                                              \
    {OP_##id, name, parameters, flags, infer, NULL},
#define COMPOSITE(id, name, parameters, flags, expand)                                             \
    {OP_##id, name, parameters, flags, NULL, expand},
#define WHOLE(id, name, parameters, flags, infer, expand)                                          \
    {OP_##id, name, parameters, flags, infer, expand},
#include "ops/all.def"
};
