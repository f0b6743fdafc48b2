/* Kernels with control flow, memory of their own, and threads that work together. */
#include "conform/kernels.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 4, STEPS = 7, GROUP_SIZE = 128, GROUPS = 3 };
enum { HALF_STEP = 31, HALVES = 65536 / HALF_STEP }; /* every exponent, and odd and even endings */

static int variable(Draft *draft, int start) {
    return draft_like(draft, PF_OP_VAR, start, UNUSED);
}

static int get(Draft *draft, int from) {
    return draft_like(draft, PF_OP_GET, from, UNUSED);
}

static void set(Draft *draft, int to, int value) {
    draft_statement(draft, PF_OP_SET, to, value);
}

static int aligned(Draft *draft, int access) {
    draft->code.items[access].flags = PF_ALIGNED;
    return access;
}

/* (a, b) = (b, a + b) in even steps and (b, a - b) in odd ones, with each b kept in private memory,
 * and a flag for the lanes where it was ever negative. A GET that moved past a SET would show. */
static void draft_recurrence(Draft *draft, pf_unroll unroll) {
    const int in = draft_memory(draft, PF_SPACE_GLOBAL, PF_FLOAT32, WIDTH, false);
    const int out = draft_memory(draft, PF_SPACE_GLOBAL, PF_FLOAT32, (int64_t)2 * WIDTH, true);
    const int kept =
        draft_memory(draft, PF_SPACE_PRIVATE, PF_FLOAT32, (int64_t)STEPS * WIDTH, true);
    PUSH(draft->arena, draft->scalars, STEPS);
    const int zero = draft_index(draft, 0), one = draft_index(draft, 1);
    const int nothing = draft_constant(draft, PF_FLOAT32, WIDTH, 0);
    const int a = variable(draft, aligned(draft, draft_load(draft, in, zero, WIDTH)));
    const int b = variable(draft, draft_constant(draft, PF_FLOAT32, WIDTH, 1));
    const int flag = variable(draft, draft_constant(draft, PF_BOOL, WIDTH, 0));
    const int given = draft_leaf(draft, PF_OP_SCALAR, PF_INT64, 0);
    const int steps =
        unroll == PF_UNROLL_FULLY ? draft_index(draft, STEPS) : draft_cast(draft, given, PF_INT32);

    const int step = draft_op(draft, PF_OP_LOOP, PF_INT32, 1, zero, steps, one, unroll);
    draft_op(draft, PF_OP_PREFETCH, NO_DTYPE, 0, draft_index(draft, 1 << 30), UNUSED, UNUSED, in);
    const int old_a = get(draft, a);
    set(draft, a, get(draft, b));
    const int even = draft_like(draft, PF_OP_EQ, draft_like(draft, PF_OP_AND, step, one), zero);
    draft_statement(draft, PF_OP_IF, even, UNUSED);
    set(draft, b, draft_like(draft, PF_OP_ADD, old_a, get(draft, b)));
    draft_statement(draft, PF_OP_ELSE, UNUSED, UNUSED);
    set(draft, b, draft_like(draft, PF_OP_SUB, old_a, get(draft, b)));
    draft_statement(draft, PF_OP_END, UNUSED, UNUSED);
    const int wide = draft_cast(draft, get(draft, b), PF_INT64);
    const int negative = draft_like(draft, PF_OP_LT, wide, draft_cast(draft, nothing, PF_INT64));
    set(draft, flag, draft_like(draft, PF_OP_OR, negative, get(draft, flag)));
    const int last_b = get(draft, b);
    set(draft, b, nothing);
    set(draft, b, last_b);
    draft_store(draft, kept, draft_like(draft, PF_OP_MUL, step, draft_index(draft, WIDTH)),
                get(draft, b));
    aligned(draft, draft->code.count - 1);
    draft_statement(draft, PF_OP_END, UNUSED, UNUSED);

    draft_store(draft, out, zero,
                draft_load(draft, kept, draft_index(draft, (STEPS - 1) * WIDTH), WIDTH));
    draft_store(draft, out, draft_index(draft, WIDTH),
                draft_cast(draft, get(draft, flag), PF_FLOAT32));
}

static Draft *new_draft(PlanCheck *check) {
    Draft *draft = check->state = NEW(check->suite->arena, Draft);
    draft->arena = check->suite->arena;
    return draft;
}

static void prepare_recurrence(PlanCheck *check) {
    static const float starts[WIDTH] = {-3, 0, -1, 5};
    Draft *draft = new_draft(check);
    draft_recurrence(draft, *(const pf_unroll *)check->variant);
    memcpy(draft->data.items[0], starts, sizeof starts);
    check_take_draft(check, draft);
}

static void verify_recurrence(const PlanCheck *check) {
    const float *in = check->data[0], *out = check->data[1];
    for (int l = 0; l < WIDTH; l++) {
        float a = in[l], b = 1;
        bool negative = false;
        for (int step = 0; step < STEPS; step++) {
            const float next = step % 2 ? a - b : a + b;
            a = b;
            b = next;
            negative |= b < 0;
        }
        if (out[l] != b || out[WIDTH + l] != (float)negative) {
            fail(PF_MISMATCH, "lane %d ends with the value %g and the flag %g, not %g and %d", l,
                 out[l], out[WIDTH + l], b, negative);
        }
    }
}

/* Each group takes one half: widens it, and rounds a number at, below or above the midpoint between
 * it and the next. */
static void prepare_halves(PlanCheck *check) {
    Draft *draft = new_draft(check);
    draft->groups = HALVES;
    const int halves = draft_memory(draft, PF_SPACE_GLOBAL, PF_UINT16, HALVES, false);
    const int floats = draft_memory(draft, PF_SPACE_GLOBAL, PF_FLOAT32, HALVES, false);
    const int widened = draft_memory(draft, PF_SPACE_GLOBAL, PF_FLOAT32, HALVES, true);
    const int rounded = draft_memory(draft, PF_SPACE_GLOBAL, PF_UINT16, HALVES, true);
    const int at = draft_leaf(draft, PF_OP_GROUP_ID, PF_INT32, 0);
    draft_store(draft, widened, at,
                draft_op(draft, PF_OP_HALF_TO_FLOAT, PF_FLOAT32, 1,
                         draft_load(draft, halves, at, 1), UNUSED, UNUSED, 0));
    draft_store(draft, rounded, at,
                draft_op(draft, PF_OP_FLOAT_TO_HALF, PF_UINT16, 1, draft_load(draft, floats, at, 1),
                         UNUSED, UNUSED, 0));
    for (int i = 0; i < HALVES; i++) {
        const uint16_t half = (uint16_t)(i * HALF_STEP), next = (uint16_t)(half + 1);
        const float middle =
            (float)((element_real(PF_FLOAT16, &half) + element_real(PF_FLOAT16, &next)) / 2);
        ((uint16_t *)draft->data.items[halves])[i] = half;
        ((float *)draft->data.items[floats])[i] =
            i % 3 ? nextafterf(middle, i % 3 == 1 ? -INFINITY : INFINITY) : middle;
    }
    check_take_draft(check, draft);
}

static bool same_number(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void verify_halves(const PlanCheck *check) {
    const uint16_t *halves = check->data[0], *rounded = check->data[3];
    const float *floats = check->data[1], *widened = check->data[2];
    for (int i = 0; i < HALVES; i++) {
        uint16_t want = 0;
        element_set_real(PF_FLOAT16, &want, floats[i]);
        if (!same_number(widened[i], element_real(PF_FLOAT16, &halves[i]))) {
            fail(PF_MISMATCH, "PF_OP_HALF_TO_FLOAT of 0x%04x gave %a", halves[i], widened[i]);
        }
        if (!same_number(element_real(PF_FLOAT16, &rounded[i]), element_real(PF_FLOAT16, &want))) {
            fail(PF_MISMATCH, "PF_OP_FLOAT_TO_HALF of %a gave 0x%04x, not 0x%04x", floats[i],
                 rounded[i], want);
        }
    }
}

static int shuffling_threads(const pf_device_info *device) {
    return device->features & PF_HAS_SHUFFLE ? device->wave_size : 1;
}

void draft_groups(Draft *draft, const pf_device_info *device, bool with_barrier) {
    const int size = device->max_group_size < GROUP_SIZE ? device->max_group_size : GROUP_SIZE;
    draft->group_size = size;
    draft->groups = GROUPS;
    const int out = draft_memory(draft, PF_SPACE_GLOBAL, PF_INT32, (int64_t)size * GROUPS, true);
    const int shared = draft_memory(draft, PF_SPACE_LOCAL, PF_INT32, size, true);
    const int thread = draft_leaf(draft, PF_OP_LOCAL_ID, PF_INT32, 0);
    const int group = draft_leaf(draft, PF_OP_GROUP_ID, PF_INT32, 0);
    const int first = draft_like(draft, PF_OP_MUL, group, draft_index(draft, size));
    const int number = draft_like(draft, PF_OP_ADD, first, thread);
    draft_store(draft, shared, thread, number);
    if (with_barrier) {
        draft_statement(draft, PF_OP_BARRIER, UNUSED, UNUSED);
    }
    const int mirrored = draft_like(draft, PF_OP_SUB, draft_index(draft, size - 1), thread);
    int sum = draft_cast(draft, draft_load(draft, shared, mirrored, 1), PF_FLOAT32);
    for (int distance = 1; distance < shuffling_threads(device); distance *= 2) {
        sum = draft_like(
            draft, PF_OP_ADD, sum,
            draft_op(draft, PF_OP_SHUFFLE_XOR, PF_FLOAT32, 1, sum, UNUSED, UNUSED, distance));
    }
    draft_store(draft, out, number, draft_cast(draft, sum, PF_INT32));
}

int count_group_faults(const Draft *draft, const pf_device_info *device) {
    const int wave = shuffling_threads(device), size = draft->group_size;
    int faults = 0;
    for (int i = 0; i < size * GROUPS; i++) {
        int want = 0;
        for (int j = i / wave * wave; j < (i / wave + 1) * wave; j++) {
            want += j / size * size + size - 1 - j % size;
        }
        faults += ((int32_t *)draft->data.items[0])[i] != want;
    }
    return faults;
}

static void prepare_groups(PlanCheck *check) {
    draft_groups(new_draft(check), check->variant, true);
    check_take_draft(check, check->state);
}

static void verify_groups(const PlanCheck *check) {
    const Draft *draft = check->state;
    const int faults = count_group_faults(draft, check->variant);
    if (faults) {
        fail(PF_MISMATCH, "%d of %d threads got a wrong number from the others", faults,
             draft->group_size * draft->groups);
    }
}

void check_structures(Suite *suite) {
    static const pf_unroll unrolls[] = {PF_UNROLL_AUTO, PF_UNROLL_NEVER, PF_UNROLL_FULLY};
    const pf_device_info *device = &suite->device->info;
    pf_device_info without_shuffles = *device;
    without_shuffles.features &= ~(uint32_t)PF_HAS_SHUFFLE;
    PlanCheck checks[] = {
        {"loop, branch, variables, private memory", NULL, prepare_recurrence, verify_recurrence,
         &unrolls[0]},
        {"the same, never unrolled", NULL, prepare_recurrence, verify_recurrence, &unrolls[1]},
        {"the same, fully unrolled", NULL, prepare_recurrence, verify_recurrence, &unrolls[2]},
        {"float16 rounding", NULL, prepare_halves, verify_halves},
        {"local memory and barriers", device->max_group_size > 1 ? NULL : "groups of threads",
         prepare_groups, verify_groups, &without_shuffles},
        {"shuffles", device->features & PF_HAS_SHUFFLE ? NULL : "shuffles", prepare_groups,
         verify_groups, device}};
    suite_start_group(suite, "structures");
    run_plan_checks(suite, checks, COUNT_OF(checks));
    check_tile_operations(suite);
}
