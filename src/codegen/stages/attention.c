/* Finds attention that the program spells out as a product, a softmax and a product.
 *
 * It works back from the second product, replacing each load by what its writer stored there. So it
 * sees through any views, and whatever is done to the scores becomes the stage's score. */
#include "codegen/stages/fuse.h"
#include "codegen/stages/schedules.h"

#include <math.h>

enum { MOST_SCORE_MAPS = 12 };

typedef struct Flow {
    const Stage *writer; /* NULL unless it is the only one, and fills the buffer in order */
    int writers, readers;
    int block; /* how many jumps and labels precede the writer */
} Flow;

typedef struct AttentionSearch {
    Codegen *g;
    Flow *flows; /* by buffer */
    int block;
    const Symbol *key;
    VEC(const Stage *) parts; /* the stages that have been seen through */
    int maps_left;
    const Term *product; /* the load of the first product, and its operands there */
    const Term *factors[2];
} AttentionSearch;

static const Stage *writer_of(const AttentionSearch *s, const Term *term, StageKind kind) {
    const Flow *flow = term->kind == TERM_LOAD ? &s->flows[term->buffer->id] : NULL;
    return flow && flow->writer && flow->writer->kind == kind && flow->block == s->block
               ? flow->writer
               : NULL;
}

static void add_part(AttentionSearch *s, const Stage *stage) {
    EACH(part, s->parts) {
        if (*part == stage) {
            return;
        }
    }
    PUSH(s->g->arena, s->parts, stage);
}

/* A term of the writer, at the point where it stored what `load` reads. */
static const Term *at_load(const Stage *writer, const Term *term, const Term *load) {
    Substitution point = {0};
    loops_unflatten(&writer->loops, load->size, &point);
    return substitute(term, &point);
}

/* The operation that made a value, whatever stores and roundings it has been through. */
static const Term *made_by(AttentionSearch *s, const Term *term) {
    for (;;) {
        const Stage *map = writer_of(s, term, STAGE_MAP);
        if (map) {
            add_part(s, map);
            term = at_load(map, map->value, term);
        } else if (term->kind == TERM_ROUND) {
            term = term->a;
        } else {
            return term;
        }
    }
}

static bool is_op(const Term *term, pf_op op) {
    return term->kind == TERM_OP && term->op == op;
}

/* What the value combines over the keys, or NULL if it is something else. */
static const Term *combined_over_keys(AttentionSearch *s, const Term *value, Combiner combiner) {
    const Term *load = made_by(s, value);
    const Stage *reduction = writer_of(s, load, STAGE_REDUCE);
    if (!reduction || reduction->combiner != combiner || reduction->inner.count != 1 ||
        reduction->value->kind != TERM_RESULT || term_uses(load, s->key) ||
        !size_same(reduction->inner.items[0]->limit, s->key->limit)) {
        return NULL;
    }
    add_part(s, reduction);
    return term_with(at_load(reduction, reduction->operands[0], load), reduction->inner.items[0],
                     size_of_atom(s->key));
}

static bool are_same(AttentionSearch *s, const Term *a, const Term *b) {
    return a && b && made_by(s, a) == made_by(s, b);
}

/* The score of which this is the softmax over the keys, or NULL. */
static const Term *score_of_softmax(AttentionSearch *s, const Term *weight) {
    const Term *quotient = made_by(s, weight);
    const Term *power = is_op(quotient, PF_OP_DIV) ? made_by(s, quotient->a) : NULL;
    const Term *shifted = power && is_op(power, PF_OP_EXP) ? made_by(s, power->a) : NULL;
    const bool found = shifted && is_op(shifted, PF_OP_SUB) &&
                       are_same(s, combined_over_keys(s, quotient->b, COMBINE_SUM), power) &&
                       are_same(s, combined_over_keys(s, shifted->b, COMBINE_MAX), shifted->a);
    return found ? shifted->a : NULL;
}

static bool is_constant(const Term *term, double value) {
    return term->kind == TERM_CONSTANT && dtype_is_float(term->dtype) && term->real == value;
}

static const Term *without_negations(AttentionSearch *s, const Term *condition, bool *negated) {
    for (condition = made_by(s, condition); is_op(condition, PF_OP_NOT);
         condition = made_by(s, condition->a)) {
        *negated = !*negated;
    }
    return condition;
}

/* The same for PyTorch's safe softmax, which gives zeroes where no score is above -inf. */
static const Term *score_of_safe_softmax(AttentionSearch *s, const Term *choice) {
    bool swapped = false, negated = false;
    const Term *any = without_negations(s, choice->a, &swapped);
    const Term *score = score_of_softmax(s, swapped ? choice->c : choice->b);
    const Term *each = combined_over_keys(s, any, COMBINE_MAX);
    const Term *test = each ? without_negations(s, each, &negated) : NULL;
    const bool found = test && is_op(test, negated ? PF_OP_EQ : PF_OP_NE) &&
                       is_constant(test->b, -INFINITY) && are_same(s, test->a, score) &&
                       is_constant(swapped ? choice->b : choice->c, 0);
    return found ? score : NULL;
}

static bool is_product_with_keys(AttentionSearch *s, const Term *load) {
    const Stage *product = writer_of(s, load, STAGE_CONTRACT);
    if (!product || product->inner.count != 1 || product->value->kind != TERM_RESULT ||
        (s->product && s->product != load)) {
        return false;
    }
    const Term *a = at_load(product, product->operands[0], load);
    const Term *b = at_load(product, product->operands[1], load);
    const bool keys_first = term_uses(a, s->key);
    if (keys_first == term_uses(b, s->key)) {
        return false;
    }
    s->product = load;
    s->factors[OPERAND_QUERY] = keys_first ? b : a;
    s->factors[OPERAND_KEY] = keys_first ? a : b;
    add_part(s, product);
    return true;
}

/* The score as a term of the first product. What does not depend on that stays in memory. */
static const Term *traced_to_product(AttentionSearch *s, const Term *term) {
    if (term_count(term, TERM_BIND) || term_count(term, TERM_GUARD)) {
        return term; /* its addresses need not be the writer's */
    }
    const Terms parts = term_parts(term);
    EACH(part, parts) {
        const Term *load = *part, *value = NULL;
        const Stage *map = writer_of(s, load, STAGE_MAP);
        if (is_product_with_keys(s, load)) {
            value = term_result(s->g->terms, load->dtype);
        } else if (map && term_uses(load, s->key) && s->maps_left-- > 0) {
            value = traced_to_product(s, at_load(map, map->value, load));
        }
        if (value && term_count(value, TERM_RESULT)) {
            /* Keeps the rounding: a mask of the least half value hides a score only if their sum is
             * rounded. */
            term = term_replace(term, load, term_cast(value, load->buffer->plan.dtype));
            if (map) {
                add_part(s, map);
            }
        }
    }
    return term;
}

static void count_reads(Codegen *g, Flow *flows, const Stage *stage, int change) {
    const Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD) {
            flows[(*term)->buffer->id].readers += change;
        }
    }
}

/* Otherwise the separate stages would have to run too, as when the attention weights are an
 * output. */
static bool parts_become_unused(const AttentionSearch *s, const Stage *old, const Stage *fused) {
    bool unused = true;
    for (int change = -1; change <= 1; change += 2) {
        count_reads(s->g, s->flows, old, change);
        count_reads(s->g, s->flows, fused, -change);
        EACH(part, s->parts) {
            count_reads(s->g, s->flows, *part, change);
        }
        EACH(part, s->parts) {
            unused &= change > 0 || s->flows[(*part)->target->id].readers == 0;
        }
    }
    return unused;
}

/* Takes out the last loop that `user` has and the others lack. */
static const Symbol *take_loop(Loops *loops, const Term *user, const Term *other,
                               const Term *another) {
    for (int i = loops->count - 1; i >= 0; i--) {
        const Symbol *loop = loops->items[i];
        if (term_uses(user, loop) && !term_uses(other, loop) && !term_uses(another, loop)) {
            loops_remove(loops, i);
            return loop;
        }
    }
    return NULL;
}

static bool arrange_loops(Codegen *g, Stage *stage, const Term *weight) {
    const Term *const *operands = stage->operands;
    Attention *attention = &stage->attention;
    attention->feature = take_loop(&stage->loops, operands[OPERAND_VALUE], weight, weight);
    attention->query = take_loop(&stage->loops, operands[OPERAND_QUERY], operands[OPERAND_KEY],
                                 operands[OPERAND_VALUE]);
    if (!attention->feature) {
        return false;
    }
    if (!attention->query) {
        attention->query = symbol_below(g->sizes, "query", size_of(1));
    }
    split_loops(g, stage, &stage->loops);
    loops_push(&stage->loops, attention->query);
    loops_push(&stage->loops, attention->feature);
    loops_push(&stage->inner, attention->depth);
    return true;
}

static bool family_takes(Codegen *g, const Stage *stage) {
    for (int i = 0; i <= OPERAND_SCORE; i++) {
        if (!g->schedules->takes_operand(g, stage, i, stage->operands[i])) {
            return false;
        }
    }
    return g->schedules->fuses_attention(g, stage);
}

/* `weights` is the operand that may be a softmax. */
static bool fuse(AttentionSearch *s, Stage *second, int weights) {
    const Term *weight = second->operands[weights];
    const Term *last = made_by(s, weight);
    const bool is_safe = is_op(last, PF_OP_SELECT);
    const Term *score = is_safe ? score_of_safe_softmax(s, last) : score_of_softmax(s, last);
    if (!score || score->dtype != weight->dtype) {
        return false;
    }
    score = traced_to_product(s, score);
    if (!s->product || s->product->dtype != weight->dtype) {
        return false;
    }
    Stage fused = *stage_copy(s->g, second);
    fused.kind = STAGE_ATTENTION;
    fused.attention = (Attention){.key = s->key,
                                  .depth = writer_of(s, s->product, STAGE_CONTRACT)->inner.items[0],
                                  .hidden_rows_are_nan = !is_safe};
    fused.operands[OPERAND_QUERY] = s->factors[OPERAND_QUERY];
    fused.operands[OPERAND_KEY] = s->factors[OPERAND_KEY];
    fused.operands[OPERAND_VALUE] = second->operands[!weights];
    fused.operands[OPERAND_SCORE] = score;
    if (!arrange_loops(s->g, &fused, weight) || !family_takes(s->g, &fused) ||
        !parts_become_unused(s, second, &fused)) {
        return false;
    }
    EACH(part, s->parts) {
        stage_add_origins(s->g, &fused, (*part)->origins);
    }
    *second = fused;
    return true;
}

static Flow *find_flows(Codegen *g) {
    Flow *flows = NEW_ARRAY(g->arena, Flow, g->buffers.count);
    int block = 0;
    EACH(each, g->stages) {
        const Stage *stage = *each;
        block += stage_ends_block(stage);
        count_reads(g, flows, stage, 1);
        if (stage->target) {
            Flow *flow = &flows[stage->target->id];
            const bool fills = !flow->writers++ && !stage->target->pinned &&
                               loops_cover(&stage->loops, stage->address, stage->target);
            flow->writer = fills ? stage : NULL;
            flow->block = block;
        }
    }
    return flows;
}

void fuse_attention(Codegen *g) {
    Flow *flows = find_flows(g);
    int block = 0;
    EACH(each, g->stages) {
        Stage *stage = *each;
        block += stage_ends_block(stage);
        for (int i = 0; i < 2 && stage->kind == STAGE_CONTRACT && stage->inner.count == 1; i++) {
            fuse(&(AttentionSearch){g, flows, block, stage->inner.items[0],
                                    .maps_left = MOST_SCORE_MAPS},
                 stage, i);
        }
    }
}
