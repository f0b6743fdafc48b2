/* How a group's threads share a tile of a matrix product, and how its operands lie in local memory.
 *
 * Every mapping here is a linear layout: each bit of a thread's or a lane's number has a weight,
 * and a position is the sum of the weights of the bits that are set. So one description fits all
 * matrix instructions, and plain multiply-adds too. */
#ifndef CODEGEN_GPU_TILING_H
#define CODEGEN_GPU_TILING_H

#include "codegen/gpu/gpu.h"
#include "kernel/matrix_forms.h"

/* The axes of a product, and of an operand: its lines are the product's rows or columns, and its
 * steps are summed over. */
enum { ROWS, COLUMNS };
enum { LINES, STEPS };

enum {
    CHUNK_BYTES = 16, /* the widest access */
    MOST_CHUNK = 8,   /* its most elements */
    FMA_LANES = 4,    /* the columns of a thread's fragment without a matrix instruction */
    WAVE_BITS = 6,
    LANE_BITS = 4,
    GROUP_BITS = 10,
    MOST_SIDE = 256,
    SIDE_BITS = 8
};

/* The sum of the weights of the bits that are set. Bits beyond `count` continue from the last
 * weight, doubling it each time. */
Size weigh_bits(Size value, const int *weights, int count);
int weigh_constant(int value, const int *weights);
int bit_number(int power_of_two);

/* Forms: form.c */

/* The weights of each bit, along both axes of a fragment. */
typedef struct Spread {
    int thread[2][WAVE_BITS], lane[2][LANE_BITS];
    int lanes;
} Spread;

typedef enum ProductKind { BY_MULTIPLY_ADDS, BY_HALF_DOTS, BY_MATRIX_UNIT } ProductKind;

/* One instruction, in which a cell of threads (for a matrix unit, a wave) adds to a fragment of the
 * product. The lanes of its result run along a row, so that they can be stored together. */
typedef struct ProductForm {
    ProductKind kind;
    DType factors, sums;
    int threads, sides[2], depth;
    int chunk;
    /* A sum may take its steps in any order, so they are regrouped to let each thread read whole
     * chunks. `slice` steps are read at once and supply several instructions. Within what a thread
     * read, each instruction's elements start `stagger` after those of the one before. */
    int slice, stagger;
    Spread operands[2], result; /* operands by side */
    bool loads_matrices;        /* by PF_OP_LOAD_MATRICES */
    bool is_swapped;            /* the instruction takes the columns' operand first */
    int64_t immediate;
    double rate; /* multiply-adds of a compute unit in a cycle */
} ProductForm;

/* The half type that holds all these terms exactly, or else their own dtype. */
DType narrowest_factors(const Term *const *terms, int count);
/* The fastest form for such factors; they are widened if no instruction takes them as they are. */
ProductForm product_form(const Codegen *g, DType factors, bool may_use_matrix_unit);
/* Without a matrix unit, a cell may have any power of two of threads up to 16. */
ProductForm form_within(ProductForm form, int columns);
/* The fewest steps of a local tile, of which any depth is a multiple. */
int form_least_depth(const ProductForm *form);

/* Tilings: tiling.c */

/* Which line of the operand each line of a local tile holds. The lines are permuted so that a
 * thread ends up with neighbouring columns, and so that a transposing loader writes to all the
 * banks. */
typedef struct LineOrder {
    int weights[SIDE_BITS];
} LineOrder;

/* The cells are interleaved along the rows, and each has one contiguous stretch of the columns. */
typedef struct Tiling {
    ProductForm form;
    int sides[2], cells[2];
    LineOrder orders[2];
    int fenced_columns; /* unless 0, a fence follows every so many fragments of columns */
} Tiling;

/* With one cell, and the lines in their natural order. */
Tiling tiling_new(const ProductForm *form, int rows, int columns);
int tiling_threads(const Tiling *tiling);
int tiling_fragments(const Tiling *tiling, int side); /* of a cell */
/* Registers that a thread needs for its accumulators, and for one slice of a fragment's operand. */
int tiling_registers(const Tiling *tiling);
int slice_registers(const ProductForm *form, int side);
/* Orders the columns so that each thread has a chunk's worth of neighbours. */
void deal_for_stores(Tiling *tiling);
/* Orders a side for a loader that reads up to `width` lines at a time. Returns how many it may. */
int deal_for_transposing(Tiling *tiling, int side, int width);

/* Where a fragment starts in its cell, counted in the local tile's lines. */
int fragment_start(const Tiling *tiling, int side, int fragment);
/* The thread's first line along a side of the tile. `in_cell` has the weights of the bits that
 * number it within its cell, and `order` may be NULL. */
Size thread_start(const Tiling *tiling, int side, const int *in_cell, const LineOrder *order,
                  Size thread);

/* One or more buffers of an operand's lines and steps. Chunks are swizzled, by an XOR with bits of
 * the other axis, so that neither writes nor reads have bank conflicts. */
typedef struct LocalTile {
    Buffer *array;
    DType dtype;
    int sides[2], chunk;
    int minor; /* the axis that runs along memory */
    LineOrder order;
} LocalTile;

int64_t local_tile_bytes(const ProductForm *form, int lines, int steps);
LocalTile local_tile_new(Kernel *k, const Tiling *tiling, int side, int steps, int minor,
                         int buffers);
/* The address of an element. The rest of its chunk follows it. */
Size local_tile_address(Kernel *k, const LocalTile *tile, Size buffer, Size line, Size step);

/* The cost model: cost.c */

/* What a group does between two fills of its local tiles. */
typedef struct StepCost {
    int threads, registers;
    int64_t local_capacity; /* the bytes that it occupies */
    double wave_cycles;     /* of the instructions of one wave */
    double local_bytes, global_bytes;
    double stall_cycles; /* at barriers, where only other groups can keep the unit busy */
    int in_flight;       /* steps whose operands are on their way at once */
} StepCost;

bool step_fits(const Codegen *g, const StepCost *step);
/* The cycles that so many groups take over one step each, on the whole device. */
double step_cycles(const Codegen *g, const StepCost *step, int64_t groups);
/* Starts a step's cost with a product of this depth, whose operands are read from local memory. */
StepCost product_cost(const Codegen *g, const Tiling *tiling, int depth, bool reads_rows);

/* If a step leaves few registers free, adds fences so that the compiler does not hoist too many
 * loads. */
void fence_if_tight(Tiling *tiling, const StepCost *step);

/* Like k_group_id, but numbers the groups so that neighbours share a cache. */
Size group_by_cache(Kernel *k, Size groups);

#endif
