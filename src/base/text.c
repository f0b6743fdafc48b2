#include "base/text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for `bytes` more and a terminator. */
static char *reserve(Text *text, size_t bytes) {
    if (bytes >= text->capacity - text->length) {
        size_t capacity = 2 * text->length + bytes + 1;
        char *data = arena_alloc(text->arena, capacity, 1);
        text->data = text->length ? memcpy(data, text->data, text->length) : data;
        text->capacity = capacity;
    }
    return text->data + text->length;
}

void text_append(Text *text, const void *data, size_t bytes) {
    if (bytes) {
        memcpy(reserve(text, bytes), data, bytes);
        text->length += bytes;
        text->data[text->length] = 0;
    }
}

void text_vprintf(Text *text, const char *format, va_list arguments) {
    char brief[256];
    va_list copy;
    va_copy(copy, arguments);
    int length = vsnprintf(brief, sizeof brief, format, copy);
    va_end(copy);
    if (length < 0) {
        fail_out_of_memory();
    }
    size_t bytes = (size_t)length;
    if (bytes < sizeof brief) {
        text_append(text, brief, bytes);
    } else {
        vsnprintf(reserve(text, bytes), bytes + 1, format, arguments);
        text->length += bytes;
    }
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

static locale_t plain_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) {
        fail_out_of_memory();
    }
    return plain;
}

void text_print_float(Text *text, double value) {
    char digits[32];
    locale_t plain = plain_locale();
    locale_t hosts = uselocale(plain);
    int precision = 15;
    do {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
    } while (precision++ < 17 && strtod(digits, NULL) != value);
    uselocale(hosts);
    freelocale(plain);
    text_printf(text, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

double parse_float(const char *string, const char **end) {
    locale_t plain = plain_locale();
    double value = strtod_l(string, (char **)end, plain);
    freelocale(plain);
    return value;
}

const char *text_string(const Text *text) {
    return text->length ? text->data : "";
}

const char *string_copy(Arena *arena, const char *string) {
    return string ? arena_copy(arena, string, strlen(string) + 1, 1) : NULL;
}

const char *string_printf(Arena *arena, const char *format, ...) {
    Text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    return text_string(&text);
}

bool string_equal(const char *a, const char *b) {
    return a && b ? !strcmp(a, b) : a == b;
}

bool string_starts_with(const char *string, const char *prefix) {
    return !strncmp(string, prefix, strlen(prefix));
}

bool string_ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string);
    size_t tail = strlen(suffix);
    return length >= tail && !strcmp(string + length - tail, suffix);
}
