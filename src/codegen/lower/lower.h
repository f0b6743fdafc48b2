/* Lowering: from primitive operators to stages. Rearranging a tensor makes no stage at all, only
 * another way to address the same buffer. */
#ifndef CODEGEN_LOWER_LOWER_H
#define CODEGEN_LOWER_LOWER_H

#include "codegen/stages/stage.h"
#include "ir/args.h"

/* Appends the program's stages to g->stages, and its ports and symbols to the plan. */
void lower_program(Codegen *g, const Program *program);

#endif
