/* Puts attention's operands in the order in which its CPU schedule reads them. */
#include "codegen/cpu/attention_operands.h"

#include "codegen/stages/masks.h"

enum { LONG_KEYS = 192, BLOCKS_FOR_REUSE = 4 };

static Loops batch_loops(const Stage *stage) {
    Loops batch = stage->loops;
    batch.count -= 2;
    return batch;
}

/* Unpacked, each row is on a page of its own, and most rows compete for the same cache sets. */
ValuePanels pack_keys_and_values(Codegen *g, Stage *stage, int64_t block_width, int value_rows) {
    const Attention *attention = &stage->attention;
    /* Packing would also read the keys that a mask hides. */
    const bool pays = !has_mask_summary(stage) && size_guess(attention->key->limit) >= LONG_KEYS &&
                      size_guess(attention->query->limit) >= BLOCKS_FOR_REUSE * block_width;
    if (!knob_flag(g, "pack", pays)) {
        return (ValuePanels){0};
    }
    const Loops batch = batch_loops(stage), keys = {1, {attention->key}};
    const Size rows = size_of(value_rows);
    const ValuePanels values = {
        symbol_below(g->sizes, "panel", size_ceil_div(attention->feature->limit, rows)),
        symbol_below(g->sizes, "feature", rows)};
    cpu_pack_operand(g, stage, OPERAND_KEY,
                     &(Panels){batch, keys, attention->depth, attention->depth->limit.constant,
                               size_of(0), size_of_atom(attention->depth)});
    cpu_pack_operand(g, stage, OPERAND_VALUE,
                     &(Panels){batch, keys, attention->feature, value_rows,
                               size_of_atom(values.panel), size_of_atom(values.within)});
    return values;
}

static const Term *transposed_copy(Codegen *g, const Stage *stage, const Term *load) {
    Loops all = batch_loops(stage);
    loops_push(&all, stage->attention.key);
    loops_push(&all, stage->attention.query);
    const Loops used = loops_used_by(&all, load);
    Stage *copy = stage_filling(g, load->buffer->plan.dtype, &used, load);
    const Term *copied = stage_load(g, copy);
    stage_add_origins(g, copy, stage->origins);
    stage_tidy_loops(g, copy);
    cpu_schedule_alone(g, copy);
    return copied;
}

bool arrange_masks(Codegen *g, Stage *stage, int block_width) {
    const Symbol *query = stage->attention.query;
    const Term **score = &stage->operands[OPERAND_SCORE];
    if (term_count(*score, TERM_GUARD)) {
        return false; /* a load may then lie outside its buffer */
    }
    Stage constants = {.loops = stage->loops, .inner = stage->inner, .value = *score};
    pack_along(g, &constants, query);
    *score = constants.value;

    bool overruns = !term_count(*score, TERM_CHECK);
    const Terms parts = term_parts(*score);
    EACH(part, parts) {
        const Term *load = *part;
        if (load->kind != TERM_LOAD || !size_uses(load->size, query)) {
            continue;
        }
        if (!has_unit_stride(load->size, query)) {
            load = transposed_copy(g, stage, load);
            *score = term_replace(*score, *part, load);
        }
        overruns &= tile_can_overrun(load, query);
        if (overruns) {
            tile_allow_overrun(g, load, query, block_width);
        }
    }
    return overruns;
}
