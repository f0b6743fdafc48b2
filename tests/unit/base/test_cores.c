#include "base/cores.h"
#include "base/file.h"
#include "base/text.h"
#include "support.h"

#include <libgen.h>
#include <limits.h>
#include <string.h>

static const struct {
    int cores;
    const char *groups, *files[2][2];
} cases[] = {
    {3, "0::/\n", {{"cpu.max", "250000 100000\n"}}},
    {1, "0::/\n", {{"cpu.max", "1000 100000\n"}}},
    {INT_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
    {INT_MAX, "0::/a\n", {{"b/cpu.max", "100000 100000\n"}}},
    {2, "0::/a/b\n", {{"a/b/cpu.max", "200000 100000\n"}, {"a/cpu.max", "400000 100000\n"}}},
    {2, "0::/a/b\n", {{"a/b/cpu.max", "max 100000\n"}, {"a/cpu.max", "200000 100000\n"}}},
    {2,
     "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n0::/\n",
     {{"cpu/cpu.cfs_quota_us", "200000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {4,
     "1:cpu:/a\n",
     {{"cpu/a/cpu.cfs_quota_us", "200000\n"}, {"cpu/a/cpu.cfs_period_us", "50000\n"}}},
    {INT_MAX,
     "1:cpu:/\n",
     {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {INT_MAX, ""},
};

static void put(const char *path, const char *text) {
    directory_create(test_arena, dirname((char *)string_copy(test_arena, path)));
    NewFile *file = file_create(test_arena, path);
    file_write(file, text, strlen(text));
    file_commit(file);
}

START_TEST(the_tightest_quota_of_the_control_groups_counts) {
    const char *root = test_folder();
    put(string_printf(test_arena, "%s/proc/self/cgroup", root), cases[_i].groups);
    for (int i = 0; i < 2 && cases[_i].files[i][0]; i++) {
        const char *const *file = cases[_i].files[i];
        put(string_printf(test_arena, "%s/sys/fs/cgroup/%s", root, file[0]), file[1]);
    }
    ck_assert_int_eq(cores_in_quota(root), cases[_i].cores);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_tightest_quota_of_the_control_groups_counts, 0, COUNT_OF(cases));
}
