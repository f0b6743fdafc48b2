#include "base/size.h"
#include "support.h"

enum { SYMBOLS = 5 };

/* Two input sizes, and three loop variables bounded by them and by a constant. */
typedef struct World {
    Symbol *symbols[SYMBOLS];
    Size n, m, i, j, k;
    int64_t values[SYMBOLS];
} World;

static World world_new(void) {
    SizePool *pool = size_pool_new(test_arena);
    World w = {.symbols = {symbol_new(pool, "n", (Range){1, INT64_MAX}),
                           symbol_new(pool, "m", (Range){2, 40})}};
    w.n = size_of_atom(w.symbols[0]);
    w.m = size_of_atom(w.symbols[1]);
    w.i = size_of_atom(w.symbols[2] = symbol_below(pool, "i", w.n));
    w.j = size_of_atom(w.symbols[3] = symbol_below(pool, "j", w.m));
    w.k = size_of_atom(w.symbols[4] = symbol_below(pool, "k", size_of(12)));
    return w;
}

static bool look_up(void *data, const Symbol *symbol, Size *value) {
    *value = size_of(((const World *)data)->values[symbol->id]);
    return true;
}

static int64_t floor_quotient(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* A random expression, and in *value what plain arithmetic makes of it. */
static Size random_size(World *w, uint64_t *seed, int depth, int64_t *value) {
    if (!depth || !random_between(seed, 0, 6)) {
        int64_t pick = random_between(seed, 0, SYMBOLS + 2);
        *value = pick < SYMBOLS ? w->values[pick] : random_between(seed, -4, 12);
        return pick < SYMBOLS ? size_of_atom(w->symbols[pick]) : size_of(*value);
    }
    int64_t x = 0;
    int64_t y = 0;
    int64_t op = random_between(seed, 0, 13);
    Size a = random_size(w, seed, depth - 1, &x);
    Size b = random_size(w, seed, op < 4 ? depth - 1 : depth > 2, &y);
    switch (y ? op : 0) {
    case 3: *value = x - y; return size_sub(a, b);
    case 4:
    case 5: *value = x * y; return size_mul(a, b);
    case 6:
    case 7: *value = floor_quotient(x, y); return size_div(a, b);
    case 8:
    case 9: *value = x - floor_quotient(x, y) * y; return size_mod(a, b);
    case 10: *value = x < y ? x : y; return size_min(a, b);
    case 11: *value = x > y ? x : y; return size_max(a, b);
    case 12: *value = x <= y; return size_le(a, b);
    case 13: *value = x != y; return size_not(size_eq(a, b));
    default: *value = x + y; return size_add(a, b);
    }
}

START_TEST(simplifying_keeps_values_and_ranges) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 100000; trial++) {
        arena_clear(test_arena);
        World w = world_new();
        w.values[0] = random_between(&seed, 1, 9);
        w.values[1] = random_between(&seed, 2, 9);
        w.values[2] = random_between(&seed, 0, w.values[0] - 1);
        w.values[3] = random_between(&seed, 0, w.values[1] - 1);
        w.values[4] = random_between(&seed, 0, 11);
        int64_t want = 0;
        Size size = size_tidy(random_size(&w, &seed, 4, &want));
        Range range = size_range(size);
        if (!size_is(size_map(size, look_up, &w), want) || want < range.min || want > range.max) {
            ck_abort_msg("trial %d: %s is not %ld", trial, size_string(test_arena, size),
                         (long)want);
        }
    }
}
END_TEST

#define ASSERT_PRINTS(size, text) ck_assert_str_eq(size_string(test_arena, size), text)

START_TEST(flat_indices_come_apart) {
    World w = world_new();
    Size flat = size_add(size_times(size_add(size_mul(w.i, w.m), w.j), 12), w.k);
    Size row = size_times(w.m, 12);
    ASSERT_PRINTS(size_mod(size_div(flat, row), w.n), "i");
    ASSERT_PRINTS(size_mod(size_div(flat, size_of(12)), w.m), "j");
    ASSERT_PRINTS(size_mod(flat, row), "12*j + k");
    ASSERT_PRINTS(size_div(flat, size_of(24)), "((j + m*i) // 2)");
    Size longer = size_plus(w.m, 1);
    ASSERT_PRINTS(size_div(size_add(size_mul(w.i, longer), w.j), longer), "i");
}
END_TEST

START_TEST(digits_join_again) {
    World w = world_new();
    Size low = size_mod(w.i, size_of(4));
    Size middle = size_mul(size_mod(size_div(w.i, size_of(4)), w.m), size_of(4));
    Size high = size_mul(size_div(w.i, size_times(w.m, 4)), size_times(w.m, 4));
    ASSERT_PRINTS(size_tidy(size_add(size_add(low, middle), high)), "i");
}
END_TEST

START_TEST(order_is_proved_from_ranges) {
    World w = world_new();
    ASSERT_PRINTS(size_min(w.n, size_of(INT64_MAX)), "n");
    ASSERT_PRINTS(size_min(w.m, size_of(512)), "m");
    ASSERT_PRINTS(size_min(w.n, size_mul(w.n, w.m)), "n");
    ASSERT_PRINTS(size_max(size_div(w.n, size_of(2)), w.n), "n");
    ASSERT_PRINTS(size_lt(w.i, w.n), "1");
    ck_assert(!size_known_le(w.n, w.m));
}
END_TEST

static void overflow(void *data) {
    size_times(size_times(((World *)data)->n, INT64_MAX), 2);
}

START_TEST(sizes_a_constant_apart_are_ordered_however_large) {
    World w = world_new();
    const int64_t offsets[] = {INT64_MIN + 1, -((int64_t)1 << 62), 0, (int64_t)1 << 62};
    for (int i = 0; i < COUNT_OF(offsets); i++) {
        Size low = size_plus(w.n, offsets[i]);
        Size high = size_plus(low, 3);
        ck_assert(size_is(size_lt(low, high), 1) && size_is(size_lt(high, low), 0));
        ck_assert(size_is(size_le(low, high), 1) && size_is(size_le(high, low), 0));
        ck_assert(size_is(size_eq(low, high), 0));
        ck_assert(size_same(size_min(low, high), low) && size_same(size_max(low, high), high));
    }
}
END_TEST

START_TEST(one_piece_of_the_greatest_length_holds_any_size) {
    World w = world_new();
    ck_assert(size_is(size_ceil_div(w.n, size_of(INT64_MAX)), 1));
    ck_assert(size_is(size_ceil_div(w.m, size_of(INT64_MAX - 5)), 1));
    w.values[0] = 9;
    ck_assert(size_is(size_map(size_ceil_div(w.n, size_of(INT64_MAX - 1)), look_up, &w), 1));
    ck_assert(size_same(size_ceil_div(w.j, size_of(INT64_MAX)), size_lt(size_of(0), w.j)));
}
END_TEST

START_TEST(overflow_is_an_error) {
    World w = world_new();
    expect_failure(overflow, &w, PF_BAD_INPUT, "overflows");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, simplifying_keeps_values_and_ranges);
    tcase_add_test(tests, flat_indices_come_apart);
    tcase_add_test(tests, digits_join_again);
    tcase_add_test(tests, order_is_proved_from_ranges);
    tcase_add_test(tests, sizes_a_constant_apart_are_ordered_however_large);
    tcase_add_test(tests, one_piece_of_the_greatest_length_holds_any_size);
    tcase_add_test(tests, overflow_is_an_error);
}
