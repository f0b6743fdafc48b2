#include "backends/opencl/opencl.h"
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_bool had_turn;

static void *take_turn(void *source) {
    Arena *arena = arena_new(NULL);
    pocl_take_turn(arena, source);
    had_turn = true;
    arena_free(arena);
    return NULL;
}

START_TEST(only_a_build_of_the_same_source_waits) {
    setenv("POCL_CACHE_DIR", test_folder(), 1);
    Arena *first = arena_new(test_arena);
    pocl_take_turn(first, "one");
    take_turn("another");
    had_turn = false;

    pthread_t second;
    ck_assert_int_eq(pthread_create(&second, NULL, take_turn, "one"), 0);
    usleep(100000);
    ck_assert(!had_turn);
    arena_free(first);
    ck_assert_int_eq(pthread_join(second, NULL), 0);
    ck_assert(had_turn);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, only_a_build_of_the_same_source_waits);
}
