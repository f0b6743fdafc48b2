/* Exchanging device tensors with other libraries. */
#include "api/runtime/dlpack.h"

#include "api/runtime/call.h"
#include "api/runtime/device_tensor.h"
#include "api/runtime/tensors.h"

#include <string.h>

typedef struct Importing {
    pf_device *device;
    pf_dlpack_form form;
    void *managed;
    intptr_t stream;
    pf_device_tensor **tensor;
    bool taken; /* the memory's arena will call the deleter */
} Importing;

typedef struct Exporting {
    const pf_device_tensor *tensor;
    pf_dlpack_form form;
    intptr_t stream;
    void **managed;
} Exporting;

typedef struct Place {
    int32_t type, id; /* a type of 0 if DLPack cannot name the device */
    intptr_t stream;
} Place;

static Place place_of(const Device *device) {
    const pf_backend *backend = &device->backend;
    Place place = {device_shares_memory(device) ? DL_CPU : 0, 0, PF_NO_STREAM};
    if (!place.type && backend->borrow && backend->identify && backend->address_of &&
        backend->order_streams) {
        backend->identify(device->handle, &place.type, &place.id, &place.stream);
    }
    return place;
}

void pf_device_dlpack(const pf_device *device, int32_t *type, int32_t *id, intptr_t *stream) {
    const Place place = device ? place_of(device->device) : (Place){0, 0, PF_NO_STREAM};
    if (type) {
        *type = place.type;
    }
    if (id) {
        *id = place.id;
    }
    if (stream) {
        *stream = place.stream;
    }
}

static DLDataType type_of(DType dtype) {
    /* The first name that the dtype's starts with counts. */
    static const struct {
        const char *name;
        uint8_t code;
    } codes[] = {{"float8_e4m3fnuz", 11},
                 {"float8_e4m3fn", 10},
                 {"float8_e5m2fnuz", 13},
                 {"float8_e5m2", 12},
                 {"float8_e8m0fnu", 14},
                 {"int", 0},
                 {"uint", 1},
                 {"float", 2},
                 {"bfloat", 4},
                 {"complex", 5},
                 {"bool", 6}};
    for (int i = 0; i < COUNT_OF(codes); i++) {
        if (string_starts_with(dtype_name(dtype), codes[i].name)) {
            return (DLDataType){codes[i].code, (uint8_t)(8 * dtype_bytes(dtype)), 1};
        }
    }
    fail(PF_UNSUPPORTED, "DLPack has no dtype %s", dtype_name(dtype));
}

static DType dtype_of(DLDataType type) {
    for (DType dtype = PF_BOOL; dtype <= LAST_DTYPE; dtype++) {
        const DLDataType ours = type_of(dtype);
        if (ours.code == type.code && ours.bits == type.bits && type.lanes == 1) {
            return dtype;
        }
    }
    fail(PF_UNSUPPORTED, "the DLPack dtype of code %d, with %d bits and %d lanes, is not supported",
         type.code, type.bits, type.lanes);
}

static void check_form(pf_dlpack_form form) {
    if ((unsigned)form > PF_DLPACK_LEGACY) {
        fail(PF_USAGE, "the form is %d, which is no pf_dlpack_form", (int)form);
    }
}

/* Importing */

static void delete_legacy(void *resource) {
    DLManagedTensor *managed = resource;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

static void delete_versioned(void *resource) {
    DLManagedTensorVersioned *managed = resource;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

static Tensor read_tensor(const DLTensor *theirs) {
    char *first = theirs->data ? (char *)theirs->data + theirs->byte_offset : NULL;
    Tensor tensor = tensor_from_public(
        &(pf_tensor){dtype_of(theirs->dtype), theirs->ndim, theirs->shape, first});
    if (theirs->strides) {
        memcpy(tensor.strides, theirs->strides, (size_t)tensor.rank * sizeof(int64_t));
    }
    return tensor;
}

static void check_place(const Device *device, const DLTensor *theirs) {
    const Place ours = place_of(device);
    if (theirs->device_type != ours.type || theirs->device_id != ours.id) {
        fail(PF_BAD_INPUT,
             "the tensor is on DLPack device (%d, %d), which is neither the host nor %s; move it "
             "to one of these",
             theirs->device_type, theirs->device_id, device->name);
    }
}

static pf_device_tensor *share_or_copy(Arena *arena, Importing *call, const DLTensor *theirs) {
    Device *device = call->device->device;
    const Tensor tensor = read_tensor(theirs);
    const bool on_host = theirs->device_type == DL_CPU || theirs->device_type == DL_CUDA_HOST ||
                         theirs->device_type == DL_ROCM_HOST;
    if (!on_host) {
        check_place(device, theirs);
    }
    DeviceMemory *memory = tensor_is_dense(&tensor) && on_host == device_shares_memory(device)
                               ? memory_borrow(device, &tensor)
                               : NULL;
    if (!memory && !on_host && tensor_count(&tensor)) {
        fail(PF_UNSUPPORTED,
             "a tensor on a GPU must be contiguous and start on a multiple of %d bytes; give a "
             "contiguous copy of it",
             BORROW_ALIGNMENT);
    }
    if (!memory) {
        return device_tensor_copying(arena, device, &tensor);
    }
    pf_device_tensor *made = device_tensor_over(arena, memory, &tensor);
    if (!on_host && call->stream != PF_NO_STREAM) {
        DEVICE_CALL(device, order_streams, call->stream, place_of(device).stream);
    }
    call->taken = true;
    arena_defer(memory->arena, call->form == PF_DLPACK_LEGACY ? delete_legacy : delete_versioned,
                call->managed);
    return made;
}

static void import(Arena *arena, void *data) {
    Importing *call = data;
    NEED(call->device);
    NEED(call->managed);
    NEED(call->tensor);
    check_form(call->form);
    const DLManagedTensorVersioned *versioned =
        call->form == PF_DLPACK_VERSIONED ? call->managed : NULL;
    if (versioned && versioned->major != DL_MAJOR) {
        fail(PF_UNSUPPORTED, "the tensor has DLPack version %u, and Portfire reads version %d",
             versioned->major, DL_MAJOR);
    }
    pf_device_tensor *made = share_or_copy(
        arena, call, versioned ? &versioned->tensor : &((DLManagedTensor *)call->managed)->tensor);
    made->read_only = call->taken && versioned && (versioned->flags & DL_FLAG_READ_ONLY);
    handle_attach(&made->handle, call->device, arena);
    *call->tensor = made;
}

pf_error *pf_dlpack_import(pf_device *device, pf_dlpack_form form, void *managed, intptr_t stream,
                           pf_device_tensor **tensor) {
    CLEAR_RESULT(tensor);
    Importing call = {device, form, managed, stream, tensor};
    pf_error *error = device_call_in_arena(device, import, &call, true);
    if (managed && !call.taken && (unsigned)form <= PF_DLPACK_LEGACY) {
        (form == PF_DLPACK_LEGACY ? delete_legacy : delete_versioned)(managed);
    }
    return error;
}

/* Exporting */

static void free_legacy(DLManagedTensor *managed) {
    pf_device_tensor_free(managed->context);
}

static void free_versioned(DLManagedTensorVersioned *managed) {
    pf_device_tensor_free(managed->context);
}

/* Gives the address of the contents, once they are ready for the consumer. */
static void *hand_over(Device *device, Place place, DeviceMemory *memory, intptr_t stream) {
    if (place.type == DL_CPU) {
        device_finish(device);
        return memory->region.host;
    }
    if (stream != PF_NO_STREAM) {
        DEVICE_CALL(device, order_streams, place.stream, stream);
    }
    memory->lent = true;
    return device->backend.address_of(device->handle, memory->region.buffer);
}

static void export(Arena *arena, void *data) {
    const Exporting *call = data;
    NEED(call->tensor);
    NEED(call->managed);
    check_form(call->form);
    pf_device *shared = call->tensor->handle.device;
    const Place place = place_of(shared->device);
    if (!place.type) {
        fail(PF_UNSUPPORTED, "other libraries cannot reach the memory of %s; copy it to the host",
             shared->device->name);
    }
    if (call->tensor->read_only && call->form == PF_DLPACK_LEGACY) {
        fail(PF_UNSUPPORTED, "the tensor is read-only, which only versioned DLPack can say");
    }
    pf_device_tensor *own =
        device_tensor_over(arena, memory_hold(call->tensor->memory), &call->tensor->tensor);
    const DLTensor tensor = {.data = hand_over(shared->device, place, own->memory, call->stream),
                             .device_type = place.type,
                             .device_id = place.id,
                             .ndim = own->tensor.rank,
                             .dtype = type_of(own->tensor.dtype),
                             .shape = own->tensor.sizes,
                             .strides = own->tensor.strides};
    const DLManagedTensor legacy = {tensor, own, free_legacy};
    const DLManagedTensorVersioned versioned = {
        DL_MAJOR, DL_MINOR, own, free_versioned, call->tensor->read_only ? DL_FLAG_READ_ONLY : 0,
        tensor};
    *call->managed = call->form == PF_DLPACK_LEGACY
                         ? arena_copy(arena, &legacy, 1, sizeof legacy)
                         : arena_copy(arena, &versioned, 1, sizeof versioned);
    handle_attach(&own->handle, shared, arena);
}

pf_error *pf_dlpack_export(const pf_device_tensor *tensor, pf_dlpack_form form, intptr_t stream,
                           void **managed) {
    CLEAR_RESULT(managed);
    return device_call_in_arena(device_of_tensor(tensor), export,
                                &(Exporting){tensor, form, stream, managed}, true);
}
