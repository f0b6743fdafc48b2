/* Runs the threads of a group as fibers. Groups, waves and lanes go in a shuffled order, and each
 * as far as it can, so that a missing barrier gives a wrong answer. */
#include "simulator.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

/* Stacks of an odd number of cache lines spread over the cache's sets. */
enum { MOST_THREADS = 1024, MOST_LANES = 64, STACK_BYTES = 256 * 1024 + 64 * 17 };

typedef enum Stop { AT_EXCHANGE, AT_BARRIER, AT_END, APART } Stop;
typedef void *Jump[5];

typedef struct Fiber {
    Jump resume;
    void *stack;
    Stop stop;
} Fiber;

static Fiber fibers[MOST_THREADS];
static Jump scheduler;
static Machine machine;
static const Kernel *running;
static const long *running_arguments;
/* A lane may make its next offer while others still read the last ones. */
static Offer offers[2][MOST_LANES];
static int turn;
static uint64_t seed = 1;

/* swapcontext would make a system call each time. */
static __attribute__((noinline)) void jump(Jump to) {
    __builtin_longjmp(to, 1);
}

static __attribute__((noinline)) void switch_to(Jump to, Jump from) {
    /* A compiler that saw the callee would let our callers keep values in any register. */
    void (*volatile unknown)(Jump) = jump;
    if (!__builtin_setjmp(from)) {
        unknown(to);
    }
}

static void stop_at(Stop stop) {
    fibers[machine.thread].stop = stop;
    switch_to(scheduler, fibers[machine.thread].resume);
}

static void barrier(void) {
    stop_at(AT_BARRIER);
}

static Offer *offer(void) {
    return &offers[turn][machine.thread % machine.wave_size];
}

static const Offer *exchange(void) {
    stop_at(AT_EXCHANGE);
    return offers[!turn];
}

/* Private arrays lie on the fiber's stack. */
static void count_access(long site, const void *address, int bytes, int writes) {
    if ((uintptr_t)address - (uintptr_t)fibers[machine.thread].stack >= STACK_BYTES) {
        counters_note(machine.thread % machine.wave_size, site, address, bytes, writes);
    }
}

static void fiber_main(void) {
    for (;;) {
        stop_at(AT_END);
        running->run(&machine, running_arguments);
    }
}

static __attribute__((noinline)) void enter_fiber(Fiber *fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

static __attribute__((noinline)) void start_fiber(unsigned thread) {
    Fiber *fiber = &fibers[machine.thread = thread];
    if (fiber->stack && fiber->stop == AT_END) {
        return;
    }
    if (!fiber->stack && !(fiber->stack = malloc(STACK_BYTES))) {
        abort();
    }
    if (!__builtin_setjmp(scheduler)) {
        enter_fiber(fiber);
    }
}

static unsigned random_below(unsigned count) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)((seed >> 33) % count);
}

/* Visits each number below `count` once, from a random start with a random prime stride. */
typedef struct Order {
    unsigned count, stride, at;
} Order;

static Order shuffled(unsigned count) {
    static const unsigned primes[] = {1, 7, 13, 29, 47, 127, 8191};
    const unsigned stride = primes[random_below(sizeof primes / sizeof *primes)];
    return (Order){count, (count % stride ? stride : count - 1) % count, random_below(count)};
}

static unsigned next(Order *order) {
    order->at += order->stride;
    order->at -= order->at >= order->count ? order->count : 0;
    return order->at;
}

static Stop run_wave(unsigned first, unsigned lanes) {
    if (lanes < machine.wave_size) {
        memset(offers, 0xff, sizeof offers);
    }
    for (;; turn = !turn) {
        Order order = shuffled(lanes);
        for (unsigned i = 0; i < lanes; i++) {
            machine.thread = first + next(&order);
            switch_to(fibers[machine.thread].resume, scheduler);
        }
        counters_settle();
        for (unsigned i = 1; i < lanes; i++) {
            if (fibers[first + i].stop != fibers[first].stop) {
                return APART;
            }
        }
        if (fibers[first].stop != AT_EXCHANGE) {
            return fibers[first].stop;
        }
    }
}

static bool run_group(unsigned threads) {
    const unsigned size = machine.wave_size, waves = (threads + size - 1) / size;
    Stop all = AT_BARRIER;
    while (all == AT_BARRIER) {
        Order order = shuffled(waves);
        for (unsigned i = 0; i < waves; i++) {
            const unsigned first = next(&order) * size;
            const Stop stop = run_wave(first, threads - first < size ? threads - first : size);
            all = i == 0 || stop == all ? stop : APART;
        }
    }
    return all == AT_END;
}

enum { UNWRITTEN = 0xff };

static bool stayed_within(const char *memory, unsigned bytes) {
    while (bytes < MOST_LOCAL_BYTES && (unsigned char)memory[bytes] == UNWRITTEN) {
        bytes++;
    }
    return bytes == MOST_LOCAL_BYTES;
}

const char *run_kernel(const Kernel *kernel, unsigned groups, unsigned local_bytes,
                       const long *arguments) {
    machine = (Machine){0, 0, wave_size(), barrier, offer, exchange, count_access};
    if (kernel->local_memory) {
        memset(kernel->local_memory, UNWRITTEN, MOST_LOCAL_BYTES);
    }
    running = kernel;
    running_arguments = arguments;
    for (unsigned thread = 0; thread < kernel->group_size; thread++) {
        start_fiber(thread);
    }
    Order order = shuffled(groups);
    for (unsigned i = 0; i < groups; i++) {
        machine.group = next(&order);
        if (!run_group(kernel->group_size)) {
            return "some threads missed a barrier or a wave operation that others reached";
        }
    }
    counters_report(kernel->name);
    return kernel->local_memory && !stayed_within(kernel->local_memory, local_bytes)
               ? "a kernel wrote more local memory than its launch asked for"
               : NULL;
}
