/* A few rows times a large matrix that is an input, as weights are under torch.compile.
 *
 * Packing the matrix would take longer than multiplying by it, so it is read once, where it lies.
 * Each core sums a block of columns into an array that stays in the first-level cache. Vectors run
 * the way that the matrix does: along the depth, or along the columns. */
#include "codegen/cpu/blocking.h"

enum {
    MOST_ROWS = 64, /* beyond them, packing pays */
    LEAST_COLUMNS = 64,
    LEAST_DEPTH = 64,
    MOST_SUMS = 8192
};

typedef struct ThinProduct {
    const Term *matrix, *thin;
    const Symbol *column, *depth;
    Loops rows, batch;
    bool along_depth;
} ThinProduct;

/* The state while the kernel is built. */
typedef struct ThinKernel {
    Kernel *k;
    ThinProduct product;
    DType dtype;
    TileShape tile;                    /* along the depth, each of its `vectors` is one column */
    int64_t block_rows, block_columns; /* of `sums` */
    Buffer *sums;
    Substitution point; /* the batch */
    Size first_row, row_count, first_column;
} ThinKernel;

static bool is_at_least(const Symbol *loop, int64_t least) {
    return loop && size_is_constant(loop->limit) && loop->limit.constant >= least;
}

static bool find_with_matrix(const Stage *stage, int position, ThinProduct *found) {
    const Roles roles = roles_with_vector(stage, position);
    ThinProduct p = {.matrix = stage->operands[position],
                     .thin = stage->operands[roles.scalar],
                     .column = roles.column,
                     .depth = stage->inner.items[0],
                     .rows = roles.rows,
                     .batch = roles.batch};
    if (p.matrix->kind != TERM_LOAD || p.matrix->buffer->plan.role != BUFFER_INPUT ||
        p.thin->kind != TERM_LOAD) {
        return false;
    }
    if (!is_at_least(p.column, LEAST_COLUMNS) || !is_at_least(p.depth, LEAST_DEPTH) ||
        size_guess(loops_total(&p.rows)) > MOST_ROWS) {
        return false;
    }
    p.along_depth = has_unit_stride(p.matrix->size, p.depth);
    *found = p;
    return p.along_depth ? has_unit_stride(p.thin->size, p.depth)
                         : has_unit_stride(p.matrix->size, p.column);
}

static bool find_thin_product(const Stage *stage, ThinProduct *found) {
    return stage->kind == STAGE_CONTRACT && stage->inner.count == 1 && !stage->in_pairs &&
           dtype_is_float(stage_result_dtype(stage)) &&
           (find_with_matrix(stage, 1, found) || find_with_matrix(stage, 0, found));
}

bool cpu_is_thin_product(const Stage *stage) {
    return find_thin_product(stage, &(ThinProduct){0});
}

static TileShape choose_tile(const Codegen *g, const ThinKernel *t, int64_t rows) {
    const int lanes = cpu_lanes(g, t->dtype);
    TileShape best = {0};
    double least = 0;
    for (TileShape tile = {1, 1, lanes}; tile.vectors <= MAX_TILE_VECTORS; tile.vectors++) {
        for (tile.rows = 1; tile.rows <= tile_most_rows(g, tile.vectors) && tile.rows <= 8;
             tile.rows++) {
            const double cycles =
                tile_cycles(tile) * (double)ceil_div(rows, tile.rows) / tile.vectors;
            if (!best.rows || cycles < least) {
                best = tile;
                least = cycles;
            }
        }
    }
    return best;
}

static int64_t tile_columns(const ThinKernel *t) {
    return (int64_t)t->tile.vectors * (t->product.along_depth ? 1 : t->tile.lanes);
}

/* Equal blocks of whole tiles and vectors, as many for each core. */
static int64_t choose_block_columns(const Codegen *g, const ThinKernel *t) {
    const int64_t columns = t->product.column->limit.constant;
    const int64_t unit = (int64_t)t->tile.vectors * t->tile.lanes;
    const int64_t most = t->product.along_depth ? unit : MOST_SUMS / t->block_rows;
    const int64_t cores = g->device->compute_units;
    const int64_t blocks = ceil_div(ceil_div(columns, most), cores) * cores;
    const int64_t units = ceil_div(columns, blocks * unit);
    return unit * (units < columns / unit ? units : columns / unit);
}

/* Opens a loop over the block's tiles of rows. A tile that passes the end repeats the last row. */
static Size loop_over_rows(ThinKernel *t, const Term **rows) {
    const Size tiles = size_ceil_div(t->row_count, size_of(t->tile.rows));
    const Size first = size_times(k_loop(t->k, tiles, PF_UNROLL_NEVER), t->tile.rows);
    const Size last = size_plus(loops_total(&t->product.rows), -1);
    for (int r = 0; r < t->tile.rows; r++) {
        Substitution at = t->point;
        loops_unflatten(&t->product.rows,
                        size_min(size_plus(size_add(t->first_row, first), r), last), &at);
        rows[r] = substitute(t->product.thin, &at);
    }
    return first;
}

static Size loop_over_columns(ThinKernel *t) {
    const int64_t width = tile_columns(t);
    return size_times(k_loop(t->k, size_of(t->block_columns / width), PF_UNROLL_NEVER), width);
}

static Size place_of_sum(const ThinKernel *t, Size row, Size column) {
    return size_add(size_times(row, t->block_columns), column);
}

/* `column` counts from the block's first. */
static const Term *matrix_at(const ThinKernel *t, Size column, Size depth) {
    Substitution at = t->point;
    substitution_add(&at, t->product.column, size_add(t->first_column, column));
    substitution_add(&at, t->product.depth, depth);
    return substitute(t->product.matrix, &at);
}

static void prefetch(const ThinKernel *t, Size column, Size depth, int64_t count) {
    const Term *load = matrix_at(t, column, depth);
    k_prefetch(t->k, load->buffer, load->size, count, false);
}

/* One step of the tile whose first column is `column`. `depth` may be a vector's. */
static void add_products(ThinKernel *t, Tile *tile, const Term **rows, Size column, Size depth) {
    Kernel *k = t->k;
    Ref vectors[MAX_TILE_VECTORS];
    for (int v = 0; v < tile->shape.vectors; v++) {
        const Size own = t->product.along_depth
                             ? size_of(v)
                             : size_plus(lane_index(tile->lanes), (int64_t)v * tile->shape.lanes);
        vectors[v] = emit(k, matrix_at(t, size_add(column, own), depth), tile->lanes);
    }
    for (int r = 0; r < tile->shape.rows; r++) {
        const Ref row = emit(k, term_with(rows[r], t->product.depth, depth), tile->lanes);
        for (int v = 0; v < tile->shape.vectors; v++) {
            k_set(k, tile->sums[r][v], k_fma(k, row, vectors[v], k_get(k, tile->sums[r][v])));
        }
    }
}

/* The sums over `count` vectors from `start` along the depth, whose lanes are yet to be added up.
 */
static Tile dot_tile(ThinKernel *t, const Term **rows, Size column, int64_t start, int64_t count,
                     int lanes) {
    Kernel *k = t->k;
    Tile tile = tile_begin(k, (TileShape){t->tile.rows, t->tile.vectors, lanes}, t->dtype);
    const Size depth =
        size_plus(size_times(k_loop(k, size_of(count), PF_UNROLL_NEVER), lanes), start);
    for (int v = 0; v < tile.shape.vectors; v++) {
        prefetch(t, size_plus(column, v + tile.shape.vectors), depth, lanes);
    }
    add_products(t, &tile, rows, column, size_add(depth, lane_index(tile.lanes)));
    k_end(k);
    return tile;
}

static void sum_along_depth(ThinKernel *t) {
    Kernel *k = t->k;
    const Term *rows[MAX_TILE_ROWS];
    const Size column = loop_over_columns(t);
    const Size row = loop_over_rows(t, rows);
    const int lanes = t->tile.lanes;
    const int64_t depth = t->product.depth->limit.constant;
    const int64_t rest = depth % lanes;
    const Tile whole = dot_tile(t, rows, column, 0, depth / lanes, lanes);
    const Tile tail = rest ? dot_tile(t, rows, column, depth - rest, rest, 1) : whole;
    for (int r = 0; r < t->tile.rows; r++) {
        for (int v = 0; v < t->tile.vectors; v++) {
            Ref sum = emit_fold_lanes(k, COMBINE_SUM, k_get(k, whole.sums[r][v]));
            sum = rest ? k_binary(k, PF_OP_ADD, sum, k_get(k, tail.sums[r][v])) : sum;
            k_store(k, t->sums, place_of_sum(t, size_plus(row, r), size_plus(column, v)), sum);
        }
    }
}

static void clear_sums(ThinKernel *t) {
    Kernel *k = t->k;
    const int lanes = t->tile.lanes;
    const Size vector = k_loop(k, size_div(t->sums->plan.count, size_of(lanes)), PF_UNROLL_NEVER);
    k_store(k, t->sums, size_times(vector, lanes), k_splat(k, k_real(k, t->dtype, 0), lanes));
    k_end(k);
}

static void sum_along_columns(ThinKernel *t) {
    Kernel *k = t->k;
    const Symbol *depth = t->product.depth;
    const Term *rows[MAX_TILE_ROWS];
    clear_sums(t);
    /* Few lines side by side stream best, and many save additions to the array. */
    const int64_t run = t->block_rows <= 16 ? 8 : t->block_rows <= 32 ? 16 : 32;
    const Size start =
        size_times(k_loop(k, size_ceil_div(depth->limit, size_of(run)), PF_UNROLL_NEVER), run);
    const Size column = loop_over_columns(t);
    const Size row = loop_over_rows(t, rows);
    Tile tile = tile_begin(k, t->tile, t->dtype);
    const Size count = size_min(size_of(run), size_sub(depth->limit, start));
    const Size step = size_add(start, k_loop(k, count, PF_UNROLL_NEVER));
    prefetch(t, column, size_plus(step, run), tile_columns(t));
    add_products(t, &tile, rows, column, step);
    k_end(k);
    for (int r = 0; r < t->tile.rows; r++) {
        for (int v = 0; v < t->tile.vectors; v++) {
            const Size place =
                place_of_sum(t, size_plus(row, r), size_plus(column, (int64_t)v * t->tile.lanes));
            const Ref before = k_load(k, t->sums, place, t->tile.lanes);
            k_store(k, t->sums, place, k_binary(k, PF_OP_ADD, before, k_get(k, tile.sums[r][v])));
        }
    }
}

/* `own` is the first column that the block before has not stored. */
static void store_block(ThinKernel *t, const Stage *stage, Size own) {
    Kernel *k = t->k;
    const Symbol *column = t->product.column;
    const Size row = k_loop(k, t->row_count, PF_UNROLL_NEVER);
    Substitution at = t->point;
    loops_unflatten(&t->product.rows,
                    k_narrow(k, size_add(t->first_row, row), loops_total(&t->product.rows)), &at);
    const Size place = place_of_sum(t, row, size_sub(size_of_atom(column), t->first_column));
    const int lanes = t->tile.lanes;
    Size count = size_min(size_of(t->block_columns), size_sub(column->limit, own));
    if (column->limit.constant % lanes == 0) { /* which tells that no scalars are left over */
        count = size_times(size_div(count, size_of(lanes)), lanes);
    }
    cpu_store_run(k, stage, &at, term_load(k->g->terms, t->sums, place), column, own, count, lanes);
}

void cpu_schedule_thin_product(Codegen *g, Stage *stage) {
    ThinKernel t = {.dtype = stage_result_dtype(stage)};
    ENSURE(find_thin_product(stage, &t.product));
    const Size rows = loops_total(&t.product.rows);
    const Size columns = t.product.column->limit;
    const int64_t usual_rows = size_guess(size_max(rows, size_of(1)));
    t.tile = choose_tile(g, &t, usual_rows);
    t.block_rows = ceil_div(usual_rows, t.tile.rows) * t.tile.rows;
    t.block_columns = choose_block_columns(g, &t);

    Kernel *k = t.k = kernel_new(g, 1, true);
    t.sums = k_array(k, PF_SPACE_PRIVATE, t.dtype, t.block_rows * t.block_columns);
    Loops items = t.product.batch;
    const Size column_block =
        loops_add(g, &items, size_ceil_div(columns, size_of(t.block_columns)));
    const Size row_block = loops_add(g, &items, size_ceil_div(rows, size_of(t.block_rows)));
    const int64_t cost = t.block_columns * t.product.depth->limit.constant;
    loops_unflatten(&items, k_items(k, loops_total(&items), cost), &t.point);
    t.first_row = size_times(substitute_size(row_block, &t.point), t.block_rows);
    t.row_count = size_min(size_of(t.block_rows), size_sub(rows, t.first_row));
    /* The last block moves back to overlap the one before. */
    const Size own = size_times(substitute_size(column_block, &t.point), t.block_columns);
    t.first_column = k_narrow(k, size_min(own, size_plus(columns, -t.block_columns)),
                              size_plus(columns, 1 - t.block_columns));
    const int depth = k_depth(k);
    (t.product.along_depth ? sum_along_depth : sum_along_columns)(&t);
    k_end_until(k, depth);
    store_block(&t, stage, own);
    kernel_launch(k, "thin_matmul", &stage, 1);
}
