/* Untrusted text, made safe for a terminal or for JSON. */
#ifndef BASE_PRINTABLE_H
#define BASE_PRINTABLE_H

#include "base/text.h"

/* Valid UTF-8 in which control characters, those that reorder text, and stray bytes appear as
 * \xNN. Returns the string itself if it is such already. */
const char *printable(Arena *arena, const char *string);
/* The same, but line feeds stay. */
const char *printable_lines(Arena *arena, const char *string);
/* Appends it as a JSON string in ASCII, and NULL as null. A stray byte becomes U+FFFD. */
void json_quote(Text *text, const char *string);

#endif
