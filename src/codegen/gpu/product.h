/* A group's tile of a matrix product, with its accumulators in registers: the heart of matmul,
 * convolution and attention. */
#ifndef CODEGEN_GPU_PRODUCT_H
#define CODEGEN_GPU_PRODUCT_H

#include "codegen/gpu/tiling.h"

enum { MOST_ACCUMULATOR_REGISTERS = 128 };

/* Each thread has some rows of the tile, and in each the same runs of neighbouring columns. */
typedef struct Accumulators {
    Kernel *k;
    Tiling tiling;
    Size thread;
    int rows, runs, lanes;
    /* Of its rows and columns from its first, in ascending order. */
    int offsets[2][MOST_ACCUMULATOR_REGISTERS];
    Ref *variables; /* one for each fragment, row by row */
    int *places;    /* by row and column: the number of a variable times its lanes, plus the lane */
} Accumulators;

Accumulators accumulators_begin(Kernel *k, const Tiling *tiling, Size thread);
/* Where in the tile the thread's row or run lies. */
Size accumulators_row(const Accumulators *all, Size row);
Size accumulators_column(const Accumulators *all, Size run);
Ref accumulators_run(const Accumulators *all, int row, int run);
/* `factors` has a lane for each of the thread's rows. */
void accumulators_scale(const Accumulators *all, Ref factors);
/* The threads of a cell that hold parts of the same rows; its size is 0 if they form no team. */
Team form_row_team(const ProductForm *form, Size thread);
/* Stores the stage's value for the part of the tile that lies within these loops. */
void accumulators_store(const Accumulators *all, const Stage *stage, const Substitution *point,
                        const Loops *rows, Size first_row, const Loops *columns, Size first_column);

/* An operand: a buffer of a local tile, or for the rows also fragments in registers. */
typedef struct ProductInput {
    const LocalTile *tile;
    Size buffer;
    const Ref *fragments;
} ProductInput;

void accumulators_add_product(const Accumulators *all, ProductInput rows, ProductInput columns);

/* Gives an element of the rows' operand, counted from the thread's first line and step. */
typedef LaneOf (*ElementSource)(void *data, int line, int step);

/* The rows' operand in registers, for a matrix unit. */
const Ref *hold_row_fragments(Kernel *k, const Tiling *tiling, int depth, ElementSource source,
                              void *data);

#endif
