#include "ops/geometry.h"
#include "ops/helpers.h"

static void read_window(const Node *node, const char *name, int count, int least, int64_t *out) {
    Shape given = get_per_dim(node, name, count);
    for (int d = 0; d < count; d++) {
        out[d] = constant_of(given.dims[d], "a convolution's stride, padding and dilation");
        CHECK(out[d] >= least && out[d] <= INT32_MAX, "`%s` cannot be %lld", name,
              (long long)out[d]);
    }
}

ConvolutionGeometry convolution_geometry(const Node *node) {
    const Value *weight = get_tensor(node, "weight");
    check_rank(weight, "`weight`", 3, 5);
    ConvolutionGeometry geometry = {.spatial_rank = rank_of(weight) - 2,
                                    .groups = get_int(node, "groups"),
                                    .transposed = get_bool(node, "transposed")};
    CHECK(geometry.groups > 0, "`groups` must be positive");
    read_window(node, "stride", geometry.spatial_rank, 1, geometry.stride);
    read_window(node, "padding", geometry.spatial_rank, 0, geometry.padding);
    read_window(node, "dilation", geometry.spatial_rank, 1, geometry.dilation);
    if (geometry.transposed) {
        read_window(node, "output_padding", geometry.spatial_rank, 0, geometry.output_padding);
    }
    return geometry;
}

/* How many input positions a dilated kernel spans. */
static Size kernel_span(Size kernel, int64_t dilation) {
    return size_plus(size_times(size_plus(kernel, -1), dilation), 1);
}

static Size output_extent(Builder *b, const ConvolutionGeometry *geometry, int d, Size input,
                          Size kernel) {
    require(b, size_lt(size_of(0), kernel), "the kernel must not be empty");
    Size span = kernel_span(kernel, geometry->dilation[d]);
    int64_t padding = 2 * geometry->padding[d];
    Size extent;
    if (geometry->transposed) {
        int64_t extra = geometry->output_padding[d];
        CHECK(extra < geometry->stride[d] || extra < geometry->dilation[d],
              "`output_padding` must be smaller than the stride or the dilation");
        Size spread = size_times(size_plus(input, -1), geometry->stride[d]);
        extent = size_plus(size_add(spread, span), extra - padding);
    } else {
        Size room = size_sub(size_plus(input, padding), span);
        extent = size_plus(size_div(room, size_of(geometry->stride[d])), 1);
    }
    require(b, size_lt(size_of(0), extent), "the input is too small for the kernel");
    return extent;
}

static Shape convolved_shape(Builder *b, const Node *node) {
    const Value *x = get_tensor(node, "input");
    const Value *weight = get_tensor(node, "weight");
    const Value *bias = has_param(node, "bias") ? get_optional_tensor(node, "bias") : NULL;
    ConvolutionGeometry geometry = convolution_geometry(node);
    check_rank(x, "`input`", rank_of(weight), rank_of(weight));
    check_same_dtype(x, weight);
    CHECK(x->dtype != PF_BOOL, "bool tensors cannot be convolved");
    Size grouped = size_at(weight, 0);
    Size others = size_times(size_at(weight, 1), geometry.groups);
    require(b, size_eq(size_mod(grouped, size_of(geometry.groups)), size_of(0)),
            "`groups` must divide the weight's first size");
    require_equal(b, size_at(x, 1), geometry.transposed ? grouped : others,
                  "the channels of the input and of the weight");
    Shape shape = SHAPE(size_at(x, 0), geometry.transposed ? others : grouped);
    if (bias) {
        Shape channels = SHAPE(shape.dims[1]);
        check_same_dtype(x, bias);
        require_shape(b, bias, &channels, "`bias`");
    }
    for (int d = 0; d < geometry.spatial_rank; d++) {
        shape_push(&shape,
                   output_extent(b, &geometry, d, size_at(x, d + 2), size_at(weight, d + 2)));
    }
    require_sizes(b, &shape);
    return shape;
}

Value *infer_convolution(Builder *b, const Node *node) {
    Shape shape = convolved_shape(b, node);
    return typed(b, get_self(node)->dtype, &shape);
}

/* Pads `*x` where the two sides differ or the kernel varies, and returns the padding that is left.
 */
static Shape named_padding(Builder *b, const Node *node, Value **x) {
    const char *name = get_string(node, "padding");
    if (string_equal(name, "valid")) {
        return SHAPE(0);
    }
    CHECK(string_equal(name, "same"), "`padding` must be \"valid\" or \"same\", not \"%s\"", name);
    const Value *weight = get_tensor(node, "weight");
    int count = rank_of(weight) - 2;
    Shape dilation = get_per_dim(node, "dilation", count);
    Shape stride = get_per_dim(node, "stride", count);
    Shape padding = {0};
    for (int d = 0; d < count; d++) {
        CHECK(size_is(stride.dims[d], 1), "padding \"same\" needs a stride of 1");
        Size total = size_mul(size_plus(size_at(weight, d + 2), -1), dilation.dims[d]);
        Size half = size_div(total, size_of(2));
        Size left = size_is_constant(half) ? half : size_of(0);
        shape_push(&padding, left);
        *x = pad_dim(b, *x, d + 2, size_sub(half, left), size_sub(size_sub(total, half), left), 0);
    }
    return padding;
}

/* conv1d to conv_transpose3d, which also take an input without a batch. */
Value *expand_conv(Builder *b, const Node *node) {
    Value *input = get_self(node);
    Value *weight = get_tensor(node, "weight");
    check_rank(weight, "`weight`", 3, 5);
    int count = rank_of(weight) - 2;
    Value *x = rank_of(input) == count + 1 ? unsqueeze(b, input, 0) : input;
    Shape padding = get_arg(node, "padding")->kind == ARG_STRING ? named_padding(b, node, &x)
                                                                 : get_shape(node, "padding");
    bool transposed = has_param(node, "transposed") ? get_bool(node, "transposed")
                                                    : has_param(node, "output_padding");
    Shape output_padding = transposed ? get_shape(node, "output_padding") : SHAPE(0);
    Value *result =
        CALL(b, OP_CONVOLUTION, x, weight, get_arg(node, "bias"), get_arg(node, "stride"), &padding,
             get_arg(node, "dilation"), transposed, &output_padding, get_arg(node, "groups"));
    return rank_of(input) == count + 1 ? squeeze(b, result, 0) : result;
}

/* With the layout (time, batch, channels). */
Value *expand_conv_tbc(Builder *b, const Node *node) {
    Value *x = permute(b, get_self(node), SHAPE(1, 2, 0));
    Value *weight = permute(b, get_tensor(node, "weight"), SHAPE(2, 1, 0));
    Value *result =
        CALL(b, OP_CONV1D, x, weight, get_arg(node, "bias"), INTS(1), INTS(get_size(node, "pad")));
    return permute(b, result, SHAPE(2, 0, 1));
}

/* It has all three results whatever `output_mask` says, but only those in use are computed. */
Value *infer_convolution_backward(Builder *b, const Node *node) {
    const Value *gradient = get_self(node), *x = get_tensor(node, "input");
    const Shape shape = convolved_shape(b, node), channels = SHAPE(shape.dims[1]);
    check_float(gradient);
    check_same_dtype(gradient, x);
    require_shape(b, gradient, &shape, "`grad_output`");
    give(b, typed(b, x->dtype, &x->shape));
    give(b, typed(b, x->dtype, &get_tensor(node, "weight")->shape));
    give(b, typed(b, x->dtype, &channels));
    return NULL;
}
