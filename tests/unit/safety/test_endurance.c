/* Long use, and a cache that is shared or damaged. */
#include "base/file.h"
#include "base/text.h"
#include "interpreter.h"
#include "session.h"
#include "support.h"

#include <glob.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#define heap_bytes __sanitizer_get_current_allocated_bytes
#else
static size_t heap_bytes(void) {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Mappings too, which AddressSanitizer's own would drown. */
#define COUNTS_MAPPINGS
#endif

static int64_t bytes_held(void) {
    int64_t bytes = (int64_t)heap_bytes();
#ifdef COUNTS_MAPPINGS
    FILE *file = fopen("/proc/self/statm", "r");
    char line[128];
    ck_assert(file && fgets(line, sizeof line, file) && !fclose(file));
    bytes += strtoll(line, NULL, 10) * sysconf(_SC_PAGESIZE) - (int64_t)mallinfo2().arena;
#endif
    return bytes;
}

/* Gives the growth over so many rounds, after a few to warm up. */
static int64_t growth(const char *device, int rounds, bool reloads) {
    enum { WARM_UP = 100 };  /* until malloc has filled its caches of free blocks */
    mallopt(M_ARENA_MAX, 1); /* or each thread of the driver maps a heap, sooner or later */
    Session session = session_new(device);
    int64_t before = 0;
    int wrong = 0, descriptors = 0;
    for (int round = -WARM_UP; round < rounds; round++) {
        if (!round) {
            descriptors = count_entries("/proc/self/fd");
            before = bytes_held();
        }
        wrong += !session_is_right(&session);
        if (reloads) {
            session_free(&session);
        }
    }
    const int64_t after = bytes_held();
    ck_assert_int_eq(count_entries("/proc/self/fd"), descriptors);
    ck_assert_int_eq(wrong, 0);
    session_free(&session);
    return after - before;
}

/* The allowance is for what malloc keeps at hand: less than its smallest block for each round. */
START_TEST(ten_thousand_runs_leave_memory_flat) {
    ck_assert_int_lt(growth("opencl", 10000, false), 10000 * 24);
}
END_TEST

START_TEST(two_hundred_loads_leave_memory_flat) {
    ck_assert_int_lt(growth(INTERPRETED_CPU, 200, true), 200 * 24);
}
END_TEST

/* More rounds, since the threads of the driver each keep blocks at hand too. */
START_TEST(full_so_do_those_on_opencl) {
    ck_assert_int_lt(growth("opencl", 1000, true), 1000 * 24);
}
END_TEST

static const char *only_entry(const Session *session) {
    glob_t found;
    const char *pattern = string_printf(test_arena, "%s/*", session->options.cache_directory);
    ck_assert(!glob(pattern, 0, NULL, &found) && found.gl_pathc == 1);
    const char *path = string_copy(test_arena, found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static bool compiles_from_cache(Session *session) {
    session_free(session);
    ck_assert(session_is_right(session));
    pf_statistics statistics = {sizeof statistics};
    pf_program_statistics(session->program, &statistics);
    return statistics.from_cache;
}

START_TEST(whatever_stands_in_for_an_entry_is_replaced) {
    Session session = session_new(INTERPRETED_CPU);
    ck_assert(!compiles_from_cache(&session));
    const char *entry = only_entry(&session);
    for (int kind = 0; kind < 4; kind++) {
        ck_assert_int_eq(kind ? unlink(entry) : truncate(entry, 11), 0);
        ck_assert_int_eq(kind == 1   ? mkfifo(entry, 0600)
                         : kind == 2 ? mkdir(entry, 0700)
                         : kind == 3 ? symlink("nowhere", entry)
                                     : 0,
                         0);
        ck_assert(!compiles_from_cache(&session));
        ck_assert(compiles_from_cache(&session));
    }
    session_free(&session);
}
END_TEST

/* Half of them keep removing the entries that all are writing and reading. */
static void share_a_cache(const char *const devices[2], int rounds) {
    enum { PROCESSES = 8 };
    Session session = session_new(NULL);
    for (int i = 0; i < PROCESSES; i++) {
        if (fork()) {
            continue;
        }
        int wrong = 0;
        for (int round = 0; round < rounds; round++) {
            session.options.device = devices[(i + round) % 2];
            wrong += !session_is_right(&session);
            session_free(&session);
            glob_t found;
            const char *all = string_printf(test_arena, "%s/*", session.options.cache_directory);
            if (i % 2 && !glob(all, 0, NULL, &found)) {
                unlink(found.gl_pathv[0]);
            }
        }
        _exit(wrong);
    }
    for (int i = 0; i < PROCESSES; i++) {
        int status = 0;
        ck_assert(wait(&status) > 0 && status == 0);
    }
}

START_TEST(eight_processes_share_a_cache) {
    share_a_cache((const char *[]){INTERPRETED_CPU, INTERPRETED_GPU}, 4);
}
END_TEST

START_TEST(full_so_do_eight_on_opencl) {
    share_a_cache((const char *[]){"opencl", "opencl"}, 2);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, ten_thousand_runs_leave_memory_flat);
    tcase_add_test(tests, two_hundred_loads_leave_memory_flat);
    tcase_add_test(tests, full_so_do_those_on_opencl);
    tcase_add_test(tests, whatever_stands_in_for_an_entry_is_replaced);
    tcase_add_test(tests, eight_processes_share_a_cache);
    tcase_add_test(tests, full_so_do_eight_on_opencl);
}
