#include "fixture.h"
#include "support.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ROWS = 64, COLUMNS = 4 };

/* The model is gone by the time this returns. */
static pf_program *compile_fixture(const pf_options *options) {
    pf_model *model = load_fixture();
    pf_program *program = NULL;
    expect_success(pf_compile(model, options, &program));
    pf_model_free(model);
    return program;
}

static bool runs_right(pf_program *program, int64_t rows, double calls) {
    float x[MOST_ROWS * COLUMNS];
    for (int i = 0; i < rows * COLUMNS; i++) {
        x[i] = (float)i;
    }
    pf_error *error =
        pf_bind(program, "x", &(pf_tensor){PF_FLOAT32, 2, (int64_t[]){rows, COLUMNS}, x});
    error = error ? error : pf_run(program);
    const pf_tensor *y = pf_output(program, 0);
    bool right = !error && y->shape[0] == rows;
    for (int i = 0; right && i < rows * COLUMNS; i++) {
        right = pf_tensor_element(y, i) == (i * 3.25 + 7.5) * calls;
    }
    pf_error_free(error);
    return right;
}

static void check_ports(const pf_program *program) {
    const pf_port *x = pf_port_at(program, PF_INPUTS, 0);
    ck_assert_str_eq(x->name, "x");
    ck_assert(x->kind == PF_KIND_TENSOR && x->dtype == PF_FLOAT32 && x->rank == 2);
    ck_assert(x->shape[0] == -1 && x->shape[1] == COLUMNS);
    ck_assert_str_eq(pf_port_at(program, PF_OUTPUTS, 0)->name, "output_0");
    ck_assert_str_eq(pf_port_at(program, PF_STATE, 0)->name, "calls");
    ck_assert_ptr_null(pf_port_at(program, PF_INPUTS, 1));
    ck_assert_uint_eq(pf_port_count(program, PF_MUTATED_INPUTS), 0);
}

static double calls_of(pf_program *program) {
    pf_tensors *state = NULL;
    expect_success(pf_state_read(program, &state));
    ck_assert_uint_eq(pf_tensors_count(state), 1);
    double calls = pf_tensor_element(pf_tensors_at(state, 0), 0);
    pf_tensors_free(state);
    return calls;
}

START_TEST(one_compile_serves_many_runs) {
    pf_options options = test_options();
    pf_program *program = compile_fixture(&options);
    check_ports(program);
    ck_assert_ptr_null(pf_output(program, 0));
    ck_assert(runs_right(program, 3, 6));
    ck_assert(runs_right(program, MOST_ROWS, 7));
    ck_assert(!runs_right(program, 0, 8));
    ck_assert_ptr_null(pf_output(program, 0));
    ck_assert(runs_right(program, 1, 8));
    ck_assert_double_eq(calls_of(program), 8);
    expect_success(pf_state_reset(program));
    ck_assert(runs_right(program, 5, 6));

    char *text = NULL;
    expect_error(pf_program_describe(program, PF_VIEW_PROFILE, &text), PF_USAGE, "pf_profile");
    expect_success(pf_bind(program, "", pf_output(program, 0)));
    expect_success(pf_profile(program, 2));
    ck_assert_double_eq(pf_tensor_element(pf_output(program, 0), 0), (7.5 * 6 * 3.25 + 7.5) * 8);
    expect_success(pf_program_describe(program, PF_VIEW_KERNELS, &text));
    ck_assert_ptr_nonnull(strstr(text, "in second  at model.py:12"));
    pf_text_free(text);
    pf_program_free(program);
}
END_TEST

static void *run_many_times(void *program) {
    for (int run = 0; run < 200; run++) {
        if (!runs_right(program, 1 + run % MOST_ROWS, 6 + run)) {
            return NULL;
        }
    }
    return program;
}

START_TEST(programs_share_a_cache_and_nothing_else) {
    pf_options options = test_options();
    pf_program *programs[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        programs[i] = compile_fixture(&options);
        pf_statistics statistics = {.size = sizeof statistics};
        pf_program_statistics(programs[i], &statistics);
        ck_assert_int_eq(statistics.from_cache, i);
    }
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_many_times, programs[i]), 0);
    }
    for (int i = 0; i < 2; i++) {
        void *result = NULL;
        ck_assert_int_eq(pthread_join(threads[i], &result), 0);
        ck_assert_ptr_nonnull(result);
        pf_program_free(programs[i]);
    }
}
END_TEST

static bool blames_the_fork(pf_error *error) {
    return error && strstr(pf_error_message(error), "was forked");
}

START_TEST(a_forked_child_is_refused_and_does_not_hang) {
    pf_model *model = load_fixture();
    const pf_options options = test_options();
    pf_program *program = NULL, *another = NULL;
    expect_success(pf_compile(model, &options, &program));
    const pid_t child = fork();
    if (!child) {
        alarm(20);
        const bool refused = blames_the_fork(pf_run(program)) &&
                             blames_the_fork(pf_compile(model, &options, &another));
        pf_program_free(program);
        _exit(!refused);
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    pf_program_free(program);
    pf_model_free(model);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_forked_child_is_refused_and_does_not_hang);
    tcase_add_test(tests, one_compile_serves_many_runs);
    tcase_add_test(tests, programs_share_a_cache_and_nothing_else);
}
