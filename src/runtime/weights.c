#include "runtime/weights.h"

#include "base/file.h"

#include <string.h>
#include <xxhash.h>

static bool is_used_in_place(const Device *device, const Plan *plan, const PlanBuffer *buffer) {
    const Tensor *stored = buffer->stored;
    return plan->file && buffer->role == BUFFER_CONSTANT && stored && stored->data &&
           tensor_bytes(stored) >= LEAST_MAPPED_BYTES &&
           (uintptr_t)stored->data % PAGE_BYTES == 0 && device_shares_memory(device);
}

/* What may be shared has memory of its own, so that it can outlive the program's other weights. */
static bool may_be_shared(const Device *device, const PlanBuffer *buffer) {
    return device->pool->shares_weights &&
           (buffer->role == BUFFER_STATE ||
            buffer->count.constant * dtype_bytes(buffer->dtype) >= PAGE_BYTES);
}

/* The room that a weight takes in a slab: 0 if it has memory of its own. */
static int64_t room_for(const Device *device, const Plan *plan, const PlanBuffer *buffer) {
    if (!buffer_is_weight(buffer)) {
        return 0;
    }
    ENSURE(size_is_constant(buffer->count));
    int64_t room = device_room_for(device, buffer, buffer->count.constant);
    return is_used_in_place(device, plan, buffer) || may_be_shared(device, buffer) ? 0 : room;
}

/* Gives one allocation to as many weights from `first` on as fit, and returns the next. */
static int allocate_slab(Arena *arena, Weights *weights, const Plan *plan, int first,
                         Region *regions) {
    Device *device = weights->device;
    int64_t bytes = 0;
    int end = first;
    for (; end < plan->buffers.count; end++) {
        int64_t room = room_for(device, plan, &plan->buffers.items[end]);
        if (room > device_slab_limit(device) - bytes) {
            break;
        }
        bytes += room;
    }
    if (bytes == 0) {
        return end;
    }
    Region slab = region_allocate(arena, device, bytes);
    weights->bytes += bytes;
    int64_t offset = 0;
    for (int i = first; i < end; i++) {
        int64_t room = room_for(device, plan, &plan->buffers.items[i]);
        if (room) {
            regions[i] = region_part(arena, device, &slab, offset, room);
        }
        offset += room;
    }
    return end;
}

static bool lies_within(const WeightPart *part, int64_t count) {
    int64_t least = part->offset;
    int64_t greatest = part->offset;
    for (int dim = 0; dim < part->source.rank; dim++) {
        int64_t reach = (part->source.sizes[dim] - 1) * part->strides[dim];
        *(reach < 0 ? &least : &greatest) += reach;
    }
    return least >= 0 && greatest < count;
}

void weight_pack(const PlanBuffer *buffer, uint8_t *memory) {
    if (buffer->stored && buffer->stored->data) {
        memcpy(memory, buffer->stored->data, tensor_bytes(buffer->stored));
    }
    EACH(part, buffer->parts) {
        if (tensor_count(&part->source) == 0) {
            continue;
        }
        ENSURE(lies_within(part, buffer->count.constant));
        Tensor place = part->source;
        place.dtype = buffer->dtype;
        place.data = memory + part->offset * dtype_bytes(buffer->dtype);
        place.mapped = false;
        memcpy(place.strides, part->strides, sizeof place.strides);
        tensor_copy(&place, &part->source);
    }
    EACH(part, buffer->parts)
        tensor_release_pages(&part->source);
}

Tensor weight_shape(const PlanBuffer *buffer) {
    int64_t count = buffer->count.constant;
    const Tensor *source =
        buffer->parts.count == 1 ? &buffer->parts.items[0].source : buffer->stored;
    return buffer->role == BUFFER_STATE && source && tensor_count(source) == count
               ? tensor_dense(buffer->dtype, source->rank, source->sizes, NULL)
               : tensor_dense(buffer->dtype, 1, &count, NULL);
}

/* A buffer's contents in host memory: in its region if the host can reach that. */
static Bytes packed_contents(Arena *staging, const PlanBuffer *buffer, const Region *region) {
    const Tensor *stored = buffer->stored;
    if (!region->host && stored && stored->data) {
        return (Bytes){stored->data, tensor_bytes(stored)};
    }
    uint8_t *memory = region->host ? region->host : arena_pages(staging, (size_t)region->bytes);
    weight_pack(buffer, memory);
    return (Bytes){memory, (size_t)(buffer->count.constant * dtype_bytes(buffer->dtype))};
}

static void upload(Device *device, const PlanBuffer *buffer, const Region *region, Bytes contents) {
    if (!region->host) {
        region_write(device, region, contents.data, contents.size);
        device_finish(device);
    }
    if (buffer->stored && buffer->stored->data) {
        tensor_release_pages(buffer->stored);
    }
}

static void remember_state(Arena *arena, StateBuffer *state, const PlanBuffer *buffer,
                           Bytes contents) {
    state->name = string_copy(arena, buffer->name);
    state->initial = weight_shape(buffer);
    if (!buffer->name || !bytes_are_zero(contents)) {
        state->initial.data = arena_copy(arena, contents.data, contents.size, 1);
    }
}

static int64_t room_of(const Weights *weights, const PlanBuffer *buffer) {
    return device_room_for(weights->device, buffer, buffer->count.constant);
}

static void fill_state(Arena *arena, Arena *staging, Weights *weights, const PlanBuffer *buffer,
                       Region *region) {
    PUSH(arena, weights->state, (StateBuffer){.region = region});
    StateBuffer *state = &weights->state.items[weights->state.count - 1];
    if (may_be_shared(weights->device, buffer)) {
        state->memory = memory_allocate(weights->device, room_of(weights, buffer));
        *region = state->memory->region;
        weights->bytes += region->bytes;
    }
    const Bytes contents = packed_contents(staging, buffer, region);
    remember_state(arena, state, buffer, contents);
    upload(weights->device, buffer, region, contents);
}

static Region hold_constant(Arena *arena, Weights *weights, DeviceMemory *memory) {
    memory_give(arena, memory_hold(memory));
    void **counted = map_slot(&weights->counted, (const void *)&memory, sizeof(DeviceMemory *));
    weights->bytes += *counted ? 0 : memory->region.bytes;
    *counted = memory;
    return memory->region;
}

/* Constants are matched by a hash of their packed bytes, since two programs may compute the same
 * bytes from different sources. */
static Region share_constant(Arena *arena, Arena *staging, Weights *weights,
                             const PlanBuffer *buffer) {
    Device *device = weights->device;
    const int64_t room = room_of(weights, buffer);
    DeviceMemory *fresh = device_shares_memory(device) ? memory_allocate(device, room) : NULL;
    memory_give(staging, fresh);
    const Bytes contents =
        packed_contents(staging, buffer, fresh ? &fresh->region : &(Region){.bytes = room});
    const XXH128_hash_t hash = XXH3_128bits(contents.data, contents.size);
    const uint64_t key[] = {hash.low64, hash.high64, contents.size};
    DeviceMemory *memory = memory_find(device, key, sizeof key);
    if (!memory) {
        memory = fresh ? memory_hold(fresh) : memory_allocate(device, room);
        memory_give(staging, memory);
        upload(device, buffer, &memory->region, contents);
        memory_publish(memory, key, sizeof key);
    }
    return hold_constant(arena, weights, memory);
}

/* Equal weights share their place in a file, and OpenCL allows that place only one buffer. */
static Region use_in_place(Arena *arena, Arena *staging, Weights *weights, const Tensor *stored) {
    const void *key = (const void *)&stored->data;
    DeviceMemory *memory = memory_find(weights->device, key, sizeof stored->data);
    if (!memory) {
        const size_t bytes = tensor_bytes(stored);
        memory = memory_wrap(weights->device, stored->data, (int64_t)(bytes + -bytes % PAGE_BYTES));
        memory_give(staging, memory);
        memory_publish(memory, key, sizeof stored->data);
    }
    return hold_constant(arena, weights, memory);
}

static void fill(Arena *arena, Weights *weights, const Plan *plan, int index, Region *region) {
    const PlanBuffer *buffer = &plan->buffers.items[index];
    Device *device = weights->device;
    Arena *staging = arena_new(arena);
    if (is_used_in_place(device, plan, buffer)) {
        *region = use_in_place(arena, staging, weights, buffer->stored);
        weights->file = plan->file;
    } else if (buffer->role == BUFFER_STATE) {
        fill_state(arena, staging, weights, buffer, region);
    } else if (may_be_shared(device, buffer)) {
        *region = share_constant(arena, staging, weights, buffer);
    } else {
        upload(device, buffer, region, packed_contents(staging, buffer, region));
    }
    arena_free(staging);
    pool_tidy(device->pool); /* frees a duplicate's memory at once */
}

/* Runs after the constants are released, and before the file that they may lie in is unmapped. */
static void close_weights(void *resource) {
    const Weights *weights = resource;
    EACH(state, weights->state)
        memory_release(state->memory);
    device_drain(weights->device);
    pool_collect(weights->device->pool);
}

Weights *weights_upload(Arena *arena, Device *device, const Plan *plan, Region *regions) {
    pool_of(device);
    Weights *weights = NEW(arena, Weights);
    *weights = (Weights){.device = device, .regions = regions, .counted = {.arena = arena}};
    arena_defer(arena, close_weights, weights);
    for (int next = 0; next < plan->buffers.count;) {
        next = allocate_slab(arena, weights, plan, next, regions);
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        if (buffer_is_weight(&plan->buffers.items[i])) {
            fill(arena, weights, plan, i, &regions[i]);
        }
    }
    return weights;
}

Tensor state_read(Arena *arena, const Weights *weights, const StateBuffer *state) {
    Tensor copy =
        tensor_new(arena, state->initial.dtype, state->initial.rank, state->initial.sizes);
    device_finish(weights->device);
    region_read(weights->device, state->region, copy.data, tensor_bytes(&copy));
    device_finish(weights->device);
    return copy;
}

void state_write(const Weights *weights, const StateBuffer *state, const void *contents) {
    device_finish(weights->device);
    region_write(weights->device, state->region, contents, tensor_bytes(&state->initial));
    device_finish(weights->device);
}

void state_reset(Arena *scratch, const Weights *weights) {
    EACH(state, weights->state) {
        const Tensor *initial = &state->initial;
        state_write(weights, state,
                    initial->data ? initial->data
                                  : arena_pages(scratch, tensor_bytes(initial) + 1));
    }
}

void state_seed(const Weights *weights, uint64_t seed) {
    EACH(state, weights->state) {
        if (!state->name) {
            ((uint64_t *)state->initial.data)[GENERATOR_SEED] = seed;
            state_write(weights, state, state->initial.data);
        }
    }
}

void state_share(StateBuffer *state, const StateBuffer *other) {
    memory_release(state->memory);
    state->memory = memory_hold(other->memory);
    *state->region = state->memory->region;
}
