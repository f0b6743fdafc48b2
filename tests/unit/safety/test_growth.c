/* Small graphs that would grow without bound, and long ones, under caps on time, stack and memory.
 */
#include "base/text.h"
#include "frontend/archive.h"
#include "interpreter.h"
#include "session.h"
#include "sketch.h"
#include "support.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static void set_cap(int resource, rlim_t most) {
    ck_assert_int_eq(setrlimit(resource, &(struct rlimit){most, most}), 0);
}

/* In `line`, each %d is the number of the value before. */
static const char *repeated(const char *start, int values, const char *line, int times) {
    Text text = {.arena = test_arena};
    text_printf(&text, "%s\n", start);
    for (int last = values - 1; last < values - 1 + times; last++) {
        text_printf(&text, line, last, last);
        text_printf(&text, "\n");
    }
    return text_string(&text);
}

static pf_error *compile_sketch(const char *sketch, const char *megabytes) {
    Session session = session_new(INTERPRETED_CPU);
    Arena *arena = arena_new(test_arena);
    archive_write(arena, sketch_parse(arena, sketch), session.saved);
    arena_free(arena);
    set_cap(RLIMIT_CPU, 60);
    set_cap(RLIMIT_STACK, 1 << 20);
#ifndef __SANITIZE_ADDRESS__
    set_cap(RLIMIT_DATA, 400 << 20);
#endif
    setenv("PORTFIRE_MEMORY_MB", megabytes, 1);
    session.path = session.saved;
    pf_error *error = step_load(&session);
    error = error ? error : step_compile(&session);
    session_free(&session);
    return error;
}

static void expect_refusal(const char *sketch, const char *words) {
    pf_error *error = compile_sketch(sketch, "20");
    ck_assert_int_eq(pf_error_status(error), PF_UNSUPPORTED);
    ck_assert_msg(strstr(pf_error_message(error), words), "%s", pf_error_message(error));
    pf_error_free(error);
}

START_TEST(folding_stops_at_the_limit) {
    expect_refusal(repeated("weight float32 [ 2000 ]", 1, "aten.cat.default [ %%%d %%%d ]", 40),
                   "limit of 20 MB");
}
END_TEST

START_TEST(a_long_recurrence_stays_small) {
    expect_success(compile_sketch(
        "input float32 [ 1000000 1 2 ]\ninput float32 [ 1 1 2 ]\nweight float32 [ 2 2 ]\n"
        "aten.rnn_tanh.input %0 %1 [ %2 %2 ] False 1 0.0 False False False",
        "20"));
}
END_TEST

START_TEST(a_sum_over_a_vast_broadcast_is_left_to_the_device) {
    pf_error *error =
        compile_sketch("weight float32 [ 1 ]\naten.expand.default %0 [ 1125899906842624 ]\n"
                       "aten.sum.dim_IntList %1 [ 0 ]",
                       "20");
    expect_success(error);
}
END_TEST

/* The first would double at each step if it were taken for a tree. */
START_TEST(full_long_chains_take_little_stack) {
    static const char *const lines[] = {"aten.mul.Tensor %%%d %%%d",
                                        "aten.cat.default [ %%%d %%1 ]",
                                        "aten.sin.default %%%d",
                                        "aten.sin_.default %%%d",
                                        "aten.t.default %%%d",
                                        "aten.flip.default %%%d [ 0 ]",
                                        "aten.roll.default %%%d [ 1 ]",
                                        "aten.constant_pad_nd.default %%%d [ 1 -1 ]",
                                        "aten.index_select.default %%%d 0 %%0"};
    const char *inputs = "input int64 [ 3 ]\ninput float32 [ 3 5 ]";
    expect_success(compile_sketch(repeated(inputs, 2, lines[_i], 3000), "300"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, folding_stops_at_the_limit);
    tcase_add_test(tests, a_long_recurrence_stays_small);
    tcase_add_test(tests, a_sum_over_a_vast_broadcast_is_left_to_the_device);
    tcase_add_loop_test(tests, full_long_chains_take_little_stack, 0, 9);
}
