/* Long scans in blocks: each block's total, a scan of those, and then each block by itself. */
#include "codegen/emit/ordered.h"
#include "codegen/stages/schedules.h"

Size scan_length(const Stage *stage, const Substitution *point) {
    return size_is(stage->size, 0) ? loops_total(&stage->inner)
                                   : substitute_size(stage->size, point);
}

const Term *scan_initial(Codegen *g, const Stage *stage, const Substitution *point) {
    return stage->operands[1] ? substitute(stage->operands[1], point)
                              : term_identity(g->terms, stage->combiner, stage_result_dtype(stage));
}

/* A stage like `scan` that combines `operand` over `inner`, into a new buffer laid out as given. */
static Stage *combining(Codegen *g, const Stage *scan, const Loops *layout, const Symbol *inner,
                        const Term *operand) {
    Stage *stage = stage_filling(g, operand->dtype, layout, term_result(g->terms, operand->dtype));
    stage->combiner = scan->combiner;
    stage->operands[0] = operand;
    loops_push(&stage->inner, inner);
    stage_add_origins(g, stage, scan->origins);
    return stage;
}

/* Adds `part` of the scanned loop to the other loops: innermost, unless one of those is the loop
 * that is contiguous in memory. */
static Loops with_part(const Stage *scan, const Loops *others, const Symbol *part) {
    const bool last = has_unit_stride(scan->address, scan->inner.items[0]) || !scan->loops.count;
    Loops loops = *others;
    loops.count -= !last;
    loops_push(&loops, part);
    if (!last) {
        loops_push(&loops, scan->loops.items[scan->loops.count - 1]);
    }
    return loops;
}

/* A reduction may take its elements in any order. But a running maximum or minimum of +0 and -0
 * keeps the later one, so there the total is taken from the end of a scan. */
static const Term *block_totals(Codegen *g, const Stage *scan, const Loops *blocks,
                                const Symbol *within, const Term *operand,
                                void (*schedule_scan)(Codegen *, Stage *)) {
    const bool in_order = dtype_is_float(operand->dtype) &&
                          (scan->combiner == COMBINE_MAX || scan->combiner == COMBINE_MIN);
    Loops layout = *blocks;
    if (in_order) {
        layout = with_part(scan, blocks, within);
    }
    Stage *totals = combining(g, scan, &layout, within, operand);
    const Term *total = term_with(stage_load(g, totals), within, size_plus(within->limit, -1));
    totals->kind = in_order ? STAGE_SCAN : STAGE_REDUCE;
    totals->loops = *blocks;
    stage_tidy_loops(g, totals);
    (in_order ? schedule_scan : g->schedules->schedule_map)(g, totals);
    return total;
}

void split_scan(Codegen *g, Stage *stage, int64_t block,
                void (*schedule_scan)(Codegen *, Stage *)) {
    const Symbol *along = stage->inner.items[0];
    const Size blocks = size_ceil_div(along->limit, size_of(block));
    const Symbol *within = symbol_below(g->sizes, "i", size_of(block));
    /* Nothing follows the last block, so only whole ones need a total. */
    const Symbol *whole = symbol_below(g->sizes, "i", size_max(size_plus(blocks, -1), size_of(0)));
    const Loops layout = with_part(stage, &stage->loops, whole);
    const Size position = size_add(size_times(size_of_atom(whole), block), size_of_atom(within));
    const Term *total = block_totals(g, stage, &layout, within,
                                     term_with(stage->operands[0], along, position), schedule_scan);
    Stage *running = combining(g, stage, &layout, whole, total);
    running->kind = STAGE_SCAN;
    running->loops = stage->loops;
    const Term *before = stage_load(g, running);
    schedule_scan(g, running);

    const Symbol *any = symbol_below(g->sizes, "i", blocks);
    const Size number = size_of_atom(any);
    const Size start = size_times(number, block);
    stage->loops = with_part(stage, &stage->loops, any);
    stage->inner.items[0] = within;
    stage_substitute(stage, &(Substitution){1, {along}, {size_add(start, size_of_atom(within))}});
    stage->size = size_is(size_mod(along->limit, size_of(block)), 0)
                      ? size_of(0)
                      : size_min(size_of(block), size_sub(along->limit, start));
    stage->operands[1] =
        term_guard(size_lt(size_of(0), number), term_with(before, whole, size_plus(number, -1)),
                   term_identity(g->terms, stage->combiner, before->dtype));
}
