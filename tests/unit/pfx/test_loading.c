/* Choosing a target for a device, and where the weights then lie. */
#include "api/runtime/model.h"
#include "api/runtime/program.h"
#include "backends/builtin.h"
#include "pfx/choose.h"
#include "runtime/processor.h"
#include "sample.h"
#include "support.h"

#include <stdio.h>

static const pf_device_info cpu = {.name = "some CPU",
                                   .driver = "some driver",
                                   .kind = PF_DEVICE_CPU,
                                   .compute_units = 1,
                                   .wave_size = 1,
                                   .max_group_size = 1};
static const pf_device_info gpu = {.target = "gfx1100",
                                   .kind = PF_DEVICE_GPU,
                                   .features = PF_HAS_SHUFFLE,
                                   .compute_units = 1,
                                   .wave_size = 32,
                                   .max_group_size = 1024,
                                   .matrix_unit = PF_MATRIX_WMMA_FULL,
                                   .local_memory_bytes = 1 << 16};

static pf_device_info present[2];

static pf_status count_devices(int32_t *count, pf_report *report) {
    (void)report;
    *count = COUNT_OF(present);
    return PF_OK;
}

static pf_status open_device(int32_t index, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    (void)device, (void)report;
    *info = present[index];
    return PF_OK;
}

static void close_device(pf_backend_device *device) {
    (void)device;
}

static Choice choose(const Pfx *pfx, const char *name) {
    const pf_backend backend = {sizeof backend,
                                .name = "hip",
                                .count_devices = count_devices,
                                .open = open_device,
                                .close = close_device,
                                .open_target = builtin_backends[0]->open_target};
    return pfx_choose(test_arena, pfx, (const pf_backend *[]){&backend, NULL}, name);
}

static void choose_for_second(void *pfx) {
    choose(pfx, "hip:1");
}

START_TEST(the_device_is_the_one_that_the_file_is_for) {
    Pfx *pfx = version_1();
    present[0] = cpu, present[1] = gpu;
    Choice choice = choose(pfx, NULL);
    ck_assert_str_eq(choice.device->name, "hip:1");
    ck_assert(choice.target == &pfx->targets.items[FOR_GFX1100] && choice.binary_fits);

    (void)snprintf(present[1].target, sizeof present[1].target, "gfx1101");
    choice = choose(pfx, NULL);
    ck_assert(choice.target == &pfx->targets.items[FOR_GFX1100] && !choice.binary_fits);

    present[0] = gpu, present[1] = cpu;
    pfx->targets.count = 1;
    ck_assert_str_eq(choose(pfx, NULL).device->name, "hip:1");
    ck_assert_str_eq(choose(pfx, "hip:0").device->name, "hip:0");
}
END_TEST

START_TEST(a_discrete_gpu_comes_before_one_whose_binary_fits) {
    Pfx *pfx = version_1();
    present[0] = present[1] = gpu;
    present[1].peak_gflops = 1;
    ck_assert_str_eq(choose(pfx, NULL).device->name, "hip:1");
    present[1].features |= PF_IS_INTEGRATED;
    (void)snprintf(present[0].target, sizeof present[0].target, "gfx1101");
    ck_assert_str_eq(choose(pfx, NULL).device->name, "hip:0");
}
END_TEST

START_TEST(a_device_must_have_what_the_kernels_use) {
    Pfx *pfx = version_1();
    pfx->targets.items++;
    pfx->targets.count = 1;
    const char *const words[] = {"hip:gfx1100 needs groups of 256", "bytes of local memory",
                                 "waves of 32", "shuffle_xor", "matrix cores"};
    for (int i = 0; i < COUNT_OF(words); i++) {
        present[1] = gpu;
        int32_t *const limits[] = {&present[1].max_group_size, NULL, &present[1].wave_size, NULL,
                                   &present[1].matrix_unit};
        if (limits[i]) {
            *limits[i] = 128;
        }
        present[1].local_memory_bytes *= i != 1;
        present[1].features *= i != 3;
        expect_failure(choose_for_second, pfx, PF_UNSUPPORTED, words[i]);
    }
}
END_TEST

START_TEST(a_binary_for_other_instructions_is_not_offered_to_the_driver) {
    Pfx *pfx = version_1();
    present[0] = cpu;
    PfxTarget *target = &pfx->targets.items[FOR_CPU];
    target->backend = "hip";
    target->device = cpu.name;
    target->driver = cpu.driver;
    target->instruction_set = host_instruction_set(test_arena, &cpu);
    const char **facts[] = {&target->instruction_set, &target->device, &target->driver,
                            &target->backend};
    for (int i = 0; i < COUNT_OF(facts); i++) {
        ck_assert(choose(pfx, "hip:0").binary_fits);
        const char *same = *facts[i];
        *facts[i] = string_printf(test_arena, "%s 1", same);
        ck_assert(!choose(pfx, "hip:0").binary_fits);
        *facts[i] = same;
    }
}
END_TEST

static void must(pf_error *error) {
    ck_assert_msg(!error, "%s", pf_error_message(error));
}

static double element_after_run(pf_program *program, size_t output) {
    must(pf_run(program));
    return pf_tensor_element(pf_output(program, output), 0);
}

static int regions_within(const Executable *executable, Bytes file) {
    int count = 0;
    for (int i = 0; i < executable->plan->buffers.count; i++) {
        count += (uintptr_t)executable->weights->regions[i].host - (uintptr_t)file.data < file.size;
    }
    return count;
}

START_TEST(a_program_uses_the_mapped_file_and_outlives_its_model) {
    enum { PLUS_CALLS = 5 }; /* the output that holds the sum of six counters */
    pf_model *model = NULL;
    pf_tensors *samples = NULL;
    pf_program *program = NULL;
    must(pf_model_load(VERSION_1, &model));
    ck_assert_str_eq(pf_model_tag(model, PF_GRAPH), "{\"graph\": 1}");
    must(pf_model_samples(model, &samples));
    must(pf_compile(model, &(pf_options){sizeof(pf_options), .device = "cpu"}, &program));
    ck_assert_int_eq(regions_within(program->executable, model->mapping->bytes), 1);
    pf_model_free(model);

    for (size_t i = 0; i < pf_tensors_count(samples); i++) {
        must(pf_bind(program, pf_tensors_name(samples, i), pf_tensors_at(samples, i)));
    }
    double first = element_after_run(program, PLUS_CALLS);
    ck_assert_double_eq_tol(element_after_run(program, PLUS_CALLS), first + 6, 1e-4);
    must(pf_state_reset(program));
    ck_assert_double_eq(element_after_run(program, PLUS_CALLS), first);
    pf_program_free(program);
    pf_tensors_free(samples);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_device_is_the_one_that_the_file_is_for);
    tcase_add_test(tests, a_discrete_gpu_comes_before_one_whose_binary_fits);
    tcase_add_test(tests, a_device_must_have_what_the_kernels_use);
    tcase_add_test(tests, a_binary_for_other_instructions_is_not_offered_to_the_driver);
    tcase_add_test(tests, a_program_uses_the_mapped_file_and_outlives_its_model);
}
