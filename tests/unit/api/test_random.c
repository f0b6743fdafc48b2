#include "fixture.h"
#include "frontend/archive.h"
#include "ir/builder.h"
#include "support.h"

#include <string.h>

enum { COUNT = 8 };

typedef struct Draw {
    float numbers[COUNT];
} Draw;

static pf_program *compile_rand(void) {
    Program *source = program_new(test_arena);
    Builder b = builder_at_end(source->graph, &no_meta);
    Shape shape = {1, {size_of(COUNT)}};
    graph_add_output(source->graph, arg_value(CALL(&b, OP_RAND, &shape)));
    const char *path = string_printf(test_arena, "%s/model.pt2", test_folder());
    archive_write(test_arena, source, path);
    pf_model *model = NULL;
    pf_program *program = NULL;
    pf_options options = test_options();
    expect_success(pf_model_load(path, &model));
    expect_success(pf_compile(model, &options, &program));
    pf_model_free(model);
    return program;
}

static Draw draw(pf_program *program) {
    Draw drawn;
    expect_success(pf_run(program));
    memcpy(drawn.numbers, pf_output(program, 0)->data, sizeof drawn.numbers);
    return drawn;
}

static int equal_numbers(Draw a, Draw b) {
    int count = 0;
    for (int i = 0; i < COUNT; i++) {
        count += a.numbers[i] == b.numbers[i];
    }
    return count;
}

START_TEST(each_run_draws_anew_until_the_sequence_restarts) {
    pf_program *program = compile_rand();
    ck_assert_uint_eq(pf_port_count(program, PF_STATE), 0);
    Draw first = draw(program);
    Draw second = draw(program);
    ck_assert_int_eq(equal_numbers(first, second), 0);

    expect_success(pf_seed(program, 7));
    Draw seeded = draw(program);
    ck_assert_int_eq(equal_numbers(first, seeded), 0);
    expect_success(pf_state_reset(program));
    ck_assert_int_eq(equal_numbers(draw(program), seeded), COUNT);

    expect_success(pf_seed(program, 0));
    ck_assert_int_eq(equal_numbers(draw(program), first), COUNT);
    ck_assert_int_eq(equal_numbers(draw(program), second), COUNT);
    pf_program_free(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, each_run_draws_anew_until_the_sequence_restarts);
}
