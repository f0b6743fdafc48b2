/* Chooses the instruction for a product, and describes it as the tiles use it. */
#include "codegen/gpu/tiling.h"

#include <string.h>

enum { QUARTERS = 4, FMA_RATE = 64, MOST_FMA_THREADS = 16, LEAST_CHUNKS = 4 };

/* Whether every value of the term is one of this half type. */
static bool is_exactly(const Term *term, DType half) {
    return term->kind == TERM_GUARD ? is_exactly(term->a, half) && is_exactly(term->b, half)
                                    : term_cast(term, half) == term;
}

DType narrowest_factors(const Term *const *terms, int count) {
    bool float16 = true;
    bool bfloat16 = true;
    for (int i = 0; i < count; i++) {
        float16 &= is_exactly(terms[i], PF_FLOAT16);
        bfloat16 &= is_exactly(terms[i], PF_BFLOAT16);
    }
    return float16 ? PF_FLOAT16 : bfloat16 ? PF_BFLOAT16 : terms[0]->dtype;
}

static int chunk_of(DType dtype) {
    return power_of_two_from(CHUNK_BYTES / dtype_bytes(dtype), MOST_CHUNK);
}

static Spread spread_of(const pf_matrix_layout *layout, bool transposed) {
    Spread spread = {.lanes = matrix_layout_lanes(layout)};
    for (int b = 0; b < WAVE_BITS; b++) {
        spread.thread[transposed][b] = layout->thread[b].row;
        spread.thread[!transposed][b] = layout->thread[b].column;
    }
    for (int b = 0; b < LANE_BITS; b++) {
        spread.lane[transposed][b] = layout->lane[b].row;
        spread.lane[!transposed][b] = layout->lane[b].column;
    }
    return spread;
}

/* Whether PF_OP_LOAD_MATRICES can deliver it, as four blocks of 8x8. */
static bool is_made_of_blocks(const Spread *operand) {
    static const int thread[2][WAVE_BITS] = {[LINES] = {0, 0, 1, 2, 4}, [STEPS] = {2, 4}};
    return operand->lanes == MOST_CHUNK && operand->lane[STEPS][0] == 1 &&
           memcmp(operand->thread, thread, sizeof thread) == 0;
}

/* Renumbers the weights that are not 0 as first, 2 * first, 4 * first and so on, keeping their
 * order. Returns 2 to the power of their number. */
static int renumber(int *weights, int count, int first) {
    int renumbered[WAVE_BITS] = {0};
    int range = 1;
    for (int i = 0; i < count; i++) {
        renumbered[i] = weights[i] ? first : 0;
        for (int j = 0; j < count; j++) {
            renumbered[i] <<= weights[j] && weights[j] < weights[i];
        }
        range <<= weights[i] != 0;
    }
    memcpy(weights, renumbered, (size_t)count * sizeof *weights);
    return range;
}

/* Reorders the steps so that each thread's lie side by side, a chunk or more of them. */
static void gather_steps(ProductForm *form) {
    for (int side = ROWS; side <= COLUMNS; side++) {
        Spread *operand = &form->operands[side];
        form->stagger = renumber(operand->lane[STEPS], LANE_BITS, 1);
        const int run = form->stagger > form->chunk ? form->stagger : form->chunk;
        form->slice = run * renumber(operand->thread[STEPS], WAVE_BITS, run);
    }
}

static ProductForm matrix_form(const Codegen *g, const MatrixInstruction *instruction) {
    const pf_matrix_form *given = &instruction->form;
    const bool swapped = given->c.lane[0].row != 0;
    ProductForm form = {.kind = BY_MATRIX_UNIT,
                        .factors = (DType)given->dtype,
                        .sums = PF_FLOAT32,
                        .threads = g->device->wave_size,
                        .sides = {MATRIX_SIDE, MATRIX_SIDE},
                        .depth = given->depth,
                        .chunk = chunk_of((DType)given->dtype),
                        .slice = given->depth,
                        .result = spread_of(&given->c, swapped),
                        .is_swapped = swapped,
                        .immediate = instruction->immediate,
                        .rate = (double)QUARTERS * MATRIX_SIDE * MATRIX_SIDE * given->depth /
                                (given->cycles > 0 ? given->cycles : 1)};
    form.operands[swapped] = spread_of(&given->a, false);
    form.operands[!swapped] = spread_of(&given->b, false);
    form.loads_matrices = g->device->features & PF_HAS_LOAD_MATRICES &&
                          is_made_of_blocks(&form.operands[ROWS]) &&
                          is_made_of_blocks(&form.operands[COLUMNS]);
    if (!form.loads_matrices) {
        gather_steps(&form);
    }
    return form;
}

/* Each thread of a cell has one row, and FMA_LANES columns that lie `threads` apart. */
static ProductForm thread_form(ProductKind kind, DType factors, int threads) {
    const int depth = kind == BY_HALF_DOTS ? 2 : 1;
    ProductForm form = {.kind = kind,
                        .factors = factors,
                        .sums = dtype_compute(factors),
                        .threads = threads,
                        .sides = {1, FMA_LANES * threads},
                        .depth = depth,
                        .chunk = chunk_of(factors),
                        .slice = chunk_of(factors),
                        .stagger = depth,
                        .operands = {{.lanes = depth}, {.lanes = depth * FMA_LANES}},
                        .result = {.lanes = FMA_LANES},
                        .rate = FMA_RATE * depth};
    Spread *columns = &form.operands[COLUMNS];
    form.operands[ROWS].lane[STEPS][0] = columns->lane[STEPS][0] = depth - 1;
    for (int b = 0; 1 << b < threads; b++) {
        form.result.thread[COLUMNS][b] = columns->thread[LINES][b] = 1 << b;
    }
    for (int b = 0; 1 << b < FMA_LANES; b++) {
        form.result.lane[COLUMNS][b] = columns->lane[LINES][b + depth - 1] = threads << b;
    }
    return form;
}

ProductForm product_form(const Codegen *g, DType factors, bool may_use_matrix_unit) {
    const bool has_dots = factors == PF_FLOAT16 && g->device->features & PF_HAS_HALF_DOT;
    ProductForm best =
        has_dots ? thread_form(BY_HALF_DOTS, factors, MOST_FMA_THREADS)
                 : thread_form(BY_MULTIPLY_ADDS, dtype_compute(factors), MOST_FMA_THREADS);
    const bool has_room = may_use_matrix_unit && gpu_most_threads(g) >= g->device->wave_size;
    MatrixInstruction instruction;
    for (int i = 0; has_room && matrix_instruction_at(g->device, i, &instruction); i++) {
        const ProductForm form = matrix_form(g, &instruction);
        const bool takes = form.factors == factors || form.factors == dtype_compute(factors);
        if (takes && form.rate > best.rate) {
            best = form;
        }
    }
    return best;
}

ProductForm form_within(ProductForm form, int columns) {
    return form.kind == BY_MATRIX_UNIT
               ? form
               : thread_form(form.kind, form.factors,
                             power_of_two_from(columns / FMA_LANES, MOST_FMA_THREADS));
}

int form_least_depth(const ProductForm *form) {
    return form->slice > LEAST_CHUNKS * form->chunk ? form->slice : LEAST_CHUNKS * form->chunk;
}
