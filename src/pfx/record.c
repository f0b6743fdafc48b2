#include "pfx/record.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

/* The low bits of a field's key. The rest is its tag. */
enum { HAS_BYTES = 1, IS_OPTIONAL = 2, FLAG_BITS = 2 };

/* A size takes three records a level, and may have 100 levels. */
enum { MOST_DEPTH = 320, TAG_LIMIT = 64 };

typedef struct Field {
    uint64_t tag, flags;
    int64_t integer;
    Bytes bytes;
} Field;

_Noreturn void fail_malformed(const char *what, const char *flaw) {
    fail(PF_BAD_INPUT, "the file is not a valid .pfx: %s %s; compile the model again", what, flaw);
}

static _Noreturn void fail_newer(const Record *record, const char *novelty) {
    fail(PF_UNSUPPORTED,
         "%s has %s, which Portfire %s does not know; update Portfire, or compile the model again "
         "with this one",
         record->what, novelty, PORTFIRE_VERSION);
}

static void put_unsigned(Text *text, uint64_t value) {
    uint8_t bytes[10];
    size_t count = 0;
    do {
        bytes[count++] = (uint8_t)((value & 127) | (value > 127 ? 128 : 0));
        value >>= 7;
    } while (value);
    text_append(text, bytes, count);
}

static void put_signed(Text *text, int64_t value) {
    put_unsigned(text, value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1);
}

static Bytes take_bytes(const Record *record, Bytes *rest, uint64_t count) {
    if (count > rest->size) {
        fail_malformed(record->what, "is cut short");
    }
    Bytes taken = {rest->data, count};
    *rest = (Bytes){rest->data + count, rest->size - count};
    return taken;
}

static uint64_t take_unsigned(const Record *record, Bytes *rest) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        uint8_t byte = *take_bytes(record, rest, 1).data;
        if (shift == 63 && byte > 1) {
            fail_malformed(record->what, "has a number of more than 64 bits");
        }
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) {
            return value;
        }
    }
}

static int64_t take_signed(const Record *record, Bytes *rest) {
    uint64_t folded = take_unsigned(record, rest);
    return (int64_t)(folded & 1 ? ~(folded >> 1) : folded >> 1);
}

static Field take_field(const Record *record, Bytes *rest) {
    uint64_t key = take_unsigned(record, rest);
    Field field = {key >> FLAG_BITS, key & (HAS_BYTES | IS_OPTIONAL)};
    if (field.flags & HAS_BYTES) {
        field.bytes = take_bytes(record, rest, take_unsigned(record, rest));
    } else {
        field.integer = take_signed(record, rest);
    }
    return field;
}

/* Moves `rest` past the next field with this tag, if there is one. */
static bool find_field(Record *record, Bytes *rest, int tag, bool has_bytes, Field *found) {
    record->asked |= (uint64_t)1 << tag;
    while (rest->size) {
        Field field = take_field(record, rest);
        if (field.tag != (uint64_t)tag) {
            continue;
        }
        if ((field.flags & HAS_BYTES) != has_bytes) {
            fail_malformed(record->what, "has a field of the wrong type");
        }
        *found = field;
        return true;
    }
    return false;
}

static Field only_field(Record *record, int tag, bool has_bytes) {
    Bytes rest = record->fields;
    Field field = {0};
    Field second = {0};
    if (find_field(record, &rest, tag, has_bytes, &field) &&
        find_field(record, &rest, tag, has_bytes, &second)) {
        fail_malformed(record->what, "has a field twice");
    }
    return field;
}

static void refuse_unknown_fields(const Record *record) {
    for (Bytes rest = record->fields; rest.size;) {
        Field field = take_field(record, &rest);
        bool known = field.tag < TAG_LIMIT && (record->asked >> field.tag & 1);
        if (!known && !(field.flags & IS_OPTIONAL)) {
            fail_newer(record, string_printf(record->arena, "field %" PRIu64, field.tag));
        }
    }
}

static Bytes code_inside(const Record *outer, const Serializer *serializer, Bytes fields,
                         void *item) {
    if (outer->depth == MOST_DEPTH) {
        fail_malformed(serializer->what, "is nested too deeply");
    }
    Record record = {.arena = outer->arena,
                     .reading = outer->reading,
                     .what = serializer->what,
                     .scope = outer->scope,
                     .depth = outer->depth + 1,
                     .fields = fields,
                     .written = {.arena = outer->arena}};
    serializer->code(&record, item);
    refuse_unknown_fields(&record);
    return (Bytes){(const uint8_t *)text_string(&record.written), record.written.length};
}

Bytes record_write(Arena *arena, const Serializer *serializer, const void *item) {
    return code_inside(&(Record){.arena = arena}, serializer, (Bytes){0}, (void *)item);
}

void record_read(Arena *arena, const Serializer *serializer, Bytes fields, void *item) {
    code_inside(&(Record){.arena = arena, .reading = true}, serializer, fields, item);
}

int64_t code_integer(Record *record, int tag, int64_t value) {
    if (record->reading) {
        return only_field(record, tag, false).integer;
    }
    if (value) {
        put_unsigned(&record->written, (uint64_t)tag << FLAG_BITS);
        put_signed(&record->written, value);
    }
    return value;
}

int code_count(Record *record, int tag, int value) {
    int64_t count = code_integer(record, tag, value);
    if (count < 0 || count > INT_MAX) {
        fail_malformed(record->what, "has a number out of range");
    }
    return (int)count;
}

Bytes code_bytes(Record *record, int tag, Bytes value) {
    if (record->reading) {
        return only_field(record, tag, true).bytes;
    }
    if (value.data) {
        put_unsigned(&record->written,
                     (uint64_t)tag << FLAG_BITS | HAS_BYTES | (record->optional ? IS_OPTIONAL : 0));
        put_unsigned(&record->written, value.size);
        text_append(&record->written, value.data, value.size);
    }
    return value;
}

const char *code_optional_string(Record *record, int tag, const char *value) {
    Bytes bytes =
        code_bytes(record, tag, (Bytes){(const uint8_t *)value, value ? strlen(value) : 0});
    if (!record->reading || !bytes.data) {
        return (const char *)bytes.data;
    }
    if (memchr(bytes.data, 0, bytes.size)) {
        fail_malformed(record->what, "has a string with a zero byte");
    }
    return memcpy(arena_alloc(record->arena, bytes.size + 1, 1), bytes.data, bytes.size);
}

const char *code_string(Record *record, int tag, const char *value) {
    const char *string = code_optional_string(record, tag, value && *value ? value : NULL);
    return string ? string : "";
}

int code_choice(Record *record, int tag, int value, const char *const *names, int count) {
    ENSURE(value >= 0 && value < count && names[value]);
    const char *name = code_string(record, tag, names[value]);
    for (int i = 0; i < count; i++) {
        if (string_equal(names[i], name)) {
            return i;
        }
    }
    fail_newer(record, string_printf(record->arena, "'%.64s'", name));
}

static int one_more(const Record *record, int count) {
    if (count == INT_MAX / 2) {
        fail_malformed(record->what, "has too long a list");
    }
    return count + 1;
}

Integers code_integers(Record *record, int tag, Integers value) {
    Text packed = {.arena = record->arena};
    EACH(integer, value)
        put_signed(&packed, *integer);
    Bytes rest = code_bytes(record, tag, (Bytes){(const uint8_t *)packed.data, packed.length});
    if (!record->reading) {
        return value;
    }
    Integers integers = {.items = NEW_ARRAY(record->arena, int64_t, rest.size)};
    for (; rest.size; integers.count = one_more(record, integers.count)) {
        integers.items[integers.count] = take_signed(record, &rest);
    }
    return integers;
}

void code_record(Record *record, int tag, const Serializer *serializer, void *item) {
    if (record->reading) {
        code_inside(record, serializer, only_field(record, tag, true).bytes, item);
        return;
    }
    Bytes fields = code_inside(record, serializer, (Bytes){0}, item);
    code_bytes(record, tag, fields.size ? fields : (Bytes){0});
}

void *code_list(Record *record, int tag, const Serializer *serializer, void *items, int *count,
                size_t size) {
    if (!record->reading) {
        for (int i = 0; i < *count; i++) {
            code_bytes(
                record, tag,
                code_inside(record, serializer, (Bytes){0}, (char *)items + (size_t)i * size));
        }
        return items;
    }
    Field field;
    *count = 0;
    for (Bytes rest = record->fields; find_field(record, &rest, tag, true, &field);) {
        *count = one_more(record, *count);
    }
    if (*count == 0) {
        return NULL;
    }
    items = arena_alloc(record->arena, (size_t)*count, size);
    char *item = items;
    for (Bytes rest = record->fields; find_field(record, &rest, tag, true, &field); item += size) {
        code_inside(record, serializer, field.bytes, item);
    }
    return items;
}
