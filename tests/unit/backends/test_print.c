#include "backends/rig.h"
#include "base/text.h"

#include <string.h>

static const pf_dialect plain_c = {.size = sizeof plain_c};

/* One kernel that stores a constant, launched once for each of these nodes. */
static Plan *plan_of(const Origin *origins, int count) {
    Draft draft = {test_arena};
    const int out = draft_memory(&draft, PF_SPACE_GLOBAL, PF_FLOAT32, 1, true);
    draft_store(&draft, out, draft_index(&draft, 0), draft_constant(&draft, PF_FLOAT32, 1, 0.1));
    Plan *plan = draft_plan(&draft, 1);
    for (int i = 0; i < count; i++) {
        Step step = {STEP_LAUNCH};
        PUSH(test_arena, step.origins, i);
        PUSH(test_arena, step.origins, 0);
        PUSH(test_arena, plan->origins, origins[i]);
        PUSH(test_arena, plan->steps, step);
    }
    return plan;
}

static void expect_text(const char *source, const char *words) {
    ck_assert_msg(strstr(source, words), "no \"%s\" in\n%.3000s", words, source);
}

START_TEST(heads_a_kernel_with_its_origins) {
    const Origin origin = {"add", "aten.add.Tensor", "block.0", "net.py:7", "{\"a\": 1}"};
    const Plan *plan = plan_of(&origin, 1);
    expect_text(print_kernels_with_origins(test_arena, plan, &plain_c),
                "\n\n// add = aten.add.Tensor, in block.0, at net.py:7, tagged {\"a\": 1}\n"
                "void k0(\n    f32 *m0)\n{\n    m0[0] = 0.1f;\n}\n");
    ck_assert_str_eq(print_kernels(test_arena, plan, &plain_c),
                     print_kernels(test_arena, plan_of(NULL, 0), &plain_c));
}

static const char *random_text(uint64_t *seed) {
    static const char awkward[] = "/?*?\\\n\r\f\xe2\x80\xa8 x%";
    char *text = NEW_ARRAY(test_arena, char, 300);
    for (int64_t i = random_between(seed, 0, 298); i >= 0; i--) {
        text[i] = awkward[random_between(seed, 0, sizeof awkward - 2)];
    }
    return text;
}

START_TEST(keeps_the_archives_text_inside_one_comment) {
    uint64_t seed = 1;
    const char *bare = print_kernels(test_arena, plan_of(NULL, 0), &plain_c);
    for (int trial = 0; trial < 300; trial++) {
        const Origin origin = {random_text(&seed), random_text(&seed), random_text(&seed),
                               random_text(&seed), random_text(&seed)};
        const char *source = print_kernels_with_origins(test_arena, plan_of(&origin, 1), &plain_c);
        const char *start = strstr(source, "//"), *end = strchr(start, '\n');
        ck_assert_str_eq(
            string_printf(test_arena, "%.*s%s", (int)(start - source), source, end + 1), bare);
        ck_assert(!strstr(source, "??") && !strstr(source, "*/") && !strstr(source, "/*"));
        ck_assert_int_lt(end - start, 900);
        while (start < end && *start >= ' ' && *start <= '~' && *start != '\\') {
            start++;
        }
        ck_assert_ptr_eq(start, end);
    }
}

START_TEST(lists_only_so_many_origins) {
    enum { NODES = 500 };
    Origin *origins = NEW_ARRAY(test_arena, Origin, NODES);
    for (int i = 0; i < NODES; i++) {
        origins[i].name = string_printf(test_arena, "n%d", i);
    }
    expect_text(print_kernels_with_origins(test_arena, plan_of(origins, NODES), &plain_c),
                "// n23\n// and 476 more nodes\n");
}

static void print_plainly(void *plan) {
    print_kernels(test_arena, plan, &plain_c);
}

START_TEST(refuses_what_the_dialect_cannot_spell) {
    Draft draft = {test_arena};
    draft_op(&draft, PF_OP_BARRIER, NO_DTYPE, 0, UNUSED, UNUSED, UNUSED, 0);
    expect_failure(print_plainly, draft_plan(&draft, 1), PF_UNSUPPORTED,
                   "no spelling for operation 36");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, heads_a_kernel_with_its_origins);
    tcase_add_test(tests, keeps_the_archives_text_inside_one_comment);
    tcase_add_test(tests, lists_only_so_many_origins);
    tcase_add_test(tests, refuses_what_the_dialect_cannot_spell);
}
