/* Recognises a convolution that suits Winograd's method, and sizes its blocks. */
#include "codegen/cpu/blocking.h"
#include "codegen/cpu/winograd.h"
#include "codegen/stages/pack.h"

#include <math.h>

enum {
    LEAST_CHANNELS = 16,
    PATCH_BLOCK_BYTES = 660 << 10,
    CACHED_BYTES = 900 << 10,
    CHUNK_BYTES = 32 << 10,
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

/* For the block's patches and one panel. */
static double multiplying_cycles(const Winograd *w) {
    enum { TRANSFORM_CYCLES = 8 }; /* for one row of a vector of windows */
    const int n = w->filtering->size;
    const double channels = (double)w->channel->limit.constant;
    const double parts = w->transforms_weights ? channels / (double)w->chunk_channels : 2;
    const double tile = tile_cycles(w->tile) * channels + parts * w->tile.rows * w->tile.vectors;
    return (double)(w->block_tiles * n * n) * tile +
           (w->transforms_weights ? channels * n * w->tile.vectors * TRANSFORM_CYCLES : 0);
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
    int64_t panel_blocks = ceil_div(w->column->limit.constant / width, w->block_panels);
    int64_t rounds = ceil_div(ceil_div(patches, rows) * panel_blocks, g->device->compute_units);
    int64_t fresh_rounds = ceil_div(panel_blocks, g->device->compute_units); /* with new weights */
    int64_t weight_bytes =
        (w->transforms_weights ? 9 : positions) * channels * width * w->block_panels * 4;
    double products = (double)w->block_panels * multiplying_cycles(w);
    double streaming = (double)weight_bytes / streamed_bytes_per_cycle;
    double transforms =
        6.0 * (double)(positions * rows * (channels + width * w->block_panels)) / w->tile.lanes;
    double first = fmax(products, streaming) + 0.2 * fmin(products, streaming);
    double later = weight_bytes + block_bytes < CACHED_BYTES ? products : first;
    return first * (double)fresh_rounds + later * (double)(rounds - fresh_rounds) +
           transforms * (double)rounds;
}

/* The most that divides the channels, with their plain weights and one transformed row cached. */
static int64_t chunk_channels(const Winograd *w) {
    const int64_t bytes = (9 + w->filtering->size) * winograd_panel_width(w) * 4;
    int64_t length = 1;
    while (2 * length * bytes <= CHUNK_BYTES && w->channel->limit.constant % (2 * length) == 0) {
        length *= 2;
    }
    return length;
}

/* Offers every tile and block size for w's filtering. */
static Knob blocks_knob(Codegen *g, Winograd w, int64_t patches) {
    Knob knob = knob_new(g, "patches");
    for (w.tile.vectors = 1; w.tile.vectors <= MAX_TILE_VECTORS; w.tile.vectors++) {
        w.chunk_channels = chunk_channels(&w);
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

/* The ways are each filtering with transformed weights, and then each with plain ones. */
enum { WAYS = 2 * COUNT_OF(filterings) };

static void take_way(Winograd *w, int way) {
    w->filtering = &filterings[way % COUNT_OF(filterings)];
    w->transforms_weights = way >= COUNT_OF(filterings);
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
    Knob blocks[WAYS];
    for (int i = 0; i < WAYS; i++) {
        take_way(w, i);
        blocks[i] = blocks_knob(g, *w, guess_patches(&roles, w));
        knob_offer(&ways, blocks[i].cheapest.cost, (Option){{i + 1}});
    }
    int way = knob_choose(&ways).n[0];
    if (!way) {
        return false;
    }
    Option block = knob_choose(&blocks[way - 1]);
    take_way(w, way - 1);
    w->tile = (TileShape){block.n[0], block.n[1], w->tile.lanes};
    w->chunk_channels = chunk_channels(w);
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
