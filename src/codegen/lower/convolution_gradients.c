/* The gradients of a convolution, as contractions that read the images where they lie. */
#include "codegen/lower/contract.h"
#include "codegen/stages/fuse.h"
#include "codegen/stages/schedules.h"

/* The image in memory with its channels innermost, unless they are too few to matter. A CPU reads
 * each element many times, so it gets a half type widened. */
static View image_in_memory(Lowering *l, const View *image, int64_t least_channels) {
    View copy = *image;
    copy.dtype = l->g->schedules == &cpu_schedules ? dtype_compute(image->dtype) : image->dtype;
    const bool is_in_order = size_guess(image->shape.dims[1]) < least_channels ||
                             contiguity(image->term, size_as_symbol(image->index.dims[1])) > 0;
    if (image->term->kind == TERM_LOAD && is_in_order && copy.dtype == image->dtype) {
        return *image;
    }
    const Loops loops = channels_last(image);
    give_storage(l, &copy, &loops);
    add_store(l, (Stage){.kind = STAGE_MAP, .loops = loops, .value = image->term}, copy.term);
    return copy;
}

/* The window slides over `large`, and has a place for each pixel of `small`. */
static View weight_gradient(Lowering *l, const ConvolutionGeometry *geometry, const View *large,
                            const View *small) {
    View result = result_view(l, 1);
    Loops loops = {0}, taps = {0}, pixels = {0};
    const Size groups = size_of(geometry->groups);
    const Size outputs = size_div(result.shape.dims[0], groups), inputs = result.shape.dims[1];
    const Size group = loops_add(l->g, &loops, groups), output = loops_add(l->g, &loops, outputs);
    const Size image = loops_add(l->g, &pixels, small->shape.dims[0]);
    Shape in_small = {2, {image, size_add(size_mul(group, outputs), output)}};
    Shape in_large = {2, {image, size_add(size_mul(group, inputs), result.index.dims[1])}};
    Size inside = size_of(1);
    for (int i = 0; i < geometry->spatial_rank; i++) {
        const Size place = loops_add(l->g, &pixels, small->shape.dims[2 + i]);
        const Size reach = size_times(result.index.dims[2 + i], geometry->dilation[i]);
        const Size position = size_plus(size_add(size_times(place, geometry->stride[i]), reach),
                                        -geometry->padding[i]);
        shape_push(&in_small, place);
        shape_push(&in_large, position);
        inside = size_and(inside, is_within(position, large->shape.dims[2 + i]));
    }
    /* The CPU's schedule stores in the weights' own order. A GPU's vectors follow the result's
     * innermost loop, so that must be a channel. */
    const bool on_cpu = l->g->schedules == &cpu_schedules;
    const Loops rest = on_cpu ? view_loops(&result, ~1U) : channels_last(&result);
    const bool is_depthwise = !on_cpu && size_is(inputs, 1);
    EACH(loop, rest) {
        if (!size_uses(result.index.dims[0], *loop)) {
            loops_push(is_depthwise ? &taps : &loops, *loop);
        }
    }
    EACH(loop, loops) {
        loops_push(&taps, *loop);
    }
    const Term *element = view_at(large, &in_large);
    const int before = l->g->stages.count;
    View sums = view_over(result.dtype, &taps);
    sums = contracted(l, &sums, &taps, &pixels, term_guard(inside, element, term_like(element, 0)),
                      view_at(small, &in_small));
    if (l->g->stages.count > before) {
        l->g->stages.items[before]->sums_over_images = true;
    }
    Substitution channel = {0};
    Loops halves = loops;
    halves.count = !size_is_constant(group) + !size_is_constant(output);
    loops_unflatten(&halves, result.index.dims[0], &channel);
    result.term = substitute(sums.term, &channel);
    return result;
}

/* The adjoint of a convolution is its transpose, with the input's size. */
static View input_gradient(Lowering *l, ConvolutionGeometry geometry, const View *gradient) {
    geometry.transposed = !geometry.transposed;
    const Convolving adjoint = {geometry, *gradient, *view_of_arg(l, "weight"), result_view(l, 0),
                                .may_multiply_padding = true};
    return convolved(l, &adjoint);
}

void lower_convolution_gradients(Lowering *l, const Node *node) {
    enum { LEAST_AS_VECTORS = 2, LEAST_UNDER_WINDOW = 8 };
    const ConvolutionGeometry geometry = convolution_geometry(node);
    Value *const *results = node->results.items;
    View gradient = *view_of(l, get_self(node));
    if (results[1]->uses) {
        const bool transposed = geometry.transposed;
        const View input = image_in_memory(l, view_of_arg(l, "input"),
                                           transposed ? LEAST_AS_VECTORS : LEAST_UNDER_WINDOW);
        const View copy =
            image_in_memory(l, &gradient, transposed ? LEAST_UNDER_WINDOW : LEAST_AS_VECTORS);
        const View result =
            weight_gradient(l, &geometry, transposed ? &copy : &input, transposed ? &input : &copy);
        set_result(l, 1, &result);
        gradient = copy.dtype == gradient.dtype ? copy : gradient;
    }
    if (results[0]->uses) {
        const View result = input_gradient(l, geometry, &gradient);
        set_result(l, 0, &result);
    }
    if (results[2]->uses) {
        const Loops pixels = view_loops(&gradient, ~2U);
        const View channels = {
            gradient.dtype, {1, {gradient.shape.dims[1]}}, {1, {gradient.index.dims[1]}}};
        const View result = reduced(l, &channels, COMBINE_SUM, &pixels, gradient.term);
        set_result(l, 2, &result);
    }
}
