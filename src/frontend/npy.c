#include "frontend/npy.h"

#include "base/text.h"
#include "frontend/cursor.h"
#include "frontend/damage.h"
#include "frontend/storage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "\x93NUMPY"

enum { PREAMBLE_BYTES = 10, ALIGNMENT = 64 };

bool npy_has_signature(Bytes bytes) {
    return bytes_start_with(bytes, SIGNATURE);
}

/* The header is a Python dict. This finds the text of a key's value, and of all after it. */
static const char *field(const char *header, const char *key) {
    const char *at = strstr(header, key);
    at = at ? strchr(at, ':') : NULL;
    if (!at) {
        fail_damaged("the .npy header lacks '%s'", key);
    }
    return at + 1 + strspn(at + 1, " ");
}

/* `description` is quoted, as in '<f4'. */
static DType parse_dtype(const char *description) {
    bool plain = strspn(description, "'\"") == 1 && strspn(description + 1, "<>|=") == 1;
    for (DType dtype = PF_BOOL; plain && dtype <= LAST_DTYPE; dtype++) {
        const char *name = dtype_names[dtype].numpy;
        if (name && string_starts_with(description + 2, name) &&
            description[2 + strlen(name)] == description[0]) {
            return dtype;
        }
    }
    fail(PF_UNSUPPORTED,
         "the array's dtype is %.*s; save it as bools, integers, floats or complex numbers, using "
         "astype()",
         (int)strcspn(description, ",}"), description);
}

static int parse_sizes(const char *at, int64_t *sizes) {
    int rank = 0;
    if (*at++ != '(') {
        fail_damaged("the .npy header has a malformed shape");
    }
    while (*(at += strspn(at, " ,L")) != ')') {
        if (*at < '0' || *at > '9') {
            fail_damaged("the .npy header has a malformed shape");
        }
        char *end;
        rank = checked_rank(rank + 1);
        sizes[rank - 1] = strtoll(at, &end, 10);
        at = end;
    }
    return rank;
}

static Bytes swap_bytes(Arena *arena, Bytes data, size_t width) {
    uint8_t *swapped = arena_alloc(arena, data.size + 1, 1);
    for (size_t i = 0; i < data.size; i++) {
        swapped[i] = data.data[i ^ (width - 1)];
    }
    return (Bytes){swapped, data.size};
}

Tensor npy_parse(Arena *arena, Bytes bytes, bool mapped) {
    if (!npy_has_signature(bytes)) {
        fail_damaged("it is not a .npy array");
    }
    Cursor cursor = cursor_at(bytes, strlen(SIGNATURE), "the .npy array");
    uint64_t major = cursor_number(&cursor, 2) & 255;
    if (major < 1 || major > 3) {
        fail(PF_UNSUPPORTED, "the .npy format's version is %" PRIu64 ", not 1 to 3", major);
    }
    const char *header =
        bytes_string(arena, cursor_take(&cursor, cursor_number(&cursor, major == 1 ? 2 : 4)));

    const char *description = field(header, "descr");
    DType dtype = parse_dtype(description);
    int64_t sizes[MAX_RANK];
    int rank = parse_sizes(field(header, "shape"), sizes);
    Tensor tensor = tensor_dense(dtype, rank, sizes, NULL);
    Bytes data = cursor_take(&cursor, tensor_bytes(&tensor));
    if (data.size && string_starts_with(field(header, "fortran_order"), "True")) {
        for (int d = 0; d < rank; d++) {
            tensor.strides[d] = d ? tensor.strides[d - 1] * sizes[d - 1] : 1;
        }
    }
    if (description[1] == '>') {
        data = swap_bytes(arena, data, (size_t)dtype_bytes(dtype_real(dtype)));
    }
    tensor.data = (void *)data.data;
    tensor.mapped = mapped && description[1] != '>';
    return tensor;
}

Bytes npy_header(Arena *arena, const Tensor *tensor) {
    const char *dtype = dtype_names[tensor->dtype].numpy;
    if (!dtype) {
        fail(PF_UNSUPPORTED, "NumPy's files cannot hold %s; write a .safetensors file instead",
             dtype_name(tensor->dtype));
    }
    Text text = {.arena = arena};
    text_append(&text, SIGNATURE "\1\0\0\0", PREAMBLE_BYTES);
    text_printf(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                dtype_bytes(tensor->dtype) == 1 ? '|' : '<', dtype);
    for (int d = 0; d < tensor->rank; d++) {
        text_printf(&text, "%" PRId64 ", ", tensor->sizes[d]);
    }
    text_printf(&text, "), }");
    text_printf(&text, "%*s\n", (int)(ALIGNMENT - 1 - text.length % ALIGNMENT), "");
    size_t length = text.length - PREAMBLE_BYTES;
    text.data[PREAMBLE_BYTES - 2] = (char)(length & 255);
    text.data[PREAMBLE_BYTES - 1] = (char)(length >> 8);
    return (Bytes){(const uint8_t *)text.data, text.length};
}
