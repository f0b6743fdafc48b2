/* The fixture of format version 1, for tests that change it. */
#ifndef TESTS_UNIT_PFX_SAMPLE_H
#define TESTS_UNIT_PFX_SAMPLE_H

#include "pfx/pfx.h"

#define VERSION_1 "tests/fixtures/pfx/version-1.pfx"

/* Its targets. */
enum { FOR_CPU, FOR_GFX1100 };

/* Both are copies in test_arena. */
Bytes version_1_bytes(void);
Pfx *version_1(void);

#endif
