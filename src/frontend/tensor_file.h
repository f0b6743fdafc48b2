/* Named tensors in files: safetensors, .npy and .npz. */
#ifndef FRONTEND_TENSOR_FILE_H
#define FRONTEND_TENSOR_FILE_H

#include "base/file.h"
#include "base/tensor.h"

typedef struct NamedTensor {
    const char *name; /* NULL for the one tensor of a .npy */
    Tensor tensor;
} NamedTensor;

typedef VEC(NamedTensor) NamedTensors;

/* Tells the format by the contents. The tensors last as long as the arena, point into the file
 * where they can, and are strided if it has them in Fortran order. Failures name the path. */
NamedTensors tensor_file_read(Arena *arena, const char *path);
/* The same for bytes that outlive the tensors. `mapped` says that file_read gave them. */
NamedTensors tensor_file_parse(Arena *parent, Bytes bytes, bool mapped);

/* For file_commit: .npy (exactly one tensor) or .npz if the path ends so, else safetensors.
 * The tensors may be strided. */
NewFile *tensor_file_draft(Arena *arena, const char *path, const NamedTensor *tensors, int count);

#endif
