#include "base/tensor.h"

#include "base/file.h"
#include "base/parallel.h"

#include <stdlib.h>
#include <string.h>

Tensor tensor_dense(DType dtype, int rank, const int64_t *sizes, void *data) {
    if (rank < 0 || rank > MAX_RANK) {
        fail(PF_UNSUPPORTED, "a tensor has %d dimensions, and the limit is %d", rank, MAX_RANK);
    }
    Tensor tensor = {.dtype = dtype, .rank = rank, .data = data};
    int64_t stride = 1;
    for (int d = rank - 1; d >= 0; d--) {
        tensor.sizes[d] = sizes[d];
        tensor.strides[d] = stride;
        if (sizes[d] < 0 || sizes[d] > MAX_ELEMENTS / stride) {
            fail(PF_BAD_INPUT, "a tensor's size is negative or impossibly large");
        }
        stride *= sizes[d] ? sizes[d] : 1;
    }
    return tensor;
}

Tensor tensor_new(Arena *arena, DType dtype, int rank, const int64_t *sizes) {
    Tensor tensor = tensor_dense(dtype, rank, sizes, NULL);
    size_t bytes = tensor_bytes(&tensor);
    tensor.data = bytes < (1 << 18) ? arena_alloc(arena, bytes, 1) : arena_pages(arena, bytes);
    return tensor;
}

int64_t tensor_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int d = 0; d < tensor->rank; d++) {
        count *= tensor->sizes[d];
    }
    return count;
}

size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)tensor_count(tensor) * (size_t)dtype_bytes(tensor->dtype);
}

bool tensor_is_dense(const Tensor *tensor) {
    int64_t stride = 1;
    for (int d = tensor->rank - 1; d >= 0; d--) {
        if (tensor->sizes[d] != 1 && tensor->strides[d] != stride) {
            return !tensor_count(tensor);
        }
        stride *= tensor->sizes[d];
    }
    return true;
}

/* One loop of a copy, with its steps in bytes. */
typedef struct CopyAxis {
    int64_t size, to, from;
} CopyAxis;

typedef struct Copy {
    DType to, from;
    int rank;
    CopyAxis axes[MAX_RANK];
    char *to_data;
    const char *from_data;
    int parts; /* of the first axis */
} Copy;

static void convert_element(const Copy *copy, char *to, const char *from) {
    if (dtype_is_float(copy->from) || (copy->from == PF_UINT64 && dtype_is_float(copy->to))) {
        element_set_real(copy->to, to, element_real(copy->from, from));
    } else {
        element_set_integer(copy->to, to, element_integer(copy->from, from));
    }
}

static inline void move_elements(CopyAxis axis, char *to, const char *from, size_t bytes) {
    for (int64_t i = 0; i < axis.size; i++) {
        memcpy(to + i * axis.to, from + i * axis.from, bytes);
    }
}

static void copy_row(const Copy *copy, CopyAxis axis, char *to, const char *from) {
    int bytes = dtype_bytes(copy->to);
    if (copy->to != copy->from) {
        for (int64_t i = 0; i < axis.size; i++) {
            convert_element(copy, to + i * axis.to, from + i * axis.from);
        }
    } else if (axis.to == bytes && axis.from == bytes) {
        memcpy(to, from, (size_t)(axis.size * bytes));
    } else if (bytes == 4) { /* constant sizes become single moves */
        move_elements(axis, to, from, 4);
    } else if (bytes == 2) {
        move_elements(axis, to, from, 2);
    } else {
        move_elements(axis, to, from, (size_t)bytes);
    }
}

/* Four-byte elements that are dense along `across` in the source and along `along` in the copy. A
 * source row is read a cache line at a time, since lines a power of two apart evict each other. */
static void transpose_words(CopyAxis across, CopyAxis along, char *to, const char *from) {
    enum { WORD = 4, LINE = 16 };
    for (int64_t i = 0; i < across.size; i += LINE) {
        const CopyAxis line = {across.size - i < LINE ? across.size - i : LINE, across.to, WORD};
        for (int64_t k = 0; k < along.size; k++) {
            __builtin_prefetch(from + (i + 2 * LINE < across.size ? i + 2 * LINE : i) * WORD +
                               k * along.from);
            move_elements(line, to + i * across.to + k * WORD, from + i * WORD + k * along.from,
                          WORD);
        }
    }
}

static void copy_axes(const Copy *copy, int depth, char *to, const char *from) {
    CopyAxis axis = copy->axes[depth];
    const CopyAxis last = copy->axes[copy->rank - 1];
    if (depth == copy->rank - 2 && copy->to == copy->from && dtype_bytes(copy->to) == 4 &&
        axis.from == 4 && last.to == 4 && llabs(last.from) > llabs(axis.to)) {
        transpose_words(axis, last, to, from);
        return;
    }
    if (depth == copy->rank - 1) {
        copy_row(copy, axis, to, from);
        return;
    }
    for (int64_t i = 0; i < axis.size; i++) {
        copy_axes(copy, depth + 1, to + i * axis.to, from + i * axis.from);
    }
}

static void copy_part(void *whole, int part) {
    Copy copy = *(const Copy *)whole;
    CopyAxis *axis = &copy.axes[0];
    const int64_t first = axis->size * part / copy.parts;
    axis->size = axis->size * (part + 1) / copy.parts - first;
    copy_axes(&copy, 0, copy.to_data + first * axis->to, copy.from_data + first * axis->from);
}

static int by_falling_step(const void *a, const void *b) {
    int64_t first = llabs(((const CopyAxis *)a)->to);
    int64_t second = llabs(((const CopyAxis *)b)->to);
    return (first < second) - (first > second);
}

void tensor_copy(const Tensor *to, const Tensor *from) {
    ENSURE(to->rank == from->rank &&
           !memcmp(to->sizes, from->sizes, (size_t)to->rank * sizeof(int64_t)));
    if (!tensor_count(to)) {
        return;
    }
    CopyAxis axes[MAX_RANK];
    for (int d = 0; d < to->rank; d++) {
        bool steps = to->sizes[d] > 1;
        axes[d] = (CopyAxis){to->sizes[d], steps ? to->strides[d] * dtype_bytes(to->dtype) : 0,
                             steps ? from->strides[d] * dtype_bytes(from->dtype) : 0};
    }
    qsort(axes, (size_t)to->rank, sizeof(CopyAxis), by_falling_step);
    Copy copy = {to->dtype, from->dtype, 1, {{1, 0, 0}}, to->data, from->data};
    for (int d = 0; d < to->rank; d++) {
        CopyAxis *outer = &copy.axes[copy.rank - 1];
        CopyAxis axis = axes[d];
        if (outer->size == 1 ||
            (outer->to == axis.size * axis.to && outer->from == axis.size * axis.from)) {
            *outer = (CopyAxis){outer->size * axis.size, axis.to, axis.from};
        } else if (axis.size > 1) {
            copy.axes[copy.rank++] = axis;
        }
    }
    copy.parts = parallel_parts((int64_t)tensor_bytes(to), LEAST_BYTES_FOR_A_THREAD);
    parallel_run(copy.parts, copy_part, &copy);
}

Tensor tensor_as_real(const Tensor *tensor) {
    if (tensor->rank == MAX_RANK) {
        fail(PF_UNSUPPORTED, "a complex tensor can have at most %d dimensions", MAX_RANK - 1);
    }
    Tensor parts = *tensor;
    parts.dtype = dtype_real(tensor->dtype);
    for (int d = 0; d < tensor->rank; d++) {
        parts.strides[d] *= 2;
    }
    parts.sizes[parts.rank] = 2;
    parts.strides[parts.rank++] = 1;
    return parts;
}

Tensor tensor_densify(Arena *arena, const Tensor *tensor) {
    if (tensor_is_dense(tensor)) {
        return *tensor;
    }
    Tensor dense = tensor_new(arena, tensor->dtype, tensor->rank, tensor->sizes);
    tensor_copy(&dense, tensor);
    return dense;
}

void tensor_release_pages(const Tensor *tensor) {
    if (!tensor->mapped || !tensor_count(tensor)) {
        return;
    }
    int64_t first = 0;
    int64_t last = 0;
    for (int d = 0; d < tensor->rank; d++) {
        int64_t reach = (tensor->sizes[d] - 1) * tensor->strides[d];
        *(reach < 0 ? &first : &last) += reach;
    }
    int bytes = dtype_bytes(tensor->dtype);
    file_release_pages((Bytes){(const uint8_t *)tensor->data + first * bytes,
                               (size_t)((last - first + 1) * bytes)});
}
