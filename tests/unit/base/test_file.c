#include "base/file.h"
#include "base/text.h"
#include "support.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *contents(const char *path) {
    Bytes bytes = file_read(test_arena, path);
    return string_printf(test_arena, "%.*s", (int)bytes.size, (const char *)bytes.data);
}

static void write_text(const char *path, const char *text, bool commit) {
    Arena *arena = arena_new(test_arena);
    NewFile *file = file_create(arena, path);
    file_write(file, text, strlen(text));
    if (commit) {
        file_commit(file);
    }
    arena_free(arena);
}

START_TEST(an_abandoned_file_leaves_the_old_one_and_no_trace) {
    const char *folder = test_folder();
    const char *path = string_printf(test_arena, "%s/out", folder);
    write_text(path, "old", true);
    write_text(path, "new", false);
    ck_assert_str_eq(contents(path), "old");
    glob_t drafts;
    ck_assert_int_eq(glob(string_printf(test_arena, "%s/.*.part", folder), 0, NULL, &drafts),
                     GLOB_NOMATCH);
    globfree(&drafts);
}
END_TEST

START_TEST(a_revoked_file_gives_way_to_the_old_one) {
    const char *path = string_printf(test_arena, "%s/out", test_folder());
    write_text(path, "old", true);
    NewFile *file = file_create(test_arena, path);
    file_write(file, "new", 3);
    file_commit_revocably(file);
    ck_assert_str_eq(contents(path), "new");
    file_revoke(file);
    ck_assert_str_eq(contents(path), "old");
}
END_TEST

START_TEST(writing_goes_through_a_link) {
    const char *folder = string_printf(test_arena, "%s/a b/c", test_folder());
    directory_create(test_arena, folder);
    const char *target = string_printf(test_arena, "%s/target", folder);
    const char *link = string_printf(test_arena, "%s/link", folder);
    write_text(target, "old", true);
    ck_assert_int_eq(symlink(target, link), 0);
    write_text(link, "new", true);
    ck_assert_str_eq(contents(target), "new");
}
END_TEST

START_TEST(a_pipe_can_be_read) {
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_eq(write(ends[1], "piped", 5), 5);
    close(ends[1]);
    ck_assert_str_eq(contents(string_printf(test_arena, "/proc/self/fd/%d", ends[0])), "piped");
    close(ends[0]);
}
END_TEST

static volatile sig_atomic_t signals_seen;

static void count_signal(int number) {
    (void)number;
    signals_seen++;
}

START_TEST(holding_a_file_brings_no_signal) {
    enum { HOLDS = 2000 };
    const char *path = string_printf(test_arena, "%s/model", test_folder());
    write_text(path, "weights", true);
    const WatchedFile *file = file_watch(test_arena, path, &(Bytes){0});
    const pid_t holder = getpid(), writer = fork();
    ck_assert_int_ge(writer, 0);
    if (writer == 0) {
        while (getppid() == holder) {
            close(open(path, O_WRONLY | O_NONBLOCK));
            usleep(1);
        }
        _exit(0);
    }
    struct sigaction before;
    sigaction(SIGURG, &(struct sigaction){.sa_handler = count_signal}, &before);
    for (int i = 0; i < HOLDS; i++) {
        Arena *hold = arena_new(test_arena);
        file_hold(hold, file);
        arena_free(hold);
    }
    sigaction(SIGURG, &before, NULL);
    kill(writer, SIGKILL);
    waitpid(writer, NULL, 0);
    ck_assert_int_eq(signals_seen, 0);
}
END_TEST

static void read_path(void *path) {
    file_read(test_arena, path);
}

static void write_path(void *path) {
    write_text(path, "text", true);
}

START_TEST(bad_paths_are_named) {
    char *folder = (char *)test_folder();
    char *missing = (char *)string_printf(test_arena, "%s/none/x", folder);
    expect_failure(read_path, missing, PF_BAD_INPUT, missing);
    expect_failure(read_path, folder, PF_BAD_INPUT, "Is a directory");
    expect_failure(write_path, missing, PF_BAD_INPUT, "a folder that exists");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_abandoned_file_leaves_the_old_one_and_no_trace);
    tcase_add_test(tests, a_revoked_file_gives_way_to_the_old_one);
    tcase_add_test(tests, writing_goes_through_a_link);
    tcase_add_test(tests, a_pipe_can_be_read);
    tcase_add_test(tests, holding_a_file_brings_no_signal);
    tcase_add_test(tests, bad_paths_are_named);
}
