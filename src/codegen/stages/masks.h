/* What a mask hides from attention, so that kernels can skip it. */
#ifndef CODEGEN_STAGES_MASKS_H
#define CODEGEN_STAGES_MASKS_H

#include "codegen/stages/stage.h"

/* A run of keys is skipped if it is hidden from a whole run of queries. */
enum { KEY_RUN = 32, QUERY_RUN = 32 };

/* Adds stages that find which runs of keys the queries can see, and gives attention the operands
 * from OPERAND_SEEN on. Layers with the same mask share those stages. */
void summarise_masks(Codegen *g, int least_keys);

static inline bool has_mask_summary(const Stage *attention) {
    return attention->operands[OPERAND_SEEN] != NULL;
}

#endif
