/* Recognises a convolution that suits Winograd's method, sizes its blocks, and transforms its
 * weights. */
#include "codegen/cpu/blocking.h"
#include "codegen/cpu/winograd.h"
#include "codegen/stages/pack.h"

#include <math.h>
#include <string.h>

enum {
    LEAST_CHANNELS = 16,
    PATCH_BLOCK_BYTES = 660 << 10,
    CACHED_BYTES = 900 << 10,
    MOST_BLOCK_TILES = 8
};

static const double streamed_bytes_per_cycle = 4.5;

/* Interpolation at 0, 1, -1 and infinity; and at 2 and -2 as well. */
static const Filtering filterings[] = {
    {4,
     {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
     {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
     {{1, 1, 1, 0}, {0, 1, -1, 1}}},
    {6,
     {{4, 0, -5, 0, 1, 0},
      {0, -4, -4, 1, 1, 0},
      {0, 4, -4, -1, 1, 0},
      {0, -2, -1, 2, 1, 0},
      {0, 2, -1, -2, 1, 0},
      {0, 4, 0, -5, 0, 1}},
     {{1 / 4.0, 0, 0},
      {-1 / 6.0, -1 / 6.0, -1 / 6.0},
      {-1 / 6.0, 1 / 6.0, -1 / 6.0},
      {1 / 24.0, 1 / 12.0, 1 / 6.0},
      {1 / 24.0, -1 / 12.0, 1 / 6.0},
      {0, 0, 1}},
     {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}},
};

static bool strides_match(Size size, const Symbol *a, const Symbol *b) {
    Size first;
    Size second;
    return size_stride(size, a, &first) && size_stride(size, b, &second) &&
           size_same(first, second);
}

/* Whether the input depends on an output position and a tap only through their sum, as with stride
 * 1. */
static bool slides(const Term *input, const Symbol *place, const Symbol *tap) {
    if (input->kind == TERM_LOAD) {
        return size_uses(input->size, tap) && strides_match(input->size, place, tap);
    }
    const Product *parts = input->kind == TERM_GUARD && input->b->kind == TERM_CONSTANT
                               ? condition_parts(input->size)
                               : NULL;
    for (int i = 0; parts && i < parts->count; i++) {
        if (!strides_match(parts->atoms[i]->a, place, tap)) {
            return false;
        }
    }
    return parts && input->a->kind == TERM_LOAD && slides(input->a, place, tap);
}

static bool recognise(const Codegen *g, const Stage *stage, const Roles *roles, Winograd *w) {
    const Term *weight = stage->operands[1];
    if (stage->inner.count != 3 || roles->scalar != 0 || !roles->column || roles->batch.count ||
        roles->rows.count < 2 || weight->kind != TERM_LOAD ||
        weight->buffer->plan.dtype != PF_FLOAT32 || !can_pack(stage, weight)) {
        return false;
    }
    *w = (Winograd){.channel = stage->inner.items[2], .column = roles->column};
    for (int d = 0; d < 2; d++) {
        w->place[d] = roles->rows.items[roles->rows.count - 2 + d];
        w->tap[d] = stage->inner.items[d];
        if (!size_is(w->tap[d]->limit, 3) || !slides(stage->operands[0], w->place[d], w->tap[d])) {
            return false;
        }
    }
    Size lanes = size_of(cpu_lanes(g, PF_FLOAT32));
    return contiguity(stage->operands[0], w->channel) >= 0 && size_is_constant(w->channel->limit) &&
           w->channel->limit.constant >= LEAST_CHANNELS &&
           w->column->limit.constant >= LEAST_CHANNELS &&
           size_is(size_mod(w->channel->limit, lanes), 0) &&
           size_is(size_mod(w->column->limit, lanes), 0);
}

static int64_t guess_patches(const Roles *roles, const Winograd *w) {
    Loops images = roles->rows;
    images.count -= 2;
    int outputs = w->filtering->size - 2;
    return size_guess(loops_total(&images)) * ceil_div(size_guess(w->place[0]->limit), outputs) *
           ceil_div(size_guess(w->place[1]->limit), outputs);
}

/* Cycles of the busiest core. */
static double estimate(const Codegen *g, const Winograd *w, int64_t patches) {
    int64_t positions = (int64_t)w->filtering->size * w->filtering->size;
    int64_t channels = w->channel->limit.constant;
    int64_t rows = w->block_tiles * w->tile.rows;
    int64_t width = (int64_t)w->tile.vectors * w->tile.lanes;
    int64_t block_bytes = positions * rows * (channels + width) * 4;
    if (w->column->limit.constant % width || block_bytes > PATCH_BLOCK_BYTES) {
        return INFINITY;
    }
    int64_t items =
        ceil_div(patches, rows) * ceil_div(w->column->limit.constant / width, w->block_panels);
    int64_t rounds = ceil_div(items, g->device->compute_units);
    int64_t weight_bytes = positions * channels * width * w->block_panels * 4;
    double products =
        (double)(positions * w->block_tiles * w->block_panels) *
        (tile_cycles(w->tile) * (double)channels + 2 * w->tile.rows * w->tile.vectors);
    double streaming = (double)weight_bytes / streamed_bytes_per_cycle;
    double transforms =
        6.0 * (double)(positions * rows * (channels + width * w->block_panels)) / w->tile.lanes;
    double first = fmax(products, streaming) + 0.2 * fmin(products, streaming);
    double later = weight_bytes + block_bytes < CACHED_BYTES ? products : first;
    return first + later * (double)(rounds - 1) + transforms * (double)rounds;
}

/* Offers every tile and block size for w's filtering. */
static Knob blocks_knob(Codegen *g, Winograd w, int64_t patches) {
    Knob knob = knob_new(g, "patches");
    for (w.tile.vectors = 1; w.tile.vectors <= MAX_TILE_VECTORS; w.tile.vectors++) {
        int64_t panels = ceil_div(w.column->limit.constant, (int64_t)w.tile.vectors * w.tile.lanes);
        for (w.tile.rows = 1; w.tile.rows <= tile_most_rows(g, w.tile.vectors); w.tile.rows++) {
            for (w.block_tiles = 1; w.block_tiles <= MOST_BLOCK_TILES; w.block_tiles++) {
                for (int64_t parts = 1; parts <= panels; parts *= 2) {
                    w.block_panels = ceil_div(panels, parts);
                    knob_offer(&knob, estimate(g, &w, patches),
                               (Option){{w.tile.rows, w.tile.vectors, (int)w.block_tiles,
                                         (int)w.block_panels}});
                }
            }
        }
    }
    return knob;
}

bool plan_winograd(Codegen *g, const Stage *stage, Winograd *w) {
    Roles roles = assign_roles(stage);
    if (!recognise(g, stage, &roles, w)) {
        return false;
    }
    w->tile.lanes = cpu_lanes(g, PF_FLOAT32);
    /* The cost of direct convolution, at a little below the peak of two vectors a cycle. */
    double direct =
        0.55 *
        (double)size_guess(size_mul(loops_total(&stage->loops), loops_total(&stage->inner))) /
        w->tile.lanes / g->device->compute_units;
    Knob ways = knob_new(g, "winograd");
    knob_offer(&ways, direct, (Option){{0}});
    Knob blocks[COUNT_OF(filterings)];
    for (int i = 0; i < COUNT_OF(filterings); i++) {
        w->filtering = &filterings[i];
        blocks[i] = blocks_knob(g, *w, guess_patches(&roles, w));
        knob_offer(&ways, blocks[i].cheapest.cost, (Option){{i + 1}});
    }
    int way = knob_choose(&ways).n[0];
    if (!way) {
        return false;
    }
    Option block = knob_choose(&blocks[way - 1]);
    w->filtering = &filterings[way - 1];
    w->tile = (TileShape){block.n[0], block.n[1], w->tile.lanes};
    w->block_tiles = block.n[2];
    w->block_panels = block.n[3];
    w->patches = roles.rows;
    w->patches.count -= 2;
    for (int d = 0; d < 2; d++) {
        w->patch[d] = loops_add(g, &w->patches,
                                size_ceil_div(w->place[d]->limit, size_of(w->filtering->size - 2)));
    }
    return true;
}

void pad_beforehand(Codegen *g, Stage *stage) {
    Roles roles = assign_roles(stage);
    Winograd w;
    if (stage->operands[0]->kind != TERM_GUARD || !recognise(g, stage, &roles, &w)) {
        return;
    }
    Loops loops = roles.rows;
    loops.count -= 2;
    Substitution spread = {0};
    Substitution slide = {0};
    for (int d = 0; d < 2; d++) {
        Size position = loops_add(g, &loops, size_plus(w.place[d]->limit, 2));
        substitution_add(&spread, w.place[d], position);
        substitution_add(&spread, w.tap[d], size_of(0));
        substitution_add(&slide, size_as_symbol(position),
                         size_add(size_of_atom(w.place[d]), size_of_atom(w.tap[d])));
    }
    loops_push(&loops, w.channel);
    Stage *padding = stage_filling(g, PF_FLOAT32, &loops, substitute(stage->operands[0], &spread));
    stage_add_origins(g, padding, stage->origins);
    stage->operands[0] = substitute(stage_load(g, padding), &slide);
    stage_tidy_loops(g, padding);
    cpu_schedule_alone(g, padding);
}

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
        .inner = {3, {w->tap[0], w->tap[1], w->channel}}, .cut = w->column, .width = width};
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
    int64_t count = positions * channels * columns;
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
            transform_windows(w->filtering, taps[channel % CHANNELS_AT_ONCE], width,
                              (float *)transformed.data + first * positions * channels +
                                  channel * width,
                              channels * width);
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
    w->weights = (WinogradWeights){constant_buffer(g, transformed),
                                   plain_weights(g, weight, w, width), constant_buffer(g, scales)};
    return true;
}
