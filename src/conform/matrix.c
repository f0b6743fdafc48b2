/* The matrix instructions, and the other operations that only some devices offer for fast tiles. */
#include "conform/kernels.h"
#include "kernel/operations.h"

#include <float.h>
#include <math.h>

enum { A = 0, B = 1, C = 2 };

/* Small integers, which every dtype here holds exactly. */
static int element(int matrix, int row, int column) {
    return (row * (3 + 2 * matrix) + column * (7 - matrix) + row * column) % 13 - 6;
}

static int load_own(Draft *draft, int memory, int thread, int lanes) {
    return draft_load(draft, memory,
                      draft_like(draft, PF_OP_MUL, thread, draft_index(draft, lanes)), lanes);
}

static void store_own(Draft *draft, int memory, int thread, int value) {
    const int lanes = draft_index(draft, draft->code.items[value].lanes);
    draft_store(draft, memory, draft_like(draft, PF_OP_MUL, thread, lanes), value);
}

void draft_matrix(Draft *draft, const pf_device_info *device, const MatrixInstruction *matrix) {
    const pf_matrix_form *form = &matrix->form;
    const pf_matrix_layout *layouts[] = {&form->a, &form->b, &form->c};
    const int wave = draft->group_size = device->wave_size;
    const int thread = draft_leaf(draft, PF_OP_LOCAL_ID, PF_INT32, 0);
    int values[C + 1];
    for (int m = A; m <= C; m++) {
        const DType dtype = m == C ? PF_FLOAT32 : (DType)form->dtype;
        const int lanes = matrix_layout_lanes(layouts[m]);
        draft_memory(draft, PF_SPACE_GLOBAL, dtype_is_half(dtype) ? PF_UINT16 : dtype,
                     (int64_t)wave * lanes, m == C);
        char *data = draft->data.items[m];
        for (int i = 0; i < wave * lanes; i++, data += dtype_bytes(dtype)) {
            const pf_matrix_offset at = matrix_layout_at(layouts[m], i / lanes, i % lanes);
            element_set_real(dtype, data, element(m, at.row, at.column));
        }
        values[m] = load_own(draft, m, thread, lanes);
    }
    const int lanes = matrix_layout_lanes(&form->c);
    const int starts[] = {values[C], draft_constant(draft, PF_FLOAT32, lanes, 0)};
    int products[2];
    for (int i = 0; i < 2; i++) {
        products[i] = draft_op(draft, PF_OP_MATRIX, PF_FLOAT32, lanes, values[A], values[B],
                               starts[i], matrix->immediate);
    }
    store_own(draft, C, thread, draft_like(draft, PF_OP_ADD, products[0], products[1]));
}

static void prepare_matrix(PlanCheck *check) {
    Draft draft = {check->suite->arena};
    draft_matrix(&draft, &check->suite->device->info, check->variant);
    check_take_draft(check, &draft);
}

/* Matrix units need not round as IEEE does: gfx11's is slightly off when terms are negative. */
static void verify_matrix(const PlanCheck *check) {
    const double epsilons = 8;
    const pf_matrix_form *form = &((const MatrixInstruction *)check->variant)->form;
    const int lanes = matrix_layout_lanes(&form->c);
    const float *got = check->data[C];
    for (int i = 0; i < check->suite->device->info.wave_size * lanes; i++) {
        const pf_matrix_offset at = matrix_layout_at(&form->c, i / lanes, i % lanes);
        double want = element(C, at.row, at.column), magnitude = fabs(want);
        for (int k = 0; k < form->depth; k++) {
            const double term = 2 * element(A, at.row, k) * element(B, at.column, k);
            want += term;
            magnitude += fabs(term);
        }
        if (!(fabs(got[i] - want) <= epsilons * FLT_EPSILON * magnitude)) {
            fail(PF_MISMATCH, "PF_OP_MATRIX gave %g in row %d and column %d, not %g", got[i],
                 at.row, at.column, want);
        }
    }
}

enum { THREADS = 32, ROW = 8, SOURCE = 0, RESULT = 1 };

/* One group, with a row of inputs and a row of results for each thread. Returns the thread. */
static int begin_rows(Draft *draft, DType source, DType result) {
    draft->group_size = THREADS;
    draft_memory(draft, PF_SPACE_GLOBAL, source, (int64_t)THREADS * ROW, false);
    draft_memory(draft, PF_SPACE_GLOBAL, result, (int64_t)THREADS * ROW, true);
    return draft_leaf(draft, PF_OP_LOCAL_ID, PF_INT32, 0);
}

static void expect_near(const PlanCheck *check, int at, double got, double want, double share) {
    if (got != want && !(fabs(got - want) <= share * fabs(want))) {
        fail(PF_MISMATCH, "%s gave %g in element %d, not %g", check->name, got, at, want);
    }
}

static float exponent_at(int i) {
    return i == 0 ? -INFINITY : i == 1 ? NAN : 15 - (float)i * 0.37F;
}

static void prepare_floats(PlanCheck *check) {
    const pf_op op = *(const pf_op *)check->variant;
    Draft draft = {check->suite->arena};
    const int thread = begin_rows(&draft, PF_FLOAT32, PF_FLOAT32);
    for (int i = 0; i < THREADS * ROW; i++) {
        ((float *)draft.data.items[SOURCE])[i] = exponent_at(i);
    }
    const int x = load_own(&draft, SOURCE, thread, ROW);
    const int other = op == PF_OP_MAX_NUMBER ? draft_constant(&draft, PF_FLOAT32, ROW, 3) : UNUSED;
    store_own(&draft, RESULT, thread, draft_like(&draft, op, x, other));
    check_take_draft(check, &draft);
}

static void verify_floats(const PlanCheck *check) {
    const bool is_max = *(const pf_op *)check->variant == PF_OP_MAX_NUMBER;
    const float *got = check->data[RESULT];
    for (int i = 0; i < THREADS * ROW; i++) {
        const double x = exponent_at(i), want = is_max ? fmax(x, 3) : exp2(x);
        if (!(isnan(want) && isnan(got[i]))) {
            expect_near(check, i, got[i], want, is_max ? 0 : 4 * FLT_EPSILON);
        }
    }
}

static void prepare_dot(PlanCheck *check) {
    Draft draft = {check->suite->arena};
    const int thread = begin_rows(&draft, PF_UINT16, PF_FLOAT32);
    for (int i = 0; i < THREADS * ROW; i++) {
        element_set_real(PF_FLOAT16, (uint16_t *)draft.data.items[SOURCE] + i,
                         element(A, i / 4, i % 4));
    }
    const int four = load_own(&draft, SOURCE, thread, 4);
    const int a = draft_op(&draft, PF_OP_EXTRACT, PF_UINT16, 2, four, UNUSED, UNUSED, 0);
    const int b = draft_op(&draft, PF_OP_EXTRACT, PF_UINT16, 2, four, UNUSED, UNUSED, 2);
    const int c = draft_constant(&draft, PF_FLOAT32, 1, 100);
    store_own(&draft, RESULT, thread, draft_op(&draft, PF_OP_HALF_DOT, PF_FLOAT32, 1, a, b, c, 0));
    check_take_draft(check, &draft);
}

static void verify_dot(const PlanCheck *check) {
    for (int t = 0; t < THREADS; t++) {
        const int want =
            100 + element(A, t, 0) * element(A, t, 2) + element(A, t, 1) * element(A, t, 3);
        expect_near(check, t, ((const float *)check->data[RESULT])[t], want, 8 * FLT_EPSILON);
    }
}

/* The same numbers as bfloat16, two to a word. */
static void prepare_bfloat16_dot(PlanCheck *check) {
    Draft draft = {check->suite->arena};
    const int thread = begin_rows(&draft, PF_FLOAT32, PF_FLOAT32);
    for (int i = 0; i < 2 * THREADS * ROW; i++) {
        element_set_real(PF_BFLOAT16, (uint16_t *)draft.data.items[SOURCE] + i,
                         element(A, i / 4, i % 4));
    }
    const int two = load_own(&draft, SOURCE, thread, 2);
    const int a = draft_op(&draft, PF_OP_EXTRACT, PF_FLOAT32, 1, two, UNUSED, UNUSED, 0);
    const int b = draft_op(&draft, PF_OP_EXTRACT, PF_FLOAT32, 1, two, UNUSED, UNUSED, 1);
    const int c = draft_constant(&draft, PF_FLOAT32, 1, 100);
    store_own(&draft, RESULT, thread,
              draft_op(&draft, PF_OP_BFLOAT16_DOT, PF_FLOAT32, 1, a, b, c, 0));
    check_take_draft(check, &draft);
}

static void prepare_byte_dot(PlanCheck *check) {
    Draft draft = {check->suite->arena};
    const int thread = begin_rows(&draft, PF_INT32, PF_INT32);
    for (uint32_t i = 0; i < THREADS * ROW; i++) {
        ((uint32_t *)draft.data.items[SOURCE])[i] = i * 0x9e3779b9U;
    }
    const int four = load_own(&draft, SOURCE, thread, 4);
    int words[3];
    for (int i = 0; i < COUNT_OF(words); i++) {
        words[i] = draft_op(&draft, PF_OP_EXTRACT, PF_INT32, 1, four, UNUSED, UNUSED, i);
    }
    store_own(&draft, RESULT, thread,
              draft_op(&draft, PF_OP_BYTE_DOT, PF_INT32, 1, words[0], words[1], words[2], 0));
    check_take_draft(check, &draft);
}

static void verify_byte_dot(const PlanCheck *check) {
    for (int t = 0; t < THREADS; t++) {
        const uint32_t *words = (const uint32_t *)check->data[SOURCE] + (ptrdiff_t)4 * t;
        uint32_t want = words[2];
        for (int shift = 0; shift < 32; shift += 8) {
            want += (uint32_t)((uint8_t)(words[0] >> shift) * (int8_t)(words[1] >> shift));
        }
        expect_near(check, t, ((const uint32_t *)check->data[RESULT])[t], want, 0);
    }
}

/* How rows pass through local memory: the operation that fills it, and that which reads it. */
typedef struct Passage {
    pf_op write, read;
    bool transposed;
} Passage;

static void prepare_passage(PlanCheck *check) {
    const Passage *passage = check->variant;
    Draft draft = {check->suite->arena};
    const int thread = begin_rows(&draft, PF_UINT16, PF_UINT16);
    for (int i = 0; i < THREADS * ROW; i++) {
        ((uint16_t *)draft.data.items[SOURCE])[i] = (uint16_t)i;
    }
    const int local = draft_memory(&draft, PF_SPACE_LOCAL, PF_UINT16, (int64_t)THREADS * ROW, true);
    const int row = draft_like(&draft, PF_OP_MUL, thread, draft_index(&draft, ROW));
    draft_op(&draft, passage->write, NO_DTYPE, 0, row, draft_load(&draft, SOURCE, row, ROW), UNUSED,
             local);
    if (passage->write == PF_OP_COPY_ASYNC) {
        draft_statement(&draft, PF_OP_AWAIT_COPIES, UNUSED, UNUSED);
    }
    draft_statement(&draft, PF_OP_BARRIER, UNUSED, UNUSED);
    draft.code.items[draft.code.count - 1].flags = PF_LOCAL_ONLY;
    const int value = draft_op(&draft, passage->read, PF_UINT16, ROW, row, UNUSED, UNUSED, local);
    draft.code.items[value].flags = passage->transposed ? PF_TRANSPOSED : 0;
    draft_store(&draft, RESULT, row, value);
    check_take_draft(check, &draft);
}

static void verify_passage(const PlanCheck *check) {
    const Passage *passage = check->variant;
    for (int i = 0; i < THREADS * ROW; i++) {
        const int thread = i / ROW, block = i % ROW / 2;
        const int row = thread / 4, column = thread % 4 * 2 + i % 2;
        const int within = passage->transposed ? column * ROW + row : row * ROW + column;
        expect_near(check, i, ((const uint16_t *)check->data[RESULT])[i],
                    passage->read == PF_OP_LOAD ? i : block * ROW * ROW + within, 0);
    }
}

static const char *lacking(const pf_device_info *device, pf_op op) {
    return device->features & kernel_operation(op)->feature ? NULL : "such operation";
}

void check_tile_operations(Suite *suite) {
    static const pf_op on_floats[] = {PF_OP_FAST_EXP2, PF_OP_MAX_NUMBER};
    static const Passage passages[] = {{PF_OP_COPY_ASYNC, PF_OP_LOAD},
                                       {PF_OP_STORE, PF_OP_LOAD_MATRICES},
                                       {PF_OP_STORE, PF_OP_LOAD_MATRICES, true}};
    const pf_device_info *device = &suite->device->info;
    const PlanCheck fixed[] = {
        {"fast exp2", lacking(device, on_floats[0]), prepare_floats, verify_floats, &on_floats[0]},
        {"greater number", lacking(device, on_floats[1]), prepare_floats, verify_floats,
         &on_floats[1]},
        {"dot product of halves", lacking(device, PF_OP_HALF_DOT), prepare_dot, verify_dot},
        {"dot product of bfloat16", lacking(device, PF_OP_BFLOAT16_DOT), prepare_bfloat16_dot,
         verify_dot},
        {"dot product of bytes", lacking(device, PF_OP_BYTE_DOT), prepare_byte_dot,
         verify_byte_dot},
        {"asynchronous copy", lacking(device, PF_OP_COPY_ASYNC), prepare_passage, verify_passage,
         &passages[0]},
        {"load of matrices", lacking(device, PF_OP_LOAD_MATRICES), prepare_passage, verify_passage,
         &passages[1]},
        {"load of transposed matrices", lacking(device, PF_OP_LOAD_MATRICES), prepare_passage,
         verify_passage, &passages[2]}};
    VEC(PlanCheck) checks = {0};
    MatrixInstruction matrix;
    for (int i = 0; matrix_instruction_at(device, i, &matrix); i++) {
        const char *name = string_printf(suite->arena, "matrix unit, %s, depth %d",
                                         dtype_name((DType)matrix.form.dtype), matrix.form.depth);
        PUSH(suite->arena, checks,
             (PlanCheck){name, NULL, prepare_matrix, verify_matrix,
                         arena_copy(suite->arena, &matrix, 1, sizeof matrix)});
    }
    if (!checks.count) {
        PUSH(suite->arena, checks, (PlanCheck){"matrix unit", "such unit"});
    }
    for (int i = 0; i < COUNT_OF(fixed); i++) {
        if (!fixed[i].lacking) { /* no device has them all, so their absence is no news */
            PUSH(suite->arena, checks, fixed[i]);
        }
    }
    run_plan_checks(suite, checks.items, checks.count);
}
