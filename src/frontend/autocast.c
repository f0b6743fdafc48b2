#include "frontend/autocast.h"

#include <string.h>

bool autocast_inside(const Op *op, const Arg *args, int count, bool outside) {
    enum { ENABLED = 2 };
    if (op->id != OP_AUTOCAST_REGION || count <= ENABLED) {
        return outside;
    }
    /* It may stay on for another device; where it is off, the recorded dtypes ask for no casts. */
    return outside || (args[ENABLED].kind == ARG_BOOL && size_is(args[ENABLED].size, 1));
}

static bool is_eligible(DType dtype) {
    return dtype == PF_FLOAT32 || dtype_is_half(dtype);
}

static void cast_operand(Builder *b, Arg *arg, DType dtype) {
    if (arg->kind == ARG_LIST) {
        EACH(item, arg->list) {
            cast_operand(b, item, dtype);
        }
    }
    if (!arg_is_tensor(arg) || arg->value->dtype == dtype || !is_eligible(arg->value->dtype)) {
        return;
    }
    /* A tensor of rank 0 joins a half operation at full precision, as a number would. */
    if (arg->value->shape.rank || !dtype_is_half(dtype)) {
        *arg = arg_value(CALL(b, OP_TO_COPY, arg->value, dtype));
    }
}

/* Every policy casts all eligible operands to the result's dtype. So does an operator without one,
 * by promotion, except for those that are left alone here. */
void autocast_operands(Builder *b, const Op *op, Arg *args, int count, DType result) {
    bool mixes_dtypes = dtype_is_half(result) && strstr(op->name, "_norm");
    if (!is_eligible(result) || mixes_dtypes || (op->flags & (VIEW | MAYBE_VIEW | RETURNS_LIST))) {
        return;
    }
    for (int i = 0; i < count; i++) {
        if (args[i].kind == ARG_DTYPE) {
            return;
        }
    }
    for (int i = 0; i < count; i++) {
        cast_operand(b, &args[i], result);
    }
}
