/* Every convolution becomes a window that slides over a padded input, with channels last. */
#include "codegen/lower/contract.h"
#include "ops/geometry.h"

/* One spatial dimension of that.
 *
 * A transposed convolution slides its flipped kernel over an input that is spread out with zeroes.
 * Where the stride divides the kernel no zeroes are needed: each place then gives a stride's worth
 * of outputs, its phases, and each phase has its own share of the taps. */
typedef struct SpatialAxis {
    Size places, taps;
    Size before; /* padding ahead of the input */
    Size length; /* of the padded input */
    int64_t step, dilation, spread, phases;
    int64_t skipped; /* phases of the first place that are not output */
} SpatialAxis;

static SpatialAxis axis_of(const ConvolutionGeometry *geometry, int i, Size input, Size kernel,
                           Size output) {
    int64_t stride = geometry->stride[i];
    int64_t padding = geometry->padding[i];
    SpatialAxis axis = {output,
                        kernel,
                        size_of(padding),
                        size_plus(input, 2 * padding),
                        stride,
                        geometry->dilation[i],
                        1,
                        1,
                        0};
    if (!geometry->transposed) {
        return axis;
    }
    bool phased = axis.dilation == 1 && size_is(size_mod(kernel, size_of(stride)), 0);
    axis.step = 1;
    axis.spread = phased ? 1 : stride;
    axis.phases = phased ? stride : 1;
    axis.skipped = padding % axis.phases;
    axis.places = size_ceil_div(size_plus(output, axis.skipped), size_of(axis.phases));
    axis.taps = size_div(kernel, size_of(axis.phases));
    Size reach = size_times(size_plus(axis.taps, -1), axis.dilation);
    axis.before = size_plus(reach, -(padding / axis.phases));
    axis.length = size_add(axis.places, reach);
    return axis;
}

static Loops channels_last(const View *view) {
    Loops loops = view_loops(view, ~2U);
    Loops channel = view_loops(view, 2U);
    EACH(loop, channel) {
        loops_push(&loops, *loop);
    }
    return loops;
}

static View padded_input(Lowering *l, const SpatialAxis *axes) {
    const View *input = view_of_arg(l, "input");
    Shape shape = input->shape;
    for (int d = 2; d < shape.rank; d++) {
        shape.dims[d] = axes[d - 2].length;
    }
    View padded = view_new(l->g, input->dtype, &shape);
    Shape source = padded.index;
    Size inside = size_of(1);
    for (int d = 2; d < shape.rank; d++) {
        Size spread = size_of(axes[d - 2].spread);
        Size position = size_sub(source.dims[d], axes[d - 2].before);
        source.dims[d] = size_div(position, spread);
        inside = size_and(inside, size_eq(size_mod(position, spread), size_of(0)));
        inside = size_and(inside, is_within(source.dims[d], input->shape.dims[d]));
    }
    const Term *element = term_guard(inside, view_at(input, &source), term_like(input->term, 0));
    padded.term = element;
    if (element->kind != TERM_LOAD) {
        Loops loops = channels_last(&padded);
        give_storage(l, &padded, &loops);
        add_store(l, (Stage){.kind = STAGE_MAP, .loops = loops, .value = element}, padded.term);
    }
    return padded;
}

/* Indexed by image, then place and phase for each axis, then group and channel. */
static View window_sums(Lowering *l, const ConvolutionGeometry *geometry, const SpatialAxis *axes,
                        const Shape *output) {
    View weight = in_memory(l, view_of_arg(l, "weight"));
    View input = padded_input(l, axes);
    Size groups = size_of(geometry->groups);
    Size inputs = size_div(input.shape.dims[1], groups);
    Size outputs = size_div(output->dims[1], groups);
    Shape shape = {1, {output->dims[0]}};
    for (int i = 0; i < geometry->spatial_rank; i++) {
        shape_push(&shape, axes[i].places);
        shape_push(&shape, size_of(axes[i].phases));
    }
    shape_push(&shape, groups);
    shape_push(&shape, outputs);
    View sums = view_new(l->g, input.dtype, &shape);
    const Size *at = sums.index.dims;

    Loops inner = {0};
    Shape in_input = {output->rank, {*at++}};
    Shape in_weight = {.rank = output->rank};
    for (int i = 0; i < geometry->spatial_rank; i++, at += 2) {
        Size tap = loops_add(l->g, &inner, axes[i].taps);
        Size flipped = size_sub(size_plus(axes[i].taps, -1), tap);
        in_input.dims[2 + i] =
            size_add(size_times(at[0], axes[i].step), size_times(tap, axes[i].dilation));
        in_weight.dims[2 + i] =
            geometry->transposed ? size_add(size_times(flipped, axes[i].phases), at[1]) : tap;
    }
    Size channel = loops_add(l->g, &inner, inputs);
    in_input.dims[1] = size_add(size_mul(at[0], inputs), channel);
    in_weight.dims[0] =
        geometry->transposed ? in_input.dims[1] : size_add(size_mul(at[0], outputs), at[1]);
    in_weight.dims[1] = geometry->transposed ? at[1] : channel;
    Loops loops = view_loops(&sums, ALL_DIMS);
    return contracted(l, &sums, &loops, &inner, view_at(&input, &in_input),
                      view_at(&weight, &in_weight));
}

View convolved(Lowering *l, const Node *node) {
    ConvolutionGeometry geometry = convolution_geometry(node);
    View result = result_view(l, 0);
    SpatialAxis axes[3] = {0};
    Shape joined = {1, {result.shape.dims[0]}};
    Shape index = {1, {result.index.dims[0]}};
    for (int i = 0; i < geometry.spatial_rank; i++) {
        axes[i] = axis_of(&geometry, i, get_tensor(node, "input")->shape.dims[2 + i],
                          get_tensor(node, "weight")->shape.dims[2 + i], result.shape.dims[2 + i]);
        shape_push(&joined, size_times(axes[i].places, axes[i].phases));
        shape_push(&index, size_plus(result.index.dims[2 + i], axes[i].skipped));
    }
    shape_push(&joined, result.shape.dims[1]);
    shape_push(&index, result.index.dims[1]);
    View sums = window_sums(l, &geometry, axes, &result.shape);
    sums = view_reshape(l->g, &sums, &joined);
    result.term = view_at(&sums, &index);
    if (!has_arg(node, "bias")) {
        return result;
    }
    const Term *bias =
        operand_at(l, get_arg(node, "bias"), &(Shape){1, {result.index.dims[1]}}, result.dtype);
    return computed(l, &result, term_binary(PF_OP_ADD, result.term, bias));
}
