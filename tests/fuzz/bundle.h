/* Zip files that a fuzzer can change without minding their offsets and checksums.
 *
 * A bundle is a run of members, each a line "--- NAME" and then its bytes up to the next "\n--- ".
 * A member that starts with "+++ " is a bundle itself, with that mark. */
#ifndef TESTS_FUZZ_BUNDLE_H
#define TESTS_FUZZ_BUNDLE_H

#include "base/file.h"

/* The zip of a bundle, with zeroes for checksums. Anything else is given back as it is. */
Bytes bundle_zip(Arena *arena, Bytes bytes);

#endif
