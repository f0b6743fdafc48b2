/* Contractions on a CPU. Convolutions are the same code, with more loops.
 *
 * One operand is packed into panels a few vectors wide, and the other is read where it lies, a
 * scalar for each row of a register tile. A block of rows stays in the second-level cache while the
 * panels stream past it, each prefetched while the one before is in use. Or, where rows are many
 * and deep, a panel stays and the tiles stream. */
#include "codegen/cpu/blocking.h"

enum { MOST_UNROLLING = 4 };

/* The state while a contraction's kernel is built. */
typedef struct CpuMatmul {
    Kernel *k;
    Stage *stage; /* its vector operand is packed, and a term of `panel` and `within` */
    Roles roles;
    Blocking blocking;
    const Symbol *panel, *within;
    Substitution point; /* the batch and the panel */
    Size depth_block, panel_in_block;
} CpuMatmul;

/* A convolution's weights come with their taps innermost, and are packed with their channels
 * innermost. Joining the two loops in the source's order makes that a transposition. Returns
 * whether the transposing schedule takes it. */
static bool join_as_read(Codegen *g, Stage *packing, Loops depth, const Term *source) {
    if (source->kind != TERM_LOAD || depth.count < 2 || !size_is_constant(loops_total(&depth))) {
        return false;
    }
    loops_sort(&depth, &source->size, 1);
    Stage joined = *packing;
    joined.loops.count -= depth.count + 1;
    Substitution parts = {0};
    loops_unflatten(&depth, loops_add(g, &joined.loops, loops_total(&depth)), &parts);
    loops_push(&joined.loops, packing->loops.items[packing->loops.count - 1]);
    stage_substitute(&joined, &parts);
    *packing = joined;
    return cpu_transposes(g, packing);
}

void cpu_pack_operand(Codegen *g, Stage *stage, int position, const Panels *panels) {
    const Term **operand = &stage->operands[position];
    if (can_pack(stage, *operand) && term_uses(*operand, panels->cut)) {
        *operand = pack_weights(g, *operand, panels);
        return;
    }
    const Term *source = *operand;
    Stage *packing = packing_stage(g, source, panels, operand);
    stage_add_origins(g, packing, stage->origins);
    Stage joined = *packing;
    const bool joins = join_as_read(g, &joined, loops_used_by(&panels->inner, source), source);
    stage_tidy_loops(g, packing);
    if (joins && !cpu_transposes(g, packing)) {
        *packing = joined;
    }
    cpu_schedule_alone(g, packing);
}

static void pack_vector_operand(Codegen *g, CpuMatmul *m) {
    Stage *stage = m->stage;
    int64_t width = (int64_t)m->blocking.tile.vectors * m->blocking.tile.lanes;
    m->panel = symbol_below(g->sizes, "panel", m->blocking.panels);
    m->within = symbol_below(g->sizes, "column", size_of(width));
    Panels panels = {m->roles.batch, stage->inner,           m->roles.column,
                     width,          size_of_atom(m->panel), size_of_atom(m->within)};
    cpu_pack_operand(g, stage, !m->roles.scalar, &panels);
    /* The outermost stays apart if it is blocked. */
    Loops joinable = stage->inner;
    bool blocked = !size_is(m->blocking.depth_blocks, 1);
    if (blocked) {
        loops_remove(&joinable, 0);
    }
    join_loops(g, stage, &joinable);
    stage->inner.count = blocked;
    EACH(loop, joinable) {
        loops_push(&stage->inner, *loop);
    }
    m->blocking.depth_step = blocked ? m->blocking.depth_step : stage->inner.items[0]->limit;
}

/* The tile's first row. With regular rows, the last tile moves back to overlap the one before.
 * Otherwise it runs past the end, or repeats the last row. */
static Size first_row(CpuMatmul *m, Size tile) {
    Size rows = loops_total(&m->roles.rows);
    int count = m->blocking.tile.rows;
    Size first = size_times(tile, count);
    if (m->roles.rows.count > 1 || !rows_are_regular(&m->roles.rows, count)) {
        return first;
    }
    return k_narrow(m->k, size_min(first, size_plus(rows, -count)), size_plus(rows, 1 - count));
}

/* How far to prefetch. A block's last panel is followed by the next part of the depth in its first
 * panel, or after the last part by the start of the next block. */
static Size distance_to_next_panel(const CpuMatmul *m, Size panel_size, Size part_size) {
    const Blocking *b = &m->blocking;
    if (size_is(b->depth_blocks, 1) || !size_is_constant(b->depth_blocks)) {
        return panel_size;
    }
    Size deeper = size_sub(part_size, size_times(panel_size, b->block_panels - 1));
    Size anew = size_sub(panel_size, size_times(part_size, b->depth_blocks.constant - 1));
    return size_select(
        size_lt(m->panel_in_block, size_of(b->block_panels - 1)), panel_size,
        size_select(size_lt(m->depth_block, size_plus(b->depth_blocks, -1)), deeper, anew));
}

/* How far a tile's loops have come. */
typedef struct TileProgress {
    Size step, steps;
    int unrolling;
} TileProgress;

/* Each tile of a block fetches its share of the next panel. */
static void prefetch_next_panel(CpuMatmul *m, const Term *vector, Size tile_in_block,
                                TileProgress p) {
    const Term *packed = m->stage->operands[!m->roles.scalar];
    Size panel_size;
    if (packed->kind != TERM_LOAD || size_is(m->blocking.panels, 1) ||
        !size_stride(packed->size, m->panel, &panel_size) || m->blocking.block_tiles < 2) {
        return;
    }
    int64_t width = m->within->limit.constant;
    int64_t share = ceil_div(width, m->blocking.block_tiles);
    Size start =
        size_sub(size_replace(vector->size, m->within, size_of(0)), size_times(p.step, width));
    Size ahead =
        size_add(size_add(start, distance_to_next_panel(m, panel_size, size_times(p.steps, width))),
                 size_times(size_add(size_mul(tile_in_block, p.steps), p.step), share));
    k_prefetch(m->k, packed->buffer, ahead, share * p.unrolling, false);
}

/* For dense rows, where the next tile is one stretch of memory. `scalar` reads this tile's first
 * row. */
static void prefetch_next_tile(CpuMatmul *m, const Term *scalar, TileProgress p) {
    int rows = m->blocking.tile.rows;
    Size start = size_sub(scalar->size, p.step);
    k_prefetch(m->k, scalar->buffer, size_add(start, size_times(size_add(p.steps, p.step), rows)),
               (int64_t)rows * p.unrolling, false);
}

/* A small tile would wait for its own multiply-adds, so several copies take turns at the steps. */
static int tile_copies(TileShape shape) {
    const int sums = shape.rows * shape.vectors;
    return sums <= 2 ? MOST_UNROLLING : sums <= 4 ? 2 : 1;
}

/* How many steps to unroll in the innermost loop, which covers `limit` in parts of `length`. Fewer
 * loop instructions help a core that runs two threads, but a longer body compiles more slowly. */
static int choose_unrolling(const CpuMatmul *m, Size limit, Size length) {
    enum { LEAST_STEPS = 32, LEAST_PRODUCTS = 1 << 27 };
    int most = MOST_UNROLLING;
    while (most > 1 && !(size_is(size_mod(limit, size_of(most)), 0) &&
                         size_is(size_mod(length, size_of(most)), 0))) {
        most /= 2;
    }
    double products = (double)size_guess(loops_total(&m->stage->loops)) *
                      (double)size_guess(loops_total(&m->stage->inner));
    int wanted = tile_copies(m->blocking.tile);
    if (size_guess(length) < LEAST_STEPS) {
        wanted = 1;
    } else if (wanted == 1 && products >= LEAST_PRODUCTS) {
        wanted = 2;
    }
    return knob_number(m->k->g, "unroll", wanted < most ? wanted : most, 1, most);
}

/* Opens a level that runs only if some row of the tile is not padding, and drops their guards. */
static void skip_padding(CpuMatmul *m, const Substitution *at, const Term **scalars) {
    const Term *operand = m->stage->operands[m->roles.scalar];
    const Loops *inner = &m->stage->inner;
    if (operand->kind != TERM_GUARD || operand->a->kind != TERM_LOAD ||
        !operand->a->buffer->zero_padded) {
        return;
    }
    const bool can_skip = !size_uses(operand->size, inner->items[inner->count - 1]);
    Ref any = NO_REF;
    for (const Term **scalar = scalars; scalar < scalars + m->blocking.tile.rows; scalar++) {
        const bool guarded = (*scalar)->kind == TERM_GUARD;
        const Size inside = guarded ? (*scalar)->size : size_of(1);
        *scalar = guarded ? (*scalar)->a : *scalar;
        if (can_skip) {
            const Ref holds = k_condition(m->k, substitute_size(inside, at));
            any = any == NO_REF ? holds : k_binary(m->k, PF_OP_OR, any, holds);
        }
    }
    if (can_skip) {
        k_if_true(m->k, any);
    }
}

/* Opens the loops over this block of the depth, and adds their positions to `at`. */
static TileProgress loop_over_depth(CpuMatmul *m, Substitution *at, const Term **scalars) {
    const Loops *inner = &m->stage->inner;
    TileProgress p = {size_of(0), size_of(1), 1};
    for (int i = 0; i < inner->count; i++) {
        Size limit = inner->items[i]->limit;
        Size start = i ? size_of(0) : size_mul(m->depth_block, m->blocking.depth_step);
        Size length = i ? limit : m->blocking.depth_step;
        Size count = size_min(length, size_sub(limit, start));
        bool is_last = i == inner->count - 1;
        if (is_last) {
            skip_padding(m, at, scalars);
        }
        p.unrolling = is_last ? choose_unrolling(m, limit, length) : 1;
        Size position = size_times(k_loop(m->k, size_div(count, size_of(p.unrolling)),
                                          is_last ? PF_UNROLL_HOT : PF_UNROLL_NEVER),
                                   p.unrolling);
        substitution_add(at, inner->items[i], size_add(start, position));
        p.steps = size_mul(p.steps, length);
        p.step = size_add(size_mul(p.step, length), position);
    }
    return p;
}

static const Term *scalar_of_row(const CpuMatmul *m, Size position) {
    const Size last_row = size_plus(loops_total(&m->roles.rows), -1);
    Substitution row = m->point;
    loops_unflatten(&m->roles.rows, m->roles.overruns ? position : size_min(position, last_row),
                    &row);
    return substitute(m->stage->operands[m->roles.scalar], &row);
}

/* Rows at irregular distances get their addresses from a loop, through a table with gaps. Else LLVM
 * works them out in a vector, inside the hot loop, and spills the sums to make room. */
static bool tabulate_rows(CpuMatmul *m, Size first, const Term **scalars) {
    enum { SPACING = 2 };
    Kernel *k = m->k;
    const int rows = m->blocking.tile.rows;
    const Term *load = m->stage->operands[m->roles.scalar];
    if (load->kind != TERM_LOAD || m->roles.rows.count < 2 ||
        rows_are_regular(&m->roles.rows, rows)) {
        return false;
    }
    Substitution origin = {0};
    EACH(loop, m->stage->inner) {
        substitution_add(&origin, *loop, size_of(0));
    }
    const Size depth = size_sub(load->size, substitute_size(load->size, &origin));
    EACH(loop, m->stage->loops) {
        if (size_uses(depth, *loop)) {
            return false;
        }
    }
    const Buffer *table = k_array(k, PF_SPACE_PRIVATE, PF_INT64, (int64_t)SPACING * rows);
    const Size row = k_loop(k, size_of(rows), PF_UNROLL_NEVER);
    const Size start = substitute_size(scalar_of_row(m, size_add(first, row))->size, &origin);
    k_store(k, table, size_times(row, SPACING), k_index(k, start));
    k_end(k);
    for (int r = 0; r < rows; r++) {
        const Ref entry = k_load(k, table, size_of((int64_t)SPACING * r), 1);
        scalars[r] = term_load(k->g->terms, load->buffer,
                               size_add(k_name(k, entry, load->buffer->plan.count), depth));
    }
    return true;
}

static Tile multiply_tile(CpuMatmul *m, Size first, Size tile_in_block) {
    Kernel *k = m->k;
    const Stage *stage = m->stage;
    const Term *scalars[MAX_TILE_ROWS];
    if (!tabulate_rows(m, first, scalars)) {
        for (int r = 0; r < m->blocking.tile.rows; r++) {
            scalars[r] = scalar_of_row(m, size_plus(first, r));
        }
    }
    const int copies = tile_copies(m->blocking.tile);
    Tile tiles[MOST_UNROLLING];
    for (int i = 0; i < copies; i++) {
        tiles[i] = tile_begin(k, m->blocking.tile, stage_result_dtype(stage));
        tiles[i].in_pairs = stage->in_pairs;
    }
    int depth = k_depth(k);
    Substitution at = m->point;
    TileProgress progress = loop_over_depth(m, &at, scalars);
    for (int repeat = 0; repeat < progress.unrolling; repeat++) {
        const Term *now[MAX_TILE_ROWS];
        for (int r = 0; r < m->blocking.tile.rows; r++) {
            now[r] = substitute(scalars[r], &at);
        }
        const Term *vector = substitute(stage->operands[!m->roles.scalar], &at);
        tile_step(k, &tiles[repeat % copies], now, vector, m->within);
        if (!repeat && m->blocking.rows_stream) {
            prefetch_next_tile(m, now[0], progress);
        } else if (!repeat) {
            prefetch_next_panel(m, vector, tile_in_block, progress);
        }
        Size *innermost = &at.to[at.count - 1];
        *innermost = size_plus(*innermost, 1);
    }
    k_end_until(k, depth);
    for (int i = 1; i < copies && i < progress.unrolling; i++) {
        tile_add(k, &tiles[0], &tiles[i]);
    }
    return tiles[0];
}

/* Adds what the earlier blocks of the depth gave to this one's sums, and keeps the total. */
static void add_earlier_sums(CpuMatmul *m, const Buffer *sums, const Buffer *kept, Size slot) {
    Kernel *k = m->k;
    int depth = k_depth(k);
    int lanes = m->blocking.tile.lanes;
    Size count = sums->plan.count;
    Size element = size_times(k_loop(k, size_div(count, size_of(lanes)), PF_UNROLL_NEVER), lanes);
    Size place = size_add(size_mul(slot, count), element);
    k_if(k, size_lt(size_of(0), m->depth_block));
    Ref fresh = k_load(k, sums, element, lanes);
    k_store(k, sums, element, k_binary(k, PF_OP_ADD, fresh, k_load(k, kept, place, lanes)));
    k_end(k);
    k_store(k, kept, place, k_load(k, sums, element, lanes));
    k_end_until(k, depth);
}

/* Moves the tile to an array, and opens a level that runs once its sums are complete. */
static Buffer *sums_in_array(CpuMatmul *m, const Tile *tile, Size tile_in_block) {
    Kernel *k = m->k;
    const Blocking *b = &m->blocking;
    const int64_t count = b->tile.rows * m->within->limit.constant;
    Buffer *sums = k_array(k, PF_SPACE_PRIVATE, stage_result_dtype(m->stage), count);
    tile_store(k, tile, sums, size_of(0));
    if (!size_is(b->depth_blocks, 1)) {
        Buffer *kept = k_array(k, PF_SPACE_PRIVATE, sums->plan.dtype,
                               b->block_tiles * b->block_panels * count);
        add_earlier_sums(m, sums, kept,
                         size_add(size_times(m->panel_in_block, b->block_tiles), tile_in_block));
        k_if(k, size_eq(size_plus(m->depth_block, 1), b->depth_blocks));
    }
    return sums;
}

/* Stores `count` columns from `start` in vectors, the last of which may overlap the one before. */
static void store_in_pieces(CpuMatmul *m, Substitution at, const Term *sums, Size start, Size count,
                            int lanes) {
    Kernel *k = m->k;
    const Lanes vector = k_new_lanes(k, lanes);
    const Size first = size_add(start, cpu_loop_over_pieces(k, count, lanes));
    substitution_add(&at, m->roles.column, size_add(first, lane_index(vector)));
    emit_stage_store(k, m->stage, &at, substitute(sums, &at), vector);
    k_end(k);
}

static void finish_tile(CpuMatmul *m, Size tile, Size first, Size panel, Buffer *sums) {
    Kernel *k = m->k;
    int depth = k_depth(k);
    Size rows = loops_total(&m->roles.rows);
    Size width = m->within->limit;
    Size own = size_times(tile, m->blocking.tile.rows);
    Size count = size_min(size_of(m->blocking.tile.rows), size_sub(rows, own));
    Size row = k_narrow(k, size_add(own, k_loop(k, count, PF_UNROLL_NEVER)), rows);
    Substitution at = m->point;
    loops_unflatten(&m->roles.rows, row, &at);
    Size start = size_mul(panel, width);
    Size place = size_add(size_mul(size_sub(row, first), width),
                          size_sub(size_of_atom(m->roles.column), start));
    Size columns = m->roles.column->limit;
    const Term *result = term_load(k->g->terms, sums, place);
    const int lanes = m->blocking.tile.lanes;
    const Size valid = size_min(width, size_sub(columns, start));
    const Size last_panel = size_plus(m->blocking.panels, -1);
    const Size in_last = size_sub(columns, size_mul(last_panel, width));
    if (size_is(size_mod(columns, size_of(lanes)), 0)) {
        const Size vectors = size_min(size_of(m->blocking.tile.vectors),
                                      size_div(size_sub(columns, start), size_of(lanes)));
        cpu_store_run(k, m->stage, &at, result, m->roles.column, start, size_times(vectors, lanes),
                      lanes);
    } else if (!size_is_constant(columns)) {
        cpu_store_run(k, m->stage, &at, result, m->roles.column, start, valid, lanes);
    } else if (in_last.constant >= lanes) {
        store_in_pieces(m, at, result, start, valid, lanes);
    } else {
        if (!size_is(last_panel, 0)) {
            k_if_true(k, k_condition(k, size_lt(panel, last_panel)));
            store_in_pieces(m, at, result, start, width, lanes);
            k_else(k);
        }
        store_in_pieces(m, at, result, start, in_last,
                        1 << (31 - __builtin_clz((unsigned)in_last.constant)));
    }
    k_end_until(k, depth);
}

/* After a short sum, a loop over the results would be much of the time. But each copy of the
 * epilogue must be compiled. */
static bool finishes_in_registers(const CpuMatmul *m) {
    enum { MOST_DEPTH = 128, MOST_OPERATIONS = 8 };
    const Stage *stage = m->stage;
    const Size rows = loops_total(&m->roles.rows), columns = m->roles.column->limit;
    const Terms parts = term_parts(stage->value);
    bool is_plain = true;
    EACH(part, parts) {
        const Term *term = *part;
        is_plain &= term->kind == TERM_CONSTANT || term->kind == TERM_RESULT ||
                    (term->kind == TERM_OP && !term_is_function(term)) ||
                    (term->kind == TERM_LOAD && term->buffer->plan.dtype == PF_FLOAT32 &&
                     has_unit_stride(term->size, m->roles.column));
    }
    return is_plain && term_count(stage->value, TERM_OP) <= MOST_OPERATIONS &&
           size_range(loops_total(&stage->inner)).max <= MOST_DEPTH &&
           size_is(m->blocking.depth_blocks, 1) && size_is_constant(rows) &&
           size_is(size_mod(columns, size_of(m->blocking.tile.lanes)), 0) &&
           stage->target->plan.dtype == PF_FLOAT32 &&
           has_unit_stride(stage->address, m->roles.column) && !cpu_works_in_place(m->k->g, stage);
}

/* A last tile that has moved back leaves the rows that it shares to the tile before. */
static void finish_in_registers(CpuMatmul *m, const Tile *sums, Size tile, Size first, Size panel) {
    Kernel *k = m->k;
    const TileShape shape = sums->shape;
    const int depth = k_depth(k);
    const int64_t rows = loops_total(&m->roles.rows).constant;
    const int64_t spare = m->blocking.tiles.constant * shape.rows - rows;
    for (int r = shape.rows - 1; r >= 0; r--) {
        const Size row = size_min(size_plus(first, r), size_of(rows - 1));
        if (r == spare - 1) {
            k_if(k, size_eq(first, size_times(tile, shape.rows)));
        }
        const int row_depth = k_depth(k);
        for (int v = 0; v < shape.vectors; v++) {
            const Size start =
                size_plus(size_mul(panel, m->within->limit), (int64_t)v * shape.lanes);
            k_if(k, size_lt(start, m->roles.column->limit));
            Substitution at = m->point;
            loops_unflatten(&m->roles.rows, row, &at);
            substitution_add(&at, m->roles.column, size_add(start, lane_index(sums->lanes)));
            emit_stage_store(k, m->stage, &at, as_term(k, k_get(k, sums->sums[r][v]), sums->lanes),
                             sums->lanes);
        }
        k_end_until(k, row_depth);
    }
    k_end_until(k, depth);
}

/* Opens a loop over block number `block` of a range, and returns the position in the range. */
static Size loop_over_block(Kernel *k, Size block, int64_t length, Size total, Size *within) {
    Size first = size_times(block, length);
    *within = k_loop(k, size_min(size_of(length), size_sub(total, first)), PF_UNROLL_NEVER);
    return k_narrow(k, size_add(first, *within), total);
}

void cpu_schedule_contraction(Codegen *g, Stage *stage) {
    CpuMatmul m = {.stage = stage_copy(g, stage), .roles = assign_roles(stage)};
    m.blocking = choose_blocking(g, stage, &m.roles);
    if (m.roles.overruns) {
        tile_allow_overrun(g, stage->operands[m.roles.scalar], m.roles.rows.items[0],
                           m.blocking.tile.rows);
    }
    pack_vector_operand(g, &m);
    const Blocking *b = &m.blocking;
    Kernel *k = m.k = kernel_new(g, 1, true);

    Loops items = loops_used_by(&m.roles.batch, stage->operands[m.roles.scalar]);
    Size row_blocks = size_ceil_div(b->tiles, size_of(b->block_tiles));
    Size panel_blocks = size_ceil_div(b->panels, size_of(b->block_panels));
    Size staying = loops_add(g, &items, b->rows_stream ? panel_blocks : row_blocks);
    /* Loops such as a convolution's phases add columns for the same rows. */
    EACH(loop, m.roles.batch) {
        if (!term_uses(stage->operands[m.roles.scalar], *loop)) {
            loops_push(&items, *loop);
        }
    }
    Size streaming = loops_add(g, &items, b->rows_stream ? row_blocks : panel_blocks);
    Size row_block = b->rows_stream ? streaming : staying;
    Size panel_block = b->rows_stream ? staying : streaming;
    const int64_t cost =
        (int64_t)(tile_cycles(b->tile) * (double)size_guess(loops_total(&stage->inner))) *
        b->block_tiles * b->block_panels;
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &m.point);
    m.depth_block = k_loop(k, b->depth_blocks, PF_UNROLL_NEVER);
    Size tile_in_block;
    Size panel = loop_over_block(k, substitute_size(panel_block, &m.point), b->block_panels,
                                 b->panels, &m.panel_in_block);
    Size tile = loop_over_block(k, substitute_size(row_block, &m.point), b->block_tiles, b->tiles,
                                &tile_in_block);
    substitution_add(&m.point, m.panel, panel);
    Size first = first_row(&m, tile);
    if (size_is(b->depth_blocks, 1)) {
        cpu_prefetch_results(k, m.stage,
                             &(TileExtent){m.point, m.roles.rows, m.roles.column, first,
                                           size_of(b->tile.rows), size_mul(panel, m.within->limit),
                                           m.within->limit.constant});
    }
    const Tile product = multiply_tile(&m, first, tile_in_block);
    if (finishes_in_registers(&m)) {
        finish_in_registers(&m, &product, tile, first, panel);
    } else {
        finish_tile(&m, tile, first, panel, sums_in_array(&m, &product, tile_in_block));
    }
    kernel_launch(k, stage->inner.count > 1 ? "convolution" : "matmul", &stage, 1);
}
