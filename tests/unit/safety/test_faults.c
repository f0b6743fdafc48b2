/* Each call that the library makes for memory, to write a file or to a device fails in its turn. */
#include "base/file.h"
#include "base/text.h"
#include "interpreter.h"
#include "sabotage/sabotage.h"
#include "session.h"
#include "support.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The sanitizers make a run through all the allocations too slow for the quick tier. */
#ifdef __SANITIZE_ADDRESS__
enum { QUICK_STRIDE = 997 };
#else
enum { QUICK_STRIDE = 61 };
#endif

static pf_error *step_describe(Session *session) {
    char *text = NULL;
    pf_error *error = pf_model_describe(session->model, PF_VIEW_JSON, NULL, &text);
    pf_text_free(text);
    return error;
}

static pf_error *step_profile(Session *session) {
    pf_error *error = step_run(session);
    return error ? error : pf_profile(session->program, 1);
}

static pf_error *step_read_state(Session *session) {
    pf_tensors *state = NULL;
    pf_error *error = pf_state_read(session->program, &state);
    pf_tensors_free(state);
    return error;
}

static pf_error *step_read_tensors(Session *session) {
    (void)session;
    pf_tensors *tensors = NULL;
    pf_error *error = pf_tensors_load("tests/fuzz/corpus/numpy/compressed.npz", &tensors);
    pf_tensors_free(tensors);
    return error;
}

static pf_error *step_emit(Session *session) {
    char *report = NULL;
    pf_error *error = pf_emit(session->model, &session->options, session->saved, NULL, &report);
    pf_text_free(report);
    return error;
}

static bool device_is_struck(void) {
    return sabotage_strikes(DEVICE);
}

/* Gives whether the call that was to fail was reached. Work may go on without it. */
static bool fail_once(Session *session, Step *step, Sabotage plan) {
    plan.held = sabotage.held;
    sabotage = plan;
    pf_error *error = step(session);
    const bool struck = sabotage.struck;
    sabotage = (Sabotage){.held = sabotage.held};
    if (error ? !struck || pf_error_status(error) != PF_SYSTEM ||
                    strstr(pf_error_message(error), "internal error")
              : !session_is_right(session)) {
        ck_abort_msg("with call %lld failing: %s", (long long)plan.countdown,
                     error ? pf_error_message(error) : "a wrong answer");
    }
    pf_error_free(error);
    return struck;
}

/* Every other failure lasts, so that reporting it and cleaning up must do without as well. A first
 * run does more than later ones, so runs get a new program each time. */
static void fail_each(Session session, Step *step, Victim victim, int stride) {
    const bool runs = step == step_run || step == step_profile;
    const int descriptors = count_entries("/proc/self/fd");
    const int64_t held = sabotage.held;
    interpreter_saboteur = device_is_struck;
    expect_success(session_compile(&session));
    int64_t call = 1;
    while (fail_once(&session, step, (Sabotage){victim, call, .lasting = call % 2})) {
        if (runs) {
            ck_assert(session_is_right(&session));
            expect_success(step_compile(&session));
        }
        call += call < 20 ? 1 : stride;
    }
    ck_assert_int_gt(call, 1);
    session_free(&session);
    ck_assert_int_eq(sabotage.held, held);
    ck_assert_int_eq(count_entries("/proc/self/fd"), descriptors);
}

static Session without_cache(const char *device) {
    Session session = session_new(device);
    session.options.cache_directory = "";
    return session;
}

static Step *const steps[] = {step_load,  step_sample,     step_describe,     step_optimize,
                              step_save,  step_compile,    step_run,          step_profile,
                              step_write, step_read_state, step_read_tensors, step_emit};

START_TEST(host_allocations_can_fail) {
    fail_each(session_new(INTERPRETED_CPU), steps[_i], HOST_MEMORY, QUICK_STRIDE);
}
END_TEST

START_TEST(full_every_host_allocation_can_fail) {
    fail_each(session_new(INTERPRETED_CPU), steps[_i], HOST_MEMORY, 1);
}
END_TEST

static void fail_with_a_pfx(Victim victim, int stride) {
    Step *const all[] = {step_compile, step_run, step_load, step_sample, step_describe};
    Session session = session_new(INTERPRETED_CPU);
    expect_success(step_load(&session));
    expect_success(step_emit(&session));
    session_free(&session);
    session.path = session.saved;
    for (int i = 0; i < (victim == DEVICE ? 2 : COUNT_OF(all)); i++) {
        fail_each(session, all[i], victim, stride);
    }
}

START_TEST(calls_for_a_pfx_can_fail) {
    fail_with_a_pfx(HOST_MEMORY, QUICK_STRIDE);
    fail_with_a_pfx(DEVICE, 1);
}
END_TEST

START_TEST(full_every_allocation_for_a_pfx_can_fail) {
    fail_with_a_pfx(HOST_MEMORY, 1);
}
END_TEST

START_TEST(full_so_can_those_for_other_devices) {
    fail_each(without_cache(INTERPRETED_GPU), step_compile, HOST_MEMORY, 1);
    fail_each(session_new("opencl"), step_compile, HOST_MEMORY, 1);
    fail_each(session_new("opencl"), step_profile, HOST_MEMORY, 1);
}
END_TEST

START_TEST(every_call_of_a_backend_can_fail) {
    fail_each(without_cache(INTERPRETED_CPU), step_compile, DEVICE, 1);
    Step *const others[] = {step_compile, step_run, step_profile, step_read_state};
    for (int i = 0; i < COUNT_OF(others); i++) {
        fail_each(session_new(INTERPRETED_CPU), others[i], DEVICE, 1);
    }
}
END_TEST

START_TEST(full_every_call_of_opencl_can_fail) {
    fail_each(without_cache("opencl"), step_compile, DEVICE, 1);
    fail_each(session_new("opencl"), step_compile, DEVICE, 1);
    fail_each(session_new("opencl"), step_profile, DEVICE, 1);
}
END_TEST

/* Takes the step in a process of its own, and gives whether the call was reached. */
static bool interrupt(Session *session, Step *step, Sabotage plan) {
    const pid_t child = fork();
    if (!child) {
        sabotage = plan;
        const pf_error *error = step(session);
        _exit(error ? 2 : sabotage.struck);
    }
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFEXITED(status) || (plan.kills && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

static bool holds(const char *path, Bytes contents) {
    const Bytes found = file_read(test_arena, path);
    return found.size == contents.size && !memcmp(found.data, contents.data, found.size);
}

/* A kill just ahead of the rename leaves the draft, which is complete. */
static void interrupt_each_write(Step *step, bool kills) {
    const Bytes old = {(const uint8_t *)"old", 3};
    Session session = without_cache(INTERPRETED_CPU);
    const char *path = step == step_write ? session.written : session.saved;
    expect_success(session_compile(&session));
    expect_success(step(&session));
    const Bytes new = file_read(test_arena, path);
    int64_t call = 0;
    do {
        NewFile *file = file_create(test_arena, path);
        file_write(file, old.data, old.size);
        file_commit(file);
        if (interrupt(&session, step, (Sabotage){FILES, ++call, true, kills})) {
            ck_assert(holds(path, old));
        }
    } while (!holds(path, new));
    ck_assert_int_gt(call, 5);
    ck_assert(kills || count_entries(session.folder) == 1);
    session_free(&session);
}

START_TEST(a_full_disk_or_a_kill_leaves_the_old_output) {
    interrupt_each_write(step_save, _i);
    interrupt_each_write(step_write, _i);
    interrupt_each_write(step_emit, _i);
}
END_TEST

/* The first failure is what a read-only cache gives. */
START_TEST(a_full_disk_or_a_kill_leaves_the_cache_sound) {
    int64_t call = 0;
    for (bool struck = true; struck;) {
        Session session = session_new(INTERPRETED_CPU);
        const Sabotage plan = {FILES, ++call, true, _i};
        expect_success(step_load(&session));
        struck = plan.kills ? interrupt(&session, step_compile, plan)
                            : fail_once(&session, step_compile, plan);
        ck_assert(session_is_right(&session));
        pf_statistics statistics = {sizeof statistics};
        pf_program_statistics(session.program, &statistics);
        ck_assert_int_eq(statistics.from_cache, plan.kills && !struck);
        session_free(&session);
    }
    ck_assert_int_gt(call, 4);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_set_timeout(tests, 3600); /* for the full tier under the sanitizers */
    tcase_add_loop_test(tests, host_allocations_can_fail, 0, COUNT_OF(steps));
    tcase_add_loop_test(tests, full_every_host_allocation_can_fail, 0, COUNT_OF(steps));
    tcase_add_test(tests, calls_for_a_pfx_can_fail);
    tcase_add_test(tests, full_every_allocation_for_a_pfx_can_fail);
    tcase_add_test(tests, full_so_can_those_for_other_devices);
    tcase_add_test(tests, every_call_of_a_backend_can_fail);
    tcase_add_test(tests, full_every_call_of_opencl_can_fail);
    tcase_add_loop_test(tests, a_full_disk_or_a_kill_leaves_the_old_output, 0, 2);
    tcase_add_loop_test(tests, a_full_disk_or_a_kill_leaves_the_cache_sound, 0, 2);
}
