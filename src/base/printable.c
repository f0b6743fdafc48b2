#include "base/printable.h"

/* The length of the UTF-8 sequence at `bytes`, or 0 if it is malformed. */
static int decode(const unsigned char *bytes, uint32_t *point) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *point = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) {
        return 0;
    }
    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    *point &= 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *point = *point << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point < least[length] || *point > 0x10ffff || surrogate ? 0 : length;
}

static bool is_harmless(uint32_t point) {
    bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return !control && !reorders;
}

static const char *escape(Arena *arena, const char *string, bool keep_lines) {
    Text text = {.arena = arena};
    const char *pending = string;
    const char *at = string;
    while (*at) {
        uint32_t point = 0;
        int length = decode((const unsigned char *)at, &point);
        if (length && (is_harmless(point) || (keep_lines && point == '\n'))) {
            at += length;
            continue;
        }
        text_append(&text, pending, (size_t)(at - pending));
        text_printf(&text, "\\x%02x", (unsigned char)*at);
        pending = ++at;
    }
    if (pending == string) {
        return string;
    }
    text_append(&text, pending, (size_t)(at - pending));
    return text_string(&text);
}

const char *printable(Arena *arena, const char *string) {
    return escape(arena, string, false);
}

const char *printable_lines(Arena *arena, const char *string) {
    return escape(arena, string, true);
}
