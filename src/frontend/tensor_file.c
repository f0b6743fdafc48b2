#include "frontend/tensor_file.h"

#include "frontend/cursor.h"
#include "frontend/damage.h"
#include "frontend/json.h"
#include "frontend/npy.h"
#include "frontend/storage.h"
#include "frontend/zip.h"

#include <inttypes.h>
#include <string.h>

static DType safetensors_dtype(const char *name) {
    for (DType dtype = PF_BOOL; dtype <= LAST_DTYPE; dtype++) {
        if (string_equal(name, dtype_names[dtype].safetensors)) {
            return dtype;
        }
    }
    fail(PF_UNSUPPORTED, "the dtype %.20s is not supported; convert the tensor to another", name);
}

static Tensor parse_safetensor(Arena *arena, const Json *entry, Bytes data) {
    const Json *shape = json_get(entry, "shape"), *span = json_get(entry, "data_offsets");
    int64_t sizes[MAX_RANK];
    int rank = checked_rank(shape->count);
    for (int d = 0; d < rank; d++) {
        if ((sizes[d] = json_int(json_at(shape, d))) < 0) {
            fail_damaged("a size is negative");
        }
    }
    DType dtype = safetensors_dtype(json_string(arena, json_get(entry, "dtype")));
    Tensor tensor = tensor_dense(dtype, rank, sizes, NULL);
    uint64_t begin = (uint64_t)json_int(json_at(span, 0));
    if ((uint64_t)json_int(json_at(span, 1)) - begin != tensor_bytes(&tensor)) {
        fail_damaged("its offsets do not fit its shape");
    }
    Cursor cursor = cursor_at(data, begin, "its data");
    tensor.data = (void *)cursor_take(&cursor, tensor_bytes(&tensor)).data;
    return tensor;
}

static NamedTensors parse_safetensors(Arena *arena, Bytes bytes, bool mapped) {
    NamedTensors tensors = {0};
    Cursor cursor = {bytes, "the safetensors header"};
    const Json *header = json_parse(arena, cursor_take(&cursor, cursor_number(&cursor, 8)));
    EACH_JSON(entry, header) {
        if (json_has_key(entry, "__metadata__")) {
            continue;
        }
        const char *name = json_key(arena, entry);
        Context context;
        context_enter(&context, "tensor", name);
        Tensor tensor = parse_safetensor(arena, entry, cursor.rest);
        context_leave(&context);
        tensor.mapped = mapped;
        PUSH(arena, tensors, {name, tensor});
    }
    return tensors;
}

static NamedTensors parse_npz(Arena *arena, Bytes bytes, bool mapped) {
    NamedTensors tensors = {0};
    const Zip *zip = zip_open(arena, bytes, mapped);
    if (zip_folder_of(zip, "data.pkl")) {
        fail(PF_BAD_INPUT, "this was written by torch.save; save tensors with "
                           "safetensors.torch.save_file or numpy.save instead");
    }
    EACH(member, zip->members) {
        if (!string_ends_with(member->name, ".npy")) {
            fail(PF_BAD_INPUT,
                 "this zip is not a .npz, since it holds %s; save tensors with "
                 "numpy.savez or safetensors.torch.save_file",
                 member->name);
        }
        const char *name = string_printf(
            arena, "%.*s", (int)(strlen(member->name) - strlen(".npy")), member->name);
        Context context;
        context_enter(&context, "array", name);
        PUSH(arena, tensors,
             {name, npy_parse(arena, zip_read(zip, member), zip_is_mapped(zip, member))});
        context_leave(&context);
    }
    return tensors;
}

NamedTensors tensor_file_parse(Arena *parent, Bytes bytes, bool mapped) {
    Arena *arena = arena_for_file(parent, bytes.size);
    if (npy_has_signature(bytes)) {
        NamedTensors tensors = {0};
        PUSH(arena, tensors, {NULL, npy_parse(arena, bytes, mapped)});
        return tensors;
    }
    if (zip_has_signature(bytes)) {
        return parse_npz(arena, bytes, mapped);
    }
    if (bytes.size <= 8 || bytes.data[8] != '{') {
        fail(PF_BAD_INPUT, "this is not a safetensors, .npy or .npz file; save tensors with "
                           "safetensors.torch.save_file or numpy.save");
    }
    return parse_safetensors(arena, bytes, mapped);
}

NamedTensors tensor_file_read(Arena *arena, const char *path) {
    Bytes bytes = file_read(arena, path);
    Context context;
    context_enter(&context, NULL, path);
    NamedTensors tensors = tensor_file_parse(arena, bytes, true);
    context_leave(&context);
    return tensors;
}

static Bytes dense_bytes(Arena *arena, const Tensor *tensor) {
    return (Bytes){tensor_densify(arena, tensor).data, tensor_bytes(tensor)};
}

static void write_bytes(NewFile *file, Bytes bytes) {
    if (bytes.size) {
        file_write(file, bytes.data, bytes.size);
    }
}

static NewFile *write_npy(Arena *arena, const char *path, const NamedTensor *tensors, int count) {
    if (count != 1) {
        fail(PF_USAGE,
             "%s: a .npy file holds one tensor, and there are %d; "
             "write a .npz or .safetensors file instead",
             path, count);
    }
    NewFile *file = file_create(arena, path);
    write_bytes(file, npy_header(arena, &tensors->tensor));
    write_bytes(file, dense_bytes(arena, &tensors->tensor));
    return file;
}

static NewFile *write_npz(Arena *arena, const char *path, const NamedTensor *tensors, int count) {
    ZipWriter *zip = zip_create(arena, path);
    for (int i = 0; i < count; i++) {
        zip_add(zip, string_printf(arena, "%s.npy", tensors[i].name),
                npy_header(arena, &tensors[i].tensor), dense_bytes(arena, &tensors[i].tensor));
    }
    return zip_end(zip);
}

static void print_safetensor(Text *header, const NamedTensor *named, size_t offset) {
    const Tensor *tensor = &named->tensor;
    if (!dtype_names[tensor->dtype].safetensors) {
        fail(PF_UNSUPPORTED, "safetensors files cannot hold %s; write a .npz file instead",
             dtype_name(tensor->dtype));
    }
    json_print_key(header, named->name);
    text_printf(header, "{\"dtype\":\"%s\",\"shape\":[", dtype_names[tensor->dtype].safetensors);
    for (int d = 0; d < tensor->rank; d++) {
        text_printf(header, "%s%" PRId64, d ? "," : "", tensor->sizes[d]);
    }
    text_printf(header, "],\"data_offsets\":[%zu,%zu]}", offset, offset + tensor_bytes(tensor));
}

static NewFile *write_safetensors(Arena *arena, const char *path, const NamedTensor *tensors,
                                  int count) {
    /* The format allows no gaps, so the widest elements go first to keep all aligned. */
    VEC(const Tensor *) order = {0};
    Text header = {.arena = arena};
    size_t offset = 0;
    text_printf(&header, "{");
    for (int width = 8; width; width /= 2) {
        for (int i = 0; i < count; i++) {
            if (dtype_bytes(tensors[i].tensor.dtype) == width) {
                print_safetensor(&header, &tensors[i], offset);
                offset += tensor_bytes(&tensors[i].tensor);
                PUSH(arena, order, &tensors[i].tensor);
            }
        }
    }
    text_printf(&header, "}%*s", (int)(7 - header.length % 8), "");

    NewFile *file = file_create(arena, path);
    uint64_t length = header.length;
    file_write(file, &length, sizeof length);
    file_write(file, header.data, header.length);
    EACH(tensor, order) {
        write_bytes(file, dense_bytes(arena, *tensor));
    }
    return file;
}

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot, extension);
}

NewFile *tensor_file_draft(Arena *arena, const char *path, const NamedTensor *tensors, int count) {
    if (has_extension(path, ".npy")) {
        return write_npy(arena, path, tensors, count);
    }
    return (has_extension(path, ".npz") ? write_npz : write_safetensors)(arena, path, tensors,
                                                                         count);
}
