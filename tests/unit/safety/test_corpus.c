/* Replays the fuzzers' corpus. An input must be accepted, unless its name starts with "refused". */
#include "base/text.h"
#include "support.h"
#include "targets.h"

#include <glob.h>
#include <string.h>

static void replay(const Target *target, const char *path) {
    const Bytes file = file_read(test_arena, path);
    const Bytes exact = {arena_copy(test_arena, file.data, file.size, 1), file.size};
    pf_error *error = target_try(target, exact);
    ck_assert_msg(!is_finding(error) && !error == !strstr(path, "/refused"), "%s: %s", path,
                  error ? pf_error_message(error) : "it was accepted");
    pf_error_free(error);
}

START_TEST(no_input_finds_a_fault) {
    for (const Target *target = targets; target->name; target++) {
        glob_t found;
        const char *pattern = string_printf(test_arena, "tests/fuzz/corpus/%s/*", target->name);
        ck_assert_msg(!glob(pattern, 0, NULL, &found), "nothing matches %s", pattern);
        for (size_t i = 0; i < found.gl_pathc; i++) {
            replay(target, found.gl_pathv[i]);
        }
        globfree(&found);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, no_input_finds_a_fault);
}
