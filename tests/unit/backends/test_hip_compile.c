/* Real compilers for GPUs that are not here. */
#include "backends/hip/code_object.h"
#include "backends/hip/hip.h"
#include "backends/hip/libraries.h"
#include "backends/rig.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const promised[] = {"gfx900",  "gfx906",  "gfx908",  "gfx90a", "gfx942",
                                       "gfx1030", "gfx1100", "gfx1151", "gfx1201"};

static pf_kernel_usage measure(Rig *rig, Bytes binary, const pf_kernel *kernel) {
    pf_kernel_usage usage = {.size = sizeof usage};
    RIG_CALL(rig, measure, rig->device, binary.data, binary.size, kernel, &usage);
    return usage;
}

START_TEST(builds_and_measures_each_target) {
    Rig *rig = rig_open_target(&hip_backend, promised[_i]);
    Draft drafts[] = {{test_arena}, {test_arena}, {test_arena}, {test_arena}};
    draft_groups(&drafts[0], &rig->info, true);
    int count = 1;
    MatrixInstruction matrix;
    while (matrix_instruction_at(&rig->info, count - 1, &matrix)) {
        draft_matrix(&drafts[count++], &rig->info, &matrix);
    }
    const Bytes binary = rig_compile(rig, drafts, count);
    const Plan *plan = draft_plan(drafts, count);
    for (int i = 0; i < count; i++) {
        const pf_kernel_usage usage = measure(rig, binary, plan->kernels.items[i]);
        ck_assert_int_eq(usage.local_bytes, i ? 0 : 4 * drafts[0].group_size);
        ck_assert_int_ge(usage.vector_registers, i ? 8 : 2);
        ck_assert_int_eq(usage.scratch_bytes + usage.spilled_vector_registers, 0);
        ck_assert_int_ge(usage.waves, 8);
    }
}

START_TEST(names_features_families_and_unlisted_targets) {
    static const char *const ids[] = {"gfx803",        "gfx1010",       "gfx1152",
                                      "gfx90a:xnack-", "gfx11-generic", "gfx810"};
    Rig *rig = rig_open_target(&hip_backend, ids[_i]);
    Draft draft = {test_arena};
    draft_groups(&draft, &rig->info, true);
    ck_assert_str_eq(rig->info.target, ids[_i]);
    ck_assert_str_eq(code_object_target(test_arena, rig_compile(rig, &draft, 1)), ids[_i]);
    ck_assert_int_eq(rig->info.wave_size, strstr(ids[_i], "gfx1") ? 32 : 64);
}

START_TEST(knows_which_code_a_gpu_runs) {
    Target card;
    ck_assert(target_parse(test_arena, "gfx906:sramecc+:xnack-", &card));
    static const char *const runs[] = {"gfx906", "gfx906:xnack-", "gfx906:sramecc+:xnack-",
                                       "gfx9-generic"};
    static const char *const others[] = {
        "gfx900",         "gfx90", "gfx9060", "gfx906:xnack+", "gfx906:sramecc-:xnack-",
        "gfx9-4-generic", ""};
    for (int i = 0; i < COUNT_OF(runs); i++) {
        ck_assert_msg(target_runs(&card, runs[i]), "%s", runs[i]);
    }
    for (int i = 0; i < COUNT_OF(others); i++) {
        ck_assert_msg(!target_runs(&card, others[i]), "%s", others[i]);
    }
}

enum { OPERATION_DRAFTS = 10 };

static void draft_every_dtype(Draft *drafts, const Rig *rig, int lanes) {
    for (DType dtype = PF_UINT8; dtype <= PF_UINT64; dtype++) {
        if (!dtype_is_narrow(dtype)) {
            *drafts = (Draft){test_arena};
            draft_operations(drafts++, &rig->info, dtype, lanes);
        }
    }
}

/* The oldest and the newest, with the whole maths library. */
START_TEST(builds_every_operation) {
    Rig *rig = rig_open_target(&hip_backend, _i ? "gfx1201" : "gfx900");
    Draft drafts[OPERATION_DRAFTS];
    draft_every_dtype(drafts, rig, 1 + _i);
    const Bytes binary = rig_compile(rig, drafts, OPERATION_DRAFTS);
    const Plan *plan = draft_plan(drafts, OPERATION_DRAFTS);
    EACH(kernel, plan->kernels)
        ck_assert_int_gt(measure(rig, binary, *kernel).vector_registers, 0);
}

/* More live values than a group of 1024 threads has registers for. */
START_TEST(reports_spills) {
    enum { VALUES = 200 };
    Draft draft = {test_arena, .group_size = 1024};
    const int memory = draft_memory(&draft, PF_SPACE_GLOBAL, PF_FLOAT32, 1, true);
    const int thread = draft_op(&draft, PF_OP_LOCAL_ID, PF_INT32, 1, UNUSED, UNUSED, UNUSED, 0);
    int places[VALUES], values[VALUES];
    for (int i = 0; i < VALUES; i++) {
        places[i] = draft_like(&draft, PF_OP_ADD, thread, draft_index(&draft, 1024 * i));
        values[i] = draft_load(&draft, memory, places[i], 1);
    }
    draft_op(&draft, PF_OP_BARRIER, NO_DTYPE, 0, UNUSED, UNUSED, UNUSED, 0);
    for (int i = 0; i < VALUES; i++) {
        draft_store(&draft, memory, places[i], values[VALUES - 1 - i]);
    }
    Rig *rig = rig_open_target(&hip_backend, "gfx906");
    const pf_kernel_usage usage =
        measure(rig, rig_compile(rig, &draft, 1), draft_plan(&draft, 1)->kernels.items[0]);
    ck_assert_int_gt(usage.spilled_vector_registers, 100);
    ck_assert_int_ge(usage.scratch_bytes, 400);
    ck_assert_int_eq(usage.waves, 4);
}

START_TEST(measures_damaged_code_safely) {
    Rig *rig = rig_open_target(&hip_backend, "gfx90a");
    Draft draft = {test_arena};
    draft_groups(&draft, &rig->info, true);
    const Bytes binary = rig_compile(rig, &draft, 1);
    const pf_kernel *kernel = draft_plan(&draft, 1)->kernels.items[0];
    uint8_t *bytes = (uint8_t *)binary.data;
    int refusals = 0;
    for (size_t i = 0; i < 8 * binary.size; i++) {
        bytes[i / 8] ^= 1U << i % 8;
        refusals += hip_backend.measure(rig->device, bytes, binary.size, kernel,
                                        &(pf_kernel_usage){0}, &rig->report) != PF_OK;
        bytes[i / 8] ^= 1U << i % 8;
    }
    ck_assert_int_gt(refusals, 100);
}

static void expect_refusal(const char *target, pf_status status, const char *words) {
    pf_report report;
    pf_backend_device *device = NULL;
    ck_assert_int_eq(hip_backend.open_target(target, &device, &(pf_device_info){0}, &report),
                     status);
    ck_assert_msg(strstr(report.text, words), "\"%.2000s\" lacks \"%s\"", report.text, words);
}

START_TEST(says_what_is_missing) {
    expect_refusal("gfx9999", PF_USAGE, "the targets are gfx803, gfx900");
    expect_refusal("gfx1100:xnack+", PF_USAGE, "invalid target ID");
    expect_refusal("gfx90a --help", PF_USAGE, "with features as in");
    ck_assert_int_eq(setenv("PORTFIRE_HIP_COMPILER", "/nonexistent/clang", 1), 0);
    expect_refusal("gfx942", PF_SYSTEM, "rocm-device-libs");
    expect_refusal("gfx942", PF_SYSTEM, "/nonexistent/clang: cannot be started");
}

static bool has_nvrtc(void) {
    const Strings paths =
        vendor_libraries(test_arena, &(Platform){VENDOR_NVIDIA}, LIBRARY_COMPILER);
    bool found = false;
    EACH(path, paths)
        found = found || dlopen(*path, RTLD_LAZY);
    return found;
}

START_TEST(full_builds_every_operation_with_nvrtc) {
    if (!has_nvrtc()) {
        skip("NVRTC is not installed");
    }
    Rig *rig = rig_open_target(&hip_backend, "sm_90");
    Draft drafts[OPERATION_DRAFTS + 1];
    draft_every_dtype(drafts, rig, 2);
    drafts[OPERATION_DRAFTS] = (Draft){test_arena};
    draft_groups(&drafts[OPERATION_DRAFTS], &rig->info, true);
    const Bytes binary = rig_compile(rig, drafts, COUNT_OF(drafts));
    ck_assert_ptr_nonnull(memmem(binary.data, binary.size, ".text.k10", strlen(".text.k10")));
    ck_assert_str_eq(rig->info.driver, "NVRTC");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, builds_and_measures_each_target, 0, COUNT_OF(promised));
    tcase_add_loop_test(tests, builds_every_operation, 0, 2);
    tcase_add_loop_test(tests, names_features_families_and_unlisted_targets, 0, 6);
    tcase_add_test(tests, knows_which_code_a_gpu_runs);
    tcase_add_test(tests, reports_spills);
    tcase_add_test(tests, measures_damaged_code_safely);
    tcase_add_test(tests, says_what_is_missing);
    tcase_add_test(tests, full_builds_every_operation_with_nvrtc);
}
