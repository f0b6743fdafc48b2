#include "codegen/library.h"

#include "codegen/emit/builder.h"
#include "codegen/knobs/knob.h"
#include "codegen/stages/schedules.h"

/* The loops of a contraction, by their part in C[batch] = A[batch] B[batch]. */
typedef struct MatmulLoops {
    Loops batch, rows, columns, depth;
} MatmulLoops;

typedef struct Layout {
    Size offset, leading, batch_stride;
    bool transposed;
} Layout;

/* Removes the trailing loops that the term does not use, and returns them. */
static Loops take_unused(Loops *loops, const Term *term) {
    int first = loops->count;
    while (first > 0 && !term_uses(term, loops->items[first - 1])) {
        first--;
    }
    Loops taken = {0};
    for (int i = first; i < loops->count; i++) {
        loops_push(&taken, loops->items[i]);
    }
    loops->count = first;
    return taken;
}

static MatmulLoops parts_of(const Stage *stage) {
    MatmulLoops parts = {.batch = stage->loops, .depth = stage->inner};
    parts.columns = take_unused(&parts.batch, stage->operands[0]);
    parts.rows = take_unused(&parts.batch, stage->operands[1]);
    return parts;
}

/* Whether the loops step through the address as one loop with a fixed stride would. Subtracts their
 * share from the address. */
static bool take_stride(Size *address, const Loops *loops, Size *stride) {
    *stride = size_of(0);
    if (loops->count && !size_stride(*address, loops->items[loops->count - 1], stride)) {
        return false;
    }
    *address = size_sub(*address, size_mul(*stride, loops_flatten(loops)));
    return !size_varies(*stride) && size_range(*stride).min >= 0;
}

/* False unless the term reads float32 matrices that BLAS can describe. */
static bool find_layout(const Term *term, const Loops *batch, const Loops *rows,
                        const Loops *columns, Layout *layout) {
    if (term->kind != TERM_LOAD || term->buffer->plan.dtype != PF_FLOAT32) {
        return false;
    }
    Size down;
    Size across;
    layout->offset = term->size;
    if (!take_stride(&layout->offset, batch, &layout->batch_stride) ||
        !take_stride(&layout->offset, rows, &down) ||
        !take_stride(&layout->offset, columns, &across) || size_varies(layout->offset)) {
        return false;
    }
    layout->transposed = !size_is(across, 1);
    layout->leading = layout->transposed ? across : down;
    return size_is(layout->transposed ? down : across, 1) &&
           size_known_le(loops_total(layout->transposed ? rows : columns), layout->leading);
}

static void add_map(Codegen *g, Stage *map) {
    stage_tidy_loops(g, map);
    g->schedules->schedule_map(g, map);
}

/* Copies the operand beforehand, unless it is in memory as such matrices already. */
static void settle_operand(Codegen *g, Stage *stage, const MatmulLoops *parts, int position) {
    const Loops *rows = position ? &parts->depth : &parts->rows;
    const Loops *columns = position ? &parts->columns : &parts->depth;
    const Term **operand = &stage->operands[position];
    if (find_layout(*operand, &parts->batch, rows, columns, &(Layout){0})) {
        return;
    }
    Loops all = parts->batch;
    EACH(loop, *rows) {
        loops_push(&all, *loop);
    }
    EACH(loop, *columns) {
        loops_push(&all, *loop);
    }
    Stage *copy = stage_filling(g, PF_FLOAT32, &all, *operand);
    stage_add_origins(g, copy, stage->origins);
    *operand = stage_load(g, copy);
    add_map(g, copy);
}

static bool reads_narrow(const Term *operand) {
    Terms parts = term_parts(operand);
    EACH(part, parts) {
        if ((*part)->kind == TERM_LOAD &&
            ((*part)->buffer->packed || dtype_is_narrow((*part)->buffer->plan.dtype))) {
            return true;
        }
    }
    return false;
}

/* Products with a vector, and convolutions over a window, are left to the generated kernels. */
static bool suits_library(const Stage *stage, const MatmulLoops *parts) {
    return stage_result_dtype(stage) == PF_FLOAT32 && stage->inner.count == 1 && !stage->in_pairs &&
           parts->rows.count && parts->columns.count &&
           size_range(loops_total(&parts->depth)).min > 0 && !reads_narrow(stage->operands[0]) &&
           !reads_narrow(stage->operands[1]);
}

static void add_matrix(Codegen *g, Step *step, const Term *load, const Loops *batch,
                       const Loops *rows, const Loops *columns) {
    Layout layout = {0};
    ENSURE(find_layout(load, batch, rows, columns, &layout));
    PUSH(g->plan_arena, step->buffers, buffer_in_plan(g, load->buffer));
    PUSH(g->plan_arena, step->scalars, layout.offset);
    PUSH(g->plan_arena, step->scalars, layout.leading);
    PUSH(g->plan_arena, step->scalars, layout.batch_stride);
    PUSH(g->plan_arena, step->scalars, size_of(layout.transposed));
    step->bytes = size_add(step->bytes, size_times(load->buffer->plan.count, sizeof(float)));
}

static void add_product(Codegen *g, Stage *stage, const MatmulLoops *parts, const Term *result) {
    Step step = {.kind = STEP_MATMUL, .groups = loops_total(&stage->loops)};
    step.flops = size_times(size_mul(step.groups, loops_total(&parts->depth)), 2);
    const Loops *const extents[] = {&parts->batch, &parts->rows, &parts->columns, &parts->depth};
    for (int i = 0; i < COUNT_OF(extents); i++) {
        PUSH(g->plan_arena, step.scalars, loops_total(extents[i]));
    }
    add_matrix(g, &step, stage->operands[0], &parts->batch, &parts->rows, &parts->depth);
    add_matrix(g, &step, stage->operands[1], &parts->batch, &parts->depth, &parts->columns);
    add_matrix(g, &step, result, &parts->batch, &parts->rows, &parts->columns);
    step_add_origins(g, &step, stage);
    PUSH(g->plan_arena, g->plan->steps, step);
}

static void add_product_and_epilogue(Codegen *g, Stage *stage, const MatmulLoops *parts) {
    const Term *target = stage_load(g, stage);
    Layout layout;
    if (stage->value->kind == TERM_RESULT && stage->operands[0]->buffer != stage->target &&
        stage->operands[1]->buffer != stage->target &&
        find_layout(target, &parts->batch, &parts->rows, &parts->columns, &layout) &&
        !layout.transposed) {
        add_product(g, stage, parts, target);
        return;
    }
    const Term *sums = stage_load(g, stage_filling(g, PF_FLOAT32, &stage->loops, NULL));
    add_product(g, stage, parts, sums);
    add_map(g,
            &(Stage){.kind = STAGE_MAP,
                     .loops = stage->loops,
                     .value = term_replace(stage->value, term_result(g->terms, PF_FLOAT32), sums),
                     .target = stage->target,
                     .address = stage->address,
                     .origins = stage->origins});
}

bool schedule_by_library(Codegen *g, const Stage *stage) {
    if (stage->kind != STAGE_CONTRACT || !stage->loops.count) {
        return false;
    }
    Stage *product = stage_copy(g, stage);
    if (term_uses(stage->operands[0], stage->loops.items[stage->loops.count - 1])) {
        product->operands[0] = stage->operands[1]; /* the result is stored transposed */
        product->operands[1] = stage->operands[0];
    }
    const MatmulLoops parts = parts_of(product);
    if (!suits_library(product, &parts) ||
        !(g->options.library_matmul || knob_flag(g, "library", false))) {
        return false;
    }
    settle_operand(g, product, &parts, 0);
    settle_operand(g, product, &parts, 1);
    add_product_and_epilogue(g, product, &parts);
    return true;
}
