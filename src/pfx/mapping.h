/* A mapped file that several handles share, since programs use weights where they lie. */
#ifndef PFX_MAPPING_H
#define PFX_MAPPING_H

#include "base/file.h"

typedef struct Mapping {
    Bytes bytes;
    const WatchedFile *file;
    Arena *arena;
    _Atomic int holders;
} Mapping;

/* Like file_read. It lasts until its last holder is freed, on whichever thread. */
Mapping *mapping_open(Arena *holder, const char *path);
void mapping_hold(Arena *holder, Mapping *mapping);

#endif
