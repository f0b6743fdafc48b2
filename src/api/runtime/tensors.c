#include "api/runtime/tensors.h"

#include "api/runtime/call.h"

#include <math.h>

typedef struct Addition {
    pf_tensors *tensors;
    const char *name;
    const pf_tensor *tensor;
} Addition;

const char *pf_dtype_name(pf_dtype dtype) {
    return dtype >= PF_BOOL && dtype <= LAST_DTYPE ? dtype_name(dtype) : NULL;
}

int64_t pf_tensor_count(const pf_tensor *tensor) {
    uint64_t count = 1;
    for (int dim = 0; dim < tensor->rank; dim++) {
        count *= (uint64_t)tensor->shape[dim];
    }
    return (int64_t)count;
}

double pf_tensor_element(const pf_tensor *tensor, int64_t position) {
    if (!pf_dtype_name(tensor->dtype)) {
        return NAN;
    }
    return element_real(tensor->dtype,
                        (const uint8_t *)tensor->data + position * dtype_bytes(tensor->dtype));
}

Tensor tensor_from_public(const pf_tensor *tensor) {
    NEED(tensor);
    if (!pf_dtype_name(tensor->dtype)) {
        fail(PF_USAGE, "a tensor's dtype is %d, which is no pf_dtype", (int)tensor->dtype);
    }
    if (tensor->rank < 0) {
        fail(PF_USAGE, "a tensor's rank is %d, which is negative", tensor->rank);
    }
    if (tensor->rank > 0) {
        NEED(tensor->shape);
    }
    Tensor dense = tensor_dense(tensor->dtype, tensor->rank, tensor->shape, (void *)tensor->data);
    if (tensor_count(&dense) > 0) {
        NEED(tensor->data);
    }
    return dense;
}

static void create(Arena *arena, void *data) {
    pf_tensors **tensors = data;
    NEED(tensors);
    *tensors = tensors_new(arena);
}

pf_error *pf_tensors_new(pf_tensors **tensors) {
    CLEAR_RESULT(tensors);
    return api_create(create, tensors);
}

static void add(void *data) {
    const Addition *call = data;
    NEED(call->tensors);
    NEED(call->name);
    if (map_get_name(&call->tensors->by_name, call->name)) {
        fail(PF_USAGE, "there are two tensors named '%s'; give each name once", call->name);
    }
    Tensor tensor = tensor_from_public(call->tensor);
    tensors_add_copy(call->tensors, call->name, &tensor);
}

pf_error *pf_tensors_add(pf_tensors *tensors, const char *name, const pf_tensor *tensor) {
    return api_call(add, &(Addition){tensors, name, tensor});
}

size_t pf_tensors_count(const pf_tensors *tensors) {
    return tensors ? (size_t)tensors->list.count : 0;
}

const char *pf_tensors_name(const pf_tensors *tensors, size_t index) {
    return index < pf_tensors_count(tensors) ? tensors->list.items[index]->name : NULL;
}

const pf_tensor *pf_tensors_at(const pf_tensors *tensors, size_t index) {
    return index < pf_tensors_count(tensors) ? &tensors->list.items[index]->view : NULL;
}

void pf_tensors_free(pf_tensors *tensors) {
    if (tensors) {
        arena_free(tensors->arena);
    }
}
