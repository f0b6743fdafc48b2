/* Brings a tile of an operand from global to local memory. The operand may be any term. Its loads
 * are fetched unconverted, in vectors wherever the addresses are contiguous, and wait in registers
 * while other work hides their latency. Whatever the term computes from them, such as unpacking and
 * scaling, is done as the tile is stored. The tile can be of a half type if the term's last
 * operation rounds to that type. */
#ifndef CODEGEN_GPU_LOADER_H
#define CODEGEN_GPU_LOADER_H

#include "codegen/gpu/tiling.h"

/* An operand as a matrix, each of whose axes may be several loops. */
typedef struct MatrixOperand {
    const Term *term;
    Loops axes[2]; /* LINES and STEPS */
} MatrixOperand;

/* How an operand is best read: `width` elements at a time along an axis. */
typedef struct OperandAccess {
    int axis, width;
    int minor;     /* of its local tile; if that is not the axis, the threads transpose */
    bool is_async; /* it can go straight to local memory */
} OperandAccess;

OperandAccess operand_access(Codegen *g, const MatrixOperand *operand, const ProductForm *form);
/* The most elements along these loops, up to `most`, for which no load need be split. */
int unsplit_width(Codegen *g, const Term *term, const Loops *loops, int most);
/* Orders the side's lines to suit the access, whose width may shrink. */
void deal_for_access(Tiling *tiling, int side, int steps, OperandAccess *access);
/* Adds the traffic of filling a tile. Returns the registers that it takes. */
int add_loading_cost(StepCost *cost, const ProductForm *form, OperandAccess access, int lines,
                     int steps);
/* The bits of a term that is exactly of this half type, with no trip through float32. */
const Term *raw_bits(Codegen *g, const Term *term, DType half);

typedef struct TileLoader TileLoader;

TileLoader *loader_new(Kernel *k, Size thread, const MatrixOperand *source, OperandAccess access,
                       const LocalTile *tile);
/* A tile arrives in two phases. loader_fetch fills registers, and does nothing if the access is
 * asynchronous. loader_store writes the same part to a buffer of the local tile, or starts the
 * copy. Steps beyond the source's last become zeroes, and lines beyond its last hold anything; it
 * must have at least one line. The first line and step are multiples of the tile's sides. */
void loader_fetch(const TileLoader *loader, Size first_line, Size first_step);
void loader_store(const TileLoader *loader, Size first_line, Size first_step, Size buffer);

#endif
