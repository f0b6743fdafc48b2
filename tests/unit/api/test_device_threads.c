/* Programs and tensors on one device. */
#include "api/runtime/dlpack.h"
#include "fixture.h"
#include "support.h"

#include <pthread.h>
#include <stdalign.h>

enum { ROWS = 2, COLUMNS = 4, COUNT = ROWS * COLUMNS };

static int64_t shape[] = {ROWS, COLUMNS};
static alignas(64) float ramp[COUNT + 1] = {0, 1, 2, 3, 4, 5, 6, 7, 8};

static double model_of(double x, double calls) {
    return (x * 3.25 + 7.5) * calls;
}

/* The device's own handle is gone by the time this returns. */
static void compile_on_one_device(pf_program **programs, const char *const *groups, int count) {
    pf_model *model = load_fixture();
    pf_options options = test_options();
    expect_success(pf_device_open(model, &options, &options.on_device));
    for (int i = 0; i < count; i++) {
        options.state_group = groups[i];
        expect_success(pf_compile(model, &options, &programs[i]));
    }
    pf_device_free(options.on_device);
    pf_model_free(model);
}

static double first_after_run(pf_program *program) {
    expect_success(pf_bind(program, "x", &(pf_tensor){PF_FLOAT32, 2, shape, ramp}));
    expect_success(pf_run(program));
    return pf_tensor_element(pf_output(program, 0), 0);
}

START_TEST(state_is_shared_within_a_group_and_can_be_restored) {
    pf_program *programs[4];
    compile_on_one_device(programs, (const char *[]){"a", "a", "b", NULL}, 4);
    pf_tensors *saved = NULL, *wrong = NULL;
    ck_assert_double_eq(first_after_run(programs[0]), model_of(0, 6));
    expect_success(pf_state_read(programs[0], &saved));
    pf_program_free(programs[0]);
    for (int i = 1; i < 4; i++) {
        ck_assert_double_eq(first_after_run(programs[i]), model_of(0, i == 1 ? 7 : 6));
    }
    expect_success(pf_tensors_new(&wrong));
    expect_error(pf_state_write(programs[1], wrong), PF_BAD_INPUT, "lacks 'calls'");
    expect_success(pf_tensors_add(wrong, "calls", &(pf_tensor){PF_FLOAT32, 1, shape, ramp}));
    expect_error(pf_state_write(programs[1], wrong), PF_BAD_INPUT, "as float32[2]");
    expect_success(pf_state_write(programs[1], saved));
    expect_success(pf_tensors_add(saved, "more", pf_tensors_at(wrong, 0)));
    expect_error(pf_state_write(programs[2], saved), PF_BAD_INPUT, "'more', which is no state");
    ck_assert_double_eq(first_after_run(programs[1]), model_of(0, 7));
    for (int i = 1; i < 4; i++) {
        pf_program_free(programs[i]);
    }
    pf_tensors_free(saved);
    pf_tensors_free(wrong);
}
END_TEST

static int deletions;

static void count_deletion(DLManagedTensorVersioned *managed) {
    (void)managed;
    deletions++;
}

static DLManagedTensorVersioned describe_ramp(uint64_t offset, int64_t *strides) {
    return (DLManagedTensorVersioned){
        1, 0, .deleter = count_deletion,
        .tensor = {ramp, DL_CPU, 0, 2, {2, 32, 1}, shape, strides, offset}};
}

START_TEST(dlpack_shares_what_it_can_and_copies_the_rest) {
    pf_program *program = NULL;
    compile_on_one_device(&program, (const char *[]){NULL}, 1);
    pf_device *device = pf_program_device(program);
    DLManagedTensorVersioned given[] = {describe_ramp(0, NULL), describe_ramp(4, (int64_t[]){0, 1}),
                                        describe_ramp(0, (int64_t[]){1, ROWS})};
    const double seconds[] = {1, 2, ROWS};
    DLManagedTensor *result = NULL;
    for (int i = 0; i < COUNT_OF(given); i++) {
        pf_device_tensor *x = NULL, *y = NULL;
        expect_success(pf_dlpack_import(device, PF_DLPACK_VERSIONED, &given[i], PF_NO_STREAM, &x));
        ck_assert_int_eq(pf_device_tensor_view(x)->data == ramp, i == 0);
        expect_success(pf_bind_device(program, "x", x));
        pf_device_tensor_free(x);
        expect_success(pf_submit(program, PF_RESULTS_ON_DEVICE));
        pf_unbind(program);
        ck_assert_int_eq(deletions, i ? i + 1 : 0);
        expect_success(pf_take_result(program, PF_OUTPUTS, 0, &y));
        expect_error(pf_take_result(program, PF_OUTPUTS, 0, &x), PF_USAGE, "taken already");
        if (result) {
            result->deleter(result);
        }
        expect_success(pf_dlpack_export(y, PF_DLPACK_LEGACY, PF_NO_STREAM, (void **)&result));
        ck_assert_ptr_eq(result->tensor.data, pf_device_tensor_view(y)->data);
        pf_device_tensor_free(y);
        ck_assert_double_eq(((float *)result->tensor.data)[1], model_of(seconds[i], 6 + i));
        expect_success(pf_wait(program));
        ck_assert_int_eq(deletions, i + 1);
    }
    pf_device_tensor *refused = NULL;
    given[0].major = 2;
    given[1].tensor.device_type = 10;
    given[2].tensor.dtype.lanes = 4;
    const char *const words[] = {"version 2", "neither the host nor", "4 lanes"};
    for (int i = 0; i < COUNT_OF(given); i++) {
        expect_error(pf_dlpack_import(device, PF_DLPACK_VERSIONED, &given[i], 0, &refused),
                     i == 1 ? PF_BAD_INPUT : PF_UNSUPPORTED, words[i]);
    }
    ck_assert_int_eq(deletions, 6);
    pf_program_free(program);
    ck_assert_double_eq(((float *)result->tensor.data)[1], model_of(ROWS, 8));
    result->deleter(result);
}
END_TEST

static void *run_on_device(void *program) {
    bool right = true;
    for (int run = 0; run < 100 && right; run++) {
        pf_device_tensor *x = NULL, *y = NULL;
        float got[COUNT] = {0};
        pf_error *error = pf_device_tensor_new(pf_program_device(program),
                                               &(pf_tensor){PF_FLOAT32, 2, shape, ramp}, &x);
        error = error ? error : pf_bind_device(program, "x", x);
        pf_device_tensor_free(x);
        error = error ? error : pf_submit(program, PF_RESULTS_ON_DEVICE);
        error = error ? error : pf_take_result(program, PF_OUTPUTS, 0, &y);
        error = error ? error : pf_device_tensor_read(y, got);
        pf_device_tensor_free(y);
        right = !error && got[COUNT - 1] == model_of(COUNT - 1, 6 + run);
        pf_error_free(error);
    }
    pf_program_free(program);
    return right ? ramp : NULL;
}

START_TEST(threads_take_turns_on_a_device) {
    pf_program *programs[3];
    pthread_t threads[3];
    compile_on_one_device(programs, (const char *[]){NULL, NULL, NULL}, 3);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_on_device, programs[i]), 0);
    }
    for (int i = 0; i < 3; i++) {
        void *right = NULL;
        ck_assert_int_eq(pthread_join(threads[i], &right), 0);
        ck_assert_ptr_nonnull(right);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, state_is_shared_within_a_group_and_can_be_restored);
    tcase_add_test(tests, dlpack_shares_what_it_can_and_copies_the_rest);
    tcase_add_test(tests, threads_take_turns_on_a_device);
}
