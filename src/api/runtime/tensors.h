/* Tensors that a caller hands in. */
#ifndef API_RUNTIME_TENSORS_H
#define API_RUNTIME_TENSORS_H

#include "runtime/tensors.h"

/* Checks what a caller gave. */
Tensor tensor_from_public(const pf_tensor *tensor);

#endif
