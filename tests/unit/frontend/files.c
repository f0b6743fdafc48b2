#include "files.h"

#include "base/text.h"
#include "frontend/zip.h"
#include "support.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void remove_file(void *path) {
    unlink(path);
}

static void remove_folder(void *path) {
    rmdir(path);
}

const char *temporary_path(const char *name) {
    char *folder = (char *)string_copy(test_arena, "/tmp/portfire-test-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    arena_defer(test_arena, remove_folder, folder);
    const char *path = string_printf(test_arena, "%s/%s", folder, name);
    arena_defer(test_arena, remove_file, (void *)path);
    return path;
}

Bytes fixture(int index) {
    static const char *const releases[FIXTURE_COUNT] = {"2.6", "2.8", "2.16"};
    return file_read(test_arena, string_printf(test_arena, "tests/fixtures/archives/torch-%s.pt2",
                                               releases[index]));
}

Bytes member_contents(Bytes bytes, const char *suffix) {
    Zip *zip = zip_open(test_arena, bytes, false);
    EACH(member, zip->members) {
        if (string_ends_with(member->name, suffix)) {
            return zip_read(zip, member);
        }
    }
    ck_abort_msg("no member ends in %s", suffix);
}

Bytes with_member(Bytes bytes, const char *suffix, const Bytes *contents) {
    const char *path = temporary_path("changed.zip");
    Zip *zip = zip_open(test_arena, bytes, false);
    ZipWriter *writer = zip_create(test_arena, path);
    EACH(member, zip->members) {
        if (!string_ends_with(member->name, suffix)) {
            zip_add(writer, member->name, (Bytes){0}, zip_read(zip, member));
        } else if (contents) {
            zip_add(writer, member->name, (Bytes){0}, *contents);
        }
    }
    zip_commit(writer);
    return file_read(test_arena, path);
}

Bytes without_checksums(Bytes zip) {
    enum { CRC_OFFSET = 16 };
    uint8_t *copy = arena_copy(test_arena, zip.data, zip.size, 1);
    for (size_t i = 0; i + CRC_OFFSET + 4 <= zip.size; i++) {
        if (!memcmp(copy + i, "PK\1\2", 4)) {
            memset(copy + i + CRC_OFFSET, 0, 4);
        }
    }
    return (Bytes){copy, zip.size};
}

Bytes mutated(Arena *arena, Bytes bytes, uint64_t *seed) {
    static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff, '0', '9', '-', '"', '\\', '(', '['};
    size_t size = bytes.size;
    if (!random_between(seed, 0, 15)) {
        size = (size_t)random_between(seed, 1, (int64_t)size);
    }
    uint8_t *copy = malloc(size);
    ck_assert_ptr_nonnull(copy);
    arena_defer(arena, free, copy);
    memcpy(copy, bytes.data, size);
    for (int64_t changes = random_between(seed, 1, 3); changes; changes--) {
        int64_t at = random_between(seed, 0, (int64_t)size - 1);
        copy[at] = random_between(seed, 0, 1) ? edges[random_between(seed, 0, COUNT_OF(edges) - 1)]
                                              : copy[random_between(seed, 0, (int64_t)size - 1)];
    }
    return (Bytes){copy, size};
}

bool survives(void (*body)(void *data), void *data) {
    pf_error *error = guard(body, data);
    pf_status status = pf_error_status(error);
    if (status != PF_OK && status != PF_BAD_INPUT && status != PF_UNSUPPORTED) {
        ck_abort_msg("%s", pf_error_message(error));
    }
    pf_error_free(error);
    return status == PF_OK;
}
