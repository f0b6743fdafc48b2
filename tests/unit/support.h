/* What every unit test program shares. It supplies main(), and the program supplies add_tests(). */
#ifndef TESTS_UNIT_SUPPORT_H
#define TESTS_UNIT_SUPPORT_H

#include "base/arena.h"

#include <check.h>

void add_tests(TCase *tests);

/* Check's tcase_add_* macros all end here, where the command line can list tests or pick one. */
#define _tcase_add_test add_if_chosen
void add_if_chosen(TCase *tests, const TTest *test, int signal, int exit_status, int first,
                   int end);

/* Ends a test that cannot run on this machine. It counts as neither passed nor failed. */
void skip(const char *reason);

/* Fresh for each test. */
extern Arena *test_arena;

/* body(data) must fail with this status, and a message that contains `words`. */
void expect_failure(void (*body)(void *data), void *data, pf_status status, const char *words);

/* A new, empty folder, which is removed with test_arena. */
const char *test_folder(void);

/* A seeded generator for property tests: a number from min to max inclusive. */
int64_t random_between(uint64_t *seed, int64_t min, int64_t max);

#endif
