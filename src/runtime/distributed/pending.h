/* One collective of a run, from its start step to its wait step, and its transfer through the
 * host. */
#ifndef RUNTIME_DISTRIBUTED_PENDING_H
#define RUNTIME_DISTRIBUTED_PENDING_H

#include "plan/symbols.h"
#include "runtime/distributed/groups.h"
#include "runtime/distributed/reduction.h"

typedef struct PendingCollective {
    Arena *arena;
    const Step *step;
    DType dtype;
    int64_t source_count, result_count;
    const int64_t *splits; /* as in pf_collective_arguments */
    CollectiveCall call;   /* in which the members agree on it */

    /* Through the host */
    Subcomm *subcomm;
    const uint8_t *source;
    uint8_t *result;
    Payload *source_copy, *result_copy; /* NULL where the device's own memory serves */
    const int64_t *split_bytes;
    HostReduction reduction;
    Payload *operands;   /* of the piece of a reduction that is under way */
    int64_t done, piece; /* elements of the result: finished, and under way */
    TransportRequest request;
    bool is_under_way, is_done;
} PendingCollective;

/* In a child of `parent`. Fails if the plan's sizes do not fit together. */
PendingCollective *pending_new(Arena *parent, const Plan *plan, int position, const Solver *solver,
                               Communicator *communicator, const NamedGroup *named);
int64_t pending_bytes(const PendingCollective *pending, int64_t count);

/* These are for one that goes through the host, whose subcomm, source and result are set. */

/* Allocates all the memory that it needs, since nothing may fail once it has been promised. */
void pending_prepare(PendingCollective *pending);
/* What this rank must send at the least. MPI's algorithm may send more. */
int64_t pending_least_bytes_sent(const PendingCollective *pending);
/* Moves data without waiting. The decision must be DECISION_COMMIT, and the earlier collectives of
 * its subcomm done.
 */
void pending_advance(PendingCollective *pending);
/* Frees it, and all its payloads but `result_copy`. */
void pending_free(PendingCollective *pending);

#endif
