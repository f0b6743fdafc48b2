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

static int absent_member(const Meeting *meeting) {
    for (int member = 0; meeting->letters_sent == 1 && member < meeting->group->count; member++) {
        if (!meeting->exchanges[member].heard) {
            return member;
        }
    }
    return -1;
}

static void pass_probe(const Meeting *meeting, int member, Envelope probe) {
    const int to = meeting->group->ranks[member];
    const size_t length = strlen(probe.text);
    snprintf(probe.text + length, sizeof probe.text - length, "\n  rank %d waits for rank %d at %s",
             own_rank(meeting->communicator), to, meeting->what);
    probe.serial = meeting->exchanges[member].serial;
    probe.hops++;
    mailbox_send(&meeting->communicator->box, to, &probe, NULL, 0);
}

static void answer_probe(const Meeting *meeting, const Envelope *probe) {
    const Communicator *self = meeting->communicator;
    const int member = absent_member(meeting);
    if (member < 0 || probe->serial < self->meetings[probe->sender]) {
        return;
    }
    if (probe->origin == own_rank(self)) {
        fail(PF_BAD_INPUT,
             "the ranks wait for each other in a circle; they must take their collectives in one "
             "order:%s",
             probe->text);
    }
    if (probe->hops < self->world.count) {
        pass_probe(meeting, member, *probe);
    }
}

/* Meetings */

Meeting meeting_new(Arena *arena, Communicator *communicator, const Group *group, const char *what,
                    const char *where) {
    return (Meeting){communicator, group, what, where, NEW_ARRAY(arena, Exchange, group->count)};
}

static uint64_t fingerprint(const Meeting *meeting) {
    return XXH3_64bits(meeting->what, strlen(meeting->what));
}

void meeting_clear(Meeting *meeting) {
    parcel_release(meeting->parcel);
    meeting->parcel = NULL;
    for (int member = 0; member < meeting->group->count; member++) {
        parcel_release(meeting->exchanges[member].parcel);
        meeting->exchanges[member].parcel = NULL;
    }
}

void meeting_send(Meeting *meeting, Parcel *parcel) {
    Communicator *self = meeting->communicator;
    meeting_clear(meeting);
    meeting->parcel = parcel;
    Envelope envelope = {.kind = meeting->letters_sent++ ? LETTER_SECOND : LETTER_FIRST,
                         .fingerprint = fingerprint(meeting)};
    snprintf(envelope.what, sizeof envelope.what, "%s", meeting->what);
    snprintf(envelope.text, sizeof envelope.text, "%s", meeting->where);
    for (int member = 0; member < meeting->group->count; member++) {
        Exchange *exchange = &meeting->exchanges[member];
        const int rank = meeting->group->ranks[member];
        exchange->heard = member == meeting->group->own;
        if (exchange->heard) {
            exchange->received = parcel ? parcel->data + exchange->sent.offset : NULL;
            continue;
        }
        if (envelope.kind == LETTER_FIRST) {
            exchange->serial = self->meetings[rank]++;
        }
        envelope.serial = exchange->serial;
        envelope.share_bytes = exchange->sent.bytes;
        envelope.bytes = parcel ? exchange->sent.bytes : 0;
        mailbox_send(&self->box, rank, &envelope, parcel, (size_t)exchange->sent.offset);
    }
}

static void compare(const Meeting *meeting, const Exchange *exchange, const Envelope *theirs) {
    const bool same = theirs->fingerprint == fingerprint(meeting);
    if (same && (exchange->expected_bytes == theirs->share_bytes || exchange->expected_bytes < 0)) {
        return;
    }
    char sizes[128] = "";
    if (same) {
        snprintf(sizes, sizeof sizes,
                 "\n  rank %d sends %" PRId64 " bytes, where rank %d expects %" PRId64,
                 theirs->sender, theirs->share_bytes, own_rank(meeting->communicator),
                 exchange->expected_bytes);
    }
    fail(PF_BAD_INPUT,
         "the ranks disagree about their collectives; give them archives from one export, and "
         "inputs that fit together:\n  rank %d is at %s%s%s\n  rank %d is at %s%s%s%s",
         own_rank(meeting->communicator), meeting->what, *meeting->where ? ", in " : "",
         meeting->where, theirs->sender, theirs->what, *theirs->text ? ", in " : "", theirs->text,
         sizes);
}

static void listen_to(Meeting *meeting, int member) {
    Mailbox *box = &meeting->communicator->box;
    Exchange *exchange = &meeting->exchanges[member];
    const int32_t kind = meeting->letters_sent == 1 ? LETTER_FIRST : LETTER_SECOND;
    EACH(letter, box->letters) {
        const Envelope *envelope = &letter->envelope;
        if (envelope->kind == kind && envelope->round == box->round &&
            envelope->sender == meeting->group->ranks[member] &&
            envelope->serial == exchange->serial) {
            compare(meeting, exchange, envelope);
            exchange->heard = true;
            exchange->parcel = letter->payload;
            exchange->received = letter->payload ? letter->payload->data : NULL;
            mailbox_remove(box, letter);
            return;
        }
    }
}

bool meeting_is_complete(Meeting *meeting) {
    bool complete = !meeting->parcel || !meeting->parcel->in_transit;
    for (int member = 0; member < meeting->group->count; member++) {
        const Exchange *exchange = &meeting->exchanges[member];
        if (!exchange->heard) {
            listen_to(meeting, member);
        }
        complete &= exchange->heard && (!exchange->parcel || !exchange->parcel->in_transit);
    }
    return complete;
}

static void heed_failures(Communicator *self) {
    const Envelope *farewell = NULL;
    EACH(letter, self->box.letters) {
        const Envelope *news = &letter->envelope;
        if (news->kind == LETTER_FAILURE && news->round == self->box.round) {
            self->all_know = true;
            fail((pf_status)news->status, "rank %d failed: %s", news->sender, news->text);
        }
        farewell =
            news->kind == LETTER_FAREWELL && news->round <= self->box.round ? news : farewell;
    }
    if (farewell) {
        self->all_know = true;
        fail(PF_SYSTEM, "rank %d has left: it freed its communicator", farewell->sender);
    }
}

static void answer_probes(const Meeting *meeting) {
    Mailbox *box = &meeting->communicator->box;
    for (int i = box->letters.count - 1; i >= 0; i--) {
        Letter *letter = &box->letters.items[i];
        if (letter->envelope.kind == LETTER_PROBE && letter->envelope.round == box->round) {
            answer_probe(meeting, &letter->envelope);
            mailbox_remove(box, letter);
        }
    }
}

void meeting_wait_until(Meeting *meeting, bool (*is_done)(void *data), void *data) {
    Communicator *self = meeting->communicator;
    const double start = seconds_now();
    for (int probed = -1;;) {
        mailbox_poll(&self->box);
        if (is_done(data)) {
            return;
        }
        heed_failures(self);
        answer_probes(meeting);
        const int absent = absent_member(meeting);
        const double waited = seconds_now() - start;
        if (absent > probed && waited > seconds_before_probe) {
            probed = absent;
            pass_probe(meeting, absent, (Envelope){.kind = LETTER_PROBE, .origin = own_rank(self)});
        }
        /* Once all are there, data moves only as fast as we poll. */
        pause_after(absent < 0 ? 0 : waited);
    }
}

static bool is_complete(void *meeting) {
    return meeting_is_complete(meeting);
}

void meeting_wait(Meeting *meeting) {
    meeting_wait_until(meeting, is_complete, meeting);
}

const char **gather_texts(Communicator *communicator, Arena *arena, const char *what,
                          const char *text) {
    const Group *world = &communicator->world;
    const size_t bytes = strlen(text) + 1;
    Parcel *parcel = parcel_new(&communicator->box, bytes);
    memcpy(parcel->data, text, bytes);
    Meeting meeting = meeting_new(arena, communicator, world, what, "");
    for (int rank = 0; rank < world->count; rank++) {
        meeting.exchanges[rank] = (Exchange){{0, (int64_t)bytes}, ANY_BYTES};
    }
    meeting_send(&meeting, parcel);
    meeting_wait(&meeting);
    const char **texts = NEW_ARRAY(arena, const char *, world->count);
    for (int rank = 0; rank < world->count; rank++) {
        texts[rank] = string_copy(arena, (const char *)meeting.exchanges[rank].received);
    }
    meeting_clear(&meeting);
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

/* The last meeting also shows up a rank that has more collectives than the others. */
static void work_and_meet(void *data) {
    Round *round = data;
    Communicator *self = round->communicator;
    round->body(round->data);
    round->arena = arena_new(NULL);
    Meeting end = meeting_new(round->arena, self, &self->world, round->purpose, "");
    meeting_send(&end, NULL);
    meeting_wait(&end);
}

static bool has_told_all(const Communicator *self) {
    EACH(transfer, self->box.transfers) {
        if (transfer->parcel->room == sizeof(Envelope)) {
            return false;
        }
    }
    return true;
}

static void tell_failure(void *data) {
    const Round *round = data;
    Envelope news = {.kind = LETTER_FAILURE, .status = pf_error_status(round->error)};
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
    memset(communicator->meetings, 0, (size_t)communicator->world.count * sizeof(int64_t));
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

/* Opening and closing */

static bool all_have_left(const Communicator *self) {
    int staying = self->world.count - 1;
    EACH(letter, self->box.letters) {
        staying -= letter->envelope.kind == LETTER_FAREWELL;
    }
    return !staying && !self->box.transfers.count;
}

static void say_farewell(void *data) {
    Communicator *self = data;
    self->box.round++;
    send_to_all(self, &(Envelope){.kind = LETTER_FAREWELL});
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

typedef struct Opening {
    TransportOpener *open;
    const void *mpi_comm;
    Arena *arena;
    Communicator *opened;
} Opening;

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
    Opening *opening = data;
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
    self->meetings = NEW_ARRAY(arena, int64_t, transport->size);
    take_round(self, "the making of a communicator", list_world, self);
}

Communicator *communicator_open(TransportOpener *open, const void *mpi_comm) {
    Opening opening = {open, mpi_comm};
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
