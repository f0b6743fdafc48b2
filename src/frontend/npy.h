/* NumPy's .npy format. */
#ifndef FRONTEND_NPY_H
#define FRONTEND_NPY_H

#include "base/file.h"
#include "base/tensor.h"

bool npy_has_signature(Bytes bytes);
/* Points into `bytes`, unless they are big-endian. */
Tensor npy_parse(Arena *arena, Bytes bytes, bool mapped);
/* What precedes the tensor's row-major elements. */
Bytes npy_header(Arena *arena, const Tensor *tensor);

#endif
