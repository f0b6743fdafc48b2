/* Messages between ranks: an envelope of fixed size, and perhaps a payload.
 *
 * A message is received as soon as it comes, wanted or not, into memory that the mailbox owns. So a
 * rank can stop waiting at any point: whatever is still under way ends by itself, and is dropped
 * since it belongs to a past round. */
#ifndef RUNTIME_DISTRIBUTED_MAILBOX_H
#define RUNTIME_DISTRIBUTED_MAILBOX_H

#include "base/arena.h"
#include "runtime/distributed/transport.h"

/* Memory for a payload. It lasts until payload_release or the end of its round, and beyond that
 * while it is in transit. */
typedef struct Payload {
    uint8_t *data;
    size_t room;
    int64_t round;
    int in_transit; /* how many messages read or write it */
} Payload;

typedef enum MessageKind {
    MESSAGE_ARRIVAL, /* the sender has come to call number `serial` of those that we share */
    MESSAGE_PROMISE, /* it will carry out that call, if all the members promise to */
    MESSAGE_PROBE,   /* the sender is waiting for our arrival at call number `serial` */
    MESSAGE_FAILURE, /* the sender has given up this round, and will promise nothing more in it */
    MESSAGE_FAREWELL /* the sender takes part in neither this round nor any later one */
} MessageKind;

typedef struct Envelope {
    int32_t kind, sender;
    int64_t round, serial;
    int64_t bytes;        /* of the payload */
    int64_t share_bytes;  /* that the sender has for us in this call, by whatever route */
    uint64_t fingerprint; /* of all of `what`, which may be cut short here */
    int32_t status;       /* of a failure */
    int32_t origin;       /* the rank where a probe or a failure began */
    int32_t number;       /* a probe's hops; which of its call's promises this is */
    char what[200];
    char text[764];
} Envelope;

typedef struct Message {
    Envelope envelope;
    Payload *payload; /* NULL if it has no bytes */
} Message;

typedef struct Transfer {
    TransportRequest request;
    Payload *payload;
} Transfer;

typedef struct Mailbox {
    Arena *arena;
    Transport transport;
    int64_t round;
    VEC(Message) messages; /* in no order; a payload may still be in transit */
    VEC(Payload *) payloads;
    VEC(Transfer) transfers;
    Envelope incoming;
    TransportRequest listening;
    bool listens;
    bool broken; /* MPI has failed, or an envelope has lost its payload: no more can be trusted */
} Mailbox;

/* Takes the result of one of the transport's entries. */
void mailbox_check(Mailbox *box, bool succeeded);

Payload *payload_new(Mailbox *box, size_t bytes);
/* Takes NULL. */
void payload_release(Payload *payload);

/* Fills in the sender and the round. The payload is `envelope->bytes` from `offset` on. */
void mailbox_send(Mailbox *box, int to, const Envelope *envelope, Payload *payload, size_t offset);
/* Takes in what has come, without waiting. */
void mailbox_poll(Mailbox *box);
/* The last message takes its place. The payload is the caller's. */
void mailbox_remove(Mailbox *box, Message *message);
/* `all_left` says that no more messages will come. Frees the arena, unless MPI may still use it. */
void mailbox_close(Mailbox *box, bool all_left);

#endif
