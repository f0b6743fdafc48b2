#include "codegen/knobs/knob.h"

#include "codegen/stages/fuse.h"
#include "codegen/stages/packed_weight.h"
#include "codegen/stages/schedules.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ALTERNATIVES = 24 /* of one knob */ };

const char *config_find(const char *config, const char *name) {
    size_t length = strcspn(name, "=");
    for (const char *at = config; *at; at += strspn(at, " ")) {
        if (strncmp(at, name, length) == 0 && at[length] == '=') {
            return at;
        }
        at += strcspn(at, " ");
    }
    return NULL;
}

Knob knob_new(Codegen *g, const char *name) {
    Knob knob = {g, name, .cheapest.cost = INFINITY};
    const char *entry = g->task ? config_find(g->task->config, name) : NULL;
    knob.is_wanted = entry;
    const char *at = entry ? entry + strlen(name) : "";
    for (int i = 0; i < OPTION_NUMBERS && *at == (i ? 'x' : '='); i++) {
        char *end = NULL;
        knob.wanted.n[i] = (int)strtol(at + 1, &end, 10);
        at = end;
    }
    return knob;
}

static bool is_same(Option a, Option b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

void knob_offer_to_tuning(Knob *knob, double cost, Option option) {
    if (isinf(cost)) {
        return;
    }
    knob->is_found |= knob->is_wanted && is_same(option, knob->wanted);
    if (knob->g->task && knob->g->options.tasks) {
        PUSH(knob->g->arena, knob->offers, (Offer){option, cost});
    }
}

void knob_offer(Knob *knob, double cost, Option option) {
    knob_offer_to_tuning(knob, cost, option);
    if (cost < knob->cheapest.cost) {
        knob->cheapest = (Offer){option, cost};
    }
}

static const char *spell_entry(Arena *arena, const char *name, Option option) {
    int count = OPTION_NUMBERS;
    while (count > 1 && !option.n[count - 1]) {
        count--;
    }
    Text text = {.arena = arena};
    for (int i = 0; i < count; i++) {
        text_printf(&text, "%s%c%d", i ? "" : name, i ? 'x' : '=', option.n[i]);
    }
    return text_string(&text);
}

static int cheapest_first(const void *left, const void *right) {
    const Offer *a = left;
    const Offer *b = right;
    return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost)
                              : memcmp(&a->option, &b->option, sizeof a->option);
}

static void list_alternatives(const Knob *knob, Option picked) {
    Codegen *g = knob->g;
    EACH(known, g->task->alternatives) {
        if (config_find(known->entry, knob->name)) {
            return;
        }
    }
    qsort(knob->offers.items, (size_t)knob->offers.count, sizeof(Offer), cheapest_first);
    int rank = 0;
    EACH(offer, knob->offers) {
        bool repeated = offer > knob->offers.items && is_same(offer->option, offer[-1].option);
        if (rank < MOST_ALTERNATIVES && !repeated && !is_same(offer->option, picked)) {
            PUSH(g->plan_arena, g->task->alternatives,
                 (Alternative){spell_entry(g->plan_arena, knob->name, offer->option), rank++});
        }
    }
}

static void note_choice(Codegen *g, const char *name, Option option) {
    const KnobChoice choice = {spell_entry(g->arena, name, option), g->plan->steps.count};
    EACH(known, g->choices) {
        if (known->step == choice.step && config_find(known->entry, name)) {
            *known = choice;
            return;
        }
    }
    PUSH(g->arena, g->choices, choice);
}

Option knob_choose(const Knob *knob) {
    Option picked = knob->is_found ? knob->wanted : knob->cheapest.option;
    note_choice(knob->g, knob->name, picked);
    if (knob->offers.count) {
        list_alternatives(knob, picked);
    }
    return picked;
}

int knob_number(Codegen *g, const char *name, int usual, int least, int most) {
    Knob knob = knob_new(g, name);
    knob_offer(&knob, 0, (Option){{usual}});
    for (int factor = 2; usual / factor >= least || (int64_t)usual * factor <= most; factor *= 2) {
        if (usual / factor >= least) {
            knob_offer_to_tuning(&knob, factor, (Option){{usual / factor}});
        }
        if ((int64_t)usual * factor <= most) {
            knob_offer_to_tuning(&knob, factor, (Option){{usual * factor}});
        }
    }
    return knob_choose(&knob).n[0];
}

bool knob_flag(Codegen *g, const char *name, bool usual) {
    Knob knob = knob_new(g, name);
    knob_offer(&knob, 0, (Option){{usual}});
    knob_offer_to_tuning(&knob, 1, (Option){{!usual}});
    return knob_choose(&knob).n[0];
}

static void print_extents(Text *text, const char *before, const Loops *loops) {
    EACH(loop, *loops) {
        Range range = size_range((*loop)->limit);
        text_printf(text, "%s%" PRId64, loop == loops->items ? before : "x", range.min);
        if (range.max == INT64_MAX) {
            text_printf(text, "..");
        } else if (range.max != range.min) {
            text_printf(text, "..%" PRId64, range.max);
        }
    }
}

static void print_strides(Text *text, Size address, const Loops *loops) {
    EACH(loop, *loops) {
        Size stride;
        if (size_stride(address, *loop, &stride)) {
            text_printf(text, " %" PRId64, size_guess(stride));
        } else {
            text_printf(text, " ?");
        }
    }
}

/* Appends all that affects the stage's speed, and nothing that ties it to its model or its place
 * there. */
static void print_structure(Codegen *g, Text *key, const Stage *stage) {
    text_printf(key, "\n%d %d %d", stage->kind, stage->combiner, stage->attention.causal);
    print_extents(key, " for ", &stage->loops);
    print_extents(key, " over ", &stage->inner);
    Terms terms = stage_terms(g, stage);
    PUSH(g->arena, terms, stage_load(g, stage));
    EACH(entry, terms) {
        const Term *term = *entry;
        if (term->kind == TERM_LOAD) {
            text_printf(key, ", load %d %d", term->buffer->plan.dtype,
                        term->buffer->plan.role == BUFFER_CONSTANT);
            if (term->buffer->packed) {
                text_printf(key, " packed %d %" PRId64, term->buffer->packed->bits,
                            term->buffer->packed->group);
            }
            print_strides(key, term->size, &stage->loops);
            print_strides(key, term->size, &stage->inner);
        } else if (term->kind != TERM_CONSTANT) {
            text_printf(key, ", %d %d %d", term->kind, term->op, term->dtype);
        }
    }
}

static void print_class(Text *text, SizeClass size_class) {
    if (size_class.typical) {
        text_printf(text, " with %" PRId64, size_class.rows.min);
        if (size_class.rows.max == INT64_MAX) {
            text_printf(text, " or more");
        } else if (size_class.rows.max > size_class.rows.min) {
            text_printf(text, " to %" PRId64, size_class.rows.max);
        }
        text_printf(text, " rows");
    }
}

static const char *label_of(const Codegen *g, const Stage *stage, int count) {
    static const char *const kinds[] = {[STAGE_MAP] = "map",
                                        [STAGE_REDUCE] = "reduction",
                                        [STAGE_CONTRACT] = "matmul",
                                        [STAGE_ATTENTION] = "attention"};
    bool convolves = stage->kind == STAGE_CONTRACT && stage->inner.count > 1;
    Text text = {.arena = g->plan_arena};
    text_printf(&text, "%s", count > 1 ? "rows" : convolves ? "convolution" : kinds[stage->kind]);
    print_extents(&text, " ", &stage->loops);
    print_extents(&text, " over ", &stage->inner);
    print_class(&text, g->size_class);
    return text_string(&text);
}

/* Trials run on made-up data, so a stage that uses data as indices cannot be tuned. */
static bool takes_any_data(Codegen *g, const Stage *stage) {
    bool any = stage->kind <= STAGE_ATTENTION;
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        any &= (*term)->kind != TERM_BIND && (*term)->kind != TERM_CHECK;
    }
    return any;
}

void task_open(Codegen *g, int first, int count) {
    const CodegenOptions *options = &g->options;
    if (g->task || !options->config_for) {
        return;
    }
    Text key = {.arena = g->arena};
    text_printf(&key, "%s", g->schedules == &gpu_schedules ? "gpu" : "cpu");
    print_class(&key, g->size_class);
    for (int i = first; i < first + count; i++) {
        if (!takes_any_data(g, g->stages.items[i])) {
            return;
        }
        print_structure(g, &key, g->stages.items[i]);
    }
    g->task = NEW(g->arena, TuningTask);
    *g->task =
        (TuningTask){.config = options->config_for(options->config_source, text_string(&key)),
                     .first_stage = first,
                     .stage_count = count,
                     .size_class = g->size_class.number,
                     .first_step = g->plan->steps.count};
    if (options->tasks) {
        g->task->key = string_copy(g->plan_arena, text_string(&key));
        g->task->label = label_of(g, g->stages.items[first], count);
    }
}

TuningTask *task_close(Codegen *g, int count) {
    TuningTask *task = g->task;
    g->task = NULL;
    if (!task || task->stage_count != count) {
        return NULL;
    }
    task->end_step = g->plan->steps.count;
    return task;
}
