/* One thread's accumulators for a product with a packed weight, whose words it unpacks in
 * registers. */
#ifndef CODEGEN_EMIT_PACKED_TILE_H
#define CODEGEN_EMIT_PACKED_TILE_H

#include "codegen/emit/emit.h"
#include "codegen/stages/quantised.h"

enum { MOST_PACKED_ROWS = 14, MOST_PACKED_VECTORS = 4 };

typedef struct PackedSums {
    Ref items[MOST_PACKED_ROWS][MOST_PACKED_VECTORS];
} PackedSums;

/* A tile that runs past the last row, or the last panel of columns, repeats that one. */
typedef struct PackedTile {
    Kernel *k;
    const PackedProduct *product;
    InputWords words;   /* if the product's input is quantised */
    Substitution point; /* the batch */
    int rows, vectors;
    Lanes lanes;
    Size first_row, first_column;
} PackedTile;

/* A term of the product's rows and depth, at one of the tile's rows. */
const Term *packed_tile_row(const PackedTile *tile, const Term *term, int row, Size depth);
/* Where the weights for one of the tile's vectors lie. */
PackedPlace packed_tile_place(const PackedTile *tile, Size vector, Size depth);
/* On a CPU, prefetches the weight some way beyond that vector's words. */
void packed_tile_prefetch(const PackedTile *tile, Size vector, Size depth, int vectors);

/* Variables that start as 0. */
PackedSums packed_sums_new(const PackedTile *tile, DType dtype);
/* Adds the products for `length` depths from `start`, which lie in one group of the weight. If the
 * input is quantised, they are exactly one of its groups. */
void packed_tile_add(const PackedTile *tile, const PackedSums *sums, Size start, int64_t length);

#endif
