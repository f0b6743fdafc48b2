#include "frontend/zip.h"

#include "base/text.h"
#include "frontend/cursor.h"
#include "frontend/damage.h"

#include <libdeflate.h>
#include <string.h>

#define LOCAL_HEADER "PK\3\4"
#define CENTRAL_HEADER "PK\1\2"
#define END_RECORD "PK\5\6"
#define END_RECORD_64 "PK\6\6"
#define END_LOCATOR_64 "PK\6\7"

enum {
    END_RECORD_BYTES = 22,
    END_LOCATOR_BYTES = 20,
    LOCAL_HEADER_BYTES = 30,
    ZIP64_FIELD = 1,
    ZIP64_VERSION = 45,
    STORED = 0,
    DEFLATED = 8,
    ENCRYPTED = 1,
    UTF8_NAME = 0x800,
    BEST_DEFLATE_RATIO = 1032,
    ALIGNMENT = 64,
    CHECKED_AT_ONCE = 16 << 20
};

bool zip_has_signature(Bytes bytes) {
    return bytes_start_with(bytes, LOCAL_HEADER) || bytes_start_with(bytes, END_RECORD);
}

static void expect_signature(Cursor *cursor, const char *signature) {
    if (!bytes_start_with(cursor_take(cursor, 4), signature)) {
        fail_damaged("%s is not where it should be", cursor->what);
    }
}

static size_t find_end_record(Bytes bytes) {
    for (size_t back = END_RECORD_BYTES; back <= bytes.size && back < END_RECORD_BYTES + 65536u;
         back++) {
        const uint8_t *record = bytes.data + bytes.size - back;
        if (!memcmp(record, END_RECORD, 4) &&
            back == (size_t)END_RECORD_BYTES + record[20] + (record[21] << 8)) {
            return bytes.size - back;
        }
    }
    fail(PF_BAD_INPUT,
         "the file is cut short: its %zu bytes end before the zip directory; "
         "copy or download it again",
         bytes.size);
}

static Cursor find_directory(Bytes bytes) {
    const char *what = "the zip directory";
    size_t end = find_end_record(bytes);
    Cursor record = cursor_at(bytes, end + 12, what);
    int width = 4;
    if (end >= END_LOCATOR_BYTES &&
        !memcmp(bytes.data + end - END_LOCATOR_BYTES, END_LOCATOR_64, 4)) {
        Cursor locator = cursor_at(bytes, end - END_LOCATOR_BYTES + 8, what);
        record = cursor_at(bytes, cursor_number(&locator, 8), what);
        /* A file that ends where a zip inside it does has that zip's offsets. */
        expect_signature(&record, END_RECORD_64);
        cursor_take(&record, 36);
        width = 8;
    }
    uint64_t size = cursor_number(&record, width);
    Cursor rest = cursor_at(bytes, cursor_number(&record, width), what);
    return (Cursor){cursor_take(&rest, size), what};
}

static void read_wide_fields(ZipMember *member, Cursor extra) {
    while (extra.rest.size >= 4) {
        uint64_t id = cursor_number(&extra, 2);
        Cursor field = {cursor_take(&extra, cursor_number(&extra, 2)), extra.what};
        uint64_t *wide[] = {&member->size, &member->packed_size, &member->offset};
        for (int i = 0; id == ZIP64_FIELD && i < COUNT_OF(wide); i++) {
            if (*wide[i] == UINT32_MAX) {
                *wide[i] = cursor_number(&field, 8);
            }
        }
    }
}

/* Some Windows tools write backslashes for slashes. */
static const char *read_name(Arena *arena, Bytes bytes) {
    char *name = (char *)bytes_string(arena, bytes);
    for (char *at = strchr(name, '/') ? NULL : name; at && (at = strchr(at, '\\'));) {
        *at = '/';
    }
    return name;
}

static bool is_folder_or_litter(const char *name) {
    const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
    return !*base || string_starts_with(base, "._") || string_equal(base, ".DS_Store");
}

static ZipMember read_entry(Arena *arena, Cursor *directory) {
    ZipMember member = {0};
    expect_signature(directory, CENTRAL_HEADER);
    cursor_take(directory, 4); /* versions */
    member.flags = (unsigned)cursor_number(directory, 2);
    member.method = (unsigned)cursor_number(directory, 2);
    cursor_take(directory, 4); /* time */
    member.crc = (uint32_t)cursor_number(directory, 4);
    member.packed_size = cursor_number(directory, 4);
    member.size = cursor_number(directory, 4);
    uint64_t name = cursor_number(directory, 2);
    uint64_t extra = cursor_number(directory, 2);
    uint64_t comment = cursor_number(directory, 2);
    cursor_take(directory, 8); /* disk and attributes */
    member.offset = cursor_number(directory, 4);
    member.name = read_name(arena, cursor_take(directory, name));
    read_wide_fields(&member, (Cursor){cursor_take(directory, extra), directory->what});
    cursor_take(directory, comment);
    return member;
}

Zip *zip_open(Arena *arena, Bytes bytes, bool mapped) {
    Zip *zip = NEW(arena, Zip);
    *zip = (Zip){.arena = arena, .bytes = bytes, .mapped = mapped, .by_name = {.arena = arena}};
    size_t unclaimed = bytes.size;
    for (Cursor directory = find_directory(bytes); directory.rest.size;) {
        ZipMember member = read_entry(arena, &directory);
        /* Members that overlap could inflate to any size. */
        if (member.packed_size > unclaimed) {
            fail_damaged("the zip's members claim more bytes than it has");
        }
        unclaimed -= member.packed_size;
        if (!is_folder_or_litter(member.name)) {
            PUSH(arena, zip->members, member);
        }
    }
    EACH(member, zip->members) {
        map_put_name(&zip->by_name, member->name, member);
    }
    return zip;
}

Zip *zip_of_members(Arena *arena, const pf_member *members, size_t count) {
    Zip *zip = NEW(arena, Zip);
    *zip = (Zip){.arena = arena, .by_name = {.arena = arena}};
    for (const pf_member *given = members; given < members + count; given++) {
        PUSH(arena, zip->members,
             (ZipMember){given->name, .size = given->bytes,
                         .contents = given->bytes ? given->data : ""});
        zip->bytes.size += given->bytes;
    }
    EACH(member, zip->members) {
        map_put_name(&zip->by_name, member->name, member);
    }
    return zip;
}

ZipMember *zip_find(const Zip *zip, const char *folder, const char *name) {
    return map_get_name(&zip->by_name, string_printf(zip->arena, "%s%s", folder, name));
}

ZipMember *zip_get(const Zip *zip, const char *folder, const char *name) {
    ZipMember *member = zip_find(zip, folder, name);
    if (!member) {
        fail_damaged("the member %s%s is missing", folder, name);
    }
    return member;
}

const char *zip_folder_of(const Zip *zip, const char *name) {
    const char *best = NULL;
    size_t best_length = SIZE_MAX;
    EACH(member, zip->members) {
        if (!string_ends_with(member->name, name)) {
            continue;
        }
        size_t length = strlen(member->name) - strlen(name);
        if (length < best_length && (!length || member->name[length - 1] == '/')) {
            best = member->name;
            best_length = length;
        }
    }
    return best ? string_printf(zip->arena, "%.*s", (int)best_length, best) : NULL;
}

static const uint8_t *inflate_member(Arena *arena, const ZipMember *member, Bytes packed) {
    if (member->size / BEST_DEFLATE_RATIO > packed.size) {
        fail_damaged("the member %s claims an impossible size", member->name);
    }
    uint8_t *contents = arena_alloc(arena, member->size + 1, 1);
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    if (!inflater) {
        fail_out_of_memory();
    }
    const enum libdeflate_result result = libdeflate_deflate_decompress(
        inflater, packed.data, packed.size, contents, member->size, NULL);
    libdeflate_free_decompressor(inflater);
    if (result != LIBDEFLATE_SUCCESS) {
        fail_damaged("the member %s does not decompress", member->name);
    }
    return contents;
}

Bytes zip_read_unchecked(const Zip *zip, ZipMember *member) {
    if (member->contents) {
        return (Bytes){member->contents, member->size};
    }
    if ((member->flags & ENCRYPTED) || (member->method != STORED && member->method != DEFLATED)) {
        fail(PF_UNSUPPORTED,
             "the member %s is encrypted, or compressed by another method than deflate; "
             "zip the files again with the default settings",
             member->name);
    }
    Cursor local = cursor_at(zip->bytes, member->offset, member->name);
    expect_signature(&local, LOCAL_HEADER);
    cursor_take(&local, LOCAL_HEADER_BYTES - 8);
    uint64_t name = cursor_number(&local, 2);
    cursor_take(&local, name + cursor_number(&local, 2));
    Bytes packed = cursor_take(&local, member->packed_size);
    if (member->method == STORED && member->size != packed.size) {
        fail_damaged("the member %s has two sizes", member->name);
    }
    member->contents =
        member->method == STORED ? packed.data : inflate_member(zip->arena, member, packed);
    return (Bytes){member->contents, member->size};
}

static uint64_t at_most(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

static uint32_t checksum(uint32_t so_far, Bytes bytes) {
    return bytes.size ? libdeflate_crc32(so_far, bytes.data, bytes.size) : so_far;
}

/* With `release`, the pages do not stay resident. PyTorch can be told to write 0 for checksums. */
static void check_member(ZipMember *member, bool release) {
    if (!member->crc || member->checked) {
        return;
    }
    uint32_t crc = 0;
    for (Cursor rest = {{member->contents, member->size}}; rest.rest.size;) {
        const Bytes part = cursor_take(&rest, at_most(rest.rest.size, CHECKED_AT_ONCE));
        crc = checksum(crc, part);
        if (release) {
            file_release_pages(part);
        }
    }
    if (crc != member->crc) {
        fail_damaged("the member %s fails its checksum", member->name);
    }
    member->checked = true;
}

Bytes zip_read(const Zip *zip, ZipMember *member) {
    const Bytes contents = zip_read_unchecked(zip, member);
    check_member(member, false);
    return contents;
}

void zip_check_what_was_read(const Zip *zip) {
    EACH(member, zip->members) {
        if (member->contents) {
            check_member(member, zip_is_mapped(zip, member));
        }
    }
}

Bytes zip_read_into(Arena *arena, const Zip *zip, const ZipMember *member) {
    ZipMember copy = *member;
    return zip_read(&(Zip){.arena = arena, .bytes = zip->bytes}, &copy);
}

bool zip_is_mapped(const Zip *zip, const ZipMember *member) {
    return zip->mapped && member->method == STORED;
}

struct ZipWriter {
    NewFile *file;
    uint64_t offset, count;
    Text header, directory;
};

ZipWriter *zip_create(Arena *arena, const char *path) {
    ZipWriter *writer = NEW(arena, ZipWriter);
    writer->file = file_create(arena, path);
    writer->header.arena = writer->directory.arena = arena;
    return writer;
}

static void put(Text *text, uint64_t number, int bytes) {
    for (; bytes--; number >>= 8) {
        text_append(text, &(uint8_t){(uint8_t)number}, 1);
    }
}

static bool is_wide(const ZipMember *member) {
    return member->size >= UINT32_MAX || member->offset >= UINT32_MAX;
}

/* The fields that local and central headers have in common. */
static void put_description(Text *text, const ZipMember *member, size_t extra_bytes) {
    enum { PLAIN_VERSION = 20, JANUARY_1980 = 0x21 };
    put(text, is_wide(member) ? ZIP64_VERSION : PLAIN_VERSION, 2);
    put(text, UTF8_NAME, 2);
    put(text, STORED, 2);
    put(text, JANUARY_1980 << 16, 4);
    put(text, member->crc, 4);
    for (int i = 0; i < 2; i++) {
        put(text, is_wide(member) ? UINT32_MAX : member->size, 4);
    }
    put(text, strlen(member->name), 2);
    put(text, extra_bytes, 2);
}

static void put_wide_fields(Text *text, const uint64_t *fields, int count) {
    put(text, ZIP64_FIELD, 2);
    put(text, 8 * (uint64_t)count, 2);
    for (int i = 0; i < count; i++) {
        put(text, fields[i], 8);
    }
}

static void put_local_header(Text *text, const ZipMember *member) {
    size_t extra = (is_wide(member) ? 20 : 0) + 4;
    size_t padding =
        (0 - (member->offset + LOCAL_HEADER_BYTES + strlen(member->name) + extra)) % ALIGNMENT;
    text_printf(text, LOCAL_HEADER);
    put_description(text, member, extra + padding);
    text_printf(text, "%s", member->name);
    if (is_wide(member)) {
        put_wide_fields(text, (uint64_t[]){member->size, member->size}, 2);
    }
    text_printf(text, "FB");
    put(text, padding, 2);
    put(text, 0, (int)padding);
}

static void put_central_header(Text *text, const ZipMember *member) {
    text_printf(text, CENTRAL_HEADER);
    put(text, ZIP64_VERSION, 2);
    put_description(text, member, is_wide(member) ? 28 : 0);
    put(text, 0, 10); /* comment, disk and attributes */
    put(text, is_wide(member) ? UINT32_MAX : member->offset, 4);
    text_printf(text, "%s", member->name);
    if (is_wide(member)) {
        put_wide_fields(text, (uint64_t[]){member->size, member->size, member->offset}, 3);
    }
}

static void emit(ZipWriter *writer, const void *data, size_t bytes) {
    if (bytes) {
        file_write(writer->file, data, bytes);
    }
    writer->offset += bytes;
}

void zip_add(ZipWriter *writer, const char *name, Bytes head, Bytes body) {
    if (strlen(name) > UINT16_MAX) {
        fail(PF_UNSUPPORTED, "the name %.40s... is too long for a zip file", name);
    }
    ZipMember member = {.name = name,
                        .crc = checksum(checksum(0, head), body),
                        .offset = writer->offset,
                        .size = head.size + body.size};
    writer->header.length = 0;
    put_local_header(&writer->header, &member);
    put_central_header(&writer->directory, &member);
    emit(writer, writer->header.data, writer->header.length);
    emit(writer, head.data, head.size);
    emit(writer, body.data, body.size);
    writer->count++;
}

NewFile *zip_end(ZipWriter *writer) {
    Text *text = &writer->directory;
    uint64_t size = text->length;
    text_printf(text, END_RECORD_64);
    put(text, 44, 8); /* the bytes that follow in this record */
    put(text, ZIP64_VERSION << 16 | ZIP64_VERSION, 4);
    put(text, 0, 8); /* disks */
    put(text, writer->count, 8);
    put(text, writer->count, 8);
    put(text, size, 8);
    put(text, writer->offset, 8);

    text_printf(text, END_LOCATOR_64);
    put(text, 0, 4);
    put(text, writer->offset + size, 8);
    put(text, 1, 4); /* disks */

    text_printf(text, END_RECORD);
    put(text, 0, 4);
    put(text, at_most(writer->count, UINT16_MAX), 2);
    put(text, at_most(writer->count, UINT16_MAX), 2);
    put(text, at_most(size, UINT32_MAX), 4);
    put(text, at_most(writer->offset, UINT32_MAX), 4);
    put(text, 0, 2); /* comment */
    emit(writer, text->data, text->length);
    return writer->file;
}

void zip_commit(ZipWriter *writer) {
    file_commit(zip_end(writer));
}
