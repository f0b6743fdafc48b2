/* Each thread runs its own share of a launch from the front, then helps with the others' from the
 * back. A share is the same fraction of every launch, so a thread mostly reads rows that it wrote
 * itself. Nobody waits for a thread that has not started, only for work in progress.
 *
 * Moving a cache line between cores takes as long as a small kernel's group. So threads only read
 * the links, and a well-balanced launch moves one line: the count of finished pieces. */
#include "backends/opencl/chain.h"
#include "base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>

enum {
    MOST_LINKS = 4096, /* then the host waits for the threads to catch up */
    PIECES_PER_THREAD = 128,
    TAKE_DIVISOR = 4, /* a thread takes this fraction of what is left of a share at a time */
    CACHE_LINE = 128  /* two, since processors fetch them in pairs */
};

/* A thread that waits for a launch spins, then offers its core to others, and then sleeps. */
static const double spin_seconds = 50e-6, yield_seconds = 1e-3;
/* How long threads wait for the host's next launch, and for each other before a timed one. */
static const double patience_seconds = 200e-6;
/* How long a thread leaves the rest of a launch to its owners, whose caches hold the data: after
 * its own share, and if it has none. */
static const double deference_seconds = 1.5e-6, idle_deference_seconds = 10e-6;
/* PoCL's threads serve the whole process, so they are not kept past a finish for longer than this.
 */
static const double longest_stay_seconds = 10e-3;
/* On a crowded machine a thread that yields gets its core back later than one that is woken. After
 * such a delay, threads are not kept past a finish for a while. */
static const double crowded_delay_seconds = 1e-3, crowded_seconds = 100e-3;

typedef enum Sequel { SEQUEL_UNKNOWN, SEQUEL_NEXT_LINK, SEQUEL_NONE } Sequel;

/* One submitted launch. */
typedef struct Link {
    alignas(64) struct Chain *chain;
    const ChainedLaunch *launch;
    uint32_t number; /* from 1 */
    int pieces;
    int64_t pieces_through; /* its own, and those of all links before */
    bool is_timed;
    atomic_bool has_sleeper;
    atomic_int threads_arrived, sequel;
    _Atomic double start, end;
} Link;

typedef struct ThreadShare {
    /* A link's number, then in 16 bits each how many pieces have gone from the front and back. */
    alignas(CACHE_LINE) _Atomic uint64_t taken;
    /* The first link of the latest chain in which it had an owner. */
    alignas(CACHE_LINE) _Atomic uint32_t claimed_at;
    atomic_int core; /* where that owner was last seen, plus 1; 0 once it has left */
} ThreadShare;

typedef struct Chain {
    Link links[MOST_LINKS];
    int threads, most_threads;
    alignas(CACHE_LINE) _Atomic int64_t pieces_done;
    alignas(CACHE_LINE) pthread_mutex_t lock;
    pthread_cond_t link_done;
    _Atomic double crowded_until;
    /* Only the host uses these. */
    alignas(CACHE_LINE) int link_count;
    int64_t pieces_submitted;
    Link *last;     /* NULL unless the next launch may follow it */
    double started; /* when threads were last woken */
    ThreadShare shares[];
} Chain;

Chain *chain_new(Arena *arena, int threads) {
    Chain *chain = arena_pages(arena, sizeof(Chain) + (size_t)threads * sizeof(ThreadShare));
    chain->threads = chain->most_threads = threads;
    chain->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    chain->link_done = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return chain;
}

void chain_limit_threads(Chain *chain, int cores) {
    chain->threads = cores < chain->most_threads ? cores : chain->most_threads;
}

/* Where part number `part` starts, of `count` things in even parts. */
static int64_t part_start(int64_t count, int parts, int part) {
    return count / parts * part + (count % parts * part + parts - 1) / parts;
}

static bool is_done(const Link *link) {
    return link->chain->pieces_done >= link->pieces_through;
}

/* Runs what is left of a share, and returns how many pieces that was. */
static int run_share(const Link *link, int owner, bool from_back) {
    Chain *chain = link->chain;
    const int first = (int)part_start(link->pieces, chain->threads, owner);
    const int end = (int)part_start(link->pieces, chain->threads, owner + 1);
    _Atomic uint64_t *taken = &chain->shares[owner].taken;
    int count = 0;
    for (uint64_t seen = 0; first < end && (seen = *taken) >> 32 <= link->number;) {
        const uint64_t now = seen >> 32 == link->number ? seen : (uint64_t)link->number << 32;
        const int front = first + (uint16_t)(now >> 16), back = end - (uint16_t)now;
        const int some = (back - front + TAKE_DIVISOR - 1) / TAKE_DIVISOR;
        if (!some) {
            break;
        }
        if (atomic_compare_exchange_weak(taken, &seen,
                                         now + ((uint64_t)some << (from_back ? 0 : 16)))) {
            /* Only now is the launch known to be unfinished, and so alive. */
            const ChainedLaunch *launch = link->launch;
            const int piece = from_back ? back - some : front;
            launch->run(launch->kernel, launch->arguments,
                        part_start(launch->groups, link->pieces, piece),
                        part_start(launch->groups, link->pieces, piece + some));
            count += some;
        }
    }
    return count;
}

/* Returns whether that ended the launch. */
static bool count_as_done(Link *link, int pieces) {
    Chain *chain = link->chain;
    if (!pieces || atomic_fetch_add(&chain->pieces_done, pieces) + pieces < link->pieces_through) {
        return false;
    }
    if (link->is_timed) {
        link->end = seconds_now();
    }
    if (link->has_sleeper) {
        pthread_mutex_lock(&chain->lock);
        pthread_mutex_unlock(&chain->lock);
        pthread_cond_broadcast(&chain->link_done);
    }
    return true;
}

/* Returns whether it happened in time. Between `spin` and `seconds`, offers the core to others. */
static bool wait_awake(const Link *link, bool (*has_happened)(const Link *link), double spin,
                       double seconds) {
    enum { SPINS_PER_LOOK_AT_CLOCK = 8 };
    for (double start = 0;;) {
        for (int i = 0; i < SPINS_PER_LOOK_AT_CLOCK; i++) {
            if (has_happened(link)) {
                return true;
            }
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
        const double now = seconds_now();
        start = start ? start : now;
        if (now - start > seconds) {
            return false;
        }
        if (now - start >= spin) {
            sched_yield();
        }
    }
}

static void sleep_until_done(Link *link) {
    Chain *chain = link->chain;
    pthread_mutex_lock(&chain->lock);
    link->has_sleeper = true;
    while (!is_done(link)) {
        pthread_cond_wait(&chain->link_done, &chain->lock);
    }
    pthread_mutex_unlock(&chain->lock);
}

static void run_link(Link *link, int own) {
    Chain *chain = link->chain;
    const int threads = chain->threads, own_pieces = run_share(link, own, false);
    if (count_as_done(link, own_pieces)) {
        return;
    }
    double deference = own_pieces ? deference_seconds : idle_deference_seconds;
    for (int i = 1; i < threads; i++) {
        const int other = (own + i) % threads;
        if (deference && chain->shares[other].core) {
            wait_awake(link, is_done, spin_seconds, deference);
            deference = 0;
        }
        if (is_done(link) || count_as_done(link, run_share(link, other, true))) {
            return;
        }
    }
    if (!wait_awake(link, is_done, spin_seconds, yield_seconds)) {
        sleep_until_done(link);
    }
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

/* Yields from the start, since the host may need this core to submit the next launch. */
static Sequel await_sequel(Link *link) {
    if (!has_sequel(link)) {
        const double start = seconds_now();
        wait_awake(link, has_sequel, 0, patience_seconds);
        const double end = seconds_now();
        if (end - start > crowded_delay_seconds && has_sequel(link)) {
            link->chain->crowded_until = end + crowded_seconds;
        }
    }
    return settle_sequel(link, SEQUEL_NONE);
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
    const int own = claim_share(link);
    keep_apart(chain, own);
    if (link->is_timed) {
        link->threads_arrived++;
        wait_awake(link, all_have_arrived, spin_seconds, patience_seconds);
        atomic_compare_exchange_strong(&link->start, &(double){0}, seconds_now());
    }
    do {
        __builtin_prefetch(link + 2);
        if (link->sequel == SEQUEL_NEXT_LINK) {
            __builtin_prefetch(link[1].launch);
        }
        run_link(link, own);
        keep_apart(chain, own);
    } while (await_sequel(link++) == SEQUEL_NEXT_LINK);
    chain->shares[own].core = 0;
}

void chain_break(OpenCLDevice *device) {
    Chain *chain = device->chain;
    if (chain && chain->last) {
        settle_sequel(chain->last, SEQUEL_NONE);
        chain->last = NULL;
    }
}

cl_int chain_end(OpenCLDevice *device) {
    chain_break(device);
    const cl_int code = device->cl.Finish(device->queue);
    Chain *chain = device->chain;
    if (chain && chain->link_count && code == CL_SUCCESS) {
        chain->link_count = 0;
        for (ThreadShare *share = chain->shares; share < chain->shares + chain->threads; share++) {
            share->taken = 0;
            share->claimed_at = 0;
        }
    }
    return code;
}

/* The queue is in order, so all that came before the last link is done when that link is. */
cl_int chain_finish(OpenCLDevice *device) {
    Chain *chain = device->chain;
    if (!chain || !chain->last) {
        return chain_end(device);
    }
    const double now = seconds_now();
    if (now > chain->started + longest_stay_seconds || now < chain->crowded_until) {
        return chain_end(device);
    }
    sleep_until_done(chain->last);
    return CL_SUCCESS;
}

void chain_drain(OpenCLDevice *device) {
    if (device->chain && device->chain->link_count) {
        (void)chain_finish(device);
    }
}

cl_int chain_launch(OpenCLDevice *device, const ChainedLaunch *launch, double *seconds) {
    Chain *chain = device->chain;
    cl_int code = seconds || chain->link_count == MOST_LINKS ? chain_end(device) : CL_SUCCESS;
    if (code != CL_SUCCESS) {
        return code;
    }
    const int most_pieces = PIECES_PER_THREAD * chain->threads;
    const int pieces = launch->groups < most_pieces ? (int)launch->groups : most_pieces;
    Link *link = &chain->links[chain->link_count];
    *link = (Link){.chain = chain,
                   .launch = launch,
                   .number = (uint32_t)chain->link_count + 1,
                   .pieces = pieces,
                   .pieces_through = chain->pieces_submitted + pieces,
                   .is_timed = seconds != NULL};
    if (!chain->last || settle_sequel(chain->last, SEQUEL_NEXT_LINK) == SEQUEL_NONE) {
        chain->last = NULL;
        chain->started = seconds_now();
        code = enqueue_entry(device, launch->entry, (size_t)chain->threads, follow_chain, link);
    }
    if (code != CL_SUCCESS) {
        return code;
    }
    chain->link_count++;
    chain->pieces_submitted += pieces;
    chain->last = link;
    if (seconds) {
        code = chain_end(device);
        *seconds = link->end - link->start;
    }
    return code;
}
