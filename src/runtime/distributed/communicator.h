/* Ranks work in rounds, such as a compile or a run, each of which succeeds on all of them or fails
 * on all. Within a round, groups of ranks make collective calls. Any two ranks must reach the calls
 * that they share in the same order and for the same purpose; a difference is reported.
 *
 * A collective of MPI or RCCL hangs unless all members enter it, and cannot be cancelled. So a call
 * that leads to one is a two-phase commit. Each member announces its arrival. Once it has seen all
 * arrive and agree, it promises to take part, and the collective runs if all promise. A rank that
 * has promised must learn the decision and abide by it, even if its round fails meanwhile. */
#ifndef RUNTIME_DISTRIBUTED_COMMUNICATOR_H
#define RUNTIME_DISTRIBUTED_COMMUNICATOR_H

#include "runtime/distributed/mailbox.h"

typedef struct Group {
    const int *ranks;
    int count;
    int own; /* this rank's position */
} Group;

typedef struct KnownSubcomm {
    const char *ranks; /* such as "0,2" */
    Subcomm *subcomm;
} KnownSubcomm;

typedef struct pf_communicator {
    Mailbox box; /* its arena holds the communicator */
    Group world;
    int64_t *calls; /* for each rank: how many calls this round has shared with it */
    Envelope news;  /* another rank's failure or farewell that ended this round; else status 0 */
    VEC(KnownSubcomm) subcomms; /* shared by all programs, since making one is slow */
    int holders;
} Communicator;

/* Every rank calls it. */
Communicator *communicator_open(TransportOpener *open, const void *mpi_comm);
/* Keeps it open for the arena's life. */
void communicator_hold(Communicator *communicator, Arena *arena);
/* Gives up what communicator_open gave. The last holder closes it. */
void communicator_release(Communicator *communicator);

/* Among the ranks of this machine; 0 for NULL. */
static inline int local_rank(const Communicator *communicator) {
    return communicator ? communicator->box.transport.local_rank : 0;
}

/* Runs body(data) as a round, and returns once it has succeeded on every rank. `purpose` is such as
 * "the end of a run". With no communicator, only runs the body. */
void take_round(Communicator *communicator, const char *purpose, void (*body)(void *data),
                void *data);
/* Within a round: an all-gather of `text`, with one entry for each rank. */
const char **gather_texts(Communicator *communicator, Arena *arena, const char *what,
                          const char *text);

/* Some bytes of a payload. */
typedef struct Share {
    int64_t offset, bytes;
} Share;

enum { ANY_BYTES = -1 };

/* What passes between this rank and one member, which may be this rank itself. */
typedef struct Exchange {
    Share sent;
    int64_t expected_bytes;
    int64_t serial;
    bool heard;
    int promises; /* that the member has made */
    Payload *payload;
    const uint8_t *received; /* complete when the call is */
} Exchange;

typedef struct CollectiveCall {
    Communicator *communicator;
    const Group *group;
    const char *what;    /* must be the same on all members */
    const char *where;   /* for messages; may be "" */
    Exchange *exchanges; /* one for each member */
    int promises;        /* that this rank has made */
    Payload *payload;
} CollectiveCall;

/* The caller sets `sent` and `expected_bytes` of each exchange. */
CollectiveCall call_new(Arena *arena, Communicator *communicator, const Group *group,
                        const char *what, const char *where);
/* Announces this rank's arrival, and sends each member its share of the payload, which the call
 * takes over; with NULL, only the share's size. */
void call_send(CollectiveCall *call, Payload *payload);
/* Whether all members had arrived at the last poll. Fails if one of them disagrees. */
bool call_is_complete(CollectiveCall *call);
/* Polls until is_done(data), which must not be true before the call is complete. */
void call_wait_until(CollectiveCall *call, bool (*is_done)(void *data), void *data);
void call_wait(CollectiveCall *call);

typedef enum Decision { DECISION_OPEN, DECISION_COMMIT, DECISION_ABORT } Decision;

/* For a call that is complete. After a DECISION_COMMIT it may promise again, for a further step. */
void call_promise(CollectiveCall *call);
/* The decision on the latest promise, as of the last poll. All members that have promised reach the
 * same one. */
Decision call_decision(CollectiveCall *call);
/* Promises, and waits for the decision. Fails only if that is DECISION_ABORT. */
void call_commit(CollectiveCall *call);
/* Polls until is_done(data), whatever other ranks report meanwhile. */
void poll_until(Communicator *communicator, bool (*is_done)(void *data), void *data);

/* Releases its payloads. */
void call_clear(CollectiveCall *call);

#endif
