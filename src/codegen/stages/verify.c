#include "codegen/stages/listing.h"

typedef struct StageChecker {
    Codegen *g;
    int position;
    const Stage *stage;
    Terms terms;
    bool *written; /* by buffer id, by an earlier stage */
    bool *placed;  /* by label */
} StageChecker;

static void demand(const StageChecker *c, bool holds, const char *flaw) {
    if (!holds) {
        fail(PF_SYSTEM, "internal error: stage %d %s; please report this", c->position, flaw);
    }
}

static int times_among(const Loops *loops, const Symbol *variable) {
    int count = 0;
    EACH(loop, *loops) {
        count += *loop == variable;
    }
    return count;
}

static bool is_stray(void *checker, const Symbol *symbol) {
    const StageChecker *c = checker;
    if (size_is(symbol->limit, 0) || times_among(&c->stage->loops, symbol) ||
        times_among(&c->stage->inner, symbol)) {
        return false;
    }
    EACH(term, c->terms) {
        if ((*term)->kind == TERM_BIND && (*term)->symbol == symbol) {
            return false;
        }
    }
    return true;
}

static void check_variables(StageChecker *c) {
    const Stage *stage = c->stage;
    const Loops *nests[] = {&stage->loops, &stage->inner};
    for (int n = 0; n < COUNT_OF(nests); n++) {
        EACH(loop, *nests[n]) {
            demand(c, times_among(nests[0], *loop) + times_among(nests[1], *loop) == 1,
                   "has a loop twice");
            demand(c, !size_varies((*loop)->limit), "has a loop whose extent depends on another");
        }
    }
    bool strays = size_any_symbol(stage->address, is_stray, c);
    EACH(term, c->terms) {
        strays |= size_any_symbol((*term)->size, is_stray, c);
    }
    demand(c, !strays, "uses a variable that is not one of its own");
    if (stage->kind <= STAGE_ATTENTION_GRADIENT || stage->kind == STAGE_SEGMENTS) {
        EACH(loop, stage->inner) {
            demand(c, !size_uses(stage->address, *loop) && !term_uses(stage->value, *loop),
                   "uses an inner variable after its loop has ended");
        }
    }
}

static void check_form(const StageChecker *c) {
    static const int least_operands[] = {[STAGE_REDUCE] = 1,
                                         [STAGE_CONTRACT] = 2,
                                         [STAGE_ATTENTION] = OPERAND_SCORE + 1,
                                         [STAGE_SCAN] = 1,
                                         [STAGE_SORT] = 1,
                                         [STAGE_SCATTER] = 1,
                                         [STAGE_SEGMENTS] = 3,
                                         [STAGE_ROUTINE] = 1,
                                         [STAGE_READ_SIZE] = 1,
                                         [STAGE_START] = 1,
                                         [STAGE_WAIT] = 2,
                                         [STAGE_CUSTOM] = 0,
                                         [STAGE_ATTENTION_GRADIENT] = OPERAND_SCORE + 1};
    const Stage *stage = c->stage;
    const StageKind kind = stage->kind;
    for (int i = 0; i < least_operands[kind]; i++) {
        demand(c, stage->operands[i], "lacks an operand");
    }
    if (kind >= STAGE_READ_SIZE) {
        demand(c, !stage->loops.count && !stage->inner.count, "is the host's, but has loops");
        return;
    }
    demand(c, stage->target && (stage->value || kind == STAGE_SORT), "stores nothing");
    demand(c, kind != STAGE_MAP || !stage->inner.count, "is a map with inner loops");
    demand(c, (kind != STAGE_SORT && kind != STAGE_SEGMENTS) || stage->inner.count == 1,
           "must have one inner loop");
    demand(c,
           (stage->value ? stage->value->dtype : PF_INT64) ==
               dtype_compute(stage->target->plan.dtype),
           "stores a value of another dtype than its target's");
    const bool has_result = kind != STAGE_MAP && kind != STAGE_SCATTER && kind != STAGE_SORT;
    EACH(term, c->terms) {
        demand(c, (*term)->kind != TERM_REGISTER, "uses a kernel's register");
        demand(c, (*term)->kind != TERM_RESULT || has_result,
               "uses a result that it does not make");
    }
}

static void check_memory(const StageChecker *c) {
    EACH(term, c->terms) {
        const Buffer *buffer = (*term)->kind == TERM_LOAD ? (*term)->buffer : NULL;
        demand(c,
               !buffer || buffer->plan.role != BUFFER_TEMPORARY || c->written[buffer->id] ||
                   size_range(buffer->plan.count).min <= 0,
               "reads a temporary that no earlier stage writes");
    }
    const Buffer *target = c->stage->target;
    if (target) {
        demand(c, target->plan.role != BUFFER_INPUT && target->plan.role != BUFFER_CONSTANT,
               "writes to an input or a constant");
        c->written[target->id] = true;
    }
}

void stages_verify(Codegen *g) {
    Arena *scratch = arena_new(g->arena);
    StageChecker c = {g, .written = NEW_ARRAY(scratch, bool, g->buffers.count),
                      .placed = NEW_ARRAY(scratch, bool, g->label_count)};
    EACH(stage, g->stages) {
        if ((*stage)->kind == STAGE_LABEL) {
            c.placed[(*stage)->label] = true;
        }
    }
    for (; c.position < g->stages.count; c.position++) {
        c.stage = g->stages.items[c.position];
        c.terms = stage_terms(g, c.stage);
        check_form(&c);
        check_variables(&c);
        check_memory(&c);
        demand(&c, c.stage->kind != STAGE_JUMP || c.placed[c.stage->label],
               "jumps to a label that is not there");
    }
    arena_free(scratch);
}
