#include "base/printable.h"
#include "fixture.h"
#include "support.h"

#include <unistd.h>

static size_t node_named(const pf_model *model, const char *name) {
    size_t node = 0;
    while (node < pf_model_node_count(model) &&
           !string_equal(pf_model_node_name(model, node), name)) {
        node++;
    }
    return node;
}

START_TEST(tags_survive_passes_and_saving) {
    const char *tag = "{\"big\": 123456789012345678901234567890, \"odd\": NaN}";
    const char *path = string_printf(test_arena, "%s/tagged.pt2", test_folder());
    pf_model *model = load_fixture();
    expect_success(pf_model_set_tag(model, node_named(model, "shifted"), tag));
    expect_success(pf_model_set_tag(model, node_named(model, "scaled"), "{\"gone\": 1}"));
    expect_success(pf_model_set_tag(model, node_named(model, "scaled"), NULL));
    expect_success(pf_model_set_tag(model, PF_GRAPH, "{\"whole\": true}"));
    expect_success(pf_model_optimize(model, NULL, NULL));
    expect_success(pf_model_save(model, path));
    pf_model_free(model);

    expect_success(pf_model_load(path, &model));
    ck_assert_str_eq(pf_model_tag(model, PF_GRAPH), "{\"whole\": true}");
    ck_assert_uint_eq(pf_model_node_count(model), 4);
    for (size_t node = 0; node < pf_model_node_count(model); node++) {
        ck_assert_pstr_eq(pf_model_tag(model, node),
                          node == node_named(model, "shifted") ? tag : NULL);
    }
    pf_model_free(model);
}
END_TEST

START_TEST(a_failure_leaves_the_model_as_it_was) {
    pf_model *model = load_fixture();
    char *before = NULL;
    char *after = NULL;
    expect_success(pf_model_describe(model, PF_VIEW_GRAPH, NULL, &before));
    expect_error(pf_model_set_tag(model, 0, "{\"open\": "), PF_BAD_INPUT, "the tag");
    const char *const misspelt[] = {"word", "{\"a\": True}", "[01]",
                                    "1.",   "\"\\x\"",       "{\"\n\": 1}"};
    for (size_t i = 0; i < sizeof misspelt / sizeof *misspelt; i++) {
        expect_error(pf_model_set_tag(model, 0, misspelt[i]), PF_BAD_INPUT, "the tag");
    }
    expect_error(pf_model_set_tag(model, 4, "1"), PF_USAGE, "no node 4");
    pf_options options = {.size = sizeof options, .passes = "functionalize,nonsense"};
    expect_error(pf_model_optimize(model, &options, &after), PF_USAGE, "nonsense");
    ck_assert_ptr_null(after);
    expect_success(pf_model_describe(model, PF_VIEW_GRAPH, NULL, &after));
    ck_assert_str_eq(before, after);
    expect_success(pf_model_set_tag(model, 0, "[-0.5e+3, 0, NaN, null, {\"\\u00e9\": \"\"}]"));
    pf_text_free(before);
    pf_text_free(after);
    pf_model_free(model);
}
END_TEST

START_TEST(options_of_any_age_are_read) {
    struct {
        pf_options known;
        int64_t future;
    } newer = {{.size = sizeof newer}, 0};
    pf_options older = {.size = offsetof(pf_options, passes), .passes = "beyond its size"};
    pf_model *model = load_fixture();
    expect_success(pf_model_optimize(model, &older, NULL));
    expect_success(pf_model_optimize(model, &newer.known, NULL));
    newer.future = 1;
    expect_error(pf_model_optimize(model, &newer.known, NULL), PF_UNSUPPORTED, "later Portfire");
    expect_error(pf_model_optimize(model, &(pf_options){0}, NULL), PF_USAGE, "sizeof(pf_options)");
    pf_model_free(model);
}
END_TEST

START_TEST(null_arguments_are_errors) {
    pf_model *model = (pf_model *)&model;
    pf_program *program = NULL;
    expect_error(pf_model_load(NULL, &model), PF_USAGE, "path must not be NULL");
    ck_assert_ptr_null(model);
    expect_error(pf_model_load("model.pt2", NULL), PF_USAGE, "model must not be NULL");
    expect_error(pf_compile(NULL, NULL, &program), PF_USAGE, "model");
    expect_error(pf_run(NULL), PF_USAGE, "program");
    expect_error(pf_bind(NULL, "x", NULL), PF_USAGE, "program");
    ck_assert_ptr_null(pf_output(NULL, 0));
    pf_program_free(NULL);
    pf_model_free(NULL);
    pf_tensors_free(NULL);
}
END_TEST

START_TEST(tensor_lists_own_their_memory) {
    const char *path = string_printf(test_arena, "%s/list.safetensors", test_folder());
    int16_t data[] = {1, -2, 3, -4, 5, -6};
    pf_tensor tensor = {PF_INT16, 2, (int64_t[]){2, 3}, data};
    pf_tensors *tensors = NULL;
    expect_success(pf_tensors_new(&tensors));
    expect_success(pf_tensors_add(tensors, "a", &tensor));
    data[5] = 0;
    expect_error(pf_tensors_add(tensors, "a", &tensor), PF_USAGE, "two tensors named 'a'");
    expect_error(pf_tensors_add(tensors, "b", &(pf_tensor){0}), PF_USAGE, "no pf_dtype");
    expect_error(pf_tensors_add(tensors, "b", &(pf_tensor){PF_BOOL}), PF_USAGE, "data");
    expect_success(pf_tensors_save(tensors, path));
    pf_tensors_free(tensors);

    expect_success(pf_tensors_load(path, &tensors));
    ck_assert_str_eq(pf_tensors_name(tensors, 0), "a");
    ck_assert_int_eq(pf_tensor_count(pf_tensors_at(tensors, 0)), 6);
    ck_assert_double_eq(pf_tensor_element(pf_tensors_at(tensors, 0), 5), -6);
    ck_assert_ptr_null(pf_tensors_at(tensors, 1));
    pf_tensors_free(tensors);
}
END_TEST

START_TEST(messages_cannot_drive_a_terminal) {
    pf_model *model = NULL;
    expect_error(pf_model_load("\033[2Jcaf\303\251", &model), PF_BAD_INPUT, "\\x1b[2Jcaf\303\251");
    /* A C1 control, a right-to-left override, an overlong slash, a surrogate and a cut sequence. */
    ck_assert_str_eq(
        printable(test_arena, "\302\233|\342\200\256|\300\257|\355\240\200|\n|\342\200"),
        "\\xc2\\x9b|\\xe2\\x80\\xae|\\xc0\\xaf|\\xed\\xa0\\x80|\\x0a|\\xe2\\x80");
}
END_TEST

START_TEST(an_archive_that_is_overwritten_is_an_error) {
    const char *path = string_printf(test_arena, "%s/live.pt2", test_folder());
    pf_model *model = load_fixture();
    expect_success(pf_model_save(model, path));
    pf_model_free(model);
    expect_success(pf_model_load(path, &model));
    ck_assert_int_eq(truncate(path, 10), 0);

    const pf_options options = test_options();
    expect_error(pf_compile(model, &options, &(pf_program *){0}), PF_BAD_INPUT, "overwritten");
    expect_error(pf_model_samples(model, &(pf_tensors *){0}), PF_BAD_INPUT, "overwritten");
    expect_error(pf_model_optimize(model, NULL, NULL), PF_BAD_INPUT, "overwritten");
    expect_error(pf_model_save(model, "/dev/null"), PF_BAD_INPUT, "overwritten");
    ck_assert_ptr_nonnull(pf_model_node_name(model, 0));
    pf_model_free(model);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, tags_survive_passes_and_saving);
    tcase_add_test(tests, a_failure_leaves_the_model_as_it_was);
    tcase_add_test(tests, an_archive_that_is_overwritten_is_an_error);
    tcase_add_test(tests, options_of_any_age_are_read);
    tcase_add_test(tests, null_arguments_are_errors);
    tcase_add_test(tests, tensor_lists_own_their_memory);
    tcase_add_test(tests, messages_cannot_drive_a_terminal);
}
