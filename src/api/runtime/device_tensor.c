#include "api/runtime/device_tensor.h"

#include "api/runtime/call.h"
#include "api/runtime/tensors.h"

typedef struct Uploading {
    pf_device *device;
    const pf_tensor *contents;
    pf_device_tensor **tensor;
} Uploading;

typedef struct Downloading {
    const pf_device_tensor *tensor;
    void *to;
} Downloading;

pf_device_tensor *device_tensor_over(Arena *arena, DeviceMemory *memory, const Tensor *like) {
    memory_give(arena, memory);
    pf_device_tensor *made = NEW(arena, pf_device_tensor);
    made->memory = memory;
    made->tensor = tensor_dense(like->dtype, like->rank, like->sizes, memory->region.host);
    made->view = tensor_to_public(&made->tensor);
    return made;
}

pf_device_tensor *device_tensor_copying(Arena *arena, Device *device, const Tensor *contents) {
    const int64_t room =
        device_room_for(device, &(PlanBuffer){.dtype = contents->dtype}, tensor_count(contents));
    pf_device_tensor *made = device_tensor_over(arena, memory_take(device, room), contents);
    const Region *region = &made->memory->region;
    if (region->host) {
        device_finish(device);
        tensor_copy(&made->tensor, contents);
        return made;
    }
    Arena *staging = arena_new(arena);
    region_write(device, region, tensor_densify(staging, contents).data, tensor_bytes(contents));
    device_finish(device);
    arena_free(staging);
    return made;
}

static void upload(Arena *arena, void *data) {
    const Uploading *call = data;
    NEED(call->device);
    NEED(call->tensor);
    const Tensor contents = tensor_from_public(call->contents);
    pf_device_tensor *made = device_tensor_copying(arena, call->device->device, &contents);
    handle_attach(&made->handle, call->device, arena);
    *call->tensor = made;
}

pf_error *pf_device_tensor_new(pf_device *device, const pf_tensor *contents,
                               pf_device_tensor **tensor) {
    CLEAR_RESULT(tensor);
    return device_call_in_arena(device, upload, &(Uploading){device, contents, tensor}, true);
}

const pf_tensor *pf_device_tensor_view(const pf_device_tensor *tensor) {
    return tensor ? &tensor->view : NULL;
}

static void download(void *data) {
    const Downloading *call = data;
    NEED(call->tensor);
    Device *device = call->tensor->handle.device->device;
    const Region *region = &call->tensor->memory->region;
    const size_t bytes = tensor_bytes(&call->tensor->tensor);
    if (bytes) {
        NEED(call->to);
    }
    if (region->host) {
        device_finish(device);
    }
    region_read(device, region, call->to, bytes);
    device_finish(device);
}

pf_error *pf_device_tensor_read(const pf_device_tensor *tensor, void *to) {
    return device_call(device_of_tensor(tensor), download, &(Downloading){tensor, to});
}

void pf_device_tensor_free(pf_device_tensor *tensor) {
    if (tensor) {
        handle_free(&tensor->handle);
    }
}
