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

/* Two backends whose GPUs are told by a letter each: i is integrated, w weak, s strong. */
static const char *cards[2];

static pf_status open_card(char card, pf_device_info *info) {
    info->kind = PF_DEVICE_GPU;
    info->compute_units = info->wave_size = info->max_group_size = 1;
    info->features = card == 'i' ? PF_IS_INTEGRATED : 0;
    info->peak_gflops = card == 'w' ? 1000 : 9000;
    info->memory_bytes = (int64_t)(card == 'i' ? 64 : 8) << 30;
    return PF_OK;
}

static void close_card(pf_backend_device *device) {
    (void)device;
}

#define CARD_BACKEND(word, n)                                                                      \
    static pf_status count_##word(int32_t *count, pf_report *report) {                             \
        (void)report;                                                                              \
        ck_assert_msg(cards[n], "the backend was started");                                        \
        *count = (int32_t)strlen(cards[n]);                                                        \
        return PF_OK;                                                                              \
    }                                                                                              \
    static pf_status open_##word(int32_t index, pf_backend_device **device, pf_device_info *info,  \
                                 pf_report *report) {                                              \
        (void)device, (void)report;                                                                \
        return open_card(cards[n][index], info);                                                   \
    }                                                                                              \
    static const pf_backend word = {                                                               \
        sizeof word, 1, #word, count_##word, open_##word, close_card, .has_only_gpus = 1};

CARD_BACKEND(first, 0)
CARD_BACKEND(second, 1)
static const pf_backend *const with_cards[] = {&first, &second, &toy_backend, NULL};

START_TEST(the_default_is_the_strongest_discrete_gpu) {
    static const char *const cases[][3] = {{"iw", NULL, "first:1"},  {"wi", NULL, "first:0"},
                                           {"wsi", NULL, "first:1"}, {"ss", NULL, "first:0"},
                                           {"i", "iw", "second:1"},  {"", "ws", "second:1"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        cards[0] = cases[i][0], cards[1] = cases[i][1];
        ck_assert_str_eq(chosen(&(Choice){with_cards}), cases[i][2]);
    }
    cards[0] = "iw", cards[1] = "i";
    ck_assert_str_eq(chosen(&(Choice){with_cards, "first"}), "first:1");
    cards[0] = "i";
    ck_assert_str_eq(chosen(&(Choice){(const pf_backend *const[]){&first, &second, NULL}}),
                     "first:0");
}
END_TEST

START_TEST(ranks_take_the_discrete_gpus_in_turn) {
    static const char *const names[] = {"first:2", "first:3", "first:1", "first:2"};
    cards[0] = "iwss";
    for (int turn = 0; turn < COUNT_OF(names); turn++) {
        Device *best = device_open(test_arena, with_cards, NULL, &(Listener){0});
        ck_assert_str_eq(device_in_turn(test_arena, best, NULL, turn)->name, names[turn]);
    }
}
END_TEST

START_TEST(asking_for_the_cpu_starts_no_backend_of_gpus) {
    ck_assert_str_eq(chosen(&(Choice){with_cards, "cpu"}), "toy:1");
}
END_TEST

static pf_status count_broken(int32_t *count, pf_report *report) {
    count_none(count, report);
    snprintf(report->text, sizeof report->text, "no permission");
    return PF_SYSTEM;
}

START_TEST(the_notice_has_the_reason_of_a_driver_that_is_installed) {
    pf_backend without_gpu = toy_backend;
    without_gpu.count_devices = count_without_gpu;
    const pf_backend broken = {
        .size = sizeof broken, .name = "broken", .count_devices = count_broken};
    Choice choice = {(const pf_backend *const[]){&absent, &broken, &without_gpu, NULL}};
    chosen(&choice);
    ck_assert_ptr_nonnull(
        strstr(choice.notice, "`portfire devices` says why\n  broken: no permission"));
    ck_assert_ptr_null(strstr(choice.notice, "no driver here"));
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
    tcase_add_test(tests, the_default_is_the_strongest_discrete_gpu);
    tcase_add_test(tests, ranks_take_the_discrete_gpus_in_turn);
    tcase_add_test(tests, asking_for_the_cpu_starts_no_backend_of_gpus);
    tcase_add_test(tests, the_notice_has_the_reason_of_a_driver_that_is_installed);
    tcase_add_test(tests, devices_go_by_name);
    tcase_add_test(tests, having_no_device_is_explained);
    tcase_add_test(tests, entries_beyond_a_backends_size_are_absent);
}
