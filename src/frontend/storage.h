/* Tensors over bytes that a file holds, and the names that files have for dtypes. */
#ifndef FRONTEND_STORAGE_H
#define FRONTEND_STORAGE_H

#include "base/file.h"
#include "ir/graph.h"

typedef struct DTypeNames {
    int archive;         /* the schema's ScalarType */
    const char *storage; /* the class that pickles name; NULL if they give a dtype instead */
    const char *safetensors;
    const char *numpy; /* less the byte order; NULL if NumPy lacks it */
} DTypeNames;

/* Indexed by dtype. */
extern const DTypeNames dtype_names[LAST_DTYPE + 1];

enum { STRIDED_LAYOUT = 7 }; /* the schema's Layout */

/* Refuses by name a ScalarType that Portfire lacks. */
DType dtype_of_archive(int64_t number);

/* A limited arena for all that is made from a file of this size, so that a small file cannot take
 * all memory. */
Arena *arena_for_file(Arena *parent, size_t bytes);

typedef struct StoredTensor {
    Tensor tensor;
    Bytes storage; /* all of it, of which the tensor may use a part */
} StoredTensor;

/* Fails unless a tensor may have this rank. */
int checked_rank(int64_t rank);
/* Completes a tensor whose dtype, rank, sizes and strides are set, so that it starts `offset`
 * elements into the storage. Fails unless all its elements lie inside. */
StoredTensor stored_tensor(Tensor tensor, Bytes storage, int64_t offset);

EagerLayout layout_in_storage(const Tensor *tensor, Bytes storage);

#endif
