#include "runtime/distributed/pending.h"

#include "plan/collective.h"

#include <inttypes.h>
#include <string.h>

/* A reduction goes in pieces, so that they stay in the cache, and MPI's buffers for them are small.
 */
enum { PIECE_BYTES = 1 << 20 };

int64_t pending_bytes(const PendingCollective *pending, int64_t count) {
    return count * dtype_bytes(pending->dtype);
}

/* What this rank has for a member, and expects of it. The members compare these. */
static Exchange exchange_with(const PendingCollective *pending, int member) {
    const Collective *collective = &pending->step->collective;
    const Group *group = pending->call.group;
    int64_t sent = pending->source_count, expected = sent;
    if (collective->kind == COLLECTIVE_ALL_TO_ALL) {
        sent = pending->splits[member];
        expected = pending->splits[group->count + member];
    } else if (collective->kind == COLLECTIVE_BROADCAST) {
        sent *= group->own == collective->root;
        expected *= member == collective->root;
    } else if (collective->kind == COLLECTIVE_REDUCE_SCATTER) {
        sent = expected = pending->source_count / group->count;
    }
    return (Exchange){{0, pending_bytes(pending, sent)}, pending_bytes(pending, expected)};
}

/* A .pfx file is not trusted to have sizes that fit together. */
static void check_shares(const PendingCollective *pending) {
    const CollectiveCall *call = &pending->call;
    const CollectiveKind kind = pending->step->collective.kind;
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
    ENSURE(reduces == (pending->step->collective.reduction != REDUCE_NONE));
    ENSURE(kind != COLLECTIVE_ALL_TO_ALL || sent <= pending_bytes(pending, pending->source_count));
    ENSURE((reduces ? own->expected_bytes : received) ==
           pending_bytes(pending, pending->result_count));
}

static const int64_t *solve_splits(const PendingCollective *pending, const Solver *solver,
                                   int members) {
    const Step *step = pending->step;
    ENSURE(step->scalars.count == 2 * members);
    int64_t *splits = NEW_ARRAY(pending->arena, int64_t, step->scalars.count);
    for (int i = 0; i < step->scalars.count; i++) {
        splits[i] = solver_value(solver, step->scalars.items[i]);
        ENSURE(splits[i] >= 0 &&
               splits[i] <= (i < members ? pending->source_count : pending->result_count));
    }
    return splits;
}

PendingCollective *pending_new(Arena *parent, const Plan *plan, int position, const Solver *solver,
                               Communicator *communicator, const NamedGroup *named) {
    const Step *step = &plan->steps.items[position];
    const PlanBuffer *source = &plan->buffers.items[step->buffers.items[0]];
    const PlanBuffer *result = &plan->buffers.items[step->buffers.items[1]];
    Arena *arena = arena_new(parent);
    PendingCollective *pending = NEW(arena, PendingCollective);
    *pending = (PendingCollective){arena, step, source->dtype, solver_extent(solver, source->count),
                                   solver_extent(solver, result->count)};
    const char *count = "";
    if (step->collective.kind == COLLECTIVE_ALL_TO_ALL) {
        pending->splits = solve_splits(pending, solver, named->group.count);
    } else {
        count = string_printf(arena, "%" PRId64 " ", pending->source_count);
    }
    const char *what =
        string_printf(arena, "%s%s of %s%s elements", collective_title(arena, &step->collective),
                      named->listing, count, dtype_name(pending->dtype));
    pending->call = call_new(arena, communicator, &named->group, what, step->message);
    for (int member = 0; member < named->group.count; member++) {
        pending->call.exchanges[member] = exchange_with(pending, member);
    }
    check_shares(pending);
    return pending;
}

/* Through the host */

static bool reduces(const PendingCollective *pending) {
    return pending->step->collective.reduction != REDUCE_NONE;
}

/* How many stretches of the source a piece takes from: one for each member's result. */
static int parts_of_source(const PendingCollective *pending) {
    return pending->step->collective.kind == COLLECTIVE_REDUCE_SCATTER ? pending->call.group->count
                                                                       : 1;
}

static int64_t next_piece(const PendingCollective *pending) {
    const int64_t left = pending->result_count - pending->done;
    const int64_t most =
        1 + (PIECE_BYTES - 1) / pending->reduction.operand_bytes / parts_of_source(pending);
    return left < most ? left : most;
}

void pending_prepare(PendingCollective *pending) {
    const CollectiveCall *call = &pending->call;
    if (reduces(pending)) {
        pending->reduction =
            host_reduction(pending->step->collective.reduction, pending->dtype, call->group->count);
        /* Room for a piece's result and then its source. They are kept apart, since for a reduction
         * in place Open MPI uses a tree, which sends more than its ring. */
        const int64_t operands = next_piece(pending) * (1 + parts_of_source(pending));
        pending->operands = payload_new(&call->communicator->box,
                                        (size_t)(operands * pending->reduction.operand_bytes));
    }
    if (pending->splits) {
        int64_t *bytes = NEW_ARRAY(pending->arena, int64_t, 2 * call->group->count);
        for (int i = 0; i < 2 * call->group->count; i++) {
            bytes[i] = pending_bytes(pending, pending->splits[i]);
        }
        pending->split_bytes = bytes;
    }
}

int64_t pending_least_bytes_sent(const PendingCollective *pending) {
    const Group *group = pending->call.group;
    int64_t bytes = 0;
    for (int member = 0; member < group->count; member++) {
        bytes += member == group->own ? 0 : pending->call.exchanges[member].sent.bytes;
    }
    if (reduces(pending)) {
        bytes = bytes / dtype_bytes(pending->dtype) * pending->reduction.operand_bytes;
    }
    return pending->step->collective.kind == COLLECTIVE_ALL_REDUCE ? 2 * bytes / group->count
                                                                   : bytes;
}

static HostCollective load_piece(PendingCollective *pending) {
    const HostReduction *reduction = &pending->reduction;
    const bool scatters = pending->step->collective.kind == COLLECTIVE_REDUCE_SCATTER;
    pending->piece = next_piece(pending);
    const int64_t bytes = pending->piece * reduction->operand_bytes;
    uint8_t *result = pending->operands->data, *source = result + bytes;
    for (int part = 0; part < parts_of_source(pending); part++) {
        const int64_t first = part * pending->result_count + pending->done;
        reduction_load(reduction, source + part * bytes,
                       pending->source + pending_bytes(pending, first), pending->piece);
    }
    return (HostCollective){scatters ? PATTERN_REDUCE_SCATTER : PATTERN_ALL_REDUCE,
                            source,
                            result,
                            pending->piece,
                            reduction->operand,
                            reduction->combiner};
}

/* A collective without a reduction goes in one piece. */
static HostCollective whole_collective(PendingCollective *pending) {
    const Collective *collective = &pending->step->collective;
    const int64_t bytes = pending_bytes(pending, pending->source_count);
    pending->piece = pending->result_count;
    if (collective->kind == COLLECTIVE_BROADCAST && collective->root == pending->call.group->own) {
        memcpy(pending->result, pending->source, (size_t)bytes);
    }
    const Pattern pattern = collective->kind == COLLECTIVE_BROADCAST    ? PATTERN_BROADCAST
                            : collective->kind == COLLECTIVE_ALL_GATHER ? PATTERN_ALL_GATHER
                                                                        : PATTERN_ALL_TO_ALL;
    return (HostCollective){pattern, pending->source,          pending->result,
                            bytes,   .root = collective->root, .splits = pending->split_bytes};
}

void pending_advance(PendingCollective *pending) {
    Mailbox *box = &pending->call.communicator->box;
    Transport *transport = &box->transport;
    while (!pending->is_done) {
        if (!pending->is_under_way) {
            const HostCollective next = (reduces(pending) ? load_piece : whole_collective)(pending);
            mailbox_check(box,
                          transport->start(transport, pending->subcomm, &next, &pending->request));
        }
        bool done = false;
        mailbox_check(box, transport->test(transport, &pending->request, &done));
        pending->is_under_way = !done;
        if (!done) {
            return;
        }
        if (reduces(pending)) {
            reduction_store(&pending->reduction,
                            pending->result + pending_bytes(pending, pending->done),
                            pending->operands->data, pending->piece);
        }
        pending->done += pending->piece;
        pending->is_done = pending->done == pending->result_count;
    }
}

void pending_free(PendingCollective *pending) {
    payload_release(pending->source_copy);
    payload_release(pending->operands);
    arena_free(pending->arena);
}
