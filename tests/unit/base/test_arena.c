#include "base/map.h"
#include "base/text.h"
#include "support.h"

#include <string.h>

static void note_release(void *resource) {
    char *mark = resource;
    text_printf(*(Text **)(mark + 8), "%s", mark);
}

static void defer_note(Arena *arena, Text *log, const char *mark) {
    char *resource = arena_alloc(arena, 16, 1);
    memcpy(resource, mark, strlen(mark) + 1);
    *(Text **)(resource + 8) = log;
    arena_defer(arena, note_release, resource);
}

START_TEST(children_go_first_then_the_newest) {
    Text log = {.arena = test_arena};
    Arena *parent = arena_new(NULL);
    Arena *early = arena_new(parent);
    defer_note(parent, &log, "a");
    defer_note(arena_new(parent), &log, "child");
    defer_note(early, &log, "early");
    defer_note(parent, &log, "b");
    arena_free(early);
    arena_free(parent);
    ck_assert_str_eq(text_string(&log), "earlychildba");
}
END_TEST

static void ask_too_much(void *data) {
    arena_alloc(data, SIZE_MAX / 2, 4);
}

static void fail_in_context(void *data) {
    Context outer;
    Context left;
    Context inner;
    context_enter(&outer, NULL, "model.pt2");
    context_enter(&left, "pass", "cse");
    context_leave(&left);
    pf_error_free(guard(ask_too_much, data));
    context_enter(&inner, "node", "add");
    (fail)(PF_UNSUPPORTED, "rank %d", 17); /* Check has a macro of that name */
}

START_TEST(failures_carry_their_context) {
    expect_failure(ask_too_much, test_arena, PF_SYSTEM, "out of host memory");
    expect_failure(fail_in_context, test_arena, PF_UNSUPPORTED, "model.pt2: node add: rank 17");
}
END_TEST

START_TEST(a_map_keeps_what_it_was_given) {
    enum { KEYS = 5000 };
    uint64_t seed = 3;
    Map map = {.arena = test_arena};
    char *expected[KEYS] = {0};
    for (int i = 0; i < 4 * KEYS; i++) {
        int64_t key = random_between(&seed, 0, KEYS - 1);
        expected[key] = arena_alloc(test_arena, 1, 1);
        map_put_name(&map, string_printf(test_arena, "%.0d", (int)key), expected[key]);
    }
    int wrong = 0;
    for (int key = 0; key < KEYS; key++) {
        wrong += map_get_name(&map, string_printf(test_arena, "%.0d", key)) != expected[key];
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(text_grows_past_any_buffer) {
    Text text = {.arena = test_arena};
    text_printf(&text, "<");
    text_printf(&text, "%1000d>", 7);
    ck_assert_uint_eq(strlen(text_string(&text)), 1002);
    ck_assert(string_starts_with(text.data, "< ") && string_ends_with(text.data, " 7>"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, children_go_first_then_the_newest);
    tcase_add_test(tests, failures_carry_their_context);
    tcase_add_test(tests, a_map_keeps_what_it_was_given);
    tcase_add_test(tests, text_grows_past_any_buffer);
}
