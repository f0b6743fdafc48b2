#include "base/text.h"
#include "files.h"
#include "frontend/cursor.h"
#include "frontend/zip.h"
#include "support.h"

#include <string.h>
#include <unistd.h>

static Bytes zip_of(int members) {
    const char *path = temporary_path("some.zip");
    ZipWriter *writer = zip_create(test_arena, path);
    for (int i = 0; i < members; i++) {
        const char *name = string_printf(test_arena, "top/%d", i);
        zip_add(writer, name, bytes_of_string("in "), bytes_of_string(name));
    }
    ck_assert_int_ne(access(path, F_OK), 0);
    zip_commit(writer);
    return file_read(test_arena, path);
}

START_TEST(holds_more_members_than_a_classic_zip) {
    Bytes bytes = zip_of(66000);
    Zip *zip = zip_open(test_arena, bytes, true);
    ck_assert_int_eq(zip->members.count, 66000);
    ck_assert_str_eq(zip_folder_of(zip, "5999"), "top/");
    Bytes last = zip_read(zip, zip_get(zip, "top/", "65999"));
    ck_assert_str_eq(bytes_string(test_arena, last), "in top/65999");
    ck_assert(last.data > bytes.data && last.data < bytes.data + bytes.size);
    ck_assert_int_eq((last.data - bytes.data) % 64, 0);
}
END_TEST

typedef struct Trial {
    Arena *arena;
    Bytes bytes;
} Trial;

static void read_all(void *data) {
    const Trial *trial = data;
    Zip *zip = zip_open(trial->arena, trial->bytes, false);
    EACH(member, zip->members) {
        zip_read(zip, member);
    }
}

START_TEST(notices_every_cut_and_a_changed_byte) {
    Bytes whole = zip_of(2);
    for (size_t size = 0; size < whole.size; size++) {
        expect_failure(read_all, &(Trial){test_arena, {whole.data, size}}, PF_BAD_INPUT,
                       "cut short");
    }
    uint8_t *copy = arena_copy(test_arena, whole.data, whole.size, 1);
    copy[64] ^= 1;
    expect_failure(read_all, &(Trial){test_arena, {copy, whole.size}}, PF_BAD_INPUT,
                   "top/0 fails its checksum");
}
END_TEST

/* Python's zipfile, with the member "a" holding "portfire " eight times. */
#define DEFLATED_ZIP                                                                               \
    "\x50\x4b\x03\x04\x14\x00\x00\x00\x08\x00\x00\x00\x21\x00\x10\x24\xa4\x8d\x0e\x00\x00\x00"     \
    "\x48\x00\x00\x00\x01\x00\x00\x00\x61\x2b\xc8\x2f\x2a\x49\xcb\x2c\x4a\x55\x28\xa0\x8c\x01"     \
    "\x00\x50\x4b\x01\x02\x14\x03\x14\x00\x00\x00\x08\x00\x00\x00\x21\x00\x10\x24\xa4\x8d\x0e"     \
    "\x00\x00\x00\x48\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\x01\x00"     \
    "\x00\x00\x00\x61\x50\x4b\x05\x06\x00\x00\x00\x00\x01\x00\x01\x00\x2f\x00\x00\x00\x2d\x00"     \
    "\x00\x00\x00\x00"

START_TEST(inflates) {
    Bytes contents = member_contents(LITERAL_BYTES(DEFLATED_ZIP), "a");
    ck_assert_uint_eq(contents.size, 72);
    ck_assert_mem_eq(contents.data + 63, "portfire ", 9);
}
END_TEST

START_TEST(survives_mutation) {
    const Bytes originals[] = {zip_of(3), LITERAL_BYTES(DEFLATED_ZIP)};
    uint64_t seed = 2;
    int read = 0, rounds = 3000;
    Trial trial = {arena_new(test_arena)};
    for (int round = 0; round < rounds; round++) {
        trial.bytes = mutated(trial.arena, originals[round % 2], &seed);
        read += survives(read_all, &trial);
        arena_clear(trial.arena);
    }
    ck_assert(read > rounds / 10 && read < rounds * 9 / 10);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, holds_more_members_than_a_classic_zip);
    tcase_add_test(tests, notices_every_cut_and_a_changed_byte);
    tcase_add_test(tests, inflates);
    tcase_add_test(tests, survives_mutation);
}
