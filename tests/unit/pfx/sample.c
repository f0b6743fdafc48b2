#include "sample.h"

#include "support.h"

Bytes version_1_bytes(void) {
    Bytes file = file_read(test_arena, VERSION_1);
    return (Bytes){arena_copy(test_arena, file.data, file.size, 1), file.size};
}

Pfx *version_1(void) {
    return pfx_parse(test_arena, version_1_bytes(), false);
}
