#include "frontend/json.h"

#include "frontend/damage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 256, MAX_VALUES = 1 << 27, MAX_NUMBER_LENGTH = 400 };

typedef struct JsonParser {
    const char *start, *at, *end;
    Json *next;
} JsonParser;

static _Noreturn void fail_syntax(const JsonParser *p) {
    fail_damaged("the JSON %s at byte %td", p->at < p->end ? "is malformed" : "ends early",
                 p->at - p->start);
}

static inline char peek(JsonParser *p) {
    for (; p->at < p->end; p->at++) {
        char c = *p->at;
        if (c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t')) {
            return c;
        }
    }
    return 0;
}

static inline void expect(JsonParser *p, char c) {
    if (peek(p) != c) {
        fail_syntax(p);
    }
    p->at++;
}

/* The first quote from `at` on that no backslash escapes. An opening quote precedes `at`. */
static inline const char *closing_quote(const char *at, const char *end) {
    for (; (at = memchr(at, '"', (size_t)(end - at))); at++) {
        const char *plain = at - 1;
        while (*plain == '\\') {
            plain--;
        }
        if ((at - plain) % 2) {
            return at;
        }
    }
    return NULL;
}

static inline void skip_string(JsonParser *p) {
    expect(p, '"');
    const char *quote = closing_quote(p->at, p->end);
    p->at = quote ? quote + 1 : p->end;
    if (!quote) {
        fail_syntax(p);
    }
}

/* A number or a word; whoever asks for its value checks the spelling. */
static void skip_bare(JsonParser *p) {
    const char *first = p->at;
    for (; p->at < p->end; p->at++) {
        char c = *p->at;
        bool letter = (c | 32) >= 'a' && (c | 32) <= 'z';
        if (!letter && !(c >= '0' && c <= '9') && c != '-' && c != '+' && c != '.') {
            break;
        }
    }
    if (p->at == first) {
        fail_syntax(p);
    }
}

static void parse_value(JsonParser *p, const char *key, int depth);

static int parse_items(JsonParser *p, char closer, int depth) {
    if (depth > MAX_DEPTH) {
        fail(PF_UNSUPPORTED, "the JSON nests deeper than the limit of %d levels", MAX_DEPTH);
    }
    int count = 0;
    for (p->at++; peek(p) != closer; count++) {
        if (count) {
            expect(p, ',');
        }
        const char *key = NULL;
        if (closer == '}') {
            peek(p);
            key = p->at;
            skip_string(p);
            expect(p, ':');
        }
        parse_value(p, key, depth + 1);
    }
    p->at++;
    return count;
}

static void parse_value(JsonParser *p, const char *key, int depth) {
    char first = peek(p);
    Json *json = p->next++;
    json->text = p->at;
    json->key_back = key ? (uint32_t)(p->at - key) : 0;
    if (first == '{' || first == '[') {
        json->count = parse_items(p, first == '{' ? '}' : ']', depth);
    } else if (first == '"') {
        skip_string(p);
    } else {
        skip_bare(p);
    }
    json->length = (uint32_t)(p->at - json->text);
    json->extent = (uint32_t)(p->next - json);
}

static uint8_t precedes_value(uint8_t c) {
    return (c == ',') | (c == '[') | (c == '{');
}

/* At least as many as there are. Blocks of a fixed length let the compiler use vectors. */
static size_t count_values(Bytes text) {
    enum { BLOCK = 128 };
    size_t count = 1, i = 0;
    for (; i + BLOCK <= text.size; i += BLOCK) {
        uint8_t in_block = 0;
        for (size_t k = 0; k < BLOCK; k++) {
            in_block += precedes_value(text.data[i + k]);
        }
        count += in_block;
    }
    for (; i < text.size; i++) {
        count += precedes_value(text.data[i]);
    }
    return count;
}

const Json *json_parse(Arena *arena, Bytes text) {
    if (!text.size) {
        fail_damaged("the JSON is empty");
    }
    size_t most_values = count_values(text);
    if (text.size > INT32_MAX || most_values > MAX_VALUES) {
        fail(PF_UNSUPPORTED, "the JSON is beyond the limit of 2 GiB or %d values", MAX_VALUES);
    }
    Json *values = NEW_ARRAY(arena, Json, most_values);
    const char *start = (const char *)text.data;
    JsonParser p = {start, start, start + text.size, values};
    parse_value(&p, NULL, 0);
    peek(&p);
    if (p.at != p.end) {
        fail_syntax(&p);
    }
    return values;
}

const Json *json_parse_string(Arena *arena, const char *text) {
    return json_parse(arena, (Bytes){(const uint8_t *)text, strlen(text)});
}

static _Noreturn void fail_expected(const char *what, const Json *json) {
    char excerpt[64] = {0};
    for (size_t i = 0; i < json->length && i < sizeof excerpt - 1; i++) {
        excerpt[i] = (char)(json->text[i] >= ' ' && json->text[i] <= '~' ? json->text[i] : '?');
    }
    fail_damaged("expected %s, but the JSON has `%s`", what, excerpt);
}

static bool spells(const Json *json, const char *word) {
    return json->length == strlen(word) && !memcmp(json->text, word, json->length);
}

bool json_is_string(const Json *json) {
    return *json->text == '"';
}

static bool json_is_null(const Json *json) {
    return spells(json, "null");
}

inline bool json_has_key(const Json *member, const char *key) {
    if (!member->key_back) {
        return false;
    }
    const char *own = member->text - member->key_back + 1;
    for (; *key && *key == *own && *own != '"'; key++) {
        own++;
    }
    return !*key && *own == '"';
}

const Json *json_find(const Json *object, const char *key) {
    EACH_JSON(member, object) {
        if (json_has_key(member, key)) {
            return json_is_null(member) ? NULL : member;
        }
    }
    return NULL;
}

const Json *json_get(const Json *object, const char *key) {
    const Json *member = json_find(object, key);
    if (!member) {
        fail_damaged("the JSON lacks the field \"%s\"", key);
    }
    return member;
}

const Json *json_at(const Json *array, int index) {
    EACH_JSON(item, array) {
        if (!index--) {
            return item;
        }
    }
    fail_expected("a longer list", array);
}

const Json *json_variant(const Json *object) {
    if (*object->text != '{' || object->count != 1) {
        fail_expected("an object with one field", object);
    }
    return object + 1;
}

bool json_bool(const Json *json) {
    if (!spells(json, "true") && !spells(json, "false")) {
        fail_expected("true or false", json);
    }
    return *json->text == 't';
}

bool json_fits_int(const Json *json, int64_t *value) {
    bool negative = *json->text == '-', fits = true;
    if (json->length == negative) {
        fail_expected("an integer", json);
    }
    *value = 0;
    for (uint32_t i = negative; i < json->length; i++) {
        int digit = json->text[i] - '0';
        if (digit < 0 || digit > 9) {
            fail_expected("an integer", json);
        }
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, negative ? -digit : digit, value)) {
            fits = false;
        }
    }
    return fits;
}

int64_t json_int(const Json *json) {
    int64_t value;
    if (!json_fits_int(json, &value)) {
        fail_expected("an integer of 64 bits", json);
    }
    return value;
}

double json_real(const Json *json) {
    size_t quotes = json_is_string(json), length = json->length - 2 * quotes;
    char digits[MAX_NUMBER_LENGTH + 1] = {0};
    if (!length || length > MAX_NUMBER_LENGTH) {
        fail_expected("a number", json);
    }
    memcpy(digits, json->text + quotes, length);
    const char *end;
    double value = parse_float(digits, &end);
    if (*end) {
        fail_expected("a number", json);
    }
    return value;
}

/* The four digits after a "\u" at `at`, or -1. */
static int32_t escaped_unit(const char *at, const char *end) {
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') {
        return -1;
    }
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        int letter = at[i] | 32;
        if (at[i] >= '0' && at[i] <= '9') {
            unit = unit * 16 + at[i] - '0';
        } else if (letter >= 'a' && letter <= 'f') {
            unit = unit * 16 + letter - 'a' + 10;
        } else {
            return -1;
        }
    }
    return unit;
}

static char *put_code_point(char *out, int32_t point) {
    if (point && point < 0x80) {
        *out++ = (char)point;
        return out;
    }
    int more = 1 + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)((0xFF80 >> more) | (point >> 6 * more));
    while (more--) {
        *out++ = (char)(0x80 | ((point >> 6 * more) & 63));
    }
    return out;
}

/* Decodes the escape at *at, and moves past it. */
static int32_t take_escape(const char **at, const char *end) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, (*at)[1], sizeof letters - 1);
    if (letter) {
        *at += 2;
        return meanings[letter - letters];
    }
    int32_t high = escaped_unit(*at, end);
    if (high < 0) {
        fail_damaged("a JSON string has a malformed escape");
    }
    *at += 6;
    int32_t low = escaped_unit(*at, end);
    if (high < 0xD800 || high > 0xDBFF || low < 0xDC00 || low > 0xDFFF) {
        return high;
    }
    *at += 6;
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static const char *decode(Arena *arena, const char *at, const char *end) {
    char *string = arena_alloc(arena, (size_t)(end - at) + 1, 1), *out = string;
    while (at < end) {
        const char *escape = memchr(at, '\\', (size_t)(end - at));
        size_t plain = (size_t)((escape ? escape : end) - at);
        memcpy(out, at, plain);
        out += plain;
        at += plain;
        if (escape) {
            out = put_code_point(out, take_escape(&at, end));
        }
    }
    return string;
}

const char *json_string(Arena *arena, const Json *json) {
    if (!json_is_string(json)) {
        fail_expected("a string", json);
    }
    return decode(arena, json->text + 1, json->text + json->length - 1);
}

const char *json_key(Arena *arena, const Json *member) {
    if (!member->key_back) {
        fail_expected("a named field", member);
    }
    const char *key = member->text - member->key_back + 1;
    return decode(arena, key, closing_quote(key, member->text));
}

const char *json_source(Arena *arena, const Json *json) {
    return json ? string_printf(arena, "%.*s", (int)json->length, json->text) : NULL;
}

static bool skip_digits(const char **at, const char *end) {
    const char *first = *at;
    while (*at < end && **at >= '0' && **at <= '9') {
        ++*at;
    }
    return *at > first;
}

static bool skip_one_of(const char **at, const char *end, const char *choices) {
    const bool found = *at < end && strchr(choices, **at);
    *at += found;
    return found;
}

static bool is_number(const Json *json) {
    const char *at = json->text, *end = at + json->length;
    skip_one_of(&at, end, "-");
    bool right = skip_one_of(&at, end, "0") || skip_digits(&at, end);
    if (skip_one_of(&at, end, ".")) {
        right &= skip_digits(&at, end);
    }
    if (skip_one_of(&at, end, "eE")) {
        skip_one_of(&at, end, "+-");
        right &= skip_digits(&at, end);
    }
    return right && at == end;
}

static bool is_word(const Json *json) {
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
    for (int i = 0; i < COUNT_OF(words); i++) {
        if (spells(json, words[i])) {
            return true;
        }
    }
    return false;
}

static void check_string(Arena *arena, const char *quote, const char *limit) {
    const char *end = closing_quote(quote + 1, limit);
    for (const char *at = quote; at < end; at++) {
        if ((uint8_t)*at < ' ') {
            fail_damaged("a JSON string has a control character that is not escaped");
        }
    }
    decode(arena, quote + 1, end);
}

void json_check(Arena *arena, const Json *json) {
    for (const Json *item = json; item < json + json->extent; item++) {
        if (item->key_back) {
            check_string(arena, item->text - item->key_back, item->text);
        }
        if (json_is_string(item)) {
            check_string(arena, item->text, item->text + item->length);
        } else if (!strchr("[{", *item->text) && !is_word(item) && !is_number(item)) {
            fail_expected("a value", item);
        }
    }
}

void json_print_real(Text *text, double value) {
    if (!isfinite(value)) {
        text_printf(text, "\"%s%s\"", value < 0 ? "-" : "", isnan(value) ? "NaN" : "Infinity");
        return;
    }
    text_print_float(text, value);
}

void json_separate(Text *text) {
    if (text->length && !strchr("[{", text->data[text->length - 1])) {
        text_append(text, ",", 1);
    }
}

void json_print_key(Text *text, const char *key) {
    json_separate(text);
    json_print_string(text, key);
    text_append(text, ":", 1);
}
