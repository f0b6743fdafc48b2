/* Where a vendor's libraries are. */
#ifndef BACKENDS_HIP_LIBRARIES_H
#define BACKENDS_HIP_LIBRARIES_H

#include "backends/hip/platform.h"

typedef enum LibraryKind {
    LIBRARY_RUNTIME,
    LIBRARY_COMPILER,     /* hiprtc or NVRTC */
    LIBRARY_OLD_COMPILER, /* until ROCm 5.3, hiprtc was a part of the runtime */
    LIBRARY_COLLECTIVES,  /* RCCL or NCCL */
    LIBRARY_KINDS
} LibraryKind;

/* Where the vendor's software may be installed, the user's choice first. */
Strings vendor_roots(Arena *arena, Vendor vendor);
/* What to try with dlopen, best first: files that exist, and names for the dynamic linker to find.
 * The platform need have only its vendor. If it is open, what belongs to its runtime comes first.
 */
Strings vendor_libraries(Arena *arena, const Platform *platform, LibraryKind kind);
/* Whether the file's name, with links followed, has that major version. */
bool library_has_version(const char *path, int major);

/* loader.c. Neither library is ever closed, since drivers start threads and exit handlers. */

/* NULL if there is none, or if it crashes as it starts; in that case `*crash` says how. */
void *load_runtime(Arena *arena, const Platform *platform, const char **crash);
/* The first that loads, where it sees the platform's runtime; or NULL. */
void *load_beside_runtime(const Platform *platform, Strings paths);

#endif
