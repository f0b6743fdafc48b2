#include "support.h"

#include "base/text.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef _tcase_add_test
#define SKIPPED "skipped: "
enum { EXIT_SKIPPED = 77 };

Arena *test_arena;

/* A test's name, "--list", or NULL for the quick tier. */
static const char *choice;

static bool is_listing(void) {
    return choice && strcmp(choice, "--list") == 0;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

void add_if_chosen(TCase *tests, const TTest *test, int signal, int exit_status, int first,
                   int end) {
    if (is_listing()) {
        puts(test->name);
    } else if (choice ? strcmp(choice, test->name) == 0 : !starts_with(test->name, "full_")) {
        _tcase_add_test(tests, test, signal, exit_status, first, end);
    }
}

/* Check has no such result, so this is a failure that verdict() tells from the others. */
void skip(const char *reason) {
    ck_abort_msg(SKIPPED "%s", reason);
}

void expect_failure(void (*body)(void *data), void *data, pf_status status, const char *words) {
    pf_error *error = guard(body, data);
    ck_assert_msg(error, "no failure, where one about \"%s\" was due", words);
    const char *message = pf_error_message(error);
    ck_assert_msg(strstr(message, words), "\"%s\" lacks \"%s\"", message, words);
    ck_assert_int_eq(pf_error_status(error), status);
    pf_error_free(error);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *test_folder(void) {
    const char *parent = getenv("TMPDIR");
    char *path = (char *)string_printf(test_arena, "%s/portfire-XXXXXX", parent ? parent : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(path));
    arena_defer(test_arena, remove_folder, path);
    return path;
}

int64_t random_between(uint64_t *seed, int64_t min, int64_t max) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return min + (int64_t)((*seed >> 24) % (uint64_t)(max - min + 1));
}

static void open_arena(void) {
    test_arena = arena_new(NULL);
}

static void close_arena(void) {
    arena_free(test_arena);
}

static void run_suite(void *runner) {
    srunner_run_all(runner, CK_SILENT);
}

static int verdict(SRunner *runner) {
    const int run = srunner_ntests_run(runner), not_passed = srunner_ntests_failed(runner);
    TestResult **results = srunner_failures(runner);
    int skipped = 0;
    for (int i = 0; i < not_passed; i++) {
        if (starts_with(tr_msg(results[i]), SKIPPED)) {
            puts(tr_msg(results[i]));
            skipped++;
        }
    }
    free((void *)results);
    if (not_passed > skipped) {
        srunner_print(runner, CK_NORMAL);
    }
    printf("%d passed, %d failed, %d skipped\n", run - not_passed, not_passed - skipped, skipped);
    if (not_passed > skipped || run == 0) {
        return EXIT_FAILURE;
    }
    return skipped ? EXIT_SKIPPED : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    choice = argc > 1 ? argv[1] : NULL;
    Suite *suite = suite_create(argv[0]);
    TCase *tests = tcase_create("all");
    tcase_add_checked_fixture(tests, open_arena, close_arena);
    tcase_set_timeout(tests, 300);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    pf_error *error = guard(run_suite, runner);
    if (error) { /* reached in the process of a test that failed unexpectedly */
        ck_abort_msg("%s", pf_error_message(error));
    }
    const int status = is_listing() ? EXIT_SUCCESS : verdict(runner);
    srunner_free(runner);
    return status;
}
