#include "bundle.h"

#include "base/text.h"
#include "frontend/cursor.h"

#include <string.h>

enum { MARK_BYTES = 4, MAX_NAME_BYTES = 1000 };

static void put(Text *text, uint64_t number, size_t bytes) {
    text_append(text, &number, bytes);
}

/* The fields that local and central headers have in common. */
static void describe(Text *text, Bytes name, Bytes contents) {
    put(text, 0, 6); /* version, flags and method */
    put(text, 0, 8); /* time and checksum */
    put(text, contents.size, 4);
    put(text, contents.size, 4);
    put(text, name.size, 4); /* and no extra fields */
}

static void add_member(Text *zip, Text *directory, Bytes name, Bytes contents) {
    name.size = name.size < MAX_NAME_BYTES ? name.size : MAX_NAME_BYTES;
    text_append(directory, "PK\1\2\0\0", 6);
    describe(directory, name, contents);
    put(directory, 0, 2); /* comment */
    put(directory, 0, 8); /* disk and attributes */
    put(directory, zip->length, 4);
    text_append(directory, name.data, name.size);
    text_printf(zip, "PK\3\4");
    describe(zip, name, contents);
    text_append(zip, name.data, name.size);
    text_append(zip, contents.data, contents.size);
}

/* Takes what precedes the separator, and the separator; or all, if there is none. */
static Bytes take_until(Bytes *rest, const char *separator) {
    const uint8_t *found = memmem(rest->data, rest->size, separator, strlen(separator));
    const Bytes taken = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    const size_t used = taken.size + (found ? strlen(separator) : 0);
    *rest = (Bytes){rest->data + used, rest->size - used};
    return taken;
}

static Bytes zip_if_marked(Arena *arena, Bytes bytes, const char *separator) {
    if (!bytes_start_with(bytes, separator + 1)) {
        return bytes;
    }
    Text zip = {.arena = arena}, directory = {.arena = arena};
    for (Bytes rest = {bytes.data + MARK_BYTES, bytes.size - MARK_BYTES}; rest.size;) {
        const Bytes name = take_until(&rest, "\n"), contents = take_until(&rest, separator);
        add_member(&zip, &directory, name,
                   separator[1] == '-' ? zip_if_marked(arena, contents, "\n+++ ") : contents);
    }
    const size_t start = zip.length;
    text_append(&zip, directory.data, directory.length);
    text_printf(&zip, "PK\5\6");
    put(&zip, 0, 8); /* disks and counts */
    put(&zip, directory.length, 4);
    put(&zip, start, 4);
    put(&zip, 0, 2); /* comment */
    return (Bytes){arena_copy(arena, zip.data, zip.length, 1), zip.length};
}

Bytes bundle_zip(Arena *arena, Bytes bytes) {
    return zip_if_marked(arena, bytes, "\n--- ");
}
