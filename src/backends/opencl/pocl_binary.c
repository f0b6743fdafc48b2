/* The program binaries of PoCL 3.1. One holds a folder of PoCL's cache: a header, program.bc, and
 * then for each kernel a description and its machine code. */
#include "backends/opencl/chain.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

enum {
    VERSION_AT = 16,
    KERNEL_COUNT_AT = 20,
    FOLDER_AT = 36,
    FOLDER_SIZE_AT = 77,
    FIRST_NAME_AT = 89,
    KNOWN_VERSION = 9
};

static const char bitcode_name[] = "/program.bc";
static const char code_name[] = "/" ENTRY_KERNEL "/0-0-0/" ENTRY_KERNEL ".so";

/* No bytes if the binary has another form. */
static Bytes bitcode_in(Bytes binary) {
    static const char magic[] = "poclbin";
    uint32_t length = 0;
    const size_t length_at = FIRST_NAME_AT + strlen(bitcode_name), at = length_at + sizeof length;
    if (binary.size < at || memcmp(binary.data, magic, sizeof magic) != 0 ||
        binary.data[VERSION_AT] != KNOWN_VERSION ||
        memcmp(binary.data + FIRST_NAME_AT, bitcode_name, strlen(bitcode_name)) != 0) {
        return (Bytes){0};
    }
    memcpy(&length, binary.data + length_at, sizeof length);
    return (Bytes){binary.data + at, length <= binary.size - at ? length : 0};
}

/* Loading unpacks a binary, and wherever PoCL finds program.bc it compiles each kernel anew at its
 * first launch. So that file gets another name, and the folder too, since the build has left one
 * there. Its contents go as well: they are large, and hold a path of the compiling machine. */
size_t pocl_seal_binary(uint8_t *binary, size_t bytes) {
    const Bytes bitcode = bitcode_in((Bytes){binary, bytes});
    const uint32_t kept = 1; /* PoCL asserts that no file is empty */
    if (!bitcode.size) {
        return bytes;
    }
    const size_t at = (size_t)(bitcode.data - binary), dropped = bitcode.size - kept;
    binary[FOLDER_AT] ^= 'a' ^ 'A'; /* PoCL's own names are in capitals */
    binary[FIRST_NAME_AT + strlen(bitcode_name) - 1] = '_';
    uint64_t folder_size = 0;
    memcpy(&folder_size, binary + FOLDER_SIZE_AT, sizeof folder_size);
    folder_size -= dropped;
    memcpy(binary + FOLDER_SIZE_AT, &folder_size, sizeof folder_size);
    memcpy(binary + at - sizeof kept, &kept, sizeof kept);
    memmove(binary + at + kept, binary + at + bitcode.size, bytes - at - bitcode.size);
    return bytes - dropped;
}

bool pocl_is_sealed(Bytes binary) {
    static const char sealed_name[] = "/program.b_";
    return binary.size >= FIRST_NAME_AT + strlen(sealed_name) &&
           memcmp(binary.data + FIRST_NAME_AT, sealed_name, strlen(sealed_name)) == 0;
}

/* OpenCL's functions are overloaded, so their names are mangled, as in _Z7_cl_logf. Bitcode keeps
 * its names as plain text. */
bool pocl_calls_library(Bytes object) {
    const Bytes bitcode = bitcode_in(object);
    const uint8_t *end = bitcode.data + bitcode.size;
    for (const uint8_t *at = bitcode.data; bitcode.size && end - at > 6; at++) {
        if (at[0] == '_' && at[1] == 'Z' && isdigit(at[2]) && (isalnum(at[3]) || at[3] == '_') &&
            (islower(at[4]) || at[4] == '_') && islower(at[5])) {
            return true;
        }
    }
    return !bitcode.size;
}

static void put_32(Text *text, size_t number) {
    text_append(text, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static void put_64(Text *text, size_t number) {
    text_append(text, &(uint64_t){number}, sizeof(uint64_t));
}

static void put_counted(Text *text, const void *data, size_t bytes) {
    put_32(text, bytes);
    text_append(text, data, bytes);
}

Bytes pocl_add_entry(Arena *arena, Bytes object, Bytes code) {
    enum { ARGUMENTS = 2, DIMENSIONS = 3, SIZES_BYTES = 20 };
    Text arguments = {.arena = arena}, files = {.arena = arena}, kernel = {.arena = arena};
    for (int i = 0; i < ARGUMENTS; i++) {
        put_32(&arguments, CL_KERNEL_ARG_ACCESS_NONE);
        put_32(&arguments, CL_KERNEL_ARG_ADDRESS_PRIVATE);
        put_64(&arguments, CL_KERNEL_ARG_TYPE_NONE);
        put_32(&arguments, 0); /* passed by value */
        put_32(&arguments, sizeof(cl_long));
        put_counted(&arguments, i ? "data" : "host", 4);
        put_counted(&arguments, "long", 4);
    }
    if (code.size) {
        put_counted(&files, code_name, strlen(code_name));
        put_counted(&files, code.data, code.size);
    }
    put_counted(&kernel, ENTRY_KERNEL, strlen(ENTRY_KERNEL));
    put_32(&kernel, ARGUMENTS);
    put_32(&kernel, 0); /* local arrays */
    for (int i = 0; i < DIMENSIONS; i++) {
        put_64(&kernel, 0); /* required group size */
    }
    put_32(&kernel, 0); /* attributes */
    put_64(&kernel, 0); /* facts for clGetKernelArgInfo */
    text_append(&kernel, arguments.data, arguments.length);
    text_append(&kernel, text_string(&files), files.length);

    Text binary = {.arena = arena};
    text_append(&binary, object.data, object.size);
    binary.data[KERNEL_COUNT_AT] = 1;
    put_64(&binary, SIZES_BYTES + kernel.length);
    put_64(&binary, files.length);
    put_32(&binary, arguments.length);
    text_append(&binary, kernel.data, kernel.length);
    return (Bytes){(const uint8_t *)binary.data, binary.length};
}

const char *pocl_entry_code_path(Arena *arena, Bytes object) {
    return string_printf(arena, "%s/%.*s%s", pocl_cache_folder(arena), FOLDER_SIZE_AT - FOLDER_AT,
                         (const char *)object.data + FOLDER_AT, code_name);
}
