/* New tensors, conversions, and overwriting whole tensors. */
#include "ops/helpers.h"

/* `unless_given` follows the tensor that the operator is modelled on, if there is one. */
static Value *filled(Builder *b, const Node *node, Arg number, DType unless_given) {
    const Value *model = has_param(node, "self") ? get_self(node) : NULL;
    Shape shape = has_param(node, "size") ? get_shape(node, "size") : get_self(node)->shape;
    return full(b, shape, number, get_dtype(node, "dtype", model ? model->dtype : unless_given));
}

/* Also the `empty` operators: what they hold is not specified, and zeroes leak nothing. */
Value *expand_zeros(Builder *b, const Node *node) {
    return filled(b, node, ARG(0), PF_FLOAT32);
}

Value *expand_ones(Builder *b, const Node *node) {
    return filled(b, node, ARG(1), PF_FLOAT32);
}

Value *expand_full_like(Builder *b, const Node *node) {
    return filled(b, node, *get_arg(node, "fill_value"), NO_DTYPE);
}

Value *expand_scalar_tensor(Builder *b, const Node *node) {
    return as_tensor(b, node->args[0], get_dtype(node, "dtype", PF_FLOAT32));
}

Value *expand_fill(Builder *b, const Node *node) {
    Value *x = get_self(node);
    const Arg *value = get_arg(node, "value");
    if (!arg_is_tensor(value)) {
        return full_like(b, x, value);
    }
    check_rank(value->value, "`value`", 0, 0);
    return CALL(b, OP_COPY, x, value);
}

Value *expand_copy(Builder *b, const Node *node) {
    Value *x = get_self(node);
    return copy_of(b, expand(b, as_tensor(b, get_arg(node, "src"), x->dtype), x->shape));
}

/* Elements beyond the old ones are not specified. */
Value *expand_resize(Builder *b, const Node *node) {
    Shape shape = node->op->id == OP_RESIZE ? get_shape(node, "size")
                                            : get_tensor(node, "the_template")->shape;
    require_sizes(b, &shape);
    Value *flat = flatten(b, get_self(node), 0, -1);
    Size added = size_sub(shape_count(&shape), count_of(flat));
    return copy_of(b, reshape(b, pad_dim(b, flat, 0, size_of(0), added, 0), shape));
}

Value *expand_to(Builder *b, const Node *node) {
    Value *x = get_self(node);
    const Value *model = has_param(node, "other") ? get_tensor(node, "other") : x;
    DType dtype = get_dtype(node, "dtype", model->dtype);
    bool copies = has_param(node, "copy") && get_bool(node, "copy");
    return copies && dtype == x->dtype ? copy_of(b, x) : cast(b, x, dtype);
}

Value *expand_arange(Builder *b, const Node *node) {
    Arg start = has_param(node, "start") ? *get_arg(node, "start") : ARG(0);
    return CALL(b, OP_ARANGE, start, get_arg(node, "end"), 1, get_arg(node, "dtype"));
}

Value *expand_eye(Builder *b, const Node *node) {
    Value *rows = iota_along(b, get_size(node, "n"), 0, 2);
    Value *columns = iota(b, get_size(node, has_param(node, "m") ? "m" : "n"));
    return cast(b, eq(b, rows, columns), get_dtype(node, "dtype", PF_FLOAT32));
}

/* Each half counts from its own end, so that both ends are exact. */
static Value *evenly_spaced(Builder *b, const Node *node, DType end_dtype, DType dtype) {
    Size steps = get_size(node, "steps");
    Value *start = cast(b, as_tensor(b, get_arg(node, "start"), end_dtype), dtype);
    Value *end = cast(b, as_tensor(b, get_arg(node, "end"), end_dtype), dtype);
    check_rank(start, "`start`", 0, 0);
    check_rank(end, "`end`", 0, 0);
    Size gaps = size_max(size_plus(steps, -1), size_of(1));
    Value *step = divide(b, sub(b, end, start), gaps);
    Value *position = iota(b, steps);
    return where(b, lt(b, position, size_max(size_div(steps, size_of(2)), size_of(1))),
                 add(b, start, mul(b, step, position)),
                 sub(b, end, mul(b, step, sub(b, gaps, position))));
}

static DType spacing_dtype(DType dtype) {
    return dtype_is_float(dtype) ? dtype_compute(dtype) : PF_FLOAT64;
}

/* Eager truncates doubles. For a device without them the host does, one element at a time. */
static Value *integers_spaced_on_host(Builder *b, const Node *node, DType dtype) {
    enum { MOST_STEPS = 1024 };
    const Size steps = get_size(node, "steps");
    Number ends[2];
    if (!size_is_constant(steps) || steps.constant < 2 || steps.constant > MOST_STEPS ||
        !arg_as_number(get_arg(node, "start"), &ends[0]) ||
        !arg_as_number(get_arg(node, "end"), &ends[1])) {
        return NULL;
    }
    const int count = (int)steps.constant;
    ends[0] = number_unary(NUMBER_TRUNCATE, ends[0]);
    ends[1] = number_unary(NUMBER_TRUNCATE, ends[1]);
    const Number step =
        number_binary(NUMBER_DIVIDE, number_binary(NUMBER_SUBTRACT, ends[1], ends[0]),
                      number_of_float(count - 1));
    Value **elements = NEW_ARRAY(b->arena, Value *, count);
    for (int i = 0; i < count; i++) {
        const bool from_end = i >= count / 2;
        Number offset =
            number_binary(NUMBER_MULTIPLY, step, number_of_float(from_end ? i - count + 1 : i));
        Number element = number_binary(NUMBER_ADD, ends[from_end], offset);
        elements[i] = full(b, SHAPE(1), number_unary(NUMBER_TRUNCATE, element).size, dtype);
    }
    return cat_all(b, elements, count, 0);
}

Value *expand_linspace(Builder *b, const Node *node) {
    DType dtype = get_dtype(node, "dtype", PF_FLOAT32);
    Value *spaced = dtype_is_integer(dtype) && b->graph->program->lacks_float64
                        ? integers_spaced_on_host(b, node, dtype)
                        : NULL;
    if (spaced) {
        return spaced;
    }
    return cast(b, evenly_spaced(b, node, dtype, spacing_dtype(dtype)), dtype);
}

Value *expand_logspace(Builder *b, const Node *node) {
    DType dtype = get_dtype(node, "dtype", PF_FLOAT32);
    Value *exponents = evenly_spaced(b, node, dtype, spacing_dtype(dtype));
    return cast(b, power(b, get_arg(node, "base"), exponents), dtype);
}

/* Where each sample lies in the window, from 0 to 1; a lone sample lies in the middle. */
static Value *window_positions(Builder *b, const Node *node) {
    Size length = get_size(node, "window_length");
    bool periodic = !has_param(node, "periodic") || get_bool(node, "periodic");
    Size gaps = size_max(size_plus(length, periodic ? 0 : -1), size_of(1));
    DType dtype = dtype_compute(get_dtype(node, "dtype", PF_FLOAT32));
    Value *doubled = add(b, mul(b, iota(b, length), 2), size_eq(length, size_of(1)));
    return divide(b, cast(b, doubled, dtype), size_times(gaps, 2));
}

static Value *window_result(Builder *b, const Node *node, Value *window) {
    return cast(b, window, get_dtype(node, "dtype", PF_FLOAT32));
}

static Value *harmonic(Builder *b, Value *positions, int number, double weight) {
    return mul(b, CALL(b, OP_COS, mul(b, positions, 2 * M_PI * number)), weight);
}

Value *expand_hann_window(Builder *b, const Node *node) {
    return window_result(b, node, add(b, harmonic(b, window_positions(b, node), 1, -0.5), 0.5));
}

Value *expand_hamming_window(Builder *b, const Node *node) {
    return window_result(b, node, add(b, harmonic(b, window_positions(b, node), 1, -0.46), 0.54));
}

Value *expand_blackman_window(Builder *b, const Node *node) {
    Value *positions = window_positions(b, node);
    Value *waves = add(b, harmonic(b, positions, 1, -0.5), harmonic(b, positions, 2, 0.08));
    return window_result(b, node, add(b, waves, 0.42));
}

Value *expand_bartlett_window(Builder *b, const Node *node) {
    Value *from_middle = sub(b, mul(b, window_positions(b, node), 2), 1);
    return window_result(b, node, sub(b, 1, absolute(b, from_middle)));
}

Value *expand_triangle_indices(Builder *b, const Node *node) {
    int64_t rows = get_int(node, "row");
    int64_t columns = get_int(node, "col");
    int64_t offset = get_int(node, "offset");
    bool lower = node->op->id == OP_TRIL_INDICES;
    Value *all = full(b, SHAPE(rows, columns), 1, PF_BOOL);
    Value *kept = CALL(b, lower ? OP_TRIL : OP_TRIU, all, offset);
    /* Row r has clamp(r + shift, 0, columns) elements on the lower side. */
    Size shift = size_plus(size_of(offset), lower);
    Size start = size_max(shift, size_of(0));
    Size end = size_max(size_plus(shift, rows), size_of(0));
    Size low = size_min(start, size_of(columns));
    Size high = size_min(end, size_of(columns));
    Size rising =
        size_div(size_mul(size_sub(high, low), size_plus(size_add(low, high), -1)), size_of(2));
    Size below =
        size_add(rising, size_times(size_sub(size_sub(end, start), size_sub(high, low)), columns));
    Size count = lower ? below : size_sub(count_of(all), below);
    Value *pairs = CALL(b, OP_NONZERO_STATIC, kept, count);
    return cast(b, transpose(b, pairs, 0, 1), get_dtype(node, "dtype", PF_INT64));
}
