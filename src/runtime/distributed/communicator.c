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

/* Only telling other ranks of a failure or a farewell has a time limit. Otherwise a rank may be as
 * slow as it likes. */
static const double seconds_to_tell = 2;
static const double seconds_before_probe = 0.25;

static int own_rank(const Communicator *self) {
    return self->box.transport.rank;
}

/* Spins while the wait is short, and after that gives up the core. */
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

/* Deadlock detection. Three ranks can each wait for the next, although no two of them disagree. So
 * a rank that has waited a while sends a probe to the one it waits for, which passes it on if it is
 * waiting too. A probe that returns to its sender has found a cycle. */

static int absent_member(const CollectiveCall *call) {
    for (int member = 0; member < call->group->count; member++) {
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
    probe.number++;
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
    if (probe->number < self->world.count) {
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
    call->payload = payload;
    Envelope envelope = {.kind = MESSAGE_ARRIVAL, .fingerprint = fingerprint(call)};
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
        envelope.serial = exchange->serial = self->calls[rank]++;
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

static Message *find_message(const CollectiveCall *call, int member, MessageKind kind, int number) {
    Mailbox *box = &call->communicator->box;
    EACH(message, box->messages) {
        const Envelope *envelope = &message->envelope;
        if (envelope->kind == (int32_t)kind && envelope->round == box->round &&
            envelope->sender == call->group->ranks[member] &&
            envelope->serial == call->exchanges[member].serial && envelope->number == number) {
            return message;
        }
    }
    return NULL;
}

static void listen_to(CollectiveCall *call, int member) {
    Exchange *exchange = &call->exchanges[member];
    Message *arrival = find_message(call, member, MESSAGE_ARRIVAL, 0);
    if (arrival) {
        compare(call, exchange, &arrival->envelope);
        exchange->heard = true;
        exchange->payload = arrival->payload;
        exchange->received = arrival->payload ? arrival->payload->data : NULL;
        mailbox_remove(&call->communicator->box, arrival);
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

static bool ends_round(const Communicator *self, const Envelope *news) {
    return (news->kind == MESSAGE_FAILURE && news->round == self->box.round) ||
           (news->kind == MESSAGE_FAREWELL && news->round <= self->box.round);
}

/* A failure says more than the farewell that may follow it. */
static void fail_if_another_has(Communicator *self) {
    Envelope *news = &self->news;
    EACH(message, self->box.messages) {
        if (ends_round(self, &message->envelope) &&
            (news->status == PF_OK || news->kind == MESSAGE_FAREWELL)) {
            *news = message->envelope;
        }
    }
    if (news->status != PF_OK) {
        fail((pf_status)news->status, "rank %d %s", news->origin, news->text);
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
        fail_if_another_has(self);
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

/* Promises */

void call_promise(CollectiveCall *call) {
    call->exchanges[call->group->own].promises = ++call->promises;
    for (int member = 0; member < call->group->count; member++) {
        const Envelope promise = {.kind = MESSAGE_PROMISE,
                                  .serial = call->exchanges[member].serial,
                                  .number = call->promises};
        if (member != call->group->own) {
            mailbox_send(&call->communicator->box, call->group->ranks[member], &promise, NULL, 0);
        }
    }
}

/* A rank's messages come in order, so any promise that it made arrives before its failure does. */
static bool has_given_up(const Communicator *self, int rank) {
    EACH(message, self->box.messages) {
        if (message->envelope.sender == rank && ends_round(self, &message->envelope)) {
            return true;
        }
    }
    return false;
}

Decision call_decision(CollectiveCall *call) {
    Decision decision = DECISION_COMMIT;
    for (int member = 0; member < call->group->count; member++) {
        Exchange *exchange = &call->exchanges[member];
        if (exchange->promises == call->promises) {
            continue;
        }
        Message *promise = find_message(call, member, MESSAGE_PROMISE, call->promises);
        if (promise) {
            exchange->promises++;
            mailbox_remove(&call->communicator->box, promise);
        } else if (has_given_up(call->communicator, call->group->ranks[member])) {
            return DECISION_ABORT;
        } else {
            decision = DECISION_OPEN;
        }
    }
    return decision;
}

void poll_until(Communicator *communicator, bool (*is_done)(void *data), void *data) {
    for (mailbox_poll(&communicator->box); !is_done(data); mailbox_poll(&communicator->box)) {
        pause_after(0);
    }
}

static bool has_decision(void *call) {
    return call_decision(call) != DECISION_OPEN;
}

void call_commit(CollectiveCall *call) {
    call_promise(call);
    poll_until(call->communicator, has_decision, call);
    if (call_decision(call) == DECISION_ABORT) {
        fail_if_another_has(call->communicator);
    }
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

/* The closing call also detects a rank that has more collectives than the others. */
static void work_and_agree(void *data) {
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

/* A rank that only heard of the failure passes it on, since others may await its promise. */
static void tell_failure(void *data) {
    const Round *round = data;
    Envelope news = round->communicator->news;
    if (news.status == PF_OK) {
        news = (Envelope){.status = pf_error_status(round->error),
                          .origin = own_rank(round->communicator)};
        snprintf(news.text, sizeof news.text, "failed: %s", pf_error_message(round->error));
    }
    news.kind = MESSAGE_FAILURE;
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
    communicator->news.status = PF_OK;
    memset(communicator->calls, 0, (size_t)communicator->world.count * sizeof(int64_t));
    Round round = {communicator, purpose, body, data};
    round.error = guard(work_and_agree, &round);
    arena_free(round.arena);
    if (!round.error) {
        return;
    }
    pf_error_free(guard(tell_failure, &round));
    fail_with(round.error);
}

/* Opening and closing */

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
    send_to_all(self, &(Envelope){.kind = MESSAGE_FAREWELL,
                                  .status = PF_SYSTEM,
                                  .origin = own_rank(self),
                                  .text = "has left: it freed its communicator"});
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
static void open_and_connect(void *data) {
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
    pf_error *error = guard(open_and_connect, &opening);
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
