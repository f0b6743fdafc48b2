/* What the kernels of attention share: attention.c for many queries, decoding.c for a few. */
#ifndef CODEGEN_GPU_ATTENTION_H
#define CODEGEN_GPU_ATTENTION_H

#include "codegen/gpu/loader.h"
#include "codegen/gpu/softmax.h"

/* attention_work.c */

/* An attention stage as groups see it. Heads that share their keys and values are rows of one
 * matrix, so that those are read once. If groups are too few, each takes only a part of the keys,
 * and a second launch merges the parts. */
typedef struct AttentionWork {
    Codegen *g;
    Stage *stage;
    Loops batch;
    Loops rows; /* the query, then the heads that share keys */
    /* The stage's score is this term times the scale, or -inf where a causal mask hides the key. */
    const Term *score;
    double scale;
    Size parts;
    /* NULL unless the keys are split. Their loops start with the part. */
    Stage *sums, *tops, *totals;
} AttentionWork;

AttentionWork attention_work(Codegen *g, Stage *stage);
/* Splits the keys into parts if groups of this many rows would leave the device idle. */
void split_keys_if_idle(AttentionWork *work, int rows_a_group);

/* One group's share of the work. */
typedef struct AttentionGroup {
    Substitution point; /* the batch and the part */
    Size first_row;
    Size first_block, end_block, blocks; /* of keys; the last is their number in the stage */
} AttentionGroup;

AttentionGroup place_attention_group(Kernel *k, const AttentionWork *work, int rows, int keys);
/* The point of one of the group's rows. A row beyond the last is clamped to the last. */
Substitution attention_row(const AttentionWork *work, const AttentionGroup *group, Size row);
/* The number of keys that the row at this point may see, by the causal mask. */
Size keys_in_sight(const AttentionWork *work, const Substitution *row);
/* The work's score for these dot products; `point` has the row and the keys. */
Ref emit_score(Kernel *k, const AttentionWork *work, const Substitution *point, Ref dots,
               Lanes lanes);
/* Takes each row's total, one to a lane, and gives the factors that normalise the weighted sums.
 * With split keys those are 1, and the threads for which `stores` holds save each row's maximum and
 * total for the merge. */
Ref finish_rows(const AttentionWork *work, const AttentionGroup *group, const Softmax *softmax,
                Ref totals, const Size *rows, Size stores);
/* The stage that the finished sums are stored by. */
const Stage *attention_output(const AttentionWork *work);
/* Launches the kernel, and any merge after it. */
void launch_attention(Kernel *k, const AttentionWork *work, const char *kind);

/* attention_plan.c */

/* The two products have the same rows in the same threads. */
typedef struct AttentionBlocks {
    Tiling scores, outputs;
    int depth;
    OperandAccess accesses[OPERAND_SCORE];
    bool holds_queries, holds_weights; /* in registers, rather than in local memory */
    int exchange; /* the bit of the thread number that pairs threads to exchange weights, or 0 */
} AttentionBlocks;

MatrixOperand attention_operand(const AttentionWork *work, int position);
/* Also decides whether the keys are split. */
AttentionBlocks plan_attention(AttentionWork *work);

/* decoding.c */

enum { FEW_ROWS = 4 };

void schedule_decoding(AttentionWork *work);

#endif
