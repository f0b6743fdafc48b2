#include "codegen/gpu/product.h"

#include <string.h>

/* How many slices one turn of a rolled loop takes. Unrolling all the multiply-adds would make the
 * code too long. */
enum { UNROLLED_SLICES = 2 };

/* How far an accumulator's element lies from the thread's first row or column. */
static int result_offset(const Tiling *tiling, int side, int fragment, int lane) {
    const int line = fragment_start(tiling, side, fragment) +
                     weigh_constant(lane, tiling->form.result.lane[side]);
    return weigh_constant(line, tiling->orders[side].weights);
}

/* Lists the thread's rows or columns. `ranks` gets the position of each offset. */
static int list_offsets(const Tiling *tiling, int side, int *offsets, int *ranks) {
    bool is_held[MOST_SIDE] = {0};
    for (int f = 0; f < tiling_fragments(tiling, side); f++) {
        for (int lane = 0; lane < tiling->form.result.lanes; lane++) {
            is_held[result_offset(tiling, side, f, lane)] = true;
        }
    }
    int count = 0;
    for (int offset = 0; offset < MOST_SIDE; offset++) {
        if (is_held[offset]) {
            ranks[offset] = count;
            offsets[count++] = offset;
        }
    }
    return count;
}

Accumulators accumulators_begin(Kernel *k, const Tiling *tiling, Size thread) {
    ENSURE(tiling_registers(tiling) <= MOST_ACCUMULATOR_REGISTERS);
    Accumulators all = {k, *tiling, thread, .lanes = MOST_CHUNK};
    int ranks[2][MOST_SIDE];
    all.rows = list_offsets(tiling, ROWS, all.offsets[ROWS], ranks[ROWS]);
    const int columns = list_offsets(tiling, COLUMNS, all.offsets[COLUMNS], ranks[COLUMNS]);
    while (columns % all.lanes || all.offsets[COLUMNS][all.lanes - 1] != all.lanes - 1) {
        all.lanes /= 2;
    }
    all.runs = columns / all.lanes;

    const int across = tiling_fragments(tiling, COLUMNS), lanes = tiling->form.result.lanes;
    const int count = tiling_fragments(tiling, ROWS) * across;
    all.variables = NEW_ARRAY(k->arena, Ref, count);
    all.places = NEW_ARRAY(k->arena, int, count *lanes);
    for (int f = 0; f < count; f++) {
        all.variables[f] = emit_accumulator(k, COMBINE_SUM, tiling->form.sums, lanes);
        for (int lane = 0; lane < lanes; lane++) {
            const int row = ranks[ROWS][result_offset(tiling, ROWS, f / across, lane)];
            const int column = ranks[COLUMNS][result_offset(tiling, COLUMNS, f % across, lane)];
            all.places[row * columns + column] = f * lanes + lane;
        }
    }
    return all;
}

/* The position of the thread's row or column of this number. */
static Size position_of(const Accumulators *all, int side, Size number, int count) {
    const Tiling *tiling = &all->tiling;
    int weights[SIDE_BITS], bits = 0;
    for (; 1 << bits < count; bits++) {
        weights[bits] = all->offsets[side][1 << bits];
    }
    return size_add(thread_start(tiling, side, tiling->form.result.thread[side],
                                 &tiling->orders[side], all->thread),
                    weigh_bits(number, weights, bits));
}

Size accumulators_row(const Accumulators *all, Size row) {
    return position_of(all, ROWS, row, all->rows);
}

Size accumulators_column(const Accumulators *all, Size run) {
    return position_of(all, COLUMNS, size_times(run, all->lanes), all->runs * all->lanes);
}

Ref accumulators_run(const Accumulators *all, int row, int run) {
    const int lanes = all->tiling.form.result.lanes;
    const int *places = &all->places[(ptrdiff_t)(row * all->runs + run) * all->lanes];
    LaneOf parts[MAX_LANES];
    for (int i = 0; i < all->lanes; i++) {
        const bool is_new = i == 0 || places[i] / lanes != places[i - 1] / lanes;
        parts[i] = (LaneOf){is_new ? k_get(all->k, all->variables[places[i] / lanes])
                                   : parts[i - 1].vector,
                            places[i] % lanes};
    }
    return k_collect(all->k, parts, all->lanes);
}

void accumulators_scale(const Accumulators *all, Ref factors) {
    Kernel *k = all->k;
    const int columns = all->runs * all->lanes, count = all->rows * columns;
    const int lanes = all->tiling.form.result.lanes;
    LaneOf *by_place = NEW_ARRAY(k->arena, LaneOf, count);
    for (int i = 0; i < count; i++) {
        by_place[all->places[i]] = (LaneOf){factors, i / columns};
    }
    for (int place = 0; place < count; place += lanes) {
        const Ref sum = all->variables[place / lanes], own = k_collect(k, &by_place[place], lanes);
        k_set(k, sum, k_binary(k, PF_OP_MUL, k_get(k, sum), own));
    }
}

Team form_row_team(const ProductForm *form, Size thread) {
    unsigned bits = 0;
    for (int b = 0; b < WAVE_BITS; b++) {
        bits |= form->result.thread[COLUMNS][b] ? 1U << b : 0;
    }
    const int stride = bits ? 1 << bit_number((int)bits) : 1, size = (int)bits / stride + 1;
    return (Team){thread, size & (size - 1) ? 0 : size, stride};
}

/* The lanes of an operand of one instruction, which is given by its first step. */
static Ref gather_fragment(Kernel *k, const Tiling *tiling, int side, int fragment, int step,
                           ElementSource source, void *data) {
    const Spread *operand = &tiling->form.operands[side];
    LaneOf lanes[MAX_LANES];
    for (int i = 0; i < operand->lanes; i++) {
        lanes[i] = source(
            data, fragment_start(tiling, side, fragment) + weigh_constant(i, operand->lane[LINES]),
            step + weigh_constant(i, operand->lane[STEPS]));
    }
    return k_collect(k, lanes, operand->lanes);
}

static int first_step_of(const ProductForm *form, int instruction) {
    const int in_a_slice = form->slice / form->depth;
    return instruction / in_a_slice * form->slice + instruction % in_a_slice * form->stagger;
}

const Ref *hold_row_fragments(Kernel *k, const Tiling *tiling, int depth, ElementSource source,
                              void *data) {
    const int down = tiling_fragments(tiling, ROWS), count = depth / tiling->form.depth * down;
    Ref *fragments = NEW_ARRAY(k->arena, Ref, count);
    for (int i = 0; i < count; i++) {
        fragments[i] = gather_fragment(k, tiling, ROWS, i % down,
                                       first_step_of(&tiling->form, i / down), source, data);
    }
    return fragments;
}

/* Reads one side's fragments from local memory. */
typedef struct FragmentReader {
    Kernel *k;
    ProductInput input;
    Size line, step; /* the thread's first */
    Map chunks;      /* that have been read */
} FragmentReader;

static FragmentReader reader_new(const Accumulators *all, int side, ProductInput input, Size step) {
    const ProductForm *form = &all->tiling.form;
    const Spread *operand = &form->operands[side];
    int weights[2][WAVE_BITS];
    memcpy(weights, operand->thread, sizeof weights);
    /* For PF_OP_LOAD_MATRICES, thread 8j + r gives the address of row r of the 8x8 block j. The
     * blocks lie where the upper two bits of the lane number put them. */
    for (int axis = LINES; form->loads_matrices && input.tile && axis <= STEPS; axis++) {
        const int across = axis != input.tile->minor;
        const int naming[WAVE_BITS] = {across, 2 * across, 4 * across, operand->lane[axis][1],
                                       operand->lane[axis][2]};
        memcpy(weights[axis], naming, sizeof naming);
    }
    const Size in_cell = size_mod(all->thread, size_of(form->threads));
    return (FragmentReader){all->k,
                            input,
                            thread_start(&all->tiling, side, weights[LINES], NULL, all->thread),
                            size_add(step, weigh_bits(in_cell, weights[STEPS], WAVE_BITS)),
                            {.arena = all->k->arena}};
}

static Size reader_address(const FragmentReader *reader, int line, int step) {
    return local_tile_address(reader->k, reader->input.tile, reader->input.buffer,
                              size_plus(reader->line, line), size_plus(reader->step, step));
}

static LaneOf read_element(void *data, int line, int step) {
    FragmentReader *reader = data;
    const LocalTile *tile = reader->input.tile;
    const int place[] = {line, step - step % tile->chunk};
    void **slot = map_slot(&reader->chunks, place, sizeof place);
    if (!*slot) {
        const Ref chunk =
            k_load(reader->k, tile->array, reader_address(reader, line, place[1]), tile->chunk);
        *slot = arena_copy(reader->k->arena, &chunk, 1, sizeof chunk);
    }
    return (LaneOf){*(Ref *)*slot, step % tile->chunk};
}

static Ref read_fragment(FragmentReader *reader, const Tiling *tiling, int side, int fragment,
                         int instruction) {
    const ProductInput *input = &reader->input;
    const int step = first_step_of(&tiling->form, instruction);
    if (input->fragments) {
        return input->fragments[instruction * tiling_fragments(tiling, side) + fragment];
    }
    if (tiling->form.loads_matrices) {
        return k_load_matrices(reader->k, input->tile->array,
                               reader_address(reader, fragment_start(tiling, side, fragment), step),
                               input->tile->minor == LINES);
    }
    return gather_fragment(reader->k, tiling, side, fragment, step, read_element, reader);
}

static Ref multiply_add(Kernel *k, const ProductForm *form, Ref row, Ref column, Ref sum) {
    if (form->kind == BY_MULTIPLY_ADDS) {
        return k_fma(k, row, column, sum);
    }
    if (form->kind == BY_MATRIX_UNIT) {
        const Ref a = form->is_swapped ? column : row, b = form->is_swapped ? row : column;
        return k_instruction(
            k, (pf_instruction){
                   PF_OP_MATRIX, PF_FLOAT32, form->result.lanes, 0, a, b, sum, {form->immediate}});
    }
    Ref lanes[FMA_LANES];
    for (int i = 0; i < FMA_LANES; i++) {
        const Ref pair = k_extract(k, column, 2 * i, 2), old = k_extract(k, sum, i, 1);
        lanes[i] =
            k_instruction(k, (pf_instruction){PF_OP_HALF_DOT, PF_FLOAT32, 1, 0, row, pair, old});
    }
    return k_pack(k, lanes, FMA_LANES);
}

/* The rows' fragments of a slice stay in registers while the columns' pass by. */
static void add_slice(const Accumulators *all, FragmentReader readers[2], int slice) {
    const Tiling *tiling = &all->tiling;
    const int down = tiling_fragments(tiling, ROWS), across = tiling_fragments(tiling, COLUMNS);
    const int instructions = tiling->form.slice / tiling->form.depth;
    for (int c = 0; c < across; c++) {
        const int fenced = tiling->fenced_columns;
        if (fenced && (slice || c) && (slice * across + c) % fenced == 0) {
            k_schedule_fence(all->k);
        }
        for (int i = slice * instructions; i < (slice + 1) * instructions; i++) {
            const Ref column = read_fragment(&readers[COLUMNS], tiling, COLUMNS, c, i);
            for (int r = 0; r < down; r++) {
                const Ref row = read_fragment(&readers[ROWS], tiling, ROWS, r, i);
                const Ref sum = all->variables[r * across + c];
                k_set(all->k, sum,
                      multiply_add(all->k, &tiling->form, row, column, k_get(all->k, sum)));
            }
        }
    }
}

void accumulators_add_product(const Accumulators *all, ProductInput rows, ProductInput columns) {
    Kernel *k = all->k;
    const ProductForm *form = &all->tiling.form;
    const int slices = columns.tile->sides[STEPS] / form->slice;
    const int unrolled = form->kind == BY_MATRIX_UNIT          ? slices
                         : gpu_unroll(k->g) == PF_UNROLL_NEVER ? 1
                                                               : UNROLLED_SLICES;
    const Size step = size_times(k_loop(k, size_of(slices / unrolled), PF_UNROLL_NEVER),
                                 (int64_t)unrolled * form->slice);
    FragmentReader readers[] = {reader_new(all, ROWS, rows, step),
                                reader_new(all, COLUMNS, columns, step)};
    for (int slice = 0; slice < unrolled; slice++) {
        add_slice(all, readers, slice);
    }
    k_end(k);
}

void accumulators_store(const Accumulators *all, const Stage *stage, const Substitution *point,
                        const Loops *rows, Size first_row, const Loops *columns,
                        Size first_column) {
    Kernel *k = all->k;
    const int depth = k_depth(k), count = all->rows * all->runs;
    Buffer *array =
        k_array(k, PF_SPACE_PRIVATE, all->tiling.form.sums, (int64_t)count * all->lanes);
    for (int i = 0; i < count; i++) {
        k_store(k, array, size_of((int64_t)i * all->lanes),
                accumulators_run(all, i / all->runs, i % all->runs));
    }
    Substitution at = *point;
    const Size row = k_loop(k, size_of(all->rows), gpu_unroll(k->g));
    Size position = size_add(first_row, accumulators_row(all, row));
    k_if(k, size_lt(position, loops_total(rows)));
    place_vector(rows, k_narrow(k, position, loops_total(rows)), SCALAR, &at);

    const Lanes lanes = k_new_lanes(k, dividing_lanes(columns, all->lanes));
    const Size run = k_loop(k, size_of(all->runs), gpu_unroll(k->g));
    const Size part = k_loop(k, size_of(all->lanes / lanes.count), gpu_unroll(k->g));
    position = size_add(
        size_div(size_add(first_column, accumulators_column(all, run)), size_of(lanes.count)),
        part);
    k_if(k, size_lt(position, vector_count(columns, lanes.count)));
    place_vector(columns, position, lanes, &at);
    const Size held = size_add(size_times(size_add(size_times(row, all->runs), run), all->lanes),
                               size_add(size_times(part, lanes.count), lane_index(lanes)));
    emit_stage_store(k, stage, &at, term_load(k->g->terms, array, held), lanes);
    k_end_until(k, depth);
}
