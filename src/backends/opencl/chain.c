/* Each thread runs its own share of a launch from the front, then helps with the others' from the
 * back. So a thread mostly meets the rows that it wrote itself, and nobody waits for a thread that
 * has not started: only for work in progress. */
#include "backends/opencl/chain.h"
#include "base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>

enum {
    MOST_LINKS = 4096, /* then the host waits for the threads to catch up */
    PIECES_PER_THREAD = 128,
    CACHE_LINE = 64
};

/* How long a waiting thread spins, then offers its core to others, before it sleeps. */
static const double spin_seconds = 100e-6, yield_seconds = 1e-3;
/* How long threads wait for the host's next launch, and for each other before a timed one. */
static const double patience_seconds = 200e-6;

/* How long a thread without a share of a launch leaves it to the owners, whose caches hold its
 * data. */
static const double deference_seconds = 10e-6;

typedef enum Sequel { SEQUEL_UNKNOWN, SEQUEL_NEXT_LINK, SEQUEL_NONE } Sequel;

/* One submitted launch. */
typedef struct Link {
    alignas(CACHE_LINE) struct Chain *chain;
    const ChainedLaunch *launch;
    uint32_t number; /* from 1 */
    int pieces;
    bool is_timed;
    atomic_int pieces_done, threads_arrived, sequel;
    _Atomic double start, end;
} Link;

typedef struct ThreadShare {
    /* A link's number, then in 16 bits each how many pieces have gone from the front and back. */
    alignas(CACHE_LINE) _Atomic uint64_t taken;
    _Atomic uint32_t claimed_at; /* the first link of the latest chain in which it had an owner */
    atomic_int core;             /* where that owner was last seen, plus 1; 0 once it has left */
} ThreadShare;

typedef struct Chain {
    Link links[MOST_LINKS];
    int threads;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t link_done;
    /* The host's alone */
    alignas(CACHE_LINE) int link_count;
    Link *last; /* NULL unless the next launch may follow it */
    ThreadShare shares[];
} Chain;

Chain *chain_new(Arena *arena, int threads) {
    Chain *chain = arena_pages(arena, sizeof(Chain) + (size_t)threads * sizeof(ThreadShare));
    chain->threads = threads;
    chain->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    chain->link_done = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return chain;
}

/* Where part number `part` starts, of `count` things in even parts. */
static int64_t part_start(int64_t count, int64_t parts, int64_t part) {
    return count / parts * part + (part < count % parts ? part : count % parts);
}

/* The next piece of a thread's share, or -1. */
static int take_piece(const Link *link, int owner, bool from_back) {
    Chain *chain = link->chain;
    const int first = (int)part_start(link->pieces, chain->threads, owner);
    const int end = (int)part_start(link->pieces, chain->threads, owner + 1);
    _Atomic uint64_t *taken = &chain->shares[owner].taken;
    for (uint64_t seen = first < end ? *taken : UINT64_MAX; seen >> 32 <= link->number;) {
        const uint64_t now = seen >> 32 == link->number ? seen : (uint64_t)link->number << 32;
        const int front = (uint16_t)(now >> 16), back = (uint16_t)now;
        if (front + back == end - first) {
            break;
        }
        if (atomic_compare_exchange_weak(taken, &seen, now + (from_back ? 1 : 1 << 16))) {
            return from_back ? end - 1 - back : first + front;
        }
    }
    return -1;
}

static bool is_done(const Link *link) {
    return link->pieces_done == link->pieces;
}

static void run_share(Link *link, int owner, bool from_back) {
    const ChainedLaunch *launch = link->launch;
    int count = 0;
    for (int piece = 0; (piece = take_piece(link, owner, from_back)) >= 0; count++) {
        launch->run(launch->kernel, launch->arguments,
                    part_start(launch->groups, link->pieces, piece),
                    part_start(launch->groups, link->pieces, piece + 1));
    }
    if (!count || atomic_fetch_add(&link->pieces_done, count) + count < link->pieces) {
        return;
    }
    if (link->is_timed) {
        link->end = seconds_now();
    }
    Chain *chain = link->chain;
    if (chain->sleepers) {
        pthread_mutex_lock(&chain->lock);
        pthread_cond_broadcast(&chain->link_done);
        pthread_mutex_unlock(&chain->lock);
    }
}

static bool wait_awake(const Link *link, bool (*has_happened)(const Link *link), double seconds) {
    enum { SPINS_PER_LOOK_AT_CLOCK = 16 };
    for (double start = 0; !has_happened(link);) {
        for (int i = 0; i < SPINS_PER_LOOK_AT_CLOCK && !has_happened(link); i++) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
        if (has_happened(link)) {
            break;
        }
        const double now = seconds_now();
        start = start ? start : now;
        if (now - start > seconds) {
            return false;
        }
        if (now - start > spin_seconds) {
            sched_yield();
        }
    }
    return true;
}

static void await_link(const Link *link) {
    if (wait_awake(link, is_done, yield_seconds)) {
        return;
    }
    Chain *chain = link->chain;
    pthread_mutex_lock(&chain->lock);
    chain->sleepers++;
    while (!is_done(link)) {
        pthread_cond_wait(&chain->link_done, &chain->lock);
    }
    chain->sleepers--;
    pthread_mutex_unlock(&chain->lock);
}

/* The host and the threads race to say what follows a link. Returns what the winner said. */
static Sequel settle_sequel(Link *link, Sequel sequel) {
    int settled = link->sequel;
    const bool first = settled == SEQUEL_UNKNOWN &&
                       atomic_compare_exchange_strong(&link->sequel, &settled, (int)sequel);
    return first ? sequel : (Sequel)settled;
}

static bool has_sequel(const Link *link) {
    return link->sequel != SEQUEL_UNKNOWN;
}

static bool all_have_arrived(const Link *link) {
    return link->threads_arrived == link->chain->threads;
}

/* By its core where possible, so that a core gets the same share, still cached, on the next run. */
static int claim_share(const Link *first) {
    Chain *chain = first->chain;
    int share = (int)((unsigned)sched_getcpu() % (unsigned)chain->threads);
    while (atomic_exchange(&chain->shares[share].claimed_at, first->number) == first->number) {
        share = (share + 1) % chain->threads;
    }
    return share;
}

/* Linux often wakes a thread on the core of the one that woke it, and takes milliseconds to part
 * them. So a thread that finds another on its core moves off, and then is free to go anywhere. */
static void keep_apart(Chain *chain, int own) {
    const int core = sched_getcpu();
    if (chain->shares[own].core == core + 1) {
        return;
    }
    chain->shares[own].core = core + 1;
    cpu_set_t taken, allowed, vacant;
    CPU_ZERO(&taken);
    for (int i = 0; i < chain->threads; i++) {
        const int other = chain->shares[i].core - 1;
        if (i != own && other >= 0) {
            CPU_SET(other, &taken);
        }
    }
    if (core < 0 || !CPU_ISSET(core, &taken) || sched_getaffinity(0, sizeof allowed, &allowed)) {
        return;
    }
    CPU_AND(&taken, &taken, &allowed);
    CPU_XOR(&vacant, &allowed, &taken);
    if (CPU_COUNT(&vacant) && sched_setaffinity(0, sizeof vacant, &vacant) == 0) {
        (void)sched_setaffinity(0, sizeof allowed, &allowed);
        chain->shares[own].core = sched_getcpu() + 1;
    }
}

static void follow_chain(void *first, RunGroups *unused) {
    (void)unused;
    Link *link = first;
    Chain *chain = link->chain;
    const int threads = chain->threads, own = claim_share(link);
    keep_apart(chain, own);
    if (link->is_timed) {
        link->threads_arrived++;
        wait_awake(link, all_have_arrived, patience_seconds);
        atomic_compare_exchange_strong(&link->start, &(double){0}, seconds_now());
    }
    do {
        __builtin_prefetch(link + 1);
        if (own >= link->pieces) {
            wait_awake(link, is_done, deference_seconds);
        }
        for (int i = 0; i < threads && !is_done(link); i++) {
            run_share(link, (own + i) % threads, i > 0);
        }
        await_link(link);
        keep_apart(chain, own);
        wait_awake(link, has_sequel, patience_seconds);
    } while (settle_sequel(link++, SEQUEL_NONE) == SEQUEL_NEXT_LINK);
    chain->shares[own].core = 0;
}

void chain_break(OpenCLDevice *device) {
    Chain *chain = device->chain;
    if (chain && chain->last) {
        settle_sequel(chain->last, SEQUEL_NONE);
        chain->last = NULL;
    }
}

cl_int chain_finish(OpenCLDevice *device) {
    chain_break(device);
    const cl_int code = device->cl.Finish(device->queue);
    Chain *chain = device->chain;
    if (chain && chain->link_count) {
        chain->link_count = 0;
        for (ThreadShare *share = chain->shares; share < chain->shares + chain->threads; share++) {
            share->taken = 0;
            share->claimed_at = 0;
        }
    }
    return code;
}

void chain_drain(OpenCLDevice *device) {
    if (device->chain && device->chain->link_count) {
        (void)chain_finish(device);
    }
}

cl_int chain_launch(OpenCLDevice *device, const ChainedLaunch *launch, double *seconds) {
    Chain *chain = device->chain;
    cl_int code = seconds || chain->link_count == MOST_LINKS ? chain_finish(device) : CL_SUCCESS;
    if (code != CL_SUCCESS) {
        return code;
    }
    const int most_pieces = PIECES_PER_THREAD * chain->threads;
    Link *link = &chain->links[chain->link_count++];
    *link =
        (Link){chain, launch, (uint32_t)chain->link_count,
               launch->groups < most_pieces ? (int)launch->groups : most_pieces, seconds != NULL};
    if (!chain->last || settle_sequel(chain->last, SEQUEL_NEXT_LINK) == SEQUEL_NONE) {
        code = enqueue_entry(device, launch->entry, (size_t)chain->threads, follow_chain, link);
    }
    chain->last = code == CL_SUCCESS ? link : NULL;
    if (seconds && code == CL_SUCCESS) {
        code = chain_finish(device);
        *seconds = link->end - link->start;
    }
    return code;
}
