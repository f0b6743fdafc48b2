/* A product of tiles, spread over a wave as backend.h says. */
#include "conform/kernels.h"

enum { SIDE = 16, A = 0, B = 1, C = 2 };

static int operand_lanes(const pf_device_info *device) {
    return device->matrix_unit == PF_MATRIX_WMMA_FULL ? SIDE : SIDE * SIDE / device->wave_size;
}

/* Small integers, which every dtype here holds exactly. */
static int element(int matrix, int row, int column) {
    return (row * (3 + 2 * matrix) + column * (7 - matrix) + row * column) % 13 - 6;
}

static int result_row(const pf_device_info *device, int thread, int i) {
    return device->matrix_unit == PF_MATRIX_WMMA_FULL ? 2 * i + thread / SIDE
                                                      : thread / SIDE * operand_lanes(device) + i;
}

static void spread_operands(Draft *draft, const pf_device_info *device, DType dtype) {
    const int lanes = operand_lanes(device), results = SIDE * SIDE / device->wave_size;
    uint16_t *a = draft->data.items[A], *b = draft->data.items[B];
    float *c = draft->data.items[C];
    for (int thread = 0; thread < device->wave_size; thread++) {
        for (int i = 0; i < lanes; i++) {
            const int k = (thread / SIDE * lanes + i) % SIDE;
            element_set_real(dtype, a++, element(A, thread % SIDE, k));
            element_set_real(dtype, b++, element(B, k, thread % SIDE));
        }
        for (int i = 0; i < results; i++) {
            *c++ = (float)element(C, result_row(device, thread, i), thread % SIDE);
        }
    }
}

void draft_matrix(Draft *draft, const pf_device_info *device, DType dtype) {
    const int wave = device->wave_size;
    const int lanes[] = {operand_lanes(device), operand_lanes(device), SIDE * SIDE / wave};
    draft->group_size = wave;
    const int thread = draft_leaf(draft, PF_OP_LOCAL_ID, PF_INT32, 0);
    int values[C + 1], index = UNUSED;
    for (int m = A; m <= C; m++) {
        draft_memory(draft, PF_SPACE_GLOBAL, m == C ? PF_FLOAT32 : PF_UINT16,
                     (int64_t)wave * lanes[m], m == C);
        index = draft_like(draft, PF_OP_MUL, thread, draft_index(draft, lanes[m]));
        values[m] = draft_load(draft, m, index, lanes[m]);
    }
    const int zero = draft_constant(draft, PF_FLOAT32, lanes[C], 0);
    const int once =
        draft_op(draft, PF_OP_MATRIX, PF_FLOAT32, lanes[C], values[A], values[B], values[C], dtype);
    const int again =
        draft_op(draft, PF_OP_MATRIX, PF_FLOAT32, lanes[C], values[A], values[B], zero, dtype);
    draft_store(draft, C, index, draft_like(draft, PF_OP_ADD, once, again));
    spread_operands(draft, device, dtype);
}

static void prepare(Trial *trial) {
    Draft draft = {trial->suite->arena};
    draft_matrix(&draft, &trial->suite->device->info, *(const DType *)trial->variant);
    trial_take_draft(trial, &draft);
}

static void verify(const Trial *trial) {
    const pf_device_info *device = &trial->suite->device->info;
    const int results = SIDE * SIDE / device->wave_size;
    const float *got = trial->data[C];
    for (int at = 0; at < SIDE * SIDE; at++) {
        const int row = result_row(device, at / results, at % results);
        const int column = at / results % SIDE;
        int want = element(C, row, column);
        for (int k = 0; k < SIDE; k++) {
            want += 2 * element(A, row, k) * element(B, k, column);
        }
        if (got[at] != (float)want) {
            fail(PF_MISMATCH, "PF_OP_MATRIX gave %g in row %d and column %d, not %d", got[at], row,
                 column, want);
        }
    }
}

Trial matrix_trial(const pf_device_info *device, DType dtype) {
    static const DType dtypes[] = {PF_FLOAT16, PF_BFLOAT16};
    const bool brain = dtype == PF_BFLOAT16;
    const bool offered = device->matrix_unit && device->wave_size >= 2 * SIDE &&
                         (!brain || device->features & PF_HAS_BFLOAT16_MATRIX);
    return (Trial){brain ? "matrix unit, bfloat16" : "matrix unit, float16",
                   offered ? NULL : "such unit", prepare, verify, &dtypes[brain]};
}
