#include "runtime/pool.h"

enum { LEAST_CLASS_BYTES = 512, CLASSES_PER_OCTAVE = 8, MOST_RETIRED = 4096 };

static void unlist(DeviceMemory *memory) {
    *memory->link = memory->next;
    if (memory->next) {
        memory->next->link = memory->link;
    }
}

static void enlist(DeviceMemory **list, DeviceMemory *memory) {
    memory->next = *list;
    memory->link = list;
    if (memory->next) {
        memory->next->link = &memory->next;
    }
    *list = memory;
}

void memory_ref_set(MemoryRef *ref, DeviceMemory *memory) {
    if (ref->memory) {
        *ref->link = ref->next;
        if (ref->next) {
            ref->next->link = ref->link;
        }
    }
    ref->memory = memory;
    if (memory) {
        ref->next = memory->refs;
        ref->link = &memory->refs;
        if (ref->next) {
            ref->next->link = &ref->next;
        }
        memory->refs = ref;
    }
}

static void discard(DeviceMemory *idle) {
    unlist(idle);
    idle->pool->idle_bytes -= idle->region.bytes;
    idle->reusable = false;
    enlist(&idle->pool->to_release, idle);
}

void pool_collect(Pool *pool) {
    Device *device = pool->device;
    EACH(launch, pool->retired)
        device->backend.unbind(device->handle, *launch);
    pool->retired.count = 0;
    while (pool->to_release) {
        DeviceMemory *memory = pool->to_release;
        unlist(memory);
        while (memory->refs) {
            memory->refs->invalidate(memory->refs);
            memory_ref_set(memory->refs, NULL);
        }
        arena_free(memory->arena);
    }
}

void pool_tidy(Pool *pool) {
    if (!pool->runs_in_flight && (pool->to_release || pool->retired.count)) {
        device_drain(pool->device);
        pool_collect(pool);
    }
}

void pool_empty(Pool *pool) {
    while (pool->idle) {
        discard(pool->idle);
    }
    device_drain(pool->device);
    pool_collect(pool);
}

static void close_pool(void *pool) {
    pool_empty(pool);
}

Pool *pool_of(Device *device) {
    if (!device->pool) {
        Pool *pool = NEW(device->arena, Pool);
        *pool = (Pool){device->arena, device, .published = {.arena = device->arena}};
        arena_defer(device->arena, close_pool, pool);
        device->pool = pool;
    }
    return device->pool;
}

void pool_retire(Pool *pool, pf_backend_launch *launch) {
    if (pool->retired.count >= MOST_RETIRED) { /* a long loop retires some in each iteration */
        device_finish(pool->device);
        EACH(old, pool->retired)
            pool->device->backend.unbind(pool->device->handle, *old);
        pool->retired.count = 0;
    }
    PUSH(pool->arena, pool->retired, launch);
}

typedef struct NewMemory {
    Pool *pool;
    void *address;
    int64_t bytes;
    Arena *arena;
    DeviceMemory *memory;
} NewMemory;

/* Its arena has no parent, since it must outlast the programs, which are the device's children. */
static Arena *start(NewMemory *making) {
    making->arena = arena_new(NULL);
    making->memory = NEW(making->arena, DeviceMemory);
    *making->memory = (DeviceMemory){making->arena, making->pool, .holders = 1};
    return arena_new(making->arena);
}

static void allocate(void *data) {
    NewMemory *making = data;
    Arena *arena = start(making);
    making->memory->region = region_allocate(arena, making->pool->device, making->bytes);
}

static void wrap(void *data) {
    NewMemory *making = data;
    Arena *arena = start(making);
    making->memory->region =
        region_wrap(arena, making->pool->device, making->address, making->bytes);
}

static void borrow(void *data) {
    NewMemory *making = data;
    Arena *arena = start(making);
    making->memory->region =
        region_borrow(arena, making->pool->device, making->address, making->bytes);
}

static DeviceMemory *create(void (*body)(void *data), NewMemory making) {
    pf_error *error = guard(body, &making);
    if (error || !making.memory->region.buffer) {
        arena_free(making.arena);
        making.memory = NULL;
    }
    if (error) {
        fail_with(error);
    }
    return making.memory;
}

DeviceMemory *memory_allocate(Device *device, int64_t bytes) {
    return create(allocate, (NewMemory){pool_of(device), NULL, bytes});
}

DeviceMemory *memory_wrap(Device *device, uint8_t *host, int64_t bytes) {
    return create(wrap, (NewMemory){pool_of(device), host, bytes});
}

static bool can_read_in_place(const Device *device, const Tensor *dense) {
    const uintptr_t first = (uintptr_t)dense->data;
    const size_t bytes = tensor_bytes(dense);
    if (!device_shares_memory(device)) {
        return first % BORROW_ALIGNMENT == 0;
    }
    /* A kernel may load a buffer's padding, which must not be on another page. */
    const uintptr_t last = first + bytes - 1, last_of_padding = last + -bytes % BORROW_ALIGNMENT;
    return first % (size_t)dtype_bytes(dense->dtype) == 0 &&
           last / PAGE_BYTES == last_of_padding / PAGE_BYTES;
}

DeviceMemory *memory_borrow(Device *device, const Tensor *dense) {
    const int64_t bytes = (int64_t)tensor_bytes(dense);
    if (!device->backend.borrow || bytes == 0 || bytes > device_slab_limit(device) ||
        !can_read_in_place(device, dense)) {
        return NULL;
    }
    return create(borrow, (NewMemory){pool_of(device), dense->data, bytes});
}

/* Sizes are rounded up by at most an eighth, so that a tensor that grows finds memory to reuse. */
static int64_t size_class(const Device *device, int64_t bytes) {
    int64_t step = LEAST_CLASS_BYTES;
    while (step * 2 * CLASSES_PER_OCTAVE <= bytes) {
        step *= 2;
    }
    const int64_t rounded = bytes ? (bytes + step - 1) / step * step : step;
    return rounded <= device_slab_limit(device) ? rounded : bytes;
}

bool memory_suits(const DeviceMemory *memory, int64_t bytes) {
    return memory->reusable && memory->region.bytes == size_class(memory->pool->device, bytes);
}

static void await_other_streams(Pool *pool) {
    Device *device = pool->device;
    int32_t type = 0, id = 0;
    intptr_t stream = 0;
    device->backend.identify(device->handle, &type, &id, &stream);
    DEVICE_CALL(device, order_streams, -1, stream);
    for (DeviceMemory *idle = pool->idle; idle; idle = idle->next) {
        idle->lent = false;
    }
}

static DeviceMemory *count_as_used(DeviceMemory *memory) {
    Pool *pool = memory->pool;
    pool->used_bytes += memory->region.bytes;
    if (pool->used_bytes > pool->most_used_bytes) {
        pool->most_used_bytes = pool->used_bytes;
    }
    return memory;
}

DeviceMemory *memory_take_again(DeviceMemory *wanted, int64_t bytes) {
    if (!wanted || wanted->holders || !memory_suits(wanted, bytes)) {
        return NULL;
    }
    if (wanted->lent) {
        await_other_streams(wanted->pool);
    }
    unlist(wanted);
    wanted->pool->idle_bytes -= wanted->region.bytes;
    return count_as_used(memory_hold(wanted));
}

/* The pool keeps at most twice the most that was in use at once, and less on a full device. */
static void make_room(Pool *pool, int64_t bytes) {
    const int64_t wanted = pool->used_bytes + bytes;
    const int64_t peak = wanted > pool->most_used_bytes ? wanted : pool->most_used_bytes;
    int64_t allowed = device_can_spare(pool->device, bytes) ? 2 * peak - wanted : 0;
    if (pool->idle_bytes <= allowed) {
        return;
    }
    for (DeviceMemory *idle = pool->idle, *next = NULL; idle; idle = next) {
        next = idle->next;
        allowed -= idle->region.bytes;
        if (allowed < 0) {
            discard(idle);
        }
    }
    device_finish(pool->device);
    pool_collect(pool);
}

DeviceMemory *memory_take(Device *device, int64_t bytes) {
    Pool *pool = pool_of(device);
    const int64_t rounded = size_class(device, bytes);
    for (DeviceMemory *idle = pool->idle; idle; idle = idle->next) {
        if (idle->region.bytes == rounded) {
            return memory_take_again(idle, bytes);
        }
    }
    make_room(pool, rounded);
    DeviceMemory *memory = memory_allocate(device, rounded);
    memory->reusable = true;
    return count_as_used(memory);
}

DeviceMemory *memory_hold(DeviceMemory *memory) {
    memory->holders++;
    return memory;
}

void memory_release(DeviceMemory *memory) {
    if (!memory || --memory->holders) {
        return;
    }
    Pool *pool = memory->pool;
    if (memory->published) {
        *memory->published = NULL;
    }
    if (memory->reusable) {
        pool->used_bytes -= memory->region.bytes;
        pool->idle_bytes += memory->region.bytes;
    }
    enlist(memory->reusable ? &pool->idle : &pool->to_release, memory);
}

static void release(void *memory) {
    memory_release(memory);
}

void memory_give(Arena *arena, DeviceMemory *memory) {
    arena_defer(arena, release, memory);
}

DeviceMemory *memory_find(Device *device, const void *key, size_t bytes) {
    DeviceMemory **cell = map_get(&pool_of(device)->published, key, bytes);
    return cell ? *cell : NULL;
}

void memory_publish(DeviceMemory *memory, const void *key, size_t bytes) {
    Pool *pool = memory->pool;
    void **slot = map_slot(&pool->published, key, bytes);
    if (!*slot) {
        *slot = (void *)NEW(pool->arena, DeviceMemory *);
    }
    memory->published = (DeviceMemory **)*slot;
    *memory->published = memory;
}
