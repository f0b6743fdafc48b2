#include "fixture.h"

#include "frontend/archive.h"
#include "ir/builder.h"
#include "support.h"

#include <string.h>

static Builder builder_in(Graph *graph, const char *module, int line) {
    MetaField *fields = NEW_ARRAY(test_arena, MetaField, 2);
    fields[0] = (MetaField){"nn_module_stack", string_printf(test_arena, "key,%s,Layer", module)};
    fields[1] = (MetaField){"stack_trace",
                            string_printf(test_arena, "File \"model.py\", line %d, in f", line)};
    const Meta meta = {.fields = fields, .field_count = 2};
    return builder_at_end(graph, arena_copy(test_arena, &meta, 1, sizeof meta));
}

static Value *named(Value *value, const char *name) {
    node_rename(value->node, name);
    return value;
}

static Program *build_program(void) {
    static float five = 5;
    Program *program = program_new(test_arena);
    Graph *graph = program->graph;
    PUSH(test_arena, program->symbols, symbol_new(program->sizes, "s0", (Range){1, 64}));
    const Tensor start = tensor_dense(PF_FLOAT32, 1, &(int64_t){1}, &five);
    Value *calls = graph_add_input(
        graph, (Input){INPUT_BUFFER, "b_calls", "calls", true},
        &(Value){.dtype = PF_FLOAT32, .shape = shape_of_tensor(&start), .data = &start});
    const Shape shape = {2, {size_of_atom(program->symbols.items[0]), size_of(4)}};
    Value *x = graph_add_input(graph, (Input){INPUT_USER, "x"},
                               &(Value){.dtype = PF_FLOAT32, .shape = shape});
    Builder b = builder_in(graph, "first", 11);
    Value *scaled = named(CALL(&b, OP_MUL, x, 3.25), "scaled");
    b = builder_at_end(graph, &no_meta);
    calls = build_in_place(&b, &op_table[OP_ADD], (Arg[]){ARG(calls), ARG(1)}, 2)->results.items[0];
    b = builder_in(graph, "second", 12);
    Value *shifted = named(CALL(&b, OP_ADD, scaled, 7.5), "shifted");
    b = builder_at_end(graph, &no_meta);
    graph_add_output(graph, arg_value(named(CALL(&b, OP_MUL, shifted, calls), "result")));
    return program;
}

pf_model *load_fixture(void) {
    const char *path = string_printf(test_arena, "%s/model.pt2", test_folder());
    archive_write(test_arena, build_program(), path);
    pf_model *model = NULL;
    expect_success(pf_model_load(path, &model));
    return model;
}

pf_options test_options(void) {
    return (pf_options){
        .size = sizeof(pf_options), .device = "cpu", .cache_directory = test_folder()};
}

void expect_success(pf_error *error) {
    ck_assert_msg(!error, "%s", pf_error_message(error));
}

void expect_error(pf_error *error, pf_status status, const char *words) {
    ck_assert_msg(strstr(pf_error_message(error), words), "\"%s\" lacks \"%s\"",
                  pf_error_message(error), words);
    ck_assert_int_eq(pf_error_status(error), status);
    pf_error_free(error);
}
