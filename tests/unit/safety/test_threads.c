#include "base/arena.h"
#include "interpreter.h"
#include "session.h"
#include "support.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 3 };

static void *work(void *data) {
    Session *session = data;
    Step *const steps[] = {step_load, step_sample,  step_optimize,
                           step_save, step_compile, step_write};
    bool right = true;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; right && i < COUNT_OF(steps); i++) {
            pf_error *error = steps[i](session);
            right = !error;
            pf_error_free(error);
        }
        right = right && session_is_right(session);
        /* Failure unwinds through a variable that must be the thread's own. */
        pf_error *error = pf_bind(session->program, "no such input", NULL);
        right = right && error;
        pf_error_free(error);
        session_free(session);
    }
    return right ? session : NULL;
}

/* They share a cache, and write to the same files. */
static void work_side_by_side(const char *const devices[2]) {
    Session sessions[THREADS] = {session_new(devices[0])};
    pthread_t threads[THREADS];
    for (int i = 1; i < THREADS; i++) {
        sessions[i] = sessions[0];
        sessions[i].options.device = devices[i % 2];
    }
    for (int i = 0; i < THREADS; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, work, &sessions[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        void *right = NULL;
        ck_assert_int_eq(pthread_join(threads[i], &right), 0);
        ck_assert_ptr_nonnull(right);
    }
}

START_TEST(separate_models_need_no_locks) {
    work_side_by_side((const char *[]){INTERPRETED_CPU, INTERPRETED_GPU});
}
END_TEST

START_TEST(nor_do_they_on_opencl) {
    work_side_by_side((const char *[]){"opencl", "opencl"});
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, separate_models_need_no_locks);
    tcase_add_test(tests, nor_do_they_on_opencl);
}
