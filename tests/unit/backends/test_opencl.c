#include "backends/opencl/clblast.h"
#include "backends/rig.h"
#include "base/text.h"

#include <clblast_c.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

static void use_standard_opencl(Rig *rig) {
    OpenCLDevice *device = (OpenCLDevice *)rig->device;
    strcpy(device->build_options, "-cl-std=CL1.2 -w");
    rig->info.dialect = &device->standard.dialect;
    /* Only the dialect for PoCL can spell these. */
    rig->info.features &= ~(uint32_t)(PF_HAS_BYTE_DOT | PF_HAS_BFLOAT16_DOT);
}

/* `portfire conform` checks PoCL's own dialect. This is the one that a GPU gets, at its widths. */
START_TEST(conforms_in_standard_opencl) {
    Rig *rig = rig_open(&opencl_backend);
    use_standard_opencl(rig);
    rig->info.kind = PF_DEVICE_GPU;
    rig_check(rig, check_operations);
    rig_check(rig, check_structures);
}

START_TEST(declares_clblast_as_its_header_does) {
    ck_assert(__builtin_types_compatible_p(Sgemm, __typeof__(CLBlastSgemm)));
    ck_assert(
        __builtin_types_compatible_p(SgemmStridedBatched, __typeof__(CLBlastSgemmStridedBatched)));
    ck_assert_int_eq(CLBLAST_ROW_MAJOR, CLBlastLayoutRowMajor);
    ck_assert_int_eq(CLBLAST_AS_IT_IS, CLBlastTransposeNo);
    ck_assert_int_eq(CLBLAST_TRANSPOSED, CLBlastTransposeYes);
}

START_TEST(keeps_clblast_within_its_indices) {
    pf_report report;
    const pf_matrices square = {NULL, 0, 1024, 1 << 20};
    pf_matmul_arguments product = {sizeof product, 2047, 1024, 1024, 1024, square, square, square};
    ck_assert_int_eq(clblast_accepts(&product, &report), PF_OK);
    product.batches++;
    ck_assert_int_eq(clblast_accepts(&product, &report), PF_UNSUPPORTED);
}

static size_t count_matches(const char *folder, const char *pattern) {
    glob_t found;
    if (glob(string_printf(test_arena, "%s/%s", folder, pattern), 0, NULL, &found) != 0) {
        return 0;
    }
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* PoCL keeps each compilation of a kernel in a folder named for the group size, 0-0-0 for any. */
START_TEST(compiles_each_kernel_once) {
    const char *cache = temporary_directory(test_arena);
    ck_assert_int_eq(setenv("POCL_CACHE_DIR", cache, 1), 0);
    Rig *rig = rig_open(&opencl_backend);
    check_groups(rig);
    ck_assert_uint_gt(count_matches(cache, "*/*/k0/0-0-0/k0.so"), 0);
    ck_assert_uint_eq(count_matches(cache, "*/*/k0/128-1-1*/k0.so"),
                      !((OpenCLDevice *)rig->device)->is_known_pocl);
}

static Bytes sealed_binary(Rig *rig, Draft *draft) {
    if (!((OpenCLDevice *)rig->device)->is_known_pocl) {
        skip("only the binaries of PoCL 3.1 are edited");
    }
    draft_groups(draft, &rig->info, true);
    const Bytes binary = rig_compile(rig, draft, 1);
    ck_assert(pocl_is_sealed(binary));
    return binary;
}

/* Each is a copy of its exact size, so that a sanitizer sees any access beyond it. */
static void expect_untouched(const uint8_t *data, size_t bytes) {
    uint8_t *copy = binary_copy(data, bytes);
    ck_assert_uint_eq(pocl_seal_binary(copy, bytes), bytes);
    ck_assert(memcmp(copy, data, bytes) == 0 && !pocl_is_sealed((Bytes){copy, bytes}));
    ck_assert(pocl_calls_library((Bytes){copy, bytes}));
    free(copy);
}

START_TEST(leaves_short_and_unfamiliar_binaries_alone) {
    enum { VERSION_AT = 16, NAME_AT = 89, LENGTH_AT = 100, BITCODE_BYTES = 20, BYTES = 124 };
    uint8_t binary[BYTES] = "poclbin";
    binary[VERSION_AT] = 9;
    strcpy((char *)binary + NAME_AT, "/program.bc");
    binary[LENGTH_AT] = BITCODE_BYTES;
    for (size_t bytes = 0; bytes < BYTES; bytes++) {
        expect_untouched(binary, bytes);
    }
    static const int telling[] = {
        0, 7, VERSION_AT, NAME_AT, LENGTH_AT - 2, LENGTH_AT, LENGTH_AT + 3};
    for (int i = 0; i < COUNT_OF(telling); i++) {
        binary[telling[i]] ^= 0x80;
        expect_untouched(binary, BYTES);
        binary[telling[i]] ^= 0x80;
    }
    ck_assert_uint_eq(pocl_seal_binary(binary, BYTES), BYTES - BITCODE_BYTES + 1);
}

static cl_program reject_binary(cl_context context, cl_uint count, const cl_device_id *ids,
                                const size_t *sizes, const unsigned char **binaries,
                                cl_int *statuses, cl_int *code) {
    (void)context, (void)count, (void)ids, (void)sizes, (void)binaries, (void)statuses;
    *code = CL_INVALID_BINARY;
    return NULL;
}

/* With groups, and without: those kernels take different ways through the backend. */
START_TEST(builds_the_source_if_the_driver_rejects_an_edited_binary) {
    Rig *rig = rig_open(&opencl_backend);
    sealed_binary(rig, &(Draft){test_arena});
    ((OpenCLDevice *)rig->device)->cl.CreateProgramWithBinary = reject_binary;
    check_groups(rig);
    Draft draft = {test_arena};
    const int out = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT32, 1, true);
    draft_store(&draft, out, draft_index(&draft, 0), draft_index(&draft, 42));
    rig_run(rig, &draft, 1);
    ck_assert_int_eq(*(int32_t *)draft.data.items[out], 42);
}

/* PoCL's cache then holds an unlinked object of this source, which cannot be loaded. */
START_TEST(links_the_library_if_the_driver_rejects_an_edited_binary) {
    Rig *rig = rig_open(&opencl_backend);
    sealed_binary(rig, &(Draft){test_arena});
    ((OpenCLDevice *)rig->device)->cl.CreateProgramWithBinary = reject_binary;
    Draft draft = {test_arena};
    const int data = draft_memory(&draft, PF_SPACE_GLOBAL, PF_FLOAT32, 1, true);
    const int first = draft_index(&draft, 0);
    *(float *)draft.data.items[data] = 2;
    const int x = draft_load(&draft, data, first, 1);
    draft_store(&draft, data, first, draft_like(&draft, PF_OP_NEXTAFTER, x, x));
    rig_run(rig, &draft, 1);
    ck_assert_float_eq(*(float *)draft.data.items[data], 2);
}

START_TEST(needs_no_library_for_the_rare_arguments_of_common_functions) {
    static const pf_op ops[] = {PF_OP_SIN, PF_OP_COS, PF_OP_TAN,
                                PF_OP_POW, PF_OP_REM, PF_OP_COPYSIGN};
    enum { FIRST_BINARY = 3, LANES = 4 };
    Rig *rig = rig_open(&opencl_backend);
    sealed_binary(rig, &(Draft){test_arena});
    ((OpenCLDevice *)rig->device)->cl.LinkProgram = NULL;
    Draft draft = {test_arena};
    const int data = draft_memory(&draft, PF_SPACE_GLOBAL, PF_FLOAT32, LANES, true);
    const int first = draft_index(&draft, 0);
    for (int lanes = 1; lanes <= LANES; lanes *= LANES) {
        const int x = draft_load(&draft, data, first, lanes);
        int y = x;
        for (int i = 0; i < COUNT_OF(ops); i++) {
            y = draft_like(&draft, ops[i], y, i < FIRST_BINARY ? -1 : x);
        }
        draft_store(&draft, data, first, y);
    }
    ck_assert(pocl_is_sealed(rig_compile(rig, &draft, 1)));
}

START_TEST(shares_host_memory_through_views) {
    enum { PAGE = 4096 };
    Rig *rig = rig_open(&opencl_backend);
    ck_assert(rig->info.features & PF_HAS_HOST_MEMORY);
    char *host = arena_pages(test_arena, (size_t)2 * PAGE);
    pf_backend_buffer *whole = NULL, *part = NULL;
    RIG_CALL(rig, wrap, rig->device, host, (size_t)2 * PAGE, &whole);
    RIG_CALL(rig, view, rig->device, whole, PAGE, 16, &part);
    RIG_CALL(rig, write, rig->device, part, 2, "seen", 5);
    RIG_CALL(rig, finish, rig->device);
    ck_assert_str_eq(host + PAGE + 2, "seen");
    rig->backend->release(rig->device, part);
    rig->backend->release(rig->device, whole);
}

START_TEST(names_its_failures) {
    Rig *rig = rig_open(&opencl_backend);
    pf_report *report = &rig->report;
    pf_backend_buffer *buffer = NULL;
    ck_assert_int_eq(opencl_backend.allocate(rig->device, (size_t)1 << 60, &buffer, report),
                     PF_SYSTEM);
    ck_assert_ptr_nonnull(strstr(report->text, "CL_INVALID_BUFFER_SIZE (-61): out of memory"));

    const pf_module_source source = {sizeof source, "kernel void k(void) { oversight; }"};
    void *binary = NULL;
    size_t bytes = 0;
    ck_assert_int_eq(opencl_backend.compile(rig->device, &source, &binary, &bytes, report),
                     PF_SYSTEM);
    ck_assert_ptr_nonnull(strstr(report->text, "oversight"));

    const char junk[256] = "no binary";
    pf_backend_module *module = NULL;
    ck_assert_int_eq(opencl_backend.load(rig->device, &source, junk, sizeof junk, &module, report),
                     PF_SYSTEM);
    ck_assert_ptr_nonnull(strstr(report->text, "CL_INVALID_BINARY"));

    pf_backend_device *device = NULL;
    ck_assert_int_eq(opencl_backend.open(99, &device, &rig->info, report), PF_USAGE);
    ck_assert_ptr_nonnull(strstr(report->text, "no OpenCL device 99"));
}

/* Where it cannot, the caller compiles by itself: so no answer would show that this is broken. */
START_TEST(compiles_elsewhere_where_it_can) {
    const OpenCLDevice *device = (const OpenCLDevice *)rig_open(&opencl_backend)->device;
    const char *source = "__kernel void k(__global int *x) { *x = 1; }";
    ck_assert_uint_gt(opencl_compile_elsewhere(test_arena, device, source).size, 0);
    ck_assert_uint_eq(opencl_compile_elsewhere(test_arena, device, "no program").size, 0);
    ck_assert_int_eq(setenv("TMPDIR", "/nonexistent", 1), 0);
    ck_assert_uint_eq(opencl_compile_elsewhere(test_arena, device, source).size, 0);
}

START_TEST(says_why_there_is_no_device) {
    ck_assert_int_eq(setenv("OCL_ICD_VENDORS", "/nonexistent", 1), 0);
    pf_report report;
    int32_t count = 1;
    ck_assert_int_eq(opencl_backend.count_devices(&count, &report), PF_OK);
    ck_assert_int_eq(count, 0);
    ck_assert_ptr_nonnull(strstr(report.text, "pocl-opencl-icd"));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, conforms_in_standard_opencl);
    tcase_add_test(tests, declares_clblast_as_its_header_does);
    tcase_add_test(tests, keeps_clblast_within_its_indices);
    tcase_add_test(tests, compiles_each_kernel_once);
    tcase_add_test(tests, leaves_short_and_unfamiliar_binaries_alone);
    tcase_add_test(tests, builds_the_source_if_the_driver_rejects_an_edited_binary);
    tcase_add_test(tests, links_the_library_if_the_driver_rejects_an_edited_binary);
    tcase_add_test(tests, needs_no_library_for_the_rare_arguments_of_common_functions);
    tcase_add_test(tests, shares_host_memory_through_views);
    tcase_add_test(tests, names_its_failures);
    tcase_add_test(tests, compiles_elsewhere_where_it_can);
    tcase_add_test(tests, says_why_there_is_no_device);
}
