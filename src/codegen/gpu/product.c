/* The accumulators of a tile, by multiply-adds or by a matrix unit.
 *
 * A matrix unit gives each thread several rows of one column. So it is handed the operands the
 * other way round, and each thread gets neighbouring columns of a row, which it can store whole. */
#include "codegen/gpu/product.h"

enum { UNROLLED_DEPTH = 8, READ_HALVES = 8 /* 16 bytes, the widest read of local memory */ };

DType matrix_dtype(const Codegen *g, const Term *const *terms, int count) {
    const pf_device_info *device = g->device;
    bool usable = device->matrix_unit && gpu_most_threads(g) >= device->wave_size;
    bool float16 = usable;
    bool bfloat16 = usable && device->features & PF_HAS_BFLOAT16_MATRIX;
    for (int i = 0; i < count; i++) {
        float16 &= is_exactly(terms[i], PF_FLOAT16);
        bfloat16 &= is_exactly(terms[i], PF_BFLOAT16);
    }
    return float16 ? PF_FLOAT16 : bfloat16 ? PF_BFLOAT16 : NO_DTYPE;
}

int tiling_threads(const Codegen *g, const Tiling *tiling) {
    return tiling->down * tiling->across * (tiling->half ? g->device->wave_size : 1);
}

int tiling_registers(const Codegen *g, const Tiling *tiling) {
    return tiling->rows * tiling->columns / tiling_threads(g, tiling) *
           (dtype_bytes(tiling->dtype) > 4 ? 2 : 1);
}

int tiling_depth(const Tiling *tiling) {
    return tiling->half ? 2 * FRAGMENT : FRAGMENT;
}

Accumulators accumulators_begin(Kernel *k, const Tiling *tiling, Size thread) {
    Accumulators accumulators = {k, *tiling, thread};
    accumulators.lanes =
        tiling->half ? FRAGMENT * FRAGMENT / k->g->device->wave_size : THREAD_LANES;
    accumulators.rows = tiling->rows / tiling->down / (tiling->half ? FRAGMENT : 1);
    accumulators.runs = tiling->columns / tiling->across / (tiling->half ? FRAGMENT : THREAD_LANES);
    ENSURE(accumulators.rows && accumulators.runs &&
           accumulators.rows * accumulators.runs <= MAX_ACCUMULATORS);
    for (int i = 0; i < accumulators.rows * accumulators.runs; i++) {
        accumulators.variables[i] =
            emit_accumulator(k, COMBINE_SUM, tiling->dtype, accumulators.lanes);
    }
    return accumulators;
}

/* The place of this thread, or of its wave, in the tiling's grid. */
static Size grid_cell(const Accumulators *accumulators) {
    return size_div(accumulators->thread,
                    size_of(accumulators->tiling.half ? accumulators->k->g->device->wave_size : 1));
}

/* The r and g of pf_matrix_unit. */
static Size fragment_line(const Accumulators *accumulators) {
    return size_mod(accumulators->thread, size_of(FRAGMENT));
}

static Size fragment_part(const Accumulators *accumulators) {
    return size_div(size_mod(accumulators->thread, size_of(accumulators->k->g->device->wave_size)),
                    size_of(FRAGMENT));
}

static int rows_side_by_side(const Accumulators *accumulators) {
    return accumulators->rows < THREAD_LANES ? accumulators->rows : THREAD_LANES;
}

/* The grid's cells take turns, so that a wave reads one stretch of local memory. */
Size accumulators_row(const Accumulators *accumulators, Size row) {
    const Tiling *tiling = &accumulators->tiling;
    Size cell = size_div(grid_cell(accumulators), size_of(tiling->across));
    if (tiling->half) {
        return size_add(size_times(size_add(size_times(row, tiling->down), cell), FRAGMENT),
                        fragment_line(accumulators));
    }
    Size run = size_of(rows_side_by_side(accumulators));
    return size_add(size_mul(size_add(size_times(size_div(row, run), tiling->down), cell), run),
                    size_mod(row, run));
}

/* Where the run starts, or the fragment that holds it. */
static Size run_origin(const Accumulators *accumulators, Size run) {
    Size across = size_of(accumulators->tiling.across);
    return size_times(size_add(size_mul(run, across), size_mod(grid_cell(accumulators), across)),
                      accumulators->tiling.half ? FRAGMENT : THREAD_LANES);
}

Size accumulators_column(const Accumulators *accumulators, Size run) {
    Size within = accumulators->tiling.half
                      ? size_times(fragment_part(accumulators), accumulators->lanes)
                      : size_of(0);
    return size_add(run_origin(accumulators, run), within);
}

Team accumulators_row_team(const Accumulators *accumulators) {
    return accumulators->tiling.half
               ? (Team){accumulators->thread, FRAGMENT / accumulators->lanes, FRAGMENT}
               : (Team){accumulators->thread, accumulators->tiling.across, 1};
}

static Ref read_run(Kernel *k, const LocalTile *local_tile, Size line, Size step, int lanes) {
    return k_load(k, local_tile->array, local_tile_element(k, local_tile, line, step)->size, lanes);
}

static void add_by_threads(const Accumulators *accumulators, const LocalTile *rows,
                           const LocalTile *columns) {
    Kernel *k = accumulators->k;
    Size step = size_times(k_loop(k, size_of(rows->depth / UNROLLED_DEPTH), PF_UNROLL_NEVER),
                           UNROLLED_DEPTH);
    step = size_add(step, k_loop(k, size_of(UNROLLED_DEPTH), gpu_unroll(k->g)));
    int together = rows_side_by_side(accumulators);
    for (int r = 0; r < accumulators->rows; r++) {
        Ref run = read_run(k, rows, accumulators_row(accumulators, size_of(r - r % together)), step,
                           together);
        Ref scalar = k_extract(k, run, r % together, 1);
        for (int c = 0; c < accumulators->runs; c++) {
            Ref sum = accumulators->variables[r * accumulators->runs + c];
            Ref vector = read_run(k, columns, accumulators_column(accumulators, size_of(c)), step,
                                  accumulators->lanes);
            k_set(k, sum, k_fma(k, scalar, vector, k_get(k, sum)));
        }
    }
}

/* Operand number `which` of the two that a line gives from `step` on. A sum does not mind the order
 * of its steps, so MFMA takes both from one wide read. */
static Ref read_fragment(const Accumulators *accumulators, const LocalTile *local_tile, Size line,
                         Size step, int which) {
    Kernel *k = accumulators->k;
    Size part = size_times(fragment_part(accumulators), READ_HALVES);
    if (k->g->device->matrix_unit == PF_MATRIX_MFMA) {
        Ref both = read_run(k, local_tile, line, size_add(step, part), READ_HALVES);
        return k_extract(k, both, which * READ_HALVES / 2, READ_HALVES / 2);
    }
    step = size_plus(step, (int64_t)which * FRAGMENT);
    if (k->g->device->matrix_unit == PF_MATRIX_WMMA_HALF) {
        return read_run(k, local_tile, line, size_add(step, part), READ_HALVES);
    }
    Ref low = read_run(k, local_tile, line, step, READ_HALVES);
    return k_pack(
        k, (Ref[]){low, read_run(k, local_tile, line, size_plus(step, READ_HALVES), READ_HALVES)},
        2);
}

/* WMMA_FULL gives a thread every other line, so the lines are dealt to it in that order. */
static Size column_to_read(const Accumulators *accumulators, int run) {
    Size line = fragment_line(accumulators);
    if (accumulators->k->g->device->matrix_unit == PF_MATRIX_WMMA_FULL) {
        line = size_add(size_times(size_mod(line, size_of(2)), accumulators->lanes),
                        size_div(line, size_of(2)));
    }
    return size_add(run_origin(accumulators, size_of(run)), line);
}

static void add_by_matrix_unit(const Accumulators *accumulators, const LocalTile *rows,
                               const LocalTile *columns) {
    Kernel *k = accumulators->k;
    int depth = tiling_depth(&accumulators->tiling);
    Size step = size_times(k_loop(k, size_of(rows->depth / depth), gpu_unroll(k->g)), depth);
    for (int which = 0; which < depth / FRAGMENT; which++) {
        for (int i = 0; i < accumulators->rows * accumulators->runs; i++) {
            Ref a =
                read_fragment(accumulators, columns,
                              column_to_read(accumulators, i % accumulators->runs), step, which);
            Ref b = read_fragment(accumulators, rows,
                                  accumulators_row(accumulators, size_of(i / accumulators->runs)),
                                  step, which);
            Ref c = k_get(k, accumulators->variables[i]);
            k_set(k, accumulators->variables[i],
                  k_instruction(k, (pf_instruction){PF_OP_MATRIX,
                                                    PF_FLOAT32,
                                                    accumulators->lanes,
                                                    0,
                                                    a,
                                                    b,
                                                    c,
                                                    {accumulators->tiling.half}}));
        }
    }
}

void accumulators_add_product(const Accumulators *accumulators, const LocalTile *rows,
                              const LocalTile *columns) {
    int depth = k_depth(accumulators->k);
    (accumulators->tiling.half ? add_by_matrix_unit : add_by_threads)(accumulators, rows, columns);
    k_end_until(accumulators->k, depth);
}

void accumulators_store(const Accumulators *accumulators, const Stage *stage,
                        const Substitution *point, const Loops *rows, Size first_row,
                        const Loops *columns, Size first_column) {
    Kernel *k = accumulators->k;
    int depth = k_depth(k);
    int count = accumulators->rows * accumulators->runs;
    Buffer *array = k_array(k, PF_SPACE_PRIVATE, accumulators->tiling.dtype,
                            (int64_t)count * accumulators->lanes);
    for (int i = 0; i < count; i++) {
        k_store(k, array, size_of((int64_t)i * accumulators->lanes),
                k_get(k, accumulators->variables[i]));
    }
    Substitution at = *point;
    Size row = k_loop(k, size_of(accumulators->rows), gpu_unroll(k->g));
    Size position = size_add(first_row, accumulators_row(accumulators, row));
    k_if(k, size_lt(position, loops_total(rows)));
    place_vector(rows, k_narrow(k, position, loops_total(rows)), SCALAR, &at);

    Lanes lanes = k_new_lanes(k, dividing_lanes(columns, accumulators->lanes));
    Size run = k_loop(k, size_of(accumulators->runs), gpu_unroll(k->g));
    Size part = k_loop(k, size_of(accumulators->lanes / lanes.count), gpu_unroll(k->g));
    position = size_add(size_div(size_add(first_column, accumulators_column(accumulators, run)),
                                 size_of(lanes.count)),
                        part);
    k_if(k, size_lt(position, vector_count(columns, lanes.count)));
    place_vector(columns, position, lanes, &at);
    Size held = size_add(
        size_times(size_add(size_times(row, accumulators->runs), run), accumulators->lanes),
        size_add(size_times(part, lanes.count), lane_index(lanes)));
    emit_stage_store(k, stage, &at, term_load(k->g->terms, array, held), lanes);
    k_end_until(k, depth);
}
