/* Maps that take apart short interleaved runs, as when a convolution's weights get their channels
 * innermost in place of their taps. A vector is loaded from the start of each of several runs, and
 * these are transposed in registers. */
#include "codegen/cpu/cpu.h"

#include <stdlib.h>

enum { LONGEST_RUN = 64, LEAST_ELEMENTS = 2048 };

typedef struct Interleaving {
    const Term *load;
    const Symbol *across; /* the stage's innermost loop, which goes from run to run */
    Loops within, outside;
    Size offset; /* in the run, in terms of `within` */
    int lanes;
} Interleaving;

static bool find_interleaving(Codegen *g, const Stage *stage, Interleaving *found) {
    if (stage->kind != STAGE_MAP || stage->loops.count < 2 ||
        size_guess(loops_total(&stage->loops)) < LEAST_ELEMENTS) {
        return false;
    }
    const Term *value = stage->value;
    const bool is_padded = value->kind == TERM_GUARD && value->b->kind == TERM_CONSTANT;
    *found =
        (Interleaving){is_padded ? value->a : value, stage->loops.items[stage->loops.count - 1],
                       .lanes = cpu_lanes(g, PF_FLOAT32)};
    const Term *load = found->load;
    Size run;
    if (load->kind != TERM_LOAD || load->dtype != PF_FLOAT32 || load->buffer->packed ||
        !size_stride(load->size, found->across, &run) || !size_is_constant(run) ||
        run.constant > LONGEST_RUN || size_range(found->across->limit).min < found->lanes) {
        return false;
    }
    for (int i = 0; i < stage->loops.count - 1; i++) {
        const Symbol *loop = stage->loops.items[i];
        Size step;
        const bool is_within = size_is_constant(loop->limit) &&
                               size_stride(load->size, loop, &step) && size_is_constant(step) &&
                               step.constant && llabs(step.constant) < run.constant &&
                               !(is_padded && size_uses(value->size, loop));
        loops_push(is_within ? &found->within : &found->outside, loop);
        if (is_within) {
            found->offset = size_add(found->offset, size_mul(step, size_of_atom(loop)));
        }
    }
    const Range range = size_range(found->offset);
    found->offset = size_plus(found->offset, -range.min);
    return loops_total(&found->within).constant >= found->lanes / 4 && found->within.count &&
           range.max - range.min < run.constant && !cpu_works_in_place(g, stage);
}

bool cpu_deinterleaves(Codegen *g, const Stage *stage) {
    return find_interleaving(g, stage, &(Interleaving){0});
}

void cpu_schedule_deinterleaving(Codegen *g, Stage *stage) {
    Interleaving runs;
    ENSURE(find_interleaving(g, stage, &runs));
    Kernel *k = kernel_new(g, 1, true);
    const int side = runs.lanes;
    const int64_t squares = size_range(runs.offset).max / side + 1;
    const Size extent = runs.across->limit;
    const int64_t most = LEAST_ELEMENTS / side; /* pieces for one item */
    const Size part = loops_add(g, &runs.outside, cpu_part_count(extent, side, most));
    Substitution point = {0};
    const int64_t cost =
        size_guess(loops_total(&stage->loops)) / (size_guess(loops_total(&runs.outside)) + 1);
    loops_unflatten(&runs.outside, k_items(k, loops_total(&runs.outside), cost), &point);
    const Size first = cpu_loop_over_part(k, extent, side, most, substitute_size(part, &point));

    const Symbol *row = symbol_below(g->sizes, "row", size_of(side));
    const Symbol *column = symbol_below(g->sizes, "column", size_of(side));
    Buffer *turned = k_array(k, PF_SPACE_PRIVATE, PF_FLOAT32, squares * side * side);
    const Size offset = size_add(size_times(k_loop(k, size_of(squares), PF_UNROLL_NEVER), side),
                                 size_of_atom(column));
    /* A vector reaches past the end of its run, and so perhaps past the end of the buffer. */
    const Size address = size_add(size_sub(runs.load->size, runs.offset), offset);
    const Term *element =
        term_guard(size_lt(address, runs.load->buffer->plan.count),
                   term_load(g->terms, runs.load->buffer, address), term_like(runs.load, 0));
    const Term *from = term_with(term_replace(stage->value, runs.load, element), runs.across,
                                 size_add(first, size_of_atom(row)));
    cpu_transpose_square(
        k, substitute(from, &point),
        term_load(g->terms, turned, size_add(size_times(offset, side), size_of_atom(row))), row,
        column);
    k_end(k);

    const Lanes lanes = k_new_lanes(k, side);
    k_loops(k, &runs.within, &point);
    substitution_add(&point, runs.across, size_add(first, lane_index(lanes)));
    const Size place = size_times(substitute_size(runs.offset, &point), side);
    emit_store(k, substitute(stage_load(g, stage), &point), k_load(k, turned, place, side), lanes);
    kernel_launch(k, "deinterleave", &stage, 1);
}
