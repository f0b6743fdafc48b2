/* The system's OpenCL device, dressed up as one with subgroups; and the dialect's variants. */
#include "backends/common/process.h"
#include "backends/opencl/opencl.h"
#include "backends/rig.h"
#include "base/text.h"

#include <CL/cl_ext.h>
#include <stdlib.h>
#include <string.h>

#define KHRONOS "cl_khr_subgroup_shuffle"
#define INTEL "cl_intel_subgroups cl_intel_required_subgroup_size"

START_TEST(chooses_a_size_that_every_kernel_has) {
    static const struct {
        const char *extensions;
        size_t sizes[3];
        int count, size;
        bool is_required;
    } cases[] = {
        {INTEL, {8, 16, 32}, 3, 16, true},
        {INTEL, {32, 64}, 2, 32},
        {"cl_intel_subgroups", {32, 16, 8}, 3, 8},
        {KHRONOS, {64}, 1, 64},
        {KHRONOS, {64, 32}, 2, 32},
        {KHRONOS, {0}, 1},
        {KHRONOS, {0}, 0},
        {KHRONOS, {1, 32}, 2},
        {KHRONOS, {48}, 1},
        {"cl_khr_subgroups cl_khr_subgroup_shuffle_relative cl_intel_subgroups_short", {32}, 1},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Subgroups got =
            subgroups_choose(cases[i].extensions, cases[i].sizes, cases[i].count, 16);
        ck_assert_msg(got.size == cases[i].size && got.is_required == cases[i].is_required &&
                          !got.shuffle == !cases[i].size,
                      "case %d gives %d", i, got.size);
    }
}

enum { WAVE = 32 };

static struct {
    OpenCL real;
    const char *shuffle;
    size_t kernel_wave;
} driver;

static cl_int get_device_info(cl_device_id id, cl_device_info what, size_t room, void *value,
                              size_t *bytes) {
    if (what != CL_DEVICE_SUB_GROUP_SIZES_INTEL) {
        return driver.real.GetDeviceInfo(id, what, room, value, bytes);
    }
    *(value ? (size_t *)value : bytes) = value ? WAVE : sizeof(size_t);
    return CL_SUCCESS;
}

static cl_int get_subgroup_info(cl_kernel kernel, cl_device_id id, cl_uint what, size_t input_bytes,
                                const void *input, size_t room, void *value, size_t *bytes) {
    (void)kernel, (void)id, (void)input_bytes, (void)input, (void)room;
    ck_assert_uint_eq(what, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE_KHR);
    *(size_t *)value = driver.kernel_wave;
    if (bytes) {
        *bytes = sizeof(size_t);
    }
    return CL_SUCCESS;
}

static cl_program create_program(cl_context context, cl_uint count, const char **texts,
                                 const size_t *lengths, cl_int *code) {
    const char *both[] = {driver.shuffle, texts[0]};
    return driver.real.CreateProgramWithSource(context, count + 1, both, lengths, code);
}

/* Enough for the trial, which shuffles each thread's own number. */
#define RIGHT "#define sub_group_shuffle_xor(x, mask) (__typeof__(x))((int)(x) ^ (mask))\n"
#define WRONG "#define sub_group_shuffle_xor(x, mask) ((x) ^ ((mask) & 15))\n"

static void enable(void *data) {
    Rig *rig = data;
    subgroups_enable(test_arena, (OpenCLDevice *)rig->device, KHRONOS, &rig->info);
}

static Rig *open_dressed(const char *shuffle, size_t kernel_wave) {
    Rig *rig = rig_open(&opencl_backend);
    OpenCLDevice *device = (OpenCLDevice *)rig->device;
    driver.real = device->cl;
    driver.shuffle = shuffle;
    driver.kernel_wave = kernel_wave;
    device->cl.GetDeviceInfo = get_device_info;
    device->cl.GetKernelSubGroupInfo = get_subgroup_info;
    device->cl.CreateProgramWithSource = create_program;
    strcpy(device->build_options, "-cl-std=CL1.2 -w");
    rig->info.kind = PF_DEVICE_GPU;
    rig->info.wave_size = 1;
    return rig;
}

START_TEST(offers_no_shuffle_that_fails_the_trial) {
    Rig *rig = open_dressed(_i == 0 ? WRONG : RIGHT, _i == 0 ? WAVE : WAVE / 2);
    enable(rig);
    ck_assert(!(rig->info.features & PF_HAS_SHUFFLE));
    ck_assert_ptr_null(strstr(((OpenCLDevice *)rig->device)->standard.prelude, "SHUFFLE"));
    ck_assert_int_eq(setenv("PORTFIRE_OPENCL_WAVE", "32", 1), 0);
    expect_failure(enable, rig, PF_SYSTEM, _i == 0 ? "the wrong thread" : "subgroups of 16");
}

START_TEST(obeys_the_environment) {
    Rig *rig = open_dressed(RIGHT, WAVE);
    ck_assert_int_eq(setenv("PORTFIRE_OPENCL_WAVE", "0", 1), 0);
    enable(rig);
    ck_assert(!(rig->info.features & PF_HAS_SHUFFLE));
    ck_assert_int_eq(setenv("PORTFIRE_OPENCL_WAVE", "64", 1), 0);
    expect_failure(enable, rig, PF_SYSTEM, "does not offer them");
    ck_assert_int_eq(setenv("PORTFIRE_OPENCL_WAVE", "7", 1), 0);
    expect_failure(enable, rig, PF_USAGE, "must be 0, 4");
}

START_TEST(refuses_a_kernel_with_narrower_subgroups) {
    Rig *rig = open_dressed(RIGHT, (size_t)2 * WAVE);
    enable(rig);
    ck_assert(rig->info.features & PF_HAS_SHUFFLE);
    ck_assert_int_eq(rig->info.wave_size, WAVE);
    Draft draft = {test_arena};
    draft_groups(&draft, &rig->info, true);
    const Bytes binary = rig_compile(rig, &draft, 1);
    const pf_module_source source = rig_source(rig, &draft, 1);
    pf_backend_module *module = NULL;
    RIG_CALL(rig, load, rig->device, &source, binary.data, binary.size, &module);
    opencl_backend.unload(rig->device, module);
    driver.kernel_wave = WAVE / 2;
    ck_assert_int_eq(
        opencl_backend.load(rig->device, &source, binary.data, binary.size, &module, &rig->report),
        PF_SYSTEM);
    ck_assert_ptr_nonnull(strstr(rig->report.text, "k0 for subgroups of 16"));
}

START_TEST(keeps_clear_of_the_faults_of_pocl) {
    Rig *rig = open_dressed(RIGHT, WAVE);
    enable(rig);
    Draft draft = {test_arena};
    draft_operations(&draft, &rig->info, PF_FLOAT32, 2);
    ck_assert_ptr_nonnull(strstr(rig_source(rig, &draft, 1).text, "sin(a[l])"));
}

/* Debian's PoCL and Oclgrind have neither extension, but Clang knows both. */
START_TEST(clang_accepts_every_extension) {
    OpenCLDialect made = {.has_halves = true, .has_fma = _i};
    made.subgroups = subgroups_choose(_i ? INTEL : KHRONOS, &(size_t){16}, 1, 16);
    opencl_make_dialect(&made);
    const pf_device_info device = {
        .features = PF_HAS_SHUFFLE | PF_HAS_FLOAT64, .wave_size = 16, .max_group_size = 256};
    const DType dtypes[] = {PF_INT8, PF_UINT16, PF_FLOAT32};
    Draft drafts[] = {{test_arena}, {test_arena}, {test_arena}, {test_arena}};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        draft_operations(&drafts[i], &device, dtypes[i], _i ? 4 : 1);
    }
    draft_groups(&drafts[COUNT_OF(dtypes)], &device, true);
    const char *source =
        print_kernels(test_arena, draft_plan(drafts, COUNT_OF(drafts)), &made.dialect);
    ck_assert(strstr(source, "convert_half") && strstr(source, "as_half") &&
              strstr(source, "SHUFFLE_XOR("));

    const char *folder = test_folder(), *path = string_printf(test_arena, "%s/k.cl", folder);
    NewFile *file = file_create(test_arena, path);
    file_write(file, source, strlen(source));
    file_commit(file);
    const char *words[] = {program_on_path(test_arena, "clang-19"),
                           _i ? "--target=spir64" : "--target=amdgcn-amd-amdhsa",
                           _i ? "--include=opencl-c.h" : "-nogpulib",
                           "-cl-std=CL1.2",
                           "-Dcl_khr_subgroup_shuffle",
                           "-fsyntax-only",
                           "-w",
                           path};
    ck_assert_ptr_nonnull(words[0]);
    Strings line = {0};
    for (int i = 0; i < COUNT_OF(words); i++) {
        PUSH(test_arena, line, words[i]);
    }
    const Outcome outcome = process_run(test_arena, line, folder);
    ck_assert_msg(outcome.status == 0, "%s", outcome.log);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, chooses_a_size_that_every_kernel_has);
    tcase_add_loop_test(tests, offers_no_shuffle_that_fails_the_trial, 0, 2);
    tcase_add_test(tests, keeps_clear_of_the_faults_of_pocl);
    tcase_add_test(tests, obeys_the_environment);
    tcase_add_test(tests, refuses_a_kernel_with_narrower_subgroups);
    tcase_add_loop_test(tests, clang_accepts_every_extension, 0, 2);
}
