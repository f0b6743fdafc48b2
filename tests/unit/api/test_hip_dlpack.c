/* DLPack's stream rules, on the HIP simulator. It does a stream's work only when something waits
 * for that, so a missing dependency gives a wrong answer. The test plays the other library. */
#include "api/runtime/dlpack.h"
#include "backends/hip/platform.h"
#include "fixture.h"
#include "support.h"

#include <stdlib.h>

enum { DL_ROCM = 10, COUNT = 4 };

static Platform hip;
static pf_program *program;
static int64_t shape[] = {1, COUNT};
static const float ramp[COUNT] = {0, 1, 2, 3};

static void *set_up(bool default_stream) {
    ck_assert_int_eq(setenv("ROCM_PATH", SIMULATOR_ROCM, 1), 0);
    const char *absence = NULL;
    ck_assert_int_ge(platform_open(test_arena, VENDOR_AMD, &hip, &absence), 1);
    pf_model *model = load_fixture();
    pf_options options = test_options();
    options.device = "hip:0";
    expect_success(pf_compile(model, &options, &program));
    pf_model_free(model);
    void *stream = NULL;
    ck_assert(default_stream || hip.StreamCreateWithFlags(&stream, STREAM_NON_BLOCKING) == 0);
    return stream;
}

static void free_memory(DLManagedTensor *managed) {
    ck_assert_int_eq(hip.Free(managed->tensor.data), 0);
    managed->tensor.data = NULL;
}

/* Starts a run, and a copy of its result to `to` on the stream; lets go of the result at once. */
static void run_and_copy(void *stream, float *to) {
    pf_device_tensor *y = NULL;
    DLManagedTensorVersioned *result = NULL;
    expect_success(pf_submit(program, PF_RESULTS_ON_DEVICE));
    expect_success(pf_take_result(program, PF_OUTPUTS, 0, &y));
    ck_assert_ptr_null(pf_device_tensor_view(y)->data);
    expect_success(pf_dlpack_export(y, PF_DLPACK_VERSIONED, (intptr_t)stream, (void **)&result));
    pf_device_tensor_free(y);
    ck_assert(result->tensor.device_type == DL_ROCM && result->tensor.shape[1] == COUNT);
    ck_assert_int_eq(hip.MemcpyDtoHAsync(to, result->tensor.data, sizeof ramp, stream), 0);
    result->deleter(result);
}

START_TEST(work_is_ordered_across_streams) {
    void *stream = set_up(_i);
    pf_device *device = pf_program_device(program);
    DLManagedTensor given = {{NULL, DL_ROCM, 0, 2, {2, 32, 1}, shape}, .deleter = free_memory};
    ck_assert_int_eq(hip.Malloc(&given.tensor.data, sizeof ramp), 0);
    ck_assert_int_eq(hip.MemcpyHtoDAsync(given.tensor.data, ramp, sizeof ramp, stream), 0);
    pf_device_tensor *x = NULL;
    expect_success(pf_dlpack_import(device, PF_DLPACK_LEGACY, &given, (intptr_t)stream, &x));
    expect_success(pf_bind_device(program, "x", x));
    pf_device_tensor_free(x);

    /* The second result takes the memory of the first, which the stream has yet to read. */
    float got[3][COUNT] = {0};
    for (int run = 0; run < 3; run++) {
        run_and_copy(stream, got[run]);
    }
    pf_unbind(program);
    ck_assert_ptr_nonnull(given.tensor.data);
    ck_assert_int_eq(hip.StreamSynchronize(stream), 0);
    for (int run = 0; run < 3; run++) {
        ck_assert_double_eq(got[run][3], (3 * 3.25 + 7.5) * (6 + run));
    }
    expect_success(pf_wait(program));
    ck_assert_ptr_null(given.tensor.data);

    DLManagedTensor askew = {{got, DL_ROCM, 0, 2, {2, 32, 1}, shape, (int64_t[]){1, 2}}};
    expect_error(pf_dlpack_import(device, PF_DLPACK_LEGACY, &askew, 0, &x), PF_UNSUPPORTED,
                 "must be contiguous");
    pf_program_free(program);
    ck_assert(!stream || hip.StreamDestroy(stream) == 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, work_is_ordered_across_streams, 0, 2);
}
