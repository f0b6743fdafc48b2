/* What both families share of scans, sorts, scatters and segments: the stages whose result depends
 * on the order of their inner loops. None uses atomics, so every run gives the same bits. */
#ifndef CODEGEN_EMIT_ORDERED_H
#define CODEGEN_EMIT_ORDERED_H

#include "codegen/emit/condition.h"
#include "codegen/emit/emit.h"
#include "codegen/stages/fuse.h"

/* Small tools: ordered.c */

Ref k_index_as(Kernel *k, Size size, DType dtype);
/* The value of an integer variable, which is known to run from 0 to below `limit`. */
Size k_get_index(Kernel *k, Ref variable, Size limit);
/* The most bits that the size can need. */
int most_bits(Size size);
/* Adds a launch that does part of the stage's work. Profiles count none of the stage's arithmetic
 * for it. */
void launch_part(Kernel *k, const char *kind, const Stage *stage);

/* `for (VectorLoop v = {k, count, width}; vector_loop_next(&v);)` has its body emit two loops over
 * `count` elements: one in whole vectors, and one in scalars for the rest. */
typedef struct VectorLoop {
    Kernel *k;
    Size count;
    int width;
    int part, depth;
    Lanes lanes;
    Size position; /* of each lane */
} VectorLoop;

bool vector_loop_next(VectorLoop *v);

/* Scans: scan.c */

/* The length of the row at this point, and a variable that starts as its initial value. */
Size scan_length(const Stage *stage, const Substitution *point);
const Term *scan_initial(Codegen *g, const Stage *stage, const Substitution *point);
/* Cuts each row into blocks and makes each block a row, whose initial value combines the blocks
 * before it. Adds the launches that compute those values, the last of them by `schedule_scan`. */
void split_scan(Codegen *g, Stage *stage, int64_t block, void (*schedule_scan)(Codegen *, Stage *));

/* Sorts: merge.c. An entry is a key and its position: a vector of two integers. */

/* The dtype of an entry: wide enough for both key and position. */
DType entry_dtype(const Stage *sort, bool positions_fit_32_bits);
/* Room for an entry for each key. */
Buffer *entries_new(Codegen *g, const Stage *sort, DType dtype);
Ref entry_new(Kernel *k, const Stage *sort, const Substitution *point, Size position, DType dtype);
Ref entry_load(Kernel *k, const Buffer *entries, Size place);
void entry_store(Kernel *k, const Buffer *entries, Size place, Ref entry);
Ref entry_key(Kernel *k, Ref entry);
Ref entry_position(Kernel *k, Ref entry);
/* Stores the position that has this rank in its row, if the stage wants that rank. */
void store_ranked(Kernel *k, const Stage *sort, const Substitution *point, Size rank, Ref position);

/* Rows of entries that are sorted in runs. */
typedef struct SortedRuns {
    Buffer *entries;
    Size length;     /* of a run: a multiple of `span` */
    int most_merges; /* that can be needed to make one run of a row */
    int span;        /* the entries that one thread merges */
    int group_size;
    bool for_cpu;
} SortedRuns;

/* Finishes the sort wherever a row is longer than a run. */
void merge_runs(Codegen *g, const Stage *sort, SortedRuns runs);

/* Scatters: ordered.c */

/* Whether a step of this loop only moves the target element by `stride`, and reads no new index. */
bool scatters_slices(const Stage *scatter, const Symbol *loop, Size *stride);
/* Combines the stage's value at this point into the element, which may differ from lane to lane. */
void scatter_into(Kernel *k, const Stage *scatter, const Substitution *point, Size element,
                  Lanes lanes);
/* The same for the element that operand 0 gives, if it gives one. */
void scatter_point(Kernel *k, const Stage *scatter, const Substitution *point);

/* Segments: segments.c */

/* A thread keeps up to `vectors` accumulators of up to `lanes` neighbouring results. */
void schedule_segments(Kernel *k, const Stage *stage, int lanes, int vectors);

#endif
