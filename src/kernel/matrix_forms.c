#include "kernel/matrix_forms.h"

#include "base/arena.h"

/* clang-format off */
#define BY_ROWS {1, 0}, {2, 0}, {4, 0}, {8, 0}
#define BY_COLUMNS {0, 1}, {0, 2}, {0, 4}, {0, 8}
#define MFMA_FACTOR {{BY_ROWS, {0, 4}, {0, 8}}, {{0, 1}, {0, 2}}}
#define WMMA_FULL_FACTOR {{BY_ROWS}, {BY_COLUMNS}}
#define WMMA_HALF_FACTOR {{BY_ROWS, {0, 8}}, {{0, 1}, {0, 2}, {0, 4}}}

static const pf_matrix_form unit_forms[] = {
    [PF_MATRIX_MFMA] = {PF_FLOAT16, 16, 16, MFMA_FACTOR, MFMA_FACTOR,
                        {{BY_COLUMNS, {4, 0}, {8, 0}}, {{1, 0}, {2, 0}}}},
    [PF_MATRIX_WMMA_FULL] = {PF_FLOAT16, 16, 32, WMMA_FULL_FACTOR, WMMA_FULL_FACTOR,
                             {{BY_COLUMNS, {1, 0}}, {{2, 0}, {4, 0}, {8, 0}}}},
    [PF_MATRIX_WMMA_HALF] = {PF_FLOAT16, 16, 16, WMMA_HALF_FACTOR, WMMA_HALF_FACTOR,
                             {{BY_COLUMNS, {8, 0}}, {{1, 0}, {2, 0}, {4, 0}}}}};
/* clang-format on */

/* The FNV-1a hash of what a kernel relies on. It is stored in .pfx files, so it must not change. */
static int64_t fingerprint(const pf_matrix_form *form) {
    const pf_matrix_layout layouts[] = {form->a, form->b, form->c};
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < sizeof layouts; i++) {
        hash = (hash ^ ((const uint8_t *)layouts)[i]) * 16777619U;
    }
    return (int64_t)hash + 1;
}

bool matrix_instruction_at(const pf_device_info *device, int index, MatrixInstruction *found) {
    if (index < device->matrix_form_count) {
        const pf_matrix_form *form = &device->matrix_forms[index];
        *found = (MatrixInstruction){*form, fingerprint(form) << 8 | form->dtype};
        return true;
    }
    index -= device->matrix_form_count;
    const int unit = device->matrix_unit;
    const bool is_known = unit > PF_MATRIX_NONE && unit < COUNT_OF(unit_forms) &&
                          device->wave_size == (unit == PF_MATRIX_MFMA ? 64 : 32);
    if (!is_known || index > ((device->features & PF_HAS_BFLOAT16_MATRIX) != 0)) {
        return false;
    }
    found->form = unit_forms[unit];
    found->immediate = found->form.dtype = index ? PF_BFLOAT16 : PF_FLOAT16;
    return true;
}

bool has_matrix_instructions(const pf_device_info *device) {
    return device->matrix_unit || device->matrix_form_count;
}

int matrix_layout_lanes(const pf_matrix_layout *layout) {
    int bits = 0;
    while (bits < COUNT_OF(layout->lane) && (layout->lane[bits].row || layout->lane[bits].column)) {
        bits++;
    }
    return 1 << bits;
}

static void add_bits(pf_matrix_offset *sum, const pf_matrix_offset *steps, int number) {
    for (; number; number >>= 1, steps++) {
        sum->row += number & 1 ? steps->row : 0;
        sum->column += number & 1 ? steps->column : 0;
    }
}

pf_matrix_offset matrix_layout_at(const pf_matrix_layout *layout, int thread, int lane) {
    pf_matrix_offset sum = {0};
    add_bits(&sum, layout->thread, thread);
    add_bits(&sum, layout->lane, lane);
    return sum;
}
