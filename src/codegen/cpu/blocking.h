/* How a contraction is cut into register tiles and cache blocks. */
#ifndef CODEGEN_CPU_BLOCKING_H
#define CODEGEN_CPU_BLOCKING_H

#include "codegen/cpu/cpu.h"

/* The part that each loop and operand plays. */
typedef struct Roles {
    int scalar;           /* the position of the operand that is broadcast */
    const Symbol *column; /* the loop that only the vector operand uses */
    Loops rows;           /* only the scalar operand uses these */
    Loops batch;
    bool overruns; /* the rows are one loop of varying length, and a tile may run past its end */
} Roles;

typedef struct Blocking {
    TileShape tile;
    Size tiles, panels;
    int64_t block_tiles, block_panels;
    Size depth_step; /* of the outermost inner loop; all of it unless the sum is made in parts */
    Size depth_blocks;
    /* The rows stream past a cached panel, rather than the panels past cached rows. */
    bool rows_stream;
} Blocking;

Roles assign_roles(const Stage *stage);
/* The same, when the caller chooses the operand along which the vectors run. */
Roles roles_with_vector(const Stage *stage, int vector);
Blocking choose_blocking(Codegen *g, const Stage *stage, const Roles *roles);
/* Whether a tile's rows lie at fixed distances, so that one address register serves them all. */
bool rows_are_regular(const Loops *rows, int count);

#endif
