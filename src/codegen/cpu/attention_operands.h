/* These change the stage's operands, and schedule the kernels that fill the new ones. */
#ifndef CODEGEN_CPU_ATTENTION_OPERANDS_H
#define CODEGEN_CPU_ATTENTION_OPERANDS_H

#include "codegen/cpu/cpu.h"

/* The variables that index packed values in place of the feature. NULL if the values are not
 * packed. */
typedef struct ValuePanels {
    const Symbol *panel, *within;
} ValuePanels;

/* Packs long keys and values that many blocks of queries read. */
ValuePanels pack_keys_and_values(Codegen *g, Stage *stage, int64_t block_width, int value_rows);
/* Makes the score's masks and biases consecutive along the queries. Returns whether the score may
 * be worked out for a whole block, past the last query. */
bool arrange_masks(Codegen *g, Stage *stage, int block_width);

#endif
