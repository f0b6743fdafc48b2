/* Chooses the blocks of queries and keys that a group of attention works on. */
#include "codegen/gpu/attention.h"
#include "codegen/gpu/product.h"

#include <math.h>
#include <string.h>

enum {
    MOST_FEATURES = MOST_SIDE,
    MOST_QUERIES = 256,
    MOST_KEYS = 64,
    MOST_THREADS = 512,
    FMA_CELLS = 16,
    FMA_REGISTERS = 64,
    SPARE_REGISTERS = 40
};

/* Positions of the numbers in an option of the knob "blocks". WAVES is 0 without a matrix unit. */
enum { QUERIES, KEYS, WAVES, QUERIES_IN_MEMORY };

static int round_up(int64_t value, int unit) {
    return (int)ceil_div(value, unit) * unit;
}

MatrixOperand attention_operand(const AttentionWork *work, int position) {
    const AttentionRoles *roles = &work->roles;
    const int pair = position >= SECOND_QUERY;
    const Loops keys = {1, {roles->key}}, depth = {1, {roles->depths[pair]}};
    const Term *term = roles->matrices[position];
    return position == OPERAND_VALUE
               ? (MatrixOperand){term, {{1, {roles->feature}}, keys}}
               : (MatrixOperand){term,
                                 {position == queries_of_pair(pair) ? work->rows : keys, depth}};
}

/* Whether the first product leaves each thread with the scores that it must supply to the second,
 * so that they can stay in registers. Two threads that must supply the same ones may first exchange
 * theirs. */
static bool scores_stay_in_registers(const Codegen *g, const Tiling *scores, int *exchange) {
    const ProductForm *form = &scores->form;
    const Spread *operand = &form->operands[ROWS];
    bool stay = form->kind == BY_MATRIX_UNIT;
    for (int b = 0; stay && b < WAVE_BITS; b++) {
        const int key =
            weigh_constant(form->result.thread[COLUMNS][b], scores->orders[COLUMNS].weights);
        stay = form->result.thread[ROWS][b] == operand->thread[LINES][b];
        if (key != operand->thread[STEPS][b]) {
            stay &= !*exchange && !operand->thread[STEPS][b] && dtype_is_half(form->factors) &&
                    g->device->features & PF_HAS_SHUFFLE;
            *exchange = 1 << b;
        }
    }
    return stay;
}

static AttentionBlocks blocks_of(const Codegen *g, const AttentionRoles *roles, ProductForm form,
                                 const OperandAccess *accesses, Option option) {
    form = form_within(form, option.n[KEYS]);
    const int least = form_least_depth(&form);
    const int unit = form.kind == BY_MATRIX_UNIT ? 2 * MATRIX_SIDE : form.sides[COLUMNS];
    AttentionBlocks b = {
        tiling_new(&form, option.n[QUERIES], option.n[KEYS]),
        tiling_new(&form, option.n[QUERIES], round_up(roles->feature->limit.constant, unit)),
        roles->pairs, .holds_queries = option.n[WAVES] && !option.n[QUERIES_IN_MEMORY]};
    for (int pair = 0; pair < b.pairs; pair++) {
        b.depths[pair] = round_up(roles->depths[pair]->limit.constant, least);
    }
    memcpy(b.accesses, accesses, sizeof b.accesses);
    b.scores.cells[ROWS] = b.outputs.cells[ROWS] = option.n[WAVES] ? option.n[WAVES] : FMA_CELLS;
    /* The order of the keys must suit the second product, whatever their loader would like. */
    if (!form.loads_matrices) {
        deal_for_stores(&b.scores);
    }
    deal_for_access(&b.outputs, COLUMNS, option.n[KEYS], &b.accesses[OPERAND_VALUE]);
    b.holds_weights = scores_stay_in_registers(g, &b.scores, &b.exchange);
    return b;
}

static StepCost block_cost(const Codegen *g, const AttentionBlocks *b) {
    const double barriers = 200, cycles_a_score = 24;
    const ProductForm *form = &b->scores.form;
    const int queries = b->scores.sides[ROWS], keys = b->scores.sides[COLUMNS];
    const int features = b->outputs.sides[COLUMNS], scores = tiling_registers(&b->scores);
    const int down = tiling_fragments(&b->scores, ROWS);
    StepCost cost = product_cost(g, &b->outputs, keys, !b->holds_weights);
    cost.wave_cycles += cycles_a_score * scores + 2 * cost.registers;
    int depth = 0, for_keys = 0;
    for (int pair = 0; pair < b->pairs; pair++) {
        const StepCost dots = product_cost(g, &b->scores, b->depths[pair], !b->holds_queries);
        cost.wave_cycles += dots.wave_cycles;
        cost.local_bytes += dots.local_bytes;
        for_keys += add_loading_cost(&cost, form, b->accesses[queries_of_pair(pair) + 1], keys,
                                     b->depths[pair]);
        depth += b->depths[pair];
    }
    const int for_values =
        add_loading_cost(&cost, form, b->accesses[OPERAND_VALUE], features, keys);
    const int held_steps = (b->holds_queries ? depth : form->slice) + (b->holds_weights ? keys : 0);
    cost.registers += b->pairs * scores + for_keys + for_values +
                      down * slice_registers(form, ROWS) * held_steps / form->slice +
                      2 * slice_registers(form, COLUMNS) + SPARE_REGISTERS;
    cost.local_capacity = local_tile_bytes(form, keys, depth + features) +
                          local_tile_bytes(form, queries, b->holds_queries ? 0 : depth) +
                          local_tile_bytes(form, queries, b->holds_weights ? 0 : keys);
    /* Without shuffles, the maxima and the totals of rows pass through local memory. */
    if (team_needs_barrier(g, form_row_team(form, size_of(0)))) {
        cost.local_capacity +=
            2 * (int64_t)cost.threads * (queries / b->scores.cells[ROWS]) * dtype_bytes(form->sums);
    }
    /* Tiles with fewer than 8 threads to a row have conflicts in their writes. */
    cost.local_bytes *= form->threads < MOST_CHUNK ? 2 : 1;
    cost.stall_cycles = barriers;
    return cost;
}

static const Option smallest_blocks = {{MATRIX_SIDE, MATRIX_SIDE}};

static bool is_modest(Size size) {
    return size_is_constant(size) && size.constant > 0 && size.constant <= MOST_FEATURES;
}

bool gpu_fuses_attention(const Codegen *g, const Stage *stage) {
    OperandAccess plain[MOST_MATRICES];
    for (int i = 0; i < MOST_MATRICES; i++) {
        plain[i] = (OperandAccess){STEPS, 1, STEPS};
    }
    const AttentionRoles roles = attention_roles(stage);
    const Attention *attention = &stage->attention;
    if (!is_modest(attention->depth->limit) || !is_modest(attention->feature->limit) ||
        size_is(roles.key->limit, 0)) {
        return false;
    }
    const AttentionBlocks b = blocks_of(
        g, &roles, product_form(g, stage_result_dtype(stage), false), plain, smallest_blocks);
    const StepCost cost = block_cost(g, &b);
    return cost.threads <= gpu_most_threads(g) &&
           tiling_registers(&b.outputs) <= MOST_ACCUMULATOR_REGISTERS &&
           cost.local_capacity <= g->device->local_memory_bytes;
}

/* One kind of product, and how it would read the operands. */
typedef struct AttentionForm {
    ProductForm form;
    OperandAccess accesses[MOST_MATRICES];
} AttentionForm;

static AttentionForm attention_form(const AttentionWork *work, DType factors, bool by_unit) {
    AttentionForm made = {product_form(work->g, factors, by_unit)};
    for (int i = 0; i < matrix_count(&work->roles); i++) {
        const MatrixOperand operand = attention_operand(work, i);
        made.accesses[i] = operand_access(work->g, &operand, &made.form);
    }
    return made;
}

static AttentionBlocks blocks_in(const AttentionWork *work, const AttentionForm *form,
                                 Option option) {
    return blocks_of(work->g, &work->roles, form->form, form->accesses, option);
}

/* Infinite if the blocks do not fit, or need more registers than `most`. */
static double estimate(const AttentionWork *work, const AttentionBlocks *b, int most_registers) {
    const Codegen *g = work->g;
    const bool by_unit = b->scores.form.kind == BY_MATRIX_UNIT;
    const StepCost cost = block_cost(g, b);
    if (!step_fits(g, &cost) || cost.registers > most_registers ||
        cost.threads > (by_unit ? MOST_THREADS : gpu_most_threads(g)) ||
        b->outputs.sides[COLUMNS] > MOST_SIDE ||
        tiling_registers(&b->outputs) > (by_unit ? MOST_ACCUMULATOR_REGISTERS : FMA_REGISTERS)) {
        return INFINITY;
    }
    const int64_t groups = size_guess(loops_total(&work->batch)) *
                           ceil_div(size_guess(loops_total(&work->rows)), b->scores.sides[ROWS]);
    const int64_t steps = ceil_div(size_guess(work->roles.key->limit), b->scores.sides[COLUMNS]);
    return (double)(steps + 1) * step_cycles(g, &cost, groups);
}

static void offer_blocks(Knob *knob, const AttentionWork *work, const AttentionForm *form,
                         Option option, int most_registers) {
    enum { CPU_QUERIES = 64, CPU_KEYS = 32 }; /* a CPU's compiler is slow on more */
    const AttentionBlocks b = blocks_in(work, form, option);
    const bool is_usual = work->g->device->kind != PF_DEVICE_CPU ||
                          (option.n[QUERIES] <= CPU_QUERIES && option.n[KEYS] <= CPU_KEYS);
    (is_usual ? knob_offer : knob_offer_to_tuning)(knob, estimate(work, &b, most_registers),
                                                   option);
}

/* forms[1] is the matrix unit's, if there is one. All zeroes if nothing fits. */
static Option choose_blocks(const AttentionWork *work, const AttentionForm forms[2],
                            int most_registers) {
    const ProductForm *unit = &forms[1].form;
    const bool has_unit = unit->kind == BY_MATRIX_UNIT && form_row_team(unit, size_of(0)).size;
    const int64_t rows = size_range(loops_total(&work->rows)).max;
    Knob knob = knob_new(work->g, "blocks");
    for (int queries = MATRIX_SIDE;
         queries <= MOST_QUERIES && (queries == MATRIX_SIDE || queries / 2 < rows); queries *= 2) {
        for (int keys = MATRIX_SIDE; keys <= MOST_KEYS; keys *= 2) {
            if (queries <= FMA_CELLS * FMA_LANES && keys >= form_least_depth(&forms[0].form)) {
                offer_blocks(&knob, work, &forms[0], (Option){{queries, keys}}, most_registers);
            }
            /* A wave has one or two fragments of queries. */
            for (int i = 0; has_unit && keys >= form_least_depth(unit) && i < 4; i++) {
                const Option option = {{queries, keys, queries / MATRIX_SIDE >> i % 2, i / 2}};
                if (option.n[WAVES]) {
                    offer_blocks(&knob, work, &forms[1], option, most_registers);
                }
            }
        }
    }
    return knob_choose(&knob);
}

AttentionBlocks plan_attention(AttentionWork *work) {
    Codegen *g = work->g;
    const Stage *stage = work->stage;
    /* Half-precision factors round the softmax weights, so they are used only if the result has
     * that type too. */
    DType factors = narrowest_factors(work->roles.matrices, matrix_count(&work->roles));
    factors = factors == stage->target->plan.dtype || factors == stage->attention.narrow
                  ? factors
                  : stage_result_dtype(stage);
    const AttentionForm forms[] = {attention_form(work, factors, false),
                                   attention_form(work, factors, true)};
    Option option = choose_blocks(work, forms, INT32_MAX);
    split_keys_if_idle(work, option.n[QUERIES] ? option.n[QUERIES] : MATRIX_SIDE);
    /* After a spill, each try is the best that needs an eighth fewer registers. */
    for (int i = 0; i < gpu_tile_reduction(g) && option.n[QUERIES]; i++) {
        const AttentionBlocks b = blocks_in(work, &forms[option.n[WAVES] > 0], option);
        option = choose_blocks(work, forms, block_cost(g, &b).registers * 7 / 8);
    }
    if (!option.n[QUERIES]) {
        const AttentionForm widened = attention_form(work, stage_result_dtype(stage), false);
        return blocks_in(work, &widened, smallest_blocks);
    }
    AttentionBlocks b = blocks_in(work, &forms[option.n[WAVES] > 0], option);
    const StepCost step = block_cost(g, &b);
    fence_if_tight(&b.scores, &step);
    fence_if_tight(&b.outputs, &step);
    return b;
}
