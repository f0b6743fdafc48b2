#include "base/printable.h"
#include "codegen/stages/listing.h"

#include <inttypes.h>

enum { MOST_NAMED_NODES = 8 };

/* A term that is used more than once gets a line and a number of its own. */
typedef struct TermNote {
    int uses, number;
} TermNote;

typedef struct StagePrinter {
    Text *text;
    Codegen *g;
    Map notes;
} StagePrinter;

static TermNote *note_of(StagePrinter *p, const Term *term) {
    void **slot = map_slot(&p->notes, (const void *)&term, sizeof term);
    if (!*slot) {
        *slot = NEW(p->notes.arena, TermNote);
    }
    return *slot;
}

static const char *size_text(const Text *text, Size size) {
    return printable(text->arena, size_string(text->arena, size));
}

static void print_element(Text *text, const Buffer *buffer, Size address) {
    text_printf(text, "b%d[%s]", buffer->id, size_text(text, address));
}

static void print_term(StagePrinter *p, const Term *term);

static void print_operands(StagePrinter *p, const Term *term) {
    const Term *operands[] = {term->a, term->b, term->c};
    for (int i = 0; i < COUNT_OF(operands) && operands[i]; i++) {
        text_printf(p->text, "%s", i ? ", " : "");
        print_term(p, operands[i]);
    }
    text_printf(p->text, ")");
}

static void print_definition(StagePrinter *p, const Term *term) {
    Text *text = p->text;
    switch (term->kind) {
    case TERM_CONSTANT:
        if (dtype_is_float(term->dtype)) {
            text_printf(text, "%.9g", term->real);
        } else {
            text_printf(text, "%" PRId64, term->integer);
        }
        return;
    case TERM_SIZE: text_printf(text, "%s", size_text(text, term->size)); return;
    case TERM_LOAD: print_element(text, term->buffer, term->size); return;
    case TERM_RESULT: text_printf(text, "result"); return;
    case TERM_REGISTER: text_printf(text, "register%" PRId64, term->integer); return;
    case TERM_ROUND: text_printf(text, "round_to_%s(", dtype_name((DType)term->integer)); break;
    case TERM_GUARD: text_printf(text, "if(%s, ", size_text(text, term->size)); break;
    case TERM_BIND: text_printf(text, "let(%s = ", term->symbol->name); break;
    case TERM_CHECK: text_printf(text, "check(fault %" PRId64 ", ", term->integer); break;
    case TERM_OP:
        text_printf(text, "%s", kernel_operation(term->op)->name);
        if (term->op == PF_OP_CAST || term->op == PF_OP_BITCAST) {
            text_printf(text, "_to_%s", dtype_name(term->dtype));
        }
        text_printf(text, "(");
        break;
    }
    print_operands(p, term);
}

static void print_term(StagePrinter *p, const Term *term) {
    if (note_of(p, term)->number) {
        text_printf(p->text, "t%d", note_of(p, term)->number);
    } else {
        print_definition(p, term);
    }
}

/* Variables are made with a few names, which are of no use to anything but this listing. */
static void rename_variable(Codegen *g, const Symbol *variable, const char *stem, int number) {
    ((Symbol *)variable)->name = string_printf(g->plan_arena, "%s%d", stem, number);
}

static void print_loops(StagePrinter *p, const char *word, const char *stem, const Loops *loops) {
    for (int i = 0; i < loops->count; i++) {
        rename_variable(p->g, loops->items[i], stem, i);
        text_printf(p->text, "%s %s < %s", i ? "," : word, loops->items[i]->name,
                    size_text(p->text, loops->items[i]->limit));
    }
}

static void print_shared_terms(StagePrinter *p, const Stage *stage) {
    const Terms terms = stage_terms(p->g, stage);
    int indices = 0;
    EACH(entry, terms) {
        const Term *operands[] = {(*entry)->a, (*entry)->b, (*entry)->c};
        for (int i = 0; i < COUNT_OF(operands) && operands[i]; i++) {
            note_of(p, operands[i])->uses++;
        }
        if ((*entry)->kind == TERM_BIND) {
            rename_variable(p->g, (*entry)->symbol, "at", indices++);
        }
    }
    int count = 0;
    EACH(term, terms) {
        if (note_of(p, *term)->uses > 1 && ((*term)->a || (*term)->kind == TERM_LOAD)) {
            text_printf(p->text, "        t%d = ", ++count);
            print_definition(p, *term);
            text_printf(p->text, "\n");
            note_of(p, *term)->number = count;
        }
    }
}

static const char *operand_name(const Stage *stage, int position) {
    static const char *const names[][MAX_OPERANDS] = {
        [STAGE_ATTENTION] = {"query", "key", "value", "score", "seen", "first run", "end run"},
        [STAGE_ATTENTION_GRADIENT] = {"query", "key", "value",
                                      "score", [OPERAND_INCOMING] = "incoming", "log total",
                                      "mean gradient"},
        [STAGE_CONTRACT] = {"left", "right"},
        [STAGE_SORT] = {"key"},
        [STAGE_SCATTER] = {"element"},
        [STAGE_SEGMENTS] = {"operand", "start", "end"},
        [STAGE_WAIT] = {"source", "result"},
        [STAGE_CUSTOM] = {"argument"}};
    return names[stage->kind][position] ? names[stage->kind][position] : "operand";
}

static const char *const routine_names[ROUTINE_KINDS] = {
    [ROUTINE_CHOLESKY] = "Cholesky",
    [ROUTINE_LU] = "LU",
    [ROUTINE_SOLVE] = "solve",
    [ROUTINE_SOLVE_UNIT] = "solve with a unit diagonal",
    [ROUTINE_QR] = "QR",
    [ROUTINE_TIMES_Q] = "times Q",
    [ROUTINE_TIMES_TRANSPOSED_Q] = "times transposed Q",
    [ROUTINE_Q] = "Q",
    [ROUTINE_TRIDIAGONAL] = "tridiagonal form",
    [ROUTINE_EIGENVALUES] = "eigenvalues",
    [ROUTINE_EIGENVECTORS] = "eigenvectors",
    [ROUTINE_FFT] = "FFT",
    [ROUTINE_FFT_OF_REAL] = "FFT of reals",
    [ROUTINE_INVERSE_FFT] = "inverse FFT",
    [ROUTINE_INVERSE_FFT_TO_REAL] = "inverse FFT to reals"};

static void print_heading(StagePrinter *p, const Stage *stage) {
    static const char *const kinds[] = {
        [STAGE_MAP] = "map",           [STAGE_REDUCE] = "reduce",
        [STAGE_CONTRACT] = "contract", [STAGE_ATTENTION] = "attention",
        [STAGE_SCAN] = "scan",         [STAGE_SORT] = "sort",
        [STAGE_SCATTER] = "scatter",   [STAGE_SEGMENTS] = "segments",
        [STAGE_ROUTINE] = "routine",   [STAGE_READ_SIZE] = "read",
        [STAGE_CHECK] = "check",       [STAGE_SET_SIZE] = "set",
        [STAGE_JUMP] = "jump",         [STAGE_LABEL] = "label",
        [STAGE_START] = "start",       [STAGE_WAIT] = "wait",
        [STAGE_CUSTOM] = "custom",     [STAGE_ATTENTION_GRADIENT] = "attention gradient"};
    static const char *const combiners[] = {[COMBINE_SUM] = "sum",
                                            [COMBINE_PRODUCT] = "product",
                                            [COMBINE_MAX] = "max",
                                            [COMBINE_MIN] = "min",
                                            [COMBINE_LOG_SUM_EXP] = "log-sum-exp",
                                            [COMBINE_REPLACE] = "replace"};
    Text *text = p->text;
    const StageKind kind = stage->kind;
    text_printf(text, "%s%s%s", stage->restores ? "on failure, " : "",
                stage->attention.causal ? "causal " : "", kinds[kind]);
    if (kind == STAGE_REDUCE || kind == STAGE_SCAN || kind == STAGE_SCATTER ||
        kind == STAGE_SEGMENTS) {
        text_printf(text, " by %s", combiners[stage->combiner]);
    } else if (kind == STAGE_ATTENTION_GRADIENT) {
        text_printf(text, " of the %s", operand_name(stage, stage->attention.gradient_of));
    } else if (kind == STAGE_ROUTINE) {
        text_printf(text, " %s", routine_names[stage->routine.kind]);
    } else if (kind == STAGE_SORT) {
        text_printf(text, " the first %s", size_text(text, stage->sort.count));
    } else if (kind >= STAGE_JUMP && kind != STAGE_CUSTOM) {
        text_printf(text, " L%d", stage->label);
    }
    if (stage->symbol) {
        text_printf(text, " %s", printable(text->arena, stage->symbol->name));
    }
    if (kind == STAGE_SET_SIZE) {
        text_printf(text, " = %s", size_text(text, stage->size));
    } else if (kind == STAGE_CHECK || kind == STAGE_JUMP) {
        text_printf(text, "%s %s", kind == STAGE_JUMP ? " if" : "",
                    size_text(text, stage->condition));
    }
    print_loops(p, " for", "i", &stage->loops);
    print_loops(p, " over", "k", &stage->inner);
    for (int i = 0; i < stage->origins.count && i <= MOST_NAMED_NODES; i++) {
        const char *name = i < MOST_NAMED_NODES ? stage->origins.items[i].node->name : "...";
        text_printf(text, "%s%s", i ? ", " : "  <- ", printable(text->arena, name));
    }
    text_printf(text, "\n");
}

static void print_stage(StagePrinter *p, const Stage *stage) {
    print_heading(p, stage);
    print_shared_terms(p, stage);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (stage->operands[i]) {
            text_printf(p->text, "        %s: ", operand_name(stage, i));
            print_term(p, stage->operands[i]);
            text_printf(p->text, "\n");
        }
    }
    if (!stage->target) {
        return;
    }
    text_printf(p->text, "        ");
    if (stage->kind == STAGE_SCATTER || stage->kind >= STAGE_START) {
        text_printf(p->text, "b%d[%s]", stage->target->id,
                    stage->kind >= STAGE_START ? ":" : "element");
    } else {
        print_element(p->text, stage->target, stage->address);
    }
    text_printf(p->text, " = ");
    if (stage->value) {
        print_term(p, stage->value);
    } else {
        text_printf(p->text, "result");
    }
    text_printf(p->text, "\n");
}

static void print_buffers(Text *text, Codegen *g) {
    static const char *const roles[] = {
        [BUFFER_TEMPORARY] = "temporary", [BUFFER_INPUT] = "input", [BUFFER_OUTPUT] = "output",
        [BUFFER_CONSTANT] = "constant",   [BUFFER_STATE] = "state", [BUFFER_FAULT] = "fault"};
    bool *used = NEW_ARRAY(g->arena, bool, g->buffers.count);
    EACH(stage, g->stages) {
        const Terms accesses = stage_accesses(g, *stage);
        EACH(access, accesses) {
            used[(*access)->buffer->id] = true;
        }
    }
    EACH(buffer, g->buffers) {
        const PlanBuffer *plan = &(*buffer)->plan;
        if (used[(*buffer)->id]) {
            text_printf(text, "b%d: %s %s[%s]\n", (*buffer)->id, roles[plan->role],
                        dtype_name(plan->dtype), size_text(text, plan->count));
        }
    }
}

void stages_print(Text *text, Codegen *g) {
    print_buffers(text, g);
    text_printf(text, "%d stages\n", g->stages.count);
    Arena *scratch = arena_new(g->arena);
    for (int i = 0; i < g->stages.count; i++) {
        text_printf(text, "%4d  ", i);
        print_stage(&(StagePrinter){text, g, {.arena = scratch}}, g->stages.items[i]);
        arena_clear(scratch);
    }
    arena_free(scratch);
}
