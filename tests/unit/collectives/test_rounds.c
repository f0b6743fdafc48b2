/* Threads as ranks, over a transport that buffers nothing and whose messages are tiny. So a send
 * is under way until it is received, and a payload goes in pieces as one beyond 2 GiB does. */
#include "runtime/distributed/communicator.h"
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { RANKS = 3, ROUNDS = 40, CALLS = 3, MOST_PAYLOAD = 3000, MOST_PENDING = 4096 };

typedef struct Pending {
    uint64_t request;
    bool sends, done;
    int from, to, channel, bytes;
    void *data;
} Pending;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Pending pending[MOST_PENDING]; /* oldest first */
static int pending_count;
static uint64_t requests;

static bool post(Pending new, TransportRequest *request) {
    pthread_mutex_lock(&lock);
    for (Pending *old = pending; !new.done &&old < pending + pending_count; old++) {
        const Pending *send = new.sends ? &new : old, *receive = new.sends ? old : &new;
        if (!old->done && old->sends != new.sends && old->to == new.to &&
            old->channel == new.channel &&
            (receive->from == send->from || receive->from == ANY_RANK)) {
            if (send->bytes != receive->bytes) {
                abort();
            }
            memcpy(receive->data, send->data, (size_t)send->bytes);
            old->done = new.done = true;
        }
    }
    request->bits = new.request = ++requests;
    const bool fits = pending_count < MOST_PENDING;
    if (fits) {
        pending[pending_count++] = new;
    }
    pthread_mutex_unlock(&lock);
    return fits;
}

static bool send(Transport *self, int to, int channel, const void *data, int bytes,
                 TransportRequest *request) {
    return post((Pending){0, true, false, self->rank, to, channel, bytes, (void *)data}, request);
}

static bool receive(Transport *self, int from, int channel, void *data, int bytes,
                    TransportRequest *request) {
    return post((Pending){0, false, false, from, self->rank, channel, bytes, data}, request);
}

static bool retire(const TransportRequest *request, bool by_force) {
    pthread_mutex_lock(&lock);
    Pending *found = pending;
    while (found->request != request->bits) {
        found++;
    }
    const bool done = found->done || by_force;
    if (done) {
        memmove(found, found + 1, (size_t)(pending + --pending_count - found) * sizeof *found);
    }
    pthread_mutex_unlock(&lock);
    return done;
}

static bool test(Transport *self, TransportRequest *request, bool *done) {
    (void)self;
    *done = retire(request, false);
    return true;
}

static void close_transport(Transport *self, TransportRequest *unmatched, bool quiet) {
    (void)self, (void)quiet;
    if (unmatched) {
        retire(unmatched, true);
    }
}

static bool open_transport(Transport *transport, const void *rank) {
    *transport =
        (Transport){*(const int *)rank, RANKS, 0, 0, 700, send, receive, test, close_transport};
    return true;
}

typedef struct Rank {
    int number, round;
    Communicator *communicator;
    Arena *arena;
    int wrong_bytes, wrong_outcomes;
    CollectiveCall call;
} Rank;

/* All ranks draw the same numbers. */
static int64_t drawn(int round, int which, int64_t most) {
    const int key[] = {round, which};
    uint64_t seed = XXH3_64bits(key, sizeof key);
    return random_between(&seed, 0, most);
}

static bool goes_wrong(int round) {
    return drawn(round, CALLS, 1);
}

static uint8_t byte_of(int round, int call, int sender, int64_t at) {
    return (uint8_t)(at + 7 * (int64_t)round + 31 * (int64_t)call + 101 * (int64_t)sender);
}

static CollectiveCall start_call(const Rank *rank, int number) {
    Communicator *communicator = rank->communicator;
    const int64_t bytes = drawn(rank->round, number, MOST_PAYLOAD);
    CollectiveCall call = call_new(rank->arena, communicator, &communicator->world, "a test", "");
    Payload *payload = payload_new(&communicator->box, (size_t)bytes);
    for (int64_t at = 0; at < bytes; at++) {
        payload->data[at] = byte_of(rank->round, number, rank->number, at);
    }
    for (int member = 0; member < RANKS; member++) {
        call.exchanges[member] = (Exchange){{0, bytes}, bytes};
    }
    call_send(&call, payload);
    return call;
}

/* Starts all calls, then awaits them in an order of its own; or fails somewhere on the way. */
static void take_part(void *data) {
    Rank *rank = data;
    const bool culprit =
        goes_wrong(rank->round) && drawn(rank->round, CALLS + 1, RANKS - 1) == rank->number;
    CollectiveCall calls[CALLS];
    for (int step = 0; step < 2 * CALLS; step++) {
        if (culprit && step == drawn(rank->round, CALLS + 2, 2 * CALLS - 1)) {
            (fail)(PF_BAD_INPUT, "on purpose"); /* Check has a macro of this name */
        }
        if (step < CALLS) {
            calls[step] = start_call(rank, step);
            continue;
        }
        const int number = (step + rank->number) % CALLS;
        call_wait(&calls[number]);
        for (int member = 0; member < RANKS; member++) {
            const Exchange *exchange = &calls[number].exchanges[member];
            for (int64_t at = 0; at < exchange->expected_bytes; at++) {
                rank->wrong_bytes +=
                    exchange->received[at] != byte_of(rank->round, number, member, at);
            }
        }
        call_clear(&calls[number]);
    }
}

static void one_round(void *rank) {
    take_round(((Rank *)rank)->communicator, "the end", take_part, rank);
}

static void all_rounds(void *data) {
    Rank *rank = data;
    rank->arena = arena_new(NULL);
    rank->communicator = communicator_open(open_transport, &rank->number);
    for (; rank->round < ROUNDS; rank->round++) {
        pf_error *error = guard(one_round, rank);
        rank->wrong_outcomes += goes_wrong(rank->round)
                                    ? !error || !strstr(pf_error_message(error), "on purpose")
                                    : error != NULL;
        pf_error_free(error);
    }
    communicator_release(rank->communicator);
    arena_free(rank->arena);
}

static void *be_rank(void *rank) {
    return guard(all_rounds, rank);
}

/* Which ranks went ahead with each round's call. */
static bool went_ahead[ROUNDS][RANKS];

static bool has_decision(void *call) {
    return call_decision(call) != DECISION_OPEN;
}

/* One rank fails before it arrives, before it promises, or after; and others may hear of it first.
 */
static void promise_or_fail(void *data) {
    Rank *rank = data;
    const int64_t stage =
        drawn(rank->round, 0, RANKS - 1) == rank->number ? drawn(rank->round, 1, 3) : -1;
    Communicator *communicator = rank->communicator;
    rank->call = call_new(rank->arena, communicator, &communicator->world, "a test", "");
    for (int step = 0; step < 3; step++) {
        if (step == stage) {
            (fail)(PF_BAD_INPUT, "on purpose");
        }
        if (step == 0) {
            call_send(&rank->call, NULL);
        } else if (step == 1) {
            call_wait(&rank->call);
            call_promise(&rank->call);
        }
    }
}

static void promising_round(void *rank) {
    take_round(((Rank *)rank)->communicator, "the end", promise_or_fail, rank);
}

static void promising_rounds(void *data) {
    Rank *rank = data;
    rank->arena = arena_new(NULL);
    rank->communicator = communicator_open(open_transport, &rank->number);
    for (; rank->round < ROUNDS; rank->round++) {
        pf_error_free(guard(promising_round, rank));
        if (rank->call.promises) {
            poll_until(rank->communicator, has_decision, &rank->call);
            went_ahead[rank->round][rank->number] = call_decision(&rank->call) == DECISION_COMMIT;
        }
    }
    communicator_release(rank->communicator);
    arena_free(rank->arena);
}

static void *be_promising_rank(void *rank) {
    return guard(promising_rounds, rank);
}

static void run_ranks(void *(*be)(void *rank)) {
    Rank ranks[RANKS];
    pthread_t threads[RANKS];
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (Rank){i};
        ck_assert(!pthread_create(&threads[i], NULL, be, &ranks[i]));
    }
    for (int i = 0; i < RANKS; i++) {
        void *error = NULL;
        pthread_join(threads[i], &error);
        ck_assert(!error && !ranks[i].wrong_bytes && !ranks[i].wrong_outcomes);
    }
}

START_TEST(a_call_goes_ahead_on_all_or_none) {
    run_ranks(be_promising_rank);
    for (int round = 0; round < ROUNDS; round++) {
        const int64_t stage = drawn(round, 1, 3);
        ck_assert(went_ahead[round][0] == went_ahead[round][1] &&
                  went_ahead[round][1] == went_ahead[round][2]);
        ck_assert(stage == 2 || went_ahead[round][0] == (stage == 3));
    }
}
END_TEST

START_TEST(a_round_fails_on_all_or_none_and_leaves_no_trace) {
    run_ranks(be_rank);
    int failures = 0;
    for (int round = 0; round < ROUNDS; round++) {
        failures += goes_wrong(round);
    }
    ck_assert(failures > ROUNDS / 4 && failures < ROUNDS - ROUNDS / 4);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_round_fails_on_all_or_none_and_leaves_no_trace);
    tcase_add_test(tests, a_call_goes_ahead_on_all_or_none);
}
