/* A flight: one collective of a run, from its start step to its wait step, and its transfer through
 * the host. */
#ifndef RUNTIME_DISTRIBUTED_FLIGHT_H
#define RUNTIME_DISTRIBUTED_FLIGHT_H

#include "plan/symbols.h"
#include "runtime/distributed/groups.h"
#include "runtime/distributed/reduction.h"

typedef struct Flight {
    Arena *arena;
    const Step *step;
    DType dtype;
    int64_t source_count, result_count;
    const int64_t *splits; /* as in pf_collective_arguments */
    CollectiveCall call;   /* in which the members agree on it */

    /* Through the host */
    Team *team;
    const uint8_t *source;
    uint8_t *result;
    Payload *source_copy, *result_copy; /* NULL where the device's own memory serves */
    const int64_t *split_bytes;
    HostReduction reduction;
    Payload *operands;   /* of the piece of a reduction that is under way */
    int64_t done, piece; /* elements of the result: finished, and under way */
    Ticket ticket;
    bool is_under_way, has_landed;
} Flight;

/* In a child of `parent`. Fails if the plan's sizes do not fit together. */
Flight *flight_new(Arena *parent, const Plan *plan, int position, const Solver *solver,
                   Communicator *communicator, const NamedGroup *named);
int64_t flight_bytes(const Flight *flight, int64_t count);

/* These are for a flight through the host, whose team, source and result are set. */

/* Allocates all the memory that it needs, since nothing may fail once it has been promised. */
void flight_prepare(Flight *flight);
/* What this rank must send at the least. MPI's algorithm may send more. */
int64_t flight_least_bytes_sent(const Flight *flight);
/* Moves data without waiting. The verdict must be VERDICT_GO, and the team's earlier flights over.
 */
void flight_advance(Flight *flight);
/* Frees it, and all its payloads but `result_copy`. */
void flight_free(Flight *flight);

#endif
