/* Finding the parts of a .pt2 archive, in any of the three layouts that PyTorch has written. */
#ifndef FRONTEND_CONTAINER_H
#define FRONTEND_CONTAINER_H

#include "frontend/archive.h"
#include "frontend/json.h"
#include "frontend/pickle.h"
#include "frontend/zip.h"

/* Parameters and persistent buffers, or constants and other buffers. */
typedef struct TensorStore {
    const Pickle *pickled; /* a dict, before release 2.9 */
    const char *folder;    /* of raw storages since then */
    Map entries;           /* and their JSON, by qualified name */
} TensorStore;

typedef struct Container {
    Zip *zip;
    const char *name; /* of the program */
    ZipMember *program;
    ZipMember *samples; /* or NULL */
    const char *extra_folder;
    TensorStore weights, constants;
} Container;

typedef struct KeptMember {
    const char *name;
    const ZipMember *member;
} KeptMember;

typedef VEC(KeptMember) KeptMembers;

/* Storages last as long as `arena`, and the stores as long as `scratch`. `name` is as for
 * archive_parse_program. */
Container container_open(Arena *arena, Arena *scratch, const ArchiveSource *source,
                         const char *name);
/* The members that the programs other than `name` consist of, named from the archive's top folder.
 * The zip is not changed. */
KeptMembers container_other_programs(Arena *arena, const Zip *zip, const char *name);
/* A PICKLE_TENSOR or a PICKLE_SUBCLASS. */
Pickle container_tensor(Arena *scratch, const Container *container, const char *name);

/* Fails unless Portfire reads archives of this major version. */
void check_schema_version(int64_t major);
/* Refuses layouts other than strided, by name. */
void check_strided(const Json *layout);

#endif
