#include "runtime/weights.h"

#include "base/file.h"
#include "base/map.h"

#include <string.h>

static bool is_used_in_place(const Device *device, const Plan *plan, const PlanBuffer *buffer) {
    const Tensor *stored = buffer->stored;
    return plan->file && buffer->role == BUFFER_CONSTANT && stored && stored->data &&
           tensor_bytes(stored) >= LEAST_MAPPED_BYTES &&
           (uintptr_t)stored->data % PAGE_BYTES == 0 && device_shares_memory(device);
}

/* In a slab. */
static int64_t room_for(const Device *device, const Plan *plan, const PlanBuffer *buffer) {
    if (!buffer_is_weight(buffer)) {
        return 0;
    }
    ENSURE(size_is_constant(buffer->count));
    int64_t room = device_room_for(device, buffer, buffer->count.constant);
    return is_used_in_place(device, plan, buffer) ? 0 : room;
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

static bool lies_within(const WeightPart *piece, int64_t count) {
    int64_t least = piece->offset;
    int64_t greatest = piece->offset;
    for (int dim = 0; dim < piece->source.rank; dim++) {
        int64_t reach = (piece->source.sizes[dim] - 1) * piece->strides[dim];
        *(reach < 0 ? &least : &greatest) += reach;
    }
    return least >= 0 && greatest < count;
}

void weight_pack(const PlanBuffer *buffer, uint8_t *memory) {
    if (buffer->stored && buffer->stored->data) {
        memcpy(memory, buffer->stored->data, tensor_bytes(buffer->stored));
    }
    EACH(piece, buffer->pieces) {
        if (tensor_count(&piece->source) == 0) {
            continue;
        }
        ENSURE(lies_within(piece, buffer->count.constant));
        Tensor place = piece->source;
        place.dtype = buffer->dtype;
        place.data = memory + piece->offset * dtype_bytes(buffer->dtype);
        place.mapped = false;
        memcpy(place.strides, piece->strides, sizeof place.strides);
        tensor_copy(&place, &piece->source);
    }
    EACH(piece, buffer->pieces)
        tensor_release_pages(&piece->source);
}

Tensor weight_shape(const PlanBuffer *buffer) {
    int64_t count = buffer->count.constant;
    const Tensor *source =
        buffer->pieces.count == 1 ? &buffer->pieces.items[0].source : buffer->stored;
    return buffer->role == BUFFER_STATE && source && tensor_count(source) == count
               ? tensor_dense(buffer->dtype, source->rank, source->sizes, NULL)
               : tensor_dense(buffer->dtype, 1, &count, NULL);
}

static StateBuffer remember_state(Arena *arena, const PlanBuffer *buffer, Region region,
                                  const uint8_t *contents) {
    Tensor initial = weight_shape(buffer);
    if (!buffer->name || !bytes_are_zero((Bytes){contents, tensor_bytes(&initial)})) {
        initial.data = arena_copy(arena, contents, tensor_bytes(&initial), 1);
    }
    return (StateBuffer){string_copy(arena, buffer->name), initial, region};
}

static void fill(Arena *arena, Weights *weights, const PlanBuffer *buffer, const Region *region) {
    Arena *staging = arena_new(arena);
    const Tensor *stored = buffer->stored;
    uint8_t *memory = region->host;
    size_t bytes = (size_t)region->bytes;
    if (!memory && stored && stored->data && tensor_bytes(stored) >= LEAST_MAPPED_BYTES) {
        memory = stored->data;
        bytes = tensor_bytes(stored);
    } else {
        memory = memory ? memory : arena_pages(staging, bytes);
        weight_pack(buffer, memory);
    }
    if (buffer->role == BUFFER_STATE) {
        PUSH(arena, weights->state, remember_state(arena, buffer, *region, memory));
    }
    if (!region->host) {
        region_write(weights->device, region, memory, bytes);
        device_finish(weights->device);
    }
    if (stored && stored->data) {
        tensor_release_pages(stored);
    }
    arena_free(staging);
}

/* Equal weights share their place in a file, and OpenCL allows it only one buffer. */
static Region use_in_place(Map *wrapped, Weights *weights, const Tensor *stored) {
    void **slot = map_slot(wrapped, (const void *)&stored->data, sizeof stored->data);
    if (!*slot) {
        size_t bytes = tensor_bytes(stored);
        Region region = region_wrap(wrapped->arena, weights->device, stored->data,
                                    (int64_t)(bytes + -bytes % PAGE_BYTES));
        weights->bytes += region.bytes;
        *slot = arena_copy(wrapped->arena, &region, 1, sizeof region);
    }
    return *(Region *)*slot;
}

Weights *weights_upload(Arena *arena, Device *device, const Plan *plan, Region *regions) {
    Weights *weights = NEW(arena, Weights);
    weights->device = device;
    for (int next = 0; next < plan->buffers.count;) {
        next = allocate_slab(arena, weights, plan, next, regions);
    }
    Map wrapped = {.arena = arena};
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        if (is_used_in_place(device, plan, buffer)) {
            regions[i] = use_in_place(&wrapped, weights, buffer->stored);
            weights->file = plan->file;
        } else if (buffer_is_weight(buffer)) {
            fill(arena, weights, buffer, &regions[i]);
        }
    }
    return weights;
}

Tensor state_read(Arena *arena, const Weights *weights, const StateBuffer *state) {
    Tensor copy =
        tensor_new(arena, state->initial.dtype, state->initial.rank, state->initial.sizes);
    region_read(weights->device, &state->region, copy.data, tensor_bytes(&copy));
    device_finish(weights->device);
    return copy;
}

void state_reset(Arena *scratch, const Weights *weights) {
    EACH(state, weights->state) {
        size_t bytes = tensor_bytes(&state->initial);
        const void *contents = state->initial.data;
        region_write(weights->device, &state->region,
                     contents ? contents : arena_pages(scratch, bytes + 1), bytes);
        device_finish(weights->device);
    }
}

void state_seed(const Weights *weights, uint64_t seed) {
    EACH(state, weights->state) {
        if (!state->name) {
            ((uint64_t *)state->initial.data)[GENERATOR_SEED] = seed;
            region_write(weights->device, &state->region, state->initial.data,
                         tensor_bytes(&state->initial));
            device_finish(weights->device);
        }
    }
}
