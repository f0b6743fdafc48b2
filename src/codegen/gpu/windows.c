/* Gives a convolution an input whose channels lie side by side, so that its hot loop reads whole
 * vectors from addresses that were worked out before it. One copy costs little beside the many
 * times that a window reads each element. */
#include "codegen/gpu/loader.h"
#include "codegen/stages/pack.h"

static bool is_gathered(Codegen *g, const Stage *stage, int position) {
    const Term *operand = stage->operands[position];
    return stage->kind == STAGE_CONTRACT && stage->inner.count > 1 && !can_pack(stage, operand) &&
           gpu_tiles_contraction(g, stage) && unsplit_width(g, operand, &stage->inner, 2) == 1;
}

bool gpu_would_gather(Codegen *g, const Stage *stage, int position, const Term *operand) {
    Stage fused = *stage;
    fused.operands[position] = operand;
    stage_tidy_loops(g, &fused);
    return is_gathered(g, &fused, position);
}

/* Where the load reads a tensor [outer][channel][place], returns a copy as [outer][place][channel],
 * and makes the load read that. */
static Stage *copy_with_channels_last(Codegen *g, const Term **load, const Symbol *channel) {
    Buffer *buffer = (*load)->buffer;
    Size places;
    if (!size_stride((*load)->size, channel, &places) || size_varies(places) ||
        size_range(places).min < 2) {
        return NULL;
    }
    const Size image = size_mul(places, channel->limit);
    const Size rest = size_replace((*load)->size, channel, size_of(0));
    const Size place = size_mod(rest, image);
    if (!size_is(size_mod(buffer->plan.count, image), 0) ||
        !size_known_le(size_plus(place, 1), places)) {
        return NULL;
    }
    Loops loops = {0};
    Size from = size_mul(loops_add(g, &loops, size_div(buffer->plan.count, image)), image);
    from = size_add(from, loops_add(g, &loops, places));
    from = size_add(from, size_mul(loops_add(g, &loops, channel->limit), places));
    Stage *copy = stage_filling(g, buffer->plan.dtype, &loops, term_load(g->terms, buffer, from));
    const Size within = size_add(size_mul(place, channel->limit), size_of_atom(channel));
    *load = term_load(g->terms, copy->target, size_add(size_sub(rest, place), within));
    return copy;
}

Stage *gpu_put_channels_last(Codegen *g, Stage *stage) {
    if (stage->kind != STAGE_CONTRACT || stage->operands[0]->kind != TERM_LOAD ||
        !is_gathered(g, stage, 0)) {
        return NULL;
    }
    const Symbol *channel = stage->inner.items[0]; /* its stride is the longest */
    const bool is_worth_it = size_is_constant(channel->limit) &&
                             channel->limit.constant >= MOST_CHUNK &&
                             channel->limit.constant % 2 == 0;
    Stage *copy = is_worth_it ? copy_with_channels_last(g, &stage->operands[0], channel) : NULL;
    if (copy) {
        stage_add_origins(g, copy, stage->origins);
        stage_tidy_loops(g, stage);
    }
    return copy;
}
