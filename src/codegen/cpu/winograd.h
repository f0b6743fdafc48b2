/* What is decided about a Winograd convolution before its kernel is built. */
#ifndef CODEGEN_CPU_WINOGRAD_H
#define CODEGEN_CPU_WINOGRAD_H

#include "codegen/cpu/cpu.h"

enum { MAX_PATCH = 6 };

/* In one dimension, outputs = output * ((weight * taps) . (input * patch)). */
typedef struct Filtering {
    int size;
    double input[MAX_PATCH][MAX_PATCH], weight[MAX_PATCH][3], output[MAX_PATCH - 2][MAX_PATCH];
} Filtering;

typedef struct Winograd {
    const Filtering *filtering;
    /* The stage's loops: down and across the output and the window, and over both channels */
    const Symbol *place[2], *tap[2], *channel, *column;
    Loops patches; /* the images, then `patch` */
    Size patch[2];
    TileShape tile;
    int64_t block_tiles, block_panels;
} Winograd;

/* False unless the contraction is such a convolution, and this would be faster. Its input may be
 * a load, or a load padded with zeroes. */
bool plan_winograd(Codegen *g, const Stage *stage, Winograd *w);
/* For a convolution that took its padding in for Winograd's sake, and is tuned to do without. */
void pad_beforehand(Codegen *g, Stage *stage);
Buffer *winograd_weights(Codegen *g, const Term *weight, const Winograd *w);
void cpu_schedule_winograd(Codegen *g, Stage *stage, const Winograd *w);

#endif
