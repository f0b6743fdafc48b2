/* Shape rules stand between a damaged archive and the kernels' addresses. */
#include "ops/geometry.h"
#include "ops/helpers.h"
#include "support.h"

static Builder new_builder(void) {
    Program *program = program_new(test_arena);
    program->functional = true;
    return builder_at_end(program->graph, NULL);
}

static Value *input(Builder *b, DType dtype, Shape shape) {
    const char *name = string_printf(test_arena, "x%d", b->graph->inputs.count);
    return graph_add_input(b->graph, (Input){INPUT_USER, name},
                           &(Value){.dtype = dtype, .shape = shape});
}

#define FLOATS(...) input(b, PF_FLOAT32, SHAPE(__VA_ARGS__))
#define INDICES(...) input(b, PF_INT64, SHAPE(__VA_ARGS__))
#define CONVOLVE(x, weight, bias, stride, groups)                                                  \
    CALL(b, OP_CONVOLUTION, x, weight, bias, INTS(stride), INTS(0), INTS(1), false, INTS(0), groups)

/* Each case has words of its message, and a call that PyTorch rejects too. */
#define BAD_CALLS(CASE)                                                                            \
    CASE("broadcast", add(b, FLOATS(2, 3), FLOATS(2)))                                             \
    CASE("must be bool", where(b, FLOATS(2), 1, 0))                                                \
    CASE("floats", both(b, FLOATS(2), FLOATS(2)))                                                  \
    CASE("negative size", full(b, SHAPE(-2, -3), 0, PF_FLOAT32))                                   \
    CASE("step", CALL(b, OP_ARANGE, 0, 5, 0))                                                      \
    CASE("does not fit", reshape(b, FLOATS(2, 3), SHAPE(7)))                                       \
    CASE("negative size", reshape(b, FLOATS(2, 3), SHAPE(-1, -1)))                                 \
    CASE("twice", permute(b, FLOATS(2, 3), SHAPE(1, -1)))                                          \
    CASE("broadcast", expand(b, FLOATS(2, 3), SHAPE(4, 3)))                                        \
    CASE("step", CALL(b, OP_SLICE, FLOATS(4), 0, 0, 4, -1))                                        \
    CASE("out of range", pick(b, FLOATS(4), 0, -5))                                                \
    CASE("beyond", CALL(b, OP_AS_STRIDED, FLOATS(6), INTS(2, 3), INTS(3, 1), 1))                   \
    CASE("stride", CALL(b, OP_AS_STRIDED, FLOATS(6), INTS(3), INTS(-1), 1))                        \
    CASE("window", CALL(b, OP_UNFOLD, FLOATS(3), 0, 4, 1))                                         \
    CASE("different", CALL(b, OP_DIAGONAL, FLOATS(3, 3), 0, 1, -1))                                \
    CASE("shape", cat(b, 0, FLOATS(2, 3), FLOATS(2, 4)))                                           \
    CASE("negative size", CALL(b, OP_CONSTANT_PAD, FLOATS(3), INTS(-2, -2)))                       \
    CASE("`src`", CALL(b, OP_SLICE_SCATTER, FLOATS(4), FLOATS(2), 0, 1))                           \
    CASE("total size", CALL(b, OP_SPLIT_WITH_SIZES, FLOATS(4), INTS(1, 2)))                        \
    CASE("empty", CALL(b, OP_ARGMAX, FLOATS(0, 3), 0))                                             \
    CASE("too many", CALL(b, OP_INDEX, FLOATS(3), LIST(INDICES(2), INDICES(2))))                   \
    CASE("broadcast", CALL(b, OP_INDEX, FLOATS(3, 3), LIST(INDICES(2), INDICES(3))))               \
    CASE("int64", CALL(b, OP_INDEX_SELECT, FLOATS(3), 0, FLOATS(2)))                               \
    CASE("broadcast", CALL(b, OP_INDEX_PUT, FLOATS(3), LIST(INDICES(2)), FLOATS(3)))               \
    CASE("larger", CALL(b, OP_GATHER, FLOATS(2, 3), 0, INDICES(2, 4)))                             \
    CASE("larger", CALL(b, OP_SCATTER, FLOATS(5), 0, INDICES(3), FLOATS(2)))                       \
    CASE("inner sizes", matmul(b, FLOATS(2, 3), FLOATS(4, 2)))                                     \
    CASE("one dtype", matmul(b, FLOATS(2, 3), INDICES(3, 2)))                                      \
    CASE("channels", CONVOLVE(FLOATS(1, 4, 5), FLOATS(2, 3, 1), NONE, 1, 1))                       \
    CASE("divide", CONVOLVE(FLOATS(1, 4, 5), FLOATS(3, 2, 1), NONE, 1, 2))                         \
    CASE("`bias`", CONVOLVE(FLOATS(1, 4, 5), FLOATS(2, 4, 1), FLOATS(3), 1, 1))                    \
    CASE("`stride`", CONVOLVE(FLOATS(1, 4, 5), FLOATS(2, 4, 1), NONE, 0, 1))                       \
    CASE("too small", CONVOLVE(FLOATS(1, 4, 5), FLOATS(2, 4, 6), NONE, 2, 1))                      \
    CASE("lengths", CALL(b, OP_ATTENTION, FLOATS(2, 3, 4), FLOATS(2, 5, 4), FLOATS(2, 6, 4)))      \
    CASE("one element", CALL(b, OP_ITEM, FLOATS(2)))

#define WORDS(words, call) words,
static const char *const messages[] = {BAD_CALLS(WORDS)};

static void build_bad_call(void *number) {
    Builder builder = new_builder();
    Builder *b = &builder;
    int skipped = 0;
#define BUILD_IF_CHOSEN(words, call) (void)(skipped++ == *(int *)number && (call));
    BAD_CALLS(BUILD_IF_CHOSEN)
}

START_TEST(bad_calls_are_refused) {
    expect_failure(build_bad_call, &_i, PF_BAD_INPUT, messages[_i]);
}
END_TEST

START_TEST(what_cannot_be_told_is_left_to_run_time) {
    Builder builder = new_builder();
    Builder *b = &builder;
    Program *program = b->graph->program;
    Symbol *symbol = symbol_new(program->sizes, "n", (Range){1, 100});
    Size n = size_of_atom(symbol);
    Value *halves = reshape(b, FLOATS(n, 4), SHAPE(-1, 2));
    ck_assert(size_same(size_at(halves, 0), size_times(n, 2)));
    ck_assert_int_eq(program->requirements.count, 0);

    ck_assert_int_eq(rank_of(pick(b, FLOATS(n), 0, 5)), 0);
    ck_assert_int_gt(program->requirements.count, 0);
    Size condition = program->requirements.items[0].condition;
    ck_assert(size_is(size_replace(condition, symbol, size_of(5)), 0));
    ck_assert(size_is(size_replace(condition, symbol, size_of(6)), 1));
}
END_TEST

static int64_t python_end(int64_t end, int64_t size) {
    end += end < 0 ? size : 0;
    return end < 0 ? 0 : end > size ? size : end;
}

START_TEST(slices_of_any_size_follow_python) {
    Builder builder = new_builder();
    Builder *b = &builder;
    Symbol *symbol = symbol_new(b->graph->program->sizes, "n", (Range){0, INT64_MAX});
    Value *x = FLOATS(size_of_atom(symbol));
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        int64_t start = random_between(&seed, -9, 9);
        int64_t end = round % 5 ? random_between(&seed, -9, 9) : INT64_MAX;
        int64_t step = random_between(&seed, 1, 4);
        int64_t size = random_between(&seed, 0, 12);
        SliceRange range = slice_range(BUILD(b, OP_SLICE, x, 0, start, end, step));
        int64_t count = 0;
        for (int64_t i = python_end(start, size); i < python_end(end, size); i += step) {
            count++;
        }
        ck_assert(size_is(size_replace(range.length, symbol, size_of(size)), count));
        ck_assert(
            size_is(size_replace(range.start, symbol, size_of(size)), python_end(start, size)));
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, bad_calls_are_refused, 0, COUNT_OF(messages));
    tcase_add_test(tests, what_cannot_be_told_is_left_to_run_time);
    tcase_add_test(tests, slices_of_any_size_follow_python);
}
