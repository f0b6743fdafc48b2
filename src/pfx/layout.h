/* Where the parts of a .pfx lie: a header, blocks, the index, and a trailer that points to it. */
#ifndef PFX_LAYOUT_H
#define PFX_LAYOUT_H

#include "base/file.h"

#define PFX_MAGIC "\211PFX\r\n\032\n"

enum {
    PFX_VERSION = 1,
    MAGIC_BYTES = 8,
    VERSION_BYTES = 4,
    OFFSET_BYTES = 8,
    CHECKSUM_BYTES = 16,
    HEADER_BYTES = MAGIC_BYTES + VERSION_BYTES,
    TRAILER_BYTES = OFFSET_BYTES + CHECKSUM_BYTES + MAGIC_BYTES,
    BLOCK_ALIGNMENT = 64
};

typedef struct Checksum {
    uint8_t bytes[CHECKSUM_BYTES];
} Checksum;

Checksum checksum_of(Bytes contents);

#endif
