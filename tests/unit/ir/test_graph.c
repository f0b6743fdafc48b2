#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "support.h"

#include <string.h>

typedef struct Sample {
    Program *program;
    Builder b;
    Value *x; /* float32[n, 4] */
} Sample;

static Sample sample(Arena *arena) {
    Program *program = program_new(arena);
    Symbol *n = symbol_new(program->sizes, "n", (Range){2, 9});
    PUSH(arena, program->symbols, n);
    const Value type = {.dtype = PF_FLOAT32, .shape = {2, {size_of_atom(n), size_of(4)}}};
    Value *x = graph_add_input(program->graph, (Input){INPUT_USER, "x"}, &type);
    return (Sample){program, builder_at_end(program->graph, NULL), x};
}

static const char *printed(Program *program) {
    Text text = {.arena = test_arena};
    program_print(&text, program);
    return text_string(&text);
}

START_TEST(every_schema_parses_and_every_name_is_found) {
    Program *program = program_new(test_arena);
    for (int id = 0; id < OP_COUNT; id++) {
        bool in_place = false;
        ck_assert_ptr_nonnull(program_schema(program, &op_table[id]));
        const char *name = op_table[id].name;
        ck_assert_str_eq(program_find_op(program, name, &in_place)->name, name);
    }
}
END_TEST

START_TEST(in_place_names_go_both_ways) {
    static const char *const names[] = {"aten.add_.Tensor", "aten.pow_.Scalar",
                                        "aten.__iand__.Tensor", "aten.fill_diagonal_.default"};
    Program *program = program_new(test_arena);
    for (int i = 0; i < COUNT_OF(names); i++) {
        Node node = {0};
        node.op = program_find_op(program, names[i], &node.in_place);
        ck_assert(node.op && node.in_place);
        ck_assert_str_eq(node_target(test_arena, &node), names[i]);
    }
    ck_assert_ptr_null(program_find_op(program, "aten._.", &(bool){false}));
}
END_TEST

START_TEST(trying_out_an_expansion_leaves_no_trace) {
    Sample s = sample(test_arena);
    const Value *y = CALL(&s.b, OP_LAYER_NORM, s.x, INTS(4));
    ck_assert_str_eq(type_string(test_arena, y), "float32[n, 4]");
    ck_assert_int_eq(s.program->node_count, 1);
    ck_assert_int_eq(value_use_count(s.x), 1);
    ck_assert(get_float(y->node, "eps") == 1e-5);
}
END_TEST

START_TEST(an_expansion_takes_over_sizes_found_from_data) {
    Sample s = sample(test_arena);
    Value *picked = CALL(&s.b, OP_MASKED_SELECT, s.x, CALL(&s.b, OP_GT, s.x, s.x));
    const Size found = picked->shape.dims[0];
    graph_add_output(s.program->graph, ARG(picked));
    node_expand(picked->node);
    ck_assert_ptr_nonnull(size_as_symbol(found));
    ck_assert(size_same(s.program->graph->outputs.items[0].arg->value->shape.dims[0], found));
    program_verify(s.program, PF_SYSTEM);
}
END_TEST

static void string_for_ints(void *s) {
    BUILD(&((Sample *)s)->b, OP_PERMUTE, ((Sample *)s)->x, "dims");
}

static void number_in_tensor_list(void *s) {
    BUILD(&((Sample *)s)->b, OP_CAT, LIST(((Sample *)s)->x, 1));
}

static void missing_argument(void *s) {
    BUILD(&((Sample *)s)->b, OP_MUL, ((Sample *)s)->x);
}

static void result_outgrows_self(void *data) {
    Sample *s = data;
    const Arg args[] = {ARG(CALL(&s->b, OP_SELECT, s->x, 0, 0)), ARG(s->x)};
    build_in_place(&s->b, &op_table[OP_ADD], args, 2);
}

START_TEST(wrong_arguments_fail_cleanly) {
    Sample s = sample(test_arena);
    expect_failure(string_for_ints, &s, PF_BAD_INPUT, "'dims' must be a list");
    expect_failure(number_in_tensor_list, &s, PF_BAD_INPUT, "'tensors' must be");
    expect_failure(missing_argument, &s, PF_BAD_INPUT, "'other' is missing");
    expect_failure(result_outgrows_self, &s, PF_BAD_INPUT,
                   "cannot be written to a tensor of shape");
    program_verify(s.program, PF_SYSTEM);
}
END_TEST

START_TEST(a_copy_outlives_and_equals_its_original) {
    Arena *first = arena_new(test_arena);
    Sample s = sample(first);
    s.b.meta = meta_with_custom(first, &no_meta, "{\"a\": 1}");
    graph_add_mutation(s.program->graph, s.x, CALL(&s.b, OP_EXP, s.x));
    graph_add_output(s.program->graph, ARG(CALL(&s.b, OP_NONZERO, s.x)));
    require(&s.b, size_le(s.x->shape.dims[0], size_of(5)), "too long");
    const char *before = printed(s.program);
    Program *copy = program_copy(test_arena, s.program);
    arena_free(first);
    ck_assert_str_eq(printed(copy), before);
    ck_assert_ptr_nonnull(strstr(before, "exp: float32[n, 4] = aten.exp.default(x)  # {\"a\": 1}"));
    program_verify(copy, PF_SYSTEM);
}
END_TEST

static void verify(void *s) {
    program_verify(((Sample *)s)->program, PF_SYSTEM);
}

static void replace_by_other_type(void *data) {
    Sample *s = data;
    value_replace(s->x, CALL(&s->b, OP_NONZERO, s->x));
}

START_TEST(the_verifier_names_each_fault) {
    Sample s = sample(test_arena);
    Graph *graph = s.program->graph;
    Value *y = CALL(&s.b, OP_EXP, s.x), *z = CALL(&s.b, OP_NEG, y);
    y->dtype = PF_FLOAT64;
    expect_failure(verify, &s, PF_SYSTEM,
                   "'exp' is float64[n, 4], where float32[n, 4] is inferred");
    y->dtype = PF_FLOAT32;
    node_move(z->node, y->node);
    expect_failure(verify, &s, PF_SYSTEM, "no node ahead of it defines");
    node_move(z->node, NULL);
    graph->inputs.items[0].name = "w";
    expect_failure(verify, &s, PF_SYSTEM, "the signature calls 'x' by the name 'w'");
    graph->inputs.count = 0;
    expect_failure(verify, &s, PF_SYSTEM,
                   "'x' (float32[n, 4]), which has no place in the signature");
    graph->inputs.count = 1;
    value_rename(graph, s.x, "neg");
    ck_assert_str_eq(graph->inputs.items[0].name, "neg_1");
    program_verify(s.program, PF_SYSTEM);
    expect_failure(replace_by_other_type, &s, PF_SYSTEM, "cannot stand for");
}
END_TEST

START_TEST(merged_tags_stay_flat_and_exact) {
    const Meta a = {"{\"s\": \"],\\\"\"}"}, b = {"[1,  NaN]"}, c = {"3"}, untagged = {0};
    const Meta reloaded = {meta_merge(test_arena, (const Meta *[]){&a, &b}, 2)->custom};
    const Meta *all = meta_merge(test_arena, (const Meta *[]){&reloaded, &untagged, &b, &c}, 4);
    ck_assert_str_eq(all->custom, "{\"portfire.merged\": [{\"s\": \"],\\\"\"}, [1,  NaN], 3]}");
    ck_assert_int_eq(all->part_count, 4);
    ck_assert_str_eq(meta_merge(test_arena, (const Meta *[]){&untagged, &c}, 2)->custom, "3");
}
END_TEST

START_TEST(origins_are_read_from_the_archives_text) {
    const MetaField fields[] = {
        {"nn_module_stack", "a,,M;b,L['self'].blocks[slice(None, 2, None)].0,torch.nn.Linear"},
        {"stack_trace", "File \"/x/net.py\", line 12, in f\n  y\nFile "
                        "\"/p/site-packages/torch/nn/x.py\", line 3"}};
    const Meta meta = {.fields = fields, .field_count = COUNT_OF(fields)};
    ck_assert_str_eq(meta_module(test_arena, &meta), "blocks[slice(None, 2, None)].0");
    ck_assert_str_eq(meta_source_line(test_arena, &meta), "net.py:12");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_schema_parses_and_every_name_is_found);
    tcase_add_test(tests, in_place_names_go_both_ways);
    tcase_add_test(tests, trying_out_an_expansion_leaves_no_trace);
    tcase_add_test(tests, an_expansion_takes_over_sizes_found_from_data);
    tcase_add_test(tests, wrong_arguments_fail_cleanly);
    tcase_add_test(tests, a_copy_outlives_and_equals_its_original);
    tcase_add_test(tests, the_verifier_names_each_fault);
    tcase_add_test(tests, merged_tags_stay_flat_and_exact);
    tcase_add_test(tests, origins_are_read_from_the_archives_text);
}
