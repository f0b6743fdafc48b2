#include "runtime/distributed/groups.h"
#include "support.h"

/* As rank 2 of 4 finds the group "tp" of a broadcast from member 1. */
static Group find(const char *mapping) {
    const Communicator communicator = {.world = {NULL, 4, 2}};
    Step step = {.kind = STEP_START,
                 .message = "node b",
                 .collective = {COLLECTIVE_BROADCAST, REDUCE_NONE, "tp", .root = 1}};
    const Plan plan = {.steps = {&step, 1}};
    return groups_find(test_arena, &plan, &communicator, mapping).all.items[0].group;
}

static void try_mapping(void *mapping) {
    find(mapping);
}

START_TEST(a_rank_takes_the_list_that_holds_it) {
    const Group group = find("dp=0,2;tp=0,1;tp=3,2");
    ck_assert(group.count == 2 && group.own == 1 && group.ranks[0] == 3);
}
END_TEST

START_TEST(wrong_mappings_are_explained) {
    const char *const cases[][2] = {{"tp", "has no ="},
                                    {"tp=", "other than a list"},
                                    {"tp=1,", "other than a list"},
                                    {"tp=-1,2", "other than a list"},
                                    {"tp=1 2", "other than a list"},
                                    {"tp=2,2", "a rank twice"},
                                    {"tp=2,99999999999999999999", "the ranks are 0 to 3"},
                                    {"tp=1,2;tp=2,3", "in two groups named 'tp'"},
                                    {"tp=0,1", "no group of that name holds rank 2"},
                                    {NULL, "--group tp=0,1"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_failure(try_mapping, (void *)cases[i][0], PF_USAGE, cases[i][1]);
    }
    expect_failure(try_mapping, "tp=2", PF_BAD_INPUT, "exported for at least 2 ranks");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_rank_takes_the_list_that_holds_it);
    tcase_add_test(tests, wrong_mappings_are_explained);
}
