/* Lists of tensors from and to files. */
#include "api/call.h"
#include "api/tensors.h"
#include "frontend/tensor_file.h"

typedef struct Creation {
    const char *path;
    pf_tensors **tensors;
} Creation;

typedef struct Saving {
    const pf_tensors *tensors;
    const char *path;
} Saving;

static void load(Arena *arena, void *data) {
    const Creation *call = data;
    NEED(call->path);
    NEED(call->tensors);
    pf_tensors *tensors = tensors_new(arena);
    NamedTensors found = tensor_file_read(arena, call->path);
    EACH(named, found)
        tensors_adopt(tensors, named->name ? named->name : "", &named->tensor);
    *call->tensors = tensors;
}

pf_error *pf_tensors_load(const char *path, pf_tensors **tensors) {
    CLEAR_RESULT(tensors);
    return api_create(load, &(Creation){path, tensors});
}

static void save(Arena *scratch, void *data) {
    const Saving *call = data;
    NEED(call->tensors);
    NEED(call->path);
    NamedTensors named = {0};
    EACH(listed, call->tensors->list)
        PUSH(scratch, named, (NamedTensor){(*listed)->name, (*listed)->tensor});
    tensor_file_write(scratch, call->path, named.items, named.count);
}

pf_error *pf_tensors_save(const pf_tensors *tensors, const char *path) {
    return api_call_with_scratch(save, &(Saving){tensors, path});
}
