/* A convolution's weight gradient on a CPU.
 *
 * For each tap, it is a sum over the pixels of outer products of two pixels' channels. The images
 * are read a few lines at a time, so that those stay in the cache for all the taps.
 * The padding's guard becomes the bounds of the loops, so padding costs nothing. */
#include "codegen/cpu/cpu.h"

#include <math.h>

enum {
    BLOCK_PIXELS = 128,
    MOST_BLOCK_ROWS = 64,
    SUM_BYTES = 160 << 10,
    MOST_TAPS = 1024,
    LEAST_PART_PIXELS = 1024,
    ITEMS_A_CORE = 4
};

/* The part that each loop plays. Operand 0 is the image under the window, and operand 1 the other.
 */
typedef struct GradientRoles {
    const Symbol *column; /* the channels of operand 1; in a depthwise convolution, of both */
    Loops rows;           /* at most one loop: the channels of operand 0 */
    Loops taps, batch;
    Size inside;         /* where operand 0 is not padding */
    const Term *element; /* operand 0 there */
} GradientRoles;

typedef struct WeightGradient {
    Kernel *k;
    const Stage *stage;
    GradientRoles roles;
    TileShape tile;
    int64_t block_tiles;
    /* A line is a run of the innermost summed loop, or one of the pieces that a long one has. */
    const Symbol *across;
    Loops lines;
    Size piece, line_length, block_lines;
    Substitution point; /* the batch */
    Size first_row, first_column;
    Buffer *sums; /* [row][tap][column] */
    Buffer
        *panel; /* [line][pixel][column]: operand 1 for a block of lines, or NULL if not copied */
} WeightGradient;

/* Whether each part of the condition is an upper or a lower bound on the variable, or ignores it.
 */
static bool bounds_variable(Size condition, const Symbol *variable) {
    const Product *parts = condition_parts(condition);
    for (int i = 0; parts && i < parts->count; i++) {
        Size stride;
        if (!size_stride(parts->atoms[i]->a, variable, &stride) || !size_is_constant(stride) ||
            (stride.constant && parts->atoms[i]->kind != ATOM_NEGATIVE)) {
            return false;
        }
    }
    return parts || size_is(condition, 1);
}

static bool find_roles(const Stage *stage, GradientRoles *roles) {
    if (stage->kind != STAGE_CONTRACT || !stage->sums_over_images || !stage->inner.count) {
        return false;
    }
    const Term *window = stage->operands[0], *other = stage->operands[1];
    const bool is_padded = window->kind == TERM_GUARD && window->b == term_like(window, 0);
    *roles = (GradientRoles){.inside = is_padded ? window->size : size_of(1),
                             .element = is_padded ? window->a : window};
    if (other->kind != TERM_LOAD || roles->element->kind != TERM_LOAD) {
        return false;
    }
    EACH(loop, stage->loops) {
        const bool is_channel = !size_uses(roles->inside, *loop);
        if (!size_is_constant((*loop)->limit)) {
            return false;
        }
        if (!roles->column && is_channel && has_unit_stride(other->size, *loop)) {
            roles->column = *loop;
        } else if (term_uses(other, *loop)) {
            loops_push(&roles->batch, *loop);
        } else {
            const bool is_row = is_channel && !roles->rows.count && !roles->taps.count;
            loops_push(is_row ? &roles->rows : &roles->taps, *loop);
        }
    }
    return roles->column && loops_total(&roles->taps).constant <= MOST_TAPS &&
           bounds_variable(roles->inside, stage->inner.items[stage->inner.count - 1]);
}

bool cpu_sums_over_images(const Stage *stage) {
    return find_roles(stage, &(GradientRoles){0});
}

static int64_t row_count(const WeightGradient *w) {
    return loops_total(&w->roles.rows).constant;
}

static int64_t tap_count(const WeightGradient *w) {
    return loops_total(&w->roles.taps).constant;
}

static int64_t panel_width(const WeightGradient *w) {
    return (int64_t)w->tile.vectors * w->tile.lanes;
}

static int64_t block_rows(const WeightGradient *w) {
    return w->block_tiles * w->tile.rows;
}

static TileShape choose_tile(Codegen *g, const WeightGradient *w) {
    const int64_t rows = row_count(w), columns = w->roles.column->limit.constant;
    int lanes = cpu_lanes(g, stage_result_dtype(w->stage));
    while (lanes > columns) {
        lanes /= 2;
    }
    Knob knob = knob_new(g, "tile");
    for (TileShape tile = {1, 1, lanes}; tile.vectors <= MAX_TILE_VECTORS; tile.vectors++) {
        const int64_t width = (int64_t)tile.vectors * lanes;
        for (tile.rows = 1; tile.rows <= tile_most_rows(g, tile.vectors); tile.rows++) {
            const TileShape rest = {(int)(rows % tile.rows), tile.vectors, lanes};
            const int64_t whole = rows / tile.rows;
            const double cycles =
                tile_cycles(tile) * (double)whole + (rest.rows ? tile_cycles(rest) : 0);
            const bool fits = tile.rows == 1 || tile.rows * tap_count(w) * width * 4 <= SUM_BYTES;
            knob_offer(&knob, fits && whole ? cycles * (double)ceil_div(columns, width) : INFINITY,
                       (Option){{tile.rows, tile.vectors}});
        }
    }
    const Option picked = knob_choose(&knob);
    return (TileShape){picked.n[0], picked.n[1], lanes};
}

static void choose_lines(Codegen *g, WeightGradient *w) {
    w->lines = w->stage->inner;
    w->across = w->lines.items[--w->lines.count];
    const Size most = size_of(BLOCK_PIXELS);
    w->piece = loops_add(g, &w->lines, size_ceil_div(w->across->limit, most));
    w->line_length = size_max(size_min(w->across->limit, most), size_of(1));
    w->block_lines = size_div(most, w->line_length);
}

/* Sizes the blocks of rows, and returns into how many parts the sum is split to keep all cores
 * busy. */
static int64_t choose_blocks(const Codegen *g, WeightGradient *w) {
    const int64_t tiles = ceil_div(row_count(w), w->tile.rows);
    const int64_t room = SUM_BYTES / (tap_count(w) * panel_width(w) * 4);
    const int64_t most_tiles = (room < MOST_BLOCK_ROWS ? room : MOST_BLOCK_ROWS) / w->tile.rows;
    const int64_t others = loops_total(&w->roles.batch).constant *
                           ceil_div(w->roles.column->limit.constant, panel_width(w));
    const int64_t cores = g->device->compute_units, wanted = cores > 1 ? ITEMS_A_CORE * cores : 1;
    const int64_t most_parts = size_guess(loops_total(&w->stage->inner)) / LEAST_PART_PIXELS;
    int64_t blocks = ceil_div(tiles, most_tiles ? most_tiles : 1), parts = 1;
    while (others * blocks * parts < wanted && 2 * parts <= most_parts) {
        parts *= 2;
    }
    while (others * blocks * parts < wanted && 2 * blocks <= tiles) {
        blocks *= 2;
    }
    w->block_tiles = ceil_div(tiles, blocks);
    return parts;
}

/* Opens loops over the pixels of a block of lines for which `inside` holds at the tap in `at`, and
 * returns each one's place in the block. */
static Size loop_over_pixels(const WeightGradient *w, Size block, Size inside, Substitution *at) {
    Kernel *k = w->k;
    const Symbol *across = w->across;
    const Size lines = loops_total(&w->lines), first = size_mul(block, w->block_lines);
    const Size line = k_loop_between(k, first, size_min(size_add(first, w->block_lines), lines),
                                     size_of(1), lines);
    loops_unflatten(&w->lines, line, at);
    const Size origin = size_times(substitute_size(w->piece, at), BLOCK_PIXELS);
    Size start = origin, end = size_min(size_plus(start, BLOCK_PIXELS), across->limit);
    Size line_is_inside = size_of(1);
    const Product *parts = condition_parts(inside);
    for (int i = 0; parts && i < parts->count; i++) {
        const Atom *part = parts->atoms[i]; /* stride * across + rest < 0 */
        const int64_t stride = constant_stride(part->a, across);
        const Size rest = substitute_size(size_replace(part->a, across, size_of(0)), at);
        if (stride > 0) {
            end = size_min(end, size_ceil_div(size_times(rest, -1), size_of(stride)));
        } else if (stride < 0) {
            start = size_max(start, size_plus(size_div(rest, size_of(-stride)), 1));
        } else {
            line_is_inside = size_and(line_is_inside, substitute_size(size_of_atom(part), at));
        }
    }
    k_if(k, line_is_inside);
    const Size pixel = k_loop_between(k, start, end, size_of(1), across->limit);
    substitution_add(at, across, pixel);
    return size_add(size_mul(size_sub(line, first), w->line_length), size_sub(pixel, origin));
}

/* A vector that would pass the last column moves back to end there. */
static Size column_of(const WeightGradient *w, int vector, Lanes lanes) {
    const Size first = size_min(size_plus(w->first_column, (int64_t)vector * lanes.count),
                                size_plus(w->roles.column->limit, -lanes.count));
    return size_add(first, lane_index(lanes));
}

static const Term *in_panel(const WeightGradient *w, Size place, int vector, Lanes lanes) {
    const Size first = size_plus(size_times(place, panel_width(w)), (int64_t)vector * lanes.count);
    return term_load(w->k->g->terms, w->panel, size_add(first, lane_index(lanes)));
}

static const Term *at_column(const WeightGradient *w, const Term *term, Substitution at, int vector,
                             Lanes lanes) {
    substitution_add(&at, w->roles.column, column_of(w, vector, lanes));
    return substitute(term, &at);
}

/* Pixels of many channels lie so far apart that they would share a few sets of the cache. */
static bool should_copy_panel(const WeightGradient *w) {
    enum { LEAST_READS = 4 };
    return w->block_tiles * tap_count(w) >= LEAST_READS &&
           w->roles.column->limit.constant > panel_width(w);
}

static void copy_panel(const WeightGradient *w, Size block) {
    Kernel *k = w->k;
    const int depth = k_depth(k);
    const Lanes lanes = k_new_lanes(k, w->tile.lanes);
    Substitution at = w->point;
    const Size place = loop_over_pixels(w, block, size_of(1), &at);
    for (int v = 0; v < w->tile.vectors; v++) {
        emit_store(k, in_panel(w, place, v, lanes),
                   emit(k, at_column(w, w->stage->operands[1], at, v, lanes), lanes), lanes);
    }
    k_end_until(k, depth);
}

static void add_products(const WeightGradient *w, const Tile *tile, Size row, Size place,
                         const Substitution *at) {
    Kernel *k = w->k;
    Emission *emission = emission_new(k, tile->lanes);
    for (int r = 0; r < tile->shape.rows; r++) {
        Substitution point = *at;
        loops_unflatten(&w->roles.rows, size_plus(row, r), &point);
        for (int v = 0; v < w->tile.vectors; v++) {
            const Ref other = emit_term(
                emission, w->panel ? in_panel(w, place, v, tile->lanes)
                                   : at_column(w, w->stage->operands[1], point, v, tile->lanes));
            const Ref element =
                emit_term(emission, at_column(w, w->roles.element, point, v, tile->lanes));
            k_set(k, tile->sums[r][v], k_fma(k, element, other, k_get(k, tile->sums[r][v])));
        }
    }
}

static Size rows_in_block(const WeightGradient *w) {
    return size_min(size_of(block_rows(w)), size_sub(size_of(row_count(w)), w->first_row));
}

/* Adds a block of lines to the sums of `rows` rows from `row`, which counts within the item. */
static void add_tile(const WeightGradient *w, Size block, Size row, int rows) {
    Kernel *k = w->k;
    const Size tap = k_loop(k, size_of(tap_count(w)), PF_UNROLL_NEVER);
    Substitution at = w->point;
    loops_unflatten(&w->roles.taps, tap, &at);
    const Tile tile =
        tile_begin(k, (TileShape){rows, w->tile.vectors, w->tile.lanes}, w->sums->plan.dtype);
    const Size first = k_narrow(k, size_add(w->first_row, row), size_of(row_count(w) - rows + 1));
    const int depth = k_depth(k);
    add_products(w, &tile, first, loop_over_pixels(w, block, w->roles.inside, &at), &at);
    k_end_until(k, depth);
    for (int r = 0; r < rows; r++) {
        const Size weight = size_add(size_times(size_plus(row, r), tap_count(w)), tap);
        for (int v = 0; v < w->tile.vectors; v++) {
            const Size place =
                size_plus(size_times(weight, panel_width(w)), (int64_t)v * w->tile.lanes);
            k_store(k, w->sums, place,
                    k_binary(k, PF_OP_ADD, k_get(k, tile.sums[r][v]),
                             k_load(k, w->sums, place, w->tile.lanes)));
        }
    }
    k_end(k);
}

static void add_block(const WeightGradient *w, Size block) {
    Kernel *k = w->k;
    if (w->panel) {
        copy_panel(w, block);
    }
    const Size tiles = size_div(rows_in_block(w), size_of(w->tile.rows));
    const Size number = k_narrow(k, k_loop(k, tiles, PF_UNROLL_NEVER), size_of(w->block_tiles));
    add_tile(w, block, size_times(number, w->tile.rows), w->tile.rows);
    k_end(k);
    const int rest = (int)(row_count(w) % w->tile.rows);
    if (rest) {
        k_if(k, size_lt(tiles, size_ceil_div(rows_in_block(w), size_of(w->tile.rows))));
        add_tile(w, block, size_times(tiles, w->tile.rows), rest);
        k_end(k);
    }
}

/* Turns one vector of columns of the sums into [column][row][tap], the order of the weights. */
static Buffer *transposed_sums(const WeightGradient *w, Size vector, int64_t length) {
    Kernel *k = w->k;
    const Size lanes = size_of(w->tile.lanes);
    Buffer *turned = k_array(k, PF_SPACE_PRIVATE, w->sums->plan.dtype, length * lanes.constant);
    const Symbol *offset = symbol_below(k->g->sizes, "offset", lanes);
    const Symbol *column = symbol_below(k->g->sizes, "column", lanes);
    const Size square = k_loop(k, size_of(length / lanes.constant), PF_UNROLL_NEVER);
    const Size weight = size_add(size_mul(square, lanes), size_of_atom(offset));
    const Size from = size_add(size_times(weight, panel_width(w)), size_mul(vector, lanes));
    cpu_transpose_square(
        k, term_load(k->g->terms, w->sums, size_add(from, size_of_atom(column))),
        term_load(k->g->terms, turned, size_add(size_times(size_of_atom(column), length), weight)),
        offset, column);
    k_end(k);
    return turned;
}

static void store_sums(const WeightGradient *w, Stage output) {
    Kernel *k = w->k;
    Loops weights = w->roles.rows;
    EACH(tap, w->roles.taps) {
        loops_push(&weights, *tap);
    }
    const Symbol *weight = symbol_below(k->g->sizes, "weight", loops_total(&weights));
    Substitution joined = {0};
    loops_unflatten(&weights, size_of_atom(weight), &joined);
    stage_substitute(&output, &joined);

    const Size lanes = size_of(w->tile.lanes), columns = w->roles.column->limit;
    const int64_t length = w->sums->plan.count.constant / panel_width(w);
    const Size left = size_ceil_div(size_sub(columns, w->first_column), lanes);
    const Size vector = k_loop(k, size_min(size_of(w->tile.vectors), left), PF_UNROLL_NEVER);
    Buffer *turned = transposed_sums(w, vector, length);
    const Size own = size_add(w->first_column, size_mul(vector, lanes));
    const Size column =
        k_loop_between(k, own, size_min(size_add(own, lanes), columns), size_of(1), columns);
    const Size lane = size_sub(column, size_min(own, size_sub(columns, lanes)));
    const Size first = size_times(w->first_row, tap_count(w));
    const Size place = size_add(size_times(lane, length), size_sub(size_of_atom(weight), first));
    Substitution at = w->point;
    substitution_add(&at, w->roles.column, column);
    cpu_store_run(k, &output, &at, term_load(k->g->terms, turned, place), weight, first,
                  size_times(rows_in_block(w), tap_count(w)), w->tile.lanes);
}

static Buffer *cleared_sums(const WeightGradient *w) {
    Kernel *k = w->k;
    const DType dtype = stage_result_dtype(w->stage);
    const int lanes = w->tile.lanes;
    const int64_t vectors = ceil_div(block_rows(w) * tap_count(w), lanes) * panel_width(w);
    Buffer *sums = k_array(k, PF_SPACE_PRIVATE, dtype, vectors * lanes);
    k_store(k, sums, size_times(k_loop(k, size_of(vectors), PF_UNROLL_NEVER), lanes),
            k_splat(k, k_real(k, dtype, 0), lanes));
    k_end(k);
    return sums;
}

void cpu_schedule_weight_gradient(Codegen *g, Stage *stage) {
    WeightGradient w = {.stage = stage};
    ENSURE(find_roles(stage, &w.roles));
    w.tile = choose_tile(g, &w);
    choose_lines(g, &w);
    Loops parts = {0};
    const Size part = loops_add(g, &parts, size_of(choose_blocks(g, &w)));
    Loops items = parts, partial_loops = parts;
    EACH(loop, w.roles.batch) {
        loops_push(&items, *loop);
    }
    EACH(loop, stage->loops) {
        loops_push(&partial_loops, *loop);
    }
    const DType dtype = stage_result_dtype(stage);
    const Stage *output =
        parts.count ? stage_filling(g, dtype, &partial_loops, term_result(g->terms, dtype)) : stage;
    const Size panel =
        loops_add(g, &items, size_ceil_div(w.roles.column->limit, size_of(panel_width(&w))));
    const Size row_block = loops_add(g, &items, size_of(ceil_div(row_count(&w), block_rows(&w))));

    Kernel *k = w.k = kernel_new(g, 1, true);
    const int64_t cost =
        size_guess(size_mul(loops_total(&stage->loops), loops_total(&stage->inner))) /
        loops_total(&items).constant / w.tile.lanes;
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &w.point);
    w.first_column = size_times(substitute_size(panel, &w.point), panel_width(&w));
    w.first_row = size_times(substitute_size(row_block, &w.point), block_rows(&w));
    w.sums = cleared_sums(&w);
    if (should_copy_panel(&w)) {
        w.panel = k_array(k, PF_SPACE_PRIVATE, dtype, BLOCK_PIXELS * panel_width(&w));
    }
    const Size blocks = size_ceil_div(loops_total(&w.lines), w.block_lines);
    const Size share = size_ceil_div(blocks, loops_total(&parts));
    const Size first = size_mul(substitute_size(part, &w.point), share);
    add_block(
        &w, k_loop_between(k, first, size_min(size_add(first, share), blocks), size_of(1), blocks));
    k_end(k);
    store_sums(&w, *output);
    kernel_launch(k, "weight_gradient", &stage, 1);
    if (parts.count) {
        cpu_add_up_parts(g, stage, &parts, stage_load(g, output));
    }
}
