/* What is decided about a Winograd convolution before its kernel is built. */
#ifndef CODEGEN_CPU_WINOGRAD_H
#define CODEGEN_CPU_WINOGRAD_H

#include "codegen/cpu/cpu.h"

enum { MAX_PATCH = 6 };

/* A patch is transformed only if its windows' peaks are within this factor of each other. */
#define WINOGRAD_MOST_SPREAD 16
/* Nothing overflows with inputs up to 2^50 / 2^-40 and weights up to 2^20. */
#define WINOGRAD_MOST_INPUT 0x1p50
#define WINOGRAD_LEAST_SCALE 0x1p-40F
#define WINOGRAD_MOST_WEIGHT 0x1p20F

/* In one dimension, outputs = output * ((weight * taps) . (input * patch)). */
typedef struct Filtering {
    int size;
    double input[MAX_PATCH][MAX_PATCH], weight[MAX_PATCH][3], output[MAX_PATCH - 2][MAX_PATCH];
} Filtering;

typedef struct WinogradWeights {
    Buffer *transformed; /* [panel][position][channel][column]; NULL if the kernel does that */
    Buffer *plain;       /* [panel][channel][tap][column] */
    /* Each input channel's greatest weight, as a share of the greatest of all. Inputs are compared
     * after scaling by it, so that channels may have any units. */
    Buffer *channel_scales;
} WinogradWeights;

typedef struct Winograd {
    const Filtering *filtering;
    /* The stage's loops: down and across the output and the window, and over both channels */
    const Symbol *place[2], *tap[2], *channel, *column;
    Loops patches; /* the images, then `patch` */
    Size patch[2];
    TileShape tile;
    int64_t block_tiles, block_panels;
    bool transforms_weights; /* as it runs, rather than when the plan is made */
    int64_t chunk_channels;  /* how many channels' weights it then transforms at a time */
    WinogradWeights weights;
} Winograd;

static inline int64_t winograd_block_rows(const Winograd *w) {
    return w->block_tiles * w->tile.rows;
}

static inline int64_t winograd_panel_width(const Winograd *w) {
    return (int64_t)w->tile.vectors * w->tile.lanes;
}

/* The arrays of a block of patches, for each position in a patch. */
typedef struct WinogradBlock {
    Buffer *patches;  /* [position][patch][channel] */
    Buffer *products; /* [position][patch][column] */
} WinogradBlock;

WinogradBlock winograd_block_new(Kernel *k, const Winograd *w);
/* Loads from the two arrays. */
const Term *winograd_patch(Codegen *g, const Winograd *w, const WinogradBlock *block, Size position,
                           Size patch, Size channel);
const Term *winograd_product(Codegen *g, const Winograd *w, const WinogradBlock *block,
                             Size position, Size patch, Size column);
/* Where `weights.plain` has the start of a row of the panel. */
Size winograd_plain_address(const Winograd *w, Size panel, Size channel, Size down, Size across);
/* Fills the block's products for one panel of the weights. */
void winograd_multiply(Kernel *k, const Winograd *w, const WinogradBlock *block, Size panel);

/* False unless the contraction is such a convolution, and this would be faster. Its input may be
 * a load, or a load padded with zeroes. */
bool plan_winograd(Codegen *g, const Stage *stage, Winograd *w);
/* Pads the input in a separate stage, for a convolution that absorbed its padding for Winograd's
 * method and then does not use that method. */
void pad_beforehand(Codegen *g, Stage *stage);
/* Fills in w->weights. False if their values rule the method out. */
bool pack_winograd_weights(Codegen *g, const Term *weight, Winograd *w);
void cpu_schedule_winograd(Codegen *g, Stage *stage, const Winograd *w);

#endif
