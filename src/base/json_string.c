#include "base/json_string.h"

/* Decodes one character and moves past it; U+FFFD stands for a byte that starts none. */
static int32_t take_code_point(const uint8_t **at) {
    int32_t point = *(*at)++;
    if (point < 0x80) {
        return point;
    }
    if (point < 0xC0 || point > 0xF4) {
        return 0xFFFD;
    }
    int more = 1 + (point >= 0xE0) + (point >= 0xF0);
    for (point &= 63 >> more; more; more--) {
        if ((**at & 0xC0) != 0x80) {
            return 0xFFFD;
        }
        point = point << 6 | (*(*at)++ & 63);
    }
    return point > 0x10FFFF ? 0xFFFD : point;
}

void json_print_string(Text *text, const char *string) {
    text_append(text, "\"", 1);
    for (const uint8_t *at = (const uint8_t *)string; *at;) {
        const uint8_t *run = at;
        while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\') {
            at++;
        }
        text_append(text, run, (size_t)(at - run));
        if (!*at) {
            break;
        }
        int32_t point = take_code_point(&at);
        if (point == '"' || point == '\\' || point == '\n') {
            text_append(text, (char[]){'\\', (char)(point == '\n' ? 'n' : point)}, 2);
        } else if (point < 0x10000) {
            text_printf(text, "\\u%04x", point);
        } else {
            text_printf(text, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10), 0xDC00 + (point & 1023));
        }
    }
    text_append(text, "\"", 1);
}

void json_quote(Text *text, const char *string) {
    if (string) {
        json_print_string(text, string);
    } else {
        text_printf(text, "null");
    }
}
