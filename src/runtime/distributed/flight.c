#include "runtime/distributed/flight.h"

#include "plan/collective.h"

#include <inttypes.h>
#include <string.h>

/* A reduction goes in pieces, so that they stay in the cache, and MPI's buffers for them are small.
 */
enum { PIECE_BYTES = 1 << 20 };

int64_t flight_bytes(const Flight *flight, int64_t count) {
    return count * dtype_bytes(flight->dtype);
}

/* What this rank has for a member, and expects of it. The members compare these. */
static Exchange exchange_with(const Flight *flight, int member) {
    const Collective *collective = &flight->step->collective;
    const Group *group = flight->call.group;
    int64_t sent = flight->source_count, expected = sent;
    if (collective->kind == COLLECTIVE_ALL_TO_ALL) {
        sent = flight->splits[member];
        expected = flight->splits[group->count + member];
    } else if (collective->kind == COLLECTIVE_BROADCAST) {
        sent *= group->own == collective->root;
        expected *= member == collective->root;
    } else if (collective->kind == COLLECTIVE_REDUCE_SCATTER) {
        sent = expected = flight->source_count / group->count;
    }
    return (Exchange){{0, flight_bytes(flight, sent)}, flight_bytes(flight, expected)};
}

/* A .pfx file is not trusted to have sizes that fit together. */
static void check_shares(const Flight *flight) {
    const CollectiveCall *call = &flight->call;
    const CollectiveKind kind = flight->step->collective.kind;
    const Exchange *own = &call->exchanges[call->group->own];
    if (own->sent.bytes != own->expected_bytes) {
        fail(PF_BAD_INPUT, "%s sends itself %" PRId64 " bytes, but expects %" PRId64, call->where,
             own->sent.bytes, own->expected_bytes);
    }
    int64_t sent = 0, received = 0;
    for (int member = 0; member < call->group->count; member++) {
        sent += call->exchanges[member].sent.bytes;
        received += call->exchanges[member].expected_bytes;
    }
    const bool reduces = kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER;
    ENSURE(reduces == (flight->step->collective.reduction != REDUCE_NONE));
    ENSURE(kind != COLLECTIVE_ALL_TO_ALL || sent <= flight_bytes(flight, flight->source_count));
    ENSURE((reduces ? own->expected_bytes : received) ==
           flight_bytes(flight, flight->result_count));
}

static const int64_t *solve_splits(const Flight *flight, const Solver *solver, int members) {
    const Step *step = flight->step;
    ENSURE(step->scalars.count == 2 * members);
    int64_t *splits = NEW_ARRAY(flight->arena, int64_t, step->scalars.count);
    for (int i = 0; i < step->scalars.count; i++) {
        splits[i] = solver_value(solver, step->scalars.items[i]);
        ENSURE(splits[i] >= 0 &&
               splits[i] <= (i < members ? flight->source_count : flight->result_count));
    }
    return splits;
}

Flight *flight_new(Arena *parent, const Plan *plan, int position, const Solver *solver,
                   Communicator *communicator, const NamedGroup *named) {
    const Step *step = &plan->steps.items[position];
    const PlanBuffer *source = &plan->buffers.items[step->buffers.items[0]];
    const PlanBuffer *result = &plan->buffers.items[step->buffers.items[1]];
    Arena *arena = arena_new(parent);
    Flight *flight = NEW(arena, Flight);
    *flight = (Flight){arena, step, source->dtype, solver_extent(solver, source->count),
                       solver_extent(solver, result->count)};
    const char *count = "";
    if (step->collective.kind == COLLECTIVE_ALL_TO_ALL) {
        flight->splits = solve_splits(flight, solver, named->group.count);
    } else {
        count = string_printf(arena, "%" PRId64 " ", flight->source_count);
    }
    const char *what =
        string_printf(arena, "%s%s of %s%s elements", collective_title(arena, &step->collective),
                      named->listing, count, dtype_name(flight->dtype));
    flight->call = call_new(arena, communicator, &named->group, what, step->message);
    for (int member = 0; member < named->group.count; member++) {
        flight->call.exchanges[member] = exchange_with(flight, member);
    }
    check_shares(flight);
    return flight;
}

/* Through the host */

static bool reduces(const Flight *flight) {
    return flight->step->collective.reduction != REDUCE_NONE;
}

/* How many stretches of the source a piece takes from: one for each member's result. */
static int parts_of_source(const Flight *flight) {
    return flight->step->collective.kind == COLLECTIVE_REDUCE_SCATTER ? flight->call.group->count
                                                                      : 1;
}

static int64_t next_piece(const Flight *flight) {
    const int64_t left = flight->result_count - flight->done;
    const int64_t most =
        1 + (PIECE_BYTES - 1) / flight->reduction.operand_bytes / parts_of_source(flight);
    return left < most ? left : most;
}

void flight_prepare(Flight *flight) {
    const CollectiveCall *call = &flight->call;
    if (reduces(flight)) {
        flight->reduction =
            host_reduction(flight->step->collective.reduction, flight->dtype, call->group->count);
        /* The piece's result, then its source. In place, Open MPI would use a tree and not a ring.
         */
        const int64_t operands = next_piece(flight) * (1 + parts_of_source(flight));
        flight->operands = payload_new(&call->communicator->box,
                                       (size_t)(operands * flight->reduction.operand_bytes));
    }
    if (flight->splits) {
        int64_t *bytes = NEW_ARRAY(flight->arena, int64_t, 2 * call->group->count);
        for (int i = 0; i < 2 * call->group->count; i++) {
            bytes[i] = flight_bytes(flight, flight->splits[i]);
        }
        flight->split_bytes = bytes;
    }
}

int64_t flight_least_bytes_sent(const Flight *flight) {
    const Group *group = flight->call.group;
    int64_t bytes = 0;
    for (int member = 0; member < group->count; member++) {
        bytes += member == group->own ? 0 : flight->call.exchanges[member].sent.bytes;
    }
    if (reduces(flight)) {
        bytes = bytes / dtype_bytes(flight->dtype) * flight->reduction.operand_bytes;
    }
    return flight->step->collective.kind == COLLECTIVE_ALL_REDUCE ? 2 * bytes / group->count
                                                                  : bytes;
}

static HostCollective load_piece(Flight *flight) {
    const HostReduction *reduction = &flight->reduction;
    const bool scatters = flight->step->collective.kind == COLLECTIVE_REDUCE_SCATTER;
    flight->piece = next_piece(flight);
    const int64_t bytes = flight->piece * reduction->operand_bytes;
    uint8_t *result = flight->operands->data, *source = result + bytes;
    for (int part = 0; part < parts_of_source(flight); part++) {
        const int64_t first = part * flight->result_count + flight->done;
        reduction_load(reduction, source + part * bytes,
                       flight->source + flight_bytes(flight, first), flight->piece);
    }
    return (HostCollective){scatters ? PATTERN_REDUCE_SCATTER : PATTERN_ALL_REDUCE,
                            source,
                            result,
                            flight->piece,
                            reduction->operand,
                            reduction->combiner};
}

/* A collective without a reduction goes in one piece. */
static HostCollective whole_collective(Flight *flight) {
    const Collective *collective = &flight->step->collective;
    const int64_t bytes = flight_bytes(flight, flight->source_count);
    flight->piece = flight->result_count;
    if (collective->kind == COLLECTIVE_BROADCAST && collective->root == flight->call.group->own) {
        memcpy(flight->result, flight->source, (size_t)bytes);
    }
    const Pattern pattern = collective->kind == COLLECTIVE_BROADCAST    ? PATTERN_BROADCAST
                            : collective->kind == COLLECTIVE_ALL_GATHER ? PATTERN_ALL_GATHER
                                                                        : PATTERN_ALL_TO_ALL;
    return (HostCollective){pattern, flight->source,           flight->result,
                            bytes,   .root = collective->root, .splits = flight->split_bytes};
}

void flight_advance(Flight *flight) {
    Mailbox *box = &flight->call.communicator->box;
    Transport *transport = &box->transport;
    while (!flight->has_landed) {
        if (!flight->is_under_way) {
            const HostCollective next = (reduces(flight) ? load_piece : whole_collective)(flight);
            mailbox_check(box, transport->start(transport, flight->team, &next, &flight->ticket));
        }
        bool done = false;
        mailbox_check(box, transport->test(transport, &flight->ticket, &done));
        flight->is_under_way = !done;
        if (!done) {
            return;
        }
        if (reduces(flight)) {
            reduction_store(&flight->reduction, flight->result + flight_bytes(flight, flight->done),
                            flight->operands->data, flight->piece);
        }
        flight->done += flight->piece;
        flight->has_landed = flight->done == flight->result_count;
    }
}

void flight_free(Flight *flight) {
    payload_release(flight->source_copy);
    payload_release(flight->operands);
    arena_free(flight->arena);
}
