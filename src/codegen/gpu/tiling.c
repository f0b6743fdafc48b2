#include "codegen/gpu/tiling.h"

enum { REGISTER_BYTES = 4, ALIGNMENT = 64 };

Size weigh_bits(Size value, const int *weights, int count) {
    Size sum = size_of(0);
    for (int first = 0, end = 1; first < count; first = end++) {
        while (end < count && weights[end] == 2 * weights[end - 1]) {
            end++;
        }
        Size field = size_div(value, size_of(1 << first));
        field = end < count ? size_mod(field, size_of(1 << (end - first))) : field;
        sum = size_add(sum, size_times(field, weights[first]));
    }
    return sum;
}

int weigh_constant(int value, const int *weights) {
    int sum = 0;
    for (; value; value >>= 1, weights++) {
        sum += value & 1 ? *weights : 0;
    }
    return sum;
}

int bit_number(int power_of_two) {
    return __builtin_ctz((unsigned)power_of_two);
}

Tiling tiling_new(const ProductForm *form, int rows, int columns) {
    Tiling tiling = {*form, {rows, columns}, {1, 1}};
    for (int b = 0; b < SIDE_BITS; b++) {
        tiling.orders[ROWS].weights[b] = tiling.orders[COLUMNS].weights[b] = 1 << b;
    }
    return tiling;
}

int tiling_threads(const Tiling *tiling) {
    return tiling->cells[ROWS] * tiling->cells[COLUMNS] * tiling->form.threads;
}

int tiling_fragments(const Tiling *tiling, int side) {
    return tiling->sides[side] / tiling->cells[side] / tiling->form.sides[side];
}

static int registers_for(int count, DType dtype) {
    return dtype_is_half(dtype) ? count / 2
                                : count * (int)ceil_div(dtype_bytes(dtype), REGISTER_BYTES);
}

int tiling_registers(const Tiling *tiling) {
    return registers_for(tiling->sides[ROWS] * tiling->sides[COLUMNS] / tiling_threads(tiling),
                         tiling->form.sums);
}

int slice_registers(const ProductForm *form, int side) {
    return registers_for(form->operands[side].lanes * form->slice / form->depth, form->factors);
}

/* A line order that is being built. Dealing a bit gives it the next weight: 1, 2, 4 and so on. */
typedef struct Dealing {
    LineOrder order;
    int next;
} Dealing;

/* Deals each of `bits` that has no weight yet, lowest first, while the next weight is below
 * `end`. */
static void deal(Dealing *dealing, int bits, int end) {
    for (int b = 0; b < SIDE_BITS && dealing->next < end; b++) {
        if (bits >> b & 1 && !dealing->order.weights[b]) {
            dealing->order.weights[b] = dealing->next;
            dealing->next *= 2;
        }
    }
}

/* The bits of a column that the lane, or the thread in its cell, decides. */
static int lane_columns(const ProductForm *form) {
    return weigh_constant((1 << LANE_BITS) - 1, form->result.lane[COLUMNS]);
}

static int thread_columns(const ProductForm *form) {
    return weigh_constant((1 << WAVE_BITS) - 1, form->result.thread[COLUMNS]);
}

/* Only lines within an aligned stretch of this many may change places. */
static int free_span(const Tiling *tiling, int side) {
    const int lines = tiling->sides[side] / (side == COLUMNS ? tiling->cells[side] : 1);
    return 1 << bit_number(lines);
}

void deal_for_stores(Tiling *tiling) {
    const int of_threads = thread_columns(&tiling->form);
    Dealing dealing = {.next = 1};
    deal(&dealing, (free_span(tiling, COLUMNS) - 1) & ~of_threads, tiling->form.chunk);
    deal(&dealing, of_threads, MOST_SIDE);
    deal(&dealing, ~0, MOST_SIDE);
    tiling->orders[COLUMNS] = dealing.order;
}

int deal_for_transposing(Tiling *tiling, int side, int width) {
    const ProductForm *form = &tiling->form;
    /* How many lines a cell reads at once. A loaded vector's elements are placed that far apart. */
    const int base = side == COLUMNS && form->kind != BY_MATRIX_UNIT ? form->threads : MATRIX_SIDE;
    Dealing dealing = {.next = 1};
    deal(&dealing, (free_span(tiling, side) - 1) & -base, width);
    width = dealing.next;
    deal(&dealing, side == COLUMNS ? lane_columns(form) & (base - 1) : 0, MOST_SIDE);
    deal(&dealing, ~0, MOST_SIDE);
    tiling->orders[side] = dealing.order;
    return width;
}

int fragment_start(const Tiling *tiling, int side, int fragment) {
    return fragment * tiling->form.sides[side] * (side == ROWS ? tiling->cells[ROWS] : 1);
}

Size thread_start(const Tiling *tiling, int side, const int *in_cell, const LineOrder *order,
                  Size thread) {
    int weights[GROUP_BITS] = {0};
    int count = 0;
    for (; 1 << count < tiling->form.threads; count++) {
        weights[count] = in_cell[count];
    }
    for (int cell = 1; cell < tiling->cells[COLUMNS]; cell *= 2) {
        weights[count++] = side == COLUMNS ? cell * tiling->sides[side] / tiling->cells[side] : 0;
    }
    for (int cell = 1; cell < tiling->cells[ROWS]; cell *= 2) {
        weights[count++] = side == ROWS ? cell * tiling->form.sides[ROWS] : 0;
    }
    for (int b = 0; order && b < count; b++) {
        weights[b] = weigh_constant(weights[b], order->weights);
    }
    return weigh_bits(thread, weights, count);
}

int64_t local_tile_bytes(const ProductForm *form, int lines, int steps) {
    return ceil_div((int64_t)lines * steps * dtype_bytes(form->factors), ALIGNMENT) * ALIGNMENT;
}

LocalTile local_tile_new(Kernel *k, const Tiling *tiling, int side, int steps, int minor,
                         int buffers) {
    const ProductForm *form = &tiling->form;
    const int lines = tiling->sides[side];
    Buffer *array =
        k_array(k, PF_SPACE_LOCAL, storage_dtype(form->factors), (int64_t)buffers * lines * steps);
    return (LocalTile){array,       form->factors, {lines, steps},
                       form->chunk, minor,         tiling->orders[side]};
}

static Size exclusive_or(Kernel *k, Size a, Size b, int limit) {
    if (size_is(a, 0) || size_is(b, 0)) {
        return size_add(a, b);
    }
    const Ref x = k_cast(k, k_index(k, a), PF_INT32);
    return k_name(k, k_binary(k, PF_OP_XOR, x, k_cast(k, k_index(k, b), PF_INT32)), size_of(limit));
}

Size local_tile_address(Kernel *k, const LocalTile *tile, Size buffer, Size line, Size step) {
    /* 32 banks of 4 bytes hold 8 chunks, and the 64 banks of the widest local memory hold 16. */
    enum { BANK_CHUNKS = 8, MOST_KEYS = 16 };
    const int length = tile->sides[tile->minor];
    const Size major = tile->minor == STEPS ? line : step,
               minor = tile->minor == STEPS ? step : line;
    const int keys = power_of_two_from(1 << bit_number(length / tile->chunk), MOST_KEYS);
    const Size period = size_of(keys), chunk = size_div(minor, size_of(tile->chunk));
    /* The swizzle XORs a chunk's position with a key that depends on its row. Rows so short that
     * several of them fit across the banks can share a key. */
    const Size key = size_mod(size_div(major, size_of(ceil_div(BANK_CHUNKS, keys))), period);
    const Size swizzled = size_add(size_mul(size_div(chunk, period), period),
                                   exclusive_or(k, size_mod(chunk, period), key, keys));
    const Size run = size_add(size_times(buffer, tile->sides[!tile->minor]), major);
    return size_add(size_add(size_times(run, length), size_times(swizzled, tile->chunk)),
                    size_mod(minor, size_of(tile->chunk)));
}
