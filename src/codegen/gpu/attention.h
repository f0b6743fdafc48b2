/* What the kernels of attention share: attention.c for many queries, decoding.c for a few. */
#ifndef CODEGEN_GPU_ATTENTION_H
#define CODEGEN_GPU_ATTENTION_H

#include "codegen/gpu/loader.h"
#include "codegen/gpu/softmax.h"

/* attention_work.c */

/* The matrices of the products: attention's first three operands, and a second pair. */
enum { SECOND_QUERY = OPERAND_VALUE + 1, SECOND_KEY, MOST_MATRICES };

/* The part that each loop and operand plays in the kernel, which sums weights times values over
 * the keys. A gradient is such a sum too. Its weights come from the softmax's saved totals, and
 * for a query or a key from a second dot product as well. For a key or a value, the stage's keys
 * play the queries, and its queries the keys. */
typedef struct AttentionRoles {
    const Symbol *query, *key, *feature;
    const Symbol *depths[2]; /* of each pair */
    int pairs;
    const Term *matrices[MOST_MATRICES];
    bool hides_later_keys, hides_earlier_keys; /* than the query, by a causal mask */
} AttentionRoles;

AttentionRoles attention_roles(const Stage *stage);

static inline int matrix_count(const AttentionRoles *roles) {
    return roles->pairs > 1 ? MOST_MATRICES : SECOND_QUERY;
}

/* The position of a pair's queries among the matrices. Its keys follow. */
static inline int queries_of_pair(int pair) {
    return pair ? SECOND_QUERY : OPERAND_QUERY;
}

/* An attention stage as groups see it. Heads that share their keys and values are rows of one
 * matrix, so that those are read once. If groups are too few, each takes only a part of the keys,
 * and a second launch merges the parts. */
typedef struct AttentionWork {
    Codegen *g;
    Stage *stage;
    AttentionRoles roles;
    Loops batch;
    Loops rows; /* the query, then the heads that share keys */
    /* The stage's score is this term times the scale, or -inf where the roles hide a later key. */
    const Term *score;
    double scale;
    Size parts;
    /* NULL unless the keys are split. Their loops start with the part. */
    Stage *sums, *tops, *totals;
} AttentionWork;

/* Whether the stage has no part in training, so that its keys may be split among groups. */
static inline bool only_attends(const Stage *stage) {
    return stage->kind == STAGE_ATTENTION && !stage->attention.keeps_log_totals;
}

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
 * total for the merge. They also store the logarithms of the totals, if the stage keeps those. */
Ref finish_rows(const AttentionWork *work, const AttentionGroup *group, const Softmax *softmax,
                Ref totals, const Size *rows, Size stores);
/* The stage that the finished sums are stored by. */
const Stage *attention_output(const AttentionWork *work);
/* Launches the kernel, and any merge after it. */
void launch_attention(Kernel *k, const AttentionWork *work, const char *kind);

/* attention_plan.c */

/* All the products have the same rows in the same threads. */
typedef struct AttentionBlocks {
    Tiling scores, outputs;
    int pairs, depths[2];
    OperandAccess accesses[MOST_MATRICES];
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
