/* A group's tile of a matrix product: the heart of matmul, convolution and attention. Both operands
 * pass through local memory, and the accumulators stay in registers. */
#ifndef CODEGEN_GPU_PRODUCT_H
#define CODEGEN_GPU_PRODUCT_H

#include "codegen/gpu/gpu.h"

enum {
    FRAGMENT = 16,    /* the side of a matrix unit's tile; every side here is a multiple of it */
    THREAD_LANES = 4, /* neighbouring columns that a thread holds if there is no matrix unit */
    MAX_ACCUMULATORS = 16
};

typedef struct Tiling {
    DType dtype; /* of the accumulators */
    DType half;  /* what the matrix unit multiplies, or NO_DTYPE for plain multiply-adds */
    int rows, columns;
    int down, across; /* the grid that shares the tile: waves with a matrix unit, else threads */
} Tiling;

/* The half type in which the device's matrix unit can take all these terms exactly, or NO_DTYPE. */
DType matrix_dtype(const Codegen *g, const Term *const *terms, int count);
int tiling_threads(const Codegen *g, const Tiling *tiling);
/* Registers that the accumulators take in each thread. */
int tiling_registers(const Codegen *g, const Tiling *tiling);
/* A local_tile's depth must be a multiple of this. */
int tiling_depth(const Tiling *tiling);

/* Operands: local_tile.c */

/* `depth` elements for each of `lines` rows or columns of the product, in local memory. */
typedef struct LocalTile {
    Buffer *array;
    int lines, depth;
    DType half; /* as in the tiling */
} LocalTile;

int64_t local_tile_bytes(const Tiling *tiling, int lines, int depth);
LocalTile local_tile_new(Kernel *k, const Tiling *tiling, int lines, int depth);
const Term *local_tile_element(Kernel *k, const LocalTile *local_tile, Size line, Size step);
/* Whether every value of the term is one of this half type. */
bool is_exactly(const Term *term, DType half);

/* An operand as a matrix, each of whose two axes may be several loops. */
typedef struct MatrixOperand {
    const Term *term;
    Loops lines, depth;
    bool packed; /* runs along its lines, and is filled up to whole local_tiles */
} MatrixOperand;

/* Brings a source to a local_tile in two moves, so that other work can hide the wait between them.
 */
typedef struct TileLoader {
    Kernel *k;
    Size thread;
    MatrixOperand source;
    LocalTile local_tile;
    bool along_depth;
    int width;
    DType half;        /* if the registers hold the bits of one */
    Buffer *registers; /* NULL if there are none to spare, so that the second move does it all */
} TileLoader;

TileLoader loader_new(Kernel *k, Size thread, const MatrixOperand *source, LocalTile local_tile);
/* Beyond the source's depth it gives zeroes. Lines beyond its last, which must exist, hold
 * anything. The first line and step are multiples of the local_tile's sides. */
void loader_fetch(const TileLoader *loader, Size first_line, Size first_step);
/* Of the same part as was last fetched. */
void loader_store(const TileLoader *loader, Size first_line, Size first_step);

/* The accumulators: product.c */

/* Each thread has `rows` rows of the tile, and in each `runs` vectors of neighbouring columns. */
typedef struct Accumulators {
    Kernel *k;
    Tiling tiling;
    Size thread;
    int rows, runs, lanes;
    Ref variables[MAX_ACCUMULATORS]; /* row by row */
} Accumulators;

Accumulators accumulators_begin(Kernel *k, const Tiling *tiling, Size thread);
void accumulators_add_product(const Accumulators *accumulators, const LocalTile *rows,
                              const LocalTile *columns);
/* Where in the tile the thread's row or run lies. */
Size accumulators_row(const Accumulators *accumulators, Size row);
Size accumulators_column(const Accumulators *accumulators, Size run);
/* The threads that hold parts of the same rows. With a matrix unit, `across` must be 1. */
Team accumulators_row_team(const Accumulators *accumulators);
/* Stores the stage's value for the part of the tile that lies within these loops. */
void accumulators_store(const Accumulators *accumulators, const Stage *stage,
                        const Substitution *point, const Loops *rows, Size first_row,
                        const Loops *columns, Size first_column);

#endif
