#include "pfx/layout.h"

#include <string.h>
#include <xxhash.h>

Checksum checksum_of(Bytes contents) {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(contents.data, contents.size));
    Checksum checksum;
    memcpy(checksum.bytes, canonical.digest, sizeof checksum.bytes);
    return checksum;
}
