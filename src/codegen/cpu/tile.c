/* The register tile at the heart of matmul, convolution and attention. */
#include "codegen/cpu/cpu.h"

int tile_most_rows(const Codegen *g, int vectors) {
    int registers = g->device->vector_bytes >= 64 ? 32 : 16;
    int rows = (registers - vectors - 1) / vectors;
    return rows < MAX_TILE_ROWS ? rows : MAX_TILE_ROWS;
}

/* Assumes two multiply-adds and two loads a cycle, a latency of four, and an extra cost for what
 * streams from the second-level cache. */
double tile_cycles(TileShape shape) {
    int products = shape.rows * shape.vectors;
    int loads = shape.rows + shape.vectors;
    int slots = products > loads ? products : loads;
    return (slots > 8 ? slots : 8) / 2.0 + 0.3 * shape.vectors * shape.lanes / 16 +
           0.1 * shape.rows + 0.3;
}

Tile tile_begin(Kernel *k, TileShape shape, DType dtype) {
    Tile tile = {shape, k_new_lanes(k, shape.lanes)};
    for (int r = 0; r < shape.rows; r++) {
        for (int v = 0; v < shape.vectors; v++) {
            tile.sums[r][v] = emit_accumulator(k, COMBINE_SUM, dtype, shape.lanes);
        }
    }
    return tile;
}

/* A panel that is read at several lines a step outruns the first-level cache's own prefetcher. */
static void fetch_ahead(Kernel *k, TileShape shape, const Term *vector, const Symbol *column) {
    enum { LEAST_STEP_BYTES = 128, DISTANCE_BYTES = 2048 };
    if (vector->kind != TERM_LOAD || vector->buffer->space != PF_SPACE_GLOBAL) {
        return;
    }
    int bytes = dtype_bytes(vector->buffer->plan.dtype);
    int width = shape.vectors * shape.lanes;
    if (knob_flag(k->g, "fetch_ahead", width * bytes >= LEAST_STEP_BYTES)) {
        k_prefetch(k, vector->buffer,
                   size_replace(vector->size, column, size_of(DISTANCE_BYTES / bytes)), width,
                   true);
    }
}

static Ref dot_pairs(Kernel *k, Ref scalar, Ref vector, Ref sum) {
    const int lanes = k_lanes(k, sum);
    scalar = k_splat(k, scalar, lanes);
    vector = k_splat(k, vector, lanes);
    return k_instruction(
        k, (pf_instruction){PF_OP_BFLOAT16_DOT, PF_FLOAT32, lanes, 0, scalar, vector, sum, {0}});
}

void tile_step(Kernel *k, Tile *tile, const Term *const *scalars, const Term *vector,
               const Symbol *column) {
    Ref vectors[MAX_TILE_VECTORS];
    for (int v = 0; v < tile->shape.vectors; v++) {
        Size position = size_plus(lane_index(tile->lanes), (int64_t)v * tile->shape.lanes);
        vectors[v] = emit(k, term_with(vector, column, position), tile->lanes);
    }
    fetch_ahead(k, tile->shape, vector, column);
    for (int r = 0; r < tile->shape.rows; r++) {
        Ref scalar = tile->in_pairs ? cpu_load_pair(k, scalars[r]) : emit(k, scalars[r], SCALAR);
        for (int v = 0; v < tile->shape.vectors; v++) {
            const Ref sum = k_get(k, tile->sums[r][v]);
            k_set(k, tile->sums[r][v],
                  (tile->in_pairs ? dot_pairs : k_fma)(k, scalar, vectors[v], sum));
        }
    }
}

void tile_add(Kernel *k, Tile *tile, const Tile *other) {
    for (int r = 0; r < tile->shape.rows; r++) {
        for (int v = 0; v < tile->shape.vectors; v++) {
            const Ref sum = tile->sums[r][v];
            k_set(k, sum, emit_combine(k, COMBINE_SUM, k_get(k, sum), k_get(k, other->sums[r][v])));
        }
    }
}

void tile_store(Kernel *k, const Tile *tile, const Buffer *array, Size offset) {
    for (int r = 0; r < tile->shape.rows; r++) {
        for (int v = 0; v < tile->shape.vectors; v++) {
            k_store(k, array,
                    size_plus(offset, ((int64_t)r * tile->shape.vectors + v) * tile->shape.lanes),
                    k_get(k, tile->sums[r][v]));
        }
    }
}

void cpu_prefetch_results(Kernel *k, const Stage *stage, const TileExtent *tile) {
    const Terms streams = cpu_streams(k->g, stage, tile->column);
    if (!streams.count) {
        return;
    }
    const Size rows = loops_total(&tile->rows);
    const Size row =
        k_loop(k, size_min(tile->row_count, size_sub(rows, tile->first_row)), PF_UNROLL_NEVER);
    Substitution at = tile->point;
    loops_unflatten(&tile->rows, k_narrow(k, size_add(tile->first_row, row), rows), &at);
    substitution_add(&at, tile->column, tile->first_column);
    EACH(stream, streams) {
        k_prefetch(k, (*stream)->buffer, substitute_size((*stream)->size, &at), tile->width, true);
    }
    k_end(k);
}

/* The stride must be constant: one that varies may be known only after the buffer is written, when
 * it can no longer grow. And it must be short: room for far-apart rows, such as the first of each
 * sequence, could be many times the buffer. */
bool tile_can_overrun(const Term *scalar, const Symbol *loop) {
    enum { LONGEST_STRIDE = 1 << 15 };
    Size stride;
    return scalar->kind == TERM_LOAD && !scalar->buffer->pinned &&
           scalar->buffer->plan.role == BUFFER_TEMPORARY &&
           size_stride(scalar->size, loop, &stride) && size_is_constant(stride) &&
           stride.constant >= 0 && stride.constant <= LONGEST_STRIDE;
}

void tile_allow_overrun(Codegen *g, const Term *scalar, const Symbol *loop, int rows) {
    Size stride;
    ENSURE(size_stride(scalar->size, loop, &stride));
    int position = buffer_in_plan(g, scalar->buffer);
    Size *count = &g->plan->buffers.items[position].count;
    *count = size_max(*count, size_add(scalar->buffer->plan.count, size_times(stride, rows - 1)));
}
