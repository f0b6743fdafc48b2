/* Transposing a square of vectors in registers. */
#include "codegen/cpu/cpu.h"

static Ref permuted(Kernel *k, Ref vector, int flip) {
    int lanes = k_lanes(k, vector);
    uint64_t order = 0;
    for (int i = 0; i < lanes; i++) {
        order |= (uint64_t)(i ^ flip) << 4 * i;
    }
    return k_permute(k, vector, order);
}

/* Each round swaps one bit of the row number with the same bit of the lane number. */
static void transpose(Kernel *k, Ref *rows, Lanes lanes) {
    Ref lane = k_cast(k, k_index(k, lane_index(lanes)), PF_INT32);
    for (int bit = 1; bit < lanes.count; bit *= 2) {
        Ref low = k_binary(k, PF_OP_EQ, k_binary(k, PF_OP_AND, lane, k_integer(k, PF_INT32, bit)),
                           k_integer(k, PF_INT32, 0));
        for (int r = 0; r < lanes.count; r++) {
            if (!(r & bit)) {
                Ref upper = rows[r];
                rows[r] = k_select(k, low, upper, permuted(k, rows[r | bit], bit));
                rows[r | bit] = k_select(k, low, permuted(k, upper, bit), rows[r | bit]);
            }
        }
    }
}

void cpu_transpose_square(Kernel *k, const Term *from, const Term *to, const Symbol *row,
                          const Symbol *column) {
    Lanes lanes = k_new_lanes(k, (int)row->limit.constant);
    Ref vectors[MAX_LANES];
    from = term_with(from, column, lane_index(lanes));
    for (int r = 0; r < lanes.count; r++) {
        vectors[r] = k_splat(k, emit(k, term_with(from, row, size_of(r)), lanes), lanes.count);
    }
    transpose(k, vectors, lanes);
    to = term_with(to, row, lane_index(lanes));
    for (int c = 0; c < lanes.count; c++) {
        emit_store(k, term_with(to, column, size_of(c)), vectors[c], lanes);
    }
}

static bool fits_a_square(DType dtype) {
    return dtype != PF_BOOL && dtype_bytes(dtype) <= 4;
}

/* Whether the load is contiguous along `along` and has a long stride along the innermost loop. It
 * is then transposed by itself, while the map's other loads are read as they are. */
static bool is_turned(const Stage *stage, const Term *load, const Symbol *along) {
    enum { LEAST_STRIDE = 32 };
    Size stride;
    return load->kind == TERM_LOAD && fits_a_square(load->dtype) && !load->buffer->packed &&
           has_unit_stride(load->size, along) &&
           size_stride(load->size, stage->loops.items[stage->loops.count - 1], &stride) &&
           size_guess(stride) >= LEAST_STRIDE;
}

static bool is_turned_whole(const Stage *stage) {
    return fits_a_square(stage->value->dtype) &&
           contiguity(stage->value, stage->loops.items[stage->loops.count - 1]) < 0;
}

static bool reads_along(const Stage *stage, const Symbol *along) {
    enum { MOST_TURNED = 2 };
    if (is_turned_whole(stage)) {
        return contiguity(stage->value, along) > 0;
    }
    int turned = 0;
    const Terms parts = term_parts(stage->value);
    EACH(part, parts) {
        if ((*part)->kind == TERM_GUARD || (*part)->kind == TERM_BIND) {
            return false;
        }
        turned += is_turned(stage, *part, along);
    }
    return turned > 0 && turned <= MOST_TURNED;
}

/* The position of the loop that a transposing map reads along, or -1. */
static int reading_loop(Codegen *g, const Stage *stage) {
    const int64_t least_elements = 4096;
    int lanes = cpu_lanes(g, PF_FLOAT32);
    int last = stage->loops.count - 1;
    if (stage->kind != STAGE_MAP || last < 1 ||
        size_guess(loops_total(&stage->loops)) < least_elements ||
        size_range(stage->loops.items[last]->limit).min < lanes) {
        return -1;
    }
    if (cpu_works_in_place(g, stage)) {
        return -1; /* squares may overlap */
    }
    int along = last - 1;
    while (along >= 0 && (!reads_along(stage, stage->loops.items[along]) ||
                          size_range(stage->loops.items[along]->limit).min < lanes)) {
        along--;
    }
    return along;
}

bool cpu_transposes(Codegen *g, const Stage *stage) {
    return reading_loop(g, stage) >= 0;
}

/* Computes a square into a private array by a loop, so that its code is emitted once and not for
 * each row. */
static const Term *staged_square(Kernel *k, const Term *value, const Symbol *row,
                                 const Symbol *column) {
    const int side = (int)row->limit.constant;
    const Term *place =
        term_load(k->g->terms, k_array(k, PF_SPACE_PRIVATE, value->dtype, side * side),
                  size_add(size_times(size_of_atom(row), side), size_of_atom(column)));
    const Lanes lanes = k_new_lanes(k, side);
    const Substitution at = {
        2, {row, column}, {k_loop(k, row->limit, PF_UNROLL_NEVER), lane_index(lanes)}};
    emit_store(k, substitute(place, &at), emit(k, substitute(value, &at), lanes), lanes);
    k_end(k);
    return place;
}

/* Transposes the loads that need it into private squares, and then works along the innermost
 * loop. */
static void turn_loads(Kernel *k, const Stage *stage, const Symbol *along, Substitution point,
                       const Symbol *row, const Symbol *column) {
    const int side = (int)row->limit.constant;
    const Size place = size_add(size_times(size_of_atom(column), side), size_of_atom(row));
    const Term *value = stage->value;
    const Terms parts = term_parts(value);
    EACH(part, parts) {
        if (is_turned(stage, *part, along)) {
            const Term *turned = term_load(
                k->g->terms, k_array(k, PF_SPACE_PRIVATE, (*part)->dtype, (int64_t)side * side),
                place);
            cpu_transpose_square(k, substitute(*part, &point), turned, row, column);
            value = term_replace(value, *part, turned);
        }
    }
    const Lanes lanes = k_new_lanes(k, side);
    const Substitution at = {
        2, {column, row}, {k_loop(k, column->limit, PF_UNROLL_NEVER), lane_index(lanes)}};
    emit_store(k, substitute(substitute(stage_load(k->g, stage), &point), &at),
               emit(k, substitute(substitute(value, &point), &at), lanes), lanes);
}

void cpu_schedule_transpose(Codegen *g, Stage *stage) {
    Kernel *k = kernel_new(g, 1, true);
    int side = cpu_lanes(g, PF_FLOAT32);
    int along = reading_loop(g, stage);
    const Symbol *read = stage->loops.items[along];
    const Symbol *written = stage->loops.items[stage->loops.count - 1];
    Loops items = stage->loops;
    items.count--;
    loops_remove(&items, along);
    /* A work item is two strips, and the last also takes what is left, so that strips which overlap
     * have the same thread. */
    Size strips = size_ceil_div(read->limit, size_of(side));
    Size pairs = size_max(size_div(strips, size_of(2)), size_of(1));
    Size pair = loops_add(g, &items, pairs);
    Substitution point = {0};
    loops_unflatten(&items, k_items(k, loops_total(&items), size_guess(written->limit) * side * 2),
                    &point);
    pair = substitute_size(pair, &point);
    Size start = size_times(pair, 2 * (int64_t)side);
    Size length = size_select(size_eq(size_plus(pair, 1), pairs), size_sub(read->limit, start),
                              size_of(2 * (int64_t)side));
    const Symbol *row = symbol_below(g->sizes, "row", size_of(side));
    const Symbol *column = symbol_below(g->sizes, "column", size_of(side));
    substitution_add(&point, written,
                     size_add(cpu_loop_over_pieces(k, written->limit, side), size_of_atom(row)));
    Size first = k_narrow(k, size_add(start, cpu_loop_over_pieces(k, length, side)),
                          size_plus(read->limit, 1 - side));
    substitution_add(&point, read, size_add(first, size_of_atom(column)));
    if (is_turned_whole(stage)) {
        const Term *value = substitute(stage->value, &point);
        value = value->kind == TERM_LOAD ? value : staged_square(k, value, row, column);
        cpu_transpose_square(k, value, substitute(stage_load(g, stage), &point), row, column);
    } else {
        turn_loads(k, stage, read, point, row, column);
    }
    kernel_launch(k, "transpose", &stage, 1);
}
