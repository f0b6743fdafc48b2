/* What plans look like: what is fused, shared and packed. Their answers are tested against PyTorch.
 */
#include "codegen/codegen.h"
#include "ir/builder.h"
#include "passes/passes.h"
#include "support.h"

static Program *program;
static Builder builder;
static Builder *const b = &builder;

static void start(void) {
    program = program_new(test_arena);
    builder = builder_at_end(program->graph, &no_meta);
}

static Value *input(Ints sizes) {
    Value type = {.dtype = PF_FLOAT32};
    EACH(size, sizes) {
        shape_push(&type.shape, *size);
    }
    const char *name = string_printf(test_arena, "x%d", program->graph->inputs.count);
    return graph_add_input(program->graph, (Input){.kind = INPUT_USER, .name = name}, &type);
}

static Value *weight(Ints sizes) {
    int64_t dims[MAX_RANK];
    for (int d = 0; d < sizes.count; d++) {
        dims[d] = sizes.items[d].constant;
    }
    Tensor *tensor = NEW(test_arena, Tensor);
    *tensor = tensor_new(test_arena, PF_FLOAT32, sizes.count, dims);
    for (int64_t i = 0; i < tensor_count(tensor); i++) {
        ((float *)tensor->data)[i] = 0.5F;
    }
    return graph_add_constant(program->graph, "w", tensor);
}

static const Plan *plan_for(Value *output) {
    static const pf_device_info device = {
        .kind = PF_DEVICE_CPU, .features = PF_HAS_FLOAT64, .compute_units = 4, .vector_bytes = 32};
    graph_add_output(program->graph, arg_value(output));
    prepare_for_codegen(program, true, NULL);
    return generate_plan(program, &device, &(CodegenOptions){0});
}

/* The kernels' names in the order of their launches. */
static const char *launches(const Plan *plan) {
    Text names = {.arena = test_arena};
    EACH(step, plan->steps) {
        if (step->kind == STEP_LAUNCH) {
            text_printf(&names, "%s%s", names.length ? " " : "",
                        plan->kernels.items[step->kernel]->name);
        }
    }
    return text_string(&names);
}

static int count_buffers(const Plan *plan, BufferRole role) {
    int count = 0;
    EACH(buffer, plan->buffers) {
        count += buffer->role == role;
    }
    return count;
}

static bool divides_in_inner_loop(const pf_kernel *kernel) {
    bool divides = false;
    for (int i = 0; i < kernel->instruction_count && kernel->instructions[i].op != PF_OP_END; i++) {
        pf_op op = kernel->instructions[i].op;
        divides = op != PF_OP_LOOP && (divides || op == PF_OP_DIV || op == PF_OP_REM);
    }
    return divides;
}

START_TEST(views_are_only_index_arithmetic) {
    start();
    Value *heads =
        CALL(b, OP_PERMUTE, CALL(b, OP_VIEW, input(INTS(50, 96)), INTS(50, 3, 32)), INTS(1, 0, 2));
    Value *merged = CALL(
        b, OP_VIEW, CALL(b, OP_PERMUTE, CALL(b, OP_SLICE, heads, 1, 10), INTS(1, 0, 2)), INTS(-1));
    const Plan *plan = plan_for(CALL(b, OP_EXP, merged));
    ck_assert_str_eq(launches(plan), "map_0");
    ck_assert(!divides_in_inner_loop(plan->kernels.items[0]));
}
END_TEST

START_TEST(a_softmax_of_a_norm_is_one_kernel_with_nothing_between) {
    start();
    Value *normal = CALL(b, OP_LAYER_NORM, input(INTS(512, 384)), INTS(384), weight(INTS(384)));
    const Plan *plan = plan_for(CALL(b, OP_SOFTMAX, normal, -1));
    ck_assert_str_eq(launches(plan), "rows_0");
    ck_assert_int_eq(count_buffers(plan, BUFFER_TEMPORARY), 0);
}
END_TEST

START_TEST(equal_layers_share_a_kernel_with_their_epilogue) {
    start();
    Size rows = size_of(100);
    if (_i) {
        Symbol *symbol = symbol_new(program->sizes, "s0", (Range){4, 500}); /* one class */
        PUSH(test_arena, program->symbols, symbol);
        rows = size_of_atom(symbol);
    }
    Value *x = input(INTS(rows, 256));
    for (int layer = 0; layer < 3; layer++) {
        x = CALL(b, OP_ADD,
                 CALL(b, OP_GELU, CALL(b, OP_LINEAR, x, weight(INTS(256, 256)), weight(INTS(256)))),
                 x);
    }
    const Plan *plan = plan_for(x);
    /* Tiles may read past a varying number of rows in a temporary, but not in an input. */
    ck_assert_str_eq(launches(plan),
                     _i ? "matmul_0 matmul_1 matmul_1" : "matmul_0 matmul_0 matmul_0");
    ck_assert_int_eq(count_buffers(plan, BUFFER_CONSTANT), 6);
}
END_TEST

START_TEST(a_padded_window_needs_no_copy) {
    start();
    Value *x = CALL(b, OP_PERMUTE, input(INTS(1, 56, 56, 64)), INTS(0, 3, 1, 2));
    x = CALL(b, OP_CONV2D, x, weight(INTS(64, 64, 3, 3)), weight(INTS(64)), INTS(1, 1), INTS(1, 1));
    x = CALL(b, OP_MAX_POOL2D, CALL(b, OP_RELU, x), INTS(3, 3), INTS(2, 2), INTS(1, 1));
    ck_assert_str_eq(launches(plan_for(CALL(b, OP_PERMUTE, x, INTS(0, 2, 3, 1)))),
                     "winograd_0 window_1");
}
END_TEST

START_TEST(attention_stores_no_scores) {
    start();
    const bool is_long = _i;
    Value *x = input(INTS(2, 4, is_long ? 1000 : 100, 64));
    const Plan *plan = plan_for(CALL(b, OP_ATTENTION, x, x, x));
    ck_assert_str_eq(launches(plan), is_long ? "map_0 map_1 attention_2" : "attention_0");
    /* The packed keys and values. */
    ck_assert_int_eq(count_buffers(plan, BUFFER_TEMPORARY), is_long ? 2 : 0);
    EACH(buffer, plan->buffers) {
        ck_assert_int_lt(buffer->count.constant, 2 * shape_count(&x->shape).constant);
    }
}
END_TEST

START_TEST(spelled_out_attention_is_fused_but_not_across_a_wait) {
    start();
    const bool waits_between = _i;
    Value *x = input(INTS(2, 100, 64));
    Value *sum = CALL(b, OP_ALL_REDUCE, input(INTS(4)), "sum", "0");
    Value *scores = CALL(b, OP_BMM, x, CALL(b, OP_PERMUTE, x, INTS(0, 2, 1)));
    Value *weights = CALL(b, OP_SOFTMAX, scores, -1);
    Value *awaited = waits_between ? CALL(b, OP_WAIT, sum) : NULL;
    Value *attended = CALL(b, OP_BMM, weights, x);
    graph_add_output(program->graph, arg_value(awaited ? awaited : CALL(b, OP_WAIT, sum)));
    ck_assert_int_eq(!strstr(launches(plan_for(attended)), "attention"), waits_between);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, spelled_out_attention_is_fused_but_not_across_a_wait, 0, 2);
    tcase_add_test(tests, views_are_only_index_arithmetic);
    tcase_add_test(tests, a_softmax_of_a_norm_is_one_kernel_with_nothing_between);
    tcase_add_loop_test(tests, equal_layers_share_a_kernel_with_their_epilogue, 0, 2);
    tcase_add_test(tests, a_padded_window_needs_no_copy);
    tcase_add_loop_test(tests, attention_stores_no_scores, 0, 2);
}
