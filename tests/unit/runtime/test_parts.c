#include "base/text.h"
#include "runtime/module.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KERNELS = 7 };

static const char text[] = "start\n\nmore\n\nk0\n\nk1\n\nk2 {\n}\n\nk3\n\nk4\n\nk5\n\nk6\n";

/* The binary is the text, unless that holds the kernel which the device names. */
static pf_status compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    if (strstr(source->text, (const char *)device)) {
        (void)snprintf(report->text, sizeof report->text, "rejected");
        return PF_SYSTEM;
    }
    *binary = strdup(source->text);
    *bytes = strlen(source->text);
    return PF_OK;
}

static pf_module_source source_of(const int *lengths) {
    const pf_kernel **kernels = NEW_ARRAY(test_arena, const pf_kernel *, KERNELS);
    for (int i = 0; i < KERNELS; i++) {
        kernels[i] = arena_copy(test_arena, &(pf_kernel){.instruction_count = lengths[i]}, 1,
                                sizeof(pf_kernel));
    }
    return (pf_module_source){sizeof(pf_module_source), text, KERNELS, kernels};
}

static Bytes compiled(const int *lengths, int most, const char *rejected) {
    Device device = {test_arena, {.compile = compile}, (pf_backend_device *)rejected, .name = "d"};
    const pf_module_source source = source_of(lengths);
    return parts_compile(test_arena, &device, &source, most);
}

static const int uneven[KERNELS] = {9000, 10, 10, 3000, 10, 10, 500};

START_TEST(each_kernel_is_in_one_part_after_the_start) {
    const int most = _i;
    const Parts parts = parts_of_binary(test_arena, compiled(uneven, most, "none"), KERNELS);
    ck_assert(parts.count <= most && (parts.count > 1) == (most > 1));
    const size_t start = strlen("start\n\nmore\n");
    Text joined = {.arena = test_arena};
    text_append(&joined, text, start);
    EACH(part, parts) {
        ck_assert_mem_eq(part->binary.data, text, start);
        ck_assert_int_eq(part->binary.data[start + 2] - '0', part->first);
        text_append(&joined, part->binary.data + start, part->binary.size - start);
    }
    ck_assert_str_eq(text_string(&joined), text);
}
END_TEST

START_TEST(a_cut_binary_has_no_parts) {
    const Bytes whole = compiled(uneven, 3, "none");
    for (size_t size = strlen("PFPARTS1"); size < whole.size; size++) {
        ck_assert_int_eq(parts_of_binary(test_arena, (Bytes){whole.data, size}, KERNELS).count, 0);
    }
    ck_assert_int_eq(parts_of_binary(test_arena, whole, KERNELS + 1).count, 0);
}
END_TEST

/* Gives as registers the number of the first kernel in the binary. */
static pf_status measure(pf_backend_device *device, const void *binary, size_t bytes,
                         const pf_kernel *kernel, pf_kernel_usage *usage, pf_report *report) {
    (void)device, (void)kernel, (void)report;
    usage->vector_registers = ((const char *)memchr(binary, 'k', bytes))[1] - '0';
    return PF_OK;
}

START_TEST(each_kernel_is_measured_in_its_own_part) {
    const Parts parts = parts_of_binary(test_arena, compiled(uneven, 3, "none"), KERNELS);
    Device device = {test_arena, {.measure = measure}};
    Plan plan = {0};
    for (int i = 0; i < KERNELS; i++) {
        PUSH(test_arena, plan.kernels, NULL);
    }
    const pf_kernel_usage *usages = module_measure(test_arena, &device, &plan, parts);
    EACH(part, parts) {
        for (int i = 0; i < part->count; i++) {
            ck_assert_int_eq(usages[part->first + i].vector_registers, part->first);
        }
    }
}
END_TEST

static void compile_rejecting(void *kernel) {
    compiled(uneven, 3, kernel);
}

START_TEST(a_failure_on_another_thread_is_reported) {
    expect_failure(compile_rejecting, "k6", PF_SYSTEM, "d: rejected");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_kernel_is_in_one_part_after_the_start, 1, KERNELS + 3);
    tcase_add_test(tests, a_cut_binary_has_no_parts);
    tcase_add_test(tests, each_kernel_is_measured_in_its_own_part);
    tcase_add_test(tests, a_failure_on_another_thread_is_reported);
}
