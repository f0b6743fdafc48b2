/* A convolution becomes a window that slides over a padded input, with channels last. */
#include "codegen/lower/contract.h"
#include "codegen/stages/fuse.h"
#include "codegen/stages/schedules.h"

#include <math.h>

enum { LEAST_CHANNELS_FOR_MATMUL = 8 };

/* One spatial dimension of that.
 *
 * A transposed convolution slides its flipped kernel over an input that is spread out with zeroes.
 * Where the stride divides the kernel no zeroes are needed: each place then gives a stride's worth
 * of outputs, its phases, and each phase has its own share of the taps. */
typedef struct SpatialAxis {
    Size places, taps;
    Size before; /* padding before the input */
    Size length; /* of the padded input */
    int64_t step, dilation, spread, phases;
    int64_t skipped; /* phases of the first place that are not output */
    int64_t first_tap;
} SpatialAxis;

static bool has_phases(const ConvolutionGeometry *geometry, int i, Size kernel) {
    return geometry->dilation[i] == 1 && size_is(size_mod(kernel, size_of(geometry->stride[i])), 0);
}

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
    bool phased = has_phases(geometry, i, kernel);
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

static bool is_known_finite(const Term *term) {
    const Tensor *host = term->kind == TERM_LOAD ? term->buffer->host : NULL;
    bool finite = host != NULL;
    const int bytes = host ? dtype_bytes(host->dtype) : 0;
    for (int64_t i = 0; finite && i < host->sizes[0]; i++) {
        finite = isfinite(element_real(host->dtype, (const char *)host->data + i * bytes));
    }
    return finite;
}

/* Leaves out the taps that meet only padding, as a dilated kernel's do on a small image. */
static SpatialAxis without_idle_taps(SpatialAxis axis, Size input) {
    if (!size_is_constant(input) || !size_is_constant(axis.taps)) {
        return axis;
    }
    const int64_t sweep = (axis.places.constant - 1) * axis.step, before = axis.before.constant;
    const int64_t first = before > sweep ? ceil_div(before - sweep, axis.dilation) : 0;
    const int64_t reached = ceil_div(input.constant + before, axis.dilation);
    const int64_t taps = (reached < axis.taps.constant ? reached : axis.taps.constant) - first;
    if (taps > 0 && taps < axis.taps.constant) {
        axis.first_tap = first;
        axis.taps = size_of(taps);
        axis.before = size_of(before - first * axis.dilation);
        axis.length = size_of(sweep + (taps - 1) * axis.dilation + 1);
    }
    return axis;
}

/* Whether a dilated kernel spends so much of its time on padding that a CPU should test for it. */
static bool is_mostly_padding(Lowering *l, const Convolving *c, const SpatialAxis *axes) {
    const ConvolutionGeometry *geometry = &c->geometry;
    const View *input = &c->input;
    double share = 1;
    for (int i = 0; i < geometry->spatial_rank; i++) {
        if (axes[i].dilation > 1) {
            share *=
                (double)size_guess(input->shape.dims[2 + i]) / (double)size_guess(axes[i].length);
        }
    }
    return share < 0.6 && !geometry->transposed && geometry->groups == 1 &&
           input->dtype == PF_FLOAT32 && l->g->schedules == &cpu_schedules &&
           is_known_finite(c->weight.term);
}

Loops channels_last(const View *view) {
    Loops loops = view_loops(view, ~2U);
    Loops channel = view_loops(view, 2U);
    EACH(loop, channel) {
        loops_push(&loops, *loop);
    }
    return loops;
}

static View padded_input(Lowering *l, const Convolving *c, const SpatialAxis *axes) {
    enum { LEAST_CHANNELS_LAST = 8 }; /* fewer would leave the copy without vectors */
    const View *input = &c->input;
    Shape shape = input->shape;
    for (int d = 2; d < shape.rank; d++) {
        shape.dims[d] = axes[d - 2].length;
    }
    View padded = view_new(l->g, input->dtype, &shape);
    Shape source = padded.index;
    Size inside = size_of(1);
    bool overlaps = false;
    for (int d = 2; d < shape.rank; d++) {
        overlaps |= size_guess(axes[d - 2].taps) > axes[d - 2].step;
        Size spread = size_of(axes[d - 2].spread);
        Size position = size_sub(source.dims[d], axes[d - 2].before);
        source.dims[d] = size_div(position, spread);
        inside = size_and(inside, size_eq(size_mod(position, spread), size_of(0)));
        inside = size_and(inside, is_within(source.dims[d], input->shape.dims[d]));
    }
    const Term *element = term_guard(inside, view_at(input, &source), term_like(input->term, 0));
    padded.term = element;
    const bool has_channels = size_guess(shape.dims[1]) >= LEAST_CHANNELS_LAST;
    const bool reorders =
        has_channels && overlaps && contiguity(element, size_as_symbol(padded.index.dims[1])) < 0;
    if (element->kind == TERM_LOAD && !reorders) {
        return padded;
    }
    Loops loops = channels_last(&padded);
    if (!has_channels && l->g->schedules == &cpu_schedules) {
        loops_sort_like(&loops, element);
    }
    give_storage(l, &padded, &loops);
    add_store(l, (Stage){.kind = STAGE_MAP, .loops = loops, .value = element}, padded.term);
    if (is_mostly_padding(l, c, axes)) {
        padded.term->buffer->zero_padded = true;
        padded.term = term_guard(inside, padded.term, term_like(element, 0));
    }
    return padded;
}

/* Constant weights are packed when the plan is loaded. Others, as in training, are copied in each
 * run so that vectors can read their channels; but a CPU's matmul makes such a copy by itself. */
static View weights_in_memory(Lowering *l, const Convolving *c) {
    View weight = in_memory(l, &c->weight);
    const bool is_depthwise = c->geometry.groups > 1 && size_is(weight.shape.dims[1], 1);
    const int inner = !is_depthwise;
    const Symbol *channel = size_as_symbol(weight.index.dims[inner]);
    if (weight.term->buffer->plan.role == BUFFER_CONSTANT || !channel ||
        contiguity(weight.term, channel) >= 0 || !view_loops(&weight, ~3U).count ||
        (l->g->schedules == &cpu_schedules && !is_depthwise)) {
        return weight;
    }
    Loops loops = view_loops(&weight, ~(1U << inner));
    loops_push(&loops, channel);
    const Stage copy = {.kind = STAGE_MAP, .loops = loops, .value = weight.term};
    give_storage(l, &weight, &loops);
    weight.term->buffer->pinned = true;
    add_store(l, copy, weight.term);
    return weight;
}

/* A few output channels fill no vector by themselves. So this puts all the phases beside them, in
 * `loops` and in a copy of the weights, where they join into one loop. */
static const Term *with_phases_as_columns(Lowering *l, const View *sums, const Loops *inner,
                                          const Term *weight, Loops *loops) {
    const int group = sums->shape.rank - 2;
    unsigned columns = 1U << (group + 1);
    for (int phase = 2; phase < group; phase += 2) {
        columns |= 1U << phase;
    }
    Loops layout = view_loops(sums, 1U << group);
    EACH(loop, *inner) {
        loops_push(&layout, *loop);
    }
    *loops = view_loops(sums, ~columns);
    const Loops joined = view_loops(sums, columns);
    EACH(loop, joined) {
        loops_push(loops, *loop);
        loops_push(&layout, *loop);
    }
    View copy = {.dtype = weight->dtype};
    give_storage(l, &copy, &layout);
    copy.term->buffer->pinned = true;
    add_store(l, (Stage){.kind = STAGE_MAP, .loops = layout, .value = weight}, copy.term);
    return copy.term;
}

/* Indexed by image, then place and phase for each axis, then group and channel. */
static View window_sums(Lowering *l, const Convolving *c, const SpatialAxis *axes) {
    const ConvolutionGeometry *geometry = &c->geometry;
    const Shape *output = &c->result.shape;
    View weight = weights_in_memory(l, c);
    View input = padded_input(l, c, axes);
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
        in_weight.dims[2 + i] = geometry->transposed
                                    ? size_add(size_times(flipped, axes[i].phases), at[1])
                                    : size_plus(tap, axes[i].first_tap);
    }
    Size channel = loops_add(l->g, &inner, inputs);
    in_input.dims[1] = size_add(size_mul(at[0], inputs), channel);
    in_weight.dims[0] =
        geometry->transposed ? in_input.dims[1] : size_add(size_mul(at[0], outputs), at[1]);
    in_weight.dims[1] = geometry->transposed ? at[1] : channel;
    Loops loops = view_loops(&sums, ALL_DIMS);
    const Term *factor = view_at(&weight, &in_weight);
    if (geometry->transposed && l->g->schedules == &cpu_schedules &&
        size_guess(outputs) < LEAST_CHANNELS_FOR_MATMUL &&
        size_guess(inputs) >= LEAST_CHANNELS_FOR_MATMUL) {
        factor = with_phases_as_columns(l, &sums, &inner, factor, &loops);
    }
    return contracted(l, &sums, &loops, &inner, view_at(&input, &in_input), factor);
}

static View by_sliding_window(Lowering *l, const Convolving *c) {
    const ConvolutionGeometry *geometry = &c->geometry;
    View result = c->result;
    SpatialAxis axes[3] = {0};
    Shape joined = {1, {result.shape.dims[0]}};
    Shape index = {1, {result.index.dims[0]}};
    for (int i = 0; i < geometry->spatial_rank; i++) {
        axes[i] = axis_of(geometry, i, c->input.shape.dims[2 + i], c->weight.shape.dims[2 + i],
                          result.shape.dims[2 + i]);
        const SpatialAxis fewer =
            geometry->transposed ? axes[i] : without_idle_taps(axes[i], c->input.shape.dims[2 + i]);
        if (!size_same(fewer.taps, axes[i].taps) && is_known_finite(c->weight.term)) {
            axes[i] = fewer;
        }
        shape_push(&joined, size_times(axes[i].places, axes[i].phases));
        shape_push(&index, size_plus(result.index.dims[2 + i], axes[i].skipped));
    }
    shape_push(&joined, result.shape.dims[1]);
    shape_push(&index, result.index.dims[1]);
    View sums = window_sums(l, c, axes);
    sums = view_reshape(l->g, &sums, &joined);
    result.term = view_at(&sums, &index);
    return result;
}

/* Eager's way with a transposed convolution: multiplies each input with every tap, and then has
 * each output add up the products that land on it. */
static View by_gathering_products(Lowering *l, const Convolving *c) {
    Codegen *g = l->g;
    const ConvolutionGeometry *geometry = &c->geometry;
    View weight = weights_in_memory(l, c);
    View input = in_memory(l, &c->input);
    View result = c->result;
    const int count = geometry->spatial_rank;
    Size inputs = size_div(input.shape.dims[1], size_of(geometry->groups));
    Size outputs = weight.shape.dims[1];

    /* Indexed by image, place along each axis, group, tap along each axis, and channel. */
    Shape shape = {2 * count + 3, {input.shape.dims[0]}};
    Shape landing = {shape.rank, {result.index.dims[0]}};
    shape.dims[count + 1] = size_of(geometry->groups);
    shape.dims[shape.rank - 1] = outputs;
    landing.dims[count + 1] = size_div(result.index.dims[1], outputs);
    landing.dims[shape.rank - 1] = size_mod(result.index.dims[1], outputs);
    Loops taps = {0};
    Size lands = size_of(1);
    for (int i = 0; i < count; i++) {
        Size places = shape.dims[1 + i] = input.shape.dims[2 + i];
        Size kernel = shape.dims[count + 2 + i] = weight.shape.dims[2 + i];
        Size stride = size_of(geometry->stride[i]);
        Size position = size_plus(result.index.dims[2 + i], geometry->padding[i]);
        Size tap;
        if (geometry->dilation[i] == 1) { /* only every stride-th tap can land here */
            Size step = loops_add(g, &taps, size_ceil_div(kernel, stride));
            tap = size_add(size_mod(position, stride), size_mul(step, stride));
            landing.dims[1 + i] = size_sub(size_div(position, stride), step);
            lands = size_and(lands, size_lt(tap, kernel));
        } else {
            tap = loops_add(g, &taps, kernel);
            position = size_sub(position, size_times(tap, geometry->dilation[i]));
            landing.dims[1 + i] = size_div(position, stride);
            lands = size_and(lands, size_eq(size_mod(position, stride), size_of(0)));
        }
        landing.dims[count + 2 + i] = tap;
        lands = size_and(lands, is_within(landing.dims[1 + i], places));
    }

    View products = view_new(g, dtype_compute(input.dtype), &shape);
    const Size *at = products.index.dims;
    const bool by_matmul = size_guess(inputs) >= LEAST_CHANNELS_FOR_MATMUL;
    Loops channels = {0};
    Size channel = size_add(size_mul(at[count + 1], inputs),
                            loops_add(g, by_matmul ? &channels : &taps, inputs));
    Shape in_input = {2, {at[0], channel}};
    Shape in_weight = {2, {channel, at[shape.rank - 1]}};
    for (int i = 0; i < count; i++) {
        shape_push(&in_input, at[1 + i]);
        shape_push(&in_weight, at[count + 2 + i]);
    }
    const Term *x = view_at(&input, &in_input);
    const Term *w = view_at(&weight, &in_weight);
    products.term = term_combine(COMBINE_PRODUCT, x, w);
    if (by_matmul) {
        Loops loops = view_loops(&products, ALL_DIMS);
        products = contracted(l, &products, &loops, &channels, x, w);
    }
    const Term *landed = term_guard(lands, view_at(&products, &landing), term_like(x, 0));
    if (!by_matmul) {
        return reduced(l, &result, COMBINE_SUM, &taps, landed);
    }
    const Loops loops = channels_last(&result); /* as the products are */
    give_storage(l, &result, &loops);
    if (!taps.count) {
        add_store(l, (Stage){.kind = STAGE_MAP, .loops = loops, .value = landed}, result.term);
        return result;
    }
    add_store(l,
              (Stage){.kind = STAGE_REDUCE,
                      .loops = loops,
                      .inner = taps,
                      .combiner = COMBINE_SUM,
                      .operands = {landed},
                      .value = term_result(g->terms, landed->dtype)},
              result.term);
    return result;
}

/* A window that slides in place of a transposed convolution multiplies weights with zeroes that
 * eager does not have. That gives NaN unless they are finite, and without phases is most of the
 * work. */
static bool should_slide(const Convolving *c) {
    const ConvolutionGeometry *geometry = &c->geometry;
    const View *weight = &c->weight;
    if (!geometry->transposed) {
        return true;
    }
    bool spreads = false;
    for (int i = 0; i < geometry->spatial_rank; i++) {
        spreads |= geometry->stride[i] > 1 && !has_phases(geometry, i, weight->shape.dims[2 + i]);
    }
    if (spreads &&
        size_guess(weight->shape.dims[0]) / geometry->groups >= LEAST_CHANNELS_FOR_MATMUL) {
        return false;
    }
    return (c->may_multiply_padding && !spreads) || !dtype_is_float(weight->dtype) ||
           is_known_finite(weight->term);
}

View convolved(Lowering *l, const Convolving *c) {
    return should_slide(c) ? by_sliding_window(l, c) : by_gathering_products(l, c);
}

void lower_convolution(Lowering *l, const Node *node) {
    const View *weight = view_of_arg(l, "weight"), *input = view_of_arg(l, "input");
    View result =
        convolved(l, &(Convolving){convolution_geometry(node), *input, *weight, result_view(l, 0)});
    if (has_arg(node, "bias")) {
        const Term *bias =
            operand_at(l, get_arg(node, "bias"), &(Shape){1, {result.index.dims[1]}}, result.dtype);
        result = computed(l, &result, term_binary(PF_OP_ADD, result.term, bias));
    }
    set_result(l, 0, &result);
}
