/* Size classes and index widths: which launches have groups at which sizes. */
#include "codegen/codegen.h"
#include "ir/builder.h"
#include "passes/passes.h"
#include "plan/symbols.h"
#include "support.h"

static const pf_device_info cpu = {
    .kind = PF_DEVICE_CPU, .features = PF_HAS_FLOAT64, .compute_units = 4, .vector_bytes = 64};
static const pf_device_info gpu = {.kind = PF_DEVICE_GPU,
                                   .features = PF_HAS_SHUFFLE,
                                   .compute_units = 304,
                                   .wave_size = 64,
                                   .max_group_size = 1024,
                                   .local_memory_bytes = 64 << 10};

enum { WIDTH = 1024 };

/* Of relu(x), or of a linear layer if it has columns. */
static const Plan *plan_of_layer(const pf_device_info *device, Range rows, int64_t hint,
                                 int64_t columns) {
    Program *program = program_new(test_arena);
    Builder b = builder_at_end(program->graph, &no_meta);
    Symbol *symbol = symbol_new(program->sizes, "s0", rows);
    symbol->has_hint = true;
    symbol->hint = hint;
    PUSH(test_arena, program->symbols, symbol);
    Value type = {.dtype = PF_FLOAT32, .shape = {2, {size_of_atom(symbol), size_of(WIDTH)}}};
    Value *x = graph_add_input(program->graph, (Input){.kind = INPUT_USER, .name = "x"}, &type);
    if (columns) {
        Tensor *weight = NEW(test_arena, Tensor);
        *weight = tensor_new(test_arena, PF_FLOAT32, 2, (int64_t[]){columns, WIDTH});
        x = CALL(&b, OP_LINEAR, x, graph_add_constant(program->graph, "w", weight));
    }
    graph_add_output(program->graph, arg_value(CALL(&b, OP_RELU, x)));
    prepare_for_codegen(program, true, NULL);
    return generate_plan(program, device, &(CodegenOptions){0});
}

/* The one launch that writes the output at this many rows. */
static const pf_kernel *last_kernel(const Plan *plan, int64_t rows) {
    Solver *solver = solver_new(test_arena, plan);
    solver_solve(solver, test_arena, &(Measure){{rows, WIDTH}});
    const pf_kernel *found = NULL;
    EACH(step, plan->steps) {
        EACH(buffer, step->buffers) {
            if (*buffer == plan->outputs.items[0].buffer && solver_extent(solver, step->groups)) {
                ck_assert_ptr_null(found);
                found = plan->kernels.items[step->kernel];
            }
        }
    }
    ck_assert_ptr_nonnull(found);
    return found;
}

static bool has_wide_addresses(const pf_kernel *kernel) {
    bool wide = false;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const pf_instruction *at = &kernel->instructions[i];
        wide |= at->op == PF_OP_STORE && kernel->instructions[at->a].dtype == PF_INT64;
    }
    return wide;
}

START_TEST(each_number_of_rows_has_exactly_one_kernel_and_all_share_the_weights) {
    const int64_t columns = _i & 2 ? 1000 : 1024;
    const Plan *plan = plan_of_layer(_i & 1 ? &gpu : &cpu, (Range){1, INT64_MAX}, 2, columns);
    for (int64_t rows = 1; rows < 1100; rows++) {
        last_kernel(plan, rows);
    }
    ck_assert_ptr_ne(last_kernel(plan, 1), last_kernel(plan, 4096));
    int64_t elements = 0;
    EACH(buffer, plan->buffers) {
        elements += buffer->role == BUFFER_CONSTANT ? buffer->count.constant : 0;
    }
    ck_assert_int_ge(elements, columns * WIDTH);
    ck_assert_int_le(elements, (int64_t)WIDTH * WIDTH);
}
END_TEST

START_TEST(a_range_within_one_class_has_one_launch) {
    ck_assert_int_eq(plan_of_layer(&cpu, (Range){8, 500}, 8, 64)->kernels.count, 1);
}
END_TEST

START_TEST(indices_are_wide_only_for_sizes_that_need_it) {
    const Plan *plan = plan_of_layer(&gpu, (Range){1, INT64_MAX}, 2, _i ? WIDTH : 0);
    for (int64_t rows = 1; rows < (int64_t)1 << 30; rows += rows / 8 + 1) {
        const bool wide = has_wide_addresses(last_kernel(plan, rows));
        ck_assert(wide || rows * WIDTH <= INT32_MAX);
        ck_assert(!wide || rows * WIDTH > INT32_MAX / 16);
    }
}
END_TEST

START_TEST(a_bounded_size_needs_no_wide_twin) {
    ck_assert_int_eq(plan_of_layer(&gpu, (Range){1, 8192}, 2, 0)->kernels.count, 1);
}
END_TEST

START_TEST(a_large_sample_shapes_the_kernel) {
    const pf_kernel *usual = plan_of_layer(&cpu, (Range){8, 512}, 8, WIDTH)->kernels.items[0];
    const pf_kernel *large = plan_of_layer(&cpu, (Range){8, 512}, 512, WIDTH)->kernels.items[0];
    ck_assert_int_ne(usual->instruction_count, large->instruction_count);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_number_of_rows_has_exactly_one_kernel_and_all_share_the_weights,
                        0, 4);
    tcase_add_test(tests, a_range_within_one_class_has_one_launch);
    tcase_add_loop_test(tests, indices_are_wide_only_for_sizes_that_need_it, 0, 2);
    tcase_add_test(tests, a_bounded_size_needs_no_wide_twin);
    tcase_add_test(tests, a_large_sample_shapes_the_kernel);
}
