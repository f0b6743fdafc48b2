/* Fusion: fewer stages, and fewer trips through memory. */
#ifndef CODEGEN_STAGES_FUSE_H
#define CODEGEN_STAGES_FUSE_H

#include "codegen/stages/stage.h"

/* Drops stages that nothing reads, inlines a map into its only reader, and makes a map the
 * epilogue of the reduction or contraction that it alone reads. Tidies every stage's loops. */
void fuse_stages(Codegen *g);

/* Turns the second product of each attention that is spelled out into an attention stage, which
 * leaves the stages before it unread. For stages as they were lowered. */
void fuse_attention(Codegen *g);

/* Makes one buffer of a copy and its original wherever the two are never needed apart, so that
 * state, what loops carry, and tensors that are scattered into are updated in place. */
void remove_copies(Codegen *g);

/* Maps and reductions that one kernel runs row by row: each row needs only the same row of what
 * the earlier ones wrote. The stages are copies whose outer loops have become `row`. */
typedef struct RowGroup {
    Stages stages;
    const Symbol *row; /* its limit is the number of rows */
    /* The buffers that the group writes and nothing else reads, each with a constant length per
     * row */
    VEC(Buffer *) interior;
} RowGroup;

/* To be called once the stages are final, before any group is sought. */
void note_buffer_lifetimes(Codegen *g);
/* The longest group that starts at stage `first`; it is empty if that would be only one stage.
 * Groups have at least `least_rows` rows unless all their work is below `small_work`. */
RowGroup find_row_group(Codegen *g, int first, int64_t least_rows, int64_t small_work);
/* Moves an interior buffer to `place`, a load in which `element` is the position in the row. */
void row_group_move(Codegen *g, RowGroup *group, const Buffer *buffer, const Term *place,
                    const Symbol *element);
/* Moves an interior buffer to an array in this space that holds one row. */
void row_group_localise(Codegen *g, RowGroup *group, Buffer *buffer, pf_space space);

/* The number of loads with unit stride along the variable, minus the number with another stride.
 * Weights do not count, as they can be packed either way. */
int contiguity(const Term *term, const Symbol *variable);
/* Whether neighbours in memory go to the same result, rather than to neighbouring ones. */
bool reduces_along_memory(const Stage *stage);
/* For a reduction with few results: returns a stage that reduces `parts` pieces of the outermost
 * inner loop, and changes `stage` to combine those. */
Stage *split_reduction(Codegen *g, Stage *stage, int64_t parts);
/* Turns a contraction into the reduction of a product. */
void contraction_as_reduction(Stage *stage);

/* For choices that cannot wait for the real size: a typical value of it, in the size class that is
 * being scheduled. A kernel must still be right for every other value. */
int64_t size_guess(Size size);
/* Until guess_as_usual, makes the guess for this size `typical`, or the sample's value if that is
 * larger, and within the range. */
void guess_within(Size size, Range range, int64_t typical);
void guess_as_usual(Size size);

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

#endif
