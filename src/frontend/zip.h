/* Zip files, zip64 included. Stored members are used where they lie, which libzip cannot do. */
#ifndef FRONTEND_ZIP_H
#define FRONTEND_ZIP_H

#include "base/file.h"
#include "base/map.h"

typedef struct ZipMember {
    const char *name;
    unsigned flags, method;
    uint32_t crc;
    uint64_t offset, packed_size, size;
    const uint8_t *contents; /* once read */
    bool checked;
} ZipMember;

typedef struct Zip {
    Arena *arena;
    Bytes bytes;
    bool mapped;            /* file_read gave the bytes */
    VEC(ZipMember) members; /* files only, less what file managers add */
    Map by_name;
} Zip;

bool zip_has_signature(Bytes bytes);
Zip *zip_open(Arena *arena, Bytes bytes, bool mapped);
/* Over members that are in memory, and stay there. `bytes` has only their total size. */
Zip *zip_of_members(Arena *arena, const pf_member *members, size_t count);
/* The member named `folder` + `name`, or NULL. */
ZipMember *zip_find(const Zip *zip, const char *folder, const char *name);
/* The same, but fails if there is none. */
ZipMember *zip_get(const Zip *zip, const char *folder, const char *name);
/* The folder, with its slash, of the outermost member called `name`; NULL if there is none. */
const char *zip_folder_of(const Zip *zip, const char *name);
/* Checks the checksum. Every call gives the same memory. */
Bytes zip_read(const Zip *zip, ZipMember *member);
/* Does not touch a stored member's pages, and so cannot check them. */
Bytes zip_read_unchecked(const Zip *zip, ZipMember *member);
/* Checks the members that zip_read_unchecked gave, each only once. */
void zip_check_what_was_read(const Zip *zip);
/* As zip_read, but changes nothing in the zip, so that threads may share it. */
Bytes zip_read_into(Arena *arena, const Zip *zip, const ZipMember *member);
bool zip_is_mapped(const Zip *zip, const ZipMember *member);

typedef struct ZipWriter ZipWriter;

/* Members are stored, and start on 64-byte boundaries. The file appears only at zip_commit. */
ZipWriter *zip_create(Arena *arena, const char *path);
/* A member that is `head` followed by `body`. */
void zip_add(ZipWriter *writer, const char *name, Bytes head, Bytes body);
void zip_commit(ZipWriter *writer);
/* The same, but leaves file_commit to the caller. */
NewFile *zip_end(ZipWriter *writer);

#endif
