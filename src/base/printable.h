/* Untrusted text, made safe for a terminal. */
#ifndef BASE_PRINTABLE_H
#define BASE_PRINTABLE_H

#include "base/text.h"

/* Valid UTF-8 in which control characters, those that reorder text, and stray bytes appear as
 * \xNN. Returns the string itself if it is such already. */
const char *printable(Arena *arena, const char *string);
/* The same, but line feeds stay. */
const char *printable_lines(Arena *arena, const char *string);

#endif
