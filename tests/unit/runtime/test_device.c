#include "runtime/device.h"
#include "support.h"
#include "toy_backend.h"

#include <stdio.h>
#include <string.h>

typedef struct Choice {
    const pf_backend *const *backends;
    const char *name;
    const char *notice;
} Choice;

static pf_status count_none(int32_t *count, pf_report *report) {
    *count = 0;
    snprintf(report->text, sizeof report->text, "no driver here");
    return PF_OK;
}

static pf_status count_without_gpu(int32_t *count, pf_report *report) {
    (void)report;
    *count = 2;
    return PF_OK;
}

static const pf_backend absent = {
    .size = sizeof absent, .name = "absent", .count_devices = count_none};
static const pf_backend *const both[] = {&absent, &toy_backend, NULL};
static const pf_backend *const nothing[] = {&absent, NULL};

static void hear(void *data, pf_message kind, const char *text) {
    ck_assert_int_eq(kind, PF_MESSAGE_NOTICE);
    ((Choice *)data)->notice = string_copy(test_arena, text);
}

static const char *chosen(Choice *choice) {
    return device_open(test_arena, choice->backends, choice->name, &(Listener){hear, choice})->name;
}

static void choose(void *choice) {
    chosen(choice);
}

START_TEST(the_default_is_a_real_gpu) {
    Choice choice = {both};
    ck_assert_str_eq(chosen(&choice), "toy:2");
    ck_assert_ptr_null(choice.notice);
}
END_TEST

START_TEST(falling_back_to_the_cpu_is_announced) {
    pf_backend without_gpu = toy_backend;
    without_gpu.count_devices = count_without_gpu;
    Choice choice = {(const pf_backend *const[]){&without_gpu, NULL}};
    ck_assert_str_eq(chosen(&choice), "toy:1");
    ck_assert_ptr_nonnull(strstr(choice.notice, "no GPU"));
}
END_TEST

START_TEST(devices_go_by_name) {
    ck_assert_str_eq(chosen(&(Choice){both, "cpu"}), "toy:1");
    ck_assert_str_eq(chosen(&(Choice){both, "toy"}), "toy:0");
    ck_assert_str_eq(chosen(&(Choice){both, "toy:2"}), "toy:2");
    const char *const malformed[] = {"", "toy:", "toy:-1", "toy:1x", "toys", "cuda:0"};
    for (int i = 0; i < COUNT_OF(malformed); i++) {
        expect_failure(choose, &(Choice){both, malformed[i]}, PF_USAGE, "absent:N, toy:N, or cpu");
    }
    expect_failure(choose, &(Choice){both, "toy:3"}, PF_SYSTEM, "the last is toy:2");
    expect_failure(choose, &(Choice){both, "toy:4294967296"}, PF_SYSTEM, "the last is toy:2");
    expect_failure(choose, &(Choice){both, "absent:0"}, PF_SYSTEM, "no driver here");
}
END_TEST

START_TEST(having_no_device_is_explained) {
    expect_failure(choose, &(Choice){nothing}, PF_SYSTEM, "pocl-opencl-icd");
    expect_failure(choose, &(Choice){nothing}, PF_SYSTEM, "absent: no driver here");
}
END_TEST

START_TEST(entries_beyond_a_backends_size_are_absent) {
    pf_backend older = toy_backend;
    older.size = offsetof(pf_backend, wrap);
    const pf_backend *const backends[] = {&older, NULL};
    ck_assert(!device_open(test_arena, backends, "toy", &(Listener){0})->backend.wrap);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_default_is_a_real_gpu);
    tcase_add_test(tests, falling_back_to_the_cpu_is_announced);
    tcase_add_test(tests, devices_go_by_name);
    tcase_add_test(tests, having_no_device_is_explained);
    tcase_add_test(tests, entries_beyond_a_backends_size_are_absent);
}
