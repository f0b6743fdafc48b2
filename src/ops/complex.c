/* Taking complex tensors apart, and the operators that do not mix the two parts. */
#include "ops/complex.h"

static void check_complex(const Value *x) {
    CHECK(dtype_is_complex(x->dtype), "expected a complex tensor, not %s", dtype_name(x->dtype));
}

static DType complex_of(const Value *part) {
    CHECK(part->dtype == PF_FLOAT32 || part->dtype == PF_FLOAT64,
          "the parts of a complex number must be float32 or float64, not %s",
          dtype_name(part->dtype));
    return dtype_complex(part->dtype);
}

Value *infer_complex(Builder *b, const Node *node) {
    const Value *re = get_self(node), *im = get_tensor(node, "imag");
    check_same_dtype(re, im);
    Shape shape = broadcast_shapes(b, &re->shape, &im->shape);
    require_sizes(b, &shape);
    return typed(b, complex_of(re), &shape);
}

Value *infer_view_as_real(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    check_complex(x);
    Shape shape = joined_shapes(x->shape, SHAPE(2));
    return typed(b, dtype_real(x->dtype), &shape);
}

Value *infer_view_as_complex(Builder *b, const Node *node) {
    const Value *x = get_self(node);
    check_rank(x, "the tensor", 1, MAX_RANK);
    CHECK(size_is(size_at(x, -1), 2), "the last dimension must have size 2");
    Shape shape = leading_sizes(x, rank_of(x) - 1);
    return typed(b, complex_of(x), &shape);
}

static Value *part_at(Builder *b, Value *x, int position) {
    /* In a graph that still has writes, the operands may have changed since. */
    if (x->node && x->node->op->id == OP_COMPLEX && b->graph->program->functional) {
        return expand(b, x->node->args[position].value, x->shape);
    }
    return pick(b, CALL(b, OP_VIEW_AS_REAL, x), -1, position);
}

Value *expand_part(Builder *b, const Node *node) {
    check_complex(get_self(node));
    return part_at(b, get_self(node), node->op->id == OP_IMAG);
}

/* A tensor for a tensor, and a number for a number. */
static Arg part_of_arg(Builder *b, const Arg *x, int position, DType real) {
    if (x->kind == ARG_COMPLEX) {
        return arg_float(x->parts[position]);
    }
    if (!arg_is_tensor(x)) {
        return position ? arg_int(0) : *x;
    }
    Value *tensor = x->value;
    if (dtype_is_complex(tensor->dtype)) {
        return ARG(cast(b, part_at(b, tensor, position), real));
    }
    return ARG(position ? full(b, tensor->shape, 0, real) : cast(b, tensor, real));
}

ComplexParts parts_as(Builder *b, const Arg *x, DType dtype) {
    const DType real = dtype_real(dtype);
    Value *re = as_tensor(b, part_of_arg(b, x, 0, real), real);
    return (ComplexParts){re, as_tensor(b, part_of_arg(b, x, 1, real), real)};
}

ComplexParts parts_of(Builder *b, Value *x) {
    const Arg arg = ARG(x);
    return parts_as(b, &arg, dtype_complex(x->dtype));
}

Value *from_parts(Builder *b, ComplexParts z) {
    return CALL(b, OP_COMPLEX, z.re, z.im);
}

Value *conjugate(Builder *b, Value *x) {
    return dtype_is_complex(x->dtype) ? CALL(b, OP_CONJ_PHYSICAL, x) : x;
}

Value *real_part(Builder *b, Value *x) {
    return dtype_is_complex(x->dtype) ? CALL(b, OP_REAL, x) : x;
}

Value *expand_polar(Builder *b, const Node *node) {
    Value *length = get_self(node), *angle = get_tensor(node, "angle");
    Value *re = mul(b, length, CALL(b, OP_COS, angle));
    return from_parts(b, (ComplexParts){re, mul(b, length, CALL(b, OP_SIN, angle))});
}

/* Whether the parameter holds elements, rather than saying where they go. */
static bool holds_elements(const Param *param) {
    return (param->type == PARAM_TENSOR || param->type == PARAM_SCALAR) &&
           !string_equal(param->name, "condition") && !string_starts_with(param->name, "ind");
}

static DType partwise_dtype(const Node *node) {
    const Arg *args = node->args;
    if (has_arg(node, "dtype")) {
        return get_dtype(node, "dtype", NO_DTYPE);
    }
    switch (node->op->id) {
    case OP_WHERE: return promoted(args[1], args[2]);
    case OP_FULL: return PF_COMPLEX64;
    case OP_CAT: {
        DType dtype = PF_BOOL;
        EACH(item, args[0].list) {
            dtype = dtype_promote(dtype, item->value->dtype);
        }
        return dtype;
    }
    default: return get_self(node)->dtype;
    }
}

static Value *call_on_part(Builder *b, const Node *node, int position, DType real) {
    const Schema *schema = program_schema(b->graph->program, node->op);
    Arg *args = arena_copy(b->arena, node->args, (size_t)node->arg_count, sizeof(Arg));
    for (int i = 0; i < node->arg_count; i++) {
        const Param *param = &schema->items[i];
        Arg *arg = &args[i];
        if (param->type == PARAM_DTYPE) {
            *arg = ARG(real);
        } else if (holds_elements(param) && arg->kind == ARG_LIST) {
            Arg *items = NEW_ARRAY(b->arena, Arg, arg->list.count);
            for (int k = 0; k < arg->list.count; k++) {
                items[k] = part_of_arg(b, &arg->list.items[k], position, real);
            }
            *arg = arg_list(items, arg->list.count);
        } else if (holds_elements(param) && arg->kind != ARG_NONE) {
            *arg = part_of_arg(b, arg, position, real);
        }
    }
    return cast(b, build_node(b, node->op, args, node->arg_count)->results.items[0], real);
}

/* For operators that only move or add up elements. A real result drops the imaginary parts. */
Value *complex_partwise(Builder *b, const Node *node) {
    const DType dtype = partwise_dtype(node);
    Value *re = call_on_part(b, node, 0, dtype_real(dtype));
    if (!dtype_is_complex(dtype)) {
        return re;
    }
    return from_parts(b, (ComplexParts){re, call_on_part(b, node, 1, dtype_real(dtype))});
}

Value *complex_convert(Builder *b, const Node *node) {
    if (get_dtype(node, "dtype", NO_DTYPE) == PF_BOOL) {
        return ne(b, get_self(node), 0);
    }
    return complex_partwise(b, node);
}

Value *complex_reinterpret(Builder *b, const Node *node) {
    const Value *type = infer_view_dtype(b, node);
    Value *x = get_self(node);
    x = flatten(b, dtype_is_complex(x->dtype) ? CALL(b, OP_VIEW_AS_REAL, x) : x, 0, -1);
    x = CALL(b, OP_VIEW_DTYPE, x, dtype_real(type->dtype));
    if (!dtype_is_complex(type->dtype)) {
        return reshape(b, x, type->shape);
    }
    return CALL(b, OP_VIEW_AS_COMPLEX, reshape(b, x, joined_shapes(type->shape, SHAPE(2))));
}
