#include "codegen/cpu/blocking.h"

#include "codegen/stages/pack.h"

enum {
    ROW_BLOCK_BYTES = 400 << 10,
    PANEL_BYTES = 256 << 10,
    RESIDENT_PANELS_BYTES = 300 << 10,
    LONE_PANEL_BYTES = 512 << 10,
    WIDE_PANEL_LINE_BYTES = 192,
    STREAMED_BLOCK_TILES = 4,
    PARTIAL_SUM_BYTES = 160 << 10,
    CACHE_WAY_BYTES = 4096 /* rows this far apart compete for the same eight lines */
};

static const Symbol *own_loop(const Stage *stage, int operand) {
    for (int i = stage->loops.count - 1; i >= 0; i--) {
        const Symbol *loop = stage->loops.items[i];
        if (term_uses(stage->operands[operand], loop) &&
            !term_uses(stage->operands[!operand], loop)) {
            return loop;
        }
    }
    return NULL;
}

/* Vectors run along the weights if that fills them, else along the output. */
static int vector_operand(const Stage *stage) {
    const Symbol *loops[] = {own_loop(stage, 0), own_loop(stage, 1)};
    if (stage->in_pairs) {
        return 1;
    }
    if (!loops[0] || !loops[1]) {
        return !loops[0];
    }
    bool weights = size_guess(loops[1]->limit) >= 8 && can_pack(stage, stage->operands[1]);
    return weights || loops[0] != stage->loops.items[stage->loops.count - 1];
}

int cpu_scalar_operand(const Stage *stage) {
    return !vector_operand(stage);
}

Roles roles_with_vector(const Stage *stage, int vector) {
    Roles roles = {.scalar = !vector, .column = own_loop(stage, vector)};
    EACH(loop, stage->loops) {
        if (*loop != roles.column) {
            loops_push(term_uses(stage->operands[vector], *loop) ? &roles.batch : &roles.rows,
                       *loop);
        }
    }
    roles.overruns = roles.rows.count == 1 && !size_is_constant(roles.rows.items[0]->limit) &&
                     tile_can_overrun(stage->operands[roles.scalar], roles.rows.items[0]);
    return roles;
}

Roles assign_roles(const Stage *stage) {
    return roles_with_vector(stage, vector_operand(stage));
}

bool cpu_tiles_contraction(const Stage *stage) {
    Roles roles = assign_roles(stage);
    if (stage->in_pairs) {
        return true;
    }
    if (!roles.column || !stage->inner.count || stage_result_dtype(stage) == PF_BOOL) {
        return false;
    }
    if (can_pack(stage, stage->operands[!roles.scalar])) {
        return size_guess(roles.column->limit) >= 4;
    }
    /* Packing at run time needs enough rows to pay for itself, and more if it would unfold a
     * convolution's input. */
    bool unfolds = stage->inner.count > 1 && can_pack(stage, stage->operands[roles.scalar]);
    return size_guess(roles.column->limit) >= 4 &&
           size_guess(loops_total(&roles.rows)) >= (unfolds ? 8 : 4);
}

bool rows_are_regular(const Loops *rows, int count) {
    if (rows->count <= 1) {
        return size_range(loops_total(rows)).min >= count && size_is_constant(loops_total(rows));
    }
    Size last = rows->items[rows->count - 1]->limit;
    Size two = size_mul(last, rows->items[rows->count - 2]->limit);
    return size_is(size_mod(last, size_of(count)), 0) ||
           (size_is_constant(last) && count % last.constant == 0 &&
            size_is(size_mod(two, size_of(count)), 0));
}

/* Whether the distance between rows is a multiple of `bytes`, so that they compete for cache
 * sets. */
static bool rows_collide(const Stage *stage, const Roles *roles, int64_t bytes) {
    const Term *scalar = stage->operands[roles->scalar];
    Size stride;
    return roles->rows.count && scalar->kind == TERM_LOAD &&
           size_stride(scalar->size, roles->rows.items[roles->rows.count - 1], &stride) &&
           size_is(size_mod(size_times(stride, dtype_bytes(scalar->dtype)), size_of(bytes)), 0);
}

/* The panel width for a linear layer whose rows are few or vary, or else 0. It depends on the
 * weights alone, so that a decoding program and its prefill pack them alike and can share them. */
static int64_t shareable_width(Codegen *g, const Stage *stage, const Roles *roles, int lanes) {
    const Size rows = loops_total(&roles->rows);
    if (stage->inner.count != 1 || (size_is_constant(rows) && rows.constant > 4) ||
        !can_pack(stage, stage->operands[!roles->scalar])) {
        return 0;
    }
    const int64_t columns = size_guess(roles->column->limit);
    int64_t best = 0;
    double least = 0;
    for (TileShape tile = {1, 1, lanes}; tile.vectors <= MAX_TILE_VECTORS; tile.vectors++) {
        const int64_t width = (int64_t)tile.vectors * lanes;
        /* More than eight rows may compete for a cache set. */
        tile.rows = tile_most_rows(g, tile.vectors) < 8 ? tile_most_rows(g, tile.vectors) : 8;
        const double cycles = tile_cycles(tile) / tile.rows * (double)ceil_div(columns, width);
        if (!best || cycles < least) {
            best = width;
            least = cycles;
        }
    }
    return best;
}

static TileShape choose_tile(Codegen *g, const Stage *stage, const Roles *roles) {
    int64_t rows = size_guess(loops_total(&roles->rows));
    int64_t columns = size_guess(roles->column->limit);
    int lanes = cpu_lanes(g, stage_result_dtype(stage));
    const int64_t settled = settled_panel_width(g);
    const int64_t shared = settled ? 0 : shareable_width(g, stage, roles, lanes);
    Knob knob = knob_new(g, "tile");
    for (TileShape tile = {1, 1, lanes}; tile.vectors <= MAX_TILE_VECTORS; tile.vectors++) {
        for (tile.rows = 1; tile.rows <= tile_most_rows(g, tile.vectors); tile.rows++) {
            double cycles =
                tile_cycles(tile) * (double)(ceil_div(rows, tile.rows) *
                                             ceil_div(columns, (int64_t)tile.vectors * tile.lanes));
            cycles *=
                tile.rows > 8 && !roles->overruns && !rows_are_regular(&roles->rows, tile.rows)
                    ? 1.3
                    : 1;
            cycles *= tile.rows > 7 && rows_collide(stage, roles, CACHE_WAY_BYTES)
                          ? (tile.rows > 8 ? 1.5 : 1.1)
                          : 1;
            /* A tile that straddles panels loses its simple addresses and its prefetching. */
            cycles *= settled && settled != (int64_t)tile.vectors * tile.lanes ? 1.5 : 1;
            cycles *= shared && shared != (int64_t)tile.vectors * tile.lanes ? 4 : 1;
            knob_offer(&knob, cycles, (Option){{tile.rows, tile.vectors}});
        }
    }
    Option picked = knob_choose(&knob);
    return (TileShape){picked.n[0], picked.n[1], lanes};
}

/* The bytes of cache that a block may fill. Tuning is offered more only if `needed` could use
 * it. */
static int64_t choose_room(Codegen *g, const char *name, int usual_bytes, int64_t needed) {
    int usual = usual_bytes >> 10;
    int most = needed > 2 * (int64_t)usual_bytes ? 4 : needed > usual_bytes ? 2 : 1;
    int least = needed > usual_bytes / 4 ? usual / 4 : usual;
    return (int64_t)knob_number(g, name, usual, least, most * usual) << 10;
}

/* The length of each of the fewest equal blocks of at most `most`. */
static int64_t even_block(int64_t total, int64_t most) {
    return ceil_div(total, ceil_div(total, most > 1 ? most : 1));
}

/* Whether the rows lie one after another in memory, each as long as the sum is deep. */
static bool rows_are_dense(const Stage *stage, const Roles *roles) {
    const Term *scalar = stage->operands[roles->scalar];
    Size stride;
    return stage->inner.count == 1 && roles->rows.count == 1 && scalar->kind == TERM_LOAD &&
           has_unit_stride(scalar->size, stage->inner.items[0]) &&
           size_stride(scalar->size, roles->rows.items[0], &stride) && size_is_constant(stride) &&
           size_is(stage->inner.items[0]->limit, stride.constant);
}

/* Whether one panel should stay in the cache while the rows stream past it. With many deep rows
 * that avoids partial sums; but each panel reads all the rows again, so it must be wide. */
static bool rows_should_stream(Codegen *g, const Stage *stage, const Roles *roles, int64_t width) {
    int64_t line = width * dtype_bytes(stage_result_dtype(stage));
    int64_t depth = size_guess(loops_total(&stage->inner));
    bool pays = line >= WIDE_PANEL_LINE_BYTES && depth >= PANEL_BYTES / line &&
                size_guess(loops_total(&roles->rows)) >= 8 * width;
    return rows_are_dense(stage, roles) && depth <= LONE_PANEL_BYTES / line &&
           knob_flag(g, "stream_rows", pays);
}

/* Whether each core should read all the weights for some of the rows, rather than the reverse. It
 * then finds the rows that it wrote in the layer before, and leaves its own for the next. */
static bool cores_should_share_rows(const Stage *stage, const Roles *roles) {
    const double rows = (double)size_guess(loops_total(&roles->rows));
    const double columns = (double)size_guess(roles->column->limit);
    const double depth = (double)size_guess(loops_total(&stage->inner));
    const double channels = (double)size_guess(stage->inner.items[stage->inner.count - 1]->limit);
    return depth * columns <= 2 * rows * (channels + columns);
}

Blocking choose_blocking(Codegen *g, const Stage *stage, const Roles *roles) {
    Blocking b = {.tile = choose_tile(g, stage, roles)};
    int64_t bytes = dtype_bytes(stage_result_dtype(stage));
    int64_t width = (int64_t)b.tile.vectors * b.tile.lanes;
    b.tiles = size_ceil_div(loops_total(&roles->rows), size_of(b.tile.rows));
    b.panels = size_ceil_div(roles->column->limit, size_of(width));
    /* A varying number of rows may be several times the guess, unless a size class bounds it. */
    const bool is_near = size_is_constant(b.tiles) ||
                         (g->size_class.typical && g->size_class.rows.max <= g->size_class.typical);
    int64_t tiles = (is_near ? 1 : 4) * size_guess(b.tiles);
    int64_t panels = size_guess(b.panels);

    Size outermost = stage->inner.items[0]->limit;
    if (tiles > 1 && rows_should_stream(g, stage, roles, width)) {
        b.rows_stream = true;
        b.block_tiles = STREAMED_BLOCK_TILES;
        b.block_panels = 1;
        b.depth_step = outermost;
        b.depth_blocks = size_of(1);
        return b;
    }
    int64_t depth = size_guess(loops_total(&stage->inner));
    int64_t unit = ceil_div(depth, size_guess(outermost));
    int64_t line = (int64_t)(b.tile.vectors > 3 ? b.tile.vectors : 3) * b.tile.lanes * bytes;
    int64_t most =
        tiles == 1 ? 16384 : choose_room(g, "panel_kb", PANEL_BYTES, depth * line) / line;
    b.depth_step = depth > most ? size_of(even_block(size_guess(outermost), most / unit))
                   : size_is_constant(outermost) ? outermost
                                                 : size_of(ceil_div(most, unit));
    b.depth_blocks = size_max(size_ceil_div(outermost, b.depth_step), size_of(1));
    int64_t step = b.depth_step.constant * unit;

    /* If all the panels stay in the cache, each tile meets them in turn and writes whole rows. */
    bool panels_stay = tiles >= 16 && depth * panels * width * bytes <= RESIDENT_PANELS_BYTES;
    panels_stay = tiles > 1 && knob_flag(g, "whole_rows", panels_stay);
    /* Short stretches of rows that lie this far apart use only half the second-level cache's
     * sets. */
    bool sparse = step < depth && rows_collide(stage, roles, 2 * (int64_t)CACHE_WAY_BYTES);
    int64_t tile_bytes = step * b.tile.rows * bytes * (sparse ? 2 : 1);
    b.block_tiles =
        panels_stay
            ? 1
            : even_block(tiles, choose_room(g, "rows_kb", ROW_BLOCK_BYTES, tiles * tile_bytes) /
                                    tile_bytes);
    b.block_panels = panels_stay && tiles >= 16 ? panels : 1;
    int64_t cores = g->device->compute_units;
    int64_t batch = size_guess(loops_total(&roles->batch));
    if (!size_is(b.depth_blocks, 1)) {
        int64_t room = PARTIAL_SUM_BYTES / (b.tile.rows * width * bytes);
        b.block_tiles = even_block(tiles, b.block_tiles < room ? b.block_tiles : room);
        b.block_panels = even_block(panels, room / b.block_tiles);
        int64_t others = batch * ceil_div(tiles, b.block_tiles);
        int64_t items = ceil_div(others * ceil_div(panels, b.block_panels), cores) * cores;
        b.block_panels = ceil_div(panels, ceil_div(items, others));
    }
    /* Cut the rows finer until every core has the same amount to do. */
    int64_t others = batch * ceil_div(panels, b.block_panels);
    int64_t blocks = ceil_div(tiles, b.block_tiles);
    if (batch < cores && tiles >= 2 * cores && cores_should_share_rows(stage, roles)) {
        blocks = ceil_div(blocks, cores) * cores;
    }
    while (blocks < tiles && others * blocks < 16 * cores && others * blocks % cores) {
        blocks++;
    }
    b.block_tiles = ceil_div(tiles, blocks);
    return b;
}
