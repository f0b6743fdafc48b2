#include "frontend/storage.h"

#include "base/setting.h"
#include "frontend/damage.h"

#include <inttypes.h>

const DTypeNames dtype_names[LAST_DTYPE + 1] = {
    [PF_BOOL] = {12, "BoolStorage", "BOOL", "b1"},
    [PF_UINT8] = {1, "ByteStorage", "U8", "u1"},
    [PF_INT8] = {2, "CharStorage", "I8", "i1"},
    [PF_INT16] = {3, "ShortStorage", "I16", "i2"},
    [PF_INT32] = {4, "IntStorage", "I32", "i4"},
    [PF_INT64] = {5, "LongStorage", "I64", "i8"},
    [PF_FLOAT16] = {6, "HalfStorage", "F16", "f2"},
    [PF_BFLOAT16] = {13, "BFloat16Storage", "BF16", NULL},
    [PF_FLOAT32] = {7, "FloatStorage", "F32", "f4"},
    [PF_FLOAT64] = {8, "DoubleStorage", "F64", "f8"},
    [PF_UINT16] = {28, NULL, "U16", "u2"},
    [PF_UINT32] = {34, NULL, "U32", "u4"},
    [PF_UINT64] = {35, NULL, "U64", "u8"},
    [PF_FLOAT8_E4M3FN] = {29, NULL, "F8_E4M3", NULL},
    [PF_FLOAT8_E5M2] = {30, NULL, "F8_E5M2", NULL},
    [PF_FLOAT8_E4M3FNUZ] = {31, NULL, "F8_E4M3FNUZ", NULL},
    [PF_FLOAT8_E5M2FNUZ] = {32, NULL, "F8_E5M2FNUZ", NULL},
    [PF_FLOAT8_E8M0FNU] = {33, NULL, "F8_E8M0", NULL},
    [PF_COMPLEX64] = {10, "ComplexFloatStorage", "C64", "c8"},
    [PF_COMPLEX128] = {11, "ComplexDoubleStorage", NULL, "c16"},
};

DType dtype_of_archive(int64_t number) {
    enum { COMPLEX32 = 9 };
    for (DType dtype = PF_BOOL; dtype <= LAST_DTYPE; dtype++) {
        if (dtype_names[dtype].archive == number) {
            return dtype;
        }
    }
    if (number == COMPLEX32) {
        fail(PF_UNSUPPORTED, "the dtype complex32 is not supported; export with complex64");
    }
    fail(PF_UNSUPPORTED,
         "the dtype numbered %" PRId64
         " is unknown; export the model with dtypes of 8 bits or more",
         number);
}

Arena *arena_for_file(Arena *parent, size_t bytes) {
    const int64_t usual = 2000000000 + 100 * (int64_t)bytes;
    return arena_new_limited(parent, (size_t)setting_bytes("PORTFIRE_MEMORY_MB", usual));
}

int checked_rank(int64_t rank) {
    if (rank > MAX_RANK) {
        fail(PF_UNSUPPORTED, "a tensor has %" PRId64 " dimensions, and the limit is %d", rank,
             MAX_RANK);
    }
    return (int)rank;
}

StoredTensor stored_tensor(Tensor tensor, Bytes storage, int64_t offset) {
    int64_t last = offset;
    bool valid = offset >= 0, empty = false;
    for (int d = 0; d < tensor.rank; d++) {
        int64_t reach;
        empty |= !tensor.sizes[d];
        valid = valid && tensor.sizes[d] >= 0 && tensor.strides[d] >= 0 &&
                !__builtin_mul_overflow(tensor.sizes[d] - 1, tensor.strides[d], &reach) &&
                !__builtin_add_overflow(last, reach, &last);
    }
    if (!valid) {
        fail_damaged("a tensor's sizes, strides or offset are negative or absurdly large");
    }
    /* Zero strides let the count outgrow any storage; this holds it to the limit. */
    tensor_dense(tensor.dtype, tensor.rank, tensor.sizes, NULL);
    size_t width = (size_t)dtype_bytes(tensor.dtype);
    if (!empty && (uint64_t)last >= storage.size / width) {
        fail_damaged("a tensor reaches element %" PRId64 " of a storage that holds %zu", last,
                     storage.size / width);
    }
    tensor.data = (void *)(empty ? storage.data : storage.data + (size_t)offset * width);
    return (StoredTensor){tensor, storage};
}

EagerLayout layout_in_storage(const Tensor *tensor, Bytes storage) {
    ptrdiff_t bytes = (const uint8_t *)tensor->data - storage.data;
    EagerLayout layout = {.offset = size_of(bytes / dtype_bytes(tensor->dtype))};
    for (int d = 0; d < tensor->rank; d++) {
        shape_push(&layout.strides, size_of(tensor->strides[d]));
    }
    return layout;
}
