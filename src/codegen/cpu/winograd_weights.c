/* Checks that a convolution's weights suit Winograd's method, and transforms them. */
#include "codegen/cpu/winograd.h"

#include <math.h>
#include <string.h>

enum { MAX_WIDTH = MAX_TILE_VECTORS * MAX_LANES };

typedef struct Columns {
    float of[MAX_WIDTH];
} Columns;

static void mix_taps(Columns *restrict to, const double *weights, const Columns *a,
                     const Columns *b, const Columns *c) {
    for (int i = 0; i < MAX_WIDTH; i++) {
        to->of[i] = (float)weights[0] * a->of[i] + (float)weights[1] * b->of[i] +
                    (float)weights[2] * c->of[i];
    }
}

/* The windows of one channel for a panel of columns, to `to` and every `step` floats after it. */
static void transform_windows(const Filtering *filtering, Columns taps[3][3], int64_t width,
                              float *to, int64_t step) {
    for (int row = 0; row < filtering->size; row++) {
        Columns mixed[4];
        for (int x = 0; x < 3; x++) {
            mix_taps(&mixed[x], filtering->weight[row], &taps[0][x], &taps[1][x], &taps[2][x]);
        }
        for (int column = 0; column < filtering->size; column++, to += step) {
            mix_taps(&mixed[3], filtering->weight[column], &mixed[0], &mixed[1], &mixed[2]);
            memcpy(to, mixed[3].of, (size_t)width * sizeof(float));
        }
    }
}

/* Facts about the weights that decide whether checking a patch's inputs keeps the error small. */
typedef struct WeightSurvey {
    float *channel_peaks;
    float peak;
    int64_t zeroes;
    bool unsuitable;
} WeightSurvey;

static void survey_windows(WeightSurvey *survey, Columns taps[3][3], int64_t width,
                           int64_t channel) {
    Columns peaks = {0};
    int zeroes = 0;
    int wild = 0;
    for (int tap = 0; tap < 9; tap++) {
        for (int i = 0; i < width; i++) {
            float magnitude = fabsf(taps[tap / 3][tap % 3].of[i]);
            peaks.of[i] = magnitude > peaks.of[i] ? magnitude : peaks.of[i];
            zeroes += magnitude == 0;
            wild += !(magnitude <= WINOGRAD_MOST_WEIGHT);
        }
    }
    float *peak = &survey->channel_peaks[channel];
    for (int i = 0; i < width; i++) {
        survey->unsuitable |= peaks.of[i] == 0;
        *peak = peaks.of[i] > *peak ? peaks.of[i] : *peak;
    }
    survey->peak = fmaxf(survey->peak, *peak);
    survey->zeroes += zeroes;
    survey->unsuitable |= wild > 0;
}

static Buffer *constant_buffer(Codegen *g, Tensor contents) {
    Buffer *buffer = buffer_new(g, BUFFER_CONSTANT, PF_FLOAT32, size_of(contents.sizes[0]));
    PUSH(g->plan_arena, buffer->plan.parts, (WeightPart){.source = contents, .strides = {1}});
    return buffer;
}

/* Packed from the model's own memory when the plan is loaded. */
static Buffer *plain_weights(Codegen *g, const Term *weight, const Winograd *w, int64_t width) {
    Panels panels = {
        .inner = {3, {w->channel, w->tap[0], w->tap[1]}}, .cut = w->column, .width = width};
    return pack_weights(g, weight, &panels)->buffer;
}

/* The kernel's check assumes that an output sees all of its window. A masked or pruned filter does
 * not, and must not get the rounding errors of what it leaves out. */
bool pack_winograd_weights(Codegen *g, const Term *weight, Winograd *w) {
    enum { WEIGHTS_TO_A_ZERO = 16, CHANNELS_AT_ONCE = 8 };
    int64_t positions = (int64_t)w->filtering->size * w->filtering->size;
    int64_t channels = w->channel->limit.constant;
    int64_t columns = w->column->limit.constant;
    int64_t width = (int64_t)w->tile.vectors * w->tile.lanes;
    int64_t count = w->transforms_weights ? 0 : positions * channels * columns;
    Arena *arena = arena_new(g->plan_arena);
    Tensor transformed = tensor_new(arena, PF_FLOAT32, 1, &count);
    Tensor scales = tensor_new(arena, PF_FLOAT32, 1, &channels);
    WeightSurvey survey = {scales.data};
    Columns taps[CHANNELS_AT_ONCE][3][3] = {0};
    const int64_t tap_step = MAX_WIDTH;
    Tensor windows = {
        PF_FLOAT32, 4, {3, 3, width}, {3 * tap_step, tap_step, 1, 9 * tap_step}, taps};
    Tensor source = windows;
    const Symbol *axes[] = {w->tap[0], w->tap[1], w->column, w->channel};
    for (int d = 0; d < COUNT_OF(axes); d++) {
        source.strides[d] = constant_stride(weight->size, axes[d]);
    }
    for (int64_t first = 0; first < columns; first += width) {
        for (int64_t channel = 0; channel < channels; channel++) {
            if (channel % CHANNELS_AT_ONCE == 0) {
                int64_t start =
                    weight->size.constant + first * source.strides[2] + channel * source.strides[3];
                source.data = (char *)weight->buffer->host->data + start * (int64_t)sizeof(float);
                source.sizes[3] = windows.sizes[3] =
                    channels - channel < CHANNELS_AT_ONCE ? channels - channel : CHANNELS_AT_ONCE;
                tensor_copy(&windows, &source);
            }
            survey_windows(&survey, taps[channel % CHANNELS_AT_ONCE], width, channel);
            if (count) {
                transform_windows(w->filtering, taps[channel % CHANNELS_AT_ONCE], width,
                                  (float *)transformed.data + first * positions * channels +
                                      channel * width,
                                  channels * width);
            }
        }
    }
    if (survey.unsuitable || survey.zeroes * WEIGHTS_TO_A_ZERO > 9 * channels * columns) {
        arena_free(arena);
        return false;
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        float *scale = &survey.channel_peaks[channel];
        *scale = fmaxf(*scale / survey.peak, WINOGRAD_LEAST_SCALE);
    }
    w->weights = (WinogradWeights){count ? constant_buffer(g, transformed) : NULL,
                                   plain_weights(g, weight, w, width), constant_buffer(g, scales)};
    return true;
}
