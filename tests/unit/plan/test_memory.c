#include "plan/memory.h"
#include "support.h"

enum { ALIGNMENT = 64, MOST_BLOCKS = 300 };

static const int64_t no_limit = (int64_t)1 << 40;

static int64_t total(Slabs slabs) {
    int64_t bytes = 0;
    EACH(slab, slabs)
        bytes += *slab;
    return bytes;
}

static bool collide(const Block *a, const Block *b) {
    return a->life.first <= b->life.last && b->life.first <= a->life.last && a->slab == b->slab &&
           a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

static bool is_sound(const Block *blocks, int count, Slabs slabs, int64_t limit) {
    for (const Block *a = blocks; a < blocks + count; a++) {
        if (a->slab < 0 || a->slab >= slabs.count || a->offset < 0 || a->offset % ALIGNMENT ||
            a->offset + a->bytes > slabs.items[a->slab] || slabs.items[a->slab] > limit) {
            return false;
        }
        for (const Block *b = blocks; b < a; b++) {
            if (collide(a, b)) {
                return false;
            }
        }
    }
    return true;
}

/* As in a network: a value for each step, most of them read soon and a few much later. */
static int random_blocks(uint64_t *seed, Block *blocks) {
    int count = (int)random_between(seed, 1, MOST_BLOCKS);
    for (int i = 0; i < count; i++) {
        int span = (int)random_between(seed, 0, random_between(seed, 0, 9) ? 3 : 40);
        int64_t units = random_between(seed, 1, 7) << random_between(seed, 0, 8);
        blocks[i] = (Block){.bytes = ALIGNMENT * units, .life = {i, i + span}};
    }
    return count;
}

START_TEST(random_blocks_never_collide_and_waste_under_a_quarter) {
    Block blocks[MOST_BLOCKS];
    for (uint64_t case_seed = 1; case_seed <= 500; case_seed++) {
        uint64_t seed = case_seed;
        int count = random_blocks(&seed, blocks);
        Slabs slabs = place_blocks(test_arena, blocks, count, no_limit);
        int64_t least = largest_live_set(test_arena, blocks, count);
        ck_assert_msg(is_sound(blocks, count, slabs, no_limit), "seed %d", (int)case_seed);
        ck_assert_int_eq(slabs.count, 1);
        ck_assert_int_ge(total(slabs), least);
        ck_assert_msg(4 * total(slabs) <= 5 * least, "seed %d", (int)case_seed);
    }
}
END_TEST

START_TEST(no_block_straddles_two_slabs) {
    const int64_t limit = ALIGNMENT * (7 << 8);
    Block blocks[MOST_BLOCKS];
    int most_slabs = 0;
    for (uint64_t case_seed = 1; case_seed <= 100; case_seed++) {
        uint64_t seed = case_seed;
        int count = random_blocks(&seed, blocks);
        Slabs slabs = place_blocks(test_arena, blocks, count, limit);
        ck_assert_msg(is_sound(blocks, count, slabs, limit), "seed %d", (int)case_seed);
        most_slabs = slabs.count > most_slabs ? slabs.count : most_slabs;
    }
    ck_assert_int_gt(most_slabs, 1);
}
END_TEST

/* Blocks end in random order, which leaves more gaps than the placer keeps track of. There are also
 * too many for any later round to replace the first placement. */
START_TEST(thousands_of_gaps_lead_to_no_collision) {
    enum { CROWD = 6000, COUNT = 24000 };
    Block *blocks = NEW_ARRAY(test_arena, Block, COUNT);
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++) {
        int first = i < CROWD / 2 ? 0 : i;
        int span = i < CROWD ? (int)random_between(&seed, 0, CROWD) : 0;
        blocks[i] = (Block){ALIGNMENT * random_between(&seed, 1, 4), {first, first + span}};
    }
    Slabs slabs = place_blocks(test_arena, blocks, COUNT, no_limit);
    ck_assert(is_sound(blocks, 2 * CROWD, slabs, no_limit));
    ck_assert_int_le(total(slabs), 2 * largest_live_set(test_arena, blocks, COUNT));
}
END_TEST

START_TEST(many_small_gaps_do_not_crowd_out_large_ones) {
    enum { SMALL = 1200, COUNT = 24000, LARGE_BYTES = 1 << 20 };
    Block *blocks = NEW_ARRAY(test_arena, Block, COUNT);
    for (int i = 0; i < COUNT; i++) {
        blocks[i] = i < SMALL ? (Block){ALIGNMENT, {0, i % 2 ? 1 : COUNT}}
                              : (Block){LARGE_BYTES, {i, i + 1}};
    }
    ck_assert_int_lt(total(place_blocks(test_arena, blocks, COUNT, no_limit)),
                     3 * (int64_t)LARGE_BYTES);
}
END_TEST

START_TEST(memory_freed_last_is_reused_first) {
    Block blocks[] = {{64, {0, 1}}, {64, {0, 3}}, {64, {0, 2}}, {64, {4, 4}}};
    place_blocks(test_arena, blocks, COUNT_OF(blocks), no_limit);
    ck_assert_int_eq(blocks[3].offset, blocks[1].offset);
}
END_TEST

START_TEST(live_set_counts_both_ends_of_a_life) {
    Block blocks[] = {{64, {0, 1}}, {128, {1, 2}}, {256, {2, 2}}, {320, {3, 3}}};
    ck_assert_int_eq(largest_live_set(test_arena, blocks, COUNT_OF(blocks)), 128 + 256);
}
END_TEST

START_TEST(inputs_live_from_the_start_and_outputs_to_the_end) {
    const BufferRole roles[] = {BUFFER_TEMPORARY, BUFFER_OUTPUT, BUFFER_INPUT, BUFFER_TEMPORARY};
    const int used_by_step[] = {0, 1, 2, 0};
    Plan plan = {0};
    for (int i = 0; i < COUNT_OF(roles); i++) {
        Step step = {.kind = STEP_LAUNCH};
        PUSH(test_arena, step.buffers, used_by_step[i]);
        PUSH(test_arena, plan.steps, step);
        PUSH(test_arena, plan.buffers, (PlanBuffer){.role = roles[i]});
    }
    const Lifetime *lives = plan_lifetimes(test_arena, &plan);
    const Lifetime expected[] = {{0, 3}, {1, 4}, {0, 2}};
    ck_assert_mem_eq(lives, expected, sizeof expected);
    ck_assert_int_gt(lives[3].first, lives[3].last);
}
END_TEST

START_TEST(what_crosses_the_edge_of_a_loop_lives_all_round_it) {
    /* Buffer 0 enters the loop of steps 1 to 5, 1 stays inside it, and 2 leaves it. */
    static const int used[] = {0, -1, 0, 1, 2, -1, 2};
    Plan plan = {0};
    for (int i = 0; i < COUNT_OF(used); i++) {
        Step step = {.kind = i == 5 ? STEP_JUMP : STEP_LAUNCH, .destination = 1};
        if (used[i] >= 0) {
            PUSH(test_arena, step.buffers, used[i]);
        }
        PUSH(test_arena, plan.steps, step);
    }
    const Lifetime expected[] = {{0, 5}, {3, 3}, {1, 6}};
    for (int i = 0; i < COUNT_OF(expected); i++) {
        PUSH(test_arena, plan.buffers, (PlanBuffer){.role = BUFFER_TEMPORARY});
    }
    ck_assert_mem_eq(plan_lifetimes(test_arena, &plan), expected, sizeof expected);
}
END_TEST

START_TEST(an_input_outlasts_a_loop_that_starts_the_plan) {
    Plan plan = {0};
    Step use = {.kind = STEP_LAUNCH};
    PUSH(test_arena, use.buffers, 0);
    PUSH(test_arena, plan.buffers, (PlanBuffer){.role = BUFFER_INPUT});
    PUSH(test_arena, plan.steps, use);
    PUSH(test_arena, plan.steps, (Step){.kind = STEP_LAUNCH});
    PUSH(test_arena, plan.steps, (Step){.kind = STEP_JUMP, .destination = 0});
    const Lifetime life = *plan_lifetimes(test_arena, &plan);
    ck_assert(life.first == 0 && life.last == 2);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, random_blocks_never_collide_and_waste_under_a_quarter);
    tcase_add_test(tests, no_block_straddles_two_slabs);
    tcase_add_test(tests, thousands_of_gaps_lead_to_no_collision);
    tcase_add_test(tests, many_small_gaps_do_not_crowd_out_large_ones);
    tcase_add_test(tests, memory_freed_last_is_reused_first);
    tcase_add_test(tests, live_set_counts_both_ends_of_a_life);
    tcase_add_test(tests, what_crosses_the_edge_of_a_loop_lives_all_round_it);
    tcase_add_test(tests, an_input_outlasts_a_loop_that_starts_the_plan);
    tcase_add_test(tests, inputs_live_from_the_start_and_outputs_to_the_end);
}
