/* Kernels with control flow, memory of their own, and threads that work together. */
#include "backends/rig.h"

enum { WIDTH = 4, STEPS = 7, GROUP = 128, GROUPS = 3 };

static int variable(Draft *draft, int start) {
    return emit_like(draft, PF_OP_VAR, start, NONE);
}

static int get(Draft *draft, int from) {
    return emit_like(draft, PF_OP_GET, from, NONE);
}

static void set(Draft *draft, int to, int value) {
    emit(draft, PF_OP_SET, NO_DTYPE, 0, to, value, NONE, 0);
}

static int aligned(Draft *draft, int access) {
    draft->code.items[access].flags = PF_ALIGNED;
    return access;
}

/* (a, b) = (b, a + b) in even steps and (b, a - b) in odd ones, with each b kept in private memory,
 * and a flag for the lanes where it was ever negative. A GET that moved past a SET would show. */
static void draft_recurrence(Draft *draft, pf_unroll unroll) {
    const int in = add_memory(draft, PF_GLOBAL, PF_FLOAT32, WIDTH, false);
    const int out = add_memory(draft, PF_GLOBAL, PF_FLOAT32, (int64_t)2 * WIDTH, true);
    const int kept = add_memory(draft, PF_PRIVATE, PF_FLOAT32, (int64_t)STEPS * WIDTH, true);
    PUSH(test_arena, draft->scalars, STEPS);
    const int zero = emit_index(draft, 0), one = emit_index(draft, 1);
    const int nothing = emit_constant(draft, PF_FLOAT32, WIDTH, 0);
    const int a = variable(draft, aligned(draft, emit_load(draft, in, zero, WIDTH)));
    const int b = variable(draft, emit_constant(draft, PF_FLOAT32, WIDTH, 1));
    const int flag = variable(draft, emit_constant(draft, PF_BOOL, WIDTH, 0));
    const int given = emit(draft, PF_OP_SCALAR, PF_INT64, 1, NONE, NONE, NONE, 0);
    const int steps =
        unroll == PF_UNROLL_FULLY ? emit_index(draft, STEPS) : emit_cast(draft, given, PF_INT32);

    const int step = emit(draft, PF_OP_LOOP, PF_INT32, 1, zero, steps, one, unroll);
    emit(draft, PF_OP_PREFETCH, NO_DTYPE, 0, emit_index(draft, 1 << 30), NONE, NONE, in);
    const int old_a = get(draft, a);
    set(draft, a, get(draft, b));
    const int even = emit_like(draft, PF_OP_EQ, emit_like(draft, PF_OP_AND, step, one), zero);
    emit(draft, PF_OP_IF, NO_DTYPE, 0, even, NONE, NONE, 0);
    set(draft, b, emit_like(draft, PF_OP_ADD, old_a, get(draft, b)));
    emit(draft, PF_OP_ELSE, NO_DTYPE, 0, NONE, NONE, NONE, 0);
    set(draft, b, emit_like(draft, PF_OP_SUB, old_a, get(draft, b)));
    emit_end(draft);
    const int wide = emit_cast(draft, get(draft, b), PF_FLOAT64);
    const int negative = emit_like(draft, PF_OP_LT, wide, emit_cast(draft, nothing, PF_FLOAT64));
    set(draft, flag, emit_like(draft, PF_OP_OR, negative, get(draft, flag)));
    const int last_b = get(draft, b);
    set(draft, b, nothing);
    set(draft, b, last_b);
    emit_store(draft, kept, emit_like(draft, PF_OP_MUL, step, emit_index(draft, WIDTH)),
               get(draft, b));
    aligned(draft, draft->code.count - 1);
    emit_end(draft);

    emit_store(draft, out, zero,
               emit_load(draft, kept, emit_index(draft, (STEPS - 1) * WIDTH), WIDTH));
    emit_store(draft, out, emit_index(draft, WIDTH),
               emit_cast(draft, get(draft, flag), PF_FLOAT32));
}

static void check_recurrence(const float *in, const float *out) {
    for (int l = 0; l < WIDTH; l++) {
        float a = in[l], b = 1;
        bool negative = false;
        for (int step = 0; step < STEPS; step++) {
            const float next = step % 2 ? a - b : a + b;
            a = b;
            b = next;
            negative |= b < 0;
        }
        ck_assert_float_eq(out[l], b);
        ck_assert_float_eq(out[WIDTH + l], negative);
    }
}

void check_control_flow(Rig *rig) {
    static const float starts[WIDTH] = {-3, 0, -1, 5};
    Draft drafts[PF_UNROLL_FULLY + 1] = {0};
    for (int i = 0; i < COUNT_OF(drafts); i++) {
        draft_recurrence(&drafts[i], (pf_unroll)i);
        for (int l = 0; l < WIDTH; l++) {
            ((float *)drafts[i].data.items[0])[l] = starts[l];
        }
    }
    rig_run(rig, drafts, COUNT_OF(drafts));
    for (int i = 0; i < COUNT_OF(drafts); i++) {
        check_recurrence(starts, drafts[i].data.items[1]);
    }
}

static int shuffling_threads(const pf_device_info *device) {
    return device->features & PF_HAS_SHUFFLE ? device->wave_size : 1;
}

/* Each group reverses its threads' numbers through local memory; then each wave sums them. */
void draft_groups(Draft *draft, const pf_device_info *device, bool with_barrier) {
    *draft = (Draft){.group_size = GROUP, .groups = GROUPS};
    const int wave = shuffling_threads(device);
    const int out = add_memory(draft, PF_GLOBAL, PF_INT32, (int64_t)GROUP * GROUPS, true);
    const int shared = add_memory(draft, PF_LOCAL, PF_INT32, GROUP, true);
    const int thread = emit(draft, PF_OP_LOCAL_ID, PF_INT32, 1, NONE, NONE, NONE, 0);
    const int group = emit(draft, PF_OP_GROUP_ID, PF_INT32, 1, NONE, NONE, NONE, 0);
    const int first = emit_like(draft, PF_OP_MUL, group, emit_index(draft, GROUP));
    const int number = emit_like(draft, PF_OP_ADD, first, thread);
    emit_store(draft, shared, thread, number);
    if (with_barrier) {
        emit(draft, PF_OP_BARRIER, NO_DTYPE, 0, NONE, NONE, NONE, 0);
    }
    const int mirrored = emit_like(draft, PF_OP_SUB, emit_index(draft, GROUP - 1), thread);
    int sum = emit_cast(draft, emit_load(draft, shared, mirrored, 1), PF_FLOAT32);
    for (int distance = 1; distance < wave; distance *= 2) {
        sum = emit_like(draft, PF_OP_ADD, sum,
                        emit(draft, PF_OP_SHUFFLE_XOR, PF_FLOAT32, 1, sum, NONE, NONE, distance));
    }
    emit_store(draft, out, number, emit_cast(draft, sum, PF_INT32));
}

int count_group_faults(const Draft *draft, const pf_device_info *device) {
    const int wave = shuffling_threads(device);
    int faults = 0;
    for (int i = 0; i < GROUP * GROUPS; i++) {
        int want = 0;
        for (int j = i / wave * wave; j < (i / wave + 1) * wave; j++) {
            want += j ^ (GROUP - 1);
        }
        faults += ((int32_t *)draft->data.items[0])[i] != want;
    }
    return faults;
}

void check_groups(Rig *rig) {
    Draft draft;
    draft_groups(&draft, &rig->info, true);
    rig_run(rig, &draft, 1);
    ck_assert_int_eq(count_group_faults(&draft, &rig->info), 0);
}
