#include "frontend/autocast.h"

#include "ir/rewrite.h"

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

typedef struct CastAttempt {
    Builder *b;
    const Op *op;
    Arg *args;
    int count;
    DType result;
    Node *node;
} CastAttempt;

static void build_as_written(void *data) {
    CastAttempt *attempt = data;
    attempt->node = build_node(attempt->b, attempt->op, attempt->args, attempt->count);
}

static bool gives_result(const CastAttempt *attempt) {
    const Node *node = attempt->node;
    return node && (!node->results.count || node->results.items[0]->dtype == attempt->result);
}

/* The default dtype is what a `dtype` of None means, and what integers are promoted to. */
static void apply_default_dtype(const CastAttempt *attempt, Builder *b) {
    const Schema *schema = program_schema(b->graph->program, attempt->op);
    for (int i = 0; i < attempt->count; i++) {
        Arg *arg = &attempt->args[i];
        if (schema->items[i].type == PARAM_DTYPE && arg->kind == ARG_NONE) {
            *arg = arg_dtype(attempt->result);
        } else if (attempt->op->flags & POINTWISE && arg_is_tensor(arg) &&
                   !dtype_is_float(arg->value->dtype) && attempt->op->id != OP_WHERE) {
            *arg = arg_value(CALL(b, OP_TO_COPY, arg->value, attempt->result));
        }
    }
}

/* A complex one counts too: a real `dtype` would drop its imaginary part. */
static bool has_float_operand(const CastAttempt *attempt) {
    for (int i = 0; i < attempt->count; i++) {
        const Arg *arg = &attempt->args[i];
        if (arg->kind == ARG_LIST ||
            (arg_is_tensor(arg) && dtype_is_float(dtype_real(arg->value->dtype)))) {
            return true;
        }
    }
    return false;
}

static void build_with_casts(void *data) {
    CastAttempt *attempt = data;
    Builder casts = *attempt->b;
    casts.name = NULL;
    if (has_float_operand(attempt)) {
        autocast_operands(&casts, attempt->op, attempt->args, attempt->count, attempt->result);
    } else {
        apply_default_dtype(attempt, &casts);
    }
    build_as_written(attempt);
}

Node *build_for_dtype(Builder *b, const Op *op, Arg *args, int count, DType result) {
    CastAttempt attempt = {b, op, args, count, result};
    pf_error *error = guard(build_as_written, &attempt);
    if (!gives_result(&attempt) && dtype_is_float(result)) {
        if (attempt.node) {
            node_erase(attempt.node);
        }
        pf_error *second = guard(build_with_casts, &attempt);
        pf_error_free(second && error ? second : error);
        error = second && error ? error : second;
    }
    if (error) {
        fail_with(error);
    }
    return attempt.node;
}
