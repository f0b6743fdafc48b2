/* Device memory that outlives a program or has several users: device tensors, and shared weights
 * and state. A device's pool reuses it, and releases nothing while work is pending. */
#ifndef RUNTIME_POOL_H
#define RUNTIME_POOL_H

#include "base/map.h"
#include "runtime/storage.h"

typedef struct DeviceMemory DeviceMemory;

/* A weak reference from launches to the memory that they are bound to. `invalidate` must unbind
 * them. */
typedef struct MemoryRef {
    DeviceMemory *memory; /* may be NULL */
    void (*invalidate)(struct MemoryRef *ref);
    void *owner;
    struct MemoryRef *next, **link;
} MemoryRef;

struct DeviceMemory {
    Arena *arena; /* what is deferred here runs after the buffer's release */
    struct Pool *pool;
    Region region;
    int holders;
    bool reusable;
    bool lent; /* to another library, whose streams may still use it after it lets go */
    MemoryRef *refs;
    /* Of state: the program whose pending run will restore it if that run fails. */
    struct Executable *undoer;
    DeviceMemory **published;   /* its cell in the pool's table, or NULL */
    DeviceMemory *next, **link; /* in the pool's list, once it has no holder */
};

typedef struct Pool {
    Arena *arena;
    Device *device;
    DeviceMemory *idle;                              /* reusable, the newest first */
    DeviceMemory *to_release;                        /* once no work is pending */
    VEC(pf_backend_launch *) retired;                /* to be unbound then */
    int64_t used_bytes, idle_bytes, most_used_bytes; /* of reusable memory */
    int runs_in_flight;
    bool shares_weights;
    Map published; /* shared weights, by a hash of their contents or by their address */
} Pool;

/* Makes it if need be, in the device's arena. */
Pool *pool_of(Device *device);

/* Buffers are padded to a multiple of this, and those on a GPU start on one. */
enum { BORROW_ALIGNMENT = 64 };

/* These give memory with one holder. */

/* At least `bytes`, with any contents. Earlier work may still use it, so the host must wait before
 * it writes there. */
DeviceMemory *memory_take(Device *device, int64_t bytes);
/* `wanted`, if it is idle and memory_take might give it; else NULL. */
DeviceMemory *memory_take_again(DeviceMemory *wanted, int64_t bytes);
/* As from region_allocate and region_wrap. */
DeviceMemory *memory_allocate(Device *device, int64_t bytes);
DeviceMemory *memory_wrap(Device *device, uint8_t *host, int64_t bytes);
/* Wraps memory that somebody else owns, in the device's address space. NULL if kernels cannot read
 * it where it lies. */
DeviceMemory *memory_borrow(Device *device, const Tensor *dense);

/* Whether memory_take might give it for `bytes`. */
bool memory_suits(const DeviceMemory *memory, int64_t bytes);
DeviceMemory *memory_hold(DeviceMemory *memory);
/* Never fails or waits. Takes NULL. */
void memory_release(DeviceMemory *memory);
/* Passes one hold on to the arena, which releases it when freed. */
void memory_give(Arena *arena, DeviceMemory *memory);

/* The memory that was published under this key and still has a holder, or NULL. */
DeviceMemory *memory_find(Device *device, const void *key, size_t bytes);
void memory_publish(DeviceMemory *memory, const void *key, size_t bytes);

/* Does not call `invalidate`. `memory` may be NULL. */
void memory_ref_set(MemoryRef *ref, DeviceMemory *memory);

/* Unbinds the launch once no work is pending. */
void pool_retire(Pool *pool, pf_backend_launch *launch);
/* Releases what was waiting for the work to end. No work may be pending. */
void pool_collect(Pool *pool);
/* Waits and collects, unless there is nothing to collect or that would hold up a run. */
void pool_tidy(Pool *pool);
/* Waits, and releases all that has no holder. */
void pool_empty(Pool *pool);

#endif
