#include "runtime/distributed/communicator.h"

#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

/* Only news of a failure and farewells have a time limit. A rank may be as slow as it likes. */
static const double seconds_to_tell = 2;
static const double seconds_before_probe = 0.25;

static int own_rank(const Communicator *self) {
    return self->box.transport.rank;
}

/* Spins while the wait is short; after that, the others can have the core. */
static void pause_after(double seconds_waited) {
    if (seconds_waited < 2e-3) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){0, (long)fmin(1e6, 1e9 * seconds_waited / 32)}, NULL);
    }
}

static void send_to_all(Communicator *self, const Envelope *envelope) {
    for (int rank = 0; rank < self->world.count; rank++) {
        if (rank != own_rank(self)) {
            mailbox_send(&self->box, rank, envelope, NULL, 0);
        }
    }
}

static void poll_briefly(Communicator *self, bool (*is_done)(const Communicator *self)) {
    const double start = seconds_now();
    for (double waited = 0; !is_done(self) && waited < seconds_to_tell;) {
        mailbox_poll(&self->box);
        pause_after(waited);
        waited = seconds_now() - start;
    }
}

/* Deadlock. Three ranks can each wait for the next, with no two of them at odds. A rank that has
 * waited a while sends a probe to the one it waits for, who passes it on if it is waiting too. */

static int absent_member(const CollectiveCall *call) {
    for (int member = 0; call->messages_sent == 1 && member < call->group->count; member++) {
        if (!call->exchanges[member].heard) {
            return member;
        }
    }
    return -1;
}

static void pass_probe(const CollectiveCall *call, int member, Envelope probe) {
    const int to = call->group->ranks[member];
    const size_t length = strlen(probe.text);
    snprintf(probe.text + length, sizeof probe.text - length, "\n  rank %d waits for rank %d at %s",
             own_rank(call->communicator), to, call->what);
    probe.serial = call->exchanges[member].serial;
    probe.hops++;
    mailbox_send(&call->communicator->box, to, &probe, NULL, 0);
}

static void answer_probe(const CollectiveCall *call, const Envelope *probe) {
    const Communicator *self = call->communicator;
    const int member = absent_member(call);
    if (member < 0 || probe->serial < self->calls[probe->sender]) {
        return;
    }
    if (probe->origin == own_rank(self)) {
        fail(PF_BAD_INPUT,
             "the ranks wait for each other in a circle; they must take their collectives in one "
             "order:%s",
             probe->text);
    }
    if (probe->hops < self->world.count) {
        pass_probe(call, member, *probe);
    }
}

/* Calls */

CollectiveCall call_new(Arena *arena, Communicator *communicator, const Group *group,
                        const char *what, const char *where) {
    return (CollectiveCall){communicator, group, what, where,
                            NEW_ARRAY(arena, Exchange, group->count)};
}

static uint64_t fingerprint(const CollectiveCall *call) {
    return XXH3_64bits(call->what, strlen(call->what));
}

void call_clear(CollectiveCall *call) {
    payload_release(call->payload);
    call->payload = NULL;
    for (int member = 0; member < call->group->count; member++) {
        payload_release(call->exchanges[member].payload);
        call->exchanges[member].payload = NULL;
    }
}

void call_send(CollectiveCall *call, Payload *payload) {
    Communicator *self = call->communicator;
    call_clear(call);
    call->payload = payload;
    Envelope envelope = {.kind = call->messages_sent++ ? MESSAGE_SECOND : MESSAGE_FIRST,
                         .fingerprint = fingerprint(call)};
    snprintf(envelope.what, sizeof envelope.what, "%s", call->what);
    snprintf(envelope.text, sizeof envelope.text, "%s", call->where);
    for (int member = 0; member < call->group->count; member++) {
        Exchange *exchange = &call->exchanges[member];
        const int rank = call->group->ranks[member];
        exchange->heard = member == call->group->own;
        if (exchange->heard) {
            exchange->received = payload ? payload->data + exchange->sent.offset : NULL;
            continue;
        }
        if (envelope.kind == MESSAGE_FIRST) {
            exchange->serial = self->calls[rank]++;
        }
        envelope.serial = exchange->serial;
        envelope.share_bytes = exchange->sent.bytes;
        envelope.bytes = payload ? exchange->sent.bytes : 0;
        mailbox_send(&self->box, rank, &envelope, payload, (size_t)exchange->sent.offset);
    }
}

static void compare(const CollectiveCall *call, const Exchange *exchange, const Envelope *theirs) {
    const bool same = theirs->fingerprint == fingerprint(call);
    if (same && (exchange->expected_bytes == theirs->share_bytes || exchange->expected_bytes < 0)) {
        return;
    }
    char sizes[128] = "";
    if (same) {
        snprintf(sizes, sizeof sizes,
                 "\n  rank %d sends %" PRId64 " bytes, where rank %d expects %" PRId64,
                 theirs->sender, theirs->share_bytes, own_rank(call->communicator),
                 exchange->expected_bytes);
    }
    fail(PF_BAD_INPUT,
         "the ranks disagree about their collectives; give them archives from one export, and "
         "inputs that fit together:\n  rank %d is at %s%s%s\n  rank %d is at %s%s%s%s",
         own_rank(call->communicator), call->what, *call->where ? ", in " : "", call->where,
         theirs->sender, theirs->what, *theirs->text ? ", in " : "", theirs->text, sizes);
}

static void listen_to(CollectiveCall *call, int member) {
    Mailbox *box = &call->communicator->box;
    Exchange *exchange = &call->exchanges[member];
    const int32_t kind = call->messages_sent == 1 ? MESSAGE_FIRST : MESSAGE_SECOND;
    EACH(message, box->messages) {
        const Envelope *envelope = &message->envelope;
        if (envelope->kind == kind && envelope->round == box->round &&
            envelope->sender == call->group->ranks[member] &&
            envelope->serial == exchange->serial) {
            compare(call, exchange, envelope);
            exchange->heard = true;
            exchange->payload = message->payload;
            exchange->received = message->payload ? message->payload->data : NULL;
            mailbox_remove(box, message);
            return;
        }
    }
}

bool call_is_complete(CollectiveCall *call) {
    bool complete = !call->payload || !call->payload->in_transit;
    for (int member = 0; member < call->group->count; member++) {
        const Exchange *exchange = &call->exchanges[member];
        if (!exchange->heard) {
            listen_to(call, member);
        }
        complete &= exchange->heard && (!exchange->payload || !exchange->payload->in_transit);
    }
    return complete;
}

static void heed_failures(Communicator *self) {
    const Envelope *farewell = NULL;
    EACH(message, self->box.messages) {
        const Envelope *news = &message->envelope;
        if (news->kind == MESSAGE_FAILURE && news->round == self->box.round) {
            self->all_know = true;
            fail((pf_status)news->status, "rank %d failed: %s", news->sender, news->text);
        }
        farewell =
            news->kind == MESSAGE_FAREWELL && news->round <= self->box.round ? news : farewell;
    }
    if (farewell) {
        self->all_know = true;
        fail(PF_SYSTEM, "rank %d has left: it freed its communicator", farewell->sender);
    }
}

static void answer_probes(const CollectiveCall *call) {
    Mailbox *box = &call->communicator->box;
    for (int i = box->messages.count - 1; i >= 0; i--) {
        Message *message = &box->messages.items[i];
        if (message->envelope.kind == MESSAGE_PROBE && message->envelope.round == box->round) {
            answer_probe(call, &message->envelope);
            mailbox_remove(box, message);
        }
    }
}

void call_wait_until(CollectiveCall *call, bool (*is_done)(void *data), void *data) {
    Communicator *self = call->communicator;
    const double start = seconds_now();
    for (int probed = -1;;) {
        mailbox_poll(&self->box);
        if (is_done(data)) {
            return;
        }
        heed_failures(self);
        answer_probes(call);
        const int absent = absent_member(call);
        const double waited = seconds_now() - start;
        if (absent > probed && waited > seconds_before_probe) {
            probed = absent;
            pass_probe(call, absent, (Envelope){.kind = MESSAGE_PROBE, .origin = own_rank(self)});
        }
        /* Once all are there, data moves only as fast as we poll. */
        pause_after(absent < 0 ? 0 : waited);
    }
}

static bool is_complete(void *call) {
    return call_is_complete(call);
}

void call_wait(CollectiveCall *call) {
    call_wait_until(call, is_complete, call);
}

const char **gather_texts(Communicator *communicator, Arena *arena, const char *what,
                          const char *text) {
    const Group *world = &communicator->world;
    const size_t bytes = strlen(text) + 1;
    Payload *payload = payload_new(&communicator->box, bytes);
    memcpy(payload->data, text, bytes);
    CollectiveCall call = call_new(arena, communicator, world, what, "");
    for (int rank = 0; rank < world->count; rank++) {
        call.exchanges[rank] = (Exchange){{0, (int64_t)bytes}, ANY_BYTES};
    }
    call_send(&call, payload);
    call_wait(&call);
    const char **texts = NEW_ARRAY(arena, const char *, world->count);
    for (int rank = 0; rank < world->count; rank++) {
        texts[rank] = string_copy(arena, (const char *)call.exchanges[rank].received);
    }
    call_clear(&call);
    return texts;
}

/* Rounds */

typedef struct Round {
    Communicator *communicator;
    const char *purpose;
    void (*body)(void *data);
    void *data;
    Arena *arena;
    pf_error *error;
} Round;

/* The last call also shows up a rank that has more collectives than the others. */
static void work_and_meet(void *data) {
    Round *round = data;
    Communicator *self = round->communicator;
    round->body(round->data);
    round->arena = arena_new(NULL);
    CollectiveCall end = call_new(round->arena, self, &self->world, round->purpose, "");
    call_send(&end, NULL);
    call_wait(&end);
}

static bool has_told_all(const Communicator *self) {
    EACH(transfer, self->box.transfers) {
        if (transfer->payload->room == sizeof(Envelope)) {
            return false;
        }
    }
    return true;
}

static void tell_failure(void *data) {
    const Round *round = data;
    Envelope news = {.kind = MESSAGE_FAILURE, .status = pf_error_status(round->error)};
    snprintf(news.text, sizeof news.text, "%s", pf_error_message(round->error));
    send_to_all(round->communicator, &news);
    poll_briefly(round->communicator, has_told_all);
}

void take_round(Communicator *communicator, const char *purpose, void (*body)(void *data),
                void *data) {
    if (!communicator) {
        body(data);
        return;
    }
    communicator->box.round++;
    communicator->all_know = false;
    memset(communicator->calls, 0, (size_t)communicator->world.count * sizeof(int64_t));
    Round round = {communicator, purpose, body, data};
    round.error = guard(work_and_meet, &round);
    arena_free(round.arena);
    if (!round.error) {
        return;
    }
    if (!communicator->all_know) {
        pf_error_free(guard(tell_failure, &round));
    }
    fail_with(round.error);
}

/* OpeningTransport and closing */

static bool all_have_left(const Communicator *self) {
    int staying = self->world.count - 1;
    EACH(message, self->box.messages) {
        staying -= message->envelope.kind == MESSAGE_FAREWELL;
    }
    return !staying && !self->box.transfers.count;
}

static void say_farewell(void *data) {
    Communicator *self = data;
    self->box.round++;
    send_to_all(self, &(Envelope){.kind = MESSAGE_FAREWELL});
    poll_briefly(self, all_have_left);
}

void communicator_release(Communicator *communicator) {
    if (--communicator->holders == 0) {
        pf_error_free(guard(say_farewell, communicator));
        mailbox_close(&communicator->box, all_have_left(communicator));
    }
}

static void release(void *communicator) {
    communicator_release(communicator);
}

void communicator_hold(Communicator *communicator, Arena *arena) {
    communicator->holders++;
    arena_defer(arena, release, communicator);
}

typedef struct OpeningTransport {
    TransportOpener *open;
    const void *mpi_comm;
    Arena *arena;
    Communicator *opened;
} OpeningTransport;

static void list_world(void *data) {
    Communicator *self = data;
    int *ranks = NEW_ARRAY(self->box.arena, int, self->world.count);
    for (int rank = 0; rank < self->world.count; rank++) {
        ranks[rank] = rank;
    }
    self->world.ranks = ranks;
}

/* The first round connects all ranks, so that news of a failure later needs no busy rank's help. */
static void open_and_meet(void *data) {
    OpeningTransport *opening = data;
    Arena *arena = opening->arena = arena_new(NULL);
    Communicator *self = NEW(arena, Communicator);
    Transport *transport = &self->box.transport;
    if (!opening->open(transport, opening->mpi_comm)) {
        fail(PF_SYSTEM, "cannot join the other ranks: %s", transport->error);
    }
    self->box.arena = arena;
    self->world = (Group){NULL, transport->size, transport->rank};
    self->holders = 1;
    opening->opened = self;
    self->calls = NEW_ARRAY(arena, int64_t, transport->size);
    take_round(self, "the making of a communicator", list_world, self);
}

Communicator *communicator_open(TransportOpener *open, const void *mpi_comm) {
    OpeningTransport opening = {open, mpi_comm};
    pf_error *error = guard(open_and_meet, &opening);
    if (!error) {
        return opening.opened;
    }
    if (opening.opened) {
        communicator_release(opening.opened);
    } else {
        arena_free(opening.arena);
    }
    fail_with(error);
}
