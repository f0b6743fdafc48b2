/* A product of tiles, spread over a wave as backend.h says. */
#include "backends/rig.h"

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
    *draft = (Draft){.group_size = wave};
    const int thread = emit(draft, PF_OP_LOCAL_ID, PF_INT32, 1, NONE, NONE, NONE, 0);
    int values[C + 1], index = NONE;
    for (int m = A; m <= C; m++) {
        add_memory(draft, PF_GLOBAL, m == C ? PF_FLOAT32 : PF_UINT16, wave * lanes[m], m == C);
        index = emit_like(draft, PF_OP_MUL, thread, emit_index(draft, lanes[m]));
        values[m] = emit_load(draft, m, index, lanes[m]);
    }
    const int zero = emit_constant(draft, PF_FLOAT32, lanes[C], 0);
    const int once =
        emit(draft, PF_OP_MATRIX, PF_FLOAT32, lanes[C], values[A], values[B], values[C], dtype);
    const int again =
        emit(draft, PF_OP_MATRIX, PF_FLOAT32, lanes[C], values[A], values[B], zero, dtype);
    emit_store(draft, C, index, emit_like(draft, PF_OP_ADD, once, again));
    spread_operands(draft, device, dtype);
}

void check_matrix(Rig *rig, DType dtype) {
    Draft draft;
    draft_matrix(&draft, &rig->info, dtype);
    rig_run(rig, &draft, 1);
    const int results = SIDE * SIDE / rig->info.wave_size;
    for (int at = 0; at < SIDE * SIDE; at++) {
        const int row = result_row(&rig->info, at / results, at % results);
        const int column = at / results % SIDE;
        int want = element(C, row, column);
        for (int k = 0; k < SIDE; k++) {
            want += 2 * element(A, row, k) * element(B, k, column);
        }
        ck_assert_float_eq(((float *)draft.data.items[C])[at], (float)want);
    }
}
