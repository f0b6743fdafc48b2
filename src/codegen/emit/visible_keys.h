/* Reads an attention stage's mask summary for a block of queries: see stages/masks.h */
#ifndef CODEGEN_EMIT_VISIBLE_KEYS_H
#define CODEGEN_EMIT_VISIBLE_KEYS_H

#include "codegen/emit/emit.h"
#include "codegen/stages/masks.h"

typedef struct QueryBlock {
    const Stage *stage;
    const Substitution *point; /* the batch */
    Size first, count;         /* all of them exist */
    Loops heads; /* the batch loops that `point` leaves open: the block covers all of them */
} QueryBlock;

/* No query of the block sees a key outside this span. `first` is a multiple of KEY_RUN, and is not
 * beyond `end`. */
typedef struct KeySpan {
    Size first, end;
} KeySpan;

/* Also takes a causal mask into account, and works for a stage without a summary. */
KeySpan emit_key_span(Kernel *k, const QueryBlock *block);
/* Opens a level that runs if some query may see any of the `count` keys from `first`, all of which
 * must exist. */
void k_if_keys_seen(Kernel *k, const QueryBlock *block, Size first, Size count);

#endif
