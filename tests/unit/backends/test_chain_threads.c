#include "backends/opencl/chain.h"
#include "backends/rig.h"
#include "base/cores.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

enum { LAUNCHES = 9000, SET_ASIDE = 1 << 20 };
static const int group_counts[] = {1, 3, 1031};

/* Each group adds 1 to what the next group stored in the launch before. */
static Draft passing_on(int groups) {
    Draft draft = {test_arena};
    const int from = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT32, groups, false);
    const int to = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT32, groups, true);
    const int group = draft_leaf(&draft, PF_OP_GROUP_ID, PF_INT32, 0), one = draft_index(&draft, 1);
    const int after = draft_like(&draft, PF_OP_ADD, group, one);
    const int next = draft_like(&draft, PF_OP_REM, after, draft_index(&draft, groups));
    draft_store(&draft, to, group,
                draft_like(&draft, PF_OP_ADD, draft_load(&draft, from, next, 1), one));
    return draft;
}

/* More launches than a chain holds, with pauses, finishes, timed ones and a copy among them. */
static void check_launches(Rig *rig, int groups) {
    const size_t bytes = (size_t)groups * sizeof(int32_t);
    const Draft draft = passing_on(groups);
    const Bytes binary = rig_compile(rig, &draft, 1);
    const pf_module_source source = rig_source(rig, &draft, 1);
    pf_backend_module *module = NULL;
    RIG_CALL(rig, load, rig->device, &source, binary.data, binary.size, &module);
    pf_backend_buffer *buffers[3];
    pf_backend_launch *launches[2];
    int32_t *shared = arena_pages(test_arena, bytes);
    RIG_CALL(rig, wrap, rig->device, shared, bytes, &buffers[0]);
    RIG_CALL(rig, allocate, rig->device, bytes, &buffers[1]);
    buffers[2] = buffers[0];
    for (int i = 0; i < 2; i++) {
        const pf_launch_arguments arguments = {sizeof arguments, 0, 2, 0, 1, groups, buffers + i};
        RIG_CALL(rig, bind, rig->device, module, &arguments, &launches[i]);
    }

    int32_t *start = NEW_ARRAY(test_arena, int32_t, groups);
    int32_t *halfway = NEW_ARRAY(test_arena, int32_t, groups);
    int32_t *end = NEW_ARRAY(test_arena, int32_t, groups);
    for (int i = 0; i < groups; i++) {
        start[i] = i * SET_ASIDE;
    }
    RIG_CALL(rig, write, rig->device, buffers[0], 0, start, bytes);
    for (int i = 0; i < LAUNCHES; i++) {
        double seconds = -1;
        const bool is_timed = i < 100 && i % 30 == 0;
        if (i == LAUNCHES / 2) {
            RIG_CALL(rig, read, rig->device, buffers[0], 0, halfway, bytes);
        }
        if (i % 1000 == 7) {
            usleep(1000);
        }
        if (i < 2000 && i % 14 == 0) {
            RIG_CALL(rig, finish, rig->device);
            ck_assert_int_eq(shared[groups - 1], start[(groups - 1 + i) % groups] + i);
        }
        const pf_status status = rig->backend->launch(rig->device, launches[i % 2],
                                                      is_timed ? &seconds : NULL, &rig->report);
        if (status != PF_OK || (is_timed && seconds < 0)) {
            ck_abort_msg("launch %d failed, or has no time", i);
        }
    }
    RIG_CALL(rig, read, rig->device, buffers[0], 0, end, bytes);
    RIG_CALL(rig, finish, rig->device);
    for (int i = 0; i < groups; i++) {
        ck_assert_int_eq(halfway[i], start[(i + LAUNCHES / 2) % groups] + LAUNCHES / 2);
        ck_assert_int_eq(end[i], start[(i + LAUNCHES) % groups] + LAUNCHES);
    }
    for (int i = 0; i < 2; i++) {
        rig->backend->unbind(rig->device, launches[i]);
        rig->backend->release(rig->device, buffers[i]);
    }
    rig->backend->unload(rig->device, module);
}

START_TEST(each_launch_sees_all_of_the_one_before) {
    check_launches(rig_open(&opencl_backend), group_counts[_i]);
}

START_TEST(runs_on_any_number_of_threads) {
    ck_assert_int_eq(setenv("POCL_MAX_PTHREAD_COUNT", _i ? "7" : "1", 1), 0);
    Rig *rig = rig_open(&opencl_backend);
    check_launches(rig, 37);
}

START_TEST(runs_when_bound_to_one_core) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(cores_usable(), 1);
    check_launches(rig_open(&opencl_backend), 37);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, runs_on_any_number_of_threads, 0, 2);
    tcase_add_test(tests, runs_when_bound_to_one_core);
    tcase_add_loop_test(tests, each_launch_sees_all_of_the_one_before, 0, COUNT_OF(group_counts));
}
