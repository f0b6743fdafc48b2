/* Files that are read by mapping and written all or nothing. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/arena.h"

typedef struct Bytes {
    const uint8_t *data;
    size_t size;
} Bytes;

bool bytes_are_zero(Bytes bytes);

/* The contents, for the arena's life. Pipes work too. Fails with PF_BAD_INPUT, naming the path. */
Bytes file_read(Arena *arena, const char *path);

/* A file that stays mapped between calls, while others may overwrite it. */
typedef struct WatchedFile WatchedFile;

/* As file_read. */
WatchedFile *file_watch(Arena *arena, const char *path, Bytes *contents);
/* Fails with PF_BAD_INPUT if the file was changed in place. Renaming or removing it is no change.
 */
void file_check_unchanged(const WatchedFile *file);

typedef enum FileHold {
    FILE_HELD,    /* writers wait until the holder is freed, or for the system's limit of 45 s */
    FILE_BUSY,    /* a writer has it open already */
    FILE_NOT_HELD /* the system does not allow it; as a rule the file is another user's */
} FileHold;

/* Keeps the file from changing if that can be done, and then makes the same check. */
FileHold file_hold(Arena *holder, const WatchedFile *file);

/* Lets the system take back the resident pages of what file_read gave. The contents stay. */
void file_release_pages(Bytes part);

/* Appears under its name only at file_commit; freeing the arena before that leaves no trace. A
 * pipe, a device or an open file such as /dev/stdout is written to directly, and never replaced. */
typedef struct NewFile NewFile;

NewFile *file_create(Arena *arena, const char *path);
void file_write(NewFile *file, const void *data, size_t bytes);
/* Whatever can still go wrong with the contents, such as a full disk, goes wrong now. */
void file_sync(NewFile *file);
void file_commit(NewFile *file);
/* The same; but until the arena is freed, file_revoke can bring back what had the name before. */
void file_commit_revocably(NewFile *file);
void file_revoke(NewFile *file);

/* Like mkdir -p. */
void directory_create(Arena *arena, const char *path);

#endif
