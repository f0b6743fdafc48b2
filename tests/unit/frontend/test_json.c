#include "frontend/json.h"
#include "support.h"

#include <math.h>
#include <string.h>

static const Json *parse(const char *text) {
    return json_parse_string(test_arena, text);
}

START_TEST(finds_members_and_items) {
    const Json *json = parse(" {\"ab\": [1, {\"a\": 2}, []], \"a\" : \"\\\\\", \"none\": null} ");
    ck_assert_int_eq(json->count, 3);
    ck_assert_str_eq(json_string(test_arena, json_get(json, "a")), "\\");
    ck_assert_int_eq(json_int(json_variant(json_at(json_get(json, "ab"), 1))), 2);
    ck_assert_str_eq(json_source(test_arena, json_get(json, "ab")), "[1, {\"a\": 2}, []]");
    ck_assert_ptr_null(json_find(json, "none"));
    ck_assert_ptr_null(json_find(json, "abc"));
}
END_TEST

START_TEST(reads_the_numbers_that_python_writes) {
    int64_t value;
    ck_assert(json_int(parse("-9223372036854775808")) == INT64_MIN);
    ck_assert(json_int(parse("9223372036854775807")) == INT64_MAX);
    ck_assert(!json_fits_int(parse("9223372036854775808"), &value));
    ck_assert(isnan(json_real(parse("NaN"))) && isnan(json_real(parse("\"NaN\""))));
    ck_assert(json_real(parse("-Infinity")) == -INFINITY);
    ck_assert(json_real(parse("\"Infinity\"")) == INFINITY);
}
END_TEST

START_TEST(reals_survive_printing) {
    const double values[] = {-0.0, 0.1, 1e-320, 1e16, 1.7976931348623157e308, -INFINITY};
    for (int i = 0; i < COUNT_OF(values); i++) {
        Text text = {.arena = test_arena};
        json_print_real(&text, values[i]);
        double again = json_real(parse(text.data));
        ck_assert_mem_eq(&again, &values[i], sizeof again);
    }
}
END_TEST

START_TEST(strings_survive_printing) {
    ck_assert_str_eq(json_string(test_arena, parse("\"\\u00e9\\t\\ud83d\\ude00\"")),
                     "\xc3\xa9\t\xf0\x9f\x98\x80");
    const char *source = "\"a\\\"\\\\\\n\\u0000\\u00e9\\ud83d\\ude00\\udc00\\ud800z\"";
    Text text = {.arena = test_arena};
    json_print_string(&text, json_string(test_arena, parse(source)));
    ck_assert_str_eq(text.data, source);
}
END_TEST

static void parse_only(void *text) {
    parse(text);
}

START_TEST(refuses_malformed_text) {
    const char *texts[] = {"",   "[1,]",    "[1 2]", "{\"a\" 1}", "{1: 2}",
                           "[1", "\"a\\\"", "{} x",  "[}"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        expect_failure(parse_only, (void *)texts[i], PF_BAD_INPUT, "JSON");
    }
    char deep[5000] = {0};
    memset(deep, '[', sizeof deep - 1);
    expect_failure(parse_only, deep, PF_UNSUPPORTED, "nests deeper");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, finds_members_and_items);
    tcase_add_test(tests, reads_the_numbers_that_python_writes);
    tcase_add_test(tests, reals_survive_printing);
    tcase_add_test(tests, strings_survive_printing);
    tcase_add_test(tests, refuses_malformed_text);
}
