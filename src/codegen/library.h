/* Matrix products that the backend's library computes, in place of generated kernels. */
#ifndef CODEGEN_LIBRARY_H
#define CODEGEN_LIBRARY_H

#include "codegen/stages/stage.h"

/* Before fusion: makes a STAGE_LIBRARY of each float32 product of two matrices. Its operands and
 * result stay in memory, so the work around it is done by other stages. */
void give_products_to_library(Codegen *g);
void add_library_step(Codegen *g, Stage *stage);

#endif
