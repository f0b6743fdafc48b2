#include "frontend/cursor.h"

#include "frontend/damage.h"

#include <string.h>

Cursor cursor_at(Bytes bytes, uint64_t offset, const char *what) {
    Cursor cursor = {bytes, what};
    cursor_take(&cursor, offset);
    return cursor;
}

Bytes cursor_take(Cursor *cursor, uint64_t count) {
    if (count > cursor->rest.size) {
        fail_damaged("%s is cut short", cursor->what);
    }
    Bytes taken = {cursor->rest.data, count};
    if (count) {
        cursor->rest = (Bytes){taken.data + count, cursor->rest.size - count};
    }
    return taken;
}

uint64_t cursor_number(Cursor *cursor, int bytes) {
    const uint8_t *data = cursor_take(cursor, (uint64_t)bytes).data;
    uint64_t number = 0;
    while (bytes--) {
        number = number << 8 | data[bytes];
    }
    return number;
}

Bytes bytes_of_string(const char *string) {
    return (Bytes){(const uint8_t *)string, strlen(string)};
}

bool bytes_start_with(Bytes bytes, const char *prefix) {
    size_t length = strlen(prefix);
    return bytes.size >= length && !memcmp(bytes.data, prefix, length);
}

const char *bytes_string(Arena *arena, Bytes bytes) {
    char *string = arena_alloc(arena, bytes.size + 1, 1);
    if (bytes.size) {
        memcpy(string, bytes.data, bytes.size);
    }
    return string;
}
