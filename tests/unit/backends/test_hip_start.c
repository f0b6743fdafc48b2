/* Finding and starting ROCm, in the layouts and company that it comes in. */
#include "backends/hip/hip.h"
#include "backends/hip/libraries.h"
#include "backends/opencl/opencl.h"
#include "backends/rig.h"
#include "base/text.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char runtime[] = SIMULATOR_ROCM "/lib/libamdhip64.so.6";
static const char compiler[] = SIMULATOR_ROCM "/lib/libhiprtc.so.6";
static const char *root;

static void set(const char *variable, const char *value) {
    ck_assert_int_eq(setenv(variable, value, 1), 0);
}

/* Gives the path of the copy, under `root`. */
static const char *install(const char *library, const char *folder, const char *name) {
    root = root ? root : test_folder();
    directory_create(test_arena, string_printf(test_arena, "%s/%s", root, folder));
    const char *path = string_printf(test_arena, "%s/%s/%s", root, folder, name);
    const Bytes bytes = file_read(test_arena, library);
    NewFile *file = file_create(test_arena, path);
    file_write(file, bytes.data, bytes.size);
    file_commit(file);
    return path;
}

static void expect_words(const char *text, const char *words) {
    ck_assert_msg(strstr(text, words), "\"%.2000s\" lacks \"%s\"", text, words);
}

static const char *remarks(pf_status status, int32_t devices) {
    pf_report report = {""};
    int32_t count = -1;
    ck_assert_int_eq(hip_backend.count_devices(&count, &report), status);
    ck_assert_int_eq(count, devices);
    return string_copy(test_arena, report.text);
}

START_TEST(finds_the_rocm_of_a_wheel) {
    static const char *const layouts[][5] = {
        {"PORTFIRE_SITE_PACKAGES", "", "torch/lib", "libamdhip64.so", "libhiprtc.so"},
        {"ROCM_PATH", "/torch", "torch/lib", "libamdhip64.so", "libhiprtc.so"},
        {"VIRTUAL_ENV", "/a[1]", "a[1]/lib/python3.12/site-packages/_rocm_sdk_core/lib",
         "libamdhip64.so.7", "libhiprtc.so.7"}};
    const char *const *layout = layouts[_i];
    install(runtime, layout[2], layout[3]);
    const char *wanted = install(compiler, layout[2], layout[4]);
    set(layout[0], string_printf(test_arena, "%s%s", root, layout[1]));
    const HipDevice *device = (HipDevice *)rig_open(&hip_backend)->device;
    ck_assert_str_eq(vendor_libraries(test_arena, &device->platform, LIBRARY_COMPILER).items[0],
                     wanted);
}

START_TEST(prefers_the_runtime_that_is_loaded_and_its_compiler) {
    void *loaded = dlopen(install(runtime, "torch/lib", "libamdhip64.so"), RTLD_NOW);
    install(compiler, "torch/lib", "libhiprtc.so");
    set("ROCM_PATH", "/nonexistent");
    Rig *rig = rig_open(&hip_backend);
    check_groups(rig);
    set("ROCM_PATH", SIMULATOR_ROCM);
    ck_assert(((HipDevice *)rig_open(&hip_backend)->device)->platform.library == loaded);
}

/* The driver's own major version comes first; and after one that fails, the next is tried. */
START_TEST(tries_each_compiler) {
    const char *older = install(compiler, "lib", "libnvrtc.so.12");
    const char *newer = install(compiler, "lib", "libnvrtc.so.13");
    set("CUDA_PATH", root);
    Platform cuda = {VENDOR_NVIDIA, .major = 12};
    ck_assert_str_eq(vendor_libraries(test_arena, &cuda, LIBRARY_COMPILER).items[0], older);
    cuda.major = 0;
    ck_assert_str_eq(vendor_libraries(test_arena, &cuda, LIBRARY_COMPILER).items[0], newer);

    install(runtime, "lib", "libhiprtc.so.7"); /* it loads, and can compile nothing */
    install(compiler, "lib", "libhiprtc.so.6");
    set("ROCM_PATH", root);
    ck_assert_str_eq(rig_open_target(&hip_backend, "gfx90a")->info.driver, "hiprtc");
}

START_TEST(prefers_clang_to_the_hiprtc_of_rocm_5) {
    install(compiler, "lib", "libhiprtc.so.5");
    set("ROCM_PATH", root);
    expect_words(rig_open_target(&hip_backend, "gfx90a")->info.driver, "clang");
}

/* Debian 12's comgr and PoCL abort when they meet in one process, whichever comes first. */
START_TEST(lives_beside_an_opencl_driver_with_the_same_llvm) {
#ifdef __SANITIZE_ADDRESS__
    skip("AddressSanitizer does not work in a second linker namespace");
#endif
    set("ROCM_PATH", SIMULATOR_ROCM);
    set("HIP_STAND_IN_LOADS", "libamd_comgr.so.2");
    const pf_backend *order[] = {&hip_backend, &opencl_backend, &hip_backend};
    Rig *first = rig_open(order[_i]), *second = rig_open(order[_i + 1]);
    check_groups(first);
    check_groups(second);
}

START_TEST(outlives_a_runtime_that_aborts) {
    set("ROCM_PATH", SIMULATOR_ROCM);
    set("HIP_STAND_IN_FAIL", "abort");
    expect_words(remarks(PF_SYSTEM, 0),
                 "ROCm did not survive its start in a child process: crashed");
}

START_TEST(says_why_there_is_no_gpu) {
    set("ROCM_PATH", SIMULATOR_ROCM);
    set("HIP_STAND_IN_FAIL", "hipInit");
    expect_words(remarks(PF_SYSTEM, 0), "hipInit failed with hipErrorUnknown");
    set("HIP_STAND_IN_FAIL", "");
    set("HIP_STAND_IN_TARGET", "");
    expect_words(remarks(PF_SYSTEM, 0), "ROCm finds no GPU: ");

    const char *folder = test_folder(), *file = string_printf(test_arena, "%s/kfd", folder);
    expect_words(why_rocm_has_no_gpu(test_arena, file), "load the amdgpu driver");
    ck_assert(close(creat(file, 0600)) == 0 && chmod(folder, 0755) == 0);
    expect_words(why_rocm_has_no_gpu(test_arena, file), "RUSTICL_ENABLE=radeonsi");
    set("HIP_VISIBLE_DEVICES", "7");
    expect_words(why_rocm_has_no_gpu(test_arena, file), "HIP_VISIBLE_DEVICES is set to '7'");
    const uid_t user = geteuid();
    ck_assert(chmod(file, 0) == 0 && (user != 0 || seteuid(65534) == 0));
    const char *reason = why_rocm_has_no_gpu(test_arena, file);
    ck_assert_int_eq(seteuid(user), 0);
    expect_words(reason, "no permission");
}

START_TEST(describes_each_of_several_gpus) {
    set("ROCM_PATH", SIMULATOR_ROCM);
    set("HIP_STAND_IN_TARGET", "gfx1036,gfx1100,gfx801,gfx1399");
    expect_words(remarks(PF_OK, 4), "hip:3 is a gfx1399, which Portfire does not know");
    for (int i = 0; i < 4; i++) {
        pf_device_info info = {sizeof info};
        pf_backend_device *device = NULL;
        ck_assert_int_eq(hip_backend.open(i, &device, &info, &(pf_report){""}), PF_OK);
        ck_assert_int_eq(!(info.features & PF_IS_INTEGRATED), i % 2);
        ck_assert_int_eq(info.matrix_unit != PF_MATRIX_NONE, i == 1);
        ck_assert_int_eq(info.peak_gflops, 2 * 2 * 48 * (i == 2 ? 64 : 128));
        ck_assert_str_eq(info.location, string_printf(test_arena, "0000:0%d:00.0", i));
        hip_backend.close(device);
    }
}

START_TEST(a_gpu_that_is_not_in_the_table_runs) {
    set("ROCM_PATH", SIMULATOR_ROCM);
    set("HIP_STAND_IN_TARGET", "gfx1399");
    check_groups(rig_open(&hip_backend));
}

START_TEST(generic_code_needs_rocm_6_4) {
    Draft draft = {test_arena};
    Rig *generic = rig_open_target(&hip_backend, "gfx11-generic");
    draft_groups(&draft, &generic->info, true);
    const Bytes binary = rig_compile(generic, &draft, 1);
    set("ROCM_PATH", SIMULATOR_ROCM);
    set("HIP_STAND_IN_TARGET", "gfx1151");
    for (int is_recent = 0; is_recent < 2; is_recent++) {
        set("HIP_STAND_IN_VERSION", is_recent ? "60400000" : "60300000");
        Rig *rig = rig_open(&hip_backend);
        ck_assert_int_eq(hip_backend.runs_target(rig->device, "gfx11-generic"), is_recent);
        ck_assert(!hip_backend.runs_target(rig->device, "gfx12-generic"));
        const pf_module_source source = rig_source(rig, &draft, 1);
        pf_backend_module *module = NULL;
        hip_backend.load(rig->device, &source, binary.data, binary.size, &module, &rig->report);
        /* The simulator cannot run AMD's code, but shows that it was offered some. */
        expect_words(rig->report.text, is_recent ? "hipModuleLoadData" : "too new for ROCm 6.3");
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, finds_the_rocm_of_a_wheel, 0, 3);
    tcase_add_test(tests, prefers_the_runtime_that_is_loaded_and_its_compiler);
    tcase_add_test(tests, tries_each_compiler);
    tcase_add_test(tests, prefers_clang_to_the_hiprtc_of_rocm_5);
    tcase_add_loop_test(tests, lives_beside_an_opencl_driver_with_the_same_llvm, 0, 2);
    tcase_add_test(tests, outlives_a_runtime_that_aborts);
    tcase_add_test(tests, says_why_there_is_no_gpu);
    tcase_add_test(tests, describes_each_of_several_gpus);
    tcase_add_test(tests, a_gpu_that_is_not_in_the_table_runs);
    tcase_add_test(tests, generic_code_needs_rocm_6_4);
}
