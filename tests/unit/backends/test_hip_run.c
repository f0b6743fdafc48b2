/* The HIP backend on the simulator for ROCm. */
#include "backends/hip/hip.h"
#include "backends/rig.h"
#include "base/text.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void set(const char *variable, const char *value) {
    ck_assert_int_eq(setenv(variable, value, 1), 0);
}

static Rig *simulate(const char *target) {
    const bool nvidia = string_starts_with(target, "sm_");
    set(nvidia ? "CUDA_PATH" : "ROCM_PATH", nvidia ? SIMULATOR_CUDA : SIMULATOR_ROCM);
    set("HIP_STAND_IN_TARGET", target);
    Rig *rig = rig_open(&hip_backend);
    ck_assert_int_eq(rig->info.kind, PF_DEVICE_SIMULATED);
    ck_assert_str_eq(rig->info.target, target);
    return rig;
}

static int live_objects(void) {
    int (*count)(void) = NULL;
    ck_assert(find_function(dlopen(SIMULATOR_ROCM "/lib/libamdhip64.so.6", RTLD_NOW),
                            "simulator_live_objects", (void *)&count));
    return count();
}

static void expect_report(const Rig *rig, const char *words) {
    ck_assert_msg(strstr(rig->report.text, words), "\"%.2000s\" lacks \"%s\"", rig->report.text,
                  words);
}

START_TEST(runs_waves_and_matrix_units) {
    static const struct {
        const char *name;
        int wave_size, matrix_instructions;
    } targets[] = {{"gfx950", 64, 5},
                   {"gfx1100", 32, 2},
                   {"gfx1201", 32, 2},
                   {"gfx1030", 32, 0},
                   {"sm_90", 32, 2}};
    Rig *rig = simulate(targets[_i].name);
    ck_assert_int_eq(rig->info.wave_size, targets[_i].wave_size);
    int count = 0;
    while (matrix_instruction_at(&rig->info, count, &(MatrixInstruction){0})) {
        count++;
    }
    ck_assert_int_eq(count, targets[_i].matrix_instructions);
    rig_check(rig, check_structures);
}

START_TEST(the_simulator_exposes_a_missing_barrier) {
    Rig *rig = simulate("gfx1100");
    Draft draft = {test_arena};
    draft_groups(&draft, &rig->info, false);
    rig_run(rig, &draft, 1);
    ck_assert_int_gt(count_group_faults(&draft, &rig->info), 0);
}

/* Each thread of a wave passes a word through local memory, `stride` words from its neighbour's. */
static Draft draft_strided(int stride) {
    Draft draft = {test_arena, .group_size = 32};
    const int global = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT32, 32L * stride, true);
    const int local = draft_memory(&draft, PF_SPACE_LOCAL, PF_INT32, 32L * stride, true);
    const int thread = draft_leaf(&draft, PF_OP_LOCAL_ID, PF_INT32, 0);
    const int own = draft_like(&draft, PF_OP_MUL, thread, draft_index(&draft, stride));
    draft_store(&draft, local, own, thread);
    draft_store(&draft, global, own, draft_load(&draft, local, own, 1));
    return draft;
}

START_TEST(the_simulator_counts_conflicts_and_uncoalesced_accesses) {
    const char *path = string_printf(test_arena, "%s/counts", temporary_directory(test_arena));
    set("HIP_STAND_IN_COUNTS", path);
    Draft drafts[] = {draft_strided(1), draft_strided(8)};
    rig_run(simulate("gfx1100"), drafts, COUNT_OF(drafts));
    const Bytes counts = file_read(test_arena, path);
    ck_assert_str_eq(
        string_printf(test_arena, "%.*s", (int)counts.size, counts.data),
        "{\"kernel\": \"k0\", \"local\": 2, \"conflicts\": 0, \"global\": 1, \"uncoalesced\": 0}\n"
        "{\"kernel\": \"k1\", \"local\": 2, \"conflicts\": 14, \"global\": 1, \"uncoalesced\": "
        "1}\n");
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>

START_TEST(the_simulator_exposes_a_write_past_a_buffer) {
    Rig *rig = simulate("gfx90a");
    Draft draft = {test_arena};
    const int out = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT32, 4, true);
    draft_store(&draft, out, draft_index(&draft, 4), draft_index(&draft, 1));
    ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
    __sanitizer_set_death_callback(abort);
    rig_run(rig, &draft, 1);
}
#endif

/* All that a device can be asked to do, up to the first failure, and then undone. */
static pf_status use_device(const pf_module_source *source, Bytes binary, Draft *draft,
                            pf_report *report) {
    const pf_backend *hip = &hip_backend;
    const size_t bytes = (size_t)draft->memories.items[0].count * sizeof(int32_t);
    pf_backend_device *device = NULL;
    pf_backend_module *module = NULL;
    pf_backend_buffer *buffer = NULL;
    pf_backend_launch *launch = NULL, *graph = NULL;
    const pf_launch_arguments arguments = {sizeof arguments, 0,      1, 0, draft->group_size,
                                           draft->groups,    &buffer};
    double seconds = 0;
    pf_status status = hip->open(0, &device, &(pf_device_info){0}, report);
    if (status != PF_OK) {
        return status;
    }
    if (!(status = hip->load(device, source, binary.data, binary.size, &module, report)) &&
        !(status = hip->allocate(device, bytes, &buffer, report)) &&
        !(status = hip->bind(device, module, &arguments, &launch, report)) &&
        !(status = hip->launch(device, launch, &seconds, report)) &&
        !(status = hip->combine(device, &launch, 1, &graph, report)) &&
        !(status = hip->write(device, buffer, 0, memset(draft->data.items[0], 0, bytes), bytes,
                              report)) &&
        !(status = hip->launch(device, graph, NULL, report)) &&
        !(status = hip->read(device, buffer, 0, draft->data.items[0], bytes, report))) {
        status = hip->finish(device, report);
    }
    ck_assert(status != PF_OK || seconds > 0);
    (void)hip->finish(device, &(pf_report){0});
    if (graph) {
        hip->unbind(device, graph);
    }
    if (launch) {
        hip->unbind(device, launch);
    }
    if (buffer) {
        hip->release(device, buffer);
    }
    if (module) {
        hip->unload(device, module);
    }
    hip->close(device);
    return status;
}

START_TEST(survives_the_failure_of_each_call) {
    Rig *rig = simulate("gfx90a");
    Draft draft = {test_arena};
    draft_groups(&draft, &rig->info, true);
    const pf_module_source source = rig_source(rig, &draft, 1);
    const Bytes binary = rig_compile(rig, &draft, 1);
    const int objects = live_objects();
    int failures = 0;
    for (int call = 1; call == 1 || string_equal(getenv("HIP_STAND_IN_FAIL"), "0"); call++) {
        set("HIP_STAND_IN_FAIL", string_printf(test_arena, "%d", call));
        if (use_device(&source, binary, &draft, &rig->report) == PF_OK) {
            ck_assert_int_eq(count_group_faults(&draft, &rig->info), 0);
        } else {
            expect_report(rig, "failed with hipErrorUnknown (999)");
            ck_assert_int_eq(++failures, call); /* only the calls that clean up come later */
        }
        ck_assert_int_eq(live_objects(), objects);
    }
    ck_assert_int_gt(failures, 30);
}

START_TEST(reports_exhausted_memory) {
    set("HIP_STAND_IN_MEMORY", "100000");
    Rig *rig = simulate("gfx90a");
    pf_backend_buffer *buffer = NULL;
    ck_assert_int_eq(hip_backend.allocate(rig->device, 100001, &buffer, &rig->report), PF_SYSTEM);
    expect_report(
        rig, "hipMalloc failed with hipErrorOutOfMemory (2): the device's memory is exhausted");
    check_groups(rig);
}

START_TEST(outlives_a_compiler_that_crashes) {
    Rig *rig = simulate("gfx90a");
    set("PORTFIRE_HIP_COMPILER", SIMULATOR_ROCM "/lib/libhiprtc.so.6");
    set("HIP_STAND_IN_FAIL", "hiprtcCompileProgram");
    void *binary = NULL;
    size_t bytes = 0;
    const pf_module_source source = {sizeof source, "any"};
    ck_assert_int_eq(hip_backend.compile(rig->device, &source, &binary, &bytes, &rig->report),
                     PF_SYSTEM);
    expect_report(rig, "libhiprtc.so.6: crashed (Aborted)");
    set("HIP_STAND_IN_FAIL", "");
    check_groups(rig);
}

START_TEST(refuses_code_for_another_target) {
    Draft draft = {test_arena};
    Rig *other = rig_open_target(&hip_backend, "gfx1100");
    draft_groups(&draft, &other->info, true);
    const Bytes binary = rig_compile(other, &draft, 1);
    Rig *rig = simulate("gfx90a");
    const pf_module_source source = rig_source(rig, &draft, 1);
    pf_backend_module *module = NULL;
    ck_assert_int_eq(
        hip_backend.load(rig->device, &source, binary.data, binary.size, &module, &rig->report),
        PF_BAD_INPUT);
    expect_report(rig, "is for gfx1100, but the device is a gfx90a");
    ck_assert_int_eq(
        hip_backend.load(rig->device, &source, binary.data, binary.size - 1, &module, &rig->report),
        PF_BAD_INPUT);
    expect_report(rig, "damaged");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, runs_waves_and_matrix_units, 0, 5);
    tcase_add_test(tests, the_simulator_exposes_a_missing_barrier);
    tcase_add_test(tests, the_simulator_counts_conflicts_and_uncoalesced_accesses);
#ifdef __SANITIZE_ADDRESS__
    tcase_add_test_raise_signal(tests, the_simulator_exposes_a_write_past_a_buffer, SIGABRT);
#endif
    tcase_add_test(tests, survives_the_failure_of_each_call);
    tcase_add_test(tests, reports_exhausted_memory);
    tcase_add_test(tests, outlives_a_compiler_that_crashes);
    tcase_add_test(tests, refuses_code_for_another_target);
}
