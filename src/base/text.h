/* Strings in arenas. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/arena.h"

#include <stdarg.h>

/* A growing string; start one as {.arena = arena}. */
typedef struct Text {
    Arena *arena;
    char *data;
    size_t length, capacity;
} Text;

void text_append(Text *text, const void *data, size_t bytes);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vprintf(Text *text, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
/* A finite float, in the fewest digits that read back as it, with a point or an exponent. This and
 * parse_float ignore the host program's locale. */
void text_print_float(Text *text, double value);
/* As strtod. */
double parse_float(const char *string, const char **end);
/* Never NULL, and always terminated. */
const char *text_string(const Text *text);

/* NULL stays NULL. */
const char *string_copy(Arena *arena, const char *string);
const char *string_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
/* NULL equals only NULL. */
bool string_equal(const char *a, const char *b);
bool string_starts_with(const char *string, const char *prefix);
bool string_ends_with(const char *string, const char *suffix);

#endif
