#include "runtime/module.h"
#include "support.h"
#include "toy_backend.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static Bytes bytes_of(const char *string) {
    return (Bytes){(const uint8_t *)string, strlen(string)};
}

static Cache new_cache(int64_t most_bytes) {
    return (Cache){string_printf(test_arena, "%s/made/on/demand", test_folder()), most_bytes};
}

static void put(const Cache *cache, const char *key, const char *contents) {
    cache_put(test_arena, cache, bytes_of(key), bytes_of(contents));
}

static const char *get(const Cache *cache, const char *key) {
    Bytes found = cache_get(test_arena, cache, bytes_of(key));
    return found.data ? string_printf(test_arena, "%.*s", (int)found.size, found.data) : "(miss)";
}

static const char *only_entry(const Cache *cache) {
    glob_t found;
    ck_assert_int_eq(glob(string_printf(test_arena, "%s/*", cache->directory), 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 1);
    const char *path = string_copy(test_arena, found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void write_file(const char *path, const void *data, size_t bytes) {
    NewFile *file = file_create(test_arena, path);
    file_write(file, data, bytes);
    file_commit(file);
}

static void make_old(const char *path, time_t seconds) {
    const struct timespec times[] = {{seconds, 0}, {seconds, 0}};
    ck_assert_int_eq(utimensat(AT_FDCWD, path, times, 0), 0);
}

START_TEST(every_cut_and_flipped_byte_is_a_miss) {
    Cache cache = new_cache(1000);
    put(&cache, "key", "contents");
    ck_assert_str_eq(get(&cache, "key"), "contents");
    ck_assert_str_eq(get(&cache, "other"), "(miss)");
    const char *path = only_entry(&cache);
    Bytes sound = file_read(test_arena, path);
    for (size_t i = 0; i < sound.size; i++) {
        uint8_t *damaged = arena_copy(test_arena, sound.data, sound.size, 1);
        write_file(path, damaged, i);
        ck_assert_str_eq(get(&cache, "key"), "(miss)");
        damaged[i] ^= 1;
        write_file(path, damaged, sound.size);
        ck_assert_str_eq(get(&cache, "key"), "(miss)");
    }
    put(&cache, "key", "contents");
    ck_assert_str_eq(get(&cache, "key"), "contents");
}
END_TEST

START_TEST(a_cache_that_cannot_be_written_is_harmless) {
    const char *file = string_printf(test_arena, "%s/file", test_folder());
    write_file(file, "x", 1);
    Cache cache = {string_printf(test_arena, "%s/cache", file), 1000};
    put(&cache, "key", "contents");
    ck_assert_str_eq(get(&cache, "key"), "(miss)");
}
END_TEST

START_TEST(the_cap_removes_what_went_unused_longest) {
    const char *hundred = string_printf(test_arena, "%100s", "");
    Cache cache = new_cache(250);
    put(&cache, "old but used", hundred);
    const char *first = only_entry(&cache);
    const char *note = string_printf(test_arena, "%s/note.kernels", cache.directory);
    const char *draft = string_printf(test_arena, "%s/.portfire-1-0.part", cache.directory);
    put(&cache, "unused", hundred);
    write_file(note, hundred, 100);
    write_file(draft, hundred, 100);
    make_old(first, 1);
    make_old(note, 1);
    make_old(draft, 1);
    usleep(20000); /* file times are coarse */
    ck_assert_str_eq(get(&cache, "old but used"), hundred);
    put(&cache, "new", hundred);
    put(&cache, "too large", string_printf(test_arena, "%300s", ""));
    ck_assert_str_eq(get(&cache, "unused"), "(miss)");
    ck_assert_str_eq(get(&cache, "too large"), "(miss)");
    ck_assert_str_eq(get(&cache, "old but used"), hundred);
    ck_assert_str_eq(get(&cache, "new"), hundred);
    ck_assert_int_eq(access(note, F_OK), 0);
    ck_assert_int_ne(access(draft, F_OK), 0);
}
END_TEST

START_TEST(eight_processes_can_share_a_cache) {
    enum { PROCESSES = 8, ROUNDS = 5 };
    Cache cache = new_cache(1 << 20);
    const char *contents = string_printf(test_arena, "%50000s", "x");
    for (int i = 0; i < PROCESSES; i++) {
        if (fork() != 0) {
            continue;
        }
        int right = 0;
        for (int round = 0; round < ROUNDS; round++) {
            put(&cache, "key", contents);
            right += string_equal(get(&cache, "key"), contents);
        }
        _exit(right);
    }
    for (int i = 0; i < PROCESSES; i++) {
        int status = 0;
        ck_assert(wait(&status) > 0 && WIFEXITED(status));
        ck_assert_int_eq(WEXITSTATUS(status), ROUNDS);
    }
}
END_TEST

static bool loads_from_cache(const Cache *cache, int group_size) {
    const pf_backend *const backends[] = {&toy_backend, NULL};
    Plan plan = {0};
    const pf_kernel kernel = {.name = "toy", .group_size = group_size};
    PUSH(test_arena, plan.kernels, &kernel);
    Device *device = device_open(test_arena, backends, "toy", &(Listener){0});
    int compiles = toy.compiles;
    const Module *module =
        module_load(arena_new(device->arena), device, &plan, (Bytes){0}, cache, &(Listener){0});
    ck_assert_int_eq(toy.compiles - compiles, !module->from_cache);
    return module->from_cache;
}

START_TEST(modules_are_keyed_by_kernels_and_driver) {
    Cache cache = new_cache(1000);
    ck_assert(!loads_from_cache(&cache, 1));
    ck_assert(loads_from_cache(&cache, 1));
    ck_assert(!loads_from_cache(&cache, 2));
    toy.driver = "newer";
    ck_assert(!loads_from_cache(&cache, 1));
    toy.rejected_binaries = 1;
    ck_assert(!loads_from_cache(&cache, 1));
    ck_assert(loads_from_cache(&cache, 1));
}
END_TEST

START_TEST(the_option_comes_before_the_environment) {
    setenv("XDG_CACHE_HOME", "/xdg", 1);
    unsetenv("PORTFIRE_CACHE_DIR");
    ck_assert_str_eq(cache_locate(test_arena, NULL).directory, "/xdg/portfire");
    setenv("PORTFIRE_CACHE_DIR", "/chosen", 1);
    setenv("PORTFIRE_CACHE_MB", "3", 1);
    ck_assert_str_eq(cache_locate(test_arena, NULL).directory, "/chosen");
    ck_assert_int_eq(cache_locate(test_arena, NULL).most_bytes, 3000000);
    ck_assert_str_eq(cache_locate(test_arena, "/option").directory, "/option");
    ck_assert_ptr_null(cache_locate(test_arena, "").directory);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_cut_and_flipped_byte_is_a_miss);
    tcase_add_test(tests, a_cache_that_cannot_be_written_is_harmless);
    tcase_add_test(tests, the_cap_removes_what_went_unused_longest);
    tcase_add_test(tests, eight_processes_can_share_a_cache);
    tcase_add_test(tests, modules_are_keyed_by_kernels_and_driver);
    tcase_add_test(tests, the_option_comes_before_the_environment);
}
