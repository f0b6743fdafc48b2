/* Graphs that would have a kernel reach outside a buffer. The interpreter would see it if one did.
 */
#include "base/arena.h"
#include "exercise.h"
#include "interpreter.h"
#include "sketch.h"
#include "support.h"

static const struct {
    const char *sketch, *refusal;
} cases[] = {
#define X "input float32 [ 6 ]\n"
#define VARYING "size 1 100\ninput float32 [ s0 ]\n"
    {X "aten.as_strided.default %0 [ 2 3 ] [ 4 1 ] 0", "as_strided"},
    {X "aten.as_strided.default %0 [ 2 ] [ 1 ] 5", "as_strided"},
    {X "aten.as_strided.default %0 [ 2 ] [ -1 ] 0", "must not be negative"},
    {X "aten.as_strided.default %0 [ 2 ] [ 1 ] -1", "must not be negative"},
    {X "aten.as_strided.default %0 [ 5 ] [ 4611686018427387904 ] 0", "overflows"},
    {X "aten.as_strided_scatter.default %0 %0 [ 6 ] [ 2 ] 0", "as_strided"},
    {VARYING "aten.as_strided.default %0 [ 3 ] [ 40 ] 0", "s0 is 4"},
    {VARYING "aten.select.int %0 0 90", "s0 is 4"},
    {VARYING "aten.view.default %0 [ 9 10 ]", "s0 is 4"},
    {VARYING "aten.unfold.default %0 0 90 1", "s0 is 4"},
    {VARYING "input float32 [ 90 ]\naten.add.Tensor %0 %1", "s0 is 4"},
    {VARYING "aten.expand.default %0 [ 72057594037927936 s0 ]\naten.view.default %1 [ -1 ]\n"
             "aten.slice.Tensor %2 0 -3",
     "limit of 2^56"},
    {X "aten.view.default %0 [ 4294967296 4294967296 6 ]", "overflows"},
    {X "weight int64 [ 2 ] [ 1 ] 0 99\naten.index.Tensor %0 [ %1 ]", "out of range"},
    {X "weight int64 [ ] [ ] 0 -99\naten.index_select.default %0 0 %1", "out of range"},
    {X "weight int64 [ 6 ] [ 1 ] 0 99\naten.scatter.src %0 0 %1 %0", "out of range"},
    {X "weight int64 [ 1 ] [ 1 ] 0 99\naten.item.default %1\naten.select.int %0 0 %2", "u0 is 99"},
    {"weight float32 [ 2 2 ] [ 2047 1 ]", "reaches element 2048"},
};

static void run_case(void *index) {
    exercise(sketch_parse(test_arena, cases[*(int *)index].sketch));
}

START_TEST(reaching_outside_is_refused) {
    expect_failure(run_case, &_i, PF_BAD_INPUT, cases[_i].refusal);
}
END_TEST

START_TEST(the_interpreter_sees_a_stray_load) {
    const pf_instruction code[] = {{PF_OP_SCALAR, PF_INT64, 1, 0, -1, -1, -1, {0}},
                                   {PF_OP_LOAD, PF_FLOAT32, 2, 0, 0, -1, -1, {0}}};
    const pf_memory memory = {PF_SPACE_GLOBAL, PF_FLOAT32};
    const pf_kernel kernel = {sizeof kernel, "k", 1, 1, 1, COUNT_OF(code), &memory, code};
    pf_backend_buffer *buffer = &(pf_backend_buffer){(uint8_t[16]){0}, 16};
    for (int64_t first = -1; first < 5; first++) {
        const pf_launch_arguments arguments = {sizeof arguments, 0, 1, 1, 1, 1, &buffer, &first};
        ck_assert_int_eq(interpret(&kernel, &arguments, &(pf_report){0}),
                         first >= 0 && first <= 2 ? PF_OK : PF_SYSTEM);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, reaching_outside_is_refused, 0, COUNT_OF(cases));
    tcase_add_test(tests, the_interpreter_sees_a_stray_load);
}
