/* Laying weights out anew, once, in the order in which a kernel reads them. */
#ifndef CODEGEN_STAGES_PACK_H
#define CODEGEN_STAGES_PACK_H

#include "codegen/stages/stage.h"

/* The order [outer...][panel][inner...][column], where `cut` is panel * width + column. The last
 * panel is filled up with zeroes. Loops that a load does not use are left out of its layout. */
typedef struct Panels {
    Loops outer, inner;
    const Symbol *cut;
    int64_t width;
    Size panel, column;
} Panels;

/* Whether the term is a plain function of weights, whose loads can all be packed over the stage's
 * loops without growing. */
bool can_pack(const Stage *stage, const Term *term);
/* How far the address of a load that can be packed moves for one step of the variable. */
int64_t constant_stride(Size address, const Symbol *variable);
/* The term, reading packed copies at `panel` and `column` where it read weights at `cut`. */
const Term *pack_weights(Codegen *g, const Term *term, const Panels *panels);
/* A map that packs any term while the program runs. *packed reads what it wrote. */
Stage *packing_stage(Codegen *g, const Term *term, const Panels *panels, const Term **packed);
/* Packs the weights that the stage reads with a stride along `variable`, so that they have none. */
void pack_along(Codegen *g, Stage *stage, const Symbol *variable);
/* In a smaller size class, which reuses the largest class's packed weights, the width of their
 * panels; else 0. */
int64_t settled_panel_width(const Codegen *g);
/* Makes the stage read its weights where the largest size class packed them. False if it packed
 * none of them. */
bool read_packed_weights(Codegen *g, Stage *stage);

#endif
