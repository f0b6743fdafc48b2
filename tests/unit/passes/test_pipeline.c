#include "ir/builder.h"
#include "passes/passes.h"
#include "support.h"

static Value *add_input(Program *program, const char *name, int64_t rows, int64_t columns) {
    const Value type = {.dtype = PF_FLOAT32, .shape = {2, {size_of(rows), size_of(columns)}}};
    return graph_add_input(program->graph, (Input){INPUT_USER, name}, &type);
}

static Value *add_weight(Program *program, int64_t rows, int64_t columns) {
    const Tensor data = tensor_new(test_arena, PF_FLOAT32, 2, (int64_t[]){rows, columns});
    for (int64_t i = 0; i < rows * columns; i++) {
        ((float *)data.data)[i] = (float)i;
    }
    return graph_add_constant(program->graph, "w", &data);
}

static int count_of_op(const Program *program, OpId id) {
    int count = 0;
    EACH_NODE(node, program->graph) {
        count += node->op->id == id;
    }
    return count;
}

START_TEST(code_generation_gets_primitives_and_the_very_same_weights) {
    Program *program = program_new(test_arena);
    Builder b = builder_at_end(program->graph, NULL);
    Value *w = add_weight(program, 64, 32), *x = add_input(program, "x", 2, 32);
    const void *stored = w->data->data;
    Value *y = CALL(&b, OP_LINEAR, x, CALL(&b, OP_CLONE, w));
    build_in_place(&b, &op_table[OP_RELU], (Arg[]){ARG(y)}, 1);
    graph_add_output(program->graph, ARG(y));
    prepare_for_codegen(program, _i, NULL);
    EACH_NODE(node, program->graph) {
        ck_assert(node->op->infer && !node->in_place);
    }
    ck_assert_int_eq(program->graph->inputs.count, 2);
    ck_assert_ptr_eq(program->graph->inputs.items[0].value->data->data, stored);
}
END_TEST

START_TEST(linears_of_one_input_become_one_product) {
    Program *program = program_new(test_arena);
    Builder b = builder_at_end(program->graph, NULL);
    Value *x = add_input(program, "x", 2, 8);
    for (int rows = 1; rows <= 3; rows++) {
        graph_add_output(program->graph, ARG(CALL(&b, OP_LINEAR, x, add_weight(program, rows, 8))));
    }
    prepare_for_codegen(program, true, NULL);
    ck_assert_int_eq(count_of_op(program, OP_BMM), 1);
    ck_assert_int_eq(program->graph->inputs.count, 2);
    const Tensor *joined = program->graph->inputs.items[0].value->data;
    ck_assert_int_eq(joined->sizes[0], 6);
    ck_assert(((const float *)joined->data)[47] == 23);
}
END_TEST

START_TEST(a_buffer_that_changes_is_no_constant) {
    Program *program = program_new(test_arena);
    Builder b = builder_at_end(program->graph, NULL);
    const Tensor data = tensor_new(test_arena, PF_FLOAT32, 0, NULL);
    Value *total = graph_add_input(program->graph, (Input){INPUT_BUFFER, "total", "total"},
                                   &(Value){.dtype = PF_FLOAT32, .data = &data});
    graph_add_output(program->graph, ARG(CALL(&b, OP_EXP, total)));
    build_in_place(&b, &op_table[OP_ADD], (Arg[]){ARG(total), ARG(1.0)}, 2);
    prepare_for_codegen(program, true, NULL);
    ck_assert_int_eq(count_of_op(program, OP_EXP) + count_of_op(program, OP_ADD), 2);
    ck_assert_ptr_eq(program->graph->outputs.items[0].mutated, total);
}
END_TEST

/* The nodes ever made, and the metadata that they are left with, for a chain of slices that is
 * written at its end beside an unbind whose every piece is written. */
static int64_t work_for(int length) {
    Program *program = program_new(test_arena);
    Builder b = builder_at_end(program->graph, NULL);
    Value *base = CALL(&b, OP_NEG, add_input(program, "x", length + 1, 2)), *view = base;
    const Node *rows = BUILD(&b, OP_UNBIND, base);
    for (int i = 0; i < length; i++) {
        b.meta = NEW(test_arena, Meta);
        view = CALL(&b, OP_SLICE, view, 0, 1);
        build_in_place(&b, &op_table[OP_NEG], (Arg[]){ARG(rows->results.items[i])}, 1);
    }
    build_in_place(&b, &op_table[OP_EXP], (Arg[]){ARG(view)}, 1);
    graph_add_output(program->graph, ARG(base));
    run_passes(program, NULL, NULL);
    int64_t work = program->value_count;
    EACH_NODE(node, program->graph) {
        work += node->meta->part_count;
    }
    return work;
}

START_TEST(work_grows_linearly) {
    ck_assert_int_lt(work_for(2000), 11 * work_for(200));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, code_generation_gets_primitives_and_the_very_same_weights, 0, 2);
    tcase_add_test(tests, linears_of_one_input_become_one_product);
    tcase_add_test(tests, a_buffer_that_changes_is_no_constant);
    tcase_add_test(tests, work_grows_linearly);
}
