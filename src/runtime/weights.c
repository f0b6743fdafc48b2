#include "runtime/weights.h"

#include <string.h>

static bool is_weight(const PlanBuffer *buffer) {
    return buffer->role == BUFFER_CONSTANT || buffer->role == BUFFER_STATE;
}

static int64_t room_for(const Device *device, const PlanBuffer *buffer) {
    if (!is_weight(buffer)) {
        return 0;
    }
    ENSURE(size_is_constant(buffer->count));
    return device_room_for(device, buffer, buffer->count.constant);
}

/* Gives one allocation to as many weights from `first` on as fit, and returns the next. */
static int allocate_slab(Arena *arena, Weights *weights, const Plan *plan, int first,
                         Region *regions) {
    Device *device = weights->device;
    int64_t bytes = 0;
    int end = first;
    for (; end < plan->buffers.count; end++) {
        int64_t room = room_for(device, &plan->buffers.items[end]);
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
        int64_t room = room_for(device, &plan->buffers.items[i]);
        if (room) {
            regions[i] = region_part(arena, device, &slab, offset, room);
        }
        offset += room;
    }
    return end;
}

static bool lies_within(const Piece *piece, int64_t count) {
    int64_t least = piece->offset;
    int64_t greatest = piece->offset;
    for (int dim = 0; dim < piece->source.rank; dim++) {
        int64_t reach = (piece->source.sizes[dim] - 1) * piece->strides[dim];
        *(reach < 0 ? &least : &greatest) += reach;
    }
    return least >= 0 && greatest < count;
}

void weight_pack(const PlanBuffer *buffer, uint8_t *memory) {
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

static bool is_zero(const uint8_t *memory, size_t bytes) {
    return bytes == 0 || (memory[0] == 0 && memcmp(memory, memory + 1, bytes - 1) == 0);
}

static StateBuffer remember_state(Arena *arena, const PlanBuffer *buffer, Region region,
                                  const uint8_t *contents) {
    int64_t count = buffer->count.constant;
    const Tensor *source = buffer->pieces.count == 1 ? &buffer->pieces.items[0].source : NULL;
    Tensor initial = source && tensor_count(source) == count
                         ? tensor_dense(buffer->dtype, source->rank, source->sizes, NULL)
                         : tensor_dense(buffer->dtype, 1, &count, NULL);
    if (!buffer->name || !is_zero(contents, tensor_bytes(&initial))) {
        initial.data = arena_copy(arena, contents, tensor_bytes(&initial), 1);
    }
    return (StateBuffer){string_copy(arena, buffer->name), initial, region};
}

static void fill(Arena *arena, Weights *weights, const PlanBuffer *buffer, const Region *region) {
    Arena *staging = arena_new(arena);
    uint8_t *memory = region->host ? region->host : arena_pages(staging, (size_t)region->bytes);
    weight_pack(buffer, memory);
    if (buffer->role == BUFFER_STATE) {
        PUSH(arena, weights->state, remember_state(arena, buffer, *region, memory));
    }
    if (!region->host) {
        region_write(weights->device, region, memory, (size_t)region->bytes);
        device_finish(weights->device);
    }
    arena_free(staging);
}

Weights *weights_upload(Arena *arena, Device *device, const Plan *plan, Region *regions) {
    Weights *weights = NEW(arena, Weights);
    weights->device = device;
    for (int next = 0; next < plan->buffers.count;) {
        next = allocate_slab(arena, weights, plan, next, regions);
    }
    for (int i = 0; i < plan->buffers.count; i++) {
        if (is_weight(&plan->buffers.items[i])) {
            fill(arena, weights, &plan->buffers.items[i], &regions[i]);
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
