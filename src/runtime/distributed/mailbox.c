#include "runtime/distributed/mailbox.h"

#include <string.h>

enum { ENVELOPE_CHANNEL, PAYLOAD_CHANNEL };
enum { LEAST_PAGED_BYTES = 1 << 16 };

void mailbox_check(Mailbox *box, bool succeeded) {
    if (!succeeded) {
        box->broken = true;
        fail(PF_SYSTEM, "MPI failed: %s", box->transport.error);
    }
}

/* Sizes are rounded up to powers of two, so that inputs of changing sizes leave few behind. */
Payload *payload_new(Mailbox *box, size_t bytes) {
    size_t room = sizeof(Envelope);
    while (room < bytes && room <= SIZE_MAX / 2) {
        room *= 2;
    }
    EACH(used, box->payloads) {
        if ((*used)->room == room && (*used)->round < box->round && !(*used)->in_transit) {
            (*used)->round = box->round;
            return *used;
        }
    }
    Payload *payload = NEW(box->arena, Payload);
    *payload = (Payload){room < LEAST_PAGED_BYTES ? arena_alloc(box->arena, room, 1)
                                                  : arena_pages(box->arena, room),
                         room, box->round};
    PUSH(box->arena, box->payloads, payload);
    return payload;
}

void payload_release(Payload *payload) {
    if (payload) {
        payload->round = -1;
    }
}

static void transfer(Mailbox *box, bool sends, int peer, int channel, Payload *payload,
                     size_t offset, size_t bytes) {
    Transport *transport = &box->transport;
    const size_t most = channel == ENVELOPE_CHANNEL ? bytes : (size_t)transport->most_bytes;
    for (size_t done = 0; done < bytes; done += most) {
        const int count = (int)(bytes - done < most ? bytes - done : most);
        uint8_t *data = payload->data + offset + done;
        /* The list grows first, so that running out of memory cannot lose a started transfer's
         * request. */
        PUSH(box->arena, box->transfers, (Transfer){.payload = payload});
        TransportRequest *request = &box->transfers.items[--box->transfers.count].request;
        mailbox_check(box,
                      sends ? transport->send(transport, peer, channel, data, count, request)
                            : transport->receive(transport, peer, channel, data, count, request));
        box->transfers.count++;
        payload->in_transit++;
    }
}

void mailbox_send(Mailbox *box, int to, const Envelope *envelope, Payload *payload, size_t offset) {
    Envelope stamped = *envelope;
    stamped.sender = box->transport.rank;
    stamped.round = box->round;
    Payload *head = payload_new(box, sizeof stamped);
    memcpy(head->data, &stamped, sizeof stamped);
    const bool was_broken = box->broken;
    box->broken = true;
    transfer(box, true, to, ENVELOPE_CHANNEL, head, 0, sizeof stamped);
    transfer(box, true, to, PAYLOAD_CHANNEL, payload, offset, (size_t)envelope->bytes);
    box->broken = was_broken;
    payload_release(head);
}

static void accept_message(Mailbox *box) {
    Message message = {box->incoming};
    const Envelope *envelope = &message.envelope;
    box->broken = true;
    if (envelope->bytes) {
        message.payload = payload_new(box, (size_t)envelope->bytes);
        message.payload->round = envelope->round;
        transfer(box, false, envelope->sender, PAYLOAD_CHANNEL, message.payload, 0,
                 (size_t)envelope->bytes);
    }
    PUSH(box->arena, box->messages, message);
    box->broken = false;
}

static bool envelope_has_come(Mailbox *box) {
    Transport *transport = &box->transport;
    if (!box->listens) {
        mailbox_check(box, transport->receive(transport, ANY_RANK, ENVELOPE_CHANNEL, &box->incoming,
                                              sizeof box->incoming, &box->listening));
    }
    bool done = false;
    const bool tested = transport->test(transport, &box->listening, &done);
    box->listens = !done;
    mailbox_check(box, tested);
    return done;
}

static void end_transfers(Mailbox *box) {
    for (int i = box->transfers.count - 1; i >= 0; i--) {
        Transfer *under_way = &box->transfers.items[i];
        bool done = false;
        mailbox_check(box, box->transport.test(&box->transport, &under_way->request, &done));
        if (done) {
            under_way->payload->in_transit--;
            *under_way = box->transfers.items[--box->transfers.count];
        }
    }
}

void mailbox_poll(Mailbox *box) {
    if (box->broken) {
        fail(PF_SYSTEM, "an earlier failure has left the communicator unusable; make a new one");
    }
    while (envelope_has_come(box)) {
        accept_message(box);
    }
    end_transfers(box);
    for (int i = box->messages.count - 1; i >= 0; i--) {
        Message *message = &box->messages.items[i];
        if (message->envelope.round < box->round && message->envelope.kind != MESSAGE_FAREWELL) {
            mailbox_remove(box, message);
        }
    }
}

void mailbox_remove(Mailbox *box, Message *message) {
    *message = box->messages.items[--box->messages.count];
}

void mailbox_close(Mailbox *box, bool all_left) {
    const bool idle = !box->transfers.count && !box->broken;
    box->transport.close(&box->transport, box->listens ? &box->listening : NULL, idle && all_left);
    if (idle) {
        arena_free(box->arena);
    }
}
