/* Reading binary formats front to back, never past their end. */
#ifndef FRONTEND_CURSOR_H
#define FRONTEND_CURSOR_H

#include "base/file.h"

typedef struct Cursor {
    Bytes rest;
    const char *what; /* for messages, such as "the pickle" */
} Cursor;

Cursor cursor_at(Bytes bytes, uint64_t offset, const char *what);
Bytes cursor_take(Cursor *cursor, uint64_t count);
/* Little-endian, of at most 8 bytes. */
uint64_t cursor_number(Cursor *cursor, int bytes);

Bytes bytes_of_string(const char *string);
bool bytes_start_with(Bytes bytes, const char *prefix);
/* A terminated copy. */
const char *bytes_string(Arena *arena, Bytes bytes);

#endif
