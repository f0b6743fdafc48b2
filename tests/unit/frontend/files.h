/* Files for the frontend's tests to read, write and damage. */
#ifndef TESTS_UNIT_FRONTEND_FILES_H
#define TESTS_UNIT_FRONTEND_FILES_H

#include "base/file.h"

#define LITERAL_BYTES(string) ((Bytes){(const uint8_t *)(string), sizeof(string) - 1})

/* In a folder that goes away with test_arena. */
const char *temporary_path(const char *name);

enum { FIXTURE_COUNT = 3 };
/* One model in each container layout, oldest first. */
Bytes fixture(int index);

/* Of the zip's member whose name ends so. */
Bytes member_contents(Bytes bytes, const char *suffix);
/* A copy of the zip in which that member has these contents, or is gone if they are NULL. */
Bytes with_member(Bytes bytes, const char *suffix, const Bytes *contents);

/* A copy with zeroes for checksums, inner zips' too, so that changes reach the parsers. */
Bytes without_checksums(Bytes zip);
/* A copy, cut or with a few bytes changed, in a heap block of its exact size. */
Bytes mutated(Arena *arena, Bytes bytes, uint64_t *seed);
/* Runs body(data), which may succeed or refuse its input. Says whether it succeeded. */
bool survives(void (*body)(void *data), void *data);

#endif
