/* Strided tensors in host memory: weights, folded constants, inputs and outputs. */
#ifndef BASE_TENSOR_H
#define BASE_TENSOR_H

#include "base/arena.h"
#include "base/dtype.h"

#define MAX_RANK 16
/* Leaves room to turn any count into bytes, and to add a few of them. */
#define MAX_ELEMENTS ((int64_t)1 << 56)
/* With less to write than this, a thread takes longer to start than it saves. */
#define LEAST_BYTES_FOR_A_THREAD (1 << 20)

typedef struct Tensor {
    DType dtype;
    int rank;
    int64_t sizes[MAX_RANK];
    int64_t strides[MAX_RANK]; /* in elements; may be zero or negative */
    void *data;                /* the first element; perhaps unaligned and read-only */
    bool mapped;               /* data is part of what file_read gave */
} Tensor;

/* Row-major over `data`. Fails if the rank or the size is beyond the limits. */
Tensor tensor_dense(DType dtype, int rank, const int64_t *sizes, void *data);
/* Row-major zeroes. */
Tensor tensor_new(Arena *arena, DType dtype, int rank, const int64_t *sizes);

int64_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor); /* if it were dense */
bool tensor_is_dense(const Tensor *tensor);

/* Between tensors of equal sizes, converting the dtype if it differs. */
void tensor_copy(const Tensor *to, const Tensor *from);
/* Of a complex tensor: its parts, along one more dimension of size 2. */
Tensor tensor_as_real(const Tensor *tensor);
/* The tensor itself if it is row-major, else such a copy. */
Tensor tensor_densify(Arena *arena, const Tensor *tensor);
/* Says that a mapped tensor will not be read soon, so that it stops counting as resident. */
void tensor_release_pages(const Tensor *tensor);

#endif
