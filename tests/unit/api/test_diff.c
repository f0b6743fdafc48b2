/* Faults are planted by a backend that wraps OpenCL's and alters a number in the source. */
#include "backends/builtin.h"
#include "backends/opencl/opencl.h"
#include "base/text.h"
#include "fixture.h"
#include "support.h"

#include <string.h>

static pf_backend faulty_backend;

/* The linker takes this in place of the library's list. */
const pf_backend *const builtin_backends[] = {&opencl_backend, &faulty_backend, NULL};

/* The number that goes wrong, and one that must occur too, in the same kernel. */
static const char *victim, *accomplice;

static void plant_fault(char *text, const pf_module_source *source) {
    for (int i = 0; i < source->kernel_count; i++) {
        const char *name = source->kernels[i]->name;
        char *start = strstr(text, string_printf(test_arena, " %s_body(", name));
        start = start ? start : strstr(text, string_printf(test_arena, " %s(", name));
        char *end = start ? strstr(start, "\n}") : NULL;
        ck_assert_ptr_nonnull(end);
        if (!memmem(start, (size_t)(end - start), accomplice, strlen(accomplice))) {
            continue;
        }
        for (char *at = strstr(start, victim); at && at < end; at = strstr(at, victim)) {
            *at = '9';
        }
    }
}

static pf_status compile_with_fault(pf_backend_device *device, const pf_module_source *source,
                                    void **binary, size_t *bytes, pf_report *report) {
    pf_module_source altered = *source;
    char *text = (char *)string_copy(test_arena, source->text);
    plant_fault(text, source);
    altered.text = text;
    return opencl_backend.compile(device, &altered, binary, bytes, report);
}

static pf_error *diff_with_fault(const char *number, const char *only_beside, char **report) {
    faulty_backend = opencl_backend;
    faulty_backend.name = "faulty";
    faulty_backend.compile = compile_with_fault;
    victim = number;
    accomplice = only_beside;

    pf_options reference = test_options();
    pf_options subject = reference;
    subject.device = "faulty:0";
    pf_model *model = load_fixture();
    pf_tensors *inputs = NULL;
    expect_success(pf_tensors_new(&inputs));
    expect_success(pf_tensors_add(
        inputs, "x", &(pf_tensor){PF_FLOAT32, 2, (int64_t[]){1, 4}, (float[]){0, 1, 2, 3}}));
    pf_error *error = pf_diff(
        model, inputs, &(pf_comparison){sizeof(pf_comparison), &subject, &reference}, report);
    pf_tensors_free(inputs);
    pf_model_free(model);
    return error;
}

START_TEST(a_planted_fault_is_pinned_to_its_node) {
    char *report = NULL;
    expect_error(diff_with_fault("7.5", "", &report), PF_MISMATCH,
                 "is shifted (aten.add.Tensor)\n"
                 "  module: second\n"
                 "  source: model.py:12\n"
                 "  value:  float32[1, 4], of which 4 elements differ\n"
                 "  error:  up to 2; SQNR 16.2 dB\n"
                 "  first:  at [0, 0], 9.5 where the reference has 7.5");
    ck_assert_ptr_null(report);
}
END_TEST

START_TEST(so_is_one_that_only_fusion_brings_out) {
    char *report = NULL;
    pf_error *error = diff_with_fault("7.5", "3.25", &report);
    ck_assert_ptr_nonnull(strstr(pf_error_message(error), "is shifted ("));
    expect_error(error, PF_MISMATCH, "only when it is fused");
}
END_TEST

START_TEST(without_a_fault_all_values_agree) {
    char *report = NULL;
    expect_success(diff_with_fault("no such number", "", &report));
    ck_assert_str_eq(report, "all 4 values agree exactly\n");
    pf_text_free(report);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_planted_fault_is_pinned_to_its_node);
    tcase_add_test(tests, so_is_one_that_only_fusion_brings_out);
    tcase_add_test(tests, without_a_fault_all_values_agree);
}
