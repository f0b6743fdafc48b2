/* Quantising and dequantising, as ATen, PT2E and torchao define them. A grid is a scale and a zero
 * point. The order of operations is theirs, since it decides which way a tie rounds. */
#include "base/float8.h"
#include "ops/helpers.h"

#include <float.h>

static Value *rounded(Builder *b, Value *x) {
    return CALL(b, OP_ROUND, x);
}

static Value *inverse(Builder *b, Value *x) {
    return CALL(b, OP_RECIPROCAL, x);
}

static Value *single_or_double(Builder *b, Value *x) {
    check_float(x);
    return widen(b, x);
}

/* A number stays one, and a tensor of one element loses its dimensions. */
static Arg one_number(Builder *b, const Node *node, const char *name) {
    const Arg *arg = get_arg(node, name);
    return arg_is_tensor(arg) ? arg_value(reshape(b, arg->value, (Shape){0})) : *arg;
}

static Value *per_channel(Builder *b, const Node *node, const char *name) {
    const Value *x = get_self(node);
    const int axis = get_dim(node, "axis", rank_of(x));
    check_rank(x, "the input", 1, MAX_RANK);
    return along(b, reshape(b, get_tensor(node, name), SHAPE(size_at(x, axis))), axis, rank_of(x));
}

/* Fake quantisation */

static Value *fake_grid_part(Builder *b, const Node *node, const char *name) {
    return has_param(node, "axis") ? cast(b, per_channel(b, node, name), PF_FLOAT32)
                                   : as_tensor(b, one_number(b, node, name), PF_FLOAT32);
}

/* *inside becomes whether an element needed no clamping. A NaN is clamped to the lower end. */
static Value *fake_quantized(Builder *b, const Node *node, Value **inside) {
    const Arg *low = get_arg(node, "quant_min"), *high = get_arg(node, "quant_max");
    Value *scale = fake_grid_part(b, node, "scale"), *zero = fake_grid_part(b, node, "zero_point");
    const bool learnt = has_param(node, "grad_factor");
    if (learnt) {
        zero = clamp(b, rounded(b, zero), low, high);
    }
    Value *steps = mul(b, single_or_double(b, get_self(node)), inverse(b, scale));
    const bool has_real_zero =
        !learnt && has_param(node, "axis") && dtype_is_float(get_tensor(node, "zero_point")->dtype);
    steps = has_real_zero ? rounded(b, add(b, steps, zero)) : add(b, rounded(b, steps), zero);
    Value *not_below = ge(b, steps, low);
    *inside = both(b, not_below, le(b, steps, high));
    steps = minimum(b, where(b, not_below, steps, low), high);
    return like_self(b, node, mul(b, cast(b, sub(b, steps, zero), PF_FLOAT32), scale));
}

Value *expand_fake_quantize(Builder *b, const Node *node) {
    return fake_quantized(b, node, &(Value *){NULL});
}

Value *expand_fake_quantize_with_mask(Builder *b, const Node *node) {
    Value *inside, *result = fake_quantized(b, node, &inside);
    if (has_param(node, "fake_quant_enabled")) {
        Value *off = eq(b, one_number(b, node, "fake_quant_enabled"), 0);
        return give_two(b, where(b, off, get_self(node), result), either(b, off, inside));
    }
    return give_two(b, result, inside);
}

/* Float8 */

/* Repeats each scale over its block, unless broadcasting does that. */
static Value *scales_over(Builder *b, Value *scales, const Value *x) {
    if (size_is(count_of(scales), 1)) {
        return scales;
    }
    for (int d = 0; rank_of(scales) == rank_of(x) && d < rank_of(x); d++) {
        const Size blocks = size_at(scales, d);
        if (!size_is(blocks, 1) && !size_same(blocks, size_at(x, d))) {
            require(b, size_lt(size_of(0), blocks), "there must be a scale for each block");
            scales = CALL(b, OP_REPEAT_INTERLEAVE_INT, scales, size_div(size_at(x, d), blocks), d);
        }
    }
    return scales;
}

static DType float8_dtype_of(const Node *node) {
    const DType dtype = get_dtype(node, "float8_dtype", PF_FLOAT8_E4M3FN);
    CHECK(dtype_is_float8(dtype) && dtype != PF_FLOAT8_E8M0FNU, "%s is not a signed float8",
          dtype_name(dtype));
    return dtype;
}

static double greatest_float8(DType dtype) {
    return float8_to_float(dtype, (uint8_t)float8_format(dtype).greatest);
}

Value *expand_quantize_float8(Builder *b, const Node *node) {
    const DType dtype = float8_dtype_of(node);
    Value *x = cast(b, get_self(node), PF_FLOAT32);
    x = divide(b, x, scales_over(b, get_tensor(node, "scale"), x));
    return cast(b, clamp(b, x, -greatest_float8(dtype), greatest_float8(dtype)), dtype);
}

Value *expand_dequantize_float8(Builder *b, const Node *node) {
    Value *x = cast(b, get_self(node), PF_FLOAT32);
    x = mul(b, x, scales_over(b, get_tensor(node, "scale"), x));
    return cast(b, x, get_dtype(node, "output_dtype", PF_FLOAT32));
}

Value *expand_scaled_mm(Builder *b, const Node *node) {
    Value *x = get_self(node), *y = get_tensor(node, "mat2");
    Value *product = CALL(b, OP_MM, cast(b, x, PF_FLOAT32), cast(b, y, PF_FLOAT32));
    for (int i = 0; i < 2; i++) {
        Value *scales = get_tensor(node, i ? "scale_b" : "scale_a");
        const Shape lines = with_size(product->shape, !i, size_of(1));
        if (size_is(count_of(scales), 1)) {
            scales = reshape(b, scales, (Shape){0});
        } else if (scales->dtype == PF_FLOAT32 &&
                   size_same(count_of(scales), shape_count(&lines))) {
            scales = reshape(b, scales, lines);
        } else {
            fail(PF_UNSUPPORTED, "scales must be for the whole matrix or for each row or column");
        }
        product = mul(b, product, cast(b, scales, PF_FLOAT32));
    }
    if (has_arg(node, "bias")) {
        product = add(b, product, cast(b, get_tensor(node, "bias"), PF_FLOAT32));
    }
    if (has_arg(node, "scale_result")) { /* its meaning differs between PyTorch's devices */
        fail(PF_UNSUPPORTED, "`scale_result` is not supported; scale the result yourself");
    }
    return cast(b, product, get_dtype(node, "out_dtype", x->dtype));
}

/* PT2E */

static Value *clamped_codes(Builder *b, const Node *node, Value *steps) {
    steps = clamp(b, steps, one_number(b, node, "quant_min"), one_number(b, node, "quant_max"));
    return cast(b, steps, get_dtype(node, "dtype", NO_DTYPE));
}

Value *expand_quantize_per_tensor(Builder *b, const Node *node) {
    const Arg scale = one_number(b, node, "scale");
    double literal;
    const Arg factor = literal_number(&scale, &literal)
                           ? arg_float(1 / literal)
                           : arg_value(inverse(b, as_tensor(b, scale, PF_FLOAT64)));
    Value *steps = rounded(b, mul(b, single_or_double(b, get_self(node)), factor));
    return clamped_codes(b, node, add(b, steps, one_number(b, node, "zero_point")));
}

Value *expand_dequantize_per_tensor(Builder *b, const Node *node) {
    Value *x = cast(b, get_self(node), get_dtype(node, "out_dtype", PF_FLOAT32));
    return mul(b, sub(b, x, one_number(b, node, "zero_point")), one_number(b, node, "scale"));
}

Value *expand_quantize_per_channel(Builder *b, const Node *node) {
    Value *x = single_or_double(b, get_self(node));
    Value *steps = rounded(b, mul(b, x, inverse(b, per_channel(b, node, "scales"))));
    return clamped_codes(b, node, add(b, steps, per_channel(b, node, "zero_points")));
}

Value *expand_dequantize_per_channel(Builder *b, const Node *node) {
    Value *x = get_self(node);
    if (has_arg(node, "zero_points")) {
        x = sub(b, x, per_channel(b, node, "zero_points"));
    }
    return cast(b, mul(b, x, per_channel(b, node, "scales")),
                get_dtype(node, "out_dtype", PF_FLOAT32));
}

/* The input, and a part of its grids, such that the one broadcasts over the other. */
static Value *in_groups(Builder *b, const Node *node, const char *name) {
    Value *x = get_tensor(node, name);
    if (!has_param(node, "group_size")) {
        return x;
    }
    const Value *input = get_self(node);
    check_rank(input, "the input", 2, 2);
    const int64_t group = get_int(node, "group_size");
    CHECK(group > 1, "a group must have several elements");
    const Size length = size_min(size_of(group), size_at(input, 1));
    return reshape(b, x, SHAPE(-1, string_equal(name, "input") ? length : size_of(1)));
}

Value *expand_quantize_rows(Builder *b, const Node *node) {
    Value *steps = mul(b, in_groups(b, node, "input"), inverse(b, in_groups(b, node, "scales")));
    steps = rounded(b, add(b, steps, in_groups(b, node, "zero_points")));
    return reshape(b, clamped_codes(b, node, steps), get_self(node)->shape);
}

Value *expand_dequantize_rows(Builder *b, const Node *node) {
    Value *x = in_groups(b, node, "input");
    if (has_arg(node, "zero_points")) {
        x = sub(b, x, in_groups(b, node, "zero_points"));
    }
    x = reshape(b, mul(b, x, in_groups(b, node, "scales")), get_self(node)->shape);
    return cast(b, x, get_dtype(node, "output_dtype", NO_DTYPE));
}

/* The values that a grid must reach, which include 0. */
typedef struct ValueSpan {
    Value *low, *high;
} ValueSpan;

static ValueSpan span_over(Builder *b, Value *x, unsigned dims, bool keepdim) {
    check_float(x);
    return (ValueSpan){minimum(b, reduce(b, OP_AMIN, x, dims, keepdim), 0),
                       maximum(b, reduce(b, OP_AMAX, x, dims, keepdim), 0)};
}

static Value *symmetric_scale(Builder *b, ValueSpan span, double steps) {
    return divide(b, maximum(b, negate(b, span.low), span.high), steps / 2);
}

static Value *asymmetric_scale(Builder *b, ValueSpan span, double steps) {
    return divide(b, sub(b, span.high, span.low), steps);
}

static Value *zero_point_for(Builder *b, ValueSpan span, Value *scale, double low, double high) {
    return clamp(b, sub(b, low, rounded(b, divide(b, span.low, scale))), low, high);
}

Value *expand_choose_grid(Builder *b, const Node *node) {
    Value *x = reshape(b, get_self(node), SHAPE(-1));
    const double low = (double)get_int(node, "quant_min"),
                 high = (double)get_int(node, "quant_max");
    const ValueSpan span = span_over(b, x, DIM(0), true);
    const bool symmetric = node->op->id == OP_CHOOSE_SYMMETRIC_GRID;
    Value *scale = (symmetric ? symmetric_scale : asymmetric_scale)(b, span, high - low);
    scale = maximum(b, cast(b, scale, PF_FLOAT32), get_arg(node, "eps"));
    Value *zero =
        symmetric ? full_like(b, scale, get_dtype(node, "dtype", NO_DTYPE) == PF_UINT8 ? 128 : 0)
                  : zero_point_for(b, span, scale, low, high);
    return give_two(b, cast(b, scale, PF_FLOAT64), cast(b, zero, PF_INT64));
}

Value *expand_choose_token_grids(Builder *b, const Node *node) {
    CHECK(get_dtype(node, "dtype", NO_DTYPE) == PF_INT8, "`dtype` must be int8");
    Value *top = reduce_dim(b, OP_AMAX, absolute(b, get_self(node)), -1, true);
    top = top->dtype == PF_FLOAT16 ? widen(b, top) : top;
    Value *scales = divide(b, maximum(b, top, 1e-5), 127);
    return give_two(b, cast(b, scales, PF_FLOAT64), full(b, scales->shape, 0, PF_INT64));
}

Value *expand_choose_asymmetric_token_grids(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_rank(x, "the input", 1, MAX_RANK);
    const ValueSpan span = span_over(b, x, DIM(rank_of(x) - 1), true);
    Value *scale = maximum(b, asymmetric_scale(b, span, 255), (double)FLT_EPSILON);
    Value *low = divide(b, span.low, scale), *high = divide(b, span.high, scale);
    Value *leans_high = gt(b, add(b, add(b, low, -128), add(b, high, 127)), 0);
    Value *zero = where(b, leans_high, sub(b, -128, low), sub(b, 127, high));
    return give_two(b, cast(b, scale, PF_FLOAT64),
                    cast(b, rounded(b, clamp(b, zero, -128, 127)), PF_INT64));
}

/* torchao, whose grids each serve a block of elements */

typedef struct BlockedTensor {
    Value *x;        /* each dimension is split into the blocks and, if it has any, their insides */
    unsigned inside; /* the dimensions within a block */
    Shape grids;     /* x's shape with 1 for those */
    Shape counts;    /* the blocks along each dimension of the input */
} BlockedTensor;

static BlockedTensor in_blocks(Builder *b, const Node *node) {
    Value *x = get_self(node);
    const Ints block = get_ints(node, "block_size");
    CHECK(block.count == rank_of(x), "`block_size` needs %d entries", rank_of(x));
    BlockedTensor blocked = {0};
    Shape split = {0};
    for (int d = 0; d < block.count; d++) {
        const Size length = block.items[d], extent = size_at(x, d);
        require(b, size_lt(size_of(0), length), "a block must not be empty");
        const Size count = size_same(length, extent) ? size_of(1) : size_div(extent, length);
        shape_push(&blocked.counts, count);
        if (!size_is(count, 1) || size_is(length, 1)) {
            shape_push(&split, count);
            shape_push(&blocked.grids, count);
        }
        if (!size_is(length, 1)) {
            blocked.inside |= DIM(split.rank);
            shape_push(&split, length);
            shape_push(&blocked.grids, size_of(1));
        }
    }
    blocked.x = reshape(b, x, split);
    return blocked;
}

static Value *per_block(Builder *b, const Node *node, const char *name, const BlockedTensor *of) {
    return reshape(b, get_tensor(node, name), of->grids);
}

static double code_bound(const Node *node, const char *name, DType dtype) {
    const bool upper = string_equal(name, "quant_max");
    if (has_arg(node, name)) {
        return get_float(node, name);
    }
    if (dtype_is_float8(dtype)) {
        return upper ? greatest_float8(dtype) : -greatest_float8(dtype);
    }
    CHECK(dtype_is_integer(dtype), "%s cannot hold quantised values", dtype_name(dtype));
    return (double)(upper ? dtype_greatest(dtype) : dtype_least(dtype));
}

Value *expand_quantize_blocks(Builder *b, const Node *node) {
    const BlockedTensor blocked = in_blocks(b, node);
    const DType dtype = get_dtype(node, "output_dtype", NO_DTYPE);
    check_float(blocked.x);
    Value *steps = rounded(b, mul(b, blocked.x, inverse(b, per_block(b, node, "scale", &blocked))));
    if (has_arg(node, "zero_point")) {
        steps = add(b, steps, per_block(b, node, "zero_point", &blocked));
    }
    steps =
        clamp(b, steps, code_bound(node, "quant_min", dtype), code_bound(node, "quant_max", dtype));
    return cast(b, reshape(b, steps, get_self(node)->shape), dtype);
}

Value *expand_dequantize_blocks(Builder *b, const Node *node) {
    const BlockedTensor blocked = in_blocks(b, node);
    const DType dtype = get_dtype(node, "output_dtype", PF_FLOAT32);
    Value *x = cast(b, blocked.x, dtype);
    if (has_arg(node, "zero_point")) {
        x = sub(b, x, cast(b, per_block(b, node, "zero_point", &blocked), dtype));
    }
    x = mul(b, x, per_block(b, node, "scale", &blocked));
    return cast(b, reshape(b, x, get_self(node)->shape), dtype);
}

/* With blocks of one element torchao reduces over an empty list, which means every dimension. */
static unsigned reduced_dims(const BlockedTensor *blocked) {
    return blocked->inside ? blocked->inside : dim_range(0, rank_of(blocked->x));
}

Value *expand_choose_block_grids(Builder *b, const Node *node) {
    const BlockedTensor blocked = in_blocks(b, node);
    const DType dtype = blocked.x->dtype, target = get_dtype(node, "target_dtype", NO_DTYPE);
    const double low = code_bound(node, "quant_min", target);
    const double high = code_bound(node, "quant_max", target);
    const double least_normal = dtype == PF_FLOAT16   ? 0x1p-14
                                : dtype == PF_FLOAT64 ? DBL_MIN
                                                      : FLT_MIN;
    const double eps = has_arg(node, "eps") ? get_float(node, "eps") : least_normal;
    const ValueSpan span = span_over(b, blocked.x, reduced_dims(&blocked), false);
    const char *mapping = get_string(node, "mapping_type");
    const bool asymmetric = string_equal(mapping, "ASYMMETRIC");
    Value *scale;
    if (string_equal(mapping, "SYMMETRIC_NO_CLIPPING_ERR")) {
        scale = maximum(b, divide(b, span.low, low), divide(b, span.high, high));
    } else {
        CHECK(asymmetric || string_equal(mapping, "SYMMETRIC"), "the mapping %s is unknown",
              mapping);
        scale = (asymmetric ? asymmetric_scale : symmetric_scale)(b, span, high - low);
    }
    scale = maximum(b, scale, eps);
    Value *zero = asymmetric ? zero_point_for(b, span, scale, low, high)
                             : full_like(b, scale, trunc((high + low + 1) / 2));
    const Shape shape = get_bool(node, "keepdim") ? blocked.counts : scale->shape;
    scale = cast(b, reshape(b, scale, shape), get_dtype(node, "scale_dtype", dtype));
    return give_two(b, scale,
                    cast(b, reshape(b, zero, shape),
                         get_dtype(node, "zero_point_dtype", asymmetric ? PF_INT32 : dtype)));
}

Value *expand_choose_float8_scales(Builder *b, const Node *node) {
    const BlockedTensor blocked = in_blocks(b, node);
    Value *top = reduce(b, OP_AMAX, absolute(b, blocked.x), reduced_dims(&blocked), false);
    if (has_arg(node, "hp_value_lb") || has_arg(node, "hp_value_ub")) {
        top = CALL(b, OP_CLAMP, top, get_arg(node, "hp_value_lb"), get_arg(node, "hp_value_ub"));
    }
    Value *scale =
        reshape(b, divide(b, top, greatest_float8(float8_dtype_of(node))), blocked.counts);
    if (get_dtype(node, "scale_dtype", PF_FLOAT32) != PF_FLOAT32) {
        scale = CALL(b, OP_EXP2, rounded(b, CALL(b, OP_LOG2, scale)));
    }
    return cast(b, scale, PF_FLOAT32);
}
