/* Chooses a contraction's tile, its local buffers, and whether to split its depth. */
#include "codegen/gpu/matmul.h"
#include "codegen/gpu/product.h"
#include "codegen/stages/pack.h"

#include <math.h>

enum {
    LEAST_SIDE = 4, /* below this, it is a few products of a matrix and a vector */
    MOST_FMA_SIDE = 128,
    FMA_REGISTERS = 64, /* for accumulators; multiply-adds need more for their operands */
    CPU_REGISTERS = 16, /* a CPU's compiler is slow on more */
    SPARE_REGISTERS = 24,
    LEAST_THREADS = 16,
    MOST_THREADS = 512,
    DEPTH_DOUBLINGS = 2,
    MOST_BUFFERS = 4,
    LEAST_PART = 256, /* of the depth, when that is split */
    LONG_SUM = 8192,  /* additions to one float32 before its error starts to show */
    MOST_PARTS = 64
};

/* A plan in the making, with the likely sizes of its work. */
typedef struct MatmulSearch {
    Codegen *g;
    GpuMatmul m;
    int64_t batches, sides[2], depth;
    int fewest_parts;
} MatmulSearch;

/* The columns are the side that runs along the output. */
static GpuMatmul assign_loops(const Stage *stage) {
    GpuMatmul m = {0};
    Loops own[2] = {0};
    int last = 1;
    EACH(loop, stage->loops) {
        bool second = term_uses(stage->operands[1], *loop);
        bool shared = term_uses(stage->operands[0], *loop) == second;
        loops_push(shared ? &m.batch : &own[second], *loop);
        last = shared ? last : second;
    }
    for (int side = ROWS; side <= COLUMNS; side++) {
        const int position = side == COLUMNS ? last : !last;
        m.operands[side] =
            (MatrixOperand){stage->operands[position], {own[position], stage->inner}};
    }
    return m;
}

static Size side_length(const GpuMatmul *m, int side) {
    return loops_total(&m->operands[side].axes[LINES]);
}

bool gpu_tiles_contraction(Codegen *g, const Stage *stage) {
    const GpuMatmul m = assign_loops(stage);
    if (!stage->inner.count || stage_result_dtype(stage) == PF_BOOL ||
        size_guess(side_length(&m, ROWS)) < LEAST_SIDE ||
        size_guess(side_length(&m, COLUMNS)) < LEAST_SIDE) {
        return false;
    }
    const ProductForm form = product_form(g, stage_result_dtype(stage), false);
    return gpu_most_threads(g) >= LEAST_THREADS &&
           2 * local_tile_bytes(&form, MATRIX_SIDE, form_least_depth(&form)) <=
               g->device->local_memory_bytes;
}

/* Spreads up to that many threads over the tile, in as square a grid as possible. */
static Tiling spread_tile(ProductForm form, int rows, int columns, int threads) {
    form = form_within(form, columns);
    Tiling tiling = tiling_new(&form, rows, columns);
    while (2 * tiling_threads(&tiling) <= threads) {
        const int down = tiling_fragments(&tiling, ROWS),
                  across = tiling_fragments(&tiling, COLUMNS);
        if (down == 1 && across == 1) {
            break;
        }
        const int lanes = form.kind == BY_MATRIX_UNIT ? 1 : FMA_LANES;
        tiling.cells[across > 1 && across * lanes >= down ? COLUMNS : ROWS] *= 2;
    }
    return tiling;
}

static bool is_async(const GpuMatmul *m) {
    return m->accesses[ROWS].is_async || m->accesses[COLUMNS].is_async;
}

static StepCost step_cost(const Codegen *g, GpuMatmul m) {
    const double barrier = 100, local_bytes_a_cycle = 128;
    const ProductForm *form = &m.tiling.form;
    StepCost cost = product_cost(g, &m.tiling, m.depth, true);
    int64_t bytes = 0;
    for (int side = ROWS; side <= COLUMNS; side++) {
        m.accesses[side].is_async &= m.buffers > 1;
        deal_for_access(&m.tiling, side, m.depth, &m.accesses[side]);
        cost.registers +=
            add_loading_cost(&cost, form, m.accesses[side], m.tiling.sides[side], m.depth);
        bytes += local_tile_bytes(form, m.tiling.sides[side], m.depth);
    }
    cost.registers += tiling_fragments(&m.tiling, ROWS) * slice_registers(form, ROWS) +
                      2 * slice_registers(form, COLUMNS) + SPARE_REGISTERS;
    cost.local_capacity = m.buffers * bytes;
    /* With one buffer, nothing is multiplied while it is written. */
    cost.stall_cycles = m.buffers > 1 ? barrier : 2 * barrier + (double)bytes / local_bytes_a_cycle;
    cost.in_flight = m.accesses[ROWS].is_async && m.accesses[COLUMNS].is_async ? m.buffers - 1 : 1;
    return cost;
}

static int64_t tile_count(const MatmulSearch *s) {
    return s->batches * ceil_div(s->sides[ROWS], s->m.tiling.sides[ROWS]) *
           ceil_div(s->sides[COLUMNS], s->m.tiling.sides[COLUMNS]);
}

/* The cycles of the plan as it stands, or infinity if it does not fit the device. */
static double estimate(const MatmulSearch *s) {
    const double launch = 6000, bytes_a_cycle = 8; /* of memory, for each compute unit */
    const GpuMatmul *m = &s->m;
    const StepCost step = step_cost(s->g, *m);
    const bool is_smallest =
        m->tiling.sides[ROWS] * m->tiling.sides[COLUMNS] == MATRIX_SIDE * MATRIX_SIDE &&
        m->depth == form_least_depth(&m->tiling.form) && m->buffers == 1;
    if (!step_fits(s->g, &step) && !is_smallest) {
        return INFINITY;
    }
    const int64_t groups = tile_count(s) * m->parts;
    const double units = s->g->device->compute_units;
    const double area = (double)m->tiling.sides[ROWS] * m->tiling.sides[COLUMNS];
    const double steps = (double)ceil_div(ceil_div(s->depth, m->parts), m->depth);
    const double partial_bytes = (double)groups * area * dtype_bytes(m->tiling.form.sums);
    /* Filling the first buffer costs about a step. */
    return (steps + 1) * step_cycles(s->g, &step, groups) +
           ceil((double)groups / units) * area / 8 +
           (m->parts > 1 ? launch + 2 * partial_bytes / bytes_a_cycle / units : 0);
}

static bool is_for_cpu(const MatmulSearch *s) {
    return s->g->device->kind == PF_DEVICE_CPU;
}

/* The depth is split only where units would idle, or where a sum is too long to be accurate. */
static Knob parts_knob(MatmulSearch s) {
    Knob knob = knob_new(s.g, "parts");
    const bool has_idle_units = tile_count(&s) < s.g->device->compute_units;
    for (s.m.parts = s.fewest_parts;
         s.m.parts <= MOST_PARTS && (s.m.parts == 1 || s.depth / s.m.parts >= LEAST_PART);
         s.m.parts *= 2) {
        (has_idle_units || s.m.parts == s.fewest_parts ? knob_offer : knob_offer_to_tuning)(
            &knob, estimate(&s), (Option){{s.m.parts}});
    }
    return knob;
}

/* Until the parts are settled, each option is costed with the best number of them. */
static Knob buffers_knob(MatmulSearch s) {
    Knob knob = knob_new(s.g, "buffers");
    for (s.m.buffers = 1; s.m.buffers <= (is_async(&s.m) ? MOST_BUFFERS : 2); s.m.buffers++) {
        (is_for_cpu(&s) && s.m.buffers > 1 ? knob_offer_to_tuning : knob_offer)(
            &knob, s.m.parts ? estimate(&s) : parts_knob(s).cheapest.cost, (Option){{s.m.buffers}});
    }
    return knob;
}

static Knob depth_knob(MatmulSearch s) {
    Knob knob = knob_new(s.g, "depth");
    const int64_t most = size_range(loops_total(&s.m.operands[ROWS].axes[STEPS])).max;
    s.m.depth = form_least_depth(&s.m.tiling.form);
    for (int i = 0; i <= DEPTH_DOUBLINGS && (!i || s.m.depth / 2 < most); i++, s.m.depth *= 2) {
        (is_for_cpu(&s) && i ? knob_offer_to_tuning : knob_offer)(
            &knob, buffers_knob(s).cheapest.cost, (Option){{s.m.depth}});
    }
    return knob;
}

static void offer_tile(Knob *knob, MatmulSearch s, const ProductForm *form, int rows, int columns) {
    const bool by_unit = form->kind == BY_MATRIX_UNIT;
    const int usual = gpu_most_threads(s.g), wave = s.g->device->wave_size;
    s.m.tiling = spread_tile(*form, rows, columns, by_unit ? MOST_THREADS : usual);
    const int most = tiling_threads(&s.m.tiling);
    for (int threads = most; threads == most || (threads >= LEAST_THREADS && threads >= wave);
         threads /= 2) {
        s.m.tiling = spread_tile(*form, rows, columns, threads);
        const int registers = tiling_registers(&s.m.tiling);
        if (registers <= (by_unit ? MOST_ACCUMULATOR_REGISTERS : FMA_REGISTERS)) {
            const bool is_usual =
                !is_for_cpu(&s) || (threads == most && registers <= CPU_REGISTERS);
            (is_usual || rows * columns == MATRIX_SIDE * MATRIX_SIDE ? knob_offer
                                                                     : knob_offer_to_tuning)(
                knob, depth_knob(s).cheapest.cost, (Option){{rows, columns, threads}});
        }
    }
}

static int longest_side(const MatmulSearch *s, const ProductForm *form, int side) {
    const int most = form->kind == BY_MATRIX_UNIT ? MOST_SIDE : MOST_FMA_SIDE;
    const int length = power_of_two_from(size_range(side_length(&s->m, side)).max, most);
    return length > MATRIX_SIDE ? length : MATRIX_SIDE;
}

static Option choose_tile(const MatmulSearch *s, const ProductForm *form) {
    Knob knob = knob_new(s->g, "tile");
    for (int rows = MATRIX_SIDE; rows <= longest_side(s, form, ROWS); rows *= 2) {
        for (int columns = MATRIX_SIDE; columns <= longest_side(s, form, COLUMNS); columns *= 2) {
            offer_tile(&knob, *s, form, rows, columns);
        }
    }
    return knob_choose(&knob);
}

static void choose_buffers(MatmulSearch *s) {
    Knob knob = depth_knob(*s);
    s->m.depth = knob_choose(&knob).n[0];
    knob = buffers_knob(*s);
    s->m.buffers = knob_choose(&knob).n[0];
}

/* Shrinks the tile after a spill. The number of parts stays, since the plan must keep the same
 * steps. */
static void shrink(MatmulSearch *s, const ProductForm *form, Option tile) {
    for (int i = 0; i < gpu_tile_reduction(s->g); i++) {
        int *longer = &tile.n[tile.n[ROWS] >= tile.n[COLUMNS] ? ROWS : COLUMNS];
        *longer = *longer > MATRIX_SIDE ? *longer / 2 : *longer;
    }
    s->m.tiling = spread_tile(*form, tile.n[ROWS], tile.n[COLUMNS], tile.n[2]);
    s->m.depth = form_least_depth(form);
    s->m.buffers = 1;
}

static const Term *along_depth(Codegen *g, const Stage *stage, const Term *operand) {
    Stage alone = {.loops = stage->loops, .inner = stage->inner, .operands = {operand}};
    if (can_pack(stage, operand)) {
        pack_along(g, &alone, innermost_loop(&stage->inner));
    }
    return alone.operands[0];
}

GpuMatmul plan_matmul(Codegen *g, const Stage *stage) {
    const DType factors = narrowest_factors(stage->operands, 2);
    ProductForm form = product_form(g, factors, true);
    if (form.kind == BY_MATRIX_UNIT && !knob_flag(g, "matrix", true)) {
        form = product_form(g, factors, false);
    }
    MatmulSearch s = {g, assign_loops(stage), .depth = size_guess(loops_total(&stage->inner))};
    GpuMatmul *m = &s.m;
    s.batches = size_guess(loops_total(&m->batch));
    for (int side = ROWS; side <= COLUMNS; side++) {
        s.sides[side] = size_guess(side_length(m, side));
        m->operands[side].term = along_depth(g, stage, m->operands[side].term);
        m->accesses[side] = operand_access(g, &m->operands[side], &form);
    }
    const bool shows_errors = form.sums == PF_FLOAT32 && !dtype_is_half(stage->target->plan.dtype);
    s.fewest_parts = shows_errors ? power_of_two_from(s.depth / LONG_SUM, MOST_PARTS) : 1;

    const Option tile = choose_tile(&s, &form);
    m->tiling = spread_tile(form, tile.n[ROWS], tile.n[COLUMNS], tile.n[2]);
    choose_buffers(&s);
    const Knob parts = parts_knob(s);
    m->parts = knob_choose(&parts).n[0];
    if (gpu_tile_reduction(g)) {
        shrink(&s, &form, tile);
    }
    const StepCost step = step_cost(g, *m);
    fence_if_tight(&m->tiling, &step);
    for (int side = ROWS; side <= COLUMNS; side++) {
        m->accesses[side].is_async &= m->buffers > 1;
        deal_for_access(&m->tiling, side, m->depth, &m->accesses[side]);
    }
    return *m;
}
